//! The single type for every failure and warning.

mod catalogue;
mod code;
mod language;
mod remedy;
#[cfg(feature = "utoipa")]
mod schema;
mod values;

use std::path::Path;
use std::{fmt, io};

pub use catalogue::Catalogue;
pub use code::{Code, Party};
pub use language::{Audience, Language};
pub use remedy::Remedy;
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

/// The result of anything that Eclusa does.
pub type Result<T, E = Problem> = std::result::Result<T, E>;

/// A failure or a warning: what happened, what to do about it, and a stable code.
///
/// It serialises as `{code, message, hint, field, details}` and any `remedies`, in English unless
/// [`Language::localize`] says otherwise. It never holds a password.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem(Box<Parts>);

#[derive(Clone, Debug, PartialEq)]
struct Parts {
    code: String,
    texts: [Text; Language::ALL.len()],
    field: Option<String>,
    details: Map<String, Value>,
    others: Vec<Problem>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text {
    pub message: String,
    pub hint: Option<String>,
}

/// Makes a problem from the host's catalogue entry `code` or `code-reason`, and its variables.
#[macro_export]
macro_rules! problem {
    ($entry:expr $(, $name:ident = $value:expr)* $(,)?) => {
        $crate::Problem::of($entry, vec![$((stringify!($name), $value.to_string())),*])
    };
}

impl Problem {
    #[doc(hidden)]
    pub fn of(entry: &str, variables: Vec<(&str, String)>) -> Self {
        let (code, reason) = entry.split_once('-').unzip();
        let variables =
            reason.map(|reason| ("reason", reason.to_owned())).into_iter().chain(variables);
        let details = variables.map(|(name, value)| (name.to_owned(), value.into())).collect();
        let untranslated = Text { message: entry.to_owned(), hint: None };
        Self::from_catalogue(Catalogue::host(), code.unwrap_or(entry), details, &untranslated)
    }

    /// Takes the texts from `catalogue`, or uses `fallback` if the catalogue has no entry.
    #[doc(hidden)]
    pub fn from_catalogue(
        catalogue: &Catalogue,
        code: &str,
        details: Map<String, Value>,
        fallback: &Text,
    ) -> Self {
        let entry = Self::entry(code, &details);
        let text = |language| catalogue.text(language, &entry, &details);
        let texts =
            Language::ALL.map(|language| text(language).unwrap_or_else(|| fallback.clone()));
        Self(Box::new(Parts { code: code.into(), texts, field: None, details, others: Vec::new() }))
    }

    fn entry(code: &str, details: &Map<String, Value>) -> String {
        match details.get("reason").and_then(Value::as_str) {
            Some(reason) => format!("{code}-{reason}"),
            None => code.to_owned(),
        }
    }

    #[doc(hidden)]
    pub fn from_parts(
        code: String,
        text: impl Fn(Language) -> Text,
        field: Option<String>,
        details: Map<String, Value>,
    ) -> Self {
        let texts = Language::ALL.map(text);
        Self(Box::new(Parts { code, texts, field, details, others: Vec::new() }))
    }

    #[doc(hidden)]
    pub fn io(path: &Path, error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull => crate::problem!("store_failed-full"),
            _ => Self::file(path, error),
        }
    }

    /// As [`io`](Self::io), for a file outside the data folder.
    #[doc(hidden)]
    pub fn file(path: &Path, error: &io::Error) -> Self {
        #[cfg(unix)]
        if let Some(rustix::io::Errno::MFILE | rustix::io::Errno::NFILE) =
            rustix::io::Errno::from_io_error(error)
        {
            return crate::problem!("host_starved-files");
        }
        crate::problem!("io_failed-file", path = path.display(), cause = error)
    }

    /// Gathers problems into the first of them; `Ok` if there are none.
    #[doc(hidden)]
    pub fn join(problems: Vec<Self>) -> Result<()> {
        let mut problems = problems.into_iter();
        let Some(mut first) = problems.next() else { return Ok(()) };
        first.0.others.extend(problems);
        Err(first)
    }

    #[doc(hidden)]
    pub fn followed_by(mut self, other: Self) -> Self {
        self.0.others.push(other);
        self
    }

    /// Wraps this problem in `entry`, which quotes the message as `$cause`, the hint as `$advice`.
    #[doc(hidden)]
    pub fn within(self, entry: &str, variables: Vec<(&str, String)>) -> Self {
        let in_language = |language: Language| {
            let advice = self.hint(language).unwrap_or_default();
            let quoted = vec![("cause", self.message(language).into()), ("advice", advice.into())];
            Self::of(entry, [variables.clone(), quoted].concat())
        };
        let mut outer = in_language(Language::English).with("cause_code", self.code());
        outer.0.texts =
            Language::ALL.map(|language| in_language(language).0.texts[language as usize].clone());
        outer.0.details.shift_remove("advice");
        // The root cause is external text, which a front end may want to show separately.
        let quoted = if self.details().contains_key("cause_code") { "root_cause" } else { "cause" };
        if let Some(root) = self.details().get(quoted) {
            outer = outer.with("root_cause", root.clone());
        }
        outer.0.field = self.0.field;
        outer
    }

    /// Keeps the code and the details, but takes the texts from `entry`, as in `within`.
    #[doc(hidden)]
    pub fn reworded(mut self, entry: &str) -> Self {
        self.0.texts = self.clone().within(entry, Vec::new()).0.texts;
        self
    }

    #[doc(hidden)]
    #[must_use]
    pub fn without_field(mut self) -> Self {
        self.0.field = None;
        self
    }

    /// Puts the field under `parent`, or names `parent` if there was no field.
    #[doc(hidden)]
    pub fn under(mut self, parent: &str) -> Self {
        self.0.field = match self.0.field.take() {
            Some(field) if parent.is_empty() => Some(field),
            Some(field) => Some(format!("{parent}.{field}")),
            None => (!parent.is_empty()).then(|| parent.to_owned()),
        };
        self
    }

    #[doc(hidden)]
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.details.insert(name.to_owned(), value.into());
        self
    }

    /// A stable name in snake case, such as `key_missing`.
    pub fn code(&self) -> &str {
        &self.0.code
    }

    /// What happened.
    pub fn message(&self, language: Language) -> &str {
        &self.0.texts[language as usize].message
    }

    /// What to do about it.
    pub fn hint(&self, language: Language) -> Option<&str> {
        self.0.texts[language as usize].hint.as_deref()
    }

    /// The configuration key at fault, such as `applications.plant.collectors.events.filter`.
    pub fn field(&self) -> Option<&str> {
        self.0.field.as_deref()
    }

    /// The facts behind the message, for programs.
    pub fn details(&self) -> &Map<String, Value> {
        &self.0.details
    }

    /// This problem, then any others that the same check found.
    pub fn all(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.0.others)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(field) = self.field() {
            write!(f, "{field}: ")?;
        }
        write!(f, "{} [{}]", self.message(Language::English), self.code())
    }
}

impl std::error::Error for Problem {}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let language = Language::current();
        let audience = language::audience();
        let hidden =
            audience.filter(|reader| !reader.sees_values).and_then(|_| self.without_values());
        let shown = hidden.as_ref().unwrap_or(self);
        let mut remedies = shown.remedies(language);
        let reword = |hint: &str| {
            audience.map_or(hint.into(), |audience| audience.reword(hint, &mut remedies))
        };
        let hint = shown.hint(language).map(reword);
        let mut shape =
            serializer.serialize_struct("Problem", 5 + usize::from(!remedies.is_empty()))?;
        shape.serialize_field("code", shown.code())?;
        shape.serialize_field("message", shown.message(language))?;
        shape.serialize_field("hint", &hint)?;
        shape.serialize_field("field", &shown.field())?;
        shape.serialize_field("details", shown.details())?;
        if !remedies.is_empty() {
            shape.serialize_field("remedies", &remedies)?;
        }
        shape.end()
    }
}

#[doc(hidden)]
impl From<eclusa_guard::Violation> for Problem {
    fn from(violation: eclusa_guard::Violation) -> Self {
        crate::problem!(violation.entry(), name = violation.name())
    }
}

/// Truncates external text to a length that fits in a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(600) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
