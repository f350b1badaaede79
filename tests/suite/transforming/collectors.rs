//! `host.transformer`, with each way of collecting and of handing over.

use std::time::Duration;

use bson::{Bson, doc};
use serde_json::{Value, json};

use super::{every_third, jq, thirds};
use crate::fixture::{
    Plant, SINCE, UNDONE, Unflushable, eventually, expect, merged, numbers, on_both_stores, queue,
    readings, saw,
};
use crate::watch::watching;

on_both_stores!(the_state_moves_with_the_watermark_and_only_then);

/// The steps that pass every third of some `readings`.
pub(super) fn thinning() -> Value {
    json!([jq(r#"{n, tag: "a", v: .n}"#), every_third()])
}

fn since(transformer: Value) -> Value {
    json!({ "filter": SINCE, "host": { "transformer": transformer } })
}

#[tokio::test]
async fn readers_and_previews_get_the_shaped_messages() {
    let plant = Plant::new().await;
    let keys = since(jq("select(.n != 1) | {n}, {n: (.n + 10)}"));
    plant.collector(keys.clone()).await;
    plant.insert(readings(0..2)).await;
    let keys = merged(keys, json!({ "collection": "in" }));
    let preview = plant.runtime.preview_collector("app/c", keys, Default::default()).await.unwrap();
    let shaped = json!([{ "n": 0 }, { "n": 10 }]);
    assert_eq!((json!(preview.output), json!(plant.collect().await)), (shaped.clone(), shaped));
    assert!(plant.collect().await.is_empty());

    plant.insert(readings(2..3)).await;
    let fetched = plant.runtime.collect("app/c").fetch().await.unwrap().messages;
    let ids = Vec::from_iter(fetched.iter().map(|message| message.id));
    plant.runtime.give_back("app/c", &ids, Duration::ZERO).await.unwrap();
    let taken = plant.runtime.receive("app/c", 9, Duration::ZERO, None).await.unwrap();
    for messages in [fetched, taken] {
        let payloads = Value::from_iter(messages.iter().map(|message| json!(message.payload)));
        assert_eq!(payloads, json!([{ "n": 2 }, { "n": 12 }]));
    }
}

async fn the_state_moves_with_the_watermark_and_only_then(plant: Plant) {
    plant.collector(merged(since(thinning()), json!({ "limit": 2 }))).await;
    plant.insert(readings(0..5)).await;
    plant.eclusa.line("collect app/c --dry-run").ok();
    let failed = plant.runtime.collect("app/c").write_to(Unflushable).await;
    assert!(failed.map_or(true, |run| run.stopped.is_some()));
    assert_eq!(plant.state_of("app/c").await, json!([]));

    assert_eq!(numbers(&plant.drain().await), [0, 3]);
    plant.insert(readings(5..11)).await;
    assert_eq!(numbers(&plant.drain().await), [6, 9]);
    let metrics = plant.runtime.metrics().await.unwrap();
    let series = "eclusa_held_back_payloads_total{application=\"app\",name=\"c\"} 7\n";
    assert!(metrics.contains(series), "{metrics}");

    plant.runtime.clear_step_state("app/c").await.unwrap();
    plant.insert(readings(11..13)).await;
    assert_eq!(numbers(&plant.drain().await), [11]);
}

#[tokio::test]
async fn a_watch_goes_on_past_what_its_steps_leave_out() {
    let steps = json!([
        jq(r#"select(.operation == "insert") | {n: .document.n}"#),
        thinning()[0],
        every_third()
    ]);
    let plant = watching(json!({ "host": { "transformer": steps } })).await;
    assert!(plant.collect().await.is_empty());
    plant.insert(readings(0..5)).await;
    assert_eq!(numbers(&plant.take(2).await), [0, 3]);
    plant.collection("in").delete_many(doc! {}).await.unwrap();
    plant.insert(readings(5..10)).await;
    assert_eq!(numbers(&plant.take(2).await), thirds(6..10));
}

#[tokio::test]
async fn a_mark_waits_for_every_message_that_the_steps_made_of_its_document() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    let host = json!({ "mark": "delivered", "transformer": jq("{n: range(.n)}") });
    plant.collector(queue(json!({ "filter": UNDONE, "sort": { "n": 1 }, "host": host }))).await;
    let fetch = async || plant.runtime.collect("app/c").fetch().await.unwrap().messages;
    let ids = Vec::from_iter(fetch().await.iter().map(|message| message.id));
    assert_eq!(ids.len(), 3);
    // The first document gave no message, the second one, and the third two.
    for (acknowledged, marked) in [(0, 1), (2, 2), (3, 3)] {
        plant.runtime.acknowledge("app/c", &ids[..acknowledged]).await.unwrap();
        assert!(fetch().await.is_empty());
        let done = plant.collection("in").distinct("n", doc! { "done": true }).await.unwrap();
        assert_eq!(done, Vec::from_iter((0..marked).map(Bson::Int32)));
    }

    // A run that gives no message has nothing to wait for.
    plant.insert([doc! { "_id": 3, "n": 0 }]).await;
    assert!(fetch().await.is_empty());
    assert_eq!(plant.count("in", doc! { "done": true }).await, 4);
}

#[tokio::test]
async fn a_document_that_a_step_refuses_is_not_marked_as_delivered() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    plant.delivery(json!({})).await;
    let collect = async |program: &str| {
        let host = json!({ "mark": "delivered", "transformer": jq(program) });
        plant.collector(queue(json!({ "filter": UNDONE, "host": host, "deliver_to": "d" }))).await;
        plant.eclusa.line("collect app/c");
        plant.count("in", doc! { "done": true }).await
    };
    assert_eq!(collect(r#"if .n == 1 then error("no good") else {n} end"#).await, 2);
    assert_eq!(collect("{n}").await, 2);
    assert_eq!(plant.runtime.set_aside("app/c").await.unwrap().len(), 1);
    plant.eclusa.line("checkpoint retry-set-aside app/c").ok();
    assert_eq!(collect("{n}").await, 3);
    assert_eq!(plant.numbers_of("out").await, [0, 1, 2]);
    assert!(plant.runtime.set_aside("app/c").await.unwrap().is_empty());
}

#[tokio::test]
async fn refused_payloads_that_look_alike_are_each_set_aside() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    let keys = merged(
        since(jq(r#"error("no good")"#)),
        json!({ "filter": {}, "projection": { "n": 0, "_id": 0, "at": 0 } }),
    );
    plant.collector(keys).await;
    plant.eclusa.line("collect app/c");
    assert_eq!(plant.runtime.set_aside("app/c").await.unwrap().len(), 3);
}

#[tokio::test]
async fn a_mark_waits_for_the_copies_too() {
    let plant = Plant::new().await;
    plant.insert(readings(0..4)).await;
    plant.sink("e", json!({ "enabled": false })).await;
    plant.delivery(json!({ "transformer": thinning(), "host": { "copy_to": "e" } })).await;
    let keys = json!({ "filter": UNDONE, "sort": { "n": 1 }, "host": { "mark": "delivered" } });
    plant.collector(queue(merged(keys, json!({ "deliver_to": "d" })))).await;
    plant.run(json!({})).await.unwrap();
    assert_eq!(plant.numbers_of("out").await, [0, 3]);
    let marked = async || plant.count("in", doc! { "done": true }).await;
    assert_eq!(marked().await, 0);

    plant.sink("e", json!({})).await;
    let _serving = plant.serve();
    eventually("all are marked", async || saw(marked().await) == 4).await;
    assert_eq!(plant.numbers_of("e").await, [0, 1, 2, 3]);
}

#[tokio::test]
async fn a_payload_that_a_step_refuses_is_set_aside_until_the_step_takes_it() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    plant.collector(since(jq(r#"if .n == 1 then error("no good") else {n} end"#))).await;
    let printed = plant.eclusa.line("collect app/c");
    assert_eq!((printed.code, &*printed.out), (Some(1), "{\"n\":0}\n{\"n\":2}\n"));
    let set_aside = async || plant.runtime.set_aside("app/c").await.unwrap();
    expect(&set_aside().await[0].problem, "jq_failed", &["no good"]);

    plant.eclusa.line("checkpoint retry-set-aside app/c").ok();
    assert_eq!((plant.collect().await.len(), set_aside().await.len()), (0, 1));
    plant.collector(since(jq("{n: (.n + 10)}"))).await;
    plant.eclusa.line("checkpoint retry-set-aside app/c").ok();
    assert_eq!((plant.numbers().await, set_aside().await.len()), (vec![11], 0));
}

#[tokio::test]
async fn a_verification_goes_through_the_steps_and_refuses_stateful_ones() {
    let plant = Plant::new().await;
    plant.insert(readings(0..4)).await;
    let save = async |collecting, delivering| {
        plant.delivery(json!({ "mode": "upsert", "keys": "n", "transformer": delivering })).await;
        plant.collector(merged(since(collecting), json!({ "deliver_to": "d" }))).await;
    };
    save(jq("select(.n > 0) | {n, twice: (.n * 2)}"), json!([jq("."), jq(".twice += 1")])).await;
    plant.drain().await;
    let verify = || plant.runtime.verify("app/c");
    let report = verify().run().await.unwrap();
    assert_eq!((report.checked, report.agrees()), (3, true));
    plant.collection("out").delete_one(doc! { "n": 2 }).await.unwrap();
    assert_eq!(verify().repair(true).run().await.unwrap().state, "repaired");
    assert_eq!(plant.count("out", doc! { "n": 2, "twice": 5 }).await, 1);

    for (collecting, delivering) in [(thinning(), jq(".")), (jq("."), thinning())] {
        save(collecting, delivering).await;
        expect(&verify().run().await.unwrap_err(), "verify_unsupported", &["state"]);
    }
}

#[tokio::test]
async fn a_reset_of_the_checkpoint_empties_the_state_of_the_steps() {
    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    plant.collector(since(thinning())).await;
    for _ in 0..2 {
        assert_eq!(plant.eclusa.line("collect app/c").ok().lines().count(), 1);
        plant.eclusa.line("checkpoint reset app/c").ok();
    }
}
