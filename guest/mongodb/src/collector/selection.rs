//! What a collector declares about the documents that it takes, so that saving can say what an edit
//! will do. The WIT package describes each fact.

use eclusa_sdk::bson::{Bson, Document, bson};
use eclusa_sdk::serde_json::{Value, json};
use eclusa_sdk::{Problem, Verdict};
use xxhash_rust::xxh3::xxh3_128;

use super::post_collect::collect_paths;
use super::query::Query;
use super::requirements::conditions;
use super::watch::{self, Pipeline};
use super::watermark::Scan;
use super::{Collector, payload};
use crate::shape::{self, Origin, Shape, WHOLE, short_json};
use crate::template::Template;

/// The stages that give one result for each document. At the end of a pipeline they select nothing.
const RESHAPING: [&str; 9] = [
    "$addFields",
    "$graphLookup",
    "$lookup",
    "$project",
    "$replaceRoot",
    "$replaceWith",
    "$set",
    "$sort",
    "$unset",
];

impl Collector {
    pub(super) fn declare_selection(
        &self,
        is_unknown: &impl Fn(&str) -> bool,
        verdict: &mut Verdict,
    ) -> Result<(), Problem> {
        let resolve = |part: &Template| match part.resolve_known(&self.job.variables, is_unknown) {
            Bson::Document(document) => document,
            _ => Document::new(),
        };
        let query = self.query.resolve_with(|part| Ok(resolve(part)))?;
        let update = self.post_collect.as_ref().map(resolve);
        let is_watch = matches!(self.scan, Scan::Changes { .. });
        let filter = conditions(&query.filter);
        let stages = selecting_stages(&query);

        let mut sorted = Vec::from_iter(filter.iter().map(|(path, test)| format!("{path} {test}")));
        sorted.sort_unstable();
        verdict.declare("selection", digest(&bson!([is_watch, sorted, stages])));
        if let Some(update) = &update {
            verdict.declare("post_collect", digest(&update.into()));
        }

        let as_declared = if is_watch { event_conditions } else { document_conditions };
        let mut conditions =
            Vec::from_iter(filter.iter().flat_map(|(p, test)| as_declared(p, test)));
        conditions.extend((!stages.is_empty()).then(|| condition(WHOLE, None)));
        let mut watermark = self.time_fields();
        if watermark.is_empty() && matches!(self.scan, Scan::Windowed(_)) {
            watermark.push(WHOLE);
        }
        let pipeline = is_watch.then(|| Pipeline::new(&query).ok()).flatten();
        let reads = json!({
            "conditions": conditions,
            "watermark": watermark,
            "events": pipeline.map(|pipeline| pipeline.types_with_document()),
            "payload": if is_watch { payload::of_watch(&query) } else { payload::of_query(&query) },
            "mark": update.as_ref().map(mark).unwrap_or_default(),
        });
        shape::declare(verdict, "reads", reads);
        Ok(())
    }
}

/// The stages after the leading filter, up to the last one that can drop or combine documents.
fn selecting_stages(query: &Query) -> &[Document] {
    let stages = query.stages.as_deref().unwrap_or_default();
    let selects = |stage: &Document| !RESHAPING.iter().any(|name| stage.contains_key(name));
    &stages[..stages.iter().rposition(selects).map_or(0, |last| last + 1)]
}

fn digest(value: &Bson) -> Value {
    format!("{:032x}", xxh3_128(value.to_string().as_bytes())).into()
}

fn condition(path: &str, test: Option<&Bson>) -> Value {
    // In a declaration, null stands for a test that cannot be given.
    let null = bson!({ "$eq": null });
    let test = test.map(|test| if *test == Bson::Null { &null } else { test });
    json!({ "path": path, "test": test.and_then(short_json) })
}

/// Of an operator such as `$or`, only the paths that it tests are declared.
fn document_conditions(path: &str, test: &Bson) -> Vec<Value> {
    if !path.starts_with('$') {
        return vec![condition(path, Some(test))];
    }
    let filter = Document::from_iter([(path.into(), test.clone())]);
    let mut paths = Vec::new();
    collect_paths(&filter, &mut paths);
    paths.retain(|path| !path.starts_with('$'));
    paths.extend(paths.is_empty().then_some(WHOLE));
    paths.into_iter().map(|path| condition(path, None)).collect()
}

fn event_conditions(path: &str, test: &Bson) -> Vec<Value> {
    match path.split_once('.') {
        Some(("fullDocument" | "documentKey", path)) => vec![condition(path, Some(test))],
        _ if path == "operationType" && watch::is_plain(test) => Vec::new(),
        _ => vec![condition(WHOLE, None)],
    }
}

/// What the post-collect update leaves in the fields that it writes.
fn mark(update: &Document) -> Shape {
    let mut shape = Shape::new();
    for (operator, fields) in update {
        for (path, operand) in fields.as_document().into_iter().flatten() {
            let origin = match operator.as_str() {
                "$set" => Origin::constant(operand),
                "$unset" | "$rename" => Origin::Absent,
                "$addToSet" | "$push" if operand.as_document().is_none() => {
                    Origin::constant(&bson!([operand]))
                }
                _ => Origin::Computed(vec![path.clone()]),
            };
            shape.insert(path.clone(), origin);
        }
    }
    shape
}
