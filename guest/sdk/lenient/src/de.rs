//! A deserializer that reads each field of a struct in the lenient form of its type.

use std::{fmt, slice};

use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, MapAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use serde_json::Value;

use crate::{Expected, Mistake, choice, flag, integer, is_blank, names, text};

/// Reads a struct. `get` is asked for each field in the order of declaration, and for no other key.
///
/// A blank value is absent. A `bool` is read as a [`flag`], a string as [`text`], a `u64` as an
/// [`integer`], an enum as a [`choice`] and a sequence as [`names`]. Any other type gets the value
/// as it was written.
pub fn deserialize<'a, T: Deserialize<'a>>(
    mut get: impl FnMut(&'static str) -> Option<&'a Value>,
) -> Result<T, Mistake> {
    T::deserialize(Table { get: &mut get, keys: [].iter(), entry: ("", &Value::Null) })
}

/// Deserializes a field with a conversion such as [`integer`], and keeps what that expected.
pub fn deserialize_with<'a, D: Deserializer<'a>, T>(
    deserializer: D,
    convert: impl FnOnce(&Value) -> Result<T, Expected>,
) -> Result<T, D::Error> {
    convert(&Value::deserialize(deserializer)?).map_err(de::Error::custom)
}

/// Serde lets a type report only text, so each form is shown as JSON, which [`Mistake`] reads back.
impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other(reason) => reason.fmt(f),
            form => serde_json::json!(form).fmt(f),
        }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.expected)
    }
}

impl std::error::Error for Mistake {}

impl de::Error for Mistake {
    fn custom<T: fmt::Display>(reason: T) -> Self {
        let reason = reason.to_string();
        let expected = serde_json::from_str(&reason).unwrap_or(Expected::Other(reason));
        Self { key: String::new(), found: Box::default(), expected }
    }
}

struct Table<'a, 'g> {
    get: &'g mut dyn FnMut(&'static str) -> Option<&'a Value>,
    keys: slice::Iter<'static, &'static str>,
    /// The key that was given last, and its value.
    entry: (&'static str, &'a Value),
}

impl<'a> Deserializer<'a> for Table<'a, '_> {
    type Error = Mistake;

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        visitor.visit_map(Self { keys: fields.iter(), ..self })
    }

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value, Mistake> {
        Err(de::Error::custom("settings need a struct with named fields, and none flattened"))
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'a> MapAccess<'a> for Table<'a, '_> {
    type Error = Mistake;

    fn next_key_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mistake> {
        let mut entries = self.keys.by_ref().filter_map(|key| Some((*key, (self.get)(key)?)));
        let Some(entry) = entries.find(|(_, value)| !is_blank(value)) else { return Ok(None) };
        self.entry = entry;
        seed.deserialize(StrDeserializer::new(entry.0)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, Mistake> {
        let (key, value) = self.entry;
        let locate = |mistake| Mistake { key: key.into(), found: value.clone().into(), ..mistake };
        seed.deserialize(Field(value)).map_err(locate)
    }
}

/// A value that is not blank.
struct Field<'a>(&'a Value);

impl<'a> Deserializer<'a> for Field<'a> {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.0.deserialize_any(visitor).map_err(de::Error::custom)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_some(self)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_bool(flag(self.0).map_err(Mistake::custom)?)
    }

    fn deserialize_u64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_u64(integer(self.0, 0..=u64::MAX).map_err(Mistake::custom)?)
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_borrowed_str(text(self.0).map_err(Mistake::custom)?)
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.deserialize_str(visitor)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let names = names(self.0).map_err(Mistake::custom)?;
        visitor.visit_seq(SeqDeserializer::new(names.into_iter()))
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &str,
        variants: &[&str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let choices = Vec::from_iter(variants.iter().map(|name| (*name, *name)));
        let name = choice(self.0, &choices).map_err(Mistake::custom)?;
        visitor.visit_enum(StrDeserializer::new(name))
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 u32 f32 f64 char bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct map struct identifier ignored_any
    }
}
