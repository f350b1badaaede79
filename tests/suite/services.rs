//! Every way of working, through the imitation of each managed service.

use bson::doc;
use serde_json::{Value, json};

use crate::fixture::{
    Plant, SINCE, UNDONE, codes, expect, numbers, queue, readings, replica_set, sorted, unique,
    verdicts,
};
use crate::imitation::{self, Vendor};
use crate::modes::deleting;
use crate::proxy::Proxy;

/// Makes a test of each case for each vendor. Atlas needs a resolver for its `mongodb+srv://`.
macro_rules! on_every_service {
    ($($case:ident),*) => {
        on_every_service!(atlas, ATLAS, crate::dns::with_resolver(); $($case)*);
        on_every_service!(cosmos_db, COSMOS, true; $($case)*);
        on_every_service!(documentdb_5, DOCUMENTDB_5, true; $($case)*);
        on_every_service!(documentdb_8, DOCUMENTDB_8, true; $($case)*);
    };
    ($name:ident, $vendor:ident, $is_here:expr; $($case:ident)*) => {
        mod $name {
            $(
                #[tokio::test]
                async fn $case() {
                    if $is_here {
                        super::$case(&crate::imitation::$vendor).await;
                    }
                }
            )*
        }
    };
}

on_every_service!(every_query_collects, a_watch_copies_and_follows, every_mode_delivers);

const NO_DELETES: &str = r#"{"$match": {"operationType": {"$ne": "delete"}}}"#;

async fn every_query_collects(vendor: &'static Vendor) {
    let (plant, imitation) = vendor.plant().await;
    plant.insert(readings(0..5)).await;
    let test = plant.runtime.test_connection("db").await.unwrap();
    assert_eq!((test.problem, test.stages.len()), (None, 2));

    let since = |kind: &str| json!({ "$gt": { kind: "{{last_run}}" } });
    let grouped = json!([{ "$match": { "at": since("$date") } }, { "$group": { "_id": "$n", "n": { "$max": "$n" } } }]);
    let ways = [
        json!({ "filter": { "n": { "$gte": 0 } }, "sort": { "n": -1 }, "limit": 10_000_000 }),
        json!({ "pipeline": [{ "$match": { "n": { "$gte": 0 } } }], "limit": 10_000_000 }),
        json!({ "filter": SINCE, "limit": 2, "remember": 1 }),
        json!({ "filter": SINCE, "limit": 2, "sort": { "at": -1 }, "projection": { "n": 1, "_id": 0 } }),
        json!({ "filter": { "n": since("$numberLong") }, "limit": 2 }),
        json!({ "pipeline": grouped }),
        queue(json!({ "filter": UNDONE, "limit": 2, "host": { "version_field": "n" } })),
    ];
    for keys in ways {
        assert_eq!(plant.collector(keys.clone()).await, [""; 0], "{keys}");
        let findings = codes(&imitation.follow_the_doctor(&plant, "in").await);
        let is_blind = vendor.service != "atlas" && keys.to_string().contains("{{");
        assert_eq!(findings, Vec::from_iter(is_blind.then_some("look_back_limited")), "{keys}");
        assert_eq!(sorted(&plant.drain().await), [0, 1, 2, 3, 4], "{keys}");
        assert_eq!(imitation.refused(), [""; 0], "{keys}");
        plant.eclusa.line("checkpoint reset app/c").ok();
    }
    assert_eq!(plant.count("in", doc! { "done": true }).await, 5);
}

async fn a_watch_copies_and_follows(vendor: &'static Vendor) {
    let (plant, imitation) = vendor.plant().await;
    plant.insert(readings(0..3)).await;
    let pipeline = format!(r#"[{NO_DELETES}, {{"$match": {{"fullDocument.n": {{"$ne": 4}}}}}}]"#);
    let keys = json!({ "operation": "watch", "every": "1s", "copy_existing": true, "pipeline": pipeline, "limit": 2 });
    assert_eq!(plant.collector(keys).await, [""; 0]);
    let advice = (vendor.service == "atlas").then_some("post_images_advised");
    assert_eq!(codes(&plant.findings().await), Vec::from_iter(advice));
    let documents = |messages: Vec<Value>| {
        numbers(&Vec::from_iter(messages.iter().map(|message| message["document"].clone())))
    };
    assert_eq!(documents(plant.drain().await), [0, 1, 2]);

    plant.insert(readings(3..6)).await;
    plant.collection("in").delete_one(doc! { "_id": 0 }).await.unwrap();
    plant
        .collection("in")
        .update_one(doc! { "_id": 1 }, doc! { "$set": { "n": 9 } })
        .await
        .unwrap();
    assert_eq!(documents(plant.take(3).await), [3, 5, 9]);
    assert!(plant.collect().await.is_empty());

    plant.mirror(json!({}), json!({})).await;
    let report = plant.runtime.verify("app/c").repair(true).run().await.unwrap();
    assert_eq!((report.repaired, plant.stored("out").await), (5, plant.stored("in").await));
    assert!(imitation.refused().iter().all(|refusal| refusal.contains("nsInfo")));
}

async fn every_mode_delivers(vendor: &'static Vendor) {
    let (plant, imitation) = vendor.plant().await;
    let modes = [
        (json!({ "mode": "insert" }), r#"{"k": 1, "v": 1}"#),
        (json!({ "mode": "insert-many" }), r#"[{"k": 2, "v": 1}, {"k": 3, "v": 1}]"#),
        (json!({ "mode": "upsert", "keys": "k" }), r#"{"k": 1, "v": 2} {"k": 4, "v": 1}"#),
        (json!({ "mode": "update", "keys": "k" }), r#"{"k": 2, "v": 5} {"k": 9, "v": 1}"#),
        (
            json!({ "mode": "upsert", "keys": "k", "newer_field": "v" }),
            r#"{"k": 2, "v": 4} {"k": 3, "v": 4}"#,
        ),
    ];
    for (keys, input) in modes {
        plant.delivery(keys.clone()).await;
        assert_eq!(imitation.follow_the_doctor(&plant, "out").await, [], "{keys}");
        assert_eq!(verdicts(&plant.deliver(input).await).concat(), "", "{keys}");
    }
    let event =
        |operation, k| json!({ "operation": operation, "key": { "k": k }, "document": { "v": 7 } });
    let modes = [
        (
            json!({ "mode": "replace", "keys": "k" }),
            r#"{"k": 5, "v": 1} {"k": 6} {"k": 7}"#.to_owned(),
        ),
        (json!({ "mode": "delete", "keys": "k" }), r#"{"k": 6}"#.into()),
        (json!({ "mode": "mirror" }), format!("{} {}", event("upsert", 5), event("delete", 7))),
    ];
    for (keys, input) in modes {
        plant.delivery(deleting(keys.clone())).await;
        assert_eq!(verdicts(&plant.deliver(input).await).concat(), "", "{keys}");
    }
    let mut written = plant.written().await;
    written.sort_by_key(|document| document.get_i32("k").unwrap());
    assert_eq!(
        written,
        [(1, 2), (2, 5), (3, 4), (4, 1), (5, 7)].map(|(k, v)| doc! { "k": k, "v": v })
    );
    // Atlas has it on some clusters, so it is tried once.
    assert!(imitation.refused().iter().all(|refusal| refusal.contains("nsInfo")));
}

/// The URI of an empty store behind an imitation.
pub(crate) async fn store_on(vendor: &'static Vendor) -> (String, imitation::Imitation) {
    let imitation = vendor.before(Proxy::listen(replica_set().await.port, false));
    (imitation.proxy.uri().replace("/?", &format!("/{}?", unique("store"))), imitation)
}

#[tokio::test]
async fn the_store_refuses_a_server_that_cannot_hold_it_and_says_why() {
    for vendor in [&imitation::COSMOS, &imitation::DOCUMENTDB_5, &imitation::DOCUMENTDB_8] {
        let mut eclusa = eclusa_tests::Eclusa::default();
        eclusa.store = Some(store_on(vendor).await.0);
        let problem = eclusa.builder().open().await.unwrap_err();
        expect(&problem, "store_failed", &["not supported", "needs MongoDB itself"]);
    }
}

#[tokio::test]
async fn saving_warns_from_the_service_alone() {
    let plant = Plant::new().await;
    let connect = async |service: &str| {
        let keys = json!({
            "service": service,
            "uri": "mongodb://localhost:1",
            "ca_certificate": crate::fixture::AUTHORITY.pem(),
        });
        plant.connect(keys).await.unwrap().warnings
    };
    let pipeline =
        json!([{ "$facet": { "all": [{ "$set": { "note": { "$literal": "$$NOW" } } }] } }]);
    assert_eq!(plant.collector(json!({ "pipeline": pipeline })).await, [""; 0]);
    let [warning] = &connect("documentdb").await[..] else { panic!("not one warning") };
    expect(warning, "service_lacks", &["collectors.c", "DocumentDB 5.0 lacks $facet, $set,"]);
    assert_eq!(connect("cosmos-db").await, []);

    let watch =
        |pipeline: Value| json!({ "operation": "watch", "every": "1s", "pipeline": pipeline });
    let saved =
        plant.try_collector(watch(json!([{ "$unset": "fullDocument.raw" }]))).await.unwrap();
    assert_eq!(codes(&saved.warnings), ["service_lacks"; 2]);
    expect(&saved.warnings[0], "service_lacks", &["does not tell of deletes"]);
    expect(&saved.warnings[1], "service_lacks", &["only match on fullDocument"]);
    assert_eq!(connect("documentdb").await, []);
}
