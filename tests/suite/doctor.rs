//! `eclusa doctor`.

use std::sync::{Arc, Mutex};

use bson::{DateTime, Document, doc};
use eclusa_tests::{Server, free_port};
use mongodb::IndexModel;
use serde_json::json;

use crate::connections::{PASSWORD, with_users};
use crate::fixture::{Plant, SINCE, UNDONE, alone, codes, expect, queue, readings, replica_set};
use crate::proxy::{Action, Proxy};

async fn index(plant: &Plant, collection: &str, keys: Document) {
    let model = IndexModel::builder().keys(keys).build();
    plant.collection(collection).create_index(model).await.unwrap();
}

#[tokio::test]
async fn the_index_that_it_names_is_the_one_that_the_server_wants() {
    let since = json!({ "$gt": { "$date": "{{last_run}}" } });
    let cases = [
        (json!({ "filter": SINCE }), r#"{"at":1,"_id":1}"#),
        (json!({ "filter": { "at": since, "n": 1 } }), r#"{"n":1,"at":1,"_id":1}"#),
        (json!({ "pipeline": [{ "$match": { "at": since } }, { "$count": "n" }] }), r#"{"at":1}"#),
        (
            json!({ "filter": { "done": { "$ne": true } }, "post_collect": { "$set": { "done": true } } }),
            r#"{"done":1}"#,
        ),
        (
            json!({ "filter": { "n": { "$gt": 0 }, "tag": "a" }, "sort": { "at": -1 } }),
            r#"{"tag":1,"at":-1,"n":1}"#,
        ),
    ];
    for (keys, wanted) in cases {
        let plant = Plant::new().await;
        plant.insert(readings(0..3)).await;
        plant.collector(keys).await;
        let [finding] = &plant.findings().await[..] else { panic!("not one finding for {wanted}") };
        let command = format!(
            r#"db.getSiblingDB("{}").getCollection("in").createIndex({wanted})"#,
            plant.database.name()
        );
        expect(finding, "index_needed", &[&command, "collectors.c"]);

        index(&plant, "in", serde_json::from_str(wanted).unwrap()).await;
        assert_eq!(plant.findings().await, []);
        plant.database.run_command(doc! { "profile": 2 }).await.unwrap();
        plant.collect().await;
        let profile = plant.collection("system.profile");
        let planned = doc! { "planSummary": { "$exists": true }, "command.sort.$natural": null };
        let first = profile.find_one(planned).await.unwrap().unwrap();
        assert!(
            first.get_str("planSummary").unwrap().contains("SCAN {")
                && !first.contains_key("hasSortStage"),
            "{first}"
        );
    }
}

#[tokio::test]
async fn it_is_the_same_by_command_and_by_http_and_changes_nothing() {
    let plant = Plant::new().await;
    let proxy = Proxy::before(&plant, json!({})).await;
    let commands = Arc::new(Mutex::new(Vec::new()));
    let seen = commands.clone();
    proxy.rule(move |name, _| {
        seen.lock().unwrap().push(name.to_lowercase());
        Action::Pass
    });
    plant
        .delivery(json!({ "mode": "upsert", "keys": "line, equip.id", "collection": "a\"b" }))
        .await;
    plant.collector(json!({ "filter": SINCE })).await;

    let printed = plant.eclusa.run(&["doctor"]);
    let advice = r#"getCollection("a\"b").createIndex({"line":1,"equip.id":1})"#;
    assert!(printed.code == Some(1) && printed.out.contains(advice), "{printed:?}");
    let found = plant.eclusa.run(&["doctor", "app", "--json"]).json();
    let service = plant.eclusa.serve(&[]);
    assert_eq!([&found[0]["code"], &found[1]["job"]], ["collection_not_found", "app/d"]);
    for route in ["/v1/doctor", "/v1/applications/app/doctor"] {
        assert_eq!(service.client().get(route).expect(200)["findings"], found);
    }
    service.client().get("/v1/applications/ap/doctor").expect(404);
    let reads = ["hello", "ismaster", "connectionstatus", "listcollections", "endsessions"];
    assert!(
        commands.lock().unwrap().iter().all(|name| reads.contains(&name.as_str())),
        "{commands:?}"
    );

    plant.database.create_collection("in").await.unwrap();
    index(&plant, "in", doc! { "at": -1, "_id": -1 }).await;
    index(&plant, "a\"b", doc! { "equip.id": 1, "line": -1 }).await;
    assert_eq!(plant.eclusa.run(&["doctor"]).ok(), "nothing to mend\n");
}

#[tokio::test]
async fn what_two_jobs_of_one_name_lack_is_printed_once() {
    let plant = Plant::new().await;
    plant.insert(readings(0..1)).await;
    let jobs = json!({
        "collectors": { "state": { "collection": "in", "sort": { "tag": 1 } } },
        "deliveries": { "state": { "collection": "in", "mode": "upsert", "keys": "tag" } },
    });
    plant.application(jobs).await.unwrap();
    assert_eq!(plant.findings().await.len(), 2);
    assert_eq!(plant.eclusa.run(&["doctor"]).out.matches("createIndex").count(), 1);
}

#[tokio::test]
async fn a_watermark_field_of_the_wrong_type_is_found() {
    let plant = Plant::new().await;
    index(&plant, "in", doc! { "at": 1, "_id": 1 }).await;
    plant.collector(json!({ "filter": SINCE })).await;
    plant.insert([doc! { "AT": DateTime::now() }]).await;
    expect(&plant.findings().await[0], "watermark_not_date", &["None of the last 1"]);
    plant.insert(readings(0..2)).await;
    assert_eq!(plant.findings().await, []);
    plant.insert([doc! { "at": "2026-03-01" }, doc! { "at": 5 }]).await;
    expect(&plant.findings().await[0], "watermark_not_date", &["2 of the last 5", "int, string"]);
}

#[tokio::test]
async fn each_missing_privilege_is_named_with_its_grant() {
    let plant = Plant::on(with_users().await).await;
    let mut keys = json!({
        "database": "plant",
        "username": "reader",
        "auth_database": "plant",
        "password": PASSWORD,
    });
    plant.connect(keys.clone()).await.unwrap();
    let join = json!([{ "$facet": { "all": [{ "$unionWith": "secrets" }] } }]);
    let marking = json!({ "collection": "events", "post_collect": { "$set": { "done": 1 } } });
    let collectors = json!({
        "fine": { "collection": "events" },
        "join": { "collection": "events", "pipeline": join },
        "marking": marking,
    });
    plant.application(json!({ "collectors": collectors })).await.unwrap();
    plant.delivery(json!({ "mode": "upsert", "keys": "_id" })).await;

    let found = plant.findings().await;
    assert_eq!(codes(&found), ["permission_denied"; 3]);
    let grant =
        r#"db.getSiblingDB("plant").grantRolesToUser("reader", [{"role":"read","db":"plant"}])"#;
    expect(&found[0], "permission_denied", &["find on \"secrets\"", grant]);
    expect(&found[1], "permission_denied", &["update on \"events\"", "readWrite"]);
    expect(&found[2], "permission_denied", &["insert, update on \"out\""]);
    keys["username"] = "cms".into();
    keys["auth_database"] = "admin".into();
    plant.connect(keys).await.unwrap();
    assert_eq!(plant.findings().await, []);
}

#[tokio::test]
async fn a_skewed_clock_and_a_silent_server_are_findings() {
    let plant = Plant::new().await;
    let proxy = Proxy::before(&plant, json!({})).await;
    for (offset, words) in [(90_500, "ahead of"), (-90_500, "behind")] {
        let clock = move || DateTime::from_millis(DateTime::now().timestamp_millis() + offset);
        proxy.next(&["isMaster"], usize::MAX, move || Action::Amend(doc! { "localTime": clock() }));
        expect(&plant.findings().await[0], "clock_skew", &[words, "connections.db"]);
    }
    let silent = format!("mongodb://127.0.0.1:{}", free_port());
    plant.connect(json!({ "uri": silent, "timeout_ms": 200 })).await.unwrap();
    assert_eq!(codes(&plant.findings().await), ["server_unreachable"]);
}

#[tokio::test]
async fn a_job_that_its_kind_of_collection_rules_out_is_found_and_does_not_run() {
    let plant = Plant::on(replica_set().await).await;
    let series = doc! { "create": "series", "timeseries": { "timeField": "at" } };
    for create in [series, doc! { "create": "view", "viewOn": "in", "pipeline": [] }] {
        plant.database.run_command(create).await.unwrap();
    }
    plant.insert(readings(0..2)).await;
    plant.collection("series").insert_many(readings(0..2)).await.unwrap();
    for (collection, words) in [("view", "is a view"), ("series", "is a time series")] {
        plant.collector(queue(json!({ "collection": collection, "filter": UNDONE }))).await;
        expect(&plant.finding("collection_unfit").await, "collection_unfit", &[words]);
        expect(&plant.failure().await, "collection_unfit", &[words]);
        plant.collector(json!({ "collection": collection, "operation": "watch" })).await;
        expect(&plant.finding("watch_unsupported").await, "watch_unsupported", &["watermark"]);
    }
    plant.collector(json!({})).await;
    for (collection, keys) in [("view", None), ("view", Some("n")), ("series", Some("n"))] {
        let mode = keys.map(|_| "upsert");
        plant.delivery(json!({ "collection": collection, "mode": mode, "keys": keys })).await;
        expect(&plant.finding("collection_unfit").await, "collection_unfit", &[collection]);
        let (delivered, receipts) =
            plant.try_deliver(r#"{"n": 1, "at": {"$date": "2026-03-01"}}"#).await;
        assert_eq!(receipts, []);
        expect(&delivered.stopped.unwrap(), "server_failed", &["takes only inserts"]);
    }
    plant.delivery(json!({ "collection": "series" })).await;
    assert_eq!(plant.findings().await, []);
    expect(&plant.rejection(r#"{"n": 1}"#).await, "write_refused", &["at"]);
}

#[tokio::test]
async fn an_index_counts_only_if_the_server_would_use_it() {
    let folded = doc! { "locale": "pt", "strength": 2 };
    let cases = [
        (doc! {}, doc! { "collation": &folded }, false),
        (doc! { "collation": &folded }, doc! { "collation": { "locale": "simple" } }, false),
        (doc! { "collation": &folded }, doc! {}, true),
        (doc! {}, doc! { "partialFilterExpression": { "tag": "b" } }, false),
        (doc! {}, doc! { "partialFilterExpression": { "tag": "a" } }, true),
        (doc! {}, doc! { "partialFilterExpression": { "tag": { "$exists": true } } }, true),
        (doc! {}, doc! { "hidden": true }, false),
    ];
    for (of_collection, of_index, is_used) in cases {
        let plant = Plant::new().await;
        let run = async |command: Document, more: Document| {
            plant
                .database
                .run_command(Document::from_iter(command.into_iter().chain(more)))
                .await
                .unwrap()
        };
        run(doc! { "create": "in" }, of_collection).await;
        let mut index = doc! { "key": { "tag": 1 }, "name": "tag_1" };
        index.extend(of_index.clone());
        run(doc! { "createIndexes": "in" }, doc! { "indexes": [index] }).await;
        let plan =
            run(doc! { "explain": { "find": "in", "filter": { "tag": "a" } } }, doc! {}).await;
        assert_eq!(plan.to_string().contains("IXSCAN"), is_used, "{of_index}");

        plant.collector(json!({ "filter": { "tag": "a" } })).await;
        let findings = plant.findings().await;
        assert_eq!(findings.is_empty(), is_used, "{of_index}: {findings:?}");
        let call = match of_index.contains_key("hidden") {
            true => r#"unhideIndex("tag_1")"#,
            false => r#"createIndex({"tag":1}, {"name":"tag_1_whole"})"#,
        };
        findings.iter().for_each(|finding| expect(finding, "index_needed", &[call]));
    }
}

#[tokio::test]
async fn a_confirmed_write_that_can_be_lost_is_found() {
    let _alone = alone().await;
    let nodes = [(); 3].map(|()| Server::start(&["--replSet", "psa"]));
    Server::initiate_with_arbiter(&[&nodes[0], &nodes[1]], Some(&nodes[2])).await;
    let psa = Plant::on(&nodes[0]).await;
    let single = Plant::on(replica_set().await).await;
    let cases = [
        (&psa, "", None),
        (&psa, "w=1", Some("The URI has w=1")),
        (&psa, "w=2", None),
        (&psa, "w=majority", None),
        (&single, "", None),
        (&single, "w=1", None),
        (&single, "w=1&journal=false", Some("journal=true")),
        (&Plant::new().await, "journal=false", Some("journal=true")),
    ];
    for (plant, options, words) in cases {
        plant.connect(json!({ "uri": format!("{}/?{options}", plant.uri) })).await.unwrap();
        plant.delivery(json!({})).await;
        match (&plant.findings().await[..], words) {
            ([finding], Some(words)) => expect(finding, "write_unsafe", &["connections.db", words]),
            (findings, _) => assert_eq!((findings, words), (&[][..], None), "{options}"),
        }
    }
}
