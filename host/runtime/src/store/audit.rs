//! The record of changes. Each is written in the transaction that makes the change.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::keyspace::{Order, Survives};
use super::records::{Record, Tx};
use super::{Fence, Store, Work, digest};
use crate::access::Scope;
use crate::config::hidden::hide_webhook;
use crate::problem::Result;

/// The entries that one transaction looks at, and the transactions that one page may take.
const STEP: usize = 500;
const STEPS: usize = 200;

/// Who made what Eclusa does by itself.
pub(crate) const ITSELF: &str = "eclusa";

/// A change that somebody has made.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct AuditEntry {
    /// A later entry has a greater one.
    pub id: String,
    /// When.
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
    /// Its keys or its state before. It never holds a secret.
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
    /// Only those of this one, with or without `token:` or `user:`.
    pub who: Option<String>,
    /// Only those with this action, or with this noun.
    pub action: Option<String>,
    /// Only those about this, or about a job of this application.
    pub subject: Option<String>,
    /// Only those from this time on.
    pub since: Option<Timestamp>,
    /// Only those before this time.
    pub until: Option<Timestamp>,
    /// Only those older than this, which is the `next` of the page before.
    pub before: Option<String>,
    /// How many at most.
    pub limit: Option<usize>,
    /// Only those about these applications and jobs.
    pub scope: Scope,
    /// Leaves out those about tokens.
    pub without_tokens: bool,
}

/// A page of the record of changes.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Audit {
    /// Newest first.
    pub entries: Vec<AuditEntry>,
    /// The `before` of the next page. There is none after the last.
    pub next: Option<String>,
}

/// A change that is about to be made, and the stored form of its entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Deed {
    /// It starts with the time.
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

impl Record for Deed {
    const KIND: &str = "audit";
}

impl Deed {
    pub(crate) fn new(who: &str, action: &str) -> Self {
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

    /// For what belongs to no application.
    pub(crate) fn of(self, subject: impl ToString) -> Self {
        let subject = subject.to_string();
        Self { key: format!("{}{}", self.key, &digest(&subject)[..8]), subject, ..self }
    }

    /// For an application, or an `application/job`.
    pub(crate) fn within(self, subject: impl ToString) -> Self {
        let deed = self.of(subject);
        Self { application: deed.subject.split('/').next().map(Into::into), ..deed }
    }

    pub(crate) fn before(self, before: Value) -> Self {
        Self { before, ..self }
    }

    pub(crate) fn after(self, after: Value) -> Self {
        Self { after, ..self }
    }

    pub(super) fn record(&self, tx: &Tx) -> Result<()> {
        tx.insert(&self.key, self)
    }

    /// Records that it has concerned `count` things more. One that takes several transactions still
    /// has one entry, which is true after each.
    pub(super) fn count(&self, tx: &Tx, count: u64) -> Result<u64> {
        let so_far = tx.get::<Self>(&self.key)?.and_then(|own| own.after["count"].as_u64());
        let mut deed = self.clone();
        deed.after["count"] = json!(so_far.unwrap_or(0) + count);
        deed.record(tx).map(|()| count)
    }

    fn show(self, id: String) -> AuditEntry {
        let Self { at, who, action, subject, application, before, after, .. } = self;
        AuditEntry { id, at, who, action, subject, application, before, after }
    }
}

impl AuditFilter {
    fn has(&self, deed: &Deed) -> bool {
        let noun = deed.action.split('.').next().unwrap_or_default();
        let is_who = |who: &String| {
            deed.who == *who || deed.who.split_once(':').is_some_and(|(_, name)| name == who)
        };
        let is_subject =
            |name: &String| deed.subject == *name || deed.application.as_ref() == Some(name);
        let is_in_scope = match deed.application {
            Some(_) => self.scope.covers(&deed.subject),
            None => self.scope.names().is_empty(),
        };
        is_in_scope
            && !(self.without_tokens && noun == "token")
            && self.who.as_ref().is_none_or(is_who)
            && self.action.as_ref().is_none_or(|action| deed.action == *action || noun == action)
            && self.subject.as_ref().is_none_or(is_subject)
    }
}

impl Store {
    /// Makes a change and records it, both or neither.
    pub(super) async fn enact<T: Send + 'static>(
        &self,
        deed: Deed,
        fence: &Fence,
        work: impl Work<T>,
    ) -> Result<T> {
        self.write_under(fence, Survives::PowerLoss, move |tx: &Tx| {
            let done = work(tx)?;
            deed.record(tx).map(|()| done)
        })
        .await
    }

    /// As [`enact`](Self::enact), for work that counts what it has changed.
    pub(super) async fn enact_counting(&self, deed: Deed, work: impl Work<u64>) -> Result<u64> {
        self.write(Survives::PowerLoss, move |tx: &Tx| deed.count(tx, work(tx)?)).await
    }

    pub(crate) async fn audit(&self, filter: AuditFilter) -> Result<Audit> {
        let first = filter.since.map(key_at).unwrap_or_default();
        let ends = filter.until.map(key_at).into_iter().chain(filter.before.clone());
        let mut page =
            Audit { entries: Vec::new(), next: Some(ends.min().unwrap_or(char::MAX.into())) };
        let limit = filter.limit.unwrap_or(50).max(1);
        for _ in 0..STEPS {
            let Some(end) = page.next.take_if(|_| page.entries.len() < limit) else { break };
            let keys = first.clone()..end;
            let filter = filter.clone();
            let room = limit - page.entries.len();
            let step = self.read(move |tx: &Tx| {
                let mut entries = Vec::new();
                let mut last = None;
                for (seen, found) in tx.walk::<Deed>(keys.clone(), Order::Descending).enumerate() {
                    if seen == STEP || entries.len() == room {
                        return Ok((entries, last));
                    }
                    let (key, deed) = found?;
                    entries.extend(filter.has(&deed).then(|| deed.show(key.clone())));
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

/// Hides the URLs and the headers that an older release has recorded. Says whether there were any.
pub(super) fn hide_webhooks(tx: &Tx) -> Result<bool> {
    let mut has_some = false;
    for found in tx.under::<Deed>("") {
        let (key, mut deed) = found?;
        if deed.action.starts_with("webhook.") {
            [&mut deed.before, &mut deed.after].into_iter().for_each(hide_webhook);
            tx.put(&key, &deed)?;
            has_some = true;
        }
    }
    Ok(has_some)
}

/// Removes up to `most` entries that are past their time, and counts them.
pub(super) fn sweep(tx: &Tx, retention: Duration, most: usize) -> Result<usize> {
    let Ok(end) = Timestamp::now().checked_sub(retention) else { return Ok(0) };
    let expired = tx.walk::<Deed>(String::new()..key_at(end), Order::Ascending).take(most);
    expired.map(|found| tx.remove::<Deed>(&found?.0).map(|()| 1)).sum()
}

fn key_at(time: Timestamp) -> String {
    format!("{:016x}", time.as_microsecond().max(0))
}
