//! `coalesce`: fewer writes, and the same documents.

use bson::{Bson, doc};
use eclusa::{Item, Receipt};
use mongodb::options::{Collation, CollationStrength};
use serde_json::{Map, Value, json};

use crate::fixture::{Plant, expect, merged, verdicts};

fn lines(payloads: &[Value]) -> String {
    payloads.iter().map(|payload| format!("{payload}\n")).collect()
}

/// Upserted, matched, skipped and coalesced.
fn counts(receipts: &[Receipt]) -> Vec<[u64; 4]> {
    receipts.iter().map(|own| [own.upserted, own.matched, own.skipped, own.coalesced]).collect()
}

#[tokio::test]
async fn the_server_sees_one_write_for_each_key_and_the_receipts_say_so() {
    let plant = Plant::new().await;
    let keys = json!({ "mode": "upsert", "keys": "_id", "newer_field": "at", "coalesce": true });
    plant.delivery(keys).await;
    // No state on the way would pass this.
    plant.database.create_collection("out").validator(doc! { "at": { "$gte": 5 } }).await.unwrap();
    let reading = |key, at| json!({ "_id": key, "at": at });
    let input = lines(&[
        reading("pressão", 1),
        reading("b", 9),
        reading("pressão", 5),
        reading("pressão", 3),
    ]);
    let (delivered, receipts) = plant.try_deliver(input.clone()).await;
    assert_eq!(counts(&receipts), [[0, 0, 0, 1], [1, 0, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0]]);
    assert_eq!((delivered.totals.coalesced, delivered.totals.failed), (1, 0));
    let printed = plant.eclusa.feed(&["deliver", "app/d"], &input);
    assert!((printed.ok().to_owned() + &printed.err).contains("1 skipped, 1 coalesced"));

    let late = plant.deliver(lines(&[reading("b", 6), reading("b", 7)])).await;
    assert_eq!(counts(&late), [[0, 0, 1, 0]; 2]);
    let ids = plant.send([reading("b", 10), reading("b", 11)]).await;
    assert_eq!(plant.runtime.message(ids[0]).await.unwrap().receipt.unwrap().coalesced, 1);
    let refusal = plant.try_delivery(json!({ "coalesce": true })).await.unwrap_err();
    expect(&refusal, "config_invalid", &["no key"]);
}

#[tokio::test]
async fn messages_go_singly_if_their_merger_is_refused() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "mode": "upsert", "keys": "_id", "coalesce": true })).await;
    plant
        .database
        .create_collection("out")
        .validator(doc! { "bad": { "$exists": false } })
        .await
        .unwrap();
    let input =
        [json!({ "_id": 1, "a": 1 }), json!({ "_id": 1, "bad": 1 }), json!({ "_id": 1, "b": 1 })];
    let (_, receipts) = plant.try_deliver(lines(&input)).await;
    assert_eq!(verdicts(&receipts)[1], "write_refused");
    assert_eq!(counts(&receipts), [[1, 0, 0, 0], [0, 0, 0, 0], [0, 1, 0, 0]]);
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1, "a": 1, "b": 1 }]);
}

/// Keys that the server takes for equal, stamps of every kind, and paths that cross.
fn payload(random: &mut fastrand::Rng, seed: u64) -> Value {
    let keys = [json!(1), json!(1.0), json!("a"), json!("A"), json!(2), json!(3)];
    let at = random.u8(1..10);
    let stamps = [
        json!(at),
        json!({ "$date": format!("2026-03-0{at}") }),
        json!(format!("2026-03-0{at}")),
        json!(f64::from(at) / 2.0),
        json!({ "$numberLong": at.to_string() }),
        json!("x".repeat(at.into())),
    ];
    let kind = if random.u8(..10) == 0 { random.usize(..) } else { seed as usize / 4 };
    let mut fields = Map::from_iter([
        ("k".to_owned(), keys[random.usize(..keys.len())].clone()),
        ("m".to_owned(), json!({ "at": stamps[kind % stamps.len()] })),
    ]);
    let n = random.u32(..);
    let values = [json!(n), json!({}), json!({ "x": n }), json!({ "y": { "z": n } }), json!([n])];
    for name in ["_id", "a", "b"] {
        if random.u8(..4) > 0 {
            let value = if name == "_id" { 0 } else { random.usize(..values.len()) };
            fields.insert(name.to_owned(), values[value].clone());
        }
    }
    fields.into()
}

/// Without the order of fields, and without the `_id`s that the server has made.
async fn contents(plant: &Plant, collection: &str) -> Vec<Value> {
    let mut all = plant.stored(collection).await;
    for document in all.iter_mut().filter(|own| own.get_object_id("_id").is_ok()) {
        document.remove("_id");
    }
    let mut all =
        Vec::from_iter(all.into_iter().map(|own| Bson::from(own).into_canonical_extjson()));
    all.sort_by_key(|own| own["k"].to_string());
    all
}

#[tokio::test]
async fn any_messages_leave_what_they_would_have_in_turn() {
    let plant = Plant::new().await;
    let mut coalesced = 0;
    for seed in 0..48 {
        let mut random = fastrand::Rng::with_seed(seed);
        let ways = [
            json!({ "mode": "upsert" }),
            json!({ "mode": "upsert", "merge": "deep" }),
            json!({ "mode": "replace" }),
            json!({ "mode": "update", "merge": "deep" }),
        ];
        let newer_field = (seed < 36).then_some("m.at");
        let way = merged(
            ways[seed as usize % 4].clone(),
            json!({ "keys": "k", "newer_field": newer_field }),
        );
        let is_collated = random.u8(..4) == 0;
        let batches = [(); 3].map(|()| Vec::from_iter((0..30).map(|_| payload(&mut random, seed))));
        let mut results = Vec::new();
        for coalesce in [false, true] {
            let collection = format!("out-{seed}-{coalesce}");
            let collation =
                Collation::builder().locale("pt").strength(CollationStrength::Secondary);
            let mut create = plant.database.create_collection(&collection);
            if is_collated {
                create = create.collation(collation.build());
            }
            create.await.unwrap();
            plant
                .collection(&collection)
                .insert_one(doc! { "k": 2, "m": { "at": 5 } })
                .await
                .unwrap();
            let keys =
                merged(way.clone(), json!({ "collection": collection, "coalesce": coalesce }));
            plant.runtime.edit(Item::Delivery("app/d".into())).put(keys).await.unwrap();
            let mut states = Vec::new();
            for batch in &batches {
                let (delivered, receipts) = plant.try_deliver(lines(batch)).await;
                coalesced += delivered.totals.coalesced;
                states.push((contents(&plant, &collection).await, verdicts(&receipts)));
            }
            results.push(states);
        }
        assert_eq!(results[0], results[1], "seed {seed}");
    }
    assert!(coalesced > 200, "{coalesced}");
}
