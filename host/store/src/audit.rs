//! The audit log. Each entry is written in the same transaction as its change.

use std::time::Duration;

use eclusa_config::hidden::hide_webhook;
use eclusa_core::access::Scope;
use eclusa_core::{Fence, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::handle::{Handle, Work};
use crate::records::{Record, Tx};
use crate::{ApplicationRow, AuditStore, digest};
use eclusa_keyspace::{Durability, Order};

/// The most entries that one transaction reads, and the most transactions for one page.
const STEP: usize = 500;
const STEPS: usize = 200;

/// The `who` of the changes that Eclusa makes by itself.
pub const SYSTEM: &str = "eclusa";

/// A change that somebody has made.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct AuditEntry {
    /// A later entry has a greater id.
    pub id: String,
    /// When the change was made.
    #[cfg_attr(feature = "utoipa", schema(value_type = String, format = DateTime))]
    pub at: Timestamp,
    /// `token:NAME`, `user:NAME` for the command, `eclusa`, or whom the library's caller acted for.
    pub who: String,
    /// A noun and a verb, such as `collector.change` or `message.retry`.
    pub action: String,
    /// The name of what was changed. A job's is `application/job`.
    pub subject: String,
    /// The application that it belongs to, if any.
    pub application: Option<String>,
    /// The subject's keys or state before the change. It never holds a secret.
    #[cfg_attr(feature = "utoipa", schema(value_type = Value))]
    pub before: Value,
    /// The same afterwards, or what was asked and how many things it concerned.
    #[cfg_attr(feature = "utoipa", schema(value_type = Value))]
    pub after: Value,
}

/// Which entries to list. The default is the newest 50.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AuditFilter {
    /// Only entries by this actor, with or without `token:` or `user:`.
    pub who: Option<String>,
    /// Only entries with this action, or with this noun.
    pub action: Option<String>,
    /// Only entries about this subject, or about a job of this application.
    pub subject: Option<String>,
    /// Only entries from this time on.
    pub since: Option<Timestamp>,
    /// Only entries before this time.
    pub until: Option<Timestamp>,
    /// Only entries older than this id, which is the `next` of the previous page.
    pub before: Option<String>,
    /// The most entries to return.
    pub limit: Option<usize>,
    /// Only entries about these applications and jobs.
    pub scope: Scope,
    /// Leaves out the entries about tokens.
    pub without_tokens: bool,
}

/// A page of the audit log.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Audit {
    /// Newest first.
    pub entries: Vec<AuditEntry>,
    /// The `before` of the next page. There is none after the last.
    pub next: Option<String>,
}

/// A change that is about to be made. This is also the stored form of its audit entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEvent {
    /// Starts with the time, so that entries sort by time.
    #[serde(skip)]
    key: String,
    at: Timestamp,
    who: String,
    action: String,
    subject: String,
    application: Option<String>,
    before: Value,
    after: Value,
}

impl Record for AuditEvent {
    const KIND: &str = "audit";
}

impl AuditEvent {
    pub fn new(who: &str, action: &str) -> Self {
        let at = Timestamp::now();
        Self {
            key: format!("{}{:08x}", key_at(at), fastrand::u32(..)),
            at,
            who: who.to_owned(),
            action: action.to_owned(),
            subject: String::new(),
            application: None,
            before: Value::Null,
            after: Value::Null,
        }
    }

    /// Sets a subject that belongs to no application.
    pub fn of(self, subject: impl ToString) -> Self {
        let subject = subject.to_string();
        Self { key: format!("{}{}", self.key, &digest(&subject)[..8]), subject, ..self }
    }

    /// Sets a subject that is an application or an `application/job`.
    pub fn within(self, subject: impl ToString) -> Self {
        let audit_event = self.of(subject);
        Self { application: audit_event.subject.split('/').next().map(Into::into), ..audit_event }
    }

    pub fn before(self, before: Value) -> Self {
        Self { before, ..self }
    }

    pub fn after(self, after: Value) -> Self {
        Self { after, ..self }
    }

    pub(crate) fn record(&self, tx: &Tx) -> Result<()> {
        tx.insert(&self.key, self)
    }

    /// Adds `count` to the entry's count. So a change that takes several transactions has only one
    /// entry, which is correct after each transaction.
    pub(crate) fn count(&self, tx: &Tx, count: u64) -> Result<u64> {
        let so_far = tx.get::<Self>(&self.key)?.and_then(|stored| stored.after["count"].as_u64());
        let mut audit_event = self.clone();
        audit_event.after["count"] = json!(so_far.unwrap_or(0) + count);
        audit_event.record(tx).map(|()| count)
    }

    fn show(self, id: String) -> AuditEntry {
        let Self { at, who, action, subject, application, before, after, .. } = self;
        AuditEntry { id, at, who, action, subject, application, before, after }
    }
}

impl AuditFilter {
    /// A scope does not cover what happened to a former application of the same name.
    fn may_see(&self, tx: &Tx, event: &AuditEvent) -> Result<bool> {
        let Some(name) = event.application.as_ref().filter(|_| !self.scope.names().is_empty())
        else {
            return Ok(true);
        };
        Ok(tx.get::<ApplicationRow>(name)?.is_some_and(|row| row.named_at <= Some(event.at)))
    }

    fn has(&self, event: &AuditEvent) -> bool {
        let AuditEvent { who, action, subject, application, .. } = event;
        let noun = action.split('.').next().unwrap_or_default();
        let name = who.split_once(':').map(|(_, name)| name);
        let is_in_scope = match application {
            Some(_) => self.scope.covers(subject),
            None => self.scope.names().is_empty(),
        };
        let is_subject = |wanted: &str| wanted == subject || Some(wanted) == application.as_deref();
        is_in_scope
            && !(self.without_tokens && noun == "token")
            && self.who.as_deref().is_none_or(|wanted| wanted == who || Some(wanted) == name)
            && self.action.as_deref().is_none_or(|wanted| wanted == action || wanted == noun)
            && self.subject.as_deref().is_none_or(is_subject)
    }
}

impl AuditStore {
    pub async fn page(&self, filter: AuditFilter) -> Result<Audit> {
        let first = filter.since.map(key_at).unwrap_or_default();
        let ends = filter.until.map(key_at).into_iter().chain(filter.before.clone());
        let mut page =
            Audit { entries: Vec::new(), next: Some(ends.min().unwrap_or(char::MAX.into())) };
        let limit = filter.limit.unwrap_or(50).max(1);
        for _ in 0..STEPS {
            let Some(end) = page.next.take_if(|_| page.entries.len() < limit) else { break };
            let keys = first.clone()..end;
            let filter = filter.clone();
            let wanted = limit - page.entries.len();
            let step = self.read(move |tx| {
                let mut entries = Vec::new();
                let mut last = None;
                let events = tx.walk::<AuditEvent>(keys.clone(), Order::Descending);
                for (seen, found) in events.enumerate() {
                    if seen == STEP || entries.len() == wanted {
                        return Ok((entries, last));
                    }
                    let (key, audit_event) = found?;
                    if filter.has(&audit_event) && filter.may_see(tx, &audit_event)? {
                        entries.push(audit_event.show(key.clone()));
                    }
                    last = Some(key);
                }
                Ok((entries, None))
            });
            let (entries, next) = step.await?;
            page.entries.extend(entries);
            page.next = next;
        }
        Ok(page)
    }
}

/// Hides the URLs and headers that an older release recorded. Returns whether there were any.
pub(crate) fn hide_webhooks(tx: &Tx) -> Result<bool> {
    let mut has_some = false;
    for found in tx.under::<AuditEvent>("") {
        let (key, mut audit_event) = found?;
        if audit_event.action.starts_with("webhook.") {
            [&mut audit_event.before, &mut audit_event.after].into_iter().for_each(hide_webhook);
            tx.put(&key, &audit_event)?;
            has_some = true;
        }
    }
    Ok(has_some)
}

/// Removes up to `most` expired entries, and returns their number.
pub(crate) fn sweep(tx: &Tx, retention: Duration, most: usize) -> Result<usize> {
    let Ok(end) = Timestamp::now().checked_sub(retention) else { return Ok(0) };
    let expired = tx.walk::<AuditEvent>(String::new()..key_at(end), Order::Ascending).take(most);
    tx.remove_each(expired)
}

fn key_at(time: Timestamp) -> String {
    format!("{:016x}", time.as_microsecond().max(0))
}

impl<Area> Handle<Area> {
    /// Runs `work` and writes its audit entry in the same transaction.
    pub(crate) async fn write_audited<T: Send + 'static>(
        &self,
        audit_event: AuditEvent,
        fence: &Fence,
        work: impl Work<T>,
    ) -> Result<T> {
        self.write_under(fence, Durability::Synced, move |tx| {
            let done = work(tx)?;
            audit_event.record(tx).map(|()| done)
        })
        .await
    }

    /// Like [`Self::write_audited`], for work that returns how many things it changed.
    pub(crate) async fn write_counted(
        &self,
        audit_event: AuditEvent,
        work: impl Work<u64>,
    ) -> Result<u64> {
        self.write(Durability::Synced, move |tx| audit_event.count(tx, work(tx)?)).await
    }
}
