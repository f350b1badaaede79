use std::fmt;

use serde_json::{Map, Value};

use crate::bindings::eclusa::connector::types;

/// A failure or a warning, in the one shape that Eclusa reports everywhere.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem(Box<Parts>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Parts {
    code: String,
    message: String,
    hint: Option<String>,
    field: Option<String>,
    details: Map<String, Value>,
}

/// Makes a [`Problem`] whose text is in the plugin's catalogue, with the entry's variables.
///
/// ```
/// let problem = eclusa_sdk::problem!("key_invalid-array", key = "tag");
/// assert_eq!(problem.code(), "key_invalid");
/// ```
#[macro_export]
macro_rules! problem {
    ($entry:expr $(, $name:ident = $value:expr)* $(,)?) => {
        $crate::Problem::translated($entry)$(.with(stringify!($name), $value))*
    };
}

impl Problem {
    /// A problem with its own text. `code` is a stable name in snake case.
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        let code = code.to_owned();
        let message = message.into();
        Self(Box::new(Parts { code, message, ..Parts::default() }))
    }

    /// A problem whose text is the catalogue's entry `code` or `code-reason`.
    pub fn translated(entry: &str) -> Self {
        match entry.split_once('-') {
            Some((code, reason)) => Self::new(code, "").with("reason", reason),
            None => Self::new(entry, ""),
        }
    }

    /// Adds advice on how to fix the problem.
    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Names the job's key that is at fault, unless one is named already.
    #[must_use]
    pub fn at(mut self, field: &str) -> Self {
        self.0.field.get_or_insert_with(|| field.to_owned());
        self
    }

    /// Adds a fact to the details.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.details.insert(name.to_owned(), value.into());
        self
    }

    /// Marks the problem as an intended refusal of something that an earlier version accepted, so
    /// that probation does not count it against this version.
    #[must_use]
    pub fn intended(self) -> Self {
        self.with("intended", true)
    }

    /// Changes the code, and keeps the rest.
    #[must_use]
    pub fn with_code(mut self, code: &str) -> Self {
        self.0.code = code.to_owned();
        self
    }

    /// The stable name of the problem.
    pub fn code(&self) -> &str {
        &self.0.code
    }

    /// One fact of the details.
    pub fn detail(&self, name: &str) -> Option<&Value> {
        self.0.details.get(name)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts { code, message, details, .. } = &*self.0;
        write!(f, "{code}: {message} {}", Value::Object(details.clone()))
    }
}

impl std::error::Error for Problem {}

impl From<bson::error::Error> for Problem {
    fn from(error: bson::error::Error) -> Self {
        problem!("value_invalid-bson", cause = error.to_string())
    }
}

impl From<types::Problem> for Problem {
    fn from(problem: types::Problem) -> Self {
        let types::Problem { code, message, hint, field, details } = problem;
        let details = serde_json::from_str(&details).unwrap_or_default();
        Self(Box::new(Parts { code, message, hint, field, details }))
    }
}

impl From<Problem> for types::Problem {
    fn from(problem: Problem) -> Self {
        let Parts { code, message, hint, field, details } = *problem.0;
        let details = Value::Object(details).to_string();
        Self { code, message, hint, field, details }
    }
}
