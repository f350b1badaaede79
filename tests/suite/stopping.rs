//! A pause or a deletion stops work that is in flight.

use std::time::Duration;

use bson::doc;
use eclusa::{Item, Payloads};
use eclusa_tests::{Receiver, Server};
use serde_json::json;

use crate::fixture::{
    Plant, SINCE, UNDONE, eventually, expect, numbers, on_both_stores, queue, readings, saw,
};
use crate::webhooks::taken;

on_both_stores!(
    a_run_commits_and_marks_nothing_after_a_pause,
    a_run_commits_nothing_to_a_new_job_of_its_name,
    another_edit_or_another_jobs_pause_lets_a_run_commit,
    a_backlog_stops_and_then_goes_on_in_order,
);

async fn enable(plant: &Plant, item: Item, is_enabled: bool) {
    plant.runtime.edit(item).enable(is_enabled).await.unwrap();
}

async fn a_run_commits_and_marks_nothing_after_a_pause(plant: Plant) {
    plant.insert(readings(0..3)).await;
    plant.collector(queue(json!({ "filter": UNDONE, "sort": { "n": 1 } }))).await;
    for item in [Item::Collector("app/c".into()), Item::Application("app".into())] {
        let run = plant.try_interrupted(async || enable(&plant, item.clone(), false).await).await;
        expect(&run.unwrap_err(), "job_disabled", &["app/c", "paused or removed"]);
        assert_eq!(plant.count("in", doc! { "done": true }).await, 0);
        enable(&plant, item, true).await;
        assert_eq!(plant.trouble().await, None);
    }
    assert_eq!(plant.numbers().await, [0, 1, 2]);
    assert_eq!(plant.count("in", doc! { "done": true }).await, 3);
}

async fn a_run_commits_nothing_to_a_new_job_of_its_name(plant: Plant) {
    plant.insert(readings(0..3)).await;
    let watermark = json!({ "filter": SINCE });
    for keys in [watermark, queue(json!({ "filter": UNDONE, "sort": { "n": 1 } }))] {
        let delete = async || plant.runtime.edit(Item::Collector("app/c".into())).delete().await;
        plant.collector(keys.clone()).await;
        let replace = async || {
            delete().await.unwrap();
            plant.collector(keys.clone()).await;
        };
        expect(&plant.try_interrupted(replace).await.unwrap_err(), "job_disabled", &[]);
        assert_eq!(plant.trouble().await, None);
        assert_eq!(plant.numbers().await, [0, 1, 2]);
        delete().await.unwrap();
    }
}

async fn another_edit_or_another_jobs_pause_lets_a_run_commit(plant: Plant) {
    plant.insert(readings(0..3)).await;
    plant.collector(json!({ "filter": SINCE })).await;
    let edit = async || {
        plant.collector(json!({ "filter": SINCE, "limit": 7 })).await;
        let namesake = Item::Delivery("app/c".into());
        plant.runtime.edit(namesake.clone()).put(json!({ "collection": "out" })).await.unwrap();
        enable(&plant, namesake, false).await;
    };
    assert_eq!(numbers(&plant.interrupted(edit).await), [0, 1, 2]);
    assert!(plant.numbers().await.is_empty());
}

/// A webhook, and 200 messages that it needs ten seconds for.
async fn slow_webhook(plant: &Plant) -> (Receiver, String) {
    let receiver = plant.webhook(json!({})).await;
    receiver.answer(|_| tokio::time::sleep(Duration::from_millis(50)));
    (receiver, (0..200).map(|n| format!("{}\n", json!({ "n": n }))).collect())
}

/// Pauses the webhook from another process, once the receiver has its first request.
async fn pause_webhook(plant: &Plant, receiver: &Receiver) {
    eventually("it sends", async || saw(receiver.arrivals().len()) > 0).await;
    let mut command = tokio::process::Command::from(plant.eclusa.command(&["pause", "app/w"]));
    assert!(command.output().await.unwrap().status.success());
}

async fn a_backlog_stops_and_then_goes_on_in_order(plant: Plant) {
    let (receiver, lines) = slow_webhook(&plant).await;
    plant.runtime.send("app/w", Payloads::JsonLines(&lines), None).await.unwrap();
    let pause = pause_webhook(&plant, &receiver);
    let (flushed, ()) = tokio::join!(plant.runtime.flush("app/w"), pause);
    expect(&flushed.unwrap_err(), "job_disabled", &["paused or removed"]);
    let status = plant.runtime.status("app").await.unwrap().webhooks.remove(0);
    assert_eq!(status.backlog.pending, 200 - taken(&receiver).len() as u64);
    assert_eq!(status.health.problem, None);

    receiver.answer(async |_| ());
    enable(&plant, Item::Webhook("app/w".into()), true).await;
    plant.runtime.flush("app/w").await.unwrap();
    assert_eq!(taken(&receiver), Vec::from_iter(0..200));
}

#[tokio::test]
async fn a_direct_delivery_stops_and_counts_only_what_it_sent() {
    let plant = Plant::new().await;
    let (receiver, lines) = slow_webhook(&plant).await;
    let deliver = plant.runtime.deliver("app/w").read_from(std::io::Cursor::new(lines));
    let (delivered, ()) = tokio::join!(deliver, pause_webhook(&plant, &receiver));
    let delivered = delivered.unwrap();
    expect(&delivered.stopped.unwrap(), "job_disabled", &[]);
    assert_eq!(delivered.totals.sent, taken(&receiver).len() as u64);
    assert!(delivered.totals.sent < 200);
}

#[tokio::test]
async fn marks_stop_and_stay_owed() {
    let server = Server::start(&[]);
    let plant = Plant::on(&server).await;
    plant.insert(readings(0..8000)).await;
    plant.collector(queue(json!({ "filter": UNDONE, "limit": 8000 }))).await;
    let slow = doc! { "failCommands": ["update"], "blockConnection": true, "blockTimeMS": 1000 };
    server.fail_point("failCommand", "alwaysOn", slow).await;
    let marked = async || plant.count("in", doc! { "done": true }).await;
    let pause = async {
        eventually("it marks", async || saw(marked().await) > 0).await;
        enable(&plant, Item::Collector("app/c".into()), false).await;
    };
    let (run, ()) = tokio::join!(plant.run(json!({})), pause);
    let (run, _) = run.unwrap();
    expect(&run.stopped.unwrap(), "job_disabled", &[]);
    assert!(marked().await < run.count, "every committed document was marked");

    server.fail_point("failCommand", "off", doc! {}).await;
    enable(&plant, Item::Collector("app/c".into()), true).await;
    assert_eq!(run.count as usize + plant.drain().await.len(), 8000);
    assert_eq!(marked().await, 8000);
}
