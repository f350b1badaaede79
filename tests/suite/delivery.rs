//! The four modes of delivery, their keys and their templates.

use bson::{Bson, DateTime, Decimal128, doc};
use eclusa::{Language, Receipt};
use futures_util::future::join_all;
use serde_json::json;

use crate::fixture::{Plant, expect, verdicts};

/// Inserted, matched, modified and upserted.
fn counts(receipts: &[Receipt]) -> Vec<[u64; 4]> {
    receipts.iter().map(|r| [r.inserted, r.matched, r.modified, r.upserted]).collect()
}

async fn with(keys: serde_json::Value) -> Plant {
    let plant = Plant::new().await;
    plant.delivery(keys).await;
    plant
}

#[tokio::test]
async fn wrappers_become_types_and_integers_stay_exact() {
    let plant = with(json!({ "timestamp_field": "seen" })).await;
    let before = DateTime::now();
    plant.deliver(r#"{"a": {"$date": "1970-01-02"}, "b": "1970-01-02", "c": [1, 3000000000, 18446744073709551616, 1.0], "seen": 0}"#).await;
    let mut written = plant.written().await.remove(0);
    assert!(written.remove("seen").unwrap().as_datetime().unwrap() >= &before);
    let numbers = [
        Bson::Int32(1),
        Bson::Int64(3_000_000_000),
        "18446744073709551616".parse::<Decimal128>().unwrap().into(),
        Bson::Double(1.0),
    ];
    assert_eq!(
        written,
        doc! { "a": DateTime::from_millis(86_400_000), "b": "1970-01-02", "c": numbers.to_vec() }
    );
}

#[tokio::test]
async fn a_duplicate_in_a_batch_fails_only_its_item() {
    let plant = with(json!({ "mode": "insert-many" })).await;
    let (delivered, receipts) = plant.try_deliver(r#"[{"_id": 1}, {"_id": 1}, {"_id": 2}]"#).await;
    let rejected = &receipts[0].rejected;
    assert_eq!(
        (receipts[0].inserted, rejected.len(), rejected[0].index, delivered.totals.failed),
        (2, 1, 1, 1)
    );
    expect(&rejected[0].problem, "duplicate_key", &[]);
}

#[tokio::test]
async fn an_oversized_or_scalar_item_spares_the_others() {
    let plant = with(json!({ "mode": "insert-many" })).await;
    let receipts = plant
        .deliver(format!(
            "{}\n[]",
            json!([{ "n": 0 }, { "big": "x".repeat(17 << 20) }, 5, { "n": 1 }])
        ))
        .await;
    assert_eq!(verdicts(&receipts), ["limit_exceeded payload_not_object", ""]);
    assert_eq!(plant.written().await, [doc! { "n": 0 }, doc! { "n": 1 }]);
}

#[tokio::test]
async fn a_payload_must_be_an_object() {
    let plant = with(json!({})).await;
    for payload in ["\"text\"", "5", "[[1, 2]]", "null"] {
        let problem = plant.rejection(payload).await;
        expect(&problem, "payload_not_object", &["template"]);
        assert!(
            problem
                .message(Language::Portuguese)
                .starts_with("Payload para Entrega MongoDB precisa ser um objeto JSON")
        );
    }
    expect(&plant.rejection(r#"[[{"a": 1}]]"#).await, "payload_not_object", &["insert-many"]);
}

#[tokio::test]
async fn upsert_sets_the_payloads_fields_and_keeps_the_others() {
    let plant = with(json!({ "mode": "UPSERT", "keys": "line, equip.id" })).await;
    let lines = [
        r#"{"_id": 1, "line": 1, "equip": {"id": "a"}, "x": 1}"#,
        r#"{"_id": 2, "line": 1, "equip": {"id": "a"}, "y": 2}"#,
    ];
    assert_eq!(
        counts(&plant.deliver([lines[0], lines[1], lines[1]].join("\n")).await),
        [[0, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 0]]
    );
    assert_eq!(
        plant.stored("out").await,
        [doc! { "_id": 1, "line": 1, "equip": { "id": "a" }, "x": 1, "y": 2 }]
    );
}

#[tokio::test]
async fn update_creates_nothing() {
    let plant = with(json!({ "mode": "update", "keys": ["_id"] })).await;
    plant.collection("out").insert_one(doc! { "_id": 1 }).await.unwrap();
    let receipts = plant.deliver(r#"{"_id": 1, "v": 1} {"_id": 2, "v": 1} {"_id": 1}"#).await;
    assert_eq!(
        (counts(&receipts), verdicts(&receipts)),
        (vec![[0, 1, 1, 0], [0; 4], [0, 1, 0, 0]], vec![String::new(); 3])
    );
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1, "v": 1 }]);
}

#[tokio::test]
async fn a_key_must_be_a_plain_value() {
    let plant = with(json!({ "mode": "upsert", "keys": "line, tag" })).await;
    let missing = plant.rejection(r#"{"line": null, "v": 1}"#).await;
    expect(&missing, "key_missing", &["line, tag"]);
    assert!(
        missing.message(Language::Portuguese).starts_with("Campo(s) da chave de upsert sem valor")
    );
    for key in
        [r#"{"$ne": null}"#, "[1]", r#"{"$regularExpression": {"pattern": ".", "options": ""}}"#]
    {
        expect(
            &plant.rejection(&format!(r#"{{"line": 1, "tag": {key}}}"#)).await,
            "key_invalid",
            &["\"tag\""],
        );
    }
    assert!(plant.written().await.is_empty());

    let keys = ["0", "false", "\"\"", "9007199254740992", "9007199254740993"];
    let receipts =
        plant.deliver(keys.map(|key| format!("{{\"line\": 1, \"tag\": {key}}}\n")).concat()).await;
    assert_eq!(counts(&receipts), [[0, 0, 0, 1]; 5]);
}

#[tokio::test]
async fn a_dotted_or_dollar_name_is_stored_as_it_is_or_refused() {
    let plant = with(json!({})).await;
    plant.deliver(r#"{"TT.101": 1, "$u": 2}"#).await;
    assert_eq!(plant.written().await, [doc! { "TT.101": 1, "$u": 2 }]);
    for mode in ["upsert", "update"] {
        plant.delivery(json!({ "mode": mode, "keys": "k" })).await;
        assert_eq!(
            verdicts(&plant.deliver(r#"{"k": 1, "TT.101": 1} {"k": 1, "$u": 1}"#).await),
            ["field_name_invalid"; 2]
        );
    }
}

#[tokio::test]
async fn concurrent_upserts_keep_their_order_and_make_no_twins() {
    let plant = with(json!({ "mode": "upsert", "keys": "k" })).await;
    let payloads: Vec<_> = (0..1000).map(|n| json!({ "k": n % 10, "n": n }).to_string()).collect();
    let _serving = plant.serve();
    let send = |payload| plant.runtime.send("app/d", eclusa::Payloads::Json(payload), None);
    let sent = join_all(payloads.iter().map(|payload| send(payload))).await;
    let ids: Vec<_> = sent.into_iter().flat_map(Result::unwrap).collect();
    plant.runtime.receipts("app/d", &ids, std::time::Duration::from_secs(60)).await.unwrap();

    let mut filter = eclusa::MessageFilter::default();
    filter.limit = Some(1000);
    let newest_first: Vec<serde_json::Value> = plant
        .runtime
        .messages(filter)
        .await
        .unwrap()
        .iter()
        .map(|record| serde_json::from_str(record.message.payload.get()).unwrap())
        .collect();
    let written = plant.written().await;
    assert_eq!(written.len(), 10);
    for document in written {
        let last = newest_first
            .iter()
            .find(|payload| payload["k"] == document.get_i32("k").unwrap())
            .unwrap();
        assert_eq!(last["n"], document.get_i32("n").unwrap());
    }
}

#[tokio::test]
async fn a_long_input_of_upserts_ends_with_each_last_value() {
    let plant = with(json!({ "mode": "upsert", "keys": "_id" })).await;
    plant
        .deliver(
            (0..3000).map(|n| format!("{{\"_id\": {}, \"n\": {n}}}\n", n % 10)).collect::<String>(),
        )
        .await;
    assert_eq!(
        plant.stored("out").await,
        Vec::from_iter((0..10).map(|k| doc! { "_id": k, "n": 2990 + k }))
    );
}

#[tokio::test]
async fn a_template_shapes_each_payload() {
    let plant = Plant::new().await;
    plant.application(json!({ "variables": { "line": "L1" } })).await.unwrap();
    let template = json!({
        "id": "{{line}}/{{payload.a.b}}",
        "a": "{{payload.a}}",
        "at": { "$date": "{{payload.at}}" },
    });
    plant.delivery(json!({ "mode": "insert-many", "template": template })).await;
    let receipts =
        plant.deliver(r#"[{"a": {"b": 9007199254740993}, "at": "1970-01-01"}, {"a": {}}]"#).await;
    expect(&receipts[0].rejected[0].problem, "template_value_missing", &["payload.a.b"]);

    plant.delivery(json!({ "template": r#"{"v": "{{payload}}"}"# })).await;
    plant.deliver("7.5").await;
    plant.eclusa.feed(&["deliver", "app/d", "--text"], "say \"{{line}}\"\r\n").ok();
    let shaped = doc! {
        "id": "L1/9007199254740993",
        "a": { "b": 9_007_199_254_740_993_i64 },
        "at": DateTime::from_millis(0),
    };
    assert_eq!(
        plant.written().await,
        [shaped, doc! { "v": 7.5 }, doc! { "v": "say \"{{line}}\"" }]
    );
}

#[tokio::test]
async fn a_validators_reason_is_in_the_hint() {
    for keys in [json!({}), json!({ "mode": "upsert", "keys": "_id" })] {
        let plant = with(keys).await;
        plant
            .database
            .create_collection("out")
            .validator(doc! { "$jsonSchema": { "required": ["unit"] } })
            .await
            .unwrap();
        let receipts =
            plant.deliver(r#"{"_id": 1, "unit": "C"} {"_id": 2} {"_id": 3, "unit": "K"}"#).await;
        assert_eq!(verdicts(&receipts), ["", "write_refused", ""]);
        assert!(receipts[1].rejected[0].problem.hint(Language::English).unwrap().contains("unit"));
    }
}

#[tokio::test]
async fn values_that_bson_cannot_hold_are_refused_alone() {
    let plant = with(json!({})).await;
    let deep = format!("{}1{}", "{\"a\":".repeat(101), "}".repeat(101));
    let input = [
        r#"{"a": 1, "a": 2}"#,
        r#"{"a\u0000": 1}"#,
        r#"{"a": 1e999}"#,
        r#"{"a": {"$date": "01/03/2026"}}"#,
        &deep,
        r#"{"_id": [1]}"#,
        "{}",
    ];
    let expected = [
        "field_name_invalid",
        "field_name_invalid",
        "value_invalid",
        "value_invalid",
        "limit_exceeded",
        "write_refused",
        "",
    ];
    assert_eq!(verdicts(&plant.deliver(input.join("\n")).await), expected);
}
