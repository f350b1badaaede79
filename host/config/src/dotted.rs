//! Reads `equip.id = 7` in a query as the path that it looks like.
//!
//! To TOML that is `equip = { id = 7 }`, which MongoDB takes for a whole embedded document. So where
//! names are paths, only a table in braces stays a document.

use serde_json::{Map, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// The keys whose tables have paths for names.
const OF_PATHS: [&str; 8] =
    ["$and", "$elemMatch", "$match", "$nor", "$or", "$sort", "restrictSearchWithMatch", "sortBy"];

type Written<'a> = Spanned<DeValue<'a>>;

/// `root` is what `text` was parsed into.
pub(crate) fn join_paths(root: &mut Map<String, Value>, text: &str) {
    let Ok(written) = DeTable::parse(text) else { return };
    let (Some(all), Some(written)) =
        (root.get_mut("applications"), written.get_ref().get("applications"))
    else {
        return;
    };
    let applications = children(all, written);
    let sections = applications.flat_map(|(_, own, written)| children(own, written));
    let collectors = sections.filter(|(key, ..)| *key == "collectors");
    let jobs = collectors.flat_map(|(_, own, written)| children(own, written));
    for (key, value, written) in jobs.flat_map(|(_, own, written)| children(own, written)) {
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

/// Each key of a table, with its value and how that was written.
fn children<'v, 't>(
    value: &'v mut Value,
    written: &'v Written<'t>,
) -> impl Iterator<Item = (&'v str, &'v mut Value, &'v Written<'t>)> {
    let fields = value.as_object_mut().into_iter().flatten();
    fields.filter_map(|(key, value)| {
        Some((key.as_str(), value, written.get_ref().get(key.as_str())?))
    })
}

/// Visits the queries that `$pull` and `$geoNear` take under names that mean nothing elsewhere.
fn visit_operands(operator: &str, value: &mut Value, written: &Written, text: &str) {
    for (key, inner, written) in children(value, written) {
        let is_braced = text[written.span()].starts_with('{');
        if matches!((operator, key), ("$pull", _) | ("$geoNear", "query")) && is_braced {
            visit(inner, written, true, text);
        }
    }
}

fn visit(value: &mut Value, written: &Written, has_paths: bool, text: &str) {
    if let (Value::Array(items), Some(all)) = (&mut *value, written.get_ref().as_array()) {
        return items
            .iter_mut()
            .zip(all.iter())
            .for_each(|(item, own)| visit(item, own, has_paths, text));
    }
    for (key, inner, written) in children(value, written).filter(|(key, ..)| *key != "$literal") {
        visit_operands(key, inner, written, text);
        visit(inner, written, OF_PATHS.contains(&key), text);
    }
    if let Some(fields) = value.as_object_mut().filter(|_| has_paths) {
        for (name, inner) in std::mem::take(fields) {
            let written = written.get_ref().get(name.as_str());
            add(fields, name, inner, written, text);
        }
    }
}

/// Adds a value under its path or, if it is a table without braces, each of its fields under theirs.
fn add(
    out: &mut Map<String, Value>,
    path: String,
    value: Value,
    written: Option<&Written>,
    text: &str,
) {
    let is_bare =
        written.is_some_and(|own| own.get_ref().is_table() && !text[own.span()].starts_with('{'));
    match value {
        Value::Object(fields) if is_bare && !path.starts_with('$') && !fields.is_empty() => {
            for (name, inner) in fields {
                if name.starts_with('$') {
                    if let Some(operators) =
                        out.entry(&path).or_insert(Map::new().into()).as_object_mut()
                    {
                        operators.insert(name, inner);
                    }
                } else {
                    let written = written.and_then(|own| own.get_ref().get(name.as_str()));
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
