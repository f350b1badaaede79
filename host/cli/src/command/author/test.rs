//! `plugin test`: runs the conformance checks and the author's test cases.

mod case;
mod conformance;

use std::path::PathBuf;
use std::process::ExitCode;

use eclusa::{LoadedPlugin, Problem, Rehearsal, Rehearsed, Result};
use serde::Serialize;

pub(super) use self::case::Case;
use crate::command::plugin::{label, load};
use crate::options::Options;
use crate::terminal::Terminal;

/// Run a plugin against the conformance checks and its own cases, with no server
#[derive(clap::Args)]
#[command(after_help = r#"A file of cases is a JSON object with one entry for each:
  {"doubles": {"role": "transformer", "settings": {}, "input": [2], "expect": {"output": [4]}}}

Example:
  eclusa plugin test acme.wasm cases.json"#)]
pub(crate) struct Test {
    /// A WebAssembly component
    file: PathBuf,
    /// Files of cases
    cases: Vec<PathBuf>,
}

#[derive(Serialize)]
pub(super) struct Check {
    name: String,
    pub(super) ok: bool,
    failure: Option<String>,
}

struct TestPlugin<'a> {
    loaded: &'a LoadedPlugin<'a>,
    terminal: &'a Terminal,
}

impl Test {
    pub(super) async fn run(self, options: &Options, terminal: &Terminal) -> Result<ExitCode> {
        let cases = Case::read_all(&self.cases)?;
        super::with_scratch_runtime(options, async |runtime| {
            let checks = check(&load(runtime, &self.file).await?, &cases, terminal).await;
            terminal.show(&checks, |checks| checks.iter().flat_map(Check::lines).collect())?;
            Ok(crate::command::success_if(checks.iter().all(|check| check.ok)))
        })
        .await
    }
}

pub(super) async fn check(
    loaded: &LoadedPlugin<'_>,
    cases: &[Case],
    terminal: &Terminal,
) -> Vec<Check> {
    let plugin = TestPlugin { loaded, terminal };
    let details = loaded.details();
    let loads = format!("{} loads, and describes itself", label(&details.summary));
    let mut checks = vec![Check::new(loads, None)];
    for &role in &details.roles {
        let accepted = cases.iter().filter_map(|case| case.accepted_by(role)).collect();
        checks.extend(plugin.conform(role, &details.schemas[role.as_str()], accepted).await);
    }
    for case in cases {
        checks.push(case.check(&plugin).await);
    }
    checks
}

impl Check {
    fn new(name: String, failure: Option<String>) -> Self {
        Self { name, ok: failure.is_none(), failure }
    }

    pub(super) fn lines(&self) -> Vec<String> {
        match &self.failure {
            None => vec![format!("ok     {}", self.name)],
            Some(failure) => vec![format!("FAILED {}", self.name), format!("       {failure}")],
        }
    }
}

impl TestPlugin<'_> {
    async fn rehearse(&self, rehearsal: &Rehearsal) -> Result<Rehearsed> {
        self.loaded.rehearse(rehearsal).await
    }

    /// A problem on one line. The usual hint of a crash is for an operator, so it is left out.
    fn explain(&self, problem: &Problem) -> String {
        let is_usual =
            problem.code() == "plugin_trapped" && !problem.details().contains_key("reason");
        let hint = problem.hint(self.terminal.language).filter(|_| !is_usual);
        format!("{} {}", self.terminal.brief(problem), hint.unwrap_or_default()).trim_end().into()
    }
}
