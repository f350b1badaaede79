//! The commands and the routes that rename, try, list and undo changes.

use bson::doc;
use eclusa::{Item, MessageId};
use eclusa_tests::Printed;
use serde_json::{Value, json};

use crate::fixture::{Plant, eventually, merged, with_probes};

const APP: &str = "/v1/applications/app";

/// Checks the exit code, and that standard output has each of these.
#[track_caller]
fn expect_output(printed: &Printed, code: i32, texts: &[&str]) {
    assert_eq!(printed.code, Some(code), "{printed:?}");
    for text in texts {
        assert!(printed.out.contains(text), "no {text:?} in {printed:?}");
    }
}

/// The keys of a delivery that upserts by `k`, and writes the payload's `v` to this field.
fn writing_to(field: &str) -> Value {
    let template = json!({ "k": "{{payload.k}}", field: "{{payload.v}}" }).to_string();
    json!({ "collection": "out", "mode": "upsert", "keys": "k", "template": template })
}

/// A configuration whose only job is that delivery, as `app/d`.
fn configuration(field: &str) -> Value {
    let application = json!({ "connection": "db", "deliveries": { "d": writing_to(field) } });
    json!({ "applications": { "app": application } })
}

/// `app` and `other` each have a delivery `d` on `probe@1.0.0`, and `app` has delivered a message.
/// Version 1.1.0 writes that message differently, and 1.2.0 does not.
async fn with_two_users_of_a_plugin() -> Plant {
    let plant = with_probes(&["1.0.0", "1.1.0", "1.2.0"]).await;
    plant.delivery(json!({ "keyed": true, "skews_in": "1.1.0" })).await;
    let keys = plant.runtime.get(&Item::Application("app".into())).await.unwrap().value;
    plant.runtime.edit(Item::Application("other".into())).put(keys).await.unwrap();
    plant.send([json!({ "k": 1, "v": 7 })]).await;
    plant
}

async fn versions(plant: &Plant) -> Vec<String> {
    let statuses = plant.runtime.statuses().await.unwrap();
    statuses.iter().map(|status| status.plugins["probe"].clone()).collect()
}

/// Leaves two messages in the deleted delivery `app/d`, beside the delivery `app/e`.
async fn strand(plant: &Plant) -> Vec<MessageId> {
    plant.delivery(json!({ "collection": "former" })).await;
    let keys = json!({ "collection": "out" });
    plant.runtime.edit(Item::Delivery("app/e".into())).put(keys).await.unwrap();
    let ids = plant.post([json!({ "_id": 1 }), json!({ "_id": 2 })]).await;
    plant.runtime.edit(Item::Delivery("app/d".into())).delete().await.unwrap();
    ids
}

#[tokio::test]
async fn the_command_tries_saves_lists_rolls_back_and_replays_a_change() {
    let plant = Plant::new().await;
    let line = |arguments: &str| plant.eclusa.line(arguments);
    plant.eclusa.write("good.json", configuration("v").to_string());
    plant.eclusa.write("bad.json", configuration("w").to_string());
    expect_output(&line("apply good.json"), 0, &["application app: saved as revision 2\n"]);
    assert_eq!(line("apply good.json").ok(), "application app: saved\n");
    expect_output(&line("apply bad.json --try"), 2, &["0 compared"]);
    assert_eq!(line("apply bad.json --last 1").code, Some(2));

    plant.send([json!({ "k": 1, "v": 1 }), json!({ "k": 2, "v": 2 })]).await;
    let differences = [
        "changed delivery app/d: template",
        "update.$set.w: nothing becomes 2",
        "  revision 2: ",
        "\n1 compared: 1 different, 0 failed\n",
    ];
    expect_output(&line("apply bad.json --try --last 1"), 1, &differences);
    assert_eq!(line("apply bad.json --try --json").json()["trials"][0]["different"], 2);
    let mut harmless = configuration("v");
    harmless["applications"]["app"]["deliveries"]["d"]["keys"] = json!(["k"]);
    plant.eclusa.write("harmless.json", harmless.to_string());
    expect_output(&line("apply harmless.json --try"), 0, &["2 compared: 0 different"]);
    expect_output(&line("status"), 0, &["app: revision 2,"]);

    line("apply bad.json").ok();
    let id = plant.send([json!({ "k": 3, "v": 3 })]).await[0];
    expect_output(&line(&format!("message show {id}")), 0, &["\nrevision  3\n"]);
    let plan = "\n  changed delivery app/d: template\n";
    expect_output(&line("rollback app --dry-run"), 0, &["can go back from revision 3 to 2", plan]);
    assert_eq!(line("rollback app --to 9 --json").problems()[0]["code"], "not_found");
    let title = "app: rolled back from revision 3 to 2, and saved as revision 4";
    expect_output(&line("rollback app --to 2"), 0, &[title, plan]);

    let [good, bad] = ["v", "w"].map(|field| writing_to(field)["template"].take());
    let values = format!("\n    template: {bad} becomes {good}\nrevision 3: by user:unknown at ");
    expect_output(&line("history app"), 0, &[", a rollback to 2\n", &values]);
    let newest = line("history app --json").json()[0].take();
    assert_eq!((&newest["number"], &newest["restores"]), (&json!(4), &json!(2)));

    let replayed = ["1 of 1 message replayed", "stay as that revision wrote them: w\n"];
    expect_output(&line("message replay --job app/d --revision 3"), 0, &replayed);
    assert_eq!(plant.count("out", doc! { "k": 3, "v": 3 }).await, 1);
}

#[tokio::test]
async fn the_command_renames_both_jobs_of_a_name_or_neither() {
    let plant = Plant::new().await;
    let line = |arguments: &str| plant.eclusa.line(arguments);
    let keys = json!({
        "collectors": { "j": { "collection": "in" } },
        "deliveries": { "j": { "collection": "out" }, "taken": { "collection": "other" } },
    });
    plant.application(keys).await.unwrap();
    let before = line("export").out;
    assert_eq!(line("rename app/j taken --json").problems()[0]["code"], "in_use");
    assert_eq!(line("rename app/absent k --json").problems()[0]["code"], "not_found");
    expect_output(&line("rename app/j k --dry-run"), 0, &["app/j: can be renamed"]);
    assert_eq!(line("export").out, before);

    let both = ["renamed collector app/j to app/k", "renamed delivery app/j to app/k"];
    expect_output(&line("rename app/j app/k"), 0, &both);
    expect_output(&line("rename app site"), 0, &["renamed application app to site"]);
    expect_output(&line("status site"), 0, &["collector k:", "delivery k:"]);
}

#[tokio::test]
async fn the_command_moves_stranded_messages() {
    let plant = Plant::new().await;
    let ids = strand(&plant).await;
    let retry = |which: &str| plant.eclusa.line(&format!("message retry {which} --to app/e"));
    assert_eq!(retry("--job app/d --dry-run").ok(), "2 found\n");
    assert_eq!(retry(&ids[0].to_string()).ok(), "1 retried\n");
    assert_eq!(retry("--job app/d").ok(), "1 retried\n");
    plant.runtime.flush("app/e").await.unwrap();
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1 }, doc! { "_id": 2 }]);
}

#[tokio::test]
async fn the_plugin_commands_take_all_in_the_place_of_an_application() {
    let plant = with_two_users_of_a_plugin().await;
    let line = |arguments: &str| plant.eclusa.line(&format!("plugin {arguments}"));
    let differences = ["trial of app\n", "trial of other\n", "update.$set.v: 7 becomes 8"];
    expect_output(&line("try --all probe@1.1.0"), 1, &differences);
    expect_output(&line("try probe@1.2.0 --all"), 0, &["\n1 compared: 0 different"]);
    assert_eq!(line("use --all --if-same probe@1.1.0").code, Some(1));
    for misuse in ["use --all app probe@1.2.0", "use app", "try --all", "rollback --all app probe"]
    {
        assert_eq!(line(misuse).code, Some(2), "{misuse}");
    }
    expect_output(&line("use app --dry-run probe@1.2.0"), 0, &["can go from 1.0.0 to 1.2.0"]);
    expect_output(&line("use --all probe@1.2.0 --dry-run"), 0, &["other: probe can go from"]);
    assert_eq!(versions(&plant).await, ["1.0.0"; 2]);

    expect_output(
        &line("use --all probe@1.2.0"),
        0,
        &["app: probe swapped", "other: probe swapped"],
    );
    assert_eq!(versions(&plant).await, ["1.2.0"; 2]);
    expect_output(&line("use --all probe@1.2.0"), 0, &["no application needs to change"]);
    expect_output(&line("rollback --all probe@1.2.0"), 0, &["other: probe rolled back"]);
    assert_eq!(versions(&plant).await, ["1.0.0"; 2]);
}

#[tokio::test]
async fn a_rollback_of_a_plugin_warns_that_it_undoes_settings() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    plant.delivery(json!({})).await;
    let deliveries = json!({ "d": { "collection": "out", "keyed": true } });
    let keys = json!({ "versions": { "probe": "1.1.0" }, "deliveries": deliveries });
    plant.application(keys).await.unwrap();
    let printed = plant.eclusa.line("plugin rollback app");
    expect_output(&printed, 0, &["probe rolled back from 1.1.0 to 1.0.0"]);
    assert!(printed.err.contains("warning[settings_undone]"), "{printed:?}");
}

#[tokio::test]
async fn the_api_tries_rolls_back_and_replays_a_change() {
    let plant = Plant::new().await;
    plant.delivery(writing_to("v")).await;
    plant.send([json!({ "k": 1, "v": 1 }), json!({ "k": 2, "v": 2 })]).await;
    let service = plant.eclusa.serve(&[]);
    let api = service.client();
    let in_use = || api.get(&format!("{APP}/status")).expect(200)["revision"].take();

    let tried = api.post("/v1/apply/try?last=1&since=1h", configuration("w")).expect(200);
    assert_eq!(tried["applied"]["changes"][0]["keys"], json!(["template"]));
    let trial = &tried["trials"][0];
    assert_eq!((&trial["application"], &trial["different"]), (&json!("app"), &json!(1)));
    api.post("/v1/apply/try?last=0", configuration("w")).expect(400);
    assert_eq!(in_use(), 2);

    let saved = api.post("/v1/apply", configuration("w")).expect(200);
    assert_eq!(saved["revisions"], json!({ "app": 3 }));
    let route = format!("{APP}/deliveries/d/messages?wait=true");
    let id = api.post(&route, json!({ "k": 3, "v": 3 })).expect(200)["id"].take();
    let record = api.get(&format!("/v1/messages/{}", id.as_str().unwrap())).expect(200);
    assert_eq!(record["revision"], 3);

    let route = format!("{APP}/rollback");
    let foreseen = api.post(&format!("{route}?dry_run=true"), json!({})).expect(200);
    assert_eq!((&foreseen["from"], &foreseen["to"]), (&json!(3), &json!(2)));
    assert_eq!(api.post(&route, json!({ "from": 2 })).expect(412)["code"], "revision_mismatch");
    assert_eq!(in_use(), 3);
    let done = api.post(&route, json!({ "from": 3, "to": 2 })).expect(200);
    assert_eq!((&done["changes"], in_use()), (&foreseen["changes"], json!(4)));

    let route = format!("{APP}/deliveries/d/replay");
    let replayed = api.post(&route, json!({ "revision": 3 })).expect(200);
    assert_eq!((&replayed["replayed"], &replayed["leftover_fields"]), (&json!(1), &json!(["w"])));
}

#[tokio::test]
async fn the_api_renames_each_kind_of_item() {
    let plant = Plant::new().await;
    plant.collector(json!({})).await;
    plant.delivery(json!({})).await;
    let _receiver = plant.webhook(json!({})).await;
    let service = plant.eclusa.serve(&[]);
    let api = service.client();
    api.post(&format!("{APP}/deliveries/d/rename"), json!({ "name": "w" })).expect(409);
    for item in ["app/collectors/c", "app/deliveries/d", "app/webhooks/w", "app"] {
        let former = format!("/v1/applications/{item}");
        let route = format!("{former}/rename");
        let body = json!({ "name": format!("{}2", item.rsplit('/').next().unwrap()) });
        api.header("If-Match", "\"other\"").post(&route, body.clone()).expect(412);
        api.post(&format!("{route}?dry_run=true"), body.clone()).expect(200);
        assert_eq!(api.post(&route, body).expect(200)["changes"][0]["change"], "renamed");
        api.get(&former).expect(404);
        api.get(&format!("{former}2")).expect(200);
    }
}

#[tokio::test]
async fn each_role_sees_only_its_share_of_the_history() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({ "headers": { "X-Site": "north" } })).await;
    plant.delivery(json!({ "collection": "former" })).await;
    let service = plant.eclusa.serve(&[]);
    let admin = service.client();
    let mut keys = admin.get(APP).expect(200);
    let changed = json!({ "url": format!("{}/hooks/a?key=k3y", receiver.url), "headers": { "X-Site": "south" } });
    keys["webhooks"]["w"] = merged(keys["webhooks"]["w"].take(), changed);
    keys["deliveries"]["d"]["collection"] = "present".into();
    admin.put(APP, keys).expect(200);

    let seen_by = |role: &str, flags: &str| {
        let client = plant.client(&service, role, &format!("--role {role}{flags}"));
        let history = client.get(&format!("{APP}/history")).expect(200).to_string();
        let texts = ["collection", "token:(service)", "former", "north", "south", "hooks/", "k3y"];
        Vec::from_iter(texts.into_iter().filter(|text| history.contains(text)))
    };
    assert_eq!(seen_by("view", " --scope app"), ["collection"]);
    assert_eq!(seen_by("operate", " --scope app"), ["collection", "token:(service)", "former"]);
}

#[tokio::test]
async fn moving_messages_takes_a_scope_that_covers_both_sides() {
    let plant = Plant::new().await;
    let ids = strand(&plant).await;
    let keys = json!({ "connection": "db", "deliveries": { "d": { "collection": "foreign" } } });
    plant.runtime.edit(Item::Application("other".into())).put(keys).await.unwrap();
    let service = plant.eclusa.serve(&[]);
    let operator =
        |name: &str| plant.client(&service, name, &format!("--role operate --scope {name}"));
    let (owner, neighbour) = (operator("app"), operator("other"));
    let to = |job: &str| format!("/v1/messages/retry?to={job}");
    let all = json!({ "job": "app/d" });
    owner.post(&to("other/d"), all.clone()).expect(403);
    neighbour.post(&to("other/d"), all.clone()).expect(403);
    for filter in [json!({}), json!({ "id": ids[0] })] {
        assert_eq!(neighbour.post(&to("other/d"), filter).body["code"], "message_not_dead");
    }
    let one = json!({ "job": "app/d", "id": ids[0] });
    assert_eq!(owner.post(&to("app/e"), one).expect(200)["count"], 1);
    assert_eq!(owner.post(&to("app/e"), all).expect(200)["count"], 1);
    eventually("both are written", async || plant.count("out", doc! {}).await == 2).await;
}

#[tokio::test]
async fn an_operator_without_a_scope_rolls_a_plugin_out_and_back() {
    let plant = with_two_users_of_a_plugin().await;
    let service = plant.eclusa.serve(&[]);
    let operator = plant.client(&service, "operator", "--role operate");
    let version = json!({ "plugin": "probe@1.1.0" });
    let scoped = plant.client(&service, "scoped", "--role operate --scope app --scope other");
    scoped.post("/v1/rollout", version.clone()).expect(403);

    let trials = operator.post("/v1/rollout/try", version.clone()).expect(200)["trials"].take();
    assert_eq!((&trials[0]["different"], &trials[1]["application"]), (&json!(1), &json!("other")));
    operator.post("/v1/rollout?dry_run=true", version.clone()).expect(200);
    assert_eq!(versions(&plant).await, ["1.0.0"; 2]);
    let done = operator.post("/v1/rollout", version.clone()).expect(200);
    assert_eq!((&done["swaps"]["other"]["to"], &done["stopped"]), (&json!("1.1.0"), &Value::Null));
    operator.post("/v1/rollout/rollback?dry_run=true", version.clone()).expect(200);
    assert_eq!(versions(&plant).await, ["1.1.0"; 2]);
    operator.post("/v1/rollout/rollback", version).expect(200);
    assert_eq!(versions(&plant).await, ["1.0.0"; 2]);
}
