//! The keyed state of a plugin that is not the built-in one.

use bson::doc;
use eclusa::Item;
use eclusa_tests::Eclusa;
use serde_json::json;

use crate::fixture::{Plant, Unflushable, expect, on_both_stores, shared_store};

on_both_stores!(it_commits_with_the_messages_and_ends_with_the_checkpoint);

async fn it_commits_with_the_messages_and_ends_with_the_checkpoint(plant: Plant) {
    let plant = plant.with_probes(&["1.0.0"]).await;
    plant.insert([doc! { "tag": "b" }, doc! { "tag": "a" }, doc! { "tag": "b" }]).await;
    let job = json!({ "tallies": "tag", "parameters": "who" });
    plant.collector(job.clone()).await;
    let tally = async |who: &str| plant.collect_with(json!({ "who": who })).await;
    let times = |n: u8| [json!(["a", n]), json!(["b", 2 * n])];
    assert_eq!(tally("me").await, times(1));

    let run = || plant.runtime.collect("app/c").parameters([("who", "me")]);
    run().write_to(Unflushable).await.unwrap_err();
    assert_eq!(run().dry_run(true).fetch().await.unwrap().count, 2);
    assert_eq!([tally("me").await, tally("you").await], [times(2), times(1)]);

    plant.eclusa.line("checkpoint reset app/c --param who=me").ok();
    assert_eq!([tally("me").await, tally("you").await], [times(1), times(2)]);
    plant.runtime.edit(Item::Collector("app/c".into())).delete().await.unwrap();
    plant.collector(job).await;
    assert_eq!(tally("you").await, times(1));
}

#[tokio::test]
async fn a_key_past_the_limit_ends_the_run() {
    let plant = Plant::new().await.with_probes(&["1.0.0"]).await;
    plant.insert([doc! { "tag": "a".repeat(257) }]).await;
    plant.collector(json!({ "tallies": "tag" })).await;
    expect(&plant.failure().await, "limit_exceeded", &["256 bytes"]);
}

#[tokio::test]
async fn a_backup_holds_it() {
    let plant = Plant::new().await.with_probes(&["1.0.0"]).await;
    plant.insert([doc! { "tag": "a" }]).await;
    plant.collector(json!({ "tallies": "tag" })).await;
    assert_eq!(plant.collect().await, [json!(["a", 1])]);
    plant.eclusa.line("store backup copy").ok();

    let mut other = Eclusa::default();
    other.store = Some(shared_store().await);
    std::fs::copy(plant.eclusa.path("copy"), other.path("copy")).unwrap();
    other.line("store restore copy").ok();
    assert_eq!(other.line("collect app/c").json(), json!(["a", 2]));
}
