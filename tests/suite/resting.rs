//! Collectors that find nothing, and schedules that ask for too much.

use bson::doc;
use eclusa::MessageState::Pending;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fixture::{
    Plant, SINCE, UNDONE, codes, eventually, merged, on_both_stores, queue, readings, replica_set,
    saw,
};

on_both_stores!(another_process_sees_each_idle_run_and_a_failure_after_them);

async fn last_run(plant: &Plant) -> eclusa::LastRun {
    let last = async || plant.runtime.status("app").await.unwrap().collectors.remove(0).last_run;
    eventually("it has run", async || last().await.is_some()).await;
    last().await.unwrap()
}

/// Waits for a run that begins after this call, and finds nothing.
async fn next_idle_run(plant: &Plant) {
    let now = Timestamp::now();
    let is_next = |run: eclusa::LastRun| run.caught_up_at > Some(now) && run.messages == 0;
    eventually("it has found nothing", async || is_next(saw(last_run(plant).await))).await;
}

/// Every record but the service's heartbeat.
fn records(plant: &Plant) -> Vec<(String, Vec<u8>)> {
    let store = rusqlite::Connection::open(plant.eclusa.path("data/eclusa.db")).unwrap();
    let mut all = store
        .prepare("SELECT * FROM records WHERE key NOT LIKE 'heartbeat%' ORDER BY key")
        .unwrap();
    all.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
}

#[tokio::test]
async fn a_collector_at_rest_writes_nothing_and_a_kill_then_loses_and_repeats_nothing() {
    let until_now = r#"{"at": {"$gt": {"$date": "{{last_run}}"}, "$lte": {"$date": "{{now}}"}}}"#;
    for keys in [
        json!({ "filter": SINCE }),
        json!({ "filter": until_now }),
        json!({ "operation": "watch", "copy_existing": true }),
        queue(json!({ "filter": UNDONE })),
    ] {
        let plant = Plant::on(replica_set().await).await;
        plant.insert(readings(0..3)).await;
        plant.collector(merged(keys.clone(), json!({ "every": "100ms" }))).await;
        let service = plant.eclusa.serve(&[]);
        for _ in 0..2 {
            next_idle_run(&plant).await;
        }
        let before = records(&plant);
        for n in 0..3 {
            // A write elsewhere moves a change stream's token.
            plant.collection("other").insert_one(doc! { "n": n }).await.unwrap();
            next_idle_run(&plant).await;
        }
        let changed = Vec::from_iter(
            records(&plant).into_iter().filter(|it| !before.contains(it)).map(|(key, _)| key),
        );
        assert_eq!(changed, [""; 0], "{keys}");

        drop(service);
        plant.insert(readings(3..4)).await;
        let _service = plant.eclusa.serve(&[]);
        next_idle_run(&plant).await;
        assert_eq!(plant.count_in(Pending).await, 4, "{keys}");
    }
}

#[tokio::test]
async fn a_reset_replaces_a_checkpoint_that_was_only_in_memory() {
    let plant = Plant::on(replica_set().await).await;
    plant.insert(readings(0..3)).await;
    plant.collector(json!({ "operation": "watch", "copy_existing": true, "every": "1s" })).await;
    let _serving = plant.serve();
    for n in 0..3 {
        plant.collection("other").insert_one(doc! { "n": n }).await.unwrap();
        next_idle_run(&plant).await;
    }
    plant.runtime.reset_checkpoint_to("app/c", None, None).await.unwrap();
    eventually("it has copied again", async || saw(plant.count_in(Pending).await) == 6).await;
}

async fn another_process_sees_each_idle_run_and_a_failure_after_them(plant: Plant) {
    plant.insert(readings(0..1)).await;
    plant.collector(json!({ "filter": SINCE, "every": "100ms" })).await;
    let service = plant.eclusa.serve(&[]);
    for _ in 0..2 {
        next_idle_run(&plant).await;
    }
    let caught_up_at = last_run(&plant).await.caught_up_at;
    plant.collection("in").drop().await.unwrap();
    eventually("it fails", async || saw(last_run(&plant).await).problem.is_some()).await;
    assert!(last_run(&plant).await.caught_up_at >= caught_up_at);

    plant.insert(readings(1..2)).await;
    next_idle_run(&plant).await;
    assert!(service.stop().success());
    let health = plant.runtime.status("app").await.unwrap().collectors.remove(0).health;
    assert_eq!((health.state, plant.count_in(Pending).await), ("working", 2));
}

#[tokio::test]
async fn runs_that_must_wait_are_said_to_be_late() {
    let plant = Plant::new().await;
    plant.insert(readings(0..1)).await;
    // A server that does not answer makes each run as slow as a machine that is too busy would.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let job = |n| (format!("c{n:03}"), json!({ "collection": "in", "every": "100ms" }));
    let slow = json!({ "uri": format!("mongodb://{}", silent.local_addr().unwrap()), "database": "a", "timeout_ms": 600 });
    let configuration = json!({
        "connections": { "slow": slow },
        "applications": { "slow": { "connection": "slow", "collectors": Value::from_iter((0..200).map(job)) } },
    });
    plant.eclusa.apply(&configuration.to_string());
    plant.collector(json!({ "filter": SINCE, "every": "100ms" })).await;
    let service = plant.eclusa.serve(&[]);
    let is_late =
        async || codes(&saw(last_run(&plant).await).warnings).contains(&"job_late".into());
    eventually("it is late", is_late).await;
    assert!(plant.eclusa.line("status app").out.contains("begin late"));
    service.client().get("/v1/status").expect(200);

    plant.eclusa.line("pause slow").ok();
    eventually("it is on time", async || !is_late().await).await;
    assert_eq!(plant.count_in(Pending).await, 1);
}
