//! A collection's kind, and the fields that identify a document in it.

use std::sync::atomic::Ordering::Relaxed;

use bson::{Bson, Document, doc};
use eclusa_core::server::{ErrorClass, Feature, ShardKeys};
use eclusa_core::{Code, Result, problem};

use crate::{Database, Failure};

#[derive(Clone)]
pub struct Layout {
    /// `collection`, `view` or `timeseries`; `None` if it does not exist.
    pub kind: Option<String>,
    pub identity: Identity,
    /// The collection's UUID, which changes when the collection is created again.
    pub id: Option<String>,
    /// Whether the collection keeps pre-images and post-images. Like the UUID, this is reported
    /// only to a user who may list collections.
    pub keeps_images: Option<bool>,
}

#[derive(Clone, PartialEq)]
pub enum Identity {
    /// These paths identify one document: the paths of any shard key, and `_id`.
    Key(Vec<String>),
    /// The collection may be sharded, and then `_id` may repeat.
    UnknownShardKey,
    /// A view or a time series, where nothing need be unique.
    None,
}

/// The paths of a shard key: empty for an unsharded collection, and `None` if the server does not
/// report them to this user.
type ShardKeyPaths = Option<Vec<String>>;

impl Layout {
    /// Fails for a view or a time series, which cannot update a single document.
    pub fn expect_updatable(&self, name: &str) -> Result<()> {
        match self.kind.as_deref() {
            Some("view") => Err(problem!("collection_unfit-view", name = name)),
            Some("timeseries") => Err(problem!("collection_unfit-timeseries", name = name)),
            _ => Ok(()),
        }
    }
}

pub(crate) fn id_of(listing: &Document) -> Option<String> {
    let Bson::Binary(uuid) = listing.get_document("info").ok()?.get("uuid")? else { return None };
    Some(hex::encode(&uuid.bytes))
}

impl Database {
    /// `declared` is the shard key to use if the server reports none.
    pub(crate) async fn layout(&self, collection: &str, declared: &[String]) -> Result<Layout> {
        let listed = self.listing(collection).await?;
        let part = |name| listed.as_ref().and_then(|entry| entry.get_document(name).ok());
        let kind = listed.as_ref().map(|entry| entry.get_str("type").unwrap_or("collection"));
        let keeps_images = |options: &Document| {
            let images = options.get_document("changeStreamPreAndPostImages");
            images.and_then(|images| images.get_bool("enabled")).is_ok_and(|enabled| enabled)
        };
        Ok(Layout {
            identity: self.identity(collection, kind, declared).await?,
            kind: kind.map(Into::into),
            id: listed.as_ref().and_then(id_of),
            keeps_images: part("options").map(keeps_images),
        })
    }

    pub(crate) async fn collection_id(&self, collection: &str) -> Result<Option<String>> {
        Ok(self.listing(collection).await?.as_ref().and_then(id_of))
    }

    /// The part of the `listCollections` entry that the user may see; `None` if there is none.
    pub async fn listing(&self, collection: &str) -> Result<Option<Document>> {
        // The empty name stands for the whole database.
        if collection.is_empty() {
            return Ok(None);
        }
        let filter = doc! { "name": collection };
        if self.can_list_options.load(Relaxed) && self.server().await?.has(Feature::Privileges) {
            let listed = self.command(doc! { "listCollections": 1, "filter": &filter }).await;
            match unless_refused(listed)? {
                Some(reply) => return Ok(first_result(&reply).cloned()),
                // Do not ask again: each refusal adds a line to the server's logs.
                None => self.can_list_options.store(false, Relaxed),
            }
        }
        match self.first_listed(filter).await {
            // Reading does not need the right to list.
            Err(failure) if failure.problem.is(Code::PermissionDenied) => Ok(Some(Document::new())),
            listed => Ok(listed?),
        }
    }

    pub(crate) async fn identity(
        &self,
        collection: &str,
        kind: Option<&str>,
        declared: &[String],
    ) -> Result<Identity> {
        let reported = match (kind, self.server().await?.shard_keys()) {
            (Some("view" | "timeseries"), _) => return Ok(Identity::None),
            (Some(_), ShardKeys::CustomAction) => self.partition_key(collection).await?,
            (Some(_), ShardKeys::Catalogue) => self.shard_key(collection).await?,
            (None, _) | (_, ShardKeys::None) => Some(Vec::new()),
        };
        let mut paths = match reported {
            Some(reported) if !reported.is_empty() => reported,
            None if declared.is_empty() => return Ok(Identity::UnknownShardKey),
            _ => declared.to_vec(),
        };
        if !paths.iter().any(|path| path == "_id") {
            paths.push("_id".into());
        }
        Ok(Identity::Key(paths))
    }

    /// Tries three ways with different privileges. The roles `read` and `readWrite` cannot use the
    /// first, the second needs MongoDB 8.0.10, and the third shows only that there is no key.
    async fn shard_key(&self, collection: &str) -> Result<ShardKeyPaths> {
        let namespace = format!("{}.{collection}", self.connection.database);
        if self.can_read_config.load(Relaxed) {
            let entry = doc! { "_id": &namespace, "dropped": { "$ne": true } };
            let find = doc! { "find": "collections", "filter": entry, "singleBatch": true };
            let found = self.run(|database| async move {
                database.client().database("config").run_command(find).await
            });
            if let Some(reply) = unless_refused(found.await)? {
                return Ok(Some(paths(first_result(&reply), "key")));
            }
        }
        let stages = [doc! { "$listClusterCatalog": {} }, doc! { "$match": { "ns": namespace } }];
        let catalog = doc! { "aggregate": 1, "pipeline": stages.to_vec(), "cursor": {} };
        let listed = unless_refused(self.command(catalog).await)?;
        // If this way works, skip the first from now on: the server logs each refusal.
        self.can_read_config.store(listed.is_none(), Relaxed);
        if let Some(entry) = listed.as_ref().and_then(first_result) {
            return Ok(Some(paths(Some(entry), "shardKey")));
        }
        let statistics = unless_refused(self.command(doc! { "collStats": collection }).await)?;
        Ok(statistics.filter(|all| all.get("sharded") == Some(&false.into())).map(|_| Vec::new()))
    }

    async fn partition_key(&self, collection: &str) -> Result<ShardKeyPaths> {
        let ask = doc! { "customAction": "GetCollection", "collection": collection };
        let reply = unless_refused(self.command(ask).await)?;
        Ok(reply.map(|reply| paths(Some(&reply), "shardKeyDefinition")))
    }
}

/// `None` if the server lacks the command, or refuses it for this user.
fn unless_refused(reply: Result<Document, Failure>) -> Result<Option<Document>> {
    use ErrorClass::{Faulty, Permission, Unknown, Unsupported};

    match reply {
        Err(Failure { class: Some(Permission | Unsupported | Faulty(_) | Unknown), .. }) => {
            Ok(None)
        }
        reply => Ok(Some(reply?)),
    }
}

pub(crate) fn first_result(reply: &Document) -> Option<&Document> {
    reply.get_document("cursor").ok()?.get_array("firstBatch").ok()?.first()?.as_document()
}

fn paths(entry: Option<&Document>, field: &str) -> Vec<String> {
    let key = entry.and_then(|entry| entry.get(field)).and_then(Bson::as_document);
    key.into_iter().flat_map(Document::keys).cloned().collect()
}
