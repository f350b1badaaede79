//! Indexes are copied and followed, and none of them costs the copy a document.

use bson::{Document, doc};
use eclusa::Item;

use super::{Mirror, Side};
use crate::fixture::{at, eventually, saw};

fn of_every_kind() -> Vec<Document> {
    let collation = doc! { "locale": "pt", "strength": 1 };
    vec![
        doc! { "name": "compound", "key": { "z": 1, "a": -1 } },
        doc! { "name": "unique", "key": { "n": 1 }, "unique": true },
        doc! { "name": "sparse", "key": { "code": 1 }, "unique": true, "sparse": true },
        doc! { "name": "partial", "key": { "a": 1 }, "partialFilterExpression": { "n": { "$gt": 1 } } },
        doc! { "name": "ttl", "key": { "at": 1 }, "expireAfterSeconds": 2_000_000_000 },
        doc! {
            "name": "text",
            "key": { "z": 1, "title": "text", "note": "text" },
            "weights": { "title": 5 },
            "default_language": "portuguese",
        },
        doc! { "name": "sphere", "key": { "place": "2dsphere" } },
        doc! { "name": "plane", "key": { "point": "2d" }, "bits": 20, "min": -500, "max": 500 },
        doc! { "name": "wildcard", "key": { "$**": 1 }, "wildcardProjection": { "extra": 1 } },
        doc! { "name": "hashed", "key": { "z": "hashed" } },
        doc! { "name": "hidden", "key": { "title": 1 }, "hidden": true },
        doc! { "name": "collated", "key": { "note": 1 }, "collation": collation },
    ]
}

async fn fill(source: &Side, collection: &str) {
    let place = doc! { "type": "Point", "coordinates": [-46.6, -23.5] };
    let document =
        |n| doc! { "_id": n, "n": n, "z": 1, "at": at(0), "title": "ação", "place": &place };
    source.insert(collection, (0..4).map(document)).await;
}

#[tokio::test]
async fn every_kind_of_index_is_copied_and_each_change_to_one_follows() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    fill(source, "first").await;
    fill(source, "later").await;
    source.command(doc! { "createIndexes": "first", "indexes": of_every_kind() }).await;
    mirror.start().await;
    source.command(doc! { "createIndexes": "later", "indexes": of_every_kind() }).await;
    mirror.expect_equal().await;
    mirror.expect_agreement().await;

    let change =
        async |index: Document| source.command(doc! { "collMod": "first", "index": index }).await;
    change(doc! { "name": "hidden", "hidden": false }).await;
    change(doc! { "name": "compound", "hidden": true }).await;
    change(doc! { "name": "ttl", "expireAfterSeconds": 2_100_000_000 }).await;
    source.drop_index("first", "hashed").await;
    source.drop_index("first", "partial").await;
    source.index("first", doc! { "name": "partial", "key": { "_id": 1, "z": 1 } }).await;
    // A collection may have one text index, and one index with a key, so the former must go first.
    source.drop_index("first", "text").await;
    source.index("first", doc! { "name": "words", "key": { "note": "text" } }).await;
    source.drop_index("first", "sphere").await;
    source.index("first", doc! { "name": "globe", "key": { "place": "2dsphere" } }).await;
    mirror.expect_equal().await;

    change(doc! { "name": "partial", "prepareUnique": true }).await;
    change(doc! { "name": "partial", "unique": true }).await;
    mirror.expect_equal().await;

    copy.index("later", doc! { "name": "for reports", "key": { "total": 1 } }).await;
    source.collection("later").drop_indexes().await.unwrap();
    let names = async || copy.index_names("later").await;
    mirror.run_until("they are dropped", async || saw(names().await) == ["for reports"]).await;
}

#[tokio::test]
async fn a_simple_index_stays_simple_in_a_collated_collection() {
    let mirror = Mirror::new().await;
    let source = &mirror.source;
    source
        .command(doc! { "create": "users", "collation": { "locale": "en", "strength": 2 } })
        .await;
    let simple = |name: &str| {
        let collation = doc! { "locale": "simple" };
        doc! { "name": name, "key": { name: 1 }, "unique": true, "collation": collation }
    };
    source.index("users", simple("name")).await;
    source.index("users", doc! { "name": "inherited", "key": { "name": 1 } }).await;
    let user = |id: &str, name: &str| doc! { "_id": id, "name": name, "login": name };
    source.insert("users", [user("a", "ana"), user("B", "ANA")]).await;
    mirror.start().await;

    source.index("users", simple("login")).await;
    source.insert("users", [user("c", "Ana")]).await;
    // For this collection it is the same `_id`, in other bytes.
    source.delete("users", doc! { "_id": "a" }).await;
    source.insert("users", [user("A", "anA")]).await;
    mirror.expect_equal().await;
    mirror.expect_agreement().await;
}

#[tokio::test]
async fn a_unique_value_passes_between_documents_and_the_index_stays_unique() {
    let mirror = Mirror::new().await;
    let source = &mirror.source;
    source.fill("users", 0..6).await;
    source.unique_index("users").await;
    mirror.start().await;

    source.trade("users", 0, 1).await;
    source.set("users", 2, doc! { "early": true }).await;
    source.delete("users", doc! { "_id": 3 }).await;
    source.set("users", 2, doc! { "n": 3 }).await;
    // The insert carries a value that its document has given up since.
    source.insert("users", [doc! { "_id": 9, "n": 90 }]).await;
    source.set("users", 9, doc! { "n": 91 }).await;
    source.set("users", 4, doc! { "n": 90 }).await;
    mirror.expect_equal().await;
}

#[tokio::test]
async fn a_unique_index_is_dropped_and_made_again_while_duplicates_are_on_their_way() {
    let mirror = Mirror::new().await;
    let source = &mirror.source;
    let delivery = || Item::Delivery("north/copy".into());
    source.fill("users", 0..3).await;
    source.unique_index("users").await;
    mirror.start().await;

    // The duplicates wait in the oplog the first time, and in the outbox the second time.
    for (id, is_collected) in [(10, false), (20, true)] {
        mirror.enable(delivery(), !is_collected).await;
        source.drop_index("users", "n").await;
        source.insert("users", [doc! { "_id": id, "n": 0 }, doc! { "_id": id + 1, "n": 1 }]).await;
        if is_collected {
            let mut count = 0;
            eventually("they are collected", async || {
                count += mirror.try_run().await.unwrap().count;
                saw(count) >= 2
            })
            .await;
        }
        // The holders 0 and 1 never change, so the copy would lose one that is displaced.
        source.delete("users", doc! { "_id": id }).await;
        source.set("users", id + 1, doc! { "n": id + 1 }).await;
        source.unique_index("users").await;
        mirror.enable(delivery(), true).await;
        mirror.expect_equal().await;
    }

    source.drop_index("users", "n").await;
    source.insert("users", [doc! { "_id": 30, "n": 2 }]).await;
    mirror.expect_equal().await;
    source.delete("users", doc! { "_id": 2 }).await;
    source.unique_index("users").await;
    mirror.expect_equal().await;
}

#[tokio::test]
async fn an_index_that_the_source_has_dropped_refuses_no_later_document() {
    let mirror = Mirror::new().await;
    let source = &mirror.source;
    let indexes = [
        doc! { "name": "sphere", "key": { "place": "2dsphere" } },
        doc! { "name": "compound", "key": { "a": 1, "b": 1 } },
    ];
    // No such index can hold one of these.
    let unfit = |id: i32| {
        [doc! { "_id": id, "place": "nowhere" }, doc! { "_id": id + 1, "a": [1], "b": [2] }]
    };
    let create = doc! { "createIndexes": "places", "indexes": indexes.to_vec() };
    source.command(create.clone()).await;
    source.fill("places", 0..1).await;
    mirror.start().await;

    source.collection("places").drop_indexes().await.unwrap();
    source.insert("places", unfit(10)).await;
    source.delete("places", doc! { "_id": { "$gte": 10 } }).await;
    source.command(create).await;
    mirror.expect_equal().await;

    // This update's event carries the document as it is after the drop.
    source.set("places", 0, doc! { "early": true }).await;
    source.collection("places").drop_indexes().await.unwrap();
    source.set("places", 0, doc! { "place": "nowhere" }).await;
    source.insert("places", unfit(20)).await;
    mirror.expect_equal().await;
}
