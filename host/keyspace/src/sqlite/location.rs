//! Notices that the store's file was removed. SQLite would go on writing to it, and all would be
//! lost when the process ends.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use eclusa_core::{Problem, Result, problem};

pub(super) struct Location {
    path: PathBuf,
    log: PathBuf,
    /// The device and the inode of the file that is open.
    identity: (u64, u64),
}

impl Location {
    pub(super) fn of(path: &Path) -> Result<Self> {
        // The process may change its working directory.
        let path = fs::canonicalize(path).map_err(|error| Problem::io(path, &error))?;
        let found = fs::metadata(&path).map_err(|error| Problem::io(&path, &error))?;
        let mut log = path.clone().into_os_string();
        log.push("-wal");
        Ok(Self { path, log: log.into(), identity: identity(&found) })
    }

    pub(super) fn expect_in_place(&self) -> Result<()> {
        let is_same = fs::metadata(&self.path).is_ok_and(|found| identity(&found) == self.identity);
        if is_same { Ok(()) } else { Err(removed(&self.path)) }
    }

    /// Checks after a write that the log, which holds the write, still exists too.
    pub(super) fn expect_logged(&self) -> Result<()> {
        self.expect_in_place()?;
        if self.log.exists() { Ok(()) } else { Err(removed(&self.log)) }
    }
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

fn removed(path: &Path) -> Problem {
    problem!("store_failed-removed", path = path.display())
}
