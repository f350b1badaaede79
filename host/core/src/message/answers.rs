use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// The lookup results of one batch. Each key is read once, so all calls for the batch get the same
/// result: after a crash, for a part of the batch, and in another plugin version. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct LookupCache(Arc<Mutex<Entries>>);

#[derive(Debug, Default)]
struct Entries {
    /// The concatenated documents, by collection and key.
    found: HashMap<(String, Vec<u8>), Vec<u8>>,
    bytes: usize,
}

impl LookupCache {
    pub fn get(&self, collection: &str, key: &[u8]) -> Option<Vec<u8>> {
        self.0.lock().found.get(&(collection.to_owned(), key.to_vec())).cloned()
    }

    /// Stores the result for a key, unless the key already has one.
    pub fn note(&self, collection: &str, key: &[u8], documents: Vec<u8>) {
        let Entries { found, bytes } = &mut *self.0.lock();
        found.entry((collection.to_owned(), key.to_vec())).or_insert_with(|| {
            *bytes += key.len() + documents.len();
            documents
        });
    }

    /// The size of the cached results. It only grows until they are cleared.
    pub fn bytes(&self) -> usize {
        self.0.lock().bytes
    }

    /// Whether the batch should drop the cache, given a call's memory limit. The threshold is twice
    /// the limit, because a call that exceeded the limit may have left its results here.
    pub fn are_too_large(&self, limit: usize) -> bool {
        self.bytes() / 2 > limit
    }

    pub fn clear(&self) {
        *self.0.lock() = Entries::default();
    }

    pub fn for_each(&self, mut visit: impl FnMut(&str, &[u8], &[u8])) {
        for ((collection, key), documents) in &self.0.lock().found {
            visit(collection, key, documents);
        }
    }
}
