//! What the jobs in an application's `notify` were told. It changes in the transaction that queues
//! the notifications, so no crash and no second host can lose or repeat one.

use std::collections::BTreeMap;

use eclusa_core::Result;
use eclusa_core::message::Lines;
use eclusa_keyspace::Durability;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::chunk::Chunk;
use crate::records::{Record, Tx};
use crate::{ApplicationRow, Entry, Queue, StatusStore, identity};

/// By a job's [`Queue`] as text. The application's own notice has the empty key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Notices(pub BTreeMap<String, Notice>);

/// This type is stored: do not rename its fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// The code of the problem that was last reported, until its recovery is.
    pub reported: Option<String>,
    /// A change that is not reported yet: whether it is to `wrong`, and when it was first seen.
    pub change: Option<(bool, Timestamp)>,
    /// When each code was reported lately.
    pub recent: BTreeMap<String, Timestamp>,
    pub recovered_at: Option<Timestamp>,
    /// How many times in a row the job became wrong soon after a recovery.
    pub relapses: usize,
}

impl Record for Notices {
    const KIND: &str = "notices";
}

impl StatusStore {
    pub async fn notices(&self, application: &str) -> Result<Notices> {
        Ok(self.fetch(application.to_owned()).await?.unwrap_or_default())
    }

    /// Replaces the notices, and adds the messages to each queue, even if the outbox is full. Returns
    /// false, and does nothing, if the notices are no longer `former` or a queue's job is gone.
    pub async fn notify(
        &self,
        application: &str,
        [former, new]: [Notices; 2],
        messages: Lines,
        queues: Vec<Queue>,
    ) -> Result<bool> {
        let name = application.to_owned();
        let durability =
            if messages.is_empty() { Durability::Buffered } else { Durability::Synced };
        self.write(durability, move |tx| {
            if tx.get_or_default::<Notices>(&name)? != former
                || tx.get::<ApplicationRow>(&name)?.is_none()
            {
                return Ok(false);
            }
            for queue in &queues {
                if identity::removal(tx, queue)?.is_some() {
                    return Ok(false);
                }
            }
            for queue in queues.iter().filter(|_| !messages.is_empty()) {
                let entry = Entry { payloads: messages.clone().into(), ..Entry::new(queue) };
                Chunk::new(tx, &entry).publish(tx)?;
            }
            tx.put(&name, &new).map(|()| true)
        })
        .await
    }
}

pub(crate) fn forget(tx: &Tx, application: &str) -> Result<()> {
    tx.remove::<Notices>(application)
}
