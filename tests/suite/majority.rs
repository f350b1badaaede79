//! Writes that only the primary has, and that an election may undo.

use std::time::Duration;

use bson::{DateTime, Document, doc};
use eclusa_tests::Server;
use mongodb::options::WriteConcern;
use serde_json::{Value, json};

use crate::fixture::{Plant, SINCE, UNDONE, alone, eventually, expect, queue, sorted};

const JOBS: [&str; 3] = ["paged", "windowed", "queue"];

/// One collector of each kind that keeps state.
async fn plant(members: &[Server], host: Value) -> Plant {
    let mut plant = Plant::on(&members[0]).await;
    let hosts = Vec::from_iter(members.iter().map(Server::host)).join(",");
    plant.uri = format!("mongodb://{hosts}/?replicaSet=rs0");
    plant.database =
        mongodb::Client::with_uri_str(&plant.uri).await.unwrap().database(plant.database.name());
    plant.database.create_collection("in").write_concern(WriteConcern::majority()).await.unwrap();
    plant.connect(json!({ "timeout_ms": 3000 })).await.unwrap();
    define(&plant, host).await;
    plant
}

async fn define(plant: &Plant, host: Value) {
    let since: Value = SINCE.parse().unwrap();
    let by_number = json!({ "$group": { "_id": "$_id", "n": { "$first": "$n" } } });
    let mut collectors = json!({
        "paged": { "filter": since },
        "windowed": { "pipeline": [{ "$match": since }, by_number] },
        "queue": queue(json!({ "filter": UNDONE })),
    });
    for job in JOBS {
        collectors[job]["collection"] = "in".into();
        collectors[job]["host"] = host.clone();
    }
    plant.application(json!({ "collectors": collectors })).await.unwrap();
}

async fn write(plant: &Plant, concern: WriteConcern) {
    let documents = (0..100).map(|n| doc! { "n": n, "at": DateTime::now() });
    let source = plant.collection("in");
    source.insert_many(Vec::<Document>::from_iter(documents)).write_concern(concern).await.unwrap();
    tokio::time::sleep(Duration::from_millis(5)).await;
}

/// One run of a job: its payloads, and the problem that it had.
async fn run(plant: &Plant, job: &str) -> (Vec<Value>, Option<eclusa::Problem>) {
    let mut out = Vec::new();
    let run = plant.runtime.collect(&format!("app/{job}")).write_to(&mut out).await;
    let payloads = serde_json::Deserializer::from_slice(&out).into_iter().map(Result::unwrap);
    (payloads.collect(), run.map_or_else(Some, |run| run.stopped))
}

async fn check_each_comes_once(plant: &Plant, job: &str) {
    let (payloads, problem) = run(plant, job).await;
    assert_eq!((sorted(&payloads), problem), (Vec::from_iter(0..100), None), "{job}");
    assert_eq!(run(plant, job).await, (vec![], None), "{job}");
}

#[tokio::test]
async fn what_is_rolled_back_is_never_handed_over() {
    let _alone = alone().await;
    let mut members = [(); 3].map(|()| Server::start(&["--replSet", "rs0"]));
    Server::initiate(&members.each_ref()).await;
    let plant = plant(&members, json!({})).await;
    let all = plant.database.create_collection("all");
    all.write_concern(WriteConcern::nodes(3)).await.unwrap();
    for secondary in &members[1..] {
        secondary.fail_point("stopReplProducer", "alwaysOn", doc! {}).await;
    }
    write(&plant, WriteConcern::nodes(1)).await;
    let early = futures_util::future::join_all(JOBS.map(|job| run(&plant, job))).await;
    for (payloads, problem) in early {
        assert_eq!(payloads, Vec::<Value>::new());
        assert_eq!(problem.as_ref().map(eclusa::Problem::code), Some("majority_stalled"));
    }

    members[0].kill();
    for secondary in &members[1..] {
        secondary.fail_point("stopReplProducer", "off", doc! {}).await;
    }
    eventually("one was elected", async || {
        members[1].is_primary().await || members[2].is_primary().await
    })
    .await;
    plant.connect(json!({ "timeout_ms": 30_000 })).await.unwrap();
    assert_eq!(plant.count("in", doc! {}).await, 0);
    write(&plant, WriteConcern::majority()).await;
    for job in JOBS {
        check_each_comes_once(&plant, job).await;
    }
}

#[tokio::test]
async fn a_stalled_majority_is_named_and_has_two_ways_out() {
    let _alone = alone().await;
    let mut members = [(); 3].map(|()| Server::start(&["--replSet", "rs0"]));
    Server::initiate_with_arbiter(&[&members[0], &members[1]], Some(&members[2])).await;
    let waiting = plant(&members, json!({})).await;
    let hasty = plant(&members, json!({})).await;
    members[1].kill();
    for plant in [&waiting, &hasty] {
        write(plant, WriteConcern::nodes(1)).await;
    }
    let stalled = futures_util::future::join_all(JOBS.map(|job| run(&waiting, job))).await;
    for (payloads, problem) in stalled {
        assert!(payloads.is_empty());
        expect(&problem.unwrap(), "majority_stalled", &["arbiter", "host.read_concern"]);
    }
    assert!(waiting.findings().await.iter().any(|found| found.code() == "majority_stalled"));

    define(&hasty, json!({ "read_concern": "local" })).await;
    for job in JOBS {
        check_each_comes_once(&hasty, job).await;
    }
    waiting.delivery(json!({})).await;
    waiting.post([json!({})]).await;
    expect(&waiting.runtime.flush("app/d").await.unwrap_err(), "timeout", &["did not confirm"]);
    members[1].revive();
    let confirmed = waiting.database.create_collection("back");
    confirmed.write_concern(WriteConcern::majority()).await.unwrap();
    for job in JOBS {
        check_each_comes_once(&waiting, job).await;
    }
}
