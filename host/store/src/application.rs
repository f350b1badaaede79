//! An application as it is stored: its definition, its jobs' ids, and the versions in use.

use std::collections::{BTreeMap, BTreeSet};

use eclusa_config::Section;
use eclusa_core::secret::Sealed;
use eclusa_core::{JobId, JobName, Result, Role};
use jiff::Timestamp;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::serde_as;

use crate::form::AsSealed;
use crate::plugin::PROBATION;
use crate::records::{Record, Tx};
use crate::revision::{self, Origin};
use crate::{Pin, Queue, health, identity, plugin, token};

#[serde_as]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ApplicationRow {
    pub definition: Value,
    pub connection: String,
    /// For a database mirror, the connection of its copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination: Option<String>,
    /// The version in use, by plugin name.
    pub pins: BTreeMap<String, Pin>,
    /// The revision of the whole store at which the row was last written.
    pub revision: i64,
    /// The number of the application's own revision.
    #[serde(default)]
    pub number: u64,
    #[serde(default)]
    pub ids: JobIds,
    /// The jobs that are left out, by [`Queue`] as text. One from format 1 or 2 has no entry.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<String, LeftOut>,
    /// The deliveries whose settings have changed lately.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub probations: BTreeMap<JobId, Probation>,
    #[serde(default)]
    pub saved_at: Option<Timestamp>,
    /// Since when it has had its name. Older audit entries of that name are another application's.
    #[serde(default)]
    pub named_at: Option<Timestamp>,
    /// The secrets of its webhooks, by the purpose that each was encrypted for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[serde_as(as = "BTreeMap<_, AsSealed>")]
    pub secrets: BTreeMap<String, Sealed>,
    /// When one of those secrets was last replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secrets_changed_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub kept_keys: KeptKeys,
}

/// The keys that the host has set in a job, as in an upgrade. A save that omits one keeps it.
pub type KeptKeys = BTreeSet<(JobId, String)>;

/// The ids of an application's jobs, by role and name. A job that is left out keeps its entry, and
/// one that is deleted loses it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "IdsByName", into = "IdsByName")]
pub struct JobIds {
    by_name: IdsByName,
    names: BTreeMap<Queue, String>,
}

type IdsByName = BTreeMap<Role, BTreeMap<String, JobId>>;

/// A job that its application was saved without, as it last was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    /// The key of its table of jobs.
    pub section: String,
    pub definition: Value,
    /// The version of each of its plugins.
    pub versions: BTreeMap<String, Version>,
}

/// The time after a change of a delivery's settings, in which they are compared with the former ones.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probation {
    /// The revision that had the former settings.
    pub baseline: u64,
    /// The revision that changed them.
    pub changed_in: u64,
    /// Messages that arrive after this time are not compared.
    pub ends_at: Timestamp,
}

impl Record for ApplicationRow {
    const KIND: &str = "application";
}

impl Probation {
    pub fn begin(baseline: u64, changed_in: u64) -> Self {
        Self { baseline, changed_in, ends_at: Timestamp::now() + PROBATION }
    }
}

impl From<IdsByName> for JobIds {
    fn from(by_name: IdsByName) -> Self {
        let mut ids = Self::default();
        for (role, jobs) in by_name {
            jobs.into_iter().for_each(|(job, id)| ids.insert(role, &job, id));
        }
        ids
    }
}

impl From<JobIds> for IdsByName {
    fn from(ids: JobIds) -> Self {
        ids.by_name
    }
}

impl JobIds {
    pub fn get(&self, role: Role, job: &str) -> Option<&JobId> {
        self.by_name.get(&role)?.get(job)
    }

    /// Neither the name nor the id may be in use.
    pub fn insert(&mut self, role: Role, job: &str, id: JobId) {
        self.names.insert(Queue { role, id: id.clone() }, job.to_owned());
        self.by_name.entry(role).or_default().insert(job.to_owned(), id);
    }

    pub fn remove(&mut self, role: Role, job: &str) -> Option<JobId> {
        let queue = Queue { role, id: self.by_name.get_mut(&role)?.remove(job)? };
        self.names.remove(&queue).map(|_| queue.id)
    }

    /// Each job's queue, and its name within the application.
    pub fn iter(&self) -> impl Iterator<Item = (Queue, &String)> {
        self.names.iter().map(|(queue, job)| (queue.clone(), job))
    }

    /// The queue of a job. In a store that waits for its upgrade, a job's id is its name.
    pub fn queue(&self, role: Role, name: &JobName) -> Queue {
        let id = self.get(role, &name.job).cloned();
        Queue { role, id: id.unwrap_or_else(|| name.to_string().into()) }
    }

    pub fn name_of(&self, queue: &Queue) -> Option<&String> {
        self.names.get(queue)
    }
}

impl ApplicationRow {
    /// Its connection, and then that of a database mirror's copy.
    pub fn connections(&self) -> impl Iterator<Item = &String> {
        [&self.connection].into_iter().chain(&self.destination)
    }

    /// The connection that a job with this role reads or writes.
    pub fn connection_of(&self, role: Role) -> &String {
        self.destination.as_ref().filter(|_| role != Role::Collector).unwrap_or(&self.connection)
    }

    /// The name and the definition of each job in a section.
    pub fn jobs(&self, section: Section) -> impl Iterator<Item = (&String, &Value)> {
        self.definition[section.key()].as_object().into_iter().flatten()
    }

    /// The section that has a job of this role and name.
    pub fn section_of(&self, role: Role, job: &str) -> Option<Section> {
        let mut sections = Section::ALL.into_iter().filter(|section| section.role() == role);
        sections.find(|section| self.definition[section.key()].get(job).is_some())
    }

    pub fn queue(&self, role: Role, name: &JobName) -> Queue {
        self.ids.queue(role, name)
    }

    /// The queue and the name of every job, also of those that are left out.
    pub fn queues(&self, application: &str) -> impl Iterator<Item = (Queue, JobName)> {
        self.ids.iter().map(|(queue, job)| (queue, JobName::new(application, job)))
    }

    /// The definition of a job, also if it is left out.
    pub fn definition_of(&self, queue: &Queue) -> Option<&Value> {
        let job = self.ids.name_of(queue)?;
        let saved =
            self.section_of(queue.role, job).map(|section| &self.definition[section.key()][job]);
        saved.or_else(|| Some(&self.left_out.get(&queue.to_string())?.definition))
    }

    pub fn versions(&self) -> BTreeMap<String, Version> {
        self.pins.iter().map(|(plugin, pin)| (plugin.clone(), pin.version.clone())).collect()
    }

    /// Saves the row, with a new revision if it differs from the last one. Returns its number.
    pub(crate) fn save(mut self, tx: &Tx, name: &str, origin: Origin) -> Result<u64> {
        revision::make(tx, name, &mut self, origin)?;
        tx.put(name, &self).map(|()| self.number)
    }
}

/// Moves what deleted applications have left under this name out of the way of a new one.
pub(crate) fn vacate(tx: &Tx, name: &str, revision: i64) -> Result<()> {
    identity::move_all(tx, name, &format!("{name}~{revision}"))
}

/// Moves everything but the row itself, which the caller saves under the new name.
pub(crate) fn rename(tx: &Tx, from: &str, to: &str) -> Result<()> {
    identity::move_all(tx, from, to)?;
    revision::rename(tx, from, to)?;
    health::rename_checks(tx, from, to)?;
    plugin::rename_swaps(tx, from, to)?;
    token::follow_application(tx, from, Some(to))
}

pub(crate) fn remove(tx: &Tx, name: &str) -> Result<()> {
    identity::delete_all(tx, name)?;
    revision::forget(tx, name)?;
    health::forget_checks(tx, name)?;
    plugin::forget_swaps(tx, name)?;
    token::follow_application(tx, name, None)?;
    tx.remove::<ApplicationRow>(name)
}
