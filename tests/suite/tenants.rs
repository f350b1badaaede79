//! The role `configure`: what a tenant may change, and the ways round that which are closed.

use bson::doc;
use eclusa::{Configuration, Item, Scope};
use eclusa_tests::{Client, Receiver, Service};
use serde_json::{Value, json};

use crate::fixture::{Plant, SINCE, UNDONE, eventually, expect, merged, queue, readings, saw};

const APP: &str = "/v1/applications/app";

/// `app` may read `in` and `out`, and an admin has given it the webhook `w`. The application `hidden`
/// uses the same database.
async fn site() -> (Plant, Receiver, Service, Client) {
    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    plant.application(json!({ "read": ["in", "out"] })).await.unwrap();
    let receiver = Receiver::start();
    let url = format!("{}?code=t0ken", receiver.url);
    let headers = json!({ "X-Site": "7" });
    let webhook = json!({ "url": url, "secret": Receiver::SECRET, "headers": headers });
    plant.try_webhook(webhook).await.unwrap();
    let other = json!({ "connection": "db", "deliveries": { "d": { "collection": "theirs" } } });
    plant.runtime.edit(Item::Application("hidden".into())).put(other).await.unwrap();
    let service = plant.eclusa.serve(&[]);
    let tenant = plant.client(&service, "cms", "--role configure --scope app");
    (plant, receiver, service, tenant)
}

/// Checks that a save, a dry run and a preview are all refused for this reason, at this key.
#[track_caller]
fn expect_refusal(tenant: &Client, job: &str, keys: Value, reason: &str, key: &str) {
    let route = format!("{APP}/{job}");
    for reply in [
        tenant.put(&route, keys.clone()),
        tenant.put(&format!("{route}?dry_run=true"), keys.clone()),
        tenant.post(&format!("{route}/preview"), json!({ "definition": keys })),
    ] {
        let problem = reply.expect(403);
        assert_eq!(problem["details"]["reason"], reason, "{problem}");
        assert_eq!(problem["field"], format!("applications.app.{}.{key}", job.replace('/', ".")));
    }
}

#[tokio::test]
async fn a_tenant_builds_a_flow_and_takes_it_down_again() {
    let (plant, receiver, _service, tenant) = site().await;
    let webhook = tenant.get(&format!("{APP}/webhooks/w")).expect(200);
    assert!(!webhook.to_string().contains("orders"), "{webhook}");
    let webhook = merged(webhook, json!({ "concurrency": 2, "host": { "expect_every": "1h" } }));
    tenant.put(&format!("{APP}/webhooks/w"), webhook).expect(200);
    tenant.put(&format!("{APP}/deliveries/d"), json!({ "collection": "out" })).expect(200);
    let collector =
        json!({ "collection": "in", "filter": SINCE, "every": "1h", "deliver_to": ["d", "w"] });
    let preview =
        tenant.post(&format!("{APP}/collectors/c/preview"), json!({ "definition": collector }));
    assert_eq!(preview.expect(200)["output"].as_array().unwrap().len(), 2);
    tenant.put(&format!("{APP}/collectors/c"), collector).expect(200);

    eventually("both have them", async || {
        saw((plant.count("out", doc! {}).await, receiver.taken().len())) == (2, 2)
    })
    .await;
    let arrival = &receiver.arrivals()[0];
    assert!(arrival.target == "/orders?code=t0ken" && arrival.headers["x-site"] == "7");
    assert_eq!(plant.runtime.history("app").await.unwrap()[0].who, "token:cms");
    tenant.post(&format!("{APP}/pause"), json!({})).expect(200);
    tenant.send("DELETE", &format!("{APP}/deliveries/d"), "").expect(409);
    for job in ["collectors/c", "deliveries/d", "webhooks/w"] {
        tenant.send("DELETE", &format!("{APP}/{job}"), "").expect(200);
    }
}

#[tokio::test]
async fn a_tenant_cannot_say_where_a_webhook_sends_or_as_whom() {
    let (plant, receiver, _service, tenant) = site().await;
    let before = plant.runtime.get(&Item::Application("app".into())).await.unwrap().revision;
    let read = tenant.get(&format!("{APP}/webhooks/w")).expect(200);
    expect_refusal(&tenant, "webhooks/new", read.clone(), "webhook", "url");
    let origin = receiver.origin();
    for (key, value) in [
        ("url", json!(format!("{origin}/admin?code=***"))),
        ("url", json!(format!("{origin}/***"))),
        // A right guess gets the same answer as a wrong one.
        ("url", json!(format!("{origin}/orders?code=t0ken"))),
        ("secret", json!(Receiver::SECRET)),
        ("secret_url", json!(receiver.url)),
        ("url_env", json!("ECLUSA_TOKEN")),
        ("secret_env", json!("ECLUSA_TOKEN")),
        ("secret_file", json!("data/key")),
        ("previous_secret", json!(Receiver::SECRET)),
        ("headers", json!({ "X-Site": "8" })),
        ("headers", Value::Null),
        ("secret_headers", json!({ "Authorization": "other" })),
        ("signed", json!(false)),
        ("method", json!("DELETE")),
        ("proxy", json!(origin)),
        ("oauth2", json!({ "token_url": origin, "client_id": "a", "client_secret": "b" })),
        ("verify_certificate", json!(false)),
        ("ca_certificate", json!("text")),
    ] {
        expect_refusal(
            &tenant,
            "webhooks/w",
            merged(read.clone(), json!({ key: value })),
            "key",
            key,
        );
    }
    assert_eq!(plant.runtime.get(&Item::Application("app".into())).await.unwrap().revision, before);

    // A webhook that an admin has left out keeps its secrets, and only an admin brings it back.
    plant.application(json!({ "webhooks": {} })).await.unwrap();
    expect_refusal(&tenant, "webhooks/w", read, "webhook", "url");
}

#[tokio::test]
async fn a_tenant_reads_writes_and_deletes_only_where_an_admin_has_let_it() {
    let (plant, _receiver, _service, tenant) = site().await;
    let route = format!("{APP}/deliveries/d");
    let deleting = |collection| {
        let host = json!({ "allow_delete": true });
        json!({ "collection": collection, "mode": "delete", "keys": "n", "host": host })
    };
    expect_refusal(
        &tenant,
        "deliveries/d",
        json!({ "collection": "theirs" }),
        "collection",
        "collection",
    );
    expect_refusal(&tenant, "deliveries/d", deleting("out"), "delete", "host.allow_delete");
    let lookup = json!({ "collection": "out", "host": { "lookup": "theirs" } });
    assert_eq!(tenant.put(&route, lookup).expect(422)["details"]["reason"], "ungranted");
    let join = json!({ "collection": "in", "pipeline": [{ "$unionWith": "theirs" }] });
    for keys in [json!({ "collection": "theirs" }), queue(json!({ "collection": "theirs" })), join]
    {
        let preview = json!({ "definition": keys });
        tenant.post(&format!("{APP}/collectors/c/preview"), preview).expect(422);
    }

    plant.delivery(deleting("archive")).await;
    tenant.put(&route, merged(deleting("archive"), json!({ "keys": "k" }))).expect(200);
    tenant.put(&format!("{APP}/deliveries/e"), json!({ "collection": "archive" })).expect(200);
    expect_refusal(&tenant, "deliveries/d", deleting("out"), "delete", "host.allow_delete");
    expect_refusal(&tenant, "deliveries/e", deleting("archive"), "delete", "host.allow_delete");
}

#[tokio::test]
async fn a_tenant_feeds_no_job_outside_its_scope_and_learns_of_none() {
    let (plant, _receiver, service, tenant) = site().await;
    for name in ["hidden/d", "hidden/none", "none/none"] {
        let collector = json!({ "collection": "in", "deliver_to": ["w", name] });
        expect_refusal(&tenant, "collectors/c", collector, "route", "deliver_to");
        let delivery = json!({ "collection": "out", "host": { "copy_to": name } });
        expect_refusal(&tenant, "deliveries/d", delivery, "route", "host.copy_to");
        let webhook = tenant.get(&format!("{APP}/webhooks/w")).expect(200);
        let webhook = merged(webhook, json!({ "reply_to": name }));
        expect_refusal(&tenant, "webhooks/w", webhook, "route", "reply_to");
    }
    plant.collector(json!({ "deliver_to": "hidden/d" })).await;
    let other_documents = json!({ "collection": "out", "deliver_to": "hidden/d" });
    expect_refusal(&tenant, "collectors/c", other_documents.clone(), "route", "deliver_to");
    let both = plant.client(&service, "both", "--role configure --scope app --scope hidden");
    both.put(&format!("{APP}/collectors/c"), other_documents).expect(200);
    plant.collector(json!({})).await;

    let marking = queue(json!({ "collection": "in", "filter": UNDONE, "deliver_to": "app/w" }));
    plant.runtime.edit(Item::Collector("hidden/c".into())).put(marking.clone()).await.unwrap();
    plant.eclusa.line("token create hidden --role collect --scope app/c").ok();
    let route = format!("{APP}/collectors/c");
    let answers = [
        (tenant.put(&route, json!({ "collection": "in", "deliver_to": "none" })), 422, "app/w"),
        (tenant.put(&route, marking), 200, "post_collect_shared"),
        (tenant.send("DELETE", &route, ""), 200, "removed"),
        (tenant.send("DELETE", &format!("{APP}/webhooks/w"), ""), 403, "in_use"),
    ];
    for (reply, status, word) in answers {
        let said = reply.expect(status).to_string();
        assert!(said.contains(word) && !said.contains("hidden"), "{said}");
    }
    let refusal = plant.eclusa.line("token create part --role configure --scope app/w");
    assert!(refusal.code == Some(2) && refusal.err.contains("whole applications"), "{refusal:?}");
}

#[tokio::test]
async fn a_confined_runtime_refuses_every_other_kind_of_change() {
    let plant = Plant::new().await;
    plant.application(json!({ "read": "out" })).await.unwrap();
    let other = Item::Application("other".into());
    plant.runtime.edit(other.clone()).put(json!({ "connection": "db" })).await.unwrap();
    let tenant = plant.runtime.confined_to(Scope::new(["app"]).unwrap());
    let [own, foreign] = ["app/d", "other/d"].map(|job| Item::Delivery(job.into()));
    let delivery = json!({ "collection": "out" });
    tenant.edit(own.clone()).put(delivery.clone()).await.unwrap();

    let before = plant.runtime.export().await.unwrap().to_json();
    let application = Item::Application("app".into());
    let wider = Configuration::parse("applications.app.connection = 'db'").unwrap();
    let mirror = json!({ "from": "db", "to": "db" });
    let outcomes = [
        tenant.edit(foreign).put(delivery).await,
        tenant.edit(other).enable(false).await,
        tenant.apply(&wider).await,
        tenant.trying(&wider).compare().await.map(|tried| tried.applied),
        tenant.edit(application.clone()).put(json!({ "connection": "db" })).await,
        tenant.edit(application.clone()).rename("mine").await,
        tenant.edit(application).delete().await,
        tenant.edit(own).rename("e").await,
        tenant.edit(Item::Mirror("m".into())).put(mirror).await,
        tenant.edit(Item::Connection("db".into())).put(before["connections"]["db"].clone()).await,
    ];
    outcomes.into_iter().for_each(|outcome| expect(&outcome.unwrap_err(), "forbidden", &[]));
    expect(&tenant.rolling_back("app").to(1).save().await.unwrap_err(), "forbidden", &[]);
    assert_eq!(plant.runtime.export().await.unwrap().to_json(), before);
}
