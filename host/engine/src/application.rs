//! Applications as immutable snapshots. A call holds one from start to end, so a
//! change to the configuration or a plugin takes effect between calls.

mod activation;
mod former_settings;
mod job;
mod job_index;
mod marked_paths;
mod probation;
mod replies;
mod settings;
mod swap;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use eclusa_config as config;
use eclusa_config::Connection;
use eclusa_core::budget::Budget;
use eclusa_core::secret::{KeySource, Sealed};
use eclusa_core::{JobId, JobName, Result, Role, cores, not_found, problem};
use eclusa_mongo::{Database, Secret, Secrets};
use eclusa_sandbox::plugin::{BuiltIn, Plugin, Plugins, check_signature};
use eclusa_store::{
    ApplicationRow, ConnectionRow, IdleRuns, JobIds, Lease, Pin, Probation, Queue, Store,
};
use indexmap::IndexSet;
pub use job::{Job, MainStep, Step};
use parking_lot::Mutex;
pub(crate) use probation::{CanaryResult, MIN_REFUSALS, too_many_refusals};
use semver::Version;
pub use swap::{SwapAction, SwapRequest, refusal};
use tokio::sync::{Semaphore, broadcast};

use self::job_index::JobIndex;
use self::marked_paths::MarkedPaths;
use crate::collect::Readers;
use crate::destination::Sink;
use crate::metrics::Metrics;
use crate::plugin_files::PluginFiles;

/// How long a snapshot is used before the store is checked for changes by other processes.
pub const SNAPSHOT_TTL: Duration = Duration::from_millis(200);

/// How long to wait for the configuration lease. Its holder may be compiling a plugin.
const EDIT_LOCK_TIMEOUT: Duration = Duration::from_secs(120);

/// What every application shares.
pub struct Host {
    pub store: Arc<Store>,
    pub plugins: Plugins,
    pub plugin_files: PluginFiles,
    pub key: KeySource,
    pub outbox: OutboxLimits,
    pub budget: Arc<Budget>,
    pub metrics: Metrics,
    /// Notifies this process of changes to a queue. Other processes poll the store.
    pub changes: broadcast::Sender<Queue>,
    pub(crate) marked_paths: MarkedPaths,
    pub(crate) readers: JobIndex<Readers>,
    /// Those that are not yet saved.
    pub(crate) idle_runs: Mutex<IdleRuns>,
    snapshots: Mutex<Snapshots>,
    /// The client of each connection, with the connection's revision when it was created.
    databases: Mutex<HashMap<String, (i64, Arc<Database>)>>,
    /// The connections that more than one application uses.
    shared: Mutex<HashSet<String>>,
    /// Each application's share of the CPU cores.
    cores: Mutex<HashMap<String, Arc<Semaphore>>>,
}

#[derive(Clone, Copy, Debug)]
pub struct OutboxLimits {
    /// Bytes of pending and dead messages.
    pub quota: u64,
    pub retention: Duration,
    /// Bytes of delivered messages.
    pub retained: u64,
    pub audit_retention: Duration,
}

#[derive(Default)]
struct Snapshots {
    /// Each snapshot, with the revision of the whole configuration at which it was last read.
    by_name: HashMap<String, (i64, Arc<Application>)>,
    /// When the store was last asked for that revision, and its answer.
    revision: Option<(Instant, i64)>,
    /// An answer from before this instant is stale.
    edited_at: Option<Instant>,
}

pub struct Application {
    pub config: Arc<config::Application>,
    pub pins: BTreeMap<String, Pin>,
    pub database: Arc<Database>,
    /// Where its deliveries write. That is `database`, except in a database mirror.
    pub destination: Arc<Database>,
    pub ids: Arc<JobIds>,
    /// The number of its revision. `None` for settings and versions that were not saved together.
    pub number: Option<u64>,
    probations: BTreeMap<JobId, Probation>,
    /// The revisions of the store at which the application and its connections were last written.
    revisions: (i64, i64),
    pub(crate) secrets: Arc<BTreeMap<String, Sealed>>,
    jobs: JobCache<Step>,
    sinks: JobCache<Sink>,
    /// By job, its schema alone. A post is checked even while its job cannot be loaded.
    schemas: Mutex<HashMap<String, Arc<Step>>>,
}

type JobCache<S> = Mutex<HashMap<(Role, String), Arc<Job<S>>>>;

impl Host {
    pub fn new(
        store: Arc<Store>,
        plugins: Plugins,
        plugin_files: PluginFiles,
        key: KeySource,
        outbox: OutboxLimits,
        budget: Arc<Budget>,
    ) -> Self {
        Self {
            store,
            plugins,
            plugin_files,
            key,
            outbox,
            budget,
            metrics: Metrics::default(),
            changes: broadcast::Sender::new(1024),
            marked_paths: MarkedPaths::default(),
            readers: JobIndex::default(),
            idle_runs: Mutex::default(),
            snapshots: Mutex::default(),
            databases: Mutex::default(),
            shared: Mutex::default(),
            cores: Mutex::default(),
        }
    }

    pub async fn application(&self, name: &str) -> Result<Arc<Application>> {
        let known = self.snapshots.lock().by_name.get(name).cloned();
        let revision = self.revision().await?;
        if let Some((_, known)) = known.clone().filter(|(read_at, _)| *read_at == revision) {
            return Ok(known);
        }
        let Some((row, connections)) = self.store.definitions.application(name).await? else {
            let known = self.store.definitions.load().await?.applications;
            return Err(not_found("application", name, known.keys()));
        };
        let revisions = revisions(&row, &connections);
        let application = match known.filter(|(_, known)| known.revisions == revisions) {
            Some((_, known)) => known,
            None => self.snapshot(name, row, connections)?.into(),
        };
        self.snapshots.lock().by_name.insert(name.to_owned(), (revision, application.clone()));
        Ok(application)
    }

    /// The revision of the whole configuration. It may lack another process's last [`SNAPSHOT_TTL`].
    async fn revision(&self) -> Result<i64> {
        let asked_at = Instant::now();
        if let Some(known) = self.snapshots.lock().fresh_revision() {
            return Ok(known);
        }
        let revision = self.store.definitions.last_change().await?;
        let known = &mut self.snapshots.lock().revision;
        *known = (*known).max(Some((asked_at, revision)));
        Ok(revision)
    }

    pub fn snapshot(
        &self,
        name: &str,
        row: ApplicationRow,
        connections: Vec<ConnectionRow>,
    ) -> Result<Application> {
        let revisions = revisions(&row, &connections);
        let databases =
            row.connections().zip(connections).map(|(name, row)| self.database(name, row));
        let databases = databases.collect::<Result<Vec<_>>>()?;
        Ok(Application { revisions, ..Application::new(name, row, &databases)? })
    }

    /// The queue of a job. Fails with `not_found` unless the job is saved.
    pub async fn queue(&self, role: Role, name: &JobName) -> Result<Queue> {
        self.application(&name.application).await?.queue(role, name)
    }

    /// Returns a job with its plugins loaded and its settings validated.
    pub async fn job(&self, role: Role, name: &JobName) -> Result<Arc<Job>> {
        self.load_job(role, name, |application| &application.jobs).await
    }

    pub async fn sink(&self, name: &JobName) -> Result<Arc<Job<Sink>>> {
        self.load_job(Role::Delivery, name, |application| &application.sinks).await
    }

    /// The step that checks what is posted to a delivery or a webhook, if it has one.
    pub async fn schema(
        &self,
        application: &Application,
        job: &config::Job,
    ) -> Result<Option<Arc<Step>>> {
        let Some(step) = &job.schema else { return Ok(None) };
        if let Some(known) = application.schemas.lock().get(&job.name.job) {
            return Ok(Some(known.clone()));
        }
        let step = Arc::new(
            Box::pin(Step::bind(self, &application.config, job, step, &application.pins)).await?,
        );
        application.schemas.lock().insert(job.name.job.clone(), step.clone());
        Ok(Some(step))
    }

    /// These deliveries, and then every job that gets a copy of their messages. Each comes once.
    pub async fn with_copies(&self, deliveries: &[JobName]) -> Result<Vec<(JobName, Queue)>> {
        let mut names = IndexSet::<_>::from_iter(deliveries.iter().cloned());
        let mut all = Vec::new();
        while let Some(name) = names.get_index(all.len()).cloned() {
            let application = self.application(&name.application).await?;
            names.extend(application.job(Role::Delivery, &name)?.host.copy_to.iter().cloned());
            let queue = application.ids.queue(Role::Delivery, &name);
            all.push((name, queue));
        }
        Ok(all)
    }

    /// The jobs that get a job's messages: those in its `deliver_to` or `copy_to`, and then their copies.
    pub async fn routes(&self, job: &config::Job) -> Result<Vec<JobName>> {
        let all = self.with_copies(job.routes()).await?;
        Ok(all.into_iter().map(|(name, _)| name).collect())
    }

    async fn load_job<S: MainStep>(
        &self,
        role: Role,
        name: &JobName,
        cache: fn(&Application) -> &JobCache<S>,
    ) -> Result<Arc<Job<S>>> {
        let application = self.application(&name.application).await?;
        let key = (role, name.job.clone());
        if let Some(job) = cache(&application).lock().get(&key) {
            return Ok(job.clone());
        }
        let bind = Job::bind(self, &application, application.job(role, name)?);
        let job = Arc::new(Box::pin(bind).await?);
        cache(&application).lock().insert(key, job.clone());
        Ok(job)
    }

    /// Returns the connection's client, which is reused until the connection changes.
    pub fn database(&self, name: &str, row: ConnectionRow) -> Result<Arc<Database>> {
        let mut databases = self.databases.lock();
        let known = databases.get(name);
        if let Some((_, database)) = known.filter(|(revision, _)| *revision == row.revision) {
            return Ok(database.clone());
        }
        let connection = Connection::read(&row.definition, &mut Vec::new())?;
        let stored = |sealed| Secret::Stored(sealed, self.key.clone());
        let secrets =
            Secrets { password: row.password.map(stored), client_key: row.client_key.map(stored) };
        let updates = known.map(|(_, former)| former.updates.clone());
        let database = Database::new(connection, secrets, updates.unwrap_or_default());
        database.pool.set_shared(self.shared.lock().contains(name));
        databases.insert(name.to_owned(), (row.revision, database.clone()));
        Ok(database)
    }

    pub async fn plugin(&self, name: &str, version: &Version) -> Result<Arc<Plugin>> {
        // A built-in plugin is stored only once an application is saved with it.
        if let Some(built_in) = BuiltIn::find(name, version) {
            return self.load_plugin(built_in.digest).await;
        }
        let Some(row) = self.store.plugins.get(name, version).await? else {
            let missing = || problem!("not_found-plugin", name = format!("{name}@{version}"));
            return self.plugins.find_unadded(name, version).ok_or_else(missing);
        };
        if !row.built_in {
            let keys = self.store.plugins.trusted_keys().await?;
            check_signature(&row.digest, row.signature.as_deref(), &keys)?;
        }
        self.load_plugin(&row.digest).await
    }

    /// Loads a stored plugin without checking its signature.
    pub async fn load_plugin(&self, digest: &str) -> Result<Arc<Plugin>> {
        let file = async {
            match BuiltIn::with_digest(digest) {
                Some(built_in) => Ok(built_in.file.into()),
                None => self.plugin_files.get(digest).await,
            }
        };
        self.plugins.load(digest, file).await
    }

    /// Takes the lease that a change to the configuration or plugins holds from read to save.
    pub async fn lock_config(&self) -> Result<Lease> {
        self.store.expect_writable().await?;
        let lease = self.store.leases.acquire("configuration", EDIT_LOCK_TIMEOUT).await?;
        lease.ok_or_else(|| problem!("job_busy-configuration"))
    }

    /// Takes one of a job's leases. Fails if its holder keeps it for longer than `timeout`.
    pub async fn lock_job(&self, job: &JobName, lease: &str, timeout: Duration) -> Result<Lease> {
        let lease = self.store.leases.acquire(lease, timeout).await?;
        lease.ok_or_else(|| problem!("job_busy-running", job = job))
    }

    /// Marks all snapshots as stale, so that this process sees its own change at once.
    pub fn invalidate_snapshots(&self) {
        self.snapshots.lock().edited_at = Some(Instant::now());
    }

    pub(crate) fn cores(&self, application: &str) -> Arc<Semaphore> {
        self.cores.lock().entry(application.to_owned()).or_insert_with(cores::share).clone()
    }

    /// Drops cached entries that no longer exist, and tells each pool whether it is shared.
    pub fn retain(&self, stored: &eclusa_store::Definitions) {
        self.snapshots.lock().by_name.retain(|name, _| stored.applications.contains_key(name));
        self.cores.lock().retain(|name, _| stored.applications.contains_key(name));
        let mut databases = self.databases.lock();
        let mut used = HashSet::new();
        databases.retain(|name, _| stored.connections.contains_key(name));
        let connections = stored.applications.values().flat_map(ApplicationRow::connections);
        let shared = HashSet::from_iter(connections.filter(|name| !used.insert(*name)).cloned());
        for (name, (_, database)) in &*databases {
            database.pool.set_shared(shared.contains(name));
        }
        *self.shared.lock() = shared;
    }

    pub fn announce(&self, queue: &Queue) {
        self.changes.send(queue.clone()).ok();
    }

    pub async fn close(&self) {
        self.snapshots.lock().by_name.clear();
        let databases = std::mem::take(&mut *self.databases.lock());
        let closing = databases.values().map(|(_, database)| database.close());
        tokio::join!(futures_util::future::join_all(closing), self.store.close());
    }
}

fn revisions(row: &ApplicationRow, connections: &[ConnectionRow]) -> (i64, i64) {
    (row.revision, connections.iter().map(|connection| connection.revision).max().unwrap_or(0))
}

impl Snapshots {
    fn fresh_revision(&self) -> Option<i64> {
        let (asked_at, revision) = self.revision?;
        (asked_at.elapsed() < SNAPSHOT_TTL && Some(asked_at) > self.edited_at).then_some(revision)
    }
}

impl Application {
    /// An application that cannot commit, since it is not known to be saved. `databases` has one for
    /// each of the row's connections.
    pub fn new(name: &str, row: ApplicationRow, databases: &[Arc<Database>]) -> Result<Self> {
        let Some((database, destination)) = databases.first().zip(databases.last()) else {
            return Err(problem!("internal", cause = "no connection"));
        };
        Ok(Self {
            config: config::Application::read(name, &row.definition)?.into(),
            database: database.clone(),
            destination: destination.clone(),
            pins: row.pins,
            ids: row.ids.into(),
            number: Some(row.number),
            probations: row.probations,
            revisions: (0, 0),
            secrets: row.secrets.into(),
            jobs: Mutex::default(),
            sinks: Mutex::default(),
            schemas: Mutex::default(),
        })
    }

    /// The same settings on another version of a plugin.
    pub fn on_version(&self, plugin: &str, version: &Version) -> Self {
        let mut pins = self.pins.clone();
        pins.insert(plugin.to_owned(), Pin::new(version.clone()));
        Self {
            config: self.config.clone(),
            database: self.database.clone(),
            destination: self.destination.clone(),
            pins,
            ids: self.ids.clone(),
            number: None,
            probations: BTreeMap::new(),
            revisions: self.revisions,
            secrets: self.secrets.clone(),
            jobs: Mutex::default(),
            sinks: Mutex::default(),
            schemas: Mutex::default(),
        }
    }

    pub fn database_of(&self, role: Role) -> &Arc<Database> {
        if role == Role::Collector { &self.database } else { &self.destination }
    }

    pub fn queue(&self, role: Role, name: &JobName) -> Result<Queue> {
        self.job(role, name).map(|_| self.ids.queue(role, name))
    }

    /// The job that has this queue, whatever its name.
    pub fn job_of(&self, queue: &Queue) -> Option<&config::Job> {
        self.config.job(queue.role, self.ids.name_of(queue)?)
    }

    pub fn job(&self, role: Role, name: &JobName) -> Result<&config::Job> {
        self.config.job(role, &name.job).ok_or_else(|| {
            let known = self.config.jobs.iter().filter(|job| job.role == role);
            not_found(role.as_str(), &name.to_string(), known.map(|job| &job.name))
        })
    }
}
