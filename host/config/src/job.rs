use eclusa_core::{JobName, Result, Role, problem};
use eclusa_guard::Grants;
use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::{HostKeys, Mark, Schedule, Step, Table, Under, Webhook};

/// The name of the plugin that is embedded in the library.
pub const BUILT_IN: &str = "mongodb";

/// A table of jobs in an application. Deliveries and webhooks share one namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Section {
    Collectors,
    Deliveries,
    Webhooks,
}

impl Section {
    pub const ALL: [Self; 3] = [Self::Collectors, Self::Deliveries, Self::Webhooks];

    /// The table of the jobs in which a plugin with this role takes part.
    pub fn of(role: Role) -> Self {
        match role {
            Role::Collector => Self::Collectors,
            _ => Self::Deliveries,
        }
    }

    /// The path of a job of this section in a configuration.
    pub fn field(self, job: &JobName) -> String {
        format!("applications.{}.{}.{}", job.application, self.key(), job.job)
    }

    pub fn key(self) -> &'static str {
        self.into()
    }

    /// The word for a job of this section, for messages.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Webhooks => "webhook",
            Self::Collectors | Self::Deliveries => self.role().as_str(),
        }
    }

    /// The role of the queues of this section's jobs.
    pub fn role(self) -> Role {
        match self {
            Self::Collectors => Role::Collector,
            Self::Deliveries | Self::Webhooks => Role::Delivery,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Job {
    pub name: JobName,
    pub role: Role,
    pub enabled: bool,
    /// Empty for a webhook, and for a job of a database mirror.
    pub collection: String,
    pub routing: Routing,
    pub host: HostKeys,
    kind: Kind,
    /// Checks each payload before any transformer does.
    pub schema: Option<Step>,
    pub transformers: Vec<Step>,
    /// Gives the values of a webhook's placeholders, after the transformers.
    pub request: Option<Step>,
}

#[derive(Clone, Debug)]
enum Kind {
    Plugin(Step),
    Mirror(Step),
    Webhook(Box<Webhook>),
}

/// The host's keys that only a collector has.
#[derive(Clone, Debug, Default)]
pub struct Routing {
    pub schedule: Option<Schedule>,
    pub time_zone: Option<String>,
    pub deliver_to: Vec<JobName>,
    pub parameters: Vec<String>,
    /// As JSON text.
    pub post_collect: Option<String>,
}

impl Job {
    pub(crate) fn read(
        name: JobName,
        section: Section,
        definition: &Value,
        default_plugin: &str,
    ) -> Result<Self> {
        let mut table = Table::of(definition)?;
        let role = section.role();
        let enabled = table.flag("enabled")?.unwrap_or(true);
        let is_collector = role == Role::Collector;
        let routing = if is_collector {
            Routing::read(&mut table, &name.application)?
        } else {
            Routing::default()
        };
        let no_keys = Map::new();
        let mut host = Table::new(table.table("host")?.unwrap_or(&no_keys));
        let (schema, transformers) = match is_collector {
            true => (None, Step::transformers(host.get("transformer"), "host.transformer")?),
            false => (
                host.get("schema").map(Step::schema),
                Step::transformers(table.get("transformer"), "transformer")?,
            ),
        };
        let time_zone = routing.time_zone.as_deref();
        let host = HostKeys::read(host, section, &name.application, time_zone).under("host")?;
        routing.check(&host)?;
        let (collection, kind) = match section {
            Section::Webhooks => {
                (String::new(), Kind::Webhook(Webhook::read(table, &name.application)?.into()))
            }
            Section::Collectors | Section::Deliveries => {
                let (collection, step) = Step::read(table, role, default_plugin)?;
                (collection, Kind::Plugin(step))
            }
        };
        let request =
            if let Kind::Webhook(webhook) = &kind { Step::request(webhook) } else { None };
        Ok(Self {
            name,
            role,
            enabled,
            collection,
            routing,
            host,
            kind,
            schema,
            transformers,
            request,
        })
    }

    pub(crate) fn of_mirror(
        name: JobName,
        role: Role,
        enabled: bool,
        plugin: &str,
        settings: Map<String, Value>,
    ) -> Self {
        let step = Step::main(role, plugin, settings);
        Self {
            name,
            role,
            enabled,
            collection: String::new(),
            routing: Routing::default(),
            host: HostKeys::default(),
            kind: Kind::Mirror(step),
            schema: None,
            transformers: Vec::new(),
            request: None,
        }
    }

    /// Whether the job is one of the two that a database mirror has.
    pub fn is_of_mirror(&self) -> bool {
        matches!(self.kind, Kind::Mirror(_))
    }

    pub fn section(&self) -> Section {
        match self.kind {
            Kind::Plugin(_) | Kind::Mirror(_) => Section::of(self.role),
            Kind::Webhook(_) => Section::Webhooks,
        }
    }

    pub fn field(&self) -> String {
        match self.kind {
            Kind::Mirror(_) => format!("mirrors.{}", self.name.application),
            _ => self.section().field(&self.name),
        }
    }

    /// The job's main step. A webhook has none.
    pub fn step(&self) -> Option<&Step> {
        if let Kind::Plugin(step) | Kind::Mirror(step) = &self.kind { Some(step) } else { None }
    }

    /// Whether the main step reads or writes the application's database. Only a plugin's does.
    pub fn uses_database(&self) -> bool {
        self.step().is_some()
    }

    pub fn webhook(&self) -> Option<&Webhook> {
        if let Kind::Webhook(webhook) = &self.kind { Some(webhook) } else { None }
    }

    /// Every step, in the order in which a message passes them.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        let (first, last) =
            if self.role == Role::Collector { (self.step(), None) } else { (None, self.step()) };
        first
            .into_iter()
            .chain(&self.schema)
            .chain(&self.transformers)
            .chain(&self.request)
            .chain(last)
    }

    /// Replaces the settings of the step that has this key.
    pub fn set_settings(&mut self, key: &str, settings: Map<String, Value>) {
        let main = if let Kind::Plugin(step) = &mut self.kind { Some(step) } else { None };
        let mut steps = self.schema.iter_mut().chain(&mut self.transformers).chain(main);
        if let Some(step) = steps.find(|step| step.key == key) {
            step.settings = settings;
        }
    }

    /// The jobs that get this job's messages: its `deliver_to`, or its `host.copy_to`.
    pub fn routes(&self) -> &[JobName] {
        if self.role == Role::Collector { &self.routing.deliver_to } else { &self.host.copy_to }
    }

    /// The key that has its [routes](Self::routes).
    pub fn routes_key(&self) -> &'static str {
        if self.role == Role::Collector { "deliver_to" } else { "host.copy_to" }
    }

    /// The jobs that get the answers to a webhook's requests.
    pub fn reply_to(&self) -> &[JobName] {
        self.webhook().map_or(&[], |webhook| &webhook.reply_to)
    }

    /// Each key that names other jobs, with those jobs.
    pub fn references(&self) -> [(&'static str, &[JobName]); 2] {
        [(self.routes_key(), self.routes()), ("reply_to", self.reply_to())]
    }

    /// Every job of its [references](Self::references), each with the key that names it.
    pub fn referenced(&self) -> impl Iterator<Item = (&'static str, &JobName)> {
        self.references().into_iter().flat_map(|(key, jobs)| jobs.iter().map(move |job| (key, job)))
    }

    pub fn has_transformer(&self) -> bool {
        !self.transformers.is_empty()
    }

    pub fn uses(&self, plugin: &str) -> bool {
        self.steps().any(|step| step.plugin == plugin)
    }
}

impl Routing {
    fn read(table: &mut Table, application: &str) -> Result<Self> {
        let deliver_to = table.job_names("deliver_to", application)?;
        let (schedule, time_zone) = Schedule::read(table)?;
        Ok(Self {
            schedule,
            time_zone,
            deliver_to,
            parameters: table.names("parameters")?.unwrap_or_default(),
            post_collect: table.get("post_collect").map(eclusa_lenient::json),
        })
    }

    /// The paths that the post-collect update writes. A path into an array is cut at the array.
    pub fn marked_paths(&self) -> Vec<String> {
        let update = self.post_collect.as_deref().and_then(|text| serde_json::from_str(text).ok());
        let update: IndexMap<String, Map<String, Value>> = update.unwrap_or_default();
        let paths = update.iter().flat_map(|(operator, fields)| {
            let new_names = fields.values().filter_map(Value::as_str);
            let new_names = new_names.filter(move |_| operator == "$rename");
            fields.keys().map(String::as_str).chain(new_names)
        });
        let is_name = |part: &&str| !part.starts_with('$') && part.parse::<u32>().is_err();
        let up_to_array = |path: &str| {
            let mut parts = path.split('.');
            Vec::from_iter(parts.next().into_iter().chain(parts.take_while(is_name))).join(".")
        };
        paths.map(up_to_array).collect()
    }

    /// Refuses a `host` key that would have no effect.
    fn check(&self, host: &HostKeys) -> Result<()> {
        let marks = self.post_collect.is_some();
        if host.version_field.is_some() && !marks {
            return Err(problem!("config_invalid-version_field").under("host.version_field"));
        }
        if host.mark == Mark::Delivered && !marks {
            return Err(problem!("config_invalid-mark").under("host.mark"));
        }
        if host.verify_every.is_some() && (self.deliver_to.is_empty() || marks) {
            return Err(problem!("config_invalid-verify_every").under("host.verify_every"));
        }
        Ok(())
    }
}

/// Refuses a name that no application may use for a collection.
pub(crate) fn check_collection(name: &str) -> Result<()> {
    let is_allowed = Grants::default().allows(name);
    if is_allowed { Ok(()) } else { Err(problem!("config_invalid-collection", name = name)) }
}
