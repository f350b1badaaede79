//! Trying a version beside the one in use.

use bson::doc;
use serde_json::{Value, json};

use crate::fixture::{codes, expect, in_use, queue, readings, with_probes};

fn counts(trial: &Value) -> [u64; 3] {
    ["compared", "different", "failed"].map(|name| trial[name].as_u64().unwrap())
}

#[tokio::test]
async fn a_trial_names_each_field_that_differs_and_changes_nothing() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    plant.insert(readings(0..2)).await;
    plant.collector(json!({ "skews_in": "1.1.0" })).await;
    plant.delivery(json!({ "keyed": true, "skews_in": "1.1.0" })).await;
    let ids = plant.send((1..=20).map(|n| json!({ "k": n, "v": n }))).await;
    let stored = plant.stored("out").await;

    let printed = plant.eclusa.line("plugin try app probe@1.1.0 --json");
    let trial = printed.json();
    assert_eq!((printed.code, counts(&trial)), (Some(1), [22, 4, 0]));
    assert_eq!(
        trial["examples"][0]["fields"],
        json!([{ "path": "", "current": "number 0", "candidate": "number 1" }])
    );
    assert_eq!(
        (&trial["examples"][2]["id"], &trial["examples"][2]["fields"]),
        (&json!(ids[13]), &json!([{ "path": "update.$set.v", "current": 14, "candidate": 15 }]))
    );
    for (side, version) in [("current", "1.0.0"), ("candidate", "1.1.0")] {
        let cost = &trial[side];
        assert!(
            cost["version"] == version
                && cost["ms"].as_f64() > Some(0.0)
                && cost["memory"].as_u64() > Some(65_536)
        );
    }
    let printed = plant.eclusa.line("plugin try app probe@1.1.0 --last 7");
    assert!(
        printed.out.contains("update.$set.v: 14 becomes 15")
            && printed.out.ends_with("9 compared: 3 different, 0 failed\n"),
        "{printed:?}"
    );
    assert_eq!(
        counts(&plant.eclusa.line("plugin try app probe@1.1.0 --since 2999-01-01 --json").json()),
        [2, 2, 0]
    );

    assert_eq!(
        (plant.stored("out").await, plant.count_in(eclusa::MessageState::Pending).await),
        (stored, 0)
    );
    assert_eq!(plant.collect().await, ["number 0", "number 1"]);
}

#[tokio::test]
async fn a_candidate_that_crashes_or_rejects_has_failed_unless_the_version_in_use_does_too() {
    let plant = with_probes(&["1.0.0", "1.1.0", "1.2.0", "1.3.0"]).await;
    plant.delivery(json!({ "keyed": true, "traps_in": "1.1.0", "rejects_in": "1.2.0", "refused_by": "1.3.0" })).await;
    plant.send(["fine", "other", "poison"].map(|v| json!({ "k": 1, "v": v }))).await;
    let compare = |label| plant.runtime.candidate("app", label).compare();
    let crashing = compare("probe@1.1.0").await.unwrap();
    let fussy = compare("probe@1.2.0").await.unwrap();
    assert_eq!([counts(&json!(crashing)), counts(&json!(fussy))], [[3, 2, 2], [3, 1, 1]]);
    expect(crashing.examples[0].problem.as_ref().unwrap(), "plugin_trapped", &["is broken"]);
    expect(&compare("probe@1.3.0").await.unwrap_err(), "plugin_incompatible", &["dislikes"]);
    assert_eq!(in_use(&plant).await, "1.0.0");
}

#[tokio::test]
async fn if_same_swaps_only_when_something_was_compared_and_nothing_differs() {
    let plant = with_probes(&["1.0.0", "1.1.0", "1.2.0"]).await;
    plant.delivery(json!({ "keyed": true, "skews_in": "1.1.0" })).await;
    let untried = plant.eclusa.line("plugin use app probe@1.2.0 --if-same");
    assert!(untried.code == Some(1) && untried.err.contains("no message to try"), "{untried:?}");
    assert_eq!(plant.eclusa.line("plugin use app probe@1.2.0 --last 5").code, Some(2));
    plant.send([json!({ "k": 1, "v": 7 })]).await;

    let service = plant.eclusa.serve(&[]);
    let client = service.client();
    let route = "/v1/applications/app/plugin";
    let trial =
        client.post(&format!("{route}/try"), json!({ "plugin": "probe@1.1.0", "since": "1h" }));
    assert_eq!(counts(&trial.expect(200)), [1, 1, 0]);
    client
        .post(&format!("{route}/try"), json!({ "plugin": "probe@1.1.0", "since": "soon" }))
        .expect(400);
    let refusal =
        client.put(route, json!({ "plugin": "probe@1.1.0", "if_same": true })).expect(409);
    assert_eq!(
        (refusal["code"].as_str(), in_use(&plant).await.as_str()),
        (Some("plugin_differs"), "1.0.0")
    );
    client.put(route, json!({ "plugin": "probe@1.2.0", "if_same": true })).expect(200);
    assert_eq!(in_use(&plant).await, "1.2.0");
}

#[tokio::test]
async fn a_trial_of_a_queue_marks_nothing_and_tells_of_a_job_with_nothing_to_compare() {
    let plant = crate::fixture::Plant::new().await;
    plant.insert(readings(0..3)).await;
    plant.collector(queue(json!({ "filter": crate::fixture::UNDONE }))).await;
    plant.delivery(json!({})).await;
    let trial = plant.runtime.candidate("app", "mongodb").compare().await.unwrap();
    assert_eq!(
        (trial.compared, trial.is_same(), codes(&trial.warnings)),
        (3, true, vec!["trial_partial".into()])
    );
    assert_eq!(plant.count("in", doc! { "done": true }).await, 0);
}

#[tokio::test]
async fn a_preview_takes_a_version() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    let keys = json!({ "plugin": "probe@1.1.0", "collection": "out", "refused_by": "1.0.0" });
    let preview = plant.runtime.preview_delivery("app/d", keys, "5").await.unwrap();
    assert_eq!(json!(preview.output), json!([{ "insert": { "payload": "5", "by": "1.1.0" } }]));
    let transformer = json!({ "plugin": "probe@1.1.0", "settings": { "stamps_in": "1.1.0" } });
    let keys = json!({ "plugin": "mongodb", "collection": "out", "transformer": transformer });
    let preview = plant.runtime.preview_delivery("app/d", keys, "[5]").await.unwrap();
    assert_eq!(json!(preview.output), json!([{ "insert": { "was": 5 } }]));
    assert_eq!(in_use(&plant).await, "1.0.0");
}
