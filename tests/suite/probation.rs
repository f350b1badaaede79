//! A new version is rolled back when the former one does better on the same input, and only then.

use std::process::Command;
use std::time::Duration;

use bson::doc;
use eclusa::MessageState::{Dead, Delivered, Pending};
use eclusa::{Item, SwapCause};
use eclusa_tests::{Printed, probe};
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::fixture::{Plant, codes, expect, in_use, on_both_stores, readings, saw, with_probes};

on_both_stores!(
    a_version_that_rejects_everything_is_rolled_back_and_the_former_delivers_in_order,
    a_second_chance_never_writes_over_newer_data,
    a_version_in_flight_cannot_commit_a_new_format_after_a_rollback,
    a_rollback_and_a_commit_of_a_new_format_never_both_succeed,
);

async fn a_version_that_rejects_everything_is_rolled_back_and_the_former_delivers_in_order(
    plant: Plant,
) {
    let plant = plant.with_probes(&["1.0.0", "1.1.0"]).await;
    plant.delivery(json!({ "keyed": true, "rejects_in": "1.1.0" })).await;
    plant.swap("1.1.0").await;
    let mut ids = Vec::new();
    for v in 0..9 {
        ids.extend(plant.send([json!({ "k": v % 3, "v": v })]).await);
    }
    assert_eq!((in_use(&plant).await.as_str(), plant.count_in(Dead).await), ("1.1.0", 9));

    plant.send([json!({ "k": 0, "v": 9 })]).await;
    assert_eq!((in_use(&plant).await.as_str(), plant.count_in(Delivered).await), ("1.0.0", 10));
    let newest = [(0, 9), (1, 7), (2, 8)].map(|(k, v)| doc! { "_id": k, "v": v });
    assert_eq!(plant.stored("out").await, newest);
    let swap = plant.runtime.status("app").await.unwrap().swaps.remove(0);
    expect(&swap.problem.unwrap(), "plugin_refuses", &["10 of 10", "fussy", "--no-probation"]);
    assert_eq!(
        plant.runtime.message(ids[0]).await.unwrap().plugins,
        ["probe@1.1.0", "probe@1.0.0"]
    );
}

async fn a_second_chance_never_writes_over_newer_data(plant: Plant) {
    let plant = plant.with_probes(&["1.0.0", "1.1.0"]).await;
    plant.delivery(json!({ "keyed": true, "rejects_in": "1.1.0" })).await;
    plant.swap("1.1.0").await;
    let untraced = plant.send([json!({ "k": "direct", "v": "old" })]).await;
    plant.deliver(r#"{"k": "direct", "v": "fine"}"#).await;
    let old = [json!({ "k": "whole", "v": "old" }), json!({ "k": "part", "v": "old", "w": "old" })];
    let old = plant.send(old).await;
    plant.send(["whole", "part"].map(|k| json!({ "k": k, "v": "fine" }))).await;
    plant.send((0..20).map(|k| json!({ "k": k, "v": k }))).await;

    assert_eq!(in_use(&plant).await, "1.0.0");
    assert_eq!(plant.count("out", doc! { "v": "fine" }).await, 3);
    assert_eq!(plant.count("out", doc! { "_id": "part", "w": "old" }).await, 1);
    assert_eq!(plant.count("out", doc! {}).await, 23);
    let superseded = plant.runtime.message(old[0]).await.unwrap();
    assert_eq!((superseded.state, superseded.receipt.unwrap().skipped), (Delivered, 1));
    assert_eq!(plant.runtime.message(untraced[0]).await.unwrap().state, Dead);
}

#[tokio::test]
async fn every_delivery_of_the_plugin_gets_its_second_chance() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    let transformer = json!({ "plugin": "probe", "settings": { "rejects_in": "1.1.0" } });
    let other = json!({ "collection": "other", "plugin": "mongodb", "transformer": transformer });
    plant.runtime.edit(Item::Delivery("app/e".into())).put(other).await.unwrap();
    plant.delivery(json!({ "plugin": "mongodb", "transformer": transformer })).await;
    plant.swap("1.1.0").await;
    plant.runtime.send("app/e", eclusa::Payloads::Json("[{}, {}]"), None).await.unwrap();
    plant.runtime.flush("app/e").await.unwrap();
    plant.eclusa.feed(&["deliver", "app/d"], "[{}]\n".repeat(30)).ok();
    assert_eq!(plant.count("out", doc! {}).await, 30);
    let _serving = plant.serve();
    crate::fixture::eventually("they came", async || saw(plant.count("other", doc! {}).await) == 2)
        .await;
}

#[tokio::test]
async fn a_version_may_refuse_a_minority_or_what_the_former_does_or_anything_off_probation() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    plant.delivery(json!({ "rejects_in": "1.1.0" })).await;
    plant.swap("1.1.0").await;
    plant.send((0..200).map(|n| json!(if n % 2 == 0 { "fine" } else { "odd" }))).await;
    assert_eq!((in_use(&plant).await.as_str(), plant.count_in(Dead).await), ("1.1.0", 100));

    plant.application(json!({ "variables": { "rebinds": "the job" } })).await.unwrap();
    plant.send((0..1000).map(|n| json!(if n < 40 { "odd" } else { "fine" }))).await;
    assert_eq!((in_use(&plant).await.as_str(), plant.count_in(Dead).await), ("1.1.0", 140));

    plant.delivery(json!({ "transformer": "probe" })).await;
    plant.send((0..200).map(|n| json!(n))).await;
    assert_eq!((in_use(&plant).await.as_str(), plant.count_in(Dead).await), ("1.1.0", 340));

    plant.swap("1.0.0").await;
    plant.delivery(json!({ "traps_in": "1.1.0" })).await;
    plant.eclusa.line("plugin use app probe@1.1.0 --no-probation").ok();
    assert!(plant.eclusa.feed(&["deliver", "app/d"], "1").err.contains("plugin_trapped"));
    assert_eq!(in_use(&plant).await, "1.1.0");
}

#[tokio::test]
async fn a_collector_is_judged_on_ten_refusals_whatever_it_says_of_them() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    plant.insert(readings(0..1)).await;
    plant.collector(json!({ "rejects_in": "1.1.0" })).await;
    plant.swap("1.1.0").await;
    for _ in 0..10 {
        assert_eq!(in_use(&plant).await, "1.1.0");
        assert!(!plant.failure().await.details().contains_key("trapped"));
    }
    assert_eq!(plant.collect().await, ["number 0"]);
}

#[tokio::test]
async fn a_collector_that_sets_everything_aside_is_rolled_back_and_the_documents_come() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    plant.collector(json!({ "sets_aside_in": "1.1.0" })).await;
    plant.swap("1.1.0").await;
    for run in 0..3 {
        plant.insert(readings(run * 4..run * 4 + 4)).await;
        assert!(plant.collect().await.is_empty());
    }
    assert_eq!(plant.collect().await.len(), 12);
}

#[tokio::test]
async fn waiting_for_a_slow_reader_is_no_fault_and_sleeping_is() {
    let plant = with_probes(&["1.0.0", "1.1.0", "1.2.0"]).await;
    plant.insert(readings(0..50)).await;
    plant.collector(json!({ "sleeps_in": "1.2.0" })).await;
    plant.application(json!({ "limits": { "wall_time": "4s" } })).await.unwrap();
    plant.swap("1.1.0").await;
    let (out, mut reader) = tokio::io::duplex(1);
    let read = async {
        reader.read_u8().await.unwrap();
        tokio::time::sleep(Duration::from_secs(5)).await;
        reader.read_to_end(&mut Vec::new()).await.unwrap();
    };
    let (run, ()) = tokio::join!(plant.runtime.collect("app/c").write_to(out), read);
    expect(&run.unwrap_err(), "limit_exceeded", &["waiting", "not at fault"]);
    assert_eq!(in_use(&plant).await, "1.1.0");

    plant.swap("1.2.0").await;
    expect(&plant.failure().await, "limit_exceeded", &["limits.wall_time"]);
    assert_eq!(in_use(&plant).await, "1.1.0");
}

#[tokio::test]
async fn a_host_that_cannot_allocate_says_so_and_the_messages_wait() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    plant.insert(readings(0..1)).await;
    plant.delivery(json!({})).await;
    plant.collector(json!({})).await;
    plant.swap("1.1.0").await;
    plant.post([json!(1)]).await;
    let starved = |arguments: &[&str]| {
        let own = plant.eclusa.command(arguments);
        let mut shell = Command::new("sh");
        shell.args(["-c", "ulimit -v 3000000; exec \"$0\" \"$@\""]).arg(own.get_program());
        shell.args(arguments).envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell
    };
    let printed = Printed::of(&mut starved(&["collect", "app/c", "--json"]), b"");
    assert_eq!((printed.code, &printed.problems()[0]["code"]), (Some(1), &json!("host_starved")));

    let service = plant.eclusa.serve_with(starved(&["serve"]));
    let backlog = async || plant.runtime.status("app").await.unwrap().deliveries.remove(0).backlog;
    crate::fixture::eventually("it stalled", async || saw(backlog().await.problem).is_some()).await;
    expect(&backlog().await.problem.unwrap(), "host_starved", &["ulimit -v"]);
    drop(service);
    assert_eq!(plant.count_in(Pending).await, 1);
    plant.runtime.flush("app/d").await.unwrap();
    assert_eq!(plant.written().await, [doc! { "payload": "1", "by": "1.1.0" }]);
}

#[tokio::test]
async fn a_second_rollback_is_refused_and_a_caller_can_name_the_version_to_leave() {
    let plant = with_probes(&["1.0.0", "1.1.0", "1.2.0"]).await;
    plant.swap("1.1.0").await;
    let roll_back = || plant.runtime.roll_back("app", None, false);
    let (first, second) = tokio::join!(roll_back(), roll_back());
    assert!(first.is_ok() != second.is_ok());
    expect(&first.and(second).unwrap_err(), "not_found", &["no earlier version"]);
    assert_eq!(in_use(&plant).await, "1.0.0");

    plant.swap("1.1.0").await;
    plant.swap("1.2.0").await;
    let printed = plant.eclusa.line("plugin rollback app probe@1.1.0");
    assert!(printed.err.contains("no longer uses probe@1.1.0, but 1.2.0"), "{printed:?}");
    plant.eclusa.line("plugin rollback app probe@1.2.0").ok();
    assert_eq!(in_use(&plant).await, "1.1.0");
}

#[tokio::test]
async fn a_version_that_cannot_be_rolled_back_leaves_its_messages_to_the_former_one() {
    let plant = with_probes(&["1.0.0", "2.0.0"]).await;
    plant.insert(readings(0..1)).await;
    plant.collector(json!({})).await;
    plant.delivery(json!({ "traps_in": "2.0.0" })).await;
    let swapped = plant.eclusa.line("plugin use app probe@2.0.0");
    assert!(swapped.err.contains("rollback_at_risk") && swapped.err.contains("format 2"));
    plant.eclusa.line("collect app/c").ok();
    plant.application(json!({})).await.unwrap();
    for _ in 0..4 {
        plant.send((0..88).map(|n| json!(n))).await;
    }
    assert_eq!(
        (plant.count("out", doc! { "by": "1.0.0" }).await, plant.count_in(Dead).await),
        (352, 0)
    );

    let status = plant.runtime.status("app").await.unwrap();
    let causes = Vec::from_iter(status.swaps.iter().map(|swap| swap.cause));
    assert_eq!(causes, [SwapCause::RollbackRefused, SwapCause::Use]);
    expect(&status.warnings[0], "probation_failed", &["probe@2.0.0", "format 2"]);
    let history = plant.eclusa.line("plugin history app");
    assert!(
        ["could not be rolled back", "is broken", "format 2"]
            .iter()
            .all(|own| history.out.contains(own))
    );

    plant.runtime.add_plugin(probe("2.1.0")).await.unwrap();
    plant.swap("2.1.0").await;
    assert!(plant.runtime.status("app").await.unwrap().warnings.is_empty());
}

#[tokio::test]
async fn each_message_goes_to_the_version_that_takes_it_while_a_failed_one_stays() {
    let plant = with_probes(&["1.0.0", "2.0.0"]).await;
    plant.insert(readings(0..1)).await;
    plant.collector(json!({})).await;
    plant.delivery(json!({ "rejects_in": "2.0.0", "dislikes_fine_in": "1.0.0" })).await;
    let crashing = json!({ "collection": "other", "traps_in": "2.0.0" });
    plant.runtime.edit(Item::Delivery("app/e".into())).put(crashing).await.unwrap();
    plant.swap("2.0.0").await;
    plant.collect().await;
    plant.eclusa.feed(&["deliver", "app/e"], "0").ok();
    plant.application(json!({})).await.unwrap();
    plant.send(["fine", "odd", "odd", "fine"].map(|text| json!(text))).await;
    let written = plant.written().await;
    let by = Vec::from_iter(written.iter().map(|own| own.get_str("by").unwrap()));
    assert_eq!(by, ["2.0.0", "1.0.0", "1.0.0", "2.0.0"]);
}

#[tokio::test]
async fn saving_a_version_with_a_new_format_warns_too() {
    let plant = with_probes(&["1.0.0", "2.0.0"]).await;
    plant.collector(json!({})).await;
    let applied = plant.application(json!({ "versions": { "probe": "2.0.0" } })).await.unwrap();
    assert_eq!(codes(&applied.warnings), ["rollback_at_risk"]);
}

async fn a_version_in_flight_cannot_commit_a_new_format_after_a_rollback(plant: Plant) {
    let plant = plant.with_probes(&["1.0.0", "2.0.0"]).await;
    plant.insert(readings(0..2)).await;
    plant.collector(json!({})).await;
    plant.swap("2.0.0").await;
    let (out, mut reader) = tokio::io::duplex(1);
    let read = async {
        reader.read_u8().await.unwrap();
        plant.runtime.roll_back("app", None, false).await.unwrap();
        reader.read_to_end(&mut Vec::new()).await.unwrap();
    };
    let (run, ()) = tokio::join!(plant.runtime.collect("app/c").write_to(out), read);
    expect(&run.unwrap_err(), "job_busy", &["was swapped"]);
    assert_eq!(plant.collect().await, ["number 0", "number 1"]);
}

async fn a_rollback_and_a_commit_of_a_new_format_never_both_succeed(plant: Plant) {
    let plant = plant.with_probes(&["1.0.0", "2.0.0"]).await;
    plant.collector(json!({})).await;
    for round in 0..20 {
        plant.insert(readings(round * 2..round * 2 + 1)).await;
        plant.collect().await;
        plant.insert(readings(round * 2 + 1..round * 2 + 2)).await;
        plant.swap("2.0.0").await;
        let roll_back = async {
            tokio::time::sleep(Duration::from_millis(round as u64 * 2)).await;
            plant.runtime.roll_back("app", None, false).await
        };
        if tokio::join!(plant.run(json!({})), roll_back).1.is_err() {
            plant.runtime.roll_back("app", None, true).await.unwrap();
        }
    }
    assert!(plant.run(json!({})).await.is_ok());
}

#[tokio::test]
async fn a_new_job_gets_the_highest_version_that_was_not_rolled_back() {
    let plant = Plant::new().await;
    plant.runtime.add_plugin(probe("1.0.0")).await.unwrap();
    let job = || json!({ "plugin": "probe", "traps_in": "1.1.0" });
    assert_eq!(plant.try_delivery(job()).await.unwrap().plugins["app"], ["probe@1.0.0"]);
    plant.runtime.add_plugin(probe("1.1.0")).await.unwrap();
    plant.swap("1.1.0").await;
    plant.send([json!(1)]).await;

    let remove =
        async || plant.runtime.edit(Item::Delivery("app/d".into())).delete().await.unwrap();
    remove().await;
    assert_eq!(plant.try_delivery(job()).await.unwrap().plugins["app"], ["probe@1.0.0"]);
    remove().await;
    plant.runtime.remove_plugin("probe@1.0.0").await.unwrap();
    expect(&plant.try_delivery(job()).await.unwrap_err(), "config_invalid", &["rolled back every"]);

    let other = "[applications.other]\nconnection = 'db'\ndeliveries.d = { plugin = 'probe', collection = 'out' }";
    plant.eclusa.write("other.toml", other);
    assert!(plant.eclusa.line("apply other.toml").ok().contains("other: uses probe@1.1.0"));
}
