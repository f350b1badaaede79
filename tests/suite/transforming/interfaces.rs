//! Steps and their state, as the command and the HTTP API show them.

use eclusa_tests::{Eclusa, probe};
use serde_json::{Value, json};

use super::collectors::thinning;
use super::{MESSAGES, deadband, every_third, jq, lines, ramp};
use crate::fixture::{Plant, SINCE, readings};

const ENVELOPES: &str = "[1, 2.50]\n\n[]\n";

fn steps() -> Value {
    json!([jq(r#"{tag: "a", v: .[]}"#), every_third()])
}

#[tokio::test]
async fn a_dry_run_shows_what_each_step_gave() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "transformer": steps() })).await;
    let dry_run = |flags: &[&str], input: &str| {
        plant.eclusa.feed(&[&["deliver", "app/d", "--dry-run"], flags].concat(), input)
    };
    let expected = r#"line 1, step 1 (jq): {"tag":"a","v":1}
line 1, step 1 (jq): {"tag":"a","v":2.50}
line 1, step 2 (deadband): {"tag":"a","v":1}
{"insert":{"tag":"a","v":1}}
line 3, step 1 (jq): nothing
line 3, step 2 (deadband): nothing
2 messages, 1 held back, 0 failed; nothing was written
"#;
    assert_eq!(dry_run(&[], ENVELOPES).ok(), expected);

    let printed = dry_run(&["--json"], ENVELOPES).json();
    let passed = json!({ "tag": "a", "v": 1 });
    assert_eq!(
        (&printed["writes"], &printed["held_back"]),
        (&json!([{ "insert": passed }]), &json!(1))
    );
    let step = json!({ "line": 1, "step": 2, "plugin": "deadband", "payloads": [passed] });
    assert_eq!((printed["steps"].as_array().unwrap().len(), &printed["steps"][1]), (4, &step));

    // These steps pass the size that is kept in memory, and there is no write before them.
    let printed = dry_run(&["--json", "--array"], &json!(vec![[0; 0]; 12_000]).to_string()).json();
    assert_eq!((printed.get("writes"), &printed["steps"][23_999]["item"]), (None, &json!(12_000)));
}

#[tokio::test]
async fn a_preview_shows_what_each_step_gave() {
    let plant = Plant::new().await;
    let service = plant.eclusa.serve(&[]);
    let receiver = eclusa_tests::Receiver::start();
    let webhook = json!({ "url": receiver.url, "secret": eclusa_tests::Receiver::SECRET });
    let reading = |v| json!({ "tag": "a", "v": v });
    for (job, mut definition) in
        [("deliveries/d", json!({ "collection": "out" })), ("webhooks/w", webhook)]
    {
        definition["transformer"] = steps();
        let body = json!({ "definition": definition, "payload": "[1, 2]" });
        let preview = service.client().post(&format!("/v1/applications/app/{job}/preview"), body);
        let expected = json!([
            { "plugin": "jq", "payloads": [reading(1), reading(2)] },
            { "plugin": "deadband", "payloads": [reading(1)] },
        ]);
        assert_eq!(preview.expect(200)["steps"], expected);
    }
    assert_eq!(plant.runtime.plugins().await.unwrap().len(), 1);
}

#[tokio::test]
async fn totals_and_receipts_say_what_was_held_back() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "transformer": every_third() })).await;
    let _receiver = plant.webhook(json!({ "transformer": every_third() })).await;
    let deliver = |job| plant.eclusa.feed(&["deliver", job], lines(ramp(0..5))).ok().to_owned();
    assert!(deliver("app/d").ends_with("0 upserted, 3 held back, 0 rejected\n"));
    assert_eq!(deliver("app/w"), "5 messages, 0 failed: 2 sent, 3 held back, 0 rejected\n");

    let service = plant.eclusa.serve(&[]);
    let posted =
        service.client().post(&format!("{MESSAGES}?wait=true"), ramp(5..6).next().unwrap());
    let receipt = posted.expect(200);
    assert_eq!((&receipt["inserted"], &receipt["held_back"]), (&json!(0), &json!(1)));
    let shown = plant.eclusa.line(&format!("message show {}", receipt["id"].as_str().unwrap()));
    assert!(shown.ok().contains("0 skipped, 1 held back"), "{shown:?}");
}

#[tokio::test]
async fn the_command_shows_and_clears_the_state() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "transformer": deadband(json!({})) })).await;
    assert_eq!(plant.eclusa.line("state show app/d").ok(), "no state\n");
    let readings = |count| (0..count).map(|n| json!({ "tag": format!("T{n:04}"), "v": 7.5 }));
    plant.send(readings(2)).await;
    let shown = plant.eclusa.line("state show app/d");
    let rows = Vec::from_iter(shown.ok().lines());
    assert!(["deadband", "T0001", "7.5"].iter().all(|part| rows[2].contains(part)), "{rows:?}");
    assert!(rows.len() == 4 && rows[3].starts_with("2 keys, "), "{rows:?}");
    assert_eq!(plant.eclusa.line("state clear app/d").ok(), "2 keys cleared\n");
    assert!(plant.eclusa.line("audit").ok().contains("state.clear"));
    assert!(plant.eclusa.line("state show app/none").err.contains("not_found"));

    // A deadband with this many keys has one more entry, which holds their number.
    plant.send(readings(1200)).await;
    assert_eq!(plant.count("out", bson::doc! {}).await, 1202);
    let state = plant.eclusa.line("state show app/d --json").json();
    assert_eq!((&state["keys"], state["entries"].as_array().unwrap().len()), (&json!(1201), 1000));
    assert!(plant.eclusa.line("state show app/d").ok().ends_with("the first 1000 are shown\n"));
    assert_eq!(plant.eclusa.line("state clear app/d --json").json(), json!({ "count": 1201 }));
}

#[tokio::test]
async fn a_running_service_forgets_the_state_of_each_kind_of_job_once_it_is_cleared() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "transformer": every_third() })).await;
    let _receiver = plant.webhook(json!({ "transformer": every_third() })).await;
    plant.collector(json!({ "filter": SINCE, "host": { "transformer": thinning() } })).await;
    let service = plant.eclusa.serve(&[]);
    let client = service.client();
    for job in ["collectors/c", "deliveries/d", "webhooks/w"] {
        let route = |rest| format!("/v1/applications/app/{job}/{rest}");
        let passes = async |n: i32| {
            if job == "collectors/c" {
                plant.insert(readings(n..n + 1)).await;
                return client.post(&route("runs"), json!({})).expect(200)["messages"] != json!([]);
            }
            let posted = client.post(&route("messages?wait=true"), json!({ "tag": "a", "v": n }));
            posted.expect(200).get("held_back").is_none()
        };
        assert_eq!([passes(0).await, passes(1).await], [true, false], "{job}");
        let state = client.get(&route("state")).expect(200);
        assert_eq!((&state["keys"], &state["entries"][0]["step"]), (&json!(1), &json!("deadband")));
        client.send("DELETE", &route("state?dry_run=true"), "").expect(400);
        assert_eq!(client.send("DELETE", &route("state"), "").expect(200), json!({ "count": 1 }));
        assert!(passes(2).await, "{job}");
    }
}

#[test]
fn plugin_test_runs_the_messages_of_a_case_in_order_on_a_state_that_starts_empty() {
    let eclusa = Eclusa::default();
    eclusa.write("probe.wasm", probe("1.0.0-stateful"));
    let test = |settings: Value| {
        let output = [1, 1, 2].map(|n| json!({ "n": n }));
        let case = json!({
            "role": "transformer", "settings": settings,
            "input": ["a", "b", "a"], "expect": { "output": output },
        });
        eclusa.write("cases.json", json!({ "first": case, "second": case }).to_string());
        eclusa.line("plugin test probe.wasm cases.json --json").json()
    };
    let failed = |checks: Value| {
        let failed = checks.as_array().unwrap().iter().filter(|check| check["ok"] == false);
        let names = failed.map(|check| check["name"].as_str().unwrap().to_owned());
        Vec::from_iter(names)
    };
    assert_eq!(failed(test(json!({}))), [""; 0]);
    assert_eq!(
        failed(test(json!({ "forgets_in": "1.0.0-stateful" }))),
        ["transformer: a message gives the same when it is sent again alone"]
    );
}
