//! The arguments and the report of `plugin try`.

use std::process::ExitCode;

use bytesize::ByteSize;
use eclusa::{Candidate, Cost, Divergence, Result, Trial};
use eclusa_core::time;
use jiff::Timestamp;
use serde_json::Value;

use crate::terminal::Terminal;

#[derive(clap::Args)]
pub(crate) struct Traffic {
    /// Try each delivery on its last N messages [default: 1000, or all with --since]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    last: Option<u64>,
    /// Try each delivery on the messages since a time, or since a span of time ago, such as 24h
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    since: Option<Timestamp>,
}

impl Traffic {
    pub(super) fn apply_to(self, candidate: Candidate) -> Candidate {
        candidate.last(self.last).since(self.since)
    }
}

pub(super) fn report(trial: &Trial, terminal: &Terminal) -> Result<ExitCode> {
    terminal.warn(&trial.warnings);
    terminal.show(trial, |trial| {
        let Trial { plugin, compared, different, failed, .. } = trial;
        let cost = |Cost { version, ms, memory, .. }: &Cost| {
            format!("{plugin}@{version}: {ms:.1} ms, {} of memory", ByteSize(*memory))
        };
        let summary = format!("{compared} compared: {different} different, {failed} failed");
        let examples = trial.examples.iter().flat_map(|one| example(one, terminal));
        examples.chain([cost(&trial.current), cost(&trial.candidate), summary]).collect()
    })?;
    Ok(crate::command::success_if(trial.different == 0))
}

fn example(example: &Divergence, terminal: &Terminal) -> Vec<String> {
    let id = example.id.map(|id| format!(", message {id}")).unwrap_or_default();
    let mut lines = vec![format!("{}{id}", example.job)];
    let problems = [("version in use", &example.current_problem), ("candidate", &example.problem)];
    lines.extend(problems.into_iter().filter_map(|(who, problem)| {
        Some(format!("  the {who} fails: {}", terminal.brief(problem.as_ref()?)))
    }));
    let shown = |value: &Option<Value>| value.as_ref().map_or("nothing".into(), Value::to_string);
    lines.extend(example.fields.iter().map(|field| {
        let path = if field.path.is_empty() { "all of it" } else { &field.path };
        format!("  {path}: {} becomes {}", shown(&field.current), shown(&field.candidate))
    }));
    lines
}
