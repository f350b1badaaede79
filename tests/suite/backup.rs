//! Backups, and what a restore does with the messages that were pending.

use std::fs;

use bson::doc;
use eclusa::{MessageFilter, MessageState, Payloads};
use eclusa_tests::{Eclusa, probe};
use serde_json::json;

use crate::fixture::{
    Plant, SINCE, eventually, expect, on_both_stores, readings, replica_set, saw, shared_store,
    unique,
};
use crate::proxy::{Action, Proxy, error};

on_both_stores!(
    restored_messages_wait_until_they_are_sent_or_discarded,
    a_backup_under_traffic_is_of_one_instant_and_suits_the_other_backend,
);

async fn restored_messages_wait_until_they_are_sent_or_discarded(mut plant: Plant) {
    let state = json!({ "collection": "state", "mode": "upsert", "keys": "k" });
    let jobs = json!({ "deliveries": { "d": { "collection": "out" }, "state": state } });
    plant.application(jobs).await.unwrap();
    plant.connect(json!({ "timeout_ms": 2000 })).await.unwrap();
    let send = async |plant: &Plant, job, lines: &str| {
        plant.runtime.send(job, Payloads::JsonLines(lines), None).await.unwrap()
    };
    let inserts: String = (0..2000).map(|n| format!("{{\"_id\": {n}}}\n")).collect();
    let inserts = send(&plant, "app/d", &inserts).await;
    let old = send(&plant, "app/state", r#"{"k": 1, "v": "old"}"#).await[0];
    plant.eclusa.line("store backup monday").ok();
    send(&plant, "app/state", r#"{"k": 1, "v": "new"}"#).await;
    for job in ["app/d", "app/state"] {
        plant.runtime.flush(job).await.unwrap();
    }

    let elsewhere = Eclusa::default();
    std::mem::replace(&mut plant.runtime, elsewhere.builder().open().await.unwrap()).close().await;
    assert!(plant.eclusa.line("store restore monday").err.contains("--replace"));
    let restored = plant.eclusa.line("store restore monday --replace");
    assert!(
        restored.ok().ends_with("2001 messages in doubt\n") && restored.err.contains("app/state")
    );
    plant.runtime = plant.eclusa.builder().open().await.unwrap();
    send(&plant, "app/state", r#"{"k": 2, "v": "later"}"#).await;
    expect(
        &plant.runtime.flush("app/state").await.unwrap_err(),
        "message_in_doubt",
        &["retry", "discard"],
    );
    let status = plant.runtime.status("app").await.unwrap();
    assert_eq!(status.health.problem.unwrap().code(), "message_in_doubt");
    let record = plant.runtime.message(old).await.unwrap();
    assert_eq!(
        (record.state, record.problem.unwrap().code()),
        (MessageState::Pending, "message_in_doubt")
    );

    let foreseen = plant.eclusa.line(&format!("message retry {old} --dry-run --json")).json();
    assert_eq!(foreseen, json!({ "found": 1, "refused": 1 }));
    expect(&plant.runtime.retry(old).await.unwrap_err(), "retry_overwrites", &["after a backup"]);

    // The first batch is let go, and gets its receipts though the second is still held.
    let mut older = MessageFilter::default();
    older.code = Some("message_in_doubt".into());
    older.job = Some("app/d".into());
    older.before = Some(inserts[1000]);
    assert_eq!(plant.runtime.retrying().matching(older).await.unwrap().count, 1000);
    expect(&plant.runtime.flush("app/d").await.unwrap_err(), "message_in_doubt", &[]);
    assert_eq!(plant.count_in(MessageState::Delivered).await, 1000);

    let service = plant.eclusa.serve(&[]);
    let in_doubt = json!({ "job": "app/d", "code": "message_in_doubt" });
    assert_eq!(service.client().post("/v1/messages/retry", in_doubt).expect(200)["count"], 1000);
    let discard = plant.eclusa.line("message discard --job app/state --code message_in_doubt");
    assert_eq!(discard.ok(), "1 discarded\n");
    eventually("all went on", async || saw(plant.count_in(MessageState::Pending).await) == 0).await;
    assert_eq!(
        (plant.count_in(MessageState::Dead).await, plant.count("out", doc! {}).await),
        (0, 2000)
    );
    let values = Vec::from_iter(plant.stored("state").await.iter().map(|own| own["v"].to_string()));
    assert_eq!(values, [r#""new""#, r#""later""#]);
}

async fn a_backup_under_traffic_is_of_one_instant_and_suits_the_other_backend(plant: Plant) {
    plant.runtime.add_plugin(probe("1.0.0")).await.unwrap();
    plant.delivery(json!({ "plugin": "probe" })).await;
    plant.insert(readings(0..3000)).await;
    plant.collector(json!({ "filter": SINCE, "every": "10ms", "limit": 10 })).await;
    let service = plant.eclusa.serve(&[]);
    eventually("it ran", async || saw(plant.count_in(MessageState::Pending).await) > 100).await;
    plant.eclusa.line("store backup copy").ok();
    drop(service);

    let mut other = Eclusa::default();
    if plant.eclusa.store.is_none() {
        other.store = Some(shared_store().await);
    }
    let file = plant.eclusa.path("copy");
    assert_eq!(other.builder().restore_store(&file, false).await.unwrap().in_doubt, 0);
    let runtime = other.builder().open().await.unwrap();
    let stored = runtime.status("app").await.unwrap().collectors[0].backlog.pending;
    // The checkpoint stands just behind the last message that the backup has.
    let next = runtime.collect("app/c").fetch().await.unwrap().messages.remove(0);
    assert!(next.payload.get().contains(&format!(r#""n":{stored},"#)), "{stored} {}", next.payload);
    assert_eq!(runtime.deliver("app/d").read_from(&b"1"[..]).await.unwrap().totals.inserted, 1);
}

#[tokio::test]
async fn a_damaged_backup_or_a_busy_store_changes_nothing() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    plant.runtime.send("app/d", Payloads::Text("a needle"), None).await.unwrap();
    let eclusa = &plant.eclusa;
    eclusa.line("store backup good").ok();
    assert!(eclusa.line("store backup good").err.contains("another name"));
    assert!(eclusa.line("store backup nowhere/good").err.contains("io_failed"));
    assert!(Eclusa::default().line("store backup empty").err.contains("nothing to back up"));

    let good = fs::read(eclusa.path("good")).unwrap();
    let mut flipped = good.clone();
    // A page that was split keeps a dead copy.
    for (at, _) in good.windows(6).enumerate().filter(|(_, own)| own == b"needle") {
        flipped[at] ^= 1;
    }
    let store = fs::read(eclusa.path("data/eclusa.db")).unwrap();
    for bad in [&flipped, &good[..good.len() / 2], &store, b"", b"text"] {
        eclusa.write("bad", bad);
        let refusal = eclusa.line("store restore bad --replace").err;
        assert!(refusal.contains("not a backup, or is damaged"), "{}: {refusal}", bad.len());
    }
    let _service = eclusa.serve(&[]);
    eventually("it served", async || saw(plant.count_in(MessageState::Dead).await) == 1).await;
    assert!(eclusa.line("store restore good --replace").err.contains("Another process"));
    assert_eq!(plant.count_in(MessageState::Dead).await, 1);
}

#[tokio::test]
async fn a_backup_that_outlasts_the_snapshot_of_a_shared_store_says_how_to_get_more_time() {
    let proxy = Proxy::listen(replica_set().await.port, false);
    let mut eclusa = Eclusa::default();
    eclusa.store = Some(proxy.uri().replace("/?", &format!("/{}?", unique("store"))));
    eclusa.write("probe.wasm", probe("1.0.0"));
    eclusa.line("plugin add probe.wasm").ok();
    // Only a backup reads from the very first key.
    proxy.rule(|_, command| match command.to_string().contains(r#""$gte": """#) {
        true => error(239, "Read timestamp is older than the oldest available timestamp."),
        false => Action::Pass,
    });
    let failure = eclusa.line("store backup copy").err;
    assert!(failure.contains("minSnapshotHistoryWindowInSeconds"), "{failure}");
    assert!(!eclusa.path("copy").exists());
    proxy.rule(|_, _| Action::Pass);
    eclusa.line("store backup copy").ok();
}
