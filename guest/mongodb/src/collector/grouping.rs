//! Whether a pipeline groups by the watermark's time. A window would cut such a group in two, and each
//! part would pass for the whole.

use eclusa_guard::shared::{overlaps, references};
use eclusa_sdk::bson::{Bson, Document};
use eclusa_sdk::{Problem, date, problem};

use super::query::number;
use super::windowed::Periods;

/// From the finest up: a `$dateTrunc`'s unit, the operators and the formats of `$dateToString` that
/// count in it, and the `period` that holds one.
const UNITS: [(&str, &[&str], &str); 8] = [
    ("second", &["$second", "%S"], "1s"),
    ("minute", &["$minute", "%M"], "1m"),
    ("hour", &["$hour", "%H"], "1h"),
    ("day", &["$dayOfMonth", "$dayOfWeek", "$dayOfYear", "$isoDayOfWeek", "%d", "%j"], "1d"),
    ("week", &["$week", "%U"], "0 0 * * 0"),
    ("month", &["$month", "%m"], "0 0 1 * *"),
    ("quarter", &[], "0 0 1 1,4,7,10 *"),
    ("year", &["$year", "%Y"], "0 0 1 1 *"),
];

/// What a key counts time in, as far as its expressions show that.
#[derive(Default)]
struct Grain {
    /// Its place in [`UNITS`].
    unit: Option<usize>,
    bin_size: Option<f64>,
    zone: Option<String>,
}

/// The problem of a pipeline whose groups these periods, or else its windows, would cut.
pub(super) fn check(
    stages: &[Document],
    fields: &[&str],
    periods: Option<&Periods>,
) -> Option<Problem> {
    let grain = grain_of_key(stages, fields)?;
    let zone = grain.zone.as_deref().unwrap_or("UTC");
    let length = grain.unit.map(|unit| match (UNITS[unit].2, grain.bin_size) {
        (length @ ("1s" | "1m" | "1h" | "1d"), Some(size)) => format!("{size}{}", &length[1..]),
        (length, _) => length.to_owned(),
    });
    let is_whole = periods.is_some_and(|periods| {
        let is_bound =
            |length, start| date::period(length, zone, start).is_ok_and(|own| own.start == start);
        length
            .as_deref()
            .is_none_or(|length| periods.some_starts().all(|start| is_bound(length, start)))
    });
    let mut keys = format!("period = \"{}\"", length.as_deref().unwrap_or("1h"));
    keys.extend(grain.zone.map(|zone| format!(", time_zone = \"{zone}\"")));
    (!is_whole)
        .then(|| problem!("period_needed", name = fields.join(", "), keys = keys).at("pipeline"))
}

/// `None` unless the key of some group is made of these fields.
fn grain_of_key(stages: &[Document], fields: &[&str]) -> Option<Grain> {
    // The paths that hold something made of the fields, and the expressions that made them.
    let mut derived = Vec::from_iter(fields.iter().map(|field| field.to_string()));
    let mut makers = Vec::new();
    let mut has_own_id = true;
    for (name, body) in stages.iter().flatten() {
        let is_derived = |expression: &Bson| {
            references(expression).iter().any(|path| derived.iter().any(|own| overlaps(own, path)))
        };
        let key = match name.as_str() {
            "$group" => body.as_document()?.get("_id"),
            "$bucket" | "$bucketAuto" => body.as_document()?.get("groupBy"),
            "$sortByCount" => Some(body),
            _ => None,
        };
        if let Some(key) = key.filter(|key| is_derived(key) && !(has_own_id && holds_id(key))) {
            let mut grain = Grain::default();
            makers.into_iter().chain([key]).for_each(|expression| grain.learn(expression));
            return Some(grain);
        }
        let outputs = match (name.as_str(), body) {
            ("$replaceRoot", Bson::Document(options)) => {
                options.get("newRoot").map(outputs).unwrap_or_default()
            }
            ("$set" | "$addFields" | "$project" | "$group" | "$replaceWith", _) => outputs(body),
            _ => Vec::new(),
        };
        let outputs =
            Vec::from_iter(outputs.into_iter().filter(|(_, expression)| is_derived(expression)));
        if key.is_some() {
            derived.clear();
            has_own_id = false;
        }
        derived.extend(outputs.iter().map(|(path, _)| path.to_string()));
        makers.extend(outputs.into_iter().map(|(_, expression)| expression));
    }
    None
}

/// The fields that an object sets, also within `$mergeObjects`.
fn outputs(object: &Bson) -> Vec<(&str, &Bson)> {
    match object {
        Bson::Array(objects) => objects.iter().flat_map(outputs).collect(),
        Bson::Document(fields) => {
            let of_field = |(name, value): (_, _)| match String::as_str(name) {
                "$mergeObjects" => outputs(value),
                name => vec![(name, value)],
            };
            fields.iter().flat_map(of_field).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether each group lies within one document, which no window cuts.
fn holds_id(key: &Bson) -> bool {
    let is_id = |part: &Bson| part.as_str() == Some("$_id");
    is_id(key)
        || key.as_document().is_some_and(|parts| {
            parts.iter().any(|(name, part)| !name.starts_with('$') && is_id(part))
        })
}

impl Grain {
    fn learn(&mut self, expression: &Bson) {
        expression.as_array().into_iter().flatten().for_each(|item| self.learn(item));
        for (name, value) in expression.as_document().into_iter().flatten() {
            let text = value.as_str().unwrap_or_default();
            let counts_in = |(unit, signs, _): &(&str, &[&str], &str)| match name.as_str() {
                "unit" => text == *unit,
                "format" => signs.iter().any(|sign| text.contains(sign)),
                name => signs.contains(&name),
            };
            self.unit = self.unit.into_iter().chain(UNITS.iter().position(counts_in)).min();
            match name.as_str() {
                "binSize" => self.bin_size = number(value),
                "timezone" if !text.is_empty() && !text.starts_with('$') => {
                    self.zone = Some(text.into())
                }
                _ => self.learn(value),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use eclusa_sdk::bson::doc;

    use super::*;

    fn unit(stages: &[Document]) -> Option<Option<&'static str>> {
        grain_of_key(stages, &["at"]).map(|grain| grain.unit.map(|unit| UNITS[unit].0))
    }

    #[test]
    fn a_key_is_followed_through_the_stages_that_make_it() {
        let group = |key: Bson| doc! { "$group": { "_id": key, "last": { "$max": "$at" } } };
        let day = doc! { "$dateToString": { "date": "$at", "format": "%Y-%m-%d" } };
        assert_eq!(unit(&[group(doc! { "line": "$line", "day": &day }.into())]), Some(Some("day")));
        assert_eq!(unit(&[doc! { "$set": { "d": &day } }, group("$d".into())]), Some(Some("day")));
        assert_eq!(
            unit(&[group("$tag".into()), group(doc! { "$hour": "$last" }.into())]),
            Some(Some("hour"))
        );
        assert_eq!(unit(&[group("$at".into())]), Some(None));
        assert_eq!(unit(&[doc! { "$set": { "d": &day } }, group("$tag".into())]), None);
        assert_eq!(unit(&[group(doc! { "id": "$_id", "at": "$at" }.into())]), None);
    }
}
