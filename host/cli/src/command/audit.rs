use std::process::ExitCode;

use eclusa::{AuditEntry, AuditFilter, Result, Runtime};
use eclusa_core::time;
use jiff::Timestamp;
use serde_json::Value;

use crate::terminal::{Terminal, table};

/// Show who changed what, newest first
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eclusa audit plant --since 7d\n  eclusa audit --who night-shift --json"
)]
pub(crate) struct Audit {
    /// Only the changes to this application, job, connection or token
    subject: Option<String>,
    /// Only those of this token or user
    #[arg(long, value_name = "NAME")]
    who: Option<String>,
    /// Only this action, such as message.retry, or those with this noun
    #[arg(long)]
    action: Option<String>,
    /// Only those since a time, or since a span of time ago, such as 24h
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    since: Option<Timestamp>,
    /// Only those from before a time
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    until: Option<Timestamp>,
    /// Only those older than this entry, for the next page
    #[arg(long, value_name = "ID")]
    before: Option<String>,
    /// How many at most
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

impl Audit {
    pub(super) async fn run(self, runtime: &Runtime, terminal: &Terminal) -> Result<ExitCode> {
        let Self { subject, who, action, since, until, before, limit } = self;
        let mut filter = AuditFilter::default();
        filter.who = who;
        filter.action = action;
        filter.subject = subject;
        filter.since = since;
        filter.until = until;
        filter.before = before;
        filter.limit = Some(limit);
        terminal.show(&runtime.audit(filter).await?, |page| {
            let heading = ["WHEN", "WHO", "ACTION", "SUBJECT", "CHANGE"];
            let older = page.next.iter().map(|next| format!("for older ones, add --before {next}"));
            table(heading, page.entries.iter().map(row)).into_iter().chain(older).collect()
        })
    }
}

/// Shows only the keys that differ.
fn row(AuditEntry { at, who, action, subject, before, after, .. }: &AuditEntry) -> [String; 5] {
    let keys = |value: &Value| value.as_object().cloned().unwrap_or_default();
    let mut all = keys(after);
    all.extend(keys(before).into_iter().filter(|(key, _)| after.get(key).is_none()));
    let change = |key: &String| match (&before[key], &after[key]) {
        (was, is) if was == is && key != "id" => None,
        (was, is) if was.is_null() || was == is => Some(format!("{key} {is}")),
        (was, Value::Null) => Some(format!("{key} was {was}")),
        (was, is) => Some(format!("{key} {was} → {is}")),
    };
    let changes = Vec::from_iter(all.keys().filter_map(change)).join(", ");
    let shown = match changes.char_indices().nth(200) {
        Some((end, _)) => format!("{}…", &changes[..end]),
        None => changes,
    };
    [format!("{at:.0}"), who.clone(), action.clone(), subject.clone(), shown]
}
