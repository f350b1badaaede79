//! The jobs that an application is saved without. They keep their state, and go on if they come back.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use eclusa_config::{Application, Section};
use eclusa_core::{JobName, Result, problem};
use eclusa_store::{ApplicationRow, JobIds, LeftOut, Pin, Queue};
use serde_json::Map;

use super::Draft;

impl Draft<'_> {
    /// Deletes a job that is left out. Returns false if there is no such job.
    pub(crate) async fn delete_left_out(
        &mut self,
        section: Section,
        job: &JobName,
    ) -> Result<bool> {
        self.permit(&job.application)?;
        let role = section.role();
        let row = self.stored.applications.get_mut(&job.application);
        let Some(row) = row.filter(|row| row.section_of(role, &job.job).is_none()) else {
            return Ok(false);
        };
        let queue = row.queue(role, job);
        if row.ids.remove(role, &job.job).is_none() {
            return Ok(false);
        }
        row.left_out.remove(&queue.to_string());
        row.secrets.retain(|account, _| !account.starts_with(&format!("{} ", queue.id)));
        self.applied.applications.push(job.application.clone());
        let backlog = self.host.store.outbox.backlog(&queue).await?;
        self.applied
            .warnings
            .extend((backlog.pending + backlog.dead > 0).then(|| backlog.stranded()));
        let audit_event = self.runtime.audit_event(&format!("{}.remove", section.noun()));
        self.change.audit_events.push(audit_event.within(job));
        Ok(true)
    }
}

/// Fails if a job that is left out has this name.
pub(super) fn expect_free(ids: &JobIds, section: Section, name: &JobName) -> Result<()> {
    match ids.get(section.role(), &name.job) {
        Some(_) => Err(problem!("in_use-left_out", name = name, kind = section.noun())),
        None => Ok(()),
    }
}

/// The jobs that are left out once `former` is saved as `application`, with these ids.
pub(super) fn after(
    former: &ApplicationRow,
    application: &Application,
    ids: &JobIds,
) -> BTreeMap<String, LeftOut> {
    let saved =
        HashSet::<_>::from_iter(application.jobs.iter().map(|job| ids.queue(job.role, &job.name)));
    let former_jobs = LazyCell::new(|| {
        let jobs = Application::read(&application.name, &former.definition)
            .into_iter()
            .flat_map(|read| read.jobs);
        HashMap::<_, _>::from_iter(jobs.map(|job| (former.queue(job.role, &job.name), job)))
    });
    let versions = |queue: &Queue| {
        let mut versions = former.versions();
        versions.retain(|plugin, _| (*former_jobs).get(queue).is_some_and(|job| job.uses(plugin)));
        versions
    };
    let absent = ids.iter().map(|(queue, _)| queue).filter(|queue| !saved.contains(queue));
    let left_out = absent.filter_map(|queue| {
        let job = former.ids.name_of(&queue)?;
        let record = match former.section_of(queue.role, job) {
            Some(section) => LeftOut {
                section: section.key().into(),
                definition: former.definition[section.key()][job].clone(),
                versions: versions(&queue),
            },
            None => former.left_out.get(&queue.to_string())?.clone(),
        };
        Some((queue.to_string(), record))
    });
    left_out.collect()
}

/// The row with the jobs that it leaves out put back, as they last were.
pub(super) fn put_back(row: &ApplicationRow) -> ApplicationRow {
    let mut whole = row.clone();
    for (queue, job) in row.ids.iter() {
        let Some(LeftOut { section, definition, versions }) = row.left_out.get(&queue.to_string())
        else {
            continue;
        };
        if !whole.definition[section].is_object() {
            whole.definition[section] = Map::new().into();
        }
        whole.definition[section][job] = definition.clone();
        for (plugin, version) in versions {
            whole.pins.entry(plugin.clone()).or_insert_with(|| Pin::new(version.clone()));
        }
    }
    whole
}
