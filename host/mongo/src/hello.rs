//! The server's `hello` reply, version and clock.

use std::time::Duration;

use bson::oid::ObjectId;
use bson::{DateTime, doc};
use eclusa_core::server::{Feature, Server};
use eclusa_core::{Result, problem};
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::majority::Progress;
use crate::{Database, Failure};

const CLOCK_TTL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Hello {
    pub(crate) server: Server,
    clock: Option<DateTime>,
    /// The id of the process that takes the writes. `None` for a router.
    pub(crate) process: Option<ObjectId>,
    /// For a replica set: the primary's address, its process and election ids, and its progress.
    pub(crate) node: Option<String>,
    pub(crate) primary: Option<String>,
    pub(crate) progress: Option<Progress>,
}

impl Hello {
    /// The time of the last write that a majority of a replica set has.
    pub(crate) fn majority_time(&self) -> Option<bson::Timestamp> {
        self.progress.map(|progress| progress.majority_op_time.ts)
    }

    /// The server's clock. The host's is no fallback, since a time window could then end too late.
    pub(crate) fn now(&self) -> Result<DateTime> {
        self.clock.ok_or_else(|| problem!("service_lacks-clock", server = self.server.name()))
    }
}

impl Database {
    /// The server's description. Only the first call asks the server.
    pub async fn server(&self) -> Result<Server, Failure> {
        match self.known() {
            server if server.is_observed() => Ok(server),
            _ => Ok(self.hello().await?.server),
        }
    }

    pub(crate) fn known(&self) -> Server {
        self.server.lock().clone()
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.server.lock().has(feature)
    }

    pub(crate) async fn hello(&self) -> Result<Hello, Failure> {
        let known = self.known();
        if !known.is_observed() && known.is_known_by_version() {
            self.version().await?;
        }
        let asked_at = Instant::now();
        let mut reply = self.admin_command(doc! { "isMaster": 1 }).await?;
        // The first answer also waits for a connection.
        if known.is_observed() {
            self.note_round_trip(asked_at.elapsed());
        }
        self.server.lock().observe_hello(&reply);
        let progress =
            reply.remove("lastWrite").and_then(|last| bson::deserialize_from_bson(last).ok());
        let topology =
            reply.get_document("topologyVersion").ok().filter(|_| !reply.contains_key("msg"));
        let process = topology.and_then(|topology| topology.get_object_id("processId").ok());
        let node = reply.get_str("me").ok().map(Into::into);
        let election =
            reply.get_object_id("electionId").ok().filter(|_| !known.service.is_emulated());
        let primary =
            process.zip(election).map(|(process, election)| format!("{process} {election}"));
        let clock = Server::clock(&reply);
        *self.clock.lock() = Some((clock.unwrap_or_else(DateTime::now), Instant::now()));
        Ok(Hello { server: self.known(), clock, process, node, primary, progress })
    }

    /// The server's clock, to within a minute, or the host's if the server reports none.
    pub(crate) async fn rough_time(&self) -> Result<DateTime, Failure> {
        if self.clock.lock().is_none_or(|(_, read_at)| read_at.elapsed() > CLOCK_TTL) {
            self.hello().await?;
        }
        Ok(self.clock.lock().map_or_else(DateTime::now, |(time, _)| time))
    }

    /// False only if `other` is certainly another database. One server can have many addresses.
    pub async fn may_be_same(&self, other: &Self) -> bool {
        if self.connection.database != other.connection.database {
            return false;
        }
        match tokio::join!(self.hello(), other.hello()) {
            (Ok(Hello { process: Some(ours), .. }), Ok(Hello { process: Some(theirs), .. })) => {
                ours == theirs
            }
            _ => true,
        }
    }

    pub(crate) async fn version(&self) -> Result<Option<String>, Failure> {
        let build = self.admin_command(doc! { "buildInfo": 1 }).await?;
        let version = build.get_str("version").ok();
        self.server.lock().observe_version(version.unwrap_or_default());
        Ok(version.map(Into::into))
    }

    /// A lower bound on how far the server's clock is ahead of this host's.
    pub async fn clock_skew(&self) -> Result<SignedDuration> {
        let sent = Timestamp::now();
        let theirs = self.hello().await?.now()?.timestamp_millis();
        let theirs = Timestamp::from_millisecond(theirs).unwrap_or_default();
        Ok(theirs.duration_since(theirs.min(Timestamp::now()).max(sent)))
    }
}
