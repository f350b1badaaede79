//! Chooses a write concern that makes confirmed writes durable, unless the URI says otherwise.

use bson::{Bson, doc};
use eclusa_core::server::{Feature, Members, Server, Topology};
use eclusa_core::{Problem, Result, problem};
use mongodb::options::{Acknowledgment, WriteConcern};

use crate::writer::Writer;
use crate::{Database, Failure};

impl Writer<'_> {
    /// The write concern for the target. `None` leaves the choice to the URI and the server.
    pub(crate) async fn concern(&self) -> Result<Option<WriteConcern>, Failure> {
        let Self { database, target, .. } = self;
        if target.concern.is_some() || !database.has(Feature::Journal) {
            return Ok(target.concern.clone());
        }
        database.concern.get_or_try_init(|| database.durable_concern()).await.cloned()
    }
}

impl Database {
    pub(crate) fn uri_concern(&self) -> WriteConcern {
        self.connection.uri.write_concern.clone().unwrap_or_default()
    }

    pub(crate) fn majority_concern(&self) -> WriteConcern {
        let mut majority = WriteConcern::majority();
        majority.w_timeout = Some(self.majority_timeout());
        majority
    }

    /// A majority write survives an election and is journaled. `w: <number>` promises neither.
    async fn durable_concern(&self) -> Result<Option<WriteConcern>, Failure> {
        let server = self.server().await?;
        if !server.has(Feature::WriteConcerns) {
            return Ok(None);
        }
        let mut concern = self.uri_concern();
        match (&concern.w, server.topology()) {
            (_, Topology::Standalone) | (Some(Acknowledgment::Nodes(_)), _) => {
                concern.journal.get_or_insert(true);
            }
            (Some(_), _) => {}
            (None, _) => match self.default_nodes(&server).await {
                Some(nodes) if nodes < majority(&server) => concern = self.majority_concern(),
                Some(nodes) => {
                    concern.w = Some(Acknowledgment::Nodes(nodes as u32));
                    concern.journal.get_or_insert(true);
                }
                None => return Ok(None),
            },
        }
        Ok(Some(concern))
    }

    /// A warning if the URI's write concern lets a confirmed write be lost.
    pub async fn write_risk(&self) -> Result<Option<Problem>> {
        let server = self.server().await?;
        let asked = self.uri_concern();
        Ok(match (asked.w, asked.journal) {
            _ if !server.has(Feature::WriteConcerns) => None,
            (Some(Acknowledgment::Nodes(nodes)), _) if (nodes as usize) < majority(&server) => {
                Some(problem!("write_unsafe-uri", nodes = nodes))
            }
            (_, Some(false)) if majority(&server) == 1 => Some(problem!("write_unsafe-journal")),
            _ => None,
        })
    }

    /// The number of nodes in the default write concern; `None` for a majority. Few users may ask
    /// for the default, so otherwise it is inferred from the version and the members.
    async fn default_nodes(&self, server: &Server) -> Option<usize> {
        let reply = self.admin_command(doc! { "getDefaultRWConcern": 1 }).await.unwrap_or_default();
        match reply.get_document("defaultWriteConcern").ok().and_then(|concern| concern.get("w")) {
            Some(Bson::Int32(nodes)) => Some(*nodes as usize),
            Some(Bson::Int64(nodes)) => Some(*nodes as usize),
            Some(_) => None,
            None => (!server.waits_for_majority()).then_some(1),
        }
    }
}

/// The size of a majority. A router does not report it, so its shards are assumed to need two.
fn majority(server: &Server) -> usize {
    let Members { with_data, arbiters } = server.members();
    match (with_data + arbiters, server.topology()) {
        (_, Topology::Sharded) => 2,
        (members, _) => members / 2 + 1,
    }
}
