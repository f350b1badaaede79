use std::process::ExitCode;

use eclusa::{Replayed, Result, Runtime};
use eclusa_core::time;
use jiff::Timestamp;

use crate::terminal::{Terminal, counted, counts};

/// Write delivered messages again, through their job's present settings and plugins
///
/// This repairs what a bad revision wrote. No document is left older than a later message made it,
/// and an insert takes the place of the document with its _id. Nothing is removed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  eclusa message replay --job plant/state --plugin acme@1.2.0 --dry-run
  eclusa message replay --job plant/state --revision 7
  eclusa message replay --job plant/state --since 2026-03-01T08:00Z")]
pub(crate) struct Replay {
    /// The delivery
    #[arg(long, value_name = "APP/JOB")]
    job: String,
    /// Only the messages that this plugin has touched
    #[arg(long, value_name = "NAME[@VERSION]")]
    plugin: Option<String>,
    /// Only the messages that this revision of the application handled
    #[arg(long, value_name = "N")]
    revision: Option<u64>,
    /// Only those since a time, or since a span of time ago, such as 24h
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    since: Option<Timestamp>,
    /// Only those from before a time
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    until: Option<Timestamp>,
    /// Only those whose payload holds this text
    #[arg(long)]
    text: Option<String>,
    /// Only those that this collector made
    #[arg(long, value_name = "APP/JOB")]
    source: Option<String>,
    /// Also replay those that may be older than a write that is not known
    #[arg(long)]
    overwrite: bool,
    /// Only say what it would do
    #[arg(long)]
    dry_run: bool,
}

impl Replay {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let replay =
            runtime.replay(&self.job).plugin(self.plugin.as_deref()).revision(self.revision);
        let replay = replay.text(self.text.as_deref()).source(self.source.as_deref());
        let replay = replay.since(self.since).until(self.until).overwrite(self.overwrite);
        let report = if self.dry_run { replay.dry_run().await } else { replay.deliver().await }?;
        terminal.warn(&report.warnings);
        terminal.show(&report, |report| lines(report, self.dry_run))?;
        let is_whole = report.refused == 0 && report.dead.is_none_or(|dead| dead == 0);
        Ok(crate::command::success_if(is_whole))
    }
}

fn lines(report: &Replayed, dry_run: bool) -> Vec<String> {
    let verb = if dry_run { "would be replayed" } else { "replayed" };
    let parts = [
        (report.superseded, "left alone, since newer messages have written over them"),
        (report.refused, "left alone, for the reasons in the warnings"),
        (
            report.followers,
            "newer ones follow again, so that their documents end in the newest state",
        ),
        (report.inserts, "inserts each take the place of the document with the same _id"),
        (report.dead.unwrap_or(0), "are now dead"),
    ];
    let first = format!("{} of {} {verb}", report.replayed, counted(report.messages, "message"));
    let leftover = (!report.leftover_fields.is_empty()).then(|| {
        format!(
            "these fields stay as that revision wrote them: {}",
            report.leftover_fields.join(", ")
        )
    });
    let details = counts(parts).chain(leftover).map(|detail| format!("  {detail}"));
    [first].into_iter().chain(details).collect()
}
