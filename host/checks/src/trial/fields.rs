//! How two outputs differ, field by field.

use eclusa_core::extended_json::relaxed;
use serde::Serialize;
use serde_json::{Map, Value};

const MAX_FIELDS: usize = 20;

const VALUE_CHARACTERS: usize = 200;

/// A field that the two versions give differently.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FieldChange {
    /// Its path within a payload, or within a write as a preview shows it, such as
    /// `update.$set.value`. With several writes it starts with the position of one.
    pub path: String,
    /// What the version in use gives, in Extended JSON. Absent if it gives no such field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<Value>,
    /// The same for the candidate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate: Option<Value>,
}

/// The values are in canonical Extended JSON or are payloads, so a change of type shows.
pub(super) fn changes(current: Option<&Value>, candidate: Option<&Value>) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    compare(current, candidate, "", &mut changes);
    changes
}

fn compare(
    current: Option<&Value>,
    candidate: Option<&Value>,
    path: &str,
    changes: &mut Vec<FieldChange>,
) {
    let below = |name: &dyn ToString| match path {
        "" => name.to_string(),
        _ => format!("{path}.{}", name.to_string()),
    };
    match (current, candidate) {
        _ if current == candidate || changes.len() == MAX_FIELDS => {}
        (Some(Value::Object(a)), Some(Value::Object(b))) if !is_wrapper(a) && !is_wrapper(b) => {
            for name in a.keys().chain(b.keys().filter(|name| !a.contains_key(*name))) {
                compare(a.get(name), b.get(name), &below(name), changes);
            }
        }
        (Some(Value::Array(a)), Some(Value::Array(b))) => {
            (0..a.len().max(b.len()))
                .for_each(|at| compare(a.get(at), b.get(at), &below(&at), changes));
        }
        _ => {
            // Relaxed JSON is easier to read, but hides the type of a number.
            let relaxed = [current, candidate].map(|value| value.map(relax));
            let [current, candidate] = match relaxed[0] == relaxed[1] {
                true => [current.cloned(), candidate.cloned()],
                false => relaxed,
            }
            .map(|value| value.map(shorten));
            changes.push(FieldChange { path: path.to_owned(), current, candidate });
        }
    }
}

/// Whether the object is one Extended JSON value, like `{"$date": …}` but not `{"$set": …}`.
fn is_wrapper(fields: &Map<String, Value>) -> bool {
    let has_dollar = fields.keys().next().is_some_and(|name| name.starts_with('$'));
    has_dollar
        && bson::Bson::try_from(fields.clone()).is_ok_and(|value| value.as_document().is_none())
}

fn relax(value: &Value) -> Value {
    relaxed(value).unwrap_or_else(|| value.clone())
}

fn shorten(value: Value) -> Value {
    let text = value.to_string();
    match text.char_indices().nth(VALUE_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => value,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_field_is_named_with_both_values_and_a_type_shows_where_it_alone_differs() {
        let int = |text: &str| json!({ "$numberInt": text });
        let current = json!({ "$set": { "a": int("1"), "b": int("2"), "c": [true], "d": null } });
        let candidate =
            json!({ "$set": { "b": { "$numberLong": "2" }, "a": int("3"), "c": [true, "x"] } });
        assert_eq!(
            json!(changes(Some(&current), Some(&candidate))),
            json!([
                { "path": "$set.a", "current": 1, "candidate": 3 },
                { "path": "$set.b", "current": int("2"), "candidate": { "$numberLong": "2" } },
                { "path": "$set.c.1", "candidate": "x" },
                { "path": "$set.d", "current": null },
            ])
        );
    }
}
