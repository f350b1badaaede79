//! Answers that become messages, and are written into the documents that were sent.

use std::fs;

use bson::{Document, doc};
use eclusa::Item;
use eclusa::MessageState::{Dead, Pending};
use eclusa_tests::{Printed, root};

use super::*;
use crate::fixture::{SINCE, UNDONE, expect, on_both_stores, queue, readings, replica_set, saw};

on_both_stores!(each_final_answer_is_one_message);

/// A webhook `w` whose replies a delivery `d` writes into the orders in `in`.
async fn write_back(plant: &Plant, erp: &Erp, delivery: Value) {
    let template = json!({ "n": "{{payload.n}}", "erp": { "number": "{{payload.number}}" } });
    let transformer = json!({ "jq": "{n: .payload.n, number: .body.number}" });
    let keys = json!({ "collection": "in", "mode": "update", "keys": "n", "template": template, "transformer": transformer });
    plant.delivery(merged(keys, delivery)).await;
    plant
        .try_webhook(
            erp.keys(json!({ "reply_to": "d", "transformer": { "jq": ".document // ." } })),
        )
        .await
        .unwrap();
}

async fn each_final_answer_is_one_message(plant: Plant) {
    let erp = Erp::start();
    plant.delivery(json!({})).await;
    plant.try_webhook(erp.keys(json!({ "reply_to": ["d"] }))).await.unwrap();
    order(&plant, [1, -1, 2]).await.unwrap();
    // The receipts and the replies are in one transaction.
    assert_eq!((plant.count_in(Dead).await, plant.count_in(Pending).await), (1, 3));
    plant.eclusa.feed(&["deliver", "app/w"], r#"{"n": 3}"#).ok();

    let accepted = |n| doc! { "payload": { "n": n }, "status": 201, "body": { "number": 9000 + n, "by": "Bearer ***" } };
    let refused = doc! { "payload": { "n": -1 }, "status": 400, "body": "no such customer" };
    let written = plant.written().await;
    assert_eq!(written.len(), 4);
    for reply in [accepted(1), accepted(2), accepted(3), refused] {
        assert!(written.contains(&reply), "{reply} in {written:?}");
    }
}

#[tokio::test]
async fn a_body_is_given_in_its_own_character_set_or_is_said_to_be_incomplete() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let receiver = plant.webhook(json!({ "reply_to": "d", "batch": 2 })).await;
    receiver
        .answer(async |_| ([("content-type", "text/plain; charset=ISO-8859-1")], &b"n\xe3o"[..]));
    order(&plant, [1, 2]).await.unwrap();
    receiver.answer(async |_| "9".repeat(3 << 20));
    order(&plant, [3]).await.unwrap();
    plant.runtime.flush("app/d").await.unwrap();
    assert_eq!(plant.count("out", doc! { "body": "não", "payload.n": { "$in": [1, 2] } }).await, 2);
    assert_eq!(
        plant.count("out", doc! { "body": null, "incomplete": true, "status": 200 }).await,
        1
    );
}

#[tokio::test]
async fn replies_follow_a_rename_wait_out_a_pause_and_prevent_a_deletion() {
    let plant = Plant::new().await;
    let erp = Erp::start();
    plant.delivery(json!({})).await;
    plant.try_webhook(erp.keys(json!({ "reply_to": "d" }))).await.unwrap();
    let _serving = plant.serve();
    for (round, command) in (0..).zip(["pause app/d", "rename app/d kept", "resume app/kept"]) {
        send(&plant, (0..50).map(|n| json!({ "n": round * 50 + n }))).await;
        plant.eclusa.line(command).ok();
    }
    eventually("each has its reply", async || saw(plant.count("out", doc! {}).await) == 150).await;
    assert_eq!(plant.collection("out").distinct("payload.n", doc! {}).await.unwrap().len(), 150);
    let deleted = plant.runtime.edit(Item::Delivery("app/kept".into())).delete().await;
    expect(&deleted.unwrap_err(), "in_use", &["app/w", "reply_to"]);
}

#[tokio::test]
async fn nothing_is_sent_while_its_reply_would_have_no_room() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "enabled": false })).await;
    let receiver = plant.webhook(json!({ "reply_to": "d" })).await;
    receiver.answer(async |_| "x".repeat(200_000));
    let small = plant.eclusa.builder().outbox_limit(100_000).open().await.unwrap();
    order(&plant, [1]).await.unwrap();
    send(&plant, [json!({ "n": 2 })]).await;
    expect(&small.flush("app/w").await.unwrap_err(), "outbox_full", &["app/d"]);
    assert_eq!(receiver.arrivals().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_does_not_send_its_order_again_and_an_edit_does() {
    let collectors = [
        queue(json!({ "filter": UNDONE, "host": { "mark": "delivered" }, "limit": 20 })),
        queue(json!({ "filter": UNDONE, "limit": 20 })),
        json!({ "filter": SINCE }),
        json!({ "operation": "watch", "copy_existing": true }),
    ];
    for keys in collectors {
        let plant = Plant::on(replica_set().await).await;
        let erp = Erp::start();
        write_back(&plant, &erp, json!({ "timestamp_field": "replied_at" })).await;
        let keys = merged(keys, json!({ "every": "100ms", "deliver_to": "w" }));
        let applied = plant.try_collector(keys.clone()).await.unwrap();
        assert!(applied.warnings.iter().all(|it| it.code() != "delivery_loop"), "{keys}");
        plant.insert(readings(0..100)).await;
        let _serving = plant.serve();
        let has_numbers = async |count| {
            saw(plant.count("in", doc! { "erp.number": { "$gte": 9000 } }).await) == count
        };
        eventually("each has its number", async || has_numbers(100).await).await;

        // Anything that was to go again goes before this one.
        plant.insert(readings(100..101)).await;
        eventually("the last has its number", async || has_numbers(101).await).await;
        assert_eq!(erp.api.taken().len(), 101, "{keys}");

        if keys["operation"] == "watch" {
            plant.update(doc! { "n": 1 }, doc! { "$set": { "erp.note": "urgent" } }).await;
            plant.update(doc! { "n": 2 }, doc! { "$set": { "erp.number": 1, "erp_x": 1 } }).await;
            plant.update(doc! { "n": 3 }, doc! { "$unset": { "at": "" } }).await;
            eventually("the edits are sent", async || saw(erp.api.taken().len()) >= 104).await;
        }
    }
}

#[tokio::test]
async fn a_reply_that_lands_before_the_mark_is_no_edit() {
    let plant = Plant::new().await;
    let erp = Erp::start();
    write_back(&plant, &erp, json!({})).await;
    plant
        .collector(queue(
            json!({ "filter": UNDONE, "deliver_to": "w", "host": { "mark": "delivered" } }),
        ))
        .await;
    plant.insert(readings(0..2)).await;
    plant.eclusa.line("pause app/w").ok();
    assert_eq!(plant.eclusa.line("collect app/c").code, Some(1));
    plant.eclusa.line("resume app/w").ok();
    plant.update(doc! { "n": 1 }, doc! { "$set": { "note": "urgent" } }).await;
    for job in ["app/w", "app/d"] {
        plant.runtime.flush(job).await.unwrap();
    }
    assert_eq!(plant.count("in", doc! { "erp.number": { "$gte": 9000 }, "done": null }).await, 2);
    for _ in 0..2 {
        plant.eclusa.line("collect app/c").ok();
    }
    assert_eq!(
        (crate::webhooks::taken(&erp.api), plant.count("in", doc! { "done": true }).await),
        (vec![0, 1, 1], 2)
    );
}

#[tokio::test]
async fn a_reply_that_could_not_be_told_from_an_edit_is_refused_on_saving() {
    let marked = queue(json!({ "filter": UNDONE }));
    let watch = json!({ "operation": "watch" });
    for (delivery, collector, words) in [
        (json!({ "template": null }), marked.clone(), "template"),
        (json!({ "mode": "replace" }), watch.clone(), "template"),
        (json!({ "timestamp_field": "at" }), json!({ "filter": SINCE }), "\"at\""),
        (
            json!({ "timestamp_field": "v" }),
            merged(marked, json!({ "host": { "version_field": "v" } })),
            "\"v\"",
        ),
        (json!({}), merged(watch, json!({ "deliver_to": ["w", "copy"] })), "app/copy would lack"),
    ] {
        let plant = Plant::new().await;
        let copy =
            json!({ "collection": "copy", "mode": "mirror", "host": { "allow_delete": true } });
        plant.runtime.edit(Item::Delivery("app/copy".into())).put(copy).await.unwrap();
        write_back(&plant, &Erp::start(), delivery).await;
        let saved = plant.try_collector(merged(json!({ "deliver_to": "w" }), collector)).await;
        expect(&saved.unwrap_err(), "delivery_loop", &["app/d", words]);
    }
}

#[tokio::test]
#[ignore = "needs tinyproxy"]
async fn the_recipe_sends_orders_through_a_proxy_and_stores_their_numbers() {
    let plant = Plant::new().await;
    let (erp, proxy) = (Erp::start(), Proxy::start().await);
    let recipe = (fs::read_to_string(root().join("examples/erp.toml")).unwrap())
        .replace("mongodb://127.0.0.1:27017", &plant.uri)
        .replace("database = \"plant\"", &format!("database = \"{}\"", plant.database.name()))
        .replace("https://erp.example/orders", &erp.api.url)
        .replace("https://login.example/token", &erp.token_url())
        .replace(
            "proxy.site:3128\"",
            &format!("ana@127.0.0.1:{}\"\nproxy_password_env = \"PROXY\"", proxy.port),
        );
    plant.eclusa.write("erp.toml", recipe);
    let mut apply = plant.eclusa.command(&["apply", "erp.toml"]);
    let applied = Printed::of(apply.env("ERP_SECRET", CLIENT_SECRET).env("PROXY", "pr0xy-pw"), b"");
    assert_eq!((applied.code, &*applied.err), (Some(0), ""));

    let orders = [("A/1", 1), ("A/2", -2), ("A/3", 3), ("A/4", -4)]
        .map(|(order, n)| doc! { "order": order, "n": n });
    plant.collection("orders").insert_many(orders).await.unwrap();
    let _service = plant.eclusa.serve(&[]);
    let has = async |filter: Document| saw(plant.count("orders", filter).await) == 2;
    let numbered =
        doc! { "sent": true, "$expr": { "$eq": ["$erp.number", { "$add": ["$n", 9000] }] } };
    eventually("the good orders have their numbers", async || has(numbered.clone()).await).await;
    let refused = doc! { "sent": null, "erp.status": 400, "erp.error": "no such customer" };
    eventually("the bad orders have the reason", async || has(refused.clone()).await).await;

    // A corrected order goes again, and no other does.
    let orders = plant.collection("orders");
    orders.update_one(doc! { "order": "A/2" }, doc! { "$set": { "n": 2 } }).await.unwrap();
    eventually("it has its number", async || {
        saw(plant.count("orders", numbered.clone()).await) == 3
    })
    .await;
    assert_eq!(statuses(&erp.api), [201, 400, 201, 400, 201]);
    assert_eq!(proxy.count(&format!("PUT {}/A%2F", erp.api.url)), 5);
    assert_eq!(proxy.count(&format!("POST {}", erp.token_url())), 1);
}
