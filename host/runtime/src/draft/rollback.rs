//! Brings an earlier revision of an application back.

use std::collections::{BTreeMap, HashMap};

use eclusa_config::{Origin, Section};
use eclusa_core::{JobName, Result, Role, problem};
use eclusa_store::{ApplicationRow, AuditEvent, JobIds, Queue, Restores, RevisionRow};
use semver::Version;
use serde_json::{Value, json};

use super::Draft;
use super::identity::reroute;
use super::notify::retarget;

pub(super) struct Restoring {
    pub(super) versions: BTreeMap<String, Version>,
    /// Whether a checkpoint that those versions cannot read may go back to one that they can.
    pub(super) may_rewind: bool,
}

impl Draft<'_> {
    /// The present secrets and the keys `enabled` stay.
    pub(crate) async fn restore(
        &mut self,
        name: &str,
        revision: RevisionRow,
        may_rewind: bool,
    ) -> Result<()> {
        let RevisionRow { number, at, mut definition, versions, ids, routes, kept_keys, .. } =
            revision;
        let mut row = self.stored.application(name)?.clone();
        let present = row.clone();
        restore_names(name, &mut row, &ids, &definition)?;
        row.kept_keys.extend(kept_keys);
        keep_enabled(name, &mut definition, &row, &present);
        self.stored.applications.insert(name.to_owned(), row);
        let applications = self.stored.applications.iter();
        let names =
            HashMap::<_, _>::from_iter(applications.flat_map(|(name, row)| row.queues(name)));
        reroute(name, &mut definition, |job, index, _| {
            names
                .get(&Queue::delivery(routes.get(&RevisionRow::route_key(job))?.get(index)?))
                .cloned()
        });
        retarget(name, &mut definition, |index, _| {
            names.get(&Queue::delivery(routes.get(RevisionRow::NOTIFY)?.get(index)?)).cloned()
        });

        self.restoring = Some(Restoring { versions, may_rewind });
        self.change.restores = Some(Restores::Whole(number));
        let [before, after] = [present.number, number].map(|number| json!({ "revision": number }));
        let audit_event = AuditEvent::new(&self.change.who, "application.rollback").within(name);
        self.change.audit_events.push(audit_event.before(before).after(after));
        self.put_application(name, definition, &Origin::Caller).await?;
        if present.secrets_changed_at.is_some_and(|changed_at| changed_at > at) {
            self.applied.warnings.push(problem!(
                "secrets_stay",
                application = name,
                revision = number
            ));
        }
        Ok(())
    }

    /// Says that what the undone settings or versions have written stays.
    pub(super) fn note_undone_deliveries(&mut self) {
        for edited in self.edited_jobs().into_iter().filter(|job| job.queue.role == Role::Delivery)
        {
            let job = &edited.after.job;
            let row = self.before.applications.get(&job.name.application);
            if let Some(row) = row.filter(|_| edited.before.is_some() && job.uses_database()) {
                self.note(job, problem!("writes_stay", job = job.name, revision = row.number));
            }
        }
    }
}

/// Gives each job of the restored `definition` its name back. A job that has that name meanwhile
/// takes the other. Fails if the job was deleted, since its settings are not for its namesake.
fn restore_names(
    name: &str,
    row: &mut ApplicationRow,
    ids: &JobIds,
    definition: &Value,
) -> Result<()> {
    let is_saved = |(queue, job): &(Queue, &String)| {
        let mut sections = Section::ALL.into_iter().filter(|section| section.role() == queue.role);
        sections.any(|section| definition[section.key()].get(job).is_some())
    };
    for (queue, former) in ids.iter().filter(is_saved) {
        if let Some(now) = row.ids.name_of(&queue).filter(|now| *now != former).cloned() {
            row.ids.remove(queue.role, &now);
            if let Some(other) = row.ids.remove(queue.role, former) {
                row.ids.insert(queue.role, &now, other);
            }
            row.ids.insert(queue.role, former, queue.id);
        }
    }
    let is_taken = |(queue, job): &(Queue, &String)| {
        row.ids.get(queue.role, job).is_some_and(|id| *id != queue.id)
    };
    match ids.iter().filter(is_saved).find(is_taken) {
        Some((_, job)) => Err(problem!("in_use-namesake", name = JobName::new(name, job))),
        None => Ok(()),
    }
}

/// Copies each `enabled` of the present definition. `row` has the jobs' ids under their restored names.
fn keep_enabled(
    name: &str,
    definition: &mut Value,
    row: &ApplicationRow,
    present: &ApplicationRow,
) {
    let copy = |from: &Value, to: &mut Value| {
        if let (Some(enabled), Some(keys)) = (from.get("enabled"), to.as_object_mut()) {
            keys.insert("enabled".into(), enabled.clone());
        }
    };
    copy(&present.definition, definition);
    for section in Section::ALL {
        let jobs = definition.get_mut(section.key()).and_then(Value::as_object_mut);
        for (job, keys) in jobs.into_iter().flatten() {
            let queue = row.queue(section.role(), &JobName::new(name, job));
            if let Some(job) = present.definition_of(&queue) {
                copy(job, keys);
            }
        }
    }
}
