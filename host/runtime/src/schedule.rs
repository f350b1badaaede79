//! All that happens by itself: timetables, keep-alives, deliveries, marks, verifications and sweeping.

mod collector;
mod courier;
mod keep_alive;
mod marker;
mod pace;
mod verifier;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use self::courier::Bell;
use self::pace::{Pace, persist};
use crate::application::Host;
use crate::config::{Application, JobName, Mark, Role, Timetable};
use crate::problem::Result;
use crate::store::{Definitions, Lease, Share};

/// How often the store is asked what other processes have changed.
const POLL: Duration = Duration::from_millis(400);
const SWEEP: Duration = Duration::from_secs(5);

/// How long work in flight gets to end after a shutdown. What is cut off is safe, as after a crash.
const GRACE: Duration = Duration::from_secs(20);

/// Something that repeats. A change in any part makes it another duty.
#[derive(Clone, PartialEq)]
enum Duty {
    Collect(JobName, Timetable),
    KeepAlive(String, Duration),
    Mark(JobName),
    Verify(JobName, Duration),
    Sweep,
}

struct Supervisor {
    host: Arc<Host>,
    tasks: TaskTracker,
    /// Asks every task to end after what it is doing, and makes it end now.
    stop: CancellationToken,
    abort: CancellationToken,
    /// The configuration's revision, once it has been acted on.
    revision: watch::Sender<i64>,
    /// Dropping the guard stops the duty.
    duties: HashMap<String, (Duty, DropGuard)>,
    /// Its ticket among those who serve, and the part of the duties that it has taken on.
    post: Option<Lease>,
    share: Option<Share>,
    /// Every delivery and webhook, sorted, as they are dealt out to the hosts.
    deliveries: Vec<JobName>,
    /// Each is rung with whether its delivery is in this host's share.
    couriers: HashMap<JobName, watch::Sender<bool>>,
    favour: Arc<Mutex<()>>,
}

pub(crate) async fn serve(host: Arc<Host>, shutdown: impl Future<Output = ()>) {
    let stop = CancellationToken::new();
    let abort = CancellationToken::new();
    let _abort = abort.clone().drop_guard();
    let tasks = TaskTracker::new();
    let revision = watch::Sender::new(-1);
    let mut supervisor = Supervisor {
        host,
        tasks,
        stop,
        abort,
        revision,
        duties: HashMap::new(),
        post: None,
        share: None,
        deliveries: Vec::new(),
        couriers: HashMap::new(),
        favour: Arc::default(),
    };

    tokio::select! {
        () = shutdown => {}
        () = supervisor.run() => {}
    }
    supervisor.stop.cancel();
    // Other hosts take each duty over as soon as its lease is free.
    if supervisor.host.store.is_shared() {
        supervisor.post = None;
    }
    supervisor.tasks.close();
    if timeout(GRACE, supervisor.tasks.wait()).await.is_err() {
        tracing::warn!(
            tasks = supervisor.tasks.len(),
            "work was still in flight at shutdown; it resumes at the next start"
        );
    }
}

impl Supervisor {
    async fn run(&mut self) {
        let mut changes = self.host.changes.subscribe();
        let mut poll = interval(POLL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut trouble = pace::Trouble::default();
        loop {
            tokio::select! {
                _ = poll.tick() => {
                    let host = self.host.clone();
                    let polled = host.metrics.surviving("supervisor", self.poll()).await;
                    trouble.note("store", polled.flatten().err().as_ref());
                }
                Ok(queue) = changes.recv() => {
                    if queue.role == Role::Delivery {
                        self.wake(queue.job);
                    }
                }
            }
        }
    }

    async fn poll(&mut self) -> Result<()> {
        let store = self.host.store.clone();
        let share = store.share(&mut self.post).await?;
        let revision = store.revision().await?;
        if (share, revision) != (self.share, *self.revision.borrow()) {
            self.host.edited();
            if share != self.share {
                store.set_served_quota(self.host.outbox.quota).await.ok();
            }
            let stored = store.definitions().await?;
            self.host.retain(&stored);
            let applications = readable(&stored);
            self.deliveries = deliveries(&applications);
            let all = duties(applications).into_iter().enumerate();
            let own = all.filter(|(number, _)| share.is_some_and(|share| share.has(*number)));
            self.take_on(own.map(|(_, duty)| duty).collect());
            self.share = share;
            self.revision.send_replace(revision);
        }
        // The host that stored a message may have left it, or be too busy for it.
        for queue in store.pending_queues().await? {
            if queue.role == Role::Delivery && self.is_own(&queue.job) {
                self.wake(queue.job);
            }
        }
        Ok(())
    }

    fn take_on(&mut self, mut wanted: HashMap<String, Duty>) {
        self.duties.retain(|key, (duty, _)| wanted.get(key) == Some(duty));
        wanted.retain(|key, _| !self.duties.contains_key(key));
        for (key, duty) in wanted {
            let stop = self.stop.child_token();
            let own = duty.clone();
            self.spawn(duty.kind(), &stop, move |host, pace| own.clone().run(host, pace));
            self.duties.insert(key, (duty, stop.drop_guard()));
        }
    }

    /// One that is no longer configured falls to a host too, which records why it cannot go on.
    fn is_own(&self, delivery: &JobName) -> bool {
        let number = self.deliveries.partition_point(|other| other < delivery);
        self.share.is_some_and(|share| share.has(number))
    }

    /// Each delivery has a task of its own, so one that is held up holds up none of this share.
    fn wake(&mut self, job: JobName) {
        let is_own = self.is_own(&job);
        if let Some(ringer) = self.couriers.get(&job) {
            ringer.send_replace(is_own);
            return;
        }
        let (ringer, rings) = watch::channel(is_own);
        let bell = Bell { rings, favour: self.favour.clone() };
        let name = job.clone();
        let run = move |host, pace| courier::run(host, name.clone(), bell.clone(), pace);
        self.spawn("delivery", &self.stop, run);
        self.couriers.insert(job, ringer);
    }

    fn spawn<F: Future<Output = Option<()>> + Send + 'static>(
        &self,
        kind: &'static str,
        stop: &CancellationToken,
        start: impl Fn(Arc<Host>, Pace) -> F + Send + Sync + 'static,
    ) {
        let host = self.host.clone();
        let pace = Pace::new(stop.clone(), self.revision.subscribe());
        let task = async move {
            persist(&host.metrics, kind, pace, |pace| start(host.clone(), pace)).await
        };
        self.tasks.spawn(self.abort.clone().run_until_cancelled_owned(task));
    }
}

impl Duty {
    fn kind(&self) -> &'static str {
        match self {
            Self::Collect(..) => "timetable",
            Self::KeepAlive(..) => "keep-alive",
            Self::Mark(_) => "marks",
            Self::Verify(..) => "verification",
            Self::Sweep => "retention",
        }
    }

    async fn run(self, host: Arc<Host>, pace: Pace) -> Option<()> {
        match self {
            Self::Collect(job, timetable) => collector::run(host, job, timetable, pace).await,
            Self::KeepAlive(name, every) => keep_alive::run(host, name, every, pace).await,
            Self::Mark(job) => marker::run(host, job, pace).await,
            Self::Verify(job, every) => verifier::run(host, job, every, pace).await,
            Self::Sweep => sweep(host, pace).await,
        }
    }
}

/// The applications that can run. The others are logged.
fn readable(stored: &Definitions) -> Vec<Application> {
    let mut applications = Vec::new();
    for (name, row) in &stored.applications {
        match Application::read(name, &row.definition) {
            Ok(application) => applications.push(application),
            Err(problem) => {
                tracing::error!(application = name, %problem, "the application cannot run");
            }
        }
    }
    applications
}

fn deliveries(applications: &[Application]) -> Vec<JobName> {
    let jobs = applications.iter().flat_map(|application| &application.jobs);
    let deliveries = jobs.filter(|job| job.role == Role::Delivery);
    let mut names = Vec::from_iter(deliveries.map(|job| job.name.clone()));
    names.sort();
    names
}

/// Every duty with its key, in the order that they are dealt out to the hosts.
fn duties(applications: Vec<Application>) -> BTreeMap<String, Duty> {
    let mut duties = BTreeMap::from([("sweep".to_owned(), Duty::Sweep)]);
    for application in applications {
        let name = &application.name;
        if let Some(every) = application.keep_alive {
            duties.insert(format!("keep-alive {name}"), Duty::KeepAlive(name.clone(), every));
        }
        for job in application.jobs.into_iter().filter(|job| job.enabled) {
            if let Some(every) = job.host.verify_every {
                duties
                    .insert(format!("verify {}", job.name), Duty::Verify(job.name.clone(), every));
            }
            if job.host.mark == Mark::Delivered {
                duties.insert(format!("mark {}", job.name), Duty::Mark(job.name.clone()));
            }
            if let Some(timetable) = job.routing.timetable {
                duties.insert(format!("collect {}", job.name), Duty::Collect(job.name, timetable));
            }
        }
    }
    duties
}

async fn sweep(host: Arc<Host>, pace: Pace) -> Option<()> {
    let mut trouble = pace::Trouble::default();
    loop {
        let swept = host
            .store
            .sweep(host.outbox.retention, host.outbox.retained, host.outbox.audit_retention)
            .await;
        trouble.note("sweep", swept.as_ref().err());
        pace.sleep(if swept == Ok(true) { Duration::from_millis(10) } else { SWEEP }).await?;
    }
}
