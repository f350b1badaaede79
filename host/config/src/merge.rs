//! Merges one configuration into another, key by key.

use std::path::Path;

use serde_json::{Map, Value};

/// Pairs of keys that set the same thing. A later file's key removes the other key of the pair.
const ALTERNATIVES: [[&str; 2]; 10] = [
    ["url", "secret_url"],
    ["url", "url_env"],
    ["secret_url", "url_env"],
    ["uri", "uri_env"],
    ["password", "password_env"],
    ["secret", "secret_env"],
    ["ca_certificate", "ca_file"],
    ["client_certificate", "client_certificate_file"],
    ["client_key", "client_key_file"],
    ["every", "cron"],
];

/// `path` is the location of both tables in their files.
pub(crate) fn merge(base: &mut Map<String, Value>, over: Map<String, Value>, path: &[&str]) {
    if matches!(path, ["connections", _] | ["applications", _, "collectors" | "webhooks", _]) {
        for (key, other) in ALTERNATIVES.iter().flat_map(|[a, b]| [(a, b), (b, a)]) {
            if over.contains_key(*key) {
                base.shift_remove(*other);
            }
        }
    }
    for (key, value) in over {
        let path = [path, &[&key]].concat();
        match (base.get_mut(&key), value) {
            (Some(Value::Object(base)), Value::Object(over)) if merges_by_key(&path) => {
                merge(base, over, &path)
            }
            (_, value) => drop(base.insert(key.clone(), value)),
        }
    }
}

/// Whether this table is merged by key. Other tables, such as filters, only make sense whole.
fn merges_by_key(path: &[&str]) -> bool {
    match path {
        [_] | [_, _] | ["applications" | "mirrors", _, _] => true,
        ["applications", _, "webhooks", _, "headers" | "secret_headers" | "secret_headers_env"] => {
            true
        }
        ["applications", _, "collectors" | "deliveries" | "webhooks", _, rest @ ..] => {
            matches!(rest, [] | ["host" | "transformer"] | ["transformer", "settings"])
        }
        _ => false,
    }
}

/// Makes the file paths in connections and webhooks absolute, by resolving them against `folder`.
pub(crate) fn resolve_paths(root: &mut Map<String, Value>, folder: &Path) {
    let mut items = Vec::new();
    for (section, named) in root {
        match section.as_str() {
            "connections" => items.extend(values(named)),
            "applications" => items
                .extend(values(named).filter_map(|app| app.get_mut("webhooks")).flat_map(values)),
            _ => {}
        }
    }
    for (key, value) in items.into_iter().filter_map(Value::as_object_mut).flatten() {
        if let Some(path) = value.as_str().filter(|path| key.ends_with("_file") && !path.is_empty())
            && let Ok(path) = std::path::absolute(folder.join(path.trim()))
        {
            *value = path.to_string_lossy().into();
        }
    }
}

fn values(table: &mut Value) -> impl Iterator<Item = &mut Value> {
    table.as_object_mut().into_iter().flat_map(Map::values_mut)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::Configuration;

    #[test]
    fn tables_of_keys_are_merged_and_values_are_replaced_whole() {
        let base = r#"
            connections.db = { uri = "mongodb://a", database = "plant" }
            [applications.plant]
            variables = { site = "a", limits = { low = 1 }, uri = "x" }
            collectors.c = { every = "1s", filter = { a = 1 }, host = { version_field = "v" } }
        "#;
        let site = r#"
            connections.db.uri_env = "URI"
            [applications.plant]
            variables = { limits = { high = 2 }, uri_env = "y" }
            collectors.c = { cron = "* * * * *", filter = { b = 2 }, host = { read_concern = "local" } }
            collectors.d.collection = "more"
        "#;
        let [base, site] = [base, site].map(|text| Configuration::parse(text).unwrap());
        let host = json!({ "version_field": "v", "read_concern": "local" });
        assert_eq!(
            base.merge(site).to_json(),
            json!({
                "connections": { "db": { "database": "plant", "uri_env": "URI" } },
                "applications": { "plant": {
                    "variables": { "site": "a", "limits": { "high": 2 }, "uri": "x", "uri_env": "y" },
                    "collectors": {
                        "c": { "cron": "* * * * *", "filter": { "b": 2 }, "host": host },
                        "d": { "collection": "more" },
                    },
                } },
            })
        );
    }
}
