//! Sends a message to the jobs in an application's `notify` when a job becomes wrong or recovers.

mod damping;

use std::collections::{BTreeMap, HashSet};
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eclusa_core::message::Lines;
use eclusa_core::{Audience, JobName, Language, Problem, Result, problem};
use eclusa_engine::application::Host;
use eclusa_store::{Notices, Queue};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::timer::{FailureLog, Timer};

const INTERVAL: Duration = Duration::from_secs(2);

/// The pause after a check is at least this many times as long as the check, so that a site with
/// thousands of jobs does not keep its store busy.
const PAUSE_FACTOR: u32 = 10;

/// The most jobs that a text names.
const MAX_NAMED: usize = 10;

/// A chat has more readers than the role `operate` has, so a problem quotes no document.
const READERS: Audience = Audience { describe: |remedy| remedy.text.clone(), sees_values: false };

/// What the notifier needs from the layer above, which judges health.
pub struct Monitor {
    /// The language of the notifications.
    pub language: Language,
    /// Returns the health of each application that has a `notify`.
    pub observe: Box<dyn Fn() -> Observing + Send + Sync>,
}

type Observing = Pin<Box<dyn Future<Output = Result<Vec<Observed>>> + Send>>;

pub struct Observed {
    pub application: String,
    pub notify: Vec<JobName>,
    /// The health of the application itself.
    pub health: Reading,
    pub jobs: Vec<(Queue, JobName, Reading)>,
}

#[derive(Clone, Debug)]
pub enum Reading {
    Working,
    NotChecked,
    Wrong(Problem),
}

/// The jobs of one application that have the same news. One message tells of them all.
#[derive(Default)]
struct Group<'a> {
    jobs: Vec<String>,
    /// That of the first job. `None` for a recovery.
    problem: Option<&'a Problem>,
}

pub(crate) async fn run(host: Arc<Host>, monitor: Arc<Monitor>, timer: Timer) -> Option<()> {
    let mut failures = FailureLog::default();
    loop {
        let started = Instant::now();
        failures.note("notifications", check(&host, &monitor).await.err().as_ref());
        timer.sleep(INTERVAL.max(started.elapsed() * PAUSE_FACTOR)).await?;
    }
}

/// A failure in one application does not keep the others from being checked.
async fn check(host: &Host, monitor: &Monitor) -> Result<()> {
    let all = (monitor.observe)().await?;
    let mut problems = Vec::new();
    let mut routed = Vec::new();
    for observed in &all {
        match host.with_copies(&observed.notify).await {
            Ok(to) => routed.push((observed, Vec::from_iter(to.into_iter().map(|to| to.1)))),
            Err(problem) => problems.push(problem),
        }
    }
    let targets = HashSet::from_iter(routed.iter().flat_map(|(_, queues)| queues));
    for (observed, queues) in &routed {
        problems.extend(notify(host, observed, queues, &targets, monitor.language).await.err());
    }
    Problem::join(problems)
}

/// `targets` are the jobs that get any application's notifications. Their own health causes none.
async fn notify(
    host: &Host,
    Observed { application, health, jobs, .. }: &Observed,
    queues: &[Queue],
    targets: &HashSet<&Queue>,
    language: Language,
) -> Result<()> {
    // An application is wrong whenever one of its jobs is, which is no news of its own.
    let has_wrong_job = jobs.iter().any(|(.., reading)| matches!(reading, Reading::Wrong(_)));
    let own = (String::new(), None, if has_wrong_job { &Reading::NotChecked } else { health });
    let jobs = jobs.iter().filter(|(queue, ..)| !targets.contains(queue));
    let jobs = jobs.map(|(queue, name, reading)| (queue.to_string(), Some(name), reading));

    let former = host.store.status.notices(application).await?;
    let now = Timestamp::now();
    let mut notices = Notices::default();
    let mut groups = BTreeMap::<_, Group>::new();
    for (key, job, reading) in jobs.chain([own]) {
        let mut notice = former.0.get(&key).cloned().unwrap_or_default();
        if damping::is_due(&mut notice, reading, now) {
            let problem = if let Reading::Wrong(problem) = reading { Some(problem) } else { None };
            let group = groups.entry(problem.map(Problem::code)).or_default();
            group.problem = group.problem.or(problem);
            group.jobs.extend(job.map(ToString::to_string));
        }
        notices.0.extend((notice != Default::default()).then_some((key, notice)));
    }
    if notices == former {
        return Ok(());
    }
    let mut messages = Lines::default();
    for group in groups.values() {
        messages.push(&group.payload(application, language, now).to_string());
    }
    if host.store.status.notify(application, [former, notices], messages, queues.into()).await? {
        for group in groups.values() {
            tracing::info!(application, state = group.state(), jobs = group.jobs.len(), "notified");
            host.metrics.notified(application, group.state());
            queues.iter().for_each(|queue| host.announce(queue));
        }
    }
    Ok(())
}

impl Group<'_> {
    fn state(&self) -> &'static str {
        if self.problem.is_some() { "wrong" } else { "working" }
    }

    fn payload(&self, application: &str, language: Language, at: Timestamp) -> Value {
        let mut names = Vec::from_iter(self.jobs.iter().take(MAX_NAMED).map(String::as_str));
        names.extend((self.jobs.len() > MAX_NAMED).then_some("…"));
        let names = if names.is_empty() { application.to_owned() } else { names.join(", ") };
        let problem = READERS.apply(|| json!(language.localize(self.problem)));
        let text = match problem["message"].as_str() {
            Some(cause) => {
                let advice = problem["hint"].as_str().unwrap_or_default();
                let words =
                    problem!("notification-wrong", names = names, cause = cause, advice = advice);
                let hint = words.hint(language).unwrap_or_default();
                format!("{}\n{hint}", words.message(language)).trim_end().to_owned()
            }
            None => problem!("notification-working", names = names).message(language).to_owned(),
        };
        json!({
            "text": text,
            "state": self.state(),
            "application": application,
            "jobs": self.jobs,
            "code": problem["code"],
            "at": at,
        })
    }
}
