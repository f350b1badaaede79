//! What `collect` and `deliver` print, and how they exit.

use std::process::Stdio;

use bson::doc;
use serde_json::json;

use crate::fixture::{Plant, SINCE, readings};

#[tokio::test]
async fn collect_prints_payloads_and_takes_parameters() {
    let plant = Plant::new().await;
    plant.insert([doc! { "_id": 1, "v": "7" }, doc! { "_id": 2, "v": 7 }]).await;
    plant.collector(json!({ "filter": { "v": "{{v}}" }, "parameters": "v" })).await;
    assert_eq!(
        plant.eclusa.run(&["collect", "app/c", "--param", "v=7"]).ok(),
        "{\"_id\":1,\"v\":\"7\"}\n"
    );
    assert_eq!(
        plant.eclusa.run(&["collect", "app/c", "--params", r#"{"v": 7}"#]).ok(),
        "{\"_id\":2,\"v\":7}\n"
    );
    let missing = plant.eclusa.run(&["collect", "app/c", "--lang", "pt-BR"]);
    assert_eq!(missing.code, Some(2));
    assert!(
        missing.err.starts_with("erro[parameter_missing]: Parâmetro(s) sem valor: v\n  dica: "),
        "{}",
        missing.err
    );
    assert!(plant.eclusa.run(&["collect", "ap/c"]).err.contains("Did you mean \"app\"?"));
}

#[tokio::test]
async fn a_closed_standard_output_moves_nothing() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    plant.collector(json!({ "filter": SINCE })).await;
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(
        plant
            .eclusa
            .command(&["collect", "app/c"])
            .stdout(writer)
            .stderr(Stdio::null())
            .status()
            .unwrap()
            .code(),
        Some(1)
    );
    assert_eq!(plant.numbers().await, [0, 1, 2]);
}

#[tokio::test]
async fn collect_delivers_to_each_route_and_fails_with_a_dead_message() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    plant.collection("out").insert_one(doc! { "_id": 1 }).await.unwrap();
    let deliveries = json!({ "d": { "collection": "out" }, "e": { "collection": "also" } });
    plant.application(json!({ "deliveries": deliveries })).await.unwrap();
    plant.collector(json!({ "filter": SINCE, "deliver_to": "d, app/e" })).await;
    assert_eq!(plant.eclusa.run(&["collect", "app/c", "--dry-run"]).ok().lines().count(), 3);
    let printed = plant.eclusa.run(&["collect", "app/c", "--json"]);
    assert_eq!(
        printed.json(),
        json!({
            "messages": 6,
            "failed": 1,
            "inserted": 5,
            "matched": 0,
            "modified": 0,
            "upserted": 0,
            "deleted": 0,
            "skipped": 0,
            "rejected": 1,
        })
    );
    assert_eq!(
        (printed.code, &printed.problems()[0]["details"]["cause_code"]),
        (Some(1), &json!("duplicate_key"))
    );
}

#[tokio::test]
async fn a_broken_line_is_reported_and_the_others_are_delivered() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let printed = plant
        .eclusa
        .feed(&["deliver", "app/d", "--json"], "{\"n\": 1}\n{\"n\": \n{\"n\": 3}\n\n5\n{\"n\": 6}");
    let found: Vec<_> = printed
        .problems()
        .iter()
        .map(|problem| json!([problem["code"], problem["details"]["line"]]))
        .collect();
    assert_eq!(
        (printed.code, found),
        (Some(1), vec![json!(["payload_invalid", 2]), json!(["payload_not_object", 5])])
    );
    assert_eq!((&printed.json()["messages"], &printed.json()["failed"]), (&json!(5), &json!(2)));
    assert_eq!(plant.written().await, [doc! { "n": 1 }, doc! { "n": 3 }, doc! { "n": 6 }]);
}

#[tokio::test]
async fn input_as_windows_saves_it_gives_the_same() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let text = "\u{feff}{\"a\": \"ação\"}\r\n\r\n{\r\n  \"a\": 2\r\n}";
    for input in
        [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        plant.eclusa.write("input", input);
        plant.eclusa.run(&["deliver", "app/d", "input"]).ok();
        assert_eq!(plant.written().await, [doc! { "a": "ação" }, doc! { "a": 2 }]);
        plant.collection("out").drop().await.unwrap();
    }
    assert!(
        plant
            .eclusa
            .feed(&["deliver", "app/d"], b"{\"a\": \"a\xe7\xe3o\"}")
            .err
            .contains("line 1: The text is not UTF-8")
    );
}

#[tokio::test]
async fn a_dry_run_shows_the_writes_and_receipts_show_the_effects() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "mode": "upsert", "keys": "k" })).await;
    let shown =
        plant.eclusa.feed(&["deliver", "app/d", "--dry-run", "--json"], r#"{"k": 1}"#).json();
    assert_eq!(
        shown["writes"],
        json!([{ "filter": { "k": { "$eq": 1 } }, "update": { "$set": { "k": 1 } }, "upsert": true }])
    );
    assert!(plant.written().await.is_empty());
    let shown = plant
        .eclusa
        .feed(&["deliver", "app/d", "--receipts", "--json"], "{\"k\": 1}\n{\"k\": 1}")
        .json();
    assert_eq!(
        shown["receipts"][1],
        json!({
            "line": 2,
            "receipt": {
                "inserted": 0, "matched": 1, "modified": 0, "upserted": 0, "deleted": 0, "skipped": 0, "rejected": [],
            },
        })
    );
}

#[tokio::test]
async fn a_payload_cannot_drive_the_terminal() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "mode": "upsert", "keys": "k" })).await;
    let printed = plant.eclusa.feed(&["deliver", "app/d"], r#"{"k": 1, "a.\u001b[2J\nerror": 1}"#);
    assert!(!printed.err.contains('\u{1b}') && printed.err.lines().count() == 2, "{}", printed.err);
}

#[tokio::test]
async fn a_table_shows_a_value_of_any_length() {
    let plant = Plant::new().await;
    let long = "x".repeat(70_000);
    plant.insert(readings(0..1)).await;
    let filter = json!({ "at": { "$gt": { "$date": "{{last_run}}" } }, "n": { "$ne": "{{v}}" } });
    plant.collector(json!({ "filter": filter, "parameters": "v" })).await;
    plant.collect_with(json!({ "v": long })).await;
    assert!(plant.eclusa.run(&["checkpoint", "show", "app/c"]).ok().contains(&long));
}
