//! Sends delivered messages again, through the current version of their job's plugins.

use std::collections::HashSet;
use std::sync::Arc;

use eclusa_core::key::{Collation, Key};
use eclusa_core::message::{IdScheme, MessageId};
use eclusa_core::{JobName, Problem, Result, Role, problem};
use eclusa_mongo::Write;
use eclusa_store::{AuditEvent, MessageScan, Overwrite, Selection, Span};
use serde::Serialize;

use super::drain::{drain_resent, reload, take_lease};
use super::leftovers::Leftovers;
use super::plan_each::MessagePlan;
use super::precedence::{Reviewed, next_page, review, statement};
use crate::application::{Host, Job};
use crate::decision::Precedence;
use crate::destination::Sink;

/// The most distinct causes of refusal that get a warning.
const MAX_CAUSES: usize = 10;

/// What a replay did, or would do.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Replayed {
    /// The delivered messages that were selected.
    pub messages: u64,
    /// The selected messages that are sent again.
    pub replayed: u64,
    /// The messages that are skipped, since later messages have overwritten all they would write.
    pub superseded: u64,
    /// The messages that are skipped, since the current version rejects them or they could do harm.
    /// A warning says why.
    pub refused: u64,
    /// Later messages that are sent again too, since a replayed one cannot leave out what they wrote.
    pub followers: u64,
    /// The inserts among the messages sent again. Each replaces the document with its `_id`.
    pub inserts: u64,
    /// How many are dead afterwards, if the replay waited to see them written.
    pub dead: Option<u64>,
    /// For a replay of one revision's messages, the fields that only that revision wrote. They stay.
    pub leftover_fields: Vec<String>,
    /// What the operator should know.
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ReplayMode {
    DryRun,
    /// Return once the messages are pending.
    Enqueue,
    /// Return once the messages are written.
    Deliver,
}

struct Replay<'a> {
    job: &'a Job<Sink>,
    overwrite: Overwrite,
    report: Replayed,
    /// The messages to send again, newest first.
    chosen: Vec<MessageId>,
    /// The chosen messages that undo a part of a later message.
    conflicting: HashSet<MessageId>,
    /// How many messages may be older than an unknown write.
    in_doubt: u64,
    causes: HashSet<(String, Option<String>)>,
}

pub async fn replay(
    host: &Arc<Host>,
    name: &JobName,
    selection: Selection,
    overwrite: Overwrite,
    extent: ReplayMode,
    audit_event: AuditEvent,
) -> Result<Replayed> {
    // The lease prevents writes between the review of the later messages and the resend.
    let queue = host.queue(Role::Delivery, name).await?;
    let lease = if extent == ReplayMode::DryRun {
        None
    } else {
        Some(take_lease(host, name, &queue).await?)
    };
    let job = reload(host, name, &queue).await?;
    let mut replay = Replay {
        job: &job,
        overwrite,
        report: Replayed::default(),
        chosen: Vec::new(),
        conflicting: HashSet::new(),
        in_doubt: 0,
        causes: HashSet::new(),
    };
    let choice = review(host, &job, selection.clone(), |message| replay.choose(&message));
    host.budget.within(&name.application, choice).await?;
    let leftovers = Box::pin(Leftovers::find(host, &job, &selection));
    let leftovers = host.budget.within(&name.application, leftovers).await?;
    replay.report.warnings.extend(leftovers.warnings);
    replay.report.leftover_fields = leftovers.fields;
    if !replay.conflicting.is_empty()
        && let Some(scan) = host.store.outbox.since_selected(job.queue(), selection).await?
    {
        let followers = replay.add_followers(host, scan.oldest_first());
        host.budget.within(&name.application, followers).await?;
    }
    let Replay { mut report, mut chosen, in_doubt, .. } = replay;
    let entry = match overwrite {
        Overwrite::Nothing => "replay_overwrites-refused",
        _ => "replay_overwrites",
    };
    report.warnings.extend((in_doubt > 0).then(|| problem!(entry, job = name, count = in_doubt)));
    let collection = &job.config.collection;
    if report.inserts > 0 && job.database.kind(collection).await?.as_deref() == Some("timeseries") {
        return Err(problem!("collection_unfit-replay", name = collection));
    }
    let Some(lease) = lease else { return Ok(report) };

    host.store.outbox.resend(&chosen, overwrite, &audit_event, &lease.fence()).await?;
    drop(lease);
    host.metrics.replayed(name, chosen.len() as u64);
    host.announce(&job.queue());
    if extent == ReplayMode::Deliver {
        drain_resent(host, name).await?;
        chosen.reverse();
        report.dead = Some(count_dead(host, &chosen).await?);
    }
    Ok(report)
}

impl Replay<'_> {
    fn choose(&mut self, message: &Reviewed) -> bool {
        let Reviewed { id, planned, .. } = *message;
        let has = |is_it: fn(Precedence) -> bool| message.precedences().any(is_it);
        self.report.messages += 1;
        if planned.rejected.is_empty()
            && !planned.writes.is_empty()
            && !has(|precedence| precedence != Precedence::Superseded)
        {
            self.report.superseded += 1;
            return false;
        }
        if let Some(problem) = self.blocking_problem(message) {
            self.refuse(id, problem);
            return false;
        }
        if has(|precedence| matches!(precedence, Precedence::Unknown(_))) {
            self.in_doubt += 1;
            if self.overwrite == Overwrite::Nothing {
                self.report.refused += 1;
                return false;
            }
        }
        self.conflicting
            .extend(has(|precedence| precedence == Precedence::Conflicting).then_some(id));
        self.report.replayed += 1;
        self.report.inserts += inserts(planned);
        self.chosen.push(id);
        true
    }

    /// Adds each later message that wrote to a document which a conflicting message rewrites.
    async fn add_followers(&mut self, host: &Host, mut scan: MessageScan) -> Result<()> {
        let Job { database, config, .. } = self.job;
        let is_collated = config.is_of_mirror() || database.is_collated(&config.collection).await?;
        let collation = if is_collated { Collation::Unknown } else { Collation::Simple };
        let selected = HashSet::<_>::from_iter(std::mem::take(&mut self.chosen));
        let mut rewound = HashSet::new();
        while let Some((page, plans)) = next_page(host, self.job, &mut scan).await? {
            for (id, planned) in page.batch.ids.into_iter().zip(plans) {
                let statements = planned.writes.iter().filter_map(statement);
                let groups =
                    statements.map(|statement| Key::of_statement(&statement, &collation).group);
                let follows = groups.clone().any(|group| rewound.contains(&group));
                if follows || self.conflicting.contains(&id) {
                    rewound.extend(groups);
                }
                if follows && !selected.contains(&id) {
                    self.report.followers += 1;
                    self.report.inserts += inserts(&planned);
                }
                self.chosen.extend((follows || selected.contains(&id)).then_some(id));
            }
        }
        self.chosen.reverse();
        Ok(())
    }

    fn blocking_problem(&self, Reviewed { planned, history, .. }: &Reviewed) -> Option<Problem> {
        // With another count of writes, the derived `_id`s would not match the stored documents.
        let count = planned.writes.len() as u64;
        let stored = history.documents;
        let is_shared = history.id_scheme == IdScheme::Shared && self.job.config.has_transformer();
        let has_shifted = count < stored || count > stored && is_shared;
        let is_unfit = has_shifted && planned.writes.iter().any(Write::has_derived_id);
        let shifted = || problem!("replay_partial-count", count = count, stored = stored);
        planned.problem().cloned().or_else(|| is_unfit.then(shifted))
    }

    /// Counts a refusal, and warns of the first refusal for each cause.
    fn refuse(&mut self, id: MessageId, cause: Problem) {
        let kind =
            (cause.code().to_owned(), cause.details().get("reason").map(ToString::to_string));
        if self.causes.len() < MAX_CAUSES && self.causes.insert(kind) {
            let facts = vec![("id", id.to_string())];
            self.report.warnings.push(cause.within("replay_partial-left", facts));
        }
        self.report.refused += 1;
    }
}

fn inserts(planned: &MessagePlan) -> u64 {
    planned.writes.iter().filter(|write| matches!(write, Write::Insert(_))).count() as u64
}

async fn count_dead(host: &Host, ids: &[MessageId]) -> Result<u64> {
    let mut dead = 0;
    for span in Span::over(ids) {
        let receipts = host.store.outbox.receipts(span).await?.into_iter().flatten();
        dead += receipts.filter(|receipt| !receipt.rejected.is_empty()).count() as u64;
    }
    Ok(dead)
}
