//! `newer_field`: a message never overwrites a newer document.

use bson::doc;
use eclusa::Receipt;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::fixture::{Plant, SINCE, expect, verdicts};
use crate::proxy::{Action, Proxy};

async fn guarded(mode: &str) -> Plant {
    let plant = Plant::new().await;
    plant.delivery(json!({ "mode": mode, "keys": "k", "newer_field": "m.at" })).await;
    plant
}

fn message(key: u32, at: impl Into<Value>, value: u32) -> String {
    format!("{}\n", json!({ "k": key, "m": { "at": at.into() }, "v": value }))
}

/// Upserted, matched, modified and skipped.
fn counts(receipts: &[Receipt]) -> Vec<[u64; 4]> {
    receipts.iter().map(|r| [r.upserted, r.matched, r.modified, r.skipped]).collect()
}

#[tokio::test]
async fn an_older_message_is_skipped_and_counted() {
    let plant = guarded("upsert").await;
    let date = |day| json!({ "$date": format!("2026-03-0{day}") });
    let input =
        [(5, 1), (4, 2), (5, 3), (5, 3), (6, 4), (1, 5)].map(|(day, v)| message(0, date(day), v));
    let (delivered, receipts) = plant.try_deliver(input.concat()).await;
    assert_eq!(
        counts(&receipts),
        [[1, 0, 0, 0], [0, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1]]
    );
    assert_eq!((delivered.totals.skipped, delivered.totals.failed), (2, 0));
    assert_eq!(
        Vec::from_iter(plant.written().await.iter().map(|state| state.get_i32("v").unwrap())),
        [4]
    );
    let printed = plant.eclusa.feed(&["deliver", "app/d"], &input[0]);
    assert!((printed.ok().to_owned() + &printed.err).contains("1 skipped"));
}

#[tokio::test]
async fn an_update_tells_an_absent_document_from_a_newer_one() {
    let plant = guarded("update").await;
    let stored = [doc! { "k": 1, "m": { "at": 9 } }, doc! { "k": 2 }];
    plant.collection("out").insert_many(stored).await.unwrap();
    let receipts = plant.deliver([0, 1, 2].map(|key| message(key, 5.5, 0)).concat()).await;
    assert_eq!(counts(&receipts), [[0, 0, 0, 0], [0, 0, 0, 1], [0, 1, 1, 0]]);
}

#[tokio::test]
async fn the_newest_wins_in_any_order_and_through_lost_replies() {
    let plant = guarded("upsert").await;
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let proxy = Proxy::before(&plant, json!({})).await;
    proxy.next(&["update", "bulkWrite"], 2, || Action::LoseReply);
    let sent = Vec::from_iter((0..600).map(|_| (random.next_u32() % 40, random.next_u32() % 1000)));
    plant.deliver(sent.iter().map(|(key, at)| message(*key, *at, *at)).collect::<String>()).await;
    let written = plant.written().await;
    for state in &written {
        let own = sent.iter().filter(|(key, _)| *key as i32 == state.get_i32("k").unwrap());
        assert_eq!(state.get_i32("v").ok(), own.map(|(_, at)| *at as i32).max());
    }
    assert_eq!(written.len(), 40);
}

#[tokio::test]
async fn a_message_that_cannot_be_compared_or_stored_fails_alone() {
    let plant = guarded("upsert").await;
    let validator = doc! { "v": { "$lt": 9 } };
    plant.database.create_collection("out").validator(validator).await.unwrap();
    let unfit = [
        json!(null),
        json!([1]),
        json!({ "a": 1 }),
        json!(true),
        json!(""),
        json!({ "$numberDecimal": "NaN" }),
    ];
    let receipts = plant.deliver(unfit.map(|at| message(0, at, 0)).concat() + r#"{"k": 0}"#).await;
    assert_eq!(verdicts(&receipts), ["newer_field_invalid"; 7]);
    let receipts =
        plant.deliver([message(0, 1, 9), message(0, 1, 1), message(0, 2, 9)].concat()).await;
    assert_eq!(verdicts(&receipts), ["write_refused", "", "write_refused"]);
}

#[tokio::test]
async fn saving_checks_the_field_and_drops_the_warning_on_order() {
    let plant = guarded("upsert").await;
    let descending =
        json!({ "filter": SINCE, "sort": { "at": -1 }, "format": "ejson", "deliver_to": "d" });
    assert!(plant.collector(descending).await.is_empty());
    for (mode, field) in [("insert", "at"), ("upsert", "k"), ("upsert", "stamp"), ("upsert", "$at")]
    {
        let keys =
            json!({ "mode": mode, "keys": "k", "timestamp_field": "stamp", "newer_field": field });
        expect(&plant.try_delivery(keys).await.unwrap_err(), "config_invalid", &["d.newer_field"]);
    }
}

#[tokio::test]
async fn a_skipped_message_stays_skipped_when_a_later_one_changes_the_type() {
    let plant = guarded("upsert").await;
    // Each of these finds an older document, which has the next batch try one statement first.
    for at in ["a", "b", "c"] {
        plant.deliver(message(0, at, 0)).await;
    }
    let receipts = plant.deliver(message(0, "a", 1) + &message(0, 7, 2)).await;
    assert_eq!(counts(&receipts), [[0, 0, 0, 1], [0, 1, 1, 0]]);
    assert_eq!(plant.written().await[0].get_i32("v").unwrap(), 2);
}
