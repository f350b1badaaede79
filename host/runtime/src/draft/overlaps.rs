//! Finds two collectors that take the same documents with one mark, so that each misses what the
//! other has marked first.

use std::collections::{BTreeMap, HashMap, HashSet};

use eclusa_core::{Result, problem};

use super::Draft;
use super::consequences::place;
use super::edited::{Placed, placed};
use super::loops::facts::{Reads, overlap};

/// A collector with a post-collect update.
struct Marker<'a> {
    placed: &'a Placed,
    is_edited: bool,
    paths: Vec<String>,
    /// `None` if the plugin declares nothing.
    reads: Option<Reads>,
}

impl Draft<'_> {
    pub(super) async fn warn_of_overlaps(&mut self) -> Result<()> {
        let marks = |placed: &Placed| placed.job.routing.post_collect.is_some();
        let edited = self.edited_jobs().into_iter().filter(|job| marks(&job.after));
        let edited = HashSet::<_>::from_iter(edited.map(|job| job.queue));
        if edited.is_empty() {
            return Ok(());
        }
        let jobs = placed(&self.stored);
        let mut by_place = BTreeMap::<_, Vec<_>>::new();
        for (queue, placed) in jobs.iter().filter(|(_, placed)| marks(placed)) {
            let (is_edited, paths) = (edited.contains(queue), placed.job.routing.marked_paths());
            let marker = Marker { placed, is_edited, paths, reads: None };
            by_place.entry(place(placed)).or_default().push(marker);
        }
        by_place.retain(|_, all| all.len() > 1 && all.iter().any(|marker| marker.is_edited));
        for markers in by_place.values_mut() {
            for marker in markers.iter_mut() {
                marker.reads = marker.placed.bind(self.host).await.as_ref().and_then(Reads::of);
            }
            for (marker, other, path) in conflicts(markers) {
                let (job, other) = (&marker.placed.job, &other.placed.job.name);
                let warning =
                    problem!("post_collect_shared", job = job.name, other = other, name = path);
                self.warn(job, warning.under("post_collect"));
            }
        }
        Ok(())
    }
}

impl Marker<'_> {
    /// The path of a mark with which one of the two hides documents from the other.
    fn shared_mark(&self, other: &Self) -> Option<&str> {
        let is_shared = |ours: &&String| other.paths.iter().any(|theirs| overlap(ours, theirs));
        let path = self.paths.iter().find(is_shared)?;
        let (Some(ours), Some(theirs)) = (&self.reads, &other.reads) else { return Some(path) };
        let are_apart = theirs.conditions.iter().any(|one| ours.excludes(&one.path, one));
        (!are_apart && (ours.skips_marks_of(theirs) || theirs.skips_marks_of(ours))).then_some(path)
    }

    /// Each path at which the filter takes only one value, with that value.
    fn equalities(&self) -> impl Iterator<Item = (&str, String)> {
        let conditions = self.reads.iter().flat_map(|reads| &reads.conditions);
        conditions.filter_map(|one| Some((one.path.as_str(), one.sole_value()?)))
    }
}

/// For each edited collector of one collection, the first other that shares its mark. A pair is
/// named once.
fn conflicts<'a>(markers: &'a [Marker]) -> Vec<(&'a Marker<'a>, &'a Marker<'a>, &'a str)> {
    // Thousands of collectors may divide a collection by one field. Those that take two different
    // values of it need no comparison.
    let field = dividing_field(markers);
    let value = |marker: &Marker| {
        marker.equalities().find(|(path, _)| Some(*path) == field).map(|(_, value)| value)
    };
    let mut by_value = HashMap::<_, Vec<_>>::new();
    for (at, marker) in markers.iter().enumerate() {
        by_value.entry(value(marker)).or_default().push(at);
    }
    let all = Vec::from_iter(0..markers.len());
    let mut named = HashSet::new();
    let mut conflicts = Vec::new();
    for (at, marker) in markers.iter().enumerate().filter(|(_, marker)| marker.is_edited) {
        let groups = match value(marker) {
            None => vec![&all],
            value => [value, None].iter().filter_map(|key| by_value.get(key)).collect(),
        };
        let mut others = groups.into_iter().flatten().copied().filter(|other| *other != at);
        let shared = others.find_map(|other| Some((other, marker.shared_mark(&markers[other])?)));
        if let Some((other, path)) = shared
            && named.insert((at.min(other), at.max(other)))
        {
            conflicts.push((marker, &markers[other], path));
        }
    }
    conflicts
}

/// The path at which the filters ask for the most different values.
fn dividing_field<'a>(markers: &'a [Marker]) -> Option<&'a str> {
    let mut values = BTreeMap::<_, HashSet<_>>::new();
    for (path, value) in markers.iter().flat_map(Marker::equalities) {
        values.entry(path).or_default().insert(value);
    }
    values.into_iter().max_by_key(|(_, values)| values.len()).map(|(path, _)| path)
}
