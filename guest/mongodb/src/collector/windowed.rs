//! A job whose watermark is a time. Each run reads all rows from the previous run's `{{now}}` to
//! its own, so a sum or an average is never taken over part of a window.
//!
//! A late row is [included](self::membership) in the next window. With `period`, the windows have
//! fixed bounds instead, and [a period that gains a row](self::periods) is emitted again.

mod membership;
mod periods;

use eclusa_sdk::bson::{Document, RawDocument, RawDocumentBuf, doc, rawdoc};
use eclusa_sdk::{Checkpoint, Problem, Recalled, ServerInfo, date, problem};
pub(super) use periods::Periods;

use self::membership::{IdListing, Membership};
use super::entry::Identity;
use super::look_back::{LateGroup, LookBack, PassedRange, StampSource, Timeline};
use super::output::{MessageBuffer, Output, RowAction, RowKind};
use super::position::{self, Position};
use super::query::Query;
use super::sample::DateSample;
use super::session::Session;
use super::stamp::{Kind, Level, Stamp};
use super::watermark::{Condition, NOW, PERIOD, TimeSource, WATERMARK, Window};
use super::{diagnose, recall};

/// From one instant up to another, in milliseconds.
#[derive(Clone, Copy)]
struct Span {
    from: i64,
    to: i64,
}

struct WindowRunner<'a> {
    session: &'a Session<'a>,
    window: &'a Window,
    /// Each condition, with the date format of its field.
    conditions: Vec<(&'a Condition, DateSample)>,
    key: Vec<String>,
    server: ServerInfo,
    stored: Option<Checkpoint>,
}

pub(super) fn collect<'a>(mut session: Session<'a>, window: &'a Window) -> Result<(), Problem> {
    let (position, stored) = session.position()?.unzip();
    let from = match position.as_ref().map(|position| &position.floor) {
        Some(Stamp::Date(millis)) => *millis,
        Some(floor) if floor.kind() == Kind::Number => return Err(position::unreadable()),
        Some(floor) => floor.level().ok_or_else(position::unreadable)? as i64,
        None => session.start_time()?.unwrap_or(0),
    };
    if position.is_some_and(|position| !position.seen.is_empty()) {
        session.run.warn(problem!("watermark_restarted", from = date::format(from)));
    }
    let server = session.reader.server_info()?;
    let end = session.set_clock(server.now);

    bind(&mut session, Span { from, to: end });
    let (query, _) = session.prepare()?;
    let date_sample = |condition| Ok((condition, DateSample::read(&session, &query, condition)?));
    let conditions = window.conditions.iter().map(date_sample).collect::<Result<_, Problem>>()?;
    let key = session.key_paths()?;
    let runner = WindowRunner { session: &session, window, conditions, key, server, stored };

    let count = match (runner.last_whole_instant(end), &session.collector.periods) {
        (None, _) => 0,
        (Some(to), None) => runner.emit(Span { from, to: to.max(from) })?,
        (Some(_), Some(periods)) => periods.emit(&runner, Span { from, to: end })?,
    };
    for (condition, _) in runner.conditions.iter().filter(|_| runner.stored.is_none()) {
        diagnose::watermark(&session, condition, count == 0);
    }
    let problem = runner.conditions.iter().find_map(|(_, date_sample)| date_sample.problem());
    problem.map_or(Ok(()), |problem| Err(problem.at(session.collector.query.filter_key())))
}

impl<'a> WindowRunner<'a> {
    /// A window must end on a completed tick of each field's resolution, since more rows may still
    /// be written with the stamp of the current tick. Returns `None` while a text field has no
    /// value that shows its resolution.
    fn last_whole_instant(&self, end: i64) -> Option<i64> {
        let start_of_tick = |tick: i64, offset: i64| end - (end + offset).rem_euclid(tick);
        let mut end = start_of_tick(if self.window.reads_seconds { 1000 } else { 1 }, 0);
        for (condition, date_sample) in &self.conditions {
            end = end.min(match condition.kind {
                Kind::Text => date_sample
                    .reference_date()
                    .map(|model| start_of_tick(model.unit(), model.offset()))?,
                kind if kind.counts_seconds() => start_of_tick(1000, 0),
                _ => end,
            });
        }
        Some(end - 1)
    }

    /// Emits one window, with the rows that came late for earlier ones, and counts its results.
    fn emit(&self, span: Span) -> Result<u64, Problem> {
        let passed = self.last_level(span.from)?;
        let mut look_back = self.look_back(passed + 1)?;
        self.recall(span.from, look_back.as_mut())?;
        let Some(mut look_back) = look_back else {
            let (query, output) = self.prepare(span)?;
            let count = self.emit_results(query, &output)?;
            return output.commit(Some(reached(span.to).encode())).map(|()| count);
        };
        let passed = PassedRange { last: passed, filter: Document::new(), newest: passed };
        let late = look_back.search(&passed, self.session.collector.limit())?;
        let mut emit = |span, listing| self.emit_recorded(span, &mut look_back, &late, listing);
        let (count, is_whole) = match emit(span, IdListing::IfFew)? {
            Ok(count) => (count, true),
            Err(max_listed) => {
                let to = max_listed.clamp(span.from.into(), span.to.into()) as i64;
                let to = self.last_whole_instant(to + 1).filter(|to| *to > span.from);
                let to = to.ok_or_else(busy)?;
                (emit(Span { to, ..span }, IdListing::Always)?.map_err(|_| busy())?, to == span.to)
            }
        };
        if !is_whole || look_back.has_more() {
            self.session.run.more();
        }
        Ok(count)
    }

    /// Emits and commits a window, and counts its results. If the rows changed during the read,
    /// nothing is emitted. The inner `Err` is then the last level of a shorter window, whose query
    /// can list all its `_id`s.
    fn emit_recorded(
        &self,
        span: Span,
        look_back: &mut LookBack,
        late: &[LateGroup],
        listing: IdListing,
    ) -> Result<Result<u64, Level>, Problem> {
        let (query, mut output) = self.prepare(span)?;
        if let Some(oldest) =
            late.first().filter(|_| self.session.collector.query.is_per_document())
        {
            // A result that is set aside must be found again within its window.
            output.note = Span { from: oldest.level as i64 - 1, ..span }.note();
        }
        let levels = self.last_level(span.from)? + 1..=self.last_level(span.to)?;
        let membership =
            Membership::record_window(look_back, &query.filter, levels, late, listing)?;
        let query = self.sorted_by_time(Query { filter: membership.filter.clone(), ..query });
        // Late rows must never push a window over the limit, since the job would then need an
        // operator.
        let limit = self.session.collector.limit()
            + late.iter().flat_map(LateGroup::late_entries).count() as u64;
        output.set_late(!late.is_empty());
        let emitted = self.convert(query, &output, limit, |buffer| {
            match membership.is_unchanged(look_back)? {
                true => buffer.finish().map(Some),
                false if buffer.has_emitted() => Err(busy()),
                false => Ok(None),
            }
        })?;
        let Some(count) = emitted else {
            output.set_late(false);
            return membership.undo(look_back).map(Err);
        };
        look_back.record(late.iter().flat_map(LateGroup::late_entries))?;
        output.commit(Some(look_back.save(reached(span.to).encode(), false)?)).map(|()| Ok(count))
    }

    fn emit_results(&self, query: Query, output: &Output) -> Result<u64, Problem> {
        self.convert(query, output, self.session.collector.limit(), |buffer| buffer.finish())
    }

    /// Reads all results of a query, then calls `finish`. Fails if there are more than
    /// `max_results`.
    fn convert<T>(
        &self,
        mut query: Query,
        output: &Output,
        max_results: u64,
        finish: impl FnOnce(MessageBuffer) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let trace = query.trace(self.key.iter().map(String::as_str));
        let collector = self.session.collector;
        let mut count = 0;
        let cursor = self.session.open(&query, Some(max_results + 1))?;
        finish(output.convert(&cursor, RowKind::Traced(&trace, &self.key), |_| {
            count += 1;
            if count > max_results {
                let limit = collector.limit();
                let job = collector.job.name.as_str();
                return Err(problem!("limit_exceeded-window", limit = limit, job = job).at("limit"));
            }
            Ok(RowAction::Take)
        })?)
    }

    /// Adds a sort by time if the query has none and depends on order, as `$first` and `$last` do.
    /// A query that lists `_id`s would not otherwise read its rows in the order of the time index.
    fn sorted_by_time(&self, mut query: Query) -> Query {
        let template = &self.session.collector.query;
        let depends_on_order =
            template.parts().any(|(_, part)| part.has_key(&["$first", "$last", "$push"]));
        let has_sort = !query.sort.is_empty() || template.stage_names().next() == Some("$sort");
        if let [(condition, _)] = &self.conditions[..]
            && depends_on_order
            && !has_sort
        {
            query.sort = doc! { &condition.field: 1 };
        }
        query
    }

    /// A result that was set aside is recomputed from its original window. Documents that were too
    /// late or were edited get a separate window, unless their time is now after `from`.
    fn recall(&self, from: i64, mut look_back: Option<&mut LookBack>) -> Result<(), Problem> {
        let recalled = self.session.run.recalled()?;
        let (results, documents): (Vec<_>, Vec<_>) =
            recalled.into_iter().partition(|document| Span::of(&document.note).is_some());
        let (query, output) = self.prepare(Span { from: -1, to: from })?;
        output.set_late(!(results.is_empty() && documents.is_empty()));
        self.recall_results(results)?;
        if let Some(filter) = recall::filter(&documents) {
            self.emit_results(query.narrowed(filter.clone()), &output)?;
            // Otherwise the look-back would also find a document whose time was corrected.
            if let Some(look_back) = &mut look_back {
                look_back.record_matching(Level::MIN..=self.last_level(from)?, filter)?;
            }
        }
        if output.is_late.get() {
            output.commit(Some(reached(from).checkpoint(look_back, false)?))?;
        }
        Ok(())
    }

    /// Runs the window of each recalled result again, and emits only the recalled results.
    fn recall_results(&self, mut recalled: Vec<Recalled>) -> Result<(), Problem> {
        recalled.sort_by(|a, b| a.note.as_bytes().cmp(b.note.as_bytes()));
        for recalled in recalled.chunk_by(|a, b| a.note == b.note) {
            let Some(span) = Span::of(&recalled[0].note) else { continue };
            let (mut query, output) = self.prepare(span)?;
            let trace = query.trace(self.key.iter().map(String::as_str));
            let cursor = Some(self.session.open(&query, None)?);
            recall::emit(&output, recalled, cursor, RowKind::Traced(&trace, &self.key), |_| {
                Ok(RowAction::Take)
            })?;
        }
        Ok(())
    }

    fn prepare(&self, span: Span) -> Result<(Query, Output<'a>), Problem> {
        let mut session = self.session.clone();
        bind(&mut session, span);
        let (mut query, output) = session.prepare()?;
        for (condition, date_sample) in &self.conditions {
            let from = bound(span.from, condition, date_sample)?;
            let to = bound(span.to, condition, date_sample)?;
            let bounds = match self.excludes_end(condition) {
                true => doc! { "$gte": &from, "$lt": &to },
                false => doc! { "$gt": &from, "$lte": &to },
            };
            query = query.narrowed(doc! { &condition.field: bounds });
        }
        Ok((query, Output { hold: true, note: span.note(), ..output }))
    }

    /// Whether a window includes its lower bound and excludes its upper bound.
    fn excludes_end(&self, condition: &Condition) -> bool {
        condition.inclusive
            || matches!(condition.kind, Kind::ObjectId | Kind::Timestamp)
            || self.session.collector.periods.is_some()
    }

    /// The last level that the windows up to this instant cover.
    fn last_level(&self, millis: i64) -> Result<Level, Problem> {
        let [(condition, date_sample)] = &self.conditions[..] else { return Ok(millis.into()) };
        let level = bound(millis, condition, date_sample)?.level().unwrap_or(millis.into());
        Ok(level - Level::from(self.excludes_end(condition)))
    }

    /// `None` if the query does not show where a row's time comes from.
    fn timeline(&self) -> Result<Option<Timeline<'a>>, Problem> {
        let stamp_source = match (&self.window.time_source, self.conditions.first()) {
            (TimeSource::Field, Some((condition, date_sample))) => StampSource::Field {
                condition,
                date_sample: date_sample.clone(),
                filter: self.session.prepare()?.0.filter,
            },
            (TimeSource::Expressions(dates), _) => StampSource::Expressions(dates),
            _ => return Ok(None),
        };
        // A result does not show the content of its source rows, so twins are only counted.
        let (identity, content) = (Identity::Id, Document::new());
        let (session, key) = (self.session, self.key.clone());
        Ok(Some(Timeline { session, stamp_source, identity, key, content, ceiling: Level::MAX }))
    }

    /// `next` is the first level that no window has covered.
    fn look_back(&self, next: Level) -> Result<Option<LookBack<'a>>, Problem> {
        let is_replaced = self.session.is_source_replaced();
        let Some(timeline) = self.timeline()? else { return Ok(None) };
        let timeline = Timeline { ceiling: next - 1, ..timeline };
        let stored = self.stored.as_ref();
        let mut look_back = LookBack::open(timeline, stored, next, &self.server, Some(1))?;
        if let Some(look_back) = &mut look_back {
            // A run that failed may have committed a part of its window's history.
            look_back.discard_from(next)?;
            if is_replaced {
                look_back.remap_rebuilt(Level::MAX)?;
            }
        }
        Ok(look_back)
    }
}

impl Span {
    fn of(note: &RawDocument) -> Option<Self> {
        Some(Self { from: note.get_i64("from").ok()?, to: note.get_i64("to").ok()? })
    }

    fn note(self) -> RawDocumentBuf {
        rawdoc! { "from": self.from, "to": self.to }
    }
}

fn busy() -> Problem {
    problem!("job_busy-window").intended()
}

/// The position of a job whose windows have reached this instant.
fn reached(instant: i64) -> Position {
    Position::at(Stamp::Date(instant), false)
}

/// The stamp at which one window ends and the next begins.
fn bound(millis: i64, condition: &Condition, date_sample: &DateSample) -> Result<Stamp, Problem> {
    let stamp = match condition.kind {
        Kind::Date => Some(Stamp::Date(millis)),
        Kind::Text => date_sample.format_instant(millis),
        // A window ends on a whole second, so the bound is the first value of the next second.
        Kind::ObjectId => Some(Stamp::object_id_at(millis + 1)),
        Kind::Timestamp => Some(Stamp::timestamp_at(millis + 1)),
        Kind::Number => None,
    };
    stamp.ok_or_else(|| condition.numeric_window_problem())
}

fn bind(session: &mut Session, span: Span) {
    session.bind_date(NOW, span.to);
    let period = session.collector.periods.as_ref().map(|_| PERIOD);
    for name in WATERMARK.into_iter().chain(period) {
        session.bind_date(name, span.from);
    }
}
