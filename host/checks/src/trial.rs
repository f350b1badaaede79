//! Runs the version in use and a candidate side by side on real traffic, and writes nothing.

mod collector;
mod fields;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use eclusa_config as config;
use eclusa_core::message::MessageId;
use eclusa_core::{JobName, Problem, Result, Role, problem};
use eclusa_engine::application::{Application, Host, Job, MainStep, refusal};
use eclusa_engine::deliver::{MessagePlan, plan_each};
use eclusa_engine::destination::Sink;
use eclusa_sandbox::Usage;
use eclusa_store::{MessageFilter, MessageScan, Page};
pub use fields::FieldChange;
use jiff::Timestamp;
use semver::Version;
use serde::Serialize;
use serde_json::Value;

const MAX_EXAMPLES: usize = 10;

/// How many of each delivery's latest messages are tried by default.
const LAST: u64 = 1000;

/// How a candidate compares with the version in use.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Trial {
    /// The plugin's name.
    pub plugin: String,
    /// The messages that both versions were given, or that a collector produced.
    pub compared: u64,
    /// The messages on which the versions differ.
    pub different: u64,
    /// The messages that the candidate rejects or crashes on, and the version in use does not.
    pub failed: u64,
    /// The first messages that differ, up to ten for each job.
    pub examples: Vec<Divergence>,
    /// The time and memory that the version in use needed.
    pub current: Cost,
    /// The time and memory that the candidate needed.
    pub candidate: Cost,
    /// What could not be compared.
    pub warnings: Vec<Problem>,
}

/// The time and memory that one version needed in a [`Trial`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Cost {
    /// The version.
    pub version: String,
    /// The time that it ran, without waits, in milliseconds.
    pub ms: f64,
    /// The most bytes of memory in one call.
    pub memory: u64,
}

/// A message on which the two versions differ.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Divergence {
    /// `application/job`.
    pub job: String,
    /// The message in the outbox, for a delivery.
    pub id: Option<MessageId>,
    /// The fields that differ, up to twenty.
    pub fields: Vec<FieldChange>,
    /// Why the candidate fails on it, if it does.
    pub problem: Option<Problem>,
    /// Why the version in use fails on it, if it does.
    pub current_problem: Option<Problem>,
}

/// Which of each delivery's messages to try.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub last: Option<u64>,
    pub since: Option<Timestamp>,
}

#[derive(Default)]
struct Pair<T> {
    current: T,
    candidate: T,
}

#[derive(Clone, Default)]
struct Output {
    value: Option<Value>,
    problems: Vec<Problem>,
}

struct Comparison<'a> {
    host: &'a Host,
    application: &'a Application,
    plugin: &'a str,
    version: &'a Version,
    usage: &'a Pair<Usage>,
}

impl Comparison<'_> {
    async fn compare(&self, job: &config::Job, traffic: Traffic, trial: &mut Trial) -> Result<()> {
        match job.role {
            Role::Collector => collector::compare(self.host, &self.bind(job).await?, trial).await,
            _ => compare_deliveries(self.host, &self.bind(job).await?, traffic, trial).await,
        }
    }

    async fn bind<S: MainStep>(&self, job: &config::Job) -> Result<Pair<Arc<Job<S>>>> {
        let Self { host, application, plugin, version, usage } = *self;
        let current = Job::bind(host, application, job).await?;
        let candidate = current.on_version(host, plugin, version).await;
        let candidate = candidate.map_err(|p| refusal(p, &format!("{plugin}@{version}")))?;
        Ok(Pair {
            current: current.metered(plugin, &usage.current).into(),
            candidate: candidate.metered(plugin, &usage.candidate).into(),
        })
    }
}

/// Runs a trial of `version`. Also returns the version that was in use.
pub async fn run(
    host: &Host,
    application: &str,
    plugin: &str,
    version: &Version,
    traffic: Traffic,
) -> Result<(Trial, Version)> {
    let snapshot = host.application(application).await?;
    let unused =
        || problem!("plugin_incompatible-unused", application = application, plugin = plugin);
    let in_use = &snapshot.pins.get(plugin).ok_or_else(unused)?.version;
    let usage = Pair::<Usage>::default();
    let comparison = Comparison { host, application: &snapshot, plugin, version, usage: &usage };
    let mut trial = Trial {
        plugin: plugin.to_owned(),
        compared: 0,
        different: 0,
        failed: 0,
        examples: Vec::new(),
        current: Cost::of(in_use, &usage.current),
        candidate: Cost::of(version, &usage.candidate),
        warnings: Vec::new(),
    };
    for config in snapshot.config.jobs.iter().filter(|job| job.uses(plugin)) {
        let before = (trial.compared, trial.warnings.len());
        let compare = comparison.compare(config, traffic, &mut trial);
        host.budget.within(application, compare).await?;
        if before == (trial.compared, trial.warnings.len()) {
            trial.warnings.push(problem!("trial_partial-empty", job = config.name));
        }
    }
    trial.current = Cost::of(in_use, &usage.current);
    trial.candidate = Cost::of(version, &usage.candidate);
    Ok((trial, in_use.clone()))
}

/// Both versions get the same ids, the same time of writing and the same lookup results.
async fn compare_deliveries(
    host: &Host,
    jobs: &Pair<Arc<Job<Sink>>>,
    traffic: Traffic,
    trial: &mut Trial,
) -> Result<()> {
    let mut filter = MessageFilter::default();
    filter.since = traffic.since;
    let mut scan = MessageScan::new(jobs.current.queue(), filter.into());
    let mut left = traffic.last.unwrap_or(if traffic.since.is_some() { u64::MAX } else { LAST });
    while left > 0
        && let Some(Page { batch, .. }) = host.store.outbox.next_page(&mut scan).await?
    {
        let count = left.min(batch.ids.len() as u64);
        let newest = batch.ids.len() - count as usize..batch.ids.len();
        let current = plan_each(&jobs.current, &batch, newest.clone()).await?;
        let candidate = plan_each(&jobs.candidate, &batch, newest.clone()).await?;
        for ((id, current), candidate) in batch.ids[newest].iter().zip(current).zip(candidate).rev()
        {
            let outputs = Pair { current: current.into(), candidate: candidate.into() };
            trial.add(&jobs.current.config.name, Some(*id), outputs);
        }
        left -= count;
    }
    Ok(())
}

impl Trial {
    /// Whether something was compared, and nothing differs.
    pub fn is_same(&self) -> bool {
        self.compared > 0 && self.different == 0
    }

    fn add(&mut self, job: &JobName, id: Option<MessageId>, outputs: Pair<Output>) {
        let Pair { current, candidate } = outputs;
        self.compared += 1;
        if current == candidate {
            return;
        }
        self.different += 1;
        self.failed += u64::from(candidate.problems.len() > current.problems.len());
        let job = job.to_string();
        if self.examples.iter().filter(|example| example.job == job).count() < MAX_EXAMPLES {
            self.examples.push(Divergence {
                job,
                id,
                fields: fields::changes(current.value.as_ref(), candidate.value.as_ref()),
                problem: candidate.problems.into_iter().next(),
                current_problem: current.problems.into_iter().next(),
            });
        }
    }
}

impl Cost {
    fn of(version: &Version, usage: &Usage) -> Self {
        Self {
            version: version.to_string(),
            ms: (usage.seconds.get() * 1e6).round() / 1e3,
            memory: usage.memory.load(Ordering::Relaxed) as u64,
        }
    }
}

impl From<MessagePlan> for Output {
    fn from(MessagePlan { writes, posts, rejected, .. }: MessagePlan) -> Self {
        let mut writes = Vec::from_iter(writes.iter().map(|write| write.canonical_preview()));
        let posted = posts.iter().flat_map(|post| serde_json::from_str::<Value>(&post.payload));
        writes.extend(posted.map(|payload| serde_json::json!({ "post": payload })));
        let value = if writes.len() > 1 { Some(writes.into()) } else { writes.pop() };
        Self { value, problems: rejected.into_iter().map(|rejection| rejection.problem).collect() }
    }
}

/// Ignores the wording of problems and the order of an object's fields.
impl PartialEq for Output {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
            && self.problems.iter().map(Problem::code).eq(other.problems.iter().map(Problem::code))
    }
}
