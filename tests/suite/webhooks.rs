//! What a webhook sends, and what it makes of each answer.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use eclusa::{MessageId, MessageState, Payloads, Problem};
use eclusa_tests::{Arrival, Receiver, probe};
use futures_util::stream;
use serde_json::{Value, json};

use crate::fixture::{
    Plant, codes, eventually, expect, numbers, of_job, on_both_stores, readings, saw,
};

on_both_stores!(a_failure_leaves_the_message_pending_under_its_id, a_replay_has_ids_of_its_own);

/// Puts `{"n": …}` in the outbox for each number.
async fn send(plant: &Plant, numbers: impl IntoIterator<Item = i64>) -> Vec<MessageId> {
    let lines: String = numbers.into_iter().map(|n| format!("{}\n", json!({ "n": n }))).collect();
    plant.runtime.send("app/w", Payloads::JsonLines(&lines), None).await.unwrap()
}

async fn stall(plant: &Plant) -> Problem {
    plant.runtime.flush("app/w").await.unwrap_err()
}

pub(crate) fn taken(receiver: &Receiver) -> Vec<i64> {
    numbers(&Vec::from_iter(receiver.taken().into_iter().map(|(_, payload)| payload)))
}

/// Has it refuse each request with a negative number in it.
fn refuse_negatives(receiver: &Receiver, status: u16) {
    receiver.answer(move |arrival: Arrival| async move {
        let status = if arrival.body.contains(":-") { status } else { 200 };
        (StatusCode::from_u16(status).unwrap(), "no such customer")
    });
}

#[tokio::test]
async fn a_collectors_messages_arrive_signed_and_in_order_and_are_counted() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({ "headers": { "X-Site": 7 } })).await;
    plant.insert(readings(0..3)).await;
    plant.collector(json!({ "deliver_to": "w", "sort": { "n": 1 } })).await;
    assert_eq!(
        plant.eclusa.line("collect app/c").ok(),
        "3 messages, 0 failed: 3 sent, 0 rejected\n"
    );

    let arrivals = receiver.arrivals();
    assert_eq!(taken(&receiver), [0, 1, 2]);
    assert_eq!(arrivals[0].headers["x-site"], "7");
    let record = plant.runtime.message(arrivals[1].id.parse().unwrap()).await.unwrap();
    assert_eq!(record.message.payload.get(), arrivals[1].body);
    assert_eq!((record.state, record.receipt.unwrap().sent), (MessageState::Delivered, 1));

    let status = plant.runtime.status("app").await.unwrap();
    assert_eq!((status.webhooks[0].health.state, status.deliveries.len()), ("working", 0));
    assert!(plant.eclusa.line("status").ok().contains("webhook w: 0 pending, 0 dead; 3 payloads"));
    plant.eclusa.feed(&["deliver", "app/w"], r#"{"n": 3}"#).ok();
    assert_eq!(taken(&receiver), [0, 1, 2, 3]);
    expect(
        &plant.runtime.verify("app/c").run().await.unwrap_err(),
        "verify_unsupported",
        &["webhooks"],
    );
}

async fn a_failure_leaves_the_message_pending_under_its_id(plant: Plant) {
    let receiver = plant.webhook(json!({})).await;
    let elsewhere = Receiver::start();
    let ids = send(&plant, 0..2).await;
    for status in [301, 307, 401, 403, 404, 408, 429, 500, 503] {
        let location = [("location", format!("{}?token=t0ken", elsewhere.url))];
        let answer = (StatusCode::from_u16(status).unwrap(), location, "not now");
        receiver.answer(move |_| std::future::ready(answer.clone()));
        let problem = stall(&plant).await;
        expect(
            &problem,
            "webhook_failed",
            &[if status < 400 { elsewhere.origin() } else { "not now" }],
        );
        assert!(problem.details()["status"] == status && !problem.to_string().contains("t0ken"));
    }
    let status = plant.runtime.status("app").await.unwrap().webhooks.remove(0);
    assert_eq!((status.backlog.pending, status.backlog.dead, status.health.state), (2, 0, "wrong"));

    receiver.answer(async |_| StatusCode::ACCEPTED);
    plant.runtime.flush("app/w").await.unwrap();
    let sent =
        Vec::<MessageId>::from_iter(receiver.arrivals().iter().map(|own| own.id.parse().unwrap()));
    assert_eq!(sent, [&[ids[0]; 10][..], &ids[1..]].concat());
    assert!(elsewhere.arrivals().is_empty());
}

#[tokio::test]
async fn a_reply_is_bounded_in_time_and_size_and_retry_after_is_obeyed() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({ "timeout_ms": 300 })).await;
    send(&plant, [0]).await;
    receiver.answer(|_| std::future::pending::<()>());
    expect(&stall(&plant).await, "webhook_unreachable", &["300 ms"]);

    let keys = json!({ "url": receiver.url });
    plant.try_webhook(keys.clone()).await.unwrap();
    let endless = || Body::from_stream(stream::repeat(Ok::<_, String>("x".repeat(1000))));
    receiver.answer(move |_| async move {
        (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "3600")], endless())
    });
    let problem = stall(&plant).await;
    assert!(problem.to_string().len() < 1000, "{problem}");
    let before = receiver.arrivals().len();
    assert_eq!(plant.eclusa.feed(&["deliver", "app/w"], "1").code, Some(1));
    assert_eq!((stall(&plant).await, receiver.arrivals().len()), (problem, before));

    // A change to the configuration ends the wait. A body that never ends takes no success back.
    receiver.answer(async |_| Body::from_stream(stream::pending::<Result<String, String>>()));
    plant.try_webhook(keys).await.unwrap();
    plant.runtime.flush("app/w").await.unwrap();
    assert_eq!(taken(&receiver), [0]);

    drop(receiver);
    send(&plant, [1]).await;
    eventually("it is gone", async || {
        plant
            .runtime
            .flush("app/w")
            .await
            .is_err_and(|own| saw(own.code()) == "webhook_unreachable")
    })
    .await;
}

#[tokio::test]
async fn a_refusal_kills_only_its_own_message_also_in_a_batch() {
    for keys in [json!({}), json!({ "batch": 4 }), json!({ "concurrency": 3 })] {
        let plant = Plant::new().await;
        let receiver = plant.webhook(keys.clone()).await;
        refuse_negatives(&receiver, 400);
        let ids = send(&plant, [-1, 1, 2, -2, -3, 3, 4]).await;
        plant.runtime.flush("app/w").await.unwrap();
        let mut numbers = taken(&receiver);
        numbers.sort_by_key(|n| keys.get("concurrency").map(|_| *n));
        assert_eq!((numbers, plant.count_in(MessageState::Dead).await), (vec![1, 2, 3, 4], 3));

        let receipt = plant.runtime.message(ids[3]).await.unwrap().receipt.unwrap();
        let problem = &receipt.rejected[0].problem;
        expect(problem, "webhook_refused", &["400", "no such customer"]);
        assert_eq!(problem.details()["status"], 400);

        receiver.answer(async |_| ());
        plant.runtime.retry(ids[3]).await.unwrap();
        plant.runtime.flush("app/w").await.unwrap();
        assert_eq!(receiver.taken()[4], (ids[3].to_string(), json!({ "n": -2 })));
    }
}

#[tokio::test]
async fn the_last_message_dies_alone_only_of_a_status_that_blames_its_content() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({})).await;
    refuse_negatives(&receiver, 400);
    let ids = send(&plant, [1, -1]).await;
    expect(&stall(&plant).await, "message_held", &[&ids[1].to_string(), "400", "message fail"]);
    send(&plant, [2]).await;
    plant.runtime.flush("app/w").await.unwrap();
    assert_eq!(plant.count_in(MessageState::Dead).await, 1);

    refuse_negatives(&receiver, 422);
    send(&plant, [-2]).await;
    plant.runtime.flush("app/w").await.unwrap();
    send(&plant, [-3]).await;
    expect(&stall(&plant).await, "message_held", &["422"]);
    assert_eq!((taken(&receiver), plant.count_in(MessageState::Dead).await), (vec![1, 2], 2));
}

#[tokio::test]
async fn a_replay_that_is_refused_is_judged_by_the_new_messages_behind_it() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({})).await;
    send(&plant, [-1]).await;
    plant.runtime.flush("app/w").await.unwrap();
    refuse_negatives(&receiver, 400);
    plant.runtime.replay("app/w").enqueue().await.unwrap();
    send(&plant, [1]).await;
    plant.runtime.flush("app/w").await.unwrap();
    assert_eq!((taken(&receiver), plant.count_in(MessageState::Dead).await), (vec![-1, 1], 1));
}

#[tokio::test]
async fn a_message_that_traps_its_transformer_does_not_shield_a_refused_one() {
    let plant = Plant::new().await;
    plant.runtime.add_plugin(probe("1.0.0")).await.unwrap();
    let receiver = plant.webhook(json!({ "transformer": "probe" })).await;
    refuse_negatives(&receiver, 400);
    let lines = Payloads::JsonLines("[{\"n\":-1}]\n[\"poison\"]\n[{\"n\":1}]");
    let ids = plant.runtime.send("app/w", lines, None).await.unwrap();
    expect(&stall(&plant).await, "message_held", &[&ids[0].to_string()]);
    assert_eq!((taken(&receiver), plant.count_in(MessageState::Dead).await), (vec![], 1));
    plant.runtime.flush("app/w").await.unwrap();
    assert_eq!((taken(&receiver), plant.count_in(MessageState::Dead).await), (vec![1], 2));
}

#[tokio::test]
async fn delivered_messages_that_leave_the_outbox_during_their_run_have_not_failed() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({})).await;
    let runtime = plant.runtime.clone();
    receiver.answer(move |arrival: Arrival| {
        let runtime = runtime.clone();
        async move {
            if arrival.messages()[0].1["n"] == 1000 {
                runtime
                    .discarding()
                    .matching(of_job("app/w", MessageState::Delivered))
                    .await
                    .unwrap();
            }
        }
    });
    plant.insert(readings(0..1001)).await;
    plant.collector(json!({ "deliver_to": "w", "sort": { "n": 1 }, "limit": 2000 })).await;
    let (run, _) = plant.run(json!({})).await.unwrap();
    let totals = run.delivered.unwrap();
    assert_eq!((totals.messages, totals.failed), (1001, 0));
    assert_eq!(codes(&run.warnings), ["receipts_gone"]);
}

#[tokio::test]
async fn a_wrong_secret_stalls_the_queue_and_kills_none_of_it() {
    for batch in [Value::Null, json!(50)] {
        let plant = Plant::new().await;
        let receiver = plant.webhook(json!({ "batch": batch })).await;
        let set = async |secret| {
            let keys = json!({ "url": receiver.url, "secret": secret, "batch": batch });
            plant.try_webhook(keys).await.unwrap()
        };
        send(&plant, [0]).await;
        plant.runtime.flush("app/w").await.unwrap();
        set("b3RoZXI=").await;
        send(&plant, 1..200).await;
        for _ in 0..3 {
            expect(&stall(&plant).await, "webhook_refused", &["every message", "bad signature"]);
        }
        set(Receiver::SECRET).await;
        plant.runtime.flush("app/w").await.unwrap();
        assert_eq!(taken(&receiver), Vec::from_iter(0..200));
    }
}

#[tokio::test]
async fn a_batch_keeps_its_id_and_its_content_while_more_messages_come() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({ "batch": 3 })).await;
    let mut ids = [send(&plant, 0..2).await, send(&plant, 2..5).await].concat();
    receiver.answer(async |arrival: Arrival| match arrival.body.contains(":4}") {
        true => StatusCode::BAD_GATEWAY,
        false => StatusCode::OK,
    });
    stall(&plant).await;
    ids.extend(send(&plant, [5]).await);
    receiver.answer(async |_| ());
    plant.runtime.flush("app/w").await.unwrap();

    let arrivals = receiver.arrivals();
    assert_eq!(Vec::from_iter(arrivals.iter().map(|own| own.messages().len())), [3, 2, 2, 1]);
    assert_eq!((&arrivals[1].id, &arrivals[1].body), (&arrivals[2].id, &arrivals[2].body));
    assert!(
        receiver.taken().iter().map(|(id, _)| id.parse::<MessageId>().unwrap()).eq(ids.clone())
    );
    assert_ne!(arrivals[3].id, ids[5].to_string());
}

#[tokio::test]
async fn concurrent_requests_overlap_and_one_that_fails_repeats_no_other() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({ "concurrency": 4 })).await;
    let all_four = Arc::new(tokio::sync::Barrier::new(4));
    receiver.answer(move |arrival: Arrival| {
        let all_four = all_four.clone();
        async move {
            all_four.wait().await;
            if arrival.body.contains(":0}") { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
        }
    });
    send(&plant, 0..4).await;
    expect(&stall(&plant).await, "webhook_failed", &["502"]);
    receiver.answer(async |_| ());
    plant.runtime.flush("app/w").await.unwrap();
    assert_eq!((receiver.arrivals().len(), taken(&receiver).pop()), (5, Some(0)));
}

#[tokio::test]
async fn each_payload_of_a_transformer_has_one_id_through_retries_and_versions() {
    let plant = Plant::new().await;
    plant.runtime.add_plugin(probe("1.0.0")).await.unwrap();
    let transformer = json!({ "plugin": "probe", "settings": { "stamps_in": "1.1.0" } });
    let receiver = plant.webhook(json!({ "transformer": transformer })).await;
    refuse_negatives(&receiver, 422);
    let lines = Payloads::JsonLines("[{\"n\":1},{\"n\":-1},{\"n\":1}]\n7\n[]");
    let ids = plant.runtime.send("app/w", lines, None).await.unwrap();
    plant.runtime.flush("app/w").await.unwrap();
    let receipts = plant.runtime.receipts("app/w", &ids, Duration::ZERO).await.unwrap();
    let shown =
        receipts.iter().flatten().map(|own| (own.sent, own.rejected.first().map(|own| own.index)));
    assert_eq!(Vec::from_iter(shown), [(2, Some(1)), (0, Some(0)), (0, None)]);

    receiver.answer(async |_| ());
    plant.runtime.retry(ids[0]).await.unwrap();
    plant.runtime.flush("app/w").await.unwrap();
    let sent = Vec::from_iter(receiver.arrivals().into_iter().map(|own| (own.id, own.body)));
    // The refused payload had a second try.
    assert_eq!((&sent[..3], &sent[1]), (&sent[4..], &sent[3]));
    assert_eq!(HashSet::<_>::from_iter(sent.iter().map(|(id, _)| id)).len(), 3);

    plant.runtime.add_plugin(probe("1.1.0")).await.unwrap();
    let trial = plant.eclusa.line("plugin try app probe@1.1.0 --json").json();
    assert_eq!((&trial["compared"], &trial["different"]), (&json!(3), &json!(1)));
    let keys = json!({ "url": receiver.url, "transformer": "probe" });
    let preview = plant.runtime.preview_webhook("app/w", keys, "[5]").await.unwrap();
    assert_eq!((preview.output[0].get(), receiver.arrivals().len()), (r#"{"post":5}"#, 7));
}

async fn a_replay_has_ids_of_its_own(plant: Plant) {
    let receiver = plant.webhook(json!({})).await;
    send(&plant, 0..2).await;
    plant.runtime.flush("app/w").await.unwrap();
    for _ in 0..2 {
        assert_eq!(plant.runtime.replay("app/w").enqueue().await.unwrap().replayed, 2);
        receiver.answer(async |_| StatusCode::BAD_GATEWAY);
        stall(&plant).await;
        receiver.answer(async |_| ());
        plant.runtime.flush("app/w").await.unwrap();
    }
    assert_eq!(taken(&receiver), [0, 1, 0, 1, 0, 1]);
    assert_eq!(HashSet::<_>::from_iter(receiver.arrivals().into_iter().map(|own| own.id)).len(), 6);
}
