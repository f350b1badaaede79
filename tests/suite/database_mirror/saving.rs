//! What saving a mirror refuses, and what its plan says.

use bson::doc;
use eclusa::{Applied, Item, Result};
use eclusa_tests::Server;
use serde_json::{Value, json};

use super::origins::{delivery, watch};
use super::{Mirror, Side};
use crate::fixture::{codes, expect, replica_set, standalone};

async fn put(mirror: &Mirror, item: Item, definition: Value) -> Result<Applied> {
    mirror.runtime.edit(item).put(definition).await
}

async fn plan(mirror: &Mirror, keys: Value) -> Result<Applied> {
    mirror.runtime.edit(mirror.item()).dry_run(true).put(mirror.definition(keys)).await
}

#[tokio::test]
async fn a_mirror_is_one_item_whose_jobs_cannot_be_changed() {
    let mirror = Mirror::new().await;
    let runtime = &mirror.runtime;
    let applied = mirror.save(json!({})).await;
    let changes = applied.changes.iter().map(|change| (change.kind, &*change.name, change.change));
    assert_eq!(Vec::from_iter(changes), [("mirror", "north", "added")]);
    assert_eq!((applied.applications, applied.warnings), (vec!["north".into()], vec![]));
    let exported = runtime.export().await.unwrap();
    assert!(runtime.apply(&exported).await.unwrap().changes.is_empty());
    let exported = mirror.eclusa.line("export --json").json();
    assert_eq!(exported["mirrors"]["north"]["from"], "north");
    assert_eq!(exported["applications"]["north"], Value::Null);

    for job in [Item::Collector("north/source".into()), Item::Delivery("north/copy".into())] {
        let edit = || runtime.edit(job.clone());
        let definition = json!({ "collection": "orders" });
        for refused in
            [edit().put(definition).await, edit().rename("x").await, edit().delete().await]
        {
            expect(&refused.unwrap_err(), "config_invalid", &["mirror"]);
        }
    }
    let application = json!({ "connection": "north" });
    let refused = put(&mirror, Item::Application("north".into()), application).await;
    expect(&refused.unwrap_err(), "in_use", &["mirror"]);
    for (keys, word) in [
        (json!({ "to": "nowhere" }), "nowhere"),
        (json!({ "colections": ["a"] }), "colections"),
        (json!({ "collections": [] }), "collections"),
    ] {
        let refusal = mirror.try_save(keys).await.unwrap_err();
        assert!(format!("{refusal:?}").contains(word), "{refusal:?}");
    }
    assert!(runtime.edit(Item::Connection("office".into())).delete().await.is_err());
}

#[tokio::test]
async fn two_mirrors_into_one_collection_are_refused_unless_each_has_its_own_origin() {
    let north = Mirror::new().await;
    let south = north.neighbour().await;
    let origin = |origin: &str| json!({ "origin": origin });
    let only = |pattern: &str| json!({ "collections": [pattern] });
    for (first, second, is_shared) in [
        (json!({}), json!({}), true),
        (origin("a"), json!({}), true),
        (json!({}), origin("b"), true),
        (origin("a"), origin("a"), true),
        (origin("a"), origin(""), true),
        (origin("a"), origin("b"), false),
        (only("orders"), only("ord*"), true),
        (only("a*"), only("*z"), true),
        (only("a*"), only("b*"), false),
        (only("orders"), json!({ "exclude": ["ord*"] }), false),
    ] {
        north.save(first.clone()).await;
        let planned = plan(&south, second.clone()).await;
        assert_eq!(planned.is_err(), is_shared, "{first} and {second}: {planned:?}");
        planned
            .err()
            .inspect(|refusal| expect(refusal, "mirror_shared", &["north", "south", "origin"]));
    }
    south.save(only("users")).await;
    expect(&north.try_save(json!({})).await.unwrap_err(), "mirror_shared", &[]);
}

#[tokio::test]
async fn a_mirror_that_is_written_by_hand_is_held_to_the_same_rule() {
    let north = Mirror::new().await;
    north.neighbour().await;
    let save = async |name: &str, origin| {
        put(&north, Item::Delivery(format!("office/{name}")), delivery(origin)).await?;
        put(&north, Item::Application(name.into()), watch(name)).await
    };
    put(&north, Item::Application("office".into()), json!({ "connection": "office" }))
        .await
        .unwrap();
    save("south", None).await.unwrap();
    expect(&north.try_save(json!({})).await.unwrap_err(), "mirror_shared", &["orders"]);
    plan(&north, json!({ "exclude": ["orders"] })).await.unwrap();
    expect(&save("north", None).await.unwrap_err(), "mirror_shared", &["orders"]);
    expect(&save("north", Some("north")).await.unwrap_err(), "mirror_shared", &["orders"]);

    save("south", Some("south")).await.unwrap();
    save("north", Some("north")).await.unwrap();
    expect(&save("north", Some("south")).await.unwrap_err(), "mirror_shared", &["orders"]);
}

#[tokio::test]
async fn a_loop_is_refused_on_saving_whatever_its_length() {
    let north = Mirror::between(replica_set().await, replica_set().await).await;
    let south = north.neighbour().await;
    north.connect("again", &north.source, json!({})).await;
    for to in ["north", "again"] {
        expect(&north.try_save(json!({ "to": to })).await.unwrap_err(), "delivery_loop", &[]);
    }
    north.save(json!({ "collections": ["orders"] })).await;
    let back = |keys| put(&north, Item::Mirror("back".into()), keys);
    let facing = json!({ "from": "office", "to": "north" });
    expect(&back(facing).await.unwrap_err(), "delivery_loop", &["north", "back"]);
    back(json!({ "from": "office", "to": "north", "exclude": ["orders"] })).await.unwrap();

    back(json!({ "from": "office", "to": "south" })).await.unwrap();
    let refusal = south.try_save(json!({ "to": "north", "origin": "south" })).await.unwrap_err();
    expect(&refusal, "delivery_loop", &["north", "back", "south"]);

    let home = json!({ "connection": "north", "deliveries": { "south": delivery(None) } });
    put(&north, Item::Application("office".into()), home).await.unwrap();
    let refusal = put(&north, Item::Application("south".into()), watch("south")).await.unwrap_err();
    expect(&refusal, "delivery_loop", &["north", "back", "south"]);
}

fn by_another_address(side: &Side) -> Value {
    json!({ "uri": side.uri.replace("127.0.0.1", "localhost") })
}

#[tokio::test]
async fn a_loop_through_a_second_address_stops_before_anything_is_written() {
    let mirror = Mirror::between(replica_set().await, replica_set().await).await.with_origin();
    let Mirror { source, copy, .. } = &mirror;
    source.fill("orders", 0..3).await;
    mirror.connect("again", source, by_another_address(source)).await;
    mirror.save(json!({ "to": "again" })).await;
    expect(&mirror.try_run().await.unwrap_err(), "delivery_loop", &["north"]);
    assert_eq!(mirror.trouble().await.unwrap().code(), "delivery_loop");
    assert_eq!(source.count("orders", doc! {}).await, 3);

    mirror.save(json!({})).await;
    let back = Item::Mirror("back".into());
    put(&mirror, back.clone(), json!({ "from": "office", "to": "again" })).await.unwrap();
    expect(&mirror.try_run().await.unwrap_err(), "delivery_loop", &["north", "back"]);
    assert_eq!(copy.names().await, [""; 0]);
    mirror.enable(back, false).await;
    mirror.expect_equal().await;
}

#[tokio::test]
async fn the_plan_names_the_collections_that_hold_other_documents() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    for name in ["empty", "orders", "users"] {
        source.fill(name, 0..2).await;
    }
    copy.command(doc! { "create": "empty" }).await;
    copy.fill("orders", 7..9).await;
    copy.fill("unrelated", 0..1).await;
    let [warning] = &plan(&mirror, json!({})).await.unwrap().warnings[..] else {
        panic!("not one")
    };
    expect(warning, "copy_not_empty", &["orders"]);
    assert!(!warning.to_string().contains("unrelated"), "{warning}");
    assert_eq!(copy.names().await, ["empty", "orders", "unrelated"]);

    assert_eq!(mirror.save(json!({ "exclude": ["orders"] })).await.warnings, []);
    mirror.expect_equal_but(&["orders", "unrelated"]).await;
    let edited = json!({ "exclude": ["orders"], "verify_every": "1h" });
    assert_eq!(mirror.save(edited).await.warnings, []);

    let mut server = Server::start(&[]);
    let other = Side::on(&server).await;
    other.fill("users", 7..8).await;
    mirror.connect("other", &other, json!({ "timeout_ms": 1000 })).await;
    let redirect = async || codes(&plan(&mirror, json!({ "to": "other" })).await.unwrap().warnings);
    assert!(redirect().await.contains(&"copy_not_empty".into()));
    server.kill();
    assert!(redirect().await.contains(&"copy_unchecked".into()));
}

#[tokio::test]
async fn a_first_copy_deletes_no_document_that_was_there_before() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    source.fill("orders", 0..3).await;
    copy.insert("orders", [doc! { "_id": 0, "n": "stale" }, doc! { "_id": 9 }]).await;
    assert_eq!(codes(&mirror.save(json!({})).await.warnings), ["copy_not_empty"]);
    mirror.expect_equal_but(&["orders"]).await;
    copy.delete("orders", doc! { "_id": 9 }).await;
    mirror.expect_equal().await;
}

#[tokio::test]
async fn a_source_that_has_no_change_stream_is_named() {
    let mirror = Mirror::between(standalone(), standalone()).await;
    mirror.source.fill("orders", 0..1).await;
    mirror.save(json!({})).await;
    expect(&mirror.try_run().await.unwrap_err(), "watch_unsupported", &["standalone", "--replSet"]);
}
