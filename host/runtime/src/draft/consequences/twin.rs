//! Finds a new application that repeats a stored one, as it does after a rename in its file.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use eclusa_core::{JobName, Role, problem};
use serde_json::json;

use super::place;
use crate::draft::Draft;
use crate::draft::edited::{EditedJob, Placed, placed};

impl Draft<'_> {
    pub(super) fn warn_of_twins(&mut self, edited: &[EditedJob]) {
        let is_new = |job: &&EditedJob| {
            job.queue.role == Role::Collector
                && job.before.is_none()
                && !self.before.applications.contains_key(&job.after.application.name)
        };
        let added = Vec::from_iter(edited.iter().filter(is_new));
        if added.is_empty() {
            return;
        }
        let named = HashSet::<_>::from_iter(self.applied.applications.clone());
        let jobs = placed(&self.stored);
        let (collectors, deliveries): (Vec<_>, Vec<_>) =
            jobs.iter().map(|(_, job)| job).partition(|one| one.job.role == Role::Collector);
        let places = HashMap::from_iter(deliveries.iter().map(|one| (&one.job.name, place(one))));
        let unnamed = collectors.into_iter().filter(|one| !named.contains(&one.application.name));
        let stored = unnamed.map(|one| (identity(one, &places), &one.job.name));
        let stored = HashMap::<_, _>::from_iter(stored);
        let mut warned = HashSet::new();
        for EditedJob { after, .. } in added {
            if let Some(other) = stored.get(&identity(after, &places))
                && warned.insert(&after.application.name)
            {
                let warning = problem!(
                    "application_repeated",
                    job = after.job.name,
                    other = other,
                    old = other.application,
                    new = after.application.name,
                );
                self.warn(&after.job, warning);
            }
        }
    }
}

/// Equal for two collectors that take the same documents to the same places.
fn identity(collector: &Placed, places: &HashMap<&JobName, String>) -> String {
    let routing = &collector.job.routing;
    let step = collector.job.step().map(|step| (&step.plugin, BTreeMap::from_iter(&step.settings)));
    let variables = BTreeMap::from_iter(&collector.application.variables);
    let destinations = BTreeSet::from_iter(routing.deliver_to.iter().map(|name| places.get(name)));
    json!([place(collector), variables, step, routing.post_collect, destinations]).to_string()
}
