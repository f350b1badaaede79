//! Leases, as locks on files. The system frees them when their holder dies, so
//! none has to expire, and none can be lost while its holder lives.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use eclusa_core::{Problem, Result};
use parking_lot::Mutex;
use tokio::time::sleep;

const POLL: Duration = Duration::from_millis(3);

const BUILD_PREFIX: &str = "build-";

/// More files than this are removed, since callers can make any number of lock names.
const MAX_FILES: usize = 8192;

/// The files that this process has locked. They stay between uses, so that taking a lease writes
/// nothing to the disk.
#[derive(Default)]
pub(super) struct LockFiles(Mutex<HashSet<PathBuf>>);

/// Held until dropped.
pub(crate) struct Lock {
    _file: File,
}

impl LockFiles {
    /// A waiter holds a second lock, so that a busy holder cannot retake the lock ahead of it.
    pub(super) async fn wait_fairly(&self, path: PathBuf) -> Result<Lock> {
        let _next = self.wait(path.with_extension("next")).await?;
        self.wait(path).await
    }

    async fn wait(&self, path: PathBuf) -> Result<Lock> {
        self.note(&path);
        loop {
            let file = open_private(&path)?;
            match file.try_lock() {
                Ok(()) if was_removed(&file) => {}
                Ok(()) => return Ok(Lock { _file: file }),
                Err(TryLockError::WouldBlock) => sleep(POLL).await,
                Err(TryLockError::Error(error)) => return Err(Problem::io(&path, &error)),
            }
        }
    }

    fn note(&self, path: &Path) {
        let mut paths = self.0.lock();
        if !paths.contains(path) {
            if paths.len() >= MAX_FILES {
                paths.retain(|path| !remove_unless_held(path));
            }
            paths.insert(path.to_owned());
        }
    }
}

impl Drop for LockFiles {
    fn drop(&mut self) {
        self.0.get_mut().retain(|path| !remove_unless_held(path));
    }
}

/// Returns whether the file is gone. Only the holder of its lock may remove it.
fn remove_unless_held(path: &Path) -> bool {
    let Ok(file) = File::open(path) else { return true };
    file.try_lock().is_ok() && (was_removed(&file) || fs::remove_file(path).is_ok())
}

/// Whether a holder removed the file between our open and our lock. The path may be reused.
#[cfg(unix)]
fn was_removed(file: &File) -> bool {
    file.metadata().is_ok_and(|found| std::os::unix::fs::MetadataExt::nlink(&found) == 0)
}

#[cfg(not(unix))]
fn was_removed(_: &File) -> bool {
    false
}

/// The caller is opening the store, so no other build announces itself meanwhile.
pub(super) fn has_other_builds(locks: &Path, this_build: &str) -> Result<bool> {
    let files = fs::read_dir(locks).map_err(|error| Problem::io(locks, &error))?;
    for file in files.flatten() {
        let name = file.file_name();
        let build = name.to_str().and_then(|name| name.strip_prefix(BUILD_PREFIX));
        if build.is_some_and(|build| build != this_build) {
            if open_private(&file.path())?.try_lock().is_err() {
                return Ok(true);
            }
            fs::remove_file(file.path()).ok();
        }
    }
    Ok(false)
}

/// All processes of one build share a lock on one file.
pub(super) fn announce_build(locks: &Path, build: &str) -> Result<File> {
    let path = locks.join(format!("{BUILD_PREFIX}{build}"));
    let file = open_private(&path)?;
    file.lock_shared().map(|()| file).map_err(|error| Problem::io(&path, &error))
}

/// Blocks until it has the lock.
pub(super) fn exclusive(path: &Path) -> Result<File> {
    let file = open_private(path)?;
    file.lock().map(|()| file).map_err(|error| Problem::io(path, &error))
}

pub(super) fn open_private(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).read(true).append(true);
    options.open(path).map_err(|error| Problem::io(path, &error))
}

#[cfg(all(test, unix))]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
    async fn one_holds_it_at_a_time_and_no_file_is_left() {
        let folder = tempfile::tempdir().unwrap();
        let is_held = Arc::new(AtomicBool::new(false));
        let contend = |_| {
            let path = folder.path().join("lease");
            let is_held = is_held.clone();
            tokio::spawn(async move {
                for _ in 0..2000 {
                    // Each process removes its files as it ends.
                    let files = LockFiles::default();
                    let _lock = files.wait(path.clone()).await.unwrap();
                    assert!(!is_held.swap(true, Ordering::SeqCst));
                    tokio::task::yield_now().await;
                    is_held.store(false, Ordering::SeqCst);
                }
            })
        };
        futures_util::future::try_join_all((0..8).map(contend)).await.unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
