//! The keyspace as one table, in a private SQLite file.

mod connections;
mod disk;
mod location;
mod lock;
mod scratch;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use disk::Disk;
use eclusa_core::cores::blocking;
use eclusa_core::folder::create_private;
use eclusa_core::{Problem, Result, problem};
pub(crate) use lock::Lock;
use rusqlite::{ErrorCode, OptionalExtension, params};
pub use scratch::Scratch;
use tokio::sync::Mutex;
use tokio::time::timeout;

use self::connections::{Readers, Writer};
use self::location::Location;
use self::lock::LockFiles;
use crate::backend::{Backend, Body, Done};
use crate::lease::{Lease, SERVING, Share};
use crate::transaction::{Access, Changes, Keyspace, Order, Pair};
use crate::{damaged, digest};

pub(crate) const FILE: &str = "eclusa.db";

const SCHEMA: &str = "PRAGMA page_size = 8192;
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;";

pub(crate) struct Sqlite {
    build: &'static str,
    locks: PathBuf,
    lock_files: LockFiles,
    scratch: Scratch,
    file: Arc<Location>,
    writer: Arc<Mutex<Writer>>,
    readers: Arc<Readers>,
    /// Why file locks cannot be trusted in this folder, if so.
    warning: Option<Problem>,
    /// Tells other processes that this build has the store open.
    _presence: File,
}

impl Sqlite {
    /// Also returns a lock, which stops other processes from opening the store until it is dropped.
    pub(crate) fn open(folder: &Path, build: &'static str) -> Result<(Self, File)> {
        let locks = folder.join("leases");
        let path = folder.join(FILE);
        create_private(&locks)?;
        let opening = lock::exclusive(&locks.join("opening"))?;
        // SQLite gives its other files the mode of this one.
        if !path.exists() {
            lock::open_private(&path)?;
        }
        let connection = connections::open(&path)?;
        if !connection.table_exists(None::<&str>, "records").map_err(failed)? {
            // Unlike a transaction, a change of journal mode does not wait for other processes.
            let _alone = lock::exclusive(&locks.join("schema"))?;
            connection.execute_batch(SCHEMA).map_err(failed)?;
        }
        let _presence = lock::announce_build(&locks, build)?;
        let warning = disk::network_file_system(folder)
            .map(|kind| problem!("folder_shared", path = folder.display(), name = kind));
        let writer = Arc::new(Writer::new(connection).into());
        let file = Location::of(&path)?.into();
        let readers = Readers::new(path);
        let (lock_files, scratch) = (LockFiles::default(), Scratch(folder.join("recent")));
        Ok((
            Self { build, locks, lock_files, scratch, file, writer, readers, warning, _presence },
            opening,
        ))
    }
}

#[async_trait]
impl Backend for Sqlite {
    async fn transact(self: Arc<Self>, access: Access, work: Body) -> Result<Done> {
        self.file.expect_in_place()?;
        let Access::Write(durability, _) = access else {
            return self.readers.clone().read(work).await;
        };
        let mut writer = self.writer.clone().lock_owned().await;
        let file = self.file.clone();
        blocking(move || {
            let done = writer.write(durability, work)?;
            file.expect_logged().map(|()| done)
        })
        .await
    }

    async fn lock(&self, name: &str) -> Result<Lease> {
        Ok(self.lock_files.wait_fairly(self.locks.join(name)).await?.into())
    }

    async fn share(&self, membership: &mut Option<Lease>) -> Result<Option<Share>> {
        if membership.is_none() {
            *membership = self.exclusive().await?;
        }
        Ok(membership.as_ref().map(|_| Share { hosts: vec![0], index: 0 }))
    }

    async fn is_served(&self) -> Result<bool> {
        Ok(self.exclusive().await?.is_none())
    }

    async fn exclusive(&self) -> Result<Option<Lease>> {
        timeout(Duration::ZERO, self.lock(&digest(SERVING))).await.ok().transpose()
    }

    async fn has_other_builds(&self) -> Result<bool> {
        lock::has_other_builds(&self.locks, self.build)
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn scratch(&self) -> Option<&Scratch> {
        Some(&self.scratch)
    }

    fn warning(&self) -> Option<&Problem> {
        self.warning.as_ref()
    }

    /// Rewrites the file, so that nothing which was overwritten or removed remains in it.
    async fn erase_free_pages(&self) -> Result<()> {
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

pub(crate) fn failed(error: rusqlite::Error) -> Problem {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => problem!("store_failed-full"),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => damaged(error),
        _ => problem!("store_failed-other", cause = error),
    }
}
