//! `host.schema`.

use bson::doc;
use eclusa::MessageState::{Dead, Delivered, Pending};
use eclusa::{Item, Payloads};
use serde_json::{Value, json};

use super::{MESSAGES, jq, lines, ramp, received};
use crate::fixture::{Plant, SINCE, codes, expect, of_job, readings, verdicts};

/// The keys of a job that takes only payloads whose `n` is at most `most`.
fn up_to(most: i64) -> Value {
    let n = json!({ "type": "integer", "maximum": most });
    json!({ "host": { "schema": { "type": "object", "required": ["n"], "properties": { "n": n } } } })
}

#[tokio::test]
async fn a_post_that_breaks_it_gets_422_with_the_path_and_the_rule_and_stores_nothing() {
    let plant = Plant::new().await;
    plant.delivery(up_to(1)).await;
    let service = plant.eclusa.serve(&[]);
    let sender = plant.client(&service, "gateway", "--role send --scope app/d");
    let messages = ["en", "pt-BR"].map(|language| {
        let reply = sender.header("Accept-Language", language).post(MESSAGES, json!({ "n": 2 }));
        let problem = reply.expect(422);
        assert_eq!(problem["code"], "schema_violated");
        let faults = json!([{ "index": 0, "path": "/n", "rule": "maximum" }]);
        assert_eq!(problem["details"]["messages"], faults);
        problem["message"].as_str().unwrap().to_owned()
    });
    assert!(messages.iter().all(|text| text.contains("/n") && text.contains("maximum")));
    assert_ne!(messages[0], messages[1]);
    sender.header("Content-Type", "text/plain").send("POST", MESSAGES, "words").expect(422);

    let many = sender.header("Content-Type", "application/x-ndjson").header("Idempotency-Key", "k");
    let details = many.send("POST", MESSAGES, lines(ramp(0..152))).expect(422)["details"].take();
    let faults = details["messages"].as_array().unwrap();
    let indexes = Vec::from_iter(faults.iter().map(|fault| fault["index"].as_i64().unwrap()));
    assert_eq!((&details["count"], indexes), (&json!(150), Vec::from_iter(2..102)));
    let array = sender.post(&format!("{MESSAGES}?array=true"), json!([{ "n": 0 }, {}])).expect(422);
    let fault = &array["details"]["messages"][0];
    assert_eq!((&fault["index"], &fault["rule"]), (&json!(1), &json!("required")));
    assert_eq!(plant.runtime.messages(Default::default()).await.unwrap().len(), 0);

    // A refused post has not used its key up.
    many.send("POST", &format!("{MESSAGES}?wait=true"), lines(ramp(0..2))).expect(200);
    assert_eq!(plant.numbers_of("out").await, [0, 1]);
}

#[tokio::test]
async fn it_is_text_or_a_table_and_sees_a_payload_before_the_transformers_do() {
    let plant = Plant::new().await;
    let host = json!({ "schema": r#"{"type": "array", "items": {"type": "integer"}}"# });
    let receiver = plant.webhook(json!({ "host": host, "transformer": jq("{n: .[]}") })).await;
    let send = |text| plant.runtime.send("app/w", Payloads::Json(text), None);
    expect(&send(r#"[1, "2"]"#).await.unwrap_err(), "schema_violated", &["/1", "type"]);
    send("[1, 2]").await.unwrap();
    plant.runtime.flush("app/w").await.unwrap();
    assert_eq!(received(&receiver), [1, 2]);
}

#[tokio::test]
async fn one_that_is_invalid_or_refers_to_anything_remote_is_refused_on_saving() {
    let plant = Plant::new().await;
    let receiver = eclusa_tests::Receiver::start();
    plant.eclusa.write("other.json", "{}");
    let file = format!("file://{}", plant.eclusa.path("other.json").display());
    let refused = [
        json!("{"),
        json!({ "type": 5 }),
        json!({ "$ref": receiver.url }),
        json!({ "$ref": file }),
    ];
    for schema in refused {
        let problem =
            plant.try_delivery(json!({ "host": { "schema": schema } })).await.unwrap_err();
        expect(&problem, "config_invalid", &[]);
        let field = problem.field().unwrap();
        assert!(field.starts_with("applications.app.deliveries.d.host.schema"), "{field}");
    }
    let local = json!({ "$ref": "#/$defs/reading", "$defs": { "reading": { "required": ["n"] } } });
    plant.delivery(json!({ "host": { "schema": local } })).await;
    expect(&plant.rejection("{}").await, "schema_violated", &["required"]);
}

#[tokio::test]
async fn a_message_of_a_collector_or_a_copy_that_breaks_it_is_dead_until_it_is_relaxed() {
    let plant = Plant::new().await;
    plant.sink("strict", up_to(1)).await;
    plant.delivery(json!({ "host": { "copy_to": "strict" } })).await;
    plant.insert(readings(0..4)).await;
    plant.collector(json!({ "filter": SINCE, "deliver_to": "strict" })).await;
    assert_eq!(plant.eclusa.line("collect app/c").code, Some(1));
    plant.send(ramp(4..5)).await;
    plant.runtime.flush("app/strict").await.unwrap();
    assert_eq!(plant.numbers_of("strict").await, [0, 1]);
    assert_eq!(plant.numbers_of("out").await, [4]);
    let causes = plant.runtime.causes(Default::default()).await.unwrap();
    let causes = Vec::from_iter(causes.iter().map(|it| (&*it.job, &*it.code, it.count)));
    assert_eq!(causes, [("app/strict", "schema_violated", 3)]);

    plant.sink("strict", up_to(3)).await;
    plant.runtime.retrying().matching(of_job("app/strict", Dead)).await.unwrap();
    plant.runtime.flush("app/strict").await.unwrap();
    assert_eq!(plant.numbers_of("strict").await, [0, 1, 2, 3]);
    assert_eq!(plant.count_in(Dead).await, 1);
}

#[tokio::test]
async fn a_file_and_a_preview_are_checked_too() {
    let plant = Plant::new().await;
    plant.delivery(up_to(0)).await;
    assert_eq!(verdicts(&plant.deliver(lines(ramp(0..2))).await), ["", "schema_violated"]);
    assert_eq!(plant.count("out", doc! {}).await, 1);
    let keys = crate::fixture::merged(up_to(0), json!({ "collection": "out" }));
    let preview = plant.runtime.preview_delivery("app/d", keys, r#"{"n": 1}"#).await.unwrap();
    assert_eq!(codes(&preview.problems), ["schema_violated"]);
    assert!(preview.output.is_empty() && preview.steps.is_empty());
}

#[tokio::test]
async fn a_dry_run_says_how_many_retained_messages_a_new_schema_would_refuse() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    plant.send(ramp(0..8)).await;
    plant.post(ramp(8..10)).await;
    let foreseen = async |most| {
        let keys = crate::fixture::merged(json!({ "collection": "out" }), up_to(most));
        let edit = plant.runtime.edit(Item::Delivery("app/d".into())).dry_run(true);
        let mut warnings = edit.put(keys).await.unwrap().warnings;
        warnings.retain(|warning| warning.code() == "schema_refuses");
        warnings.pop()
    };
    assert_eq!(foreseen(9).await, None);
    let warning = foreseen(6).await.unwrap();
    expect(&warning, "schema_refuses", &["3", "10"]);
    let details = warning.details();
    assert_eq!([&details["count"], &details["total"]].map(Value::to_string), ["3", "10"]);
    assert_eq!((plant.count_in(Delivered).await, plant.count_in(Pending).await), (8, 2));
    plant.post(ramp(10..11)).await;
}
