//! Canary samples for a collector: a run that failed, or that set most documents aside.

use std::sync::Arc;

use eclusa_core::{Code, Problem};
use eclusa_sandbox::{FailureCause, Forms, is_intended};
use eclusa_store::{CheckpointId, Streak};

use super::{Run, RunStart, Shadow};
use crate::application::{Host, Job, MIN_REFUSALS};

pub(super) struct RunEnd<'a> {
    pub(super) checkpoint_id: &'a CheckpointId,
    pub(super) run_start: RunStart,
    pub(super) run: &'a Run,
    pub(super) failure_cause: Option<FailureCause>,
    pub(super) streak: Streak,
    /// Why its first document was set aside.
    pub(super) first_set_aside: Option<Problem>,
}

impl RunEnd<'_> {
    pub(super) async fn judge(self, host: &Host, job: &Arc<Job>) {
        if !job.is_on_probation() || job.has_failed() {
            return;
        }
        let is_crash =
            matches!(self.failure_cause, Some(FailureCause::Trapped | FailureCause::OverLimit));
        if is_crash || self.streak.refused_runs >= MIN_REFUSALS {
            self.judge_failure(host, job, is_crash).await;
        } else if self.streak.set_aside >= MIN_REFUSALS
            && let Some(first) = &self.first_set_aside
        {
            host.judge(job, |former| self.compare_refusals(former, first)).await;
        }
    }

    /// A crash is reported to the operator even if the versions cannot be compared.
    async fn judge_failure(&self, host: &Host, job: &Arc<Job>, is_crash: bool) -> Option<()> {
        let run_start = RunStart::load(host, self.checkpoint_id).await.ok()?;
        let forms = super::forms(host, job).await.ok()?;
        let problem = self.run.stopped.as_ref().filter(|cause| is_crash || !is_intended(cause))?;
        let shadow =
            |job: &Arc<Job>, forms| Shadow::run(job, self.checkpoint_id, run_start.clone(), forms);
        // The baseline starts where the run ended, with no consumer. That is a fair comparison only
        // if this version fails there too. A shadow run cannot repeat a denied commit.
        if !problem.is(Code::PluginDenied) && finish(shadow(job, forms).ok()?).await.is_some() {
            return None;
        }
        let compare_with = |former| async move {
            let does_better = match shadow(&former, Forms::Plain) {
                Ok(shadow) => finish(shadow).await.is_some(),
                // The baseline cannot read the checkpoint, so the rollback is refused and recorded.
                Err(_) => is_crash,
            };
            does_better.then(|| problem.clone())
        };
        host.judge(job, compare_with).await.map(drop)
    }

    async fn compare_refusals(&self, former: Arc<Job>, first: &Problem) -> Option<Problem> {
        let shadow = Shadow::run(&former, self.checkpoint_id, self.run_start.clone(), Forms::Plain);
        let shadow = finish(shadow.ok()?).await?;
        let worse = self.run.set_aside.saturating_sub(shadow.set_aside.len() as u64);
        let total = self.run.set_aside + self.run.count;
        let facts = vec![("count", worse.to_string()), ("total", total.to_string())];
        (worse * 2 > total).then(|| first.clone().within("plugin_refuses", facts))
    }
}

/// Runs a shadow call to its end. Returns `None` if the call fails.
async fn finish(mut shadow: Shadow) -> Option<Shadow> {
    while shadow.next().await.ok()?.is_some() {}
    Some(shadow)
}
