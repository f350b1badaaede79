//! Replacing, deleting and merging in depth.

use bson::doc;
use eclusa::Item;
use serde_json::{Value, json};

use crate::fixture::{Plant, SINCE, codes, expect, verdicts};
use crate::proxy::{Action, Proxy, error};

/// Runs a case with `bulkWrite`, and again with single commands.
async fn both_ways(case: impl AsyncFn(&Plant)) {
    case(&Plant::new().await).await;
    let plant = Plant::new().await;
    let proxy = Proxy::before(&plant, json!({})).await;
    proxy.next(&["bulkWrite"], usize::MAX, || error(59, "no such command"));
    case(&plant).await;
}

pub(crate) fn deleting(mut keys: Value) -> Value {
    keys["host"] = json!({ "allow_delete": true });
    keys
}

#[tokio::test]
async fn a_replacement_drops_what_it_lacks_and_keeps_the_stored_id() {
    both_ways(async |plant| {
        plant.delivery(json!({ "mode": "replace", "keys": "tag" })).await;
        let input = r#"{"_id": 1, "tag": "a", "z": 1, "old": 1} {"_id": 2, "z": 2, "tag": "a", "x.y": 3} {"tag": "b", "$set": {}}"#;
        let receipts = plant.deliver(input).await;
        assert_eq!(verdicts(&receipts), ["", "", "field_name_invalid"]);
        assert_eq!((receipts[0].upserted, receipts[1].matched, receipts[1].modified), (1, 1, 1));
        let expected = doc! { "_id": 1, "z": 2, "tag": "a", "x.y": 3 };
        assert_eq!(plant.stored("out").await[0].to_vec().unwrap(), expected.to_vec().unwrap());

        plant.delivery(json!({ "mode": "replace", "keys": "tag", "newer_field": "z" })).await;
        let receipts = plant.deliver(r#"{"tag": "a", "z": 1} {"tag": "a", "z": 3} {"z": 1, "tag": "c", "a": 1}"#).await;
        assert_eq!([0, 1, 2].map(|at| receipts[at].skipped), [1, 0, 0]);
        let written = plant.written().await;
        assert_eq!(written[0], doc! { "_id": 1, "tag": "a", "z": 3 });
        assert!(written[1].keys().eq(["z", "tag", "a"]));
    })
    .await;
}

#[tokio::test]
async fn a_delete_takes_one_document_and_is_counted() {
    both_ways(async |plant| {
        let stored = [("a", 1), ("a", 2), ("b", 3)].map(|(tag, id)| doc! { "_id": id, "tag": tag });
        plant.collection("out").insert_many(stored).await.unwrap();
        plant.delivery(deleting(json!({ "mode": "delete", "keys": "tag" }))).await;
        let receipts =
            plant.deliver(r#"{"tag": "a"} {"tag": "c"} {"tag": {"$ne": null}} {}"#).await;
        assert_eq!(verdicts(&receipts), ["", "", "key_invalid", "key_missing"]);
        assert_eq!(
            (receipts[0].deleted, receipts[1].deleted, plant.count("out", doc! {}).await),
            (1, 0, 2)
        );
        assert!(plant.runtime.metrics().await.unwrap().contains(r#"effect="deleted"} 1"#));
        let printed = plant.eclusa.feed(&["deliver", "app/d"], r#"{"tag": "b"}"#);
        assert!(printed.ok().contains("1 deleted"), "{printed:?}");
    })
    .await;
}

#[tokio::test]
async fn no_plugin_deletes_unless_the_job_allows_it() {
    let plant = Plant::new().await;
    for keys in [json!({ "mode": "delete", "keys": "_id" }), json!({ "mode": "mirror" })] {
        let refused = plant.try_delivery(keys).await.unwrap_err();
        expect(&refused, "config_invalid", &["deliveries.d.host.allow_delete"]);
    }
    plant.runtime.add_plugin(eclusa_tests::guest("eclusa-rogue")).await.unwrap();
    plant.collection("out").insert_many([doc! { "_id": 1 }, doc! { "_id": 2 }]).await.unwrap();
    plant.delivery(json!({ "plugin": "rogue" })).await;
    expect(&plant.rejection(r#""delete""#).await, "plugin_denied", &["allow_delete"]);
    plant.delivery(deleting(json!({ "plugin": "rogue" }))).await;
    expect(&plant.rejection(r#""delete-all""#).await, "plugin_denied", &["not an equality"]);
    expect(&plant.rejection(r#""replace-by-operator""#).await, "field_name_invalid", &["$set"]);
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1 }, doc! { "_id": 2 }]);
    assert_eq!(plant.deliver(r#""delete""#).await[0].deleted, 1);
}

#[tokio::test]
async fn a_deep_merge_leaves_the_neighbours_of_what_it_sets() {
    let plant = Plant::new().await;
    plant
        .delivery(
            json!({ "mode": "upsert", "keys": "equip.id", "merge": "deep", "newer_field": "v" }),
        )
        .await;
    let input = [
        json!({ "equip": { "id": 1, "line": "L1" }, "v": 1, "limits": { "low": 1, "high": 5, "steps": [1, 2] }, "notes": {} }),
        json!({ "equip": { "id": 1 }, "v": 2, "limits": { "high": 9, "steps": [{ "a": 3 }], "at": { "$date": 0 } } }),
        json!({ "equip": { "id": 1 }, "v": 3, "limits": {} }),
        json!({ "equip": { "id": 1 }, "v": 4, "limits": { "a.b": 1 } }),
    ];
    let receipts = plant.deliver(input.map(|payload| payload.to_string()).concat()).await;
    assert_eq!(verdicts(&receipts), ["", "", "", "field_name_invalid"]);
    let limits =
        doc! { "high": 9, "low": 1, "steps": [{ "a": 3 }], "at": bson::DateTime::from_millis(0) };
    assert_eq!(
        plant.written().await,
        [doc! { "equip": { "id": 1, "line": "L1" }, "limits": limits, "notes": {}, "v": 3 }]
    );
    let refused =
        plant.try_delivery(json!({ "mode": "replace", "keys": "a", "merge": "deep" })).await;
    expect(&refused.unwrap_err(), "config_invalid", &["merge"]);
}

#[tokio::test]
async fn a_delete_and_a_replacement_keep_their_order_through_a_lost_reply() {
    let plant = Plant::new().await;
    let proxy = Proxy::before(&plant, json!({})).await;
    plant.delivery(deleting(json!({ "mode": "mirror" }))).await;
    proxy.next(&["bulkWrite", "delete"], 1, || Action::LoseReply);
    let event = |operation, id, v: i32| {
        json!({ "operation": operation, "key": { "_id": id }, "document": { "v": v } }).to_string()
    };
    let input = [
        event("insert", 1, 1),
        event("delete", 1, 0),
        event("insert", 1, 2),
        event("insert", 2, 1),
        event("delete", 2, 0),
    ];
    assert_eq!(verdicts(&plant.deliver(input.concat()).await).concat(), "");
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1, "v": 2 }]);
}

#[tokio::test]
async fn saving_either_end_warns_of_a_route_that_does_not_fit() {
    let plant = Plant::new().await;
    let watch = |more: Value| {
        let mut keys = json!({ "operation": "watch", "every": "1s", "format": "ejson", "copy_existing": true });
        keys.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        keys
    };
    let mirror = deleting(json!({ "mode": "mirror" }));
    let upsert = json!({ "mode": "upsert", "keys": "n" });
    let matching = |path: &str| watch(json!({ "pipeline": [{ "$match": { path: 1 } }] }));
    let cases = [
        (watch(json!({})), mirror.clone(), None),
        (matching("documentKey.site"), mirror.clone(), None),
        (json!({ "filter": SINCE }), json!({ "template": { "n": "{{payload.n}}" } }), None),
        (json!({ "filter": SINCE }), upsert.clone(), None),
        (
            json!({ "filter": SINCE, "format": "simple" }),
            upsert.clone(),
            Some(("types_lost", "ejson")),
        ),
        (
            json!({ "format": "ejson", "every": "1m" }),
            json!({}),
            Some(("inserts_repeat", "every run")),
        ),
        (watch(json!({})), upsert, Some(("copy_drifts", r#"mode = "mirror""#))),
        (matching("fullDocument.line"), mirror.clone(), Some(("copy_drifts", "stops matching"))),
        (
            watch(json!({ "copy_existing": false })),
            mirror.clone(),
            Some(("copy_drifts", "copy_existing")),
        ),
        (json!({ "format": "ejson" }), mirror, Some(("copy_drifts", "gives none"))),
    ];
    let other = Item::Application("other".into());
    plant.runtime.edit(other).put(json!({ "connection": "db" })).await.unwrap();
    for (mut collector, mut delivery, expected) in cases {
        collector["deliver_to"] = "other/d".into();
        delivery["collection"] = "out".into();
        let save = async || {
            plant.runtime.edit(Item::Delivery("other/d".into())).put(delivery.clone()).await
        };
        save().await.unwrap();
        for applied in [plant.try_collector(collector.clone()).await, save().await] {
            let warnings = applied.unwrap().warnings;
            assert_eq!(
                codes(&warnings),
                Vec::from_iter(expected.map(|(code, _)| code)),
                "{collector}"
            );
            expected.inspect(|(code, words)| expect(&warnings[0], code, &[words, "other/d"]));
        }
    }
}

#[tokio::test]
async fn an_upsert_takes_the_unique_value_that_an_earlier_one_freed() {
    both_ways(async |plant| {
        let index = doc! { "key": { "seat": 1 }, "name": "seat", "unique": true };
        plant
            .database
            .run_command(doc! { "createIndexes": "out", "indexes": [index] })
            .await
            .unwrap();
        plant
            .collection("out")
            .insert_many((0..400).map(|n| doc! { "_id": n, "seat": n }))
            .await
            .unwrap();
        plant.delivery(json!({ "mode": "upsert", "keys": "_id" })).await;
        let moves = (0..400).map(|n| format!("{}\n", json!({ "_id": n, "seat": n - 1 })));
        assert_eq!(verdicts(&plant.deliver(moves.collect::<String>()).await), [""; 400]);
    })
    .await;
}

#[tokio::test]
async fn a_write_concern_that_the_server_refuses_is_no_fault_of_the_messages() {
    for delivery in [json!({}), json!({ "mode": "upsert", "keys": "n" })] {
        let plant = Plant::new().await;
        plant.connect(json!({ "uri": format!("{}/?w=2", plant.uri) })).await.unwrap();
        plant.delivery(delivery).await;
        let (delivered, receipts) = plant.try_deliver(r#"{"n": 1} {"n": 2}"#).await;
        assert!(
            delivered.stopped.is_some() && verdicts(&receipts).concat().is_empty(),
            "{receipts:?}"
        );
    }
}

#[tokio::test]
async fn spellings_that_a_collation_takes_for_one_key_keep_their_order() {
    let plant = Plant::new().await;
    let collation = doc! { "locale": "en", "numericOrdering": true, "alternate": "shifted" };
    plant.database.run_command(doc! { "create": "out", "collation": collation }).await.unwrap();
    plant.delivery(json!({ "mode": "upsert", "keys": "k" })).await;
    let line = |n: usize| {
        let key = format!("tag{}{}{}", "-".repeat(n / 20 % 3), "0".repeat(n / 60), n % 20);
        format!("{}\n", json!({ "k": key, "n": n }))
    };
    plant.deliver(String::from_iter((0..400).map(line))).await;
    let last = plant.count("out", doc! { "n": { "$gte": 380 } }).await;
    assert_eq!((plant.count("out", doc! {}).await, last), (20, 20));
}
