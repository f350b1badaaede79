//! A guest that misbehaves gets a clear problem, and harms nothing else.

use bson::doc;
use eclusa::{Item, Problem};
use eclusa_tests::guest;
use serde_json::{Value, json};

use crate::fixture::{Plant, expect, readings, verdicts};

/// The rogue is in `app`, and the built-in plugin in `neighbour`, on the same connection.
async fn with_rogue(limits: Value) -> Plant {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    plant.runtime.add_plugin(guest("eclusa-rogue")).await.unwrap();
    plant
        .application(json!({ "plugin": "rogue", "read": ["in"], "limits": limits }))
        .await
        .unwrap();
    let neighbour = json!({ "connection": "db", "collectors": { "c": { "collection": "in" } } });
    plant.runtime.edit(Item::Application("neighbour".into())).put(neighbour).await.unwrap();
    plant
}

/// Runs an act beside the neighbour, then sees that the plugin still works and nothing changed.
async fn stopped(plant: &Plant, keys: Value) -> Problem {
    plant.collector(keys).await;
    let (problem, beside) =
        tokio::join!(plant.failure(), plant.runtime.collect("neighbour/c").fetch());
    assert_eq!(beside.unwrap().count, 3);
    plant.collector(json!({})).await;
    assert_eq!(plant.collect().await, ["well behaved"]);
    assert_eq!(plant.stored("in").await, Vec::from_iter(readings(0..3)));
    assert_eq!(plant.database.list_collection_names().await.unwrap(), ["in"]);
    problem
}

macro_rules! acts {
    ($($name:ident: $keys:tt, $limits:tt => $code:literal, $word:literal;)*) => {$(
        #[tokio::test]
        async fn $name() {
            expect(&stopped(&with_rogue(json!($limits)).await, json!($keys)).await, $code, &[$word]);
        }
    )*};
}

acts! {
    an_endless_loop: { "act": "loop" }, { "cpu": "300ms" } => "limit_exceeded", "limits.cpu";
    a_loop_of_cheap_host_calls: { "act": "busy-loop" }, { "cpu": "300ms" } => "limit_exceeded", "limits.cpu";
    a_long_sleep: { "act": "sleep" }, { "wall_time": "2s" } => "limit_exceeded", "limits.wall_time";
    memory_growth: { "act": "memory" }, {} => "limit_exceeded", "256.0 MiB";
    a_stack_overflow: { "act": "stack" }, {} => "limit_exceeded", "stack";
    a_panic_with_its_message: { "act": "panic" }, {} => "plugin_trapped", "<b>on purpose</b>";
    a_panic_with_its_location: { "act": "panic" }, {} => "plugin_trapped", "src/lib.rs:";
    a_huge_return_value: { "act": "huge-return" }, {} => "limit_exceeded", "too large";
    a_huge_message: { "act": "huge-message" }, { "message": "1MiB" } => "limit_exceeded", "limits.message";
    a_message_that_is_not_json: { "act": "not-json" }, {} => "plugin_denied", "column 7, in {\"é\": NaN}";
    a_message_that_is_not_bson: { "act": "not-bson" }, {} => "plugin_denied", "malformed";
    bson_for_a_reader_of_json: { "act": "unasked-bson" }, {} => "plugin_denied", "forms";
    a_commit_past_bson_that_was_not_emitted: { "act": "unsent-bson" }, {} => "plugin_denied", "forms";
    leaked_cursors: { "act": "cursors" }, {} => "limit_exceeded", "8 cursors";
    a_lookup_by_a_collector: { "act": "look-up" }, {} => "plugin_denied", "host.lookup";
    malformed_bson: { "act": "malformed" }, {} => "plugin_denied", "malformed";
    deeply_nested_bson: { "act": "nested" }, {} => "limit_exceeded", "100 levels";
    javascript: { "act": "where" }, {} => "operator_forbidden", "$where";
    a_stage_that_writes: { "act": "out" }, {} => "stage_forbidden", "$out";
    an_operator_behind_a_repeated_key: { "act": "hidden-where" }, {} => "operator_forbidden", "$where";
    a_stage_behind_a_repeated_key: { "act": "hidden-out" }, {} => "plugin_denied", "repeated";
    an_option_that_is_not_listed: { "act": "option" }, {} => "plugin_denied", "$db";
    a_collection_outside_the_grant: { "act": "ungranted", "target": "other" }, {} => "plugin_denied", "\"other\"";
    a_watch_outside_the_grant: { "act": "watch", "target": "other" }, {} => "plugin_denied", "\"other\"";
    a_join_outside_the_grant: { "act": "lookup", "target": "other" }, {} => "stage_forbidden", "\"other\"";
    an_undeclared_checkpoint_format: { "act": "undeclared-format" }, {} => "plugin_denied", "format 7";
    a_source_that_was_not_read: { "act": "unread-source" }, {} => "plugin_denied", "has not read";
    a_forged_source_position: { "act": "forged-source", "post_collect": { "$set": { "done": true } } }, {} => "plugin_denied", "has not read";
    a_forged_id: { "act": "forged-id", "post_collect": { "$set": { "done": true } } }, {} => "plugin_denied", "cannot be marked";
    a_source_without_a_message: { "act": "silent-source", "post_collect": { "$set": { "done": true } } }, {} => "plugin_denied", "cannot be marked";
    an_update_of_another_path: { "act": "other-update", "post_collect": { "$set": { "done": true } } }, {} => "plugin_denied", "admin";
    an_update_to_another_value: { "act": "other-value", "post_collect": { "$set": { "done": true } } }, {} => "plugin_denied", "false";
    an_update_to_another_number: { "act": "other-number", "post_collect": { "$set": { "done": 1 } } }, {} => "plugin_denied", "other than the configured";
    an_update_where_none_is_configured: { "act": "other-value" }, {} => "plugin_denied", "other than the configured";
}

/// A guest whose language collects garbage drops none of them.
#[tokio::test]
async fn cursors_that_were_read_to_the_end_do_not_count() {
    let plant = with_rogue(json!({})).await;
    plant.collector(json!({ "act": "read-cursors" })).await;
    assert!(plant.collect().await.is_empty());
}

#[tokio::test]
async fn there_is_no_file_socket_or_environment() {
    let plant = with_rogue(json!({})).await;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    plant.eclusa.write("note", "private");
    expect(
        &stopped(&plant, json!({ "act": "file", "target": plant.eclusa.path("note") })).await,
        "no_file",
        &[],
    );
    expect(
        &stopped(&plant, json!({ "act": "socket", "target": listener.local_addr().unwrap() }))
            .await,
        "no_socket",
        &[],
    );
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
    plant.collector(json!({ "act": "environment" })).await;
    assert_eq!(plant.collect().await, [0]);
}

#[tokio::test]
async fn a_log_flood_is_dropped_and_counted_and_forges_no_line() {
    let plant = with_rogue(json!({})).await;
    plant.collector(json!({ "act": "log-flood" })).await;
    let printed = plant.eclusa.run(&["collect", "app/c"]);
    assert!(
        printed.code == Some(0)
            && printed.err.len() < 128 << 10
            && printed.err.contains("the rest was dropped")
    );
    assert!(printed.err.contains("forged line") && !printed.err.contains("\nforged line"));
    assert_eq!(plant.runtime.collect("neighbour/c").fetch().await.unwrap().count, 3);
}

#[tokio::test]
async fn table_growth_counts_as_memory() {
    let grows = r#"(component
        (core module $m
            (table 0 funcref)
            (memory (export "memory") 1)
            (func (export "describe") (result i32)
                (drop (table.grow (ref.null func) (i32.const 100000000)))
                (i32.const 0)))
        (core instance $i (instantiate $m))
        (func $describe (result string)
            (canon lift (core func $i "describe") (memory (core memory $i "memory"))))
        (instance (export "eclusa:connector/plugin@1.0.0") (export "describe" (func $describe))))"#;
    let plant = with_rogue(json!({})).await;
    expect(
        &plant.runtime.add_plugin(wat::parse_str(grows).unwrap()).await.unwrap_err(),
        "limit_exceeded",
        &["memory"],
    );
    assert_eq!(plant.runtime.collect("neighbour/c").fetch().await.unwrap().count, 3);
}

#[tokio::test]
async fn a_message_that_breaks_a_delivery_fails_alone() {
    let plant = with_rogue(json!({ "cpu": "300ms", "memory": "16MiB" })).await;
    plant.delivery(json!({})).await;
    let acts = [
        ("panic", "plugin_trapped"),
        ("loop", "limit_exceeded"),
        ("flood", "limit_exceeded"),
        ("nested", "limit_exceeded"),
        ("malformed", "plugin_denied"),
        ("forged-origin", "plugin_denied"),
        ("shared-origin", "plugin_denied"),
        ("update-all", "plugin_denied"),
        ("update-many", "plugin_denied"),
    ];
    let receipts =
        plant.deliver(acts.map(|(act, _)| format!("\"good\"\n\"{act}\"\n")).concat()).await;
    assert_eq!(verdicts(&receipts), acts.map(|(_, code)| ["", code]).concat());
    assert_eq!(plant.written().await, vec![doc! { "act": "good" }; acts.len()]);
}
