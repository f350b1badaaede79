//! A WebAssembly plugin runtime for MongoDB connectors.
//!
//! The [`Runtime`] owns the driver, the pools and the secrets. What to read and what
//! to write is decided by sandboxed plugins, of which one is built in.
//!
//! ```no_run
//! use eclusa::{Configuration, Runtime};
//!
//! # async fn example() -> eclusa::Result<()> {
//! let runtime = Runtime::open("data").await?;
//! let configuration = Configuration::parse(r#"
//!     [connections.db]
//!     uri = "mongodb://127.0.0.1:27017"
//!     database = "plant"
//!
//!     [applications.plant]
//!     connection = "db"
//!     collectors.events.collection = "events"
//!     collectors.events.filter = '{"at": {"$gt": {"$date": "{{last_run}}"}}}'
//! "#)?;
//! runtime.apply(&configuration).await?;
//!
//! let run = runtime.collect("plant/events").fetch().await?;
//! for message in &run.messages {
//!     println!("{}", message.payload);
//!     runtime.acknowledge("plant/events", &[message.id]).await?;
//! }
//! # Ok(())
//! # }
//! ```

mod candidate;
mod checkpoints;
mod collect;
mod configure;
mod connections;
mod deliver;
mod draft;
mod gauges;
mod health;
mod messages;
mod plugins;
mod preview;
mod rehearsal;
mod replay;
mod retry;
mod status;
mod storage;
mod tokens;
mod upgrade;
mod verify;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use candidate::Candidate;
pub use checkpoints::{Checkpoint, Checkpoints};
pub use collect::Collect;
pub use configure::{Applied, Definition, Edit, Item};
pub use connections::ConnectionSummary;
pub use deliver::{Deliver, Payloads};
pub use draft::ItemChange;
pub use eclusa_checks::doctor::Finding;
pub use eclusa_checks::doctor::suggest::{CollectBy, Suggestion, WatermarkField, suggest};
pub use eclusa_checks::trial::{Cost, Divergence, FieldChange, Trial};
pub use eclusa_config::hidden::hide_webhook;
pub use eclusa_config::{Configuration, parse_object};
pub use eclusa_core::access::{Scope, TokenRole};
use eclusa_core::budget::Budget;
pub use eclusa_core::budget::{MemoryScope, Reservation};
use eclusa_core::cores::blocking;
pub use eclusa_core::message::{
    Message, MessageId, MessageRecord, MessageState, Receipt, Rejection, Totals,
};
use eclusa_core::secret::KeySource;
pub use eclusa_core::{Audience, Language, Party, Problem, Remedy, Result, Role};
use eclusa_engine::application::{Host, OutboxLimits};
pub use eclusa_engine::collect::Run;
use eclusa_engine::deliver::Intake;
pub use eclusa_engine::deliver::{Delivered, Replayed, Report};
use eclusa_engine::plugin_files::PluginFiles;
pub use eclusa_mongo::{ConnectionTest, Stage};
use eclusa_sandbox::plugin::{BUILD, Plugins};
pub use eclusa_sandbox::plugin::{Compiler, SigningKey, compile};
pub use eclusa_store::{
    Audit, AuditEntry, AuditFilter, Backlog, Cause, Check, Difference, Discarded, Found, KeepAlive,
    LastRun, MessageFilter, Parked, Rate, Restored, SetAside, Swap, SwapCause, Token, Verification,
};
use eclusa_store::{Place, Store};
pub use health::Health;
use jiff::Timestamp;
pub use messages::Discard;
use parking_lot::Mutex;
pub use plugins::{PluginDetails, PluginSummary};
pub use preview::Preview;
pub use rehearsal::{Rehearsal, Rehearsed};
pub use replay::Replay;
pub use retry::{Retried, Retry};
use secrecy::SecretString;
pub use status::{ApplicationStatus, CollectorStatus, DeliveryStatus};
pub use tokens::NewToken;
pub use verify::Verify;

use self::upgrade::Upgrade;

/// A data folder, and all that can be done with it. Clones share everything.
///
/// It needs a Tokio runtime. Any number of processes may use one folder at once.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) host: Arc<Host>,
    intake: Intake,
    folder: Arc<Path>,
    plugin_limit: u64,
    /// Whom the record of changes names.
    who: Arc<str>,
    tokens: tokens::Known,
    /// Since when this process has found the store unfit.
    unfit_since: Arc<Mutex<Option<Timestamp>>>,
}

/// The settings of a [`Runtime`] that are the process's own, and not stored.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    folder: PathBuf,
    store: Option<SecretString>,
    key: KeySource,
    cache: PathBuf,
    compiler: Option<Compiler>,
    outbox: OutboxLimits,
    memory_limit: Option<u64>,
    plugin_limit: u64,
}

/// What holds a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreKind {
    /// The data folder.
    Sqlite,
    /// A replica set.
    MongoDb,
}

impl Runtime {
    /// Opens a data folder with the default settings, first making it if there is none.
    pub async fn open(folder: impl Into<PathBuf>) -> Result<Self> {
        Self::builder(folder).open().await
    }

    /// Starts to open a data folder with other settings.
    pub fn builder(folder: impl Into<PathBuf>) -> Builder {
        let folder = folder.into();
        let outbox = OutboxLimits {
            quota: 2 << 30,
            retention: Duration::from_secs(7 * 24 * 3600),
            retained: 1 << 30,
            audit_retention: Duration::from_secs(400 * 24 * 3600),
        };
        let key = KeySource::File(folder.join("key"));
        let cache = folder.join("cache");
        Builder {
            folder,
            store: None,
            key,
            cache,
            compiler: None,
            outbox,
            memory_limit: None,
            plugin_limit: 64 << 20,
        }
    }

    /// Runs the timetables, the keep-alives and the outbox until `shutdown` completes,
    /// then gives the work in flight 20 seconds to end. Failures go to `tracing` and
    /// to [`status`](Self::status); none ends this.
    pub async fn serve(&self, shutdown: impl Future<Output = ()>) {
        eclusa_scheduler::serve(self.host.clone(), shutdown).await;
    }

    /// A new scope in the memory budget, for a request that concerns this application. The runtime's
    /// work within it, and the caller's own [reservations](Reservation), count against the
    /// [memory limit](Builder::memory_limit) together.
    pub fn memory_scope(&self, application: &str) -> MemoryScope {
        self.host.budget.new_scope(application)
    }

    /// Fails unless the store answers, this release may write to it, and its disk has room.
    pub async fn ready(&self) -> Result<()> {
        self.host.store.expect_writable().await?;
        self.host.store.expect_space().await
    }

    /// Closes the connections politely. Dropping the runtime loses nothing either.
    pub async fn close(self) {
        self.host.close().await;
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("folder", &self.folder).finish_non_exhaustive()
    }
}

impl Builder {
    /// Keeps the store in the MongoDB replica set at this URI, where any number of hosts may
    /// share it, instead of in the data folder. They must all have the same key.
    pub fn store(self, uri: &str) -> Self {
        Self { store: Some(uri.into()), ..self }
    }

    /// The key that passwords are encrypted under, as 64 hexadecimal digits.
    pub fn key(self, key: &str) -> Self {
        Self { key: KeySource::Given(SecretString::from(key)), ..self }
    }

    /// The owner-only file that holds that key; by default `key` in the data folder.
    /// It is made when the first password is saved.
    pub fn key_file(self, path: impl Into<PathBuf>) -> Self {
        Self { key: KeySource::File(path.into()), ..self }
    }

    /// Where compiled plugins are kept; by default `cache` in the data folder.
    /// Nobody else may be able to write there.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: folder.into(), ..self }
    }

    /// Compiles third parties' plugins in a child process, instead of on this one's threads.
    pub fn compiler(self, compiler: Compiler) -> Self {
        Self { compiler: Some(compiler), ..self }
    }

    /// The bytes of pending and dead messages at which the outbox is full; by default 2 GiB.
    pub fn outbox_limit(mut self, bytes: u64) -> Self {
        self.outbox.quota = bytes;
        self
    }

    /// The bytes that guests, batches and answers may take together, after which work waits; by
    /// default half of the memory of the machine or its control group.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// How long delivered messages are kept; by default 7 days.
    pub fn retention(mut self, time: Duration) -> Self {
        self.outbox.retention = time;
        self
    }

    /// The bytes of delivered messages past which the oldest go early; by default 1 GiB.
    pub fn retention_limit(mut self, bytes: u64) -> Self {
        self.outbox.retained = bytes;
        self
    }

    /// How long the record of changes keeps an entry; by default 400 days.
    pub fn audit_retention(mut self, time: Duration) -> Self {
        self.outbox.audit_retention = time;
        self
    }

    /// The most bytes in a plugin's file; by default 64 MiB.
    pub fn plugin_limit(self, bytes: u64) -> Self {
        Self { plugin_limit: bytes, ..self }
    }

    /// Opens the data folder, first making it if there is none.
    ///
    /// A store of an older release is upgraded, unless another process is using it. It is then left
    /// as it is until [`upgrade_store`](Self::upgrade_store), and can only be read if its format is
    /// older too.
    pub async fn open(self) -> Result<Runtime> {
        self.open_and(Upgrade::IfUnused).await
    }

    /// Opens the store and upgrades it, even while an older release is using it. That release's
    /// processes write to it no more if the format has changed, so replace them.
    pub async fn upgrade_store(self) -> Result<Runtime> {
        self.open_and(Upgrade::Now).await
    }

    fn place(&self) -> Place<'_> {
        Place { folder: &self.folder, uri: self.store.as_ref(), build: BUILD }
    }

    async fn open_and(self, upgrade: Upgrade) -> Result<Runtime> {
        let (store, _opening) = Store::open(self.place()).await?;
        let Self { folder, key, cache, compiler, outbox, memory_limit, plugin_limit, .. } = self;
        let files = PluginFiles::open(&folder, &store)?;
        let plugins = blocking(move || Plugins::open(&cache, compiler)).await?;
        let host =
            Arc::new(Host::new(store, plugins, files, key, outbox, Budget::new(memory_limit)));
        upgrade.apply(&host).await?;
        Ok(Runtime {
            host,
            intake: Intake::default(),
            folder: folder.into(),
            plugin_limit,
            who: "library".into(),
            tokens: Default::default(),
            unfit_since: Arc::default(),
        })
    }
}
