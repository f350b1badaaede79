//! The configuration: every kind of flow, from the database `plant` to `office` and `depot`.

use std::time::Duration;

use anyhow::Result;
use bson::{Document, doc};
use eclusa_tests::{Eclusa, Receiver, probe};
use mongodb::{Database, IndexModel};
use serde_json::{Value, json};

/// That of the connections, and of the webhook.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(2);

/// The orders are dealt out to this many keys of `state`.
pub(crate) const KEYS: i32 = 5;

/// The collections that must each get every event once.
pub(crate) const OF_EVENTS: [&str; 7] =
    ["by_date", "by_text", "by_number", "by_object_id", "by_timestamp", "by_window", "by_marking"];

pub(crate) const VERSIONS: [&str; 2] = ["1.0.0", "1.1.0"];

pub(crate) async fn index(source: &Database) -> Result<()> {
    let index = |field: &str| IndexModel::builder().keys(doc! { field: 1, "_id": 1 }).build();
    let events = ["at", "text", "n", "oid", "stamp", "done"].map(index);
    source.collection::<Document>("events").create_indexes(events).await?;
    source.collection::<Document>("orders").create_indexes(["n", "done"].map(index)).await?;
    source.collection::<Document>("drafts").create_index(index("done")).await?;
    Ok(source.create_collection("assets").await?)
}

pub(crate) fn configure(
    eclusa: &Eclusa,
    [source, destination, depot]: [String; 3],
    receiver: &Receiver,
) {
    for version in VERSIONS {
        eclusa.write("probe.wasm", probe(version));
        eclusa.line("plugin add probe.wasm").ok();
    }
    let timeout_ms = TIMEOUT.as_millis();
    let template = json!({ "_id": "{{payload.row}}", "n": "{{payload.n}}" });
    let latest =
        json!({ "collection": "latest", "mode": "upsert", "keys": "_id", "template": template });
    let configuration = json!({
        "connections": {
            "plant": { "uri": source, "database": "plant", "timeout_ms": timeout_ms },
            "office": { "uri": destination, "database": "office", "timeout_ms": timeout_ms },
            "depot": { "uri": depot, "database": "depot", "timeout_ms": timeout_ms },
        },
        "applications": {
            "plant": { "connection": "plant", "collectors": collectors() },
            "depot": { "connection": "depot", "deliveries": { "latest": latest } },
            "office": {
                "connection": "office",
                "deliveries": deliveries(),
                "webhooks": {
                    "erp": { "url": receiver.url, "secret": Receiver::SECRET, "timeout_ms": timeout_ms },
                },
            },
        },
    });
    eclusa.apply(&configuration.to_string());
    eclusa.apply(&crate::origins::configuration(&source, &destination).to_string());
}

/// Each delivers to the job of its own name.
fn collectors() -> Value {
    let since =
        |field: &str, wrapper: &str| json!({ field: { "$gt": { wrapper: "{{last_run}}" } } });
    let paged = |filter| json!({ "filter": filter });
    let window = json!({ "$gt": { "$date": "{{last_run}}" }, "$lte": { "$date": "{{now}}" } });
    let undone = json!({ "done": false });
    let done = json!({ "$set": { "done": true } });
    let mut all = json!({
        "by_date": paged(since("at", "$date")),
        "by_text": paged(json!({ "text": { "$gt": "{{last_run}}" } })),
        "by_object_id": paged(since("oid", "$oid")),
        "by_timestamp": paged(since("stamp", "$timestamp")),
        "by_number": paged(since("n", "$numberLong")),
        "by_window": { "filter": { "$or": [{ "at": window }] }, "limit": 1_000_000 },
        "by_marking": { "filter": undone, "post_collect": done },
        "state": { "collection": "orders", "filter": since("n", "$numberLong"), "every": "200ms" },
        "erp": {
            "collection": "orders",
            "filter": undone,
            "sort": { "n": 1 },
            "post_collect": done,
            "host": { "mark": "delivered" },
        },
        "drafts": {
            "collection": "drafts",
            "filter": undone,
            "projection": { "_id": 0, "n": 1, "revision": 1 },
            "post_collect": done,
        },
        "by_probe": { "collection": "orders", "plugin": "probe" },
        "assets": { "collection": "assets", "operation": "watch", "copy_existing": true, "format": "ejson" },
    });
    for (name, keys) in all.as_object_mut().into_iter().flatten() {
        keys["deliver_to"] = format!("office/{name}").into();
        keys["every"] = keys.get("every").cloned().unwrap_or("700ms".into());
        if OF_EVENTS.contains(&name.as_str()) {
            keys["collection"] = "events".into();
            // Without an `_id` of its own, a repeat shows as a second document.
            keys["projection"] = json!({ "_id": 0, "n": 1 });
        }
    }
    all["state"]["deliver_to"] = json!(["office/state", crate::depot::JOB]);
    all
}

fn deliveries() -> Value {
    let template = json!({ "_id": "{{payload.k}}", "n": "{{payload.n}}" });
    let mut all = json!({
        "state": { "mode": "upsert", "keys": "_id", "template": template },
        "assets": { "mode": "mirror", "host": { "allow_delete": true } },
        "drafts": {},
        "by_probe": { "plugin": "probe" },
        "posts": { "plugin": "probe" },
    });
    for name in OF_EVENTS {
        all[name] = json!({});
    }
    for (name, keys) in all.as_object_mut().into_iter().flatten() {
        keys["collection"] = name.as_str().into();
    }
    all
}
