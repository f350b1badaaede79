//! Text for people to read.

use std::iter;

use eclusa::Totals;
use serde_json::Value;

/// A longer cell shifts the rest of its own row, and does not widen the column.
const WIDEST_COLUMN: usize = 100;

/// A number and its noun, with a plural `s` unless the number is 1.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Each number with its label, except those that are 0.
pub(crate) fn counts<const N: usize>(all: [(u64, &str); N]) -> impl Iterator<Item = String> {
    all.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"))
}

/// As [`counts`], with a comma after each, for the middle of a list.
pub(crate) fn listed<const N: usize>(all: [(u64, &str); N]) -> String {
    counts(all).map(|count| count + ", ").collect()
}

/// The lines or, if there are none, a line that says so.
pub(crate) fn or_say(none: &str, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let lines = Vec::from_iter(lines);
    if lines.is_empty() { vec![none.into()] } else { lines }
}

/// The change of a value, which may be absent on either side.
pub(crate) fn becomes(before: Option<&Value>, after: Option<&Value>) -> String {
    let shown = |value: Option<&Value>| value.map_or("nothing".into(), Value::to_string);
    format!("{} becomes {}", shown(before), shown(after))
}

pub(crate) fn totals(totals: &Totals) -> String {
    let Totals { failed, inserted, matched, modified, upserted, rejected, .. } = totals;
    let messages = counted(totals.messages, "message");
    if totals.sent > 0 && inserted + matched + upserted + totals.deleted + totals.skipped == 0 {
        let sent = listed([(totals.sent, "sent"), (totals.held_back, "held back")]);
        return format!("{messages}, {failed} failed: {sent}{rejected} rejected");
    }
    let rare = listed([
        (totals.deleted, "deleted"),
        (totals.skipped, "skipped"),
        (totals.coalesced, "coalesced"),
        (totals.sent, "sent"),
        (totals.held_back, "held back"),
    ]);
    format!(
        "{messages}, {failed} failed: {inserted} inserted, {matched} matched, \
         {modified} modified, {upserted} upserted, {rare}{rejected} rejected"
    )
}

/// Rows under a heading, in columns as wide as their widest cell.
pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<_> = iter::once(heading.map(str::to_owned)).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let lengths = rows.iter().map(|row| row[column].chars().count());
        lengths.filter(|length| *length <= WIDEST_COLUMN).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}

/// Escapes control characters, so that text cannot start a new line or control the terminal.
pub(super) fn escape(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_cell_is_shown_whole_and_widens_no_other_row() {
        let huge = "x".repeat(70_000);
        let rows = [["ação".into(), "1".into()], [huge.clone(), "2".into()]];
        assert_eq!(table(["A", "B"], rows), ["A     B", "ação  1", &format!("{huge}  2")]);
    }

    #[test]
    fn one_takes_no_plural() {
        assert_eq!([0, 1, 2].map(|n| counted(n, "run")), ["0 runs", "1 run", "2 runs"]);
    }
}
