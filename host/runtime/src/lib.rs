//! A WebAssembly plugin runtime for MongoDB connectors.
//!
//! The [`Runtime`] owns the driver, the pools and the secrets. Sandboxed plugins, of which one is
//! built in, decide what to read and write. This crate is the public API over the `eclusa-*`
//! crates. It exposes no type of wasmtime or the driver, and checks no role: callers are admins.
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
//!
//! # Errors
//!
//! Every error is a [`Problem`] with a stable [`code`](Problem::code). [`Problem::party`] says who
//! must act on it, and [`Problem::is_transient`] says whether trying again later may help.
//!
//! Any method that returns a [`Result`] can fail with `store_failed` if the store cannot be read or
//! written, and with `not_found` if a name or an id is unknown. A change to the configuration, the
//! plugins or the tokens can fail with `job_busy` while another change is being saved. A method
//! that loads a plugin or uses a secret can fail with that plugin's or key's problem, such as
//! `plugin_denied` or `secret_key_missing`. Each method lists its other failures.

#![warn(missing_docs)]

mod candidate;
mod checkpoints;
mod collect;
mod configure;
mod connections;
mod deliver;
mod draft;
mod gauges;
mod health;
mod history;
mod key;
mod loaded_plugin;
mod messages;
mod mirror;
mod monitor;
mod outline;
mod plugins;
mod preview;
mod proposal;
mod rehearsal;
mod replay;
mod retry;
mod rollout;
mod status;
mod step_state;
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
pub use eclusa_checks::doctor::Finding;
pub use eclusa_checks::doctor::suggest::{CollectBy, Suggestion, WatermarkField, suggest};
use eclusa_checks::key::KeyIdCache;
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
pub use eclusa_engine::transform::StepOutput;
pub use eclusa_mongo::{ConnectionTest, Stage};
#[doc(hidden)]
pub use eclusa_sandbox::plugin::COMPILING;
use eclusa_sandbox::plugin::{BUILD, Plugins};
pub use eclusa_sandbox::plugin::{Compiler, SigningKey, compile};
pub use eclusa_store::{
    Audit, AuditEntry, AuditFilter, Backlog, Cause, Check, Difference, Discarded, Found, KeepAlive,
    LastRun, MessageFilter, Parked, Rate, Restored, SetAside, Swap, SwapCause, Token, Verification,
};
use eclusa_store::{Queue, Store, StoreLocation};
pub use health::Health;
pub use history::{Revision, Rollback, RolledBack};
use jiff::Timestamp;
pub use key::KeyRotation;
pub use loaded_plugin::{LoadedPlugin, TrialOptions};
pub use messages::Discard;
pub use mirror::MirrorStatus;
pub use outline::ItemChange;
use parking_lot::Mutex;
pub use plugins::{PluginDetails, PluginSummary};
pub use preview::Preview;
pub use proposal::{Proposal, Tried};
pub use rehearsal::{ExportedCases, Rehearsal, Rehearsed};
pub use replay::Replay;
pub use retry::{Retried, Retry};
pub use rollout::{RolledOut, Rollout};
use secrecy::SecretString;
pub use status::{ApplicationStatus, CollectorStatus, DeliveryStatus};
pub use step_state::{StepEntry, StepState};
pub use tokens::NewToken;
pub use verify::Verify;

use self::upgrade::Upgrade;

/// A handle to a data folder, and the entry point of the API. Clones share all their state.
///
/// It needs a Tokio runtime. Any number of processes may use one folder at once.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) host: Arc<Host>,
    intake: Intake,
    folder: Arc<Path>,
    plugin_limit: u64,
    /// The actor that audit events name.
    who: Arc<str>,
    /// Set if changes to the configuration are held to the role `configure`.
    tenant: Option<Arc<Scope>>,
    tokens: tokens::TokenCache,
    key_ids: Arc<KeyIdCache>,
    language: Language,
    /// Since when the store has been unusable in this process.
    unready_since: Arc<Mutex<Option<Timestamp>>>,
}

/// The settings of a [`Runtime`] that apply only to this process, and are not stored.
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
    language: Language,
}

/// The backend of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreKind {
    /// A SQLite file in the data folder.
    Sqlite,
    /// A MongoDB replica set.
    MongoDb,
}

impl Runtime {
    /// Opens a data folder with the default settings, and creates the folder if needed.
    ///
    /// Fails as [`Builder::open`] does.
    pub async fn open(folder: impl Into<PathBuf>) -> Result<Self> {
        Self::builder(folder).open().await
    }

    /// Returns a builder, to open a data folder with other settings.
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
            language: Language::default(),
        }
    }

    /// Runs the schedules, keep-alives, deliveries and notifications until `shutdown` completes, then
    /// gives running work 20 seconds to end. Failures do not stop it: they go to `tracing` and
    /// [`status`](Self::status).
    pub async fn serve(&self, shutdown: impl Future<Output = ()>) {
        eclusa_scheduler::serve(self.host.clone(), self.monitor(), shutdown).await;
    }

    /// Creates a scope in the memory budget, for one request to this application. The runtime's
    /// work in the scope and the caller's [reservations](Reservation) count together against the
    /// [memory limit](Builder::memory_limit).
    pub fn memory_scope(&self, application: &str) -> MemoryScope {
        self.host.budget.new_scope(application)
    }

    /// Fails unless the store answers, this release may write to it, and its disk has free space.
    /// If secrets are stored, it also fails when this process has no key that decrypts any of them.
    pub async fn ready(&self) -> Result<()> {
        self.expect_usable_store().await?;
        let ids = self.key_ids.load(&self.host).await?;
        ids.expect_usable(&ids.faults(&self.host.key))
    }

    async fn expect_usable_store(&self) -> Result<()> {
        self.host.store.expect_writable().await?;
        self.host.store.expect_space().await
    }

    /// Closes the connections gracefully. No data is lost if the runtime is dropped instead.
    pub async fn close(self) {
        self.host.close().await;
    }

    /// The queue of the collector `application/job`. Fails unless it exists.
    async fn find_collector(&self, collector: &str) -> Result<Queue> {
        self.host.queue(Role::Collector, &collector.parse()?).await
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("folder", &self.folder).finish_non_exhaustive()
    }
}

impl Builder {
    /// Keeps the store in the MongoDB replica set at this URI, instead of in the data folder. Any
    /// number of hosts may share that store, and they must all have the same [key](Self::key).
    pub fn store(self, uri: &str) -> Self {
        Self { store: Some(uri.into()), ..self }
    }

    /// The key that encrypts the stored secrets, as 64 hexadecimal digits.
    pub fn key(self, key: &str) -> Self {
        Self { key: KeySource::Given(SecretString::from(key)), ..self }
    }

    /// The owner-only file that holds the encryption key; by default `key` in the data folder. The
    /// file is created when the first secret is saved.
    pub fn key_file(self, path: impl Into<PathBuf>) -> Self {
        Self { key: KeySource::File(path.into()), ..self }
    }

    /// The folder for compiled plugins; by default `cache` in the data folder. It must not be
    /// writable by other users.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: folder.into(), ..self }
    }

    /// Compiles third-party plugins in a child process, instead of in this process.
    pub fn compiler(self, compiler: Compiler) -> Self {
        Self { compiler: Some(compiler), ..self }
    }

    /// The bytes of pending and dead messages at which the outbox is full; by default 2 GiB.
    pub fn outbox_limit(mut self, bytes: u64) -> Self {
        self.outbox.quota = bytes;
        self
    }

    /// The bytes of memory that plugins, batches and responses may use together. Further work
    /// waits. The default is half of the memory of the machine or its control group.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// How long delivered messages are kept; by default 7 days.
    pub fn retention(mut self, time: Duration) -> Self {
        self.outbox.retention = time;
        self
    }

    /// The most bytes of delivered messages to keep, newest first; by default 1 GiB.
    pub fn retention_limit(mut self, bytes: u64) -> Self {
        self.outbox.retained = bytes;
        self
    }

    /// How long the audit log keeps an entry; by default 400 days.
    pub fn audit_retention(mut self, time: Duration) -> Self {
        self.outbox.audit_retention = time;
        self
    }

    /// The maximum size of a plugin file, in bytes; by default 64 MiB.
    pub fn plugin_limit(self, bytes: u64) -> Self {
        Self { plugin_limit: bytes, ..self }
    }

    /// The language of the notifications that this process sends; by default English.
    pub fn language(self, language: Language) -> Self {
        Self { language, ..self }
    }

    /// Opens the data folder, and creates it if needed.
    ///
    /// A store of an older release is upgraded, unless another process is using it. In that case it
    /// stays unchanged until [`upgrade_store`](Self::upgrade_store), and is read-only if its format
    /// is older too.
    ///
    /// Fails with `config_invalid` if the [`store`](Self::store) URI is invalid, or with
    /// `io_failed` if a folder cannot be created.
    pub async fn open(self) -> Result<Runtime> {
        self.open_with(Upgrade::IfUnused).await
    }

    /// Opens a store that has a configuration. A check should use this, since it would find nothing
    /// wrong with the empty store that [`open`](Self::open) makes of a mistyped folder.
    ///
    /// Fails as `open` does, or with `not_found` if no connection is saved there.
    pub async fn open_existing(self) -> Result<Runtime> {
        let empty = match &self.store {
            Some(_) => eclusa_core::problem!("not_found-shared_store"),
            None => eclusa_core::problem!("not_found-data", path = self.folder.display()),
        };
        if self.place().is_absent() {
            return Err(empty);
        }
        let runtime = self.open().await?;
        if runtime.host.store.definitions.load().await?.connections.is_empty() {
            runtime.close().await;
            return Err(empty);
        }
        Ok(runtime)
    }

    /// Opens the store and upgrades it, even while an older release is using it. If the format
    /// changes, the older processes can no longer write to the store, so replace them.
    ///
    /// Fails as [`open`](Self::open) does.
    pub async fn upgrade_store(self) -> Result<Runtime> {
        self.open_with(Upgrade::Now).await
    }

    fn place(&self) -> StoreLocation<'_> {
        StoreLocation { folder: &self.folder, uri: self.store.as_ref(), build: BUILD }
    }

    async fn open_with(self, upgrade: Upgrade) -> Result<Runtime> {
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
            tenant: None,
            tokens: Default::default(),
            key_ids: Arc::default(),
            language: self.language,
            unready_since: Arc::default(),
        })
    }
}
