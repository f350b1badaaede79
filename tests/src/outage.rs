//! A loss of power, as SQLite would find its files afterwards.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::{Eclusa, Service};

/// The library in `tests/preload`, compiled.
pub fn preload() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = crate::profile_folder().with_file_name("guest");
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--locked", "-p", "eclusa-preload", "--target-dir"]);
        assert!(cargo.arg(&folder).current_dir(crate::root()).status().unwrap().success());
        folder.join("debug/libeclusa_preload.so")
    });
    &LIBRARY
}

/// From its beginning, each sync of the store's log is recorded. The database itself needs no record:
/// it only ever gets what a synced log has.
pub struct Outage {
    synced: PathBuf,
    data: PathBuf,
}

impl Outage {
    /// Makes a command one whose power can be cut.
    pub fn prepare(eclusa: &Eclusa, command: &mut Command) {
        command.env("LD_PRELOAD", preload()).env("PRELOAD_SYNCED", eclusa.path("synced"));
    }

    /// Only that command may have the store open.
    pub fn begin(eclusa: &Eclusa) -> Self {
        fs::create_dir(eclusa.path("synced")).unwrap();
        Self { synced: eclusa.path("synced"), data: eclusa.path("data") }
    }

    /// Whether there has been a sync to go back to.
    pub fn is_ready(&self) -> bool {
        self.synced.join("log").exists()
    }

    /// Kills the service, and takes back all that it wrote after its last sync. Says if there was any.
    pub fn strike(self, service: Service) -> bool {
        drop(service);
        let (log, synced) =
            (self.data.join("eclusa.db-wal"), fs::read(self.synced.join("log")).unwrap());
        let has_lost = fs::read(&log).unwrap() != synced;
        fs::remove_file(self.data.join("eclusa.db-shm")).unwrap();
        fs::write(log, synced).unwrap();
        has_lost
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.synced).ok();
    }
}
