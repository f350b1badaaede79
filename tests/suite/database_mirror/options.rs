//! Validators, capped and clustered collections, and views.

use bson::{Document, doc};
use mongodb::options::{ClientOptions, Credential};
use serde_json::json;

use super::{Mirror, Side};
use crate::connections::{PASSWORD, with_users};
use crate::fixture::{replica_set, saw, unique};

fn at_least(n: i32) -> Document {
    doc! { "n": { "$gte": n } }
}

#[tokio::test]
async fn a_validator_is_copied_and_followed_and_refuses_no_document_of_the_source() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    let schema = doc! { "$jsonSchema": { "required": ["name"] } };
    source.command(doc! { "create": "users", "validator": schema }).await;
    source.fill("users", 0..300).await;
    source.fill("orders", 0..3).await;
    mirror.start().await;
    assert!(copy.collection("users").insert_one(doc! {}).await.is_err());

    source.set("users", 0, doc! { "n": -1 }).await;
    source.fill("users", 300..302).await;
    let moderate =
        doc! { "collMod": "orders", "validator": at_least(100), "validationLevel": "moderate" };
    source.command(moderate).await;
    mirror.expect_equal().await;

    source.fill("orders", 3..5).await;
    source.command(doc! { "collMod": "orders", "validationAction": "warn" }).await;
    source.command(doc! { "collMod": "users", "validator": {} }).await;
    mirror.expect_equal().await;
    mirror.expect_agreement().await;
}

#[tokio::test]
async fn a_user_who_may_not_bypass_gets_a_validator_that_only_warns() {
    let server = with_users().await;
    let mut mirror = Mirror::between(replica_set().await, server).await;
    let mut options = ClientOptions::parse(server.uri()).await.unwrap();
    let root = Credential::builder().username("cms".to_owned());
    options.credential = Some(root.password(PASSWORD.to_owned()).build());
    let database = mongodb::Client::with_options(options).unwrap().database(&unique("mirrored"));
    mirror.copy = Side { uri: server.uri(), database };
    let Mirror { source, copy, .. } = &mirror;
    copy.command(doc! { "createUser": "writer", "pwd": PASSWORD, "roles": ["readWrite"] }).await;
    let user = json!({ "username": "writer", "password": PASSWORD, "auth_database": copy.database.name() });
    mirror.connect("office", copy, user).await;

    source.command(doc! { "create": "users", "validator": at_least(100) }).await;
    source.fill("users", 0..3).await;
    source.unique_index("users").await;
    mirror.save(json!({})).await;
    let expect_documents = async || {
        mirror.expect_equal_but(&["users"]).await;
        let difference = async || mirror.comparison().documents("users", false).await.unwrap();
        mirror.run_until("they came", async || saw(difference().await).is_none()).await;
    };
    expect_documents().await;
    let options = copy.options("users").await;
    assert_eq!(options.get_document("validator").unwrap(), &at_least(100));
    assert_eq!(options.get_str("validationAction").unwrap(), "warn");
    source.trade("users", 0, 1).await;
    expect_documents().await;
    mirror.expect_agreement().await;

    // This role may not change a validator either, which must not hold the documents up.
    source.command(doc! { "collMod": "users", "validator": at_least(200) }).await;
    source.fill("users", 3..6).await;
    mirror.expect_refusal(&["users", "validator"]).await;
    expect_documents().await;
}

#[tokio::test]
async fn a_capped_collection_keeps_its_order_as_it_wraps_and_follows_a_new_size() {
    let mirror = Mirror::new().await;
    let source = &mirror.source;
    source.command(doc! { "create": "by count", "capped": true, "size": 1 << 20, "max": 50 }).await;
    source.command(doc! { "create": "by size", "capped": true, "size": 4096 }).await;
    let append = async |numbers: std::ops::Range<i32>| {
        let entry = |n: i32| doc! { "_id": n ^ 21, "text": "x".repeat(n as usize % 40) };
        for name in ["by count", "by size"] {
            source.insert(name, numbers.clone().map(entry)).await;
        }
    };
    append(0..200).await;
    mirror.start().await;
    for numbers in [200..210, 210..900] {
        let last = (numbers.end - 1) ^ 21;
        append(numbers).await;
        source.set("by count", last, doc! { "text": "changed" }).await;
        mirror.expect_equal().await;
    }

    // The documents that fit only the larger size come before the mirror has seen that size.
    source.command(doc! { "collMod": "by count", "cappedMax": 120 }).await;
    source.command(doc! { "collMod": "by size", "cappedSize": 16_384 }).await;
    append(900..1000).await;
    mirror.expect_equal().await;
    source.command(doc! { "collMod": "by count", "cappedMax": 10 }).await;
    append(1000..1001).await;
    mirror.expect_equal().await;
    mirror.expect_agreement().await;
}

#[tokio::test]
async fn a_clustered_collection_is_copied_without_its_expiry() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    let index = doc! { "key": { "_id": 1 }, "unique": true, "name": "by time" };
    source
        .command(doc! { "create": "events", "clusteredIndex": index, "expireAfterSeconds": 60 })
        .await;
    source.fill("events", 0..4).await;
    source.unique_index("events").await;
    mirror.start().await;

    source.command(doc! { "collMod": "events", "expireAfterSeconds": 30 }).await;
    source.trade("events", 0, 1).await;
    source.delete("events", doc! { "_id": 2 }).await;
    mirror.expect_equal().await;
    assert_eq!(Vec::from_iter(copy.options("events").await.keys()), ["clusteredIndex"]);
    mirror.expect_agreement().await;
}

#[tokio::test]
async fn views_are_copied_and_followed() {
    let mirror = Mirror::new().await;
    let Mirror { source, copy, .. } = &mirror;
    let view = |verb: &str, name: &str, on: &str, least| {
        doc! { verb: name, "viewOn": on, "pipeline": [{ "$match": at_least(least) }] }
    };
    source.fill("orders", 0..10).await;
    source.command(view("create", "large", "orders", 5)).await;
    source.command(view("create", "huge", "large", 8)).await;
    let mut collated = view("create", "collated", "missing", 0);
    collated.insert("collation", doc! { "locale": "pt" });
    source.command(collated).await;
    mirror.start().await;
    assert_eq!(copy.count("huge", doc! {}).await, 2);

    source.command(view("collMod", "huge", "orders", 9)).await;
    source.command(view("create", "later", "orders", 1)).await;
    mirror.expect_equal().await;
    assert_eq!(copy.count("huge", doc! {}).await, 1);
    mirror.expect_agreement().await;
}
