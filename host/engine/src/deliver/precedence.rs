//! Whether a message that is sent again would undo a later write.
//!
//! A retry, a replay, a rollback and a restore all ask it here. The answer comes from the outbox: the
//! job's plugins say what each later message writes under the settings of its time, and its receipt says
//! whether that happened.

mod former;
mod later;
mod write_set;

use std::borrow::Cow;

use eclusa_core::message::MessageId;
use eclusa_core::{Result, key};
use eclusa_guard::Statement;
use eclusa_mongo::Write;
use eclusa_sandbox::Capability;
use eclusa_store::{MessageHistory, MessageScan, Page, Selection};
use indexmap::IndexSet;

use self::former::{Former, Formers};
use self::later::{Later, Wanted};
use super::plan_each::{MessagePlan, plan_each};
use crate::application::{Host, Job};
use crate::destination::Sink;
use crate::ruling::{Precedence, Ruling};

/// A selected message.
pub(super) struct Reviewed<'a> {
    pub(super) id: MessageId,
    pub(super) history: &'a MessageHistory,
    pub(super) intent: &'a MessagePlan,
    /// One for each of its writes.
    pub(super) rulings: Vec<Ruling>,
}

impl Reviewed<'_> {
    pub(super) fn precedences(&self) -> impl Iterator<Item = Precedence> {
        self.rulings.iter().map(|ruling| ruling.precedence)
    }
}

/// Shows `decide` each selected message, from the newest. It says whether the message is sent again.
pub(super) async fn review(
    host: &Host,
    job: &Job<Sink>,
    selection: Selection,
    mut decide: impl FnMut(Reviewed) -> bool + Send,
) -> Result<()> {
    let selected = MessageScan::new(job.queue(), selection.clone());
    let mut formers = Formers::default();
    let wanted = wanted(host, job, selected.clone(), &mut formers).await?;
    let pass = match wanted.is_empty() {
        true => Some(selected),
        false => host.store.outbox.since_selected(job.queue(), selection).await?,
    };
    let Some(mut pass) = pass else { return Ok(()) };
    let collection = &job.config.collection;
    let own_texts = wanted.texts();
    let mut later = Later::new(&wanted, job.database.collation_of(collection, &own_texts).await?);
    let is_collated = !own_texts.is_empty() && job.database.is_collated(collection).await?;

    while let Some((mut page, intents)) = next(host, job, &mut pass).await? {
        let written = match wanted.is_empty() {
            true => Vec::new(),
            false => formers.plan_each(host, job, &mut page, &intents).await?,
        };
        if is_collated {
            let former = written.iter().filter_map(|former| match former {
                Former::Other(intent) => Some(intent),
                _ => None,
            });
            let writes = intents.iter().chain(former).flat_map(|intent| &intent.writes);
            let statements = Vec::from_iter(writes.filter_map(statement));
            let values = statements.iter().flat_map(|own| key::values(own));
            let texts =
                own_texts.iter().copied().chain(values.flat_map(|(_, own)| key::texts(own)));
            later
                .collate(job.database.collation_of(collection, &IndexSet::from_iter(texts)).await?);
        }
        for (at, (history, intent)) in page.histories.iter().zip(&intents).enumerate().rev() {
            let is_resent = history.is_selected && {
                let rulings = later.rulings(intent, history);
                decide(Reviewed { id: page.batch.ids[at], history, intent, rulings })
            };
            match written.get(at).filter(|_| history.has_written) {
                Some(former) if !is_resent => later.add_settled(intent, former, history),
                Some(_) if history.is_pending => later.add_resent(intent, history),
                _ => {}
            }
        }
    }
    Ok(())
}

/// The documents that the selected messages write to.
async fn wanted(
    host: &Host,
    job: &Job<Sink>,
    mut selected: MessageScan,
    formers: &mut Formers,
) -> Result<Wanted> {
    let mut wanted = Wanted::default();
    while job.step.plugin().is_some()
        && let Some((mut page, intents)) = next(host, job, &mut selected).await?
    {
        if job.step.has(Capability::NewestWins) {
            formers.plan_each(host, job, &mut page, &intents).await?;
        }
        for (history, intent) in page.histories.iter().zip(&intents).rev() {
            wanted.add(intent, history);
        }
    }
    Ok(wanted)
}

/// The next messages of a pass, with what each would write.
pub(super) async fn next(
    host: &Host,
    job: &Job<Sink>,
    pass: &mut MessageScan,
) -> Result<Option<(Page, Vec<MessagePlan>)>> {
    let Some(page) = host.store.outbox.next_page(pass).await? else { return Ok(None) };
    let intents = plan_each(job, &page.batch, 0..page.histories.len()).await?;
    Ok(Some((page, intents)))
}

/// An insert counts as the replacement that a replay makes of it. One with a derived `_id` is no
/// other message's business.
pub(super) fn statement(write: &Write) -> Option<Cow<'_, Statement>> {
    match write {
        Write::Keyed(statement) => Some(Cow::Borrowed(statement)),
        Write::Insert(insert) if insert.is_derived => None,
        Write::Insert(insert) => insert.as_replacement().map(Cow::Owned),
    }
}
