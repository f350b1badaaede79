//! Sends a batch of writes until each has an effect, or the server stops taking them.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use bson::{Bson, Document, RawDocumentBuf, doc, rawdoc};
use eclusa_bson::raw;
use eclusa_core::extended_json::show_key;
use eclusa_core::message::Effect;
use eclusa_core::{Fence, key, problem};
use eclusa_guard::alteration::{Alteration, Change};
use eclusa_guard::{Action, Statement};
use mongodb::options::WriteConcern;
use tokio::sync::OnceCell;
use tokio::time::sleep;

use crate::time_series::TimeSeries;
use crate::writer::Writer;
use crate::{CopySource, Database, Failure, Index};

/// The pauses before retrying a write of unknown outcome, while there is no progress. They cover a
/// dropped connection or an election; the caller handles a longer outage.
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(500)];

pub struct Target<'a> {
    pub collection: &'a str,
    /// Overrides the connection's write concern.
    pub concern: Option<WriteConcern>,
    /// Whether a write that lands late could undo a later one.
    pub keeps_order: bool,
    /// Whether the statements of one key may be written as one.
    pub coalesces: bool,
    /// Whether the collection's validator is bypassed, which needs a privilege.
    pub bypasses_validation: bool,
    /// Whether new documents must be stored in the order of their writes, as in a capped collection.
    pub keeps_natural_order: bool,
    /// Listed once, on first use. `None` if the server does not report them.
    pub indexes: OnceCell<Option<Vec<Index>>>,
    /// A replacement displaces a document only for its `_id`, or if that is outdated at this source.
    pub source: Option<&'a dyn CopySource>,
    /// Looked up once, when an insert is in doubt.
    pub time_series: OnceCell<Option<TimeSeries>>,
}

#[derive(Debug)]
pub enum Write {
    Insert(Insert),
    Keyed(Statement),
    /// Sent by [`Database::alter`], and not by [`Database::write`].
    Alter(Box<Alteration>),
}

#[derive(Debug)]
pub struct Insert {
    /// Always has an `_id`.
    pub document: RawDocumentBuf,
    /// The `_id` is derived from the message's id, so no other write can have stored it.
    pub is_derived: bool,
}

pub struct Written {
    /// One for each write; `None` for those that `stall` left undone or unknown.
    pub effects: Vec<Option<Effect>>,
    pub stall: Option<Failure>,
    /// Whether any attempt, now or earlier, had an unknown outcome.
    pub in_doubt: bool,
}

/// A write that has no effect yet, and the place for its effect.
pub(crate) type Pending<'a, T> = (&'a T, &'a mut Option<Effect>);

impl<'a> Target<'a> {
    pub fn new(collection: &'a str) -> Self {
        Self {
            collection,
            concern: None,
            keeps_order: false,
            coalesces: false,
            bypasses_validation: false,
            keeps_natural_order: false,
            indexes: OnceCell::new(),
            source: None,
            time_series: OnceCell::new(),
        }
    }
}

impl Insert {
    /// `None` if the document is not a valid replacement, for example if a name starts with `$`.
    pub fn as_replacement(&self) -> Option<Statement> {
        let id = bson::RawBson::from(self.document.get("_id").ok()??);
        let statement = rawdoc! { "filter": { "_id": { "$eq": id } }, "replacement": self.document.clone(), "upsert": true };
        Statement::parse_as(Action::Replace, statement.as_bytes()).ok()
    }
}

impl Write {
    /// The collection that a write of a database mirror names.
    pub fn collection(&self) -> Option<&str> {
        match self {
            Self::Insert(_) => None,
            Self::Keyed(statement) => statement.collection(),
            Self::Alter(alteration) => Some(&alteration.collection),
        }
    }

    pub fn has_derived_id(&self) -> bool {
        matches!(self, Self::Insert(Insert { is_derived: true, .. }))
    }

    /// Turns an insert into an upsert by `_id`, if the document is a valid replacement.
    pub fn overwrite(&mut self) {
        if let Self::Insert(insert) = self
            && let Some(statement) = insert.as_replacement()
        {
            *self = Self::Keyed(statement);
        }
    }

    /// In relaxed Extended JSON, without an `_id` that the host has added.
    pub fn preview(&self) -> serde_json::Value {
        Bson::from(self.shown()).into_relaxed_extjson()
    }

    /// Like [`preview`](Self::preview), in canonical Extended JSON.
    pub fn canonical_preview(&self) -> serde_json::Value {
        Bson::from(self.shown()).into_canonical_extjson()
    }

    fn shown(&self) -> Document {
        let mut shown =
            Document::from_iter(self.collection().map(|name| ("collection".into(), name.into())));
        shown.extend(self.action());
        shown
    }

    fn action(&self) -> Document {
        match self {
            Self::Alter(alteration) => match &alteration.change {
                Change::Define(it) => {
                    doc! { "define": { "options": &it.options, "indexes": it.indexes.clone() } }
                }
                Change::Prune(it) => {
                    let [after, last] =
                        [&it.after, &it.last].map(|bound| bound.as_ref().map(|it| it.id().clone()));
                    doc! { "prune": { "after": after, "last": last, "keep": raw::fields(&it.keep).count() as i64 } }
                }
                Change::Drop => doc! { "drop": true },
            },
            Self::Insert(Insert { document, is_derived }) => {
                let fields = Document::try_from(&**document).unwrap_or_default().into_iter();
                doc! { "insert": fields.skip(usize::from(*is_derived)).collect::<Document>() }
            }
            Self::Keyed(statement) => {
                let (filter, body) = statement.documents().unwrap_or_default();
                let upsert = statement.upsert();
                match statement.action() {
                    Action::Update => doc! { "filter": filter, "update": body, "upsert": upsert },
                    Action::Replace => {
                        doc! { "filter": filter, "replacement": body, "upsert": upsert }
                    }
                    Action::Delete => doc! { "delete": filter },
                }
            }
        }
    }
}

impl Database {
    /// Writes in order, except that consecutive inserts are unordered among themselves.
    /// `in_doubt` says that these same writes may have been applied before.
    pub async fn write(
        self: &Arc<Self>,
        target: &Target<'_>,
        writes: &[impl Borrow<Write> + Sync],
        mut in_doubt: bool,
        fence: &Fence,
    ) -> Written {
        let writer = Writer { database: self, target, fence, lock: None };
        let mut effects = vec![None; writes.len()];
        let mut pauses = PAUSES.into_iter();
        let mut deadline = self.throttle_deadline();
        let count_done = |effects: &[Option<Effect>]| effects.iter().flatten().count();
        let stall = loop {
            let done = count_done(&effects);
            let Err(failure) = writer.write_pending(writes, &mut effects, &mut in_doubt).await
            else {
                break None;
            };
            if count_done(&effects) > done {
                pauses = PAUSES.into_iter();
                deadline = self.throttle_deadline();
            }
            if failure.disposition.is_in_doubt() {
                in_doubt = true;
                let Some(pause) = pauses.next() else { break Some(failure) };
                sleep(pause).await;
            } else if let Err(failure) = deadline.wait_out(failure).await {
                break Some(failure);
            }
        };
        for (write, effect) in writes.iter().zip(&mut effects) {
            if let (Write::Keyed(statement), Some(effect)) = (write.borrow(), effect) {
                finalize_effect(statement, effect, in_doubt);
            }
        }
        Written { effects, stall, in_doubt }
    }
}

impl Writer<'_> {
    async fn write_pending(
        &self,
        writes: &[impl Borrow<Write> + Sync],
        effects: &mut [Option<Effect>],
        in_doubt: &mut bool,
    ) -> Result<(), Failure> {
        let pending = writes.iter().map(Borrow::<Write>::borrow).zip(effects);
        let pending = Vec::from_iter(pending.filter(|(_, effect)| effect.is_none()));
        let mut pending = pending.into_iter().peekable();
        while pending.peek().is_some() {
            let mut inserts = Vec::new();
            let mut updates = Vec::new();
            while let Some((Write::Insert(insert), effect)) =
                pending.next_if(|(w, _)| matches!(w, Write::Insert(_)))
            {
                inserts.push((insert, effect));
            }
            while let Some((Write::Keyed(update), effect)) =
                pending.next_if(|(w, _)| matches!(w, Write::Keyed(_)))
            {
                updates.push((update, effect));
            }
            if inserts.is_empty() && updates.is_empty() {
                return Err(Failure::blocked(problem!(
                    "internal",
                    cause = "an alteration among writes"
                )));
            }
            self.insert(&mut inserts, in_doubt).await?;
            match self.target.coalesces {
                true => self.update_coalesced(updates).await?,
                false => self.update_unless_newer(updates).await?,
            }
        }
        Ok(())
    }
}

/// Adjusts the server's result to what the statement's receipt should say.
fn finalize_effect(statement: &Statement, effect: &mut Effect, in_doubt: bool) {
    match effect {
        // It may fail only because an earlier attempt applied it and the statements after it.
        Effect::Rejected(problem) if in_doubt => {
            *problem = problem.clone().reworded("write_refused-resent");
        }
        // The earlier attempt may have deleted the document.
        Effect::Deleted(0) if in_doubt => {}
        _ if statement.must_match() && effect.is_unmatched() => {
            let key = show_key(&raw::document(key::values(statement)));
            *effect = Effect::Rejected(problem!("no_match", key = key));
        }
        _ => {}
    }
}
