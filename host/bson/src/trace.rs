//! Tracks fields of a stored document through a query, into its results.
//!
//! A projection or a stage may drop or change the fields that identify the document. The query is
//! then rewritten to carry those fields, and they are removed from each result afterwards.

use std::borrow::Cow;

use bson::{Bson, Document, bson, doc};

use crate::projection::Projection;
use crate::{overlaps, raw};

/// Where each result of a query holds some paths of its stored document.
#[derive(Clone, Debug)]
pub struct Trace {
    /// Each path, and its location in a result.
    locations: Vec<(String, String)>,
    /// The fields that the results have only because of the trace.
    hidden: Vec<String>,
    /// Part of each generated field name, so that two traces of one query do not collide.
    owner: &'static str,
}

impl Trace {
    /// The path of the whole document.
    pub const WHOLE: &str = "";

    /// The prefix of every field name that a trace generates.
    pub const ALIAS: &str = "_eclusa_";

    /// For a query that leaves these paths as they are.
    pub fn new<'a>(owner: &'static str, paths: impl IntoIterator<Item = &'a str>) -> Self {
        let mut locations = Vec::<(String, String)>::new();
        for path in paths {
            if locations.iter().all(|(known, _)| known != path) {
                locations.push((path.to_owned(), path.to_owned()));
            }
        }
        Self { locations, hidden: Vec::new(), owner }
    }

    /// Rewrites a `find`'s projection to carry the paths. [`WHOLE`](Self::WHOLE) then means the
    /// result.
    pub fn through_projection(mut self, written: &mut Document) -> Self {
        for index in 0..self.locations.len() {
            let path = self.locations[index].0.clone();
            let root = path.split('.').next().unwrap_or_default();
            let projection = Projection::of_find(written);
            if path == Self::WHOLE || projection.keeps(&path) {
                continue;
            }
            if !projection.includes() {
                let (narrowed, restored) = projection.without_excluding(&path);
                *written = narrowed;
                self.hidden.extend(restored);
            } else if root == "_id" && projection.excludes_id() {
                written.remove("_id");
                self.hidden.push(root.into());
            } else if !projection.mentions(root) {
                // Prefer a plain inclusion, because some services allow no expression in a
                // projection.
                written.insert(&path, 1);
                self.hidden.push(root.into());
            } else {
                written.extend([self.alias(index)]);
            }
        }
        self
    }

    /// Rewrites a `find`'s projection that computes fields, so that it also carries the whole
    /// stored document as [`WHOLE`](Self::WHOLE).
    pub fn with_stored_document(mut self, written: &mut Document) -> Self {
        let whole = self.locations.iter().position(|(path, _)| path == Self::WHOLE);
        written.extend(whole.map(|index| self.alias(index)));
        self
    }

    /// Whether each result has the stored value of `path` at that same path.
    pub fn is_in_place(&self, path: &str) -> bool {
        self.locations.iter().any(|(known, location)| known == path && location == path)
            && !self.hidden.iter().any(|hidden| overlaps(hidden, path))
    }

    /// Rewrites a pipeline to carry the paths. Returns `None` and changes nothing if a result may
    /// not have a single source document.
    pub fn through_stages(mut self, stages: &mut Vec<Document>) -> Option<Self> {
        let mut rewritten = Vec::new();
        for stage in stages.iter() {
            let (name, body) = stage.iter().next()?;
            let carried = self.hidden.clone();
            let mut added = Document::new();
            for index in 0..self.locations.len() {
                let (path, location) = &self.locations[index];
                if changes(name, body, path)? && path == location {
                    added.extend([self.alias(index)]);
                }
            }
            rewritten.extend(carry(name, body.clone(), &carried, added)?);
        }
        *stages = rewritten;
        Some(self)
    }

    /// The stored document's value at one of the paths.
    pub fn get<'a>(&self, result: &'a [u8], path: &str) -> Option<raw::Value<'a>> {
        raw::get(result, &self.locations.iter().find(|(known, _)| known == path)?.1)
    }

    /// The stored document's values at some of the paths, as a key.
    pub fn key(&self, result: &[u8], paths: &[String]) -> Vec<u8> {
        let value = |path: &String| self.get(result, path).unwrap_or(raw::Value::NULL);
        raw::document(paths.iter().map(|path| (path.as_bytes(), value(path))))
    }

    /// The paths that [`strip`](Self::strip) takes out.
    pub fn hidden(&self) -> &[String] {
        &self.hidden
    }

    /// A result as the query would have given it without the trace.
    pub fn strip<'a>(&self, result: &'a [u8]) -> Cow<'a, [u8]> {
        self.hidden.iter().fold(result.into(), |result, path| raw::without(&result, path).into())
    }

    /// Moves a path to a generated field. Returns the field's name and the expression that sets it.
    fn alias(&mut self, index: usize) -> (String, Bson) {
        let name = format!("{}{}_{index}", Self::ALIAS, self.owner);
        let (path, location) = &mut self.locations[index];
        location.clone_from(&name);
        self.hidden.push(name.clone());
        (name, if path == Self::WHOLE { "$$ROOT".into() } else { format!("${path}").into() })
    }
}

/// Whether a stage may change the value at `path`. `None` if it joins or invents documents.
fn changes(stage: &str, body: &Bson, path: &str) -> Option<bool> {
    let at = |key| body.as_document().and_then(|body| body.get(key));
    let names = |value: Option<&Bson>| value.is_some_and(|value| names(value, path));
    let sets = |fields: Option<&Bson>| {
        let mut fields = fields.and_then(Bson::as_document).into_iter().flatten();
        fields.any(|(name, _)| overlaps(name, path))
    };
    let is_changed = match stage {
        "$match" | "$sort" | "$limit" | "$skip" | "$sample" | "$search" | "$vectorSearch" => {
            return Some(false);
        }
        "$project" => !Projection::of_stage(body.as_document()?).keeps(path),
        "$set" | "$addFields" => sets(Some(body)),
        "$setWindowFields" | "$fill" => sets(at("output")),
        "$unset" => names(Some(body)),
        "$unwind" => names(Some(body)) || names(at("path")) || names(at("includeArrayIndex")),
        "$lookup" | "$graphLookup" => names(at("as")),
        "$geoNear" => names(at("distanceField")) || names(at("includeLocs")),
        "$replaceRoot" | "$replaceWith" => true,
        "$redact" => false,
        _ => return None,
    };
    Some(is_changed || path == Trace::WHOLE)
}

fn names(value: &Bson, path: &str) -> bool {
    match value {
        Bson::String(name) => {
            let name = name.trim_start_matches('$');
            let rooted = ["CURRENT.", "ROOT."].iter().find_map(|root| name.strip_prefix(root));
            overlaps(rooted.unwrap_or(name), path)
        }
        Bson::Array(values) => values.iter().any(|value| names(value, path)),
        _ => false,
    }
}

/// Rewrites one stage so that the `carried` fields are kept and the `added` fields are set.
fn carry(
    stage: &str,
    mut body: Bson,
    carried: &[String],
    added: Document,
) -> Option<Vec<Document>> {
    let computes = ["$project", "$set", "$addFields", "$replaceRoot", "$replaceWith"];
    if computes.contains(&stage) && !carried.is_empty() {
        hide_from_root(&mut body, carried);
    }
    let all = || {
        let passed_on = carried.iter().map(|name| (name.clone(), format!("${name}").into()));
        Document::from_iter(passed_on.chain(added.clone()))
    };
    match (stage, &mut body) {
        _ if carried.is_empty() && added.is_empty() => {}
        ("$project", Bson::Document(fields)) if Projection::of_stage(fields).includes() => {
            fields.extend(all());
        }
        ("$set" | "$addFields", Bson::Document(fields)) => fields.extend(added),
        ("$replaceRoot", Bson::Document(options)) => merge(options.get_mut("newRoot")?, all()),
        ("$replaceWith", root) => merge(root, all()),
        _ if added.is_empty() => {}
        // `$geoNear` must be the first stage, so no stage can be put before it.
        ("$geoNear", _) => return None,
        _ => return Some(vec![doc! { "$addFields": added }, doc! { stage: body }]),
    }
    Some(vec![doc! { stage: body }])
}

fn merge(root: &mut Bson, fields: Document) {
    // A missing root must stay an error, and `$mergeObjects` would ignore it.
    *root = bson!({ "$mergeObjects": [{ "$ifNull": [root.clone(), "missing"] }, fields] });
}

/// Replaces `$$ROOT` with the document without the `carried` fields.
fn hide_from_root(expression: &mut Bson, carried: &[String]) {
    match expression {
        Bson::String(name) if name == "$$ROOT" || name == "$$CURRENT" => {
            let fields = doc! { "$objectToArray": name.as_str() };
            let is_stored = doc! { "$not": [{ "$in": ["$$this.k", carried] }] };
            *expression =
                bson!({ "$arrayToObject": { "$filter": { "input": fields, "cond": is_stored } } });
        }
        Bson::Array(items) => items.iter_mut().for_each(|item| hide_from_root(item, carried)),
        Bson::Document(fields) => {
            let operands = fields.iter_mut().filter(|(name, _)| *name != "$literal");
            operands.for_each(|(_, operand)| hide_from_root(operand, carried));
        }
        _ => {}
    }
}
