//! A post-collect update marks a document only while it holds what was handed over.

use bson::{DateTime, Document, doc};
use eclusa::{Item, MessageId, MessageState};
use serde_json::{Value, json};

use crate::fixture::{
    Plant, SINCE, UNDONE, codes, expect, merged, numbers, on_both_stores, queue, readings, sorted,
};
use crate::proxy::{Action, Proxy};

on_both_stores!(a_correction_takes_the_place_of_its_dead_message);

fn orders(count: i32) -> impl Iterator<Item = Document> {
    (0..count).map(|n| doc! { "_id": n, "n": n, "site": (["a", "b"][n as usize % 2]), "qty": 1.25, "parts": [{ "k": 1 }] })
}

async fn unmarked(plant: &Plant) -> u64 {
    plant.count("in", doc! { "done": null }).await
}

#[tokio::test]
async fn an_edit_between_the_read_and_the_mark_comes() {
    let undone = json!({ "$match": { "done": null } });
    let queries = [
        json!({ "filter": UNDONE }),
        json!({ "filter": UNDONE, "projection": { "_id": 0, "n": 1, "qty": 1, "parts.k": 1 } }),
        json!({ "filter": UNDONE, "projection": { "n": 1, "twice": { "$multiply": ["$qty", 2] } } }),
        json!({ "filter": UNDONE, "projection": { "site": 0, "parts": { "$slice": 1 } } }),
        json!({ "pipeline": [undone, { "$unwind": "$parts" }, { "$unset": "site" }] }),
        json!({ "pipeline": [undone, { "$project": { "n": 1, "qty": 1 } }] }),
    ];
    for (query, is_sharded) in queries.iter().map(|own| (own, false)).chain([(&queries[0], true)]) {
        let plant = if is_sharded { Plant::sharded().await } else { Plant::new().await };
        plant.insert(orders(3)).await;
        plant.collector(queue(query.clone())).await;
        let edit = async || plant.update(doc! { "n": 1 }, doc! { "$set": { "qty": 1.75 } }).await;
        assert_eq!(sorted(&plant.interrupted(edit).await), [0, 1, 2], "{query}");
        assert_eq!([plant.numbers().await, plant.numbers().await], [vec![1], vec![]], "{query}");
        assert_eq!(unmarked(&plant).await, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn so_does_one_just_before_the_update_itself() {
    let plant = Plant::new().await;
    let proxy = Proxy::before(&plant, json!({})).await;
    plant.insert(orders(3)).await;
    let counted = json!({ "$set": { "done": true }, "$inc": { "sent": 1 } });
    plant.collector(json!({ "filter": UNDONE, "post_collect": counted })).await;
    let mut source = Some((plant.collection("in"), tokio::runtime::Handle::current()));
    proxy.rule(move |name, _| {
        if let Some((source, runtime)) = source.take_if(|_| name == "update") {
            let edit = source.update_one(doc! { "n": 1 }, doc! { "$set": { "urgent": true } });
            runtime.block_on(edit.into_future()).unwrap();
        }
        Action::Pass
    });
    assert_eq!([plant.numbers().await, plant.numbers().await], [vec![0, 1, 2], vec![1]]);
    assert_eq!(plant.count("in", doc! { "sent": 1 }).await, 3);
}

#[tokio::test]
async fn what_was_not_handed_over_is_no_edit() {
    let cases = [
        (json!({ "projection": { "n": 1 } }), doc! { "qty": 9 }),
        (json!({ "host": { "version_field": "_id" } }), doc! { "qty": 9 }),
        (json!({}), doc! { "sent.erp": true }),
    ];
    for (keys, change) in cases {
        let plant = Plant::new().await;
        let other = json!({ "collection": "in", "filter": { "sent.erp": null }, "post_collect": { "$set": { "sent.erp": true } } });
        let application = json!({ "connection": "db", "collectors": { "erp": other } });
        plant.runtime.edit(Item::Application("other".into())).put(application).await.unwrap();
        plant.insert(orders(2)).await;
        plant.collector(queue(merged(json!({ "filter": UNDONE }), keys))).await;
        plant.interrupted(async || plant.update(doc! {}, doc! { "$set": change }).await).await;
        assert_eq!((unmarked(&plant).await, plant.numbers().await), (0, vec![]));
    }
}

#[tokio::test]
async fn an_edit_of_the_very_field_that_the_update_writes_is_kept() {
    let plant = Plant::new().await;
    plant.insert([doc! { "n": 0, "status": "new" }]).await;
    plant.collector(json!({ "filter": { "status": "new" }, "post_collect": { "$set": { "status": "sent" } } })).await;
    plant
        .interrupted(async || {
            plant.update(doc! {}, doc! { "$set": { "status": "cancelled" } }).await
        })
        .await;
    assert_eq!(plant.count("in", doc! { "status": "cancelled" }).await, 1);
}

async fn fetch(plant: &Plant) -> (Vec<MessageId>, Vec<Value>) {
    let messages = plant.runtime.collect("app/c").fetch().await.unwrap().messages;
    messages.iter().map(|own| (own.id, own.payload.get().parse::<Value>().unwrap())).unzip()
}

#[tokio::test]
async fn a_watermark_goes_back_for_an_edit_while_the_mark_waited() {
    for host in
        [json!({ "mark": "delivered" }), json!({ "mark": "delivered", "version_field": "v" })]
    {
        let plant = Plant::new().await;
        plant.insert(readings(0..2)).await;
        plant.collector(queue(json!({ "filter": SINCE, "host": host }))).await;
        let (mut ids, _) = fetch(&plant).await;
        plant.update(doc! { "n": 0 }, doc! { "$inc": { "v": 1 } }).await;
        plant.insert(readings(2..4)).await;
        ids.extend(fetch(&plant).await.0);
        plant.runtime.acknowledge("app/c", &ids).await.unwrap();

        let (ids, payloads) = fetch(&plant).await;
        assert_eq!((numbers(&payloads), &payloads[0]["v"]), (vec![0], &json!(1)));
        plant.runtime.acknowledge("app/c", &ids).await.unwrap();
        assert_eq!((fetch(&plant).await.0, unmarked(&plant).await), (vec![], 0));
    }
}

async fn a_correction_takes_the_place_of_its_dead_message(plant: Plant) {
    let host = json!({ "mark": "delivered" });
    let versioned = json!({ "mark": "delivered", "version_field": "qty" });
    plant.database.create_collection("out").validator(doc! { "qty": { "$gt": 0 } }).await.unwrap();
    plant.delivery(json!({})).await;
    for (order, (filter, host)) in
        readings(0..3).zip([(UNDONE, &host), (UNDONE, &versioned), (SINCE, &host)])
    {
        plant.collection("in").delete_many(doc! {}).await.unwrap();
        plant.insert([order.into_iter().chain(doc! { "qty": -5 }).collect()]).await;
        plant.collector(queue(json!({ "filter": filter, "host": host, "deliver_to": "d" }))).await;
        for count in [1, 0] {
            assert_eq!(plant.run(json!({})).await.unwrap().0.count, count);
            assert_eq!(plant.count_in(MessageState::Dead).await, 1);
        }
        plant.update(doc! {}, doc! { "$set": { "qty": 5 } }).await;
        assert_eq!(plant.run(json!({})).await.unwrap().0.count, 1);
        assert_eq!((plant.count_in(MessageState::Dead).await, unmarked(&plant).await), (0, 0));
        assert_eq!(plant.trouble().await, None);
    }
    assert_eq!(plant.count("out", doc! { "qty": 5 }).await, 3);
    assert_eq!(plant.eclusa.line("audit").ok().matches("message.supersede").count(), 3);
}

#[tokio::test]
async fn a_document_that_always_changes_starves_no_other() {
    let plant = Plant::new().await;
    plant.insert(orders(3)).await;
    plant.collector(queue(json!({ "filter": UNDONE, "sort": { "n": 1 }, "limit": 1 }))).await;
    let mut came = Vec::new();
    for _ in 0..4 {
        let edit = async || plant.update(doc! { "n": 0 }, doc! { "$inc": { "qty": 1 } }).await;
        came.extend(plant.interrupted(edit).await);
    }
    assert_eq!(numbers(&came), [0, 1, 2, 0]);
}

#[tokio::test]
async fn a_mark_that_leaves_its_documents_matching_stops_the_job() {
    let plant = Plant::new().await;
    plant.insert(orders(4)).await;
    let job = |done: Value| {
        let update = json!({ "$set": { "done": done, "when": { "$date": "{{now}}" } } });
        json!({ "filter": UNDONE, "projection": { "n": 1 }, "limit": 2, "post_collect": update })
    };
    plant.collector(job(json!("true"))).await;
    let (run, _) = plant.run(json!({})).await.unwrap();
    assert_eq!((run.count, codes(&run.stopped)), (2, vec!["post_collect_endless".into()]));
    expect(&plant.failure().await, "post_collect_endless", &["done", "same type"]);
    expect(&plant.trouble().await.unwrap(), "post_collect_endless", &[]);

    plant.collector(job(json!(true))).await;
    assert_eq!(numbers(&plant.drain().await), [0, 1, 2, 3]);
    for _ in 0..2 {
        plant.update(doc! { "n": 1 }, doc! { "$set": { "done": false } }).await;
        assert_eq!([plant.numbers().await, plant.numbers().await], [vec![1], vec![]]);
    }
}

#[tokio::test]
async fn a_mark_that_counts_attempts_is_not_endless() {
    let plant = Plant::new().await;
    plant.insert([doc! { "n": 0, "tries": 0 }]).await;
    plant.collector(json!({ "filter": { "tries": { "$lt": 2 } }, "post_collect": { "$inc": { "tries": 1 } } })).await;
    assert_eq!(
        [plant.numbers().await, plant.numbers().await, plant.numbers().await],
        [vec![0], vec![0], vec![]]
    );
}

#[tokio::test]
async fn now_in_the_update_is_now_whatever_the_overlap() {
    let plant = Plant::new().await;
    plant.insert(readings(0..1)).await;
    let update = json!({ "$set": { "done": { "$date": "{{now}}" } } });
    plant.collector(json!({ "filter": SINCE, "overlap": "1h", "post_collect": update })).await;
    let before = DateTime::now();
    plant.collect().await;
    assert_eq!(plant.count("in", doc! { "done": { "$gte": before } }).await, 1);
}
