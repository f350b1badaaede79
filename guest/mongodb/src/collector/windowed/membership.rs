//! Which rows belong to a window. The results do not show this, but the history must hold exactly
//! those rows.
//!
//! So the rows are read first, and the window's query lists their `_id`s. A row that is stored
//! between the two queries is in neither, and is late for the next window. A window with too many
//! rows lists only its newest rows. Its older part is read again afterwards, and must be unchanged.
//! If it has changed, the run takes a shorter window and lists all its rows.

use std::collections::BTreeMap;

use eclusa_sdk::Problem;
use eclusa_sdk::bson::Document;

use crate::collector::entry::{Entry, Id};
use crate::collector::look_back::{LateGroup, Levels, LookBack, MAX_ROWS, Timeline};
use crate::collector::output::RowAction;
use crate::collector::stamp::Level;
use crate::collector::{all_of, any_of};

/// The most bytes of `_id`s in a window's query.
const ID_BYTES: usize = 6 << 20;

/// Above this many bytes of `_id`s, a range query is faster than a list.
const FEW_ID_BYTES: usize = 1 << 20;

/// The newest part of a large window, in milliseconds. Rows still arrive there during the read.
const RECENT: Level = 60_000;

/// How many rows are recorded at a time.
const BATCH: usize = 50_000;

/// How many rows are recorded between commits, so that the store's transactions stay bounded.
const COMMIT: usize = 10 * BATCH;

/// When a window's query lists the `_id`s of all the rows that the history will hold.
#[derive(Clone, Copy)]
pub(super) enum IdListing {
    IfFew,
    Always,
}

pub(super) struct Membership {
    /// Matches the window's rows and the late rows.
    pub(super) filter: Document,
    /// The part that is not listed by `_id`: its filter, its levels, and a digest of its rows.
    unlisted: Option<(Document, Levels, u64)>,
    /// The window's first level, and the history's row count before this window.
    before: (Level, u64),
    /// How many of the window's rows are sure to fit into a list of `_id`s.
    max_listed: usize,
}

impl Membership {
    /// Records the rows at these levels that match the filter `window`. The `late` rows are added
    /// to the resulting filter, but are not recorded.
    pub(super) fn record_window(
        look_back: &mut LookBack,
        window: &Document,
        levels: Levels,
        late: &[LateGroup],
        listing: IdListing,
    ) -> Result<Self, Problem> {
        let (first, last) = (*levels.start(), *levels.end());
        look_back.timeline.ceiling = last;
        let before = (first, look_back.history_len());
        let whole = match listing {
            IdListing::IfFew => (first, FEW_ID_BYTES),
            IdListing::Always => (first.max(look_back.first_recorded()), ID_BYTES),
        };
        let mut branches = Vec::new();
        let mut cut = last + 1;
        let mut max_listed = usize::MAX;
        for (from, budget) in [whole, (first.max(last - RECENT), ID_BYTES)] {
            let (entries, are_all) = read(&look_back.timeline, window, from..=last, budget)?;
            if are_all {
                branches.push(all_of([window.clone(), with_ids(&entries)?]));
                look_back.record(&entries)?;
                cut = from;
                break;
            }
            max_listed = max_listed.min(entries.len() * (ID_BYTES / budget) * 3 / 4);
        }
        let mut unlisted = None;
        if cut > first {
            let filter = all_of([window.clone(), look_back.timeline.bounds(&(first..=cut - 1))?]);
            let (levels, digest) = record(look_back, window, first..=cut - 1, last)?;
            branches.push(filter);
            unlisted = Some((window.clone(), levels, digest));
        }
        branches.extend(late_filter(&look_back.timeline, late)?);
        Ok(Self { filter: any_of(branches), unlisted, before, max_listed })
    }

    pub(super) fn is_unchanged(&self, look_back: &LookBack) -> Result<bool, Problem> {
        let Some((filter, levels, before)) = &self.unlisted else { return Ok(true) };
        let mut digest = 0_u64;
        look_back.timeline.scan(levels, filter.clone(), |entry| {
            digest = digest.wrapping_add(entry.digest());
            Ok(RowAction::Take)
        })?;
        Ok(digest == *before)
    }

    /// Removes the window's rows from the history. Returns the last level up to which a query can
    /// list them.
    pub(super) fn undo(self, look_back: &mut LookBack) -> Result<Level, Problem> {
        let (first, history_len) = self.before;
        let last = look_back.level_after(first, self.max_listed)?;
        look_back.discard_from(first)?;
        look_back.set_history_len(history_len);
        Ok(last)
    }
}

/// Reads entries until their `_id`s exceed `budget` bytes. Also returns whether it read them all.
fn read(
    timeline: &Timeline,
    window: &Document,
    levels: Levels,
    budget: usize,
) -> Result<(Vec<Entry>, bool), Problem> {
    let mut entries = Vec::new();
    let mut bytes = 0;
    timeline.scan(&levels, window.clone(), |entry| {
        bytes += entry.id.size();
        entries.push(entry);
        Ok(if bytes > budget { RowAction::Stop } else { RowAction::Take })
    })?;
    Ok((entries, bytes <= budget))
}

/// Records the rows at these levels that are within `look_back` of `newest`. Returns their levels
/// and their digest. This may commit, so no emitted message may be waiting for a commit.
pub(super) fn record(
    look_back: &mut LookBack,
    filter: &Document,
    levels: Levels,
    newest: Level,
) -> Result<(Levels, u64), Problem> {
    let (oldest, last) = (look_back.oldest_level_to_record(newest), *levels.end());
    if oldest > *levels.start() {
        look_back.skip_to(oldest.min(last + 1));
    }
    let first = look_back.first_recorded().max(*levels.start());
    let timeline = look_back.timeline.clone();
    let mut count = 0;
    let mut digest = 0_u64;
    let mut batch = Vec::new();
    timeline.scan(&(first..=last), filter.clone(), |entry| {
        digest = digest.wrapping_add(entry.digest());
        batch.push(entry);
        count += 1;
        if count % BATCH == 0 {
            look_back.record(&std::mem::take(&mut batch))?;
        }
        if count % COMMIT == 0 {
            timeline.session.run.commit(None, None)?;
        }
        Ok(if count as u64 == MAX_ROWS { RowAction::Stop } else { RowAction::Take })
    })?;
    look_back.record(&batch)?;
    if count as u64 == MAX_ROWS {
        look_back.skip_to(last + 1);
        return Ok((last + 1..=last, 0));
    }
    Ok((first..=last, digest))
}

fn late_filter(timeline: &Timeline, late: &[LateGroup]) -> Result<Option<Document>, Problem> {
    let mut by_level = BTreeMap::<_, Vec<_>>::new();
    for group in late {
        by_level.entry(group.level).or_default().extend(group.late_entries().cloned());
    }
    let Some((first, last)) = by_level.keys().next().zip(by_level.keys().last()) else {
        return Ok(None);
    };
    // If `_id`s can repeat, an `_id` identifies a row only together with its stamp.
    let filter = if timeline.session.describe()?.key.is_some_and(|key| key.len() == 1) {
        all_of([timeline.bounds(&(*first..=*last))?, with_ids(by_level.values().flatten())?])
    } else {
        let branch = |(level, entries): (&Level, &Vec<Entry>)| {
            Ok(all_of([timeline.bounds(&(*level..=*level))?, with_ids(entries)?]))
        };
        any_of(by_level.iter().map(branch).collect::<Result<Vec<_>, Problem>>()?)
    };
    Ok(Some(all_of([timeline.fixed_filter(), filter])))
}

fn with_ids<'e>(entries: impl IntoIterator<Item = &'e Entry>) -> Result<Document, Problem> {
    Id::filter(entries.into_iter().map(|entry| &entry.id))
}
