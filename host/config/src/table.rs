//! Reads one table of a configuration key by key, accepting the forms that people write.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use eclusa_core::{Problem, Result, nearest, problem};
use serde_json::{Map, Value};

/// [`Problem::under`], for the problem of a result.
pub trait Under {
    fn under(self, parent: &str) -> Self;
}

impl<T> Under for Result<T> {
    fn under(self, parent: &str) -> Self {
        self.map_err(|problem| problem.under(parent))
    }
}

/// Remembers the keys that were asked for, so that any other is a typing error.
///
/// A key that is absent, null or blank is `None`, because forms send blank fields.
pub struct Table<'a> {
    fields: &'a Map<String, Value>,
    known: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn new(fields: &'a Map<String, Value>) -> Self {
        Self { fields, known: Vec::new() }
    }

    pub fn of(value: &'a Value) -> Result<Self> {
        let invalid = || problem!("config_invalid-table", found = describe(value));
        value.as_object().map(Self::new).ok_or_else(invalid)
    }

    pub fn get(&mut self, key: &'static str) -> Option<&'a Value> {
        self.known.push(key);
        let is_blank = |value: &Value| {
            value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
        };
        self.fields.get(key).filter(|value| !is_blank(value))
    }

    /// Converts a value, or fails with the problem that `expected` makes from the value found.
    fn read<T>(
        &mut self,
        key: &'static str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
        expected: impl FnOnce(String) -> Problem,
    ) -> Result<Option<T>> {
        let read = |value| convert(value).ok_or_else(|| expected(describe(value)).under(key));
        self.get(key).map(read).transpose()
    }

    pub(crate) fn text(&mut self, key: &'static str) -> Result<Option<&'a str>> {
        let convert = |value: &'a Value| value.as_str().map(str::trim);
        self.read(key, convert, |found| problem!("config_invalid-text", found = found))
    }

    pub(crate) fn flag(&mut self, key: &'static str) -> Result<Option<bool>> {
        let convert = |value: &Value| {
            value.as_bool().or_else(|| value.as_str()?.trim().to_lowercase().parse().ok())
        };
        self.read(key, convert, |found| problem!("config_invalid-flag", found = found))
    }

    pub(crate) fn integer(
        &mut self,
        key: &'static str,
        range: RangeInclusive<u64>,
    ) -> Result<Option<u64>> {
        let number = |value: &Value| value.as_u64().or_else(|| value.as_str()?.trim().parse().ok());
        let (min, max) = (range.start(), range.end());
        let convert = |value| number(value).filter(|number| range.contains(number));
        self.read(key, convert, |found| {
            problem!("config_invalid-integer", found = found, min = min, max = max)
        })
    }

    /// From a millisecond to ten years.
    pub(crate) fn duration(&mut self, key: &'static str) -> Result<Option<Duration>> {
        let convert = |value: &Value| crate::calendar::duration(value.as_str()?);
        self.read(key, convert, |found| problem!("config_invalid-duration", found = found))
    }

    pub(crate) fn size(
        &mut self,
        key: &'static str,
        range: RangeInclusive<u64>,
    ) -> Result<Option<usize>> {
        let bytes = |value: &Value| {
            value.as_u64().or_else(|| Some(value.as_str()?.trim().parse::<ByteSize>().ok()?.0))
        };
        let (min, max) = (ByteSize(*range.start()), ByteSize(*range.end()));
        let convert = |value| bytes(value).filter(|bytes| range.contains(bytes))?.try_into().ok();
        self.read(key, convert, |found| {
            problem!("config_invalid-size", found = found, min = min, max = max)
        })
    }

    /// One of `choices`, in any letter case and with `_` for `-`.
    pub(crate) fn choice<T: Copy>(
        &mut self,
        key: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let convert = |value: &Value| {
            let written = value.as_str()?.trim().to_lowercase().replace('_', "-");
            choices.iter().find(|(name, _)| *name == written).map(|(_, choice)| *choice)
        };
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        self.read(key, convert, |found| {
            problem!("config_invalid-choice", found = found, choices = names())
        })
    }

    /// A list, or text with commas. A name that is repeated counts once.
    pub(crate) fn names(&mut self, key: &'static str) -> Result<Option<Vec<String>>> {
        let convert = |value: &'a Value| {
            let names: Vec<_> = match value {
                Value::String(text) => text.split(',').collect(),
                other => other.as_array()?.iter().map(Value::as_str).collect::<Option<_>>()?,
            };
            let names = names.into_iter().map(str::trim).filter(|name| !name.is_empty());
            Some(names.collect::<indexmap::IndexSet<_>>().into_iter().map(Into::into).collect())
        };
        self.read(key, convert, |found| problem!("config_invalid-names", found = found))
    }

    pub fn table(&mut self, key: &'static str) -> Result<Option<&'a Map<String, Value>>> {
        self.read(key, Value::as_object, |found| problem!("config_invalid-table", found = found))
    }

    /// Lists keys that were already removed, so that a misspelt key still gets its suggestion.
    pub(crate) fn add_known(&mut self, keys: &[&'static str]) {
        self.known.extend(keys);
    }

    /// The keys that were never read.
    pub(crate) fn rest(&self) -> Map<String, Value> {
        let rest = self.fields.iter().filter(|(key, _)| !self.known.contains(&key.as_str()));
        rest.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    pub(crate) fn known(&self) -> &[&'static str] {
        &self.known
    }

    /// Fails if the table has a key that was never read.
    pub fn finish(&self) -> Result<()> {
        check_keys(self.fields, &self.known)
    }

    /// Unwraps a required key. If the key is absent, a likely misspelling is reported first.
    pub(crate) fn required<T>(&self, key: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| match nearest(key, self.rest().keys().map(String::as_str)) {
            Some(misspelt) => unknown_key(misspelt, &[key]),
            None => problem!("config_invalid-missing", name = key).under(key),
        })
    }
}

/// Fails on the first key that is not `known`.
pub(crate) fn check_keys(fields: &Map<String, Value>, known: &[&str]) -> Result<()> {
    let unknown = fields.keys().find(|key| !known.contains(&key.as_str()));
    unknown.map_or(Ok(()), |key| Err(unknown_key(key, known)))
}

fn unknown_key(key: &str, known: &[&str]) -> Problem {
    let problem = match nearest(key, known.iter().copied()) {
        Some(near) => problem!("config_invalid-misspelt", name = key, near = near),
        None => problem!("config_invalid-unknown", name = key, known = known.join(", ")),
    };
    problem.under(key)
}

/// Shows a value in a message. Structures are not shown, because they could hold a password.
pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::Array(_) => "[…]".into(),
        Value::Object(_) => "{…}".into(),
        Value::String(text) if text.contains("://") || text.len() > 80 => "\"…\"".into(),
        scalar => scalar.to_string(),
    }
}
