//! A job's rows by their levels: the filter for a range of levels, and the entry of each row.

use std::ops::RangeInclusive;

use eclusa_bson::{Trace, raw};
use eclusa_sdk::Problem;
use eclusa_sdk::bson::{Bson, Document, RawDocument, doc};

use crate::collector::all_of;
use crate::collector::entry::{Entry, Id, Identity};
use crate::collector::output::{self, RowAction, RowKind};
use crate::collector::query::{ALL, Query};
use crate::collector::sample::DateSample;
use crate::collector::session::Session;
use crate::collector::stamp::{Kind, Level, Stamp};
use crate::collector::watermark::{Condition, NOW, WATERMARK};

/// The years 0 to 9999, in milliseconds, which every date format can express.
const TIMES: RangeInclusive<Level> = -62_167_219_200_000..=253_402_300_799_000;

/// This character sorts after any fraction and zone, in every collation.
const MAX_CHARACTER: &str = "\u{ffff}";

pub(in crate::collector) type Levels = RangeInclusive<Level>;

#[derive(Clone)]
pub(in crate::collector) struct Timeline<'a> {
    pub(in crate::collector) session: &'a Session<'a>,
    pub(in crate::collector) stamp_source: StampSource<'a>,
    pub(in crate::collector) identity: Identity,
    /// The paths that identify a document when it is set aside.
    pub(in crate::collector) key: Vec<String>,
    /// The projection whose result is a row's content.
    pub(in crate::collector) content: Document,
    /// The last level that the job has reached. A row with several dates is stamped with its latest
    /// date up to this level.
    pub(in crate::collector) ceiling: Level,
}

/// Where a row's stamp comes from.
#[derive(Clone)]
pub(in crate::collector) enum StampSource<'a> {
    /// One field. `filter` is the job's filter without the watermark's condition.
    Field { condition: &'a Condition, date_sample: DateSample, filter: Document },
    /// The latest of these dates, which the job's filter compares with the watermark under `$or` or
    /// `$expr`.
    Expressions(&'a [Bson]),
}

/// One result of a timeline query.
pub(in crate::collector) struct Visited<'r> {
    pub(in crate::collector) row: &'r RawDocument,
    pub(in crate::collector) rows: RowKind<'r>,
    pub(in crate::collector) entry: Result<Entry, Problem>,
}

impl Timeline<'_> {
    /// Matches the job's rows at these levels, and possibly some rows at neighbouring levels.
    pub(in crate::collector) fn filter(&self, levels: &Levels) -> Result<Document, Problem> {
        Ok(all_of([self.fixed_filter(), self.bounds(levels)?]))
    }

    /// The part of [`filter`](Self::filter) that is the same for all levels.
    pub(in crate::collector) fn fixed_filter(&self) -> Document {
        match &self.stamp_source {
            StampSource::Field { filter, .. } => filter.clone(),
            StampSource::Expressions(_) => Document::new(),
        }
    }

    /// The part of [`filter`](Self::filter) that depends on the levels.
    pub(in crate::collector) fn bounds(&self, levels: &Levels) -> Result<Document, Problem> {
        let millis = |level: Level| level.clamp(*TIMES.start(), *TIMES.end()) as i64;
        let (first, last) = (*levels.start(), *levels.end());
        let StampSource::Field { condition, date_sample, .. } = &self.stamp_source else {
            let mut session = self.session.clone();
            session.bind_date(NOW, millis(last.saturating_add(1)));
            for name in WATERMARK {
                session.bind_date(name, millis(first.saturating_sub(1)));
            }
            return session.collector.query.filter.document(&session.values);
        };
        let date = |level: Level| Stamp::Date(level.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
        let text = |level, rest| {
            let text = date_sample.prefix(millis(level)).map(|prefix| prefix + rest);
            Stamp::Text(text.unwrap_or_default())
        };
        let next_second = millis(last) + 1000;
        let (from, upper, to) = match condition.kind {
            Kind::Date => (date(first), "$lte", date(last)),
            Kind::Text => {
                let last = last.min(*TIMES.end() - 86_400_000);
                (text(first.max(0), ""), "$lte", text(last, MAX_CHARACTER))
            }
            Kind::Number => (Stamp::number_below(first), "$lte", Stamp::number_above(last)),
            Kind::ObjectId => {
                (Stamp::object_id_at(millis(first)), "$lt", Stamp::object_id_at(next_second))
            }
            Kind::Timestamp => {
                (Stamp::timestamp_at(millis(first)), "$lt", Stamp::timestamp_at(next_second))
            }
        };
        Ok(doc! { &condition.field: { "$gte": &from, upper: &to } })
    }

    /// Returns the watermark's path, and an upper bound on its value for the rows up to this level.
    pub(super) fn upper_bound(&self, last: Level) -> Result<Option<(&str, Bson)>, Problem> {
        let StampSource::Field { condition, .. } = &self.stamp_source else { return Ok(None) };
        let bounds = self.bounds(&(last..=last))?;
        let upper = bounds.get_document(&condition.field)?.values().last().cloned();
        Ok(upper.map(|upper| (condition.field.as_str(), upper)))
    }

    /// Calls `visit` with the entry of each row at these levels that also matches `filter`. Entries
    /// have tags only on a sharded collection. Elsewhere an index on the stamp and `_id` covers the
    /// query.
    pub(in crate::collector) fn scan(
        &self,
        levels: &Levels,
        filter: Document,
        mut visit: impl FnMut(Entry) -> Result<RowAction, Problem>,
    ) -> Result<(), Problem> {
        if levels.is_empty() {
            return Ok(());
        }
        let query =
            Query::find(all_of([self.filter(levels)?, filter]), doc! { "_id": 1 }, Document::new());
        let (identity, key) = match self.identity {
            Identity::ShardKey(_) => (&self.identity, &self.key[..]),
            Identity::Id | Identity::Content => (&Identity::Id, &["_id".into()][..]),
        };
        self.visit(query, identity, key, levels, |visited| {
            visited.entry.map_or(Ok(RowAction::Skip), &mut visit)
        })
    }

    /// Like [`scan`](Self::scan), but also fetches each row's key and the fields that separate
    /// twins.
    pub(super) fn examine(
        &self,
        levels: &Levels,
        filter: Document,
        visit: impl FnMut(Visited) -> Result<RowAction, Problem>,
    ) -> Result<(), Problem> {
        let projection = match self.identity {
            Identity::Content => self.content.clone(),
            _ => doc! { "_id": 1 },
        };
        let query =
            Query::find(all_of([self.filter(levels)?, filter]), projection, Document::new());
        self.visit(query, &self.identity, &self.key, levels, visit)
    }

    fn visit(
        &self,
        mut query: Query,
        identity: &Identity,
        key: &[String],
        levels: &Levels,
        mut visit: impl FnMut(Visited) -> Result<RowAction, Problem>,
    ) -> Result<(), Problem> {
        let field = match &self.stamp_source {
            StampSource::Field { condition, .. } => Some(condition.field.as_str()),
            StampSource::Expressions(dates) => {
                query.projection.insert(DATES, doc! { "$concatArrays": [dates.to_vec()] });
                None
            }
        };
        let trace = query.trace(key.iter().map(String::as_str).chain(field).chain([Trace::WHOLE]));
        output::visit(&self.session.open(&query, Some(ALL))?, |row| {
            let entry = match field {
                Some(field) => identity.entry(row.as_bytes(), &trace, field),
                None => {
                    let Some(stamp) = latest(row, self.ceiling) else { return Ok(RowAction::Skip) };
                    Id::new(trace.get(row.as_bytes(), "_id")).map(|id| Entry {
                        stamp,
                        id,
                        tag: None,
                    })
                }
            };
            let is_outside =
                |entry: &Entry| entry.stamp.level().is_none_or(|level| !levels.contains(&level));
            match entry.as_ref().is_ok_and(is_outside) {
                true => Ok(RowAction::Skip),
                false => visit(Visited { row, rows: RowKind::Traced(&trace, key), entry }),
            }
        })
    }
}

/// The field of a result that holds the dates of [`StampSource::Expressions`].
const DATES: &str = "_eclusa_dates";

/// The latest of a row's dates up to a level.
fn latest(row: &RawDocument, last: Level) -> Option<Stamp> {
    let dates = raw::fields(raw::field(row.as_bytes(), DATES)?.bytes)
        .filter_map(|(_, value)| Stamp::read(value));
    let reached = dates.filter(|date| date.kind() == Kind::Date && date.level() <= Some(last));
    reached.max_by_key(Stamp::level)
}
