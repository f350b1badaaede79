//! Refuses two mirrors that share a collection, unless each has its own origin.

use std::collections::{BTreeMap, HashMap, HashSet};

use eclusa_core::{Result, problem};
use eclusa_sandbox::Capability;

use super::placed_by_collection;
use crate::draft::Draft;
use crate::draft::edited::Placed;
use crate::draft::loops::facts::{Reads, overlap};
use crate::draft::loops::{Route, routes};

/// A route into a mirror, with what its collector takes.
struct Feed<'a> {
    route: &'a Route<'a>,
    reads: Reads,
    /// Only its letters and digits, in lower case, since a collation may ignore the rest.
    origin: Option<String>,
}

impl Draft<'_> {
    /// Only warns of mirrors that were saved like this before.
    pub(in crate::draft) async fn check_shared_mirrors(&mut self) -> Result<()> {
        let edited = self.edited_jobs();
        if edited.is_empty() {
            return Ok(());
        }
        let edited = HashMap::from_iter(edited.iter().map(|job| (&job.queue, job)));
        let jobs = placed_by_collection(&self.stored);
        let routes = routes(&jobs);
        let mut by_place = BTreeMap::<_, Vec<_>>::new();
        for route in routes.iter().filter(|route| !route.is_reply) {
            by_place.entry(&route.to).or_default().push(route);
        }
        by_place.retain(|_, all| {
            all.len() > 1 && all.iter().any(|route| route.edited_job(&edited).is_some())
        });
        for routes in by_place.into_values() {
            let feeds = self.feeds(routes).await;
            let mut named = HashSet::new();
            for (at, feed) in feeds.iter().enumerate() {
                if let Some(job) = feed.route.edited_job(&edited)
                    && let Some(other) = feeds.iter().position(|other| feed.collides(other))
                    && named.insert((at.min(other), at.max(other)))
                {
                    let problem = problem!(
                        "mirror_shared",
                        job = feed.route.collector.1.job.name,
                        other = feeds[other].route.collector.1.job.name,
                        name = feed.route.delivery.1.job.collection,
                    );
                    if !feed.route.is_saved(&edited) || !feeds[other].route.is_saved(&edited) {
                        return Err(problem.under(&job.job.field()));
                    }
                    self.warn(&job.job, problem);
                }
            }
        }
        Ok(())
    }

    /// The routes among these whose delivery is a mirror.
    async fn feeds<'r>(&self, routes: Vec<&'r Route<'r>>) -> Vec<Feed<'r>> {
        let mut origins = HashMap::new();
        let mut feeds = Vec::new();
        for route in routes {
            let (queue, delivery) = route.delivery;
            if !origins.contains_key(queue) {
                origins.insert(queue, self.mirror_origin(delivery).await);
            }
            if let Some(origin) = &origins[queue] {
                let collector = &route.collector.1;
                let step = if collector.job.is_of_mirror() {
                    None
                } else {
                    collector.bind(self.host).await
                };
                let reads = step.as_ref().and_then(Reads::of).unwrap_or_default();
                let plain =
                    |text: &String| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
                feeds.push(Feed { route, reads, origin: origin.as_ref().map(plain) });
            }
        }
        feeds
    }

    /// `None` if the delivery is not a mirror.
    async fn mirror_origin(&self, delivery: &Placed) -> Option<Option<String>> {
        if let Some(mirror) = &delivery.application.mirror {
            return Some(mirror.origin.clone());
        }
        let step = delivery.bind(self.host).await?;
        step.has(Capability::Mirror).then_some(step.validation.needs.origin)
    }
}

impl Feed<'_> {
    /// Whether the two may write documents with one `_id`. Watches may divide one source among them.
    fn collides(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.route, other.route);
        let is_whole = |route: &Route| route.collector.1.job.is_of_mirror();
        let is_same = match is_whole(ours) || is_whole(theirs) {
            true => ours.collector.0 == theirs.collector.0,
            false => ours.from == theirs.from && self.origin == other.origin,
        };
        let mut on_key = other.reads.conditions.iter().filter(|one| overlap("_id", &one.path));
        !is_same
            && self.origin.as_ref().zip(other.origin.as_ref()).is_none_or(|(a, b)| a == b)
            && !on_key.any(|one| self.reads.excludes(&one.path, one))
    }
}
