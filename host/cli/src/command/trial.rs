//! The arguments and the reports of `plugin try` and `apply --try`.

use std::process::ExitCode;

use bytesize::ByteSize;
use eclusa::{Cost, Divergence, Result, Trial};
use eclusa_core::time;
use jiff::Timestamp;

use crate::terminal::{Terminal, becomes};

#[derive(clap::Args)]
pub(crate) struct Traffic {
    /// Try each delivery on its last N messages [default: 1000, or all with --since]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) last: Option<u64>,
    /// Try each delivery on the messages since a time, or since a span of time ago, such as 24h
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    pub(super) since: Option<Timestamp>,
}

pub(super) fn report(trial: &Trial, terminal: &Terminal) -> Result<ExitCode> {
    terminal.warn(&trial.warnings);
    terminal.show(trial, |trial| lines(trial, terminal))?;
    Ok(super::success_if(trial.different == 0))
}

/// Each application's trial under its name, and then the totals.
pub(super) fn by_application(trials: &[Trial], terminal: &Terminal) -> Vec<String> {
    let section = |trial: &Trial| {
        let indented = lines(trial, terminal).into_iter().map(|line| format!("  {line}"));
        [format!("trial of {}", trial.application)].into_iter().chain(indented)
    };
    trials.iter().flat_map(section).chain([summary(trials)]).collect()
}

fn lines(trial: &Trial, terminal: &Terminal) -> Vec<String> {
    let cost = |Cost { version, ms, memory, .. }: &Cost| {
        // The trial of a configuration names no plugin.
        let at = if trial.plugin.is_empty() { "" } else { "@" };
        format!("{}{at}{version}: {ms:.1} ms, {} of memory", trial.plugin, ByteSize(*memory))
    };
    let examples = trial.examples.iter().flat_map(|one| example(one, terminal));
    let summary = summary(std::slice::from_ref(trial));
    examples.chain([cost(&trial.current), cost(&trial.candidate), summary]).collect()
}

fn summary(trials: &[Trial]) -> String {
    let sum = |count: fn(&Trial) -> u64| trials.iter().map(count).sum::<u64>();
    let compared = sum(|trial| trial.compared);
    let different = sum(|trial| trial.different);
    let failed = sum(|trial| trial.failed);
    format!("{compared} compared: {different} different, {failed} failed")
}

fn example(example: &Divergence, terminal: &Terminal) -> Vec<String> {
    let id = example.id.map(|id| format!(", message {id}")).unwrap_or_default();
    let mut lines = vec![format!("{}{id}", example.job)];
    let problems = [("version in use", &example.current_problem), ("candidate", &example.problem)];
    lines.extend(problems.into_iter().filter_map(|(who, problem)| {
        Some(format!("  the {who} fails: {}", terminal.brief(problem.as_ref()?)))
    }));
    lines.extend(example.fields.iter().map(|field| {
        let path = if field.path.is_empty() { "all of it" } else { &field.path };
        format!("  {path}: {}", becomes(field.current.as_ref(), field.candidate.as_ref()))
    }));
    lines
}
