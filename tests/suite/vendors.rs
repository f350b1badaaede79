//! What is particular to one managed service.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use bson::{DateTime, Document, doc};
use serde_json::json;

use crate::dns::with_resolver;
use crate::fixture::{Plant, SINCE, codes, expect, readings, sorted, verdicts};
use crate::imitation::{ATLAS, COSMOS, DOCUMENTDB_5, DOCUMENTDB_8, empty_page};
use crate::proxy::{Action, Proxy, error};

#[tokio::test]
async fn a_watch_on_cosmos_db_says_what_it_cannot_tell() {
    let (plant, _imitation) = COSMOS.plant().await;
    plant.insert(readings(0..1)).await;
    let watch = |pipeline| json!({ "operation": "watch", "every": "1s", "pipeline": pipeline });
    assert_eq!(plant.collector(watch(json!([]))).await, ["service_lacks"]);
    expect(&plant.finding("service_lacks").await, "service_lacks", &["Cosmos DB", "deletes"]);
    let (run, _) = plant.run(json!({})).await.unwrap();
    expect(&run.warnings[0], "service_lacks", &["never hand one over"]);

    plant.collection("in").delete_one(doc! {}).await.unwrap();
    plant.insert([doc! { "_id": 1 }]).await;
    let upsert = json!({ "operation": "upsert", "key": { "_id": 1 }, "document": { "_id": 1 }, "time": null });
    assert_eq!(plant.take(1).await, [upsert]);

    for stage in
        [json!({ "$match": { "operationType": "insert" } }), json!({ "$unset": "fullDocument.n" })]
    {
        plant.collector(watch(json!([stage]))).await;
        expect(
            &plant.failure().await,
            "service_lacks",
            &["pipeline", "only match on fullDocument"],
        );
    }
}

#[tokio::test]
async fn a_throttled_watch_with_a_filter_does_not_take_an_empty_page_for_the_end() {
    let (plant, imitation) = COSMOS.plant().await;
    plant.insert(readings(0..1)).await;
    let pipeline = json!([{ "$match": { "fullDocument.n": { "$gt": 1 } } }]);
    plant.collector(json!({ "operation": "watch", "pipeline": pipeline })).await;
    plant.collect().await;
    plant.insert(readings(1..4)).await;
    let mut throttled_pages = 0..4;
    imitation.rule(move |name, command| {
        if let Ok(cursor) = command.get_document_mut("cursor") {
            cursor.insert("batchSize", 0);
        }
        (name == "getMore" && throttled_pages.next().is_some()).then(|| empty_page(command))
    });
    assert_eq!((plant.collect().await.len(), imitation.refused()), (2, vec![]));
}

#[tokio::test]
async fn saving_and_the_doctor_name_a_subquery_or_an_operator_that_the_service_refuses() {
    let lookup = json!({ "$lookup": { "from": "in", "as": "all", "let": {}, "pipeline": [] } });
    let computed = |expression| json!({ "$project": { "x": expression } });
    let cases = [
        (&COSMOS, vec![(lookup.clone(), "lacks $lookup.let, $lookup.pipeline")]),
        (
            &DOCUMENTDB_5,
            vec![
                (lookup, "lacks $lookup.let,"),
                (computed(json!({ "$sin": "$n" })), "lacks $sin"),
                (computed(json!({ "$pow": ["$n", 2] })), "$pow only from release 5.0.1"),
            ],
        ),
    ];
    for (vendor, stages) in cases {
        let (plant, _imitation) = vendor.plant().await;
        plant.insert(readings(0..1)).await;
        for (stage, words) in stages {
            assert_eq!(plant.collector(json!({ "pipeline": [stage] })).await, ["service_lacks"]);
            expect(&plant.finding("service_lacks").await, "service_lacks", &[words]);
            expect(&plant.failure().await, "query_refused", &["lacks something"]);
        }
    }
}

#[tokio::test]
async fn events_that_share_a_token_are_not_parted_by_the_limit() {
    let (plant, imitation) = COSMOS.plant().await;
    plant.insert(readings(0..1)).await;
    plant.collector(json!({ "operation": "watch", "limit": 2 })).await;
    plant.collect().await;
    plant.insert(readings(1..6)).await;
    fn share(reply: &mut Document) {
        let Ok(cursor) = reply.get_document_mut("cursor") else { return };
        let token = cursor.get("postBatchResumeToken").cloned();
        for event in cursor.get_array_mut("nextBatch").into_iter().flatten() {
            event.as_document_mut().unwrap().insert("_id", token.clone());
        }
    }
    imitation.rule(|name, _| (name == "getMore").then_some(Action::Edit(share)));
    assert_eq!(plant.take(5).await.len(), 5);
}

#[tokio::test]
async fn on_cosmos_db_the_doctor_and_the_run_name_an_index_of_exactly_the_sort() {
    let (plant, imitation) = COSMOS.plant().await;
    plant.insert(readings(0..3)).await;
    let filter = json!({ "n": 1, "at": { "$gt": { "$date": "{{last_run}}" } } });
    plant.collector(json!({ "filter": filter })).await;
    expect(
        &plant.finding("index_needed").await,
        "index_needed",
        &[r#"createIndex({"at":1,"_id":1})"#],
    );
    expect(&plant.failure().await, "index_needed", &[r#"createIndex({"at": 1, "_id": 1})"#]);
    assert_eq!(codes(&imitation.follow_the_doctor(&plant, "in").await), ["look_back_limited"]);
    assert_eq!(plant.numbers().await, [1]);
}

/// It never allows more than 40 documents at once, and throttles every other request.
#[tokio::test]
async fn few_request_units_slow_a_run_and_never_start_it_over() {
    let (plant, imitation) = COSMOS.plant().await;
    plant.insert(readings(0..300)).await;
    plant.collector(json!({ "filter": SINCE })).await;
    imitation.follow_the_doctor(&plant, "in").await;
    let queries = Arc::new(AtomicUsize::new(0));
    let counted = queries.clone();
    let mut has_units = false;
    imitation.rule(move |name, command| {
        if ["hello", "isMaster", "killCursors", "endSessions"].contains(&name) {
            return None;
        }
        has_units = !has_units;
        let size = command
            .get_document("cursor")
            .unwrap_or(command)
            .get_i32("batchSize")
            .map(|size| size as usize);
        let cost = size.or(command.get_array("documents").map(Vec::len)).unwrap_or(1);
        if !has_units || cost > 40 {
            return Some(error(
                16500,
                "Error=16500, RetryAfterMs=3, Details='TooManyRequests (429)'",
            ));
        }
        counted.fetch_add(
            usize::from(command.get_document("sort").is_ok_and(|sort| sort.len() == 2)),
            SeqCst,
        );
        None
    });
    assert_eq!(plant.numbers().await, Vec::from_iter(0..300));
    assert_eq!(queries.load(SeqCst), 1);

    plant.delivery(json!({})).await;
    assert_eq!(verdicts(&plant.deliver("{}".repeat(300)).await).concat(), "");
    assert_eq!(plant.count("out", doc! {}).await, 300);

    plant.collector(json!({ "operation": "watch" })).await;
    plant.eclusa.line("checkpoint reset app/c").ok();
    plant.collect().await;
    plant.insert(readings(300..400)).await;
    assert_eq!(plant.take(100).await.len(), 100);
}

#[tokio::test]
async fn vcore_is_known_by_its_hello_and_its_clock_is_the_one_that_counts() {
    let plant = Plant::on(crate::fixture::replica_set().await).await;
    plant.insert(readings(0..1)).await;
    let proxy = Proxy::before(&plant, json!({ "service": "cosmos-db" })).await;
    plant
        .collector(
            json!({ "pipeline": [{ "$project": { "_id": 0, "now": { "$date": "{{now}}" } } }] }),
        )
        .await;
    fn as_vcore(reply: &mut Document) {
        reply.extend(
            doc! { "localTime": 1_709_280_000_000_i64, "internal": { "kind": "azuredocumentdb" } },
        );
    }
    proxy.next(&["isMaster"], usize::MAX, || Action::Edit(as_vcore));
    assert_eq!(plant.collect().await, [json!({ "now": "2024-03-01T08:00:00.000Z" })]);
    plant.collector(json!({ "operation": "watch" })).await;
    assert_eq!(codes(&plant.findings().await), ["clock_skew"]);

    plant.collector(json!({ "filter": SINCE })).await;
    proxy.next(&["isMaster"], usize::MAX, || Action::Edit(|reply| drop(reply.remove("localTime"))));
    expect(&plant.failure().await, "service_lacks", &["clock"]);
}

#[tokio::test]
async fn the_doctor_and_the_run_know_what_this_documentdb_lacks() {
    let pipeline = json!([{ "$replaceWith": { "n": "$n" } }]);
    let (plant, _imitation) = DOCUMENTDB_5.plant().await;
    plant.insert(readings(0..2)).await;
    plant.collector(json!({ "pipeline": pipeline })).await;
    expect(&plant.finding("service_lacks").await, "service_lacks", &["5.0 lacks $replaceWith"]);
    expect(&plant.failure().await, "query_refused", &["lacks something", "$replaceWith"]);

    let (plant, _imitation) = DOCUMENTDB_8.plant().await;
    plant.insert(readings(0..2)).await;
    plant.collector(json!({ "pipeline": pipeline })).await;
    assert_eq!((plant.findings().await, plant.numbers().await), (vec![], vec![0, 1]));
}

#[tokio::test]
async fn documentdb_is_told_how_to_enable_its_streams() {
    let (plant, imitation) = DOCUMENTDB_5.plant().await;
    plant.insert(readings(0..1)).await;
    plant.collector(json!({ "operation": "watch" })).await;
    let refuse = |message: &'static str| {
        imitation.rule(move |_, command| {
            command.to_string().contains("$changeStream").then(|| error(136, message))
        })
    };
    refuse("modifyChangeStreams has not been run to enable the change stream");
    let command = format!(
        r#"db.adminCommand({{"modifyChangeStreams":1,"database":"{}","collection":"in","enable":true}})"#,
        plant.database.name()
    );
    expect(&plant.failure().await, "watch_unsupported", &[&command]);
    expect(&plant.finding("watch_unsupported").await, "watch_unsupported", &[&command]);
    refuse(
        "CappedPositionLost: CollectionScan died due to position in capped collection being deleted",
    );
    expect(&plant.failure().await, "history_lost", &[]);
}

#[tokio::test]
async fn a_stream_with_no_token_before_its_first_event_misses_nothing() {
    let (plant, imitation) = DOCUMENTDB_5.plant().await;
    plant.database.create_collection("in").await.unwrap();
    let pipeline = json!([{ "$set": { "fullDocument.m": 1 } }, { "$unset": ["fullDocument.at"] }]);
    plant.collector(json!({ "operation": "watch", "pipeline": pipeline })).await;
    fn without_token(reply: &mut Document) {
        reply.get_document_mut("cursor").unwrap().remove("postBatchResumeToken");
    }
    // Nor does it heed a batch size of 0.
    imitation.rule(|name, command| {
        let is_stream = name == "getMore" || command.to_string().contains("$changeStream");
        command.get_document_mut("cursor").map(Document::clear).ok();
        is_stream.then_some(Action::Edit(without_token))
    });
    assert!(plant.collect().await.is_empty());
    for n in 0..2 {
        plant.insert(readings(n..n + 1)).await;
        let [message] = &plant.take(1).await[..] else { panic!("not one message") };
        assert_eq!(message["document"], json!({ "_id": n, "n": n, "m": 1 }));
        assert!(DateTime::parse_rfc3339_str(message["time"].as_str().unwrap()).is_ok());
    }
}

#[tokio::test]
async fn the_one_code_of_atlas_is_told_by_its_true_cause() {
    if !with_resolver() {
        return;
    }
    let (plant, imitation) = ATLAS.plant().await;
    plant.delivery(json!({})).await;
    let causes = [
        ("you are over your space quota, using 544 MB of 512 MB", "server_failed", "larger tier"),
        (
            "cannot create a new collection -- already using 500 collections of 500",
            "server_failed",
            "larger tier",
        ),
        ("CMD_NOT_ALLOWED: insert", "query_refused", "lacks something"),
        (
            "user is not allowed to do action [insert] on [plant.out]",
            "credential_refused",
            "requires a user",
        ),
        ("something new", "query_refused", "something new"),
    ];
    for (message, code, words) in causes {
        imitation.rule(move |name, _| (name == "insert").then(|| error(8000, message)));
        let (delivered, receipts) = plant.try_deliver("{} {}").await;
        expect(&delivered.stopped.unwrap(), code, &[words]);
        assert_eq!(receipts, []);
    }

    // A query with no limit of its own would ask for 64 timeouts.
    plant.insert(readings(0..3)).await;
    let pipeline = json!([{ "$match": serde_json::from_str::<serde_json::Value>(SINCE).unwrap() }, { "$project": { "n": 1 } }]);
    plant.collector(json!({ "pipeline": pipeline })).await;
    assert_eq!((sorted(&plant.collect().await), imitation.refused()), (vec![0, 1, 2], vec![]));
}
