use std::collections::HashSet;
use std::process::ExitCode;

use eclusa::{Finding, Result, Runtime};

use crate::terminal::{Terminal, or_say};

/// Check each job against its server: indexes, watermark types, privileges and the clock
///
/// It changes nothing, and exits with 1 if it finds anything.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  eclusa doctor\n  eclusa doctor plant --json")]
pub(crate) struct Doctor {
    /// Only this application or mirror
    #[arg(value_name = "APP")]
    application: Option<String>,
}

impl Doctor {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let findings = runtime.doctor(self.application.as_deref()).await?;
        let lines = |Finding { application, job, problem, .. }: &Finding| {
            let title =
                format!("{}: {}", job.as_ref().unwrap_or(application), terminal.brief(problem));
            let hint = problem.hint(terminal.language).map(|hint| format!("  {hint}"));
            Vec::from_iter([title].into_iter().chain(hint))
        };
        // A collector and a delivery may share a name, and so produce identical findings.
        let mut seen = HashSet::new();
        let distinct = findings.iter().map(lines).filter(|item| seen.insert(item.clone()));
        terminal.show(&findings, |_| or_say("nothing to mend", distinct.flatten()))?;
        Ok(super::success_if(findings.is_empty()))
    }
}
