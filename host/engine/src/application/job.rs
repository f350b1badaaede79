//! A job together with the plugins that run it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use eclusa_config as config;
use eclusa_config::Schedule;
use eclusa_core::batch_size::BatchSize;
use eclusa_core::message::LookupCache;
use eclusa_core::secret::Sealed;
use eclusa_core::{Code, Problem, Result, problem};
use eclusa_mongo::{Database, Needs, ReadSession};
use eclusa_sandbox::plugin::Plugin;
use eclusa_sandbox::{Caller, Capability, Lookups, Source, Usage, Validation};
use eclusa_store::{Pin, Queue};
use semver::Version;
use serde_json::{Value, json};

use super::{Application, Host};
use crate::ruling::Rulings;

/// A batch is written in parts that take about this long, so that one for a slow server can be
/// settled before its end. The most is more than any batch holds.
const PART: Duration = Duration::from_secs(3);
const FIRST_MESSAGES: usize = 64;
const MOST_MESSAGES: usize = 1 << 16;

/// `S` is what does its own work: a plugin, or the [`Sink`](super::Sink) at the end of a queue.
pub struct Job<S = Step> {
    pub application: Arc<config::Application>,
    pub config: config::Job,
    pub database: Arc<Database>,
    pub(crate) pins: BTreeMap<String, Pin>,
    secrets: Arc<BTreeMap<String, Sealed>>,
    pub step: S,
    pub(crate) transformer: Option<Step>,
    /// The messages that an ordered delivery writes at a time.
    pub(crate) batch_size: BatchSize,
    /// Whether its dead messages have had any second chance that was due when it was bound.
    pub(crate) has_looked_back: AtomicBool,
    /// What becomes of a delivery's messages that are pending once more.
    pub(crate) rulings: tokio::sync::Mutex<Option<Rulings>>,
    /// When a delivery last recorded that its keys match, and when it last asked why one did not.
    pub(crate) keys_checked_at: parking_lot::Mutex<[Option<Instant>; 2]>,
}

/// A step of a job, together with the plugin that has accepted it.
pub struct Step {
    /// The plugin's, without a version.
    pub(crate) name: String,
    pub plugin: Arc<Plugin>,
    pub caller: Arc<Caller>,
    /// The job, as the guest gets it.
    pub description: String,
    pub validation: Validation,
}

/// What does a job's own work.
pub trait Work: Sized + Send + Sync {
    fn prepare(
        host: &Host,
        application: &Application,
        job: &config::Job,
    ) -> impl Future<Output = Result<Self>> + Send;

    /// `None` if no plugin does it.
    fn step(&self) -> Option<&Step>;

    fn step_mut(&mut self) -> Option<&mut Step>;
}

impl Work for Step {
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

impl<S: Work> Job<S> {
    pub async fn bind(host: &Host, application: &Application, job: &config::Job) -> Result<Self> {
        let pins = &application.pins;
        Ok(Self {
            transformer: match &job.transformer {
                Some(step) => Some(Step::bind(host, &application.config, job, step, pins).await?),
                None => None,
            },
            step: S::prepare(host, application, job).await?,
            application: application.config.clone(),
            config: job.clone(),
            database: application.database.clone(),
            pins: pins.clone(),
            secrets: application.secrets.clone(),
            batch_size: BatchSize::new(FIRST_MESSAGES, MOST_MESSAGES, PART),
            has_looked_back: false.into(),
            rulings: Default::default(),
            keys_checked_at: Default::default(),
        })
    }

    /// The same job on another version of one of its plugins.
    pub async fn on_version(&self, host: &Host, plugin: &str, version: &Version) -> Result<Self> {
        let mut pins = self.pins.clone();
        pins.insert(plugin.to_owned(), Pin::new(version.clone()));
        self.rebind(host, self.application.clone(), &self.config, pins).await
    }

    /// Another job on the same connection, which nothing else shares.
    pub(super) async fn rebind(
        &self,
        host: &Host,
        config: Arc<config::Application>,
        job: &config::Job,
        pins: BTreeMap<String, Pin>,
    ) -> Result<Self> {
        let application = Application {
            config,
            database: self.database.clone(),
            pins,
            secrets: self.secrets.clone(),
            revisions: Default::default(),
            sinks: Default::default(),
            jobs: Default::default(),
        };
        Self::bind(host, &application, job).await
    }

    /// Counts what one plugin uses here, and all else nowhere, instead of in the metrics.
    pub fn metered(mut self, plugin: &str, usage: &Usage) -> Self {
        let steps = self.transformer.iter_mut().chain(self.step.step_mut());
        for step in steps {
            let usage = if step.name == plugin { usage.clone() } else { Usage::default() };
            step.caller = Arc::new(Caller { usage, ..Caller::clone(&step.caller) });
        }
        self
    }

    /// A transformer comes first.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.transformer.iter().chain(self.step.step())
    }

    /// The versions that handle its messages, each as `name@version`.
    pub(crate) fn label(&self) -> String {
        Vec::from_iter(self.steps().map(|step| step.caller.plugin.as_str())).join(", ")
    }

    pub(crate) fn lookups(&self, answers: &LookupCache) -> Lookups {
        let reading = ReadSession::new(&self.database, &self.config, Needs::Nothing).into();
        Lookups {
            source: Source::Database { reading, listens: false },
            collections: self.config.host.lookup.clone(),
            answers: answers.clone(),
        }
    }

    pub fn queue(&self) -> Queue {
        Queue { role: self.config.role, job: self.config.name.clone() }
    }

    pub(crate) fn check_enabled(&self) -> Result<()> {
        if self.config.enabled {
            Ok(())
        } else {
            Err(problem!("job_disabled", job = self.config.name))
        }
    }
}

impl Step {
    /// The job as a delivery gets it with late messages, whose collector has this `order`.
    pub fn description_for_late(&self, order: &Value) -> String {
        let mut description: Value = serde_json::from_str(&self.description).unwrap_or_default();
        description["late"] = order.clone();
        description.to_string()
    }

    /// Loads the plugin and has it validate the job. Each problem names its configuration key.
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
        if validation.needs_action(&job.collection, "remove") && !job.host.allow_delete {
            let key = format!("{}.host.allow_delete", job.field());
            return Err(problem!("config_invalid-allow_delete").under(&key));
        }
        if let Some(name) =
            validation.needs.lookups.keys().find(|name| !job.host.lookup.contains(name))
        {
            let key = format!("{}.host.lookup", job.field());
            return Err(problem!("config_invalid-lookup", name = name).under(&key));
        }
        if validation.has(Capability::Continuous) && job.routing.schedule.is_none() {
            validation.warnings.push(problem!("watch_on_demand"));
        }
        let has_cron = matches!(job.routing.schedule, Some(Schedule::Cron(_)));
        if job.routing.time_zone.is_some() && !has_cron && !validation.has(Capability::Zoned) {
            return Err(blame(problem!("config_invalid-zone_alone").under("time_zone")));
        }
        validation.warnings = validation.warnings.into_iter().map(blame).collect();
        Ok(Self { name: step.plugin.clone(), plugin, caller, description, validation })
    }
}
