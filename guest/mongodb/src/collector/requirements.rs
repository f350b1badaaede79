//! What a collector needs of the server, for `eclusa doctor` to check.

use eclusa_sdk::bson::{Bson, Document};
use eclusa_sdk::serde_json::{Map, Value, json};
use eclusa_sdk::{Lookup, Verdict};

use super::query::{Query, number};
use super::watermark::Scan;
use crate::shape::short_json;

/// The most conditions that are reported to the doctor.
const MAX_CONDITIONS: usize = 64;

pub(super) fn declare(collection: &str, query: &Query, scan: &Scan, verdict: &mut Verdict) {
    let mut lookup = Lookup::default();
    add_filter(&query.filter, &mut lookup);
    match scan {
        Scan::Changes { .. } => return verdict.needs_action(collection, "changeStream"),
        Scan::Paged(condition) => {
            lookup.sort.extend([&condition.field, "_id"].map(|path| (path.into(), 1.into())));
            lookup.range = Vec::new();
            lookup.whole = true;
        }
        Scan::Windowed(_) => {
            let fields = scan.conditions().iter().map(|condition| condition.field.clone());
            lookup.range.splice(..0, fields);
        }
        Scan::Plain => lookup.sort = leading_sort(query),
    }
    for condition in scan.conditions() {
        lookup.implies.push(json!({ &condition.field: { "$exists": true } }));
        verdict.needs_type(&condition.field, condition.kind.alias());
    }
    verdict.needs_index(lookup);
    if !matches!(scan, Scan::Plain) && !leading_sort(query).is_empty() {
        // This sort covers few documents, so only a server that never sorts in memory needs an
        // index.
        let mut lookup = Lookup::default();
        lookup.equal = vec!["_id".into()];
        lookup.sort = leading_sort(query);
        verdict.needs_index(lookup);
    }
    query.pipeline().for_each(|stage| declare_operators(&stage, verdict));
}

/// Declares every stage, operator and system variable in the document as a required feature.
pub(super) fn declare_operators(document: &Document, verdict: &mut Verdict) {
    fn visit(value: &Bson, verdict: &mut Verdict) {
        match value {
            Bson::Document(fields) => declare_operators(fields, verdict),
            Bson::Array(items) => items.iter().for_each(|item| visit(item, verdict)),
            Bson::String(text) => {
                let root = text.split('.').next();
                let known = root.filter(|root| ["$$CURRENT", "$$NOW", "$$REMOVE"].contains(root));
                known.into_iter().for_each(|variable| verdict.needs_feature(variable));
            }
            _ => {}
        }
    }
    for (name, value) in document.iter().filter(|(name, _)| *name != "$literal") {
        if name.starts_with('$') {
            verdict.needs_feature(name);
        }
        if let ("$lookup", Bson::Document(options)) = (name.as_str(), value) {
            let subquery = ["let", "pipeline"].into_iter().filter(|key| options.contains_key(key));
            subquery.for_each(|key| verdict.needs_feature(&format!("$lookup.{key}")));
        }
        visit(value, verdict);
    }
}

/// The conditions that every result must meet.
pub(super) fn conditions(filter: &Document) -> Vec<(&String, &Bson)> {
    let parts = filter.iter().map(|(path, test)| match path.as_str() {
        "$and" => documents(test).flat_map(conditions).collect(),
        _ => vec![(path, test)],
    });
    parts.flatten().collect()
}

/// The sort that the server could take from an index.
fn leading_sort(query: &Query) -> Map<String, Value> {
    let first = query.stages.iter().flatten().next();
    let sort = first.and_then(|stage| stage.get_document("$sort").ok()).unwrap_or(&query.sort);
    let paths = sort.iter().filter(|(path, _)| !path.starts_with('$'));
    paths
        .map_while(|(path, direction)| Some((path.clone(), (number(direction)? as i8).into())))
        .collect()
}

/// Adds to `lookup` the comparisons that every result must meet and that an index can answer.
fn add_filter(filter: &Document, lookup: &mut Lookup) {
    let conditions = conditions(filter);
    let all_implied = conditions.iter().filter_map(|(path, test)| implied(path, test));
    lookup.implies = all_implied.take(MAX_CONDITIONS).collect();
    for (path, test) in conditions {
        let first_key = test.as_document().and_then(|test| test.keys().next());
        let operator = first_key.filter(|key| key.starts_with('$'));
        let paths = match (path.as_str(), operator.map(String::as_str)) {
            _ if path.starts_with('$') => continue,
            (_, None) if matches!(test, Bson::RegularExpression(_)) => &mut lookup.range,
            (_, None | Some("$eq" | "$in")) => &mut lookup.equal,
            (_, Some("$gt" | "$gte" | "$lt" | "$lte" | "$ne" | "$nin" | "$exists")) => {
                &mut lookup.range
            }
            _ => continue,
        };
        if !paths.contains(path) {
            paths.push(path.clone());
        }
    }
}

/// `None` for a long condition, such as a large list, since a partial index would not have it.
fn implied(path: &str, test: &Bson) -> Option<Value> {
    Some(json!({ path: short_json(test)? }))
}

/// The documents in an array, such as the branches of an `$or`.
pub(super) fn documents(array: &Bson) -> impl Iterator<Item = &Document> {
    array.as_array().into_iter().flatten().filter_map(Bson::as_document)
}
