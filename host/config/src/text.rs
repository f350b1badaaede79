//! From a file to a JSON tree. No problem here quotes the text, which may hold a password.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use eclusa_core::{Problem, Result, problem};
use eclusa_guard::MAX_DEPTH;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, LinePosition, Peek};
use serde_json::{Map, Value, json};

use crate::table::describe;

pub(crate) fn read(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)).map_err(
        |error| problem!("config_invalid-unreadable", path = path.display(), cause = error),
    )?;
    if bytes.len() as u64 > limit {
        return Err(problem!("limit_exceeded-file", path = path.display(), bytes = limit));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let is_fault = |c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER);
    match text.find(is_fault).map(|at| locate(&text, at).line) {
        Some(line) => Err(problem!("config_invalid-encoding", path = path.display(), line = line)),
        None => Ok(text.into_owned()),
    }
}

pub(crate) fn parse(text: &str) -> Result<Map<String, Value>> {
    // TOML never starts with a brace. A slash is probably a comment at the start of JSON.
    if text.trim_start().starts_with(['{', '/']) {
        return parse_object(text);
    }
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let at = error.span().map_or(0, |span| span.start);
        syntax("config_invalid-toml", text, at, error.message())
    })?;
    let mut root = from_table(table, false);
    crate::dotted::join_paths(&mut root, text);
    Ok(root)
}

fn from_table(table: toml::Table, dates_as_text: bool) -> Map<String, Value> {
    let field = |(key, value): (String, _)| {
        let value = from_toml(value, dates_as_text || key == "variables" || key == "$date");
        (key, value)
    };
    table.into_iter().map(field).collect()
}

/// TOML values that JSON lacks become Extended JSON.
fn from_toml(value: toml::Value, dates_as_text: bool) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) if number.is_finite() => number.into(),
        toml::Value::Float(number) => json!({ "$numberDouble": number.to_string() }),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(date) if dates_as_text => date.to_string().into(),
        toml::Value::Datetime(date) => json!({ "$date": date.to_string() }),
        toml::Value::Array(items) => {
            items.into_iter().map(|item| from_toml(item, dates_as_text)).collect()
        }
        toml::Value::Table(table) => from_table(table, dates_as_text).into(),
    }
}

/// Parses text as one JSON object, such as a run's parameters, more strictly than `serde_json`.
///
/// Fails with `config_invalid` if the text is not one object, repeats a key or has an integer that
/// would be rounded, or with `limit_exceeded` if it is nested too deeply.
pub fn parse_object(text: &str) -> Result<Map<String, Value>> {
    match json(text)? {
        Value::Object(object) => Ok(object),
        other => Err(problem!("config_invalid-table", found = describe(&other))),
    }
}

fn json(text: &str) -> Result<Value> {
    let mut reader = Jiter::new(text.as_bytes());
    let value =
        json_value(&mut reader, MAX_DEPTH).and_then(|value| Ok(reader.finish().map(|()| value)?));
    value.map_err(|fault| match fault {
        Fault::Syntax(error) => {
            syntax("config_invalid-json", text, error.index, &error.error_type.to_string())
        }
        Fault::Repeated(name) => {
            problem!("config_invalid-repeated", name = name, line = reader.current_position().line)
        }
        Fault::TooDeep => problem!("limit_exceeded-depth", name = MAX_DEPTH),
    })
}

enum Fault {
    Syntax(JiterError),
    Repeated(String),
    TooDeep,
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

fn json_value(reader: &mut Jiter, depth: usize) -> Result<Value, Fault> {
    let within = depth.checked_sub(1);
    Ok(match reader.peek()? {
        Peek::Object => {
            let mut object = Map::new();
            let mut next = reader.known_object()?.map(str::to_owned);
            while let Some(key) = next {
                if object.contains_key(&key) {
                    return Err(Fault::Repeated(key));
                }
                object.insert(key, json_value(reader, within.ok_or(Fault::TooDeep)?)?);
                next = reader.next_key()?.map(str::to_owned);
            }
            object.into()
        }
        Peek::Array => {
            let mut items = Vec::new();
            let mut next = reader.known_array()?;
            while next.is_some() {
                items.push(json_value(reader, within.ok_or(Fault::TooDeep)?)?);
                next = reader.array_step()?;
            }
            items.into()
        }
        Peek::String => reader.known_str()?.into(),
        Peek::Null => reader.known_null()?.into(),
        flag @ (Peek::True | Peek::False) => reader.known_bool(flag)?.into(),
        number => {
            let index = reader.current_index();
            let text = String::from_utf8_lossy(reader.known_number_bytes(number)?);
            let exact = match text.contains(['.', 'e', 'E']) {
                true => text.parse().ok().and_then(serde_json::Number::from_f64),
                false => text.parse::<i128>().ok().and_then(serde_json::Number::from_i128),
            };
            let error_type = JiterErrorType::JsonError(JsonErrorType::NumberOutOfRange);
            exact.ok_or(JiterError { error_type, index })?.into()
        }
    })
}

fn syntax(entry: &str, text: &str, at: usize, cause: &str) -> Problem {
    let LinePosition { line, column } = locate(text, at);
    // Curly quotes and non-breaking spaces are common causes, and are hard to see in an editor.
    let suspect =
        text.lines().nth(line - 1).unwrap_or_default().contains(['“', '”', '‘', '’', '\u{a0}']);
    let entry = if suspect { "config_invalid-typography" } else { entry };
    problem!(entry, line = line, column = column, cause = cause)
}

fn locate(text: &str, at: usize) -> LinePosition {
    LinePosition::find(text.as_bytes(), at)
}
