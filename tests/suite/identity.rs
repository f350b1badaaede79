//! State belongs to a job, and not to its name.

use bson::doc;
use eclusa::MessageState::{Delivered, Pending};
use eclusa::{Applied, AuditFilter, Configuration, Item, MessageFilter, Payloads, Scope};
use eclusa_tests::Receiver;
use serde_json::{Value, json};

use crate::fixture::{
    Plant, SINCE, UNDONE, at, codes, expect, merged, of_job, on_both_stores, queue, readings,
    sorted,
};
use crate::webhooks::taken;

on_both_stores!(
    a_deleted_applications_messages_never_reach_a_new_one_of_its_name,
    stranded_messages_move_without_writing_over_later_ones,
    a_collector_that_is_made_again_owes_no_former_marks,
    a_collector_renamed_in_its_file_goes_on,
    a_backlog_follows_a_rename_in_order,
    everything_follows_an_applications_rename,
    a_job_that_is_left_out_goes_on_and_a_deleted_one_starts_clean,
    messages_that_wait_for_a_reader_go_to_new_routes,
    a_variable_that_becomes_a_parameter_keeps_its_checkpoint,
);

const BY_LINE: &str = r#"{"line": "{{line}}", "at": {"$gt": {"$date": "{{last_run}}"}}}"#;

fn state() -> Value {
    json!({ "collection": "out", "mode": "upsert", "keys": "_id" })
}

/// Saves the application `app` with exactly these keys, as a file does.
pub(crate) async fn apply(plant: &Plant, keys: Value) -> Applied {
    plant.runtime.apply(&file(keys)).await.unwrap()
}

pub(crate) fn file(keys: Value) -> Configuration {
    let all = json!({ "applications": { "app": merged(json!({ "connection": "db" }), keys) } });
    Configuration::parse(&all.to_string()).unwrap()
}

async fn delete(plant: &Plant, item: Item) -> Applied {
    plant.runtime.edit(item).delete().await.unwrap()
}

async fn post(plant: &Plant, job: &str, payloads: &[Value]) {
    let lines: String = payloads.iter().map(|payload| format!("{payload}\n")).collect();
    plant.runtime.send(job, Payloads::JsonLines(&lines), None).await.unwrap();
}

fn named(job: &str) -> MessageFilter {
    let mut filter = MessageFilter::default();
    filter.job = Some(job.into());
    filter
}

fn summary(applied: &Applied) -> Vec<String> {
    let line = |item: &eclusa::ItemChange| {
        let former = item.former_name.as_ref().map(|name| format!(" from {name}"));
        format!("{} {}{}", item.change, item.name, former.unwrap_or_default())
    };
    applied.changes.iter().map(line).collect()
}

async fn a_deleted_applications_messages_never_reach_a_new_one_of_its_name(plant: Plant) {
    let runtime = &plant.runtime;
    plant.delivery(state()).await;
    let key = Some("order-1");
    let old = runtime.send("app/d", Payloads::Json(r#"{"_id": 1}"#), key).await.unwrap()[0];
    let deleted = delete(&plant, Item::Application("app".into())).await;
    expect(&deleted.warnings[0], "messages_stranded", &["app/d", "--to JOB"]);
    assert_eq!(runtime.count(of_job("app/d", Pending)).await.unwrap(), 1);

    plant.collection("out").insert_many([doc! { "_id": 1 }, doc! { "_id": 2 }]).await.unwrap();
    plant.application(json!({})).await.unwrap();
    plant
        .delivery(json!({ "mode": "delete", "keys": "_id", "host": { "allow_delete": true } }))
        .await;
    let new = runtime.send("app/d", Payloads::Json(r#"{"_id": 2}"#), key).await.unwrap()[0];
    runtime.flush("app/d").await.unwrap();
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1 }]);

    let stranded = runtime.message(old).await.unwrap();
    assert!(stranded.job.starts_with("app~") && stranded.state == Pending, "{stranded:?}");
    expect(&stranded.problem.unwrap(), "messages_stranded", &[&stranded.job]);
    expect(
        &runtime.health().await.unwrap().problem.unwrap(),
        "messages_stranded",
        &[&stranded.job],
    );
    let mut in_scope = MessageFilter::default();
    in_scope.scope = Scope::new(["app"]).unwrap();
    let seen = runtime.messages(in_scope.clone()).await.unwrap();
    assert_eq!(Vec::from_iter(seen.iter().map(|record| record.message.id)), [new]);
    let mut entries = AuditFilter::default();
    entries.scope = in_scope.scope;
    let entries = runtime.audit(entries).await.unwrap().entries;
    let actions = Vec::from_iter(entries.iter().map(|entry| entry.action.as_str()));
    assert_eq!(actions, ["delivery.add", "application.add"]);

    let discarded = runtime.discarding().matching(of_job(&stranded.job, Pending)).await.unwrap();
    assert_eq!((discarded.count, runtime.health().await.unwrap().problem), (1, None));
}

#[tokio::test]
async fn a_tokens_scope_follows_a_rename_and_ends_with_a_deletion() {
    let plant = Plant::new().await;
    plant.delivery(state()).await;
    let service = plant.eclusa.serve(&[]);
    let whole = plant.client(&service, "whole", "--role operate --scope app");
    let one = plant.client(&service, "one", "--role operate --scope app/d");
    let admin = service.client();
    let path = |job: &str| format!("/v1/applications/app/deliveries/{job}");

    admin.post(&format!("{}/rename", path("d")), json!({ "name": "e" })).expect(200);
    admin.put(&path("d"), json!({ "collection": "other" })).expect(200);
    assert_eq!([one.get(&path("e")).status, one.get(&path("d")).status], [200, 403]);

    admin.put("/v1/applications/app/collectors/e", json!({ "collection": "in" })).expect(200);
    let deleted = admin.send("DELETE", &path("e"), "").expect(200);
    assert_eq!(deleted["changes"][0]["consequences"][0]["code"], "token_scope_ended");
    admin.put(&path("e"), state()).expect(200);
    assert_eq!([one.get(&path("e")).status, whole.get(&path("e")).status], [403, 200]);

    admin.send("DELETE", "/v1/applications/app", "").expect(200);
    let again = json!({ "connection": "db", "deliveries": { "e": state() } });
    admin.put("/v1/applications/app", again).expect(200);
    post(&plant, "app/e", &[json!({ "_id": "secret" })]).await;
    for client in [whole, one] {
        assert_eq!(client.get(&path("e")).status, 403);
        assert!(!client.get("/v1/messages").body.to_string().contains("secret"));
    }
}

async fn stranded_messages_move_without_writing_over_later_ones(plant: Plant) {
    let runtime = &plant.runtime;
    plant.delivery(state()).await;
    post(&plant, "app/d", &[json!({ "_id": 1, "v": "old" }), json!({ "_id": 2, "v": "old" })])
        .await;
    let lone =
        plant.post([json!({ "_id": 3, "v": "old" }), json!({ "_id": 4, "v": "old" })]).await[0];
    let refused = runtime.retrying().to("app/d").matching(named("app/d")).await.unwrap_err();
    expect(&refused, "message_not_dead", &["removed job"]);

    let other = merged(state(), json!({ "merge": "deep" }));
    let applied = apply(&plant, json!({ "deliveries": { "e": other } })).await;
    assert_eq!(summary(&applied), ["removed app/d", "added app/e"]);
    post(&plant, "app/e", &[json!({ "_id": 1, "v": "new" })]).await;
    runtime.flush("app/e").await.unwrap();

    let moving = runtime.retrying().to("app/e");
    assert_eq!(moving.dry_run(true).matching(named("app/d")).await.unwrap().count, 4);
    assert_eq!(moving.one(lone).await.unwrap().count, 1);
    assert_eq!(moving.matching(MessageFilter::default()).await.unwrap().count, 3);
    runtime.flush("app/e").await.unwrap();
    let expected = [(1, "new"), (2, "old"), (3, "old"), (4, "old")];
    assert_eq!(plant.stored("out").await, expected.map(|(id, v)| doc! { "_id": id, "v": v }));
    assert_eq!(runtime.count(of_job("app/e", Delivered)).await.unwrap(), 5);
    assert_eq!(runtime.status("app").await.unwrap().health.problem, None);
}

#[tokio::test]
async fn a_moved_dead_message_does_not_undo_what_its_former_job_wrote_later() {
    let plant = Plant::new().await;
    plant.delivery(state()).await;
    let old = plant.post([json!({ "_id": 1, "v": "old" })]).await[0];
    plant.runtime.fail(old).await.unwrap();
    plant.send([json!({ "_id": 1, "v": "new" })]).await;
    delete(&plant, Item::Delivery("app/d".into())).await;
    plant.delivery(state()).await;

    let moving = plant.runtime.retrying().to("app/d");
    expect(&moving.one(old).await.unwrap_err(), "retry_overwrites", &["--overwrite"]);
    assert_eq!(moving.dry_run(true).one(old).await.unwrap().refused, 1);
    moving.overwrite(true).one(old).await.unwrap();
    plant.runtime.flush("app/d").await.unwrap();
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1, "v": "old" }]);
}

#[tokio::test]
async fn a_message_does_not_move_ahead_of_an_earlier_one_of_its_post() {
    let plant = Plant::new().await;
    plant.delivery(state()).await;
    let ids = plant.post(["old", "new"].map(|v| json!({ "_id": 1, "v": v }))).await;
    delete(&plant, Item::Delivery("app/d".into())).await;
    plant.delivery(state()).await;

    let moving = plant.runtime.retrying().to("app/d");
    expect(&moving.one(ids[1]).await.unwrap_err(), "retry_overwrites", &["earlier ones"]);
    for id in ids {
        moving.one(id).await.unwrap();
    }
    plant.runtime.flush("app/d").await.unwrap();
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1, "v": "new" }]);
}

#[tokio::test]
async fn a_job_that_is_left_out_keeps_its_name_secrets_and_query_until_it_is_deleted() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({})).await;
    plant.insert(readings(0..1)).await;
    plant.collector(json!({ "filter": SINCE })).await;
    plant.collect().await;
    apply(&plant, json!({ "deliveries": { "d": state() } })).await;
    let rename = || plant.runtime.edit(Item::Delivery("app/d".into())).rename("w");
    expect(&rename().await.unwrap_err(), "in_use", &["eclusa delete"]);

    let narrower = json!({ "filter": SINCE.replacen('{', r#"{"n": {"$gt": 5}, "#, 1) });
    assert_eq!(plant.collector(narrower).await, ["documents_skipped"]);
    assert_eq!(plant.try_webhook(json!({ "url": receiver.url })).await.unwrap().warnings, []);
    post(&plant, "app/w", &[json!({ "n": 1 })]).await;
    plant.runtime.flush("app/w").await.unwrap();
    assert_eq!(taken(&receiver), [1]);

    apply(&plant, json!({ "deliveries": { "d": state() } })).await;
    delete(&plant, Item::Webhook("app/w".into())).await;
    rename().await.unwrap();
    assert_eq!(plant.runtime.count(named("app/w")).await.unwrap(), 0);
}

#[tokio::test]
async fn a_run_does_not_commit_to_a_route_that_was_replaced() {
    let plant = Plant::new().await;
    let jobs = |route: &str| {
        let collector = json!({ "collection": "in", "filter": SINCE, "deliver_to": route });
        json!({ "collectors": { "c": collector }, "deliveries": { route: { "collection": route } } })
    };
    plant.insert(readings(0..3)).await;
    apply(&plant, jobs("d")).await;
    plant.eclusa.write("new.json", file(jobs("e")).to_json().to_string());
    let replace = |_| assert!(plant.eclusa.line("apply new.json").ok().contains("saved"));
    let stopped = plant.runtime.collect("app/c").on_progress(replace).fetch().await;
    expect(&stopped.unwrap_err(), "job_disabled", &[]);
    plant.runtime.edit(Item::Collector("app/c".into())).enable(true).await.unwrap();
    plant.collect().await;
    assert_eq!([plant.count("d", doc! {}).await, plant.count("e", doc! {}).await], [0, 3]);
}

async fn a_collector_that_is_made_again_owes_no_former_marks(plant: Plant) {
    let keys = queue(json!({ "filter": UNDONE, "host": { "mark": "delivered" } }));
    plant.insert([doc! { "_id": 1, "n": 1 }]).await;
    plant.collector(keys.clone()).await;
    let former = plant.runtime.collect("app/c").fetch().await.unwrap().messages.remove(0);
    let deleted = delete(&plant, Item::Collector("app/c".into())).await;
    assert_eq!(codes(&deleted.warnings), ["messages_stranded", "marks_dropped"]);

    plant.collection("in").delete_many(doc! {}).await.unwrap();
    plant.insert([doc! { "_id": 1, "n": 2 }]).await;
    plant.collector(keys).await;
    assert_eq!(plant.runtime.acknowledge("app/c", &[former.id]).await.unwrap(), 0);
    assert_eq!(plant.numbers().await, [2]);
}

async fn a_collector_renamed_in_its_file_goes_on(plant: Plant) {
    plant.insert(readings(0..3)).await;
    let keys = json!({ "collection": "in", "filter": SINCE });
    apply(&plant, json!({ "collectors": { "first": keys } })).await;
    assert_eq!(plant.runtime.collect("app/first").fetch().await.unwrap().count, 3);

    let respelled = json!({ "filter": SINCE.replace(' ', ""), "limit": 9 });
    let applied =
        apply(&plant, json!({ "collectors": { "c": merged(keys.clone(), respelled) } })).await;
    assert_eq!(summary(&applied), ["renamed app/c from app/first"]);
    assert!(applied.warnings.is_empty(), "{:?}", applied.warnings);
    plant.insert(readings(3..4)).await;
    assert_eq!(plant.numbers().await, [3]);
    assert_eq!(plant.runtime.count(of_job("app/c", Pending)).await.unwrap(), 3);

    // Another query is another job, and so is one of two candidates.
    let other = merged(keys, json!({ "filter": UNDONE }));
    let applied = apply(&plant, json!({ "collectors": { "x": other } })).await;
    assert_eq!(summary(&applied), ["removed app/c", "added app/x"]);
    let applied = apply(&plant, json!({ "collectors": { "y": other, "z": other } })).await;
    assert_eq!(summary(&applied), ["removed app/x", "added app/y", "added app/z"]);
}

async fn a_backlog_follows_a_rename_in_order(plant: Plant) {
    let value = |v| json!({ "_id": 1, "v": v });
    apply(&plant, json!({ "deliveries": { "d": state() } })).await;
    post(&plant, "app/d", &[value(1)]).await;
    let applied = apply(&plant, json!({ "deliveries": { "e": state() } })).await;
    assert_eq!(
        (summary(&applied), applied.warnings),
        (vec!["renamed app/e from app/d".into()], vec![])
    );
    post(&plant, "app/e", &[value(2)]).await;
    plant.runtime.edit(Item::Delivery("app/e".into())).rename("f").await.unwrap();
    post(&plant, "app/f", &[value(3)]).await;

    // The first name is free for a job that starts clean.
    apply(&plant, json!({ "deliveries": { "d": state(), "f": state() } })).await;
    assert_eq!(plant.runtime.count(named("app/d")).await.unwrap(), 0);
    plant.runtime.flush("app/f").await.unwrap();
    plant.runtime.flush("app/d").await.unwrap();
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1, "v": 3 }]);

    let rename = async |to| plant.runtime.edit(Item::Delivery("app/f".into())).rename(to).await;
    expect(&rename("d").await.unwrap_err(), "in_use", &["app/d"]);
    expect(&rename("other/f").await.unwrap_err(), "config_invalid", &["another application"]);
    expect(&rename("a b").await.unwrap_err(), "config_invalid", &["cannot be a name"]);
}

#[tokio::test]
async fn a_webhook_is_renamed_with_its_secrets_and_only_for_the_same_address() {
    let plant = Plant::new().await;
    let receiver = Receiver::start();
    let url = |path| format!("{}/{path}", receiver.url);
    let keys = json!({ "url": url("orders"), "secret": Receiver::SECRET });
    apply(&plant, json!({ "webhooks": { "v": keys } })).await;
    post(&plant, "app/v", &[json!({ "n": 1 })]).await;

    let elsewhere = file(json!({ "webhooks": { "w": { "url": url("alarms") } } }));
    assert_eq!(
        summary(&plant.runtime.check(&elsewhere).await.unwrap()),
        ["removed app/v", "added app/w"]
    );
    let applied = apply(&plant, json!({ "webhooks": { "w": { "url": url("orders") } } })).await;
    assert_eq!(summary(&applied), ["renamed app/w from app/v"]);
    plant.runtime.edit(Item::Application("app".into())).rename("site").await.unwrap();
    plant.runtime.flush("site/w").await.unwrap();
    assert_eq!(taken(&receiver), [1]);
}

async fn everything_follows_an_applications_rename(plant: Plant) {
    let runtime = &plant.runtime;
    plant.insert(readings(0..3)).await;
    plant.delivery(json!({})).await;
    plant.collector(json!({ "filter": SINCE, "deliver_to": "app/d" })).await;
    let feeder = json!({ "collection": "more", "filter": SINCE, "deliver_to": "app/d" });
    let other = json!({ "connection": "db", "collectors": { "c": feeder } });
    runtime.edit(Item::Application("other".into())).put(other).await.unwrap();
    let id = runtime.collect("app/c").fetch().await.unwrap().messages[0].id;
    let before = runtime.history("app").await.unwrap().len();

    let edit = || runtime.edit(Item::Application("app".into()));
    expect(&edit().rename("other").await.unwrap_err(), "in_use", &[]);
    let applied = edit().rename("site").await.unwrap();
    assert_eq!(summary(&applied), ["renamed site from app", "changed other/c", "changed site/c"]);
    expect(&runtime.status("app").await.unwrap_err(), "not_found", &[]);
    let record = runtime.message(id).await.unwrap();
    assert_eq!((record.job.as_str(), record.source.as_deref()), ("site/d", Some("site/c")));
    assert_eq!(runtime.history("site").await.unwrap().len(), before);

    plant.insert(readings(3..4)).await;
    plant.collection("more").insert_one(doc! { "_id": 9, "at": at(0) }).await.unwrap();
    for collector in ["site/c", "other/c"] {
        assert_eq!(runtime.collect(collector).write_to(Vec::new()).await.unwrap().count, 1);
    }
    assert_eq!(plant.count("out", doc! {}).await, 5);

    // An earlier revision names each route as it was called then.
    for (application, routes) in [("site", ["d"]), ("other", ["site/d"])] {
        let item = Item::Collector(format!("{application}/c"));
        let keys = runtime.get(&item).await.unwrap().value;
        runtime.edit(item.clone()).put(merged(keys, json!({ "limit": 5 }))).await.unwrap();
        runtime.rolling_back(application).save().await.unwrap();
        let restored = runtime.get(&item).await.unwrap().value;
        assert_eq!((&restored["deliver_to"], restored.get("limit")), (&json!(routes), None));
    }
}

async fn a_job_that_is_left_out_goes_on_and_a_deleted_one_starts_clean(plant: Plant) {
    plant.insert(readings(0..2)).await;
    let jobs = json!({
        "collectors": { "c": { "collection": "in", "filter": SINCE } },
        "deliveries": { "d": state() },
    });
    apply(&plant, jobs.clone()).await;
    assert_eq!(plant.numbers().await, [0, 1]);
    post(&plant, "app/d", &[json!({ "_id": 1 })]).await;

    apply(&plant, json!({})).await;
    assert_eq!(codes(&apply(&plant, jobs.clone()).await.warnings), ["backlog_resumes"]);
    assert!(plant.numbers().await.is_empty());
    assert_eq!(plant.runtime.count(of_job("app/d", Pending)).await.unwrap(), 1);

    delete(&plant, Item::Collector("app/c".into())).await;
    delete(&plant, Item::Delivery("app/d".into())).await;
    apply(&plant, jobs).await;
    assert_eq!(plant.numbers().await, [0, 1]);
    plant.runtime.flush("app/d").await.unwrap();
    assert_eq!(plant.count("out", doc! {}).await, 0);
    let problem = plant.runtime.status("app").await.unwrap().health.problem.unwrap();
    expect(&problem, "messages_stranded", &["app/d~"]);
}

async fn messages_that_wait_for_a_reader_go_to_new_routes(plant: Plant) {
    let runtime = &plant.runtime;
    let keys =
        queue(json!({ "filter": UNDONE, "sort": { "n": 1 }, "host": { "mark": "delivered" } }));
    plant.insert(readings(0..4)).await;
    plant.collector(keys.clone()).await;
    let messages = runtime.collect("app/c").fetch().await.unwrap().messages;
    runtime.acknowledge("app/c", &[messages[0].id]).await.unwrap();
    runtime.refuse("app/c", &[messages[1].id], "unknown tag").await.unwrap();
    plant.delivery(json!({})).await;
    let receiver = plant.webhook(json!({})).await;

    let applied = plant.try_collector(merged(keys, json!({ "deliver_to": "d, w" }))).await.unwrap();
    expect(
        &applied.changes[0].consequences[0],
        "backlog_forwarded",
        &["2 messages", "app/d, app/w"],
    );
    expect(&applied.warnings[0], "backlog_forwarded", &["as text", r#"format = "simple""#]);
    runtime.flush("app/d").await.unwrap();
    assert_eq!(runtime.checkpoints("app/c").await.unwrap().waiting, 2);

    // One that becomes pending later goes with the next run, before what that run collects.
    runtime.retry(messages[1].id).await.unwrap();
    plant.insert(readings(4..5)).await;
    plant.collect().await;
    assert_eq!(taken(&receiver), [2, 3, 1, 4]);
    assert_eq!(plant.count("out", doc! {}).await, 4);
    assert_eq!(plant.count("in", doc! { "done": true }).await, 5);
}

async fn a_variable_that_becomes_a_parameter_keeps_its_checkpoint(plant: Plant) {
    let reading = |n: i32, line: &str| doc! { "n": n, "line": line, "at": at(n.into()) };
    let declare = async |parameters: Value| {
        plant.collector(json!({ "filter": BY_LINE, "parameters": parameters })).await
    };
    plant.application(json!({ "variables": { "line": "L1" } })).await.unwrap();
    plant.insert([reading(1, "L1"), reading(2, "L2"), reading(3, "L1")]).await;
    declare(json!([])).await;
    assert_eq!(plant.numbers().await, [1, 3]);

    assert!(declare(json!(["line"])).await.is_empty());
    plant.insert([reading(4, "L1")]).await;
    assert_eq!(plant.numbers().await, [4]);
    assert_eq!(sorted(&plant.collect_with(json!({ "line": "L2" })).await), [2]);

    // The checkpoint for L1 goes on, and the plan names the other.
    assert_eq!(declare(json!([])).await, ["checkpoint_unused"]);
    plant.insert([reading(5, "L1")]).await;
    assert_eq!(plant.numbers().await, [5]);

    // A run from before the edit must not commit a checkpoint under the former declaration.
    plant.insert([reading(6, "L1")]).await;
    let stopped = plant.try_interrupted(async || drop(declare(json!(["line"])).await)).await;
    expect(&stopped.unwrap_err(), "job_disabled", &[]);
    assert_eq!(plant.numbers().await, [6]);
}
