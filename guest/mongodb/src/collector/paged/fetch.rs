//! Runs the job's own query on the rows that a scan has chosen.

use std::collections::HashSet;

use eclusa_sdk::Problem;
use eclusa_sdk::bson::doc;

use super::Pager;
use super::page::Page;
use crate::collector::any_of;
use crate::collector::entry::{Entry, Id, Identity, count_each, take_one};
use crate::collector::output::{EmitError, RowAction, RowKind};
use crate::collector::query::Query;

impl Pager<'_> {
    pub(super) fn fetch(&self, page: &Page) -> Result<(), EmitError> {
        let mut query = self.query_for(page)?;
        if self.identity == Identity::Id {
            let trace = query.trace(["_id"]);
            let cursor = self.session.open(&query, None)?;
            return self.output.emit_all(&cursor, RowKind::Traced(&trace, &self.key)).map(drop);
        }

        // The query also finds rows that only share an `_id` with a row of the page, so each row is
        // checked. Content may change between two queries, so it is compared only in groups of
        // twins that were partly handed over before.
        let groups = count_each(page.new_entries().map(Entry::group));
        let sizes = count_each(page.visited.iter().map(Entry::group));
        let is_whole =
            |group: &_| self.identity == Identity::Content && groups[group] == sizes[group];
        let whole: HashSet<_> = groups.keys().copied().filter(is_whole).collect();
        let mut wanted = count_each(page.new_entries().cloned());
        let trace = self
            .trace(&mut query, self.identity == Identity::Content && whole.len() < groups.len());
        let has_many_rows = query.has_stage("$unwind");

        let cursor = self.session.open(&query, None)?;
        let emitted = self.output.emit(&cursor, RowKind::Traced(&trace, &self.key), |row| {
            let Ok(entry) = self.identity.entry(row.as_bytes(), &trace, &self.condition.field)
            else {
                return Ok(RowAction::Skip);
            };
            let is_wanted = match has_many_rows {
                _ if whole.contains(&entry.group()) => true,
                true => wanted.contains_key(&entry),
                false => take_one(&mut wanted, &entry),
            };
            Ok(if is_wanted { RowAction::Take } else { RowAction::Skip })
        });
        emitted.map(drop)
    }

    fn query_for(&self, page: &Page) -> Result<Query, Problem> {
        let ids = Id::filter(page.new_entries().map(|entry| &entry.id))?;
        // The stamps exclude a document whose stamp has changed since the scan. A later scan finds
        // it.
        let (late, scanned) =
            page.new_rows.split_at(page.new_rows.partition_point(|at| *at < page.late));
        let stamp = |at: &usize| &page.visited[*at].stamp;
        let ends = scanned.first().map(stamp).zip(scanned.last().map(stamp));
        let of_scan = ends.map(|(first, last)| doc! { "$gte": first, "$lte": last });
        let of_late =
            (!late.is_empty()).then(|| doc! { "$in": Vec::from_iter(late.iter().map(stamp)) });
        let stamps = any_of(
            of_late.into_iter().chain(of_scan).map(|test| doc! { &self.condition.field: test }),
        );
        let mut query = self.query.narrowed(doc! { "$and": [stamps, ids] });
        if query.sort.is_empty() {
            query.sort = self.condition.order(1);
        }
        Ok(query)
    }
}
