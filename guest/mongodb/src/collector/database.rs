//! The collector of a database mirror. It follows one change stream, and copies each collection.
//!
//! The stream's token is taken before anything is copied. A run copies for a while and then follows
//! the stream, so a long copy does not fall behind the oplog. A document may so come from both, in
//! either order, and its last message always has its last state.
//!
//! The checkpoint has the token and a summary. The keyed state has an entry for each collection,
//! which an idle run does not read.

mod catalog;
mod copy;
mod follow;
mod ledger;
mod messages;
mod progress;
mod reread;

use std::collections::{BTreeMap, BTreeSet};

use eclusa_guard::Selection;
use eclusa_sdk::bson::{DateTime, Document, doc};
use eclusa_sdk::serde_json::json;
use eclusa_sdk::{Job, Mirror, Problem, Reader, Run, Trait, Verdict};

use self::ledger::{Cleanup, Ledger, Stage, Tracked};
use self::messages::Messages;
use self::progress::Progress;
use crate::promise_each;
use crate::shape::{Origin, Shape, WHOLE};

/// The stream tells of most changes to the collections at once. A listing finds the others.
const LIST_EVERY_MS: i64 = 30_000;

pub(crate) struct DatabaseCollector {
    job: Job,
    selection: Selection,
    /// Differs when the patterns do.
    patterns: String,
}

/// One run.
struct Mirroring<'a> {
    collector: &'a DatabaseCollector,
    reader: &'a Reader<'a>,
    run: &'a Run<'a>,
    messages: Messages<'a>,
    ledger: Ledger,
    progress: Progress,
    /// The progress that was last committed.
    committed: Option<Progress>,
    /// The collections whose options or indexes the stream has reported as changed.
    altered: BTreeSet<String>,
    needs_listing: bool,
    /// The details of each collection whose copy this run has begun, which it need not ask for again.
    described: BTreeMap<String, catalog::Entry>,
}

impl DatabaseCollector {
    pub(super) fn new(job: &Job, mirror: &Mirror, verdict: &mut Verdict) -> Self {
        use Trait::{Bson, Continuous, Database, Events, Rereads, Typed};
        promise_each(
            verdict,
            &[Database, Continuous, Events, Rereads, Typed, Bson].map(|it| (it, true)),
        );
        for action in ["find", "changeStream", "listCollections", "listIndexes"] {
            verdict.needs_action(&job.collection, action);
        }
        verdict.needs_feature("delete-events");
        verdict.needs_feature("event-pipelines");
        let payload = Shape::from([
            ("document".into(), Origin::field(WHOLE)),
            ("key._id".into(), Origin::field("_id")),
        ]);
        verdict.declare(
            "reads",
            json!({ "events": ["insert", "update", "replace"], "payload": [payload] }),
        );
        // The checkpoint hides nothing from other patterns, since each new collection is copied.
        verdict.declare("selection", "database".into());
        Self {
            job: job.clone(),
            selection: Selection::new(&mirror.collections, &mirror.exclude),
            patterns: json!([mirror.collections, mirror.exclude]).to_string(),
        }
    }

    pub(super) fn collect(&self, reader: &Reader, run: &Run) -> Result<(), Problem> {
        if let Some(rereading) = run.rereading()? {
            return reread::collect(&self.job, reader, run, &rereading);
        }
        let committed = run.checkpoint("database").as_ref().map(Progress::decode).transpose()?;
        let progress = match &committed {
            Some(progress) => progress.clone(),
            None => Progress::new(follow::present_token(reader)?),
        };
        let mut mirroring = Mirroring {
            collector: self,
            reader,
            run,
            messages: Messages::new(&self.job, run, None),
            ledger: Ledger::default(),
            needs_listing: progress.patterns != self.patterns
                || !(0..LIST_EVERY_MS)
                    .contains(&(DateTime::now().timestamp_millis() - progress.listed_at)),
            progress,
            committed,
            altered: BTreeSet::new(),
            described: BTreeMap::new(),
        };
        mirroring.run()
    }
}

impl Mirroring<'_> {
    fn run(&mut self) -> Result<(), Problem> {
        let mut room = i64::MAX;
        if let Some(destination) = self.run.destination() {
            self.take_requests(&destination)?;
            room = destination.get_i64("room")?;
        }
        self.commit()?;
        if self.progress.is_copying() && room > 0 {
            self.copy(room)?;
        }
        // Changes would disturb the order of a capped collection that is partly copied.
        if !self.progress.is_copying()
            || !self.ledger.all()?.values().any(Tracked::is_within_capped)
        {
            self.follow()?;
        }
        if self.progress.is_copying() && room > 0 {
            self.run.more();
        }
        Ok(())
    }

    /// Starts again for a new destination, or with each collection that the host asks for.
    fn take_requests(&mut self, destination: &Document) -> Result<(), Problem> {
        let id = destination.get_str("id")?;
        if self.progress.destination != id {
            self.ledger.clear();
            self.progress = Progress::new(self.progress.token.clone());
            self.progress.destination = id.into();
            self.needs_listing = true;
        }
        let handled = self.progress.request;
        for request in destination.get_array("requests")?.iter().filter_map(|one| one.as_document())
        {
            let (lost, reset) = (request.get_i64("lost")?, request.get_i64("reset")?);
            let name = request.get_str("collection")?;
            self.progress.request = self.progress.request.max(lost).max(reset);
            if lost.max(reset) > handled && self.ledger.get(name)?.is_some() {
                let cleanup = if reset > handled { Cleanup::Drop } else { Cleanup::None };
                self.ledger.set_stage(name, Stage::Due(cleanup));
                self.needs_listing = true;
            }
        }
        Ok(())
    }

    /// First brings the ledger up to date with the source, if something may have changed there.
    fn commit(&mut self) -> Result<(), Problem> {
        if self.needs_listing || !self.altered.is_empty() {
            self.list(false)?;
        }
        self.messages.flush()?;
        let has_changed = self.ledger.save()?;
        if has_changed
            || self.progress.listed_at != self.committed.as_ref().map_or(0, |it| it.listed_at)
        {
            self.progress.summarize(self.ledger.all()?);
        }
        let has_messages = self.messages.take_uncommitted();
        if has_changed || has_messages || self.committed.as_ref() != Some(&self.progress) {
            self.run.commit(Some(&self.progress.encode()?), None)?;
            self.committed = Some(self.progress.clone());
        }
        Ok(())
    }
}

/// What the host lists for one collection.
fn entry(reader: &Reader, name: &str, details: bool) -> Result<Option<catalog::Entry>, Problem> {
    Ok(catalog::entries(reader, &doc! { "names": [name], "details": details })?.remove(name))
}
