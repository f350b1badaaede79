//! The backup file. It appears whole or not at all, and is verified before it is used.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use eclusa_core::{Problem, Result, problem};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, params};
use sha2::{Digest, Sha256};
use tempfile::TempPath;

use crate::header::Header;
use crate::moving::{BATCH_BYTES, KEY_COST};
use eclusa_keyspace::{Pair, after};

/// The table has its own name, so that nobody can open a backup as a store and skip the restore.
const SCHEMA: &str = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
    CREATE TABLE backup (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT; BEGIN;";

/// Both keys are in a range that is never copied.
const HEADER: &str = "store ";
const CHECKSUM: &str = "store checksum";

pub(super) struct Archive {
    connection: Mutex<Connection>,
    path: PathBuf,
    /// The temporary file, until the backup is finished.
    draft: Option<TempPath>,
}

impl Archive {
    pub(super) fn create(path: &Path, header: Header) -> Result<Self> {
        let failed = |error| Problem::file(path, &error);
        if path.exists() {
            return Err(problem!("in_use-backup", path = path.display()));
        }
        let draft = tempfile::NamedTempFile::new_in(folder(path).map_err(failed)?);
        let draft = draft.map_err(failed)?.into_temp_path();
        let connection = Connection::open(&draft).map_err(|error| unwritable(path, error))?;
        connection.execute_batch(SCHEMA).map_err(|error| unwritable(path, error))?;
        let archive =
            Self { connection: connection.into(), path: path.to_owned(), draft: Some(draft) };
        archive.put(HEADER, serde_json::json!(header).to_string().as_bytes()).map(|()| archive)
    }

    pub(super) fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let connection = self.connection.lock();
        let put = connection.prepare_cached("INSERT OR REPLACE INTO backup VALUES (?, ?)");
        let put = put.and_then(|mut put| put.execute(params![key, value]));
        put.map(drop).map_err(|error| unwritable(&self.path, error))
    }

    /// Writes the checksum, moves the file into place, and returns its size.
    pub(super) fn finish(mut self) -> Result<u64> {
        let path = self.path.clone();
        self.put(CHECKSUM, &self.checksum().map_err(|error| unwritable(&path, error))?)?;
        self.connection.lock().execute_batch("COMMIT").map_err(|error| unwritable(&path, error))?;
        let publish = |draft: TempPath| {
            File::open(&draft)?.sync_all()?;
            draft.persist_noclobber(&path)?;
            File::open(folder(&path)?)?.sync_all()?;
            Ok(path.metadata()?.len())
        };
        self.draft.take().map_or(Ok(0), publish).map_err(|error| Problem::file(&path, &error))
    }

    pub(super) fn open(path: &Path) -> Result<(Self, Header)> {
        File::open(path).map_err(|error| Problem::file(path, &error))?;
        let open = || -> rusqlite::Result<_> {
            let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            let archive =
                Self { connection: connection.into(), path: path.to_owned(), draft: None };
            let is_whole = archive.get(CHECKSUM)? == archive.checksum()?;
            let header = serde_json::from_slice::<Header>(&archive.get(HEADER)?).ok();
            Ok(header.filter(|_| is_whole).map(|header| (archive, header)))
        };
        let (archive, header) = open().ok().flatten().ok_or_else(|| damaged(path))?;
        Ok((archive, header.readable()?))
    }

    /// Reads the first batch of entries in `keys`, and moves the start of `keys` past them.
    pub(super) fn next_batch(&self, keys: &mut Range<String>) -> Result<Option<Vec<Pair>>> {
        let read = || -> rusqlite::Result<_> {
            let connection = self.connection.lock();
            let mut select = connection
                .prepare("SELECT * FROM backup WHERE key >= ? AND key < ? ORDER BY key")?;
            let mut rows = select.query([&keys.start, &keys.end])?;
            let mut batch = Vec::<Pair>::new();
            let mut bytes = 0;
            while bytes < BATCH_BYTES
                && let Some(row) = rows.next()?
            {
                batch.push(row.try_into()?);
                bytes += KEY_COST + row.get_ref(1)?.as_bytes()?.len();
            }
            Ok(batch)
        };
        let batch = read().map_err(|_| damaged(&self.path))?;
        let Some((last, _)) = batch.last() else { return Ok(None) };
        keys.start = after(last);
        Ok(Some(batch))
    }

    fn get(&self, key: &str) -> rusqlite::Result<Vec<u8>> {
        let select = "SELECT value FROM backup WHERE key = ?";
        self.connection.lock().query_row(select, [key], |row| row.get(0))
    }

    fn checksum(&self) -> rusqlite::Result<Vec<u8>> {
        let connection = self.connection.lock();
        let mut select = connection.prepare("SELECT * FROM backup WHERE key != ? ORDER BY key")?;
        let mut rows = select.query([CHECKSUM])?;
        let mut digest = Sha256::new();
        while let Some(row) = rows.next()? {
            for part in [row.get_ref(0)?.as_bytes()?, row.get_ref(1)?.as_bytes()?] {
                digest.update((part.len() as u64).to_be_bytes());
                digest.update(part);
            }
        }
        Ok(digest.finalize().to_vec())
    }
}

fn folder(path: &Path) -> io::Result<PathBuf> {
    let mut folder = std::path::absolute(path)?;
    folder.pop();
    Ok(folder)
}

fn unwritable(path: &Path, error: rusqlite::Error) -> Problem {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Problem::file(path, &io::ErrorKind::StorageFull.into()),
        _ => Problem::file(path, &io::Error::other(error)),
    }
}

fn damaged(path: &Path) -> Problem {
    problem!("store_failed-backup", path = path.display())
}
