//! Connections and applications, as they were written.

use std::collections::{BTreeMap, BTreeSet};

use eclusa_config::{BUILT_IN, Connection};
use eclusa_core::secret::Sealed;
use eclusa_core::{Fence, JobId, JobName, Result, Role, not_found};
use jiff::Timestamp;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::serde_as;

use crate::form::AsSealed;
use crate::header::Header;
use crate::ledger::Ledger;
use crate::records::{Record, Tx};
use crate::revision::{Origin, Restores};
use crate::{
    ApplicationRow, AuditEvent, CheckpointMove, DefinitionStore, FormatCheck, Queue, Swap,
    application, health, identity, plugin, set_aside, verification,
};
use eclusa_keyspace::Durability;

/// What is configured once for the whole store.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// Increases with every change. Connections and applications have that of their last change.
    pub(crate) revision: i64,
    /// The built-in plugin of the build that last upgraded the store.
    pub(crate) built_in: Option<Version>,
    /// The same for each other built-in plugin that the store has used.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) other_built_ins: BTreeMap<String, Version>,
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

#[derive(Clone, Debug, Default)]
pub struct Definitions {
    pub connections: BTreeMap<String, ConnectionRow>,
    pub applications: BTreeMap<String, ApplicationRow>,
}

/// Configuration changes that are saved together. A row of `None` is removed.
#[derive(Debug, Default)]
pub struct Change {
    /// The author of the revisions that the change makes.
    pub who: String,
    pub restores: Option<Restores>,
    pub connections: Vec<(String, Option<ConnectionRow>)>,
    pub applications: Vec<(String, Option<ApplicationRow>)>,
    /// The former and the new name of an application.
    pub renamed: Option<(String, String)>,
    /// The jobs whose work in flight must not end under its former settings.
    pub restarted: Vec<Queue>,
    pub checkpoint_moves: Vec<CheckpointMove>,
    pub swaps: Vec<(String, Swap)>,
    pub format_checks: Vec<FormatCheck>,
    /// The collectors that must try their set-aside documents again.
    pub recalled: Vec<JobId>,
    pub audit_events: Vec<AuditEvent>,
    /// The jobs whose failures this change may have fixed.
    pub fixed: Vec<JobId>,
    /// The collectors that may now select other documents than at their last verification.
    pub unverified: Vec<JobId>,
    /// Deliveries whose messages may be dead only because of this `name@version`.
    pub rollback_retries: Vec<(Queue, String)>,
}

impl Record for Settings {
    const KIND: &str = "settings";
}

impl Record for ConnectionRow {
    const KIND: &str = "connection";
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

    /// The queue of a job, if the job is saved.
    pub fn queue(&self, role: Role, name: &JobName) -> Option<Queue> {
        let row = self.applications.get(&name.application)?;
        row.section_of(role, &name.job).map(|_| row.queue(role, name))
    }

    /// Whether the job of this queue, which has this name, was deleted or is left out.
    pub fn is_removed(&self, queue: &Queue, name: &JobName) -> bool {
        self.queue(queue.role, name).as_ref() != Some(queue)
    }
}

impl Settings {
    pub(crate) fn load(tx: &Tx) -> Result<Self> {
        tx.get_or_default("")
    }

    pub(crate) fn built_in(&self, name: &str) -> Option<&Version> {
        if name == BUILT_IN { self.built_in.as_ref() } else { self.other_built_ins.get(name) }
    }

    /// Returns the version that it had.
    pub(crate) fn set_built_in(&mut self, name: &str, version: Version) -> Option<Version> {
        match name {
            BUILT_IN => self.built_in.replace(version),
            _ => self.other_built_ins.insert(name.into(), version),
        }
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

    /// As [`revision`](Self::revision), also for a process that may only read.
    pub async fn last_change(&self) -> Result<i64> {
        Ok(self.read(Settings::load).await?.revision)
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

    /// An application, and its [connections](ApplicationRow::connections) as they were at that instant.
    pub async fn application(
        &self,
        name: &str,
    ) -> Result<Option<(ApplicationRow, Vec<ConnectionRow>)>> {
        let name = name.to_owned();
        self.read(move |tx| {
            let Some(row) = tx.get::<ApplicationRow>(&name)? else { return Ok(None) };
            let connections = row.connections().map(|name| tx.get(name));
            Ok(connections.collect::<Result<Option<_>>>()?.map(|all| (row, all)))
        })
        .await
    }

    /// Returns the number of each revision that the change has made, by application.
    pub async fn save(&self, change: Change, fence: &Fence) -> Result<BTreeMap<String, u64>> {
        self.write_under(fence, Durability::Synced, move |tx| change.apply(tx)).await
    }
}

impl Change {
    fn apply(&self, tx: &Tx) -> Result<BTreeMap<String, u64>> {
        let revision = Settings::load(tx)?.revise(tx)?;
        for (name, row) in self.connections.iter().cloned() {
            match row {
                Some(row) => tx.put(&name, &ConnectionRow { revision, ..row })?,
                None => tx.remove::<ConnectionRow>(&name)?,
            }
        }
        // A connection's change can restart the jobs of an application that is not saved.
        self.restarted.iter().try_for_each(|queue| identity::restart(tx, queue, revision))?;
        let saved_at = Some(Timestamp::now());
        let rows = self.applications.iter().filter_map(|(name, row)| {
            Some((name, ApplicationRow { revision, saved_at, ..row.clone()? }))
        });
        let rows = Vec::from_iter(rows);
        // A revision records the ids of other applications' jobs, so all identities come first.
        rows.iter().try_for_each(|(name, row)| self.update_identities(tx, name, row))?;
        let mut made = BTreeMap::new();
        for (name, row) in rows {
            let former = row.number;
            let number = row.save(tx, name, Origin { who: &self.who, restores: self.restores })?;
            made.extend((number != former).then(|| (name.clone(), number)));
        }
        for (name, _) in self.applications.iter().filter(|(_, row)| row.is_none()) {
            application::remove(tx, name)?;
        }
        self.swaps.iter().try_for_each(|(name, swap)| plugin::record(tx, name, swap))?;
        self.audit_events.iter().try_for_each(|audit_event| audit_event.record(tx))?;
        self.fixed.iter().try_for_each(|job| health::invalidate(tx, job))?;
        self.unverified.iter().try_for_each(|job| verification::invalidate(tx, job))?;
        self.recalled.iter().try_for_each(|job| set_aside::recall(tx, job).map(drop))?;
        self.format_checks.iter().try_for_each(|check| check.enforce(tx))?;
        self.checkpoint_moves.iter().try_for_each(|moved| moved.apply(tx))?;
        for (queue, failed) in &self.rollback_retries {
            let mut ledger = Ledger::of(tx, queue)?;
            ledger.rollback_retries.insert(failed.clone());
            ledger.save(tx)?;
        }
        Ok(made)
    }

    fn update_identities(&self, tx: &Tx, name: &str, row: &ApplicationRow) -> Result<()> {
        if tx.get::<ApplicationRow>(name)?.is_none() {
            application::vacate(tx, name, row.revision)?;
        }
        if let Some((from, _)) = self.renamed.as_ref().filter(|(_, to)| to == name) {
            application::rename(tx, from, name)?;
        }
        identity::update(tx, name, row)
    }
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
