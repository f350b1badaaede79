//! A collection that is dropped, renamed or replaced at the source stops, and the operator chooses.

use bson::doc;
use eclusa::AuditFilter;
use serde_json::json;

use super::{MARKER, Mirror};
use crate::fixture::expect;

/// A mirror that has copied these collections, each with three documents and a unique index.
async fn mirror_of(collections: &[&str]) -> Mirror {
    let mirror = Mirror::new().await;
    for name in collections {
        mirror.source.unique_index(name).await;
        mirror.source.fill(name, 0..3).await;
    }
    mirror.start().await;
    mirror
}

/// The copy has all that [`mirror_of`] put in these collections, and nothing else.
async fn expect_kept(mirror: &Mirror, collections: &[&str]) {
    for name in collections {
        let stored = mirror.copy.collection(name).distinct("n", doc! {}).await.unwrap();
        assert_eq!(stored, [0, 1, 2].map(Into::into), "{name}");
        assert_eq!(mirror.copy.index_names(name).await, ["n"], "{name}");
    }
}

#[tokio::test]
async fn a_dropped_collection_stops_until_it_is_excluded_or_reset() {
    let mirror = mirror_of(&["excluded", "other", "remade", "reset"]).await;
    let source = &mirror.source;
    let stopped = ["excluded", "remade", "reset"];
    for name in stopped {
        source.drop_collection(name).await;
    }
    source.command(doc! { "create": "remade", "collation": { "locale": "pt" } }).await;
    source.insert("remade", [doc! { "_id": 0, "n": 70 }, doc! { "_id": 8, "n": 70 }]).await;
    source.fill("other", 3..5).await;
    mirror.expect_stopped(&stopped).await;
    source.fill("remade", 10..12).await;
    mirror.expect_equal_but(&stopped).await;
    expect_kept(&mirror, &stopped).await;
    for problem in mirror.status().await.stopped {
        let name = problem.details()["collection"].as_str().unwrap();
        expect(&problem, "collection_stopped", &[name, "mirror reset", "exclude"]);
    }
    assert_eq!(mirror.trouble().await.unwrap().code(), "collection_stopped");

    // A repair does not choose for the operator.
    assert_eq!(mirror.verify().await.different, 3);
    let repair = mirror.runtime.verify("north").repair(true).run().await;
    assert!(!repair.is_ok_and(|report| report.agrees()));
    expect_kept(&mirror, &stopped).await;

    mirror.save(json!({ "exclude": ["excluded"] })).await;
    mirror.expect_stopped(&["remade", "reset"]).await;
    mirror.reset("remade").await;
    mirror.reset("reset").await;
    mirror.expect_stopped(&[]).await;
    source.fill("remade", 12..14).await;
    mirror.expect_equal_but(&["excluded"]).await;
    expect_kept(&mirror, &["excluded"]).await;
    assert_eq!(mirror.trouble().await, None);
    mirror.expect_agreement().await;
    let audit = mirror.runtime.audit(AuditFilter::default()).await.unwrap();
    assert_eq!(json!(audit).to_string().matches("\"mirror.reset\"").count(), 2);
}

#[tokio::test]
async fn a_renamed_collection_is_copied_under_its_new_name_and_a_replaced_one_stops() {
    let mirror = mirror_of(&["former", "output", "staging", "target"]).await;
    let source = &mirror.source;
    source.rename("former", "present").await;
    source.fill("present", 3..9).await;
    source.rename("staging", "target").await;
    source.fill("target", 3..4).await;
    let pipeline = [doc! { "$match": { "n": { "$gte": 5 } } }, doc! { "$out": "output" }];
    source.collection("present").aggregate(pipeline).await.unwrap();
    source.collection("present").aggregate([doc! { "$out": "new" }]).await.unwrap();
    let stopped = ["former", "output", "staging", "target"];
    mirror.expect_stopped(&stopped).await;
    mirror.expect_equal_but(&stopped).await;
    expect_kept(&mirror, &stopped).await;

    mirror.save(json!({ "exclude": ["former", "target"] })).await;
    mirror.reset("output").await;
    mirror.reset("staging").await;
    mirror.expect_equal_but(&["former", "target"]).await;
    mirror.expect_stopped(&[]).await;
    expect_kept(&mirror, &["former", "target"]).await;
}

#[tokio::test]
async fn a_dropped_view_stops_too() {
    let mirror = mirror_of(&["orders"]).await;
    let Mirror { source, copy, .. } = &mirror;
    for name in ["excluded", "replaced", "reset"] {
        source.command(doc! { "create": name, "viewOn": "orders", "pipeline": [] }).await;
    }
    mirror.expect_equal().await;
    for name in ["excluded", "replaced", "reset"] {
        source.drop_collection(name).await;
    }
    source.fill("replaced", 7..8).await;
    mirror.expect_stopped(&["excluded", "replaced", "reset"]).await;
    assert_eq!(copy.count("replaced", doc! {}).await, 3);

    mirror.save(json!({ "exclude": ["excluded"] })).await;
    mirror.reset("replaced").await;
    mirror.reset("reset").await;
    mirror.expect_equal_but(&["excluded"]).await;
    mirror.expect_stopped(&[]).await;
}

#[tokio::test]
async fn a_dropped_database_stops_each_collection_and_a_new_one_is_followed() {
    let mirror = mirror_of(&["excluded", "remade"]).await;
    let source = &mirror.source;
    source.database.drop().await.unwrap();
    mirror.expect_stopped(&["excluded", MARKER, "remade"]).await;

    source.fill("remade", 5..7).await;
    source.fill("new", 0..2).await;
    mirror.reset(MARKER).await;
    mirror.expect_equal_but(&["excluded", "remade"]).await;
    expect_kept(&mirror, &["excluded", "remade"]).await;

    mirror.save(json!({ "exclude": ["excluded"] })).await;
    mirror.reset("remade").await;
    source.delete("new", doc! { "_id": 0 }).await;
    mirror.expect_equal_but(&["excluded"]).await;
    mirror.expect_stopped(&[]).await;
}
