//! Requests with an `Idempotency-Key`, and the messages that each made.

use std::time::Duration;

use eclusa_core::{Result, problem};
use serde::{Deserialize, Serialize};

use crate::records::{Record, Tx};
use crate::{OutboxStore, Queue, Span, digest, millis, now};
use eclusa_keyspace::{Durability, Order};

/// How long a key is remembered.
const KEY_TTL: Duration = Duration::from_secs(24 * 3600);

const BY_AGE: &str = "age";

/// A request that must take effect only once.
#[derive(Clone, Debug)]
pub struct Request {
    key: String,
    /// A digest of the request's content, so that the key cannot be reused for other content.
    content: String,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    content: String,
    spans: Vec<Span>,
    more: bool,
    created_at: i64,
}

impl Record for Answer {
    const KIND: &str = "request";

    fn lists(&self) -> Vec<(String, i64)> {
        vec![(BY_AGE.into(), self.created_at)]
    }
}

/// The messages that a request made before, and whether more were left to collect.
type Earlier = (Vec<Span>, bool);

impl Request {
    pub fn new(queue: &Queue, key: &str, content: &str) -> Self {
        Self { key: format!("{queue} {}", digest(key)), content: digest(content) }
    }

    pub(crate) fn remember(&self, tx: &Tx, spans: &[Span], more: bool) -> Result<()> {
        let content = self.content.clone();
        let spans = spans.into();
        tx.put(&self.key, &Answer { content, spans, more, created_at: now() })
    }

    /// The inner error is `idempotency_key_reused`.
    pub(crate) fn recall(&self, tx: &Tx) -> Result<Option<Result<Earlier>>> {
        Ok(tx.get(&self.key)?.map(|Answer { content, spans, more, .. }| {
            let is_same = content == self.content;
            is_same.then_some((spans, more)).ok_or_else(|| problem!("idempotency_key_reused"))
        }))
    }
}

impl OutboxStore {
    pub async fn save_request(&self, request: Request, spans: Vec<Span>, more: bool) -> Result<()> {
        self.write(Durability::Buffered, move |tx| request.remember(tx, &spans, more)).await
    }

    /// `None` unless this request is a repeat.
    pub async fn find_request(&self, request: Request) -> Result<Option<Earlier>> {
        self.read(move |tx| request.recall(tx)?.transpose()).await
    }
}

/// Removes up to `most` expired requests, and returns their number.
pub(crate) fn sweep(tx: &Tx, most: usize) -> Result<usize> {
    let expired = tx.listed::<Answer>(BY_AGE, 0..=now() - millis(KEY_TTL), Order::Ascending);
    tx.remove_each(expired.take(most))
}
