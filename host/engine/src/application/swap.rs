//! Changes the version of a plugin that an application uses, and undoes the change.

use eclusa_config::Section;
use eclusa_core::{Code, JobName, Party, Problem, Result, Role, not_found, problem};
use eclusa_sandbox::Capability;
use eclusa_store::{AuditEvent, Change, FormatCheck, Pin, Queue, Swap, SwapCause, was_rolled_back};
use semver::Version;
use serde_json::json;

use super::{Application, Host, Step};

pub struct SwapRequest<'a> {
    pub application: &'a str,
    pub plugin: &'a str,
    /// The version that the caller means to leave. The swap is refused if another is in use.
    pub from: Option<&'a Version>,
    pub action: SwapAction,
    pub who: &'a str,
    pub dry_run: bool,
}

pub enum SwapAction {
    Use {
        version: Version,
        probation: bool,
    },
    /// With `rewind`, also restores older checkpoints if the version cannot read the current ones.
    RollBack {
        rewind: bool,
    },
    /// Rolls back a version that failed probation with this problem. If the rollback is not
    /// possible, the failure is recorded instead.
    FailProbation(Problem),
}

impl Host {
    /// Returns `None` if the wanted version is already in use, or the failed version no longer is.
    pub async fn swap(&self, request: SwapRequest<'_>) -> Result<Option<Swap>> {
        let SwapRequest { application: name, plugin, from, action, who, dry_run } = request;
        // Compile before taking the lease, so that other changes do not wait for the compiler.
        if let SwapAction::Use { version, .. } = &action {
            self.plugin(plugin, version).await?;
        }
        let editing = self.lock_config().await?;
        self.invalidate_snapshots();
        let application = self.application(name).await?;
        let gone = || not_found("application", name, None::<&str>);
        let (mut row, _) = self.store.definitions.application(name).await?.ok_or_else(gone)?;
        let pin = row.pins.get_mut(plugin).ok_or_else(|| {
            problem!("plugin_incompatible-unused", application = name, plugin = plugin)
        })?;
        let has_moved = from.filter(|from| **from != pin.version);

        let mut change = Change::default();
        let swap = match (action, has_moved) {
            (SwapAction::FailProbation(_), _) if has_moved.is_some() || pin.has_failed => {
                return Ok(None);
            }
            (_, Some(from)) => {
                let asked = format!("{plugin}@{from}");
                let found = &pin.version;
                return Err(problem!(
                    "plugin_incompatible-left",
                    application = name,
                    asked = asked,
                    found = found
                ));
            }
            (SwapAction::Use { version, probation }, None) => {
                let swap = match version == pin.version {
                    true if probation => return Ok(None),
                    true => None,
                    false => {
                        let step =
                            Repin { plugin, to: version, cause: SwapCause::Use, may_rewind: false };
                        Some(self.move_pin(step, &application, pin, &mut change).await?)
                    }
                };
                if !probation {
                    pin.probation_ends_at = None;
                    pin.has_failed = false;
                    let after = json!({ "plugin": format!("{plugin}@{}", pin.version) });
                    change.audit_events.push(
                        AuditEvent::new(who, "plugin.end_probation").within(name).after(after),
                    );
                }
                swap
            }
            (SwapAction::RollBack { rewind }, None) => {
                let to = self.former(name, plugin, pin).await?;
                let step = Repin { plugin, to, cause: SwapCause::Rollback, may_rewind: rewind };
                Some(self.move_pin(step, &application, pin, &mut change).await?)
            }
            (SwapAction::FailProbation(failure), None) => {
                Some(self.roll_back_failed(plugin, failure, &application, pin, &mut change).await?)
            }
        };
        if dry_run {
            return Ok(swap);
        }
        change.fixed.push(name.to_owned());
        change.audit_events.extend(swap.as_ref().map(|swap| swap.audit_event(who, name)));
        change.swaps.extend(swap.clone().map(|swap| (name.to_owned(), swap)));
        change.applications.push((name.to_owned(), Some(row)));
        self.store.definitions.save(change, &editing.fence()).await?;
        self.invalidate_snapshots();
        Ok(swap)
    }

    /// The version to roll back to. In store format 1, `pin.previous` may be a rolled-back version.
    async fn former(&self, application: &str, plugin: &str, pin: &Pin) -> Result<Version> {
        let history = self.store.plugins.swaps(application).await?;
        let previous = pin.previous.clone().filter(|old| !was_rolled_back(&history, plugin, old));
        previous.ok_or_else(|| problem!("not_found-previous", application = application))
    }

    async fn roll_back_failed(
        &self,
        plugin: &str,
        failure: Problem,
        application: &Application,
        pin: &mut Pin,
        change: &mut Change,
    ) -> Result<Swap> {
        let config = &application.config;
        let from = pin.version.clone();
        let to = self.former(&config.name, plugin, pin).await?;
        let step = Repin {
            plugin,
            to: to.clone(),
            cause: SwapCause::AutomaticRollback,
            may_rewind: false,
        };
        let mut swap = match self.move_pin(step, application, pin, change).await {
            Err(refusal) if refusal.is(Code::PluginIncompatible) => {
                pin.has_failed = true;
                let mut refused = Swap::new(plugin, &from, &to, SwapCause::RollbackRefused);
                refused.warnings.push(refusal);
                refused
            }
            made => made?,
        };
        for job in config.jobs.iter().filter(|job| job.role == Role::Delivery && job.uses(plugin)) {
            let queue = Queue { role: job.role, job: job.name.clone() };
            change.rollback_retries.push((queue, format!("{plugin}@{from}")));
        }
        change
            .recalled
            .extend(change.format_checks.iter().map(|format_check| format_check.job.clone()));
        swap.problem = Some(failure);
        Ok(swap)
    }

    /// Checks that the version accepts every job and checkpoint, and only then moves the pin.
    async fn move_pin(
        &self,
        Repin { plugin, to, cause, may_rewind }: Repin<'_>,
        application: &Application,
        pin: &mut Pin,
        change: &mut Change,
    ) -> Result<Swap> {
        let label = format!("{plugin}@{to}");
        let mut moved = pin.clone();
        let mut format_checks = Vec::new();
        let formats = self.plugin(plugin, &to).await?.manifest.checkpoint_formats.clone();
        let mut swap = moved.swap(plugin, to, &formats, cause);
        let pins = [(plugin.to_owned(), moved.clone())].into();
        for job in &application.config.jobs {
            for step in job.steps().filter(|step| step.plugin == plugin) {
                let bound = Step::bind(self, &application.config, job, step, &pins).await;
                let bound = bound.map_err(|problem| refusal(problem, &label))?;
                if step.role == Role::Collector {
                    format_checks.push(self.format_check(&job.name, &bound, may_rewind).await?);
                    swap.warnings.extend(self.format_risk(&job.name, &bound, plugin, &moved).await);
                }
            }
        }
        *pin = moved;
        change.format_checks = format_checks;
        Ok(swap)
    }

    /// Fails unless the plugin can read the job's checkpoints.
    pub async fn format_check(
        &self,
        job: &JobName,
        step: &Step,
        may_rewind: bool,
    ) -> Result<FormatCheck> {
        let formats = step.plugin.manifest.checkpoint_formats.clone();
        let mut stored = self.store.checkpoints.formats(job).await?;
        stored.retain(|(format, _)| !formats.contains(format));
        let can_rewind =
            stored.iter().all(|(_, former)| former.is_some_and(|format| formats.contains(&format)));
        let Some((format, _)) = stored.first().filter(|_| !(can_rewind && may_rewind)) else {
            return Ok(FormatCheck { job: job.clone(), formats, may_rewind });
        };
        let entry = if can_rewind {
            "plugin_incompatible-rewind"
        } else {
            "plugin_incompatible-checkpoint"
        };
        let plugin = &step.caller.plugin;
        let problem = problem!(
            entry,
            plugin = plugin,
            job = job,
            format = format,
            application = job.application
        );
        Err(problem.under(&Section::Collectors.field(job)))
    }

    /// Warns if a collector's new version may write a checkpoint that the former one cannot read.
    pub async fn format_risk(
        &self,
        job: &JobName,
        step: &Step,
        plugin: &str,
        pin: &Pin,
    ) -> Option<Problem> {
        let previous =
            pin.previous.as_ref().filter(|_| !step.validation.has(Capability::Stateless))?;
        let former = self.plugin(plugin, previous).await.ok()?;
        let format =
            pin.formats.iter().find(|new| !former.manifest.checkpoint_formats.contains(new))?;
        let new = &step.caller.plugin;
        let former = format!("{plugin}@{previous}");
        let warning =
            problem!("rollback_at_risk", plugin = new, former = former, job = job, format = format);
        Some(warning.under(&Section::Collectors.field(job)))
    }
}

struct Repin<'a> {
    plugin: &'a str,
    to: Version,
    cause: SwapCause,
    may_rewind: bool,
}

/// Blames the plugin version `label`, not the job, when it refuses a job that was valid.
pub fn refusal(problem: Problem, label: &str) -> Problem {
    if matches!(problem.party(), Party::Host | Party::Plugin)
        || matches!(problem.kind(), Code::NotFound | Code::PluginIncompatible | Code::PluginInvalid)
    {
        return problem;
    }
    problem.within("plugin_incompatible-settings", vec![("plugin", label.to_owned())])
}
