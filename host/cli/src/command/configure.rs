use std::path::PathBuf;
use std::process::ExitCode;

use eclusa::{Applied, Configuration, Item, Result, Runtime, Tried};
use eclusa_core::Code;

use super::plan;
use super::trial::{self, Traffic};
use crate::terminal::Terminal;

/// Check a configuration file, then save all of it or none
///
/// It creates or replaces the connections, applications and mirrors that the file names, and
/// leaves the others. No server has to be reachable. Several files are merged by key, each over
/// the ones before it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  eclusa apply plant.toml
  eclusa apply base.toml site.toml --dry-run
  eclusa apply plant.toml --try --since 24h")]
#[command(mut_group("Traffic", |group| group.requires("is_trial")))]
pub(crate) struct Apply {
    /// TOML or JSON files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Only check it, and show what it would change
    #[arg(long)]
    dry_run: bool,
    /// Save nothing, and run it beside what is saved, on real traffic
    ///
    /// Both get the deliveries' retained messages and each collector's next page. It shows what
    /// they do differently. It exits with 1 if anything differs, and with 2 if it compared nothing.
    #[arg(long = "try")]
    is_trial: bool,
    #[command(flatten)]
    traffic: Traffic,
}

/// Give an application, a mirror or a job another name
///
/// Its messages and checkpoints follow it, and so does its name in deliver_to and in the scopes
/// of tokens. If a collector shares its name with a delivery or a webhook, both are renamed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  eclusa rename plant north-plant
  eclusa rename plant/events readings")]
pub(crate) struct Rename {
    /// The application, the mirror or the job
    #[arg(value_name = "APP[/JOB]")]
    old: String,
    /// Its new name; a job stays in its application
    new: String,
    /// Only check that it can be renamed
    #[arg(long)]
    dry_run: bool,
}

/// Remove a connection, an application, a mirror or a job
///
/// A collector's checkpoints go with it. Messages in the outbox stay, and so does a mirror's copy.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  eclusa delete collector plant/events
  eclusa delete application plant")]
pub(crate) struct Delete {
    /// What it is
    kind: Kind,
    /// Its name; a job's is APPLICATION/JOB
    name: String,
    /// Only check that it can be removed
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub(crate) struct Switch {
    /// The application, the mirror or the job
    #[arg(value_name = "APP[/JOB]")]
    name: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Connection,
    Application,
    Mirror,
    Collector,
    Delivery,
    Webhook,
}

impl Apply {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let files = self.files.iter().map(Configuration::read).collect::<Result<Vec<_>>>()?;
        let configuration = files.into_iter().reduce(Configuration::merge).unwrap_or_default();
        match self.submit(&configuration, runtime, terminal).await {
            // A problem that names a field is a configuration error, whatever its code. A trial
            // that fails has compared nothing, and scripts read 1 as "it differs".
            Err(problem) if problem.field().is_some() || self.is_trial => {
                terminal.report(Some(&problem));
                Ok(ExitCode::from(2))
            }
            result => result,
        }
    }

    async fn submit(
        &self,
        configuration: &Configuration,
        runtime: &Runtime,
        terminal: &Terminal,
    ) -> Result<ExitCode> {
        if self.is_trial {
            let Traffic { last, since } = self.traffic;
            let proposal = runtime.trying(configuration).last(last).since(since);
            report_tried(&proposal.compare().await?, configuration, terminal)
        } else if self.dry_run {
            plan::report(&runtime.check(configuration).await?, configuration, "valid", terminal)
        } else {
            plan::report(&runtime.apply(configuration).await?, configuration, "saved", terminal)
        }
    }
}

fn report_tried(tried: &Tried, file: &Configuration, terminal: &Terminal) -> Result<ExitCode> {
    terminal.warn(&tried.applied.warnings);
    tried.trials.iter().for_each(|trial| terminal.warn(&trial.warnings));
    terminal.show(tried, |Tried { applied, trials, .. }| {
        let plan = plan::lines(applied, file, "valid", terminal);
        [plan, trial::by_application(trials, terminal)].concat()
    })?;
    Ok(trial::verdict(&tried.trials, terminal))
}

impl Rename {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let Self { old, new, dry_run } = self;
        let items = items_named(&old, runtime).await?;
        let rename = |dry_run| {
            let new = &new;
            edit_each(&items, move |item| runtime.edit(item).dry_run(dry_run).rename(new))
        };
        // Check both jobs first, so that a name that one of them cannot take changes neither.
        if items.len() > 1 && !dry_run {
            rename(true).await?;
        }
        let state = if dry_run { "can be renamed" } else { "renamed" };
        plan::report_edit(&rename(dry_run).await?, format!("{old}: {state}"), terminal)
    }
}

impl Delete {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let item = match self.kind {
            Kind::Connection => Item::Connection,
            Kind::Application => Item::Application,
            Kind::Mirror => Item::Mirror,
            Kind::Collector => Item::Collector,
            Kind::Delivery => Item::Delivery,
            Kind::Webhook => Item::Webhook,
        };
        let applied = runtime.edit(item(self.name.clone())).dry_run(self.dry_run).delete().await?;
        let state = if self.dry_run { "can be deleted" } else { "deleted" };
        plan::report_edit(&applied, format!("{}: {state}", self.name), terminal)
    }
}

impl Switch {
    pub(super) async fn run(
        self,
        is_enabled: bool,
        runtime: &Runtime,
        terminal: &Terminal,
    ) -> Result<ExitCode> {
        let items = items_named(&self.name, runtime).await?;
        let applied = edit_each(&items, |item| runtime.edit(item).enable(is_enabled)).await?;
        terminal.warn(&applied.warnings);
        let state = if is_enabled { "resumed" } else { "paused" };
        terminal.show_line(&applied, format!("{}: {state}", self.name))
    }
}

pub(super) async fn export(runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
    let configuration = runtime.export().await?;
    match terminal.json {
        true => terminal.print(format!("{:#}\n", configuration.to_json())),
        false => terminal.print(configuration.to_toml()),
    }
}

/// The application, the mirror or the jobs with this name. A collector may share its name with a
/// delivery or a webhook.
async fn items_named(name: &str, runtime: &Runtime) -> Result<Vec<Item>> {
    if !name.contains('/') {
        return Ok(vec![Item::Application(name.into())]);
    }
    let mut items = Vec::new();
    for item in [Item::Collector, Item::Delivery, Item::Webhook].map(|kind| kind(name.into())) {
        match runtime.get(&item).await {
            Ok(_) => items.push(item),
            Err(problem) if problem.is(Code::NotFound) => {}
            Err(problem) => return Err(problem),
        }
    }
    // If there is no such job, the edit of a delivery reports that.
    Ok(if items.is_empty() { vec![Item::Delivery(name.into())] } else { items })
}

/// Edits the items one after another, and joins the results.
async fn edit_each<F>(items: &[Item], edit: impl Fn(Item) -> F) -> Result<Applied>
where
    F: Future<Output = Result<Applied>>,
{
    let mut joined = Applied::default();
    for item in items {
        let mut applied = edit(item.clone()).await?;
        joined.applications = applied.applications;
        joined.changes.append(&mut applied.changes);
        joined.plugins.append(&mut applied.plugins);
        joined.revisions.append(&mut applied.revisions);
        joined.warnings.append(&mut applied.warnings);
    }
    Ok(joined)
}
