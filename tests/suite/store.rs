//! What each kind of store must keep, and the move from one to the other.

use bson::doc;
use eclusa::{Item, MessageFilter, Payloads, StoreKind};
use eclusa_tests::release::contents;
use eclusa_tests::{Eclusa, Server, probe};
use serde_json::{Value, json};

use crate::fixture::{
    Plant, SINCE, Unflushable, at, expect, on_both_stores, readings, saw, shared_store, standalone,
};
use crate::proxy::{Action, Proxy};

on_both_stores!(
    each_set_of_values_has_a_checkpoint_that_can_be_reset,
    a_run_that_does_not_commit_leaves_nothing,
    a_message_larger_than_a_document_is_kept_whole,
    a_request_is_taken_once_under_its_key,
    an_owed_update_outlives_its_process,
    another_process_sees_plugins_and_swaps,
    a_stateful_job_runs_in_one_process_at_a_time,
    a_removed_application_leaves_no_state,
);

async fn each_set_of_values_has_a_checkpoint_that_can_be_reset(plant: Plant) {
    plant.insert(readings(0..4)).await;
    let filter = r#"{"at": {"$gt": {"$date": "{{last_run}}"}}, "n": {"$gte": "{{from}}"}}"#;
    plant.collector(json!({ "filter": filter, "parameters": ["from"] })).await;
    let count = async |from: i32| plant.collect_with(json!({ "from": from })).await.len();
    assert_eq!([count(0).await, count(3).await, count(0).await], [4, 1, 0]);
    assert_eq!(plant.runtime.checkpoints("app/c").await.unwrap().checkpoints.len(), 2);

    let start = at(1).try_to_rfc3339_string().unwrap();
    plant.runtime.reset_checkpoint_to("app/c", None, &*start).await.unwrap();
    assert_eq!([count(0).await, count(3).await, count(-1).await], [2, 1, 2]);
}

async fn a_run_that_does_not_commit_leaves_nothing(plant: Plant) {
    let padded = |reading| doc! { "pad": "x".repeat(1 << 20) }.into_iter().chain(reading).collect();
    plant.insert(readings(0..12).map(padded)).await;
    plant.collector(json!({ "filter": SINCE })).await;
    assert!(plant.runtime.collect("app/c").write_to(Unflushable).await.is_err());
    // This one has spooled its first messages by the time that it passes the limit.
    plant.application(json!({ "limits": { "message": "10MiB" } })).await.unwrap();
    expect(&plant.runtime.collect("app/c").fetch().await.unwrap_err(), "limit_exceeded", &[]);
    assert!(plant.runtime.messages(MessageFilter::default()).await.unwrap().is_empty());

    plant.application(json!({ "limits": {} })).await.unwrap();
    assert_eq!(plant.runtime.collect("app/c").fetch().await.unwrap().count, 12);
    assert_eq!(plant.runtime.status("app").await.unwrap().collectors[0].backlog.pending, 12);
}

async fn a_message_larger_than_a_document_is_kept_whole(plant: Plant) {
    plant.delivery(json!({})).await;
    let text = "0123456789é".repeat(1_500_000);
    let id = plant.runtime.send("app/d", Payloads::Text(&text), None).await.unwrap()[0];
    let payload = plant.runtime.message(id).await.unwrap().message.payload;
    assert!(payload.get() == format!("\"{text}\""));
    plant.runtime.discarding().one(id).await.unwrap();
    assert_eq!(plant.runtime.status("app").await.unwrap().deliveries[0].backlog.bytes, 0);
}

async fn a_request_is_taken_once_under_its_key(plant: Plant) {
    plant.delivery(json!({})).await;
    let other = plant.eclusa.builder().open().await.unwrap();
    for key in ["a", "b", "c"] {
        let [one, two] = [&plant.runtime, &other]
            .map(|host| host.send("app/d", Payloads::Json("{}"), Some(key)));
        let (one, two) = tokio::join!(one, two);
        assert_eq!(one.unwrap(), two.unwrap());
    }
    let reused = other.send("app/d", Payloads::Json("1"), Some("a")).await.unwrap_err();
    expect(&reused, "idempotency_key_reused", &[]);
    other.flush("app/d").await.unwrap();
    assert_eq!(plant.written().await.len(), 3);
}

async fn an_owed_update_outlives_its_process(plant: Plant) {
    let proxy = Proxy::before(&plant, json!({})).await;
    plant.insert(readings(0..3)).await;
    plant
        .collector(json!({ "filter": { "done": null }, "post_collect": { "$set": { "done": 1 } } }))
        .await;
    proxy.next(&["update"], usize::MAX, || Action::Cut);
    assert_eq!(plant.eclusa.run(&["collect", "app/c"]).out.lines().count(), 3);
    assert_eq!(plant.runtime.checkpoints("app/c").await.unwrap().owed, 3);
    proxy.heal();
    assert!(plant.collect().await.is_empty());
    assert_eq!(plant.count("in", doc! { "done": 1 }).await, 3);
}

async fn another_process_sees_plugins_and_swaps(plant: Plant) {
    for version in ["1.0.0", "1.1.0"] {
        plant.runtime.add_plugin(probe(version)).await.unwrap();
    }
    plant.delivery(json!({ "plugin": "probe" })).await;
    // With a cache of its own, it has to fetch the plugin's file.
    let other = plant.eclusa.builder().cache(plant.eclusa.path("cache")).open().await.unwrap();
    other.candidate("app", "probe@1.0.0").swap().await.unwrap();
    plant.eclusa.feed(&["deliver", "app/d"], "1").ok();
    assert_eq!(plant.written().await, [doc! { "payload": "1", "by": "1.0.0" }]);
    assert_eq!(plant.runtime.status("app").await.unwrap().swaps[0].from, "1.1.0");
}

async fn a_stateful_job_runs_in_one_process_at_a_time(plant: Plant) {
    plant.insert(readings(0..40)).await;
    plant.collector(json!({ "filter": SINCE, "limit": 1 })).await;
    let drain = async |host: &eclusa::Runtime| {
        let mut handed = Vec::new();
        while host.collect("app/c").write_to(&mut handed).await.map_or(true, |run| run.count > 0) {}
        String::from_utf8(handed).unwrap().lines().count()
    };
    let other = plant.eclusa.builder().open().await.unwrap();
    let (one, two) = tokio::join!(drain(&plant.runtime), drain(&other));
    assert!(one + two == 40 && one > 0 && two > 0, "{one} and {two}");
}

async fn a_removed_application_leaves_no_state(plant: Plant) {
    plant.insert(readings(0..2)).await;
    for _ in 0..2 {
        plant.application(json!({})).await.unwrap();
        plant.collector(json!({ "filter": SINCE })).await;
        assert!(plant.runtime.status("app").await.unwrap().collectors[0].last_run.is_none());
        assert_eq!(plant.numbers().await, [0, 1]);
        plant.runtime.edit(Item::Application("app".into())).delete().await.unwrap();
    }
}

/// What the collector and the delivery have counted, which `contents` leaves out.
fn counted_this_hour(eclusa: &Eclusa) -> [u64; 2] {
    let status = eclusa.line("status app --json").json();
    ["collectors", "deliveries"].map(|kind| {
        let minutes = status[kind][0]["rate"]["last_hour"].as_array().unwrap();
        minutes.iter().filter_map(Value::as_u64).sum()
    })
}

#[tokio::test]
async fn a_store_moves_there_and_back_whole() {
    let plant = Plant::new().await;
    let uri = shared_store().await;
    plant.runtime.add_plugin(probe("1.0.0")).await.unwrap();
    plant.insert(readings(0..5)).await;
    plant.delivery(json!({ "plugin": "probe" })).await;
    plant.collector(json!({ "filter": SINCE, "limit": 2, "deliver_to": "d" })).await;
    plant.runtime.collect("app/c").fetch().await.unwrap();
    let before = contents(&plant.eclusa);
    let move_to =
        |eclusa: &Eclusa, kind| eclusa.run(&["store", "move", "--to", kind, "--store", &uri]);

    let service = plant.eclusa.serve(&[]);
    crate::fixture::eventually("it serves", async || saw(plant.written().await.len()) == 2).await;
    assert!(move_to(&plant.eclusa, "mongodb").err.contains("Another process"));
    service.stop();
    plant.runtime.collect("app/c").fetch().await.unwrap();
    assert_ne!(contents(&plant.eclusa), before);
    let before = contents(&plant.eclusa);

    move_to(&plant.eclusa, "mongodb").ok();
    assert!(plant.eclusa.run(&["status"]).err.contains("was moved"));
    expect(&plant.runtime.collect("app/c").fetch().await.unwrap_err(), "store_failed", &["moved"]);
    let mut shared = Eclusa::default();
    let home = Eclusa::default();
    shared.store = Some(uri.clone());
    assert_eq!(contents(&shared), before);
    assert_eq!(counted_this_hour(&shared), [4, 2]);

    assert!(move_to(&Plant::new().await.eclusa, "sqlite").err.contains("already holds"));
    assert!(move_to(&home, "mongodb").err.contains("is empty"));
    move_to(&home, "sqlite").ok();
    assert_eq!(contents(&home), before);
    assert_eq!(counted_this_hour(&home), [4, 2]);
    home.command(&["collect", "app/c"]).env_remove("ECLUSA_CACHE").output().unwrap();
    assert_eq!(plant.written().await.len(), 5);
}

#[tokio::test]
async fn a_silent_store_is_given_up_on_and_used_again() {
    let server = Server::start(&["--replSet", "rs0"]);
    Server::initiate(&[&server]).await;
    let plant = Plant::with_store(standalone(), Some(server.uri())).await;
    let silence = async |mode: &str| {
        let data =
            doc! { "failCommands": ["find"], "blockConnection": true, "blockTimeMS": 30_000 };
        let point = doc! { "configureFailPoint": "failCommand", "mode": mode, "data": data };
        server.administer(point).await.unwrap();
    };
    silence("alwaysOn").await;
    expect(&plant.runtime.ready().await.unwrap_err(), "store_failed", &["replica set"]);
    silence("off").await;
    plant.runtime.ready().await.unwrap();
}

#[tokio::test]
async fn an_unfit_store_is_named_and_its_password_is_not() {
    let eclusa = Eclusa::default();
    let lone = standalone().uri();
    let cases = [
        (lone.clone(), "not a replica set"),
        (lone.replace("//", "//ana:hunter2@"), "replica set failed"),
        (lone.replace("//", "//ana:hun@ter2@") + "/?hunter2", "not valid"),
        ("ana:hunter2".into(), "not valid"),
    ];
    for (uri, words) in cases {
        let printed = eclusa.run(&["status", "--store", &uri]);
        assert!(printed.err.contains(words) && !printed.err.contains("ter2"), "{printed:?}");
    }
    let help = eclusa.command(&["--help"]).env("ECLUSA_STORE", "hunter2").output().unwrap();
    assert!(!String::from_utf8(help.stdout).unwrap().contains("hunter2"));
    let nowhere = eclusa.builder().move_store(StoreKind::MongoDb).await.unwrap_err();
    expect(&nowhere, "config_invalid", &["--store"]);
}
