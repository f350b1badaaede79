//! The arguments and the reports of `plugin try`, `plugin dev` and `apply --try`.

use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use eclusa::{Cost, Divergence, Problem, Result, Trial, TrialOptions, parse_object};
use eclusa_core::{problem, time};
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

// What the trial of a file may take in place of what the application has.
#[derive(clap::Args)]
pub(crate) struct Overrides {
    /// Try it on these JSON Lines, in place of the retained messages or a collector's source
    #[arg(long, value_name = "FILE", conflicts_with_all = ["last", "since"])]
    pub(super) input: Option<PathBuf>,
    /// The new build's settings, in place of the job's: a JSON object, or a file of one
    #[arg(long, value_name = "JSON|FILE")]
    settings: Option<String>,
}

impl Overrides {
    pub(super) fn settings_file(&self) -> Option<PathBuf> {
        self.settings.as_ref().filter(|text| !text.trim_start().starts_with('{')).map(Into::into)
    }

    /// Reads the files as they are now.
    pub(super) fn with(&self, traffic: &Traffic) -> Result<TrialOptions> {
        let read = |path: PathBuf| {
            std::fs::read_to_string(&path).map_err(|error| {
                problem!("usage_invalid-file", path = path.display(), cause = error)
            })
        };
        let settings = self.settings_file().map(read).transpose()?.or(self.settings.clone());
        let settings = settings.as_deref().map(parse_object).transpose();
        let mut options = TrialOptions::default();
        (options.last, options.since) = (traffic.last, traffic.since);
        options.input = self.input.clone().map(read).transpose()?;
        options.settings = settings.map_err(|problem| problem.under("--settings"))?;
        Ok(options)
    }
}

/// The exit code of trials that have run: 1 if anything differs, and 2 if nothing was compared.
pub(super) fn verdict(trials: &[Trial], terminal: &Terminal) -> ExitCode {
    match trials.iter().all(|trial| trial.compared == 0) {
        true => failed(&problem!("trial_empty"), terminal),
        false => super::success_if(trials.iter().all(|trial| trial.different == 0)),
    }
}

/// Reports why a trial has compared nothing, and gives the exit code for that.
pub(super) fn failed(problem: &Problem, terminal: &Terminal) -> ExitCode {
    terminal.report(Some(problem));
    ExitCode::from(2)
}

/// Each application's trial under its name, and then the totals.
pub(super) fn by_application(trials: &[Trial], terminal: &Terminal) -> Vec<String> {
    let section = |trial: &Trial| {
        let indented = lines(trial, terminal).into_iter().map(|line| format!("  {line}"));
        [format!("trial of {}", trial.application)].into_iter().chain(indented)
    };
    trials.iter().flat_map(section).chain([summary(trials)]).collect()
}

pub(super) fn lines(trial: &Trial, terminal: &Terminal) -> Vec<String> {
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
    let of_input = || Some(format!(", message {} of the input", example.number?));
    let id = example.id.map(|id| format!(", message {id}")).or_else(of_input).unwrap_or_default();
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
