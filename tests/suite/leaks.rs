//! No secret and no payload reaches somebody who may not read it.

use std::process::Command;

use bson::doc;
use eclusa::{Item, Payloads};
use eclusa_tests::{Client, Eclusa, Receiver, guest};
use serde_json::{Value, json};

use crate::fixture::{Plant, eventually, on_both_stores, saw};

on_both_stores!(a_backup_brings_no_revoked_token_back);

const NEEDLE: &str = "N33DLE";

async fn a_backup_brings_no_revoked_token_back(plant: Plant) {
    let Plant { runtime, eclusa, .. } = plant;
    runtime.close().await;
    let create = |name| {
        let made = eclusa.line(&format!("token create {name} --role view --json")).json();
        format!("Bearer {}", made["token"].as_str().unwrap())
    };
    let tokens = ["kept", "revoked"].map(create);
    let statuses = |eclusa: &Eclusa| {
        let service = eclusa.serve(&[]);
        let status = |token| {
            Client::new(service.port).header("Authorization", token).get("/v1/status").status
        };
        let statuses = tokens.each_ref().map(|token| status(token));
        service.stop();
        statuses
    };
    eclusa.line("store backup monday").ok();
    eclusa.line("token revoke revoked").ok();
    for _ in 0..2 {
        eclusa.line("store restore monday --replace").ok();
        assert_eq!(statuses(&eclusa), [200, 401]);
    }

    // Here the revocation is lost with the store.
    let other = Eclusa::default();
    let restored = other.run(&["store", "restore", eclusa.path("monday").to_str().unwrap()]);
    assert!(restored.code == Some(0) && restored.err.contains("kept, revoked"), "{restored:?}");
    assert_eq!(statuses(&other), [401, 401]);
    other.line("token confirm kept").ok();
    assert_eq!(statuses(&other), [200, 401]);
    let service = other.serve(&[]);
    let listed = service.client().get("/v1/tokens").expect(200);
    assert_eq!([0, 1].map(|at| &listed["tokens"][at]["confirmed"]), [true, false]);
    assert_eq!(
        service.client().post("/v1/tokens/revoked/confirm", json!({})).expect(200)["confirmed"],
        true
    );
}

/// All that a client gets from the routes that tell of `app`.
fn seen_by(client: &Client) -> String {
    let routes = [
        "/v1/status",
        "/v1/doctor",
        "/v1/export",
        "/v1/applications",
        "/v1/audit",
        "/v1/applications/app",
        "/v1/applications/app/status",
        "/v1/applications/app/webhooks/w",
        "/v1/applications/app/collectors/c/checkpoint",
        "/v1/messages/causes",
        "/metrics",
    ];
    routes.map(|route| client.get(route).body.to_string()).concat()
}

#[tokio::test]
async fn only_a_role_that_reads_payloads_sees_a_value_in_a_problem() {
    let plant = Plant::new().await;
    plant.insert([doc! { "v": NEEDLE }]).await;
    plant.collection("out").insert_one(doc! { "_id": NEEDLE }).await.unwrap();
    plant.collector(json!({ "pipeline": [{ "$project": { "v": { "$toInt": "$v" } } }] })).await;
    plant.delivery(json!({})).await;
    plant.send([json!({ "_id": NEEDLE })]).await;
    plant.failure().await;

    let service = plant.eclusa.serve(&[]);
    let [viewer, operator] =
        ["view", "operate"].map(|role| plant.client(&service, role, &format!("--role {role}")));
    assert!(operator.get("/v1/status").body.to_string().contains(NEEDLE));
    assert!(!operator.get("/metrics").body.to_string().contains(NEEDLE));
    let seen = seen_by(&viewer);
    assert!(!seen.contains(NEEDLE) && seen.contains("query_refused"), "{seen}");

    plant.collector(json!({ "filter": { "v": { "$gt": "{{last_run}}" } } })).await;
    assert!(plant.failure().await.to_string().contains(NEEDLE));
    let seen = seen_by(&viewer);
    assert!(!seen.contains(NEEDLE) && seen.contains("watermark_not_date"), "{seen}");
}

/// Another process reads the files, since closing one would end this one's locks on it.
pub(crate) fn stored_text(eclusa: &Eclusa) -> String {
    let mut read = Command::new("sh");
    let read =
        read.args(["-c", "cat eclusa.db*"]).current_dir(eclusa.path("data")).output().unwrap();
    assert!(read.status.success());
    String::from_utf8_lossy(&read.stdout).into_owned()
}

/// Sends a message through the webhook, and gives the path and the headers that it came with.
async fn request(plant: &Plant, receiver: &Receiver) -> (String, String) {
    plant.runtime.send("app/w", Payloads::Json("1"), None).await.unwrap();
    plant.runtime.flush("app/w").await.unwrap();
    let arrival = receiver.arrivals().pop().unwrap();
    (arrival.target, format!("{:?}", arrival.headers))
}

#[tokio::test]
async fn a_webhooks_path_query_and_headers_are_encrypted_and_hidden() {
    let plant = Plant::new().await;
    let receiver = Receiver::start();
    let origin = receiver.origin();
    let target = format!("/hooks/P{NEEDLE}?code=Q{NEEDLE}&sig=Q{NEEDLE}%2B&Q{NEEDLE}==");
    let headers =
        json!({ "X-Auth-Key": format!("H{NEEDLE}"), "x-functions-key": format!("I{NEEDLE}") });
    let keys = json!({ "url": format!("{origin}{target}"), "secret": Receiver::SECRET, "headers": headers });
    plant.try_webhook(keys).await.unwrap();
    let is_whole = async || {
        let (own, headers) = request(&plant, &receiver).await;
        own == target
            && ["H", "I"].iter().all(|start| headers.contains(&format!("{start}{NEEDLE}")))
    };
    assert!(is_whole().await);

    let exported = plant.eclusa.line("export").ok().to_owned();
    let audit = plant.eclusa.line("audit --json").ok().to_owned();
    assert!(
        ![&exported, &audit, &stored_text(&plant.eclusa)].iter().any(|text| text.contains(NEEDLE))
    );
    let service = plant.eclusa.serve(&[]);
    assert!(!seen_by(&plant.client(&service, "operator", "--role operate")).contains(NEEDLE));
    let route = "/v1/applications/app/webhooks/w";
    let shown = service.client().get(route).expect(200);
    assert_eq!(shown["url"], format!("{origin}/hooks/P{NEEDLE}?code=***&sig=***&***"));
    assert_eq!(shown["headers"], json!({ "X-Auth-Key": "***", "x-functions-key": "***" }));

    service.client().put(route, shown).expect(200);
    service.stop();
    assert!(is_whole().await);
    plant.eclusa.apply(&exported);
    assert!(is_whole().await);
    plant.eclusa.apply(&exported.replace("\nurl =", "\nsecret_url ="));
    assert!(is_whole().await);
    assert!(!plant.eclusa.log().contains(NEEDLE));
}

#[tokio::test]
async fn a_whole_url_can_be_a_secret() {
    let plant = Plant::new().await;
    let receiver = Receiver::start();
    let target = format!("/workflows/{NEEDLE}/run?sp=%2Frun&sig={NEEDLE}");
    let url = format!("{}{target}", receiver.origin());
    let hook = Item::Webhook("app/w".into());

    plant.try_webhook(json!({ "secret_url": url, "secret": Receiver::SECRET })).await.unwrap();
    assert_eq!(request(&plant, &receiver).await.0, target);
    let shown: Value = plant.runtime.get(&hook).await.unwrap().value;
    assert_eq!(
        shown,
        json!({ "secret_url": format!("{}/***", receiver.origin()), "signed": true })
    );
    plant.try_webhook(shown).await.unwrap();
    assert_eq!(request(&plant, &receiver).await.0, target);

    let file = plant
        .eclusa
        .line("export")
        .ok()
        .replace(&format!("secret_url = \"{}/***\"", receiver.origin()), "url_env = \"FLOW\"");
    plant.eclusa.write("site.toml", file);
    let mut apply = plant.eclusa.command(&["apply", "site.toml"]);
    assert!(apply.env("FLOW", format!("{url}2")).output().unwrap().status.success());
    eventually("it is in use", async || {
        saw(request(&plant, &receiver).await.0) == format!("{target}2")
    })
    .await;
    assert!(!stored_text(&plant.eclusa).contains(NEEDLE));
}

#[tokio::test]
async fn only_the_log_has_what_a_plugin_prints() {
    let plant = Plant::new().await;
    plant.runtime.add_plugin(guest("eclusa-rogue")).await.unwrap();
    plant.collector(json!({ "plugin": "rogue", "act": "print-and-panic", "target": NEEDLE })).await;
    let problem = json!(plant.failure().await).to_string();
    assert!(problem.contains("after printing") && !problem.contains(NEEDLE), "{problem}");
    assert!(plant.eclusa.line("collect app/c").err.contains(NEEDLE));
}
