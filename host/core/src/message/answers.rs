use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// What the lookups for one batch have found. A key is read once, so every call for the batch gets
/// the same: after a crash, for a part of it, and in another version of the plugin. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct LookupCache(Arc<Mutex<Known>>);

#[derive(Debug, Default)]
struct Known {
    /// By collection and key, the documents back to back.
    found: HashMap<(String, Vec<u8>), Vec<u8>>,
    bytes: usize,
}

impl LookupCache {
    pub fn get(&self, collection: &str, key: &[u8]) -> Option<Vec<u8>> {
        self.0.lock().found.get(&(collection.to_owned(), key.to_vec())).cloned()
    }

    /// The first answer for a key stands.
    pub fn note(&self, collection: &str, key: &[u8], documents: Vec<u8>) {
        let Known { found, bytes } = &mut *self.0.lock();
        found.entry((collection.to_owned(), key.to_vec())).or_insert_with(|| {
            *bytes += key.len() + documents.len();
            documents
        });
    }

    /// It grows with every answer, until they are cleared.
    pub fn bytes(&self) -> usize {
        self.0.lock().bytes
    }

    /// Whether the batch should go on without them, given a call's memory limit. That is twice as
    /// much, since a call that passed the limit may have left its answers here.
    pub fn are_too_large(&self, limit: usize) -> bool {
        self.bytes() / 2 > limit
    }

    pub fn clear(&self) {
        *self.0.lock() = Known::default();
    }

    /// Shows the collection, the key and the documents of each.
    pub fn for_each(&self, mut visit: impl FnMut(&str, &[u8], &[u8])) {
        for ((collection, key), documents) in &self.0.lock().found {
            visit(collection, key, documents);
        }
    }
}
