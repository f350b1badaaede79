//! The setting `origin`, which keeps apart the documents of several sources in one collection.

use eclusa_bson::raw;
use eclusa_bson::raw::Value;

pub(super) struct SourceName {
    pub(super) text: String,
    encoded: Vec<u8>,
}

impl SourceName {
    pub(super) fn new(text: String) -> Self {
        Self { encoded: raw::string(text.as_bytes()), text }
    }

    /// The `_id` in the copy.
    pub(super) fn id(&self, id: Value) -> Vec<u8> {
        raw::document([(&b"origin"[..], Value::string(&self.encoded)), (b"id", id)])
    }

    pub(super) fn document(&self, document: &[u8]) -> Vec<u8> {
        let id = self.id(raw::field(document, "_id").unwrap_or(Value::NULL));
        let rest = raw::fields(document).filter(|(name, _)| *name != b"_id");
        raw::document([(&b"_id"[..], Value::document(&id))].into_iter().chain(rest))
    }

    /// A part of a shard key that lies within `_id` is left out, since `_id` holds it.
    pub(super) fn key(&self, key: &[u8]) -> Vec<u8> {
        self.document(&raw::document(
            raw::fields(key).filter(|(path, _)| !path.starts_with(b"_id.")),
        ))
    }
}

/// Where the copy has the value that the source has at `path`.
pub(super) fn path_in_copy(path: &str) -> String {
    match path.strip_prefix("_id") {
        Some(rest) if rest.is_empty() || rest.starts_with('.') => format!("_id.id{rest}"),
        _ => path.into(),
    }
}
