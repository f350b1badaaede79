//! Probation: checks a newly swapped-in plugin version, in any role.
//!
//! The version is rolled back only if the previous (baseline) version does better on the same
//! input. The caller holds that input, the canary sample, and runs it without side effects.

use std::sync::Arc;

use eclusa_config::Application;
use eclusa_core::Problem;
use eclusa_store::{Pin, SYSTEM, Swap, SwapCause};
use indexmap::IndexSet;

use super::former_settings::FormerSettings;
use super::{Host, Job, MainStep, SwapAction, SwapRequest};

/// A new version may rightly refuse more than the baseline. It fails probation only if it refuses
/// at least this many inputs that the baseline accepts, and they are most of its work.
pub(crate) const MIN_REFUSALS: usize = 10;

pub(crate) fn too_many_refusals(refusals: usize, of: usize) -> bool {
    refusals >= MIN_REFUSALS && refusals * 2 > of
}

/// The result of a comparison in which the baseline version did better.
pub(crate) struct CanaryResult<S> {
    pub(crate) former: Arc<Job<S>>,
    /// Whether the store has a rollback, or a refused rollback, that the job did not know of.
    pub(crate) is_job_stale: bool,
}

impl<S> Job<S> {
    fn used_pins(&self) -> impl Iterator<Item = &Pin> {
        self.config.steps().filter_map(|step| self.pins.get(&step.plugin))
    }

    pub(crate) fn is_on_probation(&self) -> bool {
        self.used_pins().any(|pin| pin.baseline().is_some())
    }

    /// Whether one of the job's plugins has failed probation but is still in use.
    pub(crate) fn has_failed(&self) -> bool {
        self.used_pins().any(|pin| pin.has_failed)
    }
}

impl Host {
    /// The job on a plugin's previous version and its settings, if the current version is on
    /// probation. A job whose settings were changed after the swap has no baseline.
    pub(crate) async fn baseline<S: MainStep>(
        &self,
        job: &Job<S>,
        plugin: &str,
    ) -> Option<Arc<Job<S>>> {
        let pin = job.pins.get(plugin)?;
        let mut pins = job.pins.clone();
        pins.insert(plugin.to_owned(), Pin::new(pin.baseline()?.clone()));
        let settings = FormerSettings::load(self, &job.application.name, plugin, pin).await.ok()?;
        let config = settings.of(&job.queue(), &job.config)?;
        let variables = settings.variables(&job.application.variables);
        let application = Application { variables, ..Application::clone(&job.application) };
        job.rebind(self, application.into(), &config, pins).await.ok().map(Arc::new)
    }

    /// Rolls back the first of the job's plugins whose former version does better.
    ///
    /// `compare_with` gets a baseline, and runs the canary sample on it. If the baseline does
    /// better, it returns the current version's problem.
    pub(crate) async fn judge<S: MainStep, F: Future<Output = Option<Problem>>>(
        &self,
        job: &Job<S>,
        compare_with: impl Fn(Arc<Job<S>>) -> F,
    ) -> Option<CanaryResult<S>> {
        for plugin in IndexSet::<_>::from_iter(job.config.steps().map(|step| &step.plugin)) {
            if let Some(former) = self.baseline(job, plugin).await
                && let Some(failure) = compare_with(former.clone()).await
            {
                let is_job_stale = self.fail_probation(job, plugin, failure).await;
                return Some(CanaryResult { former, is_job_stale });
            }
        }
        None
    }

    async fn fail_probation<S>(&self, job: &Job<S>, plugin: &str, failure: Problem) -> bool {
        let application = job.application.name.as_str();
        let pin = &job.pins[plugin];
        if pin.has_failed {
            return false;
        }
        let problem = failure.to_string();
        let action = SwapAction::FailProbation(failure);
        let from = Some(&pin.version);
        let request =
            SwapRequest { application, plugin, from, action, who: SYSTEM, dry_run: false };
        match self.swap(request).await {
            Ok(Some(Swap { cause: SwapCause::AutomaticRollback, from, to, warnings, .. })) => {
                self.metrics.rolled_back(application, plugin);
                tracing::warn!(
                    application,
                    plugin,
                    from,
                    to,
                    problem,
                    settings = warnings.first().map(ToString::to_string),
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
