//! What people write means what they mean, or is refused with what to write.

use bson::oid::ObjectId;
use bson::{DateTime, Decimal128, Document, doc};
use eclusa::{Item, MessageFilter};
use serde_json::{Value, json};

use crate::fixture::{Plant, SINCE, at, eventually, expect, merged, saw, verdicts, with_probes};

fn typed() -> Document {
    let price = "1.10".parse::<Decimal128>().unwrap();
    doc! { "_id": ObjectId::from_bytes([7; 12]), "at": at(0), "price": price, "more": [{ "n": 5_i64 }] }
}

fn as_text() -> Value {
    let (id, at) = ("07".repeat(12), "2024-03-01T08:00:00.000Z");
    json!({ "_id": id, "at": at, "price": "1.10", "more": [{ "n": 5 }] })
}

#[tokio::test]
async fn a_feed_keeps_its_types_and_all_others_see_plain_json() {
    let plant = with_probes(&["1.0.0"]).await;
    plant.insert([typed()]).await;
    let receiver = plant.webhook(json!({})).await;
    let template = json!({ "at": "{{payload.at}}", "label": "{{payload._id}} at {{payload.at}}" });
    let deliveries = json!({
        "d": { "collection": "out" },
        "shaped": { "collection": "shaped", "template": template },
        "transformed": { "collection": "transformed", "transformer": "probe" },
    });
    plant.application(json!({ "plugin": "mongodb", "deliveries": deliveries })).await.unwrap();
    plant.collector(json!({ "filter": SINCE, "deliver_to": ["d", "shaped", "w"] })).await;
    plant.eclusa.line("collect app/c").ok();

    assert_eq!(plant.stored("out").await, [typed()]);
    assert_eq!(receiver.taken()[0].1, as_text());
    let label = format!("{} at 2024-03-01T08:00:00.000Z", "07".repeat(12));
    assert_eq!(plant.count("shaped", doc! { "at": at(0), "label": label }).await, 1);

    plant.collector(json!({ "result": "single", "deliver_to": "transformed" })).await;
    plant.collect().await;
    assert_eq!(json!(plant.stored("transformed").await), json!([as_text()]));
    plant.collector(json!({})).await;
    assert_eq!(plant.collect().await, [as_text()]);
    plant.collection("out").drop().await.unwrap();
    plant.collector(json!({ "format": "simple", "deliver_to": "d" })).await;
    plant.collect().await;
    assert_eq!(json!(plant.stored("out").await), json!([as_text()]));
}

#[tokio::test]
async fn a_feed_that_keeps_its_types_verifies_and_replays_with_them() {
    let plant = Plant::new().await;
    plant.insert([typed()]).await;
    plant.delivery(json!({ "mode": "upsert", "keys": "_id" })).await;
    plant.collector(json!({ "filter": SINCE, "deliver_to": "d" })).await;
    plant.collect().await;
    assert!(plant.runtime.verify("app/c").run().await.unwrap().agrees());
    plant.collection("out").drop().await.unwrap();
    plant.runtime.replay("app/d").deliver().await.unwrap();
    assert_eq!(plant.stored("out").await, [typed()]);
    assert_eq!(plant.runtime.messages(MessageFilter::default()).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_template_that_tries_to_compute_is_refused_on_saving() {
    let plant = Plant::new().await;
    let cases = [
        (json!({ "v": { "$round": ["{{payload.v}}", 1] } }), "$round"),
        (json!({ "$inc": { "count": 1 } }), "$inc"),
        (json!({ "v": [{ "w": { "$toInt": "{{payload.v}}" } }] }), "$toInt"),
        (json!({ "v": "{{payload.v | default: 0}}" }), "$ifNull"),
        (json!({ "v": "{{payload.a - payload.b}}" }), "only a path"),
        (json!({ "at": { "$date": { "$multiply": ["{{payload.v}}", 1000] } } }), "$multiply"),
        (
            json!({ "at": { "$date": { "value": "{{payload.v}}", "format": "seconds" } } }),
            "\"from\"",
        ),
        (json!({ "v": "{{payload.v * 2}}" }), "only a path"),
        (json!({ "at": { "$date": "{{payload.at}}", "format": "seconds" } }), "\"from\""),
        (json!({ "at": { "$date": 1_772_352_000 } }), "\"format\": \"seconds\""),
    ];
    for (template, words) in cases {
        let refusal = plant.try_delivery(json!({ "template": template })).await.unwrap_err();
        expect(&refusal, "config_invalid", &[words]);
    }
}

#[tokio::test]
async fn a_number_is_a_date_in_any_spelling_unless_it_looks_like_seconds() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "template": { "at": { "$date": "{{payload}}" } } })).await;
    let receipts = plant.deliver("1746057604620\n1746057604620.0\n1.74605760462e+12").await;
    assert_eq!(verdicts(&receipts), [""; 3]);
    assert_eq!(
        plant.count("out", doc! { "at": DateTime::from_millis(1_746_057_604_620) }).await,
        3
    );
    for seconds in ["1772352000", "1772352000.5", "1e9", "9999999999"] {
        expect(&plant.rejection(seconds).await, "value_invalid", &["\"format\": \"seconds\""]);
    }
    assert_eq!(verdicts(&plant.deliver("0\n999999999\n10000000001").await), [""; 3]);
}

#[tokio::test]
async fn a_dotted_key_in_toml_is_a_path() {
    let plant = Plant::new().await;
    let order =
        |n| doc! { "_id": n, "n": n, "equip": { "id": n, "line": 1 }, "meta": { "owner": "ana" } };
    plant.insert([7, 8].map(order)).await;
    let (uri, database) = (&plant.uri, plant.database.name());
    plant.eclusa.apply(&format!(
        r#"
        connections.db = {{ uri = "{uri}", database = "{database}" }}
        applications.app.connection = "db"

        [applications.app.collectors.c]
        collection = "in"
        filter = {{ equip.id = 7, meta.sent = {{ "$ne" = true }} }}
        post_collect = {{ "$set" = {{ meta.sent = true }} }}
        "#
    ));
    assert_eq!(plant.eclusa.line("collect app/c").json()["n"], 7);
    assert_eq!(plant.stored("in").await[0]["meta"], doc! { "owner": "ana", "sent": true }.into());
    assert_eq!(plant.eclusa.line("collect app/c").ok(), "");
}

#[tokio::test]
async fn an_application_keeps_the_tables_of_jobs_that_a_put_leaves_out() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    plant.collector(json!({})).await;
    let receiver = plant.webhook(json!({})).await;
    let service = plant.eclusa.serve(&[]);
    let put = async |keys| {
        service
            .client()
            .put("/v1/applications/app", merged(json!({ "connection": "db" }), keys))
            .expect(200);
        let saved = plant.runtime.get(&Item::Application("app".into())).await.unwrap().value;
        let names = |table: &str| {
            Vec::from_iter(saved[table].as_object().into_iter().flat_map(|own| own.keys().cloned()))
        };
        ["collectors", "deliveries", "webhooks"].map(names).concat()
    };
    assert_eq!(put(json!({ "variables": { "line": 1 } })).await, ["c", "d", "w"]);
    let given = json!({ "collectors": {}, "deliveries": { "e": { "collection": "out" } } });
    assert_eq!(put(given).await, ["e", "w"]);
    service.client().post("/v1/applications/app/webhooks/w/messages", json!(1)).expect(202);
    eventually("its secret was kept", async || saw(receiver.taken().len()) == 1).await;
}

#[tokio::test]
async fn a_deep_merge_makes_the_document_that_it_needs() {
    let cases = [json!({}), json!({ "coalesce": true }), json!({ "newer_field": "n" })];
    for keys in cases {
        let plant = Plant::new().await;
        plant
            .delivery(merged(json!({ "mode": "upsert", "keys": "k", "merge": "deep" }), keys))
            .await;
        let messages = [
            json!({ "k": 1, "n": 1, "alarm": null, "limits": { "low": 0, "high": "none" } }),
            json!({ "k": 1, "n": 2, "alarm": { "code": 7 }, "limits": { "high": { "v": 9 } } }),
        ];
        assert_eq!(
            verdicts(&plant.deliver(messages.map(|own| own.to_string()).concat()).await),
            [""; 2]
        );
        let expected = json!({ "k": 1, "n": 2, "alarm": { "code": 7 }, "limits": { "low": 0, "high": { "v": 9 } } });
        assert_eq!(json!(plant.written().await), json!([expected]));
    }
}

#[tokio::test]
async fn a_template_converts_alike_in_either_format() {
    let plant = Plant::new().await;
    let bytes = bson::Binary { subtype: bson::spec::BinarySubtype::Generic, bytes: vec![1, 2] };
    let mut source = typed();
    source.extend(doc! { "u": bson::Uuid::from_bytes([1; 16]), "b": bytes, "n": 3, "ms": 1_746_057_604_620_i64 });
    source.insert("ts", bson::Timestamp { time: 5, increment: 6 });
    plant.insert([source]).await;
    let template = json!({
        "id": { "$oid": "{{payload._id}}" },
        "at": { "$date": "{{payload.at}}" },
        "u": { "$uuid": "{{payload.u}}" },
        "ms": { "$date": { "$numberLong": "{{payload.ms}}" } },
        "bare": { "$date": "{{payload.ms}}" },
        "local": { "$date": { "from": "{{payload.at}}", "format": "%Y-%m-%dT%H:%M:%S%.fZ", "zone": "-03:00" } },
        "b": { "$binary": { "base64": "{{payload.b}}", "subType": "00" } },
        "ts": { "$timestamp": { "t": "{{payload.ts.t}}", "i": "{{payload.n}}" } },
        "price": { "$numberDouble": "{{payload.price}}" },
    });
    plant.delivery(json!({ "template": template })).await;
    for format in ["simple", "auto"] {
        plant.collector(json!({ "format": format, "deliver_to": "d" })).await;
        plant.eclusa.line("collect app/c").ok();
    }
    let written = plant.written().await;
    assert_eq!((written.len(), &written[0]), (2, &written[1]));
}
