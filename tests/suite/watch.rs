//! Change streams.

use std::time::Duration;

use bson::{Bson, DateTime, doc};
use eclusa_tests::Server;
use serde_json::{Value, json};

use crate::fixture::{Plant, SINCE, codes, eventually, expect, readings, replica_set, saw};

/// A watch that has taken its first token, on a server that confirms writes as a stream sees them.
async fn watching_on(server: &Server, mut keys: Value) -> Plant {
    let mut plant = Plant::on(server).await;
    let uri = format!("{}/?directConnection=true&w=majority", server.uri());
    plant.database =
        mongodb::Client::with_uri_str(&uri).await.unwrap().database(plant.database.name());
    plant.database.create_collection("in").await.unwrap();
    plant.delivery(json!({})).await;
    keys["operation"] = "watch".into();
    plant.collector(keys).await;
    plant
}

pub(crate) async fn watching(keys: Value) -> Plant {
    watching_on(replica_set().await, keys).await
}

fn brief(messages: &[Value]) -> Vec<String> {
    let brief = |message: &Value| {
        format!("{} {}", message["operation"].as_str().unwrap(), message["key"]["_id"])
    };
    messages.iter().map(brief).collect()
}

#[tokio::test]
async fn each_change_comes_once_and_in_order() {
    let plant = watching(json!({ "limit": 2 })).await;
    plant.insert(readings(0..1)).await;
    assert!(plant.collect().await.is_empty());
    let source = plant.collection("in");
    let before = jiff::Timestamp::now() - Duration::from_secs(1);
    plant.insert([doc! { "_id": 1, "n": 1 }, doc! { "_id": 2 }]).await;
    source.update_one(doc! { "_id": 1 }, doc! { "$set": { "n": 5 } }).await.unwrap();
    source.replace_one(doc! { "_id": 2 }, doc! { "n": 2 }).await.unwrap();
    source.delete_one(doc! { "_id": 0 }).await.unwrap();

    let mut messages = plant.take(5).await;
    assert_eq!(brief(&messages), ["insert 1", "insert 2", "update 1", "replace 2", "delete 0"]);
    assert!(
        messages[2]["time"].take().as_str().unwrap().parse::<jiff::Timestamp>().unwrap() >= before
    );
    assert_eq!(
        messages[2].to_string(),
        r#"{"operation":"update","key":{"_id":1},"document":{"_id":1,"n":5},"time":null}"#
    );
    assert_eq!(messages[4].get("document"), Some(&Value::Null));
    assert!(plant.collect().await.is_empty());
}

#[tokio::test]
async fn the_copy_leaves_no_gap_whatever_the_ids() {
    let plant = watching(json!({ "copy_existing": true, "limit": 2 })).await;
    let ids = [Bson::Null, 1.into(), 2.5.into(), "$a".into(), doc! { "k": 1 }.into()];
    plant.insert(ids.map(|id| doc! { "_id": id })).await;
    let (run, first) = plant.run(json!({})).await.unwrap();
    assert!(run.more && first.lines().count() == 2);
    // One behind the copy, one ahead of it, and one that it will never see.
    plant.insert([doc! { "_id": 0 }, doc! { "_id": 3 }]).await;
    plant.collection("in").delete_one(doc! { "_id": 2.5 }).await.unwrap();
    assert_eq!(
        brief(&plant.take(6).await),
        ["copy 3", r#"copy "$a""#, r#"copy {"k":1}"#, "insert 0", "insert 3", "delete 2.5"]
    );
}

#[tokio::test]
async fn the_pipeline_shapes_the_copy_and_the_changes_alike() {
    let pipeline = json!([
        { "$match": { "fullDocument.n": { "$gte": "{{least}}" } } },
        { "$project": { "fullDocument.n": 1 } },
    ]);
    let plant = watching(json!({})).await;
    plant.application(json!({ "variables": { "least": 1 } })).await.unwrap();
    let keys =
        |pipeline| json!({ "operation": "watch", "copy_existing": "TRUE", "pipeline": pipeline });
    assert_eq!(plant.collector(keys(pipeline)).await, ["watch_on_demand"]);
    plant.insert(readings(0..2)).await;
    let mut messages = plant.take(1).await;
    plant.insert(readings(-1..0).chain(readings(2..3))).await;
    messages.extend(plant.take(1).await);
    // A change to the pipeline goes on from the same place.
    let changed = json!([
        { "$match": { "fullDocument.n": { "$gt": 3, "$ne": "{{least}}" } } },
        { "$unset": "fullDocument.at" },
    ]);
    plant.collector(keys(changed)).await;
    plant.insert(readings(3..5)).await;
    messages.extend(plant.take(1).await);
    assert_eq!(brief(&messages), ["copy 1", "insert 2", "insert 4"]);
    let documents = Value::from_iter(messages.iter().map(|message| message["document"].clone()));
    assert_eq!(documents, json!([{ "n": 1 }, { "n": 2 }, { "_id": 4, "n": 4 }]));
}

#[tokio::test]
async fn it_resumes_after_an_event_that_its_pipeline_no_longer_takes() {
    let alarm = json!({ "$cond": { "if": "$fullDocument.n", "then": 1, "else": 0 } });
    let pipeline = json!([
        { "$match": { "fullDocument.line": "L1" } },
        { "$project": { "fullDocument.alarm": alarm } },
    ]);
    let plant = watching(json!({ "pipeline": pipeline, "limit": 1 })).await;
    plant.insert([doc! { "_id": 0, "line": "L1" }]).await;
    plant.collect().await;
    plant.collection("in").update_one(doc! {}, doc! { "$set": { "n": 1 } }).await.unwrap();
    assert_eq!(brief(&plant.take(1).await), ["update 0"]);
    plant.collection("in").delete_one(doc! {}).await.unwrap();
    plant.insert([doc! { "_id": 1, "line": "L1" }]).await;
    assert_eq!(brief(&plant.take(1).await), ["insert 1"]);
}

#[tokio::test]
async fn a_copy_moves_on_through_documents_that_do_not_match() {
    let pipeline = json!([{ "$match": { "fullDocument.n": 4 } }]);
    let plant = watching(json!({ "pipeline": pipeline, "limit": 2, "copy_existing": true })).await;
    plant.insert(readings(0..5)).await;
    for expected in [(0, true), (0, true), (1, false)] {
        let (run, _) = plant.run(json!({})).await.unwrap();
        assert_eq!((run.count, run.more), expected);
    }
}

#[tokio::test]
async fn what_a_watch_cannot_do_is_refused_on_saving() {
    let plant = Plant::new().await;
    let stage = |stage: Value| json!({ "pipeline": [stage] });
    let cases = [
        (json!({ "filter": SINCE }), "config_invalid", "takes no filter"),
        (json!({ "post_collect": { "$set": { "done": 1 } } }), "config_invalid", "no post_collect"),
        (json!({ "result": "single" }), "config_invalid", "no result"),
        (
            stage(json!({ "$match": { "fullDocument.at": "{{last_run}}" } })),
            "config_invalid",
            "{{last_run}}",
        ),
        (stage(json!({ "$match": { "$where": "1" } })), "operator_forbidden", "$where"),
        (stage(json!({ "$out": "copy" })), "stage_forbidden", "$out"),
        (stage(json!({ "$group": { "_id": 1 } })), "stage_forbidden", "$group"),
        (stage(json!({ "$project": { "_id": 0 } })), "config_invalid", "\"_id\""),
        (stage(json!({ "$unset": ["documentKey._id"] })), "config_invalid", "documentKey._id"),
        (stage(json!({ "$unset": "password" })), "config_invalid", "fullDocument.password"),
        (stage(json!({ "$match": { "$or": [{ "n": 1 }] } })), "config_invalid", "fullDocument.n"),
        (json!({ "operation": "find", "copy_existing": true }), "config_invalid", "Only a watch"),
    ];
    for (mut keys, code, words) in cases {
        keys.as_object_mut().unwrap().entry("operation").or_insert("watch".into());
        expect(&plant.try_collector(keys).await.unwrap_err(), code, &[words]);
    }
}

#[tokio::test]
async fn a_standalone_server_and_a_missing_collection_are_named() {
    let plant = Plant::new().await;
    plant.collector(json!({ "operation": "watch", "copy_existing": true })).await;
    plant.insert(readings(0..1)).await;
    expect(&plant.failure().await, "watch_unsupported", &["standalone", "--replSet"]);
    assert_eq!(
        codes(plant.runtime.doctor(None).await.unwrap().iter().map(|found| &found.problem)),
        ["watch_unsupported"]
    );

    expect(
        &watching(json!({ "collection": "absent" })).await.failure().await,
        "collection_not_found",
        &["absent"],
    );
}

#[tokio::test]
async fn a_dropped_collection_stops_it_until_a_reset() {
    let plant = watching(json!({})).await;
    plant.collect().await;
    plant.insert(readings(0..1)).await;
    plant.collection("in").drop().await.unwrap();
    plant.insert(readings(1..2)).await;
    let (run, text) = plant.run(json!({})).await.unwrap();
    assert_eq!((text.lines().count(), codes(&run.stopped)), (1, vec!["watch_ended".into()]));
    for _ in 0..2 {
        expect(&plant.failure().await, "watch_ended", &["dropped", "checkpoint reset"]);
    }
    plant.runtime.reset_checkpoint_to("app/c", None, None).await.unwrap();
    assert!(plant.collect().await.is_empty());
    plant.insert(readings(2..3)).await;
    assert_eq!(brief(&plant.take(1).await), ["insert 2"]);
}

#[tokio::test]
async fn a_reset_to_a_date_goes_back_in_the_oplog() {
    let plant = watching(json!({ "copy_existing": true })).await;
    let start = jiff::Timestamp::now();
    plant.insert(readings(0..1)).await;
    plant.runtime.reset_checkpoint_to("app/c", None, &*start.to_string()).await.unwrap();
    assert_eq!(brief(&plant.take(1).await), ["insert 0"]);
}

#[tokio::test]
async fn an_idle_watch_keeps_up_with_the_oplog_and_a_stopped_one_loses_it() {
    let server = Server::start(&["--replSet", "rs0", "--oplogSize", "1", "--syncdelay", "1"]);
    Server::initiate(&[&server]).await;
    let idle = watching_on(&server, json!({})).await;
    let stopped = watching_on(&server, json!({})).await;
    stopped.collect().await;
    eventually("the oplog passed the stopped one", async || {
        idle.collect().await;
        let noise = doc! { "noise": "x".repeat(200_000), "at": DateTime::now() };
        idle.collection("other").insert_one(noise).await.unwrap();
        // A dry run leaves the token where it is.
        saw(stopped.runtime.collect("app/c").dry_run(true).fetch().await).is_err()
    })
    .await;
    for _ in 0..2 {
        expect(&stopped.failure().await, "history_lost", &["checkpoint reset"]);
    }
    idle.insert(readings(0..1)).await;
    assert_eq!(brief(&idle.take(1).await), ["insert 0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_event_is_delivered_once_through_sigkill_and_swaps() {
    let plant = watching(json!({})).await;
    // With a custom section added, the built-in plugin's file is another version of it.
    let built_in = plant.runtime.plugins().await.unwrap().remove(0);
    let file = std::fs::read(plant.eclusa.path(&format!("data/plugins/{}.wasm", built_in.digest)));
    let twin = plant.runtime.add_plugin([file.unwrap(), b"\0\x02\x01x".into()].concat()).await;
    let versions = [twin.unwrap().summary.version, built_in.version];
    let keys = json!({
        "operation": "watch",
        "copy_existing": true,
        "every": "1h",
        "limit": 150,
        "deliver_to": "d",
    });
    plant.insert(readings(0..500)).await;
    plant.collector(keys).await;

    let mut sent = 500;
    let arrived = async || plant.count("out", doc! {}).await;
    for round in 0..6 {
        let service = plant.eclusa.serve(&[]);
        let before = arrived().await;
        eventually("it moved", async || {
            plant.insert(readings(sent..sent + 20)).await;
            sent += 20;
            saw(arrived().await) > before
        })
        .await;
        let version = format!("mongodb@{}", versions[round % 2]);
        service
            .client()
            .put("/v1/applications/app/plugin", json!({ "plugin": version }))
            .expect(200);
        for _ in 0..10 + 7 * round {
            plant.insert(readings(sent..sent + 5)).await;
            sent += 5;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    let _service = plant.eclusa.serve(&[]);
    plant.insert(readings(sent..sent + 1)).await;
    eventually("all arrived", async || {
        saw(plant.count("out", doc! { "key._id": sent, "operation": "insert" }).await) == 1
            && saw(plant.runtime.status("app").await.unwrap().deliveries[0].backlog.pending) == 0
    })
    .await;

    let written = plant.written().await;
    let numbers = |operation| {
        let own =
            written.iter().filter(|message| message.get_str("operation").unwrap() == operation);
        let mut numbers: Vec<_> =
            own.map(|message| message["key"]["_id"].as_i32().unwrap()).collect();
        numbers.sort();
        numbers
    };
    // The copy and the stream each give an unbroken run of numbers, and the two meet.
    let copied = numbers("copy");
    let inserted = numbers("insert");
    assert_eq!(copied, Vec::from_iter(0..copied.len() as i32));
    assert_eq!(inserted, Vec::from_iter(inserted[0]..=sent));
    assert!((500..=copied.len() as i32).contains(&inserted[0]));
    assert_eq!(plant.runtime.status("app").await.unwrap().swaps.len(), 6);
}

#[tokio::test]
async fn it_starts_at_its_first_attempt_even_if_the_collection_comes_later() {
    for copies in [false, true] {
        let plant = watching(json!({ "copy_existing": copies })).await;
        plant.collection("in").drop().await.unwrap();
        for _ in 0..2 {
            expect(&plant.failure().await, "collection_not_found", &[]);
        }
        plant.insert(readings(0..2)).await;
        let mut messages = plant.collect().await;
        plant.insert(readings(2..3)).await;
        while messages.last().is_none_or(|last| last["key"]["_id"] != 2) {
            messages.extend(plant.take(1).await);
        }
        assert_eq!(brief(&messages), ["insert 0", "insert 1", "insert 2"]);
    }
}

#[tokio::test]
async fn the_copy_and_the_stream_both_take_the_collections_collation() {
    let pipeline = json!([{ "$match": { "fullDocument.line": "l1" } }]);
    let keys = json!({ "collection": "folded", "copy_existing": true, "pipeline": pipeline });
    let plant = watching(keys).await;
    let create = doc! { "create": "folded", "collation": { "locale": "en", "strength": 2 } };
    plant.database.run_command(create).await.unwrap();
    let (source, on) = (plant.collection("folded"), |id, line| doc! { "_id": id, "line": line });
    source.insert_many([on(0, "L1"), on(1, "L2")]).await.unwrap();
    assert_eq!(brief(&plant.collect().await), ["copy 0"]);
    source.insert_many([on(2, "L1"), on(3, "L2"), on(4, "l1")]).await.unwrap();
    assert_eq!(brief(&plant.take(1).await), ["insert 2", "insert 4"]);
}

async fn keep_images(plant: &Plant) {
    let keep = doc! { "collMod": "in", "changeStreamPreAndPostImages": { "enabled": true } };
    plant.database.run_command(keep).await.unwrap();
}

#[tokio::test]
async fn an_archive_gets_the_state_that_a_deleted_document_last_had() {
    let plant =
        watching(json!({ "pipeline": [{ "$match": { "operationType": { "$ne": "delete" } } }] }))
            .await;
    if !has_images(&plant).await {
        return assert_eq!(codes(&plant.findings().await), [""; 0]);
    }
    expect(&plant.finding("post_images_advised").await, "post_images_advised", &["collMod"]);
    plant.collect().await;
    let states = async |count| {
        Vec::from_iter(plant.take(count).await.iter().map(|own| own["document"]["status"].clone()))
    };
    plant.insert([doc! { "_id": 1, "status": "new" }]).await;
    plant.update(doc! {}, doc! { "$set": { "status": "open" } }).await;
    keep_images(&plant).await;
    // That update has no image, so its document is looked up.
    assert_eq!(states(2).await, ["new", "open"]);

    plant.update(doc! {}, doc! { "$set": { "status": "closed" } }).await;
    plant.collection("in").delete_many(doc! {}).await.unwrap();
    assert_eq!(states(1).await, ["closed"]);
    assert_eq!(codes(&plant.findings().await), [""; 0]);
}

#[tokio::test]
async fn a_change_whose_two_images_do_not_fit_stops_nothing() {
    let plant = watching(json!({ "pre_images": true })).await;
    if has_images(&plant).await {
        keep_images(&plant).await;
    }
    let large = |letter: &str| doc! { "_id": 1, "text": letter.repeat(9 << 20) };
    plant.insert([large("a")]).await;
    plant.collect().await;
    plant.insert([doc! { "_id": 0 }]).await;
    plant.collection("in").replace_one(doc! { "_id": 1 }, large("b")).await.unwrap();
    plant.insert([doc! { "_id": 2 }]).await;
    let (run, text) = plant.run(json!({})).await.unwrap();
    let mut messages = Vec::from_iter(text.lines().map(|line| line.parse::<Value>().unwrap()));
    messages.extend(plant.take(3 - messages.len()).await);
    assert_eq!(brief(&messages), ["insert 0", "replace 1", "insert 2"]);
    assert_eq!((&messages[1]["before"], run.warnings.len()), (&Value::Null, 1));
}

/// Whether the server is MongoDB 6.0 or later.
async fn has_images(plant: &Plant) -> bool {
    let hello = plant.database.run_command(doc! { "isMaster": 1 }).await.unwrap();
    hello.get_i32("maxWireVersion").unwrap() >= 17
}
