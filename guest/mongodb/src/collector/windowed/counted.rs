//! Which rows one window counts. Its results do not show that, yet the history must hold exactly those.
//!
//! So the rows are read first, and the window's query names them by their `_id`s. A row that is stored
//! between the two is then in neither, and is late for the next window. A window with too many rows names
//! only its newest. Its older part is read again afterwards, and must be as it was.

use std::collections::BTreeMap;

use eclusa_sdk::bson::{Bson, Document, doc};
use eclusa_sdk::{Problem, problem};

use crate::collector::entry::Entry;
use crate::collector::look_back::{Late, Levels, LookBack, Timeline};
use crate::collector::output::Choice;
use crate::collector::stamp::Level;
use crate::collector::{all_of, any_of};

/// The most bytes of `_id`s in a window's query: of a whole window, beyond which a range is faster, and
/// of its newest part.
const ID_BYTES: [usize; 2] = [1 << 20, 6 << 20];

/// The newest part of a large window, in milliseconds. Rows still arrive there as it is read.
const RECENT: Level = 60_000;

/// The rows that are recorded at a time.
const BATCH: usize = 50_000;

/// The most rows of one window that are recorded, as a share of the memory limit in bytes. The host
/// holds them all until the commit.
const BYTES_FOR_EACH_ROW: usize = 32;

pub(super) struct Counted {
    /// Matches those rows.
    pub(super) filter: Document,
    /// The part that is not named by `_id`s: its filter, its levels, and a digest of its rows.
    unnamed: Option<(Document, Levels, u64)>,
}

impl Counted {
    /// Records the `late` rows, and those that the `window`'s filter matches at these levels.
    pub(super) fn choose(
        look_back: &mut LookBack,
        window: &Document,
        levels: Levels,
        late: Vec<Late>,
    ) -> Result<Self, Problem> {
        let (first, last) = (*levels.start(), *levels.end());
        let mut branches = Vec::new();
        let mut cut = last + 1;
        for (from, budget) in [first, first.max(last - RECENT)].into_iter().zip(ID_BYTES) {
            if let Some(entries) = read(&look_back.timeline, window, from..=last, budget)? {
                branches.push(all_of([window.clone(), with_ids(&entries)?]));
                look_back.record(&entries)?;
                cut = from;
                break;
            }
        }
        let mut unnamed = None;
        if cut > first {
            let filter = all_of([window.clone(), look_back.timeline.bounds(&(first..=cut - 1))?]);
            let (levels, digest) = record(look_back, window, first..=cut - 1, last)?;
            branches.push(filter);
            unnamed = Some((window.clone(), levels, digest));
        }
        branches.extend(of_late(look_back, late)?);
        Ok(Self { filter: any_of(branches), unnamed })
    }

    pub(super) fn expect_unchanged(&self, look_back: &LookBack) -> Result<(), Problem> {
        let Some((filter, levels, before)) = &self.unnamed else { return Ok(()) };
        let mut digest = 0_u64;
        look_back.timeline.scan(levels, filter.clone(), |entry| {
            digest = digest.wrapping_add(entry.digest());
            Ok(Choice::Take)
        })?;
        if digest == *before { Ok(()) } else { Err(problem!("job_busy-window").intended()) }
    }
}

/// `None` if their `_id`s have more bytes than the budget.
fn read(
    timeline: &Timeline,
    window: &Document,
    levels: Levels,
    budget: usize,
) -> Result<Option<Vec<Entry>>, Problem> {
    let mut entries = Vec::new();
    let mut bytes = 0;
    timeline.scan(&levels, window.clone(), |entry| {
        bytes += entry.id.size();
        entries.push(entry);
        Ok(if bytes > budget { Choice::Stop } else { Choice::Take })
    })?;
    Ok((bytes <= budget).then_some(entries))
}

/// Records the rows at these levels that are within reach of `newest`. Gives the levels of those, and
/// their digest.
pub(super) fn record(
    look_back: &mut LookBack,
    filter: &Document,
    levels: Levels,
    newest: Level,
) -> Result<(Levels, u64), Problem> {
    let (first, last) = (look_back.first_within_reach(newest).max(*levels.start()), *levels.end());
    if first > *levels.start() {
        look_back.skip_to(first.min(last + 1));
    }
    let timeline = look_back.timeline.clone();
    let mut room = timeline.session.collector.job.memory_limit() / BYTES_FOR_EACH_ROW;
    let mut digest = 0_u64;
    let mut batch = Vec::new();
    timeline.scan(&(first..=last), filter.clone(), |entry| {
        digest = digest.wrapping_add(entry.digest());
        batch.push(entry);
        if batch.len() == BATCH {
            look_back.record(&std::mem::take(&mut batch))?;
        }
        room -= 1;
        Ok(if room == 0 { Choice::Stop } else { Choice::Take })
    })?;
    look_back.record(&batch)?;
    if room == 0 {
        look_back.skip_to(last + 1);
        return Ok((last + 1..=last, 0));
    }
    Ok((first..=last, digest))
}

/// Records late rows, and gives the filter for them.
fn of_late(look_back: &mut LookBack, late: Vec<Late>) -> Result<Option<Document>, Problem> {
    let mut by_level = BTreeMap::<_, Vec<_>>::new();
    for Late { level, rows } in late {
        by_level
            .entry(level)
            .or_default()
            .extend(rows.into_iter().filter_map(|(entry, is_new)| is_new.then_some(entry)));
    }
    look_back.record(by_level.values().flatten())?;
    let timeline = &look_back.timeline;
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
