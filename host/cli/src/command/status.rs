mod mirror;

use std::process::ExitCode;

use eclusa::{
    ApplicationStatus, Backlog, CollectorStatus, Health, Problem, Rate, Result, Runtime,
    Verification,
};

use super::checkpoint::set_aside;
use super::plugin::swapped;
use super::verify::summary;
use crate::terminal::{Terminal, counted, counts, or_say};

/// Show each application's revision, connection, last runs, backlog and plugins
///
/// A mirror has one line: its phase, progress, lag and last verification.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  eclusa status\n  eclusa status plant --check --json")]
pub(crate) struct Status {
    /// Only this application or mirror
    #[arg(value_name = "APP")]
    application: Option<String>,
    /// Exit with 1 if anything is wrong, and with 2 if the store has no configuration
    #[arg(long)]
    pub(super) check: bool,
}

impl Status {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let is_wrong = match self.application {
            Some(name) => {
                let status = runtime.status(&name).await?;
                terminal.show(&status, |status| lines(status, terminal))?;
                status.health.is_wrong()
            }
            None => {
                let all = runtime.statuses().await?;
                let host = runtime.health().await?;
                let lines = all.iter().flat_map(|status| lines(status, terminal));
                terminal.show(&all, |_| or_say("no application is saved", lines))?;
                terminal.warn(host.problem.as_slice());
                host.is_wrong() || all.iter().any(|status| status.health.is_wrong())
            }
        };
        Ok(super::success_if(!(self.check && is_wrong)))
    }
}

fn lines(status: &ApplicationStatus, terminal: &Terminal) -> Vec<String> {
    if let Some(mirror) = &status.mirror {
        return mirror::lines(status, mirror, terminal);
    }
    let plugins = status.plugins.iter().map(|(name, version)| format!(", {name}@{version}"));
    let plugins: String = plugins.collect();
    let ApplicationStatus { name, enabled, connection, revision, health, .. } = status;
    let title =
        format!("{name}{}: revision {revision}, connection {connection}{plugins}", flag(*enabled));
    let mut lines = vec![with_health(title, health)];
    let mut add = |line: String, problems: Vec<&Problem>| {
        lines.push(format!("  {line}"));
        lines.extend(problems.iter().flat_map(|problem| terminal.with_hint(problem, "    ")));
    };
    let collectors = status.collectors.iter().map(|job| &job.health);
    let deliveries = status.deliveries.iter().map(|job| (job, "delivery", "document"));
    let sinks = deliveries.chain(status.webhooks.iter().map(|job| (job, "webhook", "payload")));
    let mut job_problems =
        collectors.chain(sinks.clone().map(|(job, ..)| &job.health)).map(|health| &health.problem);
    if health.is_wrong() && !job_problems.any(|problem| *problem == health.problem) {
        add("application:".into(), health.problem.iter().collect());
    }
    if let Some(alive) = &status.keep_alive {
        let line = format!("keep-alive: {} since {:.0}", alive.state, alive.since);
        add(line, alive.problem.iter().filter(|_| alive.state != "up").collect());
    }
    if !status.warnings.is_empty() {
        add("plugins:".into(), status.warnings.iter().collect());
    }
    for job in &status.collectors {
        let work = collector(job) + &rate(&job.rate, "message");
        let line = format!("collector {}{}: {work}", job.name, flag(job.enabled));
        let warnings = job.last_run.iter().flat_map(|run| &run.warnings);
        add(with_health(line, &job.health), job.health.problem.iter().chain(warnings).collect());
        if let Some(last) = &job.verification {
            add(format!("  {}", verified(last)), last.problem.iter().collect());
        }
        for document in job.state.set_aside_documents.iter().take(5) {
            add(format!("  set aside {}", set_aside(document, terminal)), Vec::new());
        }
    }
    for (job, kind, noun) in sinks {
        let work = backlog(&job.backlog) + &rate(&job.rate, noun);
        let line = format!("{kind} {}{}: {work}", job.name, flag(job.enabled));
        add(with_health(line, &job.health), job.health.problem.iter().collect());
    }
    for swap in status.swaps.iter().take(5) {
        add(format!("{:.0}: {}", swap.at, swapped(swap)), swap.problem.iter().collect());
    }
    lines
}

fn verified(last: &Verification) -> String {
    let found = if last.problem.is_some() { "failed".into() } else { summary(last) };
    format!("verified at {:.0}: {found}", last.started_at)
}

fn with_health(line: String, health: &Health) -> String {
    let since = health.since.map(|since| format!(" since {since:.0}")).unwrap_or_default();
    format!("{line}; {}{since}", health.state.replace('-', " "))
}

fn rate(rate: &Rate, noun: &str) -> String {
    match rate.last_hour.iter().sum() {
        0 => String::new(),
        hour => {
            format!("; {} in the last minute, {hour} in the hour", counted(rate.last_minute, noun))
        }
    }
}

fn flag(enabled: bool) -> &'static str {
    if enabled { "" } else { " (disabled)" }
}

fn collector(job: &CollectorStatus) -> String {
    let ran = job.last_run.as_ref().map_or("has not run".into(), |run| {
        let outcome = if run.problem.is_some() { "failed" } else { "ran" };
        let messages = counted(run.messages, "message");
        format!("{outcome} at {:.0}, {messages} in {} ms", run.started_at, run.ms)
    });
    let rare = [
        (job.backlog.pending, "not acknowledged"),
        (job.backlog.dead, "dead"),
        (job.state.waiting, "waiting to be marked"),
        (job.state.owed, "owed"),
        (job.state.parked, "parked"),
        (job.state.set_aside, "set aside"),
    ];
    counts(rare).fold(ran, |line, count| format!("{line}; {count}"))
}

fn backlog(backlog: &Backlog) -> String {
    let since = backlog.oldest.map(|oldest| format!(" since {oldest:.0}")).unwrap_or_default();
    format!("{} pending{since}, {} dead", backlog.pending, backlog.dead)
}
