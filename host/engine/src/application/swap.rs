//! Changes the version of a plugin that an application uses, and undoes the change.

use eclusa_config::{Application, Job};
use eclusa_core::{Code, JobId, Party, Problem, Result, Role, not_found, problem};
use eclusa_sandbox::Capability;
use eclusa_store::{
    ApplicationRow, AuditEvent, Change, FormatCheck, Pin, Restores, Swap, SwapCause,
    was_rolled_back,
};
use semver::Version;
use serde_json::json;

use super::former_settings::{FormerSettings, restore};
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
        let mut pin = row.pins.get(plugin).cloned().ok_or_else(|| {
            problem!("plugin_incompatible-unused", application = name, plugin = plugin)
        })?;
        let has_moved = from.filter(|from| **from != pin.version);

        let mut change = Change { who: who.to_owned(), ..Change::default() };
        let application = &snapshot.config;
        let mut repin = Repin {
            host: self,
            application,
            plugin,
            pin: &mut pin,
            row: &mut row,
            change: &mut change,
        };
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
                    false => {
                        Some(repin.move_to(version, application, SwapCause::Use, false).await?)
                    }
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
                Some(repin.move_back(to, SwapCause::Rollback, rewind).await?)
            }
            (SwapAction::FailProbation(failure), None) => {
                Some(repin.roll_back_failed(failure).await?)
            }
        };
        if dry_run {
            return Ok(swap);
        }
        row.pins.insert(plugin.to_owned(), pin);
        change.fixed.extend(row.ids.iter().map(|(queue, _)| queue.id));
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
        id: &JobId,
        job: &Job,
        step: &Step,
        pin: &Pin,
        may_rewind: bool,
    ) -> Result<(FormatCheck, Option<Problem>)> {
        let formats = step.plugin.manifest.checkpoint_formats.clone();
        let mut stored = self.store.checkpoints.formats(id).await?;
        stored.retain(|(format, _)| !formats.contains(format));
        let can_rewind =
            stored.iter().all(|(_, former)| former.is_some_and(|format| formats.contains(&format)));
        let Some((format, _)) = stored.first().filter(|_| !(can_rewind && may_rewind)) else {
            let risk = self.rollback_risk(job, step, pin).await;
            let check =
                FormatCheck { job: id.clone(), name: job.name.clone(), formats, may_rewind };
            return Ok((check, risk));
        };
        let entry = match can_rewind {
            true => "plugin_incompatible-rewind",
            false => "plugin_incompatible-checkpoint",
        };
        let plugin = &step.caller.plugin;
        let application = &job.name.application;
        let problem = problem!(
            entry,
            plugin = plugin,
            job = job.name,
            format = format,
            application = application
        );
        Err(problem.under(&job.field()))
    }

    async fn rollback_risk(&self, job: &Job, step: &Step, pin: &Pin) -> Option<Problem> {
        let previous = pin.previous.as_ref().filter(|_| !step.has(Capability::Stateless))?;
        let former = self.plugin(&step.name, previous).await.ok()?;
        let format =
            pin.formats.iter().find(|new| !former.manifest.checkpoint_formats.contains(new))?;
        let new = &step.caller.plugin;
        let former = format!("{}@{previous}", step.name);
        let warning = problem!(
            "rollback_at_risk",
            plugin = new,
            former = former,
            job = job.name,
            format = format
        );
        Some(warning.under(&job.field()))
    }
}

/// A plugin's pin that is being moved, and the change that will save it.
struct Repin<'a> {
    host: &'a Host,
    application: &'a Application,
    plugin: &'a str,
    pin: &'a mut Pin,
    row: &'a mut ApplicationRow,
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
        let mut swap = match self.move_back(to.clone(), SwapCause::AutomaticRollback, false).await {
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
            let queue = self.row.queue(job.role, &job.name);
            self.change.rollback_retries.push((queue, format!("{plugin}@{from}")));
        }
        let collectors = self.change.format_checks.iter().map(|check| check.job.clone());
        self.change.recalled.extend(collectors);
        swap.problem = Some(failure);
        Ok(swap)
    }

    /// Moves to the former version, and to the settings that the swap's own save has replaced.
    async fn move_back(&mut self, to: Version, cause: SwapCause, may_rewind: bool) -> Result<Swap> {
        let Self { host, application, plugin, .. } = *self;
        let name = &application.name;
        let label = format!("{plugin}@{to}");
        let settings = FormerSettings::load(host, name, plugin, self.pin).await?;
        let revision = settings.revision();
        let variables = settings.variables(&application.variables);
        let has_variables = variables != application.variables;
        let former = |job: &Job| {
            // Variables go back only if no other plugin reads them.
            let shares = has_variables && job.steps().any(|step| step.plugin != plugin);
            let former = settings.of(&self.row.queue(job.role, &job.name), job).filter(|_| !shares);
            former.ok_or_else(|| {
                problem!(
                    if shares {
                        "plugin_incompatible-variables"
                    } else {
                        "plugin_incompatible-edited"
                    },
                    job = job.name,
                    plugin = label,
                    application = name,
                    revision = revision
                )
            })
        };
        let jobs = application.jobs.iter().map(former).collect::<Result<_>>()?;
        let restored = Application { jobs, variables, ..application.clone() };
        let mut swap = self.move_to(to, &restored, cause, may_rewind).await?;
        self.change.restores = Some(Restores::Plugin(revision));

        let definition = &mut self.row.definition;
        let pairs = application.jobs.iter().zip(&restored.jobs);
        let undone = pairs.filter(|(job, former)| restore(definition, job, former));
        let mut undone = Vec::from_iter(undone.map(|(job, _)| job.name.to_string()));
        if has_variables {
            definition["variables"] = restored.variables.into();
            undone.push(format!("{name} (variables)"));
        }
        let undone = undone.join(", ");
        if !undone.is_empty() {
            // A file that brings the undone settings again must bring their version again too.
            if let Some(versions) =
                definition.get_mut("versions").and_then(|all| all.as_object_mut())
            {
                versions.shift_remove(plugin);
                versions.extend(settings.asked_version().map(|old| (plugin.into(), old.clone())));
            }
            let warning =
                problem!("settings_undone", jobs = undone, plugin = label, application = name);
            swap.warnings.push(warning);
        }
        Ok(swap)
    }

    /// Checks that the version accepts every job and checkpoint, and only then moves the pin.
    async fn move_to(
        &mut self,
        to: Version,
        application: &Application,
        cause: SwapCause,
        may_rewind: bool,
    ) -> Result<Swap> {
        let Self { host, plugin, .. } = *self;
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
                    let id = self.row.queue(job.role, &job.name).id;
                    let (check, risk) =
                        host.check_checkpoints(&id, job, &bound, &moved, may_rewind).await?;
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
