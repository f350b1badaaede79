//! `plugin test`: runs the conformance checks and the author's test cases.

mod case;
mod conformance;

use std::path::PathBuf;
use std::process::ExitCode;

use eclusa::{Rehearsal, Rehearsed, Result, Runtime};
use serde::Serialize;

use self::case::Case;
use crate::command::plugin::{label, read};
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
struct Check {
    name: String,
    ok: bool,
    failure: Option<String>,
}

struct TestPlugin<'a> {
    runtime: &'a Runtime,
    terminal: &'a Terminal,
    label: String,
}

impl Test {
    pub(super) async fn run(self, options: &Options, terminal: &Terminal) -> Result<ExitCode> {
        let mut cases = Vec::new();
        for path in &self.cases {
            cases.extend(Case::read_all(path)?);
        }
        let scratch = tempfile::tempdir();
        let scratch = scratch.map_err(|error| super::file_failed(&std::env::temp_dir(), error))?;
        let runtime = options.builder_in(scratch.path().join("data")).open().await?;
        let added = runtime.add_plugin(read(&self.file, runtime.plugin_limit())?).await?;
        let plugin = TestPlugin { runtime: &runtime, terminal, label: label(&added.summary) };

        let mut checks =
            vec![Check::new(format!("{} loads, and describes itself", plugin.label), None)];
        for role in added.roles {
            let accepted = cases.iter().filter_map(|case| case.accepted_by(role)).collect();
            checks.extend(plugin.conform(role, &added.schemas[role.as_str()], accepted).await);
        }
        for case in &cases {
            checks.push(case.check(&plugin).await);
        }
        terminal.show(&checks, |checks| checks.iter().flat_map(Check::lines).collect())?;
        Ok(crate::command::success_if(checks.iter().all(|check| check.ok)))
    }
}

impl Check {
    fn new(name: String, failure: Option<String>) -> Self {
        Self { name, ok: failure.is_none(), failure }
    }

    fn lines(&self) -> Vec<String> {
        match &self.failure {
            None => vec![format!("ok     {}", self.name)],
            Some(failure) => vec![format!("FAILED {}", self.name), format!("       {failure}")],
        }
    }
}

impl TestPlugin<'_> {
    async fn rehearse(&self, rehearsal: &Rehearsal) -> Result<Rehearsed> {
        self.runtime.rehearse(&self.label, rehearsal).await
    }
}
