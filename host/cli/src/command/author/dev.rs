//! `plugin dev`: builds, tests and tries a plugin's project, again after each change.

mod project;

use std::process::ExitCode;

use eclusa::{Item, Result, Runtime, Trial};
use serde::Serialize;

use self::project::Project;
use super::test::{self, Case, Check};
use crate::command::plugin::load;
use crate::command::trial::{self, Overrides, Traffic};
use crate::command::with_runtime;
use crate::options::Options;
use crate::terminal::Terminal;

/// Build, test and try the plugin in this folder, and again whenever a source file changes
///
/// It runs build.sh, then the cases in cases*.json, and then the build beside the version in use,
/// as plugin try does. Nothing is added or written, and the build needs no new version number.
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  eclusa plugin dev plant
  eclusa plugin dev plant/readings --input scans.jsonl --settings '{"to": "K"}'"#)]
#[command(mut_group("Traffic", |group| group.requires("target")))]
#[command(mut_group("Overrides", |group| group.requires("target")))]
pub(crate) struct Dev {
    /// Where to try it; without this, it is only built and tested
    #[arg(value_name = "APP[/JOB]")]
    target: Option<String>,
    #[command(flatten)]
    traffic: Traffic,
    #[command(flatten)]
    overrides: Overrides,
    /// The shell command that writes the .wasm file to this folder [default: sh build.sh]
    #[arg(long, value_name = "COMMAND")]
    build: Option<String>,
    /// Do it once. Exit with 1 if a check fails or anything differs, and 2 if nothing was compared
    #[arg(long)]
    once: bool,
}

/// What became of one build.
#[derive(Serialize)]
struct Round {
    checks: Vec<Check>,
    trial: Option<Trial>,
}

impl Dev {
    pub(super) async fn run(self, options: &Options, terminal: &Terminal) -> Result<ExitCode> {
        let inputs = self.overrides.input.clone().into_iter().chain(self.overrides.settings_file());
        let project = Project::here(self.build.clone(), inputs.collect())?;
        let work = async |runtime: &Runtime| {
            tokio::select! {
                ended = self.repeat(&project, runtime, terminal) => ended,
                Ok(()) = tokio::signal::ctrl_c() => Ok(ExitCode::from(130)),
            }
        };
        match self.target {
            Some(_) => with_runtime(options.builder()?.open().await?, work).await,
            None => super::with_scratch_runtime(options, work).await,
        }
    }

    async fn repeat(
        &self,
        project: &Project,
        runtime: &Runtime,
        terminal: &Terminal,
    ) -> Result<ExitCode> {
        // No edit can fix a mistyped name, so it is refused before the first build.
        if let Some(application) = self.target.as_ref().and_then(|name| name.split('/').next()) {
            runtime.get(&Item::Application(application.into())).await?;
        }
        loop {
            // A file that is saved during the build starts another one.
            let sources = project.sources();
            let round = Box::pin(self.round(project, runtime, terminal)).await;
            let code = round.unwrap_or_else(|problem| terminal.fail(&problem));
            if self.once {
                return Ok(code);
            }
            terminal.note(["waiting for a change", "aguardando uma alteração"]);
            project.changed(&sources).await;
        }
    }

    async fn round(
        &self,
        project: &Project,
        runtime: &Runtime,
        terminal: &Terminal,
    ) -> Result<ExitCode> {
        let cases = Case::read_all(&project.cases())?;
        let options = self.overrides.with(&self.traffic)?;
        terminal.note(["building", "construindo"]);
        let plugin = load(runtime, &project.build().await?).await?;
        let checks = test::check(&plugin, &cases, terminal).await;
        let tried = match &self.target {
            Some(target) => plugin.compare(target, &options).await.map(Some),
            None => Ok(None),
        };
        let round = Round { checks, trial: tried.clone().unwrap_or_default() };
        terminal.show(&round, |round| round.lines(terminal))?;
        let of_trial = match tried {
            Ok(Some(trial)) => {
                terminal.warn(&trial.warnings);
                trial::verdict(&[trial], terminal)
            }
            Ok(None) => ExitCode::SUCCESS,
            Err(problem) => trial::failed(&problem, terminal),
        };
        let has_passed = round.checks.iter().all(|check| check.ok);
        Ok(if has_passed { of_trial } else { ExitCode::FAILURE })
    }
}

impl Round {
    fn lines(&self, terminal: &Terminal) -> Vec<String> {
        let failed = Vec::from_iter(self.checks.iter().filter(|check| !check.ok));
        let summary = format!("{} checks: {} failed", self.checks.len(), failed.len());
        let of_trial = self.trial.iter().flat_map(|trial| trial::lines(trial, terminal));
        failed.into_iter().flat_map(Check::lines).chain([summary]).chain(of_trial).collect()
    }
}
