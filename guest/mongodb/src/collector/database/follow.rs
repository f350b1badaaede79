//! Follows the change stream of the whole database.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use eclusa_bson::raw;
use eclusa_sdk::bson::{Bson, Document, doc};
use eclusa_sdk::{ChangeStream, Problem, Reader, problem};

use super::ledger::{Loss, Stage, Tracked};
use super::{Mirroring, entry};
use crate::collector::watch::moved_id;

/// How long a run follows a stream that is behind, so that a copy goes on and a plugin can be swapped.
const FOLLOW_TIME: Duration = Duration::from_secs(5);

pub(super) fn present_token(reader: &Reader) -> Result<Document, Problem> {
    open(reader, None)?.token()
}

fn open(reader: &Reader, after: Option<&Document>) -> Result<ChangeStream, Problem> {
    let fields =
        ["operationType", "ns", "to", "documentKey", "fullDocument", "clusterTime", "wallTime"];
    let fields = Document::from_iter(fields.map(|name| (name.into(), 1.into())));
    let mut query = doc! { "pipeline": [{ "$project": fields }] };
    query.extend(after.map(|token| ("after".into(), token.into())));
    reader.watch("", &query)
}

impl Mirroring<'_> {
    /// Begins to copy everything again if the oplog has passed the token.
    pub(super) fn follow(&mut self) -> Result<(), Problem> {
        match self.follow_from_token() {
            Err(lost) if lost.code() == "history_lost" => {
                self.run.warn(problem!("history_lost-recopy"));
                self.progress.token = present_token(self.reader)?;
                self.progress.end_copy();
                self.list(true)?;
                self.commit()
            }
            followed => followed,
        }
    }

    fn follow_from_token(&mut self) -> Result<(), Problem> {
        let until = Instant::now() + FOLLOW_TIME;
        let stream = open(self.reader, Some(&self.progress.token))?;
        while let Some(events) = stream.next_events()? {
            let mut moved = BTreeMap::<_, Vec<Bson>>::new();
            for event in events.documents() {
                if let Some(name) = self.handle(event.as_bytes())?
                    && let Some(id) = moved_id(event, true)
                {
                    moved.entry(name).or_default().push(id);
                }
            }
            moved.into_iter().try_for_each(|(name, ids)| self.read_again(name, ids))?;
            self.progress.token = stream.token()?;
            self.commit()?;
            if Instant::now() > until {
                self.run.more();
                return Ok(());
            }
        }
        self.progress.token = stream.token()?;
        self.commit()
    }

    /// Returns the event's collection, if the event has become a message.
    fn handle<'e>(&mut self, event: &'e [u8]) -> Result<Option<&'e str>, Problem> {
        let text = |path| raw::get(event, path).and_then(raw::Value::as_str);
        let Some((operation, name)) = text("operationType").zip(text("ns.coll")) else {
            return Ok(None);
        };
        let tracked = self.ledger.get(name)?;
        let is_followed = tracked.is_some_and(Tracked::is_followed);
        // Its copy, which reads later than this event, has the change.
        self.needs_listing |= tracked.is_none();
        match operation {
            "insert" | "update" | "replace" | "delete" if is_followed => {
                return self.messages.event(event).map(|()| Some(name));
            }
            "insert" | "update" | "replace" | "delete" => {}
            "drop" => self.end(name, Loss::Dropped)?,
            "rename" => {
                let to = text("to.coll").unwrap_or_default();
                self.end(name, Loss::Renamed(to.into()))?;
                self.end(to, Loss::Replaced)?;
            }
            "reshardCollection" => self.adopt(name)?,
            _ => {
                self.altered.insert(name.into());
                // A capped collection that has grown must do so in the copy before the next insert.
                if operation == "modify" {
                    self.list(false)?;
                }
            }
        }
        Ok(None)
    }

    /// Stops a collection whose name has been taken from it. If the next listing finds the very
    /// collection that was copied, the event was older than the copy or was undone, and it is copied again.
    fn end(&mut self, name: &str, loss: Loss) -> Result<(), Problem> {
        self.needs_listing = true;
        let is_active =
            |it: &&Tracked| matches!(it.stage, Stage::Following | Stage::Copying { .. });
        if self.ledger.get(name)?.filter(is_active).is_some() {
            self.ledger.set_stage(name, Stage::Stopped(loss));
        }
        Ok(())
    }

    /// Resharding gives a collection another `id`, and keeps its documents.
    fn adopt(&mut self, name: &str) -> Result<(), Problem> {
        let tracked = self.ledger.get(name)?.filter(|it| it.is_followed()).cloned();
        if let Some((tracked, entry)) = tracked.zip(entry(self.reader, name, false)?) {
            self.ledger.set(name, Some(Tracked { id: entry.id, ..tracked }));
            self.altered.insert(name.into());
        }
        Ok(())
    }

    /// Hands these documents over as they are now, since they may only have moved between shards.
    fn read_again(&mut self, name: &str, ids: Vec<Bson>) -> Result<(), Problem> {
        let tracked = self.ledger.get(name)?.filter(|it| it.is_followed()).cloned();
        let entry =
            entry(self.reader, name, true)?.filter(|now| tracked.is_some_and(|it| now.is(&it)));
        let Some(entry) = entry else { return Ok(()) };
        let cursor = self.reader.find(name, &doc! { "filter": { "_id": { "$in": ids } } })?;
        while let Some(batch) = cursor.next_batch()? {
            batch
                .documents()
                .try_for_each(|(document, _)| self.messages.copy(&entry, document.as_bytes()))?;
        }
        Ok(())
    }
}
