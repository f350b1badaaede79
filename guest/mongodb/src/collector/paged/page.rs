//! The rows of one commit. A page holds a group of twins completely or not at all, since twins have
//! no fixed order in a scan.

use super::ID_BUDGET;
use crate::collector::entry::Entry;
use crate::collector::look_back::LateGroup;
use crate::collector::stamp::Level;

#[derive(Clone, Default)]
pub(super) struct Page {
    /// The late rows with their twins, then every entry that the scan passed, seen before or not.
    pub(super) visited: Vec<Entry>,
    /// The index in `visited` where the scanned entries begin.
    pub(super) late: usize,
    /// The levels of the late rows that were removed from the page to make it smaller.
    pub(super) postponed: Vec<Level>,
    /// The indexes in `visited` of the rows that are new.
    pub(super) new_rows: Vec<usize>,
    id_bytes: usize,
    pub(super) has_more_rows: bool,
    /// Whether the page reached the requested size.
    pub(super) is_full: bool,
}

impl Page {
    pub(super) fn of_late(late: Vec<LateGroup>) -> Self {
        let mut page = Self::default();
        late.into_iter()
            .flat_map(|late| late.rows)
            .for_each(|(entry, is_new)| page.add(entry, is_new));
        Self { late: page.visited.len(), ..page }
    }

    pub(super) fn has_row_below(&self, level: Level) -> bool {
        self.late > 0
            || self.new_entries().next().is_some_and(|first| first.stamp.level() < Some(level))
    }

    /// Whether the page accepts a group of twins with this many new rows. The first group always
    /// fits.
    pub(super) fn admits(&mut self, new: usize, size: u64) -> bool {
        if new > 0 && !self.new_rows.is_empty() {
            self.is_full = (self.new_rows.len() + new) as u64 > size;
            self.has_more_rows = self.is_full || self.id_bytes > ID_BUDGET;
        }
        !self.has_more_rows
    }

    pub(super) fn add(&mut self, entry: Entry, is_new: bool) {
        if is_new {
            self.id_bytes += entry.id.size();
            self.new_rows.push(self.visited.len());
        }
        self.visited.push(entry);
    }

    pub(super) fn new_entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.new_rows.iter().map(|index| &self.visited[*index])
    }

    /// Leaves the newer half for the next run. Returns false if all the new rows are in one group.
    pub(super) fn halve(&mut self) -> bool {
        let starts_group =
            |index: &usize| self.visited[index - 1].group() != self.visited[*index].group();
        let [first, middle, last] =
            [0, self.new_rows.len() / 2, self.new_rows.len() - 1].map(|n| self.new_rows[n]);
        let end = (first + 1..=middle).rev().chain(middle + 1..=last).find(starts_group);
        let Some(end) = end else { return false };
        let left_out = self.visited.iter().take(self.late).skip(end);
        self.postponed.extend(left_out.filter_map(|entry| entry.stamp.level()));
        self.late = self.late.min(end);
        self.visited.truncate(end);
        self.new_rows.retain(|index| *index < end);
        self.has_more_rows = true;
        true
    }
}
