//! Changes the version of a plugin that an application uses, and undoes the change.

use eclusa_config::{Application, Section};
use eclusa_core::{Code, JobName, Party, Problem, Result, Role, not_found, problem};
use eclusa_sandbox::Capability;
use eclusa_store::{AuditEvent, Change, FormatCheck, Pin, Queue, Swap, SwapCause, was_rolled_back};
use semver::Version;
use serde_json::json;

use super::{Host, Step};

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
        let snapshot = self.application(name).await?;
        let gone = || not_found("application", name, None::<&str>);
        let (mut row, _) = self.store.definitions.application(name).await?.ok_or_else(gone)?;
        let pin = row.pins.get_mut(plugin).ok_or_else(|| {
            problem!("plugin_incompatible-unused", application = name, plugin = plugin)
        })?;
        let has_moved = from.filter(|from| **from != pin.version);

        let mut change = Change::default();
        let application = &snapshot.config;
        let mut repin = Repin { host: self, application, plugin, pin, change: &mut change };
        let swap = match (action, has_moved) {
            (SwapAction::FailProbation(_), _) if has_moved.is_some() || repin.pin.has_failed => {
                return Ok(None);
            }
            (_, Some(from)) => {
                return Err(problem!(
                    "plugin_incompatible-left",
                    application = name,
                    asked = format!("{plugin}@{from}"),
                    found = pin.version
                ));
            }
            (SwapAction::Use { version, probation }, None) => {
                let swap = match version == repin.pin.version {
                    true if probation => return Ok(None),
                    true => None,
                    false => Some(repin.move_to(version, SwapCause::Use, false).await?),
                };
                if !probation {
                    pin.probation_ends_at = None;
                    pin.has_failed = false;
                    let after = json!({ "plugin": format!("{plugin}@{}", pin.version) });
                    let ended = AuditEvent::new(who, "plugin.end_probation").within(name);
                    change.audit_events.push(ended.after(after));
                }
                swap
            }
            (SwapAction::RollBack { rewind }, None) => {
                let to = repin.former().await?;
                Some(repin.move_to(to, SwapCause::Rollback, rewind).await?)
            }
            (SwapAction::FailProbation(failure), None) => {
                Some(repin.roll_back_failed(failure).await?)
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

    /// Fails unless a collector's new version, at `pin`, can read the job's checkpoints. Returns the
    /// check that the save must repeat, and a warning if the former version may not read new ones.
    pub async fn check_checkpoints(
        &self,
        job: &JobName,
        step: &Step,
        pin: &Pin,
        may_rewind: bool,
    ) -> Result<(FormatCheck, Option<Problem>)> {
        let formats = step.plugin.manifest.checkpoint_formats.clone();
        let mut stored = self.store.checkpoints.formats(job).await?;
        stored.retain(|(format, _)| !formats.contains(format));
        let can_rewind =
            stored.iter().all(|(_, former)| former.is_some_and(|format| formats.contains(&format)));
        let Some((format, _)) = stored.first().filter(|_| !(can_rewind && may_rewind)) else {
            let risk = self.rollback_risk(job, step, pin).await;
            return Ok((FormatCheck { job: job.clone(), formats, may_rewind }, risk));
        };
        let entry = match can_rewind {
            true => "plugin_incompatible-rewind",
            false => "plugin_incompatible-checkpoint",
        };
        let plugin = &step.caller.plugin;
        let application = &job.application;
        let problem =
            problem!(entry, plugin = plugin, job = job, format = format, application = application);
        Err(problem.under(&Section::Collectors.field(job)))
    }

    async fn rollback_risk(&self, job: &JobName, step: &Step, pin: &Pin) -> Option<Problem> {
        let previous = pin.previous.as_ref().filter(|_| !step.has(Capability::Stateless))?;
        let former = self.plugin(&step.name, previous).await.ok()?;
        let format =
            pin.formats.iter().find(|new| !former.manifest.checkpoint_formats.contains(new))?;
        let new = &step.caller.plugin;
        let former = format!("{}@{previous}", step.name);
        let warning =
            problem!("rollback_at_risk", plugin = new, former = former, job = job, format = format);
        Some(warning.under(&Section::Collectors.field(job)))
    }
}

/// A plugin's pin that is being moved, and the change that will save it.
struct Repin<'a> {
    host: &'a Host,
    application: &'a Application,
    plugin: &'a str,
    pin: &'a mut Pin,
    change: &'a mut Change,
}

impl Repin<'_> {
    /// The version to roll back to. In store format 1, `pin.previous` may be a rolled-back version.
    async fn former(&self) -> Result<Version> {
        let name = &self.application.name;
        let history = self.host.store.plugins.swaps(name).await?;
        let previous = self.pin.previous.clone();
        let previous = previous.filter(|old| !was_rolled_back(&history, self.plugin, old));
        previous.ok_or_else(|| problem!("not_found-previous", application = name))
    }

    async fn roll_back_failed(&mut self, failure: Problem) -> Result<Swap> {
        let Self { application, plugin, .. } = *self;
        let from = self.pin.version.clone();
        let to = self.former().await?;
        let mut swap = match self.move_to(to.clone(), SwapCause::AutomaticRollback, false).await {
            Err(refusal) if refusal.is(Code::PluginIncompatible) => {
                self.pin.has_failed = true;
                let mut refused = Swap::new(plugin, &from, &to, SwapCause::RollbackRefused);
                refused.warnings.push(refusal);
                refused
            }
            made => made?,
        };
        let deliveries = application.jobs.iter().filter(|job| job.role == Role::Delivery);
        for job in deliveries.filter(|job| job.uses(plugin)) {
            let queue = Queue { role: job.role, job: job.name.clone() };
            self.change.rollback_retries.push((queue, format!("{plugin}@{from}")));
        }
        let collectors = self.change.format_checks.iter().map(|check| check.job.clone());
        self.change.recalled.extend(collectors);
        swap.problem = Some(failure);
        Ok(swap)
    }

    /// Checks that the version accepts every job and checkpoint, and only then moves the pin.
    async fn move_to(&mut self, to: Version, cause: SwapCause, may_rewind: bool) -> Result<Swap> {
        let Self { host, application, plugin, .. } = *self;
        let label = format!("{plugin}@{to}");
        let mut moved = self.pin.clone();
        let mut format_checks = Vec::new();
        let formats = host.plugin(plugin, &to).await?.manifest.checkpoint_formats.clone();
        let mut swap = moved.swap(plugin, to, &formats, cause);
        let pins = [(plugin.to_owned(), moved.clone())].into();
        for job in &application.jobs {
            for step in job.steps().filter(|step| step.plugin == plugin) {
                let bound = Step::bind(host, application, job, step, &pins).await;
                let bound = bound.map_err(|problem| refusal(problem, &label))?;
                if step.role == Role::Collector {
                    let (check, risk) =
                        host.check_checkpoints(&job.name, &bound, &moved, may_rewind).await?;
                    format_checks.push(check);
                    swap.warnings.extend(risk);
                }
            }
        }
        *self.pin = moved;
        self.change.format_checks = format_checks;
        Ok(swap)
    }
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
