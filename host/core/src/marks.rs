//! Marks: the post-collect updates of some documents, as they are stored and then sent.

use eclusa_bson::raw;

use crate::fingerprint::{FieldSet, Fingerprint};

/// A post-collect update for the documents that fit in one command.
#[derive(Clone, Debug)]
pub struct Marks {
    /// The address of the server and the database.
    pub address: String,
    pub collection: String,
    /// The UUID that the collection had, if the server reported it.
    pub collection_id: Option<String>,
    /// As BSON.
    pub update: Vec<u8>,
    /// The concatenated keys of the documents, each with its version or its fingerprint.
    pub keys: Vec<u8>,
    /// The path of the version field in `keys`.
    pub version_field: Option<String>,
    /// The fields that the fingerprints in `keys` cover.
    pub field_sets: Vec<FieldSet>,
    /// The run's parameters, if the run has a checkpoint that must learn of edited documents.
    pub parameters: Option<String>,
}

impl Marks {
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        eclusa_guard::split(&self.keys).flatten().map(|key| key.as_bytes())
    }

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

    /// Strips the version and the fingerprint, so the key matches its document even after an edit.
    pub fn identity(&self, key: &[u8]) -> Vec<u8> {
        let key = Fingerprint::strip(key);
        let is_version =
            |path: &[u8]| self.version_field.as_ref().is_some_and(|field| field.as_bytes() == path);
        raw::document(raw::fields(&key).filter(|(path, _)| !is_version(path)))
    }
}
