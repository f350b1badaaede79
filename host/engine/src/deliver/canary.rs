//! What a delivery's or a transformer's new version is judged on.

use std::ops::Range;
use std::sync::Arc;

use eclusa_core::message::{Lines, MessageRecord, MessageState};
use eclusa_core::{Fence, Problem, Role};
use eclusa_sandbox::{CallError, FailureCause, is_intended};
use eclusa_store::{Claim, MessageFilter};

use super::plan::{Plan, plan};
use super::plan_each::{MessagePlan, plan_each};
use crate::application::{CanaryResult, CanarySample, Host, Job, are_too_many};
use crate::destination::Sink;

/// Refusals are counted among at least this many messages, if the version has had as many.
const SAMPLE: usize = 100;

/// A call for these messages crashed, or passed a limit.
struct Crash<'a> {
    batch: &'a Claim,
    range: Range<usize>,
    problem: &'a Problem,
}

impl CanarySample<Sink> for Crash<'_> {
    async fn against(&self, former: &Arc<Job<Sink>>) -> Option<Problem> {
        plan(former, self.batch, self.range.clone()).await.ok().map(|_| self.problem.clone())
    }
}

/// The messages that a version has refused lately.
struct Refusals {
    sample: Claim,
    /// For each, why it was refused, if it was.
    problems: Vec<Option<Problem>>,
    /// The version has failed already, so it gets no benefit of the doubt.
    has_failed: bool,
}

impl Refusals {
    /// `None` unless there are enough to judge the job on. At most `suspected` are in the range.
    async fn gather(
        host: &Host,
        job: &Job<Sink>,
        batch: &Claim,
        range: Range<usize>,
        suspected: usize,
    ) -> Option<Self> {
        if suspected == 0 || !job.is_on_probation() {
            return None;
        }
        let has_failed = job.has_failed();
        let recent = if has_failed { Vec::new() } else { recent(host, job, batch).await };
        let dead = recent.iter().filter(|record| record.state == MessageState::Dead).count();
        if !has_failed && !are_too_many(dead + suspected, recent.len() + range.len()) {
            return None;
        }
        let judged = if has_failed { range } else { 0..batch.ids.len() };
        let mut lines = Lines::new(batch.lines.slice(judged).to_owned());
        recent.iter().for_each(|record| lines.push(record.message.payload.get()));
        // Both versions get the same answers. Those of the batch may be stored, and must stay as they are.
        let sample = Claim { now: batch.now, ..Claim::new(lines, Fence::NONE) };
        let intents = plan_each(job, &sample, 0..sample.ids.len()).await.ok()?;
        let problems = intents.iter().map(|intent| intent.problem().cloned()).collect();
        Some(Self { sample, problems, has_failed })
    }
}

impl CanarySample<Sink> for Refusals {
    async fn against(&self, former: &Arc<Job<Sink>>) -> Option<Problem> {
        let intents = plan_each(former, &self.sample, 0..self.problems.len()).await.ok()?;
        let pairs = || self.problems.iter().zip(intents.iter().map(MessagePlan::problem));
        let worse = Vec::from_iter(pairs().filter_map(|(new, old)| {
            new.as_ref().filter(|new| old.is_none() && !is_intended(new))
        }));
        let better = pairs().filter(|(new, old)| new.is_none() && old.is_some()).count();
        let counts =
            self.has_failed || worse.len() > better && are_too_many(worse.len(), intents.len());
        let facts = vec![("count", worse.len().to_string()), ("total", intents.len().to_string())];
        worse.first().filter(|_| counts).map(|&first| first.clone().within("plugin_refuses", facts))
    }
}

/// The last messages before the batch that these same versions have settled.
async fn recent(host: &Host, job: &Job<Sink>, batch: &Claim) -> Vec<MessageRecord> {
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

/// Compares a version on probation with the former one, if it has done badly on these messages.
/// Refusals are judged only while the batch `is_intact`, and not again as it is taken apart.
pub(super) async fn judge(
    host: &Host,
    job: &Job<Sink>,
    batch: &Claim,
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
            return host.judge(job, &Crash { batch, range: range.clone(), problem }).await;
        }
    };
    if !is_intact && !job.has_failed() {
        return None;
    }
    host.judge(job, &Refusals::gather(host, job, batch, range.clone(), suspected).await?).await
}
