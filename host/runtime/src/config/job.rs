use std::fmt;
use std::str::FromStr;

use eclusa_guard::Grants;
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::table::unknown_key;
use super::{HostKeys, Mark, Table, Timetable, Webhook};
use crate::problem::{Problem, Result, problem};

/// The name of the plugin that is embedded in the library.
pub(crate) const BUILT_IN: &str = "mongodb";

/// What a job, or a plugin, does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// Turns queries into messages.
    Collector,
    /// Turns messages into writes, or sends them to a webhook.
    Delivery,
    /// Reshapes a delivery's messages. A plugin has this role, but no job does.
    Transformer,
}

impl Role {
    pub(crate) const ALL: [Self; 3] = [Self::Collector, Self::Delivery, Self::Transformer];

    /// `collector`, `delivery` or `transformer`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Collector => "collector",
            Self::Delivery => "delivery",
            Self::Transformer => "transformer",
        }
    }

    /// Where a job is that a plugin with this role has a part in.
    pub(crate) fn section(self) -> Section {
        match self {
            Self::Collector => Section::Collectors,
            Self::Delivery | Self::Transformer => Section::Deliveries,
        }
    }
}

/// A table of an application that holds jobs. The last two share one set of names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Section {
    Collectors,
    Deliveries,
    Webhooks,
}

impl Section {
    pub(crate) const ALL: [Self; 3] = [Self::Collectors, Self::Deliveries, Self::Webhooks];

    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Collectors => "collectors",
            Self::Deliveries => "deliveries",
            Self::Webhooks => "webhooks",
        }
    }

    /// What one of its jobs is called.
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Webhooks => "webhook",
            Self::Collectors | Self::Deliveries => self.role().as_str(),
        }
    }

    /// That of its jobs' queues.
    pub(crate) fn role(self) -> Role {
        match self {
            Self::Collectors => Role::Collector,
            Self::Deliveries | Self::Webhooks => Role::Delivery,
        }
    }
}

/// `application/job`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct JobName {
    pub(crate) application: String,
    pub(crate) job: String,
}

impl JobName {
    pub(crate) fn new(application: &str, job: &str) -> Self {
        Self { application: application.to_owned(), job: job.to_owned() }
    }

    /// Where the job is in a configuration.
    pub(crate) fn field(&self, section: Section) -> String {
        format!("applications.{}.{}.{}", self.application, section.key(), self.job)
    }
}

impl FromStr for JobName {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self> {
        let (application, job) =
            text.split_once('/').ok_or_else(|| problem!("not_found-job_name", name = text))?;
        Ok(Self::new(application, job))
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.application, self.job)
    }
}

/// A collector, a delivery or a webhook.
#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub(crate) name: JobName,
    pub(crate) role: Role,
    pub(crate) enabled: bool,
    /// Empty for a webhook.
    pub(crate) collection: String,
    pub(crate) routing: Routing,
    pub(crate) host: HostKeys,
    work: Work,
    pub(crate) transformer: Option<Step>,
}

#[derive(Clone, Debug)]
enum Work {
    Plugin(Step),
    Webhook(Box<Webhook>),
}

/// A plugin, in the part that it plays in a job.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub(crate) role: Role,
    pub(crate) plugin: String,
    /// The keys that are the plugin's.
    pub(crate) settings: Map<String, Value>,
    /// The keys beside them, which a misspelt one may have been meant for.
    host_keys: Vec<&'static str>,
}

/// The host's keys that only a collector has.
#[derive(Clone, Debug, Default)]
pub(crate) struct Routing {
    pub(crate) timetable: Option<Timetable>,
    pub(crate) time_zone: Option<String>,
    pub(crate) deliver_to: Vec<JobName>,
    pub(crate) parameters: Vec<String>,
    /// As JSON text.
    pub(crate) post_collect: Option<String>,
}

impl Job {
    pub(super) fn read(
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
        let transformer =
            transformer.transpose().map_err(|problem| problem.under("transformer"))?;
        let host = table.table("host")?.map(|keys| HostKeys::read(Table::new(keys), section));
        let host = host.transpose().map_err(|problem| problem.under("host"))?.unwrap_or_default();
        routing.check(&host)?;
        let (collection, work) = match section {
            Section::Webhooks => (String::new(), Work::Webhook(Webhook::read(table)?.into())),
            Section::Collectors | Section::Deliveries => {
                let (collection, step) = Step::read(table, role, default_plugin)?;
                (collection, Work::Plugin(step))
            }
        };
        Ok(Self { name, role, enabled, collection, routing, host, work, transformer })
    }

    pub(crate) fn section(&self) -> Section {
        match self.work {
            Work::Plugin(_) => self.role.section(),
            Work::Webhook(_) => Section::Webhooks,
        }
    }

    /// Where it is in a configuration.
    pub(crate) fn field(&self) -> String {
        self.name.field(self.section())
    }

    /// Its own, which every job has but a webhook.
    pub(crate) fn step(&self) -> Option<&Step> {
        if let Work::Plugin(step) = &self.work { Some(step) } else { None }
    }

    pub(crate) fn webhook(&self) -> Option<&Webhook> {
        if let Work::Webhook(webhook) = &self.work { Some(webhook) } else { None }
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = &Step> {
        self.transformer.iter().chain(self.step())
    }

    pub(crate) fn uses(&self, plugin: &str) -> bool {
        self.steps().any(|step| step.plugin == plugin)
    }
}

impl Step {
    /// Takes the rest of a job's keys. Also gives the job's collection.
    fn read(mut table: Table, role: Role, default_plugin: &str) -> Result<(String, Self)> {
        let plugin = table.text("plugin")?.unwrap_or(default_plugin).to_owned();
        let collection = table.text("collection")?;
        let collection = table.required("collection", collection)?.to_owned();
        if !Grants::default().allows(&collection) {
            return Err(
                problem!("config_invalid-collection", name = collection).under("collection")
            );
        }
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

    /// Puts a problem with one of this step's settings under the job's own keys.
    pub(crate) fn blame(&self, problem: Problem) -> Problem {
        match (self.role, problem.field()) {
            (Role::Transformer, Some(_)) => problem.under("transformer.settings"),
            (Role::Transformer, None) => problem.under("transformer"),
            _ => problem,
        }
    }

    /// Refuses a key that neither the host nor the plugin's schema knows.
    pub(crate) fn check_keys(&self, schema: &Value) -> Result<()> {
        if schema["additionalProperties"] != false {
            return Ok(());
        }
        let properties = schema["properties"].as_object().into_iter().flatten();
        let known: Vec<_> =
            properties.map(|(key, _)| key.as_str()).chain(self.host_keys.iter().copied()).collect();
        match self.settings.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => Err(unknown_key(key, &known)),
            None => Ok(()),
        }
    }
}

impl Routing {
    fn read(table: &mut Table, application: &str) -> Result<Self> {
        let destination =
            |name: &String| name.parse().unwrap_or_else(|_| JobName::new(application, name));
        let as_text =
            |update: &Value| update.as_str().map_or_else(|| update.to_string(), str::to_owned);
        let deliver_to: IndexSet<_> =
            table.names("deliver_to")?.iter().flatten().map(destination).collect();
        let (timetable, time_zone) = Timetable::read(table)?;
        Ok(Self {
            timetable,
            time_zone,
            deliver_to: deliver_to.into_iter().collect(),
            parameters: table.names("parameters")?.unwrap_or_default(),
            post_collect: table.get("post_collect").map(as_text),
        })
    }

    /// The paths that the post-collect update writes. One that leads into an array ends there.
    pub(crate) fn marked_paths(&self) -> Vec<String> {
        let update = self.post_collect.as_deref().and_then(|text| serde_json::from_str(text).ok());
        let update: IndexMap<String, Map<String, Value>> = update.unwrap_or_default();
        let paths = update.iter().flat_map(|(operator, fields)| {
            let new_names = fields.values().filter_map(Value::as_str);
            fields
                .keys()
                .map(String::as_str)
                .chain(new_names.filter(move |_| operator == "$rename"))
        });
        let is_name = |part: &&str| !part.starts_with('$') && part.parse::<u32>().is_err();
        let up_to_array = |path: &str| {
            let mut parts = path.split('.');
            Vec::from_iter(parts.next().into_iter().chain(parts.take_while(is_name))).join(".")
        };
        paths.map(up_to_array).collect()
    }

    /// Refuses a key of the host's that would have no effect.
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
