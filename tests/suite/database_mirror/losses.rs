//! What a mirror makes good by itself: a copy that was dropped, and history that the oplog has lost.

use std::time::Duration;

use bson::{Document, Timestamp, doc};
use eclusa_tests::Server;
use serde_json::json;

use super::{Mirror, own_replica_set};
use crate::fixture::{eventually, saw, standalone};

#[tokio::test]
async fn what_is_dropped_in_the_copy_is_made_again_with_its_options_and_indexes() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    source.command(doc! { "create": "idle", "collation": { "locale": "pt" } }).await;
    source.command(doc! { "create": "busy", "validator": { "n": { "$gte": 0 } } }).await;
    source.command(doc! { "create": "capped", "capped": true, "size": 4096 }).await;
    source.command(doc! { "create": "collated", "collation": { "locale": "pt" } }).await;
    for name in ["idle", "busy", "capped", "collated"] {
        source.unique_index(name).await;
        source.fill(name, 0..3).await;
    }
    source.command(doc! { "create": "view", "viewOn": "idle", "pipeline": [] }).await;
    mirror.start().await;

    copy.database.drop().await.unwrap();
    // Such a write would make its collection again by itself, without any option or index.
    for name in ["busy", "capped", "collated"] {
        source.fill(name, 3..4).await;
    }
    mirror.expect_equal().await;
    assert_eq!(mirror.trouble().await, None);
}

#[tokio::test]
async fn a_dropped_copy_that_comes_back_without_its_collation_is_named_until_a_reset() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    source.command(doc! { "create": "users", "collation": { "locale": "pt" } }).await;
    source.fill("users", 0..3).await;
    mirror.start().await;

    copy.drop_collection("users").await;
    copy.command(doc! { "create": "users" }).await;
    mirror.expect_refusal(&["collation", "mirror reset north"]).await;
    mirror.reset("users").await;
    mirror.expect_equal().await;
}

#[tokio::test]
async fn a_shared_collection_that_is_dropped_gets_the_documents_of_each_origin_again() {
    let north = Mirror::new().await.with_origin();
    let south = north.neighbour().await.with_origin();
    for mirror in [&north, &south] {
        mirror.source.unique_index("orders").await;
        mirror.source.fill("orders", 0..3).await;
        mirror.start().await;
    }
    north.copy.drop_collection("orders").await;
    north.expect_equal().await;
    south.expect_equal().await;
    assert!(north.differs_in(&[]).await);
}

/// Writes to another database until the oplog has none of the entries that it has now.
async fn lose_history(server: &Server) {
    let client = server.client().await;
    let oplog = client.database("local").collection::<Document>("oplog.rs");
    let end = async |direction: i32| -> Timestamp {
        let entry = oplog.find_one(doc! {}).sort(doc! { "$natural": direction }).await;
        entry.unwrap().unwrap().get_timestamp("ts").unwrap()
    };
    let newest = end(-1).await;
    let noise = client.database("noise").collection("noise");
    eventually("the oplog has passed it", async || {
        noise.insert_one(doc! { "noise": "x".repeat(200_000) }).await.unwrap();
        saw(end(1).await) > newest
    })
    .await;
}

#[tokio::test]
async fn after_lost_history_all_is_copied_again_but_a_collection_that_was_made_again() {
    let server = own_replica_set(&["--oplogSize", "1", "--syncdelay", "1"]).await;
    let alone = Mirror::between(&server, standalone()).await;
    let north = Mirror::between(&server, standalone()).await.with_origin();
    let south = north.neighbour().await.with_origin();
    for mirror in [&alone, &north, &south] {
        for name in ["changed", "emptied", "remade"] {
            mirror.source.fill(name, 0..6).await;
        }
        mirror.source.unique_index("changed").await;
        mirror.start().await;
    }
    for Mirror { source, .. } in [&alone, &north] {
        source.delete("changed", doc! { "_id": { "$in": [0, 3, 5] } }).await;
        source.trade("changed", 1, 2).await;
        source.set("changed", 4, doc! { "n": 5 }).await;
        source.index("changed", doc! { "name": "later", "key": { "later": 1 } }).await;
        source.delete("emptied", doc! {}).await;
        source.drop_collection("remade").await;
        source.fill("remade", 10..11).await;
        source.fill("new", 0..2).await;
    }
    lose_history(&server).await;

    // A run copies for about 5 seconds, so this one ends before the copy does.
    let slow = doc! {
        "failCommands": ["find", "aggregate"],
        "namespace": alone.source.collection("changed").namespace().to_string(),
        "blockConnection": true,
        "blockTimeMS": 5500,
    };
    server.fail_point("failCommand", "alwaysOn", slow).await;
    alone.run_until("it says so", async || saw(alone.status().await.phase) == "recopying").await;
    server.fail_point("failCommand", "off", doc! {}).await;

    for mirror in [&alone, &north] {
        mirror.expect_equal_but(&["remade"]).await;
        mirror.expect_stopped(&["remade"]).await;
        mirror
            .run_until("it follows", async || saw(mirror.status().await.phase) == "following")
            .await;
    }
    assert_eq!(alone.copy.count("remade", doc! {}).await, 6);
    assert_eq!(north.copy.count("remade", doc! {}).await, 12);
    assert!(south.differs_in(&[]).await);

    alone.reset("remade").await;
    alone.expect_equal().await;
    north.save(json!({ "exclude": ["remade"] })).await;
    north.expect_stopped(&[]).await;
}

#[tokio::test]
async fn a_restart_of_the_source_after_a_change_to_an_index_is_no_loss() {
    let mut server = own_replica_set(&[]).await;
    let mirror = Mirror::between(&server, standalone()).await;
    mirror.source.fill("orders", 0..3).await;
    mirror.start().await;
    mirror.source.unique_index("orders").await;
    let has_index = async || {
        mirror.run().await;
        saw(mirror.copy.index_names("orders").await.len()) == 1
    };
    eventually("the index is copied", has_index).await;

    server.restart(Duration::ZERO);
    mirror.source.fill("orders", 3..4).await;
    mirror.expect_equal().await;
}
