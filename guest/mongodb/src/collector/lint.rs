//! Warns of queries that can be saved but can never run.

use eclusa_bson::mixes_modes;
use eclusa_sdk::{Problem, Verdict, json, problem};

use super::query::{Query, QueryTemplate};
use super::stamp::Kind;
use super::watermark::is_time;
use crate::template::Template;

/// The kind of operand that a filter operator takes.
#[derive(Clone, Copy)]
enum Operand {
    Any,
    /// A list of values, which a parameter can give.
    Values,
    /// An array that is written out.
    Array,
    Object,
    /// A list of filters.
    Filters,
}

pub(super) fn check(template: &QueryTemplate, query: &Query, verdict: &mut Verdict) {
    for (key, part) in template.parts() {
        let filter = match part.sole_field() {
            _ if std::ptr::eq(part, &template.filter) => Some(part),
            Some(("$match", filter)) => Some(filter),
            _ => None,
        };
        let found = filter.and_then(in_filter).or_else(|| in_wrappers(part));
        found.into_iter().for_each(|warning| verdict.warn(warning.at(key)));
    }
    if query.stage_bodies("$project").chain([&query.projection]).any(mixes_modes) {
        let key = if query.stages.is_some() { "pipeline" } else { "projection" };
        verdict.warn(problem!("query_cannot_run-projection").at(key));
    }
}

/// Finds a type wrapper for which no value of its placeholder could be valid.
pub(super) fn in_wrappers(template: &Template) -> Option<Problem> {
    let Some((wrapper, inner)) = template.sole_field().filter(|_| template.is_wrapper()) else {
        return template.children().find_map(in_wrappers);
    };
    let name = inner.sole_name()?;
    let entry = match (wrapper, Kind::of_wrapper(wrapper)) {
        ("$date", _) => return None,
        (_, Some(_)) | ("$uuid", _) if is_time(name) => "query_cannot_run-time",
        ("$uuid", _) | (_, Some(Kind::Number | Kind::ObjectId)) => return None,
        _ => "query_cannot_run-wrapper",
    };
    Some(problem!(entry, name = name, wrapper = wrapper))
}

fn in_filter(filter: &Template) -> Option<Problem> {
    let Template::Object(fields) = filter else { return Some(wrong_operand("$match", "object")) };
    fields.iter().find_map(|(name, test)| match name.as_str() {
        "$and" | "$or" | "$nor" => in_operand(name, Operand::Filters, test),
        "$expr" | "$text" | "$jsonSchema" | "$comment" | "$sampleRate" => None,
        "$alwaysTrue" | "$alwaysFalse" => None,
        _ if name.starts_with('$') => {
            Some(problem!("query_cannot_run-operator", name = name.as_str()))
        }
        _ => in_condition(test),
    })
}

/// Checks the condition on one field, which is a value or an object of operators.
fn in_condition(test: &Template) -> Option<Problem> {
    let Template::Object(operators) = test else { return None };
    let (first, _) = operators.first()?;
    if !first.starts_with('$')
        || json::is_wrapper(first)
        || ["$ref", "$id", "$db"].contains(&&**first)
    {
        return None;
    }
    operators.iter().find_map(|(name, operand)| match operand_kind(name) {
        Some(kind) if name == "$not" => {
            in_operand(name, kind, operand).or_else(|| in_condition(operand))
        }
        Some(kind) => in_operand(name, kind, operand),
        None => Some(problem!("query_cannot_run-operator", name = name.as_str())),
    })
}

fn in_operand(name: &str, kind: Operand, operand: &Template) -> Option<Problem> {
    match (kind, operand) {
        (Operand::Filters, Template::Array(filters)) if !filters.is_empty() => {
            filters.iter().find_map(in_filter)
        }
        (Operand::Any, _)
        | (Operand::Values, Template::List(_))
        | (Operand::Values | Operand::Array, Template::Array(_))
        | (Operand::Object, Template::Object(_)) => None,
        (Operand::Object, _) => Some(wrong_operand(name, "object")),
        _ => Some(wrong_operand(name, "array")),
    }
}

fn operand_kind(operator: &str) -> Option<Operand> {
    Some(match operator {
        "$in" | "$nin" | "$all" => Operand::Values,
        "$mod" => Operand::Array,
        "$not" | "$elemMatch" | "$geoWithin" | "$within" | "$geoIntersects" => Operand::Object,
        "$eq" | "$ne" | "$gt" | "$gte" | "$lt" | "$lte" | "$exists" | "$type" | "$size" => {
            Operand::Any
        }
        "$regex" | "$options" => Operand::Any,
        "$bitsAllSet" | "$bitsAnySet" | "$bitsAllClear" | "$bitsAnyClear" => Operand::Any,
        "$near" | "$nearSphere" | "$geoNear" | "$minDistance" | "$maxDistance" => Operand::Any,
        _ => return None,
    })
}

fn wrong_operand(name: &str, kind: &str) -> Problem {
    problem!("query_cannot_run-operand", name = name, kind = kind)
}
