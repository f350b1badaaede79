//! How much each job has done lately, summed over all hosts.

use std::collections::BTreeMap;

use eclusa_core::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ledger::Ledger;
use crate::records::{Record, Tx};
use crate::{Queue, StatusStore, now, time};
use eclusa_keyspace::Durability;

/// What a job has done lately. A collector counts the messages that it has handed over, as each
/// run ends. A delivery counts the documents that it has inserted, changed or deleted.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Rate {
    /// In the last 60 seconds.
    pub last_minute: u64,
    /// The same, for each second.
    pub per_second: f64,
    /// In each of the last 60 minutes of the clock, oldest first. The last has not ended.
    pub last_hour: Vec<u64>,
    /// When a collector last handed a message over, or a delivery or a webhook was last given one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "utoipa", schema(value_type = Option<String>, format = DateTime))]
    pub last_message_at: Option<Timestamp>,
    /// Whether a count was ever recorded, even a count of zero.
    #[serde(skip)]
    #[doc(hidden)]
    pub is_known: bool,
}

/// Counts by second and by minute since 1970. Zero counts are left out.
#[derive(Default, Serialize, Deserialize)]
struct Counts {
    seconds: BTreeMap<i64, u64>,
    minutes: BTreeMap<i64, u64>,
    /// When the job last had a message that did not pass through its own queue.
    #[serde(default)]
    received_at: Option<i64>,
}

impl Record for Counts {
    const KIND: &str = "rate";
}

impl StatusStore {
    pub async fn add_to_rate(&self, queue: Queue, count: u64) -> Result<()> {
        self.write(Durability::Buffered, move |tx| add_new(tx, &queue, count)).await
    }
}

pub(crate) fn of(tx: &Tx, queue: &Queue) -> Result<Rate> {
    let (found, ledger) = (tx.get::<Counts>(&key(queue))?, Ledger::of(tx, queue)?);
    let is_known = found.is_some();
    let Counts { seconds, minutes, received_at } = found.unwrap_or_default();
    let second = now() / 1000;
    let minute = now() / 60_000;
    let last_minute: u64 = seconds.range(second - 59..).map(|(_, count)| count).sum();
    let in_minute = |minute| minutes.get(&minute).copied().unwrap_or(0);
    let last_hour = (minute - 59..=minute).map(in_minute).collect();
    let per_second = last_minute as f64 / 60.0;
    let last_message_at = received_at.max(ledger.received_at).map(time);
    Ok(Rate { last_minute, per_second, last_hour, last_message_at, is_known })
}

/// As [`add`], for messages that are new to the job.
pub(crate) fn add_new(tx: &Tx, queue: &Queue, count: u64) -> Result<()> {
    record(tx, queue, count, Some(now()))
}

pub(crate) fn add(tx: &Tx, queue: &Queue, count: u64) -> Result<()> {
    record(tx, queue, count, None)
}

fn record(tx: &Tx, queue: &Queue, count: u64, received_at: Option<i64>) -> Result<()> {
    let key = key(queue);
    let second = now() / 1000;
    let mut counts: Counts = tx.get_or_default(&key)?;
    for (counts, at) in [(&mut counts.seconds, second), (&mut counts.minutes, second / 60)] {
        *counts.entry(at).or_default() += count;
        counts.retain(|period, count| *period > at - 60 && *count > 0);
    }
    counts.received_at = received_at.or(counts.received_at);
    tx.put(&key, &counts)
}

pub(crate) fn forget(tx: &Tx, queue: &Queue) -> Result<()> {
    tx.remove::<Counts>(&key(queue))
}

fn key(queue: &Queue) -> String {
    format!("{} {}", queue.id, queue.role.as_str())
}
