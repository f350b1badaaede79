//! Several sources share one copy, and each touches only its own documents there.

use bson::{Document, doc};
use eclusa::Item;
use serde_json::{Value, json};

use super::Mirror;
use crate::fixture::{eventually, saw};

fn id(origin: &str, id: i32) -> Document {
    doc! { "origin": origin, "id": id }
}

/// Both sources have the same `orders`, with a unique index. Neither mirror is saved.
async fn two_sources() -> [Mirror; 2] {
    let north = Mirror::new().await.with_origin();
    let south = north.neighbour().await.with_origin();
    for Mirror { source, .. } in [&north, &south] {
        source.unique_index("orders").await;
        source.fill("orders", 0..5).await;
    }
    [north, south]
}

#[tokio::test]
async fn two_origins_keep_the_same_ids_and_unique_values_apart() {
    let [north, south] = two_sources().await;
    let copy = &north.copy;
    for mirror in [&north, &south] {
        mirror.source.index("orders", doc! { "name": "plain", "key": { "at": 1 } }).await;
        assert_eq!(mirror.save(json!({})).await.warnings, []);
        mirror.expect_equal().await;
    }
    assert_eq!(copy.index_names("orders").await, ["n@north", "n@south", "plain"]);
    assert_eq!(north.status().await.origin.as_deref(), Some("north"));
    let twin = doc! { "_id": id("north", 9), "n": 0 };
    assert!(copy.collection("orders").insert_one(twin).await.is_err());

    north.source.trade("orders", 0, 1).await;
    north.source.delete("orders", doc! { "_id": 2 }).await;
    north.expect_equal().await;
    assert!(south.differs_in(&[]).await);

    // The index of the one origin must not judge the documents of the other.
    south.source.collection("orders").drop_indexes().await.unwrap();
    south.source.insert("orders", [doc! { "_id": 9, "n": 0 }]).await;
    south.expect_equal().await;
    assert_eq!(copy.index_names("orders").await, ["n@north", "plain"]);
    assert!(north.differs_in(&[]).await);
    north.expect_agreement().await;
    south.expect_agreement().await;
}

#[tokio::test]
async fn with_an_origin_no_constraint_refuses_what_the_source_has_taken() {
    let mirror = Mirror::new().await.with_origin();
    let Mirror { source, copy, .. } = &mirror;
    let sparse =
        doc! { "name": "sparse", "key": { "a": 1, "b": 1 }, "unique": true, "sparse": true };
    let mut partial = doc! { "name": "partial", "key": { "c": 1 }, "unique": true };
    partial.insert("partialFilterExpression", doc! { "on": true });
    source.command(doc! { "create": "users", "validator": { "_id": { "$type": "int" } } }).await;
    source.command(doc! { "createIndexes": "users", "indexes": [sparse, partial] }).await;
    let users = |first: i32| [doc! { "_id": first, "c": 1 }, doc! { "_id": first + 1, "c": 1 }];
    source.insert("users", users(0)).await;
    source.insert("users", [doc! { "_id": 9, "b": 1, "c": 1, "on": true }]).await;
    source.command(doc! { "create": "log", "capped": true, "size": 4096, "max": 3 }).await;
    source.fill("log", 0..3).await;
    mirror.start().await;

    source.insert("users", users(2)).await;
    source.fill("log", 3..5).await;
    mirror.expect_equal().await;
    assert_eq!([copy.options("users").await, copy.options("log").await], [doc! {}, doc! {}]);
    for mut twin in [doc! { "b": 1 }, doc! { "c": 1, "on": true }] {
        twin.insert("_id", id("north", 10));
        assert!(copy.collection("users").insert_one(&twin).await.is_err(), "{twin}");
    }
    mirror.expect_agreement().await;
}

#[tokio::test]
async fn a_verification_a_repair_and_a_reset_touch_only_their_own_origin() {
    let [north, south] = two_sources().await;
    let copy = &north.copy;
    north.start().await;
    south.start().await;
    for origin in ["north", "south"] {
        copy.delete("orders", doc! { "_id": id(origin, 0) }).await;
        copy.set("orders", id(origin, 1), doc! { "wrong": true }).await;
        copy.insert("orders", [doc! { "_id": id(origin, 77), "n": 77 }]).await;
    }
    copy.insert("orders", [doc! { "_id": "of nobody" }]).await;
    let report = north.repair().await;
    let counts = [report.missing, report.different, report.extra, report.repaired];
    assert_eq!((report.state, counts), ("repaired", [1, 1, 1, 3]), "{report:?}");
    assert!(north.differs_in(&[]).await);
    assert_eq!(south.repair().await.repaired, 3);

    north.source.drop_collection("orders").await;
    north.source.insert("orders", [doc! { "_id": 8, "n": 1 }, doc! { "_id": 9, "n": 1 }]).await;
    north.expect_stopped(&["orders"]).await;
    north.reset("orders").await;
    north.expect_equal().await;
    assert!(south.differs_in(&[]).await);
    assert_eq!(copy.count("orders", doc! { "_id": "of nobody" }).await, 1);
}

/// The application of a watch of `orders` on this connection, which delivers to `office/NAME`.
pub(super) fn watch(name: &str) -> Value {
    let watch = json!({
        "collection": "orders",
        "operation": "watch",
        "copy_existing": true,
        "every": "1s",
        "deliver_to": format!("office/{name}"),
    });
    json!({ "connection": name, "collectors": { "source": watch } })
}

/// A delivery that mirrors into `orders`.
pub(super) fn delivery(origin: Option<&str>) -> Value {
    let mut keys =
        json!({ "collection": "orders", "mode": "mirror", "host": { "allow_delete": true } });
    if let Some(origin) = origin {
        keys["origin"] = origin.into();
    }
    keys
}

#[tokio::test]
async fn a_mirror_that_is_written_by_hand_shares_a_copy_by_its_origin() {
    let [north, south] = two_sources().await;
    let Mirror { runtime, source, copy, .. } = &south;
    north.start().await;
    let office =
        json!({ "connection": "office", "deliveries": { "south": delivery(Some("south")) } });
    runtime.edit(Item::Application("office".into())).put(office).await.unwrap();
    runtime.edit(Item::Application("south".into())).put(watch("south")).await.unwrap();
    let expect_documents = async || {
        eventually("they came", async || {
            assert_eq!(south.try_run().await.unwrap().delivered.unwrap().failed, 0);
            saw(south.comparison().documents("orders", false).await.unwrap()).is_none()
        })
        .await;
        assert!(north.differs_in(&[]).await);
    };
    expect_documents().await;
    source.trade("orders", 0, 1).await;
    source.delete("orders", doc! { "_id": 2 }).await;
    expect_documents().await;

    copy.delete("orders", doc! { "_id": id("south", 0) }).await;
    copy.insert("orders", [doc! { "_id": id("south", 77) }]).await;
    let report = runtime.verify("south/source").repair(true).run().await.unwrap();
    assert_eq!((report.checked, report.missing, report.extra, report.repaired), (4, 1, 1, 2));
    expect_documents().await;
    north.expect_agreement().await;
}
