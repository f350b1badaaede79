//! What a collector's new version is judged on: a run that failed, or that set most documents aside.

use std::sync::Arc;

use super::{Outset, Run, Shadow};
use crate::application::{Evidence, Host, Job, REFUSALS};
use crate::problem::Problem;
use crate::sandbox::{Ending, Forms, is_intended};
use crate::store::{Slot, Streak};

/// A run that has ended.
pub(super) struct Ended<'a> {
    pub(super) slot: &'a Slot,
    pub(super) outset: Outset,
    pub(super) run: &'a Run,
    pub(super) ending: Option<Ending>,
    pub(super) streak: Streak,
    /// Why its first document was set aside.
    pub(super) first_set_aside: Option<Problem>,
}

struct Failure<'a> {
    slot: &'a Slot,
    /// Where the run stood when it failed.
    outset: Outset,
    problem: &'a Problem,
    /// With no way to compare, a crash is still worth telling the operator of.
    is_crash: bool,
}

struct Refusals<'a> {
    slot: &'a Slot,
    outset: Outset,
    count: usize,
    total: usize,
    first: Problem,
}

pub(super) async fn judge(host: &Host, job: &Arc<Job>, ended: Ended<'_>) -> Option<()> {
    let Ended { slot, outset, run, ending, streak, first_set_aside } = ended;
    if !job.is_on_probation() || job.has_failed() {
        return None;
    }
    let is_crash = matches!(ending, Some(Ending::Trapped | Ending::OverLimit));
    if is_crash || streak.refused_runs >= REFUSALS {
        let outset = Outset::load(host, slot).await.ok()?;
        let forms = super::forms(host, job).await.ok()?;
        let problem = run.stopped.as_ref().filter(|problem| is_crash || !is_intended(problem))?;
        // The former version will start where the run ended, with no reader to wait for. That is
        // the same input only if this one fails on it too. A shadow's commits are not checked.
        if problem.code() != "plugin_denied"
            && finish(Shadow::run(job, slot, outset.clone(), forms).ok()?).await.is_some()
        {
            return None;
        }
        return host.judge(job, &Failure { slot, outset, problem, is_crash }).await.map(drop);
    }
    let count = run.set_aside as usize;
    let total = (run.set_aside + run.count) as usize;
    let first = first_set_aside.filter(|_| streak.set_aside >= REFUSALS)?;
    host.judge(job, &Refusals { slot, outset, count, total, first }).await.map(drop)
}

impl Evidence for Failure<'_> {
    async fn against(&self, former: &Arc<Job>) -> Option<Problem> {
        let does_better = match Shadow::run(former, self.slot, self.outset.clone(), Forms::Plain) {
            Ok(shadow) => finish(shadow).await.is_some(),
            // It cannot read the checkpoint, so the rollback will be refused and only recorded.
            Err(_) => self.is_crash,
        };
        does_better.then(|| self.problem.clone())
    }
}

impl Evidence for Refusals<'_> {
    async fn against(&self, former: &Arc<Job>) -> Option<Problem> {
        let shadow =
            finish(Shadow::run(former, self.slot, self.outset.clone(), Forms::Plain).ok()?).await?;
        let worse = self.count.saturating_sub(shadow.set_aside.len());
        let facts = vec![("count", worse.to_string()), ("total", self.total.to_string())];
        (worse * 2 > self.total).then(|| self.first.clone().within("plugin_refuses", facts))
    }
}

/// `None` if it fails.
async fn finish(mut shadow: Shadow) -> Option<Shadow> {
    while shadow.next().await.ok()?.is_some() {}
    Some(shadow)
}
