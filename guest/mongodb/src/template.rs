//! JSON with `{{placeholders}}` in its strings.
//!
//! The text is parsed once, when no value is known, and values are then written
//! into the parsed structure. So a value can never add a key, an operator or
//! another placeholder.

mod context;
mod date;
mod parse;
mod render;

pub(crate) use context::Context;
use eclusa_sdk::json;
pub(crate) use render::{Binding, Bindings, is_known, is_list};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Template {
    /// The JSON text of a scalar without placeholders.
    Literal(String),
    /// A string with at least one placeholder.
    Text(Vec<Piece>, Escape),
    Array(Vec<Template>),
    Object(Vec<(String, Template)>),
    /// A lone placeholder, bare or in a wrapper, where an operator takes a list. It is filled in
    /// once for each item of its value.
    List(Box<Template>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Piece {
    Text(String),
    Placeholder(String),
}

/// How a value is escaped, so that the server treats it only as data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Escape {
    None,
    /// The value is part of a regular expression.
    Pattern,
    /// The server might read `$name` as a field here, and does not accept `$literal`.
    NoPath,
}

impl Template {
    pub(crate) const EMPTY: Self = Self::Object(Vec::new());

    /// The name of every placeholder within.
    pub(crate) fn names(&self) -> Vec<&str> {
        match self {
            Self::Text(pieces, _) => pieces.iter().filter_map(Piece::name).collect(),
            other => other.children().flat_map(Self::names).collect(),
        }
    }

    /// The names of the placeholders that stand for lists.
    pub(crate) fn list_names(&self) -> Vec<&str> {
        match self {
            Self::List(item) => item.names(),
            other => other.children().flat_map(Self::list_names).collect(),
        }
    }

    /// Whether an object at any depth has one of these keys.
    pub(crate) fn has_key(&self, keys: &[&str]) -> bool {
        matches!(self, Self::Object(fields) if fields.iter().any(|(key, _)| keys.contains(&&**key)))
            || self.children().any(|child| child.has_key(keys))
    }

    pub(crate) fn children(&self) -> impl Iterator<Item = &Self> {
        let (items, fields): (&[_], &[_]) = match self {
            Self::Literal(_) | Self::Text(..) => (&[], &[]),
            Self::Array(items) => (items, &[]),
            Self::List(item) => (std::slice::from_ref(item), &[]),
            Self::Object(fields) => (&[], fields),
        };
        items.iter().chain(fields.iter().map(|(_, value)| value))
    }

    /// The placeholder's name, if this is a string with nothing else in it.
    pub(crate) fn sole_name(&self) -> Option<&str> {
        match self {
            Self::Text(pieces, _) if pieces.len() == 1 => pieces[0].name(),
            _ => None,
        }
    }

    /// The key and the value of an object that has one field.
    pub(crate) fn sole_field(&self) -> Option<(&str, &Self)> {
        match self {
            Self::Object(fields) if fields.len() == 1 => Some((&fields[0].0, &fields[0].1)),
            _ => None,
        }
    }

    /// The value under a key of an object.
    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        let Self::Object(fields) = self else { return None };
        fields.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Whether this is a type wrapper, such as `{"$date": …}`.
    pub(crate) fn is_wrapper(&self) -> bool {
        self.sole_field().is_some_and(|(key, _)| json::is_wrapper(key))
    }

    /// A copy with null for every value that depends on an `unknown` name, so that
    /// the rest can be checked before any run.
    pub(crate) fn without(&self, unknown: &impl Fn(&str) -> bool) -> Self {
        let is_value = self.is_wrapper() || matches!(self, Self::Text(..));
        match self {
            _ if is_value && self.names().into_iter().any(unknown) => Self::Literal("null".into()),
            Self::List(_) if self.names().into_iter().any(unknown) => Self::Array(Vec::new()),
            Self::Array(items) => {
                Self::Array(items.iter().map(|item| item.without(unknown)).collect())
            }
            Self::Object(fields) => {
                let field = |(key, value): &(String, Self)| (key.clone(), value.without(unknown));
                Self::Object(fields.iter().map(field).collect())
            }
            scalar => scalar.clone(),
        }
    }
}

impl Piece {
    fn name(&self) -> Option<&str> {
        match self {
            Self::Text(_) => None,
            Self::Placeholder(name) => Some(name),
        }
    }
}

#[cfg(test)]
mod tests;
