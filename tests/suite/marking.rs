//! `host.mark = "delivered"`: a document is marked only once its messages have arrived.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use bson::doc;
use eclusa::{MessageId, MessageState};
use eclusa_tests::Arrival;
use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::fixture::{
    Plant, UNDONE, eventually, expect, merged, on_both_stores, queue, readings, saw,
};

on_both_stores!(
    a_document_waits_for_every_destination,
    a_dead_message_parks_its_document_until_it_is_retried_or_discarded,
    orders_arrive_in_order_and_are_marked_only_then_through_sigkill,
);

/// Returns the codes of the warnings.
async fn collector(plant: &Plant, keys: Value) -> Vec<String> {
    let own = json!({ "filter": UNDONE, "sort": { "n": 1 }, "host": { "mark": "delivered" } });
    plant.collector(queue(merged(own, keys))).await
}

async fn marked(plant: &Plant) -> Vec<i32> {
    let stored = plant.stored("in").await;
    stored
        .iter()
        .filter(|own| own.contains_key("done"))
        .map(|own| own.get_i32("n").unwrap())
        .collect()
}

/// The documents that wait, that are owed, and that are parked.
async fn unmarked(plant: &Plant) -> [u64; 3] {
    let state = plant.runtime.checkpoints("app/c").await.unwrap();
    [state.waiting, state.owed, state.parked]
}

async fn a_document_waits_for_every_destination(plant: Plant) {
    let receiver = plant.webhook(json!({})).await;
    plant.delivery(json!({})).await;
    plant.insert(readings(0..3)).await;
    assert!(collector(&plant, json!({ "deliver_to": "d, w" })).await.is_empty());
    receiver.answer(async |arrival: Arrival| match arrival.messages()[0].1["n"] == 0 {
        true => StatusCode::OK,
        false => StatusCode::BAD_GATEWAY,
    });
    for count in [3, 0] {
        let (run, _) = plant.run(json!({})).await.unwrap();
        assert_eq!((run.count, run.stopped.unwrap().code()), (count, "webhook_failed"));
        assert_eq!((marked(&plant).await, unmarked(&plant).await), (vec![0], [2, 0, 0]));
    }
    assert!(plant.eclusa.line("checkpoint show app/c").ok().contains("2 waiting"));

    receiver.answer(async |_| ());
    assert_eq!(plant.run(json!({})).await.unwrap().0.count, 0);
    assert_eq!((marked(&plant).await, unmarked(&plant).await), (vec![0, 1, 2], [0; 3]));
    assert_eq!((receiver.taken().len(), plant.written().await.len()), (3, 3));
}

async fn a_dead_message_parks_its_document_until_it_is_retried_or_discarded(plant: Plant) {
    plant.insert(readings(0..5)).await;
    collector(&plant, json!({})).await;
    let fetch = async || {
        let messages = plant.runtime.collect("app/c").fetch().await.unwrap().messages;
        Vec::<MessageId>::from_iter(messages.iter().map(|message| message.id))
    };
    let ids = fetch().await;
    plant.runtime.refuse("app/c", &ids[..4], "unknown customer").await.unwrap();
    assert_eq!((fetch().await, unmarked(&plant).await), (vec![], [1, 0, 4]));
    let parked = plant.runtime.checkpoints("app/c").await.unwrap().parked_documents;
    assert_eq!(parked[1].id, 1);
    expect(&parked[1].problem, "post_collect_parked", &[&ids[1].to_string()]);

    // No run is needed for the marks, while something serves.
    let service = plant.eclusa.serve(&[]);
    plant.runtime.retry(ids[0]).await.unwrap();
    assert_eq!(unmarked(&plant).await, [2, 0, 3]);
    plant.runtime.acknowledge("app/c", &ids[..1]).await.unwrap();
    let discard =
        |rest: String| plant.eclusa.line(&format!("message discard {rest}")).ok().to_owned();
    assert_eq!(discard(format!("{} --mark", ids[1])), "1 discarded\n1 document will be marked\n");
    assert!(discard(ids[2].to_string()).ends_with("1 document will be collected again\n"));
    let rest = service.client().post("/v1/messages/discard?mark=true", json!({ "job": "app/c" }));
    assert_eq!(rest.expect(200), json!({ "count": 1, "marked": 1 }));
    eventually("they are marked", async || saw(unmarked(&plant).await) == [1, 0, 0]).await;
    assert_eq!((marked(&plant).await, fetch().await.len()), (vec![0, 1, 3], 1));

    let route = format!("/v1/messages/{}", ids[4]);
    assert_eq!(service.client().send("DELETE", &route, "").expect(200)["collected_again"], 1);
}

#[tokio::test]
async fn a_document_waits_for_all_its_messages_and_no_others() {
    let plant = Plant::new().await;
    plant.insert((0..2).map(|n| doc! { "_id": n, "n": n, "items": [1, 2] })).await;
    let pipeline = format!(r#"[{{"$match": {UNDONE}}}, {{"$unwind": "$items"}}]"#);
    collector(&plant, json!({ "filter": null, "sort": null, "pipeline": pipeline })).await;
    let fetch = async || plant.runtime.collect("app/c").fetch().await.unwrap().messages;
    let ids = Vec::from_iter(fetch().await.iter().map(|message| message.id));
    plant.runtime.acknowledge("app/c", &ids[1..]).await.unwrap();
    assert_eq!((fetch().await.len(), marked(&plant).await), (0, vec![1]));

    // One message can also stand for many documents.
    plant.insert(readings(2..5)).await;
    collector(&plant, json!({ "result": "single" })).await;
    let array = fetch().await.remove(0);
    assert_eq!(unmarked(&plant).await, [4, 0, 0]);
    plant.runtime.acknowledge("app/c", &[array.id]).await.unwrap();
    assert_eq!((fetch().await.len(), marked(&plant).await), (0, vec![1, 2, 3, 4]));

    // What standard output has taken is delivered.
    plant.insert(readings(5..6)).await;
    assert_eq!((plant.collect().await.len(), marked(&plant).await.pop()), (1, Some(5)));
}

#[tokio::test]
async fn a_document_that_is_edited_while_it_waits_comes_again_afterwards() {
    let plant = Plant::new().await;
    plant.insert([doc! { "_id": 0, "n": 0, "v": 1 }]).await;
    let host = json!({ "mark": "delivered", "version_field": "v" });
    assert_eq!(collector(&plant, json!({ "host": host })).await, [""; 0]);
    let fetch = async || plant.runtime.collect("app/c").fetch().await.unwrap().messages;
    let first = fetch().await.remove(0);
    plant.collection("in").update_one(doc! {}, doc! { "$inc": { "v": 1 } }).await.unwrap();
    assert!(fetch().await.is_empty());
    plant.runtime.acknowledge("app/c", &[first.id]).await.unwrap();
    assert!(fetch().await[0].payload.get().contains(r#""v":2"#));
    assert_eq!(marked(&plant).await, [0; 0]);

    let pointless = plant.try_collector(json!({ "host": { "mark": "delivered" } })).await;
    expect(&pointless.unwrap_err(), "config_invalid", &["post_collect"]);
}

#[tokio::test]
async fn a_collector_pauses_while_too_many_documents_wait() {
    let plant = Plant::new().await;
    plant.insert(readings(0..20_002)).await;
    collector(&plant, json!({ "limit": 20_001 })).await;
    let fetch = async || plant.runtime.collect("app/c").fetch().await;
    let first = fetch().await.unwrap().messages.remove(0);
    expect(&fetch().await.unwrap_err(), "post_collect_waiting", &["20001"]);
    plant.runtime.acknowledge("app/c", &[first.id]).await.unwrap();
    assert_eq!(fetch().await.unwrap().count, 1);
}

async fn orders_arrive_in_order_and_are_marked_only_then_through_sigkill(plant: Plant) {
    const EACH: i32 = 25;
    // In a shared store each kill costs the wait for a takeover.
    let few = if plant.eclusa.store.is_some() { 3 } else { 12 };
    let kills = std::env::var("ECLUSA_KILLS").map_or(few, |count| count.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(16);
    let receiver = plant.webhook(json!({ "timeout_ms": 500 })).await;
    collector(&plant, json!({ "deliver_to": "w", "every": "50ms", "limit": 10 })).await;

    // The receiver drops repeats by id, and can fail before it has stored an order or after.
    let stored = Arc::new(Mutex::new(IndexMap::<String, i64>::new()));
    let its_own = stored.clone();
    let its_random = Mutex::new(random.fork());
    receiver.answer(move |arrival: Arrival| {
        let fault = its_random.lock().unwrap().u8(..60);
        if fault > 1 {
            let (id, payload) = arrival.messages().remove(0);
            its_own.lock().unwrap().entry(id).or_insert(payload["n"].as_i64().unwrap());
        }
        async move {
            match fault {
                0 | 2 => return StatusCode::INTERNAL_SERVER_ERROR,
                1 => return StatusCode::UNAUTHORIZED,
                3 => std::future::pending().await,
                _ => tokio::time::sleep(Duration::from_millis(u64::from(fault) / 6)).await,
            }
            StatusCode::OK
        }
    });
    let check = async || {
        let marked = marked(&plant).await;
        let taken =
            HashSet::<_>::from_iter(receiver.taken().iter().map(|(_, own)| own["n"].as_i64()));
        assert!(marked.iter().all(|n| taken.contains(&Some(i64::from(*n)))), "marked too early");
        marked.len()
    };

    for round in 0..kills {
        plant.insert(readings(round * EACH..(round + 1) * EACH)).await;
        let before = receiver.arrivals().len();
        let service = plant.eclusa.serve(&[]);
        eventually("it is at work", async || saw(receiver.arrivals().len()) > before).await;
        tokio::time::sleep(Duration::from_millis(random.u64(..600))).await;
        check().await;
        drop(service);
        check().await;
    }
    let _service = plant.eclusa.serve(&[]);
    eventually("all are marked", async || saw(check().await) == (kills * EACH) as usize).await;
    assert!(stored.lock().unwrap().values().copied().eq(0..i64::from(kills * EACH)));
    assert_eq!(plant.count_in(MessageState::Dead).await, 0);
}
