//! Reads one table of a configuration, in the forms that people write, and finds its unknown keys.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use eclusa_core::{JobName, Problem, Result, nearest, problem};
use eclusa_lenient::{self as lenient, Expected, Mistake};
use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::form;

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
        self.fields.get(key).filter(|value| !lenient::is_blank(value))
    }

    /// Reads the keys that are the fields of a struct.
    pub(crate) fn parse<T: Deserialize<'a>>(&mut self) -> Result<T> {
        self.parse_only(|_| true)
    }

    /// Reads only some fields of a struct. The others get their defaults, and their keys are unknown.
    pub(crate) fn parse_only<T: Deserialize<'a>>(
        &mut self,
        takes: impl Fn(&str) -> bool,
    ) -> Result<T> {
        lenient::deserialize(|key| if takes(key) { self.get(key) } else { None }).map_err(explain)
    }

    fn read<T>(
        &mut self,
        key: &'static str,
        convert: impl FnOnce(&'a Value) -> Result<T, Expected>,
    ) -> Result<Option<T>> {
        lenient::read(key, self.get(key), convert).map_err(explain)
    }

    pub(crate) fn text(&mut self, key: &'static str) -> Result<Option<&'a str>> {
        self.read(key, lenient::text)
    }

    pub(crate) fn flag(&mut self, key: &'static str) -> Result<Option<bool>> {
        self.read(key, lenient::flag)
    }

    pub(crate) fn integer(
        &mut self,
        key: &'static str,
        range: RangeInclusive<u64>,
    ) -> Result<Option<u64>> {
        self.read(key, |value| lenient::integer(value, range))
    }

    pub(crate) fn duration(&mut self, key: &'static str) -> Result<Option<Duration>> {
        self.read(key, form::to_duration)
    }

    pub(crate) fn choice<T: Copy>(
        &mut self,
        key: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        self.read(key, |value| lenient::choice(value, choices))
    }

    pub(crate) fn names(&mut self, key: &'static str) -> Result<Option<Vec<String>>> {
        self.read(key, form::to_names)
    }

    /// Reads distinct jobs, each written as `job` or as `application/job`.
    pub(crate) fn job_names(
        &mut self,
        key: &'static str,
        application: &str,
    ) -> Result<Vec<JobName>> {
        let parse =
            |name: &String| name.parse().unwrap_or_else(|_| JobName::new(application, name));
        Ok(IndexSet::<_>::from_iter(self.names(key)?.iter().flatten().map(parse))
            .into_iter()
            .collect())
    }

    pub fn table(&mut self, key: &'static str) -> Result<Option<&'a Map<String, Value>>> {
        self.get(key).map(|value| Ok(Self::of(value)?.fields)).transpose().under(key)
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

fn explain(Mistake { key, found, expected, .. }: Mistake) -> Problem {
    let found = describe(&found);
    let problem = match expected {
        Expected::Text => problem!("config_invalid-text", found = found),
        Expected::Flag => problem!("config_invalid-flag", found = found),
        Expected::Integer(min, max) => {
            problem!("config_invalid-integer", found = found, min = min, max = max)
        }
        Expected::Size(min, max) => {
            problem!("config_invalid-size", found = found, min = ByteSize(min), max = ByteSize(max))
        }
        Expected::Choice(all) => problem!("config_invalid-choice", found = found, choices = all),
        Expected::Names => problem!("config_invalid-names", found = found),
        Expected::Duration => problem!("config_invalid-duration", found = found),
        // A type's own reason may quote a password.
        _ => problem!("config_invalid-setting", cause = found),
    };
    problem.under(&key)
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
