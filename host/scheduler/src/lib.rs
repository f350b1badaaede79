//! The scheduler: runs collectors, deliveries, keep-alives, marks, verifications, notifications,
//! the heartbeat and retention.
//!
//! Tasks are shared among the serving hosts, and reassigned when the hosts or the configuration
//! change. A task that panics is restarted, and a task that is aborted is as safe as after a crash.
//! Only the supervisor polls the store for work, once for all jobs. A job's task at rest waits for its
//! timer or for the supervisor, and touches no file. Its work is boxed, so that it then holds little memory.
//!
//! This crate decides only when and where work runs. It may not use `runtime` or any higher layer.

mod admission;
mod collector;
mod heartbeat;
mod keep_alive;
mod marker;
mod notifier;
mod timer;
mod verifier;
mod worker;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::iter::zip;
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use eclusa_config::{Application, Mark, Schedule};
use eclusa_core::{JobId, JobName, Result, Role};
use eclusa_engine::application::Host;
use eclusa_engine::collect;
use eclusa_store::{Definitions, JobIds, Lease, Share};
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::admission::Admission;
pub use self::heartbeat::HEARTBEAT_DELAY;
use self::marker::Owing;
pub use self::notifier::{Monitor, Observed, Reading};
use self::timer::{FailureLog, Timer, restart_on_panic};
use self::worker::Wakeup;

/// How often the store is polled for changes by other processes.
const POLL: Duration = Duration::from_millis(400);
const SWEEP: Duration = Duration::from_secs(5);
const IDLE_RUNS: Duration = Duration::from_secs(1);

/// How long running work gets to end at shutdown. Aborting it later is as safe as a crash.
const GRACE: Duration = Duration::from_secs(20);

/// A repeating task. If any field changes, the task is stopped and a new one is started.
/// A variant's name is its label in the metrics.
#[derive(Clone, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
enum Task {
    Timetable(JobId, JobName, Schedule),
    KeepAlive(String, Duration),
    Marks(JobId, JobName),
    Verification(JobId, JobName, Duration),
    Notifications,
    Heartbeat,
    Retention,
}

struct Supervisor {
    host: Arc<Host>,
    monitor: Arc<Monitor>,
    /// Dropping the set ends the tasks at once, while `stop` lets each finish its current work.
    tasks: JoinSet<Option<()>>,
    stop: CancellationToken,
    /// The configuration's revision, once it has been acted on.
    revision: watch::Sender<i64>,
    /// The running tasks, by key. Dropping the guard stops the task.
    assigned: HashMap<String, (Task, DropGuard)>,
    /// This host's membership among the serving hosts, and its share of the tasks.
    membership: Option<Lease>,
    share: Option<Share>,
    /// The name of every delivery and webhook, and whether it is in this host's share.
    deliveries: HashMap<JobId, (JobName, bool)>,
    /// Each worker is woken with whether its delivery is in this host's share. Dropping the guard
    /// stops the worker.
    workers: HashMap<JobName, (watch::Sender<bool>, DropGuard)>,
    steal_lock: Arc<Mutex<()>>,
    admission: Admission,
    /// The collectors that owed marks at the last poll.
    owing: watch::Sender<HashSet<JobId>>,
}

pub async fn serve(host: Arc<Host>, monitor: Monitor, shutdown: impl Future<Output = ()>) {
    let mut supervisor = Supervisor {
        host,
        monitor: monitor.into(),
        tasks: JoinSet::new(),
        stop: CancellationToken::new(),
        revision: watch::Sender::new(-1),
        assigned: HashMap::new(),
        membership: None,
        share: None,
        deliveries: HashMap::new(),
        workers: HashMap::new(),
        steal_lock: Arc::default(),
        admission: Admission::new(),
        owing: watch::Sender::default(),
    };

    tokio::select! {
        () = shutdown => {}
        () = supervisor.run() => {}
    }
    supervisor.stop.cancel();
    // Other hosts take over each task as soon as its lease is free.
    if supervisor.host.store.is_shared() {
        supervisor.membership = None;
    }
    let ended = async { while supervisor.tasks.join_next().await.is_some() {} };
    if timeout(GRACE, ended).await.is_err() {
        tracing::warn!(
            tasks = supervisor.tasks.len(),
            "work was still in flight at shutdown; it resumes at the next start"
        );
    }
    timeout(POLL, collect::save_idle_runs(&supervisor.host)).await.ok();
}

impl Supervisor {
    async fn run(&mut self) {
        self.spawn("idle-runs", &self.stop.clone(), save_idle_runs);
        let mut changes = self.host.changes.subscribe();
        let mut poll = interval(POLL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut failures = FailureLog::default();
        loop {
            tokio::select! {
                _ = poll.tick() => {
                    let host = self.host.clone();
                    let polled = host.metrics.catch_panic("supervisor", self.poll()).await;
                    failures.note("store", polled.flatten().err().as_ref());
                }
                Ok(queue) = changes.recv() => {
                    // A delivery that is not known yet was saved since the last poll.
                    if queue.role == Role::Delivery && !self.wake(&queue.id) {
                        poll.reset_immediately();
                    }
                }
            }
        }
    }

    async fn poll(&mut self) -> Result<()> {
        let store = self.host.store.clone();
        let share = store.leases.share(&mut self.membership).await?;
        let revision = store.definitions.revision().await?;
        if share != self.share || revision != *self.revision.borrow() {
            self.host.invalidate_snapshots();
            if share != self.share {
                store.outbox.set_served_quota(self.host.outbox.quota).await.ok();
            }
            let stored = store.definitions.load().await?;
            self.share = share;
            self.reassign(&stored);
            self.revision.send_replace(revision);
        }
        while self.tasks.try_join_next().is_some() {}
        if self.assigned.values().any(|(task, _)| matches!(task, Task::Marks(..))) {
            let owing = store.checkpoints.owing().await?;
            if !(owing.is_empty() && self.owing.borrow().is_empty()) {
                self.owing.send_replace(owing);
            }
        }
        let pending = store.outbox.pending_queues().await?;
        // The host that stored a message may have stopped, or be too busy to deliver it.
        for queue in pending {
            if queue.role == Role::Delivery
                && matches!(self.deliveries.get(&queue.id), Some((_, true)))
            {
                self.wake(&queue.id);
            }
        }
        Ok(())
    }

    /// Pairs each item with whether it is in this host's share.
    fn assign<T>(&self, items: Vec<(String, T)>) -> impl Iterator<Item = ((String, T), bool)> {
        let names = Vec::from_iter(items.iter().map(|(name, _)| name.clone()));
        zip(items, self.share.as_ref().map(|share| share.assign(&names)).unwrap_or_default())
    }

    /// Stops the tasks that have changed or left this host's share, and starts the new ones.
    fn reassign(&mut self, stored: &Definitions) {
        self.host.retain(stored);
        let applications = readable(stored);
        let deliveries = self.assign(deliveries(&applications));
        self.deliveries =
            deliveries.map(|((_, (id, name)), is_assigned)| (id, (name, is_assigned))).collect();
        let names = HashSet::<_>::from_iter(self.deliveries.values().map(|(name, _)| name));
        self.workers.retain(|name, _| names.contains(name));

        // Each kind is balanced separately, since a collector is far more work than a sweep.
        let all = Vec::from_iter(repeating_tasks(applications));
        let kinds = all.chunk_by(|(_, a), (_, b)| discriminant(a) == discriminant(b));
        let mut wanted: HashMap<_, _> = (kinds.flat_map(|tasks| self.assign(tasks.to_vec())))
            .filter_map(|(task, is_assigned)| is_assigned.then_some(task))
            .collect();
        self.assigned.retain(|key, (task, _)| wanted.get(key) == Some(task));
        wanted.retain(|key, _| !self.assigned.contains_key(key));
        for (key, task) in wanted {
            let stop = self.stop.child_token();
            let (to_run, owing) = (task.clone(), self.owing.subscribe());
            let (monitor, admission) = (self.monitor.clone(), self.admission.clone());
            self.spawn((&task).into(), &stop, move |host, timer| {
                to_run.clone().run(host, monitor.clone(), admission.clone(), owing.clone(), timer)
            });
            self.assigned.insert(key, (task, stop.drop_guard()));
        }
    }

    /// Wakes or starts a delivery's worker. Each has its own task, so a stall blocks no other.
    /// Returns false if there is no such delivery.
    fn wake(&mut self, id: &JobId) -> bool {
        let Some((job, is_assigned)) = self.deliveries.get(id).cloned() else { return false };
        if let Some((sender, _)) = self.workers.get(&job) {
            sender.send_replace(is_assigned);
            return true;
        }
        let (sender, receiver) = watch::channel(is_assigned);
        let wakeup = Wakeup { receiver, steal_lock: self.steal_lock.clone() };
        let name = job.clone();
        let run = move |host, timer| worker::run(host, name.clone(), wakeup.clone(), timer);
        let stop = self.stop.child_token();
        self.spawn("delivery", &stop, run);
        self.workers.insert(job, (sender, stop.drop_guard()));
        true
    }

    fn spawn<F: Future<Output = Option<()>> + Send + 'static>(
        &mut self,
        kind: &'static str,
        stop: &CancellationToken,
        start: impl Fn(Arc<Host>, Timer) -> F + Send + Sync + 'static,
    ) {
        let host = self.host.clone();
        let timer = Timer::new(stop.clone(), self.revision.subscribe());
        self.tasks.spawn(async move {
            restart_on_panic(&host.metrics, kind, timer, |timer| start(host.clone(), timer)).await
        });
    }
}

impl Task {
    async fn run(
        self,
        host: Arc<Host>,
        monitor: Arc<Monitor>,
        admission: Admission,
        owing: Owing,
        timer: Timer,
    ) -> Option<()> {
        match self {
            Self::Timetable(id, job, schedule) => {
                collector::run(host, id, job, schedule, admission, timer).await
            }
            Self::KeepAlive(name, every) => keep_alive::run(host, name, every, timer).await,
            Self::Marks(id, job) => marker::run(host, id, job, owing, timer).await,
            Self::Verification(id, job, every) => verifier::run(host, id, job, every, timer).await,
            Self::Notifications => notifier::run(host, monitor, timer).await,
            Self::Heartbeat => heartbeat::run(host, timer).await,
            Self::Retention => sweep(host, timer).await,
        }
    }
}

/// The applications that can run. The others are logged.
fn readable(stored: &Definitions) -> Vec<(Application, &JobIds)> {
    let mut applications = Vec::new();
    for (name, row) in &stored.applications {
        match Application::read(name, &row.definition) {
            Ok(application) => applications.push((application, &row.ids)),
            Err(problem) => {
                tracing::error!(application = name, %problem, "the application cannot run");
            }
        }
    }
    applications
}

fn deliveries(applications: &[(Application, &JobIds)]) -> Vec<(String, (JobId, JobName))> {
    let mut deliveries = Vec::new();
    for (application, ids) in applications {
        for job in application.jobs.iter().filter(|job| job.role == Role::Delivery) {
            let id = ids.queue(job.role, &job.name).id;
            deliveries.push((job.name.to_string(), (id, job.name.clone())));
        }
    }
    deliveries.sort();
    deliveries
}

/// Every task with its key, in the order in which tasks are assigned to the hosts.
fn repeating_tasks(applications: Vec<(Application, &JobIds)>) -> BTreeMap<String, Task> {
    let always = [("heartbeat", Task::Heartbeat), ("sweep", Task::Retention)];
    let mut assigned = BTreeMap::from(always.map(|(key, task)| (key.to_owned(), task)));
    for (application, ids) in applications {
        let name = &application.name;
        if !application.notify.is_empty() {
            assigned.insert("notify".into(), Task::Notifications);
        }
        if let Some(every) = application.keep_alive {
            assigned.insert(format!("keep-alive {name}"), Task::KeepAlive(name.clone(), every));
        }
        for job in application.jobs.into_iter().filter(|job| job.enabled) {
            let id = ids.queue(job.role, &job.name).id;
            let name = job.name;
            if let Some(every) = job.host.verify_every {
                assigned.insert(
                    format!("verify {name}"),
                    Task::Verification(id.clone(), name.clone(), every),
                );
            }
            if job.host.mark == Mark::Delivered {
                assigned.insert(format!("mark {name}"), Task::Marks(id.clone(), name.clone()));
            }
            if let Some(schedule) = job.routing.schedule {
                assigned.insert(format!("collect {name}"), Task::Timetable(id, name, schedule));
            }
        }
    }
    assigned
}

/// Every host has this task. A failure loses only some times that a status would have shown.
async fn save_idle_runs(host: Arc<Host>, timer: Timer) -> Option<()> {
    loop {
        timer.sleep(IDLE_RUNS).await?;
        collect::save_idle_runs(&host).await.ok();
    }
}

async fn sweep(host: Arc<Host>, timer: Timer) -> Option<()> {
    let (outbox, limits) = (&host.store.outbox, &host.outbox);
    let mut failures = FailureLog::default();
    loop {
        let swept = outbox.sweep(limits.retention, limits.retained, limits.audit_retention).await;
        failures.note("sweep", swept.as_ref().err());
        timer.sleep(if swept == Ok(true) { Duration::from_millis(10) } else { SWEEP }).await?;
    }
}
