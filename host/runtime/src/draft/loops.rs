//! Refuses a collector that its own messages would feed, directly or through other jobs.
//!
//! Loops are first looked for by collection alone, so a configuration without one calls no plugin.

mod condition;
pub(super) mod facts;
mod lap;
mod search;

use std::collections::{HashMap, HashSet};

use eclusa_core::{JobName, Problem, Result, Role, problem};
use eclusa_store::Queue;

use self::condition::Answer;
use self::lap::Hop;
use self::search::Graph;
use super::Draft;
use super::consequences::place;
use super::copies::Copies;
use super::edited::{EditedJob, Placed};
use super::mirror::placed_by_collection;

/// The most routes of one loop that a problem names.
const MAX_NAMED: usize = 10;

/// A collector and one of its deliveries.
pub(super) struct Route<'a> {
    pub(super) collector: &'a (Queue, Placed),
    pub(super) delivery: &'a (Queue, Placed),
    /// The jobs whose `copy_to` or `reply_to` leads from the one to the other.
    copiers: Vec<&'a (Queue, Placed)>,
    /// Whether the delivery gets a webhook's answers, and not the collector's own messages.
    pub(super) is_reply: bool,
    pub(super) from: String,
    pub(super) to: String,
}

impl Draft<'_> {
    /// Fails if this change makes a loop that feeds itself. Warns of an edited job whose loop may
    /// do so, or did so before.
    pub(super) async fn check_loops(&mut self) -> Result<()> {
        let edited = self.edited_jobs();
        if edited.is_empty() {
            return Ok(());
        }
        let edited = HashMap::from_iter(edited.iter().map(|job| (&job.queue, job)));
        let jobs = placed_by_collection(&self.stored);
        let candidates = search::prune(routes(&jobs), Route::ends);
        if candidates.iter().all(|route| route.edited_job(&edited).is_none()) {
            return Ok(());
        }
        let mut routes = Vec::new();
        let mut hops = Vec::new();
        for route in &candidates {
            // A job that its plugin refuses does not run, and reports that problem itself.
            if let Some(collector) = route.collector.1.bind(self.host).await
                && let Some(delivery) = route.delivery.1.bind(self.host).await
                // The collector does not take such a reply for an edit.
                && !(route.is_reply && route.from == route.to && delivery.merged_paths().is_some())
            {
                let has_transformer = route.is_reply
                    || [route.collector, route.delivery]
                        .iter()
                        .any(|(_, it)| it.job.has_transformer());
                hops.push((Hop::new(&collector, &delivery, has_transformer), route.ends()));
                routes.push(route);
            }
        }
        let graph = Graph::new(hops);
        let mut named = HashSet::<usize>::new();
        for (at, route) in routes.iter().enumerate() {
            let Some(job) = route.edited_job(&edited) else { continue };
            let (answer, path) = graph.search(at);
            let describe = |entry| describe(entry, path.iter().map(|&at| routes[at]));
            let certain = match graph.are_mirrors(&path) {
                true => "delivery_loop-mirror",
                false => "delivery_loop-certain",
            };
            let entry = match answer {
                Answer::No => continue,
                Answer::Maybe => "delivery_loop-possible",
                Answer::Yes if route.is_saved(&edited) => certain,
                Answer::Yes => return Err(describe(certain).under(&job.job.field())),
            };
            if !named.contains(&at) {
                self.warn(&job.job, describe(entry));
                named.extend(&path);
            }
        }
        Ok(())
    }
}

impl Route<'_> {
    fn ends(&self) -> [&str; 2] {
        [&self.from, &self.to]
    }

    fn jobs(&self) -> impl Iterator<Item = &(Queue, Placed)> {
        [self.collector, self.delivery].into_iter().chain(self.copiers.iter().copied())
    }

    pub(super) fn edited_job(&self, edited: &HashMap<&Queue, &EditedJob>) -> Option<&Placed> {
        self.jobs().find(|(queue, _)| edited.contains_key(queue)).map(|(_, job)| job)
    }

    /// Whether the route existed before this change, and read and wrote the same.
    pub(super) fn is_saved(&self, edited: &HashMap<&Queue, &EditedJob>) -> bool {
        let is_unchanged = |job: &&EditedJob| {
            job.before.as_ref().is_some_and(|before| {
                // It must have sent its messages along this route before too.
                let is_on_route =
                    |name: &JobName| self.jobs().skip(1).any(|(_, it)| it.job.name == *name);
                let mut onward = job.after.job.routes().iter().filter(|name| is_on_route(name));
                does_the_same(before, &job.after)
                    && onward.all(|name| before.job.routes().contains(name))
            })
        };
        self.jobs().filter_map(|(queue, _)| edited.get(queue)).all(is_unchanged)
    }
}

pub(super) fn routes(jobs: &[(Queue, Placed)]) -> Vec<Route<'_>> {
    let deliveries = jobs.iter().filter(|(queue, _)| queue.role == Role::Delivery);
    // The delivery of a database mirror is there once for each collection.
    let part = |placed: &Placed| placed.job.is_of_mirror().then(|| placed.job.collection.clone());
    let by_name = HashMap::<_, _>::from_iter(
        deliveries.map(|entry| ((&entry.1.job.name, part(&entry.1)), entry)),
    );
    let copies = Copies::of(jobs.iter().map(|(_, placed)| &placed.job));
    let onward = Copies::with_replies(jobs.iter().map(|(_, placed)| &placed.job));
    let mut routes = Vec::new();
    for collector in jobs {
        let copied = copies.reach(&collector.1.job.routing.deliver_to);
        let reached = onward.reach(&collector.1.job.routing.deliver_to).into_iter();
        let reached =
            Vec::from_iter(reached.filter_map(|name| by_name.get(&(name, part(&collector.1)))));
        for &&delivery in &reached {
            let leads_there = |(_, it): &&(Queue, Placed)| {
                onward.reach(std::slice::from_ref(&it.job.name))[1..]
                    .contains(&&delivery.1.job.name)
            };
            let copiers = reached.iter().map(|entry| **entry).filter(leads_there).collect();
            let (from, to) = (place(&collector.1), place(&delivery.1));
            let is_reply = !copied.contains(&&delivery.1.job.name);
            routes.push(Route { collector, delivery, copiers, is_reply, from, to });
        }
    }
    routes
}

fn does_the_same(a: &Placed, b: &Placed) -> bool {
    let settings = [a, b].map(|one| one.job.steps().map(|step| (&step.plugin, &step.settings)));
    let [ours, theirs] = settings;
    let patterns =
        |one: &Placed| one.application.mirror.clone().map(|it| (it.collections, it.exclude));
    ours.eq(theirs)
        && place(a) == place(b)
        && a.application.variables == b.application.variables
        && patterns(a) == patterns(b)
        && a.job.routing.post_collect == b.job.routing.post_collect
}

fn describe<'a>(entry: &str, routes: impl Iterator<Item = &'a Route<'a>>) -> Problem {
    let routes = Vec::from_iter(routes);
    let jobs = routes.iter().take(MAX_NAMED).flat_map(|route| [route.collector, route.delivery]);
    let mut names = Vec::from_iter(jobs.map(|(_, placed)| placed.job.name.to_string()));
    names.extend((routes.len() > MAX_NAMED).then(|| "…".into()));
    let first = &routes[0].collector.1.job;
    problem!(entry, job = first.name, name = first.collection, path = names.join(" → "))
}
