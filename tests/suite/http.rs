//! The HTTP API of `eclusa serve`.

use std::io::{Read, Write};

use bson::doc;
use eclusa_tests::{Client, Eclusa, Printed, probe};
use serde_json::{Value, json};

use crate::fixture::{AUTHORITY, Plant, SINCE, eventually, readings, saw};

const MESSAGES: &str = "/v1/applications/app/deliveries/d/messages";
const RUNS: &str = "/v1/applications/app/collectors/c/runs";

#[test]
fn a_token_is_made_and_required_everywhere_but_for_health() {
    let eclusa = Eclusa::default();
    let mut command = eclusa.command(&["serve", "--json"]);
    command.env_remove("ECLUSA_TOKEN");
    let service = eclusa.serve_with(command);
    let stranger = Client::new(service.port);
    let token = std::fs::read_to_string(eclusa.path("data/token")).unwrap();
    let owner = stranger.header("Authorization", &format!("Bearer {}", token.trim()));

    let paths = owner.get("/openapi.json").expect(200)["paths"].take();
    for (path, methods) in paths.as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let path = path.replace(['{', '}'], "");
            let method = method.to_uppercase();
            let expected = if ["/healthz", "/readyz"].contains(&path.as_str()) { 200 } else { 401 };
            assert_eq!(
                [
                    stranger.send(&method, &path, "").status,
                    service.client().send(&method, &path, "").status
                ],
                [expected; 2],
                "{path}"
            );
            assert_ne!(
                owner.send(&method, &path, "").body["details"]["reason"],
                "route",
                "{path} is described but not served"
            );
        }
    }
    assert!(service.stop().success());
    let log = eclusa.log();
    assert!(
        !log.contains(token.trim())
            && log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()),
        "{log}"
    );
}

#[tokio::test]
async fn configuration_has_dry_runs_revisions_and_problems_in_both_languages() {
    let plant = Plant::new().await;
    let service = plant.eclusa.serve(&[]);
    let api = service.client();
    let path = "/v1/connections/new";
    let keys =
        json!({ "uri": plant.uri, "database": "local", "username": "u", "password": "hunter2" });
    api.put(&format!("{path}?dry_run=true"), keys.clone()).expect(200);
    api.get(path).expect(404);
    api.put(path, keys.clone()).expect(200);
    let read = api.get(path);
    assert_eq!(read.body, json!({ "uri": plant.uri, "database": "local", "username": "u" }));
    let guarded = api.header("If-Match", read.headers["etag"].to_str().unwrap());
    guarded.put(path, json!({ "uri": plant.uri, "database": "local" })).expect(200);
    assert_eq!(guarded.put(path, keys).expect(412)["code"], "revision_mismatch");
    assert_eq!(api.post(&format!("{path}/test"), json!({})).expect(200)["ok"], true);
    assert_eq!(
        api.post("/v1/connection-tests", json!({ "uri": plant.uri, "database": "none" }))
            .expect(200)["problem"]["code"],
        "database_not_found"
    );

    let refused = api
        .header("Accept-Language", "fr, en;q=0.5, pt-BR;q=0.8")
        .put("/v1/applications/app/collectors/c", json!({ "collection": "in", "limt": 1 }))
        .expect(422);
    assert_eq!(
        (&refused["field"], &refused["hint"]),
        (&json!("applications.app.collectors.c.limt"), &json!("Você quis dizer \"limit\"?"))
    );
    assert_eq!(api.send("PUT", path, "{").expect(400)["code"], "request_invalid");
    assert_eq!(api.send("PATCH", path, "").expect(405)["code"], "request_invalid");
    assert_eq!(api.send("DELETE", "/v1/connections/db", "").expect(409)["code"], "in_use");
    api.send("DELETE", path, "").expect(200);
    assert_eq!(api.get("/v1/export").expect(200), plant.runtime.export().await.unwrap().to_json());
}

#[tokio::test]
async fn a_run_keeps_its_messages_until_they_are_acknowledged() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    plant
        .collector(json!({
            "filter": SINCE.replace("}}}", r#"}}, "n": {"$gte": "{{from}}"}}"#),
            "parameters": "from",
            "limit": 1,
        }))
        .await;
    let service = plant.eclusa.serve(&[]);
    let api = service.client();
    let body = json!({ "parameters": { "from": 1 } });
    let once = api.header("Idempotency-Key", "k");
    let first = once.post(RUNS, body.clone()).expect(200);
    assert_eq!(
        (&first["messages"][0]["payload"]["n"], &first["more"], &first["warnings"]),
        (&json!(1), &json!(true), &json!([]))
    );
    assert_eq!(once.post(RUNS, body.clone()).expect(200), first);
    assert_eq!(
        once.post(RUNS, json!({ "parameters": { "from": 0 } })).expect(422)["code"],
        "idempotency_key_reused"
    );
    assert_eq!(api.post(RUNS, body).expect(200)["messages"][0]["payload"]["n"], 2);
    assert_eq!(api.post(RUNS, json!({})).expect(422)["code"], "parameter_missing");

    let id = first["messages"][0]["id"].as_str().unwrap();
    let state = || api.get(&format!("/v1/messages/{id}")).expect(200)["state"].take();
    assert_eq!(state(), "pending");
    for pending in [1, 0] {
        let answer = api.post(&RUNS.replace("runs", "ack"), json!({ "ids": [id, id] }));
        assert_eq!(answer.expect(200)["acknowledged"], pending);
    }
    assert_eq!(state(), "delivered");
}

#[tokio::test]
async fn serve_picks_up_another_processs_change_and_a_poll_waits_for_it() {
    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    plant.collector(json!({ "filter": SINCE })).await;
    let service = plant.eclusa.serve(&[]);
    let api = service.client();
    let poll = std::thread::spawn(move || {
        api.get("/v1/applications/app/collectors/c/messages?wait=60").expect(200)
    });
    plant.collector(json!({ "filter": SINCE, "every": "1h" })).await;
    assert_eq!(poll.join().unwrap()["messages"][1]["payload"]["n"], 1);
}

#[tokio::test]
async fn messages_are_taken_in_three_forms_and_answered_with_receipts() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "template": { "_id": "{{payload}}" } })).await;
    let service = plant.eclusa.serve(&["--body-limit", "1KiB"]);
    let api = service.client();
    let waiting = format!("{MESSAGES}?wait=true");
    let typed = |kind| api.header("Content-Type", kind);

    let unsaved = json!({ "definition": { "collection": "out" }, "payload": r#"{"_id": 6}"# });
    let once = api.header("Idempotency-Key", "k");
    assert_eq!(
        once.post(MESSAGES, json!(1)).expect(202),
        once.post(MESSAGES, json!(1)).expect(202)
    );
    assert_eq!(once.post(&waiting, json!(1)).expect(200)["inserted"], 1);
    typed("text/plain; charset=utf-8").send("POST", &waiting, "two\nlines").expect(200);
    assert_eq!(
        typed("application/x-ndjson").send("POST", &waiting, "2\r\n3",).expect(200)["receipts"][1]
            ["inserted"],
        1
    );
    assert_eq!(
        typed("application/x-ndjson").send("POST", MESSAGES, "4\n{\n5").expect(400)["details"]["line"],
        2
    );
    assert_eq!(
        api.post(&MESSAGES.replace("messages", "preview"), unsaved).expect(200)["output"],
        json!([{ "insert": { "_id": 6 } }])
    );
    typed("text/csv").send("POST", MESSAGES, "7").expect(415);
    api.post(MESSAGES, json!("x".repeat(2000))).expect(413);
    api.post("/v1/applications/app/deliveries/none/messages", json!(1)).expect(404);
    assert_eq!(
        plant.stored("out").await,
        [doc! { "_id": 1 }, doc! { "_id": 2 }, doc! { "_id": 3 }, doc! { "_id": "two\nlines" }]
    );

    let refused = api.post(&waiting, json!(1)).expect(422);
    let dead = api.get("/v1/messages?state=dead&job=app/d").expect(200)["messages"][0].take();
    assert_eq!(
        (
            &refused["code"],
            &refused["details"]["message_id"],
            &dead["receipt"]["rejected"][0]["index"]
        ),
        (&json!("duplicate_key"), &dead["id"], &json!(0))
    );
    plant.collection("out").drop().await.unwrap();
    api.post(&format!("/v1/messages/{}/retry", dead["id"].as_str().unwrap()), json!({}))
        .expect(200);
    eventually("the retry was delivered", async || {
        *saw(&api.get("/v1/messages").expect(200)["messages"][0]["state"]) == "delivered"
    })
    .await;

    let metrics = api.get("/metrics").expect(200);
    for line in [
        r#"eclusa_receipts_total{application="app",name="d",state="dead"} 1"#,
        "eclusa_guest_seconds_total{",
        "eclusa_backlog_messages{",
    ] {
        assert!(metrics.as_str().unwrap().contains(line), "{metrics}");
    }
}

#[tokio::test]
async fn a_full_outbox_answers_429() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "enabled": false })).await;
    let service = plant.eclusa.serve(&["--outbox-limit", "1KiB"]);
    service.client().post(MESSAGES, json!("x".repeat(2000))).expect(202);
    let full = service.client().post(MESSAGES, json!({}));
    assert!(full.headers.contains_key("retry-after") && full.expect(429)["code"] == "outbox_full");
}

#[tokio::test]
async fn plugins_are_uploaded_swapped_and_rolled_back() {
    let plant = Plant::new().await;
    let service = plant.eclusa.serve(&[]);
    let api = service.client();
    api.send("POST", "/v1/plugins", probe("1.0.0")).expect(201);
    api.put("/v1/applications/app/deliveries/d", json!({ "collection": "out", "plugin": "probe" }))
        .expect(200);
    api.send("POST", "/v1/plugins", probe("1.1.0")).expect(201);
    let handled_by = || {
        let id = api.post(&format!("{MESSAGES}?wait=true"), json!(1)).expect(200)["id"].take();
        api.get(&format!("/v1/messages/{}", id.as_str().unwrap())).expect(200)["plugin"].take()
    };
    api.put("/v1/applications/app/plugin", json!({ "plugin": "probe@1.1.0" })).expect(200);
    assert_eq!(handled_by(), "probe@1.1.0");
    api.send("POST", "/v1/applications/app/plugin/rollback", "").expect(200);
    assert_eq!(handled_by(), "probe@1.0.0");
    api.send("DELETE", "/v1/plugins/probe@1.0.0", "").expect(409);
    api.send("DELETE", "/v1/plugins/probe@1.1.0", "").expect(204);
    assert_eq!(api.get("/v1/applications/app/status").expect(200)["swaps"][0]["cause"], "rollback");
}

#[test]
fn it_speaks_https_with_a_certificate() {
    use tokio_rustls::rustls::pki_types::pem::PemObject;
    use tokio_rustls::rustls::{
        ClientConfig, ClientConnection, RootCertStore, StreamOwned, crypto, pki_types,
    };

    let eclusa = Eclusa::default();
    eclusa.write("identity.pem", AUTHORITY.issue());
    let unusable = Printed::of(
        &mut eclusa.command(&[
            "serve",
            "--tls-certificate",
            "identity.pem",
            "--tls-key",
            "none.pem",
        ]),
        b"",
    );
    assert_eq!(unusable.code, Some(2));
    let service = eclusa.serve(&["--tls-certificate", "identity.pem", "--tls-key", "identity.pem"]);

    let mut roots = RootCertStore::empty();
    roots
        .add(pki_types::CertificateDer::from_pem_slice(AUTHORITY.pem().as_bytes()).unwrap())
        .unwrap();
    let config = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions();
    let session = ClientConnection::new(
        config.unwrap().with_root_certificates(roots).with_no_client_auth().into(),
        "localhost".try_into().unwrap(),
    );
    let mut stream = StreamOwned::new(
        session.unwrap(),
        std::net::TcpStream::connect(("127.0.0.1", service.port)).unwrap(),
    );
    let mut answer = [0; 12];
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    stream.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 200");
}
