//! Detects a pipeline that groups by the watermark's time. A window could cut such a group in two,
//! and each part would look like the complete group.

use eclusa_bson::{overlaps, references};
use eclusa_sdk::bson::{Bson, Document};
use eclusa_sdk::{Problem, date, problem};

use super::query::number;
use super::windowed::Periods;

/// The value that replaces `{{period}}` while the stages are checked.
pub(super) const SAMPLE_PERIOD: &str = "1971-02-03T04:05:06.789Z";

const DAY: f64 = 86_400_000.0;

/// A unit of the calendar.
struct Unit {
    /// The unit's name in `$dateTrunc`.
    name: &'static str,
    /// The date operators and `$dateToString` specifiers that extract this unit.
    operators: &'static [&'static str],
    /// The length of the ISO 8601 prefix that ends with this unit.
    prefix_length: u8,
    /// The `period` setting that spans one unit.
    period: &'static str,
    millis: f64,
}

/// Ordered from the smallest unit to the largest.
#[rustfmt::skip]
const UNITS: [Unit; 9] = [
    Unit { name: "second", operators: &["$second", "%S"], prefix_length: 19, period: "1s", millis: 1000.0 },
    Unit { name: "minute", operators: &["$minute", "%M"], prefix_length: 16, period: "1m", millis: 60_000.0 },
    Unit { name: "hour", operators: &["$hour", "%H"], prefix_length: 13, period: "1h", millis: DAY / 24.0 },
    Unit { name: "day", operators: DAYS, prefix_length: 10, period: "1d", millis: DAY },
    Unit { name: "week", operators: &["$week", "%U"], prefix_length: 0, period: "0 0 * * 0", millis: 7.0 * DAY },
    Unit { name: "monday", operators: &["$isoWeek", "%V"], prefix_length: 0, period: "0 0 * * 1", millis: 7.0 * DAY },
    Unit { name: "month", operators: &["$month", "%m"], prefix_length: 7, period: "0 0 1 * *", millis: 30.0 * DAY },
    Unit { name: "quarter", operators: &[], prefix_length: 0, period: "0 0 1 1,4,7,10 *", millis: 91.0 * DAY },
    Unit { name: "year", operators: &["$year", "%Y"], prefix_length: 4, period: "0 0 1 1 *", millis: 365.0 * DAY },
];
const DAYS: &[&str] = &["$dayOfMonth", "$dayOfWeek", "$dayOfYear", "$isoDayOfWeek", "%d", "%j"];

/// Operators that keep different times distinct.
const LOSSLESS: [&str; 11] = [
    "$concat",
    "$convert",
    "$dateFromParts",
    "$dateFromString",
    "$toDate",
    "$toLong",
    "$toString",
    "$first",
    "$last",
    "$max",
    "$min",
];

/// How finely an expression distinguishes the times of rows.
#[derive(Clone, Debug, PartialEq)]
enum Granularity {
    /// The time itself or the start of the period, so no period splits a group.
    Exact,
    /// One value for each span of the calendar.
    Span {
        period: String,
        millis: f64,
        zone: Option<String>,
    },
    Unknown,
}

/// The paths whose values are derived from the time.
#[derive(Clone)]
struct Derived(Vec<(String, Granularity)>);

/// Whether some group key is derived from these fields or from the period.
pub(super) fn has_time_key(stages: &[Document], fields: &[&str]) -> bool {
    key_granularity(stages, fields).is_some()
}

/// Returns a problem if the job's periods, or its windows if it has no periods, would split a
/// group.
pub(super) fn check(
    stages: &[Document],
    fields: &[&str],
    periods: Option<&Periods>,
) -> Option<Problem> {
    let name = fields.join(", ");
    let problem = match (key_granularity(stages, fields)?, periods) {
        (Granularity::Exact, Some(_)) => return None,
        (Granularity::Exact, None) => {
            problem!("period_needed", name = name, keys = "period = \"1h\"")
        }
        (Granularity::Unknown, _) => problem!("period_needed-unknown", name = name),
        (Granularity::Span { period, zone, .. }, _) => {
            let bounds = |start| date::period(&period, zone.as_deref().unwrap_or("UTC"), start);
            let is_bound = |start| bounds(start).is_ok_and(|range| range.start == start);
            if periods.is_some_and(|periods| periods.sample_starts().all(is_bound)) {
                return None;
            }
            let mut keys = format!("period = \"{period}\"");
            let zone = zone.or_else(|| periods.map(|_| "UTC".into()));
            keys.extend(zone.map(|zone| format!(", time_zone = \"{zone}\"")));
            problem!("period_needed", name = name, keys = keys)
        }
    };
    Some(problem.at("pipeline"))
}

/// `None` unless some group key is derived from these fields or from the period.
fn key_granularity(stages: &[Document], fields: &[&str]) -> Option<Granularity> {
    let derived =
        Derived(fields.iter().map(|field| (field.to_string(), Granularity::Exact)).collect());
    follow_stages(stages.iter().collect(), derived, true)
}

/// `has_source_id` says whether `_id` is still the `_id` of a stored document.
fn follow_stages(
    stages: Vec<&Document>,
    mut derived: Derived,
    mut has_source_id: bool,
) -> Option<Granularity> {
    for (name, body) in stages.into_iter().flatten() {
        if name == "$facet" {
            let pipelines = body.as_document()?.values().filter_map(Bson::as_array);
            let mut pipelines =
                pipelines.map(|facet| facet.iter().filter_map(Bson::as_document).collect());
            return pipelines
                .find_map(|facet| follow_stages(facet, derived.clone(), has_source_id));
        }
        let key = match name.as_str() {
            "$group" => body.as_document()?.get("_id"),
            "$bucket" | "$bucketAuto" => body.as_document()?.get("groupBy"),
            "$sortByCount" => Some(body),
            _ => None,
        };
        let granularity = key
            .filter(|key| !(has_source_id && holds_id(key)))
            .and_then(|key| derived.granularity(key));
        match granularity {
            Some(_) if name.starts_with("$bucket") => return Some(Granularity::Unknown),
            Some(_) => return granularity,
            None => {}
        }
        let outputs = match (name.as_str(), body) {
            ("$replaceRoot", Bson::Document(options)) => {
                options.get("newRoot").map(outputs).unwrap_or_default()
            }
            ("$set" | "$addFields" | "$project" | "$group" | "$replaceWith", _) => outputs(body),
            _ => Vec::new(),
        };
        let outputs =
            Vec::from_iter(outputs.into_iter().flat_map(|(path, value)| derived.set(path, value)));
        if key.is_some() {
            derived.0.clear();
            has_source_id = false;
        }
        derived.0.extend(outputs);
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

/// Whether the key includes `_id`. Each group then comes from one document, so no window splits it.
fn holds_id(key: &Bson) -> bool {
    let is_id = |part: &Bson| part.as_str() == Some("$_id");
    is_id(key)
        || key.as_document().is_some_and(|parts| {
            parts.iter().any(|(name, part)| !name.starts_with('$') && is_id(part))
        })
}

impl Derived {
    /// Returns the paths that are derived from the time after `path` is set to `expression`.
    fn set(&self, path: &str, expression: &Bson) -> Vec<(String, Granularity)> {
        if matches!(expression.as_str(), Some("$$ROOT" | "$$CURRENT")) {
            let all = self.0.iter().cloned();
            return all
                .map(|(known, granularity)| (format!("{path}.{known}"), granularity))
                .collect();
        }
        let granularity = self.granularity(expression);
        Vec::from_iter(granularity.map(|granularity| (path.to_owned(), granularity)))
    }

    /// `None` if the expression is not derived from the time.
    fn granularity(&self, expression: &Bson) -> Option<Granularity> {
        match expression {
            _ if is_period(expression) => Some(Granularity::Exact),
            Bson::Array(items) => self.finest(items),
            Bson::Document(fields) => match fields.iter().next()? {
                (name, constant) if name == "$literal" => {
                    is_period(constant).then_some(Granularity::Exact)
                }
                (name, Bson::String(field)) if name == "$getField" => {
                    self.granularity(&format!("${field}").into())
                }
                (name, argument) if name.starts_with('$') => self.of_operator(name, argument),
                _ => self.finest(fields.values()),
            },
            _ => {
                let path = references(expression).pop()?;
                let (_, granularity) = self.0.iter().rfind(|(known, _)| overlaps(known, path))?;
                Some(granularity.clone())
            }
        }
    }

    /// The finest part of a compound key decides the granularity of the group.
    fn finest<'b>(&self, parts: impl IntoIterator<Item = &'b Bson>) -> Option<Granularity> {
        let granularities = parts.into_iter().filter_map(|part| self.granularity(part));
        granularities.min_by(|one, other| one.millis().total_cmp(&other.millis()))
    }

    fn of_operator(&self, name: &str, argument: &Bson) -> Option<Granularity> {
        let inner = self.granularity(argument)?;
        let outer = match Granularity::of_operator(name, argument) {
            _ if LOSSLESS.contains(&name) => Granularity::Exact,
            outer => outer.unwrap_or(Granularity::Unknown),
        };
        Some(if inner.millis() >= outer.millis() { inner } else { outer })
    }
}

impl Granularity {
    fn millis(&self) -> f64 {
        match self {
            Self::Exact => 0.0,
            Self::Span { millis, .. } => *millis,
            Self::Unknown => f64::INFINITY,
        }
    }

    /// The granularity of an operator's result when its argument is an exact time.
    fn of_operator(name: &str, argument: &Bson) -> Option<Self> {
        let option = |key| argument.as_document()?.get(key);
        let text = |key| option(key)?.as_str();
        let unit = |test: &dyn Fn(&Unit) -> bool| UNITS.iter().find(|unit| test(unit));
        let unit = match (name, argument.as_array().map(Vec::as_slice)) {
            ("$dateTrunc", _) => match text("startOfWeek").map(str::to_lowercase) {
                Some(day) if day.starts_with("mon") => unit(&|unit| unit.name == "monday"),
                Some(day) if !day.starts_with("sun") => None,
                _ => unit(&|unit| text("unit") == Some(unit.name)),
            },
            ("$dateToString", _) => {
                let Some(format) = text("format") else { return Some(Self::Exact) };
                unit(&|unit| unit.operators.iter().any(|operator| format.contains(operator)))
            }
            ("$substr" | "$substrBytes" | "$substrCP", Some([_, start, length])) => {
                let length = number(length).filter(|_| number(start) == Some(0.0));
                unit(&|unit| length == Some(unit.prefix_length.into()))
            }
            ("$subtract", Some([time, Bson::Document(rest)])) => {
                let [dividend, divisor] = rest.get_array("$mod").ok()?.as_slice() else {
                    return None;
                };
                let is_same = references(time) == references(dividend);
                let millis = number(divisor).filter(|_| is_same)?;
                return Some(Self::Span { period: length(millis), millis, zone: None });
            }
            _ => unit(&|unit| unit.operators.contains(&name)),
        }?;
        let zone = match option("timezone") {
            Some(zone) => Some(zone.as_str().filter(|zone| !zone.starts_with('$'))?.into()),
            None => None,
        };
        match option("binSize").map_or(Some(1.0), number)? {
            1.0 => Some(Self::Span { period: unit.period.into(), millis: unit.millis, zone }),
            size => {
                let millis = Some(size * unit.millis).filter(|millis| DAY % millis == 0.0)?;
                Some(Self::Span { period: length(millis), millis, zone })
            }
        }
    }
}

fn is_period(constant: &Bson) -> bool {
    match constant {
        Bson::DateTime(time) => date::format(time.timestamp_millis()) == SAMPLE_PERIOD,
        _ => constant.as_str().is_some_and(|text| text.contains(SAMPLE_PERIOD)),
    }
}

/// Formats milliseconds as a duration in the largest unit that divides them.
fn length(millis: f64) -> String {
    match UNITS[..4].iter().rfind(|unit| millis % unit.millis == 0.0) {
        Some(unit) => format!("{}{}", millis / unit.millis, &unit.period[1..]),
        None => format!("{millis}ms"),
    }
}

#[cfg(test)]
mod tests {
    use eclusa_sdk::bson::{DateTime, bson, doc};

    use super::*;

    fn group(key: impl Into<Bson>) -> Document {
        doc! { "$group": { "_id": key.into(), "last": { "$max": "$at" } } }
    }

    fn period(stages: &[Document]) -> String {
        match key_granularity(stages, &["at"]) {
            Some(Granularity::Span { period, .. }) => period,
            granularity => format!("{granularity:?}"),
        }
    }

    #[test]
    fn a_key_is_followed_through_the_stages_that_make_it() {
        let day =
            doc! { "$set": { "d": { "$dateToString": { "date": "$at", "format": "%Y-%m-%d" } } } };
        assert_eq!(period(&[day.clone(), group("$d")]), "1d");
        assert_eq!(period(&[day, group("$tag")]), "None");
        assert_eq!(period(&[group("$tag"), group(doc! { "$hour": "$last" })]), "1h");
        let by_year = |time| group(doc! { "$year": time });
        let years = [
            [doc! { "$project": { "x": "$$ROOT" } }, by_year(bson!("$x.at"))],
            [doc! { "$match": {} }, by_year(bson!({ "$getField": "at" }))],
            [doc! { "$match": {} }, doc! { "$facet": { "a": [by_year(bson!("$at"))] } }],
        ];
        assert_eq!(years.map(|stages| period(&stages)), ["0 0 1 1 *"; 3]);
        assert_eq!(period(&[doc! { "$project": { "x": "$$ROOT" } }, group("$x.tag")]), "None");
    }

    #[test]
    fn only_a_plain_truncation_names_its_period() {
        let shift = doc! { "$floor": { "$divide": [{ "$hour": "$at" }, 8] } };
        let millis = doc! { "$toLong": "$at" };
        let start = DateTime::parse_rfc3339_str(SAMPLE_PERIOD).unwrap();
        let cases = [
            (bson!({ "day": { "$dayOfYear": "$at" }, "shift": &shift }), "1d"),
            (bson!({ "$isoWeek": "$at" }), "0 0 * * 1"),
            (bson!({ "$dateTrunc": { "date": "$at", "unit": "minute", "binSize": 15 } }), "15m"),
            (bson!({ "$subtract": [&millis, { "$mod": [&millis, 300_000] }] }), "5m"),
            (bson!({ "$substr": ["$at", 0, 7] }), "0 0 1 * *"),
            (bson!({ "$dayOfYear": { "$subtract": ["$at", 21_600_000] } }), "Some(Unknown)"),
            (bson!({ "start": start, "shift": &shift }), "Some(Exact)"),
            (bson!({ "$dayOfYear": start }), "1d"),
            (shift.into(), "Some(Unknown)"),
            (bson!("$at"), "Some(Exact)"),
            (bson!({ "id": "$_id", "at": "$at" }), "None"),
        ];
        for (key, wanted) in cases {
            assert_eq!(period(&[group(&key)]), wanted, "{key}");
        }
    }
}
