//! Gives each job its id, and follows a job or an application to its new name.

use std::collections::{BTreeMap, HashMap, HashSet};

use eclusa_config::{Application, Job, Section};
use eclusa_core::{JobId, JobName, Result, Role, check_name, problem};
use eclusa_engine::application::Step;
use eclusa_store::{JobIds, Pin};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::edited::placed_in;
use super::notify::retarget;
use super::webhook::{GivenSecrets, given_url};
use super::{Draft, left_out};

impl Draft<'_> {
    /// The ids of an application's jobs after this save. A new job that does what exactly one
    /// removed job did is that job under a new name. Any other gets a new id.
    pub(super) async fn identify(
        &self,
        application: &Application,
        pins: &BTreeMap<String, Pin>,
        secrets: &GivenSecrets,
    ) -> JobIds {
        let stored = self.stored.applications.get(&application.name);
        let mut ids = stored.map(|row| row.ids.clone()).unwrap_or_default();
        let is_new = |job: &&Job| ids.get(job.role, &job.name.job).is_none();
        let added = Vec::from_iter(application.jobs.iter().filter(is_new));
        if added.is_empty() {
            return ids;
        }
        let saved =
            HashSet::<_>::from_iter(application.jobs.iter().map(|job| (job.role, &job.name.job)));
        let mut candidates = HashMap::<_, [Vec<&Job>; 2]>::new();
        let former = self.before.applications.get(&application.name);
        let former = former.and_then(|row| placed_in(&self.before, &application.name, row));
        for (queue, old) in former.iter().flatten() {
            let Job { role, name, .. } = &old.job;
            if ids.get(*role, &name.job) == Some(&queue.id) && !saved.contains(&(*role, &name.job))
            {
                let url = self.stored_url(&queue.id, &old.job);
                let signature = self.signature(&old.application, &old.job, &old.pins, url).await;
                candidates.entry(signature).or_default()[0].push(&old.job);
            }
        }
        if !candidates.is_empty() {
            for &job in &added {
                let signature =
                    self.signature(application, job, pins, given_url(secrets, job)).await;
                candidates.entry(signature).or_default()[1].push(job);
            }
        }
        for [removed, added] in candidates.values() {
            if let ([old], [new]) = (&removed[..], &added[..])
                && let Some(id) = ids.remove(old.role, &old.name.job)
            {
                ids.insert(new.role, &new.name.job, id);
            }
        }
        for job in added {
            if ids.get(job.role, &job.name.job).is_none() {
                ids.insert(job.role, &job.name.job, JobId::new(&job.name));
            }
        }
        ids
    }

    /// What a job does: a collector's source and query, or a delivery's destination and settings.
    /// `url` is a digest of a webhook's whole address.
    async fn signature(
        &self,
        application: &Application,
        job: &Job,
        pins: &BTreeMap<String, Pin>,
        url: Option<String>,
    ) -> String {
        let mut steps = Vec::new();
        for step in job.steps() {
            let bound = match step.role {
                Role::Collector => {
                    Box::pin(Step::bind(self.host, application, job, step, pins)).await.ok()
                }
                _ => None,
            };
            let selection = bound.and_then(|bound| bound.validation.needs.selection);
            let settings = BTreeMap::from_iter(&step.settings);
            steps.push((&step.plugin, selection.map_or_else(|| json!(settings), Value::from)));
        }
        let origin = job.webhook().map(|webhook| webhook.origin());
        json!([job.section().key(), application.connection, job.collection, steps, origin, url])
            .to_string()
    }

    /// Renames a job. No plugin is called, so a broken job can be renamed.
    pub(crate) fn rename_job(&mut self, section: Section, job: &JobName, to: &str) -> Result<()> {
        let to = match to.split_once('/') {
            Some((application, name)) if application == job.application => name,
            Some(_) => return Err(problem!("config_invalid-moved", job = job, name = to)),
            None => to,
        };
        check_name(to)?;
        self.expect_editable(job)?;
        let mut row = self.stored.application(&job.application)?.clone();
        if row.section_of(section.role(), to).is_some() {
            return Err(problem!("in_use-name", name = JobName::new(&job.application, to)));
        }
        left_out::expect_free(&row.ids, section, &JobName::new(&job.application, to))?;
        let renamed = |name: &String| if *name == job.job { to.to_owned() } else { name.clone() };
        let jobs = row.jobs(section).map(|(name, keys)| (renamed(name), keys.clone()));
        row.definition[section.key()] = Value::Object(jobs.collect());
        if let Some(id) = row.ids.remove(section.role(), &job.job) {
            row.ids.insert(section.role(), to, id);
        }
        self.stored.applications.insert(job.application.clone(), row);
        self.applied.applications.push(job.application.clone());
        self.is_rename = true;
        Ok(())
    }

    pub(crate) fn rename_application(&mut self, from: &str, to: &str) -> Result<()> {
        check_name(to)?;
        if self.stored.applications.contains_key(to) {
            return Err(problem!("in_use-name", name = to));
        }
        if let Some(mut row) = self.stored.applications.remove(from) {
            row.named_at = Some(Timestamp::now());
            self.stored.applications.insert(to.to_owned(), row);
        }
        self.change.renamed = Some((from.to_owned(), to.to_owned()));
        self.applied.applications.push(to.to_owned());
        self.is_rename = true;
        Ok(())
    }

    /// The new name of each delivery and webhook that this change renames, by its former name.
    pub(super) fn renamed_deliveries(&self) -> HashMap<JobName, JobName> {
        let mut renamed = HashMap::new();
        for name in &self.applied.applications {
            let from = self.change.renamed.as_ref().map_or(name, |(from, _)| from);
            let rows = self.before.applications.get(from).zip(self.stored.applications.get(name));
            let Some((old, new)) = rows else { continue };
            let mut former = HashMap::<_, _>::from_iter(old.queues(from));
            for (queue, job) in new.queues(name).filter(|(queue, _)| queue.role == Role::Delivery) {
                renamed
                    .extend(former.remove(&queue).filter(|old| *old != job).map(|old| (old, job)));
            }
        }
        renamed
    }

    /// Rewrites each route and `notify` that names a renamed job, unless this change gives it anew.
    pub(super) fn follow_renames(&mut self) {
        let renamed = self.renamed_deliveries();
        if renamed.is_empty() {
            return;
        }
        for (name, row) in &mut self.stored.applications {
            if self.is_rename || !self.applied.applications.contains(name) {
                reroute(name, &mut row.definition, |_, _, route| renamed.get(route).cloned());
                retarget(name, &mut row.definition, |_, target| renamed.get(target).cloned());
            }
        }
    }
}

/// Replaces the routes of an application's jobs for which `replace` gives another. It gets
/// the job, and the route's position among [all that it names](Job::referenced), and its name.
pub(super) fn reroute(
    name: &str,
    definition: &mut Value,
    replace: impl Fn(&Job, usize, &JobName) -> Option<JobName>,
) {
    let Ok(application) = Application::read(name, definition) else { return };
    for job in &application.jobs {
        let mut first = 0;
        for (key, former) in job.references() {
            if let Some(list) = replaced(name, former, |at, route| replace(job, first + at, route))
            {
                let keys = &mut definition[job.section().key()][&job.name.job];
                *key.split('.').fold(keys, |table, key| &mut table[key]) = list;
            }
            first += former.len();
        }
    }
}

/// A list of jobs as `application` writes it, if `replace` changes any. It gets each position and name.
pub(super) fn replaced(
    application: &str,
    former: &[JobName],
    replace: impl Fn(usize, &JobName) -> Option<JobName>,
) -> Option<Value> {
    let jobs =
        former.iter().enumerate().map(|(at, job)| replace(at, job).unwrap_or_else(|| job.clone()));
    let jobs = Vec::from_iter(jobs);
    let short =
        |job: JobName| if job.application == application { job.job } else { job.to_string() };
    (jobs != former).then(|| jobs.into_iter().map(short).collect())
}
