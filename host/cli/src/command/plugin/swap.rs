//! Trying, swapping and rolling back a plugin's version, in one application or in all.

use std::process::ExitCode;

use eclusa::{Result, RolledOut, Runtime, Swap, SwapCause, Trial};
use eclusa_core::problem;
use serde_json::Value;

use super::{is_file, load};
use crate::command::success_if;
use crate::command::trial::{self, Overrides, Traffic};
use crate::terminal::{Terminal, or_say};

/// Run a version beside the one in use, on real traffic, and write nothing
///
/// Both get the deliveries' retained messages and each collector's next page. It shows what
/// they do differently. It exits with 1 if anything differs, and with 2 if it compared nothing.
/// A .wasm file is tried without being added, and needs no new version number.
#[derive(clap::Args)]
#[command(override_usage = "eclusa plugin try [OPTIONS] <APP|--all> <NAME@VERSION|FILE>")]
#[command(after_help = "Examples:
  eclusa plugin try plant acme@1.2.0 --since 24h
  eclusa plugin try --all acme@1.2.0
  eclusa plugin try plant acme.wasm --input scans.jsonl")]
pub(crate) struct Try {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    traffic: Traffic,
    #[command(flatten)]
    overrides: Overrides,
}

/// Swap an application to another version of a plugin, under traffic
///
/// The version must first accept every job and checkpoint. If within 24 hours the former one
/// does better on the same input, the swap is undone by itself.
///
/// With --all it checks every application first, and then swaps one at a time. It stops at the
/// first that is rolled back, exits with 1, and can be run again.
#[derive(clap::Args)]
#[command(override_usage = "eclusa plugin use [OPTIONS] <APP|--all> <NAME@VERSION>")]
#[command(after_help = "Examples:
  eclusa plugin use plant acme@1.2.0 --if-same
  eclusa plugin use --all acme@1.2.0")]
#[command(mut_group("Traffic", |group| group.requires("if_same")))]
pub(crate) struct Use {
    #[command(flatten)]
    target: Target,
    /// Try it first, and swap only if something was compared and nothing differs
    #[arg(long)]
    if_same: bool,
    #[command(flatten)]
    traffic: Traffic,
    /// Never undo this swap by itself
    #[arg(long)]
    no_probation: bool,
    /// Only check that it can be done
    #[arg(long)]
    dry_run: bool,
}

/// Undo an application's last swap
#[derive(clap::Args)]
#[command(override_usage = "eclusa plugin rollback [OPTIONS] <APP> [NAME[@VERSION]]
       eclusa plugin rollback [OPTIONS] --all <NAME[@VERSION]>")]
#[command(after_help = "Examples:
  eclusa plugin rollback plant acme@1.2.0
  eclusa plugin rollback --all acme@1.2.0")]
pub(crate) struct Rollback {
    /// The application; left out with --all
    #[arg(value_name = "APP")]
    first: String,
    /// Undo the last swap of this plugin instead; with a version, only while that is in use
    #[arg(value_name = "NAME[@VERSION]")]
    second: Option<String>,
    /// Every application that uses the plugin
    #[arg(long, conflicts_with = "second")]
    all: bool,
    /// Go back to the last checkpoint that the former version can read; messages will repeat
    #[arg(long)]
    rewind: bool,
    /// Only check that it can be done
    #[arg(long)]
    dry_run: bool,
}

// With `--all`, the plugin is the first argument. Clap cannot make the first of two optional
// without misreading a flag that stands between them.
#[derive(clap::Args)]
struct Target {
    /// The application; left out with --all
    #[arg(value_name = "APP")]
    first: String,
    /// The version
    #[arg(value_name = "NAME@VERSION", required_unless_present = "all")]
    second: Option<String>,
    /// Every application that uses the plugin
    #[arg(long, conflicts_with = "second")]
    all: bool,
}

impl Target {
    /// The application, unless it is all of them, and the plugin.
    fn parts(&self) -> (Option<&str>, &str) {
        match &self.second {
            Some(plugin) => (Some(&self.first), plugin),
            None => (None, &self.first),
        }
    }
}

impl Try {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let trials = match self.compare(runtime).await {
            Ok(trials) => trials,
            // Scripts read 1 as "it differs".
            Err(problem) => return Ok(trial::failed(&problem, terminal)),
        };
        trials.iter().for_each(|trial| terminal.warn(&trial.warnings));
        match (self.target.parts(), &trials[..]) {
            ((Some(_), _), [one]) => terminal.show(one, |one| trial::lines(one, terminal))?,
            _ => terminal.show(&trials, |trials| trial::by_application(trials, terminal))?,
        };
        Ok(trial::verdict(&trials, terminal))
    }

    async fn compare(&self, runtime: &Runtime) -> Result<Vec<Trial>> {
        let (application, plugin) = self.target.parts();
        let options = self.overrides.with(&self.traffic)?;
        if is_file(plugin) {
            let loaded = load(runtime, plugin.as_ref()).await?;
            let versions = runtime.plugins().await?.into_iter();
            let versions = versions.filter(|version| version.name == loaded.details().summary.name);
            let mut targets = match application {
                Some(application) => vec![application.to_owned()],
                None => versions.flat_map(|version| version.applications).collect(),
            };
            targets.sort();
            let mut trials = Vec::new();
            for target in targets {
                trials.push(loaded.compare(&target, &options).await?);
            }
            return Ok(trials);
        }
        if options.input.is_some() || options.settings.is_some() {
            return Err(problem!("usage_invalid-overrides"));
        }
        let Traffic { last, since } = self.traffic;
        match application {
            Some(name) => {
                Ok(vec![runtime.candidate(name, plugin).last(last).since(since).compare().await?])
            }
            None => runtime.rollout(plugin).last(last).since(since).compare().await,
        }
    }
}

impl Use {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let Self { target, if_same, traffic: Traffic { last, since }, no_probation, dry_run } =
            self;
        let (application, plugin) = target.parts();
        let Some(application) = application else {
            let rollout = runtime.rollout(plugin).last(last).since(since).if_same(if_same);
            let done = rollout.probation(!no_probation).dry_run(dry_run).swap().await?;
            return report_all(&done, dry_run, terminal);
        };
        let candidate = runtime.candidate(application, plugin).last(last).since(since);
        match candidate.if_same(if_same).probation(!no_probation).dry_run(dry_run).swap().await? {
            Some(swap) => report(&swap, dry_run, terminal),
            None => terminal.show_line(&Value::Null, format!("{plugin} is in use already")),
        }
    }
}

impl Rollback {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let Self { first, second, all, rewind, dry_run } = self;
        if all {
            let done = runtime.rollout(&first).rewind(rewind).dry_run(dry_run).roll_back().await?;
            return report_all(&done, dry_run, terminal);
        }
        let swap = match dry_run {
            true => runtime.check_roll_back(&first, second.as_deref(), rewind).await?,
            false => runtime.roll_back(&first, second.as_deref(), rewind).await?,
        };
        report(&swap, dry_run, terminal)
    }
}

fn report(swap: &Swap, dry_run: bool, terminal: &Terminal) -> Result<ExitCode> {
    terminal.warn(&swap.warnings);
    terminal.show_line(swap, describe(swap, dry_run))
}

fn report_all(done: &RolledOut, dry_run: bool, terminal: &Terminal) -> Result<ExitCode> {
    done.swaps.values().for_each(|swap| terminal.warn(&swap.warnings));
    terminal.show(done, |RolledOut { swaps, left, .. }| {
        let swaps = swaps.iter().map(|(name, swap)| format!("{name}: {}", describe(swap, dry_run)));
        let left = left.iter().map(|name| format!("{name}: left as it was"));
        or_say("no application needs to change", swaps.chain(left))
    })?;
    terminal.report(done.stopped.as_ref());
    Ok(success_if(done.stopped.is_none()))
}

fn describe(swap: &Swap, dry_run: bool) -> String {
    match dry_run {
        true => format!("{} can go from {} to {}", swap.plugin, swap.from, swap.to),
        false => swapped(swap),
    }
}

pub(crate) fn swapped(swap: &Swap) -> String {
    let verb = match swap.cause {
        SwapCause::Rollback => "rolled back",
        SwapCause::AutomaticRollback => "rolled back by itself",
        SwapCause::RollbackRefused => "failed, and could not be rolled back",
        SwapCause::Upgrade => "upgraded",
        _ => "swapped",
    };
    format!("{} {verb} from {} to {}", swap.plugin, swap.from, swap.to)
}
