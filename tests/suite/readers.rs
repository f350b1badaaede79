//! What a reader that pulls can do with a collector's messages.

use std::time::Duration;

use eclusa::{MessageId, MessageState};
use serde_json::{Value, json};

use crate::fixture::{Plant, SINCE, eventually, on_both_stores, readings, saw};

on_both_stores!(each_message_keeps_its_own_visibility_and_count);

const HOUR: Duration = Duration::from_secs(3600);

/// Leaves four messages in one record of the outbox, of which none was handed out.
async fn fill(plant: &Plant) {
    plant.insert(readings(0..4)).await;
    plant.collector(json!({ "filter": SINCE, "every": "1h" })).await;
    let _serving = plant.serve();
    eventually("it ran", async || saw(plant.count_in(MessageState::Pending).await) == 4).await;
}

/// Checks that these attempts come with what is taken.
async fn take(plant: &Plant, most: usize, hide: Duration, attempts: &[u32]) -> Vec<MessageId> {
    let taken = plant.runtime.receive("app/c", most, Duration::ZERO, Some(hide)).await.unwrap();
    assert_eq!(Vec::from_iter(taken.iter().map(|message| message.attempts.unwrap())), attempts);
    taken.iter().map(|message| message.id).collect()
}

async fn each_message_keeps_its_own_visibility_and_count(plant: Plant) {
    fill(&plant).await;
    let held = take(&plant, 2, Duration::MAX, &[1, 1]).await;
    let brief = take(&plant, 1, Duration::ZERO, &[1]).await;
    let again = take(&plant, 9, Duration::from_millis(i64::MAX as u64), &[2, 1]).await;
    assert_eq!(again[0], brief[0]);
    take(&plant, 9, HOUR, &[]).await;

    let give_back = async |ids, after| plant.runtime.give_back("app/c", ids, after).await.unwrap();
    let twice = [held[1], held[1]];
    assert_eq!((give_back(&twice, Duration::ZERO).await, give_back(&again, HOUR).await), (1, 2));
    assert_eq!(take(&plant, 9, HOUR, &[2]).await, [held[1]]);
    assert_eq!(plant.runtime.acknowledge("app/c", &held).await.unwrap(), 2);
    assert_eq!(give_back(&held, Duration::ZERO).await, 0);
    for (id, attempts) in [held, again.clone()].concat().into_iter().zip([1, 2, 2, 1]) {
        assert_eq!(plant.runtime.message(id).await.unwrap().attempts, attempts);
    }
}

#[tokio::test]
async fn a_refused_message_is_dead_with_its_reason_until_it_is_retried() {
    let plant = Plant::new().await;
    fill(&plant).await;
    let service = plant.eclusa.serve(&[]);
    let reader = plant.client(&service, "reader", "--role collect --scope app/c");
    let route = |rest: &str| format!("/v1/applications/app/collectors/c/{rest}");
    let take =
        || reader.get(&route("messages?wait=0&visibility=1h")).expect(200)["messages"].take();
    let taken = take();
    let id = &taken[1]["id"];
    let reason = "no such customer { $x }";

    let refuse = |reason| reader.post(&route("refuse"), json!({ "ids": [id], "reason": reason }));
    assert_eq!(refuse(" ").expect(400)["field"], "reason");
    assert_eq!(
        [1, 0].map(Value::from),
        [reason; 2].map(|own| refuse(own).expect(200)["count"].take())
    );
    let record =
        service.client().get(&format!("/v1/messages/{}", id.as_str().unwrap())).expect(200);
    assert_eq!((&record["state"], &record["payload"]), (&json!("dead"), &taken[1]["payload"]));
    assert!(record["problem"]["message"].as_str().unwrap().ends_with(reason), "{record}");
    let status = plant.eclusa.line("status --check");
    assert!(status.code == Some(1) && status.out.contains("1 dead"), "{}", status.out);
    let metrics = plant.runtime.metrics().await.unwrap();
    assert!(
        metrics.contains(r#"dead_messages{application="app",name="c",role="collector"} 1"#),
        "{metrics}"
    );

    plant.eclusa.line("message retry --job app/c").ok();
    assert_eq!(take(), json!([{ "id": id, "payload": taken[1]["payload"], "attempts": 2 }]));
    let later = json!({ "ids": [taken[0]["id"]], "after": "50ms" });
    assert_eq!(reader.post(&route("give-back"), later).expect(200)["count"], 1);
    assert_eq!(
        reader.get(&route("messages?wait=30s")).expect(200)["messages"][0]["id"],
        taken[0]["id"]
    );
    plant.eclusa.line("status --check").ok();
}
