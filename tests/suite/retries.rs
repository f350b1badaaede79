//! Writes that meet a lost reply, a timeout, throttling or a failover.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bson::{Document, doc};
use serde_json::json;

use crate::fixture::{AUTHORITY, Plant, codes, expect, replica_set, verdicts};
use crate::proxy::{Action, Proxy, error};

const UPDATES: &[&str] = &["update", "bulkWrite"];

async fn behind_proxy(
    delivery: serde_json::Value,
    connection: serde_json::Value,
) -> (Plant, Proxy) {
    let plant = Plant::new().await;
    plant.delivery(delivery).await;
    let proxy = Proxy::before(&plant, connection).await;
    (plant, proxy)
}

#[tokio::test]
async fn an_insert_whose_reply_is_lost_is_stored_once() {
    let (plant, proxy) =
        behind_proxy(json!({ "mode": "insert-many", "timestamp_field": "seen" }), json!({})).await;
    plant.collection("out").insert_one(doc! { "_id": 9, "v": "other" }).await.unwrap();
    proxy.next(&["insert"], 1, || Action::LoseReply);
    let receipts = plant
        .deliver(r#"[{"v": 1}, {"v": 1}] [{"v": 2, "_id": 1}] [{"v": 2, "_id": 1}] [{"_id": 9}]"#)
        .await;
    assert_eq!(verdicts(&receipts), ["", "", "duplicate_key", "duplicate_key"]);
    assert_eq!((receipts[0].inserted, plant.stored("out").await.len()), (2, 4));
}

#[tokio::test]
async fn an_upsert_that_is_refused_only_as_it_is_repeated_says_that_it_may_be_written() {
    let keys = json!({ "mode": "upsert", "keys": "k" });
    let (plant, proxy) = behind_proxy(keys, json!({})).await;
    plant.validate(doc! { "$nor": [{ "a": 1, "b": 2 }] }).await;
    proxy.next(UPDATES, 1, || Action::LoseReply);
    let receipts = plant.deliver(r#"{"k": 1, "a": 1, "c": 7} {"k": 1, "a": null, "b": 2}"#).await;
    expect(&receipts[0].rejected[0].problem, "write_refused", &["may have written it"]);
    assert_eq!(plant.count("out", doc! { "a": null, "c": 7 }).await, 1);
}

#[tokio::test]
async fn an_equal_document_is_a_duplicate_when_nothing_was_in_doubt() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    // The server's message echoes the key, which must not be taken for the server's own words.
    let payload = r#"{"_id": "Retryable writes are not supported"}"#;
    plant.deliver(payload).await;
    expect(&plant.rejection(payload).await, "duplicate_key", &[]);
}

#[tokio::test]
async fn throttling_waits_and_resends_only_its_part() {
    let (plant, proxy) = behind_proxy(json!({}), json!({})).await;
    let sent = Arc::new(Mutex::new(Vec::new()));
    let log = sent.clone();
    proxy.rule(move |name, command| {
        let Some(documents) = command.get_array_mut("documents").ok().filter(|_| name == "insert")
        else {
            return Action::Pass;
        };
        log.lock().unwrap().push((documents.len(), std::time::Instant::now()));
        let refusal = |index| {
            doc! {
                "index": index as i32,
                "code": 16500,
                "errmsg": "Error=16500, RetryAfterMs=150, Details='TooManyRequests'",
            }
        };
        let errors: Vec<_> = (2..documents.len()).map(refusal).collect();
        documents.truncate(2);
        if errors.is_empty() { Action::Pass } else { Action::Amend(doc! { "writeErrors": errors }) }
    });
    let receipts =
        plant.deliver((0..5).map(|n| format!("{{\"_id\": {n}}}\n")).collect::<String>()).await;
    assert_eq!((verdicts(&receipts), plant.stored("out").await.len()), (vec![String::new(); 5], 5));
    let sent = sent.lock().unwrap();
    assert_eq!(sent.iter().map(|(count, _)| *count).collect::<Vec<_>>(), [5, 3, 1]);
    assert!(sent[1].1 - sent[0].1 >= Duration::from_millis(150));
}

#[tokio::test]
async fn a_throttled_upsert_keeps_its_place() {
    let (plant, proxy) = behind_proxy(json!({ "mode": "upsert", "keys": "_id" }), json!({})).await;
    proxy.next(UPDATES, 3, || error(16500, "RetryAfterMs=5"));
    assert_eq!(
        verdicts(&plant.deliver(r#"{"_id": 1, "v": 1} {"_id": 1, "v": 2}"#).await),
        ["", ""]
    );
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1, "v": 2 }]);
}

#[tokio::test]
async fn a_missing_shard_key_is_permanent() {
    let (plant, proxy) = behind_proxy(json!({}), json!({})).await;
    let reply = || {
        Action::Answer(doc! {
            "ok": 1,
            "n": 0,
            "writeErrors": [{
                "index": 0,
                "code": 61,
                "errmsg": "document does not contain shard key",
            }],
        })
    };
    proxy.next(&["insert"], 1, reply);
    expect(&plant.rejection("{}").await, "write_refused", &["shard key"]);
    assert!(plant.written().await.is_empty());
}

#[tokio::test]
async fn a_write_that_timed_out_cannot_land_over_a_newer_one() {
    let (plant, proxy) =
        behind_proxy(json!({ "mode": "upsert", "keys": "_id" }), json!({ "timeout_ms": 1500 }))
            .await;
    plant.deliver(r#"{"_id": 1, "v": 0}"#).await;
    let started = std::time::Instant::now();
    proxy.next(UPDATES, 1, || Action::Delay(Duration::from_secs(2)));
    plant.deliver(r#"{"_id": 1, "v": 1}"#).await;
    plant.deliver(r#"{"_id": 1, "v": 2}"#).await;
    tokio::time::sleep(Duration::from_millis(2300).saturating_sub(started.elapsed())).await;
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1, "v": 2 }]);
}

#[tokio::test]
async fn a_server_that_stops_taking_writes_has_the_lines_named() {
    let (plant, proxy) = behind_proxy(json!({}), json!({})).await;
    proxy.next(&["insert"], usize::MAX, || Action::Cut);
    let (delivered, _) = plant.try_deliver("{}\n\n{}\n{}\n").await;
    let stopped = delivered.stopped.unwrap();
    assert_eq!(
        (codes(stopped.all()), delivered.totals.failed),
        (vec!["server_unreachable".into(), "delivery_stopped".into()], 3)
    );
    expect(stopped.all().last().unwrap(), "delivery_stopped", &["lines 1-4"]);
}

#[tokio::test]
async fn fail_points_on_a_replica_set_lose_and_repeat_nothing() {
    let server = replica_set().await;
    let faults = [
        doc! { "closeConnection": true },
        doc! { "errorCode": 10107 },
        doc! { "errorCode": 189 },
        doc! { "writeConcernError": { "code": 64, "errmsg": "waiting for replication timed out" } },
    ];
    for (fault, retry_writes, mode) in faults.iter().flat_map(|fault| {
        [(fault, true, "insert"), (fault, false, "insert"), (fault, false, "upsert")]
    }) {
        let plant = Plant::on(server).await;
        plant
            .connect(json!({
                "uri": format!("{}/?appName=failing", plant.uri),
                "retry_writes": retry_writes,
            }))
            .await
            .unwrap();
        plant.delivery(json!({ "mode": mode, "keys": (mode == "upsert").then_some("n") })).await;
        let mut data =
            doc! { "failCommands": ["insert", "update", "bulkWrite"], "appName": "failing" };
        data.extend(fault.clone());
        server
            .administer(
                doc! { "configureFailPoint": "failCommand", "mode": { "times": 2 }, "data": data },
            )
            .await
            .unwrap();
        assert_eq!(
            verdicts(&plant.deliver(r#"{"n": 0} {"n": 1, "_id": 1}"#).await),
            ["", ""],
            "{fault}"
        );
        assert_eq!(plant.written().await.len(), 2, "{fault}");
    }
}

#[tokio::test]
async fn retryable_writes_are_on_the_wire_only_where_the_service_has_them() {
    let server = replica_set().await;
    for (service, expected) in [("self-hosted", true), ("cosmos-db", false), ("documentdb", false)]
    {
        let plant = Plant::on(server).await;
        let uri = format!("mongodb://localhost:{}/?retryWrites=true", server.port);
        plant
            .connect(json!({ "service": service, "uri": uri, "ca_certificate": AUTHORITY.pem() }))
            .await
            .unwrap();
        plant.delivery(json!({})).await;
        plant.database.run_command(doc! { "profile": 2 }).await.unwrap();
        plant.deliver("{}").await;
        let seen: Document = plant
            .collection("system.profile")
            .find_one(doc! { "op": "insert" })
            .await
            .unwrap()
            .unwrap();
        assert_eq!(
            seen.get_document("command").unwrap().contains_key("txnNumber"),
            expected,
            "{service}: {seen}"
        );

        // These services have no bulkWrite, so this also runs the single commands on every server.
        plant.delivery(json!({ "mode": "upsert", "keys": "_id" })).await;
        let receipts = plant
            .deliver(
                (0..200)
                    .map(|n| {
                        format!(
                            "{{\"_id\": {}{}, \"n\": {n}}}\n",
                            n % 5,
                            if n % 3 == 0 { ".0" } else { "" }
                        )
                    })
                    .collect::<String>(),
            )
            .await;
        assert_eq!(
            (
                receipts.iter().map(|r| r.upserted).sum::<u64>(),
                plant.count("out", doc! { "n": { "$gte": 195 } }).await
            ),
            (5, 5)
        );
    }
}

#[tokio::test]
async fn a_server_without_retryable_writes_points_at_the_service() {
    let (plant, proxy) = behind_proxy(json!({}), json!({})).await;
    proxy.next(&["insert"], 1, || error(301, "Retryable writes are not supported"));
    expect(
        &plant.try_deliver("{}").await.0.stopped.unwrap(),
        "retryable_writes_unsupported",
        &["documentdb"],
    );
}
