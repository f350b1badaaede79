//! Each file of `docs/recipes.md`, with only its addresses changed.

use std::fs;

use bson::{Document, doc};
use eclusa::MessageState::Pending;
use eclusa_tests::{Printed, Receiver, guest, root};
use serde_json::{Value, json};

use crate::fixture::{Plant, at, eventually, readings, replica_set, saw};

/// The head office has a database of its own on the same server.
fn office(plant: &Plant) -> mongodb::Database {
    plant.database.client().database(&format!("{}_office", plant.database.name()))
}

fn apply(plant: &Plant, files: &[&str], receiver: &str) {
    for file in files {
        let uri = format!("{}/?directConnection=true", plant.uri);
        let text = fs::read_to_string(root().join("examples").join(file))
            .unwrap()
            .replace("mongodb://127.0.0.1:27017", "URI")
            .replace("mongodb://127.0.0.1:27018", "URI")
            .replace("\"URI\"", &format!("\"{uri}\""))
            .replace("database = \"plant\"", &format!("database = \"{}\"", plant.database.name()))
            .replace("database = \"office\"", &format!("database = \"{}\"", office(plant).name()))
            .replace("https://erp.example/orders", receiver);
        plant.eclusa.write(file, text);
    }
    let mut command = plant.eclusa.command(&[&["apply"], files].concat());
    let applied =
        Printed::of(command.env("ERP_SECRET", Receiver::SECRET).env("CHAT_URL", receiver), b"");
    applied.ok();
    assert_eq!(applied.err, "", "a recipe gives no warning");
}

async fn store(plant: &Plant, collection: &str, documents: impl IntoIterator<Item = Document>) {
    plant.collection(collection).insert_many(documents).await.unwrap();
}

#[tokio::test]
async fn history() {
    let plant = Plant::new().await;
    apply(&plant, &["history.toml"], "");
    let reading = r#"{"tag": "a", "value": 1, "at": "2024-03-01T08:00:00Z"}"#;
    plant.eclusa.feed(&["deliver", "plant/history"], reading.repeat(2)).ok();
    let stored = doc! { "tag": "a", "at": at(0), "received_at": { "$type": "date" } };
    assert_eq!(plant.count("history", stored).await, 2);
}

#[tokio::test]
async fn current_state() {
    let plant = Plant::new().await;
    apply(&plant, &["plant.toml"], "");
    let readings = [2, 1].map(|n| doc! { "tag": "a", "value": n, "at": at(n) });
    store(&plant, "readings", readings).await;
    plant.eclusa.line("collect plant/readings").ok();
    assert_eq!(plant.count("state", doc! {}).await, 1);
    assert_eq!(plant.count("state", doc! { "value": 2, "at": at(2) }).await, 1);
}

#[tokio::test]
async fn a_gateway() {
    let plant = Plant::new().await;
    apply(&plant, &["gateway.toml"], "");
    let service = plant.eclusa.serve(&[]);
    let route = "/v1/applications/plant/deliveries/history/messages?wait=true";
    let (oven, flow) = ("Line1.Oven.Temp", "Line1.Flow");
    let good = |name, v| json!({ "name": name, "v": v, "q": "good" });
    let post = |time: &str, metrics: &[Value]| {
        let envelope = json!({ "time": format!("01/03/2024 {time}:00"), "metrics": metrics });
        service.client().post(route, envelope)
    };
    let bad_quality = json!({ "name": oven, "v": "9.999", "q": "bad" });
    post("05:00", &[good(oven, "1.244,5"), good(flow, "7,5")]).expect(200);
    post("05:01", &[good(oven, "1.248"), json!({ "name": flow, "q": "good" })]).expect(200);
    post("05:02", &[good(oven, "1.251"), good(flow, "7,75")]).expect(200);
    post("05:03", &[good(oven, "1.252,25"), bad_quality]).expect(200);
    // A value with a decimal point is rejected, and its neighbour goes on.
    let receipt = &post("06:00", &[good(flow, "12.5"), good(flow, "7,5")]).expect(422)["details"];
    assert_eq!(receipt["receipt"]["inserted"], 1);
    let refusal = post("06:01", &[good(oven, "1.300"), json!({ "v": 1 })]).expect(422);
    let fault = json!({ "index": 0, "path": "/metrics/1", "rule": "required" });
    assert_eq!(refusal["details"]["messages"], json!([fault]));

    eventually("all is settled", async || saw(plant.count_in(Pending).await) == 0).await;
    let holds = async |collection, readings: &[(&str, f64, i64)]| {
        assert_eq!(plant.count(collection, doc! {}).await, readings.len() as u64, "{collection}");
        for (tag, value, minute) in readings {
            let reading = doc! { "tag": tag, "value": value, "at": at(minute * 60) };
            assert_eq!(
                plant.count(collection, reading.clone()).await,
                1,
                "{collection}: {reading}"
            );
        }
    };
    holds("history", &[(oven, 1244.5, 0), (flow, 7.5, 0), (oven, 1251.0, 2), (flow, 7.5, 60)])
        .await;
    holds("state", &[(oven, 1252.25, 3), (flow, 7.5, 60)]).await;
    holds("alarms", &[(oven, 1251.0, 2), (oven, 1252.25, 3)]).await;
}

#[tokio::test]
async fn an_outbound_queue() {
    let plant = Plant::new().await;
    let receiver = Receiver::start();
    apply(&plant, &["queue.toml"], &receiver.url);
    store(&plant, "orders", [doc! { "_id": 1, "revision": 1 }]).await;
    plant.eclusa.line("collect plant/orders").ok();
    let payloads = Vec::from_iter(receiver.taken().into_iter().map(|(_, payload)| payload));
    assert_eq!(payloads, [json!({ "_id": 1, "revision": 1 })]);
    assert_eq!(plant.count("orders", doc! { "sent": true }).await, 1);
}

#[tokio::test]
async fn a_mirror() {
    let plant = Plant::on(replica_set().await).await;
    apply(&plant, &["mirror.toml"], "");
    store(&plant, "orders", (0..3).map(|n| doc! { "_id": n, "at": at(n.into()) })).await;
    plant.eclusa.line("collect plant/orders").ok();
    let verified = plant.eclusa.line("verify plant/orders");
    assert!(verified.ok().starts_with("3 checked: 0 missing"), "{verified:?}");
}

#[tokio::test]
async fn copy_a_database() {
    let plant = Plant::on(replica_set().await).await;
    store(&plant, "in", readings(0..3)).await;
    store(&plant, "orders", readings(0..2)).await;
    plant.index(doc! { "at": 1 }).await;
    apply(&plant, &["database.toml"], "");
    let _service = plant.eclusa.serve(&[]);
    let verified = "5 checked: 0 missing, 0 different, 0 extra\n";
    eventually("the copy agrees", async || saw(plant.eclusa.line("verify site7").out) == verified)
        .await;
    let copy = office(&plant).collection::<Document>("in");
    assert_eq!(copy.count_documents(doc! {}).await.unwrap(), 3);
    assert_eq!(copy.list_index_names().await.unwrap(), ["_id_", "at_1"]);
}

#[tokio::test]
async fn a_legacy_sequence_number() {
    let plant = Plant::new().await;
    apply(&plant, &["sequence.toml"], "");
    for numbers in [[1, 3], [2, 4]] {
        store(&plant, "legacy", numbers.map(|n| doc! { "_id": n, "seq": n })).await;
        plant.eclusa.line("collect plant/legacy").ok();
    }
    assert_eq!(plant.stored("events").await, [1, 2, 3, 4].map(|n| doc! { "_id": n, "seq": n }));
}

#[tokio::test]
async fn enrichment() {
    let plant = Plant::new().await;
    plant.runtime.add_plugin(guest("products")).await.unwrap();
    apply(&plant, &["enrichment.toml"], "");
    store(&plant, "products", [doc! { "sku": "V1", "name": "valve" }]).await;
    plant.eclusa.feed(&["deliver", "plant/readings"], r#"{"sku": "V1"}"#).ok();
    assert_eq!(plant.count("readings", doc! { "product": "valve" }).await, 1);
}

#[tokio::test]
async fn several_sites() {
    let plant = Plant::new().await;
    apply(&plant, &["sites.toml", "site-7.toml"], "");
    store(&plant, "readings", [doc! { "tag": "a", "at": at(1) }]).await;
    plant.eclusa.line("collect site/readings").ok();
    let arrived = doc! { "site": 7, "reading": { "tag": "a", "at": at(1) } };
    let readings = office(&plant).collection::<Document>("readings");
    assert_eq!(readings.count_documents(arrived).await.unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_silent_gateway() {
    // A chat's incoming webhook checks no signature, and shows the `text` of a JSON object.
    let (shown, mut chat) = tokio::sync::mpsc::unbounded_channel();
    let show = async move |axum::Json(body): axum::Json<Value>| {
        shown.send(body["text"].as_str().unwrap().to_owned()).unwrap();
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/hooks/T0KEN", listener.local_addr().unwrap());
    let routes = axum::Router::new().route("/hooks/T0KEN", axum::routing::post(show));
    tokio::spawn(axum::serve(listener, routes).into_future());
    let mut next_text = async || {
        eventually("the chat shows a text", async || !chat.is_empty()).await;
        chat.recv().await.unwrap()
    };

    let plant = Plant::new().await;
    apply(&plant, &["silence.toml"], &url);
    // 1970 began on a Thursday, and noon in UTC is within the shift.
    const WEEK: i64 = 7 * 24 * 3600;
    let to_thursday_noon = WEEK - jiff::Timestamp::now().as_second() % WEEK + 12 * 3600;
    plant.eclusa.move_clock(to_thursday_noon);
    let mut deliver = plant.eclusa.command(&["deliver", "plant/readings"]);
    Printed::of(plant.eclusa.with_movable_clock(&mut deliver), b"{}").ok();
    let mut serve = plant.eclusa.command(&["serve"]);
    plant.eclusa.with_movable_clock(&mut serve);
    let service = plant.eclusa.serve_with(serve);

    plant.eclusa.move_clock(to_thursday_noon + 11 * 60);
    let text = next_text().await;
    let start = "Something is wrong with plant/readings: plant/readings has had no message since ";
    assert!(text.starts_with(start) && text.contains("one every 10m\nCheck whatever"), "{text}");
    let route = "/v1/applications/plant/deliveries/readings/messages";
    service.client().post(route, json!({ "tag": "a" })).expect(202);
    assert_eq!(next_text().await, "Working again: plant/readings");
}
