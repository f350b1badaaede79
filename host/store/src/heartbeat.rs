//! The record by which other processes know that the service is alive.

use std::collections::BTreeMap;

use eclusa_core::{Problem, Result};
use eclusa_keyspace::Durability;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use crate::StatusStore;
use crate::form::AsProblem;
use crate::records::Record;

/// One serving host writes it again and again, and removes it when it stops in order.
#[serde_as]
#[derive(Serialize, Deserialize)]
pub struct Heartbeat {
    pub at: Timestamp,
    /// By the id of a key, why that host cannot decrypt the secrets that are stored under it.
    #[serde_as(as = "BTreeMap<_, AsProblem>")]
    pub key_faults: BTreeMap<String, Problem>,
}

impl Record for Heartbeat {
    const KIND: &str = "heartbeat";
}

impl StatusStore {
    pub async fn heartbeat(&self) -> Result<Option<Heartbeat>> {
        self.fetch(String::new()).await
    }

    pub async fn set_heartbeat(&self, heartbeat: Option<Heartbeat>) -> Result<()> {
        self.write(Durability::Buffered, move |tx| match &heartbeat {
            Some(heartbeat) => tx.put("", heartbeat),
            None => tx.remove::<Heartbeat>(""),
        })
        .await
    }
}
