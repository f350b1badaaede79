//! Which readings the deadband passes.

use serde_json::{Value, json};

use super::{deadband, every_third, jq, lines, ramp};
use crate::fixture::{Plant, at, merged};

/// The positions of the readings that pass. Each is sent by itself, so the store has the state.
async fn passed(settings: Value, readings: impl IntoIterator<Item = Value>) -> Vec<i64> {
    let plant = Plant::new().await;
    plant.delivery(json!({ "transformer": deadband(settings) })).await;
    for (n, reading) in readings.into_iter().enumerate() {
        plant.send([merged(json!({ "n": n, "tag": "a" }), reading)]).await;
    }
    plant.settled().await;
    plant.numbers_of("out").await
}

#[tokio::test]
async fn it_compares_with_the_last_reading_that_passed_so_a_slow_drift_shows() {
    let readings = [10.0, 10.3, 10.5, 10.6, 10.9, 10.1, 10.0].map(|v| json!({ "v": v }));
    assert_eq!(passed(json!({ "by": 0.5 }), readings).await, [0, 3, 6]);
}

#[tokio::test]
async fn with_no_band_any_change_passes_of_text_too() {
    let values = json!(["on", "on", "off", 1, 1.0, 1.001, true, true]);
    let readings = values.as_array().unwrap().iter().map(|v| json!({ "v": v }));
    assert_eq!(passed(json!({}), readings).await, [0, 2, 3, 5, 6]);
}

#[tokio::test]
async fn each_key_has_its_own_last_reading_and_may_have_its_own_band() {
    let readings = [("a.1", 0), ("b", 0), ("a.1", 5), ("b", 5), ("a.1", 11), ("b", 6)];
    let readings = readings.map(|(tag, v)| json!({ "tag": tag, "v": v }));
    assert_eq!(passed(json!({ "by": { "a.1": 10, "default": 1 } }), readings).await, [0, 1, 3, 4]);
}

#[tokio::test]
async fn a_steady_value_passes_now_and_then() {
    let readings = [0, 30, 59, 60, 100, 125].map(|time| json!({ "v": 1, "at": at(time) }));
    let settings = json!({ "by": 1, "at_least_every": "1m", "time_field": "at" });
    assert_eq!(passed(settings, readings).await, [0, 3, 5]);
}

#[tokio::test]
async fn past_the_most_keys_a_new_key_is_not_remembered_and_loses_no_reading() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "transformer": deadband(json!({ "max_keys": 2 })) })).await;
    let held_back = async |tags: &str| {
        let readings = lines(tags.chars().map(|tag| json!({ "tag": tag, "v": 1 })));
        Vec::from_iter(plant.deliver(readings).await.iter().map(|receipt| receipt.held_back))
    };
    assert_eq!((held_back("abcc").await, held_back("ac").await), (vec![0; 4], vec![1, 0]));
    assert_eq!(plant.count("out", bson::doc! { "tag": "c" }).await, 3);
    assert_eq!(plant.runtime.clear_step_state("app/d").await.unwrap(), 2);
    assert_eq!(held_back("cc").await, [0, 1]);
}

#[tokio::test]
async fn a_new_band_goes_on_from_the_last_reading_and_a_new_field_does_not() {
    let plant = Plant::new().await;
    let edits = [json!({ "by": 2 }), json!({ "by": 5 }), json!({ "by": 5, "field": "n" })];
    for (first, settings) in (0..).step_by(5).zip(edits) {
        plant.delivery(json!({ "transformer": deadband(settings) })).await;
        plant.send(ramp(first..first + 5)).await;
    }
    assert_eq!(plant.numbers_of("out").await, [0, 3, 9, 10]);
}

#[tokio::test]
async fn receipts_and_metrics_count_only_what_a_stateful_step_held_back() {
    let plant = Plant::new().await;
    let steps = json!([jq(".[] | select(.n < 7)"), every_third()]);
    plant.delivery(json!({ "transformer": steps })).await;
    let ids = plant.send([0..5, 5..6, 7..9].map(|numbers| Value::from_iter(ramp(numbers)))).await;
    for (id, expected) in ids.into_iter().zip([(2, 3), (0, 1), (0, 0)]) {
        let receipt = plant.receipt(id).await;
        assert_eq!((receipt.inserted, receipt.held_back), expected);
        assert_eq!(json!(receipt).get("held_back").is_some(), expected.1 > 0);
    }
    let metrics = plant.runtime.metrics().await.unwrap();
    let series = "eclusa_held_back_payloads_total{application=\"app\",name=\"d\"} 4\n";
    assert!(metrics.contains(series), "{metrics}");
}

#[tokio::test]
async fn two_deadbands_of_one_job_keep_apart() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "transformer": [every_third(), deadband(json!({ "by": 5 }))] })).await;
    plant.send(ramp(0..5)).await;
    plant.send(ramp(5..14)).await;
    assert_eq!(plant.numbers_of("out").await, [0, 6, 12]);
    let state = plant.runtime.step_state("app/d").await.unwrap();
    let mut steps = Vec::from_iter(state.entries.into_iter().map(|entry| entry.step));
    steps.dedup();
    assert_eq!(steps, ["deadband", "deadband#2"]);
}
