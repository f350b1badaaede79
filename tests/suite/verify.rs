//! `eclusa verify`.

use bson::doc;
use eclusa::{Item, Payloads, Verification};
use serde_json::{Value, json};

use crate::fixture::{
    Plant, SINCE, UNDONE, at, codes, eventually, expect, on_both_stores, queue, readings,
    replica_set, saw, shared_store,
};
use crate::modes::deleting;

on_both_stores!(the_api_runs_it_in_the_background_and_status_keeps_the_result);

impl Plant {
    /// Saves a collector that feeds a delivery.
    async fn route(&self, mut collector: Value, delivery: Value) {
        self.delivery(delivery).await;
        collector["deliver_to"] = "d".into();
        collector.as_object_mut().unwrap().entry("format").or_insert("ejson".into());
        self.collector(collector).await;
    }

    async fn verify(&self, repair: bool) -> Verification {
        self.runtime.verify("app/c").repair(repair).run().await.unwrap()
    }
}

fn counts(report: &Verification) -> [u64; 4] {
    [report.checked, report.missing, report.different, report.extra]
}

#[tokio::test]
async fn it_finds_a_late_document_and_a_changed_one_through_every_fitting_mode() {
    let shaped = json!({ "number": "{{payload.n}}", "at": { "$date": "{{payload.at}}" } });
    let cases = [
        (json!({}), json!({ "mode": "replace", "keys": "n", "timestamp_field": "seen" }), "at"),
        (
            json!({ "limit": 2 }),
            json!({ "mode": "upsert", "keys": "n, _id", "merge": "deep" }),
            "at",
        ),
        (
            json!({ "format": "simple" }),
            json!({ "mode": "upsert", "keys": "number", "template": shaped }),
            "at",
        ),
        (
            json!({ "projection": { "_id": 0 } }),
            json!({ "mode": "upsert", "keys": "n", "timestamp_field": "seen" }),
            "at",
        ),
    ];
    for (mut collector, delivery, field) in cases {
        let plant = Plant::new().await;
        plant.insert(readings(1..6)).await;
        collector["filter"] = SINCE.into();
        plant.route(collector, delivery.clone()).await;
        plant.drain().await;
        assert_eq!(counts(&plant.verify(false).await), [5, 0, 0, 0], "{delivery}");

        plant.insert(readings(0..1)).await;
        let out = plant.collection("out");
        out.update_one(doc! { "at": at(3) }, doc! { "$set": { field: 1 } }).await.unwrap();
        out.insert_one(doc! { "of": "somebody else" }).await.unwrap();
        let state = async || plant.eclusa.line("checkpoint show app/c --json").json();
        let before = state().await;
        let report = plant.verify(false).await;
        assert_eq!((counts(&report), report.agrees()), ([6, 1, 1, 0], false), "{delivery}");
        let changed = report.examples.iter().find(|one| one.kind == "different").unwrap();
        assert_eq!(changed.fields, [field]);

        assert_eq!(plant.verify(true).await.state, "repaired", "{delivery}");
        assert_eq!((counts(&plant.verify(false).await), state().await), ([6, 0, 0, 0], before));
    }
}

#[tokio::test]
async fn a_repair_says_what_its_mode_cannot_mend() {
    for (result, mode) in [("per-document", "insert"), ("single", "insert-many")] {
        let plant = Plant::new().await;
        plant.insert(readings(0..3)).await;
        plant
            .route(
                json!({ "filter": SINCE, "result": result }),
                json!({ "mode": mode, "timestamp_field": "seen" }),
            )
            .await;
        plant.drain().await;
        plant.collection("out").delete_one(doc! { "_id": 0 }).await.unwrap();
        plant
            .collection("out")
            .update_one(doc! { "_id": 1 }, doc! { "$unset": { "n": 1 } })
            .await
            .unwrap();
        // The collector has yet to bring this one, so a repair must not.
        plant.insert(readings(3..4)).await;
        let printed = plant.eclusa.line("verify app/c --repair");
        assert_eq!(printed.code, Some(1), "{printed:?}");
        for words in [
            r#"different in app/d: {"_id":1}: n"#,
            "An insert cannot change",
            "has yet to collect it",
            "2 missing, 1 different, 0 extra; 1 repaired",
        ] {
            assert!(printed.out.contains(words), "{printed:?}");
        }
        assert_eq!(plant.count("out", doc! {}).await, 3);
    }

    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    plant
        .route(
            json!({ "filter": SINCE }),
            json!({ "mode": "upsert", "keys": "_id", "newer_field": "at" }),
        )
        .await;
    plant.drain().await;
    plant.collection("out").update_one(doc! {}, doc! { "$set": { "at": at(99) } }).await.unwrap();
    let report = plant.verify(true).await;
    assert_eq!(
        (report.state, codes(&report.warnings)),
        ("differs", vec!["verify_unmended".into()])
    );
}

#[tokio::test]
async fn a_job_that_cannot_be_compared_says_why_and_never_passes() {
    let plant = Plant::new().await;
    plant.insert((0..4).map(|n| doc! { "_id": n, "tag": n % 2, "at": at(n.into()) })).await;
    let upsert = |keys| json!({ "mode": "upsert", "keys": keys });
    let cases = [
        (queue(json!({ "filter": UNDONE })), json!({}), "post_collect"),
        (json!({ "projection": { "_id": 0 } }), json!({}), "derived _ids"),
        (json!({ "filter": SINCE }), upsert("tag"), "Several source documents"),
        (json!({ "pipeline": [{ "$group": { "_id": "$tag" } }] }), upsert("_id"), "$group"),
        (json!({}), json!({ "mode": "update", "keys": "_id" }), "what was there before"),
        (json!({}), deleting(json!({ "mode": "delete", "keys": "_id" })), "what was there before"),
        (json!({ "filter": { "tag": 7 } }), upsert("_id"), "nothing was checked"),
    ];
    for (collector, delivery, words) in cases {
        plant.route(collector, delivery).await;
        let printed = plant.eclusa.line("verify app/c");
        assert!(printed.code == Some(2) && printed.err.contains(words), "{words}: {printed:?}");
    }
    plant.collector(json!({})).await;
    expect(
        &plant.runtime.verify("app/c").run().await.unwrap_err(),
        "verify_unsupported",
        &["deliver_to"],
    );
    assert_eq!(plant.count("out", doc! {}).await, 0);
}

#[tokio::test]
async fn a_document_that_a_plugin_refuses_is_missing_with_the_reason() {
    let plant = Plant::new().await;
    plant.insert([doc! { "_id": 1, "n": 1 }, doc! { "_id": 2 }]).await;
    plant.route(json!({}), json!({ "mode": "replace", "keys": "n" })).await;
    plant.drain().await;
    let report = plant.verify(true).await;
    assert_eq!(
        (counts(&report), report.state, &report.examples[0].key),
        ([2, 1, 0, 0], "differs", &json!({ "_id": 2 }))
    );
    expect(report.examples[0].problem.as_ref().unwrap(), "key_missing", &[]);
}

#[tokio::test]
async fn a_message_in_the_outbox_is_no_difference() {
    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    plant.route(json!({ "filter": SINCE }), json!({})).await;
    plant.runtime.collect("app/c").fetch().await.unwrap();
    expect(
        &plant.runtime.verify("app/c").run().await.unwrap_err(),
        "verify_unsupported",
        &["on its way"],
    );
    plant.runtime.flush("app/d").await.unwrap();
    plant.insert(readings(2..5)).await;
    plant.runtime.collect("app/c").fetch().await.unwrap();
    let report = plant.verify(false).await;
    assert_eq!((counts(&report), report.waiting, report.agrees()), ([5, 0, 0, 0], 3, true));
}

#[tokio::test(flavor = "multi_thread")]
async fn beside_live_traffic_it_finds_and_mends_only_what_is_wrong() {
    let plant = Plant::on(replica_set().await).await;
    plant.insert(readings(0..2000)).await;
    plant.mirror(json!({ "every": "1s" }), json!({})).await;
    let _service = plant.eclusa.serve(&[]);
    eventually("it was copied", async || saw(plant.count("out", doc! {}).await) == 2000).await;
    plant.collection("out").delete_one(doc! { "_id": 1999 }).await.unwrap();

    let source = plant.collection("in");
    let traffic = async {
        let mut random = fastrand::Rng::with_seed(1);
        for n in 10_000.. {
            let hot = doc! { "_id": random.i32(0..20) };
            match n % 3 {
                0 => source.insert_one(doc! { "_id": n }).await.map(drop),
                1 => source
                    .update_one(hot, doc! { "$set": { "on": random.bool() } })
                    .upsert(true)
                    .await
                    .map(drop),
                _ => source.delete_one(hot).await.map(drop),
            }
            .unwrap();
        }
    };
    let verifications = async {
        let first = plant.verify(true).await;
        assert_eq!((&counts(&first)[1..], first.repaired), (&[1, 0, 0][..], 1), "{first:?}");
        for _ in 0..3 {
            let again = plant.verify(false).await;
            assert!(again.agrees() && again.checked >= 1980, "{again:?}");
        }
    };
    tokio::select! {
        () = traffic => unreachable!("the traffic has no end"),
        () = verifications => {}
    }
    eventually("the copy caught up", async || {
        saw(plant.stored("out").await) == plant.stored("in").await
    })
    .await;
}

#[tokio::test]
async fn a_document_that_has_left_the_match_is_extra_unless_others_write_there_too() {
    let plant = Plant::on(replica_set().await).await;
    plant.insert(readings(0..3)).await;
    let pipeline = json!([{ "$match": { "fullDocument.n": { "$lt": 5 } } }]);
    plant.mirror(json!({ "pipeline": pipeline }), json!({})).await;
    plant.drain().await;
    plant
        .collection("in")
        .update_one(doc! { "_id": 1 }, doc! { "$set": { "n": 9 } })
        .await
        .unwrap();
    plant.drain().await;
    let report = plant.verify(true).await;
    assert_eq!((counts(&report), plant.count("out", doc! {}).await), ([2, 0, 0, 1], 2));

    let other = eclusa::Item::Delivery("app/other".into());
    plant.runtime.edit(other).put(json!({ "collection": "out" })).await.unwrap();
    plant.runtime.send("app/other", Payloads::Json("{}"), None).await.unwrap();
    plant.runtime.flush("app/other").await.unwrap();
    let report = plant.verify(true).await;
    assert_eq!((counts(&report), plant.count("out", doc! {}).await), ([2, 0, 0, 0], 3));
    expect(&report.warnings[0], "verify_partial", &["not looked for"]);
}

async fn the_api_runs_it_in_the_background_and_status_keeps_the_result(plant: Plant) {
    plant.insert(readings(0..3)).await;
    plant.route(json!({ "filter": SINCE }), json!({})).await;
    plant.drain().await;
    plant.collection("out").delete_one(doc! {}).await.unwrap();
    let service = plant.eclusa.serve(&[]);
    let client = service.client();
    let route = "/v1/applications/app/collectors/c/verify";
    client.get(route).expect(404);
    for (repair, state) in [(false, "differs"), (true, "repaired")] {
        assert_eq!(client.post(route, json!({ "repair": repair })).expect(202)["state"], "running");
        eventually("it ended", async || *saw(&client.get(route).expect(200)["state"]) != "running")
            .await;
        let report = client.get(route).expect(200);
        assert_eq!(
            [&report["state"], &report["checked"], &report["missing"]],
            [&json!(state), &json!(3), &json!(1)]
        );
        assert_eq!(
            plant.eclusa.line("status app --json").json()["collectors"][0]["verification"],
            report
        );
    }
    assert!(plant.eclusa.line("status").ok().contains("3 checked: 1 missing"));

    let made = client.get("/v1/messages/search?source=app/c").expect(200);
    assert_eq!(made["messages"].as_array().unwrap().len(), 4);
    let outsider = plant.client(&service, "outsider", "--role operate --scope app/c");
    assert_eq!(outsider.get(route).expect(200)["examples"], json!([]));
    assert_eq!(client.get(route).expect(200)["examples"][0]["delivery"], "app/d");
}

#[tokio::test]
async fn serve_verifies_by_itself_and_the_metrics_hold_the_result() {
    let plant = Plant::with_store(crate::fixture::standalone(), Some(shared_store().await)).await;
    plant.insert(readings(0..3)).await;
    plant
        .route(
            json!({ "filter": SINCE, "look_back": "0s", "every": "1h", "host": { "verify_every": "1s" } }),
            json!({}),
        )
        .await;
    let _serving = plant.serve();
    let shows = async |line: &str| plant.runtime.metrics().await.unwrap().contains(line);
    eventually("it agreed", async || {
        shows(r#"verification_agrees{application="app",name="c"} 1"#).await
    })
    .await;
    // The next run will bring the first of these, and has passed the second.
    plant.insert(readings(3..4).chain(readings(-1..0))).await;
    eventually("it differed", async || {
        shows(r#"result="missing"} 1"#).await && shows(r#"result="waiting"} 1"#).await
    })
    .await;
}

#[tokio::test]
async fn a_repair_deletes_nothing_that_the_watch_would_have_kept() {
    let mirror = async |filter: Value| {
        let plant = Plant::on(replica_set().await).await;
        plant.insert(readings(0..2)).await;
        plant.mirror(json!({ "pipeline": [{ "$match": filter }] }), json!({})).await;
        plant.drain().await;
        plant
    };
    for filter in
        [json!({ "operationType": "update" }), json!({ "updateDescription.updatedFields.n": 1 })]
    {
        let refusal = mirror(filter).await.runtime.verify("app/c").repair(true).run().await;
        expect(&refusal.unwrap_err(), "verify_unsupported", &["drops inserts"]);
    }
    assert_eq!(counts(&mirror(json!({ "ns.coll": "in" })).await.verify(true).await), [2, 0, 0, 0]);

    let archive = mirror(json!({ "operationType": { "$ne": "delete" } })).await;
    archive.collection("in").delete_one(doc! { "_id": 0 }).await.unwrap();
    assert_eq!(counts(&archive.verify(true).await), [1, 0, 0, 0]);
    assert_eq!(archive.count("out", doc! {}).await, 2);

    let shared = mirror(json!({})).await;
    shared.collection("out").insert_one(doc! { "of": "the other" }).await.unwrap();
    let uri = shared.uri.replace("127.0.0.1", "localhost");
    let again = json!({ "uri": uri, "database": shared.database.name() });
    shared.runtime.edit(Item::Connection("again".into())).put(again).await.unwrap();
    let other = json!({ "connection": "again", "deliveries": { "d": { "collection": "out" } } });
    shared.runtime.edit(Item::Application("other".into())).put(other).await.unwrap();
    assert_eq!(codes(&shared.verify(true).await.warnings), ["verify_partial"]);
    assert_eq!(shared.count("out", doc! {}).await, 3);
}

async fn copy_of_data_like_wrappers(delivery: serde_json::Value) -> Plant {
    let plant = Plant::new().await;
    plant
        .insert([
            doc! { "_id": 1, "x": [{ "$numberLong": "5" }] },
            doc! { "_id": 2, "x": { "$a": 1 } },
        ])
        .await;
    plant.route(json!({}), delivery).await;
    plant.drain().await;
    plant
}

#[tokio::test]
async fn data_that_looks_like_a_wrapper_is_copied_as_it_is() {
    let plant = copy_of_data_like_wrappers(json!({ "mode": "replace", "keys": "_id" })).await;
    assert_eq!(plant.stored("out").await, plant.stored("in").await);
    assert_eq!(counts(&plant.verify(false).await), [2, 0, 0, 0]);
}

#[tokio::test]
async fn data_that_a_template_would_take_for_a_wrapper_is_a_difference() {
    let template = json!({ "_id": "{{payload._id}}", "x": "{{payload.x}}" });
    let delivery = json!({ "mode": "replace", "keys": "_id", "template": template });
    let plant = copy_of_data_like_wrappers(delivery).await;
    let report = plant.verify(false).await;
    assert_eq!(counts(&report), [2, 1, 0, 0]);
    expect(report.examples[0].problem.as_ref().unwrap(), "document_invalid", &["wrapper"]);

    plant.collection("in").drop().await.unwrap();
    assert_eq!(plant.eclusa.line("verify app/c").code, Some(2));
}
