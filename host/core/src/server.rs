//! Everything that differs between servers. No other module knows a product by name.
//!
//! A [`Server`] starts from the connection's `service`. It is then corrected by what the server
//! reports about itself, and by the commands that the server refuses.

mod error_class;
mod feature;
mod service;

use std::time::Duration;

use bson::{Bson, DateTime, Document};
pub use error_class::{ErrorClass, Fault};
pub use feature::Feature;
pub use service::Service;

/// The largest `maxTimeMS` that Atlas Free and Flex accept for an aggregate.
const ATLAS_AGGREGATE: Duration = Duration::from_secs(300);

/// The wire version of MongoDB 5.0, the first release whose default write concern is majority.
const MAJORITY_BY_DEFAULT: i32 = 13;

#[derive(Clone, Debug)]
pub struct Server {
    pub service: Service,
    product: Product,
    /// `None` until the server has replied.
    topology: Option<Topology>,
    members: Members,
    wire_version: i32,
    /// Features that this server has refused, although its product has them.
    refused: Vec<Feature>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Product {
    MongoDb,
    /// Atlas does not report its tier, so the limits of Free and Flex apply to all tiers.
    Atlas,
    CosmosRequestUnits,
    CosmosVCore,
    DocumentDb5,
    DocumentDb8,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Topology {
    Standalone,
    ReplicaSet,
    Sharded,
}

/// The members of a replica set that clients can see.
#[derive(Clone, Copy, Debug, Default)]
pub struct Members {
    pub with_data: usize,
    pub arbiters: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Indexing {
    /// One index serves the whole query: equalities, then the sort, then ranges.
    Compound,
    /// A sort needs an index on exactly its fields, and a filter uses one index for each field.
    Separate,
}

/// Where to find a collection's shard key.
pub enum ShardKeys {
    Catalogue,
    CustomAction,
    None,
}

impl Server {
    /// Assumes the service's product with the fewest features, until the server replies.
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

    /// Whether only the version in `buildInfo` identifies the product.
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

    /// Until the server replies, this assumes a replica set, which supports every feature.
    pub fn topology(&self) -> Topology {
        self.topology.unwrap_or(Topology::ReplicaSet)
    }

    pub fn members(&self) -> Members {
        self.members
    }

    /// The product's name, as its vendor writes it.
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

    /// Whether the server charges for each document, and throttles requests above a quota.
    pub fn is_metered(&self) -> bool {
        self.product == Product::CosmosRequestUnits
    }

    /// Whether a change stream merges the shards' streams, and so waits for the least active shard.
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

    /// The largest `maxTimeMS` that an aggregate may ask for.
    pub fn longest_aggregate(&self) -> Duration {
        if self.product == Product::Atlas { ATLAS_AGGREGATE } else { Duration::MAX }
    }

    /// Whether the server silently drops connections from unknown IP addresses.
    pub fn has_access_list(&self) -> bool {
        self.product == Product::Atlas
    }

    /// Whether the implicit default write concern is majority (an administrator can override it).
    /// It is not if arbiters could keep a primary elected without a majority of data members.
    pub fn waits_for_majority(&self) -> bool {
        let Members { with_data, arbiters } = self.members;
        let majority = (with_data + arbiters) / 2 + 1;
        self.product == Product::Atlas
            || self.wire_version >= MAJORITY_BY_DEFAULT && (arbiters == 0 || with_data > majority)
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
