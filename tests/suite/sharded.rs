//! Collections in which `_id` repeats under different shard keys.

use bson::{Document, doc};
use eclusa_tests::Cluster;
use serde_json::{Value, json};

use crate::fixture::{
    Plant, SINCE, UNDONE, alone, at, cluster, codes, expect, numbers, queue, sorted,
};
use crate::proxy::{Action, Proxy, error};
use crate::release::RELEASES;

/// The `_id`s up to `count` at each of two sites. No two have one `n`, and many have one date.
fn twins(count: i32) -> impl Iterator<Item = Document> {
    (0..count * 2).map(move |n| {
        let id = n % count;
        let site = if n < count { "a" } else { "b" };
        doc! { "_id": id, "site": site, "n": n, "at": at((id / 7).into()) }
    })
}

async fn marked(plant: &Plant) -> Vec<i64> {
    let found = plant.collection("in").distinct("n", doc! { "done": true }).await.unwrap();
    sorted(&Vec::from_iter(found.iter().map(|n| json!({ "n": n.as_i32() }))))
}

/// As for a user with the role `readWrite`, before MongoDB 8.0.10.
async fn hide_the_shard_key(plant: &Plant) -> Proxy {
    let proxy = Proxy::before(plant, json!({})).await;
    proxy.rule(|_, command| match command.to_string() {
        text if text.contains("$listClusterCatalog") => error(40324, "Unrecognized stage"),
        _ if command.get_str("$db").is_ok_and(|name| name == "config") => error(8000, "denied"),
        _ => Action::Pass,
    });
    proxy
}

#[tokio::test]
async fn only_the_twin_that_was_handed_over_is_marked() {
    let shapes = [
        json!({ "filter": UNDONE }),
        json!({ "filter": UNDONE, "projection": { "n": 1, "_id": 0 } }),
        json!({ "filter": UNDONE, "projection": { "site": 0 } }),
        json!({ "pipeline": [{ "$match": { "done": null } }, { "$set": { "site": "other" } }] }),
    ];
    let plant = Plant::sharded().await;
    plant.insert(twins(500)).await;
    for mut keys in shapes {
        keys["limit"] = 500.into();
        plant.collector(queue(keys.clone())).await;
        let mut came = plant.collect().await;
        assert_eq!(marked(&plant).await, sorted(&came), "{keys}");
        assert_eq!(came[0].get("site").is_none(), keys.get("projection").is_some(), "{keys}");
        came.extend(plant.drain().await);
        assert_eq!(sorted(&came), Vec::from_iter(0..1000), "{keys}");
        assert_eq!(marked(&plant).await.len(), 1000);
        let undo = doc! { "$unset": { "done": 1 } };
        plant.collection("in").update_many(doc! {}, undo).await.unwrap();
    }
}

#[tokio::test]
async fn so_it_is_for_a_guest_of_the_first_interface() {
    let plant = Plant::sharded().await;
    plant.insert(twins(10)).await;
    let former = plant.runtime.add_plugin(RELEASES[0].plugin()).await.unwrap();
    plant.application(json!({ "versions": { "mongodb": former.summary.version } })).await.unwrap();
    let keys = json!({ "filter": UNDONE, "projection": { "n": 1 }, "limit": 10 });
    plant.collector(queue(keys)).await;
    let came = plant.collect().await;
    assert_eq!(came[0].as_object().unwrap().keys().collect::<Vec<_>>(), ["_id", "n"]);
    assert_eq!(marked(&plant).await, sorted(&came));
    assert_eq!(sorted(&[came, plant.drain().await].concat()), Vec::from_iter(0..20));
}

#[tokio::test]
async fn a_watermark_tells_twins_apart_wherever_a_page_ends() {
    let plant = Plant::sharded().await;
    plant.insert(twins(500)).await;
    let shapes = [
        json!({ "limit": 91 }),
        json!({ "limit": 333, "projection": { "n": 1, "_id": 0 } }),
        json!({ "limit": 333, "sort": { "n": -1 } }),
    ];
    for mut keys in shapes {
        keys["filter"] = SINCE.into();
        plant.collector(keys.clone()).await;
        plant.eclusa.line("checkpoint reset app/c").ok();
        assert_eq!(sorted(&plant.drain().await), Vec::from_iter(0..1000), "{keys}");
    }
    plant.insert([doc! { "_id": 500, "site": "a", "n": 1000, "at": at(99) }]).await;
    assert_eq!(plant.numbers().await, [1000]);
    plant.insert([doc! { "_id": 500, "site": "b", "n": 1001, "at": at(99) }]).await;
    assert_eq!([plant.numbers().await, plant.numbers().await], [vec![1001], vec![]]);
}

#[tokio::test]
async fn a_copy_has_the_key_that_a_change_has() {
    let plant = Plant::sharded().await;
    plant.insert(twins(2)).await;
    plant.collector(json!({ "operation": "watch", "copy_existing": true, "limit": 3 })).await;
    let keys = |messages: &[Value], operation: &str| {
        let own = messages.iter().filter(|message| message["operation"] == operation);
        let mut keys = Vec::from_iter(own.map(|message| message["key"].to_string()));
        keys.sort();
        keys
    };
    let mut messages = plant.take(4).await;
    plant.collection("in").update_many(doc! {}, doc! { "$set": { "seen": 1 } }).await.unwrap();
    while keys(&messages, "update").len() < 4 {
        messages.extend(plant.take(1).await);
    }
    assert_eq!(keys(&messages, "copy"), keys(&messages, "update"));
    assert_eq!(keys(&messages, "copy")[0], r#"{"site":"a","_id":0}"#);
}

#[tokio::test]
async fn a_chunk_that_moves_under_the_mark_is_marked_once() {
    let _alone = alone().await;
    let plant = Plant::sharded().await;
    let cluster @ Cluster { shards: [donor, _], .. } = cluster().await;
    let site = |n| if n < 400 { "a" } else { "b" };
    plant.insert((0..1000).map(|n| doc! { "_id": n, "n": n, "site": site(n) })).await;
    let uri = format!("{}/?appName=migrating", plant.uri);
    plant.connect(json!({ "uri": uri, "timeout_ms": 60_000 })).await.unwrap();
    plant.collector(queue(json!({ "filter": UNDONE }))).await;
    let wait = doc! {
        "failCommands": ["update", "bulkWrite"],
        "appName": "migrating",
        "failInternalCommands": true,
        "blockConnection": true,
        "blockTimeMS": 4000,
    };
    let before = donor.fail_point("failCommand", doc! { "times": 1 }, wait).await;
    let migrate = async {
        let entered = doc! { "waitForFailPoint": "failCommand", "timesEntered": before + 1, "maxTimeMS": 60_000 };
        donor.administer(entered).await.unwrap();
        plant.move_site("in", "a", "two", cluster).await;
    };
    let (first, ()) = tokio::join!(plant.collect(), migrate);
    assert_eq!(sorted(&[first, plant.drain().await].concat()), Vec::from_iter(0..1000));
    assert_eq!(marked(&plant).await.len(), 1000);
}

#[tokio::test]
async fn a_shard_key_that_the_server_does_not_tell_is_asked_for() {
    let plant = Plant::sharded().await;
    let _proxy = hide_the_shard_key(&plant).await;
    plant.insert(twins(3).take(3)).await;
    plant.collector(queue(json!({ "filter": UNDONE, "limit": 2 }))).await;
    expect(&plant.finding("shard_key_needed").await, "shard_key_needed", &["host.shard_key"]);
    let (run, _) = plant.run(json!({})).await.unwrap();
    assert_eq!((run.count, codes(&run.warnings)), (2, vec!["shard_key_needed".into()]));

    plant.insert(twins(3).skip(3)).await;
    expect(&plant.failure().await, "shard_key_needed", &["More than one", "host.shard_key"]);
    assert_eq!(marked(&plant).await, [0, 1]);
    plant.collector(queue(json!({ "filter": UNDONE, "host": { "shard_key": "site" } }))).await;
    assert_eq!(sorted(&plant.drain().await), [2, 3, 4, 5]);

    plant.collector(json!({ "filter": SINCE, "limit": 1 })).await;
    assert_eq!(sorted(&plant.drain().await), Vec::from_iter(0..6));
}

#[tokio::test]
async fn cosmos_db_is_asked_for_its_partition_key() {
    let plant = Plant::sharded().await;
    plant.insert(twins(2)).await;
    let proxy = Proxy::before(&plant, json!({ "service": "cosmos-db" })).await;
    proxy.rule(|name, _| match name {
        "customAction" => {
            Action::Answer(doc! { "ok": 1, "shardKeyDefinition": { "site": "Hash" } })
        }
        _ => Action::Pass,
    });
    plant.collector(queue(json!({ "filter": UNDONE, "sort": { "n": 1 }, "limit": 2 }))).await;
    assert_eq!((numbers(&plant.collect().await), marked(&plant).await), (vec![0, 1], vec![0, 1]));
}

#[tokio::test]
async fn one_run_of_a_watch_has_what_was_written_15_s_before_though_a_shard_is_idle() {
    let plant = Plant::sharded().await;
    plant.collector(json!({ "operation": "watch" })).await;
    assert!(plant.collect().await.is_empty());
    plant.insert([doc! { "_id": 1, "site": "a" }]).await;
    tokio::time::sleep(std::time::Duration::from_secs(15)).await;
    assert_eq!(plant.eclusa.line("collect app/c").ok().lines().count(), 1);
}
