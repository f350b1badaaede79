//! Decides whether a message that is sent again would undo a later write.
//!
//! Retries, replays, rollbacks and restores all use this module. The answer comes from the outbox:
//! the job's plugins say what each later message writes under the settings of its time, and the
//! message's receipt says whether that write happened.

mod former;
mod later;
mod write_set;

use std::borrow::Cow;

use bson::rawdoc;
use eclusa_core::key::Collation;
use eclusa_core::message::MessageId;
use eclusa_core::{Result, key};
use eclusa_guard::alteration::Change;
use eclusa_guard::{Action, Statement};
use eclusa_mongo::Write;
use eclusa_sandbox::Capability;
use eclusa_store::{MessageHistory, MessageScan, Page, Selection};
use indexmap::IndexSet;

use self::former::{FormerJobs, PastWrites};
use self::later::{LaterWrites, SelectedKeys};
pub(super) use self::write_set::changes;
use super::plan_each::{MessagePlan, plan_each};
use crate::application::{Host, Job};
use crate::decision::{Decision, Precedence};
use crate::destination::Sink;

pub(super) struct Reviewed<'a> {
    pub(super) id: MessageId,
    pub(super) history: &'a MessageHistory,
    pub(super) planned: &'a MessagePlan,
    /// One for each of its writes.
    pub(super) decisions: Vec<Decision>,
}

impl Reviewed<'_> {
    pub(super) fn precedences(&self) -> impl Iterator<Item = Precedence> {
        self.decisions.iter().map(|decision| decision.precedence)
    }
}

/// Calls `decide` with each selected message, newest first. It returns whether to send it again.
pub(super) async fn review(
    host: &Host,
    job: &Job<Sink>,
    selection: Selection,
    mut decide: impl FnMut(Reviewed) -> bool + Send,
) -> Result<()> {
    let selected = MessageScan::new(job.queue(), selection.clone());
    let mut former_jobs = FormerJobs::default();
    let keys = keys(host, job, selected.clone(), &mut former_jobs).await?;
    let scan = match keys.is_empty() {
        true => Some(selected),
        false => host.store.outbox.since_selected(job.queue(), selection).await?,
    };
    let Some(mut scan) = scan else { return Ok(()) };
    let collection = &job.config.collection;
    let key_texts = keys.texts();
    let (collation, is_collated) = match job.config.is_of_mirror() {
        true => (shared_collation(job, keys.collections()).await?, false),
        false => (
            job.database.collation_of(collection, &key_texts).await?,
            !key_texts.is_empty() && job.database.is_collated(collection).await?,
        ),
    };
    let mut later = LaterWrites::new(&keys, collation);

    while let Some((mut page, plans)) = next_page(host, job, &mut scan).await? {
        let written = match keys.is_empty() {
            true => Vec::new(),
            false => former_jobs.plan_each(host, job, &mut page, &plans).await?,
        };
        if is_collated {
            let former = written.iter().filter_map(|former| match former {
                PastWrites::Other(planned) => Some(planned),
                _ => None,
            });
            let writes = plans.iter().chain(former).flat_map(|planned| &planned.writes);
            let statements = Vec::from_iter(writes.filter_map(statement));
            let values = statements.iter().flat_map(|statement| key::values(statement));
            let texts =
                key_texts.iter().copied().chain(values.flat_map(|(_, value)| key::texts(value)));
            later
                .collate(job.database.collation_of(collection, &IndexSet::from_iter(texts)).await?);
        }
        for (at, (history, planned)) in page.histories.iter().zip(&plans).enumerate().rev() {
            let is_resent = history.is_selected && {
                let decisions = later.decisions(planned, history);
                decide(Reviewed { id: page.batch.ids[at], history, planned, decisions })
            };
            match written.get(at).filter(|_| history.has_written) {
                Some(former) if !is_resent => later.add_settled(planned, former, history),
                Some(_) if history.is_pending => later.add_resent(planned, history),
                _ => {}
            }
        }
    }
    Ok(())
}

/// One collation that is safe to assume for all these collections.
async fn shared_collation(job: &Job<Sink>, collections: IndexSet<&str>) -> Result<Collation> {
    for collection in collections {
        if job.database.is_collated(collection).await? {
            return Ok(Collation::Unknown);
        }
    }
    Ok(Collation::Simple)
}

async fn keys(
    host: &Host,
    job: &Job<Sink>,
    mut selected: MessageScan,
    former_jobs: &mut FormerJobs,
) -> Result<SelectedKeys> {
    let mut keys = SelectedKeys::default();
    while job.step.plugin().is_some()
        && let Some((mut page, plans)) = next_page(host, job, &mut selected).await?
    {
        if job.step.has(Capability::NewestWins) {
            former_jobs.plan_each(host, job, &mut page, &plans).await?;
        }
        for (history, planned) in page.histories.iter().zip(&plans).rev() {
            keys.add(planned, history);
        }
    }
    Ok(keys)
}

/// The next page of a scan, with what each message would write.
pub(super) async fn next_page(
    host: &Host,
    job: &Job<Sink>,
    scan: &mut MessageScan,
) -> Result<Option<(Page, Vec<MessagePlan>)>> {
    let Some(page) = host.store.outbox.next_page(scan).await? else { return Ok(None) };
    let plans = plan_each(job, &page.batch, 0..page.histories.len()).await?;
    Ok(Some((page, plans)))
}

/// The write as a keyed statement. An insert counts as the replacement that a replay makes of it.
/// An insert with a derived `_id` gives `None`, since no other message writes that document.
pub(super) fn statement(write: &Write) -> Option<Cow<'_, Statement>> {
    match write {
        Write::Keyed(statement) => Some(Cow::Borrowed(statement)),
        Write::Insert(insert) if insert.is_derived => None,
        Write::Insert(insert) => insert.as_replacement().map(Cow::Owned),
        // A definition replaces the last one, as if each collection were a document.
        Write::Alter(alteration) => {
            let name = alteration.collection.as_str();
            let replace =
                rawdoc! { "filter": { "_id": { "$eq": name } }, "replacement": {}, "upsert": true };
            let is_whole = !matches!(alteration.change, Change::Prune(_));
            Statement::parse_as(Action::Replace, replace.as_bytes())
                .ok()
                .filter(|_| is_whole)
                .map(Cow::Owned)
        }
    }
}
