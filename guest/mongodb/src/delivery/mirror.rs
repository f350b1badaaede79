//! The mode `mirror`: converts a watch's message to a replacement or a delete by the message's key.

use std::borrow::Cow;

use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_sdk::bson::{Bson, DateTime, Document, RawBsonRef, RawDocument, RawDocumentBuf};
use eclusa_sdk::{Problem, Writes, json, problem};

use super::builder::DocumentBuilder;
use super::keyed::value_at;
use crate::shape::{Origin, Shape};

/// The operations whose message has a whole document.
const WITH_DOCUMENT: [&str; 5] = ["insert", "update", "replace", "upsert", "copy"];

/// How the copy is made from an event, given how it is made from the event's document.
pub(super) fn shape(mut of_document: Shape) -> Shape {
    for path in of_document.values_mut().flat_map(Origin::inputs) {
        *path = format!("document.{path}").trim_end_matches('.').into();
    }
    of_document.insert("_id".into(), Origin::field("key._id"));
    of_document
}

pub(super) fn apply(
    event: &str,
    builder: &mut DocumentBuilder,
    now: DateTime,
    writes: &mut Writes,
) -> Result<(), Problem> {
    if builder.is_verbatim()
        && builder.convert(event).is_ok_and(|converted| apply_bson(converted, writes).is_ok())
    {
        return Ok(());
    }
    let object = |name| {
        let found = json::select(event, [name])?.filter(|value| value.starts_with('{'));
        found.ok_or_else(|| lacks(name))
    };
    let operation = json::select(event, ["operation"])?.ok_or_else(|| lacks("operation"))?;
    let key = builder.convert(object("key")?)?.to_owned();
    let is_gone = json::select(event, ["document"])? == Some("null");
    let has_template = builder.has_template();
    Event { operation: operation.trim_matches('"'), key: &key, is_gone, has_template }
        .write(|| builder.document(object("document")?, now), writes)
}

/// Like [`apply`], for a delivery that changes nothing. The document is never decoded.
pub(super) fn apply_bson(event: &RawDocument, writes: &mut Writes) -> Result<(), Problem> {
    let field = |name| raw::field(event.as_bytes(), name);
    let object = |name| {
        let found = field(name).and_then(Value::as_document).ok_or_else(|| lacks(name))?;
        Ok::<_, Problem>(RawDocument::from_bytes(found)?)
    };
    let operation = field("operation").and_then(Value::as_str).ok_or_else(|| lacks("operation"))?;
    let is_gone = field("document") == Some(Value::NULL);
    Event { operation, key: object("key")?, is_gone, has_template: false }
        .write(|| object("document").map(Cow::from), writes)
}

struct Event<'a> {
    operation: &'a str,
    key: &'a RawDocument,
    /// Whether the document was gone when the event was read.
    is_gone: bool,
    has_template: bool,
}

impl Event<'_> {
    /// Queues nothing if it fails.
    fn write<'d>(
        self,
        document: impl FnOnce() -> Result<Cow<'d, RawDocument>, Problem>,
        writes: &mut Writes,
    ) -> Result<(), Problem> {
        let filter = filter(self.key).ok_or_else(|| lacks("key"))?;
        let filter = (&b"filter"[..], Value::document(&filter));
        match self.operation {
            // A delete event follows, unless the shard key has changed.
            "update" | "upsert" if self.is_gone && self.key.iter().count() == 1 => {}
            "update" | "upsert" if self.is_gone => writes.delete(&statement([filter])?),
            "delete" => writes.delete(&statement([filter])?),
            operation if WITH_DOCUMENT.contains(&operation) => {
                let document = with_key(document()?, self.key, self.has_template)?;
                let exact = (!self.has_template).then_some((&b"exact"[..], Value::TRUE));
                let replacement = [
                    filter,
                    (b"upsert", Value::TRUE),
                    (b"displace", Value::TRUE),
                    (b"replacement", Value::document(document.as_bytes())),
                ];
                writes.replace(&statement(exact.into_iter().chain(replacement))?);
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
fn filter(key: &RawDocument) -> Option<Vec<u8>> {
    let parts = raw::fields(key.as_bytes());
    let parts = parts.filter(|(path, value)| *value != Value::NULL || *path == b"_id");
    let equalities =
        Vec::from_iter(parts.map(|(path, value)| (path, raw::document([(&b"$eq"[..], value)]))));
    let fields = equalities.iter().map(|(path, equality)| (*path, Value::document(equality)));
    (!equalities.is_empty()).then(|| raw::document(fields))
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
