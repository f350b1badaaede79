//! Canary samples for a delivery or a transformer: a crash, or many refused messages.
//!
//! A version that does worse than the former one is rolled back. Settings that do worse hold the
//! queue, since only a person knows whether they were meant.

use std::ops::Range;
use std::sync::Arc;

use eclusa_core::message::{MessageRecord, MessageState};
use eclusa_core::{Fence, Problem, Role};
use eclusa_sandbox::{CallError, FailureCause, is_intended};
use eclusa_store::{Claim, MessageFilter, Probation};

use super::Context;
use super::plan::{Plan, plan};
use super::plan_each::{MessagePlan, plan_each};
use crate::application::{CanaryResult, Job, too_many_refusals};
use crate::destination::Sink;

/// Refusals are counted among at least this many messages, if the version has handled as many.
const SAMPLE: usize = 100;

/// What is on probation.
#[derive(Clone, Copy)]
enum Change {
    Version,
    Settings { since: u64 },
}

struct Refusals {
    sample: Claim,
    problems: Vec<Option<Problem>>,
    /// The version has already failed probation, so a single refusal counts.
    has_failed: bool,
}

impl Refusals {
    /// `None` if there are too few refusals to judge. The range has at most `suspected` of them.
    async fn gather(
        context: Context<'_>,
        range: Range<usize>,
        suspected: usize,
        change: Change,
    ) -> Option<Self> {
        let Context { job, batch, .. } = context;
        if suspected == 0 {
            return None;
        }
        let has_failed = matches!(change, Change::Version) && job.has_failed();
        let mut recent = if has_failed { Vec::new() } else { recent(context).await };
        if let Change::Settings { since } = change {
            recent.retain(|record| record.revision >= Some(since));
        }
        let dead = recent.iter().filter(|record| record.state == MessageState::Dead).count();
        if !has_failed && !too_many_refusals(dead + suspected, recent.len() + range.len()) {
            return None;
        }
        let judged = if has_failed { range } else { 0..batch.ids.len() };
        let mut payloads = batch.payloads.select(judged);
        recent.iter().for_each(|record| payloads.push_shown(record.message.payload.get()));
        // Both versions share new lookup answers. The batch's may be stored, and must not change.
        let sample = Claim { now: batch.now, ..Claim::new(payloads, Fence::NONE) };
        let plans = plan_each(job, &sample, 0..sample.ids.len()).await.ok()?;
        let problems = plans.iter().map(|planned| planned.problem().cloned()).collect();
        Some(Self { sample, problems, has_failed })
    }

    /// If `former` does better, returns the first refusal and the counts.
    async fn compare_with(
        &self,
        former: &Job<Sink>,
    ) -> Option<(Problem, Vec<(&'static str, String)>)> {
        let plans = plan_each(former, &self.sample, 0..self.problems.len()).await.ok()?;
        let pairs = || self.problems.iter().zip(plans.iter().map(MessagePlan::problem));
        let worse = Vec::from_iter(pairs().filter_map(|(new, old)| {
            new.as_ref().filter(|new| old.is_none() && !is_intended(new))
        }));
        let better = pairs().filter(|(new, old)| new.is_none() && old.is_some()).count();
        let counts =
            self.has_failed || worse.len() > better && too_many_refusals(worse.len(), plans.len());
        let facts = vec![("count", worse.len().to_string()), ("total", plans.len().to_string())];
        worse.first().filter(|_| counts).map(|&first| (first.clone(), facts))
    }
}

/// The last messages before the batch that these same versions have settled.
async fn recent(Context { host, job, batch }: Context<'_>) -> Vec<MessageRecord> {
    let limit = SAMPLE.saturating_sub(batch.ids.len());
    if limit == 0 {
        return Vec::new();
    }
    let mut filter = MessageFilter::default();
    filter.job = Some(job.config.name.to_string());
    filter.before = batch.ids.first().copied();
    filter.limit = Some(limit);
    let mut records = host.store.outbox.messages(filter).await.unwrap_or_default();
    let label = job.label();
    records
        .retain(|record| record.role == Role::Delivery && record.plugin.as_ref() == Some(&label));
    records
}

/// Compares a version on probation with the baseline, if it has done badly on these messages.
/// Refusals are judged only while the batch `is_intact`, and not again while it is being split.
pub(super) async fn judge(
    context @ Context { host, job, batch }: Context<'_>,
    range: &Range<usize>,
    planned: &Result<Plan, CallError>,
    is_intact: bool,
) -> Option<CanaryResult<Sink>> {
    let suspected = match planned {
        Ok(plan) => plan.rejected(),
        Err(failed) if !failed.is_guest_fault() => return None,
        Err(CallError { failure_cause: FailureCause::Answered, .. }) if !range.is_empty() => {
            range.len()
        }
        Err(CallError { problem, .. }) => {
            let compare_with = |former: Arc<_>| async move {
                plan(&former, batch, range.clone()).await.ok().map(|_| problem.clone())
            };
            return host.judge(job, compare_with).await;
        }
    };
    if !job.is_on_probation() || !is_intact && !job.has_failed() {
        return None;
    }
    let refusals = &Refusals::gather(context, range.clone(), suspected, Change::Version).await?;
    let compare_with = |former: Arc<_>| async move {
        let (first, counts) = refusals.compare_with(&former).await?;
        Some(first.within("plugin_refuses", counts))
    };
    host.judge(job, compare_with).await
}

/// The problem that holds the queue, if the job's new settings reject most of the messages that its
/// former revision takes. Messages are judged by when they arrived, so a hold does not expire.
pub(super) async fn judge_settings(
    context @ Context { host, job, batch }: Context<'_>,
    range: &Range<usize>,
    planned: &Result<Plan, CallError>,
) -> Option<Problem> {
    let Probation { baseline, changed_in, ends_at } = job.probation?;
    let suspected = match planned {
        _ if batch.ids.get(range.start)?.millis() > ends_at.as_millisecond() => 0,
        Ok(plan) => plan.rejected(),
        Err(failed) if failed.is_guest_fault() => range.len(),
        Err(_) => 0,
    };
    let change = Change::Settings { since: changed_in };
    let refusals = Refusals::gather(context, range.clone(), suspected, change).await?;
    let former = match job.at_revision(host, baseline).await {
        Err(problem) if problem.is_transient() => return Some(problem),
        former => former.ok()??,
    };
    let (first, mut facts) = refusals.compare_with(&former).await?;
    facts.extend([
        ("job", job.config.name.to_string()),
        ("application", job.application.name.clone()),
        ("revision", changed_in.to_string()),
        ("former", baseline.to_string()),
    ]);
    Some(first.within("settings_reject", facts))
}
