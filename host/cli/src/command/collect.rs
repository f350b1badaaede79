use std::io::IsTerminal;
use std::process::ExitCode;

use eclusa::{Result, Runtime, parse_object};
use eclusa_core::problem;
use indicatif::ProgressBar;
use serde_json::{Map, Value};

use crate::terminal::{Terminal, totals};

/// Run a collector once, and print one payload a line
///
/// Its watermark and its post-collect update move only after standard output has taken the
/// payloads. A collector with deliver_to delivers them there instead, and prints the totals.
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  eclusa collect plant/events > events.jsonl
  eclusa collect plant/events --param tag=TT101 --dry-run
  eclusa collect plant/events --params '{"tag": "TT101", "above": 7.5}'"#)]
pub(crate) struct Collect {
    /// The collector
    #[arg(value_name = "APP/JOB")]
    job: String,
    #[command(flatten)]
    parameters: Parameters,
    /// Print the payloads, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub(super) struct Parameters {
    /// A parameter's value, as text; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    param: Vec<(String, String)>,
    /// Parameters' values as a JSON object, which keeps their types
    #[arg(long, value_name = "JSON")]
    params: Option<String>,
}

impl Parameters {
    /// `None` if neither option was given.
    pub(super) fn values(self) -> Result<Option<Map<String, Value>>> {
        let parsed = self.params.as_deref().map(parse_object).transpose();
        let mut values = parsed.map_err(|problem| {
            problem!("parameter_invalid-json", cause = problem.message(Default::default()))
        })?;
        for (name, value) in self.param {
            if values.get_or_insert_default().insert(name.clone(), value.into()).is_some() {
                return Err(problem!("parameter_invalid-repeated", name = name));
            }
        }
        Ok(values)
    }
}

impl Collect {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        // On the same terminal, the progress bar would mix with the payloads.
        let is_shared = std::io::stdout().is_terminal();
        let bar = if is_shared { ProgressBar::hidden() } else { terminal.progress(None) };
        let parameters = self.parameters.values()?.unwrap_or_default();
        let collect = runtime.collect(&self.job).parameters(parameters).dry_run(self.dry_run);
        let run =
            collect.on_progress(move |count| bar.inc(count)).write_to(tokio::io::stdout()).await?;
        terminal.warn(&run.warnings);
        if let Some(delivered) = &run.delivered {
            terminal.show_line(delivered, totals(delivered))?;
        }
        terminal.report(run.stopped.as_ref());
        let failed = run.set_aside + run.delivered.map_or(0, |delivered| delivered.failed);
        Ok(super::success_if(run.stopped.is_none() && failed == 0))
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
