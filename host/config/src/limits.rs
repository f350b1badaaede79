use std::time::Duration;

use eclusa_core::Result;
use serde::Deserialize;

use crate::{Table, form};

/// The resources that one call to an application's guest may use.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// Bytes in all the guest's memories. It also limits the writes that a call queues in the host.
    #[serde(deserialize_with = "form::size::<_, { 2 << 20 }, { 4 << 30 }>")]
    pub memory: usize,
    /// Running time without progress: no batch read, no message or write handed over.
    #[serde(deserialize_with = "form::duration")]
    pub cpu: Duration,
    /// The whole call, waits included.
    #[serde(deserialize_with = "form::duration")]
    pub wall_time: Duration,
    /// Each open cursor holds up to three batches in the host, and one on the server.
    #[serde(deserialize_with = "form::count::<_, 1000>")]
    pub cursors: usize,
    /// Bytes of log output; the rest is dropped and counted.
    #[serde(deserialize_with = "form::size::<_, 0, { 1 << 30 }>")]
    pub log: usize,
    /// Bytes in one payload. It must fit in the guest's memory about three times, and SQLite cannot
    /// store a value of 1 GB.
    #[serde(deserialize_with = "form::size::<_, 64, { 512 << 20 }>")]
    pub message: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: 256 << 20,
            cpu: Duration::from_secs(5),
            wall_time: Duration::from_secs(600),
            cursors: 8,
            log: 64 << 10,
            message: 64 << 20,
        }
    }
}

impl Limits {
    pub(crate) fn read(mut table: Table) -> Result<Self> {
        let limits = table.parse()?;
        table.finish().map(|()| limits)
    }
}
