//! Two releases on one store.

use std::fs::{self, File};
use std::time::Duration;

use bson::spec::BinarySubtype;
use bson::{Binary, Document, doc};
use eclusa::{Item, Payloads};
use eclusa_tests::{Eclusa, Receiver};
use mongodb::Collection;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::fixture::{
    Plant, SINCE, UNDONE, expect, merged, on_both_stores, readings, replica_set, saw, unique,
};
use crate::leaks::stored_text;
use crate::release::RELEASES;

on_both_stores!(a_process_stops_writing_once_a_newer_release_has_upgraded_the_store);

/// That of the store, in this release.
const FORMAT: u32 = 3;

/// A store, opened as a process of another release has it open.
enum Raw {
    Sqlite(rusqlite::Connection, #[expect(dead_code, reason = "it is a lock")] File),
    ReplicaSet(
        Collection<Document>,
        #[expect(dead_code, reason = "it beats")] AbortOnDropHandle<()>,
    ),
}

impl Raw {
    async fn open(eclusa: &Eclusa) -> Self {
        let Some(uri) = &eclusa.store else {
            fs::create_dir_all(eclusa.path("data/leases")).unwrap();
            let presence = File::create(eclusa.path("data/leases/build-0.0.1")).unwrap();
            presence.lock_shared().unwrap();
            let store = rusqlite::Connection::open(eclusa.path("data/eclusa.db")).unwrap();
            let raw = Self::Sqlite(store, presence);
            raw.get("store ").await;
            return raw;
        };
        let store = mongodb::Client::with_uri_str(uri).await.unwrap().default_database().unwrap();
        let hosts = store.collection::<Document>("eclusa.hosts");
        let beat = async move || {
            let renew = doc! { "$set": { "expires": { "$add": ["$$NOW", 8000] }, "sessions": [] } };
            hosts.update_one(doc! { "_id": "other" }, vec![renew]).upsert(true).await.unwrap();
        };
        beat().await;
        let beating = tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(300)).await;
                beat().await;
            }
        });
        Self::ReplicaSet(store.collection("eclusa.records"), AbortOnDropHandle::new(beating))
    }

    async fn get(&self, key: &str) -> Value {
        let bytes: Vec<u8> = match self {
            Self::Sqlite(store, _) => {
                let select = "SELECT value FROM records WHERE key = ?";
                store.query_row(select, [key], |row| row.get(0)).unwrap()
            }
            Self::ReplicaSet(records, _) => {
                let found = records.find_one(doc! { "_id": key }).await.unwrap().unwrap();
                found.get_binary_generic("value").unwrap().clone()
            }
        };
        serde_json::from_slice(&bytes).unwrap()
    }

    async fn set(&self, key: &str, field: &str, value: Value) {
        let mut record = self.get(key).await;
        record[field] = value;
        let bytes = record.to_string().into_bytes();
        match self {
            Self::Sqlite(store, _) => {
                store.execute("UPDATE records SET value = ? WHERE key = ?", (bytes, key)).unwrap();
            }
            Self::ReplicaSet(records, _) => {
                let value = Binary { subtype: BinarySubtype::Generic, bytes };
                let update = doc! { "$set": { "value": value } };
                records.update_one(doc! { "_id": key }, update).await.unwrap();
            }
        }
    }
}

async fn a_process_stops_writing_once_a_newer_release_has_upgraded_the_store(plant: Plant) {
    plant.insert(readings(0..2)).await;
    plant.collector(json!({ "filter": SINCE })).await;
    plant.delivery(json!({})).await;
    Raw::open(&plant.eclusa).await.set("store ", "format", json!(99)).await;

    let mut printed = Vec::new();
    let runtime = &plant.runtime;
    let problems = [
        runtime.collect("app/c").write_to(&mut printed).await.unwrap_err(),
        runtime.send("app/d", Payloads::Json("{}"), None).await.unwrap_err(),
        runtime.edit(Item::Delivery("app/d".into())).delete().await.unwrap_err(),
        runtime.ready().await.unwrap_err(),
    ];
    problems.iter().for_each(|problem| expect(problem, "store_failed", &["format 99", "newer"]));
    assert!(printed.is_empty());
}

/// A plant whose application runs on the built-in plugin of release 0.2.0, and that plugin's version.
async fn on_released_plugin() -> (Plant, String) {
    let plant = Plant::new().await;
    let former = plant.runtime.add_plugin(RELEASES[1].plugin()).await.unwrap().summary.version;
    plant.application(json!({ "versions": { "mongodb": former } })).await.unwrap();
    (plant, former)
}

/// Swaps to the built-in plugin of this build, and gives its version.
async fn swap_from(plant: &Plant, former: &str) -> String {
    let all = plant.eclusa.line("plugin list --json").json();
    let mut versions = all.as_array().unwrap().iter().filter_map(|own| own["version"].as_str());
    let own = versions.find(|version| *version != former).unwrap();
    plant.application(json!({ "versions": { "mongodb": own } })).await.unwrap();
    own.to_owned()
}

#[tokio::test]
async fn a_new_refusal_spares_a_saved_job_until_it_is_edited() {
    let (plant, former) = on_released_plugin().await;
    plant.insert(readings(0..3)).await;
    let by_day = json!({ "_id": { "$dayOfYear": "$at" }, "n": { "$sum": "$n" } });
    let since = SINCE.parse::<Value>().unwrap();
    let job = json!({ "pipeline": [{ "$match": since }, { "$group": by_day }] });
    plant.collector(job.clone()).await;
    swap_from(&plant, &former).await;

    assert_eq!(plant.numbers().await, [3]);
    expect(&plant.finding("period_needed").await, "period_needed", &["1d"]);
    assert!(plant.collector(job.clone()).await.contains(&"period_needed".into()));
    let edited = plant.try_collector(merged(job, json!({ "limit": 5 }))).await;
    expect(&edited.unwrap_err(), "period_needed", &[]);
}

#[tokio::test]
async fn what_this_release_refuses_on_purpose_brings_no_former_plugin_back() {
    let (plant, former) = on_released_plugin().await;
    plant.insert(readings(999_000..999_030)).await;
    plant.collector(json!({ "filter": SINCE })).await;
    plant.collect().await;
    let own = swap_from(&plant, &former).await;
    plant.collect().await;

    plant.insert(readings(0..30)).await;
    assert_eq!(plant.run(json!({})).await.unwrap().0.set_aside, 30);
    plant.runtime.edit(Item::Collector("app/c".into())).delete().await.unwrap();
    plant
        .collector(json!({ "filter": UNDONE, "post_collect": { "$set": { "done": "true" } } }))
        .await;
    plant.run(json!({})).await.unwrap();
    for _ in 0..12 {
        expect(&plant.failure().await, "post_collect_endless", &[]);
    }
    assert_eq!(plant.eclusa.line("status app --json").json()["plugins"]["mongodb"], own);
}

fn built_in(eclusa: &Eclusa) -> Value {
    eclusa.line("status plant --json").json()["plugins"]["mongodb"].take()
}

async fn released_stores() -> Vec<Eclusa> {
    let mut all = Vec::new();
    for release in RELEASES {
        all.push(release.restore(None).await);
        all.push(release.restore(Some((replica_set().await, &unique("store")))).await);
    }
    all
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_upgrade_command_touches_an_older_store_that_is_in_use() {
    for eclusa in released_stores().await {
        let older = Raw::open(&eclusa).await;
        let header = older.get("store ").await;
        let former = older.get("settings ").await["built_in"].take();
        assert_eq!(built_in(&eclusa), former);
        for command in ["checkpoint reset plant/tie", "plugin use plant probe@1.0.0", "serve"] {
            let refused = eclusa.line(command);
            assert!(
                refused.code == Some(1) && refused.err.contains("store upgrade"),
                "{refused:?}"
            );
        }
        assert_eq!((older.get("store ").await, built_in(&eclusa)), (header, former.clone()));

        eclusa.line("store upgrade").ok();
        assert_ne!(built_in(&eclusa), former);
        eclusa.line("checkpoint reset plant/tie").ok();
        assert_eq!(older.get("store ").await["format"], FORMAT);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_built_in_plugin_alone_waits_for_the_older_processes_to_end() {
    for eclusa in released_stores().await {
        let older = Raw::open(&eclusa).await;
        older.set("store ", "format", json!(FORMAT)).await;
        let former = older.get("settings ").await["built_in"].take();
        eclusa.line("checkpoint reset plant/tie").ok();
        assert_eq!(built_in(&eclusa), former);
        drop(older);
        assert_ne!(built_in(&eclusa), former);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_that_start_together_upgrade_an_unused_store_once() {
    for eclusa in released_stores().await {
        let reset = || eclusa.command(&["checkpoint", "reset", "plant/tie"]).output().unwrap();
        std::thread::scope(|scope| {
            for started in [(); 4].map(|()| scope.spawn(reset)) {
                let ended = started.join().unwrap();
                assert!(ended.status.success(), "{ended:?}");
            }
        });
        let swaps = eclusa.line("status plant --json").json()["swaps"].take();
        assert_eq!([&swaps[0]["cause"], &swaps[1]["cause"]], ["upgrade", "use"]);
    }
}

#[tokio::test]
async fn a_saved_feed_goes_on_giving_text_until_a_save_names_another_format() {
    for release in RELEASES {
        let eclusa = release.restore(None).await;
        let runtime = eclusa.builder().open().await.unwrap();
        let item = Item::Collector("plant/timed".into());
        let save = async |keys| {
            let feed = json!({ "collection": "readings", "deliver_to": "history" });
            runtime.edit(item.clone()).put(merged(feed, keys)).await.unwrap();
            runtime.get(&item).await.unwrap().value["format"].clone()
        };
        assert_eq!(runtime.get(&item).await.unwrap().value["format"], "simple");
        assert_eq!(save(json!({ "limit": 7 })).await, "simple");
        assert_eq!(save(json!({ "format": "auto" })).await, "auto");
        assert_eq!(save(json!({})).await, Value::Null);
    }
}

#[tokio::test]
async fn a_webhook_that_was_stored_in_clear_is_encrypted() {
    let eclusa = RELEASES[1].restore(None).await;
    let receiver = Receiver::start();
    let store = Raw::open(&eclusa).await;
    let mut definition = store.get("application plant").await["definition"].take();
    let hook = json!({ "url": format!("{}?code=N33DLE", receiver.url), "headers": { "X-Auth-Key": "N33DLE" } });
    definition["webhooks"] = json!({ "erp": hook });
    store.set("application plant", "definition", definition).await;
    drop(store);

    let runtime = eclusa.builder().open().await.unwrap();
    let item = Item::Webhook("plant/erp".into());
    let shown = runtime.get(&item).await.unwrap().value;
    assert!(!shown.to_string().contains("N33DLE") && !stored_text(&eclusa).contains("N33DLE"));
    runtime.edit(item).put(merged(shown, json!({ "secret": Receiver::SECRET }))).await.unwrap();
    runtime.send("plant/erp", Payloads::Json("1"), None).await.unwrap();
    runtime.flush("plant/erp").await.unwrap();
    let arrival = receiver.arrivals().remove(0);
    assert_eq!(arrival.target, "/orders?code=N33DLE");
    assert_eq!(arrival.headers["x-auth-key"], "N33DLE");
}

#[tokio::test]
async fn a_saved_webhook_sends_what_it_sent_before() {
    let eclusa = RELEASES[1].restore(None).await;
    let receiver = Receiver::start();
    let store = Raw::open(&eclusa).await;
    let mut definition = store.get("application plant").await["definition"].take();
    let url = format!("{}/{{{{a}}}}", receiver.url);
    definition["webhooks"] =
        json!({ "erp": { "url": url, "batch": 5, "headers": { "X": "{{b}}" } } });
    store.set("application plant", "definition", definition).await;
    drop(store);

    // It was signed, so it sends nothing without its secret.
    let runtime = eclusa.builder().open().await.unwrap();
    runtime.send("plant/erp", Payloads::Json("1"), None).await.unwrap();
    assert_eq!(runtime.flush("plant/erp").await.unwrap_err().code(), "password_missing");
    let item = || Item::Webhook("plant/erp".into());
    let mut keys = runtime.get(&item()).await.unwrap().value;
    keys.as_object_mut().unwrap().retain(|key, _| !["batch_format", "proxy"].contains(&&**key));
    runtime.edit(item()).put(merged(keys, json!({ "secret": Receiver::SECRET }))).await.unwrap();
    runtime.flush("plant/erp").await.unwrap();
    let arrival = receiver.arrivals().remove(0);
    assert_eq!(
        (&*arrival.target, arrival.headers["x"].as_bytes()),
        ("/orders/%7B%7Ba%7D%7D", &b"{{b}}"[..])
    );
    assert_eq!(arrival.headers["content-type"], "application/x-ndjson");
    assert_eq!(runtime.get(&item()).await.unwrap().value["proxy"], false);

    // A key that is given once is the user's, and a save without it then gives the default.
    for keys in [json!({ "batch_format": "array", "proxy": true }), json!({})] {
        runtime
            .edit(item())
            .put(merged(json!({ "url": receiver.url, "batch": 5 }), keys))
            .await
            .unwrap();
    }
    let saved = runtime.get(&item()).await.unwrap().value;
    assert_eq!(saved, json!({ "url": receiver.url, "batch": 5, "signed": true }));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_delivery_leaves_no_ledger_once_its_messages_are_gone() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "enabled": false })).await;
    let _service = plant.eclusa.serve(&[]);
    let runtime = &plant.runtime;
    let ids = runtime.send("app/d", Payloads::Json("{}"), None).await.unwrap();
    runtime.edit(eclusa::Item::Delivery("app/d".into())).delete().await.unwrap();
    let store = rusqlite::Connection::open(plant.eclusa.path("data/eclusa.db")).unwrap();
    let count = "SELECT count(*) FROM records WHERE key LIKE 'queue delivery app/d#%'";
    let ledgers = || store.query_row(count, [], |row| row.get::<_, i64>(0)).unwrap();
    assert_eq!(ledgers(), 1);
    runtime.discarding().one(ids[0]).await.unwrap();
    crate::fixture::eventually("the ledger is removed", async || saw(ledgers()) == 0).await;
    // A worker that was left would record why it cannot go on, as soon as the configuration changes.
    plant.collector(json!({})).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(ledgers(), 0);
}
