//! A copy that is kept from a watch's events.

use bson::{Bson, Document, RawDocumentBuf, doc};
use mongodb::options::IndexOptions;
use mongodb::{Collection, IndexModel};
use serde_json::{Value, json};

use crate::fixture::{
    Plant, alone, at, cluster, eventually, expect, readings, replica_set, saw, standalone, verdicts,
};
use crate::modes::deleting;

impl Plant {
    /// A watch with these keys, into a mirror with those.
    pub(crate) async fn mirror(&self, mut watch: Value, mut mirror: Value) {
        mirror["mode"] = "mirror".into();
        self.delivery(deleting(mirror)).await;
        let keys = json!({ "operation": "watch", "copy_existing": true, "format": "ejson", "deliver_to": "d" });
        for (key, value) in keys.as_object().unwrap() {
            watch.as_object_mut().unwrap().entry(key).or_insert(value.clone());
        }
        self.collector(watch).await;
    }

    /// Runs the collector until the destination holds this.
    async fn mirrors(&self, expected: &[Document]) {
        eventually("the copy caught up", async || {
            assert_eq!(self.run(json!({})).await.unwrap().0.delivered.unwrap().failed, 0);
            saw(self.stored("out").await) == expected
        })
        .await;
    }
}

/// Every document as the server stores it, in order of `_id`.
pub(crate) async fn bytes(collection: &Collection<Document>) -> Vec<RawDocumentBuf> {
    let mut cursor = collection.find(doc! {}).sort(doc! { "_id": 1 }).await.unwrap();
    let mut all = Vec::new();
    while cursor.advance().await.unwrap() {
        all.push(cursor.current().to_owned());
    }
    all
}

fn value(random: &mut fastrand::Rng, depth: u8) -> Bson {
    match random.u8(..11 + 2 * u8::from(depth > 0)) {
        0 => random.i32(..).into(),
        1 => random.i64(-5..5).into(),
        2 => f64::from(random.i32(-5..5)).into(),
        3 => [f64::NAN, -0.0, f64::INFINITY, random.f64()][random.usize(..4)].into(),
        4 => String::from_iter((0..random.u8(..9)).map(|_| random.char(..))).into(),
        5 => at(random.i64(-9_000_000_000_000..9_000_000_000_000)).into(),
        6 => format!("{}.10", random.u16(..)).parse::<bson::Decimal128>().unwrap().into(),
        7 => bson::oid::ObjectId::from_bytes([random.u8(..); 12]).into(),
        8 => bson::Uuid::from_bytes([random.u8(..); 16]).into(),
        9 => random.bool().into(),
        10 => Bson::Null,
        11 => Vec::from_iter((0..random.u8(..3)).map(|_| value(random, depth - 1))).into(),
        _ => fields(random, depth - 1).into(),
    }
}

fn fields(random: &mut fastrand::Rng, depth: u8) -> Document {
    let names = ["b", "a", "c", "d.e", "ç"];
    (0..random.u8(..5)).map(|_| (names[random.usize(..5)].into(), value(random, depth))).collect()
}

/// Few enough keys that each is written, deleted and written again.
async fn change(source: &Collection<Document>, random: &mut fastrand::Rng) {
    let n = random.i32(0..60);
    let id = [n.into(), format!("k{n}").into(), doc! { "n": n }.into(), Bson::Null];
    let key = doc! { "_id": { "$eq": &id[random.usize(..4)] } };
    let name = ["a", "b", "c"][random.usize(..3)];
    match random.u8(..6) {
        0 | 1 => source
            .update_one(key, doc! { "$set": { name: value(random, 2) } })
            .upsert(true)
            .await
            .map(drop),
        2 => source.update_one(key, doc! { "$unset": { name: 1 } }).await.map(drop),
        3 | 4 => source.replace_one(key, fields(random, 2)).upsert(true).await.map(drop),
        _ => source.delete_one(key).await.map(drop),
    }
    .unwrap();
}

/// It runs the example as it is, but for the addresses.
#[tokio::test]
async fn through_random_changes_and_kills_the_copy_is_the_source_and_verify_proves_it() {
    let _alone = alone().await;
    let plant = Plant::on(replica_set().await).await;
    let office = Plant::on(standalone()).await;
    let example = include_str!("../../examples/mirror.toml")
        .replace("mongodb://127.0.0.1:27017", &plant.uri)
        .replace("mongodb://127.0.0.1:27018", &office.uri)
        .replace("database = \"plant\"", &format!("database = {:?}", plant.database.name()))
        .replace("database = \"office\"", &format!("database = {:?}", office.database.name()));
    plant.eclusa.write("mirror.toml", example);
    assert_eq!(plant.eclusa.line("apply mirror.toml").err, "");
    let source = plant.collection("orders");
    let copy = office.collection("orders");
    source.insert_many(readings(1000..3500)).await.unwrap();

    let mut random = fastrand::Rng::with_seed(13);
    for _ in 0..std::env::var("ECLUSA_KILLS").map_or(8, |kills| kills.parse().unwrap()) {
        let service = plant.eclusa.serve(&[]);
        for _ in 0..random.u32(50..250) {
            change(&source, &mut random).await;
        }
        drop(service);
        change(&source, &mut random).await;
    }
    let service = plant.eclusa.serve(&[]);
    source.insert_one(doc! { "_id": "last" }).await.unwrap();
    eventually("the last came", async || {
        saw(copy.count_documents(doc! { "_id": "last" }).await.unwrap()) == 1
    })
    .await;
    eventually("the outbox emptied", async || {
        saw(plant.runtime.status("office").await.unwrap().deliveries[0].backlog.pending) == 0
    })
    .await;
    assert!(service.stop().success());
    let expected = bytes(&source).await;
    assert_eq!(bytes(&copy).await, expected);

    let verify = |flags: &str| {
        let printed = plant.eclusa.line(format!("verify plant/orders --json {flags}").trim_end());
        let report = printed.json();
        (
            printed.code,
            ["checked", "missing", "different", "extra"].map(|name| report[name].as_u64().unwrap()),
            report,
        )
    };
    let all = expected.len() as u64;
    assert!(matches!(verify(""), (Some(0), counts, _) if counts == [all, 0, 0, 0]));

    copy.delete_one(doc! { "_id": 1000 }).await.unwrap();
    copy.update_one(doc! { "_id": 2000 }, doc! { "$set": { "n": 2000.0, "new": 1 } })
        .await
        .unwrap();
    copy.insert_one(doc! { "_id": "stray" }).await.unwrap();
    let before = bytes(&copy).await;
    let (code, counts, report) = verify("");
    assert_eq!((code, counts, bytes(&copy).await), (Some(1), [all, 1, 1, 1], before));
    let examples = report["examples"].as_array().unwrap().iter();
    assert_eq!(
        json!(Vec::from_iter(examples.map(|one| [&one["kind"], &one["key"], &one["fields"]]))),
        json!([["extra", { "_id": "stray" }, []], ["missing", { "_id": 1000 }, []], ["different", { "_id": 2000 }, ["n", "new"]]])
    );
    assert!(matches!(verify("--repair"), (Some(0), _, report) if report["repaired"] == 3));
    assert_eq!((bytes(&copy).await, verify("").0), (expected, Some(0)));
}

#[tokio::test]
async fn a_template_shapes_each_document_and_the_copy_keeps_its_key() {
    let plant = Plant::on(replica_set().await).await;
    plant.insert(readings(0..3)).await;
    plant.mirror(json!({}), json!({ "template": { "number": "{{payload.n}}" } })).await;
    let shaped = |id: i32, number: i32| doc! { "_id": id, "number": number };
    plant.mirrors(&[shaped(0, 0), shaped(1, 1), shaped(2, 2)]).await;
    let source = plant.collection("in");
    source.update_many(doc! {}, doc! { "$inc": { "n": 10 } }).await.unwrap();
    source.delete_one(doc! { "_id": 1 }).await.unwrap();
    plant.mirrors(&[shaped(0, 10), shaped(2, 12)]).await;
    assert!(plant.runtime.verify("app/c").run().await.unwrap().agrees());

    plant
        .delivery(deleting(json!({ "mode": "mirror", "template": { "_id": "{{payload.n}}" } })))
        .await;
    let event = json!({ "operation": "insert", "key": { "_id": 1 }, "document": { "n": 2 } });
    expect(&plant.rejection(&event.to_string()).await, "key_invalid", &["_id"]);
    expect(&plant.rejection(r#"{"_id": 1}"#).await, "payload_invalid", &["watch"]);
}

#[tokio::test]
async fn a_value_of_a_unique_index_passes_from_a_deleted_document_to_the_next() {
    let plant = Plant::new().await;
    let unique = IndexOptions::builder().unique(true).build();
    let index = IndexModel::builder().keys(doc! { "sku": 1 }).options(unique).build();
    plant.collection("out").create_index(index).await.unwrap();
    plant.delivery(deleting(json!({ "mode": "mirror" }))).await;
    let events = (0..400).flat_map(|id| {
        let event = |operation, id| {
            json!({ "operation": operation, "key": { "_id": id }, "document": { "sku": 1 } })
                .to_string()
        };
        [event("delete", id - 1), event("insert", id)]
    });
    assert_eq!(verdicts(&plant.deliver(String::from_iter(events)).await).concat(), "");
    assert_eq!(plant.stored("out").await, [doc! { "_id": 399, "sku": 1 }]);
}

#[tokio::test]
async fn a_sharded_copy_follows_twins_and_a_document_that_moves() {
    let plant = Plant::sharded().await;
    plant.shard("out", cluster().await).await;
    let twins = [(1, "a"), (1, "b"), (2, "a"), (3, "a"), (4, "a")];
    plant.insert(twins.map(|(id, site)| doc! { "_id": id, "site": site })).await;
    plant.mirror(json!({}), json!({})).await;
    plant.drain().await;
    assert_eq!(plant.count("out", doc! {}).await, 5);

    let source = plant.collection("in");
    source.delete_one(doc! { "_id": 1, "site": "a" }).await.unwrap();
    for (id, site) in [(2, "b"), (3, "aa")] {
        source
            .update_one(doc! { "_id": id, "site": "a" }, doc! { "$set": { "site": site } })
            .await
            .unwrap();
        source
            .update_one(doc! { "_id": id, "site": site }, doc! { "$set": { "v": 1 } })
            .await
            .unwrap();
    }
    source
        .update_one(doc! { "_id": 4, "site": "a" }, doc! { "$set": { "site": "ab" } })
        .await
        .unwrap();
    plant.mirrors(&plant.stored("in").await).await;

    let copy = plant.collection("out");
    copy.insert_one(doc! { "_id": 1, "site": "a" }).await.unwrap();
    let report = plant.runtime.verify("app/c").repair(true).run().await.unwrap();
    assert_eq!((report.checked, report.extra, report.repaired), (4, 1, 1), "{report:?}");
    assert_eq!(plant.stored("out").await, plant.stored("in").await);
}

#[tokio::test]
async fn a_destination_that_is_sharded_by_another_key_keeps_the_order() {
    let plant = Plant::on(&cluster().await.router).await;
    plant.shard("out", cluster().await).await;
    plant.delivery(deleting(json!({ "mode": "mirror" }))).await;
    let event = |operation, id: i32, site| {
        json!({ "operation": operation, "key": { "_id": id }, "document": { "_id": id, "site": site } }).to_string()
    };
    let events = (0..4).flat_map(|id| {
        [
            event("insert", id, "a"),
            event("update", id, "b"),
            event("delete", id, ""),
            event("insert", id, "a"),
        ]
    });
    let receipts = plant.deliver(String::from_iter(events) + &event("delete", 0, "")).await;
    assert_eq!(verdicts(&receipts).concat(), "", "{receipts:?}");
    assert_eq!(plant.stored("out").await, [1, 2, 3].map(|id| doc! { "_id": id, "site": "a" }));
}

#[tokio::test]
async fn a_watch_gives_the_former_document_where_the_collection_keeps_it() {
    let plant = Plant::on(replica_set().await).await;
    plant.insert([doc! { "_id": 1, "v": 0 }]).await;
    plant.collector(json!({ "operation": "watch", "pre_images": true })).await;
    plant.collect().await;
    let source = plant.collection("in");
    let bump = doc! { "$inc": { "v": 1 } };
    source.update_one(doc! {}, bump.clone()).await.unwrap();
    let (run, text) = plant.run(json!({})).await.unwrap();
    assert!(text.contains(r#""before":null"#), "{text}");
    expect(&run.warnings[0], "pre_images_missing", &[r#"collMod: "in""#]);

    let keep = doc! { "collMod": "in", "changeStreamPreAndPostImages": { "enabled": true } };
    plant.database.run_command(keep).await.unwrap();
    source.update_one(doc! {}, bump).await.unwrap();
    source.delete_one(doc! {}).await.unwrap();
    let before =
        Vec::from_iter(plant.take(2).await.iter().map(|message| message["before"].clone()));
    assert_eq!(before, [json!({ "_id": 1, "v": 1 }), json!({ "_id": 1, "v": 2 })]);
}

/// A large batch is also converted on several cores, which must leave each receipt with its message.
#[tokio::test]
async fn a_copy_goes_by_inserts_and_ends_as_replacements_would_have() {
    let server = eclusa_tests::Server::start(&[]);
    let plant = Plant::on(&server).await;
    plant.database.create_collection("out").validator(doc! { "v": { "$ne": 2500 } }).await.unwrap();
    plant.collection("out").insert_one(doc! { "_id": 2000, "old": true }).await.unwrap();
    plant.delivery(json!({ "mode": "replace", "keys": "_id" })).await;
    let line = |id: i32, v: i32| format!("{}\n", json!({ "_id": id, "v": v }));
    plant.deliver(String::from_iter((0..200).map(|n| line(n, n)))).await;

    let keyless = |n| if n == 2900 { "{}\n".into() } else { line(n, n) };
    let (_, receipts) = plant.try_deliver(String::from_iter((200..3000).map(keyless))).await;
    let others = (200..).zip(&receipts).filter(|(_, receipt)| receipt.upserted == 0);
    let others = others.map(|(n, own)| (n, own.modified, own.rejected.len()));
    assert_eq!(Vec::from_iter(others), [(2000, 1, 0), (2500, 0, 1), (2900, 0, 1)]);
    let status = server.administer(doc! { "serverStatus": 1 }).await.unwrap();
    assert!(status.get_document("opcounters").unwrap().get_i64("insert").unwrap() > 2000);

    // Inserts have no order, so a key that comes twice must not go by them.
    plant.deliver(String::from_iter((0..800).map(|n| line(3000 + n % 400, 3000 + n)))).await;
    let kept = (0..3000).filter(|n| ![2500, 2900].contains(n)).map(|n| (n, n));
    let expected = kept.chain((3000..3400).map(|n| (n, n + 400)));
    let expected = Vec::from_iter(expected.map(|(id, v)| doc! { "_id": id, "v": v }));
    assert!(plant.stored("out").await == expected);
}
