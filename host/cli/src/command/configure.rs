use std::path::PathBuf;
use std::process::ExitCode;

use eclusa::{Applied, Configuration, Item, ItemChange, Result, Runtime};
use eclusa_core::Code;

use crate::terminal::{Terminal, or_say};

/// Check a configuration file, then save all of it or none
///
/// It creates or replaces the connections and applications that the file names, and leaves
/// the others. No server has to be reachable. Several files are merged by key, each over the
/// ones before it.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eclusa apply plant.toml\n  eclusa apply base.toml site.toml --dry-run"
)]
pub(crate) struct Apply {
    /// TOML or JSON files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Only check it, and show what it would change
    #[arg(long)]
    dry_run: bool,
}

/// Remove a connection, an application or a job
///
/// A collector's checkpoints go with it. Messages in the outbox stay.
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
    /// The application or the job
    #[arg(value_name = "APP[/JOB]")]
    name: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Connection,
    Application,
    Collector,
    Delivery,
    Webhook,
}

impl Apply {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let files = self.files.iter().map(Configuration::read).collect::<Result<Vec<_>>>()?;
        let configuration = files.into_iter().reduce(Configuration::merge).unwrap_or_default();
        let applied = if self.dry_run {
            runtime.check(&configuration).await
        } else {
            runtime.apply(&configuration).await
        };
        // A problem that names a field is a configuration error, whatever code the plugin gave it.
        let applied = match applied {
            Err(problem) if problem.field().is_some() => {
                terminal.report(Some(&problem));
                return Ok(ExitCode::from(2));
            }
            applied => applied?,
        };
        report(&applied, if self.dry_run { "valid" } else { "saved" }, terminal)
    }
}

impl Delete {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let item = match self.kind {
            Kind::Connection => Item::Connection,
            Kind::Application => Item::Application,
            Kind::Collector => Item::Collector,
            Kind::Delivery => Item::Delivery,
            Kind::Webhook => Item::Webhook,
        };
        let applied = runtime.edit(item(self.name.clone())).dry_run(self.dry_run).delete().await?;
        terminal.warn(&applied.warnings);
        let state = if self.dry_run { "can be deleted" } else { "deleted" };
        terminal.show(&applied, |_| {
            [vec![format!("{}: {state}", self.name)], changes(&applied, terminal)].concat()
        })
    }
}

impl Switch {
    /// If a collector shares its name with a delivery or a webhook, this switches both.
    pub(super) async fn run(
        self,
        is_enabled: bool,
        runtime: &Runtime,
        terminal: &Terminal,
    ) -> Result<ExitCode> {
        let switch =
            |item: fn(String) -> Item| runtime.edit(item(self.name.clone())).enable(is_enabled);
        let sink = async || match switch(Item::Delivery).await {
            Err(missing) if missing.is(Code::NotFound) => {
                let webhook = switch(Item::Webhook).await;
                webhook.map_err(|error| if error.is(Code::NotFound) { missing } else { error })
            }
            delivery => delivery,
        };
        let applied = match self.name.contains('/') {
            true => match (switch(Item::Collector).await, sink().await) {
                (Err(missing), other) | (other, Err(missing)) if missing.is(Code::NotFound) => {
                    other?
                }
                (collector, delivery) => collector.and(delivery)?,
            },
            false => switch(Item::Application).await?,
        };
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

pub(super) fn report(applied: &Applied, state: &str, terminal: &Terminal) -> Result<ExitCode> {
    terminal.warn(&applied.warnings);
    terminal.show(applied, |applied| {
        let connections =
            applied.connections.iter().map(|name| format!("connection {name}: {state}"));
        let chosen = |(name, plugins): (_, &Vec<_>)| {
            format!("application {name}: uses {}", plugins.join(", "))
        };
        let lines = connections
            .chain(applied.applications.iter().map(|name| format!("application {name}: {state}")))
            .chain(applied.plugins.iter().map(chosen))
            .chain(changes(applied, terminal));
        or_say("the file names no connection and no application", lines)
    })
}

/// Leaves out consequences that are also warnings, since those were already printed.
fn changes(applied: &Applied, terminal: &Terminal) -> Vec<String> {
    let mut lines = Vec::new();
    for ItemChange { kind, name, change, keys, consequences, .. } in &applied.changes {
        let keys = if keys.is_empty() { String::new() } else { format!(": {}", keys.join(", ")) };
        lines.push(format!("  {change} {kind} {name}{keys}"));
        let unprinted = consequences.iter().filter(|problem| !applied.warnings.contains(problem));
        lines.extend(unprinted.map(|problem| format!("    {}", terminal.brief(problem))));
    }
    lines
}
