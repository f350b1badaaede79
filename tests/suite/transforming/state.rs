//! What a stall, a kill, a retry, a replay, a trial, a swap and a restore do with a step's state.

use std::future::pending;

use axum::http::StatusCode;
use bson::doc;
use eclusa::{Configuration, MessageState, Payloads};
use eclusa_tests::{Arrival, Eclusa, probe};
use serde_json::{Value, json};

use super::{deadband, every_third, jq, lines, ramp, received, thirds};
use crate::fixture::{Plant, eventually, on_both_stores, saw};

on_both_stores!(
    a_webhook_that_stalls_within_a_batch_gets_each_passed_reading_once,
    a_reading_that_dies_further_on_has_moved_the_state_and_is_not_held_back_on_a_retry,
    a_replay_writes_what_passed_then_and_leaves_the_state,
    a_backup_has_the_state_of_its_instant,
);

async fn post_to_webhook(plant: &Plant, payloads: impl IntoIterator<Item = Value>) {
    plant.runtime.send("app/w", Payloads::JsonLines(&lines(payloads)), None).await.unwrap();
}

/// The step before the deadband reads the clock, which must not make a stalled reading a new one.
async fn a_webhook_that_stalls_within_a_batch_gets_each_passed_reading_once(plant: Plant) {
    let receiver = plant.webhook(json!({ "transformer": [jq(".at = now"), every_third()] })).await;
    receiver.answer(async |arrival: Arrival| match arrival.messages()[0].1["n"] == 3 {
        true => StatusCode::SERVICE_UNAVAILABLE,
        false => StatusCode::OK,
    });
    post_to_webhook(&plant, ramp(0..8)).await;
    for first in [8, 10] {
        plant.runtime.flush("app/w").await.unwrap_err();
        post_to_webhook(&plant, ramp(first..first + 2)).await;
    }
    receiver.answer(async |_| ());
    plant.runtime.flush("app/w").await.unwrap();
    assert_eq!(received(&receiver), thirds(0..12));
}

#[tokio::test]
async fn a_batch_in_flight_at_a_kill_is_sent_again_as_it_was() {
    let plant = Plant::new().await;
    let steps = json!([every_third(), jq(".at = now")]);
    let keys = json!({ "transformer": steps, "batch": 100, "timeout_ms": 2000 });
    let receiver = plant.webhook(keys).await;
    post_to_webhook(&plant, ramp(0..2)).await;
    plant.runtime.flush("app/w").await.unwrap();

    receiver.answer(|_| pending::<()>());
    post_to_webhook(&plant, ramp(2..8)).await;
    let service = plant.eclusa.serve(&[]);
    eventually("the request is in flight", async || saw(receiver.arrivals().len()) > 1).await;
    drop(service);
    receiver.answer(async |_| ());
    plant.runtime.flush("app/w").await.unwrap();
    let arrivals = receiver.arrivals();
    assert_eq!(arrivals[1].body, arrivals.last().unwrap().body);
    assert_eq!(received(&receiver), thirds(0..8));
}

async fn a_reading_that_dies_further_on_has_moved_the_state_and_is_not_held_back_on_a_retry(
    plant: Plant,
) {
    plant.delivery(json!({ "transformer": every_third() })).await;
    plant.validate(doc! { "n": { "$ne": 3 } }).await;
    let ids = plant.send(ramp(0..6)).await;
    assert_eq!(plant.numbers_of("out").await, [0]);
    assert_eq!(plant.runtime.message(ids[3]).await.unwrap().state, MessageState::Dead);
    let state = plant.state_of("app/d").await;

    plant.validate(doc! {}).await;
    plant.runtime.retry(ids[3]).await.unwrap();
    plant.runtime.flush("app/d").await.unwrap();
    assert_eq!((plant.numbers_of("out").await, plant.state_of("app/d").await), (vec![0, 3], state));
}

#[tokio::test]
async fn a_retry_that_gives_the_step_something_new_is_judged_alone_and_leaves_the_state() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "transformer": [jq("."), every_third()] })).await;
    let ids = plant.send(ramp(0..1).chain([json!({ "n": 1, "v": 1 })])).await;
    assert_eq!(plant.count_in(MessageState::Dead).await, 1);
    let state = plant.state_of("app/d").await;

    plant.delivery(json!({ "transformer": [jq(r#".tag //= "a""#), every_third()] })).await;
    plant.runtime.retry(ids[1]).await.unwrap();
    plant.runtime.flush("app/d").await.unwrap();
    assert_eq!((plant.numbers_of("out").await, plant.state_of("app/d").await), (vec![0, 1], state));
}

async fn a_replay_writes_what_passed_then_and_leaves_the_state(plant: Plant) {
    plant.delivery(json!({ "transformer": every_third() })).await;
    plant.send(ramp(0..5)).await;
    plant.send(ramp(5..8)).await;
    let state = plant.state_of("app/d").await;
    plant.delivery(json!({ "transformer": [every_third(), jq(".unit = 1")] })).await;
    plant.runtime.replay("app/d").dry_run().await.unwrap();
    assert_eq!(plant.runtime.replay("app/d").deliver().await.unwrap().dead, Some(0));
    assert_eq!(plant.count("out", doc! { "unit": 1 }).await, 3);
    assert_eq!(plant.state_of("app/d").await, state);
    plant.send(ramp(8..11)).await;
    assert_eq!(plant.numbers_of("out").await, thirds(0..11));
}

#[tokio::test]
async fn a_trial_starts_with_an_empty_state_and_a_dry_run_with_the_stored_one_and_neither_saves() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "transformer": every_third() })).await;
    plant.send(ramp(0..7)).await;
    let state = plant.state_of("app/d").await;

    let job = json!({ "collection": "out", "transformer": deadband(json!({ "by": 5 })) });
    let file =
        json!({ "applications": { "app": { "connection": "db", "deliveries": { "d": job } } } });
    let wider = Configuration::parse(&file.to_string()).unwrap();
    let tried = plant.runtime.trying(&wider).compare().await.unwrap();
    // Both pass 0 and 6, and only the narrower band passes 3.
    assert_eq!((tried.compared(), tried.different()), (7, 1));

    let dry_run = ["deliver", "app/d", "--dry-run", "--json"];
    let writes = plant.eclusa.feed(&dry_run, lines(ramp(7..3007))).json()["writes"].take();
    let writes = writes.as_array().unwrap().iter().map(|write| write["insert"]["n"].as_i64());
    assert_eq!(Vec::from_iter(writes.flatten()), thirds(9..3007));
    assert_eq!(plant.state_of("app/d").await, state);
}

#[tokio::test]
async fn files_and_posts_share_one_state() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "transformer": every_third() })).await;
    plant.post(ramp(0..2)).await;
    plant.eclusa.feed(&["deliver", "app/d"], lines(ramp(2..5000))).ok();
    plant.send(ramp(5000..5005)).await;
    assert_eq!(plant.numbers_of("out").await, thirds(0..5005));
}

#[tokio::test]
async fn the_state_of_any_plugin_lasts_through_a_trial_a_swap_and_both_rollbacks() {
    let plant = Plant::new().await;
    for version in ["1.0.0-stateful", "1.1.0-stateful"] {
        plant.runtime.add_plugin(probe(version)).await.unwrap();
    }
    plant.application(json!({ "versions": { "probe": "1.0.0-stateful" } })).await.unwrap();
    plant.delivery(json!({ "transformer": "probe" })).await;
    let send = async || plant.send([json!("a"), json!("a")]).await;
    send().await;
    let trial = plant.runtime.candidate("app", "probe@1.1.0-stateful").compare().await.unwrap();
    assert_eq!((trial.compared, trial.is_same()), (2, true));
    plant.swap("1.1.0-stateful").await;
    send().await;
    plant.runtime.roll_back("app", None, false).await.unwrap();
    send().await;
    plant.delivery(json!({ "transformer": [jq("."), "probe"] })).await;
    send().await;
    plant.runtime.rolling_back("app").save().await.unwrap();
    send().await;
    assert_eq!(plant.numbers_of("out").await, Vec::from_iter(1..=10));
}

async fn a_backup_has_the_state_of_its_instant(plant: Plant) {
    plant.delivery(json!({ "transformer": every_third() })).await;
    plant.validate(doc! { "n": { "$ne": 3 } }).await;
    let dead = plant.send(ramp(0..5)).await[3];
    plant.eclusa.line("store backup monday").ok();
    plant.validate(doc! {}).await;
    plant.send(ramp(100..101)).await;

    let elsewhere = Eclusa::default();
    elsewhere.run(&["store", "restore", plant.eclusa.path("monday").to_str().unwrap()]).ok();
    elsewhere.line(&format!("message retry {dead}")).ok();
    elsewhere.feed(&["deliver", "app/d"], lines(ramp(5..8))).ok();
    assert_eq!(plant.numbers_of("out").await, [0, 3, 6, 100]);
}
