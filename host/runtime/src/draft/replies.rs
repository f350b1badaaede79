//! Refuses a reply that would send its document again, by being written into that document.
//!
//! A collector ignores the paths that such a reply writes. These checks are for where it cannot.

use std::collections::HashMap;

use eclusa_core::{Problem, Result, problem};
use eclusa_engine::application::Step;
use eclusa_sandbox::Capability;

use super::Draft;
use super::edited::{Placed, placed};
use super::loops::facts::{Reads, WriteKind, Writes, overlap};
use super::loops::{Route, routes};

impl Draft<'_> {
    pub(super) async fn check_replies(&self) -> Result<()> {
        let edited = self.edited_jobs();
        if edited.is_empty() {
            return Ok(());
        }
        let edited = HashMap::from_iter(edited.iter().map(|job| (&job.queue, job)));
        let jobs = placed(&self.stored);
        let routes = routes(&jobs);
        for route in routes.iter().filter(|route| route.is_reply && route.from == route.to) {
            if let Some(edited) = route.edited_job(&edited)
                && let Some(collector) = route.collector.1.bind(self.host).await
                && let Some(delivery) = route.delivery.1.bind(self.host).await
                && let Some(problem) = sends_again(route, &collector, &delivery, &routes)
            {
                return Err(problem.under(&edited.job.field()));
            }
        }
        Ok(())
    }
}

fn sends_again(route: &Route, collector: &Step, delivery: &Step, all: &[Route]) -> Option<Problem> {
    let Placed { job, connection, .. } = &route.collector.1;
    let refusal = |entry, other: &str| {
        Some(problem!(entry, job = job.name, name = route.delivery.1.job.name, other = other))
    };
    let reads = Reads::of(collector).unwrap_or_default();
    let is_watch = collector.has(Capability::Events);
    let sees_updates = is_watch
        && reads.events.iter().flatten().any(|kind| matches!(&**kind, "update" | "replace"));
    let version_field = job.host.version_field.as_ref();
    let compares_all = job.routing.post_collect.is_some() && version_field.is_none();
    let Some(paths) = delivery.merged_paths() else {
        let kind = Writes::of(delivery).map(|writes| writes.kind);
        let changes_it = !matches!(kind, Some(WriteKind::Insert | WriteKind::Delete));
        let is_seen = sees_updates
            || compares_all
            || kind == Some(WriteKind::Replace) && job.routing.post_collect.is_some();
        return refusal("delivery_loop-reply_unknown", "").filter(|_| changes_it && is_seen);
    };
    let mut compared = reads.watermark.iter().chain(version_field);
    if let Some(field) = compared.find(|field| paths.iter().any(|path| overlap(path, field))) {
        return refusal("delivery_loop-reply_field", field);
    }
    if sees_updates && connection.service.is_emulated() {
        return refusal("delivery_loop-reply_service", connection.service.name());
    }
    // The watch leaves the reply's update out for all its routes.
    let is_copy = |other: &&Route| {
        let delivery = &other.delivery.1.job;
        other.collector.0 == route.collector.0
            && delivery.uses_database()
            && job.routes().contains(&delivery.name)
    };
    let copy = all.iter().find(is_copy).filter(|_| sees_updates)?;
    refusal("delivery_loop-reply_copy", &copy.delivery.1.job.name.to_string())
}
