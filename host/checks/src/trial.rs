//! Runs an application's revision and a candidate side by side on real traffic, and writes nothing.
//! The candidate has another version of a plugin, other settings, or both.

mod collector;
mod fields;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use eclusa_config as config;
use eclusa_core::message::{Lines, MessageId};
use eclusa_core::{Fence, JobName, Problem, Result, Role, problem};
use eclusa_engine::application::{Application, Host, Job, MainStep, refusal};
use eclusa_engine::deliver::{MessagePlan, plan_each};
use eclusa_engine::destination::Sink;
use eclusa_sandbox::Usage;
use eclusa_store::{CheckpointMove, Claim, MessageFilter, MessageScan, Page};
pub use fields::FieldChange;
use jiff::Timestamp;
use semver::Version;
use serde::Serialize;
use serde_json::{Map, Value, json};

const MAX_EXAMPLES: usize = 10;

/// How many of each delivery's latest messages are tried by default.
const LAST: u64 = 1000;

/// How a candidate compares with the version, or the revision, in use.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Trial {
    /// The application's name.
    pub application: String,
    /// The plugin's name. It is empty in the trial of a configuration.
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
    /// The version. In the trial of a configuration it is `revision N`, or `new`.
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
    /// The number of the message, from 1, in a trial on input that the caller gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u64>,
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

/// How the trial of a version departs from the application as it is saved.
#[derive(Clone, Copy, Default)]
pub struct Overrides<'a> {
    /// The name of the only job to try.
    pub job: Option<&'a str>,
    /// Takes the place of a delivery's retained messages, and of the documents that a collector reads.
    pub input: Option<&'a Lines>,
    /// The plugin's settings on the candidate's side.
    pub settings: Option<&'a Map<String, Value>>,
}

/// Where a message that is compared comes from.
#[derive(Clone, Copy)]
enum Origin {
    Collector,
    Outbox(MessageId),
    /// Its index in the caller's input.
    Input(usize),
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

/// What a save would change apart from its revision.
#[derive(Clone, Copy, Default)]
pub struct Effects<'a> {
    pub moves: &'a [CheckpointMove],
    /// The webhooks that get another URL, as `application/job`. A revision has only its origin.
    pub new_urls: &'a [String],
}

struct Comparison<'a> {
    host: &'a Host,
    applications: Pair<&'a Application>,
    /// The one plugin whose jobs are compared, if the settings are the same.
    plugin: Option<&'a str>,
    /// What each side is called in the result.
    versions: Pair<String>,
    effects: Effects<'a>,
    traffic: Traffic,
    overrides: Overrides<'a>,
    usage: Pair<Usage>,
}

impl Comparison<'_> {
    async fn run(self) -> Result<Trial> {
        let Self { host, applications: Pair { current, candidate }, plugin, .. } = self;
        let name = &current.config.name;
        let mut trial = Trial {
            application: name.clone(),
            plugin: plugin.unwrap_or_default().to_owned(),
            compared: 0,
            different: 0,
            failed: 0,
            examples: Vec::new(),
            current: Cost::of(&self.versions.current, &self.usage.current),
            candidate: Cost::of(&self.versions.candidate, &self.usage.candidate),
            warnings: Vec::new(),
        };
        let is_tried = |job: &&config::Job| {
            plugin.is_none_or(|name| job.uses(name))
                && self.overrides.job.is_none_or(|name| job.name.job == name)
        };
        for new in candidate.config.jobs.iter().filter(is_tried) {
            let before = (trial.compared, trial.warnings.len());
            if let Some(old) = current.job_of(&candidate.ids.queue(new.role, &new.name)) {
                let jobs = Pair { current: old, candidate: new };
                host.budget.within(name, self.compare(jobs, &mut trial)).await?;
            }
            if before == (trial.compared, trial.warnings.len()) {
                trial.warnings.push(problem!("trial_partial-empty", job = new.name));
            }
        }
        trial.current = Cost::of(&self.versions.current, &self.usage.current);
        trial.candidate = Cost::of(&self.versions.candidate, &self.usage.candidate);
        Ok(trial)
    }

    async fn compare(&self, jobs: Pair<&config::Job>, trial: &mut Trial) -> Result<()> {
        let Self { host, effects, traffic, .. } = *self;
        match (jobs.current.role, self.overrides.input) {
            (Role::Collector, input) => {
                collector::compare(host, &self.bind(jobs).await?, effects.moves, input, trial).await
            }
            (_, Some(input)) => compare_on(&self.bind(jobs).await?, input, trial).await,
            _ => compare_deliveries(host, &self.bind(jobs).await?, effects, traffic, trial).await,
        }
    }

    async fn bind<S: MainStep>(&self, jobs: Pair<&config::Job>) -> Result<Pair<Arc<Job<S>>>> {
        let Self { host, applications, plugin, versions, usage, .. } = self;
        let current = Box::pin(Job::bind(host, applications.current, jobs.current)).await?;
        let candidate = Box::pin(Job::bind(host, applications.candidate, jobs.candidate)).await;
        let candidate = candidate.map_err(|problem| match plugin {
            Some(plugin) => refusal(problem, &format!("{plugin}@{}", versions.candidate)),
            None => problem,
        })?;
        Ok(Pair {
            current: current.metered(*plugin, &usage.current).into(),
            candidate: candidate.metered(*plugin, &usage.candidate).into(),
        })
    }
}

/// Runs a trial of `version`. Also returns the version that was in use.
pub async fn of_version(
    host: &Host,
    application: &str,
    plugin: &str,
    version: &Version,
    traffic: Traffic,
    overrides: Overrides<'_>,
) -> Result<(Trial, Version)> {
    let current = host.application(application).await?;
    let unused =
        || problem!("plugin_incompatible-unused", application = application, plugin = plugin);
    let in_use = &current.pins.get(plugin).ok_or_else(unused)?.version;
    let users = || current.config.jobs.iter().filter(|job| job.uses(plugin)).map(|job| &job.name);
    if let Some(job) = overrides.job.filter(|job| users().all(|name| name.job != *job)) {
        let job = JobName::new(application, job);
        let jobs = Vec::from_iter(users().map(JobName::to_string)).join(", ");
        return Err(problem!("not_found-user", job = job, plugin = plugin, jobs = jobs));
    }
    let mut candidate = current.on_version(plugin, version);
    if let Some(settings) = overrides.settings {
        for job in &mut Arc::make_mut(&mut candidate.config).jobs {
            let steps = job.steps().filter(|step| step.plugin == plugin);
            for key in Vec::from_iter(steps.map(|step| step.key.clone())) {
                job.set_settings(&key, settings.clone());
            }
        }
    }
    let comparison = Comparison {
        host,
        applications: Pair { current: &current, candidate: &candidate },
        plugin: Some(plugin),
        versions: Pair { current: in_use.to_string(), candidate: version.to_string() },
        effects: Effects::default(),
        traffic,
        overrides,
        usage: Pair::default(),
    };
    Ok((Box::pin(comparison.run()).await?, in_use.clone()))
}

/// Runs a trial of an application that is not saved.
pub async fn of_revision(
    host: &Host,
    candidate: &Application,
    effects: Effects<'_>,
    traffic: Traffic,
) -> Result<Trial> {
    let current = host.application(&candidate.config.name).await?;
    let number = current.number.unwrap_or_default();
    let comparison = Comparison {
        host,
        applications: Pair { current: &current, candidate },
        plugin: None,
        versions: Pair { current: format!("revision {number}"), candidate: "new".into() },
        effects,
        traffic,
        overrides: Overrides::default(),
        usage: Pair::default(),
    };
    Box::pin(comparison.run()).await
}

/// Both versions get the same ids, the same time of writing and the same lookup results.
async fn compare_deliveries(
    host: &Host,
    jobs: &Pair<Arc<Job<Sink>>>,
    effects: Effects<'_>,
    traffic: Traffic,
    trial: &mut Trial,
) -> Result<()> {
    let mut places = Pair { current: place(&jobs.current), candidate: place(&jobs.candidate) };
    if effects.new_urls.contains(&jobs.candidate.config.name.to_string()) {
        places.candidate += " (new URL)";
    }
    let mut filter = MessageFilter::default();
    filter.since = traffic.since;
    let mut scan = MessageScan::new(jobs.current.queue(), filter.into());
    let mut left = traffic.last.unwrap_or(if traffic.since.is_some() { u64::MAX } else { LAST });
    while left > 0
        && let Some(Page { mut batch, .. }) = host.store.outbox.next_page(&mut scan).await?
    {
        // Both sides begin each page with an empty state, so that a stateful step can be compared.
        (batch.state_basis, batch.recordings) = Default::default();
        let count = left.min(batch.ids.len() as u64);
        let newest = batch.ids.len() - count as usize..batch.ids.len();
        let all = plan_both(jobs, &batch, newest.clone()).await?;
        for (id, mut outputs) in batch.ids[newest].iter().zip(all).rev() {
            if places.current != places.candidate {
                outputs.current.place(&places.current);
                outputs.candidate.place(&places.candidate);
            }
            trial.add(&jobs.candidate.config.name, Origin::Outbox(*id), outputs);
        }
        left -= count;
    }
    Ok(())
}

async fn compare_on(jobs: &Pair<Arc<Job<Sink>>>, input: &Lines, trial: &mut Trial) -> Result<()> {
    for first in (0..input.len()).step_by(Lines::BATCH) {
        let part = input.slice(first..input.len().min(first + Lines::BATCH));
        let batch = Claim::new(Lines::new(part.to_owned()), Fence::NONE);
        for (index, outputs) in (first..).zip(plan_both(jobs, &batch, 0..batch.ids.len()).await?) {
            trial.add(&jobs.candidate.config.name, Origin::Input(index), outputs);
        }
    }
    Ok(())
}

async fn plan_both(
    jobs: &Pair<Arc<Job<Sink>>>,
    batch: &Claim,
    range: Range<usize>,
) -> Result<Vec<Pair<Output>>> {
    let current = plan_each(&jobs.current, batch, range.clone()).await?;
    let candidate = plan_each(&jobs.candidate, batch, range).await?;
    let pair = |(current, candidate): (MessagePlan, MessagePlan)| Pair {
        current: current.into(),
        candidate: candidate.into(),
    };
    Ok(current.into_iter().zip(candidate).map(pair).collect())
}

/// Where a delivery writes.
fn place(job: &Job<Sink>) -> String {
    match job.config.webhook() {
        Some(webhook) => webhook.origin(),
        None => format!("{}/{}", job.database.connection.address(), job.config.collection),
    }
}

impl Output {
    fn place(&mut self, destination: &str) {
        let write = self.value.take();
        self.value = write.map(|write| json!({ "destination": destination, "write": write }));
    }
}

impl Trial {
    /// Whether something was compared, and nothing differs.
    pub fn is_same(&self) -> bool {
        self.compared > 0 && self.different == 0
    }

    fn add(&mut self, job: &JobName, origin: Origin, outputs: Pair<Output>) {
        let Pair { current, candidate } = outputs;
        self.compared += 1;
        if current == candidate {
            return;
        }
        self.different += 1;
        self.failed += u64::from(candidate.problems.len() > current.problems.len());
        let job = job.to_string();
        if self.examples.iter().filter(|example| example.job == job).count() < MAX_EXAMPLES {
            let (id, number) = match origin {
                Origin::Collector => (None, None),
                Origin::Outbox(id) => (Some(id), None),
                Origin::Input(index) => (None, Some(index as u64 + 1)),
            };
            self.examples.push(Divergence {
                job,
                id,
                number,
                fields: fields::changes(current.value.as_ref(), candidate.value.as_ref()),
                problem: candidate.problems.into_iter().next(),
                current_problem: current.problems.into_iter().next(),
            });
        }
    }
}

impl Cost {
    fn of(version: &str, usage: &Usage) -> Self {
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
        writes.extend(posted.map(|payload| json!({ "post": payload })));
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
