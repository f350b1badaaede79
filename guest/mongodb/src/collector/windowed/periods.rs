//! Windows with fixed bounds, such as hours or shifts. A period is always emitted whole: once when
//! it has ended, and again whenever a late row arrives for it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use eclusa_bson::raw;
use eclusa_sdk::bson::raw::cstr;
use eclusa_sdk::bson::{Document, RawDocumentBuf, doc};
use eclusa_sdk::{Checkpoint, Problem, date, problem};
use xxhash_rust::xxh3::xxh3_64;

use super::{Span, WindowRunner, membership, reached};
use crate::collector::entry::Entry;
use crate::collector::look_back::{LookBack, PassedRange, Timeline};
use crate::collector::output::{self, RowAction};
use crate::collector::query::Query;
use crate::collector::settings::Settings;
use crate::collector::stamp::{Level, Stamp};

/// The most periods in one run. `limit` is not enough, since a period may have rows but no result.
const MAX_PERIODS: u64 = 1000;

pub(in crate::collector) struct Periods {
    length: String,
    zone: String,
    /// Whether the period that has not ended is also emitted.
    emits_open: bool,
}

/// One run of a job with periods.
struct PeriodRun<'w, 'a> {
    periods: &'w Periods,
    runner: &'w WindowRunner<'a>,
    timeline: Timeline<'a>,
    look_back: Option<LookBack<'a>>,
    /// The start of the first period that has not been emitted as ended.
    next: i64,
    /// A digest of the results that were last emitted for the periods from `next` on.
    open: i64,
    results: u64,
    emitted_periods: u64,
}

impl Periods {
    pub(in crate::collector) fn read(
        settings: &Settings,
        zone: &str,
    ) -> Result<Option<Self>, Problem> {
        let emits_open = settings.open_period;
        let length = match &settings.period {
            Some(length) => length,
            None if emits_open => {
                return Err(problem!("config_invalid-open_period").at("open_period"));
            }
            None => return Ok(None),
        };
        let periods = Self { length: length.into(), zone: zone.into(), emits_open };
        periods.at(SAMPLE_INSTANT).map_err(|problem| problem.at("period"))?;
        Ok(Some(periods))
    }

    /// The starts of a few consecutive periods.
    pub(in crate::collector) fn sample_starts(&self) -> impl Iterator<Item = i64> {
        let all = std::iter::successors(self.at(SAMPLE_INSTANT).ok(), |last| self.at(last.to).ok());
        all.map(|period| period.from).take(8)
    }

    /// The period that holds an instant. A period includes its start and excludes its end.
    fn at(&self, instant: i64) -> Result<Span, Problem> {
        date::period(&self.length, &self.zone, instant)
            .map(|range| Span { from: range.start, to: range.end })
    }

    /// Emits the periods within `span` that are due, and counts the results.
    pub(super) fn emit(&self, runner: &WindowRunner, span: Span) -> Result<u64, Problem> {
        // A checkpoint holds the last instant that is done. A start is the first instant to do.
        let next = if runner.stored.is_some() { span.from + 1 } else { span.from };
        let next = if next == 0 { 0 } else { self.at(next)?.from };
        let open = runner.stored.as_ref().and_then(|stored| raw::field(&stored.state, "open"));
        let timeline = runner.timeline()?;
        let mut run = PeriodRun {
            periods: self,
            runner,
            timeline: timeline.ok_or_else(|| problem!("config_invalid-period_watermark"))?,
            look_back: runner.look_back(next.into())?,
            next,
            open: open.and_then(|open| open.bytes.try_into().ok()).map_or(0, i64::from_le_bytes),
            results: 0,
            emitted_periods: 0,
        };
        run.recall()?;
        run.emit_corrections()?;
        let is_done = run.emit_ended(self.at(span.to)?.from)?;
        if is_done && self.emits_open {
            run.emit_open()?;
        }
        if !is_done || run.look_back.as_ref().is_some_and(LookBack::has_more) {
            runner.session.run.more();
        }
        Ok(run.results)
    }
}

/// An arbitrary instant for validating a period's length: 1 March 2026.
const SAMPLE_INSTANT: i64 = 1_772_323_200_000;

impl PeriodRun<'_, '_> {
    /// A result that was set aside is emitted again alone. For a row that was too late, its whole
    /// period is emitted again.
    fn recall(&mut self) -> Result<(), Problem> {
        let recalled = self.runner.session.run.recalled()?;
        if recalled.is_empty() {
            return Ok(());
        }
        let mut starts = BTreeSet::new();
        for level in recalled.iter().filter_map(|document| document.note.get_i64("late").ok()) {
            starts.insert(self.periods.at(level)?.from);
        }
        starts.into_iter().try_for_each(|start| self.emit_period(self.periods.at(start)?))?;
        self.runner.recall_results(recalled)?;
        self.commit(false)
    }

    /// Emits again the periods that have gained a row.
    fn emit_corrections(&mut self) -> Result<(), Problem> {
        let Some(look_back) = &mut self.look_back else { return Ok(()) };
        let last = Level::from(self.next) - 1;
        let mut changed = BTreeMap::<_, Vec<Entry>>::new();
        let mut period = Span { from: 0, to: 0 };
        let passed = PassedRange { last, filter: Document::new(), newest: last };
        for late in look_back.search(&passed, u64::MAX)? {
            if !(period.from..period.to).contains(&(late.level as i64)) {
                period = self.periods.at(late.level as i64)?;
            }
            let entries = late.late_entries().cloned();
            changed.entry((period.from, period.to)).or_default().extend(entries);
        }
        if changed.is_empty() && !look_back.wants_commit() {
            return Ok(());
        }
        look_back.record(changed.values().flatten())?;
        changed.into_keys().try_for_each(|(from, to)| self.emit_period(Span { from, to }))?;
        self.commit(false)
    }

    /// Emits each period before `end` that has rows. Returns false if some are left for the next
    /// run.
    fn emit_ended(&mut self, end: i64) -> Result<bool, Problem> {
        while self.next < end {
            if self.results >= self.runner.session.collector.limit()
                || self.emitted_periods >= MAX_PERIODS
            {
                return Ok(false);
            }
            let Some(period) = self.first_with_rows(self.next..end)? else {
                self.next = end;
                return self.commit(false).map(|()| true);
            };
            // A row that is stored between recording and emitting is in the results but not in the
            // history. The period is then emitted again later, which is harmless.
            if let Some(look_back) = &mut self.look_back {
                let levels = period.from.into()..=Level::from(period.to) - 1;
                membership::record(look_back, &Document::new(), levels, Level::from(end) - 1)?;
            }
            self.emit_period(period)?;
            (self.next, self.open) = (period.to, 0);
            self.commit(self.next < end)?;
        }
        Ok(true)
    }

    /// Emits the periods that have begun and not ended, if their results have changed since last
    /// time.
    fn emit_open(&mut self) -> Result<(), Problem> {
        let session = self.runner.session;
        let end = self.periods.at(self.runner.server.now.timestamp_millis())?.to;
        let mut open = Vec::new();
        let mut digest = 0_i64;
        let mut next = self.next;
        while let Some(period) = self.first_with_rows(next..end)? {
            let (query, _) = self.runner.prepare(period)?;
            output::visit(&session.open(&query, Some(session.collector.limit() + 1))?, |row| {
                digest = digest.wrapping_add(xxh3_64(row.as_bytes()) as i64);
                Ok(RowAction::Take)
            })?;
            open.push(period);
            next = period.to;
        }
        if digest == self.open {
            return Ok(());
        }
        self.open = digest;
        open.into_iter().try_for_each(|period| self.emit_period(period))?;
        self.commit(false)
    }

    fn first_with_rows(&self, instants: Range<i64>) -> Result<Option<Span>, Problem> {
        let Some((condition, _)) = self.runner.conditions.first().filter(|_| !instants.is_empty())
        else {
            return Ok(None);
        };
        let filter =
            self.timeline.filter(&(instants.start.into()..=Level::from(instants.end) - 1))?;
        let by_stamp = doc! { &condition.field: 1 };
        let query = Query::find(filter, by_stamp.clone(), by_stamp);
        let mut first = None;
        output::visit(&self.runner.session.open(&query, Some(1))?, |row| {
            let stamp = raw::get(row.as_bytes(), &condition.field).and_then(Stamp::read);
            let level = stamp.and_then(|stamp| stamp.level());
            // A row without a single level, such as a row with an array of dates, may be in any
            // period.
            first = Some(level.map_or(instants.start, |level| {
                (level as i64).clamp(instants.start, instants.end - 1)
            }));
            Ok(RowAction::Stop)
        })?;
        first.map(|instant| self.periods.at(instant)).transpose()
    }

    fn emit_period(&mut self, period: Span) -> Result<(), Problem> {
        let (query, output) = self.runner.prepare(period)?;
        output.set_late(period.to <= self.next);
        self.results += self.runner.emit_results(query, &output)?;
        output.set_late(false);
        self.emitted_periods += 1;
        Ok(())
    }

    fn commit(&mut self, has_backlog: bool) -> Result<(), Problem> {
        let Checkpoint { format, state } =
            reached(self.next - 1).checkpoint(self.look_back.as_mut(), has_backlog)?;
        let mut state = RawDocumentBuf::from_bytes(state)?;
        if self.open != 0 {
            state.append(cstr!("open"), self.open);
        }
        let (_, output) = self.runner.session.prepare()?;
        output.commit(Some(Checkpoint { format, state: state.into_bytes() }))
    }
}
