//! The resource `cursor`. If the job has a post-collect update, it records each document's key.

use std::sync::Arc;

use bson::RawDocument;
use eclusa_bson::Trace;
use eclusa_core::fingerprint::{FieldSet, Fingerprint};
use eclusa_core::{Result, problem};
use eclusa_guard::key;
use eclusa_mongo as database;
use eclusa_mongo::ReadSession;
use wasmtime::component::Resource;

use crate::call::{Answer, Call};
use crate::wit;

#[expect(unreachable_pub, reason = "the generated bindings export it")]
pub struct Cursor {
    results: database::Cursor,
    /// How many documents the guest has been given.
    count: u64,
    /// The keys of those documents, if they can be marked.
    keys: Option<Keys>,
    /// An exhausted or failed cursor is closed on the server, and does not count against the limit.
    is_open: bool,
}

pub(crate) struct Keys {
    trace: Trace,
    paths: Vec<String>,
    /// The fields that fingerprints cover, with their id. `None` if a version field is used.
    fields: Option<(FieldSet, u64)>,
    /// The session and collection to check for duplicate `_id`s, if the shard key is unknown.
    id_check: Option<(Arc<ReadSession>, String)>,
    /// The concatenated keys. A result without an `_id` takes no bytes.
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl wit::mongodb::HostCursor for Call {
    async fn next(&mut self, cursor: Resource<Cursor>) -> Answer<Vec<u8>> {
        let _waiting = self.meter.waits.begin();
        let cursor = self.table.get_mut(&cursor)?;
        let before = cursor.key_bytes();
        let batch = cursor.next().await;
        self.meter.hold(cursor.key_bytes() - before).await?;
        if batch.as_ref().is_ok_and(|documents| !documents.is_empty()) {
            self.meter.progress();
        } else if std::mem::take(&mut cursor.is_open) {
            self.meter.close_cursor();
        }
        Ok(self.lower_reply(batch))
    }

    async fn drop(&mut self, cursor: Resource<Cursor>) -> wasmtime::Result<()> {
        let cursor = self.table.delete(cursor)?;
        self.meter.release(cursor.key_bytes());
        if cursor.is_open {
            self.meter.close_cursor();
        }
        Ok(())
    }
}

impl Cursor {
    pub(crate) fn new(results: database::Cursor, keys: Option<Keys>) -> Self {
        Self { results, count: 0, keys, is_open: true }
    }

    async fn next(&mut self) -> Result<Vec<u8>> {
        let mut documents = self.results.next().await?;
        if let Some(keys) = &mut self.keys {
            documents =
                keys.record(documents).await.inspect_err(|problem| self.results.fail(problem))?;
        }
        self.count += eclusa_guard::split(&documents).count() as u64;
        Ok(documents)
    }

    fn key_bytes(&self) -> usize {
        self.keys.as_ref().map_or(0, |keys| keys.bytes.len() + size_of_val(&keys.ends[..]))
    }

    pub(crate) fn field_set(&self) -> Option<&FieldSet> {
        self.keys.as_ref()?.fields.as_ref().map(|(fields, _)| fields)
    }

    /// Fails unless the guest was given these documents.
    pub(crate) fn check(&self, first: u64, count: u64) -> Result<()> {
        match first.checked_add(count) {
            Some(end) if end <= self.count => Ok(()),
            _ => Err(problem!("plugin_denied-position", first = first, count = count)),
        }
    }

    /// The keys that the host saw at these positions.
    pub(crate) fn keys(&self, first: u64, count: u64) -> Result<&[u8]> {
        self.check(first, count)?;
        let keys = self.keys.as_ref().ok_or_else(|| problem!("plugin_denied-source"))?;
        let start_of = |at: u64| (at as usize).checked_sub(1).map_or(0, |before| keys.ends[before]);
        if (first..first + count).any(|at| start_of(at) == start_of(at + 1)) {
            return Err(problem!("plugin_denied-source"));
        }
        Ok(&keys.bytes[start_of(first)..start_of(first + count)])
    }
}

impl Keys {
    pub(crate) fn new(
        trace: Trace,
        paths: Vec<String>,
        fields: Option<FieldSet>,
        id_check: Option<(Arc<ReadSession>, String)>,
    ) -> Self {
        let fields = fields.map(|fields| (fields.clone(), fields.id()));
        Self { trace, paths, fields, id_check, bytes: Vec::new(), ends: Vec::new() }
    }

    fn key(&self, result: &[u8]) -> Vec<u8> {
        let key = self.trace.key(result, &self.paths);
        let Some((fields, id)) = &self.fields else { return key };
        let stored = self.trace.get(result, Trace::WHOLE).map_or(result, |whole| whole.bytes);
        fields.fingerprint(*id, stored).attach(&key)
    }

    /// Records the keys of a batch, and returns the batch without the fields that the host added.
    async fn record(&mut self, documents: Vec<u8>) -> Result<Vec<u8>> {
        let start = self.bytes.len();
        let mut stripped = Vec::new();
        let hides = !self.trace.hidden().is_empty();
        for document in eclusa_guard::split(&documents) {
            let document = document?.as_bytes();
            if self.trace.get(document, "_id").is_some() {
                self.bytes.extend(self.key(document));
            }
            self.ends.push(self.bytes.len());
            if hides {
                stripped.extend_from_slice(&self.trace.strip(document));
            }
        }
        if let Some((reading, collection)) = &self.id_check {
            let keys = eclusa_guard::split(&self.bytes[start..]).flatten();
            let id =
                |key: &RawDocument| key::decode(&Fingerprint::strip(key.as_bytes()))?.remove("_id");
            let ids = keys.filter_map(id).collect();
            if let Some(id) = reading.repeated_ids(collection, ids).await?.pop() {
                let id = id.into_relaxed_extjson();
                return Err(problem!("shard_key_needed-repeats", name = collection, id = id));
            }
        }
        Ok(if hides { stripped } else { documents })
    }
}
