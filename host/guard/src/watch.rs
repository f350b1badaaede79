use bson::{Bson, Document, Timestamp, doc};

use crate::{Grants, Selection, Violation, document, pipeline};

/// The stages that work on one event at a time. The server accepts no others in a change stream.
const STAGES: &[&str] = &[
    "$addFields",
    "$match",
    "$project",
    "$redact",
    "$replaceRoot",
    "$replaceWith",
    "$set",
    "$unset",
];

/// A change stream that has passed every rule.
#[derive(Clone, Debug)]
pub struct Watch {
    collection: String,
    /// Set if the whole database is followed. `collection` is then empty.
    selection: Option<Selection>,
    /// The server's resume token, or `{at: timestamp}` until the first event has arrived.
    after: Option<Document>,
    pre_images: bool,
    stages: Vec<Document>,
}

impl Watch {
    /// Checks the BSON document `{pipeline, after, at, pre_images}`; each is optional. For a
    /// database mirror, the empty name stands for all its collections.
    ///
    /// # Errors
    ///
    /// The same as [`Query::aggregate`](crate::Query::aggregate). Also `stage_forbidden` for a
    /// stage that a change stream does not accept, and `plugin_denied` if both `after` and `at` are
    /// given.
    pub fn parse(collection: &str, query: &[u8], grants: &Grants) -> Result<Self, Violation> {
        let selection = grants.selection().ok().filter(|_| collection.is_empty()).cloned();
        if selection.is_none() {
            grants.check(collection, "plugin_denied-collection")?;
        }
        let mut after = None;
        let mut pre_images = false;
        let mut stages = Vec::new();
        for (key, value) in Document::try_from(document::command(query)?)? {
            match (key.as_str(), value, &after) {
                ("pipeline", value, _) => stages = pipeline::check(&value, grants)?.stages,
                ("pre_images", Bson::Boolean(wanted), _) => pre_images = wanted,
                ("after", Bson::Document(token), None) => after = Some(token),
                ("at", Bson::DateTime(date), None) => {
                    let time = (date.timestamp_millis() / 1000).clamp(1, u32::MAX.into()) as u32;
                    after = Some(doc! { "at": Timestamp { time, increment: 0 } });
                }
                _ => return Err(Violation::new("plugin_denied-option", key)),
            }
        }
        let mut names = stages.iter().flat_map(Document::keys);
        if let Some(name) = names.find(|name| !STAGES.contains(&name.as_str())) {
            return Err(Violation::new("stage_forbidden-watch", name));
        }
        Ok(Self { collection: collection.to_owned(), selection, after, pre_images, stages })
    }

    /// The collection that is followed, or the empty name for a whole database.
    pub fn collection(&self) -> &str {
        &self.collection
    }

    /// The token that the stream resumes from, if any.
    pub fn after(&self) -> Option<&Document> {
        self.after.as_ref()
    }

    /// The same stream, from another token.
    #[doc(hidden)]
    pub fn resumed(self, token: Document) -> Self {
        Self { after: Some(token), ..self }
    }

    /// The same stream, with only the events that pass `filter`. The token's own event passes too,
    /// since the server resumes only if it finds that.
    #[doc(hidden)]
    pub fn filtered(mut self, filter: Document) -> Self {
        let resumed = self.after.iter().map(|token| doc! { "_id": token });
        let any = Vec::from_iter(resumed.chain([filter]));
        self.stages.insert(0, doc! { "$match": { "$or": any } });
        self
    }

    /// The whole pipeline, to be sent.
    pub fn pipeline(&self) -> Vec<Document> {
        let mut options = doc! { "fullDocument": "updateLookup" };
        if self.pre_images {
            options.insert("fullDocumentBeforeChange", "whenAvailable");
        }
        // Only `startAfter` goes on after a database was dropped.
        let resume = if self.selection.is_some() { "startAfter" } else { "resumeAfter" };
        options.extend(self.after.iter().map(|token| match token.get_timestamp("at") {
            Ok(time) => ("startAtOperationTime".to_owned(), Bson::from(time)),
            Err(_) => (resume.to_owned(), token.into()),
        }));
        let stream = [doc! { "$changeStream": options }];
        stream.into_iter().chain(self.selecting_stage()).chain(self.stages.clone()).collect()
    }

    /// The server resumes only if it finds the token's own event, whose collection may no longer be
    /// selected. So that event passes too.
    fn selecting_stage(&self) -> Option<Document> {
        let selection = self.selection.as_ref()?;
        let mut branches = Vec::from(["ns.coll", "to.coll"].map(|path| selection.filter(path)));
        branches.push(doc! { "ns.coll": { "$exists": false } });
        branches.extend(self.after.iter().map(|token| doc! { "_id": { "$eq": token } }));
        Some(doc! { "$match": { "$or": branches } })
    }
}
