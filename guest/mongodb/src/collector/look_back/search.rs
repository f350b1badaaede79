//! Finds the rows behind a watermark's position that were never handed over.

use std::collections::BTreeMap;
use std::time::Instant;

use eclusa_sdk::bson::{Bson, RawDocument, doc, rawdoc};
use eclusa_sdk::{Missed, Problem, problem};
use xxhash_rust::xxh3::xxh3_64;

use super::history::{Range, Row};
use super::pace::{Circumstances, Sweep};
use super::timeline::{Levels, Visited};
use super::{Behind, Late, LookBack, STEP};
use crate::collector::all_of;
use crate::collector::entry::Entry;
use crate::collector::output::Choice;
use crate::collector::stamp::Level;

/// The most late rows in one search, so that a query can name them all.
const MOST_LATE: usize = 10_000;

/// The most bytes of their `_id`s.
const ID_BYTES: usize = 2 << 20;

/// With this many documents set aside, no more that are too late are looked for until an operator has
/// dealt with those. A job stops at twice as many.
const MOST_TOO_LATE: u32 = 10_000;

/// Fewer writes than this are not worth asking for, since each answer may take a long scan.
const LEAST_WRITES: u32 = 1000;

/// The rows of the history that are read at a time, where the rows to look up may be few.
const SHORT_STEP: usize = 2048;

struct Search<'s, 'a> {
    look_back: &'s mut LookBack<'a>,
    behind: &'s Behind,
    /// The rows that may still be taken.
    room: usize,
    /// Those that may still be set aside as too late.
    room_aside: u32,
    /// By level and group.
    found: BTreeMap<(Level, u64), Late>,
}

/// The rows of one stamp and one `_id`, each with its document's key.
type Twins = Vec<Keyed>;

type Keyed = (Entry, Option<Vec<u8>>);

impl LookBack<'_> {
    /// Gives about `most` late rows, the oldest first. Call it before the run's other queries, so that
    /// whatever is written after those is told of in the next run.
    pub(in crate::collector) fn search(
        &mut self,
        behind: &Behind,
        most: u64,
    ) -> Result<Vec<Late>, Problem> {
        self.newest = behind.newest;
        let room = most.min(MOST_LATE as u64) as usize;
        let room_aside = MOST_TOO_LATE.saturating_sub(self.timeline.session.run.set_aside_count());
        let mut search =
            Search { look_back: self, behind, room, room_aside, found: BTreeMap::new() };
        search.note_filter()?;
        let missed = search.follow_writes()?;
        search.take_postponed()?;
        search.sweep(missed)?;
        Ok(search.found.into_values().collect())
    }
}

impl Search<'_, '_> {
    /// Another filter may match old rows, and no write tells of that.
    fn note_filter(&mut self) -> Result<(), Problem> {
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
        if self.room_aside < LEAST_WRITES {
            progress.pace.is_owed = true;
            return Ok(Missed::Possible);
        }
        let mut query = doc! { "limit": self.room_aside as i32 };
        query.extend(token.clone().map(|token| ("after".into(), token.into())));
        if let Some((field, until)) = timeline.upper_bound(self.behind.last)? {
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
        look_back.may_forget = !writes.has_more;
        look_back.is_worth_a_commit |= !(writes.inserted.is_empty() && writes.changed.is_empty());

        let (origin, start) = (look_back.progress.origin, look_back.progress.history.start);
        // An inserted document was never handed over unless the history has it. Of a changed one, that
        // is known only where the history is whole.
        self.examine(writes.inserted, origin..=self.behind.last)?;
        self.examine(writes.changed, origin.max(start)..=self.behind.last)?;
        Ok(writes.missed)
    }

    /// Goes on with the late rows that an earlier run had no room for.
    fn take_postponed(&mut self) -> Result<(), Problem> {
        while self.room > 0
            && let Some((first, last)) = self.look_back.progress.postponed.take()
        {
            let reached = self.step(first..=last, SHORT_STEP.max(self.room))?;
            if reached < last {
                self.look_back.postpone_levels(reached + 1..=last);
            }
            self.look_back.is_worth_a_commit = true;
        }
        Ok(())
    }

    fn sweep(&mut self, missed: Missed) -> Result<(), Problem> {
        let look_back = &mut *self.look_back;
        let circumstances = Circumstances {
            now: look_back.now,
            rows: look_back.progress.history.rows,
            hears_all: missed == Missed::None,
            is_one_off: look_back.timeline.session.run.is_one_off(),
            has_backlog: look_back.progress.has_backlog || look_back.progress.postponed.is_some(),
            is_metered: look_back.is_metered,
        };
        let start = look_back.progress.history.start.max(look_back.progress.origin);
        let pace = &mut look_back.progress.pace;
        let Some(sweep) = pace.due(&circumstances).filter(|_| !look_back.is_new) else {
            return Ok(());
        };
        let mut next = pace.next.take().filter(|_| matches!(sweep, Sweep::Part(_)));
        pace.is_owed &= next.is_some();
        next = next.max(Some(start));

        let started = Instant::now();
        while let Some(first) = next {
            let reached = self.step(first..=Level::MAX, STEP)?;
            next = (reached < self.behind.last).then(|| reached + 1);
            if matches!(sweep, Sweep::Part(share) if started.elapsed() >= share) {
                break;
            }
        }
        let pace = &mut self.look_back.progress.pace;
        (pace.next, pace.at, pace.ms) =
            (next, circumstances.now, started.elapsed().as_millis() as u64);
        self.look_back.is_worth_a_commit |= sweep != Sweep::Trivial || !pace.is_quick();
        Ok(())
    }

    /// Compares the source with about `count` rows of the history, from the first of these levels on.
    /// Gives the last level that it has reached.
    fn step(&mut self, levels: Levels, count: usize) -> Result<Level, Problem> {
        let known = self.look_back.progress.history.range(*levels.start(), count)?;
        let reached = known.last.min(*levels.end());
        let levels = *levels.start()..=reached.min(self.behind.last);
        let mut are_met = vec![false; known.len()];
        let mut suspects = Vec::new();
        let mut bytes = 0;
        let mut is_cut_short = false;
        let horizon = self.look_back.horizon()?;
        let mut room_aside = self.room_aside;
        let mut has_left_some = false;
        self.look_back.timeline.scan(&levels, self.behind.filter.clone(), |entry| {
            let Some(row) = Row::of(&entry) else { return Ok(Choice::Skip) };
            match known.matches(row).find(|index| !are_met[*index]) {
                Some(index) => are_met[index] = true,
                None if self.found.contains_key(&(row.level, row.group)) => {}
                None if row.level < horizon && room_aside == 0 => has_left_some = true,
                None if suspects.len() >= self.room || bytes > ID_BYTES => is_cut_short = true,
                None => {
                    room_aside -= u32::from(row.level < horizon);
                    bytes += entry.id.size();
                    suspects.push((row.level, entry.id.value()?));
                }
            }
            Ok(if is_cut_short { Choice::Stop } else { Choice::Take })
        })?;
        // A later sweep must still find the rows that had no room to be set aside.
        self.look_back.progress.pace.is_owed |= has_left_some;
        self.look_back.may_forget &= !has_left_some;
        if is_cut_short {
            self.look_back.postpone_levels(levels);
        }
        let all = || suspects.iter().map(|(level, _)| *level);
        if let Some((first, last)) = all().min().zip(all().max()) {
            self.examine(suspects.into_iter().map(|(_, id)| id).collect(), first..=last)?;
        }
        if is_cut_short {
            self.room = 0;
        }
        Ok(reached)
    }

    /// Takes the rows with these `_id`s, at these levels, that the history lacks.
    fn examine(&mut self, ids: Vec<Bson>, levels: Levels) -> Result<(), Problem> {
        if ids.is_empty() || levels.is_empty() {
            return Ok(());
        }
        let mut known = None::<Range>;
        let mut horizon = None;
        let mut too_late = Vec::new();
        for ((level, group), twins) in self.read(ids, &levels)? {
            let look_back = &mut *self.look_back;
            let range = match known.take().filter(|range| level <= range.last) {
                Some(range) => range,
                None => look_back.progress.history.range(level, SHORT_STEP)?,
            };
            let tags = known.insert(range).tags(group);
            let are_new =
                look_back.timeline.identity.sift(&tags, twins.iter().map(|(entry, _)| entry.tag));
            let count = are_new.iter().filter(|is_new| **is_new).count();
            if count == 0 || self.found.contains_key(&(level, group)) {
                continue;
            }
            let horizon = match horizon {
                Some(known) => known,
                None => *horizon.insert(look_back.horizon()?),
            };
            if level < horizon {
                let new = twins.into_iter().zip(are_new).filter(|(_, is_new)| *is_new);
                too_late.extend(new.map(|(row, _)| (level, row)));
            } else if self.room == 0 && level >= look_back.progress.history.start {
                look_back.postpone_levels(level..=level);
            } else {
                // No sweep would find one below the history's start again, so it passes the limit.
                self.room = self.room.saturating_sub(count);
                let rows = twins.into_iter().map(|(entry, _)| entry).zip(are_new).collect();
                self.found.insert((level, group), Late { level, rows });
            }
        }
        self.set_aside(too_late)
    }

    /// By level and group.
    fn read(
        &self,
        ids: Vec<Bson>,
        levels: &Levels,
    ) -> Result<BTreeMap<(Level, u64), Twins>, Problem> {
        let timeline = &self.look_back.timeline;
        let mut groups = BTreeMap::<_, Twins>::new();
        let filter = all_of([doc! { "_id": { "$in": ids } }, self.behind.filter.clone()]);
        timeline.examine(levels, filter, |Visited { row, rows, entry }| {
            let key = rows.key(row.as_bytes());
            match entry {
                Ok(entry) => {
                    if let Some(own) = Row::of(&entry) {
                        groups.entry((own.level, own.group)).or_default().push((entry, key));
                    }
                }
                Err(problem) => {
                    let key = key.ok_or_else(|| problem.clone())?;
                    timeline.session.run.set_aside(
                        RawDocument::from_bytes(&key)?,
                        &rawdoc! {},
                        problem,
                    );
                }
            }
            Ok(Choice::Take)
        })?;
        Ok(groups)
    }

    /// Names rows that are later than `look_back`, and records them so that no sweep names them again.
    fn set_aside(&mut self, rows: Vec<(Level, Keyed)>) -> Result<(), Problem> {
        self.room_aside = self.room_aside.saturating_sub(rows.len() as u32);
        let look_back = &mut *self.look_back;
        for (level, (entry, key)) in &rows {
            let problem = problem!("document_too_late", value = entry.stamp.to_string());
            let key = RawDocument::from_bytes(key.as_ref().unwrap_or(&entry.id.0))?;
            let note = rawdoc! { "late": (*level).clamp(i64::MIN.into(), i64::MAX.into()) as i64 };
            look_back.timeline.session.run.set_aside(
                key,
                &note,
                problem.at("look_back").intended(),
            );
        }
        look_back.is_worth_a_commit |= !rows.is_empty();
        let start = look_back.progress.history.start;
        look_back
            .record(rows.iter().filter(|(level, _)| *level >= start).map(|(_, (entry, _))| entry))
    }
}
