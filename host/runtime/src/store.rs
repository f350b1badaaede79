//! All that must last: in SQLite in the data folder, or in a replica set that hosts share.
//!
//! Each method is a whole operation in one transaction, so a crash leaves all of it or none.
//! It is written once, on [`records`], which asks of a backend only an ordered keyspace.

mod answers;
mod audit;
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

use std::any::Any;
use std::fs::{DirBuilder, File};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use audit::{Audit, AuditEntry, AuditFilter};
pub(crate) use audit::{Deed, ITSELF};
pub use backup::Restored;
pub(crate) use checkpoint::{CheckpointState, Commit, Heir, Lineage, Meaning, Slot};
pub(crate) use chunk::Overwrite;
pub(crate) use definition::{ApplicationRow, Change, ConnectionRow, Definitions};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
pub use health::{Check, KeepAlive, LastRun};
pub(crate) use health::{Streak, Tick};
pub use history::Discarded;
pub(crate) use history::Remedy;
use jiff::Timestamp;
pub(crate) use lease::{Fence, Lease, Share};
pub use ledger::Backlog;
pub(crate) use ledger::Queue;
pub(crate) use marks::Marks;
pub use marks::Parked;
pub(crate) use marks::Unmarked;
pub(crate) use outbox::{Entry, Span, Spool};
pub(crate) use plugin::{Pin, PluginRow, was_rolled_back};
pub use plugin::{Swap, SwapCause};
pub(crate) use queue::{Claim, Claimed, Settlement, Wanted};
pub use rate::Rate;
pub(crate) use request::Request;
pub(crate) use retained::{Page, Pass, Selection, Standing};
pub use search::{Cause, Found, MessageFilter};
use secrecy::SecretString;
pub use set_aside::SetAside;
pub(crate) use set_aside::{MOST_SET_ASIDE, SetAsideChange, SetAsideRow, too_many};
use sha2::{Digest, Sha256};
pub use token::Token;
pub use verification::{Difference, Verification};
pub(crate) use waiting::{Wait, Waiting};

use self::header::Header;
use self::keyspace::{Access, Keyspace, Survives};
use self::records::Tx;
use self::replica_set::ReplicaSet;
use self::sqlite::Sqlite;
use crate::problem::{Problem, Result, problem};
use crate::turns::Turns;

/// How far the clocks of hosts may differ. A stored time that lies further in the future shows that
/// the clock was set back.
pub(crate) const CLOCK_TOLERANCE: Duration = Duration::from_secs(30);

pub(crate) struct Store {
    backend: Backend,
    /// Those of this process who want a lease line up here first.
    turns: Turns,
}

enum Backend {
    Sqlite(Sqlite),
    ReplicaSet(Arc<ReplicaSet>),
}

/// While one is held, no other process of this release opens the data folder's store. Two that
/// start together would otherwise each take the other for a reason not to upgrade it.
pub(crate) struct Opening(#[expect(dead_code, reason = "dropping it unlocks it")] Option<File>);

impl Store {
    /// Opens the replica set at `uri`, or else the folder's own store.
    pub(crate) async fn open(
        folder: &Path,
        uri: Option<&SecretString>,
    ) -> Result<(Arc<Self>, Opening)> {
        let (store, opening) = Self::connect(folder, uri).await?;
        store.header().await?.state.expect_in_use()?;
        if let Some(warning) = store.warning() {
            let hint = warning.hint(Default::default());
            tracing::warn!(code = warning.code(), problem = %warning, hint, "warning");
        }
        Ok((store, opening))
    }

    async fn connect(folder: &Path, uri: Option<&SecretString>) -> Result<(Arc<Self>, Opening)> {
        create_private(folder)?;
        let (backend, lock) = match (uri, folder.to_owned()) {
            (Some(uri), _) => (Backend::ReplicaSet(ReplicaSet::open(uri).await?), None),
            (None, folder) => {
                let (sqlite, lock) = blocking(move || Sqlite::open(&folder)).await?;
                (Backend::Sqlite(sqlite), Some(lock))
            }
        };
        Ok((Self { backend, turns: Turns::default() }.into(), Opening(lock)))
    }

    /// Whether hosts with other data folders use it too.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.backend, Backend::ReplicaSet(_))
    }

    /// Fails if the data folder's disk is full. A replica set's disks are not looked at.
    pub(crate) async fn expect_room(&self) -> Result<()> {
        if self.is_shared() { Ok(()) } else { self.read(|tx: &Tx| tx.expect_room(0)).await }
    }

    /// What is amiss with the place that it is in.
    pub(crate) fn warning(&self) -> Option<&Problem> {
        if let Backend::Sqlite(sqlite) = &self.backend { sqlite.warning.as_ref() } else { None }
    }

    /// Gives this host's leases up at once, so that no other waits for them to expire.
    pub(crate) async fn close(&self) {
        if let Backend::ReplicaSet(set) = &self.backend {
            set.membership.resign().await;
        }
    }

    async fn read<T: Send + 'static>(&self, work: impl Work<T>) -> Result<T> {
        self.transact(Access::Read, work).await
    }

    async fn write<T: Send + 'static>(&self, survives: Survives, work: impl Work<T>) -> Result<T> {
        self.write_under(&Fence::NONE, survives, work).await
    }

    /// Fails, and changes nothing, if the fence's lease has been lost.
    async fn write_under<T: Send + 'static>(
        &self,
        fence: &Fence,
        survives: Survives,
        work: impl Work<T>,
    ) -> Result<T> {
        self.transact(Access::Write(survives, fence.clone()), move |tx: &Tx| {
            Header::expect_writable(tx)?;
            work(tx)
        })
        .await
    }

    async fn transact<T: Send + 'static>(&self, access: Access, work: impl Work<T>) -> Result<T> {
        let work = move |keyspace: &mut dyn Keyspace| -> Result<Done> {
            Ok(Box::new(Tx::run(keyspace, &work)?))
        };
        let done = self.backend.transact(access, Box::new(work)).await?;
        Ok(*done
            .downcast()
            .map_err(|_| problem!("internal", cause = "a result of another type"))?)
    }
}

/// A transaction's result, and its body, with their types erased. A backend is then compiled once,
/// and not for each of some hundreds of transactions.
type Done = Box<dyn Any + Send>;
type Body = Box<dyn Fn(&mut dyn Keyspace) -> Result<Done> + Send>;

impl Backend {
    fn transact(&self, access: Access, body: Body) -> BoxFuture<'_, Result<Done>> {
        match self {
            Self::Sqlite(sqlite) => sqlite.transact(access, body).boxed(),
            Self::ReplicaSet(set) => set.transact(access, body).boxed(),
        }
    }
}

/// The body of a transaction. It runs again if it collides with another host's.
trait Work<T>: Fn(&Tx) -> Result<T> + Send + 'static {}

impl<T, F: Fn(&Tx) -> Result<T> + Send + 'static> Work<T> for F {}

/// Runs work that waits for the disk, or computes for long, off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|panic| Err(problem!("internal", cause = panic)))
}

/// Makes a folder, and any above it, that only its owner may enter.
pub(crate) fn create_private(folder: &Path) -> Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).map_err(|error| Problem::io(folder, &error))
}

/// Stands for a user's text, of any length, in a key or a file's name.
fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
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

/// It is clamped, so that adding it to a time cannot overflow.
fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(i64::MAX as u128 / 4) as i64
}
