//! Divides a scan in the order of `_id` into pages, after each of which a copy can commit.

use eclusa_bson::raw;
use eclusa_guard::range::Bound;

use super::entry::Id;

/// A page is about what a mirror's delivery takes at once, so that it can begin early.
const PAGE_ROWS: u64 = 8000;
const PAGE_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Pager {
    rows: u64,
    bytes: usize,
    /// The last `_id`, once the page is full.
    last: Option<Id>,
}

impl Pager {
    /// Counts the next row. If a page ends just before it, returns that page's last `_id`. Rows of a
    /// sharded collection can share an `_id`, and stay in one page.
    pub(super) fn before(&mut self, row: &[u8]) -> Option<Bound> {
        let last =
            self.last.take().filter(|last| raw::field(&last.0, "_id") != raw::field(row, "_id"));
        let end = last.as_ref().and_then(bound);
        if end.is_some() {
            *self = Self::default();
        }
        self.rows += 1;
        self.bytes += row.len();
        if self.is_full() {
            self.last = Id::of(row).ok();
        }
        end
    }

    /// Ends the page after a scan's last row, if it is full. Returns whether it was.
    pub(super) fn end_if_full(&mut self) -> bool {
        let is_full = self.is_full();
        if is_full {
            *self = Self::default();
        }
        is_full
    }

    fn is_full(&self) -> bool {
        self.rows >= PAGE_ROWS || self.bytes >= PAGE_BYTES
    }
}

/// `None` if no scan can go on from this `_id`.
pub(super) fn bound(id: &Id) -> Option<Bound> {
    Bound::new(id.value().ok()?)
}
