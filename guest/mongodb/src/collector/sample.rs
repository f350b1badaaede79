//! Samples a text field to learn its date format. The server compares text character by character,
//! so a date in a different format can sort below the watermark, where no scan finds it.

use eclusa_bson::{TextDate, raw};
use eclusa_sdk::bson::{Document, doc};
use eclusa_sdk::{Problem, date, problem};

use super::output::{self, RowAction};
use super::query::Query;
use super::session::Session;
use super::stamp::{Kind, Stamp};
use super::watermark::Condition;

/// How many of the newest documents are sampled in each run.
const NEWEST: u64 = 100;

/// The sample is empty unless the watermark's field holds text.
#[derive(Clone, Default)]
pub(super) struct DateSample {
    field: String,
    /// The text that sorts first, which is the most likely not to be a date.
    least: Option<String>,
    /// The values in the newest documents, which show the format that is being written now.
    newest: Vec<String>,
    /// The problem with the first scanned value that does not match the format of `newest`.
    scan_problem: Option<Problem>,
}

impl DateSample {
    /// Fails if the field has text and none of the sampled text is a date.
    pub(super) fn read(
        session: &Session,
        query: &Query,
        condition: &Condition,
    ) -> Result<Self, Problem> {
        let mut date_sample = Self { field: condition.field.clone(), ..Self::default() };
        if condition.kind != Kind::Text {
            return Ok(date_sample);
        }
        let texts = |stamps: Vec<Stamp>| {
            Vec::from_iter(stamps.iter().filter_map(Stamp::as_text).map(String::from))
        };
        date_sample.least = texts(sample(session, query, condition, condition.order(1), 1)?).pop();
        if date_sample.least.is_some() {
            date_sample.newest = texts(newest(session, query, condition)?);
        }
        match date_sample.problem() {
            Some(problem) if date_sample.reference_date().is_none() => Err(problem),
            _ => Ok(date_sample),
        }
    }

    pub(super) fn has_text(&self) -> bool {
        self.least.is_some()
    }

    /// The sampled date whose format is assumed for the whole field.
    pub(super) fn reference_date(&self) -> Option<TextDate<'_>> {
        self.newest.iter().chain(&self.least).find_map(|text| TextDate::parse(text))
    }

    /// Formats an instant in the field's format.
    pub(super) fn format_instant(&self, millis: i64) -> Option<Stamp> {
        let model = self.reference_date()?;
        Some(Stamp::Text(model.spell(&date::format(millis.saturating_add(model.offset())))))
    }

    /// The prefix that all values within an instant's second share, whatever their fraction.
    pub(super) fn prefix(&self, millis: i64) -> Option<String> {
        Some(TextDate::parse(self.format_instant(millis)?.as_text()?)?.civil().into())
    }

    /// Checks the stamps of a scan against the sampled format.
    pub(super) fn observe<'a>(&mut self, stamps: impl Iterator<Item = &'a Stamp>) {
        if self.scan_problem.is_none() && self.has_text() {
            let scanned = stamps.filter_map(Stamp::as_text).map(|text| -> &str { text });
            let texts = self.newest.iter().take(1).map(String::as_str).chain(scanned);
            self.scan_problem = self.order_problem(texts);
        }
    }

    /// Returns the reason why documents may be missed, if any. Old dates in another format do not
    /// count.
    pub(super) fn problem(&self) -> Option<Problem> {
        let newest = self.order_problem(self.newest.iter().map(String::as_str));
        newest
            .or_else(|| self.order_problem(self.least.as_deref()))
            .or_else(|| self.scan_problem.clone())
    }

    fn order_problem<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> Option<Problem> {
        let (text, other) = TextDate::disorder(texts)?;
        let problem = match other {
            Some(other) => problem!("watermark_not_date-mixed", other = other),
            None => problem!("watermark_not_date-text"),
        };
        let found = String::from_iter(text.chars().take(80));
        Some(problem.with("name", self.field.as_str()).with("found", found))
    }
}

/// Returns the stamps of the newest documents by `_id`, or the greatest stamps if there is no index
/// on `_id`.
pub(super) fn newest(
    session: &Session,
    query: &Query,
    condition: &Condition,
) -> Result<Vec<Stamp>, Problem> {
    let order = match session.has_id_index()? {
        true => doc! { "_id": -1 },
        false => condition.order(-1),
    };
    sample(session, query, condition, order, NEWEST)
}

fn sample(
    session: &Session,
    query: &Query,
    Condition { field, kind, .. }: &Condition,
    order: Document,
    limit: u64,
) -> Result<Vec<Stamp>, Problem> {
    let of_kind = match kind {
        Kind::Text => doc! { "$gt": "" },
        _ => doc! { "$type": kind.alias() },
    };
    let sample = Query::find(query.filter.clone(), doc! { field: 1 }, order)
        .narrowed(doc! { field: of_kind });
    let mut stamps = Vec::new();
    output::visit(&session.open(&sample, Some(limit))?, |row| {
        stamps.extend(raw::get(row.as_bytes(), field).and_then(Stamp::read));
        Ok(RowAction::Skip)
    })?;
    Ok(stamps)
}
