//! Finds mirrors that lead back to their source. Saving compares addresses, and one server can have
//! many, so this asks the servers.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use eclusa_config::{self as config, Connection};
use eclusa_core::{JobName, Problem, Result, Role, problem};
use eclusa_guard::Selection;
use eclusa_sandbox::Capability;
use futures_util::future::join_all;

use crate::application::{Host, Job};
use crate::destination::Sink;

/// The running collectors that have a route, by the names of their database and collection. That of
/// a database mirror has the empty name.
pub(crate) type Readers = HashMap<String, HashMap<String, Vec<JobName>>>;

/// A chain of mirrors.
struct Chain {
    /// Each collector and its delivery.
    names: Vec<String>,
    last: Arc<Job<Sink>>,
    /// The collections of the last copy that the chain fills.
    collections: Vec<String>,
    /// How many of its jobs select or reshape documents. Two may divide the documents between them,
    /// as two sites do that each send only their own, so that none comes back.
    filters: usize,
}

/// The problem of a loop of mirrors that starts at this collector, if there is one. A job that
/// cannot be loaded, and a server that does not answer, carry nothing and so close no loop.
pub(super) async fn find(host: &Host, collector: &Job) -> Result<Option<Problem>> {
    let mut chains = VecDeque::from(extend(host, None, collector).await);
    if chains.is_empty() {
        return Ok(None);
    }
    let readers = host.readers.get(&host.store, add_reader).await?;
    let mut visited = HashSet::new();
    while let Some(chain) = chains.pop_front() {
        let Some(readers) = readers.get(&chain.last.database.connection.database) else { continue };
        let names = match &chain.last.config.collection {
            name if name.is_empty() => Vec::from_iter(readers.values().flatten()),
            name => {
                [name.as_str(), ""].iter().filter_map(|name| readers.get(*name)).flatten().collect()
            }
        };
        let fed =
            join_all(Vec::from_iter(names.into_iter().map(|name| chain.feeds(host, name)))).await;
        for (next, collections) in fed.into_iter().flatten() {
            if next.id == collector.id {
                let (job, path) = (&collector.config.name, chain.names.join(" → "));
                let name = &collections[0];
                return Ok(Some(problem!(
                    "delivery_loop-mirror",
                    job = job,
                    name = name,
                    path = path
                )));
            }
            if visited.insert((next.id.clone(), chain.filters, collections.clone())) {
                chains.extend(extend(host, Some((&chain, &collections)), &next).await);
            }
        }
    }
    Ok(None)
}

impl Chain {
    /// This collector and the collections that it takes from the chain's last copy, if there are any.
    async fn feeds(&self, host: &Host, name: &JobName) -> Option<(Arc<Job>, Vec<String>)> {
        let next = host.job(Role::Collector, name).await.ok()?;
        let exclude = self.last.application.mirror.as_ref().map(|it| &it.exclude[..]);
        let filled = Selection::new(&self.collections, exclude.unwrap_or_default());
        let taken = filled.shared_with(&selection(&next));
        let is_fed = next.step.has(Capability::Events)
            && next.database.shares(&self.last.database, taken.first()?).await;
        is_fed.then_some((next, taken))
    }
}

/// The collections that a collector reads.
fn selection(collector: &Job) -> Selection {
    match &collector.application.mirror {
        Some(mirror) => mirror.selection(),
        None => Selection::new(std::slice::from_ref(&collector.config.collection), &[]),
    }
}

/// The chains that go on through each mirror of this collector, and that could be a loop.
async fn extend(host: &Host, chain: Option<(&Chain, &[String])>, collector: &Job) -> Vec<Chain> {
    let mut chains = Vec::new();
    if !collector.step.has(Capability::Events) {
        return chains;
    }
    let reads = collector.step.validation.needs.reads.as_ref();
    let selects = collector.config.has_transformer()
        || reads.is_some_and(|reads| reads["conditions"].get(0).is_some());
    for route in &host.routes(&collector.config).await.unwrap_or_default() {
        let Ok(Some(last)) = super::mirror(host, route).await else { continue };
        let reshapes = last.config.has_transformer() || !last.step.has(Capability::Verbatim);
        let (mut names, filters) =
            chain.map(|(chain, _)| (chain.names.clone(), chain.filters)).unwrap_or_default();
        names.extend([collector.config.name.to_string(), route.to_string()]);
        let filters = filters + usize::from(selects) + usize::from(reshapes);
        let collections = match (&collector.application.mirror, chain) {
            (Some(_), Some((_, taken))) => taken.to_vec(),
            (Some(mirror), None) => mirror.collections.clone(),
            (None, _) => vec![last.config.collection.clone()],
        };
        chains.extend((filters < 2).then_some(Chain { names, last, collections, filters }));
    }
    chains
}

fn add_reader(readers: &mut Readers, connection: &Connection, job: config::Job) {
    if job.enabled && !job.routing.deliver_to.is_empty() {
        readers
            .entry(connection.database.clone())
            .or_default()
            .entry(job.collection)
            .or_default()
            .push(job.name);
    }
}
