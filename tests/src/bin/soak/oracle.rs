//! Holds what arrived to what `docs/guarantees.md` promises. It reads the servers and the receiver,
//! and takes Eclusa's word for nothing but its own failures.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bson::{Bson, Document, doc};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use mongodb::Database;
use reqwest::Method;
use serde_json::Value;

use crate::flows::{KEYS, OF_EVENTS};
use crate::site::{Site, json_of};
use crate::traffic::Record;
use crate::{Counts, depot, names, origins};

/// How long the flows get to catch up once the faults have ended.
const CATCHING_UP: Duration = Duration::from_secs(150);

/// How long they must then stay right, since a repeat could still be on its way.
const QUIET: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct Judgement {
    pub(crate) checked: Counts,
    pub(crate) excused: Counts,
    pub(crate) violations: Vec<String>,
    /// Whether time could still mend one of those.
    is_open: bool,
}

pub(crate) async fn judge(
    site: &Site,
    record: Record,
    escapes: &[Range<Timestamp>],
) -> Result<Judgement> {
    let deadline = Instant::now() + CATCHING_UP;
    let mut was_closed = false;
    loop {
        tokio::time::sleep(QUIET).await;
        let mut judgement = Judgement::default();
        judgement.inserts(site, &record).await?;
        judgement.drafts(site).await?;
        judgement.upserts(site, &record, escapes).await?;
        judgement.latest(site, &record, escapes).await?;
        judgement.webhook(site, &record);
        judgement.sources(site).await?;
        judgement.merged(site).await?;
        judgement.hosts(site).await?;
        if was_closed && !judgement.is_open || Instant::now() > deadline {
            return Ok(judgement);
        }
        was_closed = !judgement.is_open;
    }
}

impl Judgement {
    /// Each is stored once.
    async fn inserts(&mut self, site: &Site, record: &Record) -> Result<()> {
        let of_probe = [("by_probe", record.written), ("posts", record.posted)];
        for (name, count) in
            OF_EVENTS.map(|name| (name, record.written)).into_iter().chain(of_probe)
        {
            let mut copies = BTreeMap::from_iter((0..count).map(|n| (n, 0)));
            for document in all(&site.destination, name, doc! {}).await? {
                // One that was deleted at its source may have come once.
                let n = number(&document)?;
                *copies.entry(n).or_insert(i32::from(n >= 0)) += 1;
            }
            let with = |test: fn(i32) -> bool| {
                Vec::from_iter(copies.iter().filter(|(_, own)| test(**own)).map(|(n, _)| *n))
            };
            self.lacks(&format!("{name} has lost"), &with(|own| own == 0));
            self.breaks(&format!("{name} has repeated or invented"), &with(|own| own > 1));
            *self.checked.entry("inserts").or_default() += count as usize;
        }
        Ok(())
    }

    /// The last revision of each has come, and no revision twice.
    async fn drafts(&mut self, site: &Site) -> Result<()> {
        let revisions = async |database| -> Result<Vec<String>> {
            let name = |own: &Document| format!("{:?} at {:?}", own.get("n"), own.get("revision"));
            Ok(all(database, "drafts", doc! {}).await?.iter().map(name).collect())
        };
        let mut came = BTreeSet::new();
        let mut repeated = revisions(&site.destination).await?;
        repeated.retain(|revision| !came.insert(revision.clone()));
        self.breaks("drafts has repeated", &repeated);
        let last = revisions(&site.source).await?;
        self.lacks(
            "drafts has lost",
            &Vec::from_iter(last.iter().filter(|own| !came.contains(*own))),
        );
        self.checked.insert("drafts", last.len());
        self.checked.insert("edits before a mark", came.len().saturating_sub(last.len()));
        Ok(())
    }

    /// A key takes each of its values in turn. It may go back as a batch is sent again, but then passes
    /// through all that followed once more, and it ends on the last.
    async fn upserts(
        &mut self,
        site: &Site,
        record: &Record,
        escapes: &[Range<Timestamp>],
    ) -> Result<()> {
        let state = site.destination.collection::<Document>("state");
        let mut history =
            state.watch().resume_after(record.start.clone()).batch_size(10_000).await?;
        let mut values = Vec::from_iter(-KEYS..0);
        let mut may_be_stale = BTreeSet::new();
        let mut jumps = Vec::new();
        // An empty batch does not show that the history has ended, but a write of its own does.
        let end = state.insert_one(doc! {}).await?.inserted_id;
        while let Some(event) = history.try_next().await? {
            match event.document_key.as_ref().and_then(|key| key.get("_id")) {
                Some(id) if *id == end => break,
                Some(Bson::ObjectId(_)) => continue,
                _ => {}
            }
            let second = i64::from(event.cluster_time.context("no time")?.time);
            let fields =
                event.update_description.map(|own| own.updated_fields).or(event.full_document);
            let n = fields.context("no fields")?.get_i32("n")?;
            let key = n % KEYS;
            let former = std::mem::replace(&mut values[key as usize], n);
            let is_in = |own: &Range<Timestamp>| {
                (own.start.as_second() - 1..=own.end.as_second()).contains(&second)
            };
            if n < former {
                self.excuse("values that came again in order", 1);
                may_be_stale.extend(escapes.iter().any(is_in).then_some(key));
            } else if n > former + KEYS && may_be_stale.remove(&key) {
                self.excuse("upserts of a host that woke", 1);
            } else if n > former + KEYS {
                jumps.push(format!("{former} to {n}"));
            }
            *self.checked.entry("upserts").or_default() += 1;
        }
        self.breaks("a key of state went out of order, from", &jumps);
        values.retain(|n| n + KEYS < record.written && !may_be_stale.contains(&n.rem_euclid(KEYS)));
        self.lacks("a key of state has ended on", &values);
        Ok(())
    }

    /// Each key on the standalone server ends on its last order, whatever was retried or replayed.
    async fn latest(
        &mut self,
        site: &Site,
        record: &Record,
        escapes: &[Range<Timestamp>],
    ) -> Result<()> {
        self.is_open |= depot::retry(site, &site.hosts[0]).await.unwrap_or(true);
        let values = depot::values(site).await?;
        let last = BTreeMap::from_iter((0..record.written).map(|n| (n / depot::ORDERS_OF_KEY, n)));
        let has_escaped = |key: &i32| {
            let seen = record.went_back.get(key);
            seen.is_some_and(|seen| escapes.iter().any(|own| own.contains(seen)))
        };
        let wrong = last.iter().filter(|(key, n)| values.get(key) != Some(n));
        let (excused, stale): (Vec<_>, Vec<_>) = wrong.partition(|(key, _)| has_escaped(key));
        self.excuse("upserts of a host that woke", excused.len());
        let name = |(key, n): (&i32, &i32)| format!("{:?} for {n}", values.get(key));
        self.lacks("a key of latest has ended on", &Vec::from_iter(stale.into_iter().map(name)));
        self.checked.insert("keys on a standalone server", last.len());
        Ok(())
    }

    /// Each order arrives under one id, and first arrives in order.
    fn webhook(&mut self, site: &Site, record: &Record) {
        let mut first = Vec::new();
        let mut by_id = HashMap::new();
        let mut changed = Vec::new();
        for (id, payload) in site.receiver.taken() {
            match by_id.insert(id.clone(), payload.clone()) {
                None => first.extend(payload["n"].as_i64()),
                Some(earlier) if earlier == payload => self.excuse("requests that came again", 1),
                Some(_) => changed.push(id),
            }
        }
        let disorder = (0..).zip(&first).find(|(due, n)| due != *n).map(|(_, n)| n);
        self.breaks(
            "the webhook repeated under a new id, or sent out of order",
            disorder.as_slice(),
        );
        self.breaks("these ids named two payloads", &changed);
        self.lacks("the webhook has lost", &Vec::from_iter(first.len()..record.written as usize));
        self.breaks("marked before they were delivered", &Vec::from_iter(&record.marked_early));
        self.checked.insert("webhook payloads", first.len());
    }

    /// All that was handed over is marked, and the mirror holds what its source does.
    async fn sources(&mut self, site: &Site) -> Result<()> {
        for name in ["events", "orders", "drafts"] {
            let unmarked = all(&site.source, name, doc! { "done": false }).await?;
            self.lacks(
                &format!("unmarked in {name}"),
                &Vec::from_iter(unmarked.iter().flat_map(number)),
            );
        }
        let original = all(&site.source, "assets", doc! {}).await?;
        let copy = all(&site.destination, "assets", doc! {}).await?;
        let differing = original
            .iter()
            .chain(&copy)
            .filter(|own| !(original.contains(own) && copy.contains(own)));
        self.lacks("the mirror differs in", &Vec::from_iter(differing));
        self.checked.insert("mirrored documents", original.len());
        Ok(())
    }

    /// The database mirrors' copy has the documents and the indexes of each origin, and nothing else.
    async fn merged(&mut self, site: &Site) -> Result<()> {
        let (differences, documents) = origins::compare(site).await?;
        self.lacks("the database mirrors differ in", &differences);
        self.checked.insert("documents of two origins", documents);
        Ok(())
    }

    /// No fault is laid on a message or a plugin, and nothing panics.
    async fn hosts(&mut self, site: &Site) -> Result<()> {
        let request = site.request(&site.hosts[0], Method::GET, "/v1/messages/causes");
        let causes = json_of(request.send().await?).await?;
        let is_refused = |cause: &&Value| {
            let job = names::first(cause["job"].as_str().unwrap_or_default());
            job == depot::JOB && cause["code"] == "write_refused"
        };
        let (refused, died): (Vec<_>, Vec<_>) =
            causes["causes"].as_array().context("no causes")?.iter().partition(is_refused);
        self.lacks("messages are not retried", &refused);
        self.breaks("messages died", &died);
        self.excuse("requests that were refused for a former name", site.clients.outdated());
        let logs = Vec::from_iter(site.hosts.iter().map(|host| host.eclusa.log())).concat();
        let is_grave =
            |line: &&str| line.contains("panicked") || line.contains("new version failed");
        self.breaks("a host has logged", &Vec::from_iter(logs.lines().filter(is_grave)));
        Ok(())
    }

    fn excuse(&mut self, what: &'static str, count: usize) {
        if count > 0 {
            *self.excused.entry(what).or_default() += count;
        }
    }

    fn breaks(&mut self, what: &str, cases: &[impl ToString]) {
        let first = Vec::from_iter(cases.iter().take(5).map(ToString::to_string)).join(", ");
        if !cases.is_empty() {
            self.violations.push(format!("{what}: {first} ({} in all)", cases.len()));
        }
    }

    /// As [`breaks`](Self::breaks), for what may yet come.
    fn lacks(&mut self, what: &str, cases: &[impl ToString]) {
        self.is_open |= !cases.is_empty();
        self.breaks(what, cases);
    }
}

async fn all(database: &Database, collection: &str, filter: Document) -> Result<Vec<Document>> {
    Ok(database.collection(collection).find(filter).await?.try_collect().await?)
}

/// The probe stores each payload as text.
fn number(document: &Document) -> Result<i32> {
    match document.get_str("payload") {
        Ok(text) => Ok(text.trim_matches(|c: char| !c.is_ascii_digit()).parse()?),
        Err(_) => Ok(document.get_i32("n")?),
    }
}
