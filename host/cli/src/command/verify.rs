use std::process::ExitCode;

use eclusa::{Difference, Result, Runtime, Verification};
use serde_json::json;

use super::collect::Parameters;
use crate::terminal::{Terminal, counts};

/// Compare a mirror's source with its copy, or a collector's source with what its deliveries hold
///
/// It passes every document through the same plugins, writes nothing and moves no checkpoint. It
/// exits with 0 if they agree, with 1 if they do not, and with 2 if the job cannot be compared.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  eclusa verify site7
  eclusa verify plant/orders
  eclusa verify plant/orders --repair")]
pub(crate) struct Verify {
    /// The mirror or the collector
    #[arg(value_name = "MIRROR|APP/COLLECTOR")]
    job: String,
    #[command(flatten)]
    parameters: Parameters,
    /// Send what is wrong through the outbox, and exit with 0 if that repairs it all
    #[arg(long)]
    repair: bool,
}

impl Verify {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let bar = terminal.progress_in_documents();
        let show = move |so_far: &Verification| {
            bar.set_length(so_far.total.unwrap_or_default().max(so_far.checked));
            bar.set_position(so_far.checked);
        };
        let verify =
            runtime.verify(&self.job).parameters(self.parameters.values()?.unwrap_or_default());
        let report = match verify.repair(self.repair).on_progress(show).run().await {
            Ok(report) => report,
            // Exit with 2, since scripts read 1 as "the copy differs".
            Err(problem) => {
                terminal.fail(&problem);
                return Ok(ExitCode::from(2));
            }
        };
        terminal.warn(&report.warnings);
        terminal.show(&report, |report| {
            let examples = report.examples.iter().flat_map(|one| example(one, terminal));
            examples.chain([summary(report)]).collect()
        })?;
        Ok(super::success_if(report.agrees()))
    }
}

pub(super) fn summary(report: &Verification) -> String {
    let Verification { checked, missing, different, extra, .. } = report;
    let rare = [(report.waiting, "on their way"), (report.repaired, "repaired")];
    let rare: String = counts(rare).map(|count| format!("; {count}")).collect();
    format!("{checked} checked: {missing} missing, {different} different, {extra} extra{rare}")
}

fn example(difference: &Difference, terminal: &Terminal) -> Vec<String> {
    let Difference { kind, delivery, collection, key, fields, problem, .. } = difference;
    let fields = if fields.is_empty() { String::new() } else { format!(": {}", fields.join(", ")) };
    let place = collection.as_ref().unwrap_or(delivery);
    // A difference in an index, an option or a whole collection has no document's key.
    let key =
        if collection.is_some() && *key == json!({}) { String::new() } else { format!(": {key}") };
    let mut lines = vec![format!("{kind} in {place}{key}{fields}")];
    lines.extend(problem.iter().flat_map(|problem| terminal.with_hint(problem, "  ")));
    lines
}
