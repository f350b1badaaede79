//! Parts of JSON text, found without parsing the rest.

use jiter::{Jiter, JiterError, Peek};

use super::syntax_problem;
use crate::Problem;

/// The text of the value at a path, whose steps are keys or array positions.
///
/// # Errors
///
/// `payload_invalid` for a syntax error up to the end of the value, and `limit_exceeded` if that
/// text is nested too deeply.
pub fn select<'a, 'p>(
    json: &'a str,
    path: impl IntoIterator<Item = &'p str>,
) -> Result<Option<&'a str>, Problem> {
    let mut reader = Jiter::new(json.as_bytes());
    let find = || {
        for step in path {
            if !enter(&mut reader, step)? {
                return Ok(None);
            }
        }
        take(json, &mut reader).map(Some)
    };
    find().map_err(|error| syntax_problem(json, &error))
}

/// The text of each item, or `None` if the value is not an array.
///
/// # Errors
///
/// `payload_invalid` for a syntax error, and `limit_exceeded` if the array is nested too deeply.
pub fn items(json: &str) -> Result<Option<Vec<&str>>, Problem> {
    let mut reader = Jiter::new(json.as_bytes());
    let mut list = || {
        if reader.peek()? != Peek::Array {
            return Ok(None);
        }
        let mut items = Vec::new();
        let mut next = reader.known_array()?;
        while next.is_some() {
            items.push(take(json, &mut reader)?);
            next = reader.array_step()?;
        }
        reader.finish().map(|()| Some(items))
    };
    list().map_err(|error| syntax_problem(json, &error))
}

/// Moves to the value at `step`, if there is one.
fn enter(json: &mut Jiter, step: &str) -> Result<bool, JiterError> {
    match (json.peek()?, step.parse::<usize>()) {
        (Peek::Object, _) => {
            let mut next = json.known_object()?;
            while next.is_some_and(|key| key != step) {
                json.next_skip()?;
                next = json.next_key()?;
            }
            Ok(next.is_some())
        }
        (Peek::Array, Ok(position)) => {
            let mut next = json.known_array()?;
            for _ in 0..position {
                let Some(first) = next else { break };
                json.known_skip(first)?;
                next = json.array_step()?;
            }
            Ok(next.is_some())
        }
        _ => Ok(false),
    }
}

fn take<'a>(text: &'a str, json: &mut Jiter) -> Result<&'a str, JiterError> {
    let length = skip(json)?.len();
    Ok(&text[json.current_index() - length..json.current_index()])
}

/// Skips the next value, and returns its bytes.
pub(super) fn skip<'j>(json: &mut Jiter<'j>) -> Result<&'j [u8], JiterError> {
    let first = json.peek()?;
    let start = json.current_index();
    json.known_skip(first)?;
    Ok(json.slice_to_current(start))
}
