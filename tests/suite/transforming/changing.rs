//! A pause, an edit, a rename and a deletion, while messages flow.

use std::cell::Cell;
use std::time::Duration;

use eclusa::{Applied, Item, Payloads, Result};
use serde_json::json;

use super::collectors::thinning;
use super::{every_third, jq, lines, ramp, received, thirds};
use crate::fixture::{Plant, SINCE, eventually, expect, on_both_stores, readings, saw};

on_both_stores!(
    posts_reach_each_copy_and_each_deadband_keeps_its_state,
    a_collector_keeps_the_state_of_its_steps,
);

/// Numbered readings, which go on from one change to the next.
#[derive(Default)]
struct Traffic(Cell<i64>);

impl Traffic {
    /// Makes a change while `send` gets the first of each few readings.
    async fn during(&self, send: impl AsyncFn(i64), change: impl Future<Output = Result<Applied>>) {
        let flow = async {
            for _ in 0..6 {
                send(self.0.replace(self.0.get() + Self::AT_ONCE)).await;
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::join!(Box::pin(flow), Box::pin(change)).1.unwrap();
    }

    /// No multiple of 3, so that a lost state would pass other readings.
    const AT_ONCE: i64 = 7;
}

async fn posts_reach_each_copy_and_each_deadband_keeps_its_state(plant: Plant) {
    let door = |targets, schema| json!({ "host": { "copy_to": targets, "schema": { "required": [schema] } } });
    // A write that a pause cuts off is waited out for one timeout.
    plant.connect(json!({ "timeout_ms": 1000 })).await.unwrap();
    let receiver = plant
        .webhook(json!({ "transformer": every_third(), "batch": 50, "timeout_ms": 1000 }))
        .await;
    plant.sink("e", json!({ "transformer": every_third() })).await;
    plant.sink("doomed", json!({ "transformer": every_third() })).await;
    plant.delivery(door("e, w, doomed", "n")).await;
    let _serving = plant.serve();
    let traffic = Traffic::default();
    let post = async |first| drop(plant.post(ramp(first..first + Traffic::AT_ONCE)).await);
    let job = |name| plant.runtime.edit(Item::Delivery(format!("app/{name}")));
    let webhook = || plant.runtime.edit(Item::Webhook("app/w".into()));

    for is_enabled in [false, true] {
        traffic.during(post, job("e").enable(is_enabled)).await;
        traffic.during(post, job("d").enable(is_enabled)).await;
        traffic.during(post, webhook().enable(is_enabled)).await;
    }
    let longer = json!({ "transformer": [jq("."), every_third(), jq("{n}")] });
    traffic.during(post, plant.try_sink("e", longer)).await;
    traffic.during(post, job("e").rename("f")).await;
    traffic.during(post, webhook().rename("x")).await;
    traffic.during(post, plant.try_delivery(door("f, x", "tag"))).await;
    plant.settled().await;
    traffic.during(post, job("doomed").delete()).await;
    job("d").rename("door").await.unwrap();
    plant.runtime.edit(Item::Application("app".into())).rename("site").await.unwrap();
    let end = traffic.0.get() + 5;
    let send = async |text| plant.runtime.send("site/door", Payloads::JsonLines(text), None).await;
    let last = lines(ramp(end - 5..end));
    send(&last).await.unwrap();
    expect(&send(r#"{"n": 0}"#).await.unwrap_err(), "schema_violated", &[]);

    plant.settled().await;
    assert_eq!(plant.numbers_of("out").await, Vec::from_iter(0..end));
    assert_eq!(plant.numbers_of("e").await, thirds(0..end));
    let mut received = received(&receiver);
    // A webhook may send a request again if a pause cuts it off.
    received.sort_unstable();
    received.dedup();
    assert_eq!(received, thirds(0..end));
}

async fn a_collector_keeps_the_state_of_its_steps(plant: Plant) {
    plant.delivery(json!({})).await;
    let keys = |limit| {
        let host = json!({ "transformer": thinning() });
        json!({ "filter": SINCE, "every": "100ms", "limit": limit, "deliver_to": "d", "host": host })
    };
    plant.insert(readings(-3..0)).await;
    plant.collector(keys(4)).await;
    let _serving = plant.serve();
    let traffic = Traffic::default();
    let insert =
        async |first| plant.insert(readings(first as i32..(first + Traffic::AT_ONCE) as i32)).await;
    let job = || plant.runtime.edit(Item::Collector("app/c".into()));
    let caught_up = async || {
        let expected = thirds(-3..traffic.0.get());
        let written = async || plant.numbers_of("out").await;
        eventually("all is written", async || saw(written().await).len() >= expected.len()).await;
        assert_eq!(written().await, expected);
    };

    caught_up().await;
    traffic.during(insert, job().enable(false)).await;
    traffic.during(insert, job().enable(true)).await;
    traffic.during(insert, plant.try_collector(keys(50))).await;
    caught_up().await;
    traffic.during(insert, job().rename("renamed")).await;
    caught_up().await;
}

#[tokio::test]
async fn a_job_that_is_deleted_under_traffic_leaves_no_state_to_one_of_its_name() {
    let plant = Plant::new().await;
    let keys = json!({ "transformer": every_third() });
    plant.delivery(keys.clone()).await;
    plant.send(ramp(0..1)).await;
    let _serving = plant.serve();
    for _ in 0..5 {
        plant.post(ramp(1..3)).await;
    }
    plant.runtime.edit(Item::Delivery("app/d".into())).delete().await.unwrap();
    expect(&plant.runtime.step_state("app/d").await.unwrap_err(), "not_found", &[]);
    plant.delivery(keys).await;
    assert_eq!(plant.state_of("app/d").await, json!([]));
    plant.send(ramp(1..3)).await;
    assert_eq!(plant.numbers_of("out").await, [0, 1]);
}
