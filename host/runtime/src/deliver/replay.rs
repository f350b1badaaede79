//! Sends delivered messages through the present version of their job's plugins again.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Serialize;

use super::drain::{drain, take_lease};
use super::footprint::{Footprints, Precedence, is_exposed, keys};
use super::survey::{Intent, survey};
use crate::application::{Host, Job, Sink};
use crate::config::JobName;
use crate::database::Write;
use crate::message::MessageId;
use crate::problem::{Problem, Result, problem};
use crate::store::{Deed, Page, Pass, Resending, Selection, Span, Standing};

/// The most causes of refusal that are warned of.
const CAUSES: usize = 10;

/// What a replay did, or would do.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Replayed {
    /// The delivered messages that were selected.
    pub messages: u64,
    /// Those of them that are sent again.
    pub replayed: u64,
    /// Those that are left alone, since later messages have written over all that they would write.
    pub superseded: u64,
    /// Those that are left alone, since the present version rejects them or they could do harm. A
    /// warning says why.
    pub refused: u64,
    /// Later messages that are sent again too, so that their documents end in the newest state.
    pub followers: u64,
    /// The inserts in all that is sent again. Each takes the place of the document with its `_id`.
    pub inserts: u64,
    /// How many are dead afterwards, if the replay waited to see them written.
    pub dead: Option<u64>,
    /// What the operator should know.
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    DryRun,
    /// Until the messages are pending.
    Enqueue,
    /// Until they are written.
    Deliver,
}

struct Replay<'a> {
    host: &'a Host,
    job: &'a Job<Sink>,
    report: Replayed,
    /// From the newest to the oldest.
    chosen: Vec<MessageId>,
    /// Whether one of them would undo a part of a later message.
    needs_followers: bool,
    /// Those that may be older than a write of which the outbox has no trace.
    untraced: u64,
    /// The codes and the reasons of the refusals so far.
    causes: HashSet<(String, Option<String>)>,
}

pub(crate) async fn replay(
    host: &Arc<Host>,
    name: &JobName,
    selection: Selection,
    extent: Extent,
    deed: Deed,
) -> Result<Replayed> {
    // Nothing is written between the look at the later messages and the sending.
    let lease = if extent == Extent::DryRun { None } else { Some(take_lease(host, name).await?) };
    let job = host.sink(name).await?;
    let mut replay = Replay {
        host,
        job: &job,
        report: Replayed::default(),
        chosen: Vec::new(),
        needs_followers: false,
        untraced: 0,
        causes: HashSet::new(),
    };
    if let Some(pass) = host.store.since_selected(job.queue(), selection).await? {
        host.budget.within(&name.application, replay.choose(pass.clone())).await?;
        if replay.needs_followers {
            host.budget
                .within(&name.application, replay.add_followers(pass.oldest_first()))
                .await?;
        }
    }
    let Replay { mut report, mut chosen, untraced, .. } = replay;
    report.warnings.extend((untraced > 0).then(|| problem!("replay_overwrites", count = untraced)));
    let collection = &job.config.collection;
    if report.inserts > 0 && job.database.kind(collection).await?.as_deref() == Some("timeseries") {
        return Err(problem!("collection_unfit-replay", name = collection));
    }
    let Some(lease) = lease else { return Ok(report) };

    let pending = Vec::from_iter(chosen.iter().map(|id| (*id, Resending::Pending)));
    host.store.resend(&pending, &deed, &lease.fence()).await?;
    drop(lease);
    host.metrics.replayed(name, chosen.len() as u64);
    host.announce(&job.queue());
    if extent == Extent::Deliver {
        let drained = drain(host, name, |_, _| {}).await;
        drained
            .map_err(|stall| stall.followed_by(problem!("delivery_stopped-pending", job = name)))?;
        chosen.reverse();
        report.dead = Some(count_dead(host, &chosen).await?);
    }
    Ok(report)
}

impl Replay<'_> {
    async fn choose(&mut self, mut pass: Pass) -> Result<()> {
        let mut later = Footprints::default();
        while let Some((page, intents)) = self.next(&mut pass).await? {
            for ((id, standing), intent) in
                page.batch.ids.into_iter().zip(page.standings).zip(intents).rev()
            {
                self.report.messages += u64::from(standing.is_selected);
                match (self.objection(&intent, standing, &later), later.precedence(&intent.writes))
                {
                    _ if !standing.is_selected => later.add(&intent),
                    (_, Precedence::Superseded) if intent.rejected.is_empty() => {
                        self.report.superseded += 1
                    }
                    (Some(objection), _) => {
                        self.refuse(id, objection);
                        later.add(&intent);
                    }
                    (None, precedence) => {
                        self.needs_followers |= precedence == Precedence::Overtaken;
                        self.untraced +=
                            u64::from(!standing.is_traced && intent.writes.iter().any(is_exposed));
                        self.report.replayed += 1;
                        self.report.inserts += inserts(&intent);
                        self.chosen.push(id);
                    }
                }
            }
        }
        Ok(())
    }

    /// Adds each message that wrote to a document after one that is sent again.
    async fn add_followers(&mut self, mut pass: Pass) -> Result<()> {
        let selected = HashSet::<_>::from_iter(std::mem::take(&mut self.chosen));
        let mut rewound = HashSet::new();
        while let Some((page, intents)) = self.next(&mut pass).await? {
            for (id, intent) in page.batch.ids.into_iter().zip(intents) {
                if !selected.contains(&id) {
                    if !keys(&intent.writes).any(|key| rewound.contains(&key)) {
                        continue;
                    }
                    self.report.followers += 1;
                    self.report.inserts += inserts(&intent);
                }
                rewound.extend(keys(&intent.writes));
                self.chosen.push(id);
            }
        }
        self.chosen.reverse();
        Ok(())
    }

    async fn next(&self, pass: &mut Pass) -> Result<Option<(Page, Vec<Intent>)>> {
        let Some(page) = self.host.store.next_page(pass).await? else { return Ok(None) };
        let intents = survey(self.job, &page.batch, 0..page.standings.len()).await?;
        Ok(Some((page, intents)))
    }

    /// Why a message cannot be sent again without harm, if it cannot.
    fn objection(
        &self,
        intent: &Intent,
        standing: Standing,
        later: &Footprints,
    ) -> Option<Problem> {
        // Its derived `_id`s would no longer fall on the documents that it has stored.
        let count = intent.writes.len() as u64;
        let stored = standing.documents;
        let has_shifted = count < stored
            || count > stored && standing.is_of_format_1 && self.job.transformer.is_some();
        if let Some(problem) = intent.problem() {
            Some(problem.clone())
        } else if has_shifted && intent.writes.iter().any(Write::has_derived_id) {
            Some(problem!("replay_partial-count", count = count, stored = stored))
        } else {
            later.may_miss(&intent.writes).then(|| problem!("replay_partial-unseen"))
        }
    }

    /// Warns of the first for each cause.
    fn refuse(&mut self, id: MessageId, cause: Problem) {
        let kind =
            (cause.code().to_owned(), cause.details().get("reason").map(ToString::to_string));
        if self.causes.len() < CAUSES && self.causes.insert(kind) {
            self.report
                .warnings
                .push(cause.within("replay_partial-left", vec![("id", id.to_string())]));
        }
        self.report.refused += 1;
    }
}

fn inserts(intent: &Intent) -> u64 {
    intent.writes.iter().filter(|write| matches!(write, Write::Insert(_))).count() as u64
}

async fn count_dead(host: &Host, ids: &[MessageId]) -> Result<u64> {
    let mut dead = 0;
    for span in Span::over(ids) {
        let receipts = host.store.receipts(span).await?.into_iter().flatten();
        dead += receipts.filter(|receipt| !receipt.rejected.is_empty()).count() as u64;
    }
    Ok(dead)
}
