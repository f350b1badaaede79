//! Brings an earlier revision of an application back.

use std::collections::BTreeMap;

use eclusa_config::{Origin, Section};
use eclusa_core::{JobName, Result, Role, problem};
use eclusa_store::{ApplicationRow, AuditEvent, RevisionRow};
use semver::Version;
use serde_json::{Value, json};

use super::Draft;
use super::identity::reroute;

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
        let RevisionRow { number, application, mut definition, versions, ids, .. } = revision;
        let mut row = self.stored.application(name)?.clone();
        let present = row.clone();
        // A job that was renamed since gets its name back, and leaves its own to any job that has that.
        for (queue, former) in ids.iter() {
            if let Some(now) = row.ids.name_of(&queue).filter(|now| *now != former).cloned() {
                row.ids.remove(queue.role, &now);
                if let Some(other) = row.ids.remove(queue.role, former) {
                    row.ids.insert(queue.role, &now, other);
                }
                row.ids.insert(queue.role, former, queue.id);
            }
        }
        reroute(name, &mut definition, |route| {
            (route.application == application && application != name)
                .then(|| JobName::new(name, &route.job))
        });
        keep_enabled(name, &mut definition, &row, &present);
        self.stored.applications.insert(name.to_owned(), row);

        self.restoring = Some(Restoring { versions, may_rewind });
        self.change.restores = Some(number);
        let [before, after] = [present.number, number].map(|number| json!({ "revision": number }));
        let audit_event = AuditEvent::new(&self.change.who, "application.rollback").within(name);
        self.change.audit_events.push(audit_event.before(before).after(after));
        self.put_application(name, definition, &Origin::Caller).await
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
            if let Some(job) = present.ids.name_of(&queue)
                && let Some(section) = present.section_of(queue.role, job)
            {
                copy(&present.definition[section.key()][job], keys);
            }
        }
    }
}
