mod replay;

use std::fmt::Display;
use std::process::ExitCode;

use eclusa::{
    Cause, Discarded, MessageFilter, MessageRecord, MessageState, Receipt, Result, Retried, Runtime,
};
use eclusa_core::time;
use jiff::Timestamp;
use serde_json::json;

use crate::terminal::{Terminal, counted, counts};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List or search messages, newest first
    #[command(after_help = "Examples:
  eclusa message list --job plant/state --state dead
  eclusa message list --text PO-4711")]
    List {
        #[command(flatten)]
        page: Page,
    },
    /// Print messages as cases for plugin test, each with what the version in use gives for it
    ///
    /// A case never expects a crash, so that of such a message fails until the plugin is fixed.
    #[command(after_help = "Example:
  eclusa message export --job plant/state --state dead > cases-dead.json")]
    Export {
        #[command(flatten)]
        page: Page,
        /// The plugin that the cases are for [default: the jobs' only one that is not built in]
        #[arg(long, value_name = "NAME")]
        plugin: Option<String>,
    },
    /// Count the dead messages, by job and problem code
    Causes {
        #[command(flatten)]
        filter: Filter,
    },
    /// Show a message, with its payload and what happened at the destination
    Show {
        /// The message
        id: String,
    },
    /// Make dead messages pending again, for serve or the next collect that routes there
    ///
    /// Each writes only what no later message has written. One for which that cannot be known
    /// stays dead, and the command exits with 1.
    #[command(after_help = "Examples:
  eclusa message retry --job plant/state
  eclusa message retry --job plant/removed --to plant/state")]
    Retry {
        #[command(flatten)]
        which: Which,
        /// Write each one whole, even over what later messages have written; a newer_field still holds
        #[arg(long)]
        overwrite: bool,
        /// Move the pending and dead messages of a removed job to this delivery
        #[arg(long, value_name = "APP/JOB")]
        to: Option<String>,
    },
    Replay(replay::Replay),
    /// Make a delivery's pending message dead, so that those behind it can go on
    Fail {
        /// The message
        id: String,
    },
    /// Remove messages for good
    #[command(after_help = "Examples:
  eclusa message discard --job plant/state --state dead
  eclusa message discard --job plant/erp --code webhook_refused --mark")]
    Discard {
        #[command(flatten)]
        which: Which,
        /// Mark the documents that wait for them; without this, those are collected again
        #[arg(long)]
        mark: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Filter {
    /// Only this job's
    #[arg(long, value_name = "APP/JOB")]
    job: Option<String>,
    /// Only those that are pending, delivered or dead; to retry and discard, by default dead
    #[arg(long, value_parser = state)]
    state: Option<MessageState>,
    /// Only those whose payload holds this text
    #[arg(long)]
    text: Option<String>,
    /// Only those that this collector made
    #[arg(long, value_name = "APP/JOB")]
    source: Option<String>,
    /// Only those whose problem has this code
    #[arg(long)]
    code: Option<String>,
    /// Only those since a time, or since a span of time ago, such as 24h
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    since: Option<Timestamp>,
    /// Only those from before a time
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    until: Option<Timestamp>,
}

#[derive(clap::Args)]
pub(crate) struct Page {
    #[command(flatten)]
    filter: Filter,
    /// Only those older than this message
    #[arg(long, value_name = "ID")]
    before: Option<String>,
    /// How many at most
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

#[derive(clap::Args)]
pub(crate) struct Which {
    /// One message; or else give --job or another condition
    #[arg(conflicts_with = "Filter")]
    #[arg(required_unless_present_any = ["job", "text", "source", "code", "since", "until"])]
    id: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// Only count them; for a retry, also say which could undo a later write
    #[arg(long)]
    dry_run: bool,
}

impl Command {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let show_count = |done: &str, count: u64| {
            terminal.show_line(&json!({ done: count }), format!("{count} {done}"))
        };
        match self {
            Self::List { page } => {
                let heading = ["ID", "JOB", "STATE", "PROBLEM", "PAYLOAD"];
                terminal.show_table(&runtime.messages(page.filter()?).await?, heading, row)
            }
            Self::Export { page, plugin } => {
                let exported = runtime.export_cases(page.filter()?, plugin.as_deref()).await?;
                terminal.warn(&exported.warnings);
                terminal.print(format!("{:#}\n", json!(exported.cases)))
            }
            Self::Causes { filter } => {
                let row = |cause: &Cause| {
                    [cause.count.to_string(), cause.job.clone(), terminal.brief(&cause.problem)]
                };
                let causes = runtime.causes(filter.into()).await?;
                terminal.show_table(&causes, ["DEAD", "JOB", "THE NEWEST"], row)
            }
            Self::Show { id } => {
                terminal.show(&runtime.message(id.parse()?).await?, |found| detail(found, terminal))
            }
            Self::Replay(command) => command.run(runtime, terminal).await,
            Self::Retry { which, overwrite, to } => {
                let Which { id, filter, dry_run } = which;
                let retry =
                    runtime.retrying().to(to.as_deref()).overwrite(overwrite).dry_run(dry_run);
                let done = match id {
                    Some(id) => retry.one(id.parse()?).await?,
                    None => retry.matching(filter.into()).await?,
                };
                terminal.warn(&done.warnings);
                show_retried(&done, dry_run, terminal)
            }
            Self::Discard { which: Which { id, filter, dry_run: true }, .. } => {
                let mut filter = MessageFilter::from(filter);
                filter.id = id.map(|id| id.parse()).transpose()?;
                // A message that is named by id is discarded in any state.
                let filter = if filter.id.is_some() { filter } else { filter.or_dead() };
                show_count("found", runtime.count(filter).await?)
            }
            Self::Fail { id } => show_count("failed", runtime.fail(id.parse()?).await.map(|_| 1)?),
            Self::Discard { which, mark } => {
                let discard = runtime.discarding().mark(mark);
                let done = match which.id {
                    Some(id) => discard.one(id.parse()?).await?,
                    None => discard.matching(which.filter.into()).await?,
                };
                let shown = json!({ "discarded": done.count, "marked": done.marked, "collected_again": done.collected_again });
                terminal.show(&shown, |_| discarded(done))
            }
        }
    }
}

impl Page {
    fn filter(self) -> Result<MessageFilter> {
        let mut filter = MessageFilter::from(self.filter);
        filter.before = self.before.map(|id| id.parse()).transpose()?;
        filter.limit = Some(self.limit);
        Ok(filter)
    }
}

impl From<Filter> for MessageFilter {
    fn from(Filter { job, state, text, source, code, since, until }: Filter) -> Self {
        let mut filter = Self::default();
        filter.job = job;
        filter.state = state;
        filter.text = text;
        filter.source = source;
        filter.code = code;
        filter.since = since;
        filter.until = until;
        filter
    }
}

fn show_retried(done: &Retried, dry_run: bool, terminal: &Terminal) -> Result<ExitCode> {
    let (verb, count) =
        if dry_run { ("found", done.count + done.refused) } else { ("retried", done.count) };
    let parts = [
        ("superseded", done.superseded, "they write only what no later message has written"),
        ("refused", done.refused, "they could undo a later write"),
    ];
    let mut shown = json!({ verb: count });
    let mut lines = vec![format!("{count} {verb}")];
    for (name, count, note) in parts.into_iter().filter(|(_, count, _)| *count > 0) {
        shown[name] = count.into();
        lines.push(format!("  {count} {name}: {note}"));
    }
    terminal.show(&shown, |_| lines)?;
    Ok(super::success_if(dry_run || done.refused == 0))
}

fn discarded(Discarded { count, marked, collected_again, .. }: Discarded) -> Vec<String> {
    let outcomes = [(marked, "marked"), (collected_again, "collected again")];
    let outcomes = outcomes.into_iter().filter(|(documents, _)| *documents > 0);
    let outcomes = outcomes.map(|(documents, outcome)| {
        format!("{} will be {outcome}", counted(documents, "document"))
    });
    [format!("{count} discarded")].into_iter().chain(outcomes).collect()
}

fn state(name: &str) -> Result<MessageState, &'static str> {
    serde_json::from_value(name.to_lowercase().into()).map_err(|_| "use pending, delivered or dead")
}

fn row(MessageRecord { message, job, state, problem, .. }: &MessageRecord) -> [String; 5] {
    let code = problem.as_ref().map(|problem| problem.code().to_owned()).unwrap_or_default();
    let payload = message.payload.get().chars().take(60).collect();
    [message.id.to_string(), job.clone(), state.as_str().into(), code, payload]
}

fn detail(record: &MessageRecord, terminal: &Terminal) -> Vec<String> {
    let mut lines = Vec::new();
    let mut add = |label: &str, value: &dyn Display| lines.push(format!("{label:10}{value}"));
    add("id", &record.message.id);
    add("job", &record.job);
    if let Some(source) = &record.source {
        add("source", source);
    }
    add("created", &record.created_at);
    add("state", &record.state.as_str());
    add("attempts", &record.attempts);
    if let Some(revision) = &record.revision {
        add("revision", revision);
    }
    if let Some(plugin) = &record.plugin {
        add("plugin", plugin);
    }
    if record.plugins.len() > 1 {
        add("versions", &record.plugins.join(", "));
    }
    if let Some(receipt) = &record.receipt {
        add("receipt", &effects(receipt));
        for item in &receipt.rejected {
            let problem = terminal.brief(&item.problem);
            add("rejected", &format!("index {}: {problem}", item.index));
        }
    } else if let Some(problem) = &record.problem {
        add("problem", &terminal.brief(problem));
    }
    if let Some(hint) = record.problem.as_ref().and_then(|it| it.hint(terminal.language)) {
        add("hint", &hint);
    }
    add("payload", &record.message.payload);
    lines
}

fn effects(receipt: &Receipt) -> String {
    let Receipt { inserted, matched, modified, upserted, deleted, skipped, sent, .. } = receipt;
    let usual = match sent {
        0 => format!(
            "{inserted} inserted, {matched} matched, {modified} modified, {upserted} upserted, \
             {deleted} deleted, {skipped} skipped"
        ),
        _ => format!("{sent} sent"),
    };
    let rare = [(receipt.coalesced, "coalesced"), (receipt.held_back, "held back")];
    counts(rare).fold(usual, |text, count| format!("{text}, {count}"))
}
