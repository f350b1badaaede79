//! Converts a database mirror's message about a whole collection. Nothing that the copy takes from
//! its source may cost it a document.

use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_guard::alteration::{INDEX_OPTIONS, OPTIONS};
use eclusa_sdk::Problem;
use eclusa_sdk::bson::spec::ElementType;
use eclusa_sdk::bson::{Bson, Document, RawDocument, RawDocumentBuf, doc, rawdoc};

use super::source_name::{SourceName, path_in_copy};

/// The options of a shared collection. One source's cap would evict the documents of the others, and
/// its validator would judge them.
const SHARED_OPTIONS: [&str; 4] = ["clusteredIndex", "collation", "viewOn", "pipeline"];

/// `None` if the message is about one document.
pub(super) fn of(
    message: &RawDocument,
    collection: &str,
    operation: &str,
    origin: Option<&SourceName>,
) -> Result<Option<RawDocumentBuf>, Problem> {
    Ok(Some(match operation {
        "define" => {
            let definition = definition(&message.try_into()?, origin)?;
            rawdoc! { "collection": collection, "define": RawDocumentBuf::try_from(&definition)? }
        }
        "prune" => {
            let pruning = pruning(message.as_bytes(), origin);
            rawdoc! { "collection": collection, "prune": RawDocumentBuf::from_bytes(pruning)? }
        }
        "drop" => rawdoc! { "collection": collection, "drop": true },
        _ => return Ok(None),
    }))
}

fn definition(message: &Document, origin: Option<&SourceName>) -> Result<Document, Problem> {
    let options = message.get_document("options")?;
    let kept = if origin.is_some() { &SHARED_OPTIONS[..] } else { &OPTIONS };
    let mut definition = doc! { "options": only(kept, options) };
    if let Ok(indexes) = message.get_array("indexes") {
        let indexes = indexes.iter().filter_map(Bson::as_document);
        let indexes = indexes.filter(|index| {
            index.get_str("name").ok() != Some("_id_") && !index.contains_key("clustered")
        });
        let convert = |index| {
            // The expiry of a TTL index is not among these. The source's deletes do its work.
            let mut index = only(&INDEX_OPTIONS, index);
            // The server lists no collation for a simple one, and would give it the collection's.
            if options.contains_key("collation") && !index.contains_key("collation") {
                index.insert("collation", doc! { "locale": "simple" });
            }
            origin.map_or(Ok(index.clone()), |origin| within(origin, index))
        };
        definition.insert("indexes", indexes.map(convert).collect::<Result<Vec<_>, _>>()?);
    }
    Ok(definition)
}

/// A unique index covers one origin alone, since another source may lack it.
fn within(origin: &SourceName, mut index: Document) -> Result<Document, Problem> {
    let key = in_copy(index.get_document("key")?);
    let filter = index.get_document("partialFilterExpression").ok().map(in_copy);
    if !is_set(&index, "unique") {
        index.insert("key", key);
        index.extend(filter.map(|filter| ("partialFilterExpression".into(), filter.into())));
        return Ok(index);
    }
    let mut covered = doc! { "_id.origin": &origin.text };
    covered.extend(filter.unwrap_or_default());
    // An index cannot be both sparse and partial.
    if is_set(&index, "sparse") {
        let mut exists = Vec::from_iter(key.keys().map(|path| doc! { path: { "$exists": true } }));
        covered.extend(if exists.len() == 1 {
            exists.remove(0)
        } else {
            doc! { "$or": exists }
        });
    }
    index.remove("sparse");
    let name = format!("{}@{}", index.get_str("name")?, origin.text);
    let key = Document::from_iter([("_id.origin".into(), 1.into())].into_iter().chain(key));
    index.extend(doc! { "name": name, "key": key, "partialFilterExpression": covered });
    Ok(index)
}

/// An index's key or filter, with the paths that the copy has.
fn in_copy(by_path: &Document) -> Document {
    let convert = |(path, value): (&String, &Bson)| match value {
        Bson::Array(branches) if path.starts_with('$') => {
            (path.clone(), branches.iter().filter_map(Bson::as_document).map(in_copy).collect())
        }
        _ => (path_in_copy(path), value.clone()),
    };
    by_path.iter().map(convert).collect()
}

fn pruning(message: &[u8], origin: Option<&SourceName>) -> Vec<u8> {
    let parts =
        raw::fields(message).filter(|(name, _)| matches!(*name, b"after" | b"last" | b"keep"));
    let Some(origin) = origin else { return raw::document(parts) };
    let wrap = |name: &[u8], value: Value| match name {
        b"keep" => {
            let ids = Vec::from_iter(raw::fields(value.bytes).map(|(_, id)| origin.id(id)));
            (ElementType::Array, raw::array(ids.iter().map(|id| Value::document(id))))
        }
        _ => (ElementType::EmbeddedDocument, origin.id(value)),
    };
    let parts = Vec::from_iter(parts.map(|(name, value)| (name, wrap(name, value))));
    raw::document(parts.iter().map(|(name, (kind, bytes))| (*name, Value { kind: *kind, bytes })))
}

/// An older index may have a number for a flag.
fn is_set(index: &Document, flag: &str) -> bool {
    index.get(flag).is_some_and(|value| ![false.into(), 0.into(), 0.0.into()].contains(value))
}

fn only(names: &[&str], options: &Document) -> Document {
    options.clone().into_iter().filter(|(name, _)| names.contains(&name.as_str())).collect()
}
