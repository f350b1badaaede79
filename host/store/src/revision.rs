//! The revisions of an application: its settings and its plugins' versions, as each change left them.
//!
//! A revision is immutable. It holds no secret and no `enabled`, so a change of those makes none.

use std::collections::{BTreeMap, HashMap};

use eclusa_config::{Application, Job, Section};
use eclusa_core::{JobId, JobName, Result, Role, problem};
use jiff::Timestamp;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::records::{Record, Tx, Walk};
use crate::{ApplicationRow, DefinitionStore, JobIds, KeptKeys, identity};
use eclusa_keyspace::{Order, prefixed};

/// The most revisions of an application, apart from the older ones that a probation compares with.
const KEPT: u64 = 50;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RevisionRow {
    pub number: u64,
    pub at: Timestamp,
    pub who: String,
    /// The application's name at the time.
    pub application: String,
    pub definition: Value,
    pub versions: BTreeMap<String, Version>,
    pub ids: JobIds,
    /// By [`route_key`](Self::route_key), the id of each job that a job [names](Job::referenced). Those
    /// jobs may have been renamed since.
    pub routes: BTreeMap<String, Vec<JobId>>,
    pub kept_keys: KeptKeys,
    /// The earlier revision that a rollback has brought back.
    pub restores: Option<u64>,
    /// The revision that a rollback goes to. After a rollback it is the one before the restored
    /// one, so that a second rollback does not undo the first.
    pub parent: Option<u64>,
}

impl Record for RevisionRow {
    const KIND: &str = "revision";
}

/// Who makes a revision, and why.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub(crate) who: &'a str,
    pub(crate) restores: Option<Restores>,
}

/// The revision that a change goes back to.
#[derive(Clone, Copy, Debug)]
pub enum Restores {
    Whole(u64),
    /// Only one plugin goes back, which restores the revision if nothing else has changed since.
    Plugin(u64),
}

impl RevisionRow {
    /// The key in [`routes`](Self::routes) of the application's `notify`. No job can have this name.
    pub const NOTIFY: &str = "(notify)";

    /// A collector and a delivery can have the same name.
    pub fn route_key(job: &Job) -> String {
        match job.role {
            Role::Collector => job.name.job.clone(),
            role => format!("{} {}", role.as_str(), job.name.job),
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        self.versions == other.versions
            && self.routes == other.routes
            && self.settings() == other.settings()
    }

    /// Each value as text, by its path. The order of keys matters only within a value, as in a sort.
    fn settings(&self) -> BTreeMap<Vec<&str>, String> {
        let mut settings = BTreeMap::new();
        let is_setting = |(key, _): &(&str, _)| !["versions", "notify"].contains(key);
        for (key, value) in entries(&self.definition).filter(is_setting) {
            if !Section::ALL.iter().any(|section| section.key() == key) {
                settings.insert(vec![key], value.to_string());
                continue;
            }
            for (job, keys) in entries(value) {
                let keys = entries(keys).filter(|(name, _)| *name != "deliver_to");
                settings
                    .extend(keys.map(|(name, value)| (vec![key, job, name], value.to_string())));
            }
        }
        settings
    }
}

impl DefinitionStore {
    /// Newest first.
    pub async fn revisions(&self, application: &str) -> Result<Vec<RevisionRow>> {
        let keys = prefixed(&prefix(application));
        self.read(move |tx| tx.walk(keys.clone(), Order::Descending).records().collect()).await
    }

    /// Fails with `not_found` if there is no such revision, or it is no longer kept.
    pub async fn find_revision(&self, application: &str, number: u64) -> Result<RevisionRow> {
        let found = self.fetch(key(application, number)).await?;
        found.ok_or_else(|| {
            problem!("not_found-revision", application = application, number = number)
        })
    }
}

/// Makes a revision of a row that is being saved, unless it equals the latest. Gives the row, and
/// each pin that has moved, its number.
pub(crate) fn make(tx: &Tx, name: &str, row: &mut ApplicationRow, origin: Origin) -> Result<()> {
    let latest = tx.get::<RevisionRow>(&key(name, row.number))?;
    let mut new = RevisionRow {
        number: row.number + 1,
        at: Timestamp::now(),
        who: origin.who.to_owned(),
        application: name.to_owned(),
        definition: without_enabled(row.definition.clone()),
        versions: row.versions(),
        ids: row.ids.clone(),
        routes: routes(tx, name, row)?,
        kept_keys: row.kept_keys.clone(),
        restores: None,
        parent: latest.as_ref().map(|latest| latest.number),
    };
    if latest.as_ref().is_some_and(|latest| latest.is_same(&new)) {
        return Ok(());
    }
    if let Some(restores @ (Restores::Whole(number) | Restores::Plugin(number))) = origin.restores
        && let Some(restored) = tx.get::<RevisionRow>(&key(name, number))?
        && (matches!(restores, Restores::Whole(_)) || restored.is_same(&new))
    {
        new.restores = Some(number);
        new.parent = restored.parent;
    }
    row.number = new.number;
    for pin in row.pins.values_mut().filter(|pin| pin.previous.is_some()) {
        pin.swapped_in.get_or_insert(new.number);
    }
    tx.insert(&key(name, new.number), &new)?;
    prune(tx, name, row)
}

fn routes(tx: &Tx, name: &str, row: &ApplicationRow) -> Result<BTreeMap<String, Vec<JobId>>> {
    let mut foreign = HashMap::<JobName, Option<JobId>>::new();
    let mut id_of = |route: &JobName| -> Result<_> {
        if route.application == name {
            return Ok(row.ids.get(Role::Delivery, &route.job).cloned());
        }
        if !foreign.contains_key(route) {
            let mut queues = identity::named(tx, &route.to_string())?.into_iter();
            let found = queues.find(|queue| queue.role == Role::Delivery);
            foreign.insert(route.clone(), found.map(|queue| queue.id));
        }
        Ok(foreign[route].clone())
    };
    let mut routes = BTreeMap::new();
    let Ok(Application { jobs, notify, .. }) = Application::read(name, &row.definition) else {
        return Ok(routes);
    };
    let ids = notify.iter().filter_map(|target| id_of(target).transpose());
    let ids = ids.collect::<Result<Vec<_>>>()?;
    routes.extend((!ids.is_empty()).then_some((RevisionRow::NOTIFY.into(), ids)));
    for job in jobs {
        let ids = job.referenced().filter_map(|(_, route)| id_of(route).transpose());
        let ids = ids.collect::<Result<Vec<_>>>()?;
        routes.extend((!ids.is_empty()).then_some((RevisionRow::route_key(&job), ids)));
    }
    Ok(routes)
}

fn prune(tx: &Tx, name: &str, row: &ApplicationRow) -> Result<()> {
    let swaps = row.pins.values().filter_map(|pin| pin.swapped_in);
    let mut needed = Vec::from_iter(swaps.flat_map(|number| [number - 1, number]));
    needed.extend(row.probations.values().map(|probation| probation.baseline));
    let old = prefix(name)..key(name, (row.number + 1).saturating_sub(KEPT));
    let is_unneeded = |found: &Result<(_, RevisionRow)>| {
        !found.as_ref().is_ok_and(|(_, revision)| needed.contains(&revision.number))
    };
    tx.remove_each(tx.walk(old, Order::Ascending).filter(is_unneeded)).map(drop)
}

pub(crate) fn rename(tx: &Tx, from: &str, to: &str) -> Result<()> {
    for revision in tx.all::<RevisionRow>(&prefix(from))? {
        tx.rename::<RevisionRow>(&key(from, revision.number), &key(to, revision.number))?;
    }
    Ok(())
}

pub(crate) fn forget(tx: &Tx, application: &str) -> Result<()> {
    tx.remove_under::<RevisionRow>(&prefix(application))
}

fn without_enabled(mut definition: Value) -> Value {
    let remove = |keys: &mut Value| keys.as_object_mut()?.shift_remove("enabled");
    remove(&mut definition);
    for section in Section::ALL {
        let jobs = definition.get_mut(section.key()).and_then(Value::as_object_mut);
        jobs.into_iter().flatten().for_each(|(_, keys)| drop(remove(keys)));
    }
    definition
}

fn entries(table: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let entries = table.as_object().into_iter().flatten();
    entries.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.as_str(), value))
}

fn prefix(application: &str) -> String {
    format!("{application} ")
}

fn key(application: &str, number: u64) -> String {
    format!("{application} {number:019}")
}
