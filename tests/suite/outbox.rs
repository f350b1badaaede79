//! Timetables, keep-alives and the outbox, through the library.

use std::time::Duration;

use bson::doc;
use eclusa::{Item, MessageFilter, MessageState, Payloads};
use serde_json::json;

use crate::fixture::{Plant, SINCE, eventually, expect, of_job, on_both_stores, readings, saw};
use crate::proxy::{Action, Proxy};

const LONG: Duration = Duration::from_secs(120);

on_both_stores!(
    full_pages_follow_at_once_and_a_restart_adds_no_tick,
    runs_never_overlap_and_missed_ticks_collapse,
    a_keep_alive_follows_the_connection,
    a_destination_that_is_down_delays_only_its_own_messages,
    a_dead_message_can_be_retried_or_discarded,
    messages_are_listed_page_by_page,
    what_is_not_acknowledged_comes_again,
    a_full_outbox_pauses_only_the_jobs_that_filled_it,
    retention_removes_the_delivered_and_keeps_the_dead,
    a_tick_that_failed_after_its_commit_is_taken_up_again,
    a_plain_query_is_repeated_from_the_store_under_its_key,
    an_update_that_drains_nothing_is_not_followed_at_once,
);

async fn backlog(plant: &Plant) -> eclusa::Backlog {
    plant.runtime.status("app").await.unwrap().deliveries.remove(0).backlog
}

async fn full_pages_follow_at_once_and_a_restart_adds_no_tick(plant: Plant) {
    plant.insert(readings(0..25)).await;
    plant.delivery(json!({})).await;
    plant.collector(json!({ "filter": SINCE, "limit": 2, "every": "1h", "deliver_to": "d" })).await;
    let last_run =
        async || plant.runtime.status("app").await.unwrap().collectors.remove(0).last_run;
    let serving = plant.serve();
    eventually("it caught up", async || {
        last_run().await.is_some_and(|run| run.caught_up_at.is_some())
    })
    .await;
    eventually("all arrived", async || saw(plant.count("out", doc! {}).await) == 25).await;
    drop(serving);

    let before = last_run().await.unwrap().started_at;
    let _serving = plant.serve();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(last_run().await.unwrap().started_at, before);
}

async fn runs_never_overlap_and_missed_ticks_collapse(plant: Plant) {
    let proxy = Proxy::before(&plant, json!({})).await;
    let (starts, mut started) = tokio::sync::mpsc::unbounded_channel();
    plant.insert(readings(0..1)).await;
    let mut pause = Duration::from_millis(3200);
    proxy.rule(move |name, _| match name {
        "find" => {
            starts.send(std::time::Instant::now()).ok();
            Action::Delay(std::mem::take(&mut pause))
        }
        _ => Action::Pass,
    });
    plant.collector(json!({ "cron": "* * * * * *", "time_zone": "UTC" })).await;
    let _serving = plant.serve();
    let mut times = Vec::new();
    while times.len() < 5 {
        times.push(started.recv().await.unwrap());
    }
    // The slow run is alone, and the three ticks that it missed become one run.
    assert!(
        times[1] - times[0] >= Duration::from_millis(3200)
            && times[4] - times[1] >= Duration::from_secs(1),
        "{times:?}"
    );
}

async fn a_keep_alive_follows_the_connection(plant: Plant) {
    let proxy = Proxy::before(&plant, json!({ "test_collection": "in" })).await;
    plant.insert(readings(0..1)).await;
    plant.application(json!({ "keep_alive": "50ms" })).await.unwrap();
    let _serving = plant.serve();
    let alive = async || plant.runtime.status("app").await.unwrap().keep_alive;
    let becomes = async |state| {
        eventually(state, async || alive().await.is_some_and(|alive| alive.state == state)).await
    };
    becomes("up").await;
    proxy.next(&["ping"], usize::MAX, || Action::Cut);
    becomes("down").await;
    let down = alive().await.unwrap();
    assert!(plant.eclusa.run(&["status"]).ok().contains("keep-alive: down since"));
    proxy.heal();
    becomes("up").await;
    let up = alive().await.unwrap();
    assert!(
        up.since > down.since && up.history.iter().any(|check| !check.ok) && up.version.is_some()
    );
    expect(&up.problem.unwrap(), "server_unreachable", &[]);
}

async fn a_destination_that_is_down_delays_only_its_own_messages(plant: Plant) {
    let healthy = json!({ "uri": plant.uri, "database": plant.database.name() });
    plant.runtime.edit(Item::Connection("up".into())).put(healthy).await.unwrap();
    let other = json!({ "connection": "up", "deliveries": { "d": { "collection": "also" } } });
    plant.runtime.edit(Item::Application("other".into())).put(other).await.unwrap();
    let proxy = Proxy::before(&plant, json!({})).await;
    plant.delivery(json!({})).await;
    proxy.next(&["insert"], usize::MAX, || Action::LoseReply);
    let _serving = plant.serve();

    let stuck =
        plant.runtime.send("app/d", Payloads::JsonLines("{\"_id\": 1}\n{}"), None).await.unwrap();
    eventually("it was tried again", async || {
        saw(plant.runtime.message(stuck[0]).await.unwrap().attempts) > 1
    })
    .await;
    expect(&backlog(&plant).await.problem.unwrap(), "server_unreachable", &[]);
    let free = plant.runtime.send("other/d", Payloads::Json("{}"), None).await.unwrap();
    assert_eq!(
        plant.runtime.receipts("other/d", &free, LONG).await.unwrap()[0].as_ref().unwrap().inserted,
        1
    );

    proxy.heal();
    let receipts = plant.runtime.receipts("app/d", &stuck, LONG).await.unwrap();
    assert_eq!(Vec::from_iter(receipts.iter().flatten().map(|receipt| receipt.inserted)), [1, 1]);
    assert_eq!(plant.written().await.len(), 2);
}

async fn a_dead_message_can_be_retried_or_discarded(plant: Plant) {
    plant.delivery(json!({ "mode": "upsert", "keys": "k" })).await;
    let ids = plant
        .runtime
        .send("app/d", Payloads::JsonLines(r#"{"k": 1} {"j": 2} {"i": 3}"#), None)
        .await
        .unwrap();
    plant.runtime.flush("app/d").await.unwrap();
    assert_eq!(
        plant
            .eclusa
            .run(&["message", "list", "--state", "dead", "--json"])
            .json()
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert!(
        plant
            .eclusa
            .run(&["message", "show", &ids[1].to_string(), "--lang", "pt"])
            .ok()
            .contains("Campo(s) da chave")
    );
    expect(&plant.runtime.retry(ids[0]).await.unwrap_err(), "message_not_dead", &[]);

    plant.delivery(json!({ "mode": "upsert", "keys": "j" })).await;
    plant.eclusa.run(&["message", "retry", "--job", "app/d"]).ok();
    plant.runtime.flush("app/d").await.unwrap();
    let record = plant.runtime.message(ids[1]).await.unwrap();
    assert_eq!(
        (record.state, record.attempts, record.receipt.unwrap().upserted),
        (MessageState::Delivered, 2, 1)
    );
    assert_eq!(plant.eclusa.run(&["message", "discard", "--job", "app/d"]).ok(), "1 discarded\n");
    assert_eq!(
        (backlog(&plant).await.dead, plant.runtime.message(ids[2]).await.unwrap_err().code()),
        (0, "not_found")
    );
}

async fn messages_are_listed_page_by_page(plant: Plant) {
    plant.delivery(json!({})).await;
    let lines: String = (0..2500).map(|n| format!("{n}\n")).collect();
    let mut sent = plant.runtime.send("app/d", Payloads::JsonLines(&lines), None).await.unwrap();
    let mut filter = MessageFilter::default();
    let mut listed = Vec::new();
    filter.job = Some("app/d".into());
    filter.limit = Some(700);
    while let page @ [.., last] = &plant.runtime.messages(filter.clone()).await.unwrap()[..] {
        filter.before = Some(last.message.id);
        listed.extend(page.iter().map(|record| record.message.id));
    }
    sent.reverse();
    assert_eq!(listed, sent);

    plant.runtime.discarding().matching(of_job("app/d", MessageState::Pending)).await.unwrap();
    assert!(plant.runtime.messages(filter).await.unwrap().is_empty());
    expect(
        &plant.runtime.retrying().matching(of_job("app/dd", MessageState::Dead)).await.unwrap_err(),
        "not_found",
        &["app/d"],
    );
}

async fn what_is_not_acknowledged_comes_again(plant: Plant) {
    plant.insert(readings(0..3)).await;
    plant.collector(json!({ "filter": SINCE, "every": "1h" })).await;
    let _serving = plant.serve();
    let take = async |most, wait, hide| {
        let messages = plant.runtime.receive("app/c", most, wait, Some(hide)).await.unwrap();
        messages.into_iter().map(|message| message.id).collect::<Vec<_>>()
    };
    let first = take(2, LONG, LONG).await;
    let second = take(2, LONG, Duration::from_millis(500)).await;
    assert_eq!(
        (first.len(), second.len(), plant.runtime.acknowledge("app/c", &first[..1]).await.unwrap()),
        (2, 1, 1)
    );
    assert_eq!(take(9, LONG, LONG).await, second);
    assert!(take(9, Duration::ZERO, LONG).await.is_empty());
    assert_eq!(plant.runtime.acknowledge("app/c", &[first, second].concat()).await.unwrap(), 2);
}

async fn a_full_outbox_pauses_only_the_jobs_that_filled_it(plant: Plant) {
    plant.insert(readings(0..2000)).await;
    let deliveries = json!({
        "d": { "collection": "out", "enabled": false },
        "e": { "collection": "also" },
    });
    plant.application(json!({ "deliveries": deliveries })).await.unwrap();
    plant.collector(json!({ "filter": SINCE, "deliver_to": "d" })).await;
    let small = plant.eclusa.builder().outbox_limit(30_000).open().await.unwrap();
    small.collect("app/c").fetch().await.unwrap();
    expect(&small.collect("app/c").fetch().await.unwrap_err(), "outbox_full", &["app/d"]);
    expect(&small.send("app/d", Payloads::Json("{}"), None).await.unwrap_err(), "outbox_full", &[]);
    small.send("app/e", Payloads::Json("{}"), None).await.unwrap();

    small.edit(Item::Delivery("app/d".into())).put(json!({ "collection": "out" })).await.unwrap();
    small.collect("app/c").write_to(tokio::io::sink()).await.unwrap();
    assert_eq!(plant.count("out", doc! {}).await, 2000);
}

async fn retention_removes_the_delivered_and_keeps_the_dead(mut plant: Plant) {
    plant.delivery(json!({})).await;
    for builder in [
        |b: eclusa::Builder| b.retention(Duration::ZERO),
        |b: eclusa::Builder| b.retention_limit(1),
    ] {
        let ids =
            plant.runtime.send("app/d", Payloads::JsonLines("{}\n5\n{}"), None).await.unwrap();
        plant.runtime.flush("app/d").await.unwrap();
        plant.runtime = builder(plant.eclusa.builder()).open().await.unwrap();
        let _serving = plant.serve();
        eventually("it expired", async || saw(plant.runtime.message(ids[0]).await).is_err()).await;
        assert_eq!(plant.runtime.message(ids[1]).await.unwrap().message.payload.get(), "5");
    }
}

async fn a_tick_that_failed_after_its_commit_is_taken_up_again(plant: Plant) {
    let proxy = Proxy::before(&plant, json!({})).await;
    plant.insert(readings(0..2)).await;
    proxy.next(&["update"], 1, || Action::Cut);
    plant
        .collector(json!({
            "filter": { "done": null },
            "post_collect": { "$set": { "done": 1 } },
            "every": "1h",
        }))
        .await;
    let _serving = plant.serve();
    eventually("they were marked", async || saw(plant.count("in", doc! { "done": 1 }).await) == 2)
        .await;
}

async fn a_plain_query_is_repeated_from_the_store_under_its_key(plant: Plant) {
    plant.insert(readings(0..1)).await;
    plant.collector(json!({})).await;
    let fetch =
        async || json!(plant.runtime.collect("app/c").idempotency_key("k").fetch().await.unwrap());
    let (first, at_once) = tokio::join!(fetch(), fetch());
    assert_eq!(at_once, first);
    plant.insert(readings(1..2)).await;
    assert_eq!(fetch().await, first);
    assert_eq!(plant.runtime.status("app").await.unwrap().collectors[0].backlog.pending, 0);
}

async fn an_update_that_drains_nothing_is_not_followed_at_once(plant: Plant) {
    plant.insert(readings(0..3)).await;
    let update = json!({ "$set": { "state": "sent" } });
    plant
        .collector(json!({
            "filter": { "state": { "$ne": "done" } },
            "post_collect": update,
            "limit": 1,
            "every": "1h",
        }))
        .await;
    let _service = plant.eclusa.serve(&[]);
    eventually("it was noticed", async || saw(plant.eclusa.log()).contains("post_collect_endless"))
        .await;
    assert_eq!(plant.runtime.status("app").await.unwrap().collectors[0].backlog.pending, 1);
}
