//! All that differs from one server to another. No other module knows a product by name.
//!
//! A description starts from the connection's `service`, and is corrected by what the server says of
//! itself and by what it refuses.

mod error_class;
mod feature;
mod service;

use std::time::Duration;

use bson::{Bson, DateTime, Document};
pub use error_class::{ErrorClass, Fault};
pub use feature::Feature;
pub use service::Service;

/// The most `maxTimeMS` that Atlas Free and Flex take for an aggregate.
const ATLAS_AGGREGATE: Duration = Duration::from_secs(300);

/// That of MongoDB 5.0, whose default write concern is the first to be a majority.
const MAJORITY_BY_DEFAULT: i32 = 13;

#[derive(Clone, Debug)]
pub struct Server {
    pub service: Service,
    product: Product,
    /// `None` until the server has been heard.
    topology: Option<Topology>,
    members: Members,
    wire_version: i32,
    /// What it has said that it lacks, though its product has it.
    refused: Vec<Feature>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Product {
    MongoDb,
    /// Its tiers do not say which they are, so all are held to the limits of Free and Flex.
    Atlas,
    CosmosRequestUnits,
    CosmosVCore,
    DocumentDb5,
    DocumentDb8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    Standalone,
    ReplicaSet,
    Sharded,
}

/// Those of a replica set's members that it tells clients of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Members {
    pub with_data: usize,
    pub arbiters: usize,
}

/// Which indexes serve a query.
#[derive(Clone, Copy, PartialEq)]
pub enum Indexing {
    /// One index serves all of it: equalities, then the sort, then ranges.
    Compound,
    /// A sort needs an index on exactly its fields, and a filter uses one index for each field.
    Separate,
}

/// Where a collection's shard key is told.
pub enum ShardKeys {
    Catalogue,
    CustomAction,
    /// No collection is sharded.
    None,
}

impl Server {
    /// Until it is heard, it is taken for the kind of its service that lacks most.
    pub fn assumed(service: Service) -> Self {
        let product = match service {
            Service::SelfHosted => Product::MongoDb,
            Service::Atlas => Product::Atlas,
            Service::CosmosDb => Product::CosmosRequestUnits,
            Service::DocumentDb => Product::DocumentDb5,
        };
        let members = Members::default();
        Self { service, product, topology: None, members, wire_version: 0, refused: Vec::new() }
    }

    /// Takes in a reply to `isMaster`.
    pub fn observe_hello(&mut self, hello: &Document) {
        let count = |list| hello.get_array(list).map_or(0, Vec::len);
        self.members =
            Members { with_data: count("hosts") + count("passives"), arbiters: count("arbiters") };
        self.wire_version = hello.get_i32("maxWireVersion").unwrap_or_default();
        self.topology = Some(match hello.get_str("msg") {
            Ok("isdbgrid") => Topology::Sharded,
            _ if hello.contains_key("setName") => Topology::ReplicaSet,
            _ => Topology::Standalone,
        });
        let is_vcore = hello.contains_key("internal") || hello.get_i64("localTime").is_ok();
        if self.product == Product::CosmosRequestUnits && is_vcore {
            self.product = Product::CosmosVCore;
        }
    }

    /// Whether only the version in `buildInfo` can tell which kind it is.
    pub fn is_known_by_version(&self) -> bool {
        self.service == Service::DocumentDb
    }

    pub fn observe_version(&mut self, version: &str) {
        let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        if self.is_known_by_version() && major >= Some(8) {
            self.product = Product::DocumentDb8;
        }
    }

    /// The clock in a reply to `isMaster`, which vCore gives as a count of milliseconds.
    pub fn clock(hello: &Document) -> Option<DateTime> {
        match hello.get("localTime")? {
            Bson::DateTime(now) => Some(*now),
            Bson::Int64(millis) => Some(DateTime::from_millis(*millis)),
            _ => None,
        }
    }

    pub fn is_observed(&self) -> bool {
        self.topology.is_some()
    }

    /// One that has not been heard is taken for a replica set, which lacks nothing.
    pub fn topology(&self) -> Topology {
        self.topology.unwrap_or(Topology::ReplicaSet)
    }

    pub fn members(&self) -> Members {
        self.members
    }

    /// As its vendor writes it.
    pub fn name(&self) -> &'static str {
        match self.product {
            Product::MongoDb => "MongoDB",
            Product::Atlas => "Atlas",
            Product::CosmosRequestUnits => "Cosmos DB (RU)",
            Product::CosmosVCore => "Cosmos DB (vCore)",
            Product::DocumentDb5 => "DocumentDB 5.0",
            Product::DocumentDb8 => "DocumentDB 8.0",
        }
    }

    /// Whether it charges for each document, and throttles past a budget.
    pub fn is_metered(&self) -> bool {
        self.product == Product::CosmosRequestUnits
    }

    /// Whether a change stream is merged from those of its shards, and so waits for the quietest.
    pub fn merges_streams(&self) -> bool {
        self.topology() == Topology::Sharded && !self.service.is_emulated()
    }

    pub fn indexing(&self) -> Indexing {
        if self.is_metered() { Indexing::Separate } else { Indexing::Compound }
    }

    pub fn shard_keys(&self) -> ShardKeys {
        match (self.product, self.topology()) {
            (Product::CosmosRequestUnits, _) => ShardKeys::CustomAction,
            (_, Topology::Sharded) => ShardKeys::Catalogue,
            _ => ShardKeys::None,
        }
    }

    /// The most `maxTimeMS` that an aggregate may ask for.
    pub fn longest_aggregate(&self) -> Duration {
        if self.product == Product::Atlas { ATLAS_AGGREGATE } else { Duration::MAX }
    }

    /// Whether it turns away an unknown address by saying nothing.
    pub fn has_access_list(&self) -> bool {
        self.product == Product::Atlas
    }

    /// Whether a write that names no concern waits for a majority, unless an administrator has set
    /// another default. It does not where arbiters could keep a primary that has no such majority.
    pub fn waits_for_majority(&self) -> bool {
        let Members { with_data, arbiters } = self.members;
        let majority = (with_data + arbiters) / 2 + 1;
        self.product == Product::Atlas
            || self.wire_version >= MAJORITY_BY_DEFAULT && (arbiters == 0 || with_data > majority)
    }
}

impl Topology {
    pub fn name(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::ReplicaSet => "replica-set",
            Self::Sharded => "sharded",
        }
    }
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;

    #[test]
    fn an_arbiter_lowers_the_default_only_where_every_other_member_is_needed() {
        let waits = |with_data, arbiters, wire_version| {
            let mut server = Server::assumed(Service::SelfHosted);
            server.observe_hello(&doc! {
                "setName": "rs0",
                "hosts": vec!["node"; with_data],
                "arbiters": vec!["node"; arbiters],
                "maxWireVersion": wire_version,
            });
            server.waits_for_majority()
        };
        assert_eq!([waits(3, 0, 13), waits(1, 0, 25), waits(4, 1, 25)], [true; 3]);
        assert_eq!([waits(2, 1, 25), waits(3, 1, 25), waits(3, 0, 9)], [false; 3]);
    }
}
