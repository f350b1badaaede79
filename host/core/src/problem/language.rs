use std::cell::Cell;

use serde::{Serialize, Serializer};

use super::Remedy;

/// A language that problems are worded in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Language {
    /// `en`
    #[default]
    English,
    /// `pt-BR`
    Portuguese,
}

thread_local! {
    /// Serde has no way to pass a context down to the problems within a value.
    static SERIALIZING_IN: Cell<Language> = const { Cell::new(Language::English) };
    static AUDIENCE: Cell<Option<Audience>> = const { Cell::new(None) };
}

/// Adapts serialised problems to a reader who does not use the `eclusa` command.
///
/// Hints normally quote commands and mention configuration files. To show problems in your own API
/// or user interface, serialise them inside [`apply`](Self::apply).
#[derive(Clone, Copy, Debug)]
pub struct Audience {
    /// Returns the text that replaces a remedy's `eclusa` command in a hint.
    pub describe: fn(&Remedy) -> String,
    /// Whether a problem may quote a document or a payload. If not, such values are hidden.
    pub sees_values: bool,
}

impl Language {
    #[doc(hidden)]
    pub const ALL: [Self; 2] = [Self::English, Self::Portuguese];

    /// The language of a tag or a locale, such as `pt-BR` or `en_US.UTF-8`.
    pub fn from_tag(tag: &str) -> Option<Self> {
        match tag.trim().split(['-', '_', '.']).next()?.to_lowercase().as_str() {
            "en" => Some(Self::English),
            "pt" => Some(Self::Portuguese),
            _ => None,
        }
    }

    /// `en` or `pt-BR`.
    pub fn tag(self) -> &'static str {
        match self {
            Self::English => "en",
            Self::Portuguese => "pt-BR",
        }
    }

    /// Wraps a value so that each [`Problem`](crate::Problem) in it serialises in this language.
    pub fn localize(self, value: impl Serialize) -> impl Serialize {
        Localized(self, value)
    }

    pub(crate) fn current() -> Self {
        SERIALIZING_IN.get()
    }
}

impl Audience {
    /// Replaces each command in a hint, and removes any remark in parentheses that is about
    /// configuration files.
    pub(super) fn reword(self, hint: &str, remedies: &mut [Remedy]) -> String {
        let mut reworded = String::new();
        let mut rest = hint;
        for remedy in remedies {
            let Some((before, after)) = rest.split_once(&remedy.text) else { continue };
            remedy.text = (self.describe)(remedy);
            reworded.extend([before, &remedy.text]);
            rest = after;
        }
        reworded += rest;
        let is_of_files =
            |remark: &str| ["_env", "_file", "TOML"].iter().any(|word| remark.contains(word));
        let mut parts = reworded.split(" (");
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |kept, part| match part.split_once(')') {
            Some((remark, rest)) if is_of_files(remark) => kept + rest,
            _ => kept + " (" + part,
        })
    }

    /// Runs `work`, and adapts every problem that it serialises on this thread to this audience.
    pub fn apply<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = AUDIENCE.replace(Some(self));
        let done = work();
        AUDIENCE.set(outer);
        done
    }
}

pub(super) fn audience() -> Option<Audience> {
    AUDIENCE.get()
}

struct Localized<T>(Language, T);

impl<T: Serialize> Serialize for Localized<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let outer = SERIALIZING_IN.replace(self.0);
        let serialized = self.1.serialize(serializer);
        SERIALIZING_IN.set(outer);
        serialized
    }
}
