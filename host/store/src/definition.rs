//! Connections and applications, as they were written.

use std::collections::{BTreeMap, BTreeSet};

use eclusa_config::{Connection, Section};
use eclusa_core::secret::Sealed;
use eclusa_core::{Fence, JobName, Result, Role, not_found};
use jiff::Timestamp;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::serde_as;

use crate::form::AsSealed;
use crate::header::Header;
use crate::keyspace::Durability;
use crate::ledger::Ledger;
use crate::records::{Record, Tx};
use crate::{
    AuditEvent, DefinitionStore, FormatCheck, Pin, Queue, Swap, activation, checkpoint, edited,
    health, job_prefix, ledger, plugin, rate, set_aside, verification,
};

/// What is configured once for the whole store.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// Increases with every change. Connections and applications have that of their last change.
    pub(crate) revision: i64,
    /// The built-in plugin of the build that last upgraded the store.
    pub(crate) built_in: Option<Version>,
    /// Ed25519 public keys. While there is any, only plugins signed by one of them run.
    pub(crate) trusted_keys: BTreeSet<String>,
}

#[serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectionRow {
    pub definition: Value,
    #[serde_as(as = "Option<AsSealed>")]
    pub password: Option<Sealed>,
    #[serde_as(as = "Option<AsSealed>")]
    pub client_key: Option<Sealed>,
    pub revision: i64,
}

#[serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApplicationRow {
    pub definition: Value,
    pub connection: String,
    /// The version in use, by plugin name.
    pub pins: BTreeMap<String, Pin>,
    pub revision: i64,
    #[serde(default)]
    pub saved_at: Option<Timestamp>,
    /// The secrets of its webhooks, by the purpose that each was encrypted for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[serde_as(as = "BTreeMap<_, AsSealed>")]
    pub secrets: BTreeMap<String, Sealed>,
    /// The collectors whose `format` an upgrade has set. A save that omits `format` keeps it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub kept_formats: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Definitions {
    pub connections: BTreeMap<String, ConnectionRow>,
    pub applications: BTreeMap<String, ApplicationRow>,
}

/// Configuration changes that are saved together. A row of `None` is removed.
#[derive(Debug, Default)]
pub struct Change {
    pub connections: Vec<(String, Option<ConnectionRow>)>,
    pub applications: Vec<(String, Option<ApplicationRow>)>,
    /// The jobs that are deleted, and not merely left out of a file. Their checkpoints go too.
    pub deleted: Vec<Queue>,
    pub swaps: Vec<(String, Swap)>,
    pub format_checks: Vec<FormatCheck>,
    /// The collectors that must try their set-aside documents again.
    pub recalled: Vec<JobName>,
    pub audit_events: Vec<AuditEvent>,
    /// The applications and `application/job`s whose failures this change may have fixed.
    pub fixed: Vec<String>,
    /// The collectors that may now select other documents than at their last verification.
    pub unverified: Vec<String>,
    /// Deliveries whose messages may be dead only because of this `name@version`.
    pub rollback_retries: Vec<(Queue, String)>,
}

impl Record for Settings {
    const KIND: &str = "settings";
}

impl Record for ConnectionRow {
    const KIND: &str = "connection";
}

impl Record for ApplicationRow {
    const KIND: &str = "application";
}

impl Definitions {
    pub fn connection(&self, name: &str) -> Result<&ConnectionRow> {
        let missing = || not_found("connection", name, self.connections.keys());
        self.connections.get(name).ok_or_else(missing)
    }

    pub fn application(&self, name: &str) -> Result<&ApplicationRow> {
        let missing = || not_found("application", name, self.applications.keys());
        self.applications.get(name).ok_or_else(missing)
    }
}

impl ApplicationRow {
    /// The name and the definition of each job in a section.
    pub fn jobs(&self, section: Section) -> impl Iterator<Item = (&String, &Value)> {
        self.definition[section.key()].as_object().into_iter().flatten()
    }

    /// Whether one of its jobs has this queue.
    pub fn has(&self, Queue { role, job }: &Queue) -> bool {
        let mut sections = Section::ALL.into_iter().filter(|section| section.role() == *role);
        sections.any(|section| self.definition[section.key()].get(&job.job).is_some())
    }
}

impl Settings {
    pub(crate) fn load(tx: &Tx) -> Result<Self> {
        tx.get_or_default("")
    }

    /// Saves the settings with the next revision, and returns that revision.
    pub(crate) fn revise(mut self, tx: &Tx) -> Result<i64> {
        self.revision += 1;
        tx.put("", &self).map(|()| self.revision)
    }
}

impl DefinitionStore {
    /// Increases with every change by any process. Fails if this process may no longer write.
    pub async fn revision(&self) -> Result<i64> {
        let settings = |tx: &Tx| Header::expect_writable(tx).and_then(|()| Settings::load(tx));
        Ok(self.read(settings).await?.revision)
    }

    pub async fn load(&self) -> Result<Definitions> {
        self.read(|tx| {
            let connections = tx.under("").collect::<Result<_>>()?;
            Ok(Definitions { connections, applications: tx.under("").collect::<Result<_>>()? })
        })
        .await
    }

    pub async fn connection(&self, name: &str) -> Result<Option<ConnectionRow>> {
        self.fetch(name.to_owned()).await
    }

    /// An application, and its connection as it was at the same instant.
    pub async fn application(&self, name: &str) -> Result<Option<(ApplicationRow, ConnectionRow)>> {
        let name = name.to_owned();
        self.read(move |tx| {
            let Some(row) = tx.get::<ApplicationRow>(&name)? else { return Ok(None) };
            Ok(tx.get(&row.connection)?.map(|connection| (row, connection)))
        })
        .await
    }

    pub async fn save(&self, change: Change, fence: &Fence) -> Result<()> {
        self.write_under(fence, Durability::Synced, move |tx| change.apply(tx)).await
    }
}

impl Change {
    fn apply(&self, tx: &Tx) -> Result<()> {
        let revision = Settings::load(tx)?.revise(tx)?;
        for (name, row) in self.connections.iter().cloned() {
            match row {
                Some(row) => tx.put(&name, &ConnectionRow { revision, ..row })?,
                None => tx.remove::<ConnectionRow>(&name)?,
            }
        }
        let saved_at = Some(Timestamp::now());
        for (name, row) in self.applications.iter().cloned() {
            let row = row.map(|row| ApplicationRow { revision, saved_at, ..row });
            activation::update(tx, &name, row.as_ref())?;
            match row {
                Some(row) => tx.put(&name, &row)?,
                None => remove_application(tx, &name)?,
            }
        }
        self.swaps.iter().try_for_each(|(name, swap)| plugin::record(tx, name, swap))?;
        for queue in &self.deleted {
            ledger::note_deleted(tx, |other| other == queue)?;
            if queue.role == Role::Collector {
                forget_jobs(tx, &job_prefix(&queue.job))?;
            }
        }
        self.audit_events.iter().try_for_each(|audit_event| audit_event.record(tx))?;
        for name in &self.fixed {
            let prefix = if name.contains('/') { job_prefix(name) } else { format!("{name}/") };
            health::invalidate(tx, &prefix)?;
        }
        self.unverified.iter().try_for_each(|job| verification::invalidate(tx, job))?;
        self.recalled.iter().try_for_each(|job| set_aside::recall(tx, job).map(drop))?;
        self.format_checks.iter().try_for_each(|check| check.enforce(tx))?;
        for (queue, failed) in &self.rollback_retries {
            let mut ledger = Ledger::of(tx, queue)?;
            ledger.rollback_retries.insert(failed.clone());
            ledger.save(tx)?;
        }
        Ok(())
    }
}

fn remove_application(tx: &Tx, name: &str) -> Result<()> {
    forget_jobs(tx, &format!("{name}/"))?;
    ledger::note_deleted(tx, |queue| queue.job.application == name)?;
    health::forget_checks(tx, name)?;
    plugin::forget_swaps(tx, name)?;
    tx.remove::<ApplicationRow>(name)
}

fn forget_jobs(tx: &Tx, prefix: &str) -> Result<()> {
    checkpoint::forget(tx, prefix)?;
    edited::forget(tx, prefix)?;
    set_aside::forget(tx, prefix)?;
    verification::forget(tx, prefix)?;
    rate::forget(tx, prefix)?;
    health::forget_runs(tx, prefix)
}

impl ConnectionRow {
    /// The stored password and client key. Each is `None` if it was for another server or user.
    pub fn secrets_for(&self, other: &Connection) -> (Option<Sealed>, Option<Sealed>) {
        let Ok(stored) = Connection::read(&self.definition, &mut Vec::new()) else {
            return (None, None);
        };
        let password = self.password.clone().filter(|_| stored.account() == other.account());
        (password, self.client_key.clone().filter(|_| stored.key_binding() == other.key_binding()))
    }
}
