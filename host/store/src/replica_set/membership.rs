//! Which hosts are alive. Only the server's clock decides, so theirs need not agree.
//!
//! Each host keeps a document `{_id, expires, sessions, build}` from expiring. Once it has expired
//! it is never renewed, and any other host ends its transactions and takes it out of every line.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bson::{Bson, Document, doc};
use eclusa_core::Result;
use futures_util::TryStreamExt;
use mongodb::error::{Error, ErrorKind};
use mongodb::{Collection, Database};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::{detach, failed};

const BEAT: Duration = Duration::from_secs(1);

/// How long a host may be silent. Its jobs resume elsewhere within this and two beats.
const TERM: Duration = Duration::from_secs(8);

/// A host stops trusting its leases this much sooner, so that what it has sent lands in time.
const MARGIN: Duration = Duration::from_secs(2);

pub(crate) struct Membership {
    pub(super) thread: Handle,
    pub(super) leases: Collection<Document>,
    hosts: Collection<Document>,
    sessions: Vec<Document>,
    build: &'static str,
    tenure: Mutex<Arc<Tenure>>,
    /// Held while it tidies, which can wait for a dead host's transaction. More that waited with
    /// it would take the connections that its own heartbeat needs.
    tidying: tokio::sync::Mutex<()>,
}

/// A host's time under one id. After it has expired, the host joins again under another.
#[derive(Debug)]
pub(super) struct Tenure {
    pub(super) host: String,
    trusted_until: Mutex<Instant>,
    pub(super) tickets: Mutex<Tickets>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Tickets {
    pub(super) issued: i64,
    pub(super) held: BTreeSet<i64>,
}

impl Membership {
    pub(super) async fn join(
        database: &Database,
        sessions: Vec<Document>,
        build: &'static str,
    ) -> Result<Arc<Self>> {
        let membership = Arc::new(Self {
            thread: Handle::current(),
            leases: database.collection("eclusa.leases"),
            hosts: database.collection("eclusa.hosts"),
            sessions,
            build,
            tenure: Mutex::new(Tenure::new()),
            tidying: tokio::sync::Mutex::default(),
        });
        membership.register().await.map_err(failed)?;
        tokio::spawn(membership.clone().beat());
        Ok(membership)
    }

    pub(super) fn tenure(&self) -> Arc<Tenure> {
        self.tenure.lock().clone()
    }

    /// If the server is slow to answer, the tenure is left to expire.
    pub(super) async fn resign(self: &Arc<Self>) {
        let membership = self.clone();
        let tenure = self.tenure();
        tenure.end();
        let leave = detach(&self.thread, async move {
            let own = doc! { "_id": &tenure.host };
            membership.hosts.delete_one(own).await.map_err(failed)?;
            membership.withdraw(doc! { "host": &tenure.host }).await.map_err(failed)
        });
        timeout(MARGIN, leave).await.ok();
    }

    /// Whether no other host is alive.
    pub(super) async fn is_alone(self: &Arc<Self>) -> Result<bool> {
        Ok(!self.has_any(doc! { "_id": { "$ne": &self.tenure().host } }).await?)
    }

    pub(super) async fn has_other_builds(self: &Arc<Self>) -> Result<bool> {
        self.has_any(doc! { "build": { "$ne": self.build } }).await
    }

    /// Whether such a host is alive. One that has just died looks so until it expires, so this
    /// waits for one to renew its tenure, or for all to expire.
    async fn has_any(self: &Arc<Self>, mut hosts: Document) -> Result<bool> {
        let membership = self.clone();
        hosts.insert("$expr", alive());
        detach(&self.thread, async move {
            let mut known = None;
            loop {
                let found = membership.hosts.find(hosts.clone()).projection(doc! { "expires": 1 });
                let found = found.await.map_err(failed)?.try_collect::<Vec<_>>();
                let expiries = found.await.map_err(failed)?;
                let known = known.get_or_insert_with(|| expiries.clone());
                if expiries.is_empty() || expiries.iter().any(|expiry| !known.contains(expiry)) {
                    return Ok(!expiries.is_empty());
                }
                tokio::time::sleep(BEAT / 4).await;
            }
        })
        .await
    }

    /// Each beat is a task of its own, so one that hangs holds up no other.
    async fn beat(self: Arc<Self>) {
        let mut beats = interval(BEAT);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            beats.tick().await;
            let membership = self.clone();
            tokio::spawn(async move {
                let beat = async { membership.renew().await.and(membership.tidy().await) };
                if let Err(problem) = beat.await.map_err(failed) {
                    tracing::debug!(%problem, "a heartbeat failed");
                }
            });
        }
    }

    async fn register(&self) -> Result<(), Error> {
        let tenure = Tenure::new();
        let sent_at = Instant::now();
        let fields = doc! { "expires": expiry(), "sessions": { "$literal": &self.sessions }, "build": self.build };
        let own = doc! { "_id": &tenure.host };
        self.hosts.update_one(own, vec![doc! { "$set": fields }]).upsert(true).await?;
        tenure.extend(sent_at);
        let mut current = self.tenure.lock();
        if !current.is_trusted() {
            *current = tenure;
        }
        Ok(())
    }

    async fn renew(&self) -> Result<(), Error> {
        let tenure = self.tenure();
        let sent_at = Instant::now();
        let own = doc! { "_id": &tenure.host, "$expr": alive() };
        let renewed = self.hosts.update_one(own, vec![doc! { "$set": { "expires": expiry() } }]);
        if renewed.await?.matched_count == 1 {
            tenure.extend(sent_at);
            return Ok(());
        }
        tenure.end();
        self.register().await
    }

    /// Clears away what dead hosts have left, and this one's tickets that it failed to give back.
    async fn tidy(&self) -> Result<(), Error> {
        let Ok(_alone) = self.tidying.try_lock() else { return Ok(()) };
        // A host registers before it lines up, so one that is missing below has gone for good.
        let mut gone = self.leases.distinct("line.host", doc! {}).await?;
        let mut hosts = self.hosts.aggregate([doc! { "$set": { "is_alive": alive() } }]).await?;
        while let Some(mut host) = hosts.try_next().await? {
            let id = host.remove("_id").unwrap_or_default();
            if host.get_bool("is_alive").unwrap_or_default() {
                gone.retain(|named| *named != id);
                continue;
            }
            self.end_transactions(host.remove("sessions")).await?;
            self.hosts.delete_one(doc! { "_id": id }).await?;
        }
        if !gone.is_empty() {
            self.withdraw(doc! { "host": { "$in": gone } }).await?;
        }
        let tenure = self.tenure();
        let Tickets { issued, held } = tenure.tickets.lock().clone();
        let stale = doc! { "$lte": issued, "$nin": Vec::from_iter(held) };
        self.withdraw(doc! { "host": &tenure.host, "number": stale }).await?;
        self.leases.delete_many(doc! { "line": { "$size": 0 } }).await.map(drop)
    }

    /// Ends those of a dead host. Where the server does not allow that, it ends them itself within
    /// about a minute, and only what they had written to waits for it.
    async fn end_transactions(&self, sessions: Option<Bson>) -> Result<(), Error> {
        // An empty list would stand for all of the user's sessions.
        if sessions.as_ref().and_then(Bson::as_array).is_none_or(Vec::is_empty) {
            return Ok(());
        }
        let admin = self.hosts.client().database("admin");
        let Err(error) = admin.run_command(doc! { "killSessions": sessions }).await else {
            return Ok(());
        };
        let ErrorKind::Command(refusal) = &*error.kind else { return Err(error) };
        tracing::warn!(
            cause = refusal.message.split(" {").next(),
            "the store's server refuses killSessions, so a job that a dead host was committing \
             resumes only once the server has ended that transaction"
        );
        Ok(())
    }

    /// Takes such tickets out of every line.
    async fn withdraw(&self, tickets: Document) -> Result<(), Error> {
        let lines = doc! { "line": { "$elemMatch": &tickets } };
        self.leases.update_many(lines, doc! { "$pull": { "line": tickets } }).await.map(drop)
    }
}

impl Tenure {
    fn new() -> Arc<Self> {
        let host = uuid::Uuid::now_v7().to_string();
        let trusted_until = Instant::now().into();
        Arc::new(Self { host, trusted_until, tickets: Mutex::default() })
    }

    pub(super) fn is_trusted(&self) -> bool {
        Instant::now() < *self.trusted_until.lock()
    }

    fn extend(&self, renewed_at: Instant) {
        let mut until = self.trusted_until.lock();
        *until = (*until).max(renewed_at + TERM - MARGIN);
    }

    fn end(&self) {
        *self.trusted_until.lock() = Instant::now();
    }
}

fn alive() -> Bson {
    doc! { "$gt": ["$expires", "$$NOW"] }.into()
}

fn expiry() -> Bson {
    doc! { "$add": ["$$NOW", TERM.as_millis() as i64] }.into()
}
