//! Watermarks on numbers, ObjectIds and timestamps.

use bson::oid::ObjectId;
use bson::{Bson, DateTime, Decimal128, Timestamp, doc};
use serde_json::{Value, json};

use crate::fixture::{Plant, SINCE, at, expect, numbers, sorted};

pub(crate) fn since(field: &str, wrapper: &str) -> Value {
    json!({ field: { "$gt": { wrapper: "{{last_run}}" } } })
}

/// One that the client `machine` made in that second.
pub(crate) fn object_id(seconds: i64, machine: u8, count: u8) -> ObjectId {
    let seconds = (at(seconds).timestamp_millis() / 1000) as u32;
    ObjectId::from_parts(seconds, [machine; 5], [0, 0, count])
}

pub(crate) fn timestamp(seconds: i64, increment: u32) -> Timestamp {
    Timestamp { time: (at(seconds).timestamp_millis() / 1000) as u32, increment }
}

/// Stores `{n, v}` for each value, with `n` counting on from the last.
pub(crate) async fn add<T: Into<Bson>>(plant: &Plant, values: impl IntoIterator<Item = T>) {
    let first = plant.count("in", doc! {}).await as i64;
    plant.insert((first..).zip(values).map(|(n, v)| doc! { "n": n, "v": v.into() })).await;
}

#[tokio::test]
async fn a_sequence_is_followed_across_the_numeric_types() {
    let plant = Plant::new().await;
    let decimal = |text: &str| Bson::from(text.parse::<Decimal128>().unwrap());
    let past_doubles = 1_i64 << 53;
    add(&plant, [(-5).into(), 0.into(), 1.5.into(), decimal("2"), 2_i64.into()]).await;
    plant.collector(json!({ "filter": since("v", "$numberLong"), "limit": 2 })).await;
    assert_eq!(numbers(&plant.drain().await), [0, 1, 2, 3, 4]);
    for (n, value) in (5..).zip([2.0.into(), Bson::from(past_doubles), (past_doubles + 1).into()]) {
        add(&plant, [value]).await;
        assert_eq!([plant.numbers().await, plant.numbers().await], [vec![n], vec![]]);
    }
}

#[tokio::test]
async fn an_overlap_is_in_the_fields_units_or_for_epoch_times_a_duration() {
    let millis = at(0).timestamp_millis();
    let cases: [(Value, &dyn Fn(i64) -> Bson); 4] = [
        (json!(10), &|n| n.into()),
        (json!("10s"), &|n| (millis + n * 1000).into()),
        (json!("10s"), &|n| ((millis / 1000 + n) as i32).into()),
        (json!("10s"), &|n| ((millis / 1000 + n) as f64 + 0.25).into()),
    ];
    for (overlap, value) in cases {
        let plant = Plant::new().await;
        add(&plant, [0, 50, 100].map(value)).await;
        plant.collector(json!({ "filter": since("v", "$numberLong"), "overlap": overlap, "look_back": "0s" })).await;
        assert_eq!(plant.numbers().await, [0, 1, 2]);
        add(&plant, [91, 40].map(value)).await;
        assert_eq!([plant.numbers().await, plant.numbers().await], [vec![3], vec![]], "{overlap}");
    }
}

#[tokio::test]
async fn a_time_in_the_future_hides_nothing_in_any_type() {
    let now = DateTime::now().timestamp_millis() / 1000 - at(0).timestamp_millis() / 1000;
    let cases: [(&str, &dyn Fn(i64) -> Bson); 3] = [
        ("$numberLong", &|seconds| at(seconds).timestamp_millis().into()),
        ("$oid", &|seconds| object_id(seconds, 1, 0).into()),
        ("$timestamp", &|seconds| timestamp(seconds, 1).into()),
    ];
    for (wrapper, value) in cases {
        let plant = Plant::new().await;
        add(&plant, [0, now + 86_400, now + 90_000].map(value)).await;
        plant.collector(json!({ "filter": since("v", wrapper) })).await;
        assert_eq!(plant.numbers().await, [0, 1, 2]);
        add(&plant, [value(5)]).await;
        assert_eq!([plant.numbers().await, plant.numbers().await], [vec![3], vec![]], "{wrapper}");
    }
}

#[tokio::test]
async fn the_object_ids_of_one_second_come_in_whatever_order_they_are_made() {
    let plant = Plant::new().await;
    plant.database.create_collection("in").await.unwrap();
    plant.collector(json!({ "filter": since("_id", "$oid") })).await;
    for (n, (second, machine)) in (0..).zip([(0, 9), (0, 1), (1, 5), (1, 9), (1, 0)]) {
        plant.insert([doc! { "_id": object_id(second, machine, 0), "n": n }]).await;
        assert_eq!([plant.numbers().await, plant.numbers().await], [vec![n], vec![]]);
    }
}

#[tokio::test]
async fn a_reset_takes_a_value_of_the_type_or_a_date() {
    let date = "2024-03-01T08:00:01.500Z";
    let own_id = object_id(1, 1, 0).to_hex();
    let own_timestamp = format!("{}:1", timestamp(1, 1).time);
    let whole: fn(i64) -> Bson = |n| n.into();
    let cases = [
        ("$numberLong", whole, ["1", "1.5"]),
        ("$numberDouble", |n| at(n).timestamp_millis().into(), ["1709280001000", date]),
        ("$oid", |n| object_id(n, 1, 0).into(), [&own_id, "2024-03-01 08:00:02"]),
        ("$timestamp", |n| timestamp(n, 1).into(), [&own_timestamp, "2024-03-01 08:00:02"]),
    ];
    for (wrapper, value, starts) in cases {
        let plant = Plant::new().await;
        add(&plant, (0..4).map(value)).await;
        plant.collector(json!({ "filter": since("v", wrapper) })).await;
        for start in starts {
            plant.eclusa.run(&["checkpoint", "reset", "app/c", "--to", start]).ok();
            assert_eq!(sorted(&plant.drain().await), [2, 3], "{wrapper} from {start}");
        }
        let refused = plant.eclusa.line("checkpoint reset app/c --to soon --json");
        assert_eq!(
            (refused.code, &refused.problems()[0]["code"]),
            (Some(2), &json!("usage_invalid"))
        );
    }
}

#[tokio::test]
async fn a_wrong_wrapper_is_told_the_type_and_its_spelling() {
    let cases = [
        (Bson::from(object_id(0, 1, 0)), "objectId", "an ObjectId", "$oid"),
        (7.into(), "int", "a number", "$numberLong"),
        (timestamp(0, 1).into(), "timestamp", "timestamp", "$timestamp"),
    ];
    for (value, alias, name, wrapper) in cases {
        let plant = Plant::new().await;
        plant.insert([doc! { "_id": value }]).await;
        plant.collector(json!({ "filter": SINCE.replace("\"at\"", "\"_id\"") })).await;
        let spelling = since("_id", wrapper)["_id"]["$gt"].to_string().replace(':', ": ");
        let (run, _) = plant.run(json!({})).await.unwrap();
        expect(&run.warnings[0], "watermark_not_date", &[name, &spelling]);
        let found = plant.finding("watermark_not_date").await;
        expect(&found, "watermark_not_date", &[alias, &spelling]);
    }
}
