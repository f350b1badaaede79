//! What a process may still write after its power or its lease has gone.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use bson::doc;
use eclusa::{MessageState, Payloads};
use eclusa_tests::Outage;
use serde_json::json;

use crate::fixture::{Plant, eventually, replica_set, saw, standalone, unique};
use crate::proxy::{Action, Proxy};

const WRITES: [&str; 2] = ["update", "bulkWrite"];

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_that_the_server_has_is_in_doubt_after_a_power_loss() {
    let plant = Plant::new().await;
    let proxy = Proxy::before(&plant, json!({ "timeout_ms": 600_000 })).await;
    plant.delivery(json!({})).await;
    proxy.next(&["insert"], 1, || Action::Edit(|_| std::thread::sleep(Duration::from_secs(3600))));
    let Plant { runtime, eclusa, database, .. } = plant;
    drop(runtime);

    let mut command = eclusa.command(&["serve"]);
    Outage::prepare(&eclusa, &mut command);
    let service = eclusa.serve_with(command);
    let outage = Outage::begin(&eclusa);
    let route = "/v1/applications/app/deliveries/d/messages";
    let id = service.client().post(route, json!({ "_id": 1 })).expect(202)["id"].take();
    let out = database.collection::<bson::Document>("out");
    eventually("the server had it", async || saw(out.count_documents(doc! {}).await.unwrap()) == 1)
        .await;
    outage.strike(service);

    let runtime = eclusa.builder().open().await.unwrap();
    runtime.flush("app/d").await.unwrap();
    let record = runtime.message(id.as_str().unwrap().parse().unwrap()).await.unwrap();
    assert_eq!((record.state, record.attempts), (MessageState::Delivered, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upsert_that_waits_for_a_server_is_not_sent_once_its_lease_is_lost() {
    let to_store = Proxy::listen(replica_set().await.port, false);
    let store = to_store.uri().replace("/?", &format!("/{}?", unique("store")));
    let plant = Plant::with_store(standalone(), Some(store)).await;
    let to_server = Proxy::before(&plant, json!({ "timeout_ms": 600_000 })).await;
    plant.delivery(json!({ "mode": "upsert", "keys": "k" })).await;
    plant.runtime.send("app/d", Payloads::Json(r#"{"k": 1}"#), None).await.unwrap();

    let (asked, has_asked) = mpsc::channel();
    to_server.rule(move |_, _| asked.send(()).map_or(Action::Pass, |()| Action::Cut));
    let runtime = plant.runtime.clone();
    let flush = tokio::spawn(async move { runtime.flush("app/d").await });
    has_asked.recv().unwrap();
    to_store.rule(|_, _| Action::Cut);
    // A host trusts its leases for 6 seconds after its last heartbeat.
    tokio::time::sleep(Duration::from_secs(7)).await;
    drop(has_asked);

    flush.await.unwrap().unwrap_err();
    assert_eq!(plant.count("out", doc! {}).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_next_holder_waits_a_timeout_from_its_takeover() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    let plant = Plant::new().await;
    let proxy = Proxy::before(&plant, json!({ "timeout_ms": TIMEOUT.as_millis() })).await;
    plant.delivery(json!({ "mode": "upsert", "keys": "k" })).await;
    plant.runtime.send("app/d", Payloads::Json(r#"{"k": 1}"#), None).await.unwrap();
    let writes = Arc::new(Mutex::new(Vec::new()));
    let seen = writes.clone();
    proxy.rule(move |name, _| {
        let mut seen = seen.lock().unwrap();
        seen.extend(WRITES.contains(&name).then(Instant::now));
        if WRITES.contains(&name) && seen.len() == 1 {
            Action::Delay(TIMEOUT * 99)
        } else {
            Action::Pass
        }
    });
    let service = plant.eclusa.serve(&[]);
    eventually("it wrote", async || !writes.lock().unwrap().is_empty()).await;
    service.signal("STOP");
    tokio::time::sleep(TIMEOUT).await;

    let taken_over = Instant::now();
    drop(service);
    plant.runtime.flush("app/d").await.unwrap();
    assert!(
        *writes.lock().unwrap().last().unwrap() >= taken_over + TIMEOUT - Duration::from_millis(5)
    );
}
