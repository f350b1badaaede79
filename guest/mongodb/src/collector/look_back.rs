//! Look-back: a row that is stored behind a watermark's position is still collected, and only once.
//!
//! The keyed state holds a [`History`] of the rows that were handed over. A row is late if it is
//! behind the position and not in the history. Only that comparison decides what is handed over.
//! The candidates come from two places:
//!
//! - The server reports recent writes, where it can. This is fast, and also finds the documents
//!   that are later than `look_back`, which are set aside.
//! - A sweep compares all rows within `look_back`, at a limited [pace](pace). It is needed whenever
//!   the server may not have reported every write.

mod history;
mod pace;
mod rebuild;
mod search;
mod timeline;

use eclusa_bson::raw;
use eclusa_sdk::bson::raw::cstr;
use eclusa_sdk::bson::spec::BinarySubtype;
use eclusa_sdk::bson::{Binary, Document, RawDocumentBuf, doc};
use eclusa_sdk::serde_json::{self, Value};
use eclusa_sdk::{Checkpoint, Problem, ServerInfo, lenient, state};
use serde::{Deserialize, Serialize};
pub(super) use timeline::{Levels, StampSource, Timeline};

use self::history::{History, Row};
use self::pace::Pace;
use super::entry::Entry;
use super::output::RowAction;
use super::position::{binary, unreadable};
use super::stamp::Level;

const DEFAULT_MILLIS: i64 = 7 * 86_400_000;
const DEFAULT_DOCUMENTS: u64 = 1_000_000;

/// The most rows in a history, whatever `look_back` says. They take about 600 MB in the store.
pub(super) const MAX_ROWS: u64 = 50_000_000;

/// How many rows of the history one query of a sweep covers.
const STEP: usize = 200_000;

/// How long runs that find nothing may leave the token uncommitted, in milliseconds.
const IDLE_COMMIT: u64 = 60_000;

/// The setting `look_back`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LookBackLimit {
    Off,
    /// A duration if the field holds times, and otherwise a number of documents.
    Default,
    Millis(i64),
    Documents(u64),
}

pub(super) struct LookBack<'a> {
    pub(super) timeline: Timeline<'a>,
    progress: Progress,
    /// The resume token for `recent_writes`.
    token: Option<Document>,
    /// How far below the newest level the cutoff lies, if the limit is a duration. `max_rows`
    /// limits the rows above the cutoff.
    distance: Option<Level>,
    max_rows: u64,
    /// The server's clock.
    now: i64,
    is_metered: bool,
    /// The level of the position when the run began.
    newest: Level,
    /// Whether the history began with this run, and so knows no row behind the position.
    pub(super) is_new: bool,
    is_rebuilt: bool,
    /// Whether every write before the run began has been examined. If a row were pruned earlier,
    /// the server could still report its insert, and the row would be treated as too late.
    may_prune: bool,
    has_more: bool,
    needs_commit: bool,
}

/// The look-back's part of the checkpoint. The field names are stored.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Progress {
    history: History,
    /// The job began at this level. Rows below it are never collected.
    origin: Level,
    /// The first and the last level of the late rows that did not fit into earlier runs.
    postponed: Option<(Level, Level)>,
    pace: Pace,
    /// A digest of the job's filter.
    filter: Option<u64>,
    has_backlog: bool,
    committed_at: i64,
}

/// The rows that the position has already passed when a run begins.
pub(super) struct PassedRange {
    /// The last level that no query for new rows will cover again.
    pub(super) last: Level,
    /// Excludes the rows at level `last` that a query for new rows still covers.
    pub(super) filter: Document,
    /// The level that `look_back` is counted from.
    pub(super) newest: Level,
}

/// The rows of one stamp and one `_id`, of which some are late.
pub(super) struct LateGroup {
    pub(super) level: Level,
    /// Each row, and whether it is late.
    pub(super) rows: Vec<(Entry, bool)>,
}

impl LateGroup {
    /// The entries of the rows that are late.
    pub(super) fn late_entries(&self) -> impl Iterator<Item = &Entry> {
        self.rows.iter().filter_map(|(entry, is_late)| is_late.then_some(entry))
    }
}

impl LookBackLimit {
    /// Only a watermark on numbers takes a count of documents.
    pub(super) fn read(written: Option<&Value>, follows_numbers: bool) -> Result<Self, Problem> {
        let limit = lenient::read("look_back", written, |value| {
            let is_count = value.is_number() || lenient::integer(value, 0..=u64::MAX).is_ok();
            if follows_numbers && is_count {
                lenient::integer(value, 0..=MAX_ROWS).map(Self::Documents)
            } else {
                lenient::duration(value).map(Self::Millis)
            }
        })?;
        Ok(match limit {
            Some(Self::Documents(0) | Self::Millis(0)) => Self::Off,
            limit => limit.unwrap_or(Self::Default),
        })
    }
}

impl<'a> LookBack<'a> {
    /// If the checkpoint has no history, one begins at level `start`. `unit` is the levels per
    /// millisecond, if the stamps are times. Returns `None` if the job does not look back.
    pub(super) fn open(
        timeline: Timeline<'a>,
        stored: Option<&Checkpoint>,
        start: Level,
        server: &ServerInfo,
        unit: Option<Level>,
    ) -> Result<Option<Self>, Problem> {
        let has_run = stored.is_some();
        let stored = stored.and_then(|checkpoint| raw::field(&checkpoint.state, "look_back"));
        let time = |millis: i64| unit.map(|unit| Level::from(millis) * unit);
        let (distance, max_rows) = match (timeline.session.collector.look_back, unit) {
            (LookBackLimit::Off, _) => {
                stored.inspect(|_| state::clear());
                return Ok(None);
            }
            (LookBackLimit::Documents(count), _) => (None, count),
            (_, None) => (None, DEFAULT_DOCUMENTS),
            (LookBackLimit::Default, _) => (time(DEFAULT_MILLIS), MAX_ROWS),
            (LookBackLimit::Millis(millis), _) => (time(millis), MAX_ROWS),
        };
        let now = server.now.timestamp_millis();
        let (mut progress, token) = match stored {
            Some(stored) => decode(stored).ok_or_else(unreadable)?,
            None => (Progress::begin(start, has_run, now), None),
        };
        progress.history.set_identity(&timeline.identity);
        Ok(Some(Self {
            timeline,
            progress,
            token,
            distance,
            max_rows,
            now,
            is_metered: server.is_metered,
            newest: Level::MIN,
            is_new: stored.is_none(),
            is_rebuilt: false,
            may_prune: false,
            has_more: false,
            needs_commit: stored.is_none() && has_run,
        }))
    }

    /// The lowest level that is within `look_back` when the position is at `newest`.
    pub(super) fn oldest_level_to_record(&self, newest: Level) -> Level {
        self.distance.map_or(Level::MIN, |distance| newest.saturating_sub(distance))
    }

    /// Notes that rows below this level were handed over without being recorded.
    pub(super) fn skip_to(&mut self, level: Level) {
        self.progress.history.start = self.progress.history.start.max(level);
    }

    /// The level from which the history has every row that was handed over.
    pub(super) fn first_recorded(&self) -> Level {
        self.progress.history.start
    }

    /// How many rows the history has.
    pub(super) fn history_len(&self) -> u64 {
        self.progress.history.rows
    }

    pub(super) fn set_history_len(&mut self, rows: u64) {
        self.progress.history.rows = rows;
    }

    /// Returns the level that lies about `count` rows of the history after `first`.
    pub(super) fn level_after(&self, first: Level, count: usize) -> Result<Level, Problem> {
        Ok(self.progress.history.read_blocks(first, count)?.1)
    }

    /// Removes the rows from this level on, which were not handed over after all. The row count is
    /// not updated.
    pub(super) fn discard_from(&mut self, level: Level) -> Result<(), Problem> {
        self.progress.history.discard_from(level)
    }

    /// Records rows that are handed over with the next commit.
    pub(super) fn record<'e>(
        &mut self,
        entries: impl IntoIterator<Item = &'e Entry>,
    ) -> Result<(), Problem> {
        self.progress.history.record(entries.into_iter().filter_map(Row::of).collect())
    }

    /// Like [`record`](Self::record), but skips the rows that are already in the history.
    pub(super) fn record_once(&mut self, entries: &[Entry]) -> Result<(), Problem> {
        self.progress.history.record_missing(entries.iter().filter_map(Row::of).collect())
    }

    /// Calls [`record_once`](Self::record_once) for the rows at these levels that match a filter.
    pub(super) fn record_matching(
        &mut self,
        levels: Levels,
        filter: Document,
    ) -> Result<(), Problem> {
        let mut entries = Vec::new();
        self.timeline.scan(&levels, filter, |entry| {
            entries.push(entry);
            Ok(RowAction::Take)
        })?;
        self.record_once(&entries)
    }

    /// Leaves the late rows at these levels to the next run.
    pub(super) fn postpone_levels(&mut self, levels: Levels) {
        let (first, last) = self.progress.postponed.unwrap_or((Level::MAX, Level::MIN));
        self.progress.postponed = Some((first.min(*levels.start()), last.max(*levels.end())));
        self.needs_commit = true;
    }

    /// Whether late rows may be waiting for the next run.
    pub(super) fn has_more(&self) -> bool {
        self.has_more || self.progress.postponed.is_some()
    }

    /// Whether the run should commit even if it has handed nothing over.
    pub(super) fn wants_commit(&self) -> bool {
        let is_old = self.now.abs_diff(self.progress.committed_at) >= IDLE_COMMIT;
        self.needs_commit || self.is_rebuilt || self.token.is_some() && is_old
    }

    /// Adds the look-back's progress to a checkpoint that is about to be committed.
    pub(super) fn save(
        &mut self,
        checkpoint: Checkpoint,
        has_backlog: bool,
    ) -> Result<Checkpoint, Problem> {
        if std::mem::take(&mut self.may_prune) {
            // Postponed rows are still to be compared with their part of the history.
            let postponed = self.progress.postponed.map_or(Level::MAX, |(first, _)| first);
            self.progress.history.prune_below(self.cutoff()?.min(postponed))?;
        } else if self.progress.history.rows > MAX_ROWS {
            let oldest = self.progress.history.level_of_last(MAX_ROWS)?;
            self.progress.history.prune_below(oldest)?;
        }
        (self.progress.has_backlog, self.progress.committed_at) = (has_backlog, self.now);
        (self.needs_commit, self.is_rebuilt) = (false, false);
        let bytes = serde_json::to_vec(&self.progress).map_err(|_| unreadable())?;
        let stored = doc! { "progress": Binary { subtype: BinarySubtype::Generic, bytes }, "token": self.token.clone() };
        let mut state = RawDocumentBuf::from_bytes(checkpoint.state)?;
        state.append(cstr!("remembered"), self.progress.history.rows as i64);
        state.append(cstr!("look_back"), binary(&stored.to_vec()?));
        Ok(Checkpoint { state: state.into_bytes(), ..checkpoint })
    }

    /// A row below this level is later than `look_back`.
    fn cutoff(&self) -> Result<Level, Problem> {
        let by_count = self.progress.history.level_of_last(self.max_rows)?;
        Ok(by_count.max(self.oldest_level_to_record(self.newest)))
    }
}

impl Progress {
    /// A job that has run before has handed over rows below `start` without recording them.
    fn begin(start: Level, has_run: bool, now: i64) -> Self {
        if has_run {
            // The keyed state may be stale, if a version without look-back has run meanwhile.
            state::clear();
        }
        let history = History::starting_at(start);
        let origin = if has_run { Level::MIN } else { start };
        let pace = Pace { at: now, ..Pace::default() };
        Self { history, origin, pace, committed_at: now, ..Self::default() }
    }
}

fn decode(stored: raw::Value) -> Option<(Progress, Option<Document>)> {
    let stored = Document::from_reader(stored.bytes.get(5..)?).ok()?;
    let progress = serde_json::from_slice(stored.get_binary_generic("progress").ok()?).ok()?;
    Some((progress, stored.get_document("token").ok().cloned()))
}
