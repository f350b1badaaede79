//! The settings that a plugin's former version had, so that a rollback can take them back too.
//!
//! A version never runs under settings that were saved for another. The settings from the swap's own
//! save go back with the version. Any others were changed on purpose, so they prevent a rollback.

use eclusa_config::{Application, Job, Step};
use eclusa_core::{Result, Role};
use eclusa_store::{Pin, Queue, RevisionRow};
use serde_json::{Map, Value};

use super::Host;

type Settings = Map<String, Value>;

/// The revisions just before and just after a swap.
pub(super) struct FormerSettings<'a> {
    plugin: &'a str,
    before: Snapshot,
    after: Snapshot,
}

struct Snapshot {
    row: RevisionRow,
    application: Application,
}

impl<'a> FormerSettings<'a> {
    pub(super) async fn load(host: &Host, name: &str, plugin: &'a str, pin: &Pin) -> Result<Self> {
        let snapshot = async |number: u64| -> Result<_> {
            // A swap from before the first revision has left no record of the settings before it.
            let row = host.store.definitions.find_revision(name, number.max(1)).await?;
            Ok(Snapshot { application: Application::read(name, &row.definition)?, row })
        };
        let swap = pin.swapped_in.unwrap_or(1);
        Ok(Self { plugin, before: snapshot(swap - 1).await?, after: snapshot(swap).await? })
    }

    /// The last revision that used the former version.
    pub(super) fn revision(&self) -> u64 {
        self.before.row.number
    }

    /// The version that the application's definition asked for, if it named one.
    pub(super) fn asked_version(&self) -> Option<&Value> {
        self.before.row.definition["versions"].get(self.plugin)
    }

    /// The application's variables, with those that the swap's own save changed as they were before.
    pub(super) fn variables(&self, present: &Settings) -> Settings {
        let [before, after] = [&self.before, &self.after].map(|it| &it.application.variables);
        let is_undone = |(name, was): &(&String, &Value)| {
            after.get(*name) != Some(was) && after.get(*name) == present.get(*name)
        };
        let mut variables = present.clone();
        variables
            .extend(before.iter().filter(is_undone).map(|(name, was)| (name.clone(), was.clone())));
        variables
    }

    /// The job as the former version must run it. `None` if it has settings from no time of that
    /// version, which the swap's own save did not replace.
    pub(super) fn of(&self, queue: &Queue, job: &Job) -> Option<Job> {
        let mut former = job.clone();
        for step in job.steps().filter(|step| step.plugin == self.plugin) {
            let now = Some(&step.settings);
            match self.before.settings(queue, step) {
                Some(was) if was == &step.settings => {}
                Some(was) if self.after.settings(queue, step) == now => {
                    former.set_settings(&step.key, was.clone())
                }
                None if step.settings.is_empty() => {}
                _ => return None,
            }
        }
        Some(former)
    }
}

impl Snapshot {
    /// The settings of the same step of the same job, if it used the same plugin.
    fn settings(&self, queue: &Queue, step: &Step) -> Option<&Settings> {
        let job = self.application.job(queue.role, self.row.ids.name_of(queue)?)?;
        let same = job.steps().find(|old| (old.role, &old.name) == (step.role, &step.name));
        same.map(|step| &step.settings)
    }
}

/// Writes the settings of `former` over those of `job` in its definition. Returns whether any differ.
pub(super) fn restore(definition: &mut Value, job: &Job, former: &Job) -> bool {
    let keys = &mut definition[job.section().key()][&job.name.job];
    let mut has_changed = false;
    for (now, was) in
        job.steps().zip(former.steps()).filter(|(now, was)| now.settings != was.settings)
    {
        has_changed = true;
        if now.role == Role::Transformer {
            if let Some(step) = keys.pointer_mut(&format!("/{}", now.key.replace('.', "/"))) {
                *step = was.definition();
            }
        } else if let Some(keys) = keys.as_object_mut() {
            keys.retain(|key, _| !now.settings.contains_key(key) || was.settings.contains_key(key));
            keys.extend(was.settings.clone());
        }
    }
    has_changed
}
