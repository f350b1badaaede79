//! One connection that writes, and a few that read beside it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use eclusa_core::Result;
use eclusa_core::cores::blocking;
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::Semaphore;

use super::{Disk, failed};
use crate::backend::{Body, Done};
use crate::transaction::Durability;

/// How long a write waits for another process. No process holds the lock across a network call.
pub(super) const BUSY: Duration = Duration::from_secs(30);

const READERS: usize = 4;

/// How often the disk is measured while there are writes.
const DISK_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// How long writes wait for the readers that block the truncation of an oversized log, and the
/// pause after a failed truncation, as happens during a backup.
const TRUNCATE_TIMEOUT: Duration = Duration::from_millis(200);
const TRUNCATE_PAUSE: Duration = Duration::from_secs(3);

pub(super) struct Writer {
    pub(super) connection: Connection,
    log_limit: u64,
    next_disk_check: Instant,
}

pub(super) struct Readers {
    path: PathBuf,
    pub(super) idle: Mutex<Vec<Connection>>,
    permits: Arc<Semaphore>,
}

pub(super) fn open(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path).map_err(failed)?;
    connection.busy_timeout(BUSY).map(|()| connection).map_err(failed)
}

impl Writer {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, log_limit: 0, next_disk_check: Instant::now() }
    }

    pub(super) fn write(&mut self, durability: Durability, work: Body) -> Result<Done> {
        if self.next_disk_check <= Instant::now() {
            self.bound_log().map_err(failed)?;
        }
        let synchronous = match durability {
            Durability::Synced => "FULL",
            Durability::Buffered => "NORMAL",
        };
        self.connection.pragma_update(None, "synchronous", synchronous).map_err(failed)?;
        transact(&mut self.connection, TransactionBehavior::Immediate, work)
    }

    fn bound_log(&mut self) -> rusqlite::Result<()> {
        self.next_disk_check = Instant::now() + DISK_CHECK_INTERVAL;
        let Some(disk) = Disk::measure(&self.connection) else { return Ok(()) };
        let connection = &self.connection;
        let limit = disk.log_limit();
        if std::mem::replace(&mut self.log_limit, limit) != limit {
            let page: i64 = connection.pragma_query_value(None, "page_size", |row| row.get(0))?;
            connection.pragma_update(None, "wal_autocheckpoint", limit as i64 / page)?;
            connection.pragma_update(None, "journal_size_limit", (limit + limit / 4) as i64)?;
        }
        if disk.log > 2 * limit {
            connection.busy_timeout(TRUNCATE_TIMEOUT)?;
            let is_blocked =
                connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
            if is_blocked.unwrap_or(true) {
                self.next_disk_check += TRUNCATE_PAUSE;
            }
            connection.busy_timeout(BUSY)?;
        }
        Ok(())
    }
}

impl Readers {
    pub(super) fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, idle: Mutex::default(), permits: Semaphore::new(READERS).into() })
    }

    pub(super) async fn read(self: Arc<Self>, work: Body) -> Result<Done> {
        let permit = self.permits.clone().acquire_owned().await;
        blocking(move || {
            let idle = self.idle.lock().pop();
            let mut connection = idle.map_or_else(|| open(&self.path), Ok)?;
            let done = transact(&mut connection, TransactionBehavior::Deferred, work);
            self.idle.lock().push(connection);
            drop(permit);
            done
        })
        .await
    }
}

fn transact(connection: &mut Connection, mode: TransactionBehavior, work: Body) -> Result<Done> {
    let mut transaction = connection.transaction_with_behavior(mode).map_err(failed)?;
    let done = work(&mut transaction)?;
    transaction.commit().map(|()| done).map_err(failed)
}
