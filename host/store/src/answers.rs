//! The answers to a claim's lookups, which are stored while the claim is in doubt.

use bson::raw::cstr;
use bson::spec::BinarySubtype;
use bson::{RawBinaryRef, rawdoc};
use eclusa_core::Result;
use eclusa_core::message::LookupCache;

use crate::ledger::Ledger;
use crate::records::{Tx, damaged};
use crate::{Claim, OutboxStore, Queue};
use eclusa_keyspace::Durability;

impl OutboxStore {
    /// Stores the answers. Call this before sending any write that was made from them.
    pub async fn save_answers(&self, queue: &Queue, claim: &Claim) -> Result<()> {
        let queue = queue.clone();
        let now = claim.now;
        let bytes = encode(&claim.answers);
        self.write_under(&claim.fence, Durability::Synced, move |tx| {
            let mut ledger = Ledger::of(tx, &queue)?;
            ledger.answered.insert(now);
            tx.set_blob(&blob(&queue, now), Some(&bytes));
            ledger.save(tx)
        })
        .await
    }
}

impl Ledger {
    /// Removes the answers of the claim with the write time `now`. Returns whether there were any.
    pub(crate) fn forget_answers(&mut self, tx: &Tx, now: i64) -> bool {
        let had_some = self.answered.remove(&now);
        if had_some {
            tx.set_blob(&blob(&self.queue, now), None);
        }
        had_some
    }
}

/// Loads the answers of the claim with the write time `now`.
pub(crate) fn load(tx: &Tx, queue: &Queue, now: i64) -> Result<LookupCache> {
    let answers = LookupCache::default();
    let bytes = tx.blob(&blob(queue, now))?.unwrap_or_default();
    for answer in eclusa_guard::split(&bytes) {
        let answer = answer?;
        let part = |name| answer.get_binary(name).map(|part| part.bytes).map_err(damaged);
        let collection = answer.get_str("collection").map_err(damaged)?;
        answers.note(collection, part("key")?, part("documents")?.to_vec());
    }
    Ok(answers)
}

fn encode(answers: &LookupCache) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(answers.bytes());
    answers.for_each(|collection, key, documents| {
        let mut answer = rawdoc! { "collection": collection };
        for (name, bytes) in [(cstr!("key"), key), (cstr!("documents"), documents)] {
            answer.append(name, RawBinaryRef { subtype: BinarySubtype::Generic, bytes });
        }
        encoded.extend_from_slice(answer.as_bytes());
    });
    encoded
}

fn blob(queue: &Queue, now: i64) -> String {
    format!("answers {queue} {now}")
}
