//! Saving: what is refused, what is warned of, and what comes back out.

use eclusa::{Configuration, Item};
use eclusa_tests::Eclusa;
use serde_json::{Value, json};

use crate::fixture::{AUTHORITY, Plant, codes, expect};

const FILE: &str = r#"
[connections.plant-db]
uri = "mongodb://127.0.0.1:1"
database = "plant"

[applications.plant]
connection = "plant-db"
variables = { line = "Estação 1" }

[applications.plant.collectors.events]
collection = "events"
cron = "*/5 * * * *"
time_zone = "UTC"
sort = { z = 1, a = { "$meta" = "textScore" }, b = -1 }
deliver_to = ["plant/state"]

[applications.plant.deliveries.state]
collection = "state"
mode = "UPSERT"
keys = "line, tag"
"#;

fn apply(eclusa: &Eclusa, content: impl AsRef<[u8]>) -> eclusa_tests::Printed {
    eclusa.write("file", content);
    eclusa.run(&["apply", "file", "--json"])
}

#[test]
fn an_export_is_taken_back_in_both_formats() {
    let eclusa = Eclusa::default();
    eclusa.apply(FILE);
    let json = eclusa.run(&["export", "--json"]).out;
    for exported in [eclusa.run(&["export"]).out, json.clone()] {
        let other = Eclusa::default();
        apply(&other, exported).ok();
        assert_eq!(other.run(&["export", "--json"]).out, json);
    }
}

#[test]
fn a_file_as_editors_save_it_gives_the_same() {
    let clean = Eclusa::default();
    let windows = format!("\u{feff}{}\r\n\r\n", FILE.replace('\n', "\r\n"));
    clean.apply(FILE);
    for content in
        [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        let eclusa = Eclusa::default();
        apply(&eclusa, content).ok();
        assert_eq!(eclusa.run(&["export"]).out, clean.run(&["export"]).out);
    }
    let message = |content: Vec<u8>| apply(&clean, content).problems()[0]["message"].to_string();
    assert!(
        message(FILE.chars().map(|c| c as u8).collect()).contains("not UTF-8 text, from line 8")
    );
    assert!(
        message(FILE.replace("\"plant\"", "“plant”").into()).contains("Line 4 has curly quotes")
    );
    for pasted in ["{\n“connections”: {}}", "{\n\u{a0}\"connections\": {}}"] {
        assert!(message(pasted.into()).contains("Line 2 has curly quotes"), "{pasted}");
    }
    for commented in ["// The plant\n{}", "/* The plant */ {}"] {
        assert!(message(commented.into()).contains("Not valid JSON, at line 1"), "{commented}");
    }
}

#[test]
fn every_fault_is_named_and_nothing_is_half_saved() {
    let eclusa = Eclusa::default();
    let printed = apply(&eclusa, FILE.replace("sort =", "srot =").replace("UPSERT", "merge"));
    let found: Vec<_> = printed
        .problems()
        .iter()
        .map(|problem| format!("{} {}", problem["field"], problem["hint"]))
        .collect();
    assert_eq!(printed.code, Some(2));
    assert!(
        found[0].contains("applications.plant.collectors.events.srot") && found[0].contains("sort"),
        "{found:?}"
    );
    assert!(
        found[1].contains("applications.plant.deliveries.state.mode")
            && found[1].contains("upsert"),
        "{found:?}"
    );
    assert_eq!(
        apply(&eclusa, FILE.replace("\"state\"", "state")).problems()[0]["details"]["line"],
        "18"
    );

    eclusa.write("file", FILE);
    eclusa.run(&["apply", "file", "--dry-run"]).ok();
    assert_eq!(
        eclusa.run(&["export", "--json"]).json(),
        json!({ "connections": {}, "applications": {} })
    );
}

#[test]
fn apply_leaves_the_others_and_delete_respects_references() {
    let eclusa = Eclusa::default();
    eclusa.apply(FILE);
    eclusa.apply("[applications.other]\nconnection = 'plant-db'");
    let refusal =
        |kind, name| eclusa.run(&["delete", kind, name, "--json"]).problems()[0]["code"].clone();
    assert_eq!(
        [
            refusal("connection", "plant-db"),
            refusal("delivery", "plant/state"),
            refusal("collector", "plant/evnts")
        ],
        ["in_use", "in_use", "not_found"]
    );
    for (kind, name) in [
        ("collector", "plant/events"),
        ("delivery", "plant/state"),
        ("application", "plant"),
        ("application", "other"),
        ("connection", "plant-db"),
    ] {
        eclusa.run(&["delete", kind, name]).ok();
    }
    assert_eq!(eclusa.run(&["export"]).out, "");
}

#[tokio::test]
async fn a_uri_with_a_secret_is_refused_and_not_echoed() {
    let plant = Plant::new().await;
    let uris = [
        "u:hunter2@host",
        "u:hun@ter2@host",
        "u:hun/ter2@host",
        "u:hun?ter2@host",
        "host/?tlsCertificateKeyFilePassword=hunter2",
        "host/?AUTHMECHANISMPROPERTIES=a:hunter2",
    ];
    for uri in uris {
        let problem =
            plant.connect(json!({ "uri": format!("mongodb://{uri}") })).await.unwrap_err();
        expect(&problem, "uri_has_credentials", &["connections.db.uri"]);
        assert!(!format!("{problem:?}").contains("ter2"));
    }
}

#[tokio::test]
async fn each_service_has_its_checks() {
    let plant = Plant::new().await;
    let refused: [(Value, &str); 10] = [
        (json!({ "uri": "mongodb://h/?tlsCAFile=global-bundle.pem" }), "ca_certificate"),
        (json!({ "uri": "mongodb://h/?tlsInsecure=true" }), "verify_certificate"),
        (json!({ "uri": "mongodb://h/?w=0" }), "w=0"),
        (json!({ "uri": "mongodb://%2Ftmp%2Fnone.sock" }), "socket"),
        (json!({ "service": "atlas" }), "mongodb+srv://"),
        (
            json!({ "service": "atlas", "uri": "mongodb+srv://a.eclusa.test", "tls": false }),
            "requires TLS",
        ),
        (json!({ "service": "cosmos-db", "tls": false }), "requires TLS"),
        (json!({ "service": "documentdb" }), "Amazon"),
        (json!({ "ca_certificate": "global-bundle.pem" }), "no certificate"),
        (json!({ "password_env": "HOME", "username": "u" }), "only a configuration file"),
    ];
    for (keys, word) in refused {
        expect(&plant.connect(keys).await.unwrap_err(), "config_invalid", &[word]);
    }
    let cosmos = "mongodb://acct.eclusa.test:10255/?ssl=true&replicaSet=globaldb&retrywrites=false&maxIdleTimeMS=120000&appName=@acct@";
    assert!(
        plant
            .connect(json!({ "service": "cosmos-db", "uri": cosmos }))
            .await
            .unwrap()
            .warnings
            .is_empty()
    );
    let managed = json!({
        "service": "DocumentDB",
        "ca_certificate": AUTHORITY.pem(),
        "replica_set": "rs0",
        "retry_writes": true,
    });
    assert_eq!(codes(&plant.connect(managed).await.unwrap().warnings), ["setting_ignored"; 2]);
}

#[tokio::test]
async fn settings_out_of_range_name_their_field() {
    let plant = Plant::new().await;
    let cases = [
        json!({ "limit": 0 }),
        json!({ "limit": 10_000_001 }),
        json!({ "every": "5" }),
        json!({ "cron": "61 * * * *" }),
        json!({ "deliver_to": "nowhere" }),
        json!({ "collection": "system.users" }),
        json!({ "format": "bson" }),
        json!({ "host": { "a": 1 } }),
    ];
    for keys in cases {
        let field = format!(
            "applications.app.collectors.c.{}",
            keys.as_object().unwrap().keys().next().unwrap()
        );
        expect(&plant.try_collector(keys).await.unwrap_err(), "config_invalid", &[&field]);
    }
    expect(
        &plant.try_delivery(json!({ "mode": "update" })).await.unwrap_err(),
        "config_invalid",
        &["d.keys"],
    );
    expect(
        &plant.application(json!({ "limits": { "memroy": 1 } })).await.unwrap_err(),
        "config_invalid",
        &["\"memory\""],
    );
    expect(
        &Configuration::parse(r#"{"connections": {}, "connections": {}}"#).unwrap_err(),
        "config_invalid",
        &["twice"],
    );
    expect(
        &plant.runtime.get(&Item::Connection("bd".into())).await.unwrap_err(),
        "not_found",
        &["db"],
    );
}

#[test]
fn a_store_from_a_later_release_is_left_alone() {
    let eclusa = Eclusa::default();
    eclusa.apply(FILE);
    rusqlite::Connection::open(eclusa.path("data/eclusa.db"))
        .unwrap()
        .execute(
            "UPDATE records SET value = ? WHERE key = 'store '",
            [br#"{"format": 99, "state": "in-use"}"#],
        )
        .unwrap();
    assert_eq!(eclusa.run(&["export", "--json"]).problems()[0]["details"]["reason"], "newer");
}
