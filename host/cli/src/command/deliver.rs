use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use eclusa::{Report, Result, Runtime};
use eclusa_core::problem;
use serde_json::json;

use crate::terminal::{Location, Rejections, Terminal, counted, output_failed, totals};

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
    /// Print what would be written, and write nothing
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

        let mut list = List::new(terminal, if self.dry_run { "writes" } else { "receipts" });
        let mut rejections = Rejections::new(terminal);
        let observe = |Report { line, item, receipt, writes, .. }: Report| {
            bar.inc(u64::from(size.is_none()));
            for rejection in &receipt.rejected {
                let location = Location { line, item, index: rejection.index };
                bar.suspend(|| rejections.add(&rejection.problem, location));
            }
            writes.iter().for_each(|write| list.push(write));
            if self.receipts {
                let receipt = terminal.language.localize(receipt);
                let mut entry = json!({ "line": line, "receipt": receipt });
                if let Some(item) = item {
                    entry["item"] = json!(item);
                }
                list.push(&entry.to_string());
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
                format!("{messages}, {} failed; nothing was written", sums.failed)
            }
            sums => totals(&sums),
        };
        list.finish(&summary).map_err(output_failed)?;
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

/// Prints items as they arrive: one on each line or, for JSON, as an array in the totals object.
struct List {
    out: BufWriter<io::Stdout>,
    /// The array's key, if the output is JSON.
    key: Option<&'static str>,
    count: u64,
    written: io::Result<()>,
}

impl List {
    fn new(terminal: &Terminal, key: &'static str) -> Self {
        let key = terminal.json.then_some(key);
        Self { out: BufWriter::new(io::stdout()), key, count: 0, written: Ok(()) }
    }

    /// A closed output does not stop the delivery; it is reported at the end.
    fn push(&mut self, item: &str) {
        let written = match self.key {
            None => writeln!(self.out, "{item}"),
            Some(key) if self.count == 0 => write!(self.out, r#"{{"{key}":[{item}"#),
            Some(_) => write!(self.out, ",{item}"),
        };
        self.count += 1;
        if written.is_err() {
            self.written = written;
        }
    }

    fn finish(mut self, summary: &str) -> io::Result<()> {
        match summary.strip_prefix('{').filter(|_| self.count > 0) {
            Some(fields) => writeln!(self.out, "],{fields}")?,
            None => writeln!(self.out, "{summary}")?,
        }
        self.out.flush().and(self.written)
    }
}
