use eclusa_core::{JobName, Problem, Result, Role, problem};
use eclusa_guard::Grants;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value};

use crate::table::check_keys;
use crate::{HostKeys, Mark, Schedule, Table, Under, Webhook};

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
    pub transformer: Option<Step>,
}

#[derive(Clone, Debug)]
enum Kind {
    Plugin(Step),
    Mirror(Step),
    Webhook(Box<Webhook>),
}

/// One plugin's part in a job: as the job's main plugin, or as its transformer.
#[derive(Clone, Debug)]
pub struct Step {
    pub role: Role,
    pub plugin: String,
    /// The job's keys that belong to the plugin.
    pub settings: Map<String, Value>,
    /// The host's keys in the same table, used to suggest a correction for a misspelt key.
    host_keys: Vec<&'static str>,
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
        let (routing, transformer) = match role {
            Role::Collector => (Routing::read(&mut table, &name.application)?, None),
            _ => (Routing::default(), table.get("transformer").map(Step::transformer)),
        };
        let transformer = transformer.transpose().under("transformer")?;
        let host = table.table("host")?.map(|keys| HostKeys::read(Table::new(keys), section));
        let host = host.transpose().under("host")?.unwrap_or_default();
        routing.check(&host)?;
        let (collection, kind) = match section {
            Section::Webhooks => (String::new(), Kind::Webhook(Webhook::read(table)?.into())),
            Section::Collectors | Section::Deliveries => {
                let (collection, step) = Step::read(table, role, default_plugin)?;
                (collection, Kind::Plugin(step))
            }
        };
        Ok(Self { name, role, enabled, collection, routing, host, kind, transformer })
    }

    pub(crate) fn of_mirror(
        name: JobName,
        role: Role,
        enabled: bool,
        plugin: &str,
        settings: Map<String, Value>,
    ) -> Self {
        let step = Step { role, plugin: plugin.into(), settings, host_keys: Vec::new() };
        Self {
            name,
            role,
            enabled,
            collection: String::new(),
            routing: Routing::default(),
            host: HostKeys::default(),
            kind: Kind::Mirror(step),
            transformer: None,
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

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.transformer.iter().chain(self.step())
    }

    /// Replaces the settings of the step that has this role.
    pub fn set_settings(&mut self, role: Role, settings: Map<String, Value>) {
        let main = if let Kind::Plugin(step) = &mut self.kind { Some(step) } else { None };
        if let Some(step) = self.transformer.iter_mut().chain(main).find(|step| step.role == role) {
            step.settings = settings;
        }
    }

    pub fn uses(&self, plugin: &str) -> bool {
        self.steps().any(|step| step.plugin == plugin)
    }
}

impl Step {
    /// Reads the job's remaining keys. Returns the job's collection and the step.
    fn read(mut table: Table, role: Role, default_plugin: &str) -> Result<(String, Self)> {
        let plugin = table.text("plugin")?.unwrap_or(default_plugin).to_owned();
        let collection = table.text("collection")?;
        let collection = table.required("collection", collection)?.to_owned();
        check_collection(&collection).under("collection")?;
        let host_keys = table.known().to_vec();
        Ok((collection, Self { role, plugin, settings: table.rest(), host_keys }))
    }

    /// Reads `{plugin, settings}`, or a plugin's name alone.
    fn transformer(definition: &Value) -> Result<Self> {
        let step = |plugin: &str, settings| Self {
            role: Role::Transformer,
            plugin: plugin.to_owned(),
            settings,
            host_keys: Vec::new(),
        };
        if let Some(plugin) = definition.as_str() {
            return Ok(step(plugin.trim(), Map::new()));
        }
        let mut table = Table::of(definition)?;
        let plugin = table.text("plugin")?;
        let settings = table.table("settings")?;
        table.finish()?;
        Ok(step(table.required("plugin", plugin)?, settings.cloned().unwrap_or_default()))
    }

    /// Makes the field of a problem in this step's settings relative to the job.
    pub fn blame(&self, problem: Problem) -> Problem {
        match (self.role, problem.field()) {
            (Role::Transformer, Some(_)) => problem.under("transformer.settings"),
            (Role::Transformer, None) => problem.under("transformer"),
            _ => problem,
        }
    }

    /// Refuses a key that neither the host nor the plugin's schema knows.
    pub fn check_keys(&self, schema: &Value) -> Result<()> {
        if schema["additionalProperties"] != false {
            return Ok(());
        }
        let properties = schema["properties"].as_object().into_iter().flatten();
        let known: Vec<_> =
            properties.map(|(key, _)| key.as_str()).chain(self.host_keys.iter().copied()).collect();
        check_keys(&self.settings, &known)
    }
}

impl Routing {
    fn read(table: &mut Table, application: &str) -> Result<Self> {
        let destination =
            |name: &String| name.parse().unwrap_or_else(|_| JobName::new(application, name));
        let deliver_to: IndexSet<_> =
            table.names("deliver_to")?.iter().flatten().map(destination).collect();
        let (schedule, time_zone) = Schedule::read(table)?;
        Ok(Self {
            schedule,
            time_zone,
            deliver_to: deliver_to.into_iter().collect(),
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
