//! A queue always moves, and a message is dead only if it is known to be at fault.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bson::{Document, doc};
use eclusa::{MessageState, Problem};
use eclusa_tests::Cluster;
use mongodb::IndexModel;
use mongodb::options::IndexOptions;
use serde_json::json;

use crate::fixture::{Plant, alone, cluster, eventually, expect, on_both_stores, saw, verdicts};
use crate::proxy::{Action, Proxy};

on_both_stores!(an_unknown_code_holds_its_message_until_the_operator_fails_it);

impl Plant {
    /// The pending and the dead messages, and why they are held up.
    async fn backlog(&self) -> (u64, u64, Option<Problem>) {
        let backlog = self.runtime.status("app").await.unwrap().deliveries.remove(0).backlog;
        (backlog.pending, backlog.dead, backlog.problem)
    }
}

/// Has each statement take this long, and counts those of each command.
fn slow_down(proxy: &Proxy, each: Duration) -> Arc<Mutex<Vec<usize>>> {
    let sizes = Arc::new(Mutex::new(Vec::new()));
    let seen = sizes.clone();
    proxy.rule(move |_, command| {
        match command.get_array("ops").or(command.get_array("documents")) {
            Ok(statements) => {
                seen.lock().unwrap().push(statements.len());
                Action::Delay(each * statements.len() as u32)
            }
            Err(_) => Action::Pass,
        }
    });
    sizes
}

#[tokio::test]
async fn a_batch_that_would_pass_the_timeout_goes_in_parts_that_do_not() {
    let plant = Plant::new().await;
    let proxy = Proxy::before(&plant, json!({ "timeout_ms": 2000 })).await;
    plant.delivery(json!({ "mode": "upsert", "keys": "_id" })).await;
    let sizes = slow_down(&proxy, Duration::from_millis(12));
    plant.post((0..900).map(|n| json!({ "_id": n }))).await;
    plant.runtime.flush("app/d").await.unwrap();
    assert_eq!((plant.backlog().await, plant.count("out", doc! {}).await), ((0, 0, None), 900));
    let largest = sizes.lock().unwrap().iter().copied().max();
    assert!(largest.is_some_and(|size| size <= 2000 / 12), "{sizes:?}");

    // An insert starts large, so it finds its size by a timeout.
    plant.delivery(json!({ "collection": "log" })).await;
    slow_down(&proxy, Duration::from_millis(3));
    assert_eq!(verdicts(&plant.deliver("{}".repeat(900)).await).concat(), "");
    assert_eq!(plant.count("log", doc! {}).await, 900);
}

async fn an_unknown_code_holds_its_message_until_the_operator_fails_it(plant: Plant) {
    let proxy = Proxy::before(&plant, json!({})).await;
    plant.delivery(json!({})).await;
    proxy.rule(|_, command| {
        let Ok(documents) = command.get_array_mut("documents") else { return Action::Pass };
        let is_odd = |document: &bson::Bson| document.as_document().unwrap().contains_key("odd");
        let Some(index) = documents.iter().position(is_odd) else { return Action::Pass };
        documents[index] = doc! { "_id": "instead" }.into();
        Action::Amend(
            doc! { "writeErrors": [{ "index": index as i32, "code": 987_654, "errmsg": "new" }] },
        )
    });
    let ids = plant.post([json!({ "n": 0 }), json!({ "odd": 1 }), json!({ "n": 2 })]).await;
    let id = ids[1].to_string();
    plant.runtime.flush("app/d").await.unwrap_err();
    let (pending, dead, problem) = plant.backlog().await;
    assert_eq!((pending, dead), (2, 0));
    expect(&problem.unwrap(), "message_held", &["987654", &format!("eclusa message fail {id}")]);
    assert!(plant.eclusa.line("status").ok().contains(&id));

    assert_eq!(plant.eclusa.run(&["message", "fail", &id]).ok(), "1 failed\n");
    assert_eq!(plant.backlog().await, (1, 1, None));
    plant.runtime.flush("app/d").await.unwrap();
    let record = plant.runtime.message(ids[1]).await.unwrap();
    assert_eq!(record.state, MessageState::Dead);
    expect(&record.problem.unwrap(), "message_failed", &["987654"]);
    assert_eq!(plant.count("out", doc! { "n": { "$exists": true } }).await, 2);
    expect(&plant.runtime.fail(ids[0]).await.unwrap_err(), "message_not_pending", &[]);

    proxy.heal();
    plant.runtime.retry(ids[1]).await.unwrap();
    plant.runtime.flush("app/d").await.unwrap();
    assert_eq!(
        (plant.backlog().await, plant.count("out", doc! { "odd": 1 }).await),
        ((0, 0, None), 1)
    );
}

#[tokio::test]
async fn a_message_is_failed_over_http_and_counted() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let id = plant.post([json!({})]).await[0];
    plant.delivery(json!({ "enabled": false })).await;
    let service = plant.eclusa.serve(&[]);
    let fail = || service.client().post(&format!("/v1/messages/{id}/fail"), json!({}));
    assert_eq!(fail().expect(200)["problem"]["code"], "message_failed");
    assert_eq!(fail().expect(409)["code"], "message_not_pending");
    let metrics = service.client().get("/metrics").expect(200);
    assert!(metrics.as_str().unwrap().contains(r#"name="d",state="dead"} 1"#));
}

#[tokio::test]
async fn what_a_real_server_holds_against_a_document_kills_only_that_one() {
    let plant = Plant::new().await;
    for keys in [
        doc! { "a": 1, "b": 1 },
        doc! { "place": "2dsphere" },
        doc! { "flat": "2d" },
        doc! { "h": "hashed" },
        doc! { "t": "text" },
    ] {
        plant
            .collection("out")
            .create_index(IndexModel::builder().keys(keys).build())
            .await
            .unwrap();
    }
    let faulty = [
        r#""a": [1], "b": [2]"#,
        r#""place": {"type": "Point", "coordinates": [500, 500]}"#,
        r#""flat": [500, 500]"#,
        r#""flat": ["x", "y"]"#,
        r#""flat": [1]"#,
        r#""flat": {"x": 1, "y": "z"}"#,
        r#""h": [1]"#,
        r#""t": "x", "language": "klingon""#,
        r#""t": "x", "language": 1"#,
        r#""_id": [1]"#,
        r#""_id": {"$regularExpression": {"pattern": "a", "options": ""}}"#,
    ];
    for keys in [json!({}), json!({ "mode": "upsert", "keys": "k" })] {
        plant.delivery(keys).await;
        for fields in faulty {
            let (delivered, receipts) =
                plant.try_deliver(format!(r#"{{"k": 1, {fields}}} {{"k": 2}}"#)).await;
            assert_eq!(delivered.stopped, None, "{fields}");
            assert_eq!([0, 1].map(|at| receipts[at].rejected.len()), [1, 0], "{fields}");
        }
    }
}

#[tokio::test]
async fn a_shard_that_is_down_kills_no_message() {
    let _alone = alone().await;
    let mut cluster = Cluster::start().await;
    let plant = Plant::on(&cluster.router).await;
    plant.shard("out", &cluster).await;
    plant.connect(json!({ "timeout_ms": 30_000, "retry_writes": false })).await.unwrap();
    plant.delivery(json!({})).await;
    plant.deliver(r#"{"site": "b"}"#).await;
    cluster.shards[1].kill();
    plant.post((0..10).map(|n| json!({ "site": if n % 2 == 0 { "a" } else { "b" } }))).await;
    let _serving = plant.serve();
    eventually("it stalled", async || saw(plant.backlog().await.2).is_some()).await;
    let (pending, dead, problem) = plant.backlog().await;
    assert_eq!((pending, dead), (9, 0), "{problem:?}");

    cluster.shards[1].revive();
    eventually("it went on", async || saw(plant.backlog().await) == (0, 0, None)).await;
    assert_eq!(plant.count("out", doc! {}).await, 11);
}

#[tokio::test]
async fn an_upsert_moves_its_document_to_another_shard_where_the_server_allows() {
    let plant = Plant::on(&cluster().await.router).await;
    plant.shard("out", cluster().await).await;
    let stored = (0..3).map(|n| doc! { "_id": n, "site": "a", "v": 0 });
    plant.collection("out").insert_many(stored).await.unwrap();
    let input = |site: &str, v: i32| {
        let moved = json!({ "_id": 1, "site": site, "v": v });
        format!("{} {moved} {}", json!({ "_id": 0, "v": v }), json!({ "_id": 2, "v": v }))
    };
    let expected = |site: &str, v: i32, of_others: i32| -> [Document; 3] {
        [(0, "a", of_others), (1, site, v), (2, "a", of_others)]
            .map(|(id, site, v)| doc! { "_id": id, "site": site, "v": v })
    };
    for (v, site, newer_field) in [(1, "b", None), (2, "a", Some("v"))] {
        plant
            .delivery(json!({ "mode": "upsert", "keys": "_id", "newer_field": newer_field }))
            .await;
        let receipts = plant.deliver(input(site, v)).await;
        assert_eq!(
            (verdicts(&receipts).concat(), receipts[1].modified),
            (String::new(), 1),
            "{receipts:?}"
        );
        assert_eq!(plant.stored("out").await, expected(site, v, v));
    }

    plant.connect(json!({ "retry_writes": false })).await.unwrap();
    let receipts = plant.deliver(input("b", 3)).await;
    assert_eq!(verdicts(&receipts), ["", "write_refused", ""]);
    expect(&receipts[1].rejected[0].problem, "write_refused", &["shard key", "retry_writes"]);
    assert_eq!(plant.stored("out").await, expected("a", 2, 3));
}

#[tokio::test]
async fn a_duplicate_is_advised_by_its_index_and_its_mode() {
    let plant = Plant::new().await;
    let unique = IndexOptions::builder().unique(true).build();
    let index = IndexModel::builder().keys(doc! { "sku": 1 }).options(unique).build();
    plant.collection("out").create_index(index).await.unwrap();
    plant.delivery(json!({})).await;
    plant.deliver(r#"{"_id": 1, "sku": " index: _id_ "}"#).await;
    expect(&plant.rejection(r#"{"_id": 1}"#).await, "duplicate_key", &["leave _id out"]);
    let on_sku = plant.rejection(r#"{"sku": " index: _id_ "}"#).await;
    expect(&on_sku, "duplicate_key", &["sku_1", "Correct that value"]);
    plant.delivery(json!({ "mode": "upsert", "keys": "k" })).await;
    let updated = plant.rejection(r#"{"k": 1, "sku": " index: _id_ "}"#).await;
    expect(&updated, "duplicate_key", &["not the document that the delivery's keys name"]);
}
