//! Finds two sources whose mirrors share a collection, so that each overwrites the other's documents.

use std::collections::{BTreeMap, HashMap, HashSet};

use eclusa_core::problem;
use eclusa_sandbox::Capability;

use crate::draft::Draft;
use crate::draft::edited::placed;
use crate::draft::loops::facts::{Reads, overlap};
use crate::draft::loops::{Route, routes};

/// A route into a mirror, with what its collector takes.
struct Feed<'a> {
    route: &'a Route<'a>,
    reads: Reads,
}

impl Draft<'_> {
    pub(super) async fn warn_of_shared_mirrors(&mut self) {
        let edited = self.edited_jobs();
        if edited.is_empty() {
            return;
        }
        let edited = HashMap::from_iter(edited.iter().map(|job| (&job.queue, job)));
        let jobs = placed(&self.stored);
        let routes = routes(&jobs);
        let mut by_place = BTreeMap::<_, Vec<_>>::new();
        for route in &routes {
            by_place.entry(&route.to).or_default().push(route);
        }
        by_place.retain(|_, all| {
            all.iter().any(|route| route.from != all[0].from)
                && all.iter().any(|route| route.edited_job(&edited).is_some())
        });
        for routes in by_place.into_values() {
            let feeds = self.feeds(routes).await;
            let mut named = HashSet::new();
            for (at, feed) in feeds.iter().enumerate() {
                if let Some(job) = feed.route.edited_job(&edited)
                    && let Some(other) = feeds.iter().position(|other| feed.collides(other))
                    && named.insert((at.min(other), at.max(other)))
                {
                    let warning = problem!(
                        "mirror_shared",
                        job = feed.route.collector.1.job.name,
                        other = feeds[other].route.collector.1.job.name,
                        name = feed.route.delivery.1.job.collection,
                    );
                    self.warn(&job.job, warning);
                }
            }
        }
    }

    /// The routes among these whose delivery is a mirror.
    async fn feeds<'r>(&self, routes: Vec<&'r Route<'r>>) -> Vec<Feed<'r>> {
        let mut is_mirror = HashMap::new();
        let mut feeds = Vec::new();
        for route in routes {
            let (queue, delivery) = route.delivery;
            if !is_mirror.contains_key(queue) {
                let step = delivery.bind(self.host).await;
                is_mirror.insert(queue, step.is_some_and(|step| step.has(Capability::Mirror)));
            }
            if is_mirror[queue] {
                let collector = route.collector.1.bind(self.host).await;
                let reads = collector.as_ref().and_then(Reads::of).unwrap_or_default();
                feeds.push(Feed { route, reads });
            }
        }
        feeds
    }
}

impl Feed<'_> {
    /// Whether the two have different sources, and may take documents with one `_id`.
    fn collides(&self, other: &Self) -> bool {
        let mut on_key = other.reads.conditions.iter().filter(|one| overlap("_id", &one.path));
        self.route.from != other.route.from
            && !on_key.any(|one| self.reads.excludes(&one.path, one))
    }
}
