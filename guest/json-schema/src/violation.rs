//! The first rule that a payload breaks, and where.

use eclusa_sdk::serde_json::Value;
use eclusa_sdk::{Problem, json};

use crate::reference::step;

/// It stays small until it is reported, because `anyOf` and its like discard most of them.
pub(crate) struct Violation<'a> {
    /// The catalogue's entry, whose reason is the keyword.
    entry: &'static str,
    found: &'a Value,
    /// What the keyword asked for.
    expected: Value,
    /// A JSON pointer, which grows at its start as the violation is passed up.
    path: String,
}

impl<'a> Violation<'a> {
    pub(crate) fn new(entry: &'static str, found: &'a Value, expected: impl Into<Value>) -> Self {
        Self { entry, found, expected: expected.into(), path: String::new() }
    }

    /// The same violation, as the value that has this property or item sees it.
    pub(crate) fn within(mut self, name: &str) -> Self {
        self.path.insert_str(0, &step(name));
        self
    }
}

impl From<Violation<'_>> for Problem {
    fn from(Violation { entry, found, expected, path }: Violation) -> Self {
        let expected = expected.as_str().map_or_else(|| expected.to_string(), Into::into);
        Self::translated(entry)
            .with("rule", entry.split('-').nth(1))
            .with("place", format!("payload{}", json::excerpt(&path)))
            .with("path", path)
            .with("expected", json::excerpt(&expected))
            .with("found", json::excerpt(&found.to_string()))
    }
}
