//! Finds the rows behind a watermark's position that were never handed over.

use std::collections::BTreeMap;
use std::time::Instant;

use eclusa_sdk::bson::{Bson, RawDocument, doc, rawdoc};
use eclusa_sdk::{Missed, Problem, problem};
use xxhash_rust::xxh3::xxh3_64;

use super::history::{Range, Row};
use super::pace::{RunConditions, Sweep};
use super::timeline::{Levels, Visited};
use super::{LateGroup, LookBack, PassedRange, STEP};
use crate::collector::all_of;
use crate::collector::entry::Entry;
use crate::collector::output::RowAction;
use crate::collector::stamp::Level;

/// The most late rows in one search, so that one query can list all their `_id`s.
const MAX_LATE: usize = 10_000;

/// The most bytes of their `_id`s.
const ID_BYTES: usize = 2 << 20;

/// Once this many documents are set aside, the search for documents that are too late pauses until
/// an operator has handled them. The host stops a job at twice this number.
const MAX_TOO_LATE: u32 = 10_000;

/// The smallest number of writes worth requesting, since each request may take a long scan.
const MIN_WRITES: u32 = 1000;

/// How many rows of the history are read at a time when there may be few rows to look up.
const SHORT_STEP: usize = 2048;

struct Search<'s, 'a> {
    look_back: &'s mut LookBack<'a>,
    passed: &'s PassedRange,
    /// How many more late rows may be taken.
    quota: usize,
    /// How many more rows may be set aside as too late.
    set_aside_quota: u32,
    found: Groups<LateGroup>,
}

/// By level and group.
type Groups<T> = BTreeMap<(Level, u64), T>;

/// The rows of one stamp and one `_id`, each with its document's key.
type Twins = Vec<Keyed>;

type Keyed = (Entry, Option<Vec<u8>>);

impl LookBack<'_> {
    /// Returns up to about `max_rows` late rows, oldest first. Call this before the run's other
    /// queries, so that the next run learns of every write that follows those queries.
    pub(in crate::collector) fn search(
        &mut self,
        passed: &PassedRange,
        max_rows: u64,
    ) -> Result<Vec<LateGroup>, Problem> {
        self.newest = passed.newest;
        let quota = max_rows.min(MAX_LATE as u64) as usize;
        let set_aside_quota =
            MAX_TOO_LATE.saturating_sub(self.timeline.session.run.set_aside_count());
        let mut search =
            Search { look_back: self, passed, quota, set_aside_quota, found: BTreeMap::new() };
        search.detect_filter_change()?;
        let missed = search.follow_writes()?;
        search.take_postponed()?;
        search.sweep(missed)?;
        Ok(search.found.into_values().collect())
    }
}

impl Search<'_, '_> {
    /// Schedules a sweep if the filter has changed or uses `$$NOW`. Old rows may then start to
    /// match without any write.
    fn detect_filter_change(&mut self) -> Result<(), Problem> {
        let LookBack { timeline, progress, .. } = &mut *self.look_back;
        let filter = timeline.filter(&(0..=0))?.to_vec()?;
        let has_clock = filter.windows(5).any(|bytes| bytes == b"$$NOW");
        let digest = xxh3_64(&filter);
        let former = progress.filter.replace(digest);
        progress.pace.is_owed |= has_clock || former.is_some_and(|former| former != digest);
        Ok(())
    }

    /// Looks at the documents that the server says were written since the last run.
    fn follow_writes(&mut self) -> Result<Missed, Problem> {
        let LookBack { timeline, token, progress, .. } = &mut *self.look_back;
        let session = timeline.session;
        if self.set_aside_quota < MIN_WRITES {
            progress.pace.is_owed = true;
            return Ok(Missed::Possible);
        }
        let mut query = doc! { "limit": self.set_aside_quota as i32 };
        query.extend(token.clone().map(|token| ("after".into(), token.into())));
        if let Some((field, until)) = timeline.upper_bound(self.passed.last)? {
            query.extend(doc! { "field": field, "until": until });
        }
        let writes = session.reader.recent_writes(session.collection(), &query)?;
        if writes.is_lost && !self.look_back.is_rebuilt {
            session.run.warn(problem!("look_back_limited-gap").at("look_back"));
        }
        let look_back = &mut *self.look_back;
        look_back.token = writes.token;
        look_back.progress.pace.is_owed |= writes.missed == Missed::Possible && !look_back.is_new;
        look_back.has_more |= writes.has_more;
        look_back.may_prune = !writes.has_more;
        look_back.needs_commit |= !(writes.inserted.is_empty() && writes.changed.is_empty());

        let (origin, start) = (look_back.progress.origin, look_back.progress.history.start);
        // An inserted document that is not in the history was never handed over. For a changed
        // document, that is certain only at the levels where the history is complete.
        self.examine(writes.inserted, origin..=self.passed.last)?;
        self.examine(writes.changed, origin.max(start)..=self.passed.last)?;
        Ok(writes.missed)
    }

    /// Takes the late rows that did not fit into an earlier run.
    fn take_postponed(&mut self) -> Result<(), Problem> {
        while self.quota > 0
            && let Some((first, last)) = self.look_back.progress.postponed.take()
        {
            let reached = self.step(first..=last, SHORT_STEP.max(self.quota))?;
            if reached < last {
                self.look_back.postpone_levels(reached + 1..=last);
            }
            self.look_back.needs_commit = true;
        }
        Ok(())
    }

    fn sweep(&mut self, missed: Missed) -> Result<(), Problem> {
        let look_back = &mut *self.look_back;
        let conditions = RunConditions {
            now: look_back.now,
            rows: look_back.progress.history.rows,
            sees_all_writes: missed == Missed::None,
            is_one_off: look_back.timeline.session.run.is_one_off(),
            has_backlog: look_back.progress.has_backlog || look_back.progress.postponed.is_some(),
            is_metered: look_back.is_metered,
        };
        let start = look_back.progress.history.start.max(look_back.progress.origin);
        let pace = &mut look_back.progress.pace;
        let Some(sweep) = pace.due(&conditions).filter(|_| !look_back.is_new) else {
            return Ok(());
        };
        let mut next = pace.next.take().filter(|_| matches!(sweep, Sweep::Partial(_)));
        pace.is_owed &= next.is_some();
        next = next.max(Some(start));

        let started = Instant::now();
        while let Some(first) = next {
            let reached = self.step(first..=Level::MAX, STEP)?;
            next = (reached < self.passed.last).then(|| reached + 1);
            if matches!(sweep, Sweep::Partial(time_slice) if started.elapsed() >= time_slice) {
                break;
            }
        }
        let pace = &mut self.look_back.progress.pace;
        (pace.next, pace.at, pace.ms) =
            (next, conditions.now, started.elapsed().as_millis() as u64);
        self.look_back.needs_commit |= sweep != Sweep::Trivial || !pace.is_quick();
        Ok(())
    }

    /// Compares the source with about `count` rows of the history, starting at the first of
    /// `levels`. Returns the last level that was compared.
    fn step(&mut self, levels: Levels, count: usize) -> Result<Level, Problem> {
        let known = self.look_back.progress.history.range(*levels.start(), count)?;
        let reached = known.last.min(*levels.end());
        let levels = *levels.start()..=reached.min(self.passed.last);
        let mut matched = vec![false; known.len()];
        let mut candidates = Vec::new();
        let mut bytes = 0;
        let mut is_cut_short = false;
        let cutoff = self.look_back.cutoff()?;
        let mut set_aside_quota = self.set_aside_quota;
        let mut has_skipped = false;
        self.look_back.timeline.scan(&levels, self.passed.filter.clone(), |entry| {
            let Some(row) = Row::of(&entry) else { return Ok(RowAction::Skip) };
            match known.matches(row).find(|index| !matched[*index]) {
                Some(index) => matched[index] = true,
                None if self.found.contains_key(&(row.level, row.group)) => {}
                None if row.level < cutoff && set_aside_quota == 0 => has_skipped = true,
                None if candidates.len() >= self.quota || bytes > ID_BYTES => is_cut_short = true,
                None => {
                    set_aside_quota -= u32::from(row.level < cutoff);
                    bytes += entry.id.size();
                    candidates.push((row.level, entry.id.value()?));
                }
            }
            Ok(if is_cut_short { RowAction::Stop } else { RowAction::Take })
        })?;
        // A later sweep must still find the rows that exceeded the set-aside quota.
        self.look_back.progress.pace.is_owed |= has_skipped;
        self.look_back.may_prune &= !has_skipped;
        if is_cut_short {
            self.look_back.postpone_levels(levels);
        }
        let all = || candidates.iter().map(|(level, _)| *level);
        if let Some((first, last)) = all().min().zip(all().max()) {
            self.examine(candidates.into_iter().map(|(_, id)| id).collect(), first..=last)?;
        }
        if is_cut_short {
            self.quota = 0;
        }
        Ok(reached)
    }

    /// Takes the rows that have these `_id`s and levels, and that are not in the history.
    fn examine(&mut self, ids: Vec<Bson>, levels: Levels) -> Result<(), Problem> {
        if ids.is_empty() || levels.is_empty() {
            return Ok(());
        }
        let mut known = None::<Range>;
        let mut cutoff = None;
        let mut too_late = Vec::new();
        for ((level, group), twins) in self.read(ids, &levels)? {
            let look_back = &mut *self.look_back;
            let range = match known.take().filter(|range| level <= range.last) {
                Some(range) => range,
                None => look_back.progress.history.range(level, SHORT_STEP)?,
            };
            let tags = known.insert(range).tags(group);
            let identity = &look_back.timeline.identity;
            let are_new = identity.find_new(&tags, twins.iter().map(|(entry, _)| entry.tag));
            let count = are_new.iter().filter(|is_new| **is_new).count();
            if count == 0 || self.found.contains_key(&(level, group)) {
                continue;
            }
            let cutoff = match cutoff {
                Some(known) => known,
                None => *cutoff.insert(look_back.cutoff()?),
            };
            if level < cutoff {
                let new = twins.into_iter().zip(are_new).filter(|(_, is_new)| *is_new);
                too_late.extend(new.map(|(row, _)| (level, row)));
            } else if self.quota == 0 && level >= look_back.progress.history.start {
                look_back.postpone_levels(level..=level);
            } else {
                // No sweep would find a row below the history's start again, so such a row may
                // exceed the quota.
                self.quota = self.quota.saturating_sub(count);
                let rows = twins.into_iter().map(|(entry, _)| entry).zip(are_new).collect();
                self.found.insert((level, group), LateGroup { level, rows });
            }
        }
        self.set_aside(too_late)
    }

    fn read(&self, ids: Vec<Bson>, levels: &Levels) -> Result<Groups<Twins>, Problem> {
        let timeline = &self.look_back.timeline;
        let mut groups = BTreeMap::<_, Twins>::new();
        let filter = all_of([doc! { "_id": { "$in": ids } }, self.passed.filter.clone()]);
        timeline.examine(levels, filter, |Visited { row, rows, entry }| {
            let key = rows.key(row.as_bytes());
            match entry {
                Ok(entry) => {
                    if let Some(Row { level, group, .. }) = Row::of(&entry) {
                        groups.entry((level, group)).or_default().push((entry, key));
                    }
                }
                Err(problem) => {
                    let key = key.ok_or_else(|| problem.clone())?;
                    let key = RawDocument::from_bytes(&key)?;
                    timeline.session.run.set_aside(key, &rawdoc! {}, problem);
                }
            }
            Ok(RowAction::Take)
        })?;
        Ok(groups)
    }

    /// Sets aside rows that are later than `look_back`, and records them so that no sweep reports
    /// them again.
    fn set_aside(&mut self, rows: Vec<(Level, Keyed)>) -> Result<(), Problem> {
        self.set_aside_quota = self.set_aside_quota.saturating_sub(rows.len() as u32);
        let look_back = &mut *self.look_back;
        let run = look_back.timeline.session.run;
        for (level, (entry, key)) in &rows {
            let problem = problem!("document_too_late", value = entry.stamp.to_string());
            let key = RawDocument::from_bytes(key.as_ref().unwrap_or(&entry.id.0))?;
            let note = rawdoc! { "late": (*level).clamp(i64::MIN.into(), i64::MAX.into()) as i64 };
            run.set_aside(key, &note, problem.at("look_back").intended());
        }
        look_back.needs_commit |= !rows.is_empty();
        let start = look_back.progress.history.start;
        look_back
            .record(rows.iter().filter(|(level, _)| *level >= start).map(|(_, (entry, _))| entry))
    }
}
