//! Whether a message that is sent again would undo a later write.
//!
//! A retry, a replay, a rollback and a restore all ask it here. The answer comes from the outbox: the
//! job's plugins say what each later message writes, and its receipt says whether that happened.

mod footprint;
mod later;

use std::borrow::Cow;

use eclusa_guard::Statement;
use indexmap::IndexSet;

use self::later::{Later, Wanted};
use super::survey::{Intent, survey};
use crate::application::{Host, Job, Sink};
use crate::database::Write;
use crate::key;
use crate::message::{MessageId, Precedence, Ruling};
use crate::problem::Result;
use crate::store::{Page, Pass, Selection, Standing};

/// A selected message.
pub(super) struct Reviewed<'a> {
    pub(super) id: MessageId,
    pub(super) standing: &'a Standing,
    pub(super) intent: &'a Intent,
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
    let selected = Pass::new(job.queue(), selection.clone());
    let wanted = wanted(host, job, selected.clone()).await?;
    let pass = match wanted.is_empty() {
        true => Some(selected),
        false => host.store.since_selected(job.queue(), selection).await?,
    };
    let Some(mut pass) = pass else { return Ok(()) };
    let collection = &job.config.collection;
    let own_texts = wanted.texts();
    let mut later = Later::new(&wanted, job.database.collation_of(collection, &own_texts).await?);
    let is_collated = !own_texts.is_empty() && job.database.is_collated(collection).await?;

    while let Some((page, intents)) = next(host, job, &mut pass).await? {
        if is_collated {
            let writes = intents.iter().flat_map(|intent| &intent.writes);
            let statements = Vec::from_iter(writes.filter_map(statement));
            let values = statements.iter().flat_map(|own| key::values(own));
            let texts =
                own_texts.iter().copied().chain(values.flat_map(|(_, own)| key::texts(own)));
            later
                .collate(job.database.collation_of(collection, &IndexSet::from_iter(texts)).await?);
        }
        for ((id, standing), intent) in
            page.batch.ids.iter().zip(&page.standings).zip(&intents).rev()
        {
            let is_resent = standing.is_selected && {
                let rulings = later.rulings(intent, standing);
                decide(Reviewed { id: *id, standing, intent, rulings })
            };
            if standing.has_written && (!is_resent || standing.is_pending) {
                later.add(intent, standing, is_resent);
            }
        }
    }
    Ok(())
}

/// The documents that the selected messages write to.
async fn wanted(host: &Host, job: &Job<Sink>, mut selected: Pass) -> Result<Wanted> {
    let mut wanted = Wanted::default();
    while matches!(job.step, Sink::Collection(_))
        && let Some((page, intents)) = next(host, job, &mut selected).await?
    {
        for (standing, intent) in page.standings.iter().zip(&intents).rev() {
            wanted.add(intent, standing);
        }
    }
    Ok(wanted)
}

/// The next messages of a pass, with what each would write.
pub(super) async fn next(
    host: &Host,
    job: &Job<Sink>,
    pass: &mut Pass,
) -> Result<Option<(Page, Vec<Intent>)>> {
    let Some(page) = host.store.next_page(pass).await? else { return Ok(None) };
    let intents = survey(job, &page.batch, 0..page.standings.len()).await?;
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
