mod answers;
mod compact;
mod effect;
mod encoded;
mod id;
mod items;
mod lines;
mod metadata;

pub use answers::LookupCache;
pub use compact::is_compact_json;
pub use effect::Effect;
pub use encoded::{Encoded, Encoding};
pub use id::MessageId;
pub use items::{IdScheme, Items, Number, Numbering, payload_digest};
use jiff::Timestamp;
pub use lines::Lines;
pub use metadata::Metadata;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{JobName, Problem, Result, Role, problem};

/// A message, as a collector hands it over.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Message {
    /// What to acknowledge it by.
    pub id: MessageId,
    /// One JSON value.
    #[cfg_attr(feature = "utoipa", schema(value_type = Value))]
    pub payload: Box<RawValue>,
    /// For a message taken from the outbox: how many times it was handed out, including this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
}

impl Message {
    #[doc(hidden)]
    pub fn new(id: MessageId, payload: &str) -> Result<Self> {
        let payload = RawValue::from_string(payload.to_owned())
            .map_err(|error| problem!("internal", cause = error))?;
        Ok(Self { id, payload, attempts: None })
    }
}

/// A message in the outbox, and what has become of it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct MessageRecord {
    /// Its id and payload.
    #[serde(flatten)]
    pub message: Message,
    /// The delivery or the webhook that it is for, or the collector that it is to be taken from.
    pub job: String,
    /// `collector` if it is to be taken from a collector, and otherwise `delivery`.
    pub role: Role,
    /// The collector that made it, if one did.
    pub source: Option<String>,
    /// When it entered the outbox.
    #[cfg_attr(feature = "utoipa", schema(value_type = String, format = DateTime))]
    pub created_at: Timestamp,
    /// Whether it is pending, delivered or dead.
    pub state: MessageState,
    /// How many times it was sent, or handed out.
    pub attempts: u32,
    /// What happened at the destination.
    pub receipt: Option<Receipt>,
    /// Why it is dead, or why it is still pending.
    pub problem: Option<Problem>,
    /// The plugin that delivered it, as `name@version`.
    pub plugin: Option<String>,
    /// Every version that has collected, transformed or delivered it, in order. A retry and a
    /// replay add theirs.
    pub plugins: Vec<String>,
    /// The revision of its application that last delivered or rejected it.
    pub revision: Option<u64>,
}

impl MessageRecord {
    #[doc(hidden)]
    pub fn new(message: Message, job: &JobName, role: Role, created_at: Timestamp) -> Self {
        Self {
            message,
            job: job.to_string(),
            role,
            source: None,
            created_at,
            state: MessageState::Pending,
            attempts: 0,
            receipt: None,
            problem: None,
            plugin: None,
            plugins: Vec::new(),
            revision: None,
        }
    }
}

/// Where a message in the outbox stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MessageState {
    /// Not yet written, or not yet acknowledged.
    Pending,
    /// Written whole, or acknowledged.
    Delivered,
    /// Rejected, whole or in part, or failed by its reader. It stays until it is retried or discarded.
    Dead,
}

/// What the server reported for one message.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Receipt {
    /// Documents inserted.
    pub inserted: u64,
    /// Stored documents whose keys matched.
    pub matched: u64,
    /// Matched documents that changed.
    pub modified: u64,
    /// Documents created because none matched.
    pub upserted: u64,
    /// Documents deleted.
    pub deleted: u64,
    /// Items left out because the stored document was newer, or later messages had written over them.
    pub skipped: u64,
    /// Items that were written together with a later one of their key. It is left out if there is none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub coalesced: u64,
    /// Payloads that a webhook's receiver has taken. It is left out if there is none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub sent: u64,
    /// Payloads that a stateful transformer, such as a deadband, did not pass. It is left out if there is none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub held_back: u64,
    /// The items that were not written. If there is any, the message has failed.
    pub rejected: Vec<Rejection>,
}

/// An item of a message that was not written.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Rejection {
    /// Its index in the message, from 0.
    pub index: u32,
    /// Why.
    #[serde(flatten)]
    pub problem: Problem,
}

impl Receipt {
    /// The number of documents inserted, changed or deleted, or of payloads sent.
    #[doc(hidden)]
    pub fn written(&self) -> u64 {
        self.inserted + self.modified + self.upserted + self.deleted + self.coalesced + self.sent
    }

    #[doc(hidden)]
    pub fn failed(problem: Problem) -> Self {
        Self { rejected: vec![Rejection { index: 0, problem }], ..Self::default() }
    }
}

/// The receipts of many messages, summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Totals {
    /// All messages, failed or not.
    pub messages: u64,
    /// Messages with a rejected item, or whose delivery was not confirmed.
    pub failed: u64,
    /// Documents inserted.
    pub inserted: u64,
    /// Stored documents whose keys matched.
    pub matched: u64,
    /// Matched documents that changed.
    pub modified: u64,
    /// Documents created because none matched.
    pub upserted: u64,
    /// Documents deleted.
    pub deleted: u64,
    /// Items left out because the stored document was newer, or later messages had written over them.
    pub skipped: u64,
    /// Items that were written together with a later one of their key. It is left out if there is none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub coalesced: u64,
    /// Payloads that a webhook's receiver has taken. It is left out if there is none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub sent: u64,
    /// Payloads that a stateful transformer, such as a deadband, did not pass. It is left out if there is none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub held_back: u64,
    /// Items that were not written.
    pub rejected: u64,
}

impl Totals {
    /// Counts a message; one without a receipt has failed.
    #[doc(hidden)]
    pub fn add(&mut self, receipt: Option<&Receipt>) {
        self.messages += 1;
        self.failed += u64::from(receipt.is_none_or(|receipt| !receipt.rejected.is_empty()));
        if let Some(receipt) = receipt {
            self.inserted += receipt.inserted;
            self.matched += receipt.matched;
            self.modified += receipt.modified;
            self.upserted += receipt.upserted;
            self.deleted += receipt.deleted;
            self.skipped += receipt.skipped;
            self.coalesced += receipt.coalesced;
            self.sent += receipt.sent;
            self.held_back += receipt.held_back;
            self.rejected += receipt.rejected.len() as u64;
        }
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl MessageState {
    /// `pending`, `delivered` or `dead`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Delivered => "delivered",
            Self::Dead => "dead",
        }
    }
}
