//! Whether a message that is sent again would undo a later write.
//!
//! A retry, a replay, a rollback and a restore all ask it here. The answer comes from the outbox: the
//! job's plugins say what each later message writes under the settings of its time, and its receipt says
//! whether that happened.

mod footprint;
mod former;
mod later;

use std::borrow::Cow;

use eclusa_guard::Statement;
use indexmap::IndexSet;

use self::former::{Former, Formers};
use self::later::{Later, Wanted};
use super::survey::{Intent, survey};
use crate::application::{Host, Job, Sink};
use crate::database::Write;
use crate::key;
use crate::message::{MessageId, Precedence, Ruling};
use crate::problem::Result;
use crate::sandbox::Trait;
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
    let mut formers = Formers::default();
    let wanted = wanted(host, job, selected.clone(), &mut formers).await?;
    let pass = match wanted.is_empty() {
        true => Some(selected),
        false => host.store.since_selected(job.queue(), selection).await?,
    };
    let Some(mut pass) = pass else { return Ok(()) };
    let collection = &job.config.collection;
    let own_texts = wanted.texts();
    let mut later = Later::new(&wanted, job.database.collation_of(collection, &own_texts).await?);
    let is_collated = !own_texts.is_empty() && job.database.is_collated(collection).await?;

    while let Some((mut page, intents)) = next(host, job, &mut pass).await? {
        let written = match wanted.is_empty() {
            true => Vec::new(),
            false => formers.survey(host, job, &mut page, &intents).await?,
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
        for (at, (standing, intent)) in page.standings.iter().zip(&intents).enumerate().rev() {
            let is_resent = standing.is_selected && {
                let rulings = later.rulings(intent, standing);
                decide(Reviewed { id: page.batch.ids[at], standing, intent, rulings })
            };
            match written.get(at).filter(|_| standing.has_written) {
                Some(former) if !is_resent => later.add_settled(intent, former, standing),
                Some(_) if standing.is_pending => later.add_resent(intent, standing),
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
    mut selected: Pass,
    formers: &mut Formers,
) -> Result<Wanted> {
    let mut wanted = Wanted::default();
    while matches!(job.step, Sink::Collection(_))
        && let Some((mut page, intents)) = next(host, job, &mut selected).await?
    {
        if job.step.has(Trait::NewestWins) {
            formers.survey(host, job, &mut page, &intents).await?;
        }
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
