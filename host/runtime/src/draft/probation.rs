//! Puts a delivery's changed settings on probation, and ends a hold that has come of that.

use eclusa_config::Section;
use eclusa_core::{Code, Problem, Result, problem};
use eclusa_store::{AuditEvent, Backlog, Probation};
use jiff::Timestamp;
use serde_json::json;

use super::Draft;
use super::edited::{EditedJob, Placed};

impl Draft<'_> {
    /// A change that comes with another version is judged as that version, and a rollback not at all.
    pub(super) fn begin_probation(&mut self, job: &EditedJob, backlog: Option<&Backlog>) {
        let EditedJob { queue, before: Some(before), after } = job else { return };
        let Some(row) = self.stored.applications.get_mut(&after.application.name) else { return };
        if settings(before) == settings(after) {
            return;
        }
        let earlier = row.probations.remove(&queue.id);
        let is_swapped = |plugin: &String| {
            before
                .pins
                .get(plugin)
                .zip(after.pins.get(plugin))
                .is_some_and(|(old, new)| old.version != new.version)
        };
        if self.restoring.is_none() && !after.job.steps().any(|step| is_swapped(&step.plugin)) {
            // Settings that are still in question are no measure for the next ones.
            let earlier =
                earlier.filter(|it| it.ends_at > Timestamp::now() || backlog.is_some_and(is_held));
            let baseline = earlier.map_or(row.number, |earlier| earlier.baseline);
            row.probations.insert(queue.id.clone(), Probation::begin(baseline, row.number + 1));
        }
    }

    /// Ends the probation of an application's deliveries, or of one, that wait because of it.
    pub(super) async fn confirm_settings(
        &mut self,
        name: &str,
        job: Option<(Section, &str)>,
    ) -> Result<()> {
        let Some(row) = self.stored.applications.get_mut(name) else { return Ok(()) };
        let mut queues = Vec::from_iter(row.queues(name));
        queues.retain(|(queue, name)| {
            row.probations.contains_key(&queue.id)
                && job.is_none_or(|(section, job)| (section.role(), job) == (queue.role, &name.job))
        });
        for (queue, name) in queues {
            let backlog = self.host.store.outbox.backlog(&queue).await?;
            // A hold from before the last edit says nothing of the present settings.
            let changed_in = row.probations[&queue.id].changed_in.to_string();
            let is_present = |stall: &Problem| {
                stall.details().get("revision").is_some_and(|number| *number == changed_in)
            };
            if is_held(&backlog) && backlog.problem.as_ref().is_some_and(is_present) {
                row.probations.remove(&queue.id);
                self.applied.warnings.push(problem!(
                    "settings_confirmed",
                    job = name,
                    count = backlog.pending
                ));
                let confirmed = AuditEvent::new(&self.change.who, "delivery.confirm").within(name);
                self.change.audit_events.push(confirmed.after(json!({ "revision": row.number })));
            }
        }
        Ok(())
    }
}

/// What decides whether a delivery takes a message.
fn settings(placed: &Placed) -> String {
    let steps = Vec::from_iter(placed.job.steps().map(|step| (&step.plugin, &step.settings)));
    let Placed { application, .. } = placed;
    json!([steps, application.variables, application.limits.message, application.limits.memory])
        .to_string()
}

fn is_held(backlog: &Backlog) -> bool {
    backlog.problem.as_ref().is_some_and(|stall| stall.is(Code::SettingsReject))
}
