//! A mirror's source or its copy, as a user of the database changes and reads it.

use std::ops::Range;

use bson::{Bson, Document, doc};
use eclusa_tests::Server;
use futures_util::TryStreamExt;
use mongodb::{Collection, Database};

use crate::fixture::unique;

/// The collection whose one document shows how far the copy has come.
pub(super) const MARKER: &str = "marker";

/// A database of its own.
#[derive(Clone)]
pub(super) struct Side {
    pub(super) uri: String,
    pub(super) database: Database,
}

impl Side {
    pub(super) async fn on(server: &Server) -> Self {
        Self { uri: server.uri(), database: server.client().await.database(&unique("mirrored")) }
    }

    pub(super) fn collection(&self, name: &str) -> Collection<Document> {
        self.database.collection(name)
    }

    pub(super) async fn command(&self, command: Document) {
        self.database.run_command(command).await.unwrap();
    }

    pub(super) async fn insert(
        &self,
        collection: &str,
        documents: impl IntoIterator<Item = Document>,
    ) {
        let collection = self.collection(collection);
        collection.insert_many(documents).bypass_document_validation(true).await.unwrap();
    }

    /// Inserts documents `{_id, n}` with these numbers.
    pub(super) async fn fill(&self, collection: &str, numbers: Range<i32>) {
        self.insert(collection, numbers.map(|n| doc! { "_id": n, "n": n })).await;
    }

    pub(super) async fn set(&self, collection: &str, id: impl Into<Bson>, fields: Document) {
        let collection = self.collection(collection);
        let update = collection.update_one(doc! { "_id": id.into() }, doc! { "$set": fields });
        assert_eq!(update.bypass_document_validation(true).await.unwrap().matched_count, 1);
    }

    /// Two documents whose `n` is their `_id` trade it.
    pub(super) async fn trade(&self, collection: &str, first: i32, second: i32) {
        for (id, n) in [(first, -1), (second, first), (first, second)] {
            self.set(collection, id, doc! { "n": n }).await;
        }
    }

    pub(super) async fn delete(&self, collection: &str, filter: Document) {
        assert!(self.collection(collection).delete_many(filter).await.unwrap().deleted_count > 0);
    }

    pub(super) async fn count(&self, collection: &str, filter: Document) -> u64 {
        self.collection(collection).count_documents(filter).await.unwrap()
    }

    pub(super) async fn drop_collection(&self, name: &str) {
        self.collection(name).drop().await.unwrap();
    }

    pub(super) async fn rename(&self, from: &str, to: &str) {
        let [from, to] = [from, to].map(|name| self.collection(name).namespace().to_string());
        let command = doc! { "renameCollection": from, "to": to, "dropTarget": true };
        self.database.client().database("admin").run_command(command).await.unwrap();
    }

    pub(super) async fn index(&self, collection: &str, index: Document) {
        self.command(doc! { "createIndexes": collection, "indexes": [index] }).await;
    }

    /// Makes the unique index `n`.
    pub(super) async fn unique_index(&self, collection: &str) {
        self.index(collection, doc! { "name": "n", "key": { "n": 1 }, "unique": true }).await;
    }

    pub(super) async fn drop_index(&self, collection: &str, name: &str) {
        self.collection(collection).drop_index(name).await.unwrap();
    }

    /// In order, and without that of `_id`.
    pub(super) async fn index_names(&self, collection: &str) -> Vec<String> {
        let mut names = self.collection(collection).list_index_names().await.unwrap();
        names.retain(|name| name != "_id_");
        names.sort();
        names
    }

    /// Those of its collections and views, in order.
    pub(super) async fn names(&self) -> Vec<String> {
        let mut names = self.database.list_collection_names().await.unwrap();
        names.sort();
        names
    }

    pub(super) async fn options(&self, collection: &str) -> Document {
        let command = doc! { "listCollections": 1, "filter": { "name": collection } };
        let mut listed = self.database.run_cursor_command(command).await.unwrap();
        listed.try_next().await.unwrap().unwrap().get_document("options").unwrap().clone()
    }

    /// A change stream keeps the order, so all earlier changes have come when this one has.
    pub(super) async fn mark(&self) {
        let marker = self.collection(MARKER);
        marker
            .update_one(doc! { "_id": 0 }, doc! { "$inc": { "n": 1 } })
            .upsert(true)
            .await
            .unwrap();
    }
}
