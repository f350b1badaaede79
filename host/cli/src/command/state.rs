use std::process::ExitCode;

use eclusa::{Result, Runtime, StepEntry, StepState};
use serde_json::json;

use crate::terminal::{Terminal, counted, table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the size of a job's state, and its first 1,000 entries
    #[command(after_help = "Example:\n  eclusa state show plant/history")]
    Show(Job),
    /// Clear a job's state; a deadband then passes the next reading of each key
    #[command(after_help = "Example:\n  eclusa state clear plant/history")]
    Clear(Job),
}

#[derive(clap::Args)]
pub(crate) struct Job {
    /// The collector, the delivery or the webhook
    #[arg(value_name = "APP/JOB")]
    job: String,
}

impl Command {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        match self {
            Self::Show(Job { job }) => terminal.show(&runtime.step_state(&job).await?, lines),
            Self::Clear(Job { job }) => {
                let count = runtime.clear_step_state(&job).await?;
                let line = format!("{} cleared", counted(count, "key"));
                terminal.show_line(&json!({ "count": count }), line)
            }
        }
    }
}

fn lines(state: &StepState) -> Vec<String> {
    if state.keys == 0 {
        return vec!["no state".into()];
    }
    let row = |entry: &StepEntry| [&entry.step, &entry.key, &entry.value].map(String::clone);
    let mut lines = table(["STEP", "KEY", "VALUE"], state.entries.iter().map(row));
    let mut size = format!("{}, {}", counted(state.keys, "key"), counted(state.bytes, "byte"));
    if state.keys > state.entries.len() as u64 {
        size += &format!("; the first {} are shown", state.entries.len());
    }
    lines.push(size);
    lines
}
