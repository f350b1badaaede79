//! One verdict, which is the same everywhere and ends with its cause.

use std::process::Command;

use bson::doc;
use eclusa::{Health, Item, MessageState};
use eclusa_tests::{Printed, root};
use serde_json::json;

use crate::connections::{PASSWORD, with_users};
use crate::fixture::{
    Plant, SINCE, eventually, of_job, on_both_stores, readings, saw, shared_store, standalone,
    unique,
};

on_both_stores!(
    a_verdict_is_the_same_everywhere_and_ends_with_its_cause,
    a_frozen_service_is_wrong_and_one_that_was_stopped_is_not
);

/// Its state, or the code of its problem.
fn told(health: &Health) -> &str {
    health.problem.as_ref().map_or(health.state, |problem| problem.code())
}

/// Those of the application, the collector and the delivery, once the command and the metrics agree.
async fn verdicts(plant: &Plant) -> [String; 3] {
    let status = plant.runtime.status("app").await.unwrap();
    let printed = plant.eclusa.line("status app --check --json");
    assert_eq!(
        (&printed.json()["health"], printed.code),
        (&json!(status.health), Some(status.health.is_wrong().into()))
    );
    let series = format!(
        "eclusa_application_health{{application=\"app\",state=\"{}\"}} 1",
        status.health.state
    );
    assert!(plant.runtime.metrics().await.unwrap().contains(&series));
    [&status.health, &status.collectors[0].health, &status.deliveries[0].health]
        .map(|own| told(own).into())
}

/// Puts a time years back, in the store's one record of this kind.
fn backdate(plant: &Plant, kind: &str, field: &str) {
    let store = rusqlite::Connection::open(plant.eclusa.path("data/eclusa.db")).unwrap();
    let age = "UPDATE records SET value = cast(json_set(cast(value AS TEXT), '$.' || ?2, '2020-01-01T00:00:00Z') AS BLOB)
        WHERE key LIKE ?1 || ' %'";
    assert_eq!(store.execute(age, [kind, field]).unwrap(), 1);
}

async fn a_verdict_is_the_same_everywhere_and_ends_with_its_cause(plant: Plant) {
    plant.delivery(json!({})).await;
    plant.collector(json!({ "filter": SINCE })).await;
    assert_eq!(verdicts(&plant).await, ["not-checked"; 3]);

    plant.failure().await;
    let since = plant.runtime.status("app").await.unwrap().health.since;
    plant.failure().await;
    assert_eq!(
        verdicts(&plant).await,
        ["collection_not_found", "collection_not_found", "not-checked"]
    );
    assert!(since.is_some() && plant.runtime.status("app").await.unwrap().health.since == since);
    assert!(plant.runtime.metrics().await.unwrap().contains("eclusa_lag_seconds{"));
    plant.collector(json!({ "collection": "right", "filter": SINCE })).await;
    assert_eq!(verdicts(&plant).await, ["not-checked"; 3]);

    plant.collection("right").insert_many(readings(0..1)).await.unwrap();
    plant.collect().await;
    plant.send([json!(5), json!({})]).await;
    assert_eq!(verdicts(&plant).await, ["job_incomplete", "working", "job_incomplete"]);
    plant.runtime.discarding().matching(of_job("app/d", MessageState::Dead)).await.unwrap();
    assert_eq!(verdicts(&plant).await, ["working"; 3]);
}

#[tokio::test]
async fn a_full_outbox_is_judged_by_the_limit_of_whoever_serves() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "enabled": false })).await;
    plant.collector(json!({ "deliver_to": "d" })).await;
    plant.post([json!({ "a": "x".repeat(5000) })]).await;
    assert_eq!(verdicts(&plant).await, ["not-checked"; 3]);
    let _service = plant.eclusa.serve(&["--outbox-limit", "1KiB"]);
    eventually("it serves", async || {
        saw(plant.runtime.status("app").await.unwrap().health).is_wrong()
    })
    .await;
    assert_eq!(verdicts(&plant).await, ["outbox_full"; 3]);
    plant.runtime.discarding().matching(of_job("app/d", MessageState::Pending)).await.unwrap();
    assert_eq!(verdicts(&plant).await, ["not-checked"; 3]);
}

#[tokio::test]
async fn the_messages_of_a_deleted_job_or_application_are_wrong_until_they_go() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    plant.send([json!(5)]).await;
    plant.runtime.edit(Item::Delivery("app/d".into())).delete().await.unwrap();
    assert_eq!(told(&plant.runtime.status("app").await.unwrap().health), "messages_stranded");
    assert_eq!(told(&plant.runtime.health().await.unwrap()), "working");
    plant.runtime.edit(Item::Application("app".into())).delete().await.unwrap();
    let printed = plant.eclusa.line("status --check");
    assert_eq!(printed.code, Some(1));
    let (_, command) = printed.err.trim().rsplit_once("eclusa ").unwrap();
    assert_eq!(plant.eclusa.line(command).ok(), "1 discarded\n");
    plant.eclusa.line("status --check").ok();
}

#[tokio::test]
async fn work_that_is_due_while_nothing_serves_is_wrong() {
    let plant = Plant::new().await;
    plant.insert(readings(0..1)).await;
    plant.delivery(json!({})).await;
    plant.collector(json!({ "every": "1h" })).await;
    plant.collect().await;
    assert_eq!(verdicts(&plant).await[1], "working");
    backdate(&plant, "run", "started_at");
    assert_eq!(verdicts(&plant).await[1], "job_overdue");
}

#[tokio::test]
async fn a_rate_counts_what_every_host_has_really_written() {
    let plant = Plant::with_store(standalone(), Some(shared_store().await)).await;
    plant.insert(readings(0..4)).await;
    plant.delivery(json!({ "mode": "upsert", "keys": "k" })).await;
    plant.collector(json!({})).await;
    plant.send([json!({ "k": 1 }), json!({ "k": 1 }), json!({ "k": 2 }), json!({})]).await;
    let peer = plant.eclusa.peer();
    peer.feed(&["deliver", "app/d"], r#"{"k": 1, "v": 1} {"k": 2}"#).ok();
    peer.feed(&["deliver", "app/d", "--dry-run"], r#"{"k": 3}"#).ok();
    peer.line("collect app/c").ok();
    let status = plant.runtime.status("app").await.unwrap();
    for (rate, count) in [(&status.deliveries[0].rate, 3), (&status.collectors[0].rate, 4)] {
        assert_eq!((rate.last_hour.len(), rate.last_hour.iter().sum::<u64>()), (60, count));
    }
    assert_eq!((status.collectors[0].rate.last_minute, plant.count("out", doc! {}).await), (4, 2));
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn the_alert_rules_pass_their_cases_and_name_only_metrics_that_there_are() {
    let mut promtool = Command::new("promtool");
    promtool.args(["test", "rules", "alerts.test.yml"]).current_dir(root().join("examples"));
    Printed::of(&mut promtool, b"").ok();

    let plant = with_traffic().await;
    let metrics = plant.runtime.metrics().await.unwrap();
    let rules = std::fs::read_to_string(root().join("examples/alerts.yml")).unwrap();
    let names = rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("eclusa_"));
    for name in names {
        assert!(metrics.contains(&format!("\n{name}{{")), "{name}");
    }
}

/// Every metric of the rules has a series.
async fn with_traffic() -> Plant {
    let plant = crate::fixture::with_probes(&["1.0.0", "1.1.0"]).await;
    plant.insert(readings(0..1)).await;
    plant.delivery(json!({ "traps_in": "1.1.0" })).await;
    plant.collector(json!({})).await;
    plant.swap("1.1.0").await;
    plant.send([json!(1)]).await;
    plant.collect().await;
    plant
}

#[tokio::test]
async fn a_timed_collector_that_has_never_run_is_overdue_from_when_it_was_saved() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    plant.collector(json!({ "every": "1h" })).await;
    assert_eq!(verdicts(&plant).await[1], "not-checked");
    backdate(&plant, "application", "saved_at");
    assert_eq!(verdicts(&plant).await[1], "job_overdue");
    assert!(plant.runtime.metrics().await.unwrap().contains("eclusa_lag_seconds{"));
}

#[tokio::test]
async fn a_pause_mends_nothing() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    plant.collector(json!({ "filter": SINCE })).await;
    plant.failure().await;
    for enabled in [false, true] {
        plant.collector(json!({ "filter": SINCE, "enabled": enabled })).await;
    }
    assert_eq!(verdicts(&plant).await[1], "collection_not_found");
}

#[tokio::test]
async fn a_collector_whose_plugin_may_no_longer_run_is_wrong() {
    let plant = crate::fixture::with_probes(&["1.0.0"]).await;
    plant.insert(readings(0..1)).await;
    plant.delivery(json!({})).await;
    plant.collector(json!({})).await;
    plant.collect().await;
    let key = plant.eclusa.line("plugin keygen ours.key").ok().trim().to_owned();
    plant.eclusa.run(&["plugin", "trust", &key]).ok();
    assert_eq!(plant.eclusa.line("collect app/c").code, Some(1));
    assert_eq!(verdicts(&plant).await[1], "plugin_denied");
}

#[tokio::test]
async fn a_difference_outlasts_a_failed_verification_but_not_its_route() {
    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    plant.delivery(json!({})).await;
    plant.collector(json!({ "format": "ejson", "filter": SINCE, "deliver_to": "d" })).await;
    plant.drain().await;
    plant.collection("out").delete_one(doc! {}).await.unwrap();
    plant.runtime.verify("app/c").run().await.unwrap();
    assert_eq!(verdicts(&plant).await[1], "job_incomplete");

    plant.collection("in").drop().await.unwrap();
    plant.collection("out").delete_many(doc! {}).await.unwrap();
    plant.runtime.verify("app/c").run().await.unwrap_err();
    assert_eq!(verdicts(&plant).await[1], "job_incomplete");
    plant.collector(json!({ "format": "ejson", "filter": SINCE })).await;
    assert_eq!(verdicts(&plant).await[1], "working");
}

/// Whether `status --check` exits with 1, and names this code.
fn finds(command: &mut Command, code: &str) -> bool {
    let printed = saw(Printed::of(command.args(["status", "--check"]), b""));
    printed.code == Some(1) && (printed.out + &printed.err).contains(&format!("[{code}]"))
}

#[tokio::test]
async fn a_keep_alive_notices_a_password_that_was_changed_on_the_server() {
    let server = with_users().await;
    let uri = server.uri().replace("://", "://cms:a%40b%3Ac%2F%25d@");
    let admin = mongodb::Client::with_uri_str(uri).await.unwrap().database("admin");
    let user = unique("user");
    admin
        .run_command(doc! { "createUser": &user, "pwd": PASSWORD, "roles": ["root"] })
        .await
        .unwrap();
    let plant = Plant::on(server).await;
    plant
        .connect(json!({ "database": "plant", "username": user, "password": PASSWORD }))
        .await
        .unwrap();
    let service = plant.eclusa.serve(&[]);
    let set_on_server = async |password| {
        admin.run_command(doc! { "updateUser": &user, "pwd": password }).await.unwrap();
    };
    // One test at a time needs no second connection of the pool, which would fail by itself.
    let test = || service.client().post("/v1/connections/db/test", json!({})).expect(200);
    assert_eq!(test()["ok"], true);
    set_on_server("another").await;
    assert_eq!(test()["problem"]["code"], "credential_refused");

    plant.runtime.set_password("db", "another").await.unwrap();
    plant.application(json!({ "keep_alive": "200ms" })).await.unwrap();
    let is_up = async || told(&saw(plant.runtime.status("app").await.unwrap().health)) == "working";
    eventually("it is up", is_up).await;
    set_on_server("a third").await;
    let is_down = async || finds(&mut plant.eclusa.command(&[]), "credential_refused");
    eventually("it is down", is_down).await;
    set_on_server("another").await;
    eventually("it is up again", is_up).await;
}

#[tokio::test]
async fn a_backup_without_its_key_is_wrong_and_not_ready_until_the_key_is_there() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let _receiver = plant.webhook(json!({})).await;
    let backup = plant.eclusa.path("backup");
    plant.eclusa.builder().back_up_store(&backup).await.unwrap();
    let restored = plant.eclusa.peer();
    restored.builder().restore_store(&backup, false).await.unwrap();
    assert!(finds(&mut restored.command(&[]), "secret_key_missing"));
    let status = restored.line("status app --json").json();
    assert_eq!(status["deliveries"][0]["health"]["state"], "not-checked");
    assert_eq!(status["webhooks"][0]["health"]["problem"]["code"], "secret_key_missing");

    let service = restored.serve(&[]);
    let readiness = || service.client().get("/readyz");
    assert_eq!(readiness().expect(503)["code"], "secret_key_missing");
    let key = restored.path("data/key");
    std::fs::copy(plant.eclusa.path("data/key"), &key).unwrap();
    std::fs::write(&key, "ab".repeat(32)).unwrap();
    assert_eq!(readiness().expect(503)["code"], "secret_key_wrong");
    eventually("it is told", async || finds(&mut restored.command(&[]), "secret_key_wrong")).await;
    std::fs::copy(plant.eclusa.path("data/key"), &key).unwrap();
    readiness().expect(200);

    // It is the service that needs the key, and not whoever asks.
    eventually("all is well", async || {
        let mut command = restored.command(&["status", "--check"]);
        saw(Printed::of(command.env("ECLUSA_KEY_FILE", "elsewhere"), b"")).code == Some(0)
    })
    .await;
}

async fn a_frozen_service_is_wrong_and_one_that_was_stopped_is_not(plant: Plant) {
    plant.delivery(json!({})).await;
    let command = || {
        let mut command = plant.eclusa.command(&[]);
        plant.eclusa.with_movable_clock(&mut command);
        command
    };
    let passes = || saw(Printed::of(command().args(["status", "--check"]), b"")).code == Some(0);
    let mut serve = command();
    serve.arg("serve");
    let service = plant.eclusa.serve_with(serve);
    // To a command whose clock is far ahead, any heartbeat is old.
    let ahead = plant.eclusa.peer();
    ahead.move_clock(3600);
    let later = || {
        let mut command = plant.eclusa.command(&[]);
        finds(ahead.with_movable_clock(&mut command), "service_unresponsive")
    };
    eventually("it has a heartbeat", async || later()).await;
    // A backup brings no heartbeat back.
    let restored = eclusa_tests::Eclusa::default();
    plant.eclusa.builder().back_up_store(restored.path("backup")).await.unwrap();
    restored.builder().restore_store(restored.path("backup"), false).await.unwrap();
    let mut check = restored.command(&["status", "--check"]);
    Printed::of(ahead.with_movable_clock(&mut check), b"").ok();

    service.signal("STOP");
    plant.eclusa.move_clock(180);
    assert!(finds(&mut command(), "service_unresponsive"));
    service.signal("CONT");
    eventually("it has thawed", async || passes()).await;
    assert!(service.stop().success());
    plant.eclusa.move_clock(600);
    assert!(passes());
}

#[test]
fn a_check_of_a_mistyped_data_folder_fails_and_makes_no_store() {
    let eclusa = eclusa_tests::Eclusa::default();
    for line in ["status --check", "doctor"] {
        let printed = eclusa.line(&format!("{line} --data dtaa"));
        assert!(printed.code == Some(2) && printed.err.contains("dtaa"), "{printed:?}");
    }
    assert!(!eclusa.path("dtaa").exists());
    // Another command has made an empty store there.
    eclusa.line("status --data dtaa").ok();
    assert_eq!(eclusa.line("status --check --data dtaa").code, Some(2));
}
