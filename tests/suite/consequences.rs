//! An edit does what its author means, or the plan says what it will do.

use bson::{Document, doc};
use eclusa::{Applied, Item, MessageId, Problem};
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use crate::fixture::{
    Plant, SINCE, UNDONE, at, codes, eventually, expect, merged, queue, readings, replica_set, saw,
    standalone, with_probes,
};
use crate::modes::deleting;
use crate::release::RELEASES;

fn consequences(applied: &Applied) -> Vec<Problem> {
    applied.changes.iter().flat_map(|change| change.consequences.clone()).collect()
}

/// The plan's one consequence, which must be a warning too.
#[track_caller]
fn expect_warning(applied: &Applied, code: &str, words: &[&str]) {
    let all = consequences(applied);
    assert_eq!(codes(&all), [code]);
    expect(&all[0], code, words);
    assert!(applied.warnings.contains(&all[0]));
}

fn of_line(line: &str) -> Value {
    json!({ "filter": merged(SINCE.parse().unwrap(), json!({ "line": line })) })
}

async fn with_two_lines() -> Plant {
    let plant = Plant::new().await;
    let lines = [(0_i64, "L2"), (1, "L1"), (2, "L1")];
    let reading = |(n, line)| doc! { "_id": n, "n": n, "at": at(n * 3600), "line": line };
    plant.insert(lines.map(reading)).await;
    plant
}

fn watch(keys: Value) -> Value {
    merged(json!({ "operation": "watch", "every": "1s" }), keys)
}

fn mirror(collection: &str) -> Value {
    deleting(json!({ "mode": "mirror", "collection": collection }))
}

/// Each message as its operation and its `_id`.
fn events(payloads: &[Value]) -> Vec<String> {
    let show =
        |event: &Value| format!("{} {}", event["operation"].as_str().unwrap(), event["key"]["_id"]);
    payloads.iter().map(show).collect()
}

/// Runs the collector until `copy` holds what `in` does.
async fn catch_up(plant: &Plant, copy: &mongodb::Collection<Document>) {
    eventually("the copy caught up", async || {
        plant.run(json!({})).await.unwrap();
        let stored = copy.find(doc! {}).sort(doc! { "_id": 1 }).await.unwrap();
        saw(stored.try_collect::<Vec<_>>().await.unwrap()) == plant.stored("in").await
    })
    .await;
}

/// Puts `app` on the built-in plugin of release 0.2.0. Returns the keys that swap it to this build's.
pub(crate) async fn use_released_plugin(plant: &Plant) -> Value {
    plant.delivery(json!({})).await;
    let current = plant.runtime.status("app").await.unwrap().plugins;
    let released = plant.runtime.add_plugin(RELEASES[1].plugin()).await.unwrap().summary.version;
    plant.application(json!({ "versions": { "mongodb": released } })).await.unwrap();
    json!({ "versions": current })
}

/// A mirror of three documents in `out`.
async fn mirrored() -> Plant {
    let plant = Plant::on(replica_set().await).await;
    plant.insert(readings(0..3)).await;
    plant.mirror(json!({ "every": "1s" }), json!({})).await;
    catch_up(&plant, &plant.collection("out")).await;
    plant
}

#[tokio::test]
async fn the_plan_says_which_documents_a_new_filter_misses_and_how_to_get_them() {
    let plant = with_two_lines().await;
    let job = |line| merged(of_line(line), json!({ "look_back": "0s" }));
    plant.collector(job("L3")).await;
    assert_eq!(consequences(&plant.try_collector(job("L1")).await.unwrap()), []);
    assert_eq!(plant.numbers().await, [1, 2]);

    let applied = plant.try_collector(job("L2")).await.unwrap();
    let words = ["new query selects may never come", "eclusa checkpoint reset app/c", "twice"];
    expect_warning(&applied, "documents_skipped", &words);
    assert!(plant.numbers().await.is_empty());
    plant.runtime.reset_checkpoint_to("app/c", None, None).await.unwrap();
    assert_eq!(plant.numbers().await, [0]);
}

#[tokio::test]
async fn the_look_back_collects_what_the_former_filter_left_out_but_not_what_a_stage_did() {
    let plant = with_two_lines().await;
    let of_stage = |line: &str| {
        let since = json!({ "$match": SINCE.parse::<Value>().unwrap() });
        json!({ "pipeline": [since, { "$set": { "k": "$line" } }, { "$match": { "k": line } }] })
    };
    for (job, found) in [(of_line as fn(&str) -> Value, vec![0]), (of_stage, vec![])] {
        plant.collector(job("L1")).await;
        plant.runtime.reset_checkpoint_to("app/c", None, None).await.unwrap();
        assert_eq!(plant.numbers().await, [1, 2]);
        let applied = plant.try_collector(job("L2")).await.unwrap();
        expect_warning(&applied, "documents_skipped", &["may never come", "within look_back"]);
        assert_eq!(plant.numbers().await, found);
    }
}

#[tokio::test]
async fn an_edit_that_selects_the_same_documents_has_no_consequence() {
    let plant = with_two_lines().await;
    plant.collector(of_line("L1")).await;
    plant.collect().await;
    let filter = &of_line("L1")["filter"];
    let edits = [
        json!({ "filter": format!("{filter:#}"), "limit": 5, "format": "ejson" }),
        json!({ "filter": { "$and": [{ "line": "L1" }, { "at": filter["at"] }] }, "projection": { "n": 1 } }),
        json!({ "pipeline": [{ "$match": filter }, { "$set": { "k": 1 } }], "every": "1h" }),
    ];
    for keys in edits {
        assert_eq!(consequences(&plant.try_collector(keys.clone()).await.unwrap()), [], "{keys}");
    }
}

#[tokio::test]
async fn a_new_value_of_a_variable_is_not_said_to_skip_documents() {
    let plant = with_two_lines().await;
    let set_line = async |line| plant.application(json!({ "variables": { "line": line } })).await;
    set_line("L1").await.unwrap();
    plant.collector(merged(of_line("{{line}}"), json!({ "parameters": ["line"] }))).await;
    assert_eq!(plant.numbers().await, [1, 2]);
    assert_eq!(consequences(&set_line("L2").await.unwrap()), []);
    assert_eq!(plant.numbers().await, [0]);

    let plant = with_two_lines().await;
    plant.application(json!({ "variables": { "line": "L1" } })).await.unwrap();
    plant.collector(of_line("{{line}}")).await;
    plant.collect().await;
    let applied = plant.application(json!({ "variables": { "line": "L2" } })).await.unwrap();
    expect_warning(&applied, "checkpoint_mismatch", &["will stop"]);
}

#[tokio::test]
async fn any_setting_counts_for_a_plugin_that_declares_no_selection() {
    let plant = with_probes(&["1.0.0"]).await;
    plant.insert(readings(0..2)).await;
    plant.collector(json!({})).await;
    plant.collect().await;
    assert_eq!(consequences(&plant.try_collector(json!({ "every": "1h" })).await.unwrap()), []);
    let applied = plant.try_collector(json!({ "every": "1h", "line": "L2" })).await.unwrap();
    expect_warning(&applied, "documents_skipped", &["if the new settings"]);
}

#[tokio::test]
async fn the_plan_says_that_a_new_destination_gets_only_later_documents() {
    let plant = with_two_lines().await;
    let routed = |routes| merged(of_line("L1"), json!({ "every": "1h", "deliver_to": routes }));
    plant.delivery(json!({})).await;
    let _receiver = plant.webhook(json!({})).await;
    plant.collector(routed(json!("d"))).await;
    plant.run(json!({})).await.unwrap();

    let applied = plant.try_collector(routed(json!(["d", "w"]))).await.unwrap();
    expect_warning(&applied, "documents_skipped", &["app/w will not get"]);
    let applied = plant.try_delivery(json!({ "collection": "other" })).await.unwrap();
    expect_warning(&applied, "documents_skipped", &["app/d will not get", "reset app/c"]);
}

#[tokio::test]
async fn copy_existing_that_is_added_copies_once_and_loses_no_delete() {
    let plant = Plant::on(replica_set().await).await;
    plant.insert(readings(0..4)).await;
    plant.collector(watch(json!({}))).await;
    assert!(plant.collect().await.is_empty());
    plant.collection("in").delete_one(doc! { "_id": 1 }).await.unwrap();

    let applied = plant.try_collector(watch(json!({ "copy_existing": true, "limit": 2 }))).await;
    let plan = consequences(&applied.unwrap());
    assert_eq!(codes(&plan), ["documents_copied"]);
    assert_eq!(events(&plant.take(4).await), ["copy 0", "copy 2", "copy 3", "delete 1"]);

    let applied = plant.try_collector(watch(json!({ "copy_existing": true }))).await.unwrap();
    assert_eq!(consequences(&applied), []);
    plant.insert(readings(4..5)).await;
    assert_eq!(events(&plant.take(1).await), ["insert 4"]);
}

#[tokio::test]
async fn a_watch_that_was_started_at_a_date_is_not_copied_later() {
    let plant = Plant::on(replica_set().await).await;
    plant.insert(readings(0..2)).await;
    plant.collector(watch(json!({ "copy_existing": true }))).await;
    // A start counts whole seconds.
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    let now = bson::DateTime::now().try_to_rfc3339_string().unwrap();
    plant.runtime.reset_checkpoint_to("app/c", None, &*now).await.unwrap();
    for n in 2..4 {
        plant.insert(readings(n..n + 1)).await;
        assert_eq!(events(&plant.take(1).await), [format!("insert {n}")]);
    }
}

#[tokio::test]
async fn a_checkpoint_of_an_older_release_is_not_copied_again() {
    let plant = Plant::on(replica_set().await).await;
    plant.insert(readings(0..2)).await;
    let current = use_released_plugin(&plant).await;
    plant.mirror(json!({ "every": "1s" }), json!({})).await;
    catch_up(&plant, &plant.collection("out")).await;

    assert_eq!(consequences(&plant.application(current).await.unwrap()), []);
    assert_eq!(plant.run(json!({})).await.unwrap().0.count, 0);
    plant.delivery(mirror("second")).await;
    catch_up(&plant, &plant.collection("second")).await;
}

#[tokio::test]
async fn a_mirror_that_is_pointed_elsewhere_gets_everything() {
    let plant = mirrored().await;
    for (n, collection) in [(3, "second"), (4, "out")] {
        let applied = plant.try_delivery(mirror(collection)).await.unwrap();
        let plan = consequences(&applied);
        assert_eq!(codes(&plan), ["documents_copied"]);
        expect(&plan[0], "documents_copied", &["app/c will copy", "--repair"]);
        plant.insert(readings(n..n + 1)).await;
        catch_up(&plant, &plant.collection(collection)).await;
    }
    assert_eq!(plant.count("second", doc! {}).await, 4);

    plant.runtime.edit(Item::Delivery("app/d".into())).rename("copy").await.unwrap();
    assert_eq!(plant.run(json!({})).await.unwrap().0.count, 0);
}

#[tokio::test]
async fn so_does_one_that_is_added_and_one_whose_connection_moves() {
    let plant = mirrored().await;
    let connect = async |to: &Plant| {
        let keys = json!({ "uri": to.uri, "database": to.database.name() });
        plant.runtime.edit(Item::Connection("far".into())).put(keys).await.unwrap()
    };
    let [first, second] = [Plant::on(standalone()).await, Plant::on(standalone()).await];
    connect(&first).await;
    let office = json!({ "connection": "far", "deliveries": { "d": mirror("out") } });
    plant.runtime.edit(Item::Application("office".into())).put(office).await.unwrap();
    let routed = |routes| watch(json!({ "copy_existing": true, "deliver_to": routes }));

    let applied = plant.try_collector(routed(json!(["d", "office/d"]))).await.unwrap();
    assert_eq!(codes(&consequences(&applied)), ["documents_copied"]);
    plant.collection("in").delete_one(doc! { "_id": 0 }).await.unwrap();
    catch_up(&plant, &first.collection("out")).await;
    catch_up(&plant, &plant.collection("out")).await;

    let log = plant.runtime.edit(Item::Delivery("app/log".into()));
    log.put(json!({ "collection": "log" })).await.unwrap();
    let applied = plant.try_collector(routed(json!(["d", "office/d", "log"]))).await.unwrap();
    expect_warning(&applied, "documents_skipped", &["app/log will not get", "delete"]);
    let applied = connect(&second).await;
    let again = applied.warnings.iter().find(|warning| warning.code() == "documents_copied");
    expect(again.unwrap(), "documents_copied", &["also goes to app/log,"]);
    catch_up(&plant, &second.collection("out")).await;
    assert_eq!(plant.count("log", doc! { "operation": "copy" }).await, 2);
}

#[tokio::test]
async fn the_plan_counts_the_backlog_of_a_delivery_that_is_pointed_elsewhere() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    assert_eq!(consequences(&plant.try_delivery(json!({ "collection": "a" })).await.unwrap()), []);
    plant.send([json!("not a document")]).await;
    plant.post([json!({ "n": 1 }), json!({ "n": 2 })]).await;
    let applied = plant.try_delivery(json!({ "collection": "a", "timestamp_field": "t" })).await;
    assert_eq!(consequences(&applied.unwrap()), []);

    let counts = "2 pending and 1 dead messages of app/d";
    let applied = plant.try_delivery(json!({ "collection": "b" })).await.unwrap();
    expect_warning(&applied, "messages_redirected", &[counts, "/b, and no longer", "/a "]);
    let applied = plant.connect(json!({ "database": "moved" })).await.unwrap();
    expect_warning(&applied, "messages_redirected", &[counts, "/moved/b,"]);

    let as_webhook = async |url| {
        let webhook = json!({ "url": url, "secret": eclusa_tests::Receiver::SECRET });
        plant.application(json!({ "deliveries": {}, "webhooks": { "d": webhook } })).await.unwrap()
    };
    let applied = as_webhook("https://one.example/a").await;
    expect_warning(&applied, "messages_redirected", &[counts, "to https://one.example,"]);
    assert_eq!(consequences(&as_webhook("https://one.example/b").await), []);
    let applied = as_webhook("https://two.example/b").await;
    expect_warning(&applied, "messages_redirected", &[counts, "to https://two.example,"]);
}

#[tokio::test]
async fn the_plan_counts_the_marks_that_keep_a_withdrawn_update() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    let set_by =
        async |by| plant.application(json!({ "variables": { "by": by, "other": 1 } })).await;
    let job = |update: Value| json!({ "filter": UNDONE, "host": { "mark": "delivered" }, "post_collect": update });
    let update = json!({ "$set": { "done": true, "by": "{{by}}" } });
    plant.application(json!({ "variables": { "by": "erp" } })).await.unwrap();
    plant.collector(job(update.clone())).await;
    let messages = plant.runtime.collect("app/c").fetch().await.unwrap().messages;
    let ids: Vec<MessageId> = messages.iter().map(|message| message.id).collect();
    plant.runtime.acknowledge("app/c", &ids[..1]).await.unwrap();

    let respaced = plant.try_collector(job(format!("{update:#}").into())).await.unwrap();
    assert_eq!([consequences(&respaced), consequences(&set_by("erp").await.unwrap())], [[], []]);
    let words = ["former post-collect update", "2 waiting, 1 owed and 0 parked"];
    expect_warning(&set_by("crm").await.unwrap(), "post_collect_owed", &words);
    for keys in [queue(job(Value::Null)), json!({ "filter": UNDONE })] {
        expect_warning(&plant.try_collector(keys).await.unwrap(), "post_collect_owed", &words);
    }
    plant.collect().await;
    assert_eq!(plant.count("in", doc! { "by": "erp" }).await, 1);
}

#[tokio::test]
async fn an_application_that_is_renamed_in_its_file_is_told_of_its_twin() {
    let plant = Plant::new().await;
    let plan = async |name: &str, line: &str, destination: &str, dry_run| {
        let collector = merged(
            of_line("{{line}}"),
            json!({ "collection": "in", "every": "1h", "deliver_to": "d" }),
        );
        let keys = json!({
            "connection": "db",
            "variables": { "line": line },
            "collectors": { "c": collector },
            "deliveries": { "d": { "collection": destination } },
        });
        let edit = plant.runtime.edit(Item::Application(name.into())).dry_run(dry_run);
        edit.put(keys).await.unwrap()
    };
    plan("plant", "L1", "out", false).await;
    let words = ["factory/c", "plant/c", "eclusa rename plant factory"];
    expect_warning(&plan("factory", "L1", "out", true).await, "application_repeated", &words);
    assert_eq!(consequences(&plan("factory", "L2", "out", true).await), []);
    assert_eq!(consequences(&plan("factory", "L1", "archive", true).await), []);
}
