//! `host.copy_to`.

use eclusa::MessageState::{Dead, Pending};
use eclusa::{Item, Payloads};
use serde_json::{Value, json};

use super::{jq, lines, ramp, received};
use crate::fixture::{Plant, SINCE, expect, of_job, on_both_stores, readings};

on_both_stores!(
    one_post_reaches_each_queue_once_and_its_key_covers_the_copies,
    a_post_is_stored_nowhere_if_the_outbox_of_a_copy_is_full,
);

fn copying(targets: &[&str]) -> Value {
    json!({ "host": { "copy_to": targets } })
}

async fn pending<const N: usize>(plant: &Plant, jobs: [&str; N]) -> [u64; N] {
    let mut counts = [0; N];
    for (count, job) in counts.iter_mut().zip(jobs) {
        *count = plant.runtime.count(of_job(&format!("app/{job}"), Pending)).await.unwrap();
    }
    counts
}

async fn flush(plant: &Plant, jobs: &[&str]) {
    for job in jobs {
        plant.runtime.flush(&format!("app/{job}")).await.unwrap();
    }
}

/// `d` copies to `e` and `w`, and both of those copy to `last`.
async fn one_post_reaches_each_queue_once_and_its_key_covers_the_copies(plant: Plant) {
    let with =
        |program, targets| json!({ "transformer": jq(program), "host": { "copy_to": targets } });
    plant.sink("last", json!({})).await;
    plant.sink("e", with(".n += 10", "last")).await;
    let receiver = plant.webhook(with("select(.n > 0)", "app/last")).await;
    plant.delivery(with(".n += 100", "e, w")).await;

    let text = lines(ramp(0..3));
    let send = || plant.runtime.send("app/d", Payloads::JsonLines(&text), Some("key"));
    let ids = send().await.unwrap();
    assert_eq!((send().await.unwrap(), ids.len()), (ids.clone(), 3));
    assert_eq!(plant.runtime.message(ids[0]).await.unwrap().job, "app/d");
    assert_eq!(pending(&plant, ["d", "e", "w", "last"]).await, [3; 4]);

    flush(&plant, &["d", "e", "w", "last"]).await;
    plant.settled().await;
    assert_eq!(plant.numbers_of("out").await, [100, 101, 102]);
    assert_eq!(plant.numbers_of("e").await, [10, 11, 12]);
    assert_eq!((plant.numbers_of("last").await, received(&receiver)), (vec![0, 1, 2], vec![1, 2]));
}

async fn a_post_is_stored_nowhere_if_the_outbox_of_a_copy_is_full(plant: Plant) {
    plant.sink("e", json!({})).await;
    plant.delivery(copying(&["e"])).await;
    let small = plant.eclusa.builder().outbox_limit(40_000).open().await.unwrap();
    small.send("app/e", Payloads::JsonLines(&lines(ramp(0..2000))), None).await.unwrap();
    let send = || small.send("app/d", Payloads::Json(r#"{"n": 1}"#), Some("key"));
    expect(&send().await.unwrap_err(), "outbox_full", &["app/e"]);
    assert_eq!(pending(&plant, ["d", "e"]).await, [0, 2000]);
    flush(&plant, &["e"]).await;
    send().await.unwrap();
    assert_eq!(pending(&plant, ["d", "e"]).await, [1, 1]);
}

#[tokio::test]
async fn the_messages_of_collectors_and_files_are_copied_but_not_those_of_a_dry_run() {
    let plant = Plant::new().await;
    plant.sink("e", json!({})).await;
    plant.delivery(copying(&["e"])).await;
    for (first, routes) in [(0, "d"), (2, "d, e")] {
        plant.insert(readings(first..first + 2)).await;
        plant.collector(json!({ "filter": SINCE, "deliver_to": routes })).await;
        plant.eclusa.line("collect app/c").ok();
    }
    plant.eclusa.feed(&["deliver", "app/d"], lines(ramp(4..6))).ok();
    plant.eclusa.feed(&["deliver", "app/d", "--dry-run"], lines(ramp(6..8))).ok();
    for collection in ["out", "e"] {
        assert_eq!(plant.numbers_of(collection).await, Vec::from_iter(0..6), "{collection}");
    }
}

#[tokio::test]
async fn only_what_is_accepted_is_copied_and_a_retry_or_a_replay_copies_nothing() {
    let plant = Plant::new().await;
    plant.sink("e", json!({})).await;
    plant.delivery(json!({ "host": { "copy_to": "e", "schema": { "required": ["n"] } } })).await;
    plant.runtime.send("app/d", Payloads::Json("{}"), None).await.unwrap_err();
    expect(&plant.rejection("{}").await, "schema_violated", &[]);
    plant.validate(bson::doc! { "n": 0 }).await;
    let ids = plant.send(ramp(0..2)).await;
    assert_eq!((plant.count_in(Dead).await, pending(&plant, ["e"]).await), (1, [2]));

    plant.validate(bson::doc! {}).await;
    plant.runtime.retry(ids[1]).await.unwrap();
    flush(&plant, &["d"]).await;
    assert_eq!(plant.runtime.replay("app/d").deliver().await.unwrap().replayed, 2);
    assert_eq!(pending(&plant, ["d", "e"]).await, [0, 2]);
}

#[tokio::test]
async fn a_loop_or_a_missing_target_is_refused_and_a_target_keeps_its_place() {
    let plant = Plant::new().await;
    plant.collector(json!({})).await;
    plant.sink("last", json!({})).await;
    plant.sink("e", copying(&["last"])).await;
    plant.delivery(copying(&["e"])).await;
    for target in ["last", "e", "d"] {
        let refusal = plant.try_sink("last", copying(&[target])).await.unwrap_err();
        expect(&refusal, "delivery_loop", &["app/last"]);
    }
    for target in ["nowhere", "c"] {
        let refusal = plant.try_sink("last", copying(&[target])).await.unwrap_err();
        assert_eq!(refusal.field(), Some("applications.app.deliveries.last.host.copy_to"));
    }
    let target = || plant.runtime.edit(Item::Delivery("app/e".into()));
    expect(&target().delete().await.unwrap_err(), "in_use", &["app/d"]);

    target().rename("f").await.unwrap();
    let saved = plant.runtime.get(&Item::Delivery("app/d".into())).await.unwrap().value;
    assert_eq!(saved["host"]["copy_to"], json!(["f"]));
    plant.post(ramp(0..1)).await;
    assert_eq!(pending(&plant, ["d", "f", "last"]).await, [1; 3]);
}

#[tokio::test]
async fn a_copy_into_the_collection_that_feeds_the_job_is_a_loop() {
    let plant = Plant::new().await;
    plant.sink("in", json!({ "mode": "upsert", "keys": "n", "timestamp_field": "at" })).await;
    plant.delivery(json!({})).await;
    plant.collector(json!({ "filter": SINCE, "deliver_to": "d" })).await;
    let refusal = plant.try_delivery(copying(&["in"])).await.unwrap_err();
    expect(&refusal, "delivery_loop", &["app/c", "app/in"]);
}

#[tokio::test]
async fn a_target_in_another_application_follows_the_rename_of_that_application() {
    let plant = Plant::new().await;
    let other = || plant.runtime.edit(Item::Application("other".into()));
    let keys = json!({ "connection": "db", "deliveries": { "e": { "collection": "e" } } });
    other().put(keys).await.unwrap();
    plant.delivery(copying(&["other/e"])).await;
    expect(&other().delete().await.unwrap_err(), "in_use", &["app/d"]);
    other().rename("office").await.unwrap();
    plant.send(ramp(0..2)).await;
    plant.runtime.flush("office/e").await.unwrap();
    assert_eq!(plant.numbers_of("e").await, [0, 1]);
}
