//! What an operator does to a mirror: retries, and changes while it is served.

use bson::doc;
use eclusa::{Item, MessageState};
use eclusa_tests::Workload;
use fastrand::Rng;
use serde_json::json;

use super::{Mirror, Side};
use crate::fixture::{codes, eventually, of_job, saw, standalone};

#[tokio::test]
async fn a_retry_is_superseded_only_by_a_later_write_to_its_own_collection() {
    let mirror = Mirror::new().await;
    let Mirror { runtime, source, copy, .. } = &mirror;
    source.fill("orders", 0..1).await;
    source.fill("users", 0..1).await;
    mirror.start().await;
    // The source lacks this index, so the holder has a right to its value, and is not displaced.
    copy.unique_index("orders").await;
    source.insert("orders", [doc! { "_id": 1, "n": 0 }, doc! { "_id": 2, "n": 0 }]).await;
    eventually("both died", async || {
        mirror.try_run().await.unwrap();
        saw(mirror.dead().await.len()) == 2
    })
    .await;
    let dead = mirror.dead().await;
    assert_eq!(codes(dead.iter().flat_map(|record| &record.problem)), ["duplicate_key"; 2]);
    assert_eq!(copy.count("orders", doc! { "_id": 0 }).await, 1);

    source.set("orders", 2, doc! { "n": 2 }).await;
    source.fill("users", 1..2).await;
    eventually("the later writes came", async || {
        mirror.try_run().await.unwrap();
        saw(copy.count("users", doc! {}).await) == 2
    })
    .await;
    copy.drop_index("orders", "n").await;
    let filter = of_job("north/copy", MessageState::Dead);
    let retried = runtime.retrying().matching(filter).await.unwrap();
    assert_eq!((retried.count, retried.superseded, retried.refused), (2, 1, 0));
    mirror.expect_equal().await;
}

/// Does something while a workload takes some steps.
async fn amid(workload: &mut Workload, action: impl Future) {
    let traffic = async {
        for _ in 0..40 {
            workload.step().await.unwrap();
        }
    };
    tokio::join!(Box::pin(traffic), Box::pin(action));
}

#[tokio::test]
async fn a_mirror_is_paused_edited_renamed_and_deleted_under_traffic() {
    let mut mirror = Mirror::new().await;
    let (runtime, source, copy) =
        (mirror.runtime.clone(), mirror.source.clone(), mirror.copy.clone());
    let mut workload = Workload::start(source.database.clone(), Rng::with_seed(7)).await.unwrap();
    source.fill("quiet", 0..2).await;
    mirror.save(json!({})).await;
    let _service = mirror.eclusa.serve(&[]);
    amid(&mut workload, mirror.status()).await;
    mirror.wait_until_equal_but(&[]).await;

    amid(&mut workload, mirror.enable(mirror.item(), false)).await;
    assert_eq!(mirror.status().await.phase, "paused");
    source.delete("quiet", doc! { "_id": 0 }).await;
    assert_eq!(mirror.try_run().await.unwrap_err().code(), "job_disabled");
    assert_eq!(copy.count("quiet", doc! {}).await, 2);
    amid(&mut workload, mirror.enable(mirror.item(), true)).await;
    mirror.wait_until_equal_but(&[]).await;

    amid(&mut workload, mirror.save(json!({ "exclude": ["c0"] }))).await;
    amid(&mut workload, mirror.save(json!({ "verify_every": "1h" }))).await;
    mirror.wait_until_equal_but(&[]).await;
    let verified = async || mirror.status().await.verification.is_some();
    eventually("it has verified itself", verified).await;

    // A new copy would undo this change, and a rename must cause none.
    copy.set("quiet", 1, doc! { "n": "changed in the copy" }).await;
    let rename = async { runtime.edit(mirror.item()).rename("renamed").await.unwrap() };
    amid(&mut workload, rename).await;
    mirror.name = "renamed";
    mirror.wait_until_equal_but(&["quiet"]).await;
    assert!(runtime.status("north").await.is_err());

    let names = copy.names().await;
    let delete = async { runtime.edit(Item::Mirror("renamed".into())).delete().await.unwrap() };
    amid(&mut workload, delete).await;
    assert!(runtime.statuses().await.unwrap().is_empty());
    let kept = copy.names().await;
    assert!(names.iter().all(|name| kept.contains(name)), "{kept:?}");
    assert_eq!(copy.count("quiet", doc! {}).await, 1);
    assert!(!mirror.eclusa.log().contains("panicked"), "{}", mirror.eclusa.log());
}

#[tokio::test]
async fn a_mirror_that_is_pointed_at_another_database_copies_all_to_it() {
    let mut mirror = Mirror::new().await;
    mirror.source.unique_index("orders").await;
    mirror.source.fill("orders", 0..3).await;
    mirror.start().await;

    let former = std::mem::replace(&mut mirror.copy, Side::on(standalone()).await);
    mirror.connect("office", &mirror.copy, json!({})).await;
    mirror.source.delete("orders", doc! { "_id": 0 }).await;
    mirror.expect_equal().await;
    assert_eq!(former.count("orders", doc! {}).await, 3);
}
