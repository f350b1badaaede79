//! The rows that one commit moves past. It holds twins all together or not at all, since nothing
//! fixes their order in a scan.

use super::ID_BUDGET;
use crate::collector::entry::Entry;
use crate::collector::look_back::Late;
use crate::collector::stamp::Level;

#[derive(Clone, Default)]
pub(super) struct Page {
    /// The late rows with their twins, then every entry that the scan passed, seen before or not.
    pub(super) visited: Vec<Entry>,
    /// Where in `visited` the scan's begin.
    pub(super) late: usize,
    /// The levels of the late rows that were left out after all.
    pub(super) postponed: Vec<Level>,
    /// Where in `visited` the new ones are.
    pub(super) fresh: Vec<usize>,
    id_bytes: usize,
    pub(super) left_some: bool,
    /// It ended at the size that was asked for.
    pub(super) is_full: bool,
}

impl Page {
    pub(super) fn of_late(late: Vec<Late>) -> Self {
        let mut page = Self::default();
        late.into_iter()
            .flat_map(|late| late.rows)
            .for_each(|(entry, is_new)| page.add(entry, is_new));
        Self { late: page.visited.len(), ..page }
    }

    pub(super) fn has_row_below(&self, level: Level) -> bool {
        self.late > 0
            || self.fresh_entries().next().is_some_and(|first| first.stamp.level() < Some(level))
    }

    /// Whether it takes a group of twins with this many new rows. The first always fits.
    pub(super) fn admits(&mut self, new: usize, size: u64) -> bool {
        if new > 0 && !self.fresh.is_empty() {
            self.is_full = (self.fresh.len() + new) as u64 > size;
            self.left_some = self.is_full || self.id_bytes > ID_BUDGET;
        }
        !self.left_some
    }

    pub(super) fn add(&mut self, entry: Entry, is_new: bool) {
        if is_new {
            self.id_bytes += entry.id.size();
            self.fresh.push(self.visited.len());
        }
        self.visited.push(entry);
    }

    pub(super) fn fresh_entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.fresh.iter().map(|index| &self.visited[*index])
    }

    /// Leaves the newer half for the next run. False if all that is new is one group.
    pub(super) fn halve(&mut self) -> bool {
        let starts_group =
            |index: &usize| self.visited[index - 1].group() != self.visited[*index].group();
        let [first, middle, last] =
            [0, self.fresh.len() / 2, self.fresh.len() - 1].map(|n| self.fresh[n]);
        let end = (first + 1..=middle).rev().chain(middle + 1..=last).find(starts_group);
        let Some(end) = end else { return false };
        let left_out = self.visited.iter().take(self.late).skip(end);
        self.postponed.extend(left_out.filter_map(|entry| entry.stamp.level()));
        self.late = self.late.min(end);
        self.visited.truncate(end);
        self.fresh.retain(|index| *index < end);
        self.left_some = true;
        true
    }
}
