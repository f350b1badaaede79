//! Follows `host.copy_to` and `reply_to` through the whole configuration.

use std::collections::{HashMap, HashSet};

use eclusa_config::Job;
use eclusa_core::{JobName, Result, Role, problem};

use super::Draft;
use super::edited::placed;

/// The jobs that each delivery and webhook passes messages on to.
pub(super) struct Copies<'a>(HashMap<&'a JobName, Vec<&'a JobName>>);

impl<'a> Copies<'a> {
    pub(super) fn of(jobs: impl Iterator<Item = &'a Job>) -> Self {
        Self::by(jobs, |job| job.routes().iter().collect())
    }

    /// Counts the answer to a message as a copy of it.
    pub(super) fn with_replies(jobs: impl Iterator<Item = &'a Job>) -> Self {
        Self::by(jobs, |job| job.referenced().map(|(_, name)| name).collect())
    }

    fn by(jobs: impl Iterator<Item = &'a Job>, onward: fn(&Job) -> Vec<&JobName>) -> Self {
        let all =
            jobs.filter(|job| job.role != Role::Collector).map(|job| (&job.name, onward(job)));
        Self(all.filter(|(_, onward)| !onward.is_empty()).collect())
    }

    /// These jobs and all that get a copy of their messages, each once.
    pub(super) fn reach(&self, first: &'a [JobName]) -> Vec<&'a JobName> {
        let mut seen = HashSet::new();
        let mut all = Vec::from_iter(first.iter().filter(|name| seen.insert(*name)));
        let mut done = 0;
        while let Some(name) = all.get(done) {
            let copies = self.0.get(name).into_iter().flatten().copied();
            all.extend(copies.filter(|name| seen.insert(*name)));
            done += 1;
        }
        all
    }
}

impl Draft<'_> {
    /// Fails if an edited job would get a copy of its own messages, or the answers to them.
    pub(super) fn check_copies(&self) -> Result<()> {
        let mut edited = self.edited_jobs();
        edited.retain(|job| {
            job.queue.role != Role::Collector && job.after.job.referenced().next().is_some()
        });
        let jobs = if edited.is_empty() { Vec::new() } else { placed(&self.stored) };
        let copies = Copies::with_replies(jobs.iter().map(|(_, placed)| &placed.job));
        for job in edited.iter().map(|job| &job.after.job) {
            let leads_back = |(_, name): &(_, &JobName)| {
                copies.reach(std::slice::from_ref(*name)).contains(&&job.name)
            };
            if let Some((key, name)) = job.referenced().find(leads_back) {
                let problem = problem!("delivery_loop-copy", job = job.name, name = name);
                return Err(problem.under(key).under(&job.field()));
            }
        }
        Ok(())
    }
}
