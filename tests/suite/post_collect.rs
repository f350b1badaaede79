//! The update that marks what was collected.

use bson::{Bson, Uuid, doc};
use serde_json::json;

use crate::fixture::{Plant, SINCE, UNDONE, Unflushable, codes, expect, numbers, queue, readings};
use crate::proxy::{Action, Proxy};

async fn marked(plant: &Plant) -> Vec<i32> {
    plant
        .stored("in")
        .await
        .iter()
        .filter(|stored| stored.contains_key("done"))
        .map(|stored| stored.get_i32("n").unwrap())
        .collect()
}

#[tokio::test]
async fn a_document_that_arrives_before_the_update_is_not_marked() {
    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    plant.collector(queue(json!({ "filter": UNDONE }))).await;
    let meanwhile = async || {
        assert!(marked(&plant).await.is_empty());
        plant.insert(readings(2..3)).await;
    };
    assert_eq!(numbers(&plant.interrupted(meanwhile).await), [0, 1]);
    assert_eq!(marked(&plant).await, [0, 1]);
}

#[tokio::test]
async fn ids_keep_their_types_even_when_the_payload_hides_them() {
    let plant = Plant::new().await;
    let ids = [
        Bson::from(Uuid::new()),
        doc! { "line": 1, "k": [2] }.into(),
        7_i64.into(),
        7.5.into(),
        Bson::Null,
    ];
    plant.insert(ids.map(|id| doc! { "_id": id, "n": 1 })).await;
    plant.application(json!({ "variables": { "who": "cms" } })).await.unwrap();
    let update =
        json!({ "$set": { "done": true, "by": "{{who}}", "when": { "$date": "{{now}}" } } });
    plant
        .collector(json!({ "filter": UNDONE, "projection": { "_id": 0 }, "post_collect": update }))
        .await;
    assert_eq!(plant.collect().await, vec![json!({ "n": 1 }); 5]);
    assert_eq!(plant.count("in", doc! { "by": "cms", "when": { "$type": "date" } }).await, 5);
}

#[tokio::test]
async fn the_host_takes_every_kind_of_value_that_the_built_in_plugin_fills_in() {
    let plant = Plant::new().await;
    plant.insert([doc! { "_id": 1, "log": [1, 5] }]).await;
    let update = r#"{
        "$set": {"done": {"n": [1, 2.0, 3000000000, 18446744073709551616], "by": "at {{now}}"},
            "id": {"$uuid": "3b241101-e2bb-4255-8caf-4136c566a962"}, "d": {"$numberDecimal": 7.1},
            "r": {"$regularExpression": {"pattern": "a", "options": ""}}, "k": {"$minKey": 1},
            "l": {"$numberLong": "5"}, "f": {"$numberDouble": "1"}, "t": {"$date": 0}},
        "$addToSet": {"seen": {"$each": [{"$date": "{{now}}"}, null]}},
        "$pull": {"log": {"$gt": 1}},
        "$currentDate": {"when": {"$type": "date"}}
    }"#;
    plant.collector(json!({ "filter": { "done": null }, "post_collect": update })).await;
    assert_eq!(plant.collect().await.len(), 1);
    assert_eq!(
        plant.count("in", doc! { "done.n": 2, "log": [1], "seen": { "$size": 2 } }).await,
        1
    );
}

#[tokio::test]
async fn many_ids_go_in_chunks_and_only_those_within_the_limit() {
    let plant = Plant::new().await;
    plant.insert(readings(0..12_001)).await;
    plant.collector(queue(json!({ "filter": UNDONE, "limit": 12_000 }))).await;
    assert!(plant.run(json!({})).await.unwrap().0.more);
    assert_eq!(plant.numbers().await, [12_000]);
}

#[tokio::test]
async fn a_document_that_a_later_match_drops_is_not_marked() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    let pipeline = json!([
        { "$match": { "done": null } },
        { "$set": { "m": "$n" } },
        { "$match": { "m": { "$ne": 1 } } },
    ]);
    plant.collector(queue(json!({ "pipeline": pipeline }))).await;
    assert_eq!(plant.numbers().await, [0, 2]);
    assert_eq!(marked(&plant).await, [0, 2]);
}

#[tokio::test]
async fn the_rows_of_one_source_stay_together_and_it_is_marked_once() {
    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    plant.collection("parts").insert_many((0..6).map(|k| doc! { "of": k / 3 })).await.unwrap();
    let lookup = json!({ "$lookup": {
        "from": "parts",
        "localField": "n",
        "foreignField": "of",
        "as": "part",
    } });
    let keys = json!({
        "pipeline": [{ "$match": { "done": null } }, lookup, { "$unwind": "$part" }],
        "limit": 2,
        "post_collect": { "$inc": { "done": 1 } },
    });
    assert_eq!(plant.collector(keys).await, ["post_collect_not_repeatable"]);
    assert_eq!([plant.numbers().await, plant.numbers().await], [[0, 0, 0], [1, 1, 1]]);
    assert_eq!(plant.count("in", doc! { "done": 1 }).await, 2);
}

#[tokio::test]
async fn unsafe_updates_are_refused_on_saving() {
    let plant = Plant::new().await;
    let stages = [
        json!({ "$group": { "_id": "$n" } }),
        json!({ "$unionWith": "other" }),
        json!({ "$replaceRoot": { "newRoot": "$a" } }),
        json!({ "$set": { "_id": "$n" } }),
    ];
    for stage in stages {
        expect(
            &plant.try_collector(queue(json!({ "pipeline": [stage] }))).await.unwrap_err(),
            "post_collect_unsafe",
            &[],
        );
    }
    let on_watermark = plant
        .try_collector(
            json!({ "filter": SINCE, "post_collect": { "$currentDate": { "at": true } } }),
        )
        .await;
    expect(&on_watermark.unwrap_err(), "post_collect_unsafe", &["\"at\""]);
    expect(
        &plant.try_collector(json!({ "post_collect": { "processado": true } })).await.unwrap_err(),
        "config_invalid",
        &["$set", "c.post_collect"],
    );
    assert_eq!(
        plant.collector(queue(json!({ "filter": { "tag": "a" } }))).await,
        ["post_collect_endless"]
    );
}

#[tokio::test]
async fn nothing_is_marked_by_a_dry_run_or_after_a_closed_output() {
    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    plant.collector(queue(json!({ "filter": UNDONE }))).await;
    assert_eq!(plant.runtime.collect("app/c").dry_run(true).fetch().await.unwrap().count, 2);
    plant.runtime.collect("app/c").write_to(Unflushable).await.unwrap_err();
    assert!(marked(&plant).await.is_empty());
}

#[tokio::test]
async fn a_failed_update_is_owed_to_its_own_target_and_done_before_the_next_read() {
    let plant = Plant::new().await;
    let proxy = Proxy::before(&plant, json!({})).await;
    plant.insert(readings(0..2)).await;
    plant.collector(queue(json!({ "filter": UNDONE }))).await;
    proxy.next(&["update"], 2, || Action::Cut);
    let (run, _) = plant.run(json!({})).await.unwrap();
    assert_eq!((run.count, codes(&run.stopped)), (2, vec!["post_collect_owed".into()]));
    expect(&plant.failure().await, "post_collect_owed", &["broke off"]);
    assert_eq!(plant.runtime.checkpoints("app/c").await.unwrap().owed, 2);

    plant.connect(json!({ "database": "other" })).await.unwrap();
    expect(&plant.failure().await, "post_collect_owed", &["discard-owed"]);
    plant.connect(json!({ "uri": proxy.uri() })).await.unwrap();
    plant.insert(readings(2..3)).await;
    assert_eq!(plant.numbers().await, [2]);
    assert_eq!(marked(&plant).await, [0, 1, 2]);
}

#[tokio::test]
async fn ids_that_the_server_refuses_are_parked_until_retried_or_discarded() {
    let plant = Plant::new().await;
    let validate = async |rule| {
        plant.database.run_command(doc! { "collMod": "in", "validator": rule }).await.unwrap()
    };
    plant.insert(readings(0..3)).await;
    validate(doc! { "$nor": [{ "n": 1, "done": true }] }).await;
    plant.collector(queue(json!({ "filter": UNDONE }))).await;
    let (run, _) = plant.run(json!({})).await.unwrap();
    expect(&run.warnings[0], "post_collect_parked", &["validator", "retry-owed app/c"]);
    assert_eq!(marked(&plant).await, [0, 2]);
    assert!(plant.collect().await.is_empty());
    assert_eq!(
        plant.eclusa.run(&["status", "app", "--json"]).json()["collectors"][0]["parked_documents"]
            [0]["id"],
        1
    );

    plant.eclusa.run(&["checkpoint", "discard-owed", "app/c"]).ok();
    assert_eq!(numbers(&plant.collect().await), [1]);
    validate(doc! {}).await;
    plant.eclusa.run(&["checkpoint", "retry-owed", "app/c"]).ok();
    assert!(plant.collect().await.is_empty());
    assert_eq!(marked(&plant).await, [0, 1, 2]);
}

#[tokio::test]
async fn a_document_whose_version_changes_before_the_mark_comes_again() {
    for projection in [json!(null), json!({ "n": 1 }), json!({ "m": 0 })] {
        let plant = Plant::new().await;
        let versions = [doc! { "v": 1 }, doc! { "v": 1 }, doc! {}, doc! {}];
        plant.insert((0..).zip(versions).map(|(n, m)| doc! { "_id": n, "n": n, "m": m })).await;
        let host = json!({ "version_field": "m.v" });
        let keys = json!({ "filter": UNDONE, "projection": projection, "host": host });
        plant.collector(queue(keys)).await;
        let change = async || {
            let odd = doc! { "n": { "$in": [1, 3] } };
            let next = doc! { "$inc": { "m.v": 1 } };
            plant.collection("in").update_many(odd, next).await.unwrap();
        };
        let first = plant.interrupted(change).await;
        assert_eq!(first[0].get("m").is_some(), projection.is_null());
        assert_eq!((numbers(&first), marked(&plant).await), (vec![0, 1, 2, 3], vec![0, 2]));
        assert_eq!([plant.numbers().await, plant.numbers().await], [vec![1, 3], vec![]]);
    }
}

#[tokio::test]
async fn a_version_field_that_guards_nothing_is_named() {
    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    let keys = json!({ "filter": UNDONE, "host": { "version_field": "version" } });
    let unmarked = plant.try_collector(keys.clone()).await.unwrap_err();
    expect(&unmarked, "config_invalid", &["post_collect", "host.version_field"]);
    plant.collector(queue(keys)).await;
    let (run, _) = plant.run(json!({})).await.unwrap();
    expect(&run.warnings[0], "version_field_missing", &["\"version\""]);
}
