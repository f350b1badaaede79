//! Third parties' plugins: adding, swapping, rolling back and signing.

use std::time::Duration;

use bson::doc;
use eclusa::{Item, MessageFilter, MessageState, Payloads, SwapCause};
use eclusa_tests::probe;
use serde_json::json;

use crate::fixture::{
    Plant, eventually, expect, in_use, readings, replica_set, saw, verdicts, with_probes,
};
use crate::proxy::Proxy;

#[tokio::test]
async fn a_guest_with_other_logic_runs_unchanged() {
    let plant = with_probes(&["1.0.0"]).await;
    plant.insert(readings(0..2)).await;
    plant.delivery(json!({})).await;
    plant.collector(json!({ "deliver_to": "d" })).await;
    for _ in 0..2 {
        plant.eclusa.run(&["collect", "app/c"]).ok();
    }
    assert_eq!(
        plant.written().await,
        [0, 1].map(|n| doc! { "payload": format!("\"number {n}\""), "by": "1.0.0" })
    );
    let details = plant.eclusa.run(&["plugin", "inspect", "probe", "--json"]).json();
    assert_eq!(
        (&details["roles"], &details["applications"]),
        (&json!(["collector", "delivery", "transformer"]), &json!(["app"]))
    );
}

#[tokio::test]
async fn a_transformer_makes_none_or_many_payloads_of_one() {
    let plant = with_probes(&["1.0.0"]).await;
    plant
        .delivery(
            json!({ "plugin": "mongodb", "transformer": { "plugin": "probe", "settings": {} } }),
        )
        .await;
    let receipts =
        plant.deliver(r#"[{"n": 0}, 5, {"n": 1}] [] {"n": 9} ["poison"] [{"n": 2}]"#).await;
    assert_eq!(verdicts(&receipts), ["payload_not_object", "", "not_a_list", "plugin_trapped", ""]);
    assert_eq!((receipts[0].inserted, receipts[0].rejected[0].index), (2, 1));
    assert_eq!(plant.written().await, [0, 1, 2].map(|n| doc! { "n": n }));
    plant.application(json!({ "limits": { "memory": "16MiB" } })).await.unwrap();
    expect(
        &plant.rejection(&json!(vec![1; 70_000]).to_string()).await,
        "limit_exceeded",
        &["65536 payloads"],
    );
    let lacking = plant.try_delivery(json!({ "transformer": "mongodb" })).await.unwrap_err();
    expect(&lacking, "plugin_incompatible", &["is not a transformer", "d.transformer"]);
}

#[tokio::test]
async fn what_is_not_a_plugin_is_named() {
    let plant = with_probes(&["1.0.0"]).await;
    let component = |text: &str| wat::parse_str(format!("(component {text})")).unwrap();
    let http = r#"(import "wasi:http/outgoing-handler@0.2.0" (instance (export "handle" (func))))
        (instance (export "eclusa:connector/plugin@1.0.0"))"#;
    let mut changed = probe("1.0.0");
    let whole = probe("1.1.0");
    changed.extend(b"\0\x02\x01x");
    let cases = [
        (b"(component)".to_vec(), "plugin_invalid", "another kind"),
        (wat::parse_str("(module)").unwrap(), "plugin_invalid", "core module"),
        (whole[..whole.len() / 2].to_vec(), "plugin_invalid", "cannot be compiled"),
        (component(""), "plugin_invalid", "eclusa:connector/plugin"),
        (
            component(r#"(instance (export "eclusa:connector/plugin@2.0.0"))"#),
            "plugin_incompatible",
            "plugin@2.0.0",
        ),
        (component(http), "plugin_incompatible", "wasi:http"),
        (changed, "plugin_invalid", "probe@1.0.0 names a different file"),
    ];
    for (file, code, word) in cases {
        plant.eclusa.write("file.wasm", file);
        let printed = plant.eclusa.run(&["plugin", "add", "file.wasm"]);
        assert!(
            printed.code == Some(2) && printed.err.contains(code) && printed.err.contains(word),
            "{printed:?}"
        );
    }
    assert!(
        plant
            .eclusa
            .run(&["plugin", "add", "file.wasm", "--plugin-limit", "1KiB"])
            .err
            .contains("limit_exceeded")
    );
    assert_eq!(plant.runtime.plugins().await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_version_that_refuses_a_job_or_a_checkpoint_is_not_used() {
    let plant = with_probes(&["2.0.0", "1.1.0", "1.0.0"]).await;
    plant.insert(readings(0..2)).await;
    plant.collector(json!({ "refused_by": "1.1.0" })).await;
    assert_eq!(plant.collect().await.len(), 2);
    expect(
        &plant.runtime.candidate("app", "probe@1.1.0").swap().await.unwrap_err(),
        "plugin_incompatible",
        &["dislikes", "c.refused_by"],
    );
    expect(
        &plant.runtime.candidate("app", "probe@1.0.0").swap().await.unwrap_err(),
        "plugin_incompatible",
        &["format 2"],
    );
    assert_eq!((in_use(&plant).await.as_str(), plant.collect().await.len()), ("2.0.0", 0));
}

#[tokio::test]
async fn a_version_that_traps_is_rolled_back_and_its_messages_go_to_the_old_one() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    plant.insert(readings(0..1)).await;
    plant.delivery(json!({ "traps_in": "1.1.0" })).await;
    plant.runtime.candidate("app", "probe@1.1.0").swap().await.unwrap();
    let ids =
        plant.runtime.send("app/d", Payloads::JsonLines("\"poison\"\n1\n2"), None).await.unwrap();
    plant.runtime.flush("app/d").await.unwrap();
    let record = plant.runtime.message(ids[1]).await.unwrap();
    assert_eq!(
        (record.state, record.plugin.as_deref()),
        (MessageState::Delivered, Some("probe@1.0.0"))
    );
    let swap = plant.runtime.status("app").await.unwrap().swaps.remove(0);
    assert_eq!((swap.cause, swap.to.as_str()), (SwapCause::AutomaticRollback, "1.0.0"));
    expect(&swap.problem.unwrap(), "plugin_trapped", &["version 1.1.0 is broken"]);
    expect(
        &plant.runtime.roll_back("app", None, false).await.unwrap_err(),
        "not_found",
        &["no earlier version"],
    );

    plant.collector(json!({ "traps_in": "1.1.0" })).await;
    plant.runtime.candidate("app", "probe@1.1.0").swap().await.unwrap();
    expect(&plant.failure().await, "plugin_trapped", &[]);
    assert_eq!(plant.collect().await, ["number 0"]);
    assert!(
        plant
            .eclusa
            .run(&["plugin", "history", "app"])
            .ok()
            .contains("probe rolled back by itself from 1.1.0 to 1.0.0")
    );
}

#[tokio::test]
async fn a_message_that_traps_both_versions_rolls_nothing_back() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    plant.delivery(json!({})).await;
    plant.runtime.candidate("app", "probe@1.1.0").swap().await.unwrap();
    assert_eq!(verdicts(&plant.deliver("1\n\"poison\"\n2").await), ["", "plugin_trapped", ""]);
    assert_eq!(in_use(&plant).await, "1.1.0");
}

#[tokio::test]
async fn a_rollback_past_a_new_format_offers_the_old_checkpoint() {
    let plant = with_probes(&["1.0.0", "2.0.0"]).await;
    plant.collector(json!({})).await;
    plant.insert(readings(0..1)).await;
    plant.collect().await;
    plant.eclusa.run(&["plugin", "use", "app", "probe@2.0.0"]).ok();
    plant.insert(readings(1..2)).await;
    assert_eq!(plant.eclusa.run(&["collect", "app/c"]).ok(), "\"number 1\"\n");
    expect(
        &plant.runtime.roll_back("app", None, false).await.unwrap_err(),
        "plugin_incompatible",
        &["will repeat", "--rewind"],
    );
    plant.runtime.roll_back("app", None, true).await.unwrap();
    assert_eq!(plant.collect().await, ["number 1"]);
}

#[tokio::test]
async fn a_swap_stands_through_an_apply_and_guards_its_versions() {
    let plant = with_probes(&["1.0.0", "1.1.0", "2.0.0"]).await;
    let beside = json!({
        "connection": "db",
        "deliveries": { "d": { "plugin": "probe", "collection": "out" } },
    });
    plant.runtime.edit(Item::Application("beside".into())).put(beside).await.unwrap();
    plant.delivery(json!({})).await;
    let file = plant.runtime.export().await.unwrap();
    plant.runtime.candidate("app", "probe@1.1.0").swap().await.unwrap();
    plant.application(json!({ "keep_alive": "1h" })).await.unwrap();
    plant.runtime.apply(&file).await.unwrap();
    for job in ["app/d", "beside/d"] {
        plant.eclusa.feed(&["deliver", job], "1").ok();
    }
    assert_eq!(
        plant.written().await,
        ["1.1.0", "2.0.0"].map(|by| doc! { "payload": "1", "by": by })
    );

    expect(&plant.runtime.remove_plugin("probe@1.1.0").await.unwrap_err(), "in_use", &["in use"]);
    expect(
        &plant.runtime.remove_plugin("probe@1.0.0").await.unwrap_err(),
        "in_use",
        &["roll back"],
    );
    plant.application(json!({ "versions": { "probe": "2.0.0" } })).await.unwrap();
    assert_eq!(in_use(&plant).await, "2.0.0");
    let unused = plant.runtime.add_plugin(probe("0.9.0")).await.unwrap().summary.digest;
    plant.eclusa.run(&["plugin", "remove", "probe@0.9.0"]).ok();
    assert!(!plant.eclusa.path(&format!("data/plugins/{unused}.wasm")).exists());
}

#[tokio::test]
async fn an_upgrade_keeps_the_former_built_in_plugin_and_the_next_one_is_offered_too() {
    let plant = with_probes(&["1.0.0"]).await;
    plant.delivery(json!({ "plugin": "mongodb" })).await;
    // The store as an earlier build would leave it, with the probe's file as its built-in plugin.
    let store = rusqlite::Connection::open(plant.eclusa.path("data/eclusa.db")).unwrap();
    let [built_in, probe] = <[_; 2]>::try_from(plant.runtime.plugins().await.unwrap()).unwrap();
    let earlier = "UPDATE records SET key = replace(key, ?1, '0.0.1'),
        value = cast(replace(replace(cast(value AS TEXT), ?1, '0.0.1'), ?2, ?3) AS BLOB)";
    store.execute(earlier, [built_in.version, built_in.digest, probe.digest]).unwrap();
    plant.eclusa.feed(&["deliver", "app/d"], "{}").ok();
    assert!(plant.eclusa.run(&["status"]).ok().contains("mongodb upgraded from 0.0.1"));
    plant.eclusa.run(&["plugin", "rollback", "app"]).ok();
    plant.eclusa.feed(&["deliver", "app/d"], "{}").ok();
    assert_eq!(plant.written().await, [doc! {}, doc! { "payload": "{}", "by": "1.0.0" }]);
    assert!(plant.eclusa.run(&["status"]).ok().contains("[plugin_lags]"));
    assert!(plant.runtime.metrics().await.unwrap().contains("warnings{application=\"app\"} 1"));

    // And as the build after that one would, whose own plugin the application has rolled back.
    let other = plant.runtime.add_plugin(eclusa_tests::probe("1.1.0")).await.unwrap().summary;
    let [_, built_in, ..] = &plant.runtime.plugins().await.unwrap()[..] else { panic!() };
    store
        .execute(
            &earlier.replace("0.0.1", "0.0.2"),
            [&built_in.version, &built_in.digest, &other.digest],
        )
        .unwrap();
    let status = plant.eclusa.line("status app --json").json();
    assert_eq!(
        (&status["plugins"]["mongodb"], &status["warnings"]),
        (&json!(built_in.version), &json!([]))
    );
    assert_eq!(
        (&status["swaps"][0]["from"], &status["swaps"][0]["cause"]),
        (&json!("0.0.1"), &json!("upgrade"))
    );
}

#[tokio::test]
async fn with_a_trusted_key_only_what_it_signed_runs() {
    let plant = with_probes(&["1.0.0"]).await;
    let run = |line: &str| plant.eclusa.run(&line.split(' ').collect::<Vec<_>>());
    plant.delivery(json!({})).await;
    plant.eclusa.write("probe.wasm", probe("1.0.0"));
    let ours = run("plugin keygen ours.key").ok().trim().to_owned();
    run("plugin keygen other.key").ok();
    run(&format!("plugin trust {ours}")).ok();
    assert!(run("plugin add probe.wasm").err.contains("not signed"));
    assert!(plant.eclusa.feed(&["deliver", "app/d"], "1").err.contains("not signed"));
    run("plugin sign probe.wasm --key other.key").ok();
    assert!(run("plugin add probe.wasm").err.contains("No trusted key"));

    run("plugin sign probe.wasm --key ours.key").ok();
    let signed = std::fs::read(plant.eclusa.path("probe.wasm")).unwrap();
    plant
        .eclusa
        .write("forged.wasm", [probe("1.1.0"), signed[probe("1.0.0").len()..].to_vec()].concat());
    assert!(run("plugin add forged.wasm").err.contains("No trusted key"));
    run("plugin add probe.wasm").ok();
    plant.eclusa.feed(&["deliver", "app/d"], "1").ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_swaps_under_traffic_lose_repeat_and_fail_nothing() {
    let plant = with_probes(&["1.0.0", "1.1.0"]).await;
    let proxy = Proxy::before(&plant, json!({ "pool_size": 1 })).await;
    plant.insert(readings(0..10)).await;
    plant.delivery(json!({})).await;
    plant.collector(json!({ "every": "10ms", "deliver_to": "d" })).await;
    let _serving = plant.serve();
    let arrived = async |count| {
        eventually("the messages arrived", async || saw(plant.count("out", doc! {}).await) >= count)
            .await
    };
    arrived(10).await;
    let connections = proxy.connections();

    for round in 1..=200 {
        plant.insert(readings(round * 10..round * 10 + 10)).await;
        match round % 2 {
            1 => drop(plant.runtime.candidate("app", "probe@1.1.0").swap().await.unwrap()),
            _ => drop(plant.runtime.roll_back("app", None, false).await.unwrap()),
        }
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
    arrived(2010).await;
    let distinct =
        async |field| plant.collection("out").distinct(field, doc! {}).await.unwrap().len();
    assert_eq!(
        (plant.count("out", doc! {}).await, distinct("payload").await, distinct("by").await),
        (2010, 2010, 2)
    );
    let mut dead = MessageFilter::default();
    dead.state = Some(MessageState::Dead);
    assert!(plant.runtime.messages(dead).await.unwrap().is_empty());
    assert!(
        plant
            .runtime
            .metrics()
            .await
            .unwrap()
            .lines()
            .all(|line| !line.contains("outcome=\"failed\""))
    );
    assert_eq!(proxy.connections(), connections);
}

/// The fixture is never rebuilt: it stands for guests that third parties have compiled.
#[tokio::test]
async fn a_guest_compiled_for_the_first_interface_still_runs() {
    let plant = Plant::on(replica_set().await).await;
    plant.runtime.add_plugin(include_bytes!("../fixtures/probe-1.0.0.wasm").into()).await.unwrap();
    plant.application(json!({ "plugin": "probe" })).await.unwrap();
    plant.insert(readings(0..1)).await;
    plant.collector(json!({ "tour": true })).await;
    assert_eq!(plant.collect().await, [json!({ "n": { "$numberInt": "1" } }), json!([false, 1])]);
    plant.collector(json!({})).await;
    assert_eq!([plant.collect().await.len(), plant.collect().await.len()], [1, 0]);
    plant.delivery(json!({ "transformer": "probe" })).await;
    assert_eq!(verdicts(&plant.deliver("[7]\n8").await), ["", "not_a_list"]);
    assert_eq!(plant.written().await, [doc! { "payload": "7", "by": "1.0.0" }]);
}

#[test]
fn plugin_test_passes_a_case_and_fails_a_wrong_one_and_a_crash() {
    let eclusa = eclusa_tests::Eclusa::default();
    eclusa.write("probe.wasm", probe("1.0.0"));
    let cases = json!({
        "right": {
            "role": "collector",
            "checkpoint": "3",
            "input": [{ "n": 4 }],
            "expect": { "output": ["number 4"], "checkpoint": "4" },
        },
        "wrong": { "role": "transformer", "input": [[1]], "expect": { "output": [2] } },
        "crash": { "role": "delivery", "input": ["poison"], "expect": { "output": [] } },
    });
    eclusa.write("cases.json", cases.to_string());
    let printed = eclusa.run(&["plugin", "test", "probe.wasm", "cases.json"]);
    for line in [
        "ok     right",
        "FAILED wrong\n       expected output [2], found [1]",
        "this payload is poison",
    ] {
        assert!(printed.code == Some(1) && printed.out.contains(line), "{printed:?}");
    }
    assert!(!eclusa.path("data").exists());
}
