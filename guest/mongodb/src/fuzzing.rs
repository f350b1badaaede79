//! Properties that this plugin's parsers must have for any input. Each function panics if its
//! property fails.

use eclusa_sdk::bson::Bson;
use eclusa_sdk::serde_json::{self, Map, Value};

use crate::template::{Context, Template};

/// The first line is a template, and the rest is the value of each of its placeholders.
pub fn template(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (text, value) = text.split_once('\n').unwrap_or((&text, ""));
    let value = serde_json::from_str(value).unwrap_or_else(|_| Value::from(value));
    let Ok(parsed) = Template::parse(text) else { return };
    for context in [Context::Filter, Context::Projection, Context::Pipeline, Context::Update] {
        let mut template = parsed.clone();
        if context.protect(&mut template).is_err() {
            continue;
        }
        let resolve = |value: &Value| {
            let names = template.names().into_iter();
            let bindings = Map::from_iter(names.map(|name| (name.to_owned(), value.clone())));
            template.check_dates(&bindings).ok();
            template.resolve(&bindings).map(|resolved| keys(&resolved))
        };
        if let (Ok(hostile), Ok(plain)) = (resolve(&value), resolve(&"1".into())) {
            assert!(hostile.iter().all(|key| plain.contains(key)), "{hostile:?} {plain:?}");
        }
    }
}

fn keys(value: &Bson) -> Vec<String> {
    match value {
        Bson::Document(fields) => {
            fields.keys().cloned().chain(fields.values().flat_map(keys)).collect()
        }
        Bson::Array(items) => items.iter().flat_map(keys).collect(),
        _ => Vec::new(),
    }
}

/// Takes a checkpoint's state.
pub fn checkpoint(state: &[u8]) {
    crate::collector::check_round_trip(state.to_vec());
}
