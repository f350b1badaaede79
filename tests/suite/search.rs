//! Finding messages, and acting on all that a filter finds.

use eclusa::{MessageFilter, MessageState, Payloads};
use serde_json::json;

use crate::fixture::{Plant, on_both_stores, readings};

on_both_stores!(a_search_finds_each_message_once_however_it_is_paged);

fn holding(text: &str) -> MessageFilter {
    let mut filter = MessageFilter::default();
    filter.text = Some(text.into());
    filter
}

async fn a_search_finds_each_message_once_however_it_is_paged(plant: Plant) {
    plant.delivery(json!({})).await;
    let mut random = fastrand::Rng::with_seed(1);
    let mut wanted = Vec::new();
    // More records than one step looks at, most of them without the text.
    for _ in 0..250 {
        let hits = Vec::from_iter((0..random.usize(1..6)).map(|_| random.u8(..20) == 0));
        let ids = plant
            .post(hits.iter().map(|hit| json!({ "order": if *hit { "PO-4711" } else { "PO-1" } })))
            .await;
        wanted.extend(ids.into_iter().zip(hits).filter(|(_, hit)| *hit).map(|(id, _)| id));
    }
    wanted.reverse();
    for limit in [1, 7, 1000] {
        let mut filter = holding("PO-4711");
        let mut found = Vec::new();
        filter.limit = Some(limit);
        loop {
            let page = plant.runtime.search(filter.clone()).await.unwrap();
            found.extend(page.messages.iter().map(|record| record.message.id));
            filter.before = page.next;
            if page.next.is_none() {
                break;
            }
        }
        assert_eq!(found, wanted);
    }
    let mut pending = holding("PO-4711");
    pending.state = Some(MessageState::Pending);
    assert_eq!(plant.runtime.discarding().matching(holding("PO-4711")).await.unwrap().count, 0);
    assert_eq!(plant.runtime.count(pending.clone()).await.unwrap(), wanted.len() as u64);
    assert_eq!(
        plant.runtime.discarding().matching(pending).await.unwrap().count,
        wanted.len() as u64
    );
    assert_eq!(plant.runtime.count(holding("PO-4711")).await.unwrap(), 0);
    let entry = plant.runtime.audit(Default::default()).await.unwrap().entries.remove(0);
    assert_eq!(entry.after["count"], wanted.len());
}

#[tokio::test]
async fn text_is_found_however_json_spells_it_and_is_never_a_pattern() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let lines =
        r#"{"a": "ação 1/2 \"x\""} {"a": "a\u00e7\u00e3o"} {"a": "a\u00E7\u00E3o"} {"a": "1\/2"}"#;
    plant.runtime.send("app/d", Payloads::JsonLines(lines), None).await.unwrap();
    for (text, count) in
        [("ação", 3), ("1/2", 2), ("\"x\"", 1), (".*", 0), ("AÇÃO", 0), ("}\n{", 0)]
    {
        assert_eq!(plant.runtime.count(holding(text)).await.unwrap(), count, "{text}");
    }
}

#[tokio::test]
async fn the_command_and_the_api_filter_by_source_code_and_time() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    plant.delivery(json!({ "mode": "upsert", "keys": "k" })).await;
    plant.collector(json!({ "deliver_to": "d" })).await;
    plant.eclusa.line("collect app/c");
    plant.send([json!(5), json!({})]).await;
    let found = |flags: &str| {
        plant.eclusa.line(&format!("message discard --dry-run --json {flags}")).json()["found"]
            .take()
    };
    let flags = ["--source app/c", "--code key_missing", "--since 1h", "--until 1h"];
    assert_eq!(flags.map(found), [3, 4, 5, 0]);
    assert!(plant.eclusa.line("message causes").ok().lines().nth(1).unwrap().starts_with("4 "));
    assert_eq!(plant.eclusa.line("message discard --state dead").code, Some(2));

    let service = plant.eclusa.serve(&[]);
    let page = service
        .client()
        .get("/v1/messages/search?text=5&code=payload_not_object&state=dead")
        .expect(200);
    assert_eq!((&page["messages"][0]["payload"], &page["next"]), (&json!(5), &json!(null)));
    service.client().post("/v1/messages/discard", json!({})).expect(400);
    service.client().post("/v1/messages/retry", json!({ "state": "delivered" })).expect(409);
}

#[tokio::test]
async fn an_empty_text_discards_nothing_and_a_dry_run_refuses_what_the_retry_would() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    plant.runtime.send("app/d", Payloads::JsonLines("{}"), None).await.unwrap();
    let discard = plant.eclusa.run(&["message", "discard", "--state", "pending", "--text", ""]);
    assert!(discard.err.contains("An empty text"), "{discard:?}");
    assert_eq!(plant.count_in(MessageState::Pending).await, 1);
    let retry = plant.eclusa.line("message retry --job app/d --state pending --dry-run");
    assert!(retry.err.contains("message_not_dead"), "{retry:?}");
}
