use std::process::ExitCode;

use eclusa::{Result, Revision, RolledBack, Runtime};

use super::plan;
use crate::terminal::{Terminal, becomes};

/// List an application's revisions, newest first, with who made each and what differs
///
/// Each save or swap makes a revision, which is the settings and the plugins' versions together.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  eclusa history plant\n  eclusa history plant --json")]
pub(crate) struct History {
    /// The application or the mirror
    #[arg(value_name = "APP")]
    application: String,
}

/// Bring back the settings and the plugins' versions of an earlier revision
///
/// The result is saved as a new revision. What is paused stays paused, and no old secret comes
/// back. What was written meanwhile stays, until eclusa message replay writes it again.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  eclusa rollback plant
  eclusa rollback plant --to 4 --dry-run")]
pub(crate) struct Rollback {
    /// The application or the mirror
    #[arg(value_name = "APP")]
    application: String,
    /// The revision to go back to [default: the one before]
    #[arg(long, value_name = "N")]
    to: Option<u64>,
    /// Go back to the last checkpoint that the former version can read; messages will repeat
    #[arg(long)]
    rewind: bool,
    /// Only check it, and show what it would change
    #[arg(long)]
    dry_run: bool,
}

impl History {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let revisions = runtime.history(&self.application).await?;
        terminal.show(&revisions, |revisions| revisions.iter().flat_map(lines).collect())
    }
}

impl Rollback {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let Self { application, to, rewind, dry_run } = self;
        let rollback = runtime.rolling_back(&application).to(to).rewind(rewind).dry_run(dry_run);
        let done = rollback.save().await?;
        terminal.warn(&done.applied.warnings);
        terminal.show(&done, |RolledBack { from, to, applied, .. }| {
            let title = match dry_run {
                true => format!("{application}: can go back from revision {from} to {to}"),
                false => format!(
                    "{application}: rolled back from revision {from} to {to}, and saved{}",
                    plan::as_revision(applied, &application)
                ),
            };
            [vec![title], plan::changes(applied, terminal)].concat()
        })
    }
}

fn lines(Revision { number, at, who, restores, changes, .. }: &Revision) -> Vec<String> {
    let rollback = restores.map(|number| format!(", a rollback to {number}")).unwrap_or_default();
    let mut lines = vec![format!("revision {number}: by {who} at {at:.0}{rollback}")];
    for change in changes {
        lines.push(format!("  {}", plan::headline(change)));
        lines.extend(change.keys.iter().map(|key| {
            match (change.before.get(key), change.after.get(key)) {
                // The value of a secret is not kept.
                (None, None) => format!("    {key}"),
                (before, after) => format!("    {key}: {}", becomes(before, after)),
            }
        }));
    }
    lines
}
