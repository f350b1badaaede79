//! Finds the loops among routes. A route leads from one collection to another.

use std::collections::{HashMap, VecDeque};

use super::condition::Answer;
use super::lap::{Hop, feeds};

/// How many steps are tried from one route. There can be far more loops than routes.
const MAX_STEPS: usize = 2000;

/// Routes, with what their plugins make of a document.
pub(super) struct Graph<'a> {
    /// Each hop, with the collection that it writes to.
    hops: Vec<(Hop, &'a str)>,
    /// The indexes of the hops that read each collection.
    readers: HashMap<&'a str, Vec<usize>>,
}

/// Removes routes that cannot be on a loop, in linear time. `ends` gives a route's two collections.
pub(super) fn prune<R>(routes: Vec<R>, ends: fn(&R) -> [&str; 2]) -> Vec<R> {
    let routes = without_dead_ends(routes, ends);
    without_dead_ends(routes, |route| {
        let [from, to] = ends(route);
        [to, from]
    })
}

/// Removes the routes into a collection that no route leaves, until there is none.
fn without_dead_ends<R>(routes: Vec<R>, ends: impl Fn(&R) -> [&str; 2]) -> Vec<R> {
    let mut exits = HashMap::<&str, usize>::new();
    let mut entries = HashMap::<&str, Vec<usize>>::new();
    for (at, [from, to]) in routes.iter().map(&ends).enumerate() {
        *exits.entry(from).or_default() += 1;
        entries.entry(to).or_default().push(at);
    }
    let mut dead_ends =
        Vec::from_iter(entries.keys().copied().filter(|to| !exits.contains_key(to)));
    let mut is_kept = vec![true; routes.len()];
    while let Some(dead_end) = dead_ends.pop() {
        for at in entries.remove(dead_end).unwrap_or_default() {
            is_kept[at] = false;
            let [from, _] = ends(&routes[at]);
            let left = exits.entry(from).or_default();
            *left -= 1;
            dead_ends.extend((*left == 0).then_some(from));
        }
    }
    routes
        .into_iter()
        .zip(is_kept)
        .filter_map(|(route, is_kept)| is_kept.then_some(route))
        .collect()
}

impl<'a> Graph<'a> {
    pub(super) fn new(routes: impl IntoIterator<Item = (Hop, [&'a str; 2])>) -> Self {
        let mut graph = Self { hops: Vec::new(), readers: HashMap::new() };
        for (hop, [from, to]) in routes {
            graph.readers.entry(from).or_default().push(graph.hops.len());
            graph.hops.push((hop, to));
        }
        graph
    }

    pub(super) fn are_mirrors(&self, path: &[usize]) -> bool {
        path.iter().all(|&at| self.hops[at].0.is_mirror)
    }

    /// Whether a loop through the route `first` feeds itself, and the routes of the shortest such
    /// loop. If the search is cut short, the answer is at least `Maybe`.
    pub(super) fn search(&self, first: usize) -> (Answer, Vec<usize>) {
        let mut found = (Answer::No, vec![first]);
        let mut paths = VecDeque::from([vec![first]]);
        let mut steps = 0;
        while let Some(path) = paths.pop_front() {
            let (last, collection) = &self.hops[path[path.len() - 1]];
            let readers = self.readers.get(collection).map_or(&[][..], Vec::as_slice);
            if readers.binary_search(&first).is_ok() && last.may_reach(&self.hops[first].0) {
                match feeds(path.iter().map(|&at| &self.hops[at].0).collect()) {
                    Answer::Yes => return (Answer::Yes, path),
                    answer if answer > found.0 => found = (answer, path.clone()),
                    _ => {}
                }
            }
            steps += readers.len();
            if steps > MAX_STEPS {
                found.0 = Answer::Maybe;
                continue;
            }
            let is_next =
                |next: &&usize| !path.contains(next) && last.may_reach(&self.hops[**next].0);
            paths.extend(readers.iter().filter(is_next).map(|next| [&path[..], &[*next]].concat()));
        }
        found
    }
}
