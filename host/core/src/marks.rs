//! Marks: the post-collect updates of some documents, as they are stored and then sent.

use eclusa_bson::raw;

use crate::fingerprint::{FieldSet, Fingerprint};

/// One command's worth of a post-collect update.
#[derive(Clone, Debug)]
pub struct Marks {
    /// Of the server and the database.
    pub address: String,
    pub collection: String,
    /// The UUID that the collection had, if the server told it.
    pub collection_id: Option<String>,
    /// As BSON.
    pub update: Vec<u8>,
    /// Each document's key, with its version or its fingerprint, back to back.
    pub keys: Vec<u8>,
    /// The path of that version.
    pub version_field: Option<String>,
    /// What those fingerprints cover.
    pub field_sets: Vec<FieldSet>,
    /// Those of the run, if it has a checkpoint and so must be told of an edited document.
    pub parameters: Option<String>,
}

impl Marks {
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        eclusa_guard::split(&self.keys).flatten().map(|key| key.as_bytes())
    }

    /// The same update, for other documents.
    pub fn with_keys(&self, keys: Vec<u8>) -> Self {
        Self {
            address: self.address.clone(),
            collection: self.collection.clone(),
            collection_id: self.collection_id.clone(),
            update: self.update.clone(),
            keys,
            version_field: self.version_field.clone(),
            field_sets: self.field_sets.clone(),
            parameters: self.parameters.clone(),
        }
    }

    /// One of its keys, as it names the document whatever that holds now.
    pub fn identity(&self, key: &[u8]) -> Vec<u8> {
        let key = Fingerprint::strip(key);
        let is_version =
            |path: &[u8]| self.version_field.as_ref().is_some_and(|own| own.as_bytes() == path);
        raw::document(raw::fields(&key).filter(|(path, _)| !is_version(path)))
    }
}
