//! Which rows one window counts. Its results do not show that, yet the history must hold exactly those.
//!
//! So the rows are read first, and the window's query names them by their `_id`s. A row that is stored
//! between the two is then in neither, and is late for the next window. A window with too many rows names
//! only its newest. Its older part is read again afterwards, and must be as it was. If it is not, the run
//! takes a shorter window, and names all its rows.

use std::collections::BTreeMap;

use eclusa_sdk::Problem;
use eclusa_sdk::bson::{Bson, Document, doc};

use crate::collector::entry::Entry;
use crate::collector::look_back::{LateGroup, Levels, LookBack, MAX_ROWS, Timeline};
use crate::collector::output::RowAction;
use crate::collector::stamp::Level;
use crate::collector::{all_of, any_of};

/// The most bytes of `_id`s in a window's query.
const ID_BYTES: usize = 6 << 20;

/// Beyond this many, a range is faster.
const FEW_ID_BYTES: usize = 1 << 20;

/// The newest part of a large window, in milliseconds. Rows still arrive there as it is read.
const RECENT: Level = 60_000;

/// The rows that are recorded at a time.
const BATCH: usize = 50_000;

/// The rows that are recorded before a commit, so that no transaction of the store grows with a window.
const COMMIT: usize = 10 * BATCH;

/// Whether a window's query names all the rows that the history is to hold.
#[derive(Clone, Copy)]
pub(super) enum IdListing {
    IfFew,
    Always,
}

pub(super) struct Membership {
    /// Matches those rows.
    pub(super) filter: Document,
    /// The part that is not named by `_id`s: its filter, its levels, and a digest of its rows.
    unlisted: Option<(Document, Levels, u64)>,
    /// The window's first level, and the rows that the history had before.
    before: (Level, u64),
    /// How many of its rows a query can surely name.
    max_listed: usize,
}

impl Membership {
    /// Records the rows that the `window`'s filter matches at these levels. The `late` ones are only matched.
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

    /// Takes its rows out of the history. Gives the last level up to which a query can name them.
    pub(super) fn undo(self, look_back: &mut LookBack) -> Result<Level, Problem> {
        let (first, history_len) = self.before;
        let last = look_back.level_after(first, self.max_listed)?;
        look_back.discard_from(first)?;
        look_back.set_history_len(history_len);
        Ok(last)
    }
}

/// Stops where their `_id`s have more bytes than the budget, and says whether it has read all.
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

/// Records the rows at these levels that are within reach of `newest`. Gives the levels of those, and
/// their digest. It may commit, so no message may be waiting for that.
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
    let session = timeline.session;
    // Where an `_id` may repeat, it names a row only together with its stamp.
    let filter =
        if session.reader.describe(session.collection())?.key.is_some_and(|key| key.len() == 1) {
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
    let ids: Vec<Bson> =
        entries.into_iter().map(|entry| entry.id.value()).collect::<Result<_, _>>()?;
    Ok(doc! { "_id": { "$in": ids } })
}
