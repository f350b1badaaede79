//! The operands of keywords, each read as its kind or refused with its place.

use eclusa_sdk::serde_json::Number;
use eclusa_sdk::{Problem, problem};
use regex_bites::Regex;

use crate::number;
use crate::reference::Place;

const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];

pub(crate) fn fields<'d>(place: &Place<'d>) -> Result<Vec<(&'d str, Place<'d>)>, Problem> {
    place.fields().ok_or_else(|| wrong_type(place, "object"))
}

pub(crate) fn items<'d>(place: &Place<'d>) -> Result<Vec<Place<'d>>, Problem> {
    place.items().ok_or_else(|| wrong_type(place, "array"))
}

pub(crate) fn text<'d>(place: &Place<'d>) -> Result<&'d str, Problem> {
    place.value.as_str().ok_or_else(|| wrong_type(place, "string"))
}

pub(crate) fn flag(place: &Place) -> Result<bool, Problem> {
    place.value.as_bool().ok_or_else(|| wrong_type(place, "boolean"))
}

pub(crate) fn bound(place: &Place) -> Result<Number, Problem> {
    place.value.as_number().cloned().ok_or_else(|| wrong_type(place, "number"))
}

pub(crate) fn divisor(place: &Place) -> Result<Number, Problem> {
    let divisor = place.value.as_number().filter(|it| number::compare(it, &0.into()).is_gt());
    divisor.cloned().ok_or_else(|| place.fault(problem!("config_invalid-schema_divisor")))
}

pub(crate) fn count(place: &Place) -> Result<u64, Problem> {
    let count = place.value.as_f64().filter(|count| *count >= 0.0 && count.fract() == 0.0);
    let invalid = || place.fault(problem!("config_invalid-schema_count"));
    count.map(|count| count as u64).ok_or_else(invalid)
}

pub(crate) fn names(place: &Place) -> Result<Vec<String>, Problem> {
    items(place)?.iter().map(|name| text(name).map(Into::into)).collect()
}

pub(crate) fn types(place: &Place) -> Result<Vec<String>, Problem> {
    let name = |place: &Place| match place.value.as_str() {
        Some(name) if TYPES.contains(&name) => Ok(name.into()),
        _ => Err(place.fault(problem!("config_invalid-schema_type", choices = TYPES.join(", ")))),
    };
    let list = place.items().filter(|list| !list.is_empty());
    list.unwrap_or_else(|| vec![place.clone()]).iter().map(name).collect()
}

pub(crate) fn regex(pattern: &str, place: &Place) -> Result<Regex, Problem> {
    Regex::new(pattern).map_err(|error| {
        place.fault(problem!("config_invalid-schema_pattern", cause = error.to_string()))
    })
}

fn wrong_type(place: &Place, expected: &str) -> Problem {
    place.fault(problem!("config_invalid-schema_operand", expected = expected))
}
