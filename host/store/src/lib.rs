//! The durable state of the host: in SQLite in the data folder, or in a shared MongoDB replica set.
//!
//! An operation runs in one transaction, so a crash leaves all of it or none. Bulk operations, such
//! as a restore or a retry of many messages, use several. Each operation is written once, on the
//! typed records, which need only an ordered keyspace from a backend. A job's records belong to its
//! id, and only its identity holds its name.
//!
//! Old records must stay readable: never rename a serialised field or variant (see `form.rs`). The
//! crate uses `keyspace` and `config`. It runs no plugin and calls no job's server.

mod answers;
mod application;
mod audit;
mod backup;
mod checkpoint;
mod chunk;
mod definition;
mod edited;
mod form;
mod handle;
mod header;
mod health;
mod heartbeat;
mod history;
mod identity;
mod idle;
mod ledger;
mod marks;
mod mirror;
mod moving;
mod notice;
mod outbox;
mod overview;
mod plugin;
mod queue;
mod rate;
mod reading;
mod records;
mod request;
mod retained;
mod revision;
mod search;
mod set_aside;
mod state;
mod step_state;
mod token;
mod verification;
mod waiting;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

pub use application::{ApplicationRow, JobIds, KeptKeys, LeftOut, Probation};
pub use audit::{Audit, AuditEntry, AuditEvent, AuditFilter, SYSTEM};
pub use backup::Restored;
pub use checkpoint::{
    CheckpointId, CheckpointMove, CheckpointState, Commit, FormatCheck, SourceBinding,
};
pub use chunk::Overwrite;
pub use definition::{Change, ConnectionRow, Definitions};
use eclusa_core::{Problem, Result};
pub use eclusa_keyspace::{Lease, OpenLock, Share, StoreLocation};
use eclusa_keyspace::{LeaseStore, digest};
pub use handle::Handle;
pub use health::{Check, KeepAlive, LastRun, Streak, Tick};
pub use heartbeat::Heartbeat;
pub use history::{BulkAction, Discarded};
pub use identity::JobRevision;
pub use idle::{IdleRun, IdleRuns};
use jiff::Timestamp;
pub use ledger::{Backlog, Queue, expect_space};
pub use marks::{Parked, Unmarked};
pub use mirror::{CopiedCollection, CopyRequest, CopyRequests};
pub use notice::{Notice, Notices};
pub use outbox::{Entry, Replies, Span, Spool};
pub use overview::{CollectorOverview, Overview, Progress, SHOWN_CHECKPOINTS};
pub use plugin::{Pin, PluginRow, Swap, SwapCause, was_rolled_back};
pub use queue::{Claim, ClaimRequest, Claimed, Handler, Settlement, StateBasis};
pub use rate::Rate;
pub use request::Request;
pub use retained::{MessageHistory, MessageScan, Page, Selection};
pub use revision::{Restores, RevisionRow};
pub use search::{Cause, Found, MessageFilter};
pub use set_aside::{MAX_SET_ASIDE, SetAside, SetAsideChange, SetAsideRow, too_many};
pub use step_state::{StateOwner, StepStates};
pub use token::Token;
pub use verification::{Difference, Verification};
pub use waiting::{Wait, Waiting};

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

    async fn connect(place: StoreLocation<'_>) -> Result<(Arc<Self>, OpenLock)> {
        let (backend, lock) = eclusa_keyspace::open(place).await?;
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
        Ok((store.into(), lock))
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
