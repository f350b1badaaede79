//! Explains why text is not JSON.

use eclusa_core::{Problem, problem};

/// How MongoDB's shells print the types that JSON lacks.
const CONSTRUCTORS: [&str; 14] = [
    "ObjectId(",
    "ISODate(",
    "Date(",
    "NumberLong(",
    "NumberInt(",
    "NumberDecimal(",
    "Long(",
    "Int32(",
    "Double(",
    "Decimal128(",
    "BinData(",
    "createFromBase64(",
    "UUID(",
    "Timestamp(",
];

pub(crate) fn syntax(first_line: u64, text: &str, error: &serde_json::Error) -> Problem {
    let cause = error.to_string();
    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
    let culprit = text
        .lines()
        .nth(error.line().saturating_sub(1))
        .and_then(|line| line.get(error.column().saturating_sub(1)..))
        .unwrap_or_default();
    let is_value = text.trim_start().starts_with(['{', '[']);
    let entry = if culprit.starts_with(['“', '”', '‘', '’', '\u{a0}']) {
        "payload_invalid-typography"
    } else if is_value && (culprit.starts_with("NaN") || culprit.starts_with("Infinity")) {
        "payload_invalid-number"
    } else if is_value && has_constructor(text) {
        "payload_invalid-shell"
    } else {
        "payload_invalid-json"
    };
    let line = first_line + error.line().max(1) as u64 - 1;
    problem!(entry, at_line = line, column = error.column(), cause = cause)
}

fn has_constructor(text: &str) -> bool {
    let unescaped = text.replace("\\\\", "").replace("\\\"", "");
    let mut outside_strings = unescaped.split('"').step_by(2);
    outside_strings.any(|part| CONSTRUCTORS.iter().any(|call| part.contains(call)))
}

/// Whether these lines are the heading and a row of a table: neither is an object or an array, and
/// both have the same number of cells, at least two.
pub(crate) fn is_table(heading: &str, row: &str) -> bool {
    let cuts = |line: &str, delimiter| {
        line.split('"').step_by(2).map(|part| part.matches(delimiter).count()).sum::<usize>()
    };
    let is_delimiter = |delimiter| {
        cuts(heading, delimiter) > 0 && cuts(heading, delimiter) == cuts(row, delimiter)
    };
    ![heading, row].iter().any(|line| line.trim_start().starts_with(['{', '[']))
        && [',', ';', '\t'].into_iter().any(is_delimiter)
}
