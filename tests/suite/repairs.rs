//! A repair that cannot be right changes nothing, and never passes.

use bson::doc;
use eclusa::Item;
use serde_json::json;

use crate::fixture::{Plant, SINCE, eventually, readings, replica_set, saw};

async fn mirror_of(count: i32) -> Plant {
    let plant = Plant::on(replica_set().await).await;
    plant.insert(readings(0..count)).await;
    plant.mirror(json!({}), json!({})).await;
    eventually("it is copied", async || {
        plant.collect().await;
        saw(plant.count("out", doc! {}).await) == count as u64
    })
    .await;
    plant
}

#[tokio::test]
async fn a_mirror_that_has_stopped_is_not_repaired() {
    let plant = mirror_of(50).await;
    plant.database.collection("other").insert_one(doc! { "_id": "stray" }).await.unwrap();
    for collection in ["inn", "other"] {
        plant.mirror(json!({ "collection": collection }), json!({})).await;
        let printed = plant.eclusa.line("verify app/c --repair");
        assert!(
            printed.code == Some(2) && printed.err.contains("nothing was repaired"),
            "{printed:?}"
        );
        assert_eq!(plant.stored("out").await, Vec::from_iter(readings(0..50)));
    }
}

#[tokio::test]
async fn a_repair_leaves_what_was_posted_to_a_mirror() {
    let plant = mirror_of(3).await;
    plant
        .send([json!({ "operation": "insert", "key": { "_id": 77 }, "document": { "_id": 77 } })])
        .await;
    plant.collection("out").delete_one(doc! { "_id": 0 }).await.unwrap();
    let report = plant.runtime.verify("app/c").repair(true).run().await.unwrap();
    assert_eq!((report.missing, report.extra), (1, 0));
    assert_eq!(plant.count("out", doc! {}).await, 4);
}

#[tokio::test]
async fn a_paused_feed_that_lacks_documents_differs_or_is_repaired() {
    let upsert = json!({ "mode": "upsert", "keys": "_id" });
    for (paused, delivery) in [
        (Item::Collector("app/c".into()), json!({})),
        (Item::Collector("app/c".into()), upsert.clone()),
        (Item::Delivery("app/d".into()), upsert),
    ] {
        let plant = Plant::new().await;
        plant.insert(readings(0..1)).await;
        plant.delivery(delivery).await;
        plant.collector(json!({ "filter": SINCE, "format": "ejson", "deliver_to": "d" })).await;
        plant.collect().await;
        plant.insert(readings(1..100)).await;
        let mut keys = plant.runtime.get(&paused).await.unwrap().value;
        keys["enabled"] = false.into();
        plant.runtime.edit(paused.clone()).put(keys).await.unwrap();
        plant.run(json!({})).await.ok();

        let report = plant.runtime.verify("app/c").repair(true).run().await.unwrap();
        let outcome = (report.state, plant.count("out", doc! {}).await);
        assert!(matches!(outcome, ("differs", 1) | ("repaired", 100)), "{paused:?}: {report:?}");
    }
}

#[tokio::test]
async fn a_collection_that_shares_nothing_with_the_source_is_not_emptied() {
    let plant = mirror_of(3).await;
    plant.collection("other").insert_many(readings(10..60)).await.unwrap();
    plant.mirror(json!({}), json!({ "collection": "other" })).await;
    let printed = plant.eclusa.line("verify app/c --repair");
    assert!(printed.code == Some(2) && printed.err.contains("in common"), "{printed:?}");
    assert_eq!(plant.stored("other").await, Vec::from_iter(readings(10..60)));
}
