//! A mirror's replacements: they displace the holder of a unique key, and store the same bytes.

use bson::{Bson, Document, RawDocumentBuf, Timestamp, doc, rawdoc};
use eclusa::{Item, MessageState};
use eclusa_tests::Server;
use mongodb::{ClientSession, Collection};
use serde_json::{Value, json};

use crate::fixture::{
    Plant, cluster, codes, eventually, expect, of_job, replica_set, saw, verdicts,
};
use crate::mirror::bytes;
use crate::modes::deleting;

/// Runs the watch once, which must leave no message dead. Returns whether more is waiting.
async fn step(plant: &Plant) -> bool {
    let (run, _) = plant.run(json!({})).await.unwrap();
    let delivered = run.delivered.unwrap();
    assert_eq!((run.stopped, delivered.failed), (None, 0));
    run.more
}

/// Delivers every change so far, and compares the copy with its source.
async fn expect_equal(plant: &Plant) {
    // A change stream keeps the order, so all other changes have come when this one has.
    let last = doc! { "_id": bson::oid::ObjectId::new() };
    let mut marker = last.clone();
    marker.extend(doc! { "site": "a", "u": "last", "v": "last" });
    plant.insert([marker]).await;
    eventually("the last change came", async || {
        !step(plant).await && saw(plant.count("out", last.clone()).await) == 1
    })
    .await;
    let (source, copy) =
        (bytes(&plant.collection("in")).await, bytes(&plant.collection("out")).await);
    let only = |one: &[RawDocumentBuf], other: &[RawDocumentBuf]| {
        let only = one.iter().filter(|document| !other.contains(document));
        Vec::from_iter(only.map(|document| document.as_bytes().escape_ascii().to_string()))
    };
    assert!(
        source == copy,
        "source: {:#?}\ncopy: {:#?}",
        only(&source, &copy),
        only(&copy, &source)
    );
}

/// Makes a unique index, with a space in its name.
async fn index(plant: &Plant, collection: &str, mut index: Document) {
    index.insert("name", format!("by {}", index.get("key").unwrap()));
    index.insert("unique", true);
    let command = doc! { "createIndexes": collection, "indexes": [index] };
    plant.database.run_command(command).await.unwrap();
}

async fn with_indexes(indexes: &[Document]) -> Plant {
    let plant = Plant::on(replica_set().await).await;
    for definition in indexes {
        index(&plant, "in", definition.clone()).await;
        index(&plant, "out", definition.clone()).await;
    }
    plant
}

fn with_id(id: i32, fields: &Document) -> Document {
    doc! { "_id": id }.into_iter().chain(fields.clone()).collect()
}

async fn set(plant: &Plant, id: i32, fields: &Document) {
    plant.collection("in").replace_one(doc! { "_id": id }, fields).await.unwrap();
}

/// The document 0 takes the fields `taken` after the `holders` have given them up. Its first event
/// is the earliest, and so carries them while the holders still have them in the copy. The
/// `bystanders` never change, so the copy would lose one that is displaced.
async fn pass_on(
    indexes: &[Document],
    holders: &[Document],
    taken: Document,
    bystanders: &[Document],
) {
    let plant = with_indexes(indexes).await;
    let spare = |id: i32| doc! { "u": -1 - id, "v": -1 - id, "w": { "u": -1 - id } };
    let documents = [&[spare(0)], holders, bystanders].concat();
    // The bystanders come first in the collection, where a careless query would find them.
    let documents = (0..documents.len() as i32).zip(&documents).rev();
    plant.insert(documents.map(|(id, fields)| with_id(id, fields))).await;
    plant.mirror(json!({}), json!({})).await;
    step(&plant).await;
    plant.update(doc! { "_id": 0 }, doc! { "$set": { "early": true } }).await;
    for id in 1..=holders.len() as i32 {
        set(&plant, id, &spare(id)).await;
    }
    set(&plant, 0, &taken).await;
    expect_equal(&plant).await;
}

#[tokio::test]
async fn two_documents_trade_a_unique_value() {
    let plant = with_indexes(&[doc! { "key": { "u": 1 } }]).await;
    plant.insert([doc! { "_id": 1, "u": "a" }, doc! { "_id": 2, "u": "b" }]).await;
    plant.mirror(json!({}), json!({})).await;
    step(&plant).await;
    for (id, value) in [(1, "spare"), (2, "a"), (1, "b")] {
        plant.update(doc! { "_id": id }, doc! { "$set": { "u": value } }).await;
    }
    expect_equal(&plant).await;
}

#[tokio::test]
async fn a_unique_value_passes_from_a_deleted_document_to_another() {
    let plant = with_indexes(&[doc! { "key": { "u": 1 } }]).await;
    plant.insert([doc! { "_id": 1, "u": "a" }, doc! { "_id": 2, "u": "b" }]).await;
    plant.mirror(json!({}), json!({})).await;
    step(&plant).await;
    plant.update(doc! { "_id": 2 }, doc! { "$set": { "early": true } }).await;
    plant.collection("in").delete_one(doc! { "_id": 1 }).await.unwrap();
    plant.update(doc! { "_id": 2 }, doc! { "$set": { "u": "a" } }).await;
    expect_equal(&plant).await;
}

#[tokio::test]
async fn a_compound_index_displaces_only_the_holder_of_the_whole_key() {
    let indexes = [doc! { "key": { "u": 1, "v": -1 } }];
    let bystanders = [doc! { "u": 1, "v": 3 }, doc! { "u": 2 }];
    pass_on(&indexes, &[doc! { "u": 1, "v": 2 }], doc! { "u": 1.0, "v": 2_i64 }, &bystanders).await;
    pass_on(&indexes, &[doc! { "u": 1 }], doc! { "u": 1, "v": null }, &bystanders).await;
}

#[tokio::test]
async fn a_partial_or_sparse_index_displaces_no_document_that_it_leaves_out() {
    for is_hidden in [false, true] {
        let partial = doc! { "key": { "u": 1 }, "partialFilterExpression": { "on": true }, "hidden": is_hidden };
        let held = doc! { "u": 1, "on": true };
        pass_on(
            &[partial],
            std::slice::from_ref(&held),
            held.clone(),
            &[doc! { "u": 1, "on": false }],
        )
        .await;
    }
    let sparse = doc! { "key": { "u": 1 }, "sparse": true };
    pass_on(&[sparse], &[doc! { "u": null }], doc! { "u": null }, &[doc! {}, doc! {}]).await;
}

#[tokio::test]
async fn a_multikey_index_displaces_each_holder_of_an_item() {
    let simple = [doc! { "key": { "u": 1 } }];
    let holders = [doc! { "u": [1, 9] }, doc! { "u": 2 }, doc! { "u": [[3, 4]] }];
    pass_on(&simple, &holders, doc! { "u": [1, 2, [3, 4]] }, &[doc! { "u": [3, 4] }]).await;
    pass_on(&simple, &[doc! { "u": [] }], doc! { "u": [] }, &[doc! {}]).await;

    let item = |u: i32, v: i32| doc! { "u": u, "v": v };
    let compound = [doc! { "key": { "w.u": 1, "w.v": 1 } }];
    let crossed = doc! { "w": [item(1, 8), item(9, 2)] };
    pass_on(&compound, &[doc! { "w": [item(1, 2)] }], doc! { "w": item(1, 2) }, &[crossed]).await;
}

#[tokio::test]
async fn a_collated_index_displaces_the_holder_of_an_equal_text() {
    let collation = doc! { "locale": "pt", "strength": 2 };
    let simple = [doc! { "key": { "u": 1 }, "collation": &collation }];
    let bystanders = [doc! { "u": "acao" }];
    pass_on(&simple, &[doc! { "u": "AÇÃO" }], doc! { "u": "ação" }, &bystanders).await;
    pass_on(&simple, &[doc! { "u": { "a": "É" } }], doc! { "u": { "a": "é" } }, &bystanders).await;

    let item = |u: &str, v: &str| doc! { "u": u, "v": v };
    let compound = [doc! { "key": { "w.u": 1, "w.v": -1 }, "collation": collation }];
    let holders = [doc! { "w": item("A", "B") }, doc! { "w": item("C", "D") }];
    let taken = doc! { "w": [item("e", "f"), item("c", "d"), item("a", "b")] };
    pass_on(&compound, &holders, taken, &[doc! { "w": [item("a", "d"), item("c", "f")] }]).await;
}

#[tokio::test]
async fn one_replacement_displaces_a_holder_in_each_index() {
    let indexes = [doc! { "key": { "u": 1 } }, doc! { "key": { "v": 1 } }];
    let holders = [doc! { "u": 1, "v": 8 }, doc! { "u": 9, "v": Bson::MaxKey }];
    pass_on(&indexes, &holders, doc! { "u": 1, "v": Bson::MaxKey }, &[doc! { "u": 2, "v": 1 }])
        .await;
}

fn event(operation: &str, key: Value, document: Value) -> String {
    json!({ "operation": operation, "key": key, "document": document }).to_string()
}

/// The source has only the document 0, whose keys the documents 1 and 2 hold in the copy.
async fn with_stale_copy(server: &Server) -> Plant {
    let plant = Plant::on(server).await;
    for collection in ["in", "out"] {
        index(&plant, collection, doc! { "key": { "u": 1 } }).await;
    }
    plant.insert([doc! { "_id": 0, "u": [1, 2] }]).await;
    plant
        .collection("out")
        .insert_many((1..4).map(|id| doc! { "_id": id, "u": id }))
        .await
        .unwrap();
    plant.mirror(json!({}), json!({})).await;
    plant
}

async fn ids(plant: &Plant) -> Vec<i32> {
    plant.stored("out").await.iter().map(|document| document.get_i32("_id").unwrap()).collect()
}

#[tokio::test]
async fn a_receipt_counts_each_displaced_document_as_deleted() {
    let plant = with_stale_copy(replica_set().await).await;
    let totals = plant.run(json!({})).await.unwrap().0.delivered.unwrap();
    assert_eq!((totals.deleted, totals.upserted, totals.failed), (2, 1, 0));
    assert_eq!(ids(&plant).await, [0, 3]);

    plant.delivery(deleting(json!({ "mode": "replace", "keys": "_id" }))).await;
    expect(&plant.rejection(r#"{"_id": 4, "u": 3}"#).await, "duplicate_key", &[]);
}

#[tokio::test]
async fn nothing_is_displaced_where_the_holder_may_have_a_right_to_its_key() {
    for case in ["no index at the source", "archive", "filter", "template", "post", "second writer"]
    {
        let plant = with_stale_copy(replica_set().await).await;
        let matching = |filter| json!({ "pipeline": [{ "$match": filter }] });
        match case {
            "no index at the source" => plant.collection("in").drop_indexes().await.unwrap(),
            "archive" => {
                plant
                    .mirror(matching(json!({ "operationType": { "$ne": "delete" } })), json!({}))
                    .await
            }
            "filter" => plant.mirror(matching(json!({ "fullDocument.u": 1 })), json!({})).await,
            "template" => {
                plant.mirror(json!({}), json!({ "template": { "u": "{{payload.u}}" } })).await
            }
            "post" => drop(plant.deliver(event("delete", json!({ "_id": 9 }), Value::Null)).await),
            _ => drop(
                plant
                    .runtime
                    .edit(Item::Delivery("app/e".into()))
                    .put(json!({ "collection": "out" }))
                    .await
                    .unwrap(),
            ),
        }
        plant.run(json!({})).await.unwrap();
        let dead = plant.runtime.messages(of_job("app/d", MessageState::Dead)).await.unwrap();
        assert_eq!(
            codes(dead.iter().flat_map(|record| &record.problem)),
            ["duplicate_key"],
            "{case}"
        );
        assert_eq!(ids(&plant).await, [1, 2, 3], "{case}");
    }
}

#[tokio::test]
async fn a_retry_that_overwrites_displaces_no_later_holder() {
    let plant = with_indexes(&[doc! { "key": { "u": 1 } }]).await;
    let validate = async |validator: Document| {
        plant.database.run_command(doc! { "collMod": "out", "validator": validator }).await.unwrap()
    };
    validate(doc! { "u": "none" }).await;
    plant.insert([doc! { "_id": 1, "u": "a" }]).await;
    plant.mirror(json!({}), json!({})).await;
    plant.run(json!({})).await.unwrap();
    let dead = plant.runtime.messages(of_job("app/d", MessageState::Dead)).await.unwrap();
    validate(doc! {}).await;
    set(&plant, 1, &doc! { "u": "b" }).await;
    plant.insert([doc! { "_id": 2, "u": "a" }]).await;
    expect_equal(&plant).await;

    let id = dead[0].message.id;
    plant.eclusa.line(&format!("message retry {id} --overwrite"));
    plant.run(json!({})).await.unwrap();
    assert_eq!(codes(&plant.runtime.message(id).await.unwrap().problem), ["duplicate_key"]);
    assert_eq!(plant.count("out", doc! { "_id": 2, "u": "a" }).await, 1);
}

#[tokio::test]
async fn a_displacement_of_unknown_outcome_is_safe_to_repeat() {
    let server = Server::start(&["--replSet", "rs0"]);
    Server::initiate(&[&server]).await;
    let plant = with_stale_copy(&server).await;
    let unconfirmed =
        doc! { "failCommands": ["delete"], "writeConcernError": { "code": 64, "errmsg": "late" } };
    let before = server.fail_point("failCommand", doc! { "times": 1 }, unconfirmed).await;
    step(&plant).await;
    assert_eq!(server.fail_point("failCommand", "off", doc! {}).await, before + 1);
    assert_eq!(ids(&plant).await, [0, 3]);
}

#[tokio::test]
async fn a_document_that_moves_between_shards_is_kept_whichever_event_comes_first() {
    let plant = Plant::new().await;
    plant.delivery(deleting(json!({ "mode": "mirror" }))).await;
    let at = |operation, site| {
        let document = json!({ "_id": 1, "site": site });
        event(operation, json!({ "site": site, "_id": 1 }), document)
    };
    let moves = [
        at("insert", "a"),
        at("insert", "b"),
        at("delete", "a"),
        at("delete", "b"),
        at("insert", "c"),
    ];
    for (events, site) in [(&moves[..3], "b"), (&moves[3..], "c")] {
        assert_eq!(verdicts(&plant.deliver(events.concat()).await).concat(), "");
        assert_eq!(plant.stored("out").await, [doc! { "_id": 1, "site": site }]);
    }
}

#[tokio::test]
async fn an_unsharded_copy_follows_documents_that_move_between_shards() {
    let plant = Plant::sharded().await;
    let site = |n: i32| ["a", "b"][n as usize % 2];
    plant.insert((0..12).map(|id| doc! { "_id": id, "site": site(id) })).await;
    plant.mirror(json!({}), json!({})).await;
    plant.drain().await;
    for id in 0..12 {
        let moved = doc! { "$set": { "site": site(id + 1) } };
        plant
            .collection("in")
            .update_one(doc! { "_id": id, "site": site(id) }, moved)
            .await
            .unwrap();
    }
    expect_equal(&plant).await;
}

#[tokio::test]
async fn a_document_that_moves_and_moves_back_in_one_transaction_stays_in_the_copy() {
    let plant = Plant::sharded().await;
    let sites = |id: i32| if id % 2 == 0 { ["a", "b"] } else { ["b", "a"] };
    plant.insert((0..8).map(|id| doc! { "_id": id, "site": sites(id)[0] })).await;
    plant.mirror(json!({}), json!({})).await;
    plant.drain().await;
    let mut session = plant.database.client().start_session().await.unwrap();
    session.start_transaction().await.unwrap();
    for id in 0..8 {
        let [home, away] = sites(id);
        for (from, to) in [(home, away), (away, home)] {
            let (key, moved) = (doc! { "_id": id, "site": from }, doc! { "$set": { "site": to } });
            plant.collection("in").update_one(key, moved).session(&mut session).await.unwrap();
        }
    }
    session.commit_transaction().await.unwrap();
    expect_equal(&plant).await;
}

#[tokio::test]
async fn a_sharded_copy_displaces_the_holder_and_not_its_twin_on_another_shard() {
    let plant = Plant::on(&cluster().await.router).await;
    for collection in ["in", "out"] {
        plant.shard(collection, cluster().await).await;
        index(&plant, collection, doc! { "key": { "site": 1, "u": 1 } }).await;
    }
    let twins = ["a", "b"].map(|site| doc! { "_id": 1, "site": site, "u": 1 });
    plant.collection("out").insert_many(&twins).await.unwrap();
    plant.insert([doc! { "_id": 2, "site": "b", "u": 1 }]).await;
    plant.mirror(json!({}), json!({})).await;
    step(&plant).await;
    assert_eq!(
        plant.stored("out").await,
        [twins[0].clone(), doc! { "_id": 2, "site": "b", "u": 1 }]
    );
}

/// The encoded fields of documents that a decoder or the server would alter, or take for a command.
fn unusual() -> Vec<Vec<u8>> {
    let nan = f64::from_bits(0xFFF0_0000_DEAD_BEEF);
    let zero = Timestamp { time: 0, increment: 0 };
    let regex = bson::Regex { pattern: "#".try_into().unwrap(), options: "i".try_into().unwrap() };
    let all = [
        rawdoc! { "$schema": "x", "a": "$a" },
        rawdoc! { "$set": { "a": 1 }, "$replaceWith": "$$ROOT" },
        rawdoc! { "a.b": 1, "": { "c.d": 2, "$e": 3 } },
        rawdoc! { "a": { "$oid": "0123456789abcdef01234567" }, "b": [{ "$numberLong": "7" }] },
        rawdoc! { "a": { "$date": "2024-03-01T00:00:00Z" }, "b": { "$ref": 1 } },
        rawdoc! { "a": nan, "b": [nan, -0.0] },
        rawdoc! { "a": zero, "b": { "c": zero } },
        rawdoc! { "a": ["S#o Paulo"], "b": regex },
        rawdoc! { "a": { "#": 1 }, "#": 2 },
        rawdoc! { "a": 1, "b": { "c": 1, "c": 2 }, "a": 2 },
        rawdoc! { "$a": "#", "b": zero },
        rawdoc! { "$a": 1, "b": 1, "b": 2 },
    ];
    // Each `#` stands for a letter in Latin-1.
    let latin = |byte: &u8| if *byte == b'#' { 0xE3 } else { *byte };
    let fields = |bytes: &[u8]| bytes[4..bytes.len() - 1].iter().map(latin).collect();
    all.iter().map(|document| fields(document.as_bytes())).collect()
}

/// Stores a document with an `_id` and these encoded fields, by the one command that takes all.
async fn store(plant: &Plant, id: i32, fields: &[u8]) {
    let length = (fields.len() as u32 + 14).to_le_bytes();
    let bytes = [&length[..], b"\x10_id\0", &id.to_le_bytes(), fields, b"\0"].concat();
    let stage = rawdoc! { "$replaceWith": { "$literal": RawDocumentBuf::from_bytes(bytes.clone()).unwrap() } };
    let command = rawdoc! { "update": "in", "updates": [{ "q": { "_id": id }, "u": [stage], "upsert": true }] };
    let reply = plant.database.run_raw_command(command).await.unwrap();
    assert_eq!(reply.get("writeErrors"), None);
    let stored = plant.collection("in").find(doc! { "_id": id }).await;
    let mut stored = stored.unwrap();
    assert!(stored.advance().await.unwrap() && stored.current().as_bytes() == bytes, "{id}");
}

#[tokio::test]
async fn an_unusual_document_is_the_same_bytes_whether_it_is_new_or_replaces_another() {
    let plant = Plant::on(replica_set().await).await;
    let unusual = unusual();
    // Each kind comes by the first copy and by an event, with and without a stale document.
    let ids = |start: i32| (start..).zip(unusual.iter().chain(&unusual));
    let stale = [0, 100].into_iter().flat_map(|start| ids(start).take(unusual.len()));
    plant
        .collection("out")
        .insert_many(stale.map(|(id, _)| doc! { "_id": id, "b": 0 }))
        .await
        .unwrap();
    for (id, fields) in ids(0) {
        store(&plant, id, fields).await;
    }
    plant.mirror(json!({}), json!({})).await;
    step(&plant).await;
    for (id, fields) in ids(100) {
        store(&plant, id, fields).await;
    }
    expect_equal(&plant).await;
}

#[tokio::test]
async fn an_unusual_document_is_the_same_bytes_in_a_copy_that_goes_by_inserts() {
    let plant = Plant::on(replica_set().await).await;
    plant.insert((0..200).map(|id| doc! { "_id": id })).await;
    plant.mirror(json!({}), json!({})).await;
    step(&plant).await;
    plant.insert((200..400).map(|id| doc! { "_id": id })).await;
    for (id, fields) in (400..).zip(unusual()) {
        store(&plant, id, &fields).await;
    }
    expect_equal(&plant).await;
}

#[tokio::test]
async fn a_unique_text_that_is_not_utf_8_passes_to_another_document() {
    let plant = with_indexes(&[doc! { "key": { "u": 1 } }]).await;
    let latin = b"\x02u\0\x02\0\0\0\xE3\0";
    store(&plant, 1, latin).await;
    plant.insert([doc! { "_id": 2, "u": 2 }]).await;
    plant.mirror(json!({}), json!({})).await;
    step(&plant).await;
    plant.update(doc! { "_id": 2 }, doc! { "$set": { "early": true } }).await;
    plant.update(doc! { "_id": 1 }, doc! { "$set": { "u": 1 } }).await;
    store(&plant, 2, latin).await;
    expect_equal(&plant).await;
}

#[tokio::test]
async fn a_sharded_copy_keeps_its_document_if_an_unusual_one_may_not_change_the_shard_key() {
    let plant = Plant::on(&cluster().await.router).await;
    plant.shard("out", cluster().await).await;
    plant.collection("out").insert_one(doc! { "_id": 1, "site": "a" }).await.unwrap();
    plant.delivery(deleting(json!({ "mode": "mirror" }))).await;
    let moved = json!({ "_id": 1, "site": "b", "a": { "$symbol": "rare" } });
    let moved = event("replace", json!({ "site": "a", "_id": 1 }), moved);
    expect(&plant.rejection(&moved).await, "write_refused", &["shard key"]);
    assert_eq!(plant.stored("out").await, [doc! { "_id": 1, "site": "a" }]);
}

const DOCUMENTS: i32 = 40;

/// One random write, or a trade of three. Returns false if a unique index of the source refuses it.
async fn change(
    source: &Collection<Document>,
    session: &mut ClientSession,
    random: &mut fastrand::Rng,
) -> bool {
    let key = doc! { "_id": random.i32(0..DOCUMENTS) };
    let other = doc! { "_id": random.i32(0..DOCUMENTS) };
    let mut text =
        || format!("{}{}", random.choice(["k", "K"]).unwrap(), random.i32(0..3 * DOCUMENTS));
    let texts = [text(), text()];
    let fields =
        doc! { "u": random.i32(0..2 * DOCUMENTS), "v": texts.to_vec(), "on": random.bool() };
    let written = async {
        match random.u8(..6) {
            0 => source.delete_one(key).session(session).await.map(drop)?,
            1 => drop(source.replace_one(key, fields).upsert(true).session(session).await?),
            2 => drop(
                source
                    .update_one(key, doc! { "$set": fields })
                    .upsert(true)
                    .session(session)
                    .await?,
            ),
            3 => drop(source.update_one(key, doc! { "$inc": { "n": 1 } }).session(session).await?),
            _ => {
                let one = source.find_one(key.clone()).session(&mut *session).await?;
                let two = source.find_one(other.clone()).session(&mut *session).await?;
                let (Some(one), Some(two)) = (one, two) else { return Ok(()) };
                let name = random.choice(["u", "v"]).unwrap();
                let spare = Bson::from(-1 - one.get_i32("_id").unwrap());
                for (key, value) in
                    [(&key, Some(&spare)), (&other, one.get(name)), (&key, two.get(name))]
                {
                    let update = doc! { "$set": { name: value } };
                    source.update_one(key.clone(), update).session(&mut *session).await?;
                }
            }
        }
        Ok::<_, mongodb::error::Error>(())
    };
    written
        .await
        .inspect_err(|error| assert!(error.to_string().contains("E11000"), "{error}"))
        .is_ok()
}

#[tokio::test]
async fn through_random_trades_deletes_and_transactions_the_copy_is_the_source() {
    let seed = std::env::var("ECLUSA_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let collation = doc! { "locale": "en", "strength": 2 };
    let plant = with_indexes(&[
        doc! { "key": { "u": 1 } },
        doc! { "key": { "v": 1 }, "collation": collation, "partialFilterExpression": { "on": true } },
    ])
    .await;
    let first = |id: i32| doc! { "_id": id, "u": id, "v": [format!("k{id}")], "on": true };
    plant.insert((0..DOCUMENTS).map(first)).await;
    // A run takes so few that the first copy has several pages, and the watch falls behind.
    plant.mirror(json!({ "limit": 7 }), json!({})).await;
    let source = plant.collection("in");
    let mut session = plant.database.client().start_session().await.unwrap();
    for _ in 0..30 {
        step(&plant).await;
        for _ in 0..random.u8(..8) {
            if random.bool() {
                change(&source, &mut session, &mut random).await;
                continue;
            }
            session.start_transaction().await.unwrap();
            let is_whole = change(&source, &mut session, &mut random).await
                && change(&source, &mut session, &mut random).await;
            match is_whole {
                true => session.commit_transaction().await.unwrap(),
                false => session.abort_transaction().await.unwrap(),
            }
        }
    }
    expect_equal(&plant).await;
}
