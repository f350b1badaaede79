//! A watch's pipeline: stages that select events, the user's stages, and a final projection.

use eclusa_sdk::bson::{Bson, DateTime, Document, doc};
use eclusa_sdk::{Problem, Trait, Verdict, problem};

use crate::collector::all_of;
use crate::collector::query::{Query, flag};
use crate::collector::requirements::{conditions, declare_operators, documents};
use crate::promise_each;

/// The event's fields that a message needs besides the document, and the resume token.
const ENVELOPE: [&str; 5] = ["_id", "operationType", "documentKey", "clusterTime", "wallTime"];

/// The other fields of an event.
const CONTENT: [&str; 6] =
    ["fullDocument", "fullDocumentBeforeChange", "updateDescription", "ns", "txnNumber", "lsid"];

/// The fields that a copy event lacks, or has with a different meaning.
const ONLY_IN_EVENTS: [&str; 6] =
    ["_id", "clusterTime", "fullDocumentBeforeChange", "updateDescription", "txnNumber", "lsid"];

/// The types of event that carry a document.
const WITH_DOCUMENT: [&str; 3] = ["insert", "update", "replace"];

/// The most bytes of both documents in one event. The server fails the stream at an event of 16
/// MiB.
const MAX_IMAGE_BYTES: i32 = (16 << 20) - (64 << 10);

/// The field that is true if an event's pre-image was dropped because of `MAX_IMAGE_BYTES`.
pub(super) const TOO_LARGE: &str = "tooLarge";

pub(in crate::collector) struct Pipeline(Vec<Document>);

impl Pipeline {
    pub(in crate::collector) fn new(query: &Query) -> Result<Self, Problem> {
        let stages = query.pipeline().map(|stage| keep_envelope(stage).map(expand_stage_aliases));
        stages.collect::<Result<_, _>>().map(Self).map_err(|problem| problem.at("pipeline"))
    }

    pub(in crate::collector) fn declare(
        &self,
        copies: bool,
        pre_images: bool,
        verdict: &mut Verdict,
    ) {
        // A change does not move a document out of a filter on its key.
        let is_partial =
            self.filters().flatten().any(|(path, test)| !tests_only("documentKey", path, test));
        let traits = [
            (Trait::Continuous, true),
            (Trait::Events, true),
            (Trait::Partial, is_partial),
            (Trait::Copies, copies),
            (Trait::Uncopied, !copies),
        ];
        promise_each(verdict, &traits);
        // Without a filter, a later event makes up for an update whose document lookup found
        // nothing.
        if is_partial {
            verdict.needs_feature("post-images");
        }
        if pre_images {
            verdict.needs_feature("pre-images");
        }
        self.0.iter().for_each(|stage| declare_operators(stage, verdict));
        if self.for_fixed_stream().is_none() {
            verdict.needs_feature("event-pipelines");
        }
        if self.takes_deletes() {
            verdict.needs_feature("delete-events");
        }
    }

    /// False if a `$match` on `operationType` explicitly excludes deletes.
    pub(in crate::collector) fn takes_deletes(&self) -> bool {
        self.takes("delete")
    }

    /// The types of event with a document that no `$match` explicitly excludes.
    pub(in crate::collector) fn types_with_document(&self) -> Vec<&'static str> {
        WITH_DOCUMENT.into_iter().filter(|kind| self.takes(kind)).collect()
    }

    fn takes(&self, kind: &str) -> bool {
        let mut tests = self.filters().flat_map(conditions);
        !tests.any(|(path, test)| path == "operationType" && !may_match_type(test, kind))
    }

    fn filters(&self) -> impl Iterator<Item = &Document> {
        self.0.iter().filter_map(|stage| stage.get_document("$match").ok())
    }

    /// Whether the pipeline treats a copy of a document like that document's change events. It does
    /// not if it drops inserts, or reads a field that only a real event has.
    pub(in crate::collector) fn takes_copies(&self) -> bool {
        self.0.iter().flatten().all(|(name, body)| match (name.as_str(), body) {
            ("$match", Bson::Document(filter)) => takes_copies(filter),
            (_, body) => !refers_to(&ONLY_IN_EVENTS, body),
        })
    }

    /// The stages for a server whose change streams accept only one fixed pipeline shape. `None` if
    /// the user's stages do not fit that shape.
    pub(super) fn for_fixed_stream(&self) -> Option<Vec<Document>> {
        let mut filters = Vec::new();
        for stage in &self.0 {
            for (path, test) in conditions(stage.get_document("$match").ok()?) {
                let takes_all = |test| {
                    is_plain(test) && WITH_DOCUMENT.iter().all(|kind| may_match_type(test, kind))
                };
                match path.as_str() {
                    "operationType" if takes_all(test) => {}
                    _ if tests_only("fullDocument", path, test) => {
                        filters.push(doc! { path: test })
                    }
                    _ => return None,
                }
            }
        }
        // Cosmos DB documents one order only: the conditions on the document, then that on the type.
        filters.push(doc! { "operationType": { "$in": WITH_DOCUMENT.to_vec() } });
        let fields = doc! { "_id": 1, "fullDocument": 1, "ns": 1, "documentKey": 1 };
        Some(vec![doc! { "$match": all_of(filters) }, doc! { "$project": fields }])
    }

    /// The server resumes only if it finds the token's own event. A `$match` may now reject that
    /// event, because its document is looked up again. So each `$match` also accepts that event.
    pub(super) fn for_stream(&self, token: Option<&Document>, pre_images: bool) -> Vec<Document> {
        let or_token = |stage: &Document| match (stage.get("$match"), token) {
            (Some(filter), Some(token)) => doc! { "$match": { "$or": [{ "_id": token }, filter] } },
            _ => stage.clone(),
        };
        let of_data =
            doc! { "operationType": { "$in": ["insert", "update", "replace", "delete"] } };
        let stages = [doc! { "$match": of_data }].into_iter().chain(self.0.iter().map(or_token));
        let kept = ENVELOPE.into_iter().chain(["fullDocument", "fullDocumentBeforeChange"]);
        let mut kept = Document::from_iter(kept.map(|name| (name.into(), 1.into())));
        if pre_images {
            let size = |name: &str| doc! { "$ifNull": [{ "$bsonSize": name }, 0] };
            let both = doc! { "$add": [size("$fullDocument"), size("$fullDocumentBeforeChange")] };
            let fits = doc! { "$lte": [both, MAX_IMAGE_BYTES] };
            let if_fits = doc! { "$cond": [&fits, "$fullDocumentBeforeChange", null] };
            kept.insert("fullDocumentBeforeChange", if_fits);
            kept.insert(TOO_LARGE, doc! { "$not": [fits] });
        }
        stages.chain([doc! { "$project": kept }]).collect()
    }

    /// The user's stages see each stored document from `scan` as an insert event.
    pub(super) fn for_copy(
        &self,
        scan: impl IntoIterator<Item = Document>,
        key: &[String],
        namespace: Document,
        now: DateTime,
    ) -> Vec<Document> {
        let event = doc! {
            "_id": "$_id",
            "operationType": "insert",
            "ns": { "$literal": namespace },
            "documentKey": document_key(key),
            "fullDocument": "$$ROOT",
            "wallTime": { "$literal": now },
        };
        let as_event = doc! { "$replaceRoot": { "newRoot": event } };
        scan.into_iter().chain([as_event]).chain(self.0.clone()).collect()
    }
}

/// Builds `documentKey` as the server does: each path is one field name, including its dots, and an
/// absent field is left out.
fn document_key(paths: &[String]) -> Document {
    if !paths.iter().any(|path| path.contains('.')) {
        return paths.iter().map(|path| (path.clone(), format!("${path}").into())).collect();
    }
    let pairs =
        Vec::from_iter(paths.iter().map(|path| doc! { "k": path, "v": format!("${path}") }));
    let is_present = doc! { "$ne": [{ "$type": "$$this.v" }, "missing"] };
    doc! { "$arrayToObject": { "$filter": { "input": pairs, "cond": is_present } } }
}

/// Whether a condition on an event's type is of a form that [`may_match_type`] can decide.
pub(in crate::collector) fn is_plain(test: &Bson) -> bool {
    let is_text = |value: &Bson| value.as_str().is_some();
    let is_known = |(operator, operand): (&String, &Bson)| match operator.as_str() {
        "$eq" | "$ne" => is_text(operand),
        "$in" | "$nin" => operand.as_array().is_some_and(|kinds| kinds.iter().all(is_text)),
        _ => false,
    };
    is_text(test) || test.as_document().is_some_and(|tests| tests.iter().all(is_known))
}

/// Whether an event of this type can meet a condition on its type.
fn may_match_type(test: &Bson, kind: &str) -> bool {
    let names = |operand: &Bson| match operand {
        Bson::Array(kinds) => kinds.contains(&kind.into()),
        operand => operand.as_str() == Some(kind),
    };
    match test {
        _ if !is_plain(test) => true,
        Bson::Document(tests) => tests.iter().all(|(operator, operand)| {
            names(operand) == matches!(operator.as_str(), "$eq" | "$in")
        }),
        test => names(test),
    }
}

fn takes_copies(filter: &Document) -> bool {
    filter.iter().all(|(path, test)| match path.as_str() {
        "$and" => documents(test).all(takes_copies),
        "$or" => documents(test).any(takes_copies),
        "$nor" => tests_only("fullDocument", path, test) || tests_only("documentKey", path, test),
        "operationType" => is_plain(test) && may_match_type(test, "insert"),
        "$expr" => !refers_to(&ONLY_IN_EVENTS, test) && !refers_to(&["operationType"], test),
        path => !is_in(&ONLY_IN_EVENTS, path) && path != "wallTime",
    })
}

/// Whether an expression reads one of these fields.
fn refers_to(fields: &[&str], expression: &Bson) -> bool {
    match expression {
        Bson::String(text) => text.strip_prefix('$').is_some_and(|path| is_in(fields, path)),
        Bson::Document(parts) => parts.values().any(|part| refers_to(fields, part)),
        Bson::Array(parts) => parts.iter().any(|part| refers_to(fields, part)),
        _ => false,
    }
}

/// Whether a condition tests only this field of an event.
fn tests_only(field: &str, path: &str, test: &Bson) -> bool {
    match (path, test) {
        ("$and" | "$or" | "$nor", Bson::Array(_)) => {
            documents(test).flatten().all(|(path, test)| tests_only(field, path, test))
        }
        _ => is_in(&[field], path),
    }
}

/// Rewrites `$set` and `$unset` as `$addFields` and `$project`, which DocumentDB's streams require.
fn expand_stage_aliases(stage: Document) -> Document {
    let expand = |(name, body): (String, Bson)| match (name.as_str(), body) {
        ("$set", fields) => ("$addFields".into(), fields),
        ("$unset", Bson::String(path)) => ("$project".into(), doc! { path: 0 }.into()),
        ("$unset", Bson::Array(paths)) if paths.iter().all(|path| path.as_str().is_some()) => {
            let fields = paths.iter().filter_map(Bson::as_str).map(|path| (path.into(), 0.into()));
            ("$project".into(), Document::from_iter(fields).into())
        }
        (_, body) => (name, body),
    };
    stage.into_iter().map(expand).collect()
}

/// Refuses a stage that would change the envelope, and adds the envelope to an inclusion
/// projection.
fn keep_envelope(mut stage: Document) -> Result<Document, Problem> {
    for (name, body) in stage.iter_mut() {
        match (name.as_str(), body) {
            ("$match", Bson::Document(filter)) => check_filter(filter)?,
            ("$set" | "$addFields", Bson::Document(fields)) => {
                fields.keys().try_for_each(|path| check(path, true))?
            }
            ("$unset", Bson::String(path)) => check(path, true)?,
            ("$unset", Bson::Array(paths)) => {
                paths.iter().filter_map(Bson::as_str).try_for_each(|path| check(path, true))?
            }
            ("$project", Bson::Document(fields)) => {
                for (path, value) in &*fields {
                    check(path, flag(value) != Some(true))?;
                }
                if !excludes(fields) {
                    let written = std::mem::take(fields);
                    fields.extend(written.into_iter().filter(|(path, _)| is_in(&CONTENT, path)));
                    fields.extend(ENVELOPE.map(|name| (name.to_owned(), true.into())));
                }
            }
            _ => return Err(problem!("stage_forbidden-watch", name = name.as_str())),
        }
    }
    Ok(stage)
}

fn check_filter(filter: &Document) -> Result<(), Problem> {
    filter.iter().try_for_each(|(key, test)| match (key.as_str(), test) {
        ("$and" | "$or" | "$nor", _) => documents(test).try_for_each(check_filter),
        _ if key.starts_with('$') => Ok(()),
        _ => check(key, false),
    })
}

/// Refuses a path that is not an event's field, since it would silently match and remove nothing.
fn check(path: &str, is_changed: bool) -> Result<(), Problem> {
    match is_in(&ENVELOPE, path) {
        true if is_changed => Err(problem!("config_invalid-envelope", name = path)),
        false if !is_in(&CONTENT, path) => Err(problem!("config_invalid-event", name = path)),
        _ => Ok(()),
    }
}

fn is_in(fields: &[&str], path: &str) -> bool {
    fields.iter().any(|field| path.split('.').next() == Some(field))
}

/// Whether a projection names what it leaves out, rather than what it keeps or computes.
fn excludes(fields: &Document) -> bool {
    let mut values = fields.iter().filter(|(key, _)| !key.starts_with('$')).map(|(_, value)| value);
    values.any(|value| flag(value) == Some(false) || value.as_document().is_some_and(excludes))
}
