//! The value that distinguishes a newer message from an older one.

use eclusa_sdk::bson::{RawBsonRef, RawDocument};
use eclusa_sdk::{Problem, problem};

use super::keyed::value_at;

/// How the months begin, in English and in Portuguese.
const MONTHS: &str = "jan feb fev mar apr abr may mai jun jul aug ago sep set oct out nov dec dez";

/// No date is longer.
const MAX_DATE_LENGTH: usize = 64;

/// The value that says how new a document is.
pub(super) fn version<'a>(
    document: &'a RawDocument,
    field: &str,
) -> Result<RawBsonRef<'a>, Problem> {
    use RawBsonRef::{DateTime, Decimal128, Double, Int32, Int64, ObjectId, String, Timestamp};

    match value_at(document, field)? {
        Some(Double(number)) if number.is_nan() => None,
        Some(Decimal128(number)) if number.to_string().contains("NaN") => None,
        Some(String("")) => None,
        Some(String(text)) if has_year_last(text) => {
            let problem = problem!("newer_field_invalid-year_last", name = field, value = text);
            return Err(problem.intended().at("newer_field"));
        }
        value @ Some(
            DateTime(_) | Timestamp(_) | Int32(_) | Int64(_) | Double(_) | Decimal128(_)
            | String(_) | ObjectId(_),
        ) => value,
        _ => None,
    }
    .ok_or_else(|| problem!("newer_field_invalid", name = field).at("newer_field"))
}

/// Whether the text is a date that begins with the day or the month, and so does not sort by time.
fn has_year_last(text: &str) -> bool {
    let number = |word: &str, widths: &[usize]| {
        word.parse::<u32>().ok().filter(|_| widths.contains(&word.len()))
    };
    let is_day = |word| number(word, &[1, 2]).is_some_and(|day| (1..=31).contains(&day));
    let is_year = |word| number(word, &[4]).is_some_and(|year| (1900..2200).contains(&year));
    let is_month = |word: &str| {
        let start = word.get(..3).filter(|_| !word.contains(char::is_numeric));
        start.is_some_and(|start| MONTHS.split(' ').any(|month| month.eq_ignore_ascii_case(start)))
    };
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    if text.len() > MAX_DATE_LENGTH || words.clone().next().is_none_or(is_year) {
        return false;
    }
    let has = |test: &dyn Fn(_) -> bool| words.clone().any(test);
    if has(&is_month) {
        return has(&is_day) && has(&is_year);
    }
    // The time of day may come first.
    let time =
        text.split_whitespace().next().filter(|time| time.find(':').is_some_and(|at| at <= 2));
    let mut words = words.skip(time.map_or(0, |time| time.split(':').count()));
    let [Some(first), Some(second), Some(year)] = [(); 3].map(|()| words.next()) else {
        return false;
    };
    // With dots as separators, a two-digit year could be part of a version number.
    let is_short_year = number(year, &[2]).is_some() && text.matches('/').count() == 2;
    is_day(first) && is_day(second) && (is_short_year || year.get(..4).is_some_and(is_year))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_date_that_begins_with_its_day_or_its_month_is_refused() {
        let refused = [
            "31/03/2026 08:00:00",
            "3/31/2026 8:00 AM",
            "31.03.2026",
            "23:00 31/03/2026",
            "31-03-2026T08:00",
            "31/03/26 08:00",
            "Tue, 31 Mar 2026 08:00:00 GMT",
            "March 31, 2026",
            "31 de março de 2026",
        ];
        let compared = [
            "2026-03-31T08:00:00Z",
            "2026/03/31",
            "20260331",
            "1.10.12",
            "08:15:30",
            "v2",
            "OUT-7",
        ];
        assert_eq!(refused.map(has_year_last), [true; 9]);
        assert_eq!(compared.map(has_year_last), [false; 7]);
    }
}
