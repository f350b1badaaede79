use std::process::ExitCode;

use eclusa::{Checkpoint, Checkpoints, Result, Runtime, SetAside};

use super::collect::Parameters;
use crate::terminal::{Terminal, or_say, table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show a collector's checkpoints, the updates that it owes and what it has set aside
    Show(Job),
    /// Make a collector start again; documents that it has handed over may come again
    #[command(after_help = "Examples:
  eclusa checkpoint reset plant/events
  eclusa checkpoint reset plant/events --to 2026-03-01 --param tag=TT101
  eclusa checkpoint reset plant/orders --to 41000")]
    Reset(Reset),
    /// Go on from the same checkpoint after checkpoint_mismatch or source_replaced, as when the data has only moved
    Keep(Job),
    /// Have the next run try again to mark the parked documents
    RetryOwed(Job),
    /// Give up the owed and the parked post-collect updates; their documents may come again
    DiscardOwed(Job),
    /// List every document that a collector could not hand over, and went on past
    SetAside(Job),
    /// Have the next run collect the documents that were set aside, once they are fixed
    RetrySetAside(Job),
    /// Forget the documents that were set aside
    DiscardSetAside(Job),
}

#[derive(clap::Args)]
pub(crate) struct Job {
    /// The collector
    #[arg(value_name = "APP/JOB")]
    job: String,
}

#[derive(clap::Args)]
pub(crate) struct Reset {
    #[command(flatten)]
    job: Job,
    /// Start at this date or instant, in UTC unless it has an offset; or at a number, an ObjectId
    /// or SECONDS:INCREMENT, for a watermark of that type [default: the beginning]
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    to: Option<String>,
    #[command(flatten)]
    parameters: Parameters,
}

impl Command {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let job = match self {
            Self::Show(Job { job }) => job,
            Self::Reset(Reset { job: Job { job }, to, parameters }) => {
                let values = parameters.values()?;
                runtime.reset_checkpoint_to(&job, values.as_ref(), to.as_deref()).await?;
                job
            }
            Self::Keep(Job { job }) => runtime.keep_checkpoint(&job).await.map(|()| job)?,
            Self::RetryOwed(Job { job }) => runtime.retry_owed(&job).await.map(|_| job)?,
            Self::DiscardOwed(Job { job }) => runtime.discard_owed(&job).await.map(|_| job)?,
            Self::SetAside(Job { job }) => {
                return terminal.show(&runtime.set_aside(&job).await?, |all| {
                    or_say(
                        "no document is set aside",
                        all.iter().map(|one| set_aside(one, terminal)),
                    )
                });
            }
            Self::RetrySetAside(Job { job }) => runtime.retry_set_aside(&job).await.map(|_| job)?,
            Self::DiscardSetAside(Job { job }) => {
                runtime.discard_set_aside(&job).await.map(|_| job)?
            }
        };
        terminal.show(&runtime.checkpoints(&job).await?, |state| lines(state, terminal))
    }
}

fn lines(state: &Checkpoints, terminal: &Terminal) -> Vec<String> {
    let mut lines = match state.checkpoints.is_empty() {
        true => vec!["no checkpoint".into()],
        false => table(["PARAMETERS", "MOVED", "STATE"], state.checkpoints.iter().map(row)),
    };
    let Checkpoints { waiting, owed, parked, .. } = *state;
    if waiting + owed + parked > 0 {
        let waiting = if waiting > 0 { format!("{waiting} waiting, ") } else { String::new() };
        lines.push(format!("post-collect updates: {waiting}{owed} owed, {parked} parked"));
    }
    for parked in &state.parked_documents {
        lines.push(format!("  {}: {}", parked.key, terminal.brief(&parked.problem)));
    }
    if state.set_aside > 0 {
        lines.push(format!("set aside: {}", state.set_aside));
    }
    for document in &state.set_aside_documents {
        lines.push(format!("  {}", set_aside(document, terminal)));
    }
    lines
}

pub(super) fn set_aside(document: &SetAside, terminal: &Terminal) -> String {
    let recalled = if document.recalled { " (to be tried again)" } else { "" };
    format!("{}{recalled}: {}", document.key, terminal.brief(&document.problem))
}

fn row(checkpoint: &Checkpoint) -> [String; 3] {
    let Checkpoint { parameters, updated_at, start, start_value, state, .. } = checkpoint;
    let value = (!start_value.is_null()).then(|| start_value.to_string());
    let start = start.map(|start| start.to_string()).or(value);
    [
        if parameters.is_null() { "any other".into() } else { parameters.to_string() },
        format!("{updated_at:.0}"),
        start.map_or_else(|| state.to_string(), |start| format!("starts at {start}")),
    ]
}
