//! Judges a version that was swapped in lately, for collectors, deliveries and transformers alike.
//!
//! It is rolled back only if the version before it does better on the same input. What that input
//! is, and how to run it without effect, is the caller's [`CanarySample`].

use std::sync::Arc;

use eclusa_core::Problem;
use eclusa_store::{SYSTEM, Swap, SwapCause};
use indexmap::IndexSet;

use super::{Host, Job, Step, SwapAction, SwapRequest, Work};

/// A version may rightly refuse more than the former did. It is held against it from this many
/// refusals of what the former takes, and only if they are most of its work.
pub(crate) const REFUSALS: usize = 10;

pub(crate) fn are_too_many(refusals: usize, of: usize) -> bool {
    refusals >= REFUSALS && refusals * 2 > of
}

/// Some input that a job has done badly on.
pub(crate) trait CanarySample<S = Step> {
    /// Runs it on `former` too. If that does better, gives what went wrong in the present version.
    fn against(&self, former: &Arc<Job<S>>) -> impl Future<Output = Option<Problem>> + Send;
}

/// The former version has done better.
pub(crate) struct CanaryResult<S> {
    /// The job on that version.
    pub(crate) former: Arc<Job<S>>,
    /// Whether the store now says what the job did not know: a rollback, or its refusal.
    pub(crate) is_news: bool,
}

impl<S> Job<S> {
    pub(crate) fn is_on_probation(&self) -> bool {
        self.config
            .steps()
            .any(|step| self.pins.get(&step.plugin).is_some_and(|pin| pin.baseline().is_some()))
    }

    /// Whether a plugin of it has failed on probation, and is in use all the same.
    pub(crate) fn has_failed(&self) -> bool {
        self.config
            .steps()
            .any(|step| self.pins.get(&step.plugin).is_some_and(|pin| pin.has_failed))
    }
}

impl Host {
    /// The job on the former version of a plugin, if the present one is on probation.
    pub(crate) async fn baseline<S: Work>(
        &self,
        job: &Job<S>,
        plugin: &str,
    ) -> Option<Arc<Job<S>>> {
        let version = job.pins.get(plugin)?.baseline()?;
        job.on_version(self, plugin, version).await.ok().map(Arc::new)
    }

    /// Rolls back the first of the job's plugins whose former version does better.
    pub(crate) async fn judge<S: Work>(
        &self,
        job: &Job<S>,
        canary: &(impl CanarySample<S> + Sync),
    ) -> Option<CanaryResult<S>> {
        for plugin in IndexSet::<_>::from_iter(job.config.steps().map(|step| &step.plugin)) {
            if let Some(former) = self.baseline(job, plugin).await
                && let Some(failure) = canary.against(&former).await
            {
                let is_news = self.convict(job, plugin, failure).await;
                return Some(CanaryResult { former, is_news });
            }
        }
        None
    }

    async fn convict<S>(&self, job: &Job<S>, plugin: &str, failure: Problem) -> bool {
        let application = job.application.name.as_str();
        let pin = &job.pins[plugin];
        if pin.has_failed {
            return false;
        }
        let problem = failure.to_string();
        let action = SwapAction::Dismiss(failure);
        let from = Some(&pin.version);
        match self
            .swap(SwapRequest { application, plugin, from, action, who: SYSTEM, dry_run: false })
            .await
        {
            Ok(Some(Swap { cause: SwapCause::AutomaticRollback, from, to, .. })) => {
                self.metrics.rolled_back(application, plugin);
                tracing::warn!(
                    application,
                    plugin,
                    from,
                    to,
                    problem,
                    "the new version failed and was rolled back"
                );
            }
            Ok(Some(Swap { warnings, .. })) => {
                let refusal = warnings.first().map(ToString::to_string);
                tracing::error!(
                    application,
                    plugin,
                    problem,
                    refusal,
                    "the new version failed and cannot be rolled back"
                );
            }
            Ok(None) => {}
            Err(cause) => {
                tracing::warn!(application, plugin, problem, %cause, "the new version failed and is not yet rolled back");
                return false;
            }
        }
        true
    }
}
