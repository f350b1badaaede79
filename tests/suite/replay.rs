//! Sending messages again, through a version that has been mended.

use std::collections::BTreeMap;
use std::time::Duration;

use bson::{Document, doc};
use eclusa::MessageState;
use eclusa::MessageState::{Dead, Pending};
use serde_json::json;

use crate::fixture::{Plant, codes, eventually, expect, of_job, on_both_stores, saw, with_probes};

on_both_stores!(a_subtly_wrong_version_is_named_swapped_in_under_load_rolled_back_and_mended);

async fn a_subtly_wrong_version_is_named_swapped_in_under_load_rolled_back_and_mended(
    plant: Plant,
) {
    let plant = plant.with_probes(&["1.0.0", "1.1.0"]).await;
    plant.delivery(json!({ "keyed": true, "skews_in": "1.1.0" })).await;
    let service = plant.eclusa.serve(&[]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut right = BTreeMap::<_, Document>::new();
    // Each message sets one or both of two fields, so a later one may cover only a part of it.
    let mut load = async |rounds| {
        for _ in 0..rounds {
            let message = |_| {
                let k = random.i32(0..400);
                let mut fields = doc! { "w": random.i32(..) };
                fields.extend(random.bool().then(|| ("v".into(), random.i32(0..21).into())));
                right.entry(k).or_insert_with(|| doc! { "_id": k }).extend(fields.clone());
                fields.insert("k", k);
                json!(fields)
            };
            plant.post(Vec::from_iter((0..25).map(message))).await;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let settle = async || {
        eventually("all is written", async || saw(plant.count_in(Pending).await) == 0).await
    };
    // The service is another process, which is promised to see a change within a second.
    let spread = async || tokio::time::sleep(Duration::from_secs(1)).await;
    load(10).await;
    let trial = plant.runtime.candidate("app", "probe@1.1.0").compare().await.unwrap();
    let mut paths = Vec::from_iter(trial.examples.iter().map(|example| &example.fields[0].path));
    paths.dedup();
    assert_eq!(paths, ["update.$set.v"]);
    assert!(trial.different > 0 && trial.compared == 250, "{trial:?}");

    tokio::join!(load(10), plant.swap("1.1.0"));
    spread().await;
    load(20).await;
    settle().await;
    tokio::join!(load(10), plant.runtime.roll_back("app", Some("probe@1.1.0"), false)).1.unwrap();
    spread().await;
    load(10).await;
    settle().await;
    let skewed = doc! { "v": { "$in": [1, 8, 15] } };
    let before = plant.count("out", skewed.clone()).await;
    let said = plant
        .eclusa
        .line("message replay --job app/d --plugin probe@1.1.0 --dry-run --json")
        .json();
    assert!(["replayed", "superseded"].iter().all(|name| said[name].as_u64() > Some(0)), "{said}");
    assert_eq!(plant.count("out", skewed.clone()).await, before);

    let replay = plant.runtime.replay("app/d").plugin("probe@1.1.0").enqueue();
    assert_eq!(tokio::join!(load(5), replay).1.unwrap().messages, said["messages"]);
    settle().await;
    drop(service);
    assert!(plant.count("out", skewed).await < before);
    assert_eq!(json!(plant.stored("out").await), json!(Vec::from_iter(right.into_values())));
    assert_eq!(plant.count_in(Dead).await, 0);
}

#[tokio::test]
async fn a_replayed_insert_takes_the_place_of_what_it_stored() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    plant.insert(crate::fixture::readings(0..1)).await;
    plant.delivery(json!({})).await;
    plant.collector(json!({ "deliver_to": "d" })).await;
    plant.send([json!("early")]).await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let since = jiff::Timestamp::now();
    plant.eclusa.line("collect app/c").ok();
    plant.swap("1.1.0").await;

    let command = format!("message replay --job app/d --since {since}");
    let said = plant.eclusa.line(&format!("{command} --dry-run"));
    assert_eq!(
        said.ok(),
        "1 of 1 message would be replayed\n  1 inserts each take the place of the document with the same _id\n"
    );
    plant.eclusa.line(&command).ok();
    let expected = [("\"early\"", "1.0.0"), ("\"number 0\"", "1.1.0")];
    assert_eq!(
        plant.written().await,
        expected.map(|(payload, by)| doc! { "payload": payload, "by": by })
    );
    let record = plant.runtime.messages(Default::default()).await.unwrap().remove(0);
    assert_eq!(
        (record.plugins, record.receipt.unwrap().modified),
        (vec!["probe@1.0.0".into(), "probe@1.1.0".to_owned()], 1)
    );

    let service = plant.eclusa.serve(&[]);
    let asked = json!({ "until": since.to_string(), "plugin": "probe" });
    let report =
        service.client().post("/v1/applications/app/deliveries/d/replay", asked).expect(200);
    assert_eq!(report["replayed"], 1);
    eventually("it is mended", async || saw(plant.count("out", doc! { "by": "1.1.0" }).await) == 2)
        .await;
}

#[tokio::test]
async fn a_replay_tells_of_what_it_cannot_mend_or_see() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    plant.delivery(json!({ "keyed": true, "rejects_in": "1.1.0" })).await;
    plant
        .send([(1, "fine"), (1, "other"), (2, "fine")].map(|(k, v)| json!({ "k": k, "v": v })))
        .await;
    plant.deliver(r#"{"k": 3}"#).await;
    plant.swap("1.1.0").await;
    let report = plant.runtime.replay("app/d").deliver().await.unwrap();
    assert_eq!((report.replayed, report.refused), (0, 3));
    expect(report.warnings.last().unwrap(), "replay_overwrites", &["--overwrite"]);
    assert_eq!(plant.stored("out").await[0], doc! { "_id": 1, "v": "other" });

    let report = plant.runtime.replay("app/d").overwrite(true).deliver().await.unwrap();
    assert_eq!((report.replayed, report.refused), (2, 1));
    assert_eq!(codes(&report.warnings), ["replay_partial", "replay_overwrites"]);
    assert_eq!(plant.stored("out").await[0], doc! { "_id": 1, "v": "fine" });
    expect(&plant.runtime.replay("app/e").dry_run().await.unwrap_err(), "not_found", &[]);
}

#[tokio::test]
async fn neither_an_insert_nor_a_tie_is_replayed_over_a_later_message() {
    let guarded = json!({ "mode": "upsert", "keys": "_id", "newer_field": "at" });
    for (keys, is_deleted) in [(json!({}), true), (guarded, false)] {
        let plant = Plant::new().await;
        plant.delivery(keys).await;
        plant.send([json!({ "_id": 1, "at": 5, "v": "old" })]).await;
        plant.collection("out").delete_one(doc! { "_id": i32::from(is_deleted) }).await.unwrap();
        let until = jiff::Timestamp::now();
        tokio::time::sleep(Duration::from_millis(5)).await;
        plant.send([json!({ "_id": 1, "at": 5, "v": "new" })]).await;
        let report = plant.runtime.replay("app/d").until(until).deliver().await.unwrap();
        assert_eq!((report.superseded, plant.count("out", doc! { "v": "new" }).await), (1, 1));
    }
}

#[tokio::test]
async fn a_replay_keeps_the_time_of_writing_and_never_shifts_derived_ids() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    let transformer = json!({ "plugin": "probe", "settings": { "weeds_in": "1.1.0" } });
    let keys = json!({ "plugin": "mongodb", "transformer": transformer, "timestamp_field": "at", "template": { "item": "{{payload}}" } });
    plant.delivery(keys).await;
    plant.send([json!(["junk", { "n": 1 }, { "n": 2 }]), json!([{ "n": 3 }])]).await;
    let stored = plant.stored("out").await;
    plant.swap("1.1.0").await;
    let report = plant.runtime.replay("app/d").deliver().await.unwrap();
    expect(&report.warnings[0], "replay_partial", &["stored 3 documents and now gives 2"]);
    assert_eq!((report.replayed, plant.stored("out").await), (1, stored));
}

#[tokio::test]
async fn a_time_series_is_not_replayed_into() {
    let plant = Plant::new().await;
    let create = doc! { "create": "out", "timeseries": { "timeField": "at" } };
    plant.database.run_command(create).await.unwrap();
    plant.delivery(json!({ "timestamp_field": "at" })).await;
    plant.send([json!({ "v": 1 })]).await;
    expect(
        &plant.runtime.replay("app/d").deliver().await.unwrap_err(),
        "collection_unfit",
        &["second time"],
    );
}

#[tokio::test]
async fn a_retry_through_a_mended_transformer_stores_each_item_once() {
    let items = [json!({ "n": 0 }), json!("bad"), json!({ "n": 1 }), json!({ "n": 1 })];
    let as_they_are = Vec::from_iter(items.iter().filter(|item| item.is_object()).cloned());
    let wrapped = |items: &[_]| Vec::from_iter(items.iter().map(|item| json!({ "was": item })));
    let mendings = [
        (json!({ "weeds_in": "1.1.0" }), as_they_are.clone()),
        (json!({ "stamps_in": "1.1.0" }), wrapped(&items)),
        (json!({ "weeds_in": "1.1.0", "stamps_in": "1.1.0" }), wrapped(&as_they_are)),
    ];
    for (settings, expected) in mendings {
        let plant = with_probes(&["1.0.0", "1.1.0"]).await;
        let transformer = json!({ "plugin": "probe", "settings": settings });
        plant.delivery(json!({ "plugin": "mongodb", "transformer": transformer })).await;
        plant.send([json!(items)]).await;
        for version in ["1.0.0", "1.1.0"] {
            plant.swap(version).await;
            assert_eq!(
                plant
                    .runtime
                    .retrying()
                    .matching(of_job("app/d", MessageState::Dead))
                    .await
                    .unwrap()
                    .count,
                1
            );
            plant.runtime.flush("app/d").await.unwrap();
        }
        plant.runtime.replay("app/d").deliver().await.unwrap();
        let sorted = |values: serde_json::Value| {
            let mut texts =
                Vec::from_iter(values.as_array().unwrap().iter().map(ToString::to_string));
            texts.sort();
            texts
        };
        assert_eq!(sorted(json!(plant.written().await)), sorted(json!(expected)), "{settings}");
        assert_eq!(plant.count_in(Dead).await, 0);
    }
}

#[tokio::test]
async fn a_message_that_undoes_a_part_of_a_later_one_is_followed_by_that() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "mode": "upsert", "keys": "_id", "merge": "deep" })).await;
    plant.send([json!({ "_id": 1, "alarm": null })]).await;
    let until = jiff::Timestamp::now();
    tokio::time::sleep(Duration::from_millis(5)).await;
    plant.send([1, 2].map(|id| json!({ "_id": id, "alarm": { "code": 7 } }))).await;
    let report = plant.runtime.replay("app/d").until(until).deliver().await.unwrap();
    assert_eq!((report.replayed, report.followers), (1, 1));
    assert_eq!(plant.count("out", doc! { "alarm.code": 7 }).await, 2);
}
