//! Canary samples for a collector: a run that failed, or that set most documents aside.

use std::sync::Arc;

use eclusa_core::{Code, Problem};
use eclusa_sandbox::{FailureCause, Forms, is_intended};
use eclusa_store::{CheckpointId, Streak};

use super::{Run, RunStart, Shadow};
use crate::application::{CanarySample, Host, Job, MIN_REFUSALS};

pub(super) struct RunEnd<'a> {
    pub(super) checkpoint_id: &'a CheckpointId,
    pub(super) run_start: RunStart,
    pub(super) run: &'a Run,
    pub(super) failure_cause: Option<FailureCause>,
    pub(super) streak: Streak,
    /// Why its first document was set aside.
    pub(super) first_set_aside: Option<Problem>,
}

struct Failure<'a> {
    checkpoint_id: &'a CheckpointId,
    /// The checkpoint and state at the time of the failure.
    run_start: RunStart,
    problem: &'a Problem,
    /// A crash is reported to the operator even if the versions cannot be compared.
    is_crash: bool,
}

struct Refusals<'a> {
    checkpoint_id: &'a CheckpointId,
    run_start: RunStart,
    count: usize,
    total: usize,
    first: Problem,
}

pub(super) async fn judge(host: &Host, job: &Arc<Job>, ended: RunEnd<'_>) -> Option<()> {
    let RunEnd { checkpoint_id, run_start, run, failure_cause, streak, first_set_aside } = ended;
    if !job.is_on_probation() || job.has_failed() {
        return None;
    }
    let is_crash = matches!(failure_cause, Some(FailureCause::Trapped | FailureCause::OverLimit));
    if is_crash || streak.refused_runs >= MIN_REFUSALS {
        let run_start = RunStart::load(host, checkpoint_id).await.ok()?;
        let forms = super::forms(host, job).await.ok()?;
        let problem = run.stopped.as_ref().filter(|problem| is_crash || !is_intended(problem))?;
        // The baseline starts where the run ended, with no consumer. That is a fair comparison only
        // if this version fails there too. A shadow run cannot repeat a denied commit.
        if !problem.is(Code::PluginDenied)
            && finish(Shadow::run(job, checkpoint_id, run_start.clone(), forms).ok()?)
                .await
                .is_some()
        {
            return None;
        }
        return host
            .judge(job, &Failure { checkpoint_id, run_start, problem, is_crash })
            .await
            .map(drop);
    }
    let count = run.set_aside as usize;
    let total = (run.set_aside + run.count) as usize;
    let first = first_set_aside.filter(|_| streak.set_aside >= MIN_REFUSALS)?;
    host.judge(job, &Refusals { checkpoint_id, run_start, count, total, first }).await.map(drop)
}

impl CanarySample for Failure<'_> {
    async fn compare_with(&self, former: &Arc<Job>) -> Option<Problem> {
        let does_better =
            match Shadow::run(former, self.checkpoint_id, self.run_start.clone(), Forms::Plain) {
                Ok(shadow) => finish(shadow).await.is_some(),
                // The baseline cannot read the checkpoint, so the rollback is refused and recorded.
                Err(_) => self.is_crash,
            };
        does_better.then(|| self.problem.clone())
    }
}

impl CanarySample for Refusals<'_> {
    async fn compare_with(&self, former: &Arc<Job>) -> Option<Problem> {
        let shadow = finish(
            Shadow::run(former, self.checkpoint_id, self.run_start.clone(), Forms::Plain).ok()?,
        )
        .await?;
        let worse = self.count.saturating_sub(shadow.set_aside.len());
        let facts = vec![("count", worse.to_string()), ("total", self.total.to_string())];
        (worse * 2 > self.total).then(|| self.first.clone().within("plugin_refuses", facts))
    }
}

/// Runs a shadow call to its end. Returns `None` if the call fails.
async fn finish(mut shadow: Shadow) -> Option<Shadow> {
    while shadow.next().await.ok()?.is_some() {}
    Some(shadow)
}
