//! An author's loop: files that are not added, `plugin dev`, and messages as cases.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use bson::doc;
use eclusa::Item;
use eclusa_tests::{Printed, Service, guest, probe, profile_folder};
use serde_json::{Value, json};

use crate::fixture::{Plant, expect, in_use, readings, with_probes};

fn counts(trial: &Value) -> [u64; 2] {
    ["compared", "different"].map(|name| trial[name].as_u64().unwrap())
}

/// Every plugin and every audit entry in the store.
fn stored(plant: &Plant) -> [Value; 2] {
    ["plugin list --json", "audit --json"].map(|line| plant.eclusa.line(line).json())
}

#[track_caller]
fn fails(printed: Printed, code: i32, words: &str) {
    assert!(printed.code == Some(code) && printed.err.contains(words), "{printed:?}");
}

#[tokio::test]
async fn a_file_is_inspected_and_tried_without_being_added() {
    let plant = with_probes(&["1.0.0"]).await;
    plant.delivery(json!({ "keyed": true, "skews_in": "1.1.0" })).await;
    plant.send([6, 7].map(|v| json!({ "k": v, "v": v }))).await;
    let (eclusa, before) = (&plant.eclusa, stored(&plant));
    eclusa.write("new.wasm", probe("1.1.0"));
    // A custom section makes another build of the version in use.
    eclusa.write("same.wasm", [&probe("1.0.0")[..], b"\0\x02\x01x"].concat());

    assert_eq!(eclusa.line("plugin inspect new.wasm --json").json()["version"], "1.1.0");
    let tried = eclusa.line("plugin try app new.wasm");
    assert!(tried.code == Some(1) && tried.out.contains("$set.v: 7 becomes 8"), "{tried:?}");
    assert_eq!(counts(&eclusa.line("plugin try --all new.wasm --json").json()[0]), [2, 1]);
    let same = eclusa.line("plugin try app same.wasm");
    assert!(same.ok().contains("probe@1.0.0+") && same.out.contains("2 compared: 0 different"));
    assert_eq!(stored(&plant), before);

    fails(eclusa.line("plugin inspect absent.wasm"), 2, "absent.wasm cannot be read");
    fails(eclusa.line("plugin try app/e new.wasm"), 2, "one of: app/d");
    let key = eclusa.line("plugin keygen own.key").ok().trim().to_owned();
    eclusa.run(&["plugin", "trust", &key]).ok();
    fails(eclusa.line("plugin try app new.wasm"), 2, "not signed");
}

#[tokio::test]
async fn a_file_is_tried_on_given_input_and_with_other_settings() {
    let plant = with_probes(&["1.0.0"]).await;
    plant.delivery(json!({ "keyed": true, "offset": 5 })).await;
    plant.collector(json!({ "skews_in": "2.0.0" })).await;
    let eclusa = &plant.eclusa;
    eclusa.write("new.wasm", probe("2.0.0"));
    eclusa.write("in.jsonl", "{\"k\": 1}\n{\"k\": 2, \"v\": 1}\n");
    eclusa.write("documents.jsonl", "{\"n\": 4}\n");
    eclusa.write("settings.json", r#"{"keyed": true, "bias": 5}"#);

    let line = "plugin try app/d new.wasm --input in.jsonl";
    let renamed = eclusa.line(line).out;
    assert!(renamed.contains("message 2 of the input\n  update.$set.v: 6 becomes 1"), "{renamed}");
    for settings in ["settings.json", r#"{"keyed":true,"bias":5}"#] {
        let tried = eclusa.line(&format!("{line} --settings {settings}"));
        assert!(tried.ok().ends_with("2 compared: 0 different, 0 failed\n"), "{tried:?}");
    }
    let collected = eclusa.line("plugin try app/c new.wasm --input documents.jsonl").out;
    assert!(collected.contains(r#""number 4" becomes "number 5""#), "{collected}");

    fails(eclusa.line(&format!(r#"{line} --settings {{"refused_by":"2.0.0"}}"#)), 2, "dislikes");
    fails(eclusa.line(&format!("{line} --settings {{")), 2, "--settings");
    fails(eclusa.line("plugin try app probe@1.0.0 --input in.jsonl"), 2, "Only a plugin's file");
    eclusa.write("in.jsonl", "{");
    fails(eclusa.line(line), 2, "payload_invalid");
    assert_eq!(plant.count("out", doc! {}).await, 0);
}

#[tokio::test]
async fn a_trial_that_compared_nothing_exits_with_2_and_says_why() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    plant.delivery(json!({})).await;
    plant.eclusa.feed(&["deliver", "app/d"], "1").ok();
    for line in ["plugin try app probe@1.1.0", "plugin try --all probe@1.1.0"] {
        fails(plant.eclusa.line(line), 2, "deliver writes is not retained");
    }
    plant.runtime.edit(Item::Application("app".into())).delete().await.unwrap();
    fails(plant.eclusa.line("plugin try --all probe@1.1.0"), 2, "trial_empty");
}

#[tokio::test]
async fn an_application_starts_on_no_pre_release_unasked_and_a_refusal_names_its_version() {
    let plant = Plant::new().await;
    plant.runtime.add_plugin(probe("1.0.1-dev.1")).await.unwrap();
    let refusal = plant.try_delivery(json!({ "plugin": "probe" })).await.unwrap_err();
    expect(&refusal, refusal.code(), &["only pre-releases", r#"probe = "1.0.1-dev.1""#]);

    plant.runtime.add_plugin(probe("1.0.0")).await.unwrap();
    assert_eq!(plant.runtime.plugin("probe").await.unwrap().summary.version, "1.0.0");
    let refused = json!({ "plugin": "probe", "refused_by": "1.0.0" });
    let refusal = plant.try_delivery(refused).await.unwrap_err();
    expect(&refusal, "config_invalid", &["probe@1.0.0 refuses", "dislikes", "d.refused_by"]);
    plant.delivery(json!({ "plugin": "probe" })).await;
    assert_eq!(in_use(&plant).await, "1.0.0");
    plant.application(json!({ "versions": { "probe": "1.0.1-dev.1" } })).await.unwrap();
    assert_eq!(in_use(&plant).await, "1.0.1-dev.1");
}

#[tokio::test]
async fn dev_builds_tests_and_tries_after_each_edit_and_outlives_a_broken_build() {
    let plant = with_probes(&["1.0.0"]).await;
    plant.delivery(json!({ "keyed": true, "skews_in": "1.1.0" })).await;
    plant.send([json!({ "k": 1, "v": 7 })]).await;
    let (eclusa, before) = (&plant.eclusa, stored(&plant));
    fails(eclusa.line("plugin dev app"), 2, "no build.sh");
    fs::create_dir(eclusa.path("src")).unwrap();
    ["1.0.0", "1.1.0"].iter().for_each(|version| eclusa.write(version, probe(version)));
    eclusa.write("src/version.txt", "1.0.0");
    eclusa.write("build.sh", r#"echo compiled; echo >>build.log; cp "$(cat src/*)" probe.wasm"#);
    fails(eclusa.line("plugin dev ap"), 2, "not_found");
    assert!(
        eclusa.line("plugin dev app --once").ok().ends_with("1 compared: 0 different, 0 failed\n")
    );

    let mut command = eclusa.command(&["plugin", "dev", "app", "--json"]);
    let process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut dev = Service { process, port: 0 };
    let mut rounds = BufReader::new(dev.process.stdout.take().unwrap()).lines();
    let mut said = BufReader::new(dev.process.stderr.take().unwrap()).lines();
    let mut next = || serde_json::from_str::<Value>(&rounds.next().unwrap().unwrap()).unwrap();
    assert_eq!(counts(&next()["trial"]), [1, 0]);
    eclusa.write("src/version.txt", "broken");
    assert!(said.any(|line| line.unwrap().contains("build_failed")));
    eclusa.write("src/version.txt", "1.1.0");
    assert_eq!(counts(&next()["trial"]), [1, 1]);

    // Each round sees the application as it is then.
    plant.delivery(json!({ "keyed": true })).await;
    eclusa.line("pause app").ok();
    let before = [before[0].clone(), stored(&plant)[1].clone()];
    let text = "long ".repeat(20);
    let case = json!({ "role": "transformer", "input": [[{ "v": 1, "text": text }]], "expect": { "output": [{ "v": 2, "text": text }] } });
    eclusa.write("cases-more.json", json!({ "wrong": case }).to_string());
    let round = next();
    let last = round["checks"].as_array().unwrap().last().unwrap();
    assert_eq!(last["failure"], "expected output.0.v 2, found 1");
    assert_eq!(counts(&round["trial"]), [1, 0]);
    dev.signal("INT");
    assert_eq!(dev.process.wait().unwrap().code(), Some(130));
    assert_eq!((fs::read(eclusa.path("build.log")).unwrap().len(), stored(&plant)), (5, before));
    assert_eq!(eclusa.line("plugin dev --once").code, Some(1));
}

#[tokio::test]
async fn exported_messages_are_cases_that_pass_unless_the_plugin_crashes() {
    let plant = with_probes(&["1.0.0"]).await;
    let eclusa = &plant.eclusa;
    plant.collection("names").insert_one(doc! { "_id": 1, "name": "Pump" }).await.unwrap();
    let keys = json!({
        "keyed": true,
        "looks_up": "names",
        "host": { "lookup": ["names"], "schema": { "required": ["inner"] } },
        "transformer": { "jq": ".inner // empty" },
    });
    plant.delivery(keys).await;
    let inner =
        [json!({ "k": 1, "at": i64::MAX }), json!({ "k": "poison" }), json!(5), json!(null)];
    plant.send(inner.map(|inner| json!({ "inner": inner }))).await;
    eclusa.write("probe.wasm", probe("1.0.0"));

    let exported = eclusa.line("message export --job app/d");
    assert!(exported.err.contains("crashes on 1") && exported.err.contains("1 of the messages do"));
    let cases = exported.json();
    let [rejected, crashing, good] = Vec::from_iter(cases.as_object().unwrap().values())[..] else {
        panic!("not three cases: {cases}")
    };
    assert_eq!(
        good["expect"]["output"][0]["update"]["$set"],
        json!({ "at": i64::MAX, "name": "Pump" })
    );
    assert_eq!(rejected["expect"]["rejected"].as_array().unwrap().len(), 1);
    assert_eq!(crashing["input"], json!([{ "k": "poison" }]));
    eclusa.write("cases.json", &exported.out);
    let checks = eclusa.line("plugin test probe.wasm cases.json --json").json();
    let last = checks.as_array().unwrap().iter().rev().take(3);
    assert_eq!(Vec::from_iter(last.map(|check| check["ok"] == true)), [true, false, true]);

    let of_jq = eclusa.line("message export --plugin jq --text poison").json();
    let of_jq = of_jq.as_object().unwrap().values().next().unwrap();
    assert_eq!(of_jq["expect"]["output"], json!([{ "k": "poison" }]));
    fails(eclusa.line("message export --text absent"), 2, "not_found");
    let service = eclusa.serve(&[]);
    let route = "/v1/applications/app/plugins/probe/cases";
    assert_eq!(service.client().get(route).expect(200)["cases"], cases);
    service.client().get(&route.replace("/app/", "/other/")).expect(404);
    plant.client(&service, "one-job", "--role operate --scope app/d").get(route).expect(403);
    drop(service);
    eclusa.line("rename app/d e").ok();
    assert!(eclusa.line("message export --state dead").ok().contains("\"app/e "));
    eclusa.line("delete delivery app/e").ok();
    fails(eclusa.line("message export"), 2, "none reaches");
}

#[tokio::test]
async fn an_export_asks_which_of_two_plugins_and_leaves_out_what_a_collector_gave() {
    let plant = with_probes(&["1.0.0"]).await;
    plant.runtime.add_plugin(guest("products")).await.unwrap();
    plant.collection("products").insert_one(doc! { "sku": "A", "name": "Valve" }).await.unwrap();
    plant.delivery(json!({ "transformer": "products", "host": { "lookup": ["products"] } })).await;
    plant.send([json!({ "sku": "A" })]).await;
    plant.insert(readings(0..1)).await;
    plant.collector(json!({})).await;
    plant.runtime.collect("app/c").fetch().await.unwrap();
    fails(plant.eclusa.line("message export"), 2, "probe, products");
    let exported = plant.eclusa.line("message export --plugin products");
    assert!(exported.ok().contains("Valve") && exported.err.contains("1 of the messages do"));
    plant.eclusa.write("cases.json", &exported.out);
    plant.eclusa.write("products.wasm", guest("products"));
    plant.eclusa.line("plugin test products.wasm cases.json").ok();
}

#[tokio::test]
async fn compiling_shows_on_a_terminal_and_the_cache_keeps_one_file_that_is_not_added() {
    let eclusa = eclusa_tests::Eclusa::default();
    // `script` gives the command a terminal.
    let on_terminal = |line: &str| {
        let line = format!("'{}' {line}", profile_folder().join("eclusa").display());
        let mut script = Command::new("script");
        script.args(["--quiet", "--return", "--command", &line, "/dev/null"]).env_clear();
        script.current_dir(eclusa.path("")).env("ECLUSA_DATA", "data").env("TERM", "xterm");
        Printed::of(&mut script, b"").ok().contains("compiling a plugin")
    };
    eclusa.write("a.wasm", guest("eclusa-stopwatch"));
    eclusa.write("b.wasm", [&guest("eclusa-stopwatch")[..], b"\0\x02\x01x"].concat());
    let lines = ["plugin inspect a.wasm", "plugin inspect b.wasm", "plugin add b.wasm"];
    assert_eq!(lines.map(on_terminal), [true, true, false]);
    assert_eq!(fs::read_dir(eclusa.path("data/cache")).unwrap().count(), 1);
}
