//! Being told: an application's `notify`, and a job's `host.expect_every`.

use std::time::Duration;

use axum::http::StatusCode;
use bson::doc;
use eclusa::{Configuration, Item, MessageState};
use eclusa_tests::{Eclusa, Receiver, Service};
use serde_json::{Value, json};

use crate::fixture::{
    Plant, SINCE, eventually, expect, of_job, readings, saw, shared_store, standalone,
};

/// The seconds by which a test has moved the clocks of some hosts.
struct Clock<'a>(i64, Vec<&'a Eclusa>);

impl Clock<'_> {
    /// Lets seconds pass faster until something holds. A host reads the health every 2 real seconds.
    async fn run_until(&mut self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        eventually(what, async || {
            self.0 += 1;
            self.1.iter().for_each(|host| host.move_clock(self.0));
            tokio::time::sleep(Duration::from_millis(200)).await;
            holds().await
        })
        .await;
    }
}

fn serve(eclusa: &Eclusa, arguments: &[&str]) -> Service {
    let mut command = eclusa.command(&[&["serve"], arguments].concat());
    eclusa.with_movable_clock(&mut command);
    eclusa.serve_with(command)
}

/// Each notification as its state, its code and its jobs.
fn told(receiver: &Receiver) -> Vec<String> {
    let brief = |(_, sent): (_, Value)| {
        format!("{} {} {}", sent["state"], sent["code"], sent["jobs"]).replace('"', "")
    };
    receiver.taken().into_iter().map(brief).collect()
}

async fn notify_of(plant: &Plant, application: &str) -> Value {
    plant.runtime.export().await.unwrap().to_json()["applications"][application]["notify"].take()
}

#[tokio::test]
async fn several_hosts_tell_of_a_failure_once_through_restarts_and_renames_and_then_of_its_end() {
    let plant = Plant::with_store(standalone(), Some(shared_store().await)).await;
    let receiver = plant.webhook(json!({})).await;
    plant.delivery(json!({})).await;
    let copy = json!({ "collection": "out", "host": { "copy_to": "d" } });
    plant.runtime.edit(Item::Delivery("app/e".into())).put(copy).await.unwrap();
    plant.application(json!({ "notify": "w" })).await.unwrap();
    let peer = plant.eclusa.peer();
    let key = std::fs::read_to_string(plant.eclusa.path("data/key")).unwrap();
    let start = |host: &Eclusa| {
        let mut command = host.command(&["serve"]);
        host.with_movable_clock(&mut command).env("ECLUSA_KEY", &key);
        host.serve_with(command)
    };
    let mut clock = Clock(0, vec![&plant.eclusa, &peer]);
    plant.runtime.send("app/e", eclusa::Payloads::Json("5"), None).await.unwrap();
    for job in ["app/d", "app/e"] {
        plant.runtime.flush(job).await.unwrap();
    }
    let hosts = [start(&plant.eclusa), start(&peer)];
    clock.run_until("it is told", async || !saw(told(&receiver)).is_empty()).await;
    let counted = r#"eclusa_notifications_total{application="app",state="wrong"} 1"#;
    let counts =
        |host: &&Service| host.client().get("/metrics").body.as_str().unwrap().contains(counted);
    assert_eq!(hosts.iter().filter(counts).count(), 1);

    hosts.into_iter().for_each(|host| assert!(host.stop().success()));
    for line in ["rename app/w chat", "rename app/d f", "rename app plant"] {
        plant.eclusa.line(line).ok();
    }
    let _hosts = [start(&plant.eclusa), start(&peer)];
    plant.runtime.discarding().matching(of_job("plant/f", MessageState::Dead)).await.unwrap();
    clock.run_until("its end is told", async || saw(told(&receiver)).len() > 1).await;
    assert_eq!(told(&receiver), ["wrong job_incomplete [app/d,app/e]", "working null [plant/f]"]);
}

#[tokio::test]
async fn a_failing_notification_causes_none_and_a_text_quotes_no_document() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({})).await;
    receiver.answer(async |_| StatusCode::SERVICE_UNAVAILABLE);
    plant.delivery(json!({})).await;
    plant.insert([doc! { "n": "a private value" }]).await;
    plant.collector(json!({ "pipeline": [{ "$set": { "n": { "$toInt": "$n" } } }] })).await;
    let failure = plant.failure().await;
    assert!(failure.to_string().contains("private"), "{failure}");
    plant.application(json!({ "notify": ["w", "d"] })).await.unwrap();
    plant.failure().await;
    let _service = serve(&plant.eclusa, &["--lang", "pt-BR"]);
    let mut clock = Clock(0, vec![&plant.eclusa]);
    clock.run_until("it is tried", async || !receiver.arrivals().is_empty()).await;

    // The webhook has been wrong for longer than this job, which is reported.
    let late = json!({ "collection": "out", "host": { "expect_every": "5s" } });
    plant.runtime.edit(Item::Delivery("app/late".into())).put(late).await.unwrap();
    clock.run_until("both are stored", async || saw(plant.written().await).len() > 1).await;
    let written = plant.written().await;
    let jobs = Vec::from_iter(written.iter().map(|sent| json!(sent.get("jobs"))));
    assert_eq!(jobs, [json!(["app/c"]), json!(["app/late"])]);
    let text = written[0].get_str("text").unwrap();
    assert!(text.starts_with("Há um problema em app/c: ") && !text.contains("private"), "{text}");
    assert!(plant.runtime.status("app").await.unwrap().webhooks[0].health.is_wrong());
}

#[tokio::test]
async fn notify_names_only_jobs_that_exist_and_follows_them() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let refusal = plant.application(json!({ "notify": "ops" })).await.unwrap_err();
    expect(&refusal, "config_invalid", &["app/ops", "app/d"]);
    assert_eq!(refusal.field(), Some("applications.app.notify"));
    let site = Item::Application("site".into());
    plant
        .runtime
        .edit(site.clone())
        .put(json!({ "connection": "db", "notify": "app/d" }))
        .await
        .unwrap();
    for item in [Item::Delivery("app/d".into()), Item::Application("app".into())] {
        expect(&plant.runtime.edit(item).delete().await.unwrap_err(), "in_use", &["app/d", "site"]);
    }
    plant.application(json!({ "notify": "d" })).await.unwrap();
    plant.eclusa.line("rename app/d log").ok();
    assert_eq!(notify_of(&plant, "app").await, json!(["log"]));

    // A rollback finds the job under the name that it has got since.
    plant.runtime.edit(site).put(json!({ "connection": "db" })).await.unwrap();
    plant.eclusa.line("rename app office").ok();
    assert_eq!(notify_of(&plant, "site").await, Value::Null);
    plant.eclusa.line("rollback site").ok();
    assert_eq!(notify_of(&plant, "site").await, json!(["office/log"]));
    let exported = Configuration::parse(plant.eclusa.line("export").ok()).unwrap();
    assert!(plant.runtime.apply(&exported).await.unwrap().changes.is_empty());
}

/// The code of the problem, or else the state, of the collector and the delivery, so many minutes on.
fn in_minutes(plant: &Plant, minutes: i64) -> [String; 2] {
    plant.eclusa.move_clock(minutes * 60);
    let status = moved(plant, "status app --json").json();
    ["collectors", "deliveries"].map(|section| {
        let health = &status[section][0]["health"];
        health["problem"]["code"].as_str().or(health["state"].as_str()).unwrap().into()
    })
}

fn moved(plant: &Plant, line: &str) -> eclusa_tests::Printed {
    let mut command = plant.eclusa.command(&Vec::from_iter(line.split(' ')));
    eclusa_tests::Printed::of(plant.eclusa.with_movable_clock(&mut command), b"{}")
}

#[tokio::test]
async fn a_job_is_silent_from_its_last_message_or_its_resume_and_not_from_an_edit() {
    let plant = Plant::new().await;
    let host = json!({ "expect_every": "10m" });
    plant.insert(readings(0..1)).await;
    plant.delivery(json!({ "host": host })).await;
    plant.collector(json!({ "filter": SINCE, "host": host })).await;
    assert_eq!(in_minutes(&plant, 9), ["not-checked"; 2]);
    assert_eq!(in_minutes(&plant, 11), ["job_silent"; 2]);
    assert_eq!(moved(&plant, "status --check").code, Some(1));

    moved(&plant, "collect app/c").ok();
    moved(&plant, "deliver app/d").ok();
    assert_eq!(in_minutes(&plant, 20), ["working"; 2]);
    assert!(plant.runtime.metrics().await.unwrap().contains("eclusa_last_message_age_seconds{"));
    // A run that finds nothing is no message, and nor is a save.
    assert_eq!(moved(&plant, "collect app/c").ok(), "");
    let edited = plant.eclusa.line("export").ok().replace("\"out\"", "\"other\"");
    plant.eclusa.write("edited.toml", edited);
    moved(&plant, "apply edited.toml").ok();
    moved(&plant, "rename app/c renamed").ok();
    assert_eq!(in_minutes(&plant, 22), ["job_silent"; 2]);

    moved(&plant, "pause app").ok();
    assert_eq!(in_minutes(&plant, 60), ["not-checked"; 2]);
    moved(&plant, "resume app").ok();
    assert_eq!(in_minutes(&plant, 69), ["working"; 2]);
    assert_eq!(in_minutes(&plant, 71), ["job_silent"; 2]);
}

#[tokio::test]
async fn silence_counts_only_in_the_working_hours_of_the_jobs_own_time_zone() {
    let plant = Plant::new().await;
    // A shift of one hour, which begins in two to three hours where the clocks are five ahead of UTC.
    let now = jiff::Timestamp::now().as_second() / 60;
    let begins_in = 180 - now % 60;
    let hours = format!("* {} * * *", (now / 60 + 3 + 5) % 24);
    let mut host = json!({ "expect_every": "10m", "expect_during": hours });
    // The timetable has no tick while the test looks.
    let cron = format!("0 {} * * *", (now / 60 + 12 + 5) % 24);
    plant.collector(json!({ "cron": cron, "time_zone": "Asia/Karachi", "host": host })).await;
    host["time_zone"] = "Asia/Karachi".into();
    plant.delivery(json!({ "host": host })).await;
    assert_eq!(in_minutes(&plant, begins_in + 5), ["not-checked"; 2]);
    assert_eq!(in_minutes(&plant, begins_in + 11), ["job_silent"; 2]);
    assert_eq!(in_minutes(&plant, begins_in + 120), ["job_silent"; 2]);
}
