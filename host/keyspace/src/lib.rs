//! Where the store lives: an ordered keyspace with transactions, and leases between processes.
//!
//! There are two backends: one table of a SQLite file in the data folder, and one collection of a
//! MongoDB replica set. On both, a transaction is all or nothing, and one that runs under a lease
//! commits only while that lease is held.
//!
//! This crate knows no kind of record. Only `store` uses it.

mod backend;
mod lease;
mod replica_set;
mod sqlite;
mod transaction;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

pub use backend::{Backend, Body, Done};
use eclusa_core::cores::blocking;
use eclusa_core::folder::create_private;
use eclusa_core::{Problem, Result, problem};
pub use lease::{Lease, LeaseStore, Share};
use secrecy::SecretString;
use sha2::{Digest, Sha256};
pub use sqlite::{Disk, Scratch};
pub use transaction::{Access, Changes, Durability, Keyspace, Order, Pair, after, prefixed};

use self::replica_set::ReplicaSet;
use self::sqlite::Sqlite;

/// Where a store is, and who opens it.
#[derive(Clone, Copy)]
pub struct StoreLocation<'a> {
    /// The data folder.
    pub folder: &'a Path,
    /// The replica set that holds the store. Without one, the store is in the data folder.
    pub uri: Option<&'a SecretString>,
    /// Names this build, so that processes of other builds can see that it has the store open.
    pub build: &'static str,
}

impl StoreLocation<'_> {
    /// Whether the store is to be in the data folder, and is not there.
    pub fn is_absent(&self) -> bool {
        self.uri.is_none() && self.folder.join(sqlite::FILE).try_exists().is_ok_and(|found| !found)
    }
}

/// A lock that stops other processes of this release from opening the data folder's store. Without
/// it, two processes that start together would see each other, and neither would upgrade the store.
pub struct OpenLock(#[expect(dead_code, reason = "dropping it unlocks it")] Option<File>);

/// Opens the backend at a location, first creating it if there is none.
pub async fn open(
    StoreLocation { folder, uri, build }: StoreLocation<'_>,
) -> Result<(Arc<dyn Backend>, OpenLock)> {
    create_private(folder)?;
    if let Some(uri) = uri {
        return Ok((Arc::new(ReplicaSet::open(uri, build).await?), OpenLock(None)));
    }
    let folder = folder.to_owned();
    let (sqlite, lock) = blocking(move || Sqlite::open(&folder, build)).await?;
    Ok((Arc::new(sqlite), OpenLock(Some(lock))))
}

/// A short hash that replaces a user's text, of any length, in a key or a file name.
pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

pub fn damaged(cause: impl ToString) -> Problem {
    problem!("store_failed-damaged", cause = cause)
}
