//! jq steps, alone and in lists.

use bson::{Decimal128, doc};
use eclusa::{Item, MessageState, Payloads};
use serde_json::{Value, json};

use super::{jq, lines, ramp};
use crate::fixture::{Plant, at, expect, verdicts};

async fn with(transformer: Value) -> Plant {
    let plant = Plant::new().await;
    plant.delivery(json!({ "transformer": transformer })).await;
    plant
}

#[tokio::test]
async fn a_program_splits_filters_and_reshapes_an_envelope() {
    let program = r#".metrics[] | select(.q == "good" and .v != null)
        | {_id: .name, v: (.v | decimal_comma), unit: (.["eng.unit"] // "none")}"#;
    let plant = with(jq(program)).await;
    let envelope = json!({ "metrics": [
        { "name": "a.1", "v": "1.234,5", "q": "good", "eng.unit": "bar" },
        { "name": "a.2", "v": "1.234", "q": "good" },
        { "name": "a.3", "v": 7, "q": "good" },
        { "name": "a.4", "v": "1", "q": "bad" },
        { "name": "a.5", "q": "good" },
    ] });
    let malformed = json!({ "metrics": [{ "name": "a.6", "v": "12.5", "q": "good" }] });
    let receipts = plant.deliver(lines([envelope, json!({ "metrics": [] }), malformed])).await;
    assert_eq!(verdicts(&receipts), ["", "", "jq_failed"]);
    expect(&receipts[2].rejected[0].problem, "jq_failed", &["12.5"]);
    assert_eq!((receipts[1].inserted, receipts[1].held_back), (0, 0));
    let expected = [
        doc! { "_id": "a.1", "v": 1234.5, "unit": "bar" },
        doc! { "_id": "a.2", "v": 1234, "unit": "none" },
        doc! { "_id": "a.3", "v": 7, "unit": "none" },
    ];
    assert_eq!(plant.stored("out").await, expected);
}

#[tokio::test]
async fn numbers_keep_their_digits() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({ "transformer": jq("{a, b: (.a + 2), c, d}") })).await;
    let payload = r#"{"a": 9007199254740993, "c": 7.10, "d": 123456789012345678901234567890}"#;
    plant.runtime.send("app/w", Payloads::Json(payload), None).await.unwrap();
    plant.runtime.flush("app/w").await.unwrap();
    assert_eq!(
        receiver.arrivals()[0].body,
        r#"{"a":9007199254740993,"b":9007199254740995,"c":7.10,"d":123456789012345678901234567890}"#
    );
}

#[tokio::test]
async fn extended_json_keeps_its_types_through_steps_on_both_sides() {
    let plant = with(jq("{_id, values: .inner}")).await;
    let cost: Decimal128 = "1.10".parse().unwrap();
    let values = doc! { "long": 1_i64, "double": 2.0, "cost": cost, "at": at(1) };
    plant.insert([doc! { "_id": 1, "all": &values }]).await;
    let host = json!({ "transformer": jq("{_id, inner: .all}") });
    plant.collector(json!({ "format": "ejson", "deliver_to": "d", "host": host })).await;
    plant.eclusa.line("collect app/c").ok();
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1, "values": values }]);
}

#[tokio::test]
async fn a_program_is_checked_on_saving() {
    let plant = Plant::new().await;
    let refusal = async |program| {
        let transformer = json!([jq("."), jq(program)]);
        plant.try_delivery(json!({ "transformer": transformer })).await.unwrap_err()
    };
    let unknown = refusal(".a\n| nonsense").await;
    expect(&unknown, "config_invalid", &["line 2", "column 3", "nonsense"]);
    assert_eq!(unknown.field(), Some("applications.app.deliveries.d.transformer.1.jq"));
    for program in ["{a: ", "env", "$ENV", "input", "$undefined"] {
        expect(&refusal(program).await, "config_invalid", &["line 1"]);
    }
    expect(&refusal("").await, "config_invalid", &["no program"]);
    assert!(plant.runtime.get(&Item::Delivery("app/d".into())).await.is_err());
}

#[tokio::test]
async fn a_program_that_fails_loops_or_gives_no_json_fails_that_message_alone() {
    let program = r#"if .n == 1 then error("no good") elif .n == 3 then until(false; .)
        elif .n == 4 then {n: nan} else . end"#;
    let plant = with(jq(program)).await;
    plant.application(json!({ "limits": { "cpu": "300ms" } })).await.unwrap();
    let ids = plant.send(ramp(0..6)).await;
    assert_eq!(plant.numbers_of("out").await, [0, 2, 5]);
    assert_eq!(plant.count_in(MessageState::Dead).await, 3);
    expect(&plant.receipt(ids[1]).await.rejected[0].problem, "jq_failed", &["no good"]);
    expect(&plant.receipt(ids[3]).await.rejected[0].problem, "limit_exceeded", &[]);
}

#[tokio::test]
async fn a_later_step_refuses_one_item_and_a_retry_adds_only_that_one() {
    let steps = |check| json!([jq(".[]"), jq(check), jq("{n: (. * 10)}")]);
    let plant = with(steps(r#"if . == 2 then error("two") else . end"#)).await;
    let ids = plant.send([json!([1, 2, 3]), json!([4])]).await;
    let receipt = plant.receipt(ids[0]).await;
    assert_eq!((receipt.inserted, receipt.rejected.len(), receipt.rejected[0].index), (2, 1, 1));
    assert_eq!(plant.numbers_of("out").await, [10, 30, 40]);

    plant.delivery(json!({ "transformer": steps(".") })).await;
    plant.runtime.retry(ids[0]).await.unwrap();
    plant.runtime.flush("app/d").await.unwrap();
    plant.settled().await;
    assert_eq!(plant.numbers_of("out").await, [10, 20, 30, 40]);
}

#[tokio::test]
async fn a_program_has_the_variables_the_time_of_writing_dates_and_lookups() {
    let plant = Plant::new().await;
    let variables = json!({ "line": "L1", "zone": "America/Sao_Paulo" });
    plant.application(json!({ "variables": variables })).await.unwrap();
    plant.collection("products").insert_one(doc! { "sku": "V1", "name": "valve" }).await.unwrap();
    let program = r#"{line: $line, now: (now * 1000 | round), at: (.at | date("%d/%m/%Y %H:%M"; $zone)),
        name: lookup("products"; {sku}).name}"#;
    let keys = json!({ "transformer": jq(program), "timestamp_field": "written" });
    plant.delivery(crate::fixture::merged(keys, json!({ "host": { "lookup": "products" } }))).await;
    plant.send([json!({ "sku": "V1", "at": "01/03/2024 05:00" })]).await;
    let written = plant.written().await.remove(0);
    let time = *written.get_datetime("written").unwrap();
    let now = time.timestamp_millis();
    let expected = doc! { "line": "L1", "now": now, "at": at(0), "name": "valve", "written": time };
    assert_eq!(written, expected);
}

#[tokio::test]
async fn a_template_splits_an_array_for_insert_many_and_points_to_jq_for_more() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "mode": "insert-many", "template": "{{payload.metrics}}" })).await;
    plant.send([json!({ "metrics": Vec::from_iter(ramp(0..3)) })]).await;
    assert_eq!(plant.numbers_of("out").await, [0, 1, 2]);
    let computing = plant.try_delivery(json!({ "template": r#"{"v": "{{payload.v * 2}}"}"# }));
    let hint = computing.await.unwrap_err().hint(eclusa::Language::English).unwrap().to_owned();
    assert!(hint.contains("jq") && hint.contains(".v * 2"), "{hint}");
}

#[tokio::test]
async fn a_store_lists_a_built_in_step_once_it_is_used_and_an_export_keeps_its_form() {
    let plant = Plant::new().await;
    let names = async || {
        Vec::from_iter(plant.runtime.plugins().await.unwrap().into_iter().map(|row| row.name))
    };
    assert_eq!(names().await, ["mongodb"]);
    let steps = json!([jq(".[]"), { "plugin": "jq", "settings": { "program": "{n: .}" } }]);
    plant.delivery(json!({ "transformer": steps })).await;
    assert_eq!(names().await, ["jq", "mongodb"]);

    let elsewhere = eclusa_tests::Eclusa::default();
    elsewhere.apply(plant.eclusa.line("export").ok());
    let exported = elsewhere.line("export --json").json();
    assert_eq!(exported["applications"]["app"]["deliveries"]["d"]["transformer"], steps);
}
