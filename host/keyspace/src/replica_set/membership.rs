//! Which hosts are alive. Only the server's clock decides, so the hosts' clocks need not agree.
//!
//! Each host renews a document `{_id, expires, sessions, build}`. An expired document is never
//! renewed: any other host then ends that host's transactions and removes its tickets.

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

const HEARTBEAT: Duration = Duration::from_secs(1);

/// How long a host may be silent. Its jobs resume elsewhere within this plus two heartbeats.
const HOST_TTL: Duration = Duration::from_secs(8);

/// A host stops trusting its leases this much earlier, so that writes in flight arrive in time.
const MARGIN: Duration = Duration::from_secs(2);

pub(crate) struct Membership {
    pub(super) thread: Handle,
    pub(super) leases: Collection<Document>,
    hosts: Collection<Document>,
    sessions: Vec<Document>,
    build: &'static str,
    registration: Mutex<Arc<Registration>>,
    /// Held during a clean-up, which can wait for a dead host's transaction. Concurrent clean-ups
    /// would use up the connections that the heartbeat needs.
    clean_up_lock: tokio::sync::Mutex<()>,
}

/// A host's membership under one id. After it expires, the host joins again under a new id.
#[derive(Debug)]
pub(super) struct Registration {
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
            registration: Mutex::new(Registration::new()),
            clean_up_lock: tokio::sync::Mutex::default(),
        });
        membership.register().await.map_err(failed)?;
        tokio::spawn(membership.clone().beat());
        Ok(membership)
    }

    pub(super) fn registration(&self) -> Arc<Registration> {
        self.registration.lock().clone()
    }

    /// Leaves the group of hosts. If the server is slow, the registration is left to expire.
    pub(super) async fn leave(self: &Arc<Self>) {
        let membership = self.clone();
        let registration = self.registration();
        registration.end();
        let leave = detach(&self.thread, async move {
            let filter = doc! { "_id": &registration.host };
            membership.hosts.delete_one(filter).await.map_err(failed)?;
            membership.remove_tickets(doc! { "host": &registration.host }).await.map_err(failed)
        });
        timeout(MARGIN, leave).await.ok();
    }

    /// Whether no other host is alive.
    pub(super) async fn is_alone(self: &Arc<Self>) -> Result<bool> {
        Ok(!self.has_any(doc! { "_id": { "$ne": &self.registration().host } }).await?)
    }

    pub(super) async fn has_other_builds(self: &Arc<Self>) -> Result<bool> {
        self.has_any(doc! { "build": { "$ne": self.build } }).await
    }

    /// Whether a host that matches `hosts` is alive. A host that has just died looks alive until it
    /// expires, so this waits until one host renews its registration or all expire.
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
                tokio::time::sleep(HEARTBEAT / 4).await;
            }
        })
        .await
    }

    /// Each heartbeat is a separate task, so one that hangs does not delay the next.
    async fn beat(self: Arc<Self>) {
        let mut beats = interval(HEARTBEAT);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            beats.tick().await;
            let membership = self.clone();
            tokio::spawn(async move {
                let beat = async { membership.renew().await.and(membership.clean_up().await) };
                if let Err(problem) = beat.await.map_err(failed) {
                    tracing::debug!(%problem, "a heartbeat failed");
                }
            });
        }
    }

    async fn register(&self) -> Result<(), Error> {
        let registration = Registration::new();
        let sent_at = Instant::now();
        let fields = doc! { "expires": expiry(), "sessions": { "$literal": &self.sessions }, "build": self.build };
        let filter = doc! { "_id": &registration.host };
        self.hosts.update_one(filter, vec![doc! { "$set": fields }]).upsert(true).await?;
        registration.extend(sent_at);
        let mut current = self.registration.lock();
        if !current.is_trusted() {
            *current = registration;
        }
        Ok(())
    }

    async fn renew(&self) -> Result<(), Error> {
        let registration = self.registration();
        let sent_at = Instant::now();
        let filter = doc! { "_id": &registration.host, "$expr": alive() };
        let renewed = self.hosts.update_one(filter, vec![doc! { "$set": { "expires": expiry() } }]);
        if renewed.await?.matched_count == 1 {
            registration.extend(sent_at);
            return Ok(());
        }
        registration.end();
        self.register().await
    }

    /// Removes what dead hosts have left, and any tickets that this host failed to release.
    async fn clean_up(&self) -> Result<(), Error> {
        let Ok(_guard) = self.clean_up_lock.try_lock() else { return Ok(()) };
        // A host registers before it takes a ticket, so a host that is not found below is gone.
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
            self.remove_tickets(doc! { "host": { "$in": gone } }).await?;
        }
        let registration = self.registration();
        let Tickets { issued, held } = registration.tickets.lock().clone();
        let stale = doc! { "$lte": issued, "$nin": Vec::from_iter(held) };
        self.remove_tickets(doc! { "host": &registration.host, "number": stale }).await?;
        self.leases.delete_many(doc! { "line": { "$size": 0 } }).await.map(drop)
    }

    /// Ends a dead host's transactions. If the server refuses, it ends them itself within about a
    /// minute. Until then, only the documents that they wrote are blocked.
    async fn end_transactions(&self, sessions: Option<Bson>) -> Result<(), Error> {
        // An empty list would mean all of the user's sessions.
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

    /// Removes the matching tickets from every line.
    async fn remove_tickets(&self, tickets: Document) -> Result<(), Error> {
        let lines = doc! { "line": { "$elemMatch": &tickets } };
        self.leases.update_many(lines, doc! { "$pull": { "line": tickets } }).await.map(drop)
    }
}

impl Registration {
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
        *until = (*until).max(renewed_at + HOST_TTL - MARGIN);
    }

    fn end(&self) {
        *self.trusted_until.lock() = Instant::now();
    }
}

fn alive() -> Bson {
    doc! { "$gt": ["$expires", "$$NOW"] }.into()
}

fn expiry() -> Bson {
    doc! { "$add": ["$$NOW", HOST_TTL.as_millis() as i64] }.into()
}
