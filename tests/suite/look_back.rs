//! A document that is stored behind a watermark's position still comes, with no key set for that.

use std::time::Duration;

use bson::{DateTime, Document, doc};
use eclusa::{Item, MessageState};
use eclusa_tests::Server;
use serde_json::{Value, json};

use crate::fixture::{
    Plant, SINCE, at, codes, eventually, expect, merged, numbers, on_both_stores, readings,
    replica_set, saw, sorted,
};
use crate::watermark_types::{add, since};

on_both_stores!(an_upload_of_old_readings_comes_once_across_processes);

const HOUR: i32 = 3600;
const DAY: i32 = 24 * HOUR;

/// A plant on each kind of server that tells of recent writes, with a collector that has read these.
async fn on_each_server(keys: Value, numbers: &[i32]) -> [Plant; 2] {
    let plants = [Plant::new().await, Plant::on(replica_set().await).await];
    for plant in &plants {
        store(plant, numbers).await;
        plant.collector(merged(json!({ "filter": SINCE }), keys.clone())).await;
        plant.drain().await;
    }
    plants
}

async fn store(plant: &Plant, numbers: &[i32]) {
    plant.insert(numbers.iter().flat_map(|n| readings(*n..n + 1))).await;
}

/// The numbers of one run, after which another must give nothing.
async fn once(plant: &Plant) -> Vec<i64> {
    let came = plant.numbers().await;
    assert_eq!(plant.numbers().await, [0; 0]);
    came
}

#[tokio::test(flavor = "multi_thread")]
async fn four_writers_whose_clocks_differ_lose_nothing() {
    for server in [crate::fixture::standalone(), replica_set().await] {
        let plant = Plant::on(server).await;
        plant.database.create_collection("in").await.unwrap();
        plant.delivery(json!({})).await;
        let keys = json!({ "filter": SINCE, "projection": { "_id": 0 }, "every": "50ms", "deliver_to": "d" });
        plant.collector(keys).await;
        let serving = plant.serve();
        let write = async |writer: i64| {
            for n in writer * 100..(writer + 1) * 100 {
                let clock = DateTime::now().saturating_add_millis(-2000 * writer);
                plant.insert([doc! { "n": n, "at": clock }]).await;
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        futures_util::future::join_all((0..4).map(write)).await;
        eventually("all have come", async || saw(plant.count("out", doc! {}).await) >= 400).await;
        drop(serving);
        let distinct = plant.collection("out").distinct("n", doc! {}).await.unwrap();
        assert_eq!((distinct.len(), plant.count("out", doc! {}).await), (400, 400));
    }
}

#[tokio::test]
async fn a_transaction_that_commits_after_newer_documents_were_collected_comes() {
    let plant = Plant::on(replica_set().await).await;
    store(&plant, &[0]).await;
    plant.collector(json!({ "filter": SINCE })).await;
    let mut session = plant.database.client().start_session().await.unwrap();
    session.start_transaction().await.unwrap();
    plant.collection("in").insert_many(readings(1..2)).session(&mut session).await.unwrap();
    store(&plant, &[2, 3]).await;
    assert_eq!(plant.numbers().await, [0, 2, 3]);
    session.commit_transaction().await.unwrap();
    assert_eq!(once(&plant).await, [1]);
    let metrics = plant.runtime.metrics().await.unwrap();
    assert!(metrics.contains(r#"late_messages_total{application="app",name="c"} 1"#), "{metrics}");
}

async fn an_upload_of_old_readings_comes_once_across_processes(plant: Plant) {
    plant.insert(readings(6 * HOUR..6 * HOUR + 3000)).await;
    plant.collector(json!({ "filter": SINCE, "limit": 1000 })).await;
    assert_eq!(plant.drain().await.len(), 3000);
    plant.insert(readings(0..2500)).await;
    store(&plant, &[DAY]).await;
    let mut came = Vec::new();
    for count in [1000, 1000, 501, 0] {
        let printed = plant.eclusa.line("collect app/c");
        assert_eq!(printed.ok().lines().count(), count);
        came.extend(printed.out.lines().map(|line| line.parse::<Value>().unwrap()));
    }
    assert_eq!(sorted(&came), Vec::from_iter((0..2500).chain([DAY.into()])));
}

#[tokio::test]
async fn a_sequence_looks_back_by_a_count_of_documents() {
    let plant = Plant::new().await;
    add(&plant, [1, 999_998, 999_999]).await;
    plant.collector(json!({ "filter": since("v", "$numberLong") })).await;
    assert_eq!(plant.numbers().await, [0, 1, 2]);
    add(&plant, [2]).await;
    assert_eq!(once(&plant).await, [3]);

    plant.collector(json!({ "filter": since("v", "$numberLong"), "look_back": 3 })).await;
    add(&plant, [0, 3]).await;
    assert_eq!(once(&plant).await, [5]);
    assert_eq!(
        codes(plant.runtime.set_aside("app/c").await.unwrap().iter().map(|own| &own.problem)),
        ["document_too_late"]
    );
}

#[tokio::test]
async fn text_is_found_whatever_its_fraction() {
    let plant = Plant::new().await;
    let text = |seconds: &str| format!("2024-03-01T08:00:{seconds}Z");
    add(&plant, ["05.900", "09.1"].map(text)).await;
    plant.collector(json!({ "filter": { "v": { "$gt": "{{last_run}}" } } })).await;
    assert_eq!(plant.numbers().await, [0, 1]);
    add(&plant, ["05.250", "05.03", "02"].map(text)).await;
    assert_eq!((sorted(&plant.collect().await), plant.numbers().await), (vec![2, 3, 4], vec![]));
}

#[tokio::test]
async fn no_other_write_hides_a_late_document() {
    let filter = json!({ "at": { "$gt": { "$date": "{{last_run}}" } }, "draft": { "$ne": true } });
    for plant in on_each_server(json!({ "filter": filter }), &[10, 20, 30, 40, 50]).await {
        // One takes the very place of a deleted one, and the last that was stored is gone too.
        plant
            .insert([
                doc! { "_id": 21, "n": 21, "at": at(20) },
                doc! { "_id": 15, "n": 15, "at": at(15), "draft": true },
            ])
            .await;
        store(&plant, &[5]).await;
        plant.collection("in").delete_many(doc! { "n": { "$in": [5, 20] } }).await.unwrap();
        plant
            .update(doc! { "n": 30 }, doc! { "$set": { "note": "no new value of the field" } })
            .await;
        assert_eq!(once(&plant).await, [21]);

        // No insert tells of these two.
        plant.update(doc! { "n": 15 }, doc! { "$unset": { "draft": "" } }).await;
        plant.update(doc! { "n": 50 }, doc! { "$set": { "at": at(1) } }).await;
        assert_eq!(once(&plant).await, [50, 15]);
    }
}

#[tokio::test]
async fn a_deleted_document_hides_none_with_its_id_on_another_shard() {
    let plant = Plant::sharded().await;
    let twin = |site: &str, n: i32| doc! { "_id": 1, "site": site, "n": n, "at": at(0) };
    plant.insert([twin("a", 0), doc! { "site": "a", "n": 1, "at": at(9) }]).await;
    plant.collector(json!({ "filter": SINCE })).await;
    assert_eq!(plant.numbers().await, [0, 1]);
    plant.collection("in").delete_one(twin("a", 0)).await.unwrap();
    plant.insert([twin("b", 2)]).await;
    assert_eq!(once(&plant).await, [2]);
}

#[tokio::test]
async fn under_serve_a_sweep_finds_what_no_insert_tells_of() {
    let plant = Plant::new().await;
    plant.insert(readings(100..5100)).await;
    plant.insert([doc! { "_id": 0, "n": 0 }]).await;
    plant.index(doc! { "at": 1, "_id": 1 }).await;
    plant.delivery(json!({})).await;
    plant.collector(json!({ "filter": SINCE, "every": "100ms", "deliver_to": "d" })).await;
    let _serving = plant.serve();
    eventually("it has caught up", async || saw(plant.count("out", doc! {}).await) == 5000).await;
    plant.update(doc! { "n": 0 }, doc! { "$set": { "at": at(0) } }).await;
    eventually("it has come", async || saw(plant.count("out", doc! { "n": 0 }).await) == 1).await;
}

#[tokio::test]
async fn it_holds_across_a_restart_of_the_server() {
    let mut server = Server::start(&[]);
    let plant = Plant::on(&server).await;
    store(&plant, &[10, 20, 30]).await;
    plant.collector(json!({ "filter": SINCE })).await;
    assert_eq!(plant.numbers().await, [10, 20, 30]);
    // The server then gives the next document the number of this one.
    plant.collection("in").delete_one(doc! { "n": 30 }).await.unwrap();
    server.administer(doc! { "fsync": 1 }).await.unwrap();
    server.restart(Duration::ZERO);
    let source = server.client().await.database(plant.database.name()).collection("in");
    source.insert_many(readings(5..6)).await.unwrap();
    assert_eq!(plant.eclusa.line("collect app/c").json()["n"], 5);
}

#[tokio::test]
async fn one_that_is_later_than_look_back_is_named_and_can_be_collected() {
    for plant in on_each_server(json!({}), &[0, 8 * DAY, 8 * DAY + 1]).await {
        store(&plant, &[-HOUR, 2 * DAY]).await;
        let (run, text) = plant.run(json!({})).await.unwrap();
        assert_eq!((text.lines().count(), run.set_aside), (1, 1));
        expect(&run.warnings[0], "document_set_aside", &["2024-03-01T07:00:00", "look_back"]);
        assert_eq!(plant.numbers().await, [0; 0]);
        let named = plant.trouble().await.unwrap();
        expect(&named, "job_incomplete", &["look_back", "checkpoint retry-set-aside app/c"]);

        plant.eclusa.line("checkpoint retry-set-aside app/c").ok();
        assert_eq!(once(&plant).await, [-i64::from(HOUR)]);
        store(&plant, &[9 * DAY]).await;
        assert_eq!((once(&plant).await.len(), plant.trouble().await), (1, None));
    }
}

#[tokio::test]
async fn an_update_that_sets_a_nested_field_too_far_back_is_named() {
    let plant = Plant::on(replica_set().await).await;
    let days = [0, 30, 31].map(|day| doc! { "n": day, "m": { "at": at((day * DAY).into()) } });
    plant.insert(days).await;
    plant.collector(json!({ "filter": since("m.at", "$date") })).await;
    assert_eq!(plant.numbers().await, [0, 30, 31]);
    plant.update(doc! { "n": 0 }, doc! { "$set": { "m": { "at": at(0), "note": 1 } } }).await;
    plant.update(doc! { "n": 30 }, doc! { "$set": { "m.at": at(1) } }).await;
    let (run, _) = plant.run(json!({})).await.unwrap();
    assert_eq!((run.count, run.set_aside), (0, 1));
}

#[tokio::test]
async fn a_backfill_that_is_too_late_never_stops_the_new_documents() {
    let plant = Plant::new().await;
    store(&plant, &[30 * DAY, 30 * DAY + 1]).await;
    plant.collector(json!({ "filter": SINCE, "limit": 100_000 })).await;
    plant.drain().await;
    plant.insert(readings(0..21_000)).await;
    store(&plant, &[31 * DAY]).await;
    assert_eq!(numbers(&plant.drain().await), [i64::from(31 * DAY)]);
    let mut came = Vec::new();
    while plant.runtime.retry_set_aside("app/c").await.unwrap() > 0 {
        came.extend(plant.drain().await);
    }
    assert_eq!(sorted(&came), Vec::from_iter(0..21_000));
}

#[tokio::test]
async fn it_never_reaches_behind_a_reset_and_can_be_turned_off() {
    for plant in on_each_server(json!({}), &[10, 20, 30, 40]).await {
        plant.eclusa.run(&["checkpoint", "reset", "app/c", "--to", "2024-03-01 08:00:20"]).ok();
        assert_eq!(once(&plant).await, [30, 40]);
        store(&plant, &[15, 25]).await;
        assert_eq!((once(&plant).await, plant.trouble().await), (vec![25], None));

        plant.collector(json!({ "filter": SINCE, "look_back": "0s" })).await;
        store(&plant, &[26, 50]).await;
        assert_eq!(once(&plant).await, [50]);
        let shown = plant.eclusa.line("checkpoint show app/c --json").json();
        assert_eq!(shown["checkpoints"][0]["keyed_bytes"], 0);
    }
}

#[tokio::test]
async fn the_history_holds_only_what_is_within_look_back() {
    let plant = Plant::new().await;
    plant.collector(json!({ "filter": SINCE, "look_back": "1h", "limit": HOUR })).await;
    let mut sizes = Vec::new();
    for hour in 0..6 {
        plant.insert(readings(hour * HOUR..(hour + 1) * HOUR)).await;
        assert_eq!(plant.collect().await.len(), HOUR as usize);
        let shown = plant.eclusa.line("checkpoint show app/c --json").json();
        sizes.push(shown["checkpoints"][0]["keyed_bytes"].as_u64().unwrap());
    }
    assert!(sizes[0] > 0 && sizes[5] < 3 * sizes[0], "{sizes:?}");
    assert_eq!((once(&plant).await, plant.trouble().await), (vec![], None));
}

#[tokio::test]
async fn an_idle_run_reads_next_to_nothing() {
    for server in [crate::fixture::standalone(), replica_set().await] {
        let plant = Plant::on(server).await;
        plant.insert(readings(0..60_000)).await;
        plant.index(doc! { "at": 1, "_id": 1 }).await;
        plant.collector(json!({ "filter": SINCE, "limit": 100_000 })).await;
        plant.drain().await;
        let examined = plant.examined(async || assert!(plant.collect().await.is_empty())).await;
        // A change stream counts the entries of the oplog, which other tests write too.
        assert!(examined < 60_000, "{examined}");
    }
}

#[tokio::test]
async fn a_watermark_that_has_matched_nothing_scans_nothing() {
    let plant = Plant::new().await;
    plant.insert(readings(0..20_000)).await;
    plant.index(doc! { "tag": 1, "at": 1, "_id": 1 }).await;
    plant
        .collector(
            json!({ "filter": { "tag": "new", "at": { "$gt": { "$date": "{{last_run}}" } } } }),
        )
        .await;
    let examined = plant.examined(async || assert!(plant.collect().await.is_empty())).await;
    assert!(examined < 500, "{examined}");
}

#[tokio::test]
async fn late_rows_share_the_single_message_of_their_run() {
    let [plant, _] =
        on_each_server(json!({ "result": "single", "sort": { "n": -1 } }), &[10, 20]).await;
    store(&plant, &[5, 30]).await;
    assert_eq!(
        Vec::from_iter(plant.collect().await.iter().map(|own| numbers(own.as_array().unwrap()))),
        [[30, 5]]
    );

    plant.application(json!({ "limits": { "message": 200 } })).await.unwrap();
    plant.insert(readings(11..20)).await;
    let all =
        Vec::from_iter(plant.drain().await.iter().flat_map(|own| own.as_array().unwrap().clone()));
    assert_eq!(sorted(&all), Vec::from_iter(11..20));
}

#[tokio::test]
async fn a_dry_run_shows_a_late_document_and_leaves_it() {
    let [plant, _] = on_each_server(json!({}), &[10, 20]).await;
    store(&plant, &[5]).await;
    assert_eq!(plant.runtime.collect("app/c").dry_run(true).fetch().await.unwrap().count, 1);
    assert_eq!(once(&plant).await, [5]);
}

fn reading(tag: &str, second: i64) -> Document {
    doc! { "tag": tag, "n": second, "at": at(second) }
}

#[tokio::test]
async fn a_late_reading_leaves_newer_state_alone() {
    let template = json!({ "_id": "{{payload.tag}}", "n": "{{payload.n}}", "when": { "$date": "{{payload.at}}" } });
    let cases = [
        (json!({}), json!({ "keys": "tag" })),
        (
            json!({ "format": "ejson", "sort": { "tag": 1 } }),
            json!({ "keys": "tag", "coalesce": true }),
        ),
        (json!({}), json!({ "keys": "_id", "template": template, "mode": "replace" })),
    ];
    for (collector, delivery) in cases {
        let plant = Plant::new().await;
        plant.delivery(merged(json!({ "mode": "upsert" }), delivery)).await;
        let warnings =
            plant.collector(merged(json!({ "filter": SINCE, "deliver_to": "d" }), collector)).await;
        assert!(!warnings.contains(&"oldest_wins".into()));
        plant.insert([reading("a", 10), reading("b", 20), reading("a", 50)]).await;
        plant.collect().await;
        // The first is behind the position, and the second only behind the newest.
        plant.insert([reading("a", 15), reading("a", 40), reading("b", 30), reading("c", 5)]).await;
        let totals = plant.run(json!({})).await.unwrap().0.delivered.unwrap();
        let stored = plant.stored("out").await;
        let mut values = Vec::from_iter(stored.iter().map(|own| own.get("n").unwrap().to_string()));
        values.sort();
        assert_eq!((values, totals.failed), (["30", "5", "50"].map(String::from).into(), 0));
        assert_eq!(plant.count_in(MessageState::Delivered).await, 7);
    }
}

#[tokio::test]
async fn so_it_does_where_a_pipeline_picks_the_newest_of_each_tag() {
    let plant = Plant::new().await;
    let stages = json!([
        { "$match": SINCE.parse::<Value>().unwrap() },
        { "$sort": { "at": -1 } },
        { "$group": { "_id": "$tag", "row": { "$first": "$$ROOT" } } },
        { "$replaceWith": "$row" },
        { "$unset": "_id" },
    ]);
    plant.delivery(json!({ "mode": "upsert", "keys": "tag" })).await;
    assert_eq!(
        plant.collector(json!({ "pipeline": stages, "format": "ejson", "deliver_to": "d" })).await,
        [""; 0]
    );
    for age in [5, 6 * HOUR] {
        plant.insert([doc! { "tag": "a", "n": age, "at": DateTime::now().saturating_add_millis(-1000 * i64::from(age)) }]).await;
        assert_eq!(plant.run(json!({})).await.unwrap().0.count, 1);
    }
    assert_eq!(plant.count("out", doc! { "n": 5 }).await, 1);
}

#[tokio::test]
async fn saving_says_where_a_late_reading_could_not_be_compared() {
    let plant = Plant::new().await;
    let feeds = json!({ "filter": SINCE, "format": "ejson", "deliver_to": "d" });
    plant.delivery(json!({ "mode": "upsert", "keys": "tag" })).await;
    let dropped =
        plant.try_collector(merged(feeds.clone(), json!({ "projection": { "at": 0 } }))).await;
    expect(&dropped.unwrap().warnings[0], "oldest_wins", &["\"at\"", "newer_field"]);

    assert_eq!(plant.collector(feeds).await, [""; 0]);
    let shaped = |key: &str| json!({ "mode": "upsert", "keys": "_id", "template": { "_id": key } });
    let by_tag = plant.try_delivery(shaped("{{payload.tag}}")).await.unwrap();
    assert_eq!(codes(&by_tag.warnings), ["oldest_wins"]);
    // A copy of each document gets that document's present state, however late.
    assert_eq!(
        codes(&plant.try_delivery(shaped("{{payload._id}}")).await.unwrap().warnings),
        [""; 0]
    );
}

#[tokio::test]
async fn the_doctor_names_a_source_that_cannot_tell_of_later_documents() {
    let plant = Plant::new().await;
    store(&plant, &[10, 20]).await;
    plant.index(doc! { "at": 1, "_id": 1 }).await;
    plant.collector(json!({ "filter": SINCE })).await;
    assert_eq!(codes(&plant.findings().await), [""; 0]);
    plant
        .database
        .run_command(doc! { "create": "rows", "viewOn": "in", "pipeline": [] })
        .await
        .unwrap();
    plant.collector(json!({ "filter": SINCE, "collection": "rows" })).await;
    expect(&plant.finding("look_back_limited").await, "look_back_limited", &["\"rows\""]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_document_comes_after_a_pause_and_an_edit_and_a_deleted_job_forgets() {
    let plant = Plant::new().await;
    store(&plant, &[10, 20]).await;
    plant.delivery(json!({})).await;
    let job =
        json!({ "filter": SINCE, "projection": { "_id": 0 }, "every": "50ms", "deliver_to": "d" });
    let has = async |count| {
        eventually("they have come", async || saw(plant.count("out", doc! {}).await) == count).await
    };
    plant.collector(job.clone()).await;
    let _serving = plant.serve();
    has(2).await;
    plant.collector(merged(job.clone(), json!({ "enabled": false }))).await;
    store(&plant, &[5, 30]).await;
    plant.collector(merged(job.clone(), json!({ "sort": { "n": -1 }, "look_back": "1h" }))).await;
    has(4).await;
    plant.runtime.edit(Item::Collector("app/c".into())).delete().await.unwrap();
    store(&plant, &[1]).await;
    plant.collector(job).await;
    has(4 + 5).await;
}

#[tokio::test]
async fn the_spellings_of_one_parameter_value_share_a_watermark() {
    let plant = Plant::new().await;
    plant.insert([doc! { "line": 7, "n": 0, "at": at(0) }]).await;
    let filter = json!({ "line": { "$numberLong": "{{line}}" }, "at": { "$gt": { "$date": "{{last_run}}" } } });
    plant.collector(json!({ "filter": filter, "parameters": "line" })).await;
    assert_eq!(plant.eclusa.line("collect app/c --param line=7").json()["n"], 0);
    assert_eq!(plant.eclusa.line(r#"collect app/c --params {"line":7}"#).ok(), "");
    plant.eclusa.line("checkpoint reset app/c --param line=07").ok();
    assert_eq!(numbers(&plant.collect_with(json!({ "line": 7 })).await), [0]);
}
