//! Work goes on when the host's wall clock is set back.

use axum::http::StatusCode;
use bson::doc;
use eclusa_tests::Service;
use serde_json::{Value, json};

use crate::fixture::{Plant, SINCE, eventually, merged, on_both_stores, readings, saw};

on_both_stores!(timetables_and_deliveries_go_on);

const HOUR: i64 = 3600;

fn serve(plant: &Plant) -> Service {
    let mut command = plant.eclusa.command(&["serve"]);
    plant.eclusa.with_movable_clock(&mut command);
    plant.eclusa.serve_with(command)
}

async fn timetables_and_deliveries_go_on(plant: Plant) {
    plant.delivery(json!({ "mode": "upsert", "keys": "_id" })).await;
    plant.database.create_collection("in").await.unwrap();
    let _service = serve(&plant);
    let mut count = 0;
    for timetable in [json!({ "every": "200ms" }), json!({ "cron": "* * * * * *" })] {
        plant.collector(merged(json!({ "filter": SINCE, "deliver_to": "d" }), timetable)).await;
        for _ in 0..3 {
            plant.insert(readings(count..count + 1)).await;
            count += 1;
            eventually("it has come", async || {
                saw(plant.count("out", doc! {}).await) == count as u64
            })
            .await;
            plant.eclusa.move_clock(-HOUR * i64::from(count));
        }
    }
}

#[tokio::test]
async fn a_message_that_was_not_acknowledged_comes_again() {
    let plant = Plant::new().await;
    plant.insert(readings(0..1)).await;
    plant.collector(json!({ "filter": SINCE, "every": "1h" })).await;
    let service = serve(&plant);
    let take = || {
        let route = "/v1/applications/app/collectors/c/messages?visibility=1s";
        service.client().get(route).expect(200)["messages"] != Value::Array(Vec::new())
    };
    eventually("it comes", async || take()).await;
    plant.eclusa.move_clock(-HOUR);
    eventually("it comes again", async || take()).await;
}

#[tokio::test]
async fn a_pause_that_a_receiver_asked_for_ends() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({})).await;
    receiver.answer(async |_| (StatusCode::TOO_MANY_REQUESTS, [("Retry-After", "3")]));
    // The receiver takes a signature whose time is up to five minutes off.
    plant.eclusa.move_clock(280);
    let service = serve(&plant);
    service.client().post("/v1/applications/app/webhooks/w/messages", json!({})).expect(202);
    let is_resting = async || plant.runtime.status("app").await.unwrap().health.is_wrong();
    eventually("it is refused", is_resting).await;
    plant.eclusa.move_clock(-280);
    receiver.answer(async |_| ());
    eventually("it is taken", async || saw(receiver.taken().len()) == 1).await;
}
