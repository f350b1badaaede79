//! The keyspace as one table, in a private SQLite file.

mod connections;
mod disk;
mod location;
mod lock;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(super) use disk::Disk;
pub(super) use lock::Lock;
use rusqlite::{ErrorCode, OptionalExtension, params};
use tokio::sync::Mutex;

use self::connections::{BUSY, Readers, Writer};
use self::location::Location;
use super::keyspace::{Access, Changes, Keyspace, Order, Pair};
use super::{blocking, create_private, records};
use crate::problem::{Problem, Result, problem};

/// How long a process that is about to end may still have the store open.
const CLOSING: Duration = Duration::from_millis(200);

const SCHEMA: &str = "PRAGMA page_size = 8192;
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;";

pub(super) struct Sqlite {
    locks: PathBuf,
    file: Arc<Location>,
    writer: Arc<Mutex<Writer>>,
    readers: Arc<Readers>,
    /// Why its locks cannot be trusted, if so.
    pub(super) warning: Option<Problem>,
    /// Tells other processes that this build has the store open.
    _presence: File,
}

impl Sqlite {
    /// Also gives a lock, which keeps other processes from opening the store until it is dropped.
    pub(super) fn open(folder: &Path) -> Result<(Self, File)> {
        let locks = folder.join("leases");
        let path = folder.join("eclusa.db");
        create_private(&locks)?;
        let opening = lock::exclusive(&locks.join("opening"))?;
        // SQLite gives its other files the mode of this one.
        if !path.exists() {
            lock::open_private(&path)?;
        }
        let connection = connections::open(&path)?;
        if !connection.table_exists(None::<&str>, "records").map_err(failed)? {
            // Changing the journal mode does not wait for other processes, as a transaction would.
            let _alone = lock::exclusive(&locks.join("schema"))?;
            connection.execute_batch(SCHEMA).map_err(failed)?;
        }
        let _presence = lock::announce_build(&locks)?;
        let warning = disk::network_file_system(folder)
            .map(|kind| problem!("folder_shared", path = folder.display(), name = kind));
        let writer = Arc::new(Writer::new(connection).into());
        let file = Location::of(&path)?.into();
        Ok((Self { locks, file, writer, readers: Readers::new(path), warning, _presence }, opening))
    }

    /// In WAL mode every open connection holds a shared lock on the file, so only the sole one
    /// gets the exclusive lock.
    pub(super) async fn is_open_elsewhere(&self) -> Result<bool> {
        const TAKE: &str = "PRAGMA locking_mode = EXCLUSIVE; BEGIN IMMEDIATE; COMMIT;";
        const RELEASE: &str = "PRAGMA locking_mode = NORMAL; BEGIN IMMEDIATE; COMMIT;";

        let writer = self.writer.clone().lock_owned().await;
        self.readers.idle.lock().clear();
        blocking(move || {
            let connection = &writer.connection;
            let taken =
                connection.busy_timeout(CLOSING).and_then(|()| connection.execute_batch(TAKE));
            connection.busy_timeout(BUSY).map_err(failed)?;
            connection.execute_batch(RELEASE).map_err(failed)?;
            match taken {
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                    Ok(true)
                }
                taken => taken.map(|()| false).map_err(failed),
            }
        })
        .await
    }

    pub(super) async fn transact<T: Send + 'static>(
        &self,
        access: Access,
        work: impl Fn(&mut dyn Keyspace) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.file.expect_in_place()?;
        let Access::Write(survives, _) = access else {
            return self.readers.clone().read(work).await;
        };
        let mut writer = self.writer.clone().lock_owned().await;
        let file = self.file.clone();
        blocking(move || {
            let done = writer.write(survives, work)?;
            file.expect_logged().map(|()| done)
        })
        .await
    }

    /// Rewrites the file, so that nothing which was overwritten or removed remains in it.
    pub(super) async fn erase_free_pages(&self) -> Result<()> {
        let writer = self.writer.clone().lock_owned().await;
        let erase = "VACUUM; PRAGMA wal_checkpoint(TRUNCATE);";
        blocking(move || writer.connection.execute_batch(erase).map_err(failed)).await
    }
}

impl Keyspace for rusqlite::Transaction<'_> {
    fn get(&mut self, keys: &[&str]) -> Result<Vec<Pair>> {
        let mut select =
            self.prepare_cached("SELECT key, value FROM records WHERE key = ?").map_err(failed)?;
        let find = |key| select.query_row([key], |row| row.try_into()).optional().transpose();
        keys.iter().filter_map(find).collect::<Result<_, _>>().map_err(failed)
    }

    fn scan(&mut self, keys: &Range<String>, order: Order, most: u32) -> Result<Vec<Pair>> {
        let query = match order {
            Order::Ascending => "SELECT * FROM records WHERE key >= ? AND key < ? ORDER BY key",
            Order::Descending => {
                "SELECT * FROM records WHERE key >= ? AND key < ? ORDER BY key DESC"
            }
        };
        let mut select = self.prepare_cached(query).map_err(failed)?;
        let rows = select.query_map([&keys.start, &keys.end], |row| row.try_into());
        rows.and_then(|rows| rows.take(most as usize).collect()).map_err(failed)
    }

    fn write(&mut self, changes: Changes) -> Result<()> {
        let put = "INSERT INTO records VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2";
        let write = |(key, value)| match value {
            Some(value) => self.prepare_cached(put)?.execute(params![key, value]),
            None => self.prepare_cached("DELETE FROM records WHERE key = ?")?.execute([key]),
        };
        changes.into_iter().map(write).try_for_each(|written| written.map(drop)).map_err(failed)
    }

    fn disk(&self) -> Option<Disk> {
        Disk::measure(self)
    }
}

pub(super) fn failed(error: rusqlite::Error) -> Problem {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => problem!("store_failed-full"),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => records::damaged(error),
        _ => problem!("store_failed-other", cause = error),
    }
}
