//! The mode `mirror`: converts a watch's message to a replacement or a delete by the message's key.

mod alteration;
mod source_name;

use std::borrow::Cow;

use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_guard::Selection;
use eclusa_sdk::bson::{Bson, DateTime, Document, RawBsonRef, RawDocument, RawDocumentBuf};
use eclusa_sdk::{Job, Problem, Trait, Verdict, Writes, json, problem};

use self::source_name::SourceName;
use super::builder::DocumentBuilder;
use super::keyed::value_at;
use crate::shape::{Origin, Shape};

/// The operations whose message has a whole document.
const WITH_DOCUMENT: [&str; 5] = ["insert", "update", "replace", "upsert", "copy"];

/// The actions that a database mirror needs besides those of any mirror.
const DATABASE_ACTIONS: [&str; 7] = [
    "find",
    "listCollections",
    "listIndexes",
    "createCollection",
    "createIndex",
    "dropIndex",
    "dropCollection",
];

pub(super) struct Mirror {
    origin: Option<SourceName>,
    /// Set in a database mirror, whose messages name their collection.
    selection: Option<Selection>,
    /// The one collection of a database mirror that is being verified, or else empty.
    only: String,
}

struct Event<'a> {
    collection: Option<Value<'a>>,
    operation: &'a str,
    key: &'a RawDocument,
    /// Whether the document was gone when the event was read.
    is_gone: bool,
    has_template: bool,
}

impl Mirror {
    pub(super) fn new(job: &Job, origin: Option<String>, verdict: &mut Verdict) -> Self {
        let selection = job.mirror.as_ref().map(|it| Selection::new(&it.collections, &it.exclude));
        if selection.is_some() {
            verdict.promise(Trait::Database);
            DATABASE_ACTIONS
                .iter()
                .for_each(|action| verdict.needs_action(&job.collection, action));
        }
        if let Some(origin) = &origin {
            verdict.declare("origin", origin.as_str().into());
        }
        Self { origin: origin.map(SourceName::new), selection, only: job.collection.clone() }
    }

    /// How the copy is made from an event, given how it is made from the event's document.
    pub(super) fn shape(&self, mut of_document: Shape) -> Shape {
        for path in of_document.values_mut().flat_map(Origin::inputs) {
            *path = format!("document.{path}").trim_end_matches('.').into();
        }
        let id = match self.origin {
            Some(_) => Origin::Computed(vec!["key._id".into()]),
            None => Origin::field("key._id"),
        };
        of_document.insert("_id".into(), id);
        of_document
    }

    pub(super) fn apply(
        &self,
        event: &str,
        builder: &mut DocumentBuilder,
        now: DateTime,
        writes: &mut Writes,
    ) -> Result<(), Problem> {
        if builder.is_verbatim() {
            let applied =
                builder.convert(event).and_then(|converted| self.apply_bson(converted, writes));
            if applied.is_ok() || self.selection.is_some() {
                return applied;
            }
        }
        let object = |name| {
            let found = json::select(event, [name])?.filter(|value| value.starts_with('{'));
            found.ok_or_else(|| lacks(name))
        };
        let operation = json::select(event, ["operation"])?.ok_or_else(|| lacks("operation"))?;
        let key = builder.convert(object("key")?)?.to_owned();
        let is_gone = json::select(event, ["document"])? == Some("null");
        let has_template = builder.has_template();
        let operation = operation.trim_matches('"');
        let event = Event { collection: None, operation, key: &key, is_gone, has_template };
        self.write(event, || builder.document(object("document")?, now), writes)
    }

    /// Like [`apply`](Self::apply), for a delivery that changes nothing. The document is never decoded.
    pub(super) fn apply_bson(
        &self,
        event: &RawDocument,
        writes: &mut Writes,
    ) -> Result<(), Problem> {
        let field = |name| raw::field(event.as_bytes(), name);
        let text = |name| field(name).and_then(Value::as_str).ok_or_else(|| lacks(name));
        let object = |name| {
            let found = field(name).and_then(Value::as_document).ok_or_else(|| lacks(name))?;
            Ok::<_, Problem>(RawDocument::from_bytes(found)?)
        };
        let operation = text("operation")?;
        if let Some(selection) = &self.selection {
            // A collection may have been excluded while its messages waited.
            let name = text("collection")?;
            if !selection.contains(name) || !self.only.is_empty() && self.only != name {
                return Ok(());
            }
            if let Some(alteration) = alteration::of(event, name, operation, self.origin.as_ref())?
            {
                writes.alter(&alteration);
                return Ok(());
            }
        }
        let collection = self.selection.as_ref().and_then(|_| field("collection"));
        let is_gone = field("document") == Some(Value::NULL);
        let event =
            Event { collection, operation, key: object("key")?, is_gone, has_template: false };
        self.write(event, || object("document").map(Cow::from), writes)
    }

    /// Queues nothing if it fails.
    fn write<'d>(
        &self,
        event: Event,
        document: impl FnOnce() -> Result<Cow<'d, RawDocument>, Problem>,
        writes: &mut Writes,
    ) -> Result<(), Problem> {
        let Event { collection, operation, key, is_gone, has_template } = event;
        let copy_key = self.origin.as_ref().map(|origin| origin.key(key.as_bytes()));
        let filter =
            filter(copy_key.as_deref().unwrap_or(key.as_bytes())).ok_or_else(|| lacks("key"))?;
        let target = collection.map(|name| (&b"collection"[..], name));
        let target = target.into_iter().chain([(&b"filter"[..], Value::document(&filter))]);
        match operation {
            // A delete event follows, unless the shard key has changed.
            "update" | "upsert" if is_gone && key.iter().count() == 1 => {}
            "update" | "upsert" if is_gone => writes.delete(&statement(target)?),
            "delete" => writes.delete(&statement(target)?),
            operation if WITH_DOCUMENT.contains(&operation) => {
                let document = with_key(document()?, key, has_template)?;
                let wrapped =
                    self.origin.as_ref().map(|origin| origin.document(document.as_bytes()));
                let exact = (!has_template).then_some((&b"exact"[..], Value::TRUE));
                let replacement = [
                    (&b"upsert"[..], Value::TRUE),
                    (b"displace", Value::TRUE),
                    (
                        b"replacement",
                        Value::document(wrapped.as_deref().unwrap_or(document.as_bytes())),
                    ),
                ];
                writes.replace(&statement(target.chain(exact).chain(replacement))?);
            }
            _ => return Err(lacks("operation")),
        }
        Ok(())
    }
}

fn lacks(name: &str) -> Problem {
    problem!("payload_invalid-event", name = name)
}

fn statement<'a>(
    fields: impl IntoIterator<Item = (&'a [u8], Value<'a>)>,
) -> Result<RawDocumentBuf, Problem> {
    Ok(RawDocumentBuf::from_bytes(raw::document(fields))?)
}

/// Null in a shard key can also mean an absent field, so it is left out. `None` if no field
/// remains.
fn filter(key: &[u8]) -> Option<Vec<u8>> {
    let mut parts = raw::fields(key)
        .filter(|(path, value)| *value != Value::NULL || *path == b"_id")
        .peekable();
    parts.peek().is_some().then(|| raw::equal_to(parts))
}

/// Restores the parts of the key that a template or a projection dropped, since later events find
/// the copy by its key. Only the source may change a part, and only a part of its shard key.
fn with_key<'d>(
    mut document: Cow<'d, RawDocument>,
    key: &RawDocument,
    has_template: bool,
) -> Result<Cow<'d, RawDocument>, Problem> {
    for (path, value) in key.iter().flatten() {
        let changed = || problem!("key_invalid-mirror", name = path.as_str());
        match value_at(&document, path.as_str())? {
            None if value == RawBsonRef::Null && path.as_str() != "_id" => {}
            None => {
                let mut tree = Document::try_from(&*document)?;
                set(&mut tree, path.as_str(), value.try_into()?).ok_or_else(changed)?;
                document = RawDocumentBuf::try_from(&tree)?.into();
            }
            Some(found) if is_same(found, value) || !has_template && path.as_str() != "_id" => {}
            Some(_) => return Err(changed()),
        }
    }
    Ok(document)
}

fn is_same(one: RawBsonRef, other: RawBsonRef) -> bool {
    let is_nan = |value: RawBsonRef| value.as_f64().is_some_and(f64::is_nan);
    one == other || is_nan(one) && is_nan(other)
}

/// `None` if the path runs into a value that is not a document.
fn set(document: &mut Document, path: &str, value: Bson) -> Option<()> {
    match path.split_once('.') {
        Some((name, rest)) => {
            let inner = document.entry(name).or_insert_with(|| Document::new().into());
            set(inner.as_document_mut()?, rest, value)
        }
        None => document.insert(path, value).is_none().then_some(()),
    }
}
