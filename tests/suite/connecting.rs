//! The options of a connection string, and client certificates.

use bson::doc;
use eclusa::{Configuration, Item};
use eclusa_tests::{Authority, Server, free_port};
use serde_json::json;

use crate::fixture::{AUTHORITY, Plant, codes, expect, readings};

/// Every option of the standard, by what becomes of it.
const WORKS: &str = "appName=cms authMechanism=DEFAULT authSource=admin compressors=zstd,snappy,zlib
    compressors=zlib&zlibCompressionLevel=9 directConnection=true enableOverloadRetargeting=true
    heartbeatFrequencyMS=1000 journal=true loadBalanced=false localThresholdMS=5 maxAdaptiveRetries=1
    maxConnecting=1 maxIdleTimeMS=1000 maxPoolSize=4 minPoolSize=40 readConcernLevel=local
    readPreference=nearest&maxStalenessSeconds=90&readPreferenceTags= retryReads=false
    retryWrites=false serverMonitoringMode=poll ssl=false tls=false tlsInsecure=false w=1
    w=majority&wTimeoutMS=1000";
const IGNORED: &str =
    "compressors=lz4,zstd connectTimeoutMS=1 maxPoolSize=0 serverSelectionTimeoutMS=1
    serverSelectionTryOnce=true socketTimeoutMS=1 timeoutMS=1 waitQueueTimeoutMS=1
    tlsDisableCertificateRevocationCheck=true tlsDisableOCSPEndpointCheck=true
    uuidRepresentation=standard uuidRepresentation=javaLegacy";
const REFUSED: &[(&str, &str)] = &[
    ("authMechanism=GSSAPI", "way of signing in"),
    ("authMechanism=MONGODB-AWS", "way of signing in"),
    ("authMechanism=MONGODB-OIDC", "way of signing in"),
    ("authMechanism=MONGODB-X509", "client_certificate"),
    ("authMechanismProperties=a:b", "holds a credential"),
    ("proxyHost=localhost", "SOCKS"),
    ("proxyPort=1080", "SOCKS"),
    ("proxyUsername=a", "holds a credential"),
    ("proxyPassword=a", "holds a credential"),
    ("tlsAllowInvalidCertificates=true", "verify_certificate"),
    ("tlsAllowInvalidHostnames=true", "verify_certificate"),
    ("tlsInsecure=true", "verify_certificate"),
    ("tlsCAFile=ca.pem", "ca_certificate"),
    ("tlsCertificateKeyFile=client.pem", "client_certificate"),
    ("tlsCertificateKeyFilePassword=a", "holds a credential"),
    ("w=0", "confirms no write"),
];

#[tokio::test]
async fn every_option_of_the_standard_works_or_says_why_not() {
    let plant = Plant::new().await;
    plant.insert(readings(0..1)).await;
    let connect =
        async |option| plant.connect(json!({ "uri": format!("{}/?{option}", plant.uri) })).await;
    for (options, warnings) in [(WORKS, &[][..]), (IGNORED, &["setting_ignored"])] {
        for option in options.split_whitespace() {
            assert_eq!(codes(&connect(option).await.unwrap().warnings), warnings, "{option}");
            assert_eq!(
                plant.runtime.test_connection("db").await.unwrap().problem,
                None,
                "{option}"
            );
        }
    }
    for (option, words) in REFUSED {
        let problem = connect(option).await.unwrap_err();
        expect(&problem, problem.code(), &[words]);
    }
    let of_srv = "mongodb+srv://a.example.net/?srvMaxHosts=2&srvServiceName=own";
    assert_eq!(plant.connect(json!({ "uri": of_srv })).await.unwrap().warnings, []);
}

#[tokio::test]
async fn options_that_the_driver_refuses_together_kill_no_message() {
    let plant = Plant::new().await;
    plant.connect(json!({ "uri": format!("{}/?maxConnecting=0", plant.uri) })).await.unwrap();
    plant.delivery(json!({})).await;
    let (delivered, receipts) = plant.try_deliver("{}").await;
    expect(&delivered.stopped.unwrap(), "config_invalid", &["maxConnecting"]);
    assert_eq!(receipts, []);
}

#[tokio::test]
async fn each_compressor_is_used_both_ways() {
    let server = Server::start(&[]);
    let plant = Plant::on(&server).await;
    plant.delivery(json!({ "collection": "in" })).await;
    plant.collector(json!({})).await;
    let payload = json!({ "text": "a".repeat(100_000) }).to_string();
    for (count, name) in (1..).zip(["zstd", "snappy", "zlib"]) {
        plant
            .connect(json!({ "uri": format!("{}/?compressors={name}", plant.uri) }))
            .await
            .unwrap();
        plant.deliver(payload.clone()).await;
        assert_eq!(plant.collect().await.len(), count);
        let status = server.administer(doc! { "serverStatus": 1 }).await.unwrap();
        let counts = json!(status)["network"]["compression"][name].clone();
        let bytes = [&counts["compressor"]["bytesIn"], &counts["decompressor"]["bytesOut"]];
        assert!(bytes.iter().all(|bytes| bytes.as_i64() > Some(100_000)), "{name}: {counts}");
    }
}

#[tokio::test]
async fn a_refused_connection_asks_first_whether_the_server_runs() {
    let plant = Plant::new().await;
    for replica_set in [None, Some("rs0")] {
        let uri = format!("mongodb://127.0.0.1:{},localhost:{}", free_port(), free_port());
        plant
            .connect(json!({ "uri": uri, "replica_set": replica_set, "timeout_ms": 1000 }))
            .await
            .unwrap();
        let problem = plant.runtime.test_connection("db").await.unwrap().problem.unwrap();
        expect(&problem, "server_unreachable", &["Is MongoDB running"]);
    }
}

/// A certificate for this user, and its key.
fn identity(authority: &Authority, user: &str) -> (String, String) {
    let both = authority.issue_to(user);
    let (certificate, key) = both.split_at(both.find("-----BEGIN PRIVATE").unwrap());
    (certificate.into(), key.into())
}

#[tokio::test]
async fn a_certificate_signs_in_and_its_key_is_kept_as_a_password_is() {
    let server = Server::start_with_tls(&AUTHORITY, "allowTLS", &["--auth"]);
    let user = doc! { "createUser": "CN=cms", "roles": [{ "role": "root", "db": "admin" }] };
    server.client().await.database("$external").run_command(user).await.unwrap();
    let plant = Plant::new().await;
    let (certificate, key) = identity(&AUTHORITY, "cms");
    let uri = format!("mongodb://{}", server.host());
    plant.eclusa.write("ca.pem", AUTHORITY.pem());
    plant
        .eclusa
        .write("client.pem", format!("Bag Attributes\n{key}{certificate}").replace('\n', "\r\n"));
    let file = format!(
        "[connections.db]\nuri = '{uri}'\ndatabase = 'plant'\nca_file = 'ca.pem'\nclient_certificate_file = 'client.pem'"
    );
    plant.eclusa.write("plant.toml", file);
    assert_eq!(plant.eclusa.line("apply plant.toml").err, "");
    plant.delivery(json!({ "collection": "in" })).await;
    plant.collector(json!({})).await;
    plant.deliver(r#"{"n": 1}"#).await;
    assert_eq!((plant.numbers().await, plant.findings().await), (vec![1], vec![]));

    let exported = plant.eclusa.line("export").ok().to_owned();
    let secret = key.lines().nth(1).unwrap();
    assert!(exported.contains(certificate.lines().nth(1).unwrap()) && !exported.contains(secret));
    for file in std::fs::read_dir(plant.eclusa.path("data")).unwrap().flatten() {
        let bytes = std::fs::read(file.path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(secret), "{file:?}");
    }
    plant.runtime.apply(&Configuration::parse(&exported).unwrap()).await.unwrap();
    assert!(plant.runtime.connections().await.unwrap()[0].has_client_key);

    let saved = plant.runtime.get(&Item::Connection("db".into())).await.unwrap().value;
    let test = async |changes: serde_json::Value| {
        let mut keys = saved.clone();
        keys.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        keys["timeout_ms"] = 2500.into();
        plant.runtime.test_definition(keys, Some("db")).await.map(|test| test.problem)
    };
    let named =
        json!({ "uri": format!("{uri}/?authMechanism=MONGODB-X509"), "username": "CN=cms" });
    assert_eq!([test(json!({})).await, test(named).await], [Ok(None), Ok(None)]);
    let elsewhere = test(json!({ "uri": server.uri() })).await;
    expect(&elsewhere.unwrap().unwrap(), "credential_refused", &["no stored key"]);

    let of = |(certificate, key)| json!({ "client_certificate": certificate, "client_key": key });
    let stranger = test(of(identity(&AUTHORITY, "stranger"))).await;
    expect(&stranger.unwrap().unwrap(), "credential_refused", &["$external"]);
    let untrusted = test(of(identity(&Authority::new("Other CA"), "cms"))).await;
    expect(
        &untrusted.unwrap().unwrap(),
        "certificate_invalid",
        &["refused the client certificate"],
    );

    let unfit = [
        (identity(&AUTHORITY, "cms").1, "not that of the client certificate"),
        (key.replace("BEGIN PRIVATE", "BEGIN ENCRYPTED PRIVATE"), "openssl pkey"),
        (secret.to_owned(), "holds no private key"),
    ];
    for (key, words) in unfit {
        let problem = test(json!({ "client_key": key })).await.unwrap_err();
        expect(&problem, "config_invalid", &[words]);
        assert!(!format!("{problem:?}").contains(secret));
    }
    let local = test(json!({ "client_key_file": "client.pem" })).await;
    expect(&local.unwrap_err(), "config_invalid", &["only a configuration file"]);
}
