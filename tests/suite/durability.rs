//! 100,000 documents flow by watermark and by post-collect while things break. Each must
//! reach its destination once, and none may be marked before it is safely handed over.

use std::collections::HashSet;
use std::time::Duration;

use bson::doc;
use eclusa::{Item, MessageFilter, MessageState};
use eclusa_tests::Server;
use mongodb::IndexModel;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::json;

use crate::dns::in_namespace;
use crate::fixture::{Plant, SINCE, alone, at, eventually, of_job, readings, saw};

pub(crate) const COUNT: i32 = 100_000;

/// The payloads have no `_id`, so a repeat would show as a second document.
pub(crate) async fn flows(plant: &Plant) {
    for keys in [doc! { "at": 1, "_id": 1 }, doc! { "done": 1 }] {
        plant
            .collection("in")
            .create_index(IndexModel::builder().keys(keys).build())
            .await
            .unwrap();
    }
    let collector = |to, filter: &str, update| {
        json!({
            "collection": "in",
            "every": "250ms",
            "limit": 500,
            "projection": { "n": 1, "_id": 0 },
            "deliver_to": to,
            "filter": filter,
            "post_collect": update,
        })
    };
    let jobs = json!({
        "collectors": {
            "paged": collector("by_watermark", SINCE, None),
            "queue": collector(
                "by_marking",
                r#"{"done": false}"#,
                Some(json!({ "$set": { "done": true } })),
            ),
        },
        "deliveries": {
            "by_watermark": { "collection": "by_watermark" },
            "by_marking": { "collection": "by_marking" },
        },
    });
    plant.application(jobs).await.unwrap();
}

/// The `part`th of `parts` shares of the documents. Many share a date.
pub(crate) async fn feed(plant: &Plant, part: i32, parts: i32) {
    let numbers = COUNT * part / parts..COUNT * (part + 1) / parts;
    plant
        .insert(
            numbers.map(|n| doc! { "_id": n, "n": n, "at": at((n / 700).into()), "done": false }),
        )
        .await;
}

async fn numbers(plant: &Plant, collection: &str, filter: bson::Document) -> HashSet<i64> {
    let found = plant.collection(collection).distinct("n", filter).await.unwrap();
    found.iter().map(|n| n.as_i32().unwrap().into()).collect()
}

/// With nothing running: whatever is marked is at the destination or in the outbox.
async fn check_marks(plant: &Plant) {
    let mut unsafe_marks = numbers(plant, "in", doc! { "done": true }).await;
    let mut filter = MessageFilter::default();
    filter.job = Some("app/by_marking".into());
    filter.state = Some(MessageState::Pending);
    filter.limit = Some(usize::MAX);
    for record in plant.runtime.messages(filter).await.unwrap() {
        let payload: serde_json::Value = record.message.payload.get().parse().unwrap();
        let number = bson::Bson::try_from(payload["n"].clone()).unwrap();
        unsafe_marks.remove(&number.to_string().parse().unwrap());
    }
    assert!(unsafe_marks.is_subset(&numbers(plant, "by_marking", doc! {}).await));
}

async fn arrived(plant: &Plant) -> u64 {
    let count = async |name| plant.collection(name).estimated_document_count().await.unwrap_or(0);
    count("by_watermark").await + count("by_marking").await
}

/// Returns once the flow has visibly moved, so that what breaks next breaks under way.
pub(crate) async fn under_way(plant: &Plant) {
    let before = arrived(plant).await;
    eventually("the flow moved", async || saw(arrived(plant).await) > before).await;
}

pub(crate) async fn check_each_came_once(plant: &Plant, count: i32) {
    let is_idle = async || {
        let status = plant.runtime.status("app").await.unwrap();
        status.deliveries.iter().all(|job| job.backlog.pending == 0)
            && status.collectors.iter().all(|job| job.state.owed == 0)
    };
    for name in ["by_watermark", "by_marking"] {
        let last = doc! { "n": count - 1 };
        eventually("all arrived", async || {
            is_idle().await
                && plant
                    .collection(name)
                    .find_one(last.clone())
                    .await
                    .is_ok_and(|found| found.is_some())
        })
        .await;
    }
    eventually("all were marked", async || {
        saw(plant.count("in", doc! { "done": false }).await) == 0 && is_idle().await
    })
    .await;
    for name in ["by_watermark", "by_marking"] {
        assert_eq!(
            (plant.count(name, doc! {}).await, numbers(plant, name, doc! {}).await.len()),
            (count as u64, count as usize),
            "{name}"
        );
    }
}

/// `ECLUSA_KILLS=200` is the long mode.
#[tokio::test]
async fn through_sigkill_at_random_moments() {
    let _alone = alone().await;
    let kills = std::env::var("ECLUSA_KILLS").map_or(8, |kills| kills.parse().unwrap());
    let plant = Plant::new().await;
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    flows(&plant).await;
    for kill in 0..kills {
        feed(&plant, kill, kills).await;
        let service = plant.eclusa.serve(&[]);
        // Over about the time that one share takes, from the start to the last write.
        tokio::time::sleep(Duration::from_millis(random.next_u64() % (150 + 6000 / kills as u64)))
            .await;
        drop(service);
        check_marks(&plant).await;
    }
    assert!(arrived(&plant).await > 0, "no process lived to deliver anything");
    let _service = plant.eclusa.serve(&[]);
    check_each_came_once(&plant, COUNT).await;
}

#[tokio::test]
async fn through_restarts_of_the_server() {
    let _alone = alone().await;
    let mut server = Server::start(&[]);
    let plant = Plant::on(&server).await;
    // Without the journal, the server itself forgets its last writes when it is killed.
    plant
        .connect(json!({ "uri": format!("{}/?journal=true", plant.uri), "timeout_ms": 3000 }))
        .await
        .unwrap();
    flows(&plant).await;
    feed(&plant, 0, 1).await;
    server.administer(doc! { "fsync": 1 }).await.unwrap();
    let _service = plant.eclusa.serve(&[]);
    for _ in 0..2 {
        under_way(&plant).await;
        server.restart(Duration::from_millis(500));
    }
    check_each_came_once(&plant, COUNT).await;
    assert!(plant.eclusa.log().contains("working again"));
}

#[tokio::test]
async fn through_a_primary_stepping_down() {
    let _alone = alone().await;
    let members = [(); 2].map(|()| Server::start(&["--replSet", "rs0"]));
    Server::initiate(&members.each_ref()).await;
    let mut plant = Plant::on(&members[0]).await;
    let uri = format!(
        "mongodb://localhost:{},localhost:{}/?replicaSet=rs0&w=majority",
        members[0].port, members[1].port
    );
    plant.database =
        mongodb::Client::with_uri_str(&uri).await.unwrap().database(plant.database.name());
    plant.connect(json!({ "uri": uri })).await.unwrap();
    flows(&plant).await;
    feed(&plant, 0, 1).await;
    let _service = plant.eclusa.serve(&[]);
    for primary in &members {
        under_way(&plant).await;
        let step_down = doc! { "replSetStepDown": 3, "secondaryCatchUpPeriodSecs": 2 };
        eventually("it stepped down", async || {
            saw(primary.administer(step_down.clone()).await).is_ok()
        })
        .await;
    }
    check_each_came_once(&plant, COUNT).await;
}

#[tokio::test]
async fn through_a_full_disk() {
    let _alone = alone().await;
    if !in_namespace("-m", "true") {
        return;
    }
    let mut plant = Plant::new().await;
    let disk = plant.eclusa.path("disk");
    let definitions = plant.runtime.export().await.unwrap();
    std::fs::create_dir(&disk).unwrap();
    assert!(
        std::process::Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=256m", "none"])
            .arg(&disk)
            .status()
            .unwrap()
            .success()
    );
    plant.runtime = eclusa::Runtime::builder(disk.join("data"))
        .cache(eclusa_tests::cache())
        .open()
        .await
        .unwrap();
    plant.runtime.apply(&definitions).await.unwrap();
    flows(&plant).await;
    let held = json!({ "collection": "held", "enabled": false });
    plant.runtime.edit(Item::Delivery("app/held".into())).put(held).await.unwrap();
    let service = plant.eclusa.serve(&["--data", "disk/data"]);

    for part in 0..2 {
        feed(&plant, part, 2).await;
        under_way(&plant).await;
        let mut ballast = std::fs::File::create(disk.join("ballast")).unwrap();
        std::io::copy(&mut std::io::repeat(1), &mut ballast).unwrap_err();
        // SQLite first uses up the room in its log.
        for bytes in [4 << 20, 16 << 10] {
            let client = service.client();
            let filler = json!("x".repeat(bytes));
            let post =
                || client.post("/v1/applications/app/deliveries/held/messages", filler.clone());
            let refusal = std::iter::repeat_with(post).find(|reply| reply.status != 202);
            assert_eq!(refusal.unwrap().expect(503)["code"], "store_failed");
        }
        eventually("the flow met the full disk", async || {
            saw(plant.eclusa.log().matches("disk of the data folder is full").count())
                > part as usize
        })
        .await;
        check_marks(&plant).await;
        assert_eq!(service.client().get("/readyz").expect(503)["details"]["reason"], "full");
        let health = || service.client().get("/v1/status").expect(200)["health"].take();
        assert_eq!(health()["problem"]["details"]["reason"], "full");
        ballast.set_len(0).unwrap();
        assert_eq!(
            (service.client().get("/readyz").status, &health()["state"]),
            (200, &json!("working"))
        );
        plant
            .runtime
            .discarding()
            .matching(of_job("app/held", MessageState::Pending))
            .await
            .unwrap();
    }
    check_each_came_once(&plant, COUNT).await;
    std::process::Command::new("umount").arg("--lazy").arg(&disk).status().unwrap();
}

#[tokio::test]
async fn a_kill_just_after_a_commit_repeats_no_plain_query() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    plant.collector(json!({ "every": "1h" })).await;
    // It loses what a run records as it ends, just as that kill would.
    let lose_the_end = "CREATE TRIGGER lose BEFORE INSERT ON records WHEN NEW.key LIKE 'run %'
        AND CAST(NEW.value AS TEXT) ->> 'caught_up_at' IS NOT NULL
        BEGIN SELECT RAISE(ABORT, 'killed'); END";
    let store = rusqlite::Connection::open(plant.eclusa.path("data/eclusa.db")).unwrap();
    store.execute_batch(lose_the_end).unwrap();
    let pending = async || plant.runtime.status("app").await.unwrap().collectors[0].backlog.pending;
    for start in 1..=2 {
        let mut command = plant.eclusa.command(&["serve"]);
        command.env("ECLUSA_LOG", "eclusa=debug");
        let service = plant.eclusa.serve_with(command);
        let is_on = || plant.eclusa.log().matches("took the job on").count() == start;
        eventually("it had the job", async || is_on() && saw(pending().await) > 0).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        service.stop();
    }
    assert_eq!(pending().await, 3);
}
