//! A job together with the plugins that run it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use eclusa_config as config;
use eclusa_config::Schedule;
use eclusa_core::batch_size::BatchSize;
use eclusa_core::message::LookupCache;
use eclusa_core::secret::Sealed;
use eclusa_core::{Code, JobId, Problem, Result, Role, problem};
use eclusa_mongo::{Database, Needs, ReadSession};
use eclusa_sandbox::plugin::Plugin;
use eclusa_sandbox::{Caller, Capability, Lookups, Source, Usage, Validation};
use eclusa_store::{Handler, JobIds, Pin, Probation, Queue, Store};
use futures_util::future::OptionFuture;
use serde_json::{Value, json};

use super::{Application, Host};
use crate::collect::Unsaved;
use crate::decision::Decisions;

/// A batch is written in parts that take about this long, so that receipts are recorded early when
/// the server is slow. `MAX_PART_SIZE` is more than any batch holds.
const PART_DURATION: Duration = Duration::from_secs(3);
const INITIAL_PART_SIZE: usize = 64;
const MAX_PART_SIZE: usize = 1 << 16;

/// A loaded job. `S` does the main work: a plugin, or the [`Sink`](super::Sink) of a queue.
pub struct Job<S = Step> {
    pub application: Arc<config::Application>,
    pub config: config::Job,
    pub id: JobId,
    /// The revision of the store at which the job's application or connection was last written.
    pub(super) revision: i64,
    /// The number of its application's revision. See [`Application::number`].
    pub(super) number: Option<u64>,
    /// Set if the job is a delivery whose settings have been changed.
    pub(crate) probation: Option<Probation>,
    pub(super) handler: OnceLock<Arc<Handler>>,
    pub database: Arc<Database>,
    pub(crate) pins: BTreeMap<String, Pin>,
    secrets: Arc<BTreeMap<String, Sealed>>,
    pub step: S,
    pub(crate) schema: Option<Step>,
    pub(crate) transformers: Vec<Step>,
    pub(crate) request: Option<Step>,
    /// Has the state of its transformers.
    pub(crate) store: Arc<Store>,
    /// How many messages an ordered delivery writes at a time.
    pub(crate) batch_size: BatchSize,
    /// Whether the retries after rollback that were due when the job was loaded have been made.
    pub(crate) has_checked_rollback_retries: AtomicBool,
    /// The cached decisions for the messages that are being sent again.
    pub(crate) decisions: tokio::sync::Mutex<Option<Decisions>>,
    /// When the job last recorded that its keys match, and last examined a key that did not.
    pub(crate) keys_checked_at: parking_lot::Mutex<[Option<Instant>; 2]>,
    pub(crate) unsaved: Unsaved,
    /// When the collector of a database mirror last looked for losses in its copy.
    pub(crate) copy_checked_at: parking_lot::Mutex<Option<Instant>>,
}

/// A step of a job, together with the plugin that has accepted it.
pub struct Step {
    /// The plugin's name, without a version.
    pub(crate) name: String,
    pub plugin: Arc<Plugin>,
    pub caller: Arc<Caller>,
    /// The job's description in JSON, as the guest receives it.
    pub description: String,
    pub validation: Validation,
}

/// The part of a job that does its main work: a plugin step or a destination.
pub trait MainStep: Sized + Send + Sync {
    fn prepare(
        host: &Host,
        application: &Application,
        job: &config::Job,
    ) -> impl Future<Output = Result<Self>> + Send;

    fn step(&self) -> Option<&Step>;

    fn step_mut(&mut self) -> Option<&mut Step>;
}

impl MainStep for Step {
    async fn prepare(host: &Host, application: &Application, job: &config::Job) -> Result<Self> {
        let step = job.step().ok_or_else(|| problem!("internal", cause = "no plugin"))?;
        Self::bind(host, &application.config, job, step, &application.pins).await
    }

    fn step(&self) -> Option<&Step> {
        Some(self)
    }

    fn step_mut(&mut self) -> Option<&mut Step> {
        Some(self)
    }
}

impl<S: MainStep> Job<S> {
    pub async fn bind(host: &Host, application: &Application, job: &config::Job) -> Result<Self> {
        let pins = &application.pins;
        let id = application.ids.queue(job.role, &job.name).id;
        let bind = |step| Box::pin(Step::bind(host, &application.config, job, step, pins));
        let mut transformers = Vec::new();
        for step in &job.transformers {
            transformers.push(bind(step).await?);
        }
        Ok(Self {
            schema: OptionFuture::from(job.schema.as_ref().map(bind)).await.transpose()?,
            transformers,
            request: OptionFuture::from(job.request.as_ref().map(bind)).await.transpose()?,
            store: host.store.clone(),
            step: S::prepare(host, application, job).await?,
            application: application.config.clone(),
            config: job.clone(),
            probation: application.probations.get(&id).copied(),
            id,
            revision: application.revisions.0.max(application.revisions.1),
            number: application.number,
            handler: OnceLock::new(),
            database: application.database_of(job.role).clone(),
            pins: pins.clone(),
            secrets: application.secrets.clone(),
            batch_size: BatchSize::new(INITIAL_PART_SIZE, MAX_PART_SIZE, PART_DURATION),
            has_checked_rollback_retries: false.into(),
            decisions: Default::default(),
            keys_checked_at: Default::default(),
            unsaved: Unsaved::default(),
            copy_checked_at: Default::default(),
        })
    }

    /// Loads a separate, uncached job on the same connection.
    pub(super) async fn rebind(
        &self,
        host: &Host,
        config: Arc<config::Application>,
        job: &config::Job,
        pins: BTreeMap<String, Pin>,
    ) -> Result<Self> {
        let mut ids = JobIds::default();
        ids.insert(job.role, &job.name.job, self.id.clone());
        let application = Application {
            config,
            ids: ids.into(),
            number: None,
            probations: BTreeMap::new(),
            database: self.database.clone(),
            destination: self.database.clone(),
            pins,
            secrets: self.secrets.clone(),
            revisions: (self.revision, 0),
            sinks: Default::default(),
            schemas: Default::default(),
            jobs: Default::default(),
        };
        // The box keeps the futures of the callers within the compiler's limit on nesting.
        Box::pin(Self::bind(host, &application, job)).await
    }

    /// The same job of a database mirror, for one of its collections alone.
    pub async fn narrowed(&self, host: &Host, collection: &str) -> Result<Self> {
        let mut job = self.config.clone();
        job.collection = collection.into();
        self.rebind(host, self.application.clone(), &job, self.pins.clone()).await
    }

    /// Counts the usage of one plugin, or of all, in `usage`. No step is counted in the metrics.
    pub fn metered(mut self, plugin: Option<&str>, usage: &Usage) -> Self {
        let first = self.schema.iter_mut().chain(&mut self.transformers).chain(&mut self.request);
        for step in first.chain(self.step.step_mut()) {
            let is_counted = plugin.is_none_or(|plugin| step.name == plugin);
            let usage = if is_counted { usage.clone() } else { Usage::default() };
            step.caller = Arc::new(Caller { usage, ..Caller::clone(&step.caller) });
        }
        self
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.schema.iter().chain(&self.transformers).chain(&self.request).chain(self.step.step())
    }

    pub fn has_stateful_step(&self) -> bool {
        self.transformers.iter().any(|step| step.has(Capability::Stateful))
    }

    /// The versions that handle its messages, each as `name@version`.
    pub(crate) fn label(&self) -> String {
        Vec::from_iter(self.steps().map(|step| step.caller.plugin.as_str())).join(", ")
    }

    pub fn lookups(&self, answers: &LookupCache) -> Lookups {
        let reading = ReadSession::new(&self.database, &self.config, Needs::Nothing).into();
        Lookups {
            source: Source::Database { reading, listens: false },
            collections: self.config.host.lookup.clone(),
            answers: answers.clone(),
        }
    }

    pub fn queue(&self) -> Queue {
        Queue { role: self.config.role, id: self.id.clone() }
    }

    pub fn has_post_collect(&self) -> bool {
        self.config.routing.post_collect.is_some()
    }

    pub(crate) fn check_enabled(&self) -> Result<()> {
        let config::Job { enabled, name, .. } = &self.config;
        if *enabled { Ok(()) } else { Err(problem!("job_disabled", job = name)) }
    }
}

impl Step {
    pub fn has(&self, capability: Capability) -> bool {
        self.validation.has(capability)
    }

    /// The job's description for late messages. `order` is the order of their collector.
    pub fn description_for_late(&self, order: &Value) -> String {
        let mut description: Value = serde_json::from_str(&self.description).unwrap_or_default();
        description["late"] = order.clone();
        description.to_string()
    }

    /// Loads the plugin and asks it to validate the job. Problems name their configuration key.
    pub async fn bind(
        host: &Host,
        application: &config::Application,
        job: &config::Job,
        step: &config::Step,
        pins: &BTreeMap<String, Pin>,
    ) -> Result<Self> {
        let blame = |problem: Problem| match problem.kind() {
            Code::HostStarved => problem,
            _ => step.blame(problem).under(&job.field()),
        };
        let pin =
            pins.get(&step.plugin).ok_or_else(|| problem!("not_found-plugin", name = step.plugin));
        let version = &pin.map_err(blame)?.version;
        let plugin = host.plugin(&step.plugin, version).await.map_err(blame)?;
        let label = format!("{}@{version}", step.plugin);
        if !plugin.guest.has(step.role) {
            let role = step.role.as_str();
            return Err(blame(problem!("plugin_incompatible-role", plugin = label, role = role)));
        }
        if let Some(schema) = plugin.manifest.schemas.get(step.role.as_str()) {
            step.check_keys(schema).map_err(blame)?;
        }

        let description = json!({
            "name": job.name.to_string(),
            "collection": job.collection,
            "settings": step.settings,
            "variables": application.variables,
            "parameters": job.routing.parameters,
            "post_collect": job.routing.post_collect,
            "time_zone": job.routing.time_zone.as_deref().unwrap_or("UTC"),
            "read": application.read,
            "lookup": job.host.lookup,
            "mirror": application.mirror.as_ref().map(|it| json!({ "collections": it.collections, "exclude": it.exclude })),
            "limits": { "message": application.limits.message, "memory": application.limits.memory },
        });
        let description = description.to_string();
        let caller = Arc::new(Caller {
            job: job.name.to_string(),
            usage: host.metrics.usage(&application.name, &step.plugin),
            plugin: label,
            catalogue: plugin.catalogue.clone(),
            limits: application.limits,
            cores: host.cores(&application.name),
        });
        let mut validation =
            plugin.guest.validate(&caller, step.role, &description).await.map_err(blame)?;
        if let Some(mirror) = &application.mirror {
            let keeps_origin =
                job.role == Role::Collector || validation.needs.origin == mirror.origin;
            if !validation.has(Capability::Database) || !keeps_origin {
                return Err(blame(problem!(
                    "plugin_incompatible-database",
                    plugin = caller.plugin
                )));
            }
        }
        if validation.needs_action(&job.collection, "remove") && !job.host.allow_delete {
            let key = format!("{}.host.allow_delete", job.field());
            return Err(problem!("config_invalid-allow_delete").under(&key));
        }
        let mut lookups = validation.needs.lookups.keys();
        if let Some(name) = lookups.find(|name| !job.host.lookup.contains(name)) {
            let key = format!("{}.host.lookup", job.field());
            return Err(problem!("config_invalid-lookup", name = name).under(&key));
        }
        if validation.has(Capability::Continuous) && job.routing.schedule.is_none() {
            validation.warnings.push(problem!("watch_on_demand"));
        }
        let has_cron = matches!(job.routing.schedule, Some(Schedule::Cron(_)));
        if step.role == Role::Collector
            && job.routing.time_zone.is_some()
            && !has_cron
            && !validation.has(Capability::Zoned)
        {
            return Err(blame(problem!("config_invalid-zone_alone").under("time_zone")));
        }
        validation.warnings = validation.warnings.into_iter().map(blame).collect();
        Ok(Self { name: step.plugin.clone(), plugin, caller, description, validation })
    }
}
