//! Which collections are copied, and that each of their documents is.

use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, Bson, Document, RawDocumentBuf, Timestamp, doc, rawdoc};
use futures_util::TryStreamExt;
use serde_json::json;

use super::{MARKER, Mirror, collections_of, own_replica_set};
use crate::fixture::{at, eventually, expect, saw, standalone};

/// More documents than one page of a copy has.
const OVER_A_PAGE: i32 = 16_500;

#[tokio::test]
async fn empty_and_new_collections_are_copied_but_not_those_of_the_system() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    mirror.save(json!({})).await;
    assert_eq!(mirror.status().await.phase, "starting");
    mirror.run().await;
    mirror.expect_agreement().await;

    source.command(doc! { "profile": 2 }).await;
    source.command(doc! { "create": "empty" }).await;
    source.fill("orders", 0..3).await;
    mirror.expect_equal().await;
    source.command(doc! { "create": "later" }).await;
    for name in ["orders.2024", "ação e reação", "a*b"] {
        source.fill(name, 0..2).await;
    }
    source.fill("empty", 0..1).await;
    source.set("orders", 0, doc! { "n": 10 }).await;
    source.delete("orders", doc! { "_id": 1 }).await;
    mirror.expect_equal().await;

    assert!(!copy.names().await.contains(&"system.profile".into()));

    mirror.run_until("it follows", async || saw(mirror.status().await.phase) == "following").await;
    let status = mirror.status().await;
    assert_eq!((&*status.from, &*status.to, status.collections), ("north", "office", 7));
    assert!(status.lag_seconds.is_some(), "{status:?}");
    assert_eq!(mirror.trouble().await, None);
}

#[tokio::test]
async fn one_change_stream_follows_all_collections_and_finds_a_new_one() {
    let mirror = Mirror::new().await;
    let source = &mirror.source;
    for name in ["a", "b", "c"] {
        source.fill(name, 0..1).await;
    }
    mirror.save(json!({})).await;
    let _service = mirror.eclusa.serve(&[]);
    mirror.wait_until_equal_but(&[]).await;
    source.fill("new", 0..1).await;
    mirror.wait_until_equal_but(&[]).await;

    let name = source.database.name();
    let stages = [
        doc! { "$currentOp": { "idleCursors": true } },
        doc! { "$match": { "ns": { "$regex": format!(r"^{name}\.") }, "cursor.tailable": true } },
        doc! { "$group": { "_id": "$cursor.originatingCommand.aggregate" } },
    ];
    let admin = source.database.client().database("admin");
    let mut watched = Vec::<Document>::new();
    eventually("a stream is open", async || {
        watched = admin.aggregate(stages.clone()).await.unwrap().try_collect().await.unwrap();
        !watched.is_empty()
    })
    .await;
    assert_eq!(watched, [doc! { "_id": 1 }], "a stream of a whole database names no collection");
}

#[tokio::test]
async fn patterns_choose_the_collections_and_one_that_is_chosen_again_is_made_exact() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    for name in ["orders", "orders_old", "log.a", "log.tmp", "logxa", "users"] {
        source.fill(name, 0..4).await;
    }
    let chosen = json!([MARKER, "orders", "log.*"]);
    mirror.save(json!({ "collections": chosen, "exclude": ["*tmp"] })).await;
    mirror.expect_equal_but(&["log.tmp", "logxa", "orders_old", "users"]).await;
    for name in ["log.b", "log.b.tmp"] {
        source.fill(name, 0..1).await;
    }
    source.fill("users", 4..5).await;
    mirror.expect_equal_but(&["log.b.tmp", "log.tmp", "logxa", "orders_old", "users"]).await;
    assert_eq!(copy.names().await, ["log.a", "log.b", MARKER, "orders"]);

    mirror.save(json!({ "exclude": ["orders"] })).await;
    mirror.expect_equal().await;
    source.delete("orders", doc! { "_id": { "$lt": 3 } }).await;
    source.set("orders", 3, doc! { "n": 30 }).await;
    source.unique_index("orders").await;
    mirror.expect_equal_but(&["orders"]).await;
    assert_eq!(copy.count("orders", doc! { "n": { "$lt": 4 } }).await, 4);
    mirror.expect_agreement().await;

    mirror.start().await;
}

#[tokio::test]
async fn a_time_series_is_named_as_not_covered_and_the_health_stays_right() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    mirror.save(json!({})).await;
    for (name, all) in [("first", &["first"][..]), ("later", &["first", "later"])] {
        source.command(doc! { "create": name, "timeseries": { "timeField": "at" } }).await;
        source.insert(name, [doc! { "at": at(0) }]).await;
        mirror.expect_equal_but(all).await;
        let uncovered = async || collections_of(&mirror.status().await.uncovered);
        mirror.run_until("it is named", async || saw(uncovered().await) == all).await;
    }
    assert_eq!((copy.names().await, mirror.trouble().await), (vec![MARKER.into()], None));
    let report = mirror.verify().await;
    assert_eq!(report.state, "agrees");
    assert_eq!(collections_of(&report.warnings), ["first", "later"]);
    for problem in report.warnings.iter().chain(&mirror.status().await.uncovered) {
        expect(problem, "mirror_partial", &["time series"]);
    }

    mirror.save(json!({ "exclude": ["first", "later"] })).await;
    mirror.run_until("none is named", async || mirror.status().await.uncovered.is_empty()).await;
}

/// The `_id`s of each type that one may have. Most types have `each` of them.
fn ids(each: i32) -> impl Iterator<Item = Bson> {
    let few = [
        Bson::MinKey,
        Bson::Null,
        f64::NAN.into(),
        f64::NEG_INFINITY.into(),
        i64::MAX.into(),
        Bson::Decimal128("0.25".parse().unwrap()),
        Bson::Symbol("symbol".into()),
        "$n".into(),
        doc! {}.into(),
        false.into(),
        true.into(),
        Bson::JavaScriptCode("code".into()),
        Bson::MaxKey,
    ];
    let many = (0..each).flat_map(move |n| {
        let mut object_id = [0; 12];
        object_id[8..].copy_from_slice(&n.to_be_bytes());
        [
            [n.into(), i64::from(n).into(), Bson::from(f64::from(n) + 0.5)][n as usize % 3].clone(),
            format!("k{n}").into(),
            doc! { "a": n % 7, "b": [n] }.into(),
            Binary { subtype: BinarySubtype::Generic, bytes: n.to_le_bytes().into() }.into(),
            ObjectId::from_bytes(object_id).into(),
            at(i64::from(n - each / 2) * 1_000_000).into(),
            Timestamp { time: 1, increment: n as u32 }.into(),
        ]
    });
    few.into_iter().chain(many)
}

fn numbered(ids: impl Iterator<Item = Bson>) -> impl Iterator<Item = Document> {
    ids.zip(0..).map(|(id, n)| doc! { "_id": id, "n": n })
}

#[tokio::test]
async fn a_copy_of_several_runs_has_ids_of_every_type_and_the_changes_between_its_runs() {
    let server = own_replica_set(&[]).await;
    let mirror = Mirror::between(&server, standalone()).await;
    let source = &mirror.source;
    source.insert("mixed", numbered(ids(5000))).await;
    source.unique_index("mixed").await;
    let total = source.count("mixed", doc! {}).await;
    mirror.save(json!({})).await;

    // A run copies for about 5 seconds, so this one ends with its first page.
    let slow = doc! {
        "failCommands": ["find", "aggregate"],
        "namespace": source.collection("mixed").namespace().to_string(),
        "blockConnection": true,
        "blockTimeMS": 5500,
    };
    server.fail_point("failCommand", "alwaysOn", slow).await;
    assert!(mirror.run().await.more);
    server.fail_point("failCommand", "off", doc! {}).await;
    let status = mirror.status().await;
    assert_eq!((status.phase, status.total), ("copying", total));
    assert!((1..total).contains(&status.copied) && status.seconds_left.is_some(), "{status:?}");

    // A unique value passes from a document that is copied to one that is not yet.
    source.set("mixed", Bson::MinKey, doc! { "n": -1 }).await;
    source.set("mixed", Bson::MaxKey, doc! { "n": 0 }).await;
    source.delete("mixed", doc! { "_id": { "$in": [0, "k1", true] } }).await;
    source.insert("mixed", [doc! { "_id": -5, "n": -5 }, doc! { "_id": at(1), "n": -6 }]).await;
    mirror.expect_equal().await;
}

#[tokio::test]
async fn each_kind_of_collection_is_copied_in_several_pages() {
    let mirror = Mirror::new().await;
    let source = &mirror.source;
    let collation = doc! { "locale": "en", "strength": 2, "numericOrdering": true };
    let clustered = doc! { "key": { "_id": 1 }, "unique": true };
    source.command(doc! { "create": "collated", "collation": collation }).await;
    source.command(doc! { "create": "clustered", "clusteredIndex": clustered }).await;
    source.command(doc! { "create": "capped", "capped": true, "size": 8 << 20 }).await;
    let text = |n: i32| format!("{}{n}", ["a", "B", "c"][n as usize % 3]).into();
    source.insert("collated", numbered((0..OVER_A_PAGE).map(text))).await;
    source.insert("clustered", numbered(ids(OVER_A_PAGE / 7))).await;
    source.insert("capped", numbered((0..OVER_A_PAGE).rev().map(Bson::from))).await;
    mirror.start().await;
}

#[tokio::test]
async fn unusual_documents_are_the_same_bytes_with_and_without_an_origin() {
    for mirror in [Mirror::new().await, Mirror::new().await.with_origin()] {
        let source = &mirror.source;
        let store = async |collection: &str| {
            let documents = [
                rawdoc! { "_id": 1, "$schema": "x", "a.b": 1, "": 2 },
                rawdoc! { "_id": 2, "a": { "$oid": "0123456789abcdef01234567" } },
                rawdoc! { "_id": 3, "a": f64::from_bits(0xFFF0_0000_DEAD_BEEF), "a": -0.0 },
                rawdoc! { "_id": { "origin": "south", "id": 1 } },
                rawdoc! { "_id": 4, "large": "x".repeat(5 << 20) },
            ];
            source
                .database
                .collection::<RawDocumentBuf>(collection)
                .insert_many(documents)
                .await
                .unwrap();
        };
        source.command(doc! { "create": "changed" }).await;
        source.insert("ids", numbered(ids(2))).await;
        store("copied").await;
        mirror.start().await;

        store("changed").await;
        source.collection("ids").update_many(doc! {}, doc! { "$inc": { "n": 1 } }).await.unwrap();
        mirror.expect_equal().await;
        mirror.expect_agreement().await;
        source.delete("ids", doc! {}).await;
        mirror.expect_equal().await;
    }
}
