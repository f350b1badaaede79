//! Reads `equip.id = 7` in a TOML query as the MongoDB path `equip.id`.
//!
//! TOML parses it as `equip = { id = 7 }`, which MongoDB would match as a whole embedded document.
//! So where field names are paths, only a table that is written in braces stays a document.

use serde_json::{Map, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// The operators and options whose field names are paths.
const PATH_OPERATORS: [&str; 8] =
    ["$and", "$elemMatch", "$match", "$nor", "$or", "$sort", "restrictSearchWithMatch", "sortBy"];

type SpannedValue<'a> = Spanned<DeValue<'a>>;

/// Joins the dotted keys in `root`, which was parsed from `text`.
pub(crate) fn join_paths(root: &mut Map<String, Value>, text: &str) {
    let Ok(written) = DeTable::parse(text) else { return };
    let Some(written) = written.get_ref().get("applications") else { return };
    let Some(all) = root.get_mut("applications") else { return };
    let applications = children(all, written);
    let sections = applications.flat_map(|(_, value, written)| children(value, written));
    let collectors = sections.filter(|(key, ..)| *key == "collectors");
    let jobs = collectors.flat_map(|(_, value, written)| children(value, written));
    for (key, value, written) in jobs.flat_map(|(_, value, written)| children(value, written)) {
        match key {
            "filter" | "sort" => visit(value, written, true, text),
            "pipeline" => visit(value, written, false, text),
            "post_collect" => {
                for (operator, fields, written) in children(value, written) {
                    visit_operands(operator, fields, written, text);
                    visit(fields, written, true, text);
                }
            }
            _ => {}
        }
    }
}

/// Each key of a table, with its value and its span in the TOML text.
fn children<'v, 't>(
    value: &'v mut Value,
    written: &'v SpannedValue<'t>,
) -> impl Iterator<Item = (&'v str, &'v mut Value, &'v SpannedValue<'t>)> {
    let fields = value.as_object_mut().into_iter().flatten();
    fields.filter_map(|(key, value)| {
        Some((key.as_str(), value, written.get_ref().get(key.as_str())?))
    })
}

/// Visits the queries inside `$pull` and `$geoNear`, whose keys are not special elsewhere.
fn visit_operands(operator: &str, value: &mut Value, written: &SpannedValue, text: &str) {
    for (key, inner, written) in children(value, written) {
        let is_braced = text[written.span()].starts_with('{');
        if matches!((operator, key), ("$pull", _) | ("$geoNear", "query")) && is_braced {
            visit(inner, written, true, text);
        }
    }
}

fn visit(value: &mut Value, written: &SpannedValue, has_paths: bool, text: &str) {
    if let (Value::Array(items), Some(all)) = (&mut *value, written.get_ref().as_array()) {
        let items = items.iter_mut().zip(all.iter());
        return items.for_each(|(item, span)| visit(item, span, has_paths, text));
    }
    for (key, inner, written) in children(value, written).filter(|(key, ..)| *key != "$literal") {
        visit_operands(key, inner, written, text);
        visit(inner, written, PATH_OPERATORS.contains(&key), text);
    }
    if let Some(fields) = value.as_object_mut().filter(|_| has_paths) {
        for (name, inner) in std::mem::take(fields) {
            let written = written.get_ref().get(name.as_str());
            add(fields, name, inner, written, text);
        }
    }
}

/// Inserts a value at `path`. A table without braces is flattened into one path for each field.
fn add(
    out: &mut Map<String, Value>,
    path: String,
    value: Value,
    written: Option<&SpannedValue>,
    text: &str,
) {
    let is_bare = written
        .is_some_and(|node| node.get_ref().is_table() && !text[node.span()].starts_with('{'));
    match value {
        Value::Object(fields) if is_bare && !path.starts_with('$') && !fields.is_empty() => {
            for (name, inner) in fields {
                if name.starts_with('$') {
                    let operators = out.entry(&path).or_insert(Map::new().into());
                    if let Some(operators) = operators.as_object_mut() {
                        operators.insert(name, inner);
                    }
                } else {
                    let written = written.and_then(|node| node.get_ref().get(name.as_str()));
                    add(out, format!("{path}.{name}"), inner, written, text);
                }
            }
        }
        value => drop(out.insert(path, value)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::Configuration;

    #[test]
    fn a_dotted_key_is_a_path_only_where_names_are_paths() {
        let text = r#"
            [applications.a.collectors.c]
            filter = { equip.id = 7, whole = { a.b = 1 }, at.t."$gt" = 5, "$or" = [{ x.y = 1 }] }
            sort.equip.id = -1
            post_collect."$set".meta.sent = true
            post_collect."$pull" = { items = { a.b = 1 }, tags.old = "x" }
            pipeline = [{ "$match" = { a.b = 1 } }, { "$group" = { _id.line = "$line" } }]
        "#;
        let expected = json!({
            "filter": { "equip.id": 7, "whole": { "a": { "b": 1 } }, "at.t": { "$gt": 5 }, "$or": [{ "x.y": 1 }] },
            "sort": { "equip.id": -1 },
            "post_collect": { "$set": { "meta.sent": true }, "$pull": { "items": { "a.b": 1 }, "tags.old": "x" } },
            "pipeline": [{ "$match": { "a.b": 1 } }, { "$group": { "_id": { "line": "$line" } } }],
        });
        let read = Configuration::parse(text).unwrap();
        assert_eq!(read.to_json()["applications"]["a"]["collectors"]["c"], expected);
        assert_eq!(Configuration::parse(&read.to_toml()).unwrap().to_json(), read.to_json());
    }
}
