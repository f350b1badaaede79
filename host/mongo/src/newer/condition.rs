//! The part of a filter that leaves a newer document alone.

use std::time::Duration;

use bson::{Bson, DateTime, Document, doc};
use eclusa_bson::TextDate;
use eclusa_core::server::Feature;
use eclusa_guard::Statement;

use super::Guard;
use crate::{Database, Failure};

/// A date further ahead of the server's clock than this is a mistake: no time zone explains it.
const MAX_CLOCK_LEAD: Duration = Duration::from_secs(24 * 3600);

/// How a server tells whether a stored document is newer.
#[derive(Clone, Copy)]
pub(crate) struct Comparison {
    /// A stored date after this limit is a mistake, and never counts as newer.
    max_plausible_date: DateTime,
    /// Whether the server can read text as a date.
    converts: bool,
}

impl Database {
    /// The latest plausible date.
    pub async fn max_plausible_date(&self) -> Result<DateTime, Failure> {
        Ok(self.rough_time().await?.saturating_add_duration(MAX_CLOCK_LEAD))
    }

    pub(crate) async fn comparison(&self) -> Result<Comparison, Failure> {
        Ok(Comparison {
            max_plausible_date: self.max_plausible_date().await?,
            converts: self.has(Feature::ExpressionFilters),
        })
    }
}

impl Comparison {
    /// A document is newer than the statement if it meets any of these conditions.
    pub(crate) fn newer_than(self, statement: &Statement) -> Option<Vec<Document>> {
        let newer = statement.newer()?;
        let guard = Guard::new(newer)?;
        let path = guard.path;
        let mut conditions = match (guard.text_date(), Bson::try_from(newer.get(path).ok()??).ok()?)
        {
            (Some((date, time)), _) => self.of_text(path, &date, DateTime::from_millis(time)),
            (None, date @ Bson::DateTime(_)) => {
                vec![doc! { path: { "$gt": date, "$lte": self.max_plausible_date } }]
            }
            (None, value) => vec![doc! { path: { "$gt": value } }],
        };
        if let Some(value) = statement.exempt_value() {
            let is_other = doc! { path: { "$ne": Bson::try_from(value.clone()).ok()? } };
            conditions = vec![doc! { "$and": [is_other, { "$or": conditions }] }];
        }
        Some(conditions)
    }

    /// Text that the server cannot parse as a date is assumed to have the same form and zone.
    fn of_text(self, path: &str, date: &TextDate, time: DateTime) -> Vec<Document> {
        let max_plausible_date =
            date.spell(&self.max_plausible_date.try_to_rfc3339_string().unwrap_or_default());
        let mut in_later_second =
            doc! { path: { "$gt": format!("{}~", date.civil()), "$lte": max_plausible_date } };
        let in_same_second = doc! { path: { "$regex": later_fraction(date) } };
        if !self.converts {
            return vec![in_later_second, in_same_second];
        }
        let field = format!("${path}");
        let is = |kind: &str| doc! { "$eq": [{ "$type": &field }, kind] };
        let with_point =
            doc! { "$replaceOne": { "input": &field, "find": ",", "replacement": "." } };
        let input =
            doc! { "$cond": [is("string"), with_point, { "$cond": [is("date"), &field, null] }] };
        let stored = doc! { "$convert": { "input": input, "to": "date", "onError": null } };
        let is_later = doc! { "$and": [{ "$gt": ["$$at", time] }, { "$lte": ["$$at", self.max_plausible_date] }] };
        in_later_second.insert("$expr", doc! { "$eq": [&stored, null] });
        let as_date = doc! { "$expr": { "$let": { "vars": { "at": stored }, "in": is_later } } };
        vec![as_date, in_later_second, in_same_second]
    }
}

/// Matches the same second with a greater fraction, which may have more digits than a date holds.
fn later_fraction(date: &TextDate) -> String {
    let decimals = date.decimals();
    let greater = decimals.char_indices().filter(|(_, digit)| *digit < '9');
    let greater =
        greater.map(|(at, digit)| format!("{}[{}-9]", &decimals[..at], (digit as u8 + 1) as char));
    let starts = Vec::from_iter(greater.chain([format!("{decimals}0*[1-9]")])).join("|");
    format!(r"^\Q{}\E[.,](?:{starts})\d*\Q{}\E$", date.civil(), date.zone())
}
