use std::ops::RangeInclusive;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Problem, problem};

/// A job's settings, read as people write them.
///
/// A key that is absent, null or blank is `None`, because forms send blank fields.
/// A problem names the key, what was found and what was expected.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Settings(Map<String, Value>);

impl Settings {
    /// The value as it was written.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let blank = |value: &&Value| value.as_str().is_some_and(|text| text.trim().is_empty());
        self.0.get(key).filter(|value| !value.is_null() && !blank(value))
    }

    /// Text, without the spaces around it.
    ///
    /// # Errors
    ///
    /// `config_invalid` if the value is not a string.
    pub fn text(&self, key: &str) -> Result<Option<&str>, Problem> {
        self.read(key, problem!("config_invalid-text"), |value| value.as_str().map(str::trim))
    }

    /// A whole number within `range`, written as a number or as text.
    ///
    /// # Errors
    ///
    /// `config_invalid` if the value is not a whole number within `range`.
    pub fn integer(&self, key: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, Problem> {
        let expected = problem!("config_invalid-integer", min = *range.start(), max = *range.end());
        self.read(key, expected, |value| {
            let number = value.as_u64().or_else(|| value.as_str()?.trim().parse().ok());
            number.filter(|number| range.contains(number))
        })
    }

    /// True or false, written as such or as text.
    ///
    /// # Errors
    ///
    /// `config_invalid` for any other value.
    pub fn flag(&self, key: &str) -> Result<Option<bool>, Problem> {
        self.read(key, problem!("config_invalid-choice", choices = "true, false"), |value| {
            value.as_bool().or_else(|| value.as_str()?.trim().to_lowercase().parse().ok())
        })
    }

    /// One of `choices`, in any letter case and with `_` for `-`.
    ///
    /// # Errors
    ///
    /// `config_invalid` if the value is not one of `choices`.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, Problem> {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let expected = problem!("config_invalid-choice", choices = names.join(", "));
        self.read(key, expected, |value| {
            let written = value.as_str()?.trim().to_lowercase().replace('_', "-");
            let chosen = choices.iter().find(|(name, _)| *name == written);
            chosen.map(|(_, choice)| *choice)
        })
    }

    /// Names, written as a list or as text with commas between them.
    ///
    /// # Errors
    ///
    /// `config_invalid` if the value is neither a string nor a list of strings.
    pub fn names(&self, key: &str) -> Result<Vec<String>, Problem> {
        let names = self.read(key, problem!("config_invalid-names"), |value| match value {
            Value::String(text) => Some(text.split(',').collect::<Vec<_>>()),
            other => other.as_array()?.iter().map(Value::as_str).collect(),
        })?;
        let names = names.into_iter().flatten().map(str::trim);
        Ok(names.filter(|name| !name.is_empty()).map(Into::into).collect())
    }

    /// JSON text, whether the key holds that text or the structure itself.
    pub fn json(&self, key: &str) -> Option<String> {
        self.get(key).map(|value| match value {
            Value::String(text) => text.clone(),
            structure => structure.to_string(),
        })
    }

    /// A duration in milliseconds, written like `30s`, `1.5s`, `1w` or `1h 30m`.
    ///
    /// # Errors
    ///
    /// `config_invalid` if the value is not a duration. Only the number 0 needs no unit.
    pub fn duration(&self, key: &str) -> Result<Option<i64>, Problem> {
        self.read(key, problem!("config_invalid-duration"), |value| match value {
            Value::String(text) => milliseconds(&text.to_lowercase()),
            other => other.as_i64().filter(|number| *number == 0),
        })
    }

    fn read<'a, T>(
        &'a self,
        key: &str,
        expected: Problem,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        let wrong = |value: &Value| expected.with("found", value.to_string()).at(key);
        let read = |value| convert(value).ok_or_else(|| wrong(value));
        self.get(key).map(read).transpose()
    }
}

fn milliseconds(text: &str) -> Option<i64> {
    let mut rest = text.trim();
    let mut total = 0_i64;
    while !rest.is_empty() {
        let (number, tail) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && !".,".contains(c))?);
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
        let unit = match unit.trim().trim_end_matches(',') {
            "ms" | "msec" | "msecs" | "milli" | "millis" | "millisecond" | "milliseconds" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => 1_000,
            "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3_600_000,
            "d" | "day" | "days" => 86_400_000,
            "w" | "wk" | "wks" | "week" | "weeks" => 604_800_000,
            _ => return None,
        };
        let (whole, fraction) = number.split_once(['.', ',']).unwrap_or((number, "0"));
        let part = (format!("0.{fraction}").parse::<f64>().ok()? * unit as f64).round() as i64;
        total =
            total.checked_add(whole.parse::<i64>().ok()?.checked_mul(unit)?)?.checked_add(part)?;
        rest = tail;
    }
    Some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(value: Value) -> Settings {
        serde_json::from_value(serde_json::json!({ "key": value })).unwrap()
    }

    #[test]
    fn durations_need_a_unit() {
        let plain = [("30s", 30_000), ("1h 30m", 5_400_000), (" 5 MS ", 5), ("0s", 0)];
        let others =
            [("1.5s", 1500), ("1,5s", 1500), ("1w", 604_800_000), ("1 hr, 2 mins", 3_720_000)];
        for (text, expected) in plain.into_iter().chain(others) {
            assert_eq!(settings(text.into()).duration("key"), Ok(Some(expected)), "{text}");
        }
        for wrong in ["30".into(), "s".into(), "-1s".into(), "1.2.3s".into(), Value::from(30)] {
            assert!(settings(wrong).duration("key").is_err());
        }
    }

    #[test]
    fn names_come_from_a_list_or_from_text() {
        for written in [Value::from(" line, tag ,"), Value::from(["line", " tag"])] {
            assert_eq!(settings(written).names("key").unwrap(), ["line", "tag"]);
        }
    }
}
