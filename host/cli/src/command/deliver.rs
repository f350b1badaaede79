mod output;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use eclusa::{Report, Result, Runtime};
use eclusa_core::problem;
use serde_json::json;

use self::output::Output;
use crate::terminal::{Location, Rejections, Terminal, counted, listed, output_failed, totals};

/// Write messages with a delivery, and print the totals
///
/// Each JSON value of the input is a message: JSON Lines, or pretty-printed. So is each item
/// of an array, if the delivery takes objects alone. A message that fails is
/// reported with its line, and the others are still written.
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  eclusa deliver plant/state readings.jsonl
  echo '{"tag": "TT101", "value": 7.5}' | eclusa deliver plant/state --receipts
  eclusa deliver plant/log --text app.log --dry-run"#)]
pub(crate) struct Deliver {
    /// The delivery, or a webhook
    #[arg(value_name = "APP/JOB")]
    job: String,
    /// The input [default: standard input]
    file: Option<PathBuf>,
    /// Take each line as a message of plain text
    #[arg(long)]
    text: bool,
    /// Take each item of an array as a message, also for a template or a transformer
    #[arg(long, conflicts_with = "text")]
    array: bool,
    /// Print what each transformer gives and what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print each message's receipt
    #[arg(long, conflicts_with = "dry_run")]
    receipts: bool,
}

impl Deliver {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let (input, size) = open(self.file.as_deref().filter(|path| *path != Path::new("-")))?;
        let bar = terminal.progress(size);
        let input: Box<dyn Read + Send> =
            if size.is_some() { Box::new(bar.wrap_read(input)) } else { input };

        let mut output =
            Output::new(terminal.json, if self.dry_run { "writes" } else { "receipts" });
        let mut rejections = Rejections::new(terminal);
        let observe = |report: Report| {
            let Report { line, item, receipt, writes, .. } = report;
            bar.inc(u64::from(size.is_none()));
            for rejection in &receipt.rejected {
                let location = Location { line, item, index: rejection.index };
                bar.suspend(|| rejections.add(&rejection.problem, location));
            }
            output.steps(&report);
            writes.iter().for_each(|write| output.item(write));
            if self.receipts {
                let receipt = terminal.language.localize(receipt);
                let mut entry = json!({ "line": line, "receipt": receipt });
                if let Some(item) = item {
                    entry["item"] = json!(item);
                }
                output.item(&entry.to_string());
            }
        };
        let delivered = runtime
            .deliver(&self.job)
            .text(self.text)
            .array(self.array)
            .dry_run(self.dry_run)
            .on_report(observe)
            .read_from(input)
            .await?;
        bar.finish_and_clear();
        rejections.finish();

        let summary = match delivered.totals {
            sums if terminal.json => terminal.to_json(&sums),
            sums if self.dry_run => {
                let messages = counted(sums.messages, "message");
                let held = listed([(sums.held_back, "held back")]);
                format!("{messages}, {held}{} failed; nothing was written", sums.failed)
            }
            sums => totals(&sums),
        };
        output.finish(&summary).map_err(output_failed)?;
        terminal.warn(&delivered.warnings);
        terminal.report(delivered.stopped.as_ref());
        Ok(super::success_if(delivered.stopped.is_none() && delivered.totals.failed == 0))
    }
}

/// The input, and its size if it has one.
fn open(path: Option<&Path>) -> Result<(Box<dyn Read + Send>, Option<u64>)> {
    let Some(path) = path else { return Ok((Box::new(io::stdin()), None)) };
    let open = || {
        let file = File::open(path)?;
        match file.metadata()? {
            found if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            found => Ok((Box::new(file) as _, found.is_file().then_some(found.len()))),
        }
    };
    open().map_err(|error: io::Error| {
        problem!("usage_invalid-file", path = path.display(), cause = error)
    })
}
