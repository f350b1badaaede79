//! Connections and applications, as they were written.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::serde_as;

use super::form::{AsPin, AsSealed};
use super::keyspace::Survives;
use super::ledger::Ledger;
use super::records::{Record, Tx};
use super::{
    Deed, Fence, Header, Heir, Pin, Queue, Store, Swap, checkpoint, edited, health, plugin, rate,
    set_aside, verification,
};
use crate::config::{JobName, Section, not_found};
use crate::problem::Result;
use crate::secret::Sealed;

/// What is configured once for the whole store.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Settings {
    /// It rises with every change, and each connection and application has that of its last.
    pub(super) revision: i64,
    /// The built-in plugin of the build that last upgraded the store.
    pub(super) built_in: Option<Version>,
    /// Ed25519 public keys. While there is any, only plugins signed by one of them run.
    pub(super) trusted_keys: BTreeSet<String>,
}

#[serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ConnectionRow {
    pub(crate) definition: Value,
    #[serde_as(as = "Option<AsSealed>")]
    pub(crate) password: Option<Sealed>,
    #[serde_as(as = "Option<AsSealed>")]
    pub(crate) client_key: Option<Sealed>,
    pub(crate) revision: i64,
}

#[serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ApplicationRow {
    pub(crate) definition: Value,
    pub(crate) connection: String,
    /// By plugin.
    #[serde_as(as = "BTreeMap<_, AsPin>")]
    pub(crate) pins: BTreeMap<String, Pin>,
    pub(crate) revision: i64,
    #[serde(default)]
    pub(crate) saved_at: Option<Timestamp>,
    /// Those of its webhooks, by what each is sealed for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[serde_as(as = "BTreeMap<_, AsSealed>")]
    pub(crate) secrets: BTreeMap<String, Sealed>,
    /// The collectors whose `format` an upgrade has set. A save that leaves it out keeps it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) kept_formats: BTreeSet<String>,
}

/// The whole configuration.
#[derive(Clone, Debug, Default)]
pub(crate) struct Definitions {
    pub(crate) connections: BTreeMap<String, ConnectionRow>,
    pub(crate) applications: BTreeMap<String, ApplicationRow>,
}

/// What is saved together. `None` removes.
#[derive(Debug, Default)]
pub(crate) struct Change {
    pub(crate) connections: Vec<(String, Option<ConnectionRow>)>,
    pub(crate) applications: Vec<(String, Option<ApplicationRow>)>,
    /// Collectors whose checkpoints go too.
    pub(crate) forgotten: Vec<JobName>,
    pub(crate) swaps: Vec<(String, Swap)>,
    pub(crate) heirs: Vec<Heir>,
    /// Collectors whose documents that were set aside are wanted again.
    pub(crate) recalled: Vec<JobName>,
    pub(crate) deeds: Vec<Deed>,
    /// The applications and the `application/job`s whose failures this may have mended.
    pub(crate) mended: Vec<String>,
    /// The collectors that may now call for other documents than their last verification did.
    pub(crate) unverified: Vec<String>,
    /// Deliveries whose messages may be dead only because of this `name@version`.
    pub(crate) second_chances: Vec<(Queue, String)>,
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
    pub(crate) fn connection(&self, name: &str) -> Result<&ConnectionRow> {
        let missing = || not_found("connection", name, self.connections.keys());
        self.connections.get(name).ok_or_else(missing)
    }

    pub(crate) fn application(&self, name: &str) -> Result<&ApplicationRow> {
        let missing = || not_found("application", name, self.applications.keys());
        self.applications.get(name).ok_or_else(missing)
    }
}

impl ApplicationRow {
    /// The name and the definition of each job in a section.
    pub(crate) fn jobs(&self, section: Section) -> impl Iterator<Item = (&String, &Value)> {
        self.definition[section.key()].as_object().into_iter().flatten()
    }

    /// Whether one of its jobs has this queue.
    pub(crate) fn has(&self, Queue { role, job }: &Queue) -> bool {
        let mut sections = Section::ALL.into_iter().filter(|section| section.role() == *role);
        sections.any(|section| self.definition[section.key()].get(&job.job).is_some())
    }
}

impl Settings {
    pub(super) fn load(tx: &Tx) -> Result<Self> {
        tx.get("").map(Option::unwrap_or_default)
    }

    /// Saves them under the next revision, which it returns.
    pub(super) fn revise(mut self, tx: &Tx) -> Result<i64> {
        self.revision += 1;
        tx.put("", &self).map(|()| self.revision)
    }
}

impl Store {
    /// It rises with every change, from any process. Fails once this one may no longer write.
    pub(crate) async fn revision(&self) -> Result<i64> {
        let settings = |tx: &Tx| Header::expect_writable(tx).and_then(|()| Settings::load(tx));
        Ok(self.read(settings).await?.revision)
    }

    pub(crate) async fn definitions(&self) -> Result<Definitions> {
        self.read(|tx: &Tx| {
            let connections = tx.under("").collect::<Result<_>>()?;
            Ok(Definitions { connections, applications: tx.under("").collect::<Result<_>>()? })
        })
        .await
    }

    pub(crate) async fn connection(&self, name: &str) -> Result<Option<ConnectionRow>> {
        let name = name.to_owned();
        self.read(move |tx: &Tx| tx.get(&name)).await
    }

    /// An application, and its connection as it was at the same instant.
    pub(crate) async fn application(
        &self,
        name: &str,
    ) -> Result<Option<(ApplicationRow, ConnectionRow)>> {
        let name = name.to_owned();
        self.read(move |tx: &Tx| {
            let Some(row) = tx.get::<ApplicationRow>(&name)? else { return Ok(None) };
            Ok(tx.get(&row.connection)?.map(|connection| (row, connection)))
        })
        .await
    }

    pub(crate) async fn save(&self, change: Change, fence: &Fence) -> Result<()> {
        self.write_under(fence, Survives::PowerLoss, move |tx: &Tx| {
            let revision = Settings::load(tx)?.revise(tx)?;
            for (name, row) in change.connections.iter().cloned() {
                match row {
                    Some(row) => tx.put(&name, &ConnectionRow { revision, ..row })?,
                    None => tx.remove::<ConnectionRow>(&name)?,
                }
            }
            let saved_at = Some(Timestamp::now());
            for (name, row) in change.applications.iter().cloned() {
                match row {
                    Some(row) => tx.put(&name, &ApplicationRow { revision, saved_at, ..row })?,
                    None => remove_application(tx, &name)?,
                }
            }
            change.swaps.iter().try_for_each(|(name, swap)| plugin::record(tx, name, swap))?;
            change.forgotten.iter().try_for_each(|job| forget_jobs(tx, &format!("{job} ")))?;
            change.deeds.iter().try_for_each(|deed| deed.record(tx))?;
            for name in &change.mended {
                health::outdate(
                    tx,
                    &format!("{name}{}", if name.contains('/') { " " } else { "/" }),
                )?;
            }
            change.unverified.iter().try_for_each(|job| verification::outdate(tx, job))?;
            change.recalled.iter().try_for_each(|job| set_aside::recall(tx, job).map(drop))?;
            change.heirs.iter().try_for_each(|heir| heir.inherit(tx))?;
            for (queue, failed) in &change.second_chances {
                let mut ledger = Ledger::of(tx, queue)?;
                ledger.second_chances.insert(failed.clone());
                ledger.save(tx)?;
            }
            Ok(())
        })
        .await
    }
}

fn remove_application(tx: &Tx, name: &str) -> Result<()> {
    forget_jobs(tx, &format!("{name}/"))?;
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
