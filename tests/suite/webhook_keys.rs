//! Saving a webhook: its URL, its secrets and its certificates.

use axum::http::StatusCode;
use eclusa::{AuditFilter, Item, Payloads};
use eclusa_tests::{Arrival, Printed, Receiver};
use serde_json::json;

use crate::fixture::{AUTHORITY, Plant, codes, expect, merged};

const TOKEN: &str = "t0ken-of-the-erp";

async fn post(plant: &Plant) -> eclusa::Result<()> {
    plant.runtime.send("app/w", Payloads::Json("1"), None).await?;
    plant.runtime.flush("app/w").await
}

#[tokio::test]
async fn a_mistake_names_its_key_and_never_quotes_a_secret() {
    let plant = Plant::new().await;
    let cases = [
        (json!({ "url": null }), "url", "url"),
        (json!({ "url": "erp.example/orders" }), "url", "https://"),
        (json!({ "url": "file:///etc/passwd" }), "url", "https://"),
        (json!({ "url": format!("https://me:{TOKEN}@erp.example") }), "url", "credential"),
        (json!({ "secret_url": format!("https://erp.example/{TOKEN}") }), "secret_url", "url"),
        (json!({ "url": null, "url_env": "HOME" }), "url_env", "only a"),
        (json!({ "secret": TOKEN }), "secret", "base64"),
        (
            json!({ "secret": null, "secret_env": "HOME" }),
            "secret_env",
            "only a configuration file",
        ),
        (json!({ "secret_headers_env": { "X": "HOME" } }), "secret_headers_env", "only a"),
        (json!({ "secrett": TOKEN }), "secrett", "Did you mean \"secret\""),
        (json!({ "headers": { "Webhook-Id": "1" } }), "headers", "itself"),
        (json!({ "headers": { "X": "a\r\nY: b" } }), "headers.X", "line break"),
        (json!({ "secret_headers": { format!("X: {TOKEN}"): "" } }), "secret_headers", "no colon"),
        (json!({ "secret_headers": format!("X: {TOKEN}") }), "secret_headers", "table"),
        (json!({ "batch": 1001 }), "batch", "1000"),
        (json!({ "host": { "allow_delete": true } }), "host.allow_delete", "lookup"),
        (json!({ "url": "http://erp.example", "ca_certificate": AUTHORITY.pem() }), "url", "TLS"),
    ];
    let valid = json!({ "url": "https://erp.example/orders", "secret": Receiver::SECRET });
    for (keys, field, words) in cases {
        let problem = plant.try_webhook(merged(valid.clone(), keys)).await.unwrap_err();
        expect(&problem, problem.code(), &[words]);
        assert_eq!(problem.field(), Some(&*format!("applications.app.webhooks.w.{field}")));
        assert!(!json!(problem).to_string().contains(TOKEN), "{problem}");
    }

    let doubtful = json!({ "url": "http://erp.example", "secret": "c2hvcnQ" });
    assert_eq!(
        codes(&plant.try_webhook(doubtful).await.unwrap().warnings),
        ["webhook_insecure"; 2]
    );
    let rival =
        plant.runtime.edit(Item::Delivery("app/w".into())).put(json!({ "collection": "out" }));
    expect(&rival.await.unwrap_err(), "config_invalid", &["one set of names"]);
    plant.collector(json!({ "deliver_to": "w" })).await;
    assert!(plant.eclusa.line("delete webhook app/w").err.contains("in_use"));
    assert_eq!(plant.eclusa.line("pause app/w").ok(), "app/w: paused\n");
    expect(&post(&plant).await.unwrap_err(), "job_disabled", &["app/w"]);
}

#[tokio::test]
async fn secrets_are_stored_sealed_and_never_go_to_another_host() {
    let plant = Plant::new().await;
    let receiver = Receiver::start();
    let other = Receiver::start();
    let file = format!(
        "[applications.app]\nconnection = 'db'\n[applications.app.webhooks.w]\nurl = '{}'\n\
         secret_env = 'SECRET'\nsecret_headers_env.Authorization = 'BEARER'",
        receiver.url
    );
    plant.eclusa.write("site.toml", file);
    let mut apply = plant.eclusa.command(&["apply", "site.toml"]);
    assert!(Printed::of(&mut apply, b"").err.contains("secret_env: The environment variable"));
    apply.env("SECRET", format!("{}\n", Receiver::SECRET)).env("BEARER", format!("Bearer {TOKEN}"));
    assert!(Printed::of(&mut apply, b"").ok().contains("added webhook app/w"));
    assert!(!Printed::of(&mut apply, b"").ok().contains("changed"));

    // What is exported can be applied again, with another path on the same host.
    let exported = plant.eclusa.line("export").ok().to_owned();
    plant.eclusa.apply(&exported.replace("/orders", "/v2/orders"));
    receiver.answer(async |arrival: Arrival| {
        (StatusCode::FORBIDDEN, format!("unknown: {:?}", arrival.headers["authorization"]))
    });
    plant.application(json!({})).await.unwrap();
    expect(&post(&plant).await.unwrap_err(), "webhook_failed", &["Bearer ***"]);
    assert_eq!(receiver.arrivals()[0].headers["authorization"], format!("Bearer {TOKEN}"));

    let mut keys = plant.runtime.get(&Item::Webhook("app/w".into())).await.unwrap().value;
    keys["secret_headers"]["Authorization"] = "Bearer other".into();
    let changes = plant.try_webhook(keys.clone()).await.unwrap().changes;
    assert_eq!(changes[0].keys, ["secret_headers.authorization"]);
    keys["secret_headers"]["Authorization"] = "".into();
    keys["url"] = other.url.clone().into();
    let warnings = codes(&plant.try_webhook(keys).await.unwrap().warnings);
    assert_eq!(warnings, ["password_missing", "password_missing", "messages_redirected"]);
    expect(&post(&plant).await.unwrap_err(), "password_missing", &["host or port"]);
    expect(&plant.finding("password_missing").await, "password_missing", &["secret"]);
    assert!(other.arrivals().is_empty());

    let audit = json!(plant.runtime.audit(AuditFilter::default()).await.unwrap()).to_string();
    let files = ["eclusa.db", "eclusa.db-wal"].map(|name| plant.eclusa.path("data").join(name));
    let stored =
        files.map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned());
    assert!(audit.contains("webhook.change") && audit.contains("(changed)"));
    for text in [exported, audit, stored.concat()] {
        assert!(!text.contains(TOKEN) && !text.contains(&Receiver::SECRET[6..30]));
    }
}

#[tokio::test]
async fn tls_takes_a_private_authority_and_a_client_certificate() {
    let plant = Plant::new().await;
    let receiver = Receiver::start_with_tls(&AUTHORITY);
    let mut keys = json!({
        "url": receiver.url,
        "secret": Receiver::SECRET,
        "ca_certificate": eclusa_tests::Authority::new("Another CA").pem(),
        "client_certificate": AUTHORITY.issue_to("plant"),
    });
    plant.try_webhook(keys.clone()).await.unwrap();
    expect(&post(&plant).await.unwrap_err(), "certificate_invalid", &["UnknownIssuer", "ca_file"]);
    assert_eq!(codes(&plant.findings().await), ["certificate_invalid"]);

    keys["ca_certificate"] = AUTHORITY.pem().into();
    plant.try_webhook(keys).await.unwrap();
    post(&plant).await.unwrap();
    assert_eq!((receiver.taken().len(), plant.findings().await.len()), (2, 0));
    assert!(!plant.eclusa.line("export").ok().contains("PRIVATE KEY"));
}

#[tokio::test]
async fn over_http_it_is_saved_previewed_sent_to_and_measured() {
    let plant = Plant::new().await;
    let receiver = Receiver::start();
    let service = plant.eclusa.serve(&[]);
    let admin = service.client();
    let route = "/v1/applications/app/webhooks/w";
    admin.put(route, json!({ "url": receiver.url, "secret": Receiver::SECRET })).expect(200);
    let saved = json!({ "url": receiver.url, "signed": true });
    assert_eq!(admin.get("/v1/applications/app/webhooks").expect(200)["webhooks"]["w"], saved);
    let trial = json!({ "definition": saved, "payload": "[1]" });
    assert_eq!(
        admin.post(&format!("{route}/preview"), trial).expect(200)["output"][0]["post"][0],
        1
    );

    let sender = plant.client(&service, "line", "--role send --scope app/w");
    let receipt = sender.post(&format!("{route}/messages?wait=true"), json!([1])).expect(200);
    assert_eq!(receipt["sent"], 1);
    assert_eq!(receiver.taken(), [(receipt["id"].as_str().unwrap().to_owned(), json!([1]))]);
    let metrics = admin.get("/metrics").expect(200).to_string();
    assert!(metrics.contains(r#"name=\"w\",effect=\"sent\"} 1"#), "{metrics}");
    assert_eq!(admin.post(&format!("{route}/replay"), json!({})).expect(200)["replayed"], 1);
}
