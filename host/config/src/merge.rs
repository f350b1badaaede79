//! Merges one configuration into another, key by key.

use std::path::Path;

use serde_json::{Map, Value};

/// Groups of keys that set the same thing. A later file's key removes the others of its group.
const ALTERNATIVES: [&[&str]; 11] = [
    &["url", "secret_url", "url_env", "url_file"],
    &["uri", "uri_env"],
    &["password", "password_env", "password_file"],
    &["secret", "secret_env", "secret_file"],
    &["previous_secret", "previous_secret_env", "previous_secret_file"],
    &["client_secret", "client_secret_env", "client_secret_file"],
    &["proxy_password", "proxy_password_env", "proxy_password_file"],
    &["ca_certificate", "ca_file"],
    &["client_certificate", "client_certificate_file"],
    &["client_key", "client_key_file"],
    &["every", "cron"],
];

/// `path` is the location of both tables in their files.
pub(crate) fn merge(base: &mut Map<String, Value>, over: Map<String, Value>, path: &[&str]) {
    if let ["connections", _]
    | ["applications", _, "collectors" | "webhooks", _]
    | ["applications", _, "webhooks", _, "oauth2"] = path
    {
        let is_given = |key: &&str| over.contains_key(*key);
        for group in ALTERNATIVES.iter().filter(|group| group.iter().any(is_given)) {
            base.retain(|key, _| over.contains_key(key) || !group.contains(&key.as_str()));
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
        ["applications", _, "webhooks", _, "headers" | "oauth2"] => true,
        ["applications", _, "webhooks", _, key] if key.starts_with("secret_headers") => true,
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
    items.into_iter().for_each(|item| resolve_in(item, false, folder));
}

/// `is_file` is set for the value of a key that names files, such as a table of headers.
fn resolve_in(value: &mut Value, is_file: bool, folder: &Path) {
    match value {
        Value::String(path) if is_file && !path.is_empty() => {
            if let Ok(absolute) = std::path::absolute(folder.join(path.trim())) {
                *path = absolute.to_string_lossy().into();
            }
        }
        Value::Object(keys) => {
            for (key, value) in keys {
                if is_file || key.ends_with("_file") || key == "oauth2" {
                    resolve_in(value, key != "oauth2", folder);
                }
            }
        }
        _ => {}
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
