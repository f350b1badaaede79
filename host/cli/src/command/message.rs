mod replay;

use std::fmt::Display;
use std::process::ExitCode;

use eclusa::{
    Cause, Discard, Discarded, MessageFilter, MessageRecord, MessageState, Receipt, Result,
    Retried, Retry, Runtime,
};
use eclusa_core::time;
use jiff::Timestamp;
use serde_json::json;

use crate::terminal::{Terminal, counted, table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List or search messages, newest first
    #[command(after_help = "Examples:
  eclusa message list --job plant/state --state dead
  eclusa message list --text PO-4711")]
    List {
        #[command(flatten)]
        filter: Filter,
        /// Only those older than this message
        #[arg(long, value_name = "ID")]
        before: Option<String>,
        /// How many at most
        #[arg(long, default_value_t = 50)]
        limit: usize,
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
    #[command(after_help = "Example:\n  eclusa message retry --job plant/state")]
    Retry {
        #[command(flatten)]
        which: Which,
        /// Write each one whole, even over what later messages have written; a newer_field still holds
        #[arg(long)]
        overwrite: bool,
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
        let (done, count) = match self {
            Self::List { filter, before, limit } => {
                let mut filter = MessageFilter::from(filter);
                filter.before = before.map(|id| id.parse()).transpose()?;
                filter.limit = Some(limit);
                return terminal.show(&runtime.messages(filter).await?, |records| list(records));
            }
            Self::Causes { filter } => {
                let row = |cause: &Cause| {
                    [cause.count.to_string(), cause.job.clone(), terminal.brief(&cause.problem)]
                };
                let causes = runtime.causes(filter.into()).await?;
                return terminal.show(&causes, |all| {
                    table(["DEAD", "JOB", "THE NEWEST"], all.iter().map(row))
                });
            }
            Self::Show { id } => {
                let record = runtime.message(id.parse()?).await?;
                return terminal.show(&record, |record| detail(record, terminal));
            }
            Self::Replay(command) => return command.run(runtime, terminal).await,
            Self::Retry { which, overwrite } => {
                let dry_run = which.dry_run;
                let done =
                    which.retry(runtime.retrying().overwrite(overwrite).dry_run(dry_run)).await?;
                terminal.warn(&done.warnings);
                return show_retried(&done, dry_run, terminal);
            }
            Self::Discard { which, .. } if which.dry_run => {
                let filter = which.into_filter()?;
                // A message that is named by id is discarded in any state.
                let filter = if filter.id.is_some() { filter } else { filter.or_dead() };
                ("found", runtime.count(filter).await?)
            }
            Self::Fail { id } => ("failed", runtime.fail(id.parse()?).await.map(|_| 1)?),
            Self::Discard { which, mark } => {
                let done = which.discard(runtime.discarding().mark(mark)).await?;
                let shown = json!({ "discarded": done.count, "marked": done.marked, "collected_again": done.collected_again });
                return terminal.show(&shown, |_| discarded(done));
            }
        };
        terminal.show(&json!({ done: count }), |_| vec![format!("{count} {done}")])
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

impl Which {
    fn into_filter(self) -> Result<MessageFilter> {
        let mut filter = MessageFilter::from(self.filter);
        filter.id = self.id.map(|id| id.parse()).transpose()?;
        Ok(filter)
    }

    async fn retry(self, retry: Retry<'_>) -> Result<Retried> {
        match self.id {
            Some(id) => retry.one(id.parse()?).await,
            None => retry.matching(self.filter.into()).await,
        }
    }

    async fn discard(self, discard: Discard<'_>) -> Result<Discarded> {
        match self.id {
            Some(id) => discard.one(id.parse()?).await,
            None => discard.matching(self.filter.into()).await,
        }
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

fn name(state: MessageState) -> String {
    format!("{state:?}").to_lowercase()
}

fn list(records: &[MessageRecord]) -> Vec<String> {
    let row = |record: &MessageRecord| {
        let code = record.problem.as_ref().map(|problem| problem.code().to_owned());
        let payload = record.message.payload.get().chars().take(60).collect();
        [
            record.message.id.to_string(),
            record.job.clone(),
            name(record.state),
            code.unwrap_or_default(),
            payload,
        ]
    };
    table(["ID", "JOB", "STATE", "PROBLEM", "PAYLOAD"], records.iter().map(row))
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
    add("state", &name(record.state));
    add("attempts", &record.attempts);
    if let Some(plugin) = &record.plugin {
        add("plugin", plugin);
    }
    if record.plugins.len() > 1 {
        add("versions", &record.plugins.join(", "));
    }
    match &record.receipt {
        Some(receipt) => {
            add("receipt", &effects(receipt));
            for item in &receipt.rejected {
                let problem = terminal.brief(&item.problem);
                add("rejected", &format!("index {}: {problem}", item.index));
            }
        }
        None => {
            if let Some(problem) = &record.problem {
                add("problem", &terminal.brief(problem));
            }
        }
    }
    if let Some(hint) = record.problem.as_ref().and_then(|it| it.hint(terminal.language)) {
        add("hint", &hint);
    }
    add("payload", &record.message.payload);
    lines
}

fn effects(receipt: &Receipt) -> String {
    let Receipt { inserted, matched, modified, upserted, deleted, skipped, sent, .. } = receipt;
    if *sent > 0 {
        return format!("{sent} sent");
    }
    let coalesced = (receipt.coalesced > 0).then(|| format!(", {} coalesced", receipt.coalesced));
    let coalesced = coalesced.unwrap_or_default();
    format!(
        "{inserted} inserted, {matched} matched, {modified} modified, {upserted} upserted, \
         {deleted} deleted, {skipped} skipped{coalesced}"
    )
}
