//! The record of changes, and the mending that an operator does without a shell.

use bson::doc;
use eclusa::{AuditFilter, Item, MessageState};
use serde_json::{Value, json};

use crate::fixture::{
    Plant, SINCE, UNDONE, eventually, of_job, on_both_stores, queue, readings, saw,
};

on_both_stores!(an_operator_does_a_days_mending_over_http_and_each_step_is_recorded);

async fn an_operator_does_a_days_mending_over_http_and_each_step_is_recorded(plant: Plant) {
    let plant = plant.with_probes(&["1.0.0", "1.1.0"]).await;
    plant.insert(readings(0..3)).await;
    plant.database.create_collection("out").validator(doc! { "n": { "$lt": 2 } }).await.unwrap();
    plant.delivery(json!({ "plugin": "mongodb", "mode": "upsert", "keys": "n" })).await;
    let collector = |collection| json!({ "plugin": "mongodb", "collection": collection, "filter": SINCE, "format": "ejson", "deliver_to": "d" });
    plant.collector(collector("in")).await;
    let marking = queue(json!({ "plugin": "mongodb", "collection": "jobs", "filter": UNDONE }));
    plant.runtime.edit(Item::Collector("app/q".into())).put(marking).await.unwrap();
    plant.database.create_collection("jobs").validator(doc! { "done": null }).await.unwrap();
    plant.collection("jobs").insert_many(readings(0..2)).await.unwrap();

    let service = plant.eclusa.serve(&[]);
    let api = plant.client(&service, "night-shift", "--role operate --scope app");
    let post = |route: &str, body: Value| {
        api.post(&format!("/v1/applications/app/{route}"), body).expect(200)
    };
    let settle = async || {
        eventually("all is written", async || saw(plant.count_in(MessageState::Pending).await) == 0)
            .await
    };
    let state = || api.get("/v1/applications/app/status").expect(200)["health"]["state"].take();

    // Dead messages: by cause, then retried and discarded.
    post("collectors/c/runs", json!({}));
    api.post("/v1/applications/app/deliveries/d/messages?wait=true", json!({ "order": "PO-4711" }))
        .expect(422);
    settle().await;
    let causes = api.get("/v1/messages/causes").expect(200)["causes"].take();
    assert_eq!([&causes[0]["code"], &causes[1]["code"]], ["key_missing", "write_refused"]);
    assert_eq!(state(), "wrong");
    plant.database.run_command(doc! { "collMod": "out", "validator": {} }).await.unwrap();
    assert_eq!(
        api.post("/v1/messages/retry", json!({ "code": "write_refused" })).expect(200)["count"],
        1
    );
    assert_eq!(
        api.post("/v1/messages/discard", json!({ "text": "PO-4711" })).expect(200)["count"],
        1
    );
    settle().await;

    // A destination that somebody has changed.
    plant.collection("out").delete_one(doc! { "n": 0 }).await.unwrap();
    let verify = "/v1/applications/app/collectors/c/verify";
    api.post(verify, json!({ "repair": true })).expect(202);
    eventually("it is repaired", async || {
        *saw(&api.get(verify).expect(200)["state"]) == "repaired"
    })
    .await;
    assert!(post("deliveries/d/replay", json!({ "since": "1h" }))["replayed"].as_u64() >= Some(3));
    settle().await;

    // The source has moved.
    plant.collection("moved").insert_many(readings(0..4)).await.unwrap();
    plant.collector(collector("moved")).await;
    let runs = "/v1/applications/app/collectors/c/runs";
    eventually("it sees the move", async || saw(api.post(runs, json!({})).status) == 409).await;
    let hint = api.post(runs, json!({})).expect(409)["hint"].take();
    assert!(
        hint.as_str().unwrap().contains("POST /v1/applications/app/collectors/c/checkpoint/keep"),
        "{hint}"
    );
    post("collectors/c/checkpoint/keep", json!({}));
    assert_eq!(post("collectors/c/runs", json!({}))["messages"].as_array().unwrap().len(), 1);
    post("collectors/c/checkpoint/reset", json!({ "to": "2024-03-01T08:00:01.5Z" }));
    assert_eq!(post("collectors/c/runs", json!({}))["messages"].as_array().unwrap().len(), 2);

    // Documents that cannot be marked, a pause, and a version that is tried and taken back.
    post("collectors/q/runs", json!({}));
    assert_eq!(api.get("/v1/applications/app/collectors/q/checkpoint").expect(200)["parked"], 2);
    assert_eq!(post("collectors/q/checkpoint/retry-owed", json!({}))["count"], 2);
    assert_eq!(post("collectors/q/checkpoint/discard-owed", json!({}))["count"], 2);
    post("collectors/c/pause", json!({}));
    assert_eq!(api.post(runs, json!({})).expect(409)["code"], "job_disabled");
    post("collectors/c/resume", json!({}));
    api.put("/v1/applications/app/plugin", json!({ "plugin": "probe@1.1.0" })).expect(200);
    post("plugin/rollback", json!({ "plugin": "probe@1.1.0" }));
    assert_eq!((state(), plant.count("out", doc! {}).await), (json!("working"), 4));

    let mut entries = Vec::new();
    let mut before = String::new();
    loop {
        let page = api.get(&format!("/v1/audit?who=night-shift&limit=5{before}")).expect(200);
        entries.extend(page["entries"].as_array().unwrap().clone());
        let Some(next) = page["next"].as_str() else { break };
        before = format!("&before={next}");
    }
    let steps = entries
        .iter()
        .rev()
        .map(|own| format!("{} {}", own["action"], own["subject"]).replace('"', ""));
    assert_eq!(
        Vec::from_iter(steps),
        [
            "message.retry app/d",
            "message.discard app/d",
            "verify.repair app/c",
            "message.replay app/d",
            "checkpoint.keep app/c",
            "checkpoint.reset app/c",
            "owed.retry app/q",
            "owed.discard app/q",
            "collector.change app/c",
            "collector.change app/c",
            "plugin.use app",
            "plugin.rollback app",
        ]
    );
    let kept = ["before", "after"].map(|side| entries[7][side]["source"].as_str().unwrap());
    assert!(kept[0].contains("/in (") && kept[1].contains("/moved ("), "{kept:?}");
    let paused = &entries[3];
    assert_eq!(
        (&paused["before"]["enabled"], &paused["after"]["enabled"]),
        (&Value::Null, &json!(false))
    );
    assert_eq!(
        entries[11]["after"],
        json!({ "state": "dead", "code": "write_refused", "count": 1 })
    );
    assert_eq!(entries[0]["who"], "token:night-shift");
}

#[tokio::test]
async fn the_command_and_the_library_are_recorded_too_and_never_a_secret() {
    let plant = Plant::new().await;
    let acting = plant.runtime.on_behalf_of("cms:ana");
    let keys =
        json!({ "uri": plant.uri, "database": "d", "username": "u", "password": "first secret" });
    for _ in 0..2 {
        acting.edit(Item::Connection("new".into())).put(keys.clone()).await.unwrap();
    }
    acting.edit(Item::Connection("new".into())).dry_run(true).delete().await.unwrap();
    acting.edit(Item::Connection("db".into())).delete().await.unwrap_err();
    let mut command = plant.eclusa.command(&["connection", "set-password", "new"]);
    eclusa_tests::Printed::of(command.env("USER", "bia"), b"second secret").ok();

    let printed = plant.eclusa.line("audit new --json");
    let entries = printed.json()["entries"].take();
    let said = |at: usize| ["who", "action"].map(|key| entries[at][key].as_str().unwrap());
    assert_eq!(
        [said(0), said(1)],
        [["user:bia", "connection.change"], ["cms:ana", "connection.add"]]
    );
    assert_eq!(
        (entries[2].is_null(), &entries[0]["after"]["password"]),
        (true, &json!("(changed)"))
    );
    assert!(!printed.out.contains("secret"));
    assert!(
        plant.eclusa.line("audit --action connection --who ana").ok().contains("connection.add")
    );
}

#[tokio::test]
async fn a_change_whose_record_cannot_be_written_is_not_made_and_old_records_go() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let id = plant.send([json!(5)]).await[0];
    let store = rusqlite::Connection::open(plant.eclusa.path("data/eclusa.db")).unwrap();
    let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON records WHEN NEW.key LIKE 'audit %'
        BEGIN SELECT RAISE(ABORT, 'refused'); END";
    store.execute_batch(refuse).unwrap();
    let runtime = &plant.runtime;
    let saved = plant.runtime.export().await.unwrap().to_json();
    assert!(runtime.retry(id).await.is_err() && runtime.discarding().one(id).await.is_err());
    assert!(
        runtime.retrying().matching(of_job("app/d", MessageState::Dead)).await.is_err()
            && plant.try_collector(json!({})).await.is_err()
    );
    assert_eq!(
        (plant.count_in(MessageState::Dead).await, runtime.export().await.unwrap().to_json()),
        (1, saved)
    );

    let count = async || runtime.audit(AuditFilter::default()).await.unwrap().entries.len();
    assert!(count().await > 0);
    let _service = plant.eclusa.serve(&["--audit-retention", "1ms"]);
    eventually("they have gone", async || saw(count().await) == 0).await;
}
