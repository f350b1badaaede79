//! A database mirror. It is an application with two fixed jobs, and is stored as one: its keys, and
//! a table for each job that holds at most `enabled`.

use std::time::Duration;

use eclusa_core::{JobName, Result, Role, problem};
use eclusa_guard::Selection;
use serde_json::{Map, Value, json};

use crate::job::check_collection;
use crate::{HostKeys, Job, Schedule, Section, Table, Under};

/// A run of a change stream follows the last at once, so this is only the longest pause after a failure.
const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Mirror {
    /// The connection of the copy. That of the source is the application's.
    pub to: String,
    pub origin: Option<String>,
    pub collections: Vec<String>,
    pub exclude: Vec<String>,
    verify_every: Option<Duration>,
}

impl Mirror {
    /// The names of its collector and its delivery.
    pub const SOURCE: &str = "source";
    pub const COPY: &str = "copy";

    /// Whether this stored application is a mirror.
    pub fn is(definition: &Value) -> bool {
        definition.get("from").is_some()
    }

    /// The stored form of a mirror's table.
    pub fn stored(mut table: Value) -> Result<Value> {
        let mut keys = Table::of(&table)?;
        if let Some(key) =
            Section::ALL.map(Section::key).into_iter().find(|key| table.get(key).is_some())
        {
            return Err(problem!("config_invalid-mirror_jobs").under(key));
        }
        let from = keys.text("from")?;
        keys.required("from", from)?;
        table[Section::Collectors.key()] = json!({ Self::SOURCE: {} });
        table[Section::Deliveries.key()] = json!({ Self::COPY: {} });
        Ok(table)
    }

    /// The table of a stored mirror, as it is written. It is disabled if one of its jobs is.
    pub fn written(mut stored: Value) -> Value {
        if [Role::Collector, Role::Delivery].iter().any(|role| !Self::is_enabled(&stored, *role)) {
            stored["enabled"] = false.into();
        }
        if let Some(keys) = stored.as_object_mut() {
            keys.retain(|key, _| Section::ALL.iter().all(|section| section.key() != key));
        }
        stored
    }

    pub(crate) fn read(table: &mut Table) -> Result<Self> {
        let to = table.text("to")?;
        let origin = table.text("origin")?.map(str::to_owned);
        let collections = table.names("collections")?;
        let exclude = table.names("exclude")?.unwrap_or_default();
        let verify_every = table.duration("verify_every")?;
        if collections.as_ref().is_some_and(Vec::is_empty) {
            return Err(problem!("config_invalid-no_collections").under("collections"));
        }
        let collections = collections.unwrap_or_else(|| vec!["*".into()]);
        collections.iter().try_for_each(|name| check_collection(name)).under("collections")?;
        Ok(Self {
            to: table.required("to", to)?.into(),
            origin,
            collections,
            exclude,
            verify_every,
        })
    }

    pub fn selection(&self) -> Selection {
        Selection::new(&self.collections, &self.exclude)
    }

    pub(crate) fn jobs(&self, name: &str, plugin: &str, stored: &Value) -> [Job; 2] {
        let job = |role, settings| {
            let name = JobName::new(name, Self::job_name(role));
            Job::of_mirror(name, role, Self::is_enabled(stored, role), plugin, settings)
        };
        let mut settings = Map::from_iter([("mode".into(), "mirror".into())]);
        settings.extend(self.origin.clone().map(|origin| ("origin".into(), origin.into())));
        let mut copy = job(Role::Delivery, settings);
        copy.host.allow_delete = true;
        let mut source = job(Role::Collector, Map::new());
        source.host = HostKeys { verify_every: self.verify_every, ..HostKeys::default() };
        source.routing.schedule = Some(Schedule::Every(INTERVAL));
        source.routing.deliver_to = vec![copy.name.clone()];
        [source, copy]
    }

    fn job_name(role: Role) -> &'static str {
        if role == Role::Collector { Self::SOURCE } else { Self::COPY }
    }

    fn is_enabled(stored: &Value, role: Role) -> bool {
        stored[Section::of(role).key()][Self::job_name(role)]["enabled"] != false
    }
}
