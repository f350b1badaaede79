//! What was accepted is stored, and what has a receipt is written, once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bson::oid::ObjectId;
use bson::{Document, doc};
use eclusa::MessageState::{Dead, Delivered, Pending};
use eclusa::Payloads;
use eclusa_tests::Server;
use serde_json::json;

use crate::fixture::{
    Plant, at, codes, eventually, expect, replica_set, saw, standalone, unique, verdicts,
};
use crate::proxy::{Action, Proxy};

impl Plant {
    async fn delivery_trouble(&self) -> Option<eclusa::Problem> {
        self.runtime.status("app").await.unwrap().deliveries.remove(0).health.problem
    }
}

#[tokio::test]
async fn keys_of_a_type_that_the_collection_lacks_make_the_job_wrong() {
    let plant = Plant::new().await;
    let id = ObjectId::new();
    plant.collection("out").insert_one(doc! { "_id": id }).await.unwrap();
    plant.delivery(json!({ "mode": "update", "keys": "_id" })).await;
    plant.send([json!({ "_id": { "$oid": ObjectId::new().to_hex() }, "v": 1 })]).await;
    assert_eq!(plant.delivery_trouble().await, None);

    plant.delivery(json!({ "mode": "update", "keys": ["_id"] })).await;
    plant.send([json!({ "_id": id.to_hex(), "v": 1 })]).await;
    expect(&plant.delivery_trouble().await.unwrap(), "key_type_mismatch", &["string", "objectId"]);
    assert_eq!(plant.runtime.status("app").await.unwrap().health.state, "wrong");

    let template = json!({ "_id": { "$oid": "{{payload._id}}" }, "v": "{{payload.v}}" });
    plant.delivery(json!({ "mode": "update", "keys": "_id", "template": template })).await;
    plant.runtime.replay("app/d").deliver().await.unwrap();
    assert_eq!(plant.stored("out").await, [doc! { "_id": id, "v": 1 }]);
    assert_eq!(plant.delivery_trouble().await, None);
}

#[tokio::test]
async fn a_message_that_matches_nothing_can_be_made_to_fail() {
    let host = json!({ "allow_delete": true });
    let cases = [
        json!({ "mode": "update" }),
        json!({ "mode": "update", "coalesce": true }),
        json!({ "mode": "update", "newer_field": "v" }),
        json!({ "mode": "delete", "host": host }),
    ];
    for mut keys in cases {
        let plant = Plant::new().await;
        plant.collection("out").insert_many([1, 3].map(|k| doc! { "k": k })).await.unwrap();
        keys["keys"] = "k".into();
        keys["on_no_match"] = "fail".into();
        plant.delivery(keys.clone()).await;
        let receipts =
            plant.deliver(r#"{"k":1,"v":1} {"k":2,"v":1} {"k":2,"v":2} {"k":3,"v":1}"#).await;
        assert_eq!(verdicts(&receipts), ["", "no_match", "no_match", ""], "{keys}");
        plant.send([json!({ "k": 4, "v": 1 })]).await;
        assert_eq!(plant.count_in(Dead).await, 1);
    }
    let plant = Plant::new().await;
    let keys = json!({ "mode": "upsert", "keys": "k", "on_no_match": "fail" });
    expect(&plant.try_delivery(keys).await.unwrap_err(), "config_invalid", &["on_no_match"]);
}

#[tokio::test]
async fn a_store_whose_folder_is_gone_accepts_nothing() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let service = plant.eclusa.serve(&[]);
    let post = || service.client().post("/v1/applications/app/deliveries/d/messages", json!({}));
    post().expect(202);
    // In one step, since the service makes lock files in the folder meanwhile.
    std::fs::rename(plant.eclusa.path("data"), plant.eclusa.path("gone")).unwrap();
    std::fs::remove_dir_all(plant.eclusa.path("gone")).unwrap();
    assert_eq!(post().expect(503)["code"], "store_failed");
    service.client().get("/readyz").expect(503);
}

#[tokio::test]
async fn a_standalone_server_that_is_killed_keeps_what_has_a_receipt() {
    // With the longest interval between two syncs of its journal.
    let mut server = Server::start(&["--journalCommitInterval", "500"]);
    let plant = Plant::on(&server).await;
    for (round, keys) in (1..).zip([json!({}), json!({ "mode": "upsert", "keys": "n" })]) {
        plant.delivery(keys).await;
        for n in 0..50 {
            plant.send([json!({ "n": round * 100 + n })]).await;
        }
        server.restart(Duration::ZERO);
        assert_eq!(plant.count_in(Delivered).await as u64, round * 50);
        let out =
            server.client().await.database(plant.database.name()).collection::<Document>("out");
        assert_eq!(out.count_documents(doc! {}).await.unwrap(), round * 50);
        plant.connect(json!({ "pool_size": round })).await.unwrap();
    }
}

#[tokio::test]
async fn the_uri_can_do_without_the_journal_and_the_doctor_says_so() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let proxy = Proxy::start();
    let journaled = Arc::new(AtomicUsize::new(0));
    let count = journaled.clone();
    proxy.rule(move |_, command| {
        let journal = command.get_document("writeConcern").and_then(|own| own.get_bool("j"));
        count.fetch_add(usize::from(journal.is_ok_and(|own| own)), Ordering::SeqCst);
        Action::Pass
    });
    for (options, is_safe) in [("", true), ("&w=1", true), ("&journal=false", false)] {
        plant.connect(json!({ "uri": proxy.uri() + options })).await.unwrap();
        plant.send([json!({})]).await;
        assert_eq!(journaled.swap(0, Ordering::SeqCst) > 0, is_safe, "{options}");
        assert_eq!(codes(&plant.findings().await).contains(&"write_unsafe".into()), !is_safe);
    }
}

#[tokio::test]
async fn a_time_series_stores_a_reading_once_whatever_became_of_the_first_attempt() {
    for (server, own_ids) in
        [(standalone(), false), (standalone(), true), (replica_set().await, false)]
    {
        let plant = Plant::on(server).await;
        let create = doc! { "create": "out", "timeseries": { "timeField": "at" } };
        plant.database.run_command(create).await.unwrap();
        plant.delivery(json!({})).await;
        let proxy = Proxy::before(&plant, json!({ "timeout_ms": 1500 })).await;
        let _serving = plant.serve();
        let faults: [fn() -> Action; 3] =
            [|| Action::LoseReply, || Action::Cut, || Action::Outlive(Duration::from_millis(700))];
        for (round, fault) in (0..).zip(faults) {
            proxy.next(&["insert"], 1, fault);
            let reading = |n: i64| {
                let id = own_ids.then(|| ("_id".to_owned(), n.into()));
                let fields = doc! { "n": n, "at": at(n % 4) }.into_iter().chain(id);
                bson::Bson::from(Document::from_iter(fields)).into_relaxed_extjson()
            };
            plant.post((round * 10..round * 10 + 10).map(reading)).await;
            eventually("they are written", async || saw(plant.count_in(Pending).await) == 0).await;
        }
        eventually("the request has come", async || saw(proxy.outlived()) == 1).await;
        assert_eq!((plant.count("out", doc! {}).await, plant.count_in(Delivered).await), (30, 30));
    }
}

#[tokio::test]
async fn a_commit_to_a_shared_store_that_gets_no_answer_in_time_is_asked_for_again() {
    let proxy = Proxy::listen(replica_set().await.port, false);
    let store = proxy.uri().replace("/?", &format!("/{}?", unique("store")));
    let plant = Plant::with_store(standalone(), Some(store)).await;
    plant.delivery(json!({})).await;
    proxy.next(&["commitTransaction"], 1, || Action::DelayReply(Duration::from_secs(22)));
    let sent = plant.runtime.send("app/d", Payloads::Json("{}"), None).await;
    assert_eq!((sent.map(|ids| ids.len()), plant.count_in(Pending).await), (Ok(1), 1));
}
