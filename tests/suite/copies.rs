//! What keeps a mirror's copy right: no loop, no lost collection, and the source's constraints.

use std::time::Duration;

use bson::{Document, doc};
use eclusa::{Applied, Item, MessageState, Problem, Result, Verification};
use eclusa_tests::Server;
use serde_json::{Map, Value, json};

use crate::fixture::{
    Plant, at, codes, eventually, expect, merged, readings, replica_set, saw, standalone,
};
use crate::modes::deleting;

fn watch(collection: &str, to: &str, filter: Option<Value>) -> Value {
    let pipeline = Vec::from_iter(filter.map(|filter| json!({ "$match": filter })));
    json!({
        "collection": collection,
        "operation": "watch",
        "copy_existing": true,
        "every": "1s",
        "pipeline": pipeline,
        "deliver_to": to,
    })
}

fn mirror(collection: &str) -> Value {
    deleting(json!({ "mode": "mirror", "collection": collection }))
}

/// Saves `app` with a watch `cN` and a mirror `dN` for each source, destination and filter.
async fn save(plant: &Plant, mirrors: &[(&str, &str, Option<Value>)]) -> Result<Applied> {
    let (mut collectors, mut deliveries) = (Map::new(), Map::new());
    for (n, (from, to, filter)) in mirrors.iter().enumerate() {
        collectors.insert(format!("c{n}"), watch(from, &format!("d{n}"), filter.clone()));
        deliveries.insert(format!("d{n}"), mirror(to));
    }
    let keys = json!({ "connection": "db", "collectors": collectors, "deliveries": deliveries });
    plant.runtime.edit(Item::Application("app".into())).dry_run(true).put(keys).await
}

/// Saves the application `far` on a database with the plant's name, and the mirror `far/d` in it.
async fn far(plant: &Plant, uri: &str, collection: &str, keys: Value) {
    let connection = json!({ "uri": uri, "database": plant.database.name() });
    plant.runtime.edit(Item::Connection("far".into())).put(connection).await.unwrap();
    let own = json!({ "connection": "far", "deliveries": { "d": mirror(collection) } });
    plant.runtime.edit(Item::Application("far".into())).put(merged(own, keys)).await.unwrap();
}

fn as_localhost(uri: &str) -> String {
    uri.replace("127.0.0.1", "localhost")
}

fn of_site(site: &str) -> Option<Value> {
    Some(json!({ "documentKey._id.site": site }))
}

/// A mirror from `in` to `out` that has run once, with these documents.
async fn mirrored(count: i32, watch: Value) -> Plant {
    let plant = Plant::on(replica_set().await).await;
    plant.database.create_collection("in").await.unwrap();
    if count > 0 {
        plant.insert(readings(0..count)).await;
    }
    plant.mirror(watch, json!({})).await;
    assert_eq!(collected(&plant).await, count as u64);
    plant
}

/// How many messages one run makes and delivers.
async fn collected(plant: &Plant) -> u64 {
    let (run, _) = plant.run(json!({})).await.unwrap();
    assert_eq!(run.stopped, None);
    run.count
}

fn without_deletes() -> Value {
    json!({ "pipeline": [{ "$match": { "operationType": { "$ne": "delete" } } }] })
}

async fn verify(plant: &Plant) -> Result<Verification> {
    plant.runtime.verify("app/c").run().await
}

async fn create_index(plant: &Plant, collection: &str, index: Document) {
    let command = doc! { "createIndexes": collection, "indexes": [index] };
    plant.database.run_command(command).await.unwrap();
}

/// The constraints that a verification names. The doctor must name the same.
async fn mismatches(plant: &Plant) -> Vec<Problem> {
    let mut named = [verify(plant).await.unwrap().warnings, plant.findings().await];
    for problems in &mut named {
        problems.retain(|problem| problem.code() == "constraint_differs");
    }
    let [verified, found] = named;
    let commands =
        |all: &[Problem]| Vec::from_iter(all.iter().map(|one| one.details()["command"].clone()));
    assert_eq!(commands(&verified), commands(&found));
    verified
}

#[tokio::test]
async fn a_loop_of_mirrors_is_refused_on_saving_whatever_its_length() {
    let plant = Plant::new().await;
    let inserts = || Some(json!({ "operationType": "insert" }));
    let either = Some(json!({ "$or": [{ "fullDocument.n": 1 }, { "fullDocument.m": 1 }] }));
    let loops = [
        vec![("a", "a", None)],
        vec![("a", "a", either)],
        vec![("a", "b", None), ("b", "a", None)],
        vec![("a", "b", inserts()), ("b", "a", inserts())],
        vec![("a", "b", of_site("x")), ("b", "a", None)],
        vec![("a", "b", of_site("x")), ("b", "a", of_site("x"))],
        vec![("a", "b", None), ("b", "c", None), ("c", "d", None), ("d", "a", None)],
    ];
    for mirrors in loops {
        let Err(refusal) = save(&plant, &mirrors).await else { panic!("saved: {mirrors:?}") };
        expect(&refusal, "delivery_loop", &["own source \"a\"", "app/c0 → app/d0"]);
    }
    let chain = [("a", "b", None), ("b", "c", None)];
    let divided = [("a", "b", of_site("x")), ("b", "a", of_site("y"))];
    for mirrors in [chain, divided] {
        assert_eq!(codes(&save(&plant, &mirrors).await.unwrap().warnings), [""; 0]);
    }
}

#[tokio::test]
async fn a_mirror_into_its_own_source_under_another_address_stops_before_it_writes() {
    for plant in [Plant::on(replica_set().await).await, Plant::sharded().await] {
        plant.insert(readings(0..3)).await;
        far(&plant, &as_localhost(&plant.uri), "in", json!({})).await;
        plant.collector(watch("in", "far/d", None)).await;
        expect(&plant.failure().await, "delivery_loop", &["own source", "app/c → far/d"]);
        expect(&plant.trouble().await.unwrap(), "delivery_loop", &["own source"]);
        assert_eq!(plant.count_in(MessageState::Delivered).await, 0);

        far(&plant, &as_localhost(&plant.uri), "out", json!({})).await;
        assert_eq!((collected(&plant).await, plant.trouble().await), (3, None));
    }
}

#[tokio::test]
async fn two_members_of_one_replica_set_are_one_server() {
    let members = [(); 2].map(|()| Server::start(&["--replSet", "pair"]));
    Server::initiate(&[&members[0], &members[1]]).await;
    let plant = Plant::on(&members[0]).await;
    plant.insert(readings(0..1)).await;
    far(&plant, &members[1].uri(), "in", json!({})).await;
    plant.collector(watch("in", "far/d", None)).await;
    expect(&plant.failure().await, "delivery_loop", &["app/c → far/d"]);
}

#[tokio::test]
async fn mirrors_that_face_each_other_under_two_addresses_stop_until_one_is_paused() {
    let plant = Plant::on(replica_set().await).await;
    plant.insert(readings(0..3)).await;
    plant.delivery(mirror("in")).await;
    let back = json!({ "collectors": { "c": watch("out", "app/d", None) } });
    far(&plant, &as_localhost(&plant.uri), "other", back).await;
    plant.runtime.edit(Item::Delivery("app/out".into())).put(mirror("out")).await.unwrap();
    plant.collector(watch("in", "out", None)).await;
    expect(&plant.failure().await, "delivery_loop", &["app/c → app/out → far/c → app/d"]);
    assert_eq!(plant.count("out", doc! {}).await, 0);

    plant.runtime.edit(Item::Collector("far/c".into())).enable(false).await.unwrap();
    assert_eq!(collected(&plant).await, 3);
}

#[tokio::test]
async fn the_same_names_on_another_server_are_no_loop() {
    let plant = Plant::on(replica_set().await).await;
    plant.insert(readings(0..3)).await;
    far(&plant, &standalone().uri(), "in", json!({})).await;
    plant.collector(watch("in", "far/d", None)).await;
    plant.drain().await;
    let copy = standalone().client().await.database(plant.database.name());
    assert_eq!(copy.collection::<Document>("in").count_documents(doc! {}).await.unwrap(), 3);
}

#[tokio::test]
async fn a_destination_that_is_down_neither_stops_the_collector_nor_causes_a_new_copy() {
    let mut office = Server::start(&[]);
    let plant = Plant::on(replica_set().await).await;
    plant.insert(readings(0..3)).await;
    far(&plant, &office.uri(), "in", json!({})).await;
    plant.collector(watch("in", "far/d", None)).await;
    assert_eq!([collected(&plant).await, collected(&plant).await], [3, 0]);

    office.kill();
    plant.insert(readings(3..4)).await;
    let _service = plant.serve();
    let pending = async || plant.runtime.status("far").await.unwrap().deliveries[0].backlog.pending;
    eventually("it is collected", async || saw(pending().await) > 0).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!((pending().await, plant.trouble().await), (1, None));
}

#[tokio::test]
async fn a_copy_that_is_dropped_is_made_again_once() {
    let plant = mirrored(3, json!({})).await;
    let copy = plant.collection("out");
    // The first drop comes before any run has seen the collection.
    for is_made_again in [false, false, true] {
        copy.drop().await.unwrap();
        if is_made_again {
            plant.database.create_collection("out").await.unwrap();
        }
        assert_eq!([collected(&plant).await, collected(&plant).await], [3, 0]);
        assert_eq!(plant.stored("out").await, plant.stored("in").await);
    }
}

#[tokio::test]
async fn the_first_write_creates_the_copy_and_causes_no_second_one() {
    let plant = mirrored(0, json!({})).await;
    plant.insert(readings(0..2)).await;
    let mut count = 0;
    eventually("they came", async || {
        count += collected(&plant).await;
        saw(count) == 2
    })
    .await;
    assert_eq!([collected(&plant).await, collected(&plant).await], [0, 0]);
}

#[tokio::test]
async fn an_archive_agrees_although_it_holds_deleted_documents() {
    let plant = mirrored(3, without_deletes()).await;
    plant.collection("in").delete_one(doc! { "_id": 0 }).await.unwrap();
    let report = verify(&plant).await.unwrap();
    assert_eq!((report.state, report.checked, report.extra), ("agrees", 2, 0));

    plant.collection("out").delete_one(doc! { "_id": 1 }).await.unwrap();
    let report = verify(&plant).await.unwrap();
    assert_eq!((report.state, report.missing), ("differs", 1));

    plant.collection("in").delete_many(doc! {}).await.unwrap();
    assert!(verify(&plant).await.unwrap().agrees());
}

#[tokio::test]
async fn an_empty_source_agrees_with_an_empty_copy_and_a_missing_one_is_named() {
    let plant = mirrored(0, json!({})).await;
    for line in ["verify app/c", "verify app/c --repair"] {
        let printed = plant.eclusa.line(line);
        assert_eq!(printed.code, Some(0), "{printed:?}");
    }

    plant.collection("out").insert_one(doc! { "_id": "stray" }).await.unwrap();
    assert_eq!(verify(&plant).await.unwrap().extra, 1);
    assert_eq!(plant.eclusa.line("verify app/c --repair").code, Some(2));
    assert_eq!(plant.count("out", doc! {}).await, 1);

    plant.collection("in").drop().await.unwrap();
    let printed = plant.eclusa.line("verify app/c");
    assert!(printed.code == Some(2) && printed.err.contains("does not exist"), "{printed:?}");
}

#[tokio::test]
async fn a_unique_index_and_a_validator_that_the_copy_lacks_are_named() {
    let plant = mirrored(3, json!({})).await;
    assert_eq!(mismatches(&plant).await, []);
    let unique = |name, way| doc! { "key": { "n": way }, "name": name, "unique": true };
    let validate = async |collection: &str, validator: Document| {
        let command = doc! { "collMod": collection, "validator": validator };
        plant.database.run_command(command).await.unwrap();
    };
    create_index(&plant, "in", unique("number", 1)).await;
    create_index(&plant, "out", doc! { "key": { "n": 1 }, "name": "plain" }).await;
    validate("in", doc! { "n": { "$gte": 0_i64 } }).await;
    let [index, validator] = &mismatches(&plant).await[..] else { panic!("not two") };
    let create = r#"getCollection("out").createIndex({"n":1}, {"name":"number","unique":true})"#;
    expect(index, "constraint_differs", &["app/d", "lacks", r#"dropIndex("plain"); "#, create]);
    let command = r#"runCommand({"collMod":"out","validator":{"n":{"$gte":0}}"#;
    expect(validator, "constraint_differs", &["lacks the source's validator", command]);

    create_index(&plant, "out", unique("another", -1)).await;
    validate("out", doc! { "n": { "$gte": 0 } }).await;
    assert_eq!(mismatches(&plant).await, []);

    validate("in", doc! { "at": { "$gte": at(0) } }).await;
    let words = ["not the source's", "runCommand(EJSON.deserialize("];
    expect(&mismatches(&plant).await[0], "constraint_differs", &words);

    plant.mirror(json!({}), json!({ "template": { "number": "{{payload.n}}" } })).await;
    assert_eq!(mismatches(&plant).await, []);
}

#[tokio::test]
async fn an_index_that_would_cost_the_copy_documents_is_named() {
    let plant = mirrored(3, json!({})).await;
    let ttl = |path: &str, seconds| {
        doc! { "key": { path: 1 }, "name": path, "expireAfterSeconds": seconds }
    };
    let unique = || doc! { "key": { "n": 1 }, "name": "number", "unique": true };
    for index in [ttl("same", 60), ttl("sooner", 60)] {
        create_index(&plant, "in", index).await;
    }
    for index in [ttl("same", 60), ttl("sooner", 30), ttl("own", 60), unique()] {
        create_index(&plant, "out", index).await;
    }
    let [sooner, own, number] = &mismatches(&plant).await[..] else { panic!("not three") };
    expect(sooner, "constraint_differs", &["TTL", r#"dropIndex("sooner")"#]);
    expect(own, "constraint_differs", &["TTL", r#"dropIndex("own")"#]);
    expect(number, "constraint_differs", &["source lacks", r#"dropIndex("number")"#]);

    let archive = mirrored(3, without_deletes()).await;
    create_index(&archive, "in", unique()).await;
    assert_eq!(mismatches(&archive).await, []);
    create_index(&archive, "out", unique()).await;
    expect(&mismatches(&archive).await[0], "constraint_differs", &["archive", "dropIndex"]);
}

#[tokio::test]
async fn two_sources_of_one_copy_are_refused_unless_their_keys_are_apart() {
    let plant = Plant::new().await;
    let save =
        async |first, second| save(&plant, &[("a", "all", first), ("b", "all", second)]).await;
    let of_line = |line| Some(json!({ "fullDocument.line": line }));
    for (first, second) in [(None, None), (of_site("x"), None), (of_line("L1"), of_line("L2"))] {
        let refusal = save(first, second).await.unwrap_err();
        expect(&refusal, "mirror_shared", &["app/c0 and app/c1", "\"all\""]);
    }
    let warnings = save(of_site("x"), of_site("y")).await.unwrap().warnings;
    assert!(warnings.iter().all(|warning| warning.code() != "mirror_shared"));
}
