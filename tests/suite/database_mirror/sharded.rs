//! A source that is a sharded cluster.

use bson::doc;
use serde_json::json;

use super::{Mirror, Side};
use crate::fixture::{Plant, cluster, standalone};

#[tokio::test]
async fn an_unsharded_copy_follows_a_sharded_source_whose_documents_and_chunks_move() {
    let plant = Plant::sharded().await;
    let mut mirror = Mirror::between(&cluster().await.router, standalone()).await;
    mirror.source = Side { uri: plant.uri.clone(), database: plant.database.clone() };
    let source = &mirror.source;
    mirror.connect("north", source, json!({})).await;
    let site = |n: i32| ["a", "b"][n as usize % 2];
    source.insert("in", (0..12).map(|n| doc! { "_id": n, "site": site(n), "n": n })).await;
    source.index("in", doc! { "name": "n", "key": { "site": 1, "n": 1 }, "unique": true }).await;
    source.fill("unsharded", 0..3).await;
    mirror.start().await;

    // Each goes to the other shard, and half of them come back in the same transaction.
    let sharded = source.collection("in");
    let mut session = source.database.client().start_session().await.unwrap();
    for id in 0..12 {
        session.start_transaction().await.unwrap();
        for n in id..=id + i32::from(id < 6) {
            let (key, moved) = (doc! { "_id": id, "site": site(n) }, doc! { "site": site(n + 1) });
            sharded.update_one(key, doc! { "$set": moved }).session(&mut session).await.unwrap();
        }
        session.commit_transaction().await.unwrap();
    }
    source.delete("in", doc! { "_id": 0 }).await;
    source.index("in", doc! { "name": "later", "key": { "later": 1 } }).await;
    source.fill("new", 0..2).await;
    mirror.expect_equal().await;

    plant.move_site("in", "a", "two", cluster().await).await;
    sharded.update_many(doc! {}, doc! { "$set": { "later": true } }).await.unwrap();
    mirror.expect_equal().await;
    mirror.expect_agreement().await;

    source.drop_collection("in").await;
    mirror.expect_stopped(&["in"]).await;
    assert_eq!(mirror.copy.count("in", doc! {}).await, 11);
}
