//! Follows `host.copy_to` through the whole configuration.

use std::collections::{HashMap, HashSet};

use eclusa_config::Job;
use eclusa_core::{JobName, Result, Role, problem};

use super::Draft;
use super::edited::placed;
use super::route::at_route;

/// The `copy_to` of each delivery and webhook that has one.
pub(super) struct Copies<'a>(HashMap<&'a JobName, &'a [JobName]>);

impl<'a> Copies<'a> {
    pub(super) fn of(jobs: impl Iterator<Item = &'a Job>) -> Self {
        let copying = jobs.filter(|job| job.role != Role::Collector && !job.routes().is_empty());
        Self(copying.map(|job| (&job.name, job.routes())).collect())
    }

    /// These jobs and all that get a copy of their messages, each once.
    pub(super) fn reach(&self, first: &'a [JobName]) -> Vec<&'a JobName> {
        let mut seen = HashSet::new();
        let mut all = Vec::from_iter(first.iter().filter(|name| seen.insert(*name)));
        let mut done = 0;
        while let Some(name) = all.get(done) {
            let copies = self.0.get(name).copied().unwrap_or_default();
            all.extend(copies.iter().filter(|name| seen.insert(*name)));
            done += 1;
        }
        all
    }
}

impl Draft<'_> {
    /// Fails if an edited job would get a copy of its own messages.
    pub(super) fn check_copies(&self) -> Result<()> {
        let mut edited = self.edited_jobs();
        edited.retain(|job| !job.after.job.host.copy_to.is_empty());
        let jobs = if edited.is_empty() { Vec::new() } else { placed(&self.stored) };
        let copies = Copies::of(jobs.iter().map(|(_, placed)| &placed.job));
        for job in edited.iter().map(|job| &job.after.job) {
            let leads_back =
                |name: &&JobName| copies.reach(std::slice::from_ref(*name)).contains(&&job.name);
            if let Some(name) = job.host.copy_to.iter().find(leads_back) {
                return Err(at_route(
                    problem!("delivery_loop-copy", job = job.name, name = name),
                    job,
                ));
            }
        }
        Ok(())
    }
}
