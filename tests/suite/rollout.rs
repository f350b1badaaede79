//! One plugin is tried, swapped and rolled back in every application that uses it.

use bson::doc;
use eclusa::{Item, Payloads, RolledOut};
use eclusa_tests::probe;
use serde_json::{Value, json};

use crate::fixture::{Plant, eventually, expect, merged, on_both_stores, readings, saw};

on_both_stores!(
    every_application_is_swapped_and_rolled_back,
    one_refusal_changes_nothing,
    it_stops_at_the_first_that_probation_rolls_back_and_can_be_run_again,
);

const APPLICATIONS: [&str; 3] = ["a", "b", "c"];

/// Puts each of the applications on the probe's first version. `app` does not use the probe.
async fn set_up(plant: &Plant) {
    for version in ["1.0.0", "1.1.0", "1.2.0", "2.0.0"] {
        plant.runtime.add_plugin(probe(version)).await.unwrap();
    }
    for name in APPLICATIONS {
        application(plant, name).await;
    }
}

async fn application(plant: &Plant, name: &str) {
    let keys = json!({
        "connection": "db",
        "plugin": "probe",
        "versions": { "probe": "1.0.0" },
        "deliveries": { "d": { "collection": name } },
    });
    plant.runtime.edit(Item::Application(name.into())).put(keys).await.unwrap();
}

/// Saves an application's delivery with these further keys.
async fn delivery(plant: &Plant, application: &str, keys: Value) {
    let item = Item::Delivery(format!("{application}/d"));
    plant.runtime.edit(item).put(merged(json!({ "collection": application }), keys)).await.unwrap();
}

async fn post(plant: &Plant, application: &str, payload: Value) {
    let job = format!("{application}/d");
    plant.runtime.send(&job, Payloads::Json(&payload.to_string()), None).await.unwrap();
}

async fn versions(plant: &Plant) -> Vec<String> {
    let statuses = plant.runtime.statuses().await.unwrap();
    statuses.into_iter().filter_map(|mut status| status.plugins.remove("probe")).collect()
}

/// The applications that a rollout has changed. It must have left none.
#[track_caller]
fn finished(rolled_out: RolledOut) -> Vec<String> {
    assert!(rolled_out.stopped.is_none() && rolled_out.left.is_empty(), "{rolled_out:?}");
    rolled_out.swaps.into_keys().collect()
}

async fn every_application_is_swapped_and_rolled_back(plant: Plant) {
    set_up(&plant).await;
    let rollout = || plant.runtime.rollout("probe@1.1.0");
    assert_eq!(finished(rollout().dry_run(true).swap().await.unwrap()), APPLICATIONS);
    assert_eq!(versions(&plant).await, ["1.0.0"; 3]);

    plant.runtime.candidate("b", "probe@1.1.0").swap().await.unwrap();
    assert_eq!(finished(rollout().swap().await.unwrap()), ["a", "c"]);
    assert!(finished(rollout().swap().await.unwrap()).is_empty());
    for name in APPLICATIONS {
        post(&plant, name, json!(1)).await;
        plant.runtime.flush(&format!("{name}/d")).await.unwrap();
        assert_eq!(plant.count(name, doc! { "by": "1.1.0" }).await, 1);
        let history = plant.runtime.history(name).await.unwrap();
        assert_eq!((history.len(), history[0].plugins["probe"].as_str()), (2, "1.1.0"));
    }

    assert_eq!(finished(rollout().dry_run(true).roll_back().await.unwrap()), APPLICATIONS);
    assert_eq!(versions(&plant).await, ["1.1.0"; 3]);
    let undone = plant.runtime.rollout("probe").roll_back().await.unwrap();
    assert_eq!(finished(undone), APPLICATIONS);
    assert_eq!(versions(&plant).await, ["1.0.0"; 3]);
}

async fn one_refusal_changes_nothing(plant: Plant) {
    set_up(&plant).await;
    delivery(&plant, "c", json!({ "refused_by": "1.1.0" })).await;
    let refusal = plant.runtime.rollout("probe@1.1.0").swap().await.unwrap_err();
    expect(&refusal, "plugin_incompatible", &["dislikes"]);
    assert_eq!(versions(&plant).await, ["1.0.0"; 3]);
    assert_eq!(plant.runtime.history("a").await.unwrap().len(), 1);
}

async fn it_stops_at_the_first_that_probation_rolls_back_and_can_be_run_again(plant: Plant) {
    set_up(&plant).await;
    // With so many, the rollout waits five times before the last, so a busy machine is not too late.
    let further = Vec::from_iter((10..24).map(|n| format!("d{n}")));
    for name in &further {
        application(&plant, name).await;
    }
    delivery(&plant, "a", json!({ "traps_in": "1.1.0" })).await;
    let _serving = plant.serve();
    let send = async |count| {
        post(&plant, "a", json!(count)).await;
        let written = async || plant.count("a", doc! { "by": "1.0.0" }).await;
        eventually("it is written", async || saw(written().await) == count).await;
    };
    send(1).await;

    let traffic = async {
        let swaps = async || plant.runtime.status("a").await.unwrap().swaps.len();
        eventually("it swaps", async || saw(swaps().await) > 0).await;
        send(2).await;
    };
    let (stopped, ()) = tokio::join!(plant.runtime.rollout("probe@1.1.0").swap(), traffic);
    let RolledOut { swaps, left, stopped, .. } = stopped.unwrap();
    expect(&stopped.unwrap(), "rollout_stopped", &["probe@1.1.0", "is broken"]);
    let all = [APPLICATIONS.map(String::from).into(), further].concat();
    assert!(!left.is_empty() && swaps.keys().chain(&left).eq(&all), "{swaps:?}, {left:?}");
    let mut expected = vec!["1.0.0"; all.len()];
    expected[1..swaps.len()].fill("1.1.0");
    assert_eq!(versions(&plant).await, expected);

    delivery(&plant, "a", json!({})).await;
    let again = plant.runtime.rollout("probe@1.1.0").probation(false).swap().await.unwrap();
    assert_eq!(finished(again), [vec!["a".into()], left].concat());
    assert_eq!(versions(&plant).await, vec!["1.1.0"; all.len()]);
}

#[tokio::test]
async fn a_comparison_has_a_trial_for_each_application_and_if_same_needs_them_all() {
    let plant = Plant::new().await;
    set_up(&plant).await;
    for (name, value) in APPLICATIONS.into_iter().zip([1, 2, 7]) {
        delivery(&plant, name, json!({ "keyed": true, "skews_in": "1.1.0" })).await;
        post(&plant, name, json!({ "k": 1, "v": value })).await;
        post(&plant, name, json!({ "k": 2, "v": 1 })).await;
    }
    let counts = async |last: Option<u64>| {
        let trials = plant.runtime.rollout("probe@1.1.0").last(last).compare().await.unwrap();
        assert!(trials.iter().map(|trial| &trial.application).eq(APPLICATIONS));
        Vec::from_iter(trials.iter().map(|trial| (trial.compared, trial.different)))
    };
    assert_eq!(counts(None).await, [(2, 0), (2, 0), (2, 1)]);
    assert_eq!(counts(Some(1)).await, [(1, 0); 3]);

    let if_same = |label| plant.runtime.rollout(label).if_same(true).swap();
    expect(&if_same("probe@1.1.0").await.unwrap_err(), "plugin_differs", &[]);
    assert_eq!(versions(&plant).await, ["1.0.0"; 3]);
    assert_eq!(finished(if_same("probe@1.2.0").await.unwrap()), APPLICATIONS);
}

#[tokio::test]
async fn a_rollback_that_names_a_version_leaves_the_applications_on_another() {
    let plant = Plant::new().await;
    set_up(&plant).await;
    plant.runtime.rollout("probe@1.1.0").swap().await.unwrap();
    plant.runtime.candidate("b", "probe@1.2.0").swap().await.unwrap();
    let roll_back = || plant.runtime.rollout("probe@1.1.0").roll_back();
    assert_eq!(finished(roll_back().await.unwrap()), ["a", "c"]);
    assert!(finished(roll_back().await.unwrap()).is_empty());
    assert_eq!(versions(&plant).await, ["1.0.0", "1.2.0", "1.0.0"]);
}

#[tokio::test]
async fn one_checkpoint_in_a_new_format_holds_every_rollback_until_it_may_be_rewound() {
    let plant = Plant::new().await;
    set_up(&plant).await;
    let collector = Item::Collector("c/numbers".into());
    plant.runtime.edit(collector).put(json!({ "collection": "in" })).await.unwrap();
    let collect = async |numbers| {
        plant.insert(readings(numbers)).await;
        plant.runtime.collect("c/numbers").write_to(&mut Vec::new()).await.unwrap();
    };
    collect(0..1).await;
    let rollout = || plant.runtime.rollout("probe@2.0.0");
    rollout().swap().await.unwrap();
    collect(1..2).await;

    expect(&rollout().roll_back().await.unwrap_err(), "plugin_incompatible", &["--rewind"]);
    assert_eq!(versions(&plant).await, ["2.0.0"; 3]);
    assert_eq!(finished(rollout().rewind(true).roll_back().await.unwrap()), APPLICATIONS);
    assert_eq!(versions(&plant).await, ["1.0.0"; 3]);
}
