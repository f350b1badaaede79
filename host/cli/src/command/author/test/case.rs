//! An author's test cases: settings, input and the expected result.

use std::path::PathBuf;

use eclusa::{Configuration, Rehearsal, Result, Role};
use eclusa_core::problem;
use serde_json::{Map, Value, json};

use super::{Check, TestPlugin};

const EXPECTATIONS: [&str; 5] = ["output", "rejected", "queries", "checkpoint", "problem"];

/// A value of up to this many bytes is shown whole when it differs.
const SHORT: usize = 40;

pub(crate) struct Case {
    name: String,
    rehearsal: Rehearsal,
    expect: Map<String, Value>,
}

impl Case {
    pub(crate) fn read_all(files: &[PathBuf]) -> Result<Vec<Self>> {
        let mut cases = Vec::new();
        for path in files {
            let file = Configuration::read(path)?.to_json();
            for (name, keys) in file.as_object().into_iter().flatten() {
                cases.push(Self::read(name, keys.clone())?);
            }
        }
        Ok(cases)
    }

    fn read(name: &str, mut keys: Value) -> Result<Self> {
        let invalid = |cause: String| problem!("usage_invalid-case", name = name, cause = cause);
        let expect = match keys.as_object_mut().and_then(|keys| keys.shift_remove("expect")) {
            Some(Value::Object(expect)) if !expect.is_empty() => expect,
            _ => return Err(invalid("it expects nothing".into())),
        };
        if let Some(key) = expect.keys().find(|key| !EXPECTATIONS.contains(&key.as_str())) {
            return Err(invalid(format!("unknown expectation `{key}`")));
        }
        let rehearsal = serde_json::from_value(keys).map_err(|error| invalid(error.to_string()))?;
        Ok(Self { name: name.to_owned(), rehearsal, expect })
    }

    /// Returns the case's call, if it is for this role and expects no problem.
    pub(super) fn accepted_by(&self, role: Role) -> Option<&Rehearsal> {
        let is_accepted = self.rehearsal.role == role && !self.expect.contains_key("problem");
        is_accepted.then_some(&self.rehearsal)
    }

    pub(super) async fn check(&self, plugin: &TestPlugin<'_>) -> Check {
        let failure = match plugin.rehearse(&self.rehearsal).await {
            Ok(seen) => self.difference(&json!(seen)),
            Err(problem) if self.expect.get("problem") == Some(&problem.code().into()) => None,
            Err(problem) => Some(plugin.explain(&problem)),
        };
        Check::new(self.name.clone(), failure)
    }

    fn difference(&self, seen: &Value) -> Option<String> {
        // A rejection that the case does not expect is a failure too.
        let mut expected = self.expect.clone();
        expected.entry("rejected").or_insert(json!([]));
        let (key, value) = expected.iter().find(|(key, value)| seen[key] != **value)?;
        Some(first_difference(key, value, &seen[key]))
    }
}

/// Goes into long objects and arrays for as long as they have the same keys.
fn first_difference(path: &str, expected: &Value, found: &Value) -> String {
    let parts: Vec<(String, &Value, &Value)> = match (expected, found) {
        _ if expected.to_string().len() <= SHORT => Vec::new(),
        (Value::Array(expected), Value::Array(found)) if expected.len() == found.len() => {
            let items = expected.iter().zip(found).enumerate();
            items.map(|(at, (expected, found))| (at.to_string(), expected, found)).collect()
        }
        (Value::Object(expected), Value::Object(found)) if expected.len() == found.len() => {
            let fields =
                expected.iter().map(|(key, own)| Some((key.clone(), own, found.get(key)?)));
            fields.collect::<Option<_>>().unwrap_or_default()
        }
        _ => Vec::new(),
    };
    match parts.into_iter().find(|(_, expected, found)| expected != found) {
        Some((key, expected, found)) => first_difference(&format!("{path}.{key}"), expected, found),
        None => format!("expected {path} {expected}, found {found}"),
    }
}
