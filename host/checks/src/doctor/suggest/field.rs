//! Chooses the field for a watermark from a sample of documents.

use bson::{Bson, Document};
use eclusa_bson::TextDate;
use eclusa_sandbox::Search;
use heck::ToSnakeCase;
use serde_json::{Value, json};

/// Word prefixes, in English and Portuguese, in the name of a field that is set on every change
/// (`CHANGED`) or on insert (`STORED`). `_` ends a word.
const CHANGED: [&str; 6] = ["updat", "modif", "change_", "changed_", "atualiz", "altera"];
const STORED: [&str; 4] = ["creat", "timestamp", "cria", "inser"];

/// A date that lags the insertion order by more seconds than this means something else, such as a
/// birth or a deadline.
const MAX_LAG: i64 = 3600;

/// A field for a watermark.
#[derive(Debug, PartialEq)]
pub struct WatermarkField {
    /// The field's name.
    pub name: String,
    /// Whether the name suggests that every change to the document sets the field.
    pub follows_changes: bool,
    /// The Extended JSON wrapper of the field's type. Text has none.
    wrapper: Option<&'static str>,
    /// The most seconds by which the field lags the insertion order.
    lag: i64,
}

impl WatermarkField {
    /// `sample` has the greatest `_id` first, if it `is_sorted`. `now` is in milliseconds.
    pub(super) fn choose(sample: &[Document], is_sorted: bool, now: i64) -> Option<Self> {
        let Some(first) = sample.first() else {
            // A driver gives an ObjectId to each document that has no `_id`.
            return is_sorted.then(|| Self::on("_id", Some("$oid")));
        };
        let column =
            |field: &str| sample.iter().map(|row| row.get(field)).collect::<Option<Vec<_>>>();
        let id = column("_id").filter(|_| is_sorted).and_then(|ids| Self::on_id(&ids));
        let is_in_order_of_storing = id.is_some();

        let is_plain = |field: &&String| !field.contains(['.', '$', '{']) && !field.is_empty();
        let dates = first
            .keys()
            .filter(is_plain)
            .filter_map(|field| Self::on_date(field, &column(field)?, is_in_order_of_storing, now));
        let rank = |field: &Self| (!field.follows_changes, field.wrapper.is_none(), field.lag);
        match dates.min_by_key(rank) {
            // Text dates may not sort by time, so `_id` is better unless the text follows changes.
            Some(text) if text.wrapper.is_none() && !text.follows_changes => id.or(Some(text)),
            date => date.or(id),
        }
    }

    /// The collector's filter.
    pub fn filter(&self) -> Value {
        let placeholder = json!("{{last_run}}");
        let wrapped = self.wrapper.map(|wrapper| json!({ wrapper: placeholder }));
        json!({ &self.name: { "$gt": wrapped.unwrap_or(placeholder) } })
    }

    /// The search that the built-in plugin runs for this watermark.
    pub(super) fn search(&self) -> Search {
        Search {
            sort: [(self.name.clone(), 1), ("_id".into(), 1)].into(),
            whole: true,
            implies: vec![json!({ &self.name: { "$exists": true } })],
            ..Search::default()
        }
    }

    fn on(field: &str, wrapper: Option<&'static str>) -> Self {
        Self { name: field.to_owned(), follows_changes: false, wrapper, lag: 0 }
    }

    fn on_id(ids: &[&Bson]) -> Option<Self> {
        if ids.iter().all(|id| matches!(id, Bson::ObjectId(_))) {
            return Some(Self::on("_id", Some("$oid")));
        }
        let number = |id: &&Bson| id.as_i64().or(id.as_i32().map(i64::from));
        let numbers = ids.iter().map(number).collect::<Option<Vec<_>>>()?;
        // A sequence has few gaps. Numbers that are far apart are codes or random values.
        let span = numbers.first()?.abs_diff(*numbers.last()?);
        (span <= 10 * numbers.len() as u64).then(|| Self::on("_id", Some("$numberLong")))
    }

    fn on_date(field: &str, values: &[&Bson], is_in_order: bool, now: i64) -> Option<Self> {
        let name = field.to_snake_case();
        let says = |words: &[&str]| {
            words.iter().any(|word| format!("_{name}_").contains(&format!("_{word}")))
        };
        let follows_changes = says(&CHANGED);
        let is_named = follows_changes || says(&STORED);
        let dated = |wrapper, lag| Self { follows_changes, lag, ..Self::on(field, wrapper) };

        if let Some(texts) = values.iter().map(|value| value.as_str()).collect::<Option<Vec<_>>>() {
            let are_dates = !texts.contains(&"") && TextDate::disorder(texts).is_none();
            return (is_named && are_dates).then(|| dated(None, 0));
        }
        let millis = values.iter().map(|value| Some(value.as_datetime()?.timestamp_millis()));
        let millis = millis.collect::<Option<Vec<_>>>()?;
        let lag = match is_in_order && !follows_changes {
            true => lag(&millis),
            false if is_named || matches!(&*name, "at" | "ts" | "time") => 0,
            false => return None,
        };
        let is_past = millis.iter().all(|time| *time <= now);
        (is_past && lag <= MAX_LAG).then(|| dated(Some("$date"), lag))
    }
}

/// The most seconds by which a date is behind one inserted earlier. `millis` is newest first.
fn lag(millis: &[i64]) -> i64 {
    let mut latest = i64::MIN;
    let mut lag = 0;
    for time in millis.iter().rev() {
        latest = latest.max(*time);
        lag = lag.max(latest.saturating_sub(*time));
    }
    lag.saturating_add(999) / 1000
}

#[cfg(test)]
mod tests {
    use bson::oid::ObjectId;
    use bson::{DateTime, doc};

    use super::*;

    const NOW: i64 = 1_000_000_000;

    fn at(seconds: i64) -> DateTime {
        DateTime::from_millis(seconds * 1000)
    }

    fn chosen(document: impl Fn(i64) -> Document) -> Option<(String, i64)> {
        let sample = Vec::from_iter((0..5).rev().map(document));
        WatermarkField::choose(&sample, true, NOW).map(|field| (field.name, field.lag))
    }

    #[test]
    fn a_date_must_keep_up_with_the_storing_unless_changes_set_it() {
        let id = ObjectId::new;
        let born = |n: i64| at(n % 2 * 90_000);
        let found = chosen(|n| doc! { "_id": id(), "born": born(n), "at": at(n) });
        assert_eq!(found, Some(("at".into(), 0)));
        let found = chosen(|n| doc! { "_id": id(), "at": at(n % 2 * 60) });
        assert_eq!(found, Some(("at".into(), 60)));
        let found = chosen(|n| doc! { "_id": id(), "at": at(n), "updatedAt": born(n) });
        assert_eq!(found, Some(("updatedAt".into(), 0)));
        let found = chosen(|n| doc! { "_id": id(), "born": born(n), "due": at(NOW + n) });
        assert_eq!(found, Some(("_id".into(), 0)));
    }

    #[test]
    fn a_name_is_judged_by_its_whole_words() {
        let chosen_beside_id = |field: &str| {
            chosen(|n| doc! { "_id": ObjectId::new(), field: at(n % 2 * 90_000) }).unwrap().0
        };
        for field in ["lastChange", "DT_ALTERACAO", "modified_at", "ChangedOn"] {
            assert_eq!(chosen_beside_id(field), field);
        }
        for field in ["exchangeDate", "changeoverAt", "alternate_date"] {
            assert_eq!(chosen_beside_id(field), "_id");
        }
    }

    #[test]
    fn an_id_serves_only_if_it_rises_with_time() {
        assert_eq!(chosen(|n| doc! { "_id": n }), Some(("_id".into(), 0)));
        assert_eq!(chosen(|n| doc! { "_id": n * 7919 }), None);
        assert_eq!(chosen(|n| doc! { "_id": format!("p{n}"), "born": at(n) }), None);
        let found = chosen(|n| doc! { "_id": format!("p{n}"), "criadoEm": "2026-03-01T08:00:00Z" });
        assert_eq!(found, Some(("criadoEm".into(), 0)));
    }
}
