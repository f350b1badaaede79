use std::ops::RangeInclusive;

use eclusa_lenient::{self as lenient, Expected, Mistake};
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
    /// All the settings as one struct, whose fields are read as [`lenient::deserialize`] describes.
    ///
    /// ```
    /// #[derive(Default, serde::Deserialize)]
    /// #[serde(default)]
    /// struct Keys {
    ///     fields: Vec<String>,
    ///     strict: bool,
    /// }
    ///
    /// let job = eclusa_sdk::Job::parse(r#"{"settings": {"fields": "a, b", "strict": ""}}"#)?;
    /// let keys: Keys = job.settings.parse()?;
    /// assert!(keys.fields == ["a", "b"] && !keys.strict);
    /// # Ok::<_, eclusa_sdk::Problem>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `config_invalid` for the first field whose value does not fit its type.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Problem> {
        Ok(lenient::deserialize(|key| self.0.get(key))?)
    }

    /// The value as it was written.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !lenient::is_blank(value))
    }

    /// Text, without the spaces around it.
    ///
    /// # Errors
    ///
    /// `config_invalid` if the value is not a string.
    pub fn text(&self, key: &str) -> Result<Option<&str>, Problem> {
        self.read(key, lenient::text)
    }

    /// A whole number within `range`, written as a number or as text.
    ///
    /// # Errors
    ///
    /// `config_invalid` if the value is not a whole number within `range`.
    pub fn integer(&self, key: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, Problem> {
        self.read(key, |value| lenient::integer(value, range))
    }

    /// True or false, written as such or as text.
    ///
    /// # Errors
    ///
    /// `config_invalid` for any other value.
    pub fn flag(&self, key: &str) -> Result<Option<bool>, Problem> {
        self.read(key, lenient::flag)
    }

    /// One of `choices`, in any letter case and with `_` for `-`.
    ///
    /// # Errors
    ///
    /// `config_invalid` if the value is not one of `choices`.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, Problem> {
        self.read(key, |value| lenient::choice(value, choices))
    }

    /// Names, written as a list or as text with commas between them.
    ///
    /// # Errors
    ///
    /// `config_invalid` if the value is neither a string nor a list of strings.
    pub fn names(&self, key: &str) -> Result<Vec<String>, Problem> {
        Ok(self.read(key, lenient::names)?.into_iter().flatten().map(Into::into).collect())
    }

    /// JSON text, whether the key holds that text or the structure itself.
    pub fn json(&self, key: &str) -> Option<String> {
        self.get(key).map(lenient::json)
    }

    /// A duration in milliseconds, written like `30s`, `1.5s`, `1w` or `1h 30m`.
    ///
    /// # Errors
    ///
    /// `config_invalid` if the value is not a duration. Only the number 0 needs no unit.
    pub fn duration(&self, key: &str) -> Result<Option<i64>, Problem> {
        self.read(key, lenient::duration)
    }

    fn read<'a, T>(
        &'a self,
        key: &str,
        convert: impl FnOnce(&'a Value) -> Result<T, Expected>,
    ) -> Result<Option<T>, Problem> {
        Ok(lenient::read(key, self.get(key), convert)?)
    }
}

impl From<Mistake> for Problem {
    fn from(Mistake { key, found, expected, .. }: Mistake) -> Self {
        let problem = match expected {
            Expected::Text => problem!("config_invalid-text"),
            Expected::Flag => problem!("config_invalid-choice", choices = "true, false"),
            Expected::Integer(min, max) => problem!("config_invalid-integer", min = min, max = max),
            Expected::Choice(choices) => problem!("config_invalid-choice", choices = choices),
            Expected::Names => problem!("config_invalid-names"),
            Expected::Duration => problem!("config_invalid-duration"),
            other => problem!("config_invalid-setting", cause = other.to_string()),
        };
        let problem = problem.with("found", found.to_string());
        if key.is_empty() { problem } else { problem.at(&key) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_struct_and_a_single_key_fail_with_the_same_problem() {
        #[derive(Debug, PartialEq, Deserialize)]
        struct Keys {
            strict: bool,
        }

        let settings = Settings::deserialize(json!({ "strict": "yes" })).unwrap();
        let problem = problem!("config_invalid-choice", choices = "true, false", found = "\"yes\"");
        assert_eq!(settings.flag("strict"), Err(problem.clone().at("strict")));
        assert_eq!(settings.parse::<Keys>(), Err(problem.at("strict")));
    }
}
