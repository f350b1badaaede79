//! A job whose watermark is a time: each run sees all from the previous run's
//! `{{now}}` to its own, so a sum or an average is never taken over a fragment.

use eclusa_sdk::bson::{Document, RawDocument, doc, rawdoc};
use eclusa_sdk::{Problem, Recalled, date, problem};

use super::output::{Choice, Output, Rows};
use super::position::{self, Position};
use super::query::Query;
use super::session::Session;
use super::stamp::{Kind, Stamp};
use super::survey::Survey;
use super::watermark::{Condition, NOW, WATERMARK, Window};
use super::{diagnose, recall};

/// From one instant up to another, in milliseconds.
#[derive(Clone, Copy)]
struct Span {
    from: i64,
    to: i64,
}

struct Windower<'a> {
    session: Session<'a>,
    /// Each with what its field's text is like.
    conditions: Vec<(&'a Condition, Survey)>,
    key: Vec<String>,
}

pub(super) fn collect<'a>(mut session: Session<'a>, window: &'a Window) -> Result<(), Problem> {
    let stored = session.position()?;
    let from = match stored.as_ref().map(|position| &position.floor) {
        Some(Stamp::Date(millis)) => *millis,
        Some(floor) if floor.kind() == Kind::Number => return Err(position::unreadable()),
        Some(floor) => floor.level().ok_or_else(position::unreadable)? as i64,
        None => session.start_time()?.unwrap_or(0),
    };
    if stored.as_ref().is_some_and(|position| !position.seen.is_empty()) {
        session.run.warn(problem!("watermark_restarted", from = date::format(from)));
    }
    let clock = session.reader.now()?.timestamp_millis();
    let end = clock.saturating_sub(session.collector.overlap.millis());

    bind(&mut session, Span { from, to: end });
    let (query, _) = session.prepare()?;
    let survey = |condition| Ok((condition, Survey::take(&session, &query, condition)?));
    let conditions = window.conditions.iter().map(survey).collect::<Result<_, Problem>>()?;
    let mut windower = Windower { key: session.key_paths()?, session, conditions };

    let mut count = 0;
    if let Some(to) = windower.last_whole_instant(end, window.reads_seconds) {
        windower.recall()?;
        count = windower.emit(Span { from, to: to.max(from) })?;
    }
    let Windower { session, conditions, .. } = windower;
    for (condition, _) in conditions.iter().filter(|_| stored.is_none()) {
        diagnose::watermark(&session, condition, count == 0);
    }
    let problem = conditions.iter().find_map(|(_, survey)| survey.problem());
    problem.map_or(Ok(()), |problem| Err(problem.at(session.collector.query.filter_key())))
}

impl<'a> Windower<'a> {
    /// A window must end where each of its clocks has finished a tick, since more may yet be written
    /// with the stamp of the present one. `None` while a field has no text to learn its tick from.
    fn last_whole_instant(&self, end: i64, reads_seconds: bool) -> Option<i64> {
        let start_of_tick = |tick: i64, offset: i64| end - (end + offset).rem_euclid(tick);
        let mut end = start_of_tick(if reads_seconds { 1000 } else { 1 }, 0);
        for (condition, survey) in &self.conditions {
            end = end.min(match condition.kind {
                Kind::Text => {
                    survey.model().map(|model| start_of_tick(model.unit(), model.offset()))?
                }
                kind if kind.counts_seconds() => start_of_tick(1000, 0),
                _ => end,
            });
        }
        Some(end - 1)
    }

    fn emit(&mut self, span: Span) -> Result<u64, Problem> {
        let (mut query, output) = self.prepare(span)?;
        let trace = query.trace(self.key.iter().map(String::as_str));
        let collector = self.session.collector;
        let mut count = 0;
        let cursor = self.session.open(&query, Some(collector.limit() + 1))?;
        output.emit(&cursor, Rows::Traced(&trace, &self.key), |_| {
            count += 1;
            if count > collector.limit() {
                let limit = collector.limit();
                let job = collector.job.name.as_str();
                return Err(problem!("limit_exceeded-window", limit = limit, job = job).at("limit"));
            }
            Ok(Choice::Take)
        })?;
        output.commit(Some(Position::at(Stamp::Date(span.to), false).encode()))?;
        Ok(count)
    }

    /// Runs the window of each again, and takes only its own rows.
    fn recall(&mut self) -> Result<(), Problem> {
        let mut recalled = self.session.run.recalled()?;
        recalled.sort_by(|a, b| a.note.as_bytes().cmp(b.note.as_bytes()));
        let mut last = None;
        for recalled in recalled.chunk_by(|a: &Recalled, b| a.note == b.note) {
            let span = Span::of(&recalled[0].note);
            let (mut query, output) = self.prepare(span.unwrap_or(Span { from: 0, to: 0 }))?;
            let trace = query.trace(self.key.iter().map(String::as_str));
            let cursor = span.map(|_| self.session.open(&query, None)).transpose()?;
            recall::emit(&output, recalled, cursor, Rows::Traced(&trace, &self.key), |_| {
                Ok(Choice::Take)
            })?;
            last = Some(output);
        }
        last.map_or(Ok(()), |output| output.commit(None))
    }

    fn prepare(&mut self, span: Span) -> Result<(Query, Output<'a>), Problem> {
        bind(&mut self.session, span);
        let (mut query, output) = self.session.prepare()?;
        for (condition, survey) in &self.conditions {
            query = query.narrowed(doc! { &condition.field: span.bounds(condition, survey)? });
        }
        let note = rawdoc! { "from": span.from, "to": span.to };
        Ok((query, Output { hold: true, note, ..output }))
    }
}

impl Span {
    fn of(note: &RawDocument) -> Option<Self> {
        Some(Self { from: note.get_i64("from").ok()?, to: note.get_i64("to").ok()? })
    }

    /// Each window's upper bound meets the next one's lower bound.
    fn bounds(self, condition: &Condition, survey: &Survey) -> Result<Document, Problem> {
        let stamp = |millis: i64| match condition.kind {
            Kind::Date => Some(Stamp::Date(millis)),
            Kind::Text => survey.spell(millis),
            // A window ends with a second, so the bound is the first value of the next.
            Kind::ObjectId => Some(Stamp::object_id_at(millis + 1)),
            Kind::Timestamp => Some(Stamp::timestamp_at(millis + 1)),
            Kind::Number => None,
        };
        let (from, to) =
            stamp(self.from).zip(stamp(self.to)).ok_or_else(|| condition.no_window())?;
        Ok(if condition.inclusive || matches!(condition.kind, Kind::ObjectId | Kind::Timestamp) {
            doc! { "$gte": &from, "$lt": &to }
        } else {
            doc! { "$gt": &from, "$lte": &to }
        })
    }
}

fn bind(session: &mut Session, span: Span) {
    session.bind_date(NOW, span.to);
    for name in WATERMARK {
        session.bind_date(name, span.from);
    }
}
