//! Messages that pass through the outbox as BSON: who gets them so, and how they are read.

use bson::{RawDocumentBuf, doc, rawdoc};
use eclusa::{Item, MessageRecord, MessageState, Payloads};
use eclusa_tests::Eclusa;
use serde_json::{Value, json};

use crate::fixture::{Plant, eventually, expect, of_job, replica_set, saw, shared_store};
use crate::mirror::bytes;
use crate::modes::deleting;

fn lookalike() -> RawDocumentBuf {
    rawdoc! { "_id": 1, "raw": { "$numberLong": "7" }, "name": "café" }
}

fn repeating() -> RawDocumentBuf {
    rawdoc! { "_id": 2, "a": true, "a": false }
}

async fn with_source(documents: impl IntoIterator<Item = RawDocumentBuf>) -> Plant {
    let plant = Plant::on(replica_set().await).await;
    plant
        .collection("in")
        .clone_with_type::<RawDocumentBuf>()
        .insert_many(documents)
        .await
        .unwrap();
    plant
}

/// Runs the collector, and with it its deliveries, until it has no more.
async fn copy(plant: &Plant) {
    while plant.run(json!({})).await.unwrap().0.more {}
}

/// Leaves the first copy pending in the queue of the delivery.
async fn hold_copy(plant: &Plant) {
    plant.mirror(json!({}), json!({ "enabled": false })).await;
    copy(plant).await;
}

/// Saves the delivery with these keys, and waits until it has no pending message.
async fn release(plant: &Plant, mut keys: Value) {
    keys["mode"] = "mirror".into();
    plant.delivery(deleting(keys)).await;
    let _serving = plant.serve();
    eventually("the queue emptied", async || {
        saw(messages(plant, MessageState::Pending).await.len()) == 0
    })
    .await;
}

/// Newest first.
async fn messages(plant: &Plant, state: MessageState) -> Vec<MessageRecord> {
    plant.runtime.messages(of_job("app/d", state)).await.unwrap()
}

fn payload(record: &MessageRecord) -> Value {
    serde_json::from_str(record.message.payload.get()).unwrap()
}

#[tokio::test]
async fn a_mirror_with_no_format_set_copies_data_that_looks_like_a_wrapper_and_verifies_it() {
    let plant = with_source([lookalike(), repeating()]).await;
    plant.mirror(json!({ "format": "auto" }), json!({})).await;
    copy(&plant).await;
    assert_eq!(bytes(&plant.collection("out")).await, [lookalike(), repeating()]);
    assert_eq!(plant.eclusa.line("verify app/c").code, Some(0));

    plant
        .collection("out")
        .update_one(doc! { "_id": 1 }, doc! { "$set": { "raw": 7_i64 } })
        .await
        .unwrap();
    assert_eq!(plant.eclusa.line("verify app/c --json").json()["different"], 1);
    assert_eq!(plant.eclusa.line("verify app/c --repair --json").json()["repaired"], 1);
    assert_eq!(bytes(&plant.collection("out")).await, [lookalike(), repeating()]);
}

#[tokio::test]
async fn a_message_is_read_and_searched_as_extended_json_or_else_as_its_bytes() {
    let plant = with_source([lookalike(), repeating()]).await;
    hold_copy(&plant).await;
    let pending = messages(&plant, MessageState::Pending).await;
    assert_eq!(payload(&pending[1])["document"]["_id"], json!({ "$numberInt": "1" }));
    let shown = payload(&pending[0])["bson"].as_str().unwrap().to_owned();
    assert!(shown.contains("0861000108610000"), "{shown}");

    let mut filter = of_job("app/d", MessageState::Pending);
    filter.text = Some("café".into());
    let found = plant.runtime.messages(filter).await.unwrap();
    assert_eq!(
        Vec::from_iter(found.iter().map(|record| record.message.id)),
        [pending[1].message.id]
    );
}

#[tokio::test]
async fn a_template_that_is_added_later_fails_only_the_message_that_json_cannot_hold() {
    let plant = with_source([
        rawdoc! { "_id": 1, "n": 5_i64 },
        repeating(),
        rawdoc! { "_id": 3, "n": 0.5 },
    ])
    .await;
    hold_copy(&plant).await;
    release(&plant, json!({ "template": { "m": "{{payload.n}}" } })).await;
    let stored =
        Vec::from_iter(plant.stored("out").await.iter().map(|document| document.get("m").cloned()));
    assert_eq!(stored, [Some(5_i64.into()), Some(0.5.into())]);
    let dead = messages(&plant, MessageState::Dead).await;
    assert_eq!(dead.len(), 1);
    expect(dead[0].problem.as_ref().unwrap(), "payload_invalid", &["JSON cannot hold"]);

    plant.delivery(deleting(json!({ "mode": "mirror" }))).await;
    plant.runtime.retrying().one(dead[0].message.id).await.unwrap();
    release(&plant, json!({})).await;
    assert_eq!(bytes(&plant.collection("out")).await[1], repeating());
}

#[tokio::test]
async fn a_queue_keeps_the_order_of_both_encodings_when_a_message_is_discarded() {
    let plant = with_source([lookalike(), repeating(), rawdoc! { "_id": 3 }]).await;
    hold_copy(&plant).await;
    let delete = r#"{"operation": "delete", "key": {"_id": 3}}"#;
    plant.runtime.send("app/d", Payloads::Json(delete), None).await.unwrap();
    let oldest = messages(&plant, MessageState::Pending).await.pop().unwrap();
    plant.runtime.discarding().one(oldest.message.id).await.unwrap();
    release(&plant, json!({})).await;
    assert_eq!(bytes(&plant.collection("out")).await, [repeating()]);
}

#[tokio::test]
async fn one_collector_gives_a_mirror_a_typed_delivery_and_a_webhook_each_its_form() {
    let id = bson::oid::ObjectId::new();
    let document = rawdoc! { "_id": id, "raw": { "$date": "soon" } };
    let plant = with_source([document.clone()]).await;
    let receiver = plant.webhook(json!({})).await;
    let log = json!({ "collection": "log", "template": { "of": "{{payload.key._id}}" } });
    plant.runtime.edit(Item::Delivery("app/log".into())).put(log).await.unwrap();
    plant.mirror(json!({ "format": "auto", "deliver_to": ["d", "log", "w"] }), json!({})).await;
    copy(&plant).await;
    assert_eq!(bytes(&plant.collection("out")).await, [document]);
    assert_eq!(plant.stored("log").await[0].get_object_id("of").unwrap(), id);
    assert_eq!(receiver.taken()[0].1["key"], json!({ "_id": id.to_hex() }));
}

#[tokio::test]
async fn a_backup_of_a_shared_store_restores_the_same_bytes_into_a_folder() {
    let mut plant = Plant::with_store(replica_set().await, Some(shared_store().await)).await;
    let source = plant.collection("in").clone_with_type::<RawDocumentBuf>();
    source.insert_many([lookalike(), repeating()]).await.unwrap();
    hold_copy(&plant).await;
    let elsewhere = Eclusa::default();
    let backup = tempfile::tempdir().unwrap();
    let file = backup.path().join("monday");
    plant.eclusa.line(&format!("store backup {}", file.display())).ok();
    elsewhere.line(&format!("store restore {}", file.display())).ok();
    elsewhere.line("message retry --job app/d --code message_in_doubt --overwrite").ok();
    plant.runtime = elsewhere.builder().open().await.unwrap();
    release(&plant, json!({})).await;
    assert_eq!(bytes(&plant.collection("out")).await, [lookalike(), repeating()]);
}
