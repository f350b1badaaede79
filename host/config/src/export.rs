//! Exports a configuration as TOML.
//!
//! A TOML library puts a table's plain values before its subtables, which would reorder a sort. So
//! only connections, applications, mirrors and jobs get headers here. Their contents are written
//! inline, in the original order.

use serde_json::{Map, Value};

const SECTIONS: [&str; 3] = ["connections", "applications", "mirrors"];
const JOBS: [&str; 3] = ["collectors", "deliveries", "webhooks"];

const TABLES: [&str; 6] = ["variables", "limits", "host", "transformer", "settings", "oauth2"];

pub(crate) fn toml(root: &Map<String, Value>) -> String {
    let mut out = String::new();
    write_sections("", root, &SECTIONS, &mut out);
    out.trim_start().to_owned()
}

fn write_sections(prefix: &str, table: &Map<String, Value>, sections: &[&str], out: &mut String) {
    for section in sections {
        let inner: &[&str] = if *section == "applications" { &JOBS } else { &[] };
        for (name, entry) in table.get(*section).and_then(Value::as_object).into_iter().flatten() {
            let Some(entry) = entry.as_object() else { continue };
            let header = format!("{prefix}{section}.{}", key(name));
            out.push_str(&format!("\n[{header}]\n"));
            for (name, value) in entry {
                if !inner.contains(&name.as_str()) && !value.is_null() {
                    out.push_str(&(assignment(name, value) + "\n"));
                }
            }
            write_sections(&format!("{header}."), entry, inner, out);
        }
    }
}

/// TOML has no null. In the [`TABLES`], null means "absent" and is omitted. Any other structure
/// that contains a null is written as JSON text, which those keys also accept.
fn assignment(name: &str, value: &Value) -> String {
    let text = match (inline(value), value) {
        (Some(text), _) => text,
        (None, Value::Object(keys)) if TABLES.contains(&name) => {
            let given = keys.iter().filter(|(_, value)| !value.is_null());
            let given = Vec::from_iter(given.map(|(name, value)| assignment(name, value)));
            format!("{{ {} }}", given.join(", "))
        }
        (None, _) => string(&value.to_string()),
    };
    format!("{} = {text}", key(name))
}

fn inline(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::Number(number) if number.is_u64() && !number.is_i64() => return None,
        Value::String(text) => string(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(inline).collect::<Option<Vec<_>>>()?.join(", "))
        }
        Value::Object(fields) if fields.is_empty() => "{}".into(),
        Value::Object(fields) => {
            let field =
                |(name, value): (&String, _)| Some(format!("{} = {}", key(name), inline(value)?));
            format!("{{ {} }}", fields.iter().map(field).collect::<Option<Vec<_>>>()?.join(", "))
        }
        scalar => scalar.to_string(),
    })
}

fn string(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn key(name: &str) -> String {
    let is_bare =
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    // A JSON string is a valid TOML key, except that JSON does not escape DEL.
    if is_bare { name.to_owned() } else { Value::from(name).to_string().replace('\x7f', "\\u007f") }
}
