//! Each job's name, and whether it may work. Every other record names a job only by its id.
//!
//! A pause or a removal changes the identity in the same transaction, and each commit and claim
//! checks the identity in its own. So no commit follows either.
//!
//! A deleted job keeps its identity while it has messages. If its name is used again, it gets the
//! name `application/job~N` or `application~N/job`, which no token's scope can hold.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use eclusa_config::Application;
use eclusa_core::{JobId, JobName, Problem, Result, Role, problem};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, serde_as};

use crate::form::AsQueue;
use crate::ledger::{Ledger, Sums};
use crate::records::{Record, Tx, Walk};
use crate::{
    ApplicationRow, DefinitionStore, Queue, checkpoint, health, job_prefix, marks, millis, now,
    rate, set_aside, token, verification,
};
use eclusa_keyspace::Order;

/// The list of the deleted jobs, by the time of deletion.
const DELETED: &str = "deleted";

#[serde_as]
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Identity {
    #[serde_as(as = "AsQueue")]
    queue: Queue,
    #[serde_as(as = "DisplayFromStr")]
    name: JobName,
    state: State,
    /// Since when the job has been active with a `host.expect_every`. No earlier silence counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expects_since: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    /// Work that was loaded before this revision of the store may not go on.
    Active {
        since: i64,
    },
    Paused,
    /// The application was saved without the job, which goes on if it comes back.
    LeftOut,
    Deleted {
        at: i64,
    },
}

impl Record for Identity {
    const KIND: &str = "job";

    fn lists(&self) -> Vec<(String, i64)> {
        let mut lists = vec![(in_list(&self.name.application), 0), (named_list(&self.name), 0)];
        if let State::Deleted { at } = self.state {
            lists.push((DELETED.into(), at));
        }
        lists
    }
}

impl Identity {
    fn of(tx: &Tx, queue: &Queue) -> Result<Option<Self>> {
        tx.get(&queue.to_string())
    }

    fn all_in(tx: &Tx, application: &str) -> Result<Vec<Self>> {
        tx.list(&in_list(application), Order::Ascending).records().collect()
    }

    fn is_deleted(&self) -> bool {
        matches!(self.state, State::Deleted { .. })
    }

    fn save(&self, tx: &Tx) -> Result<()> {
        tx.put(&self.queue.to_string(), self)
    }

    /// Removes all of the job's state but its messages.
    fn delete(&mut self, tx: &Tx) -> Result<()> {
        self.state = State::Deleted { at: now() };
        let Queue { role, id } = &self.queue;
        rate::forget(tx, &self.queue)?;
        health::forget(tx, &self.queue)?;
        crate::step_state::forget(tx, &self.queue, None)?;
        if *role == Role::Collector {
            checkpoint::forget(tx, id)?;
            marks::forget(tx, id)?;
            set_aside::forget(tx, &job_prefix(id))?;
            verification::forget(tx, id)?;
        } else {
            crate::mirror::forget(tx, id)?;
        }
        self.save(tx)
    }
}

/// A job, with the revision of the store at which it was loaded.
#[derive(Clone, Debug)]
pub struct JobRevision {
    pub queue: Queue,
    pub name: JobName,
    pub revision: i64,
}

impl JobRevision {
    /// Fails with `job_disabled` if the job has been paused, removed or restarted since this
    /// revision, even if it has come back.
    pub(crate) fn expect_active(&self, tx: &Tx) -> Result<()> {
        self.active(tx).map(drop)
    }

    /// Makes the transaction conflict with a pause or a removal that it cannot see yet.
    pub(crate) fn force_conflict(&self, tx: &Tx) -> Result<()> {
        self.active(tx)?.save(tx)
    }

    fn active(&self, tx: &Tx) -> Result<Identity> {
        let is_unbroken = |identity: &Identity| matches!(identity.state, State::Active { since } if since <= self.revision);
        let found = Identity::of(tx, &self.queue)?.filter(is_unbroken);
        found.ok_or_else(|| problem!("job_disabled-meanwhile", job = self.name))
    }
}

impl DefinitionStore {
    /// Since when a job has been expecting messages, if it is.
    pub async fn expects_since(&self, queue: &Queue) -> Result<Option<Timestamp>> {
        let identity = self.fetch::<Identity>(queue.to_string()).await?;
        Ok(identity.and_then(|identity| identity.expects_since))
    }

    /// Fails with `job_disabled` if the job has been paused, removed or restarted since its revision.
    pub async fn expect_active(&self, job: JobRevision) -> Result<()> {
        self.read(move |tx| job.expect_active(tx)).await
    }
}

pub(crate) fn is_deleted(tx: &Tx, queue: &Queue) -> Result<bool> {
    Ok(Identity::of(tx, queue)?.is_some_and(|identity| identity.is_deleted()))
}

/// The name that a job has now.
pub(crate) fn name(tx: &Tx, queue: &Queue) -> Result<JobName> {
    Ok(Identity::of(tx, queue)?.map_or_else(|| queue.id.first_name(), |identity| identity.name))
}

/// Why a removed job's messages wait. `None` for a job that is saved.
pub(crate) fn removal(tx: &Tx, queue: &Queue) -> Result<Option<Problem>> {
    let is_removed =
        |identity: &Identity| identity.is_deleted() || identity.state == State::LeftOut;
    let removed = Identity::of(tx, queue)?.filter(is_removed);
    Ok(removed.map(|identity| problem!("messages_stranded-one", job = identity.name)))
}

/// The queues of the jobs that have this name: a collector, a delivery, both or neither.
pub(crate) fn named(tx: &Tx, name: &str) -> Result<Vec<Queue>> {
    let identities = tx.list::<Identity>(&named_list(name), Order::Ascending).records();
    let mut queues = identities.map(|found| Ok(found?.queue)).collect::<Result<Vec<_>>>()?;
    // A store that waits for its upgrade has no identities, and its ids are names.
    if queues.is_empty() {
        for role in [Role::Collector, Role::Delivery] {
            let queue = Queue { role, id: name.to_owned().into() };
            queues.extend(Identity::of(tx, &queue)?.is_none().then_some(queue));
        }
    }
    Ok(queues)
}

/// Makes the identities agree with an application that is being saved. A job whose id the row no
/// longer has is deleted.
pub(crate) fn update(tx: &Tx, name: &str, row: &ApplicationRow) -> Result<()> {
    let (mut deleted, known): (Vec<_>, Vec<_>) =
        Identity::all_in(tx, name)?.into_iter().partition(Identity::is_deleted);
    let mut known: HashMap<_, _> = known.into_iter().map(|job| (job.queue.clone(), job)).collect();
    // An application that cannot be read has no job that can run.
    let read = Application::read(name, &row.definition);
    let (jobs, notify) = read.map(|read| (read.jobs, read.notify)).unwrap_or_default();
    let jobs: HashMap<_, _> =
        jobs.into_iter().map(|job| (row.queue(job.role, &job.name), job)).collect();
    if notify.is_empty() {
        crate::notice::forget(tx, name)?;
    }

    let mut successors = BTreeMap::<String, BTreeSet<String>>::new();
    let mut taken = HashSet::new();
    for (queue, name) in row.queues(name) {
        let former = known.remove(&queue);
        let job = jobs.get(&queue);
        let state = match (job.map(|job| job.enabled), former.as_ref().map(|former| former.state)) {
            (Some(true), Some(active @ State::Active { .. })) => active,
            (Some(true), _) => State::Active { since: row.revision },
            (Some(false), _) => State::Paused,
            (None, _) => State::LeftOut,
        };
        if let Some(former) = &former {
            successors.entry(former.name.to_string()).or_default().insert(name.to_string());
        }
        if former.as_ref().is_none_or(|former| former.name != name) {
            taken.insert(name.clone());
        }
        let expects = job.is_some_and(|job| job.enabled && job.host.expectation.is_some());
        let since = former.as_ref().and_then(|former| former.expects_since);
        let expects_since = expects.then(|| since.unwrap_or_else(Timestamp::now));
        let identity = Identity { queue, name, state, expects_since };
        if former.as_ref() != Some(&identity) {
            identity.save(tx)?;
        }
    }
    for mut identity in known.into_values() {
        // A scope's entry ends even if a job of the other role shares the name.
        successors.insert(identity.name.to_string(), BTreeSet::new());
        identity.delete(tx)?;
        deleted.push(identity);
    }
    for mut identity in deleted.into_iter().filter(|identity| taken.contains(&identity.name)) {
        identity.name.job = format!("{}~{}", identity.name.job, row.revision);
        identity.save(tx)?;
    }
    successors.retain(|former, names| names.len() != 1 || !names.contains(former));
    token::follow_jobs(tx, &successors)
}

/// Stops the work that a job has begun before this revision. The job stays active.
pub(crate) fn restart(tx: &Tx, queue: &Queue, revision: i64) -> Result<()> {
    match Identity::of(tx, queue)? {
        Some(active @ Identity { state: State::Active { .. }, .. }) => {
            Identity { state: State::Active { since: revision }, ..active }.save(tx)
        }
        _ => Ok(()),
    }
}

/// Deletes every job of an application.
pub(crate) fn delete_all(tx: &Tx, application: &str) -> Result<()> {
    let all = Identity::all_in(tx, application)?.into_iter();
    all.filter(|identity| !identity.is_deleted()).try_for_each(|mut identity| identity.delete(tx))
}

/// Gives the jobs of an application, the deleted ones too, another application's name.
pub(crate) fn move_all(tx: &Tx, from: &str, to: &str) -> Result<()> {
    Identity::all_in(tx, from)?.into_iter().try_for_each(|mut identity| {
        identity.name.application = to.to_owned();
        identity.save(tx)
    })
}

/// The jobs that have state in a store of format 1 or 2, where a job's id is its name.
pub(crate) fn with_state(tx: &Tx) -> Result<HashSet<Queue>> {
    let collectors = [checkpoint::jobs(tx)?, health::jobs(tx)?].into_iter().flatten();
    let queues = tx.all::<Ledger>("")?.into_iter().map(|ledger| ledger.queue);
    Ok(collectors.map(|id: JobId| Queue::collector(&id)).chain(queues).collect())
}

/// Records that such a job was deleted, with its application.
pub(crate) fn adopt_deleted(tx: &Tx, queue: Queue) -> Result<()> {
    let name = queue.id.first_name();
    token::follow_application(tx, &name.application, None)?;
    Identity { name, queue, state: State::Paused, expects_since: None }.delete(tx)
}

/// Removes the ledgers of deleted jobs that have no message left. Their identities go after
/// `retention`, since the messages of other jobs name their collectors until then.
pub(crate) fn sweep(tx: &Tx, ledgers: &[Ledger], retention: Duration) -> Result<()> {
    let sums: HashMap<_, _> = ledgers.iter().map(|ledger| (&ledger.queue, ledger.sums)).collect();
    for found in tx.list::<Identity>(DELETED, Order::Ascending) {
        let (key, Identity { queue, state, .. }) = found?;
        match (sums.get(&queue), state) {
            (Some(sums), _) if *sums == Sums::default() => tx.remove::<Ledger>(&key)?,
            (None, State::Deleted { at }) if at < now() - millis(retention) => {
                tx.remove::<Identity>(&key)?
            }
            _ => {}
        }
    }
    Ok(())
}

fn in_list(application: &str) -> String {
    format!("in {application}")
}

fn named_list(name: impl std::fmt::Display) -> String {
    format!("named {name}")
}
