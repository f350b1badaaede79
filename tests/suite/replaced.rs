//! Sources that are dropped, rebuilt or restored under a running job.

use std::time::Duration;

use bson::{Document, doc};
use eclusa_tests::Server;
use serde_json::{Value, json};

use crate::fixture::{
    Plant, SINCE, UNDONE, at, codes, eventually, expect, queue, readings, replica_set, saw, sorted,
};
use crate::proxy::{Action, Proxy};
use crate::watermark_types::{add, since};

#[tokio::test]
async fn a_sequence_stops_at_a_collection_that_was_loaded_again() {
    // The second sequence could be epoch seconds.
    for (plant, first) in
        [(Plant::new().await, 0), (Plant::on(replica_set().await).await, 1_000_000_001)]
    {
        let reload = async |count| {
            plant.collection("in").drop().await.unwrap();
            plant.insert((0..count).map(|n| doc! { "_id": n, "n": n, "v": first + n })).await;
        };
        reload(4).await;
        plant.collector(json!({ "filter": since("v", "$numberLong") })).await;
        assert_eq!(plant.collect().await.len(), 4);
        reload(7).await;
        expect(
            &plant.failure().await,
            "source_replaced",
            &["checkpoint reset app/c", "checkpoint keep app/c"],
        );
        expect(&plant.trouble().await.unwrap(), "source_replaced", &[]);
        plant.eclusa.line("checkpoint reset app/c").ok();
        assert_eq!(plant.collect().await.len(), 7);

        reload(8).await;
        plant.failure().await;
        plant.eclusa.line("checkpoint keep app/c").ok();
        assert_eq!([plant.numbers().await, plant.numbers().await], [vec![7], vec![]]);
        reload(8).await;
        expect(&plant.failure().await, "source_replaced", &[]);
    }
}

#[tokio::test]
async fn a_time_goes_on_in_a_collection_that_out_rebuilds() {
    for server in [crate::fixture::standalone(), replica_set().await] {
        // Without an `_id` of their own, the rows get new ones each time.
        for shape in [doc! { "$set": { "kept": true } }, doc! { "$unset": "_id" }] {
            let plant = Plant::on(server).await;
            let rebuild = async |numbers: Vec<i32>| {
                let raw = plant.collection("raw");
                raw.insert_many(
                    numbers.into_iter().map(|n| doc! { "n": n, "at": at((n / 2).into()) }),
                )
                .await
                .unwrap();
                raw.aggregate([shape.clone(), doc! { "$out": "in" }]).await.unwrap();
            };
            rebuild(vec![2, 3, 8, 9]).await;
            plant.collector(json!({ "filter": SINCE })).await;
            assert_eq!(plant.collect().await.len(), 4);
            for added in [vec![4, 20], vec![30]] {
                rebuild(added.clone()).await;
                let (run, text) = plant.run(json!({})).await.unwrap();
                let came = Vec::from_iter(text.lines().map(|line| line.parse::<Value>().unwrap()));
                assert_eq!(
                    sorted(&came),
                    Vec::from_iter(added.into_iter().map(i64::from)),
                    "{shape}"
                );
                let doubt = shape.contains_key("$unset").then_some("source_replaced");
                assert_eq!(codes(&run.warnings), Vec::from_iter(doubt));
                assert_eq!(plant.numbers().await, [0; 0]);
            }
        }
    }
}

#[tokio::test]
async fn other_documents_of_the_same_day_come_from_a_collection_that_was_loaded_again() {
    let plant = Plant::new().await;
    plant.collector(json!({ "filter": SINCE })).await;
    for numbers in [0..3, 3..5] {
        plant.collection("in").drop().await.unwrap();
        plant.insert(numbers.clone().map(|n| doc! { "n": n, "at": at(0) })).await;
        assert_eq!(plant.numbers().await, Vec::from_iter(numbers));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rebuild_during_a_run_or_a_slow_reload_repeats_nothing() {
    let plant = Plant::new().await;
    let proxy = Proxy::before(&plant, json!({})).await;
    let raw = plant.collection("raw");
    raw.insert_many(readings(0..5)).await.unwrap();
    let stages = [doc! { "$unset": "_id" }, doc! { "$out": "in" }];
    raw.aggregate(stages.clone()).await.unwrap();
    plant.collector(json!({ "filter": SINCE })).await;
    assert_eq!(plant.collect().await.len(), 5);
    let mut rebuild = Some((raw, stages, tokio::runtime::Handle::current()));
    proxy.rule(move |name, _| {
        if let Some((raw, stages, runtime)) = rebuild.take_if(|_| name == "find") {
            runtime.block_on(raw.aggregate(stages).into_future()).unwrap();
        }
        Action::Pass
    });
    expect(&plant.failure().await, "job_busy", &["replaced"]);
    assert_eq!(plant.numbers().await, [0; 0]);

    let stored = plant.stored("in").await;
    plant.collection("in").drop().await.unwrap();
    plant.database.create_collection("in").await.unwrap();
    assert_eq!(plant.numbers().await, [0; 0]);
    plant.insert(stored).await;
    assert_eq!(plant.numbers().await, [0; 0]);
}

#[tokio::test]
async fn an_owed_mark_never_reaches_the_documents_of_another_collection() {
    let plant = Plant::new().await;
    let proxy = Proxy::before(&plant, json!({})).await;
    plant.insert(readings(0..2)).await;
    plant.collector(queue(json!({ "filter": UNDONE }))).await;
    proxy.next(&["update"], 1, || Action::Cut);
    assert_eq!(codes(&plant.run(json!({})).await.unwrap().0.stopped), ["post_collect_owed"]);
    plant.collection("in").drop().await.unwrap();
    plant.insert(readings(0..3)).await;
    expect(&plant.failure().await, "source_replaced", &["discard-owed app/c"]);
    plant.eclusa.line("checkpoint discard-owed app/c").ok();
    assert_eq!(plant.numbers().await, [0, 1, 2]);
}

/// A replica set of one node, of which a copy can be taken and restored.
struct Set(Server);

impl Set {
    async fn start() -> Self {
        let server = Server::start(&["--replSet", "rs0"]);
        Server::initiate(&[&server]).await;
        Self(server)
    }

    /// Does something while it is stopped.
    async fn restart(&mut self, plant: &Plant, meanwhile: impl FnOnce(&Server)) {
        self.0.administer(doc! { "fsync": 1 }).await.unwrap();
        self.0.kill();
        meanwhile(&self.0);
        // The oplog is compared by seconds, and no real restore takes less than one.
        tokio::time::sleep(Duration::from_secs(1)).await;
        self.0.revive();
        eventually("it is primary", async || self.0.is_primary().await).await;
        eventually("both clients know", async || {
            saw(plant.collection("other").insert_one(Document::new()).await).is_ok()
                && plant.runtime.test_connection("db").await.unwrap().problem.is_none()
        })
        .await;
    }
}

#[tokio::test]
async fn a_watch_stops_at_a_restored_replica_set_and_at_no_restart() {
    for may_read_oplog in [true, false] {
        let mut set = Set::start().await;
        let plant = Plant::on(&set.0).await;
        let proxy = Proxy::before(&plant, json!({})).await;
        proxy.rule(move |_, command| match command.get_str("find") {
            Ok("oplog.rs") if !may_read_oplog => crate::proxy::error(13, "not authorized"),
            _ => Action::Pass,
        });
        plant.database.create_collection("in").await.unwrap();
        plant.collector(json!({ "operation": "watch" })).await;
        plant.collect().await;
        plant.insert(readings(0..1)).await;
        plant.take(1).await;
        let copy = tempfile::tempdir().unwrap();
        set.restart(&plant, |server| server.copy_data_to(copy.path())).await;
        plant.insert(readings(1..2)).await;
        plant.take(1).await;
        // The token then holds only a time, which the restored set takes.
        plant.collection("other").insert_one(Document::new()).await.unwrap();
        plant.collect().await;

        set.restart(&plant, |server| server.restore_data_from(copy.path())).await;
        expect(
            &plant.failure().await,
            "source_replaced",
            &["older copy", "checkpoint reset app/c"],
        );
        plant.eclusa.line("checkpoint reset app/c").ok();
        assert!(plant.collect().await.is_empty());
    }
}

#[tokio::test]
async fn after_a_restore_a_sequence_stops_and_a_time_warns() {
    let mut set = Set::start().await;
    let [sequence, time] = [Plant::on(&set.0).await, Plant::on(&set.0).await];
    sequence.collector(json!({ "filter": since("v", "$numberLong") })).await;
    time.collector(json!({ "filter": SINCE })).await;
    add(&sequence, [1]).await;
    time.insert(readings(0..1)).await;
    let copy = tempfile::tempdir().unwrap();
    set.restart(&sequence, |server| server.copy_data_to(copy.path())).await;
    add(&sequence, [2, 3]).await;
    eventually("it is back", async || {
        saw(time.collection("in").insert_many(readings(5..7)).await).is_ok()
    })
    .await;
    assert_eq!([sequence.take(3).await.len(), time.take(3).await.len()], [3, 3]);

    set.restart(&sequence, |server| server.restore_data_from(copy.path())).await;
    expect(&sequence.failure().await, "source_replaced", &["older copy"]);
    set.0
        .client()
        .await
        .database(time.database.name())
        .collection("in")
        .insert_many(readings(2..3))
        .await
        .unwrap();
    let printed = time.eclusa.line("collect app/c --json");
    assert_eq!(
        (&printed.json()["n"], &printed.problems()[0]["code"]),
        (&json!(2), &json!("source_replaced"))
    );
}
