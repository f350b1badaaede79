//! A verification covers the documents, the indexes and the options of every collection.

use bson::doc;
use eclusa::Verification;
use serde_json::{Value, json};

use super::Mirror;

/// The collection, the kind, the key and the fields of each difference, in order.
fn examples(report: &Verification) -> Value {
    let examples = report.examples.iter();
    let mut all =
        Vec::from_iter(examples.map(|one| json!([one.collection, one.kind, one.key, one.fields])));
    all.sort_by_key(Value::to_string);
    all.into()
}

#[tokio::test]
async fn wrong_documents_are_found_in_each_collection_and_repaired() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    source.fill("orders", 0..5).await;
    source.fill("users", 0..5).await;
    source.unique_index("users").await;
    mirror.start().await;
    copy.fill("unrelated", 0..1).await;
    let report = mirror.verify().await;
    assert_eq!((report.state, report.checked, report.warnings), ("agrees", 11, vec![]));

    copy.delete("orders", doc! { "_id": 1 }).await;
    copy.fill("orders", 7..8).await;
    // Neither can be repaired while the other holds its value.
    copy.trade("users", 1, 2).await;
    let report = mirror.verify().await;
    let expected = json!([
        ["orders", "extra", { "_id": 7 }, []],
        ["orders", "missing", { "_id": 1 }, []],
        ["users", "different", { "_id": 1 }, ["n"]],
        ["users", "different", { "_id": 2 }, ["n"]],
    ]);
    assert_eq!((report.state, examples(&report)), ("differs", expected));
    assert!(mirror.differs_in(&["orders", "unrelated", "users"]).await);
    assert_eq!(mirror.status().await.verification.unwrap().state, "differs");
    assert_eq!(mirror.runtime.verification("north").await.unwrap().unwrap().extra, 1);
    assert!(mirror.trouble().await.is_some());

    let report = mirror.repair().await;
    assert_eq!((report.state, report.repaired), ("repaired", 4), "{report:?}");
    assert!(mirror.differs_in(&["unrelated"]).await);
    assert_eq!(mirror.trouble().await, None);
}

#[tokio::test]
async fn a_repair_deletes_strays_but_takes_no_drop_for_deletes() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    source.command(doc! { "create": "empty" }).await;
    source.fill("remade", 0..3).await;
    mirror.start().await;
    copy.fill("empty", 0..2).await;
    // No run has seen this yet.
    source.drop_collection("remade").await;
    source.fill("remade", 0..1).await;

    let report = mirror.repair().await;
    assert_eq!((report.state, report.repaired), ("differs", 2), "{report:?}");
    assert!(mirror.differs_in(&["remade"]).await);
    assert_eq!(copy.count("remade", doc! {}).await, 3);
}

#[tokio::test]
async fn wrong_indexes_options_and_views_are_found_and_repaired() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    for name in ["dropped", "lacks", "loose", "other", "ttl"] {
        source.unique_index(name).await;
        source.fill(name, 0..2).await;
    }
    source.command(doc! { "collMod": "loose", "validator": { "n": { "$gte": 0 } } }).await;
    source.index("ttl", doc! { "name": "at", "key": { "at": 1 }, "expireAfterSeconds": 60 }).await;
    source.command(doc! { "create": "view", "viewOn": "lacks", "pipeline": [] }).await;
    mirror.start().await;

    copy.drop_collection("dropped").await;
    copy.drop_index("lacks", "n").await;
    copy.command(doc! { "collMod": "loose", "validator": {} }).await;
    copy.drop_index("other", "n").await;
    copy.index("other", doc! { "name": "n", "key": { "n": 1 } }).await;
    copy.command(doc! { "collMod": "ttl", "index": { "name": "at", "expireAfterSeconds": 5 } })
        .await;
    copy.command(doc! { "collMod": "view", "viewOn": "lacks", "pipeline": [{ "$limit": 1 }] })
        .await;
    let mut report = mirror.verify().await;
    report.examples.retain(|example| example.key == json!({}));
    let expected = json!([
        ["dropped", "missing", {}, []],
        ["lacks", "different", {}, ["indexes.n"]],
        ["loose", "different", {}, ["options.validator"]],
        ["other", "different", {}, ["indexes.n"]],
        ["ttl", "different", {}, ["indexes.at"]],
        ["view", "different", {}, ["options.pipeline"]],
    ]);
    assert_eq!((report.state, examples(&report)), ("differs", expected));

    let report = mirror.repair().await;
    assert_eq!(report.state, "repaired", "{report:?}");
    assert!(mirror.differs_in(&[]).await, "{:?}", mirror.comparison().differences().await);
    mirror.expect_agreement().await;
}
