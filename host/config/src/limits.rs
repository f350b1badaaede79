use std::time::Duration;

use eclusa_core::Result;

use crate::Table;

/// The resources that one call to an application's guest may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes in all the guest's memories. It also limits the writes that a call queues in the host.
    pub memory: usize,
    /// Running time without progress: no batch read, no message or write handed over.
    pub cpu: Duration,
    /// The whole call, waits included.
    pub wall_time: Duration,
    /// Each open cursor holds up to three batches in the host, and one on the server.
    pub cursors: usize,
    /// Bytes of log output; the rest is dropped and counted.
    pub log: usize,
    /// Bytes in one payload. It must fit in the guest's memory about three times.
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
        let default = Self::default();
        let limits = Self {
            memory: table.size("memory", 2 << 20..=4 << 30)?.unwrap_or(default.memory),
            cpu: table.duration("cpu")?.unwrap_or(default.cpu),
            wall_time: table.duration("wall_time")?.unwrap_or(default.wall_time),
            cursors: table.integer("cursors", 1..=1000)?.map_or(default.cursors, |n| n as usize),
            log: table.size("log", 0..=1 << 30)?.unwrap_or(default.log),
            // SQLite cannot store a value of 1 GB.
            message: table.size("message", 64..=512 << 20)?.unwrap_or(default.message),
        };
        table.finish().map(|()| limits)
    }
}
