//! The durable state of the host: in SQLite in the data folder, or in a shared MongoDB replica set.
//!
//! An operation runs in one transaction, so a crash leaves all of it or none. Bulk operations, such
//! as a restore or a retry of many messages, use several. Each operation is written once, on the
//! typed records, which need only an ordered keyspace from a backend.
//!
//! Old records must stay readable: never rename a serialised field or variant (see `form.rs`). The
//! crate uses only `core`, `config` and `guard`. It runs no plugin and calls no job's server.

mod activation;
mod answers;
mod audit;
mod backend;
mod backup;
mod checkpoint;
mod chunk;
mod definition;
mod edited;
mod form;
mod header;
mod health;
mod history;
mod keyspace;
mod lease;
mod ledger;
mod marks;
mod moving;
mod outbox;
mod plugin;
mod queue;
mod rate;
mod reading;
mod records;
mod replica_set;
mod request;
mod retained;
mod search;
mod set_aside;
mod sqlite;
mod state;
mod token;
mod verification;
mod waiting;

use std::fmt::Display;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use activation::JobRevision;
pub use audit::{Audit, AuditEntry, AuditEvent, AuditFilter, SYSTEM};
pub use backend::Handle;
pub use backup::Restored;
pub use checkpoint::{CheckpointId, CheckpointState, Commit, FormatCheck, SourceBinding};
pub use chunk::Overwrite;
pub use definition::{ApplicationRow, Change, ConnectionRow, Definitions};
use eclusa_core::cores::blocking;
use eclusa_core::folder::create_private;
use eclusa_core::{Problem, Result};
pub use health::{Check, KeepAlive, LastRun, Streak, Tick};
pub use history::{BulkAction, Discarded};
use jiff::Timestamp;
pub(crate) use lease::LeaseStore;
pub use lease::{Lease, Share};
pub use ledger::{Backlog, Queue};
pub use marks::{Parked, Unmarked};
pub use outbox::{Entry, Span, Spool};
pub use plugin::{Pin, PluginRow, Swap, SwapCause, was_rolled_back};
pub use queue::{Claim, ClaimRequest, Claimed, Settlement};
pub use rate::Rate;
pub use request::Request;
pub use retained::{MessageHistory, MessageScan, Page, Selection};
pub use search::{Cause, Found, MessageFilter};
use secrecy::SecretString;
pub use set_aside::{MAX_SET_ASIDE, SetAside, SetAsideChange, SetAsideRow, too_many};
use sha2::{Digest, Sha256};
pub use token::Token;
pub use verification::{Difference, Verification};
pub use waiting::{Wait, Waiting};

use self::backend::Backend;
use self::replica_set::ReplicaSet;
use self::sqlite::Sqlite;

/// How far the clocks of hosts may differ. A stored time that lies further in the future shows that
/// the clock was set back.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(30);

/// An open store. Each area has its own handle, which can be cloned and gives access to that area
/// only.
pub struct Store {
    pub outbox: OutboxStore,
    pub checkpoints: CheckpointStore,
    pub definitions: DefinitionStore,
    pub plugins: PluginStore,
    pub audit: AuditStore,
    pub tokens: TokenStore,
    pub status: StatusStore,
    pub leases: LeaseStore,
    db: Handle<()>,
}

/// Messages and their receipts, in one queue for each job.
pub type OutboxStore = Handle<area::Outbox>;

/// Each collector's progress: its checkpoints, keyed state, marks and documents set aside.
pub type CheckpointStore = Handle<area::Checkpoints>;

/// The configuration: connections and applications, with their encrypted secrets.
pub type DefinitionStore = Handle<area::Definitions>;

/// The versions of plugins, the history of swaps, and the keys that are trusted.
pub type PluginStore = Handle<area::Plugins>;

/// The audit log. An entry is written in the transaction of the change that it records.
pub type AuditStore = Handle<area::Audit>;

/// The tokens of the HTTP API, by their hashes.
pub type TokenStore = Handle<area::Tokens>;

/// What jobs last reported: runs, connection tests, rates and verifications.
pub type StatusStore = Handle<area::Status>;

/// The markers that make the handles different types.
pub mod area {
    pub enum Outbox {}
    pub enum Checkpoints {}
    pub enum Definitions {}
    pub enum Plugins {}
    pub enum Audit {}
    pub enum Tokens {}
    pub enum Status {}
}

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

/// A lock that stops other processes of this release from opening the data folder's store. Without
/// it, two processes that start together would see each other, and neither would upgrade the store.
pub struct OpenLock(#[expect(dead_code, reason = "dropping it unlocks it")] Option<File>);

impl Store {
    /// Opens the store, first creating it if there is none.
    pub async fn open(place: StoreLocation<'_>) -> Result<(Arc<Self>, OpenLock)> {
        let (store, opening) = Self::connect(place).await?;
        store.header().await?.state.expect_in_use()?;
        if let Some(warning) = store.warning() {
            let hint = warning.hint(Default::default());
            tracing::warn!(code = warning.code(), problem = %warning, hint, "warning");
        }
        Ok((store, opening))
    }

    async fn connect(
        StoreLocation { folder, uri, build }: StoreLocation<'_>,
    ) -> Result<(Arc<Self>, OpenLock)> {
        create_private(folder)?;
        let (backend, lock): (Arc<dyn Backend>, _) = match (uri, folder.to_owned()) {
            (Some(uri), _) => (Arc::new(ReplicaSet::open(uri, build).await?), None),
            (None, folder) => {
                let (sqlite, lock) = blocking(move || Sqlite::open(&folder, build)).await?;
                (Arc::new(sqlite), Some(lock))
            }
        };
        let store = Self {
            outbox: Handle::new(&backend),
            checkpoints: Handle::new(&backend),
            definitions: Handle::new(&backend),
            plugins: Handle::new(&backend),
            audit: Handle::new(&backend),
            tokens: Handle::new(&backend),
            status: Handle::new(&backend),
            db: Handle::new(&backend),
            leases: LeaseStore::new(backend),
        };
        Ok((store.into(), OpenLock(lock)))
    }

    /// Whether hosts with other data folders use it too.
    pub fn is_shared(&self) -> bool {
        self.db.backend.is_shared()
    }

    /// Fails if the data folder's disk is full. A replica set's disks are not checked.
    pub async fn expect_space(&self) -> Result<()> {
        if self.is_shared() { Ok(()) } else { self.db.read(|tx| tx.expect_space(0)).await }
    }

    /// Why the store is not safe in its location, if it is not.
    pub fn warning(&self) -> Option<&Problem> {
        self.db.backend.warning()
    }

    /// Releases this host's leases at once, so that no other host waits for them to expire.
    pub async fn close(&self) {
        self.db.backend.close().await;
    }
}

/// A short hash that replaces a user's text, of any length, in a key or a file name.
fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

/// Starts the keys of a job's records. It ends with a space, so it matches no other job.
fn job_prefix(job: impl Display) -> String {
    format!("{job} ")
}

/// Times are stored as milliseconds since 1970.
fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

/// How far the clock was set back since a time was stored, in milliseconds.
fn setback(stored_at: i64) -> i64 {
    Some(stored_at - now()).filter(|ahead| *ahead > millis(CLOCK_TOLERANCE)).unwrap_or(0)
}

fn time(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or_default()
}

/// The result is clamped, so that adding it to a time cannot overflow.
fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(i64::MAX as u128 / 4) as i64
}
