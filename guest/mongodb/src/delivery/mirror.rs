//! The mode `mirror`: converts a watch's message to a replacement or a delete by the message's key.

use std::borrow::Cow;

use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_sdk::bson::raw::cstr;
use eclusa_sdk::bson::{Bson, DateTime, Document, RawBsonRef, RawDocument, RawDocumentBuf, rawdoc};
use eclusa_sdk::{Problem, Writes, json, problem};

use super::builder::DocumentBuilder;
use super::keyed::{equal_to, value_at};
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
        && builder.convert(event).is_ok_and(|converted| put(converted, writes).is_some())
    {
        return Ok(());
    }
    let lacks = |name| problem!("payload_invalid-event", name = name);
    let object = |name| {
        let found = json::select(event, [name])?.filter(|value| value.starts_with('{'));
        found.ok_or_else(|| lacks(name))
    };
    let operation = json::select(event, ["operation"])?.ok_or_else(|| lacks("operation"))?;
    let key = builder.convert(object("key")?)?.to_owned();
    let filter = filter(&key).ok_or_else(|| lacks("key"))?;
    match operation.trim_matches('"') {
        "delete" => writes.delete(&rawdoc! { "filter": filter }),
        // The document was gone when the event was read. A delete event follows, unless the shard
        // key has changed.
        "update" | "upsert" if json::select(event, ["document"])? == Some("null") => {
            if key.iter().count() > 1 {
                writes.delete(&rawdoc! { "filter": filter });
            }
        }
        operation if WITH_DOCUMENT.contains(&operation) => {
            let has_template = builder.has_template();
            let document =
                with_key(builder.document(object("document")?, now)?, &key, has_template)?;
            let replacement = RawBsonRef::Document(&document);
            let mut statement = rawdoc! { "filter": filter, "upsert": true };
            statement.append(cstr!("replacement"), replacement);
            writes.replace(&statement);
        }
        _ => return Err(lacks("operation")),
    }
    Ok(())
}

/// The fast path for the most common event: a whole document that contains its key, which is only
/// an `_id`. For any other event, this writes nothing and returns `None`.
fn put(event: &RawDocument, writes: &mut Writes) -> Option<()> {
    let field = |name| raw::field(event.as_bytes(), name);
    let has_document = WITH_DOCUMENT.contains(&field("operation")?.as_str()?);
    let key = field("key")?.as_document()?;
    let document = field("document")?;
    let id = raw::field(document.as_document()?, "_id")?;
    if !has_document || !raw::fields(key).eq([(&b"_id"[..], id)]) {
        return None;
    }
    let equality = raw::document([(&b"$eq"[..], id)]);
    let filter = raw::document([(&b"_id"[..], Value::document(&equality))]);
    let statement = raw::document([
        (&b"filter"[..], Value::document(&filter)),
        (b"upsert", Value::TRUE),
        (b"replacement", document),
    ]);
    writes.replace(RawDocument::from_bytes(&statement).ok()?);
    Some(())
}

/// Null in a shard key can also mean an absent field, so it is left out. `None` if no field
/// remains.
fn filter(key: &RawDocument) -> Option<RawDocumentBuf> {
    let mut filter = RawDocumentBuf::new();
    for (path, value) in key.iter().flatten() {
        if value != RawBsonRef::Null || path.as_str() == "_id" {
            filter.append(path, equal_to(value));
        }
    }
    (!filter.is_empty()).then_some(filter)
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
