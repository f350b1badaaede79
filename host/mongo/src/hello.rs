//! What the server says of itself.

use std::time::Duration;

use bson::oid::ObjectId;
use bson::{DateTime, doc};
use eclusa_core::server::{Feature, Server};
use eclusa_core::{Result, problem};
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::majority::Progress;
use crate::{Database, Failure};

const CLOCK_LASTS: Duration = Duration::from_secs(60);

/// A server at one instant.
#[derive(Clone)]
pub(crate) struct Hello {
    pub(crate) server: Server,
    clock: Option<DateTime>,
    /// The one process that takes its writes. A router is not that.
    pub(crate) process: Option<ObjectId>,
    /// Of a replica set: the primary's address, that process with its election, and its writes.
    pub(crate) node: Option<String>,
    pub(crate) primary: Option<String>,
    pub(crate) progress: Option<Progress>,
}

impl Hello {
    /// The time of the last write that a majority of a replica set has.
    pub(crate) fn majority_time(&self) -> Option<bson::Timestamp> {
        self.progress.map(|progress| progress.majority_op_time.ts)
    }

    /// This host's clock is no stand-in: a window that ends by it could end too late.
    pub(crate) fn now(&self) -> Result<DateTime> {
        self.clock.ok_or_else(|| problem!("service_lacks-clock", server = self.server.name()))
    }
}

impl Database {
    /// It asks only the first time.
    pub async fn server(&self) -> Result<Server, Failure> {
        match self.known() {
            server if server.is_observed() => Ok(server),
            _ => Ok(self.hello().await?.server),
        }
    }

    /// The server as far as it is known without asking.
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
        let mut reply = self.administer(doc! { "isMaster": 1 }).await?;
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

    /// The server's clock, to within a minute. It is this host's if the server does not tell.
    pub(crate) async fn rough_time(&self) -> Result<DateTime, Failure> {
        if self.clock.lock().is_none_or(|(_, read_at)| read_at.elapsed() > CLOCK_LASTS) {
            self.hello().await?;
        }
        Ok(self.clock.lock().map_or_else(DateTime::now, |(time, _)| time))
    }

    /// False only if the other is shown to be another database. One server has many addresses.
    pub async fn may_be(&self, other: &Self) -> bool {
        if self.connection.database != other.connection.database {
            return false;
        }
        match tokio::join!(self.hello(), other.hello()) {
            (Ok(Hello { process: Some(own), .. }), Ok(Hello { process: Some(theirs), .. })) => {
                own == theirs
            }
            _ => true,
        }
    }

    pub(crate) async fn version(&self) -> Result<Option<String>, Failure> {
        let build = self.administer(doc! { "buildInfo": 1 }).await?;
        let version = build.get_str("version").ok();
        self.server.lock().observe_version(version.unwrap_or_default());
        Ok(version.map(Into::into))
    }

    /// How far the server's clock is ahead of this host's, at the least.
    pub async fn clock_skew(&self) -> Result<SignedDuration> {
        let sent = Timestamp::now();
        let theirs = self.hello().await?.now()?.timestamp_millis();
        let theirs = Timestamp::from_millisecond(theirs).unwrap_or_default();
        Ok(theirs.duration_since(theirs.min(Timestamp::now()).max(sent)))
    }
}
