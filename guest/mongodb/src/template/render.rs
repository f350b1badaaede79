use std::borrow::Cow;

use eclusa_sdk::bson::{Bson, Document};
use eclusa_sdk::date::check_epoch;
use eclusa_sdk::json::{Encoder, without_wrappers};
use eclusa_sdk::serde_json::{self, Map, Value};
use eclusa_sdk::{Problem, problem};

use super::date::Conversion;
use super::{Escape, Piece, Template};

/// What a placeholder stands for.
pub(crate) enum Binding<'a> {
    /// A parameter or a variable. An object or an array becomes its JSON text.
    Value(&'a Value),
    /// JSON text from a payload, which keeps its structure when alone in a string.
    Payload(Cow<'a, str>),
}

pub(crate) trait Bindings {
    fn get(&self, name: &str) -> Result<Binding<'_>, Problem>;

    /// Whether the name stands for a part of a message.
    fn is_payload(&self, _name: &str) -> bool {
        false
    }
}

impl Bindings for Map<String, Value> {
    fn get(&self, name: &str) -> Result<Binding<'_>, Problem> {
        let value = Map::get(self, name).map(Binding::Value);
        value.ok_or_else(|| problem!("placeholder_unknown", name = name))
    }
}

/// One item of a list, for the lone placeholder that stands for the list.
struct Item<'a>(&'a Value);

impl Bindings for Item<'_> {
    fn get(&self, _: &str) -> Result<Binding<'_>, Problem> {
        Ok(Binding::Value(self.0))
    }
}

/// Removes the wrappers from payload values, so that a conversion accepts either JSON format.
pub(super) struct Unwrapped<'a>(pub(super) &'a dyn Bindings);

impl Bindings for Unwrapped<'_> {
    fn get(&self, name: &str) -> Result<Binding<'_>, Problem> {
        Ok(match self.0.get(name)? {
            Binding::Payload(json) => {
                Binding::Payload(without_wrappers(&json).map_or(json, Cow::from))
            }
            value => value,
        })
    }
}

/// Whether the value is an array without nulls. A null would match every document that lacks the
/// field.
pub(crate) fn is_list(value: &Value) -> bool {
    value.as_array().is_some_and(|items| !items.contains(&Value::Null))
}

/// Whether [`Template::resolve_known`] could resolve all of this value.
pub(crate) fn is_known(value: &Bson) -> bool {
    match value {
        Bson::Symbol(_) => false,
        Bson::Array(items) => items.iter().all(is_known),
        Bson::Document(fields) => fields.values().all(is_known),
        _ => true,
    }
}

impl Template {
    /// Appends the JSON text that the bindings give.
    pub(crate) fn render(&self, bindings: &impl Bindings, out: &mut String) -> Result<(), Problem> {
        match self {
            Self::Literal(json) => out.push_str(json),
            Self::Text(pieces, escape) => render_text(pieces, *escape, bindings, out)?,
            Self::Array(items) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    out.push_str(if index == 0 { "" } else { "," });
                    item.render(bindings, out)?;
                }
                out.push(']');
            }
            Self::List(template) => {
                let name = template.names().concat();
                let items = match bindings.get(&name)? {
                    Binding::Value(list @ Value::Array(items)) if is_list(list) => items,
                    _ => return Err(problem!("parameter_invalid-list", name = name)),
                };
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    out.push_str(if index == 0 { "" } else { "," });
                    template.render(&Item(item), out)?;
                }
                out.push(']');
            }
            Self::Object(fields) if let Some(date) = Conversion::of(fields) => {
                out.push_str(&format!(r#"{{"$date":{}}}"#, date.millis(bindings)?));
            }
            Self::Object(fields) if self.is_wrapper() && self.has_payload(bindings) => {
                render_wrapper(&fields[0], bindings, out)?;
            }
            Self::Object(fields) => {
                out.push('{');
                for (index, (key, value)) in fields.iter().enumerate() {
                    out.extend([if index == 0 { "" } else { "," }, &quote(key), ":"]);
                    value.render(bindings, out)?;
                }
                out.push('}');
            }
        }
        Ok(())
    }

    fn has_payload(&self, bindings: &impl Bindings) -> bool {
        match self {
            Self::Text(pieces, _) => {
                pieces.iter().filter_map(Piece::name).any(|name| bindings.is_payload(name))
            }
            other => other.children().any(|child| child.has_payload(bindings)),
        }
    }

    /// The BSON value that the bindings give.
    pub(crate) fn resolve(&self, bindings: &impl Bindings) -> Result<Bson, Problem> {
        let mut json = String::from(r#"{"":"#);
        self.render(bindings, &mut json)?;
        json.push('}');
        let mut holder = Document::try_from(Encoder::default().document(&json)?)?;
        Ok(holder.remove("").unwrap_or(Bson::Null))
    }

    /// Like [`resolve`](Self::resolve), before any run. A value that depends on an `unknown` name
    /// becomes a symbol that describes it, which [`is_known`] detects.
    pub(crate) fn resolve_known(
        &self,
        bindings: &impl Bindings,
        unknown: &impl Fn(&str) -> bool,
    ) -> Bson {
        let resolve = |part: &Self| part.resolve_known(bindings, unknown);
        match self {
            _ if !self.names().into_iter().any(unknown)
                && let Ok(value) = self.resolve(bindings) =>
            {
                value
            }
            Self::Array(items) => items.iter().map(resolve).collect(),
            Self::Object(fields) if !self.is_wrapper() => {
                let fields = fields.iter().map(|(key, value)| (key.clone(), resolve(value)));
                Document::from_iter(fields).into()
            }
            _ => Bson::Symbol(format!("{self:?}")),
        }
    }

    /// Like [`resolve`](Self::resolve), but the result must be an object.
    pub(crate) fn document(&self, bindings: &impl Bindings) -> Result<Document, Problem> {
        match self.resolve(bindings)? {
            Bson::Document(document) => Ok(document),
            _ => Err(problem!("config_invalid-object")),
        }
    }
}

fn render_wrapper(
    (key, operand): &(String, Template),
    bindings: &impl Bindings,
    out: &mut String,
) -> Result<(), Problem> {
    out.extend([r#"{""#, key, r#"":"#]);
    let start = out.len();
    operand.render(bindings, out)?;
    // The encoder accepts a value that is already in the same wrapper, which is the common case.
    let inner = out[start..].strip_prefix(r#"{""#).and_then(|rest| rest.split('"').next());
    if out[start..].contains("\"$") && (operand.sole_name().is_none() || inner != Some(key)) {
        out.truncate(start);
        operand.render(&Unwrapped(bindings), out)?;
    }
    if key == "$date" {
        check_epoch(&out[start..])?;
    }
    out.push('}');
    Ok(())
}

fn render_text(
    pieces: &[Piece],
    escape: Escape,
    bindings: &impl Bindings,
    out: &mut String,
) -> Result<(), Problem> {
    if let [Piece::Placeholder(name)] = pieces
        && escape != Escape::Pattern
    {
        let typed = match bindings.get(name)? {
            Binding::Payload(json) => Some(json),
            Binding::Value(scalar @ (Value::Null | Value::Bool(_) | Value::Number(_))) => {
                Some(scalar.to_string().into())
            }
            Binding::Value(_) => None,
        };
        if let Some(json) = typed {
            out.push_str(&json);
            return Ok(());
        }
    }
    let mut text = String::new();
    for piece in pieces {
        match piece {
            Piece::Text(plain) => text.push_str(plain),
            Piece::Placeholder(name) => {
                let value = bindings.get(name)?.into_text();
                match escape {
                    Escape::Pattern => push_pattern(&value, &mut text),
                    Escape::NoPath if text.is_empty() && value.starts_with('$') => {
                        return Err(problem!("parameter_invalid-path", name = name.as_str()));
                    }
                    Escape::None | Escape::NoPath => text.push_str(&value),
                }
            }
        }
    }
    out.push_str(&quote(&text));
    Ok(())
}

impl<'a> Binding<'a> {
    fn into_text(self) -> Cow<'a, str> {
        match self {
            Self::Value(Value::String(text)) => text.into(),
            Self::Value(other) => other.to_string().into(),
            Self::Payload(json) if let Some(plain) = without_wrappers(&json) => {
                serde_json::from_str::<String>(&plain).unwrap_or(plain).into()
            }
            Self::Payload(json) => {
                serde_json::from_str(&json).unwrap_or_else(|_| compact(&json)).into()
            }
        }
    }
}

/// Drops the spaces between tokens. Parsing would round long numbers.
fn compact(json: &str) -> String {
    let mut quoted = false;
    let mut escaped = false;
    let keep = |c: &char| {
        quoted ^= *c == '"' && !escaped;
        escaped = *c == '\\' && !escaped;
        quoted || !c.is_ascii_whitespace()
    };
    json.chars().filter(keep).collect()
}

/// Escapes a value for a regular expression. A backslash makes any ASCII character literal, except
/// a letter or a digit.
fn push_pattern(value: &str, pattern: &mut String) {
    for c in value.chars() {
        match c {
            '\0' => pattern.push_str("\\x00"),
            _ if c.is_ascii() && !c.is_ascii_alphanumeric() => pattern.extend(['\\', c]),
            _ => pattern.push(c),
        }
    }
}

fn quote(text: &str) -> String {
    Value::from(text).to_string()
}
