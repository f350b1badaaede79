//! Finds the watermark in a query, and so whether the job is paged or windowed.

use std::fmt;

use eclusa_sdk::bson::{Bson, Document, doc};
use eclusa_sdk::serde_json::Map;
use eclusa_sdk::{Problem, Verdict, json, problem};

use super::query::QueryTemplate;
use super::stamp::Kind;
use crate::template::Template;

pub(super) const WATERMARK: [&str; 2] = ["ultimaExecucao", "last_run"];
pub(super) const NOW: &str = "now";
pub(super) const PERIOD: &str = "period";

/// Operators that convert another value, such as an ObjectId, to a date that may have only whole
/// seconds.
const CONVERSIONS: [&str; 5] =
    ["$toDate", "$convert", "$dateFromString", "$dateToString", "$dateFromParts"];

/// Whether a placeholder stands for a time that the run supplies.
pub(super) fn is_time(name: &str) -> bool {
    name == NOW || WATERMARK.contains(&name)
}

pub(super) enum Scan {
    /// No watermark: the same query every time.
    Plain,
    /// The watermark is a position in the data.
    Paged(Condition),
    /// The watermark is the time of the previous run.
    Windowed(Window),
    /// No query at all: a change stream, and whether a copy comes first.
    Changes { copies: bool, pre_images: bool },
}

pub(super) struct Window {
    pub(super) conditions: Vec<Condition>,
    /// Whether the query also compares the watermark elsewhere, with a value that may have only
    /// whole seconds.
    pub(super) reads_seconds: bool,
    /// Where a row's time comes from. The look-back needs it to find late rows.
    pub(super) time_source: TimeSource,
}

pub(super) enum TimeSource {
    /// The field of the one condition.
    Field,
    /// The dates that the filter compares with the watermark under `$or` or `$expr`, as
    /// expressions.
    Expressions(Vec<Bson>),
    Unknown,
}

/// A `$gt` or `$gte` comparison of a field with the watermark, which every result must meet.
pub(super) struct Condition {
    pub(super) field: String,
    /// `$gte` rather than `$gt`.
    pub(super) inclusive: bool,
    /// The wrapper around the placeholder sets the kind. Without a wrapper, the kind is text.
    pub(super) kind: Kind,
}

impl Scan {
    /// Removes each [`Condition`] from the filter. Each run adds its own bounds instead.
    pub(super) fn extract(
        query: &mut QueryTemplate,
        has_periods: bool,
        verdict: &mut Verdict,
    ) -> Self {
        let mut conditions = Vec::new();
        remove_comparisons(&mut query.filter, &mut |field, operator, operand| {
            let Some((name, kind)) = compared_with(operand) else { return false };
            let is_condition = WATERMARK.contains(&name) && matches!(operator, "$gt" | "$gte");
            if is_condition {
                conditions.push(Condition {
                    field: field.into(),
                    inclusive: operator == "$gte",
                    kind,
                });
            }
            is_condition
        });
        let elsewhere = query.names().iter().any(|name| WATERMARK.contains(name));
        if conditions.is_empty() && !elsewhere {
            return Self::Plain;
        }
        if conditions.iter().any(|condition| condition.kind == Kind::Text)
            || is_compared_as_text(&query.filter)
        {
            verdict.warn(problem!("watermark_not_date-wrapper").at(query.filter_key()));
        }
        let drops = |stage: &&str| matches!(*stage, "$limit" | "$skip" | "$sample");
        if let Some(stage) = query.stage_names().find(drops) {
            verdict.warn(problem!("watermark_drops", name = stage).at("pipeline"));
        }
        if conditions.len() == 1 && !elsewhere && query.is_per_document() && !has_periods {
            return Self::Paged(conditions.remove(0));
        }
        if conditions.is_empty() && !query.names().contains(&NOW) {
            verdict.warn(problem!("watermark_unbounded").at(query.filter_key()));
        }
        // Each window gets an upper bound that equals the next window's lower bound. The user's
        // upper bound is removed, since it could skip the instant between two windows.
        remove_comparisons(&mut query.filter, &mut |field, operator, operand| {
            matches!(operator, "$lt" | "$lte")
                && compared_with(operand).is_some_and(|(name, _)| name == NOW)
                && conditions.iter().any(|condition| condition.field == field)
        });
        for condition in conditions.iter().filter(|condition| condition.kind == Kind::Number) {
            verdict.warn(condition.numeric_window_problem().at(query.filter_key()));
        }
        let reads_seconds = elsewhere && query.parts().any(|(_, part)| part.has_key(&CONVERSIONS));
        let time_source = TimeSource::of(query, &conditions);
        Self::Windowed(Window { conditions, reads_seconds, time_source })
    }

    pub(super) fn conditions(&self) -> &[Condition] {
        match self {
            Self::Plain | Self::Changes { .. } => &[],
            Self::Paged(condition) => std::slice::from_ref(condition),
            Self::Windowed(window) => &window.conditions,
        }
    }
}

impl TimeSource {
    fn of(query: &QueryTemplate, conditions: &[Condition]) -> Self {
        let mentions =
            query.filter.names().into_iter().filter(|name| WATERMARK.contains(name)).count();
        let mut dates = Vec::new();
        let are_sole_conditions = compared_dates(&query.filter, &mut dates);
        let count = dates.len();
        dates.dedup();
        match conditions.len() {
            _ if query.later_matches_by(&WATERMARK) => Self::Unknown,
            1 if mentions == 0 => Self::Field,
            // If each date applied to only some rows, a change to another date would look like a
            // new row.
            0 if count > 0 && count == mentions && (dates.len() == 1 || are_sole_conditions) => {
                Self::Expressions(dates)
            }
            _ => Self::Unknown,
        }
    }
}

/// Collects the expressions that a filter requires to be later than the watermark, as dates.
/// Returns false if a branch of an `$or` has more than one condition.
fn compared_dates(filter: &Template, dates: &mut Vec<Bson>) -> bool {
    let is_watermark = |operand: &Template| {
        compared_with(operand)
            .is_some_and(|(name, kind)| WATERMARK.contains(&name) && kind == Kind::Date)
    };
    let Template::Object(fields) = filter else { return true };
    let mut are_sole_conditions = true;
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("$or" | "$and", Template::Array(branches)) => {
                for branch in branches {
                    are_sole_conditions &= compared_dates(branch, dates)
                        && (key == "$and" || branch.sole_field().is_some());
                }
            }
            ("$expr", expression) => are_sole_conditions &= compared_dates(expression, dates),
            ("$gt" | "$gte" | "$lt" | "$lte", Template::Array(operands)) if operands.len() == 2 => {
                let later = usize::from(key.starts_with("$l"));
                let date = operands[later].resolve(&Map::new()).ok();
                dates.extend(date.filter(|_| is_watermark(&operands[1 - later])));
            }
            (path, Template::Object(tests)) if !path.starts_with('$') => {
                let is_lower_bound = |(operator, operand): &(String, _)| {
                    operator.starts_with("$gt") && is_watermark(operand)
                };
                dates.extend(tests.iter().any(is_lower_bound).then(|| format!("${path}").into()));
            }
            _ => {}
        }
    }
    are_sole_conditions
}

impl Condition {
    /// The sort by stamp and `_id`. A scan uses `direction` 1.
    pub(super) fn order(&self, direction: i32) -> Document {
        doc! { &self.field: direction, "_id": direction }
    }

    /// A window runs from one time to another, and a number might not be a time.
    pub(super) fn numeric_window_problem(&self) -> Problem {
        problem!("query_cannot_run-window", name = self.field.as_str())
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.field, self.kind)
    }
}

/// The placeholder in `"{{name}}"` or in a wrapper such as `{"$date": "{{name}}"}`, and its kind.
fn compared_with(operand: &Template) -> Option<(&str, Kind)> {
    match operand.sole_field() {
        Some((wrapper, inner)) => Some((inner.sole_name()?, Kind::of_wrapper(wrapper)?)),
        None => Some((operand.sole_name()?, Kind::Text)),
    }
}

fn is_compared_as_text(filter: &Template) -> bool {
    match filter {
        Template::Array(items) => items.iter().any(is_compared_as_text),
        Template::Object(fields) => {
            let converts = |key: &str| json::is_wrapper(key) || CONVERSIONS.contains(&key);
            fields.iter().any(|(key, value)| !converts(key) && is_compared_as_text(value))
        }
        scalar => scalar.names().iter().any(|name| WATERMARK.contains(name)),
    }
}

/// Calls `take` with each `field: {operator: operand}` that every result must meet, and removes the
/// comparisons for which it returns true.
fn remove_comparisons(filter: &mut Template, take: &mut impl FnMut(&str, &str, &Template) -> bool) {
    let Template::Object(fields) = filter else { return };
    fields.retain_mut(|(field, value)| match value {
        Template::Array(branches) if field == "$and" => {
            branches.iter_mut().for_each(|branch| remove_comparisons(branch, take));
            true
        }
        Template::Object(tests) if !field.starts_with('$') && !tests.is_empty() => {
            tests.retain(|(operator, operand)| !take(field, operator, operand));
            !tests.is_empty()
        }
        _ => true,
    });
}
