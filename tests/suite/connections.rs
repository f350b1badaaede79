//! The connection test, credentials and TLS.

use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use bson::doc;
use eclusa::{ConnectionTest, Language, Problem};
use eclusa_tests::{Authority, Printed, Server, free_port};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::fixture::{AUTHORITY, Plant, expect, readings, replica_set};
use crate::proxy::{Action, Proxy};

pub(crate) const PASSWORD: &str = "a@b:c/%d";

/// In its database `plant`, `cms` of `admin` may do anything, and `reader` of `plant` only read
/// `events` and `empty`.
pub(crate) async fn with_users() -> &'static Server {
    static SERVER: OnceCell<Server> = OnceCell::const_new();
    let start = async || {
        let server = Server::start(&["--auth"]);
        server
            .administer(doc! { "createUser": "cms", "pwd": PASSWORD, "roles": ["root"] })
            .await
            .unwrap();
        let uri = server.uri().replace("://", "://cms:a%40b%3Ac%2F%25d@");
        let plant = mongodb::Client::with_uri_str(uri).await.unwrap().database("plant");
        for name in ["events", "secrets"] {
            plant.collection(name).insert_many(readings(0..3)).await.unwrap();
        }
        plant.create_collection("empty").await.unwrap();
        let may_read =
            |name| doc! { "resource": { "db": "plant", "collection": name }, "actions": ["find"] };
        plant
            .run_command(doc! {
                "createRole": "events",
                "privileges": [may_read("events"), may_read("empty")],
                "roles": [],
            })
            .await
            .unwrap();
        plant
            .run_command(doc! { "createUser": "reader", "pwd": PASSWORD, "roles": ["events"] })
            .await
            .unwrap();
        server
    };
    SERVER.get_or_init(start).await
}

async fn signed_in() -> (Plant, Value) {
    (
        Plant::on(with_users().await).await,
        json!({ "database": "plant", "username": "cms", "password": PASSWORD }),
    )
}

async fn test(plant: &Plant, base: &Value, changes: Value) -> ConnectionTest {
    let mut keys = base.clone();
    keys.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    plant.connect(keys).await.unwrap();
    plant.runtime.test_connection("db").await.unwrap()
}

#[track_caller]
fn fails(test: ConnectionTest, stage: &str, code: &str, words: &[&str]) -> Problem {
    assert_eq!(
        test.stages.iter().find(|stage| !stage.ok).map(|stage| stage.name),
        Some(stage),
        "{test:?}"
    );
    let problem = test.problem.unwrap();
    expect(&problem, code, words);
    problem
}

#[tokio::test]
async fn three_stages_give_the_version_and_the_count() {
    let (plant, cms) = signed_in().await;
    assert!(test(&plant, &cms, json!({ "test_collection": "events" })).await.ok);
    let shown = plant.eclusa.run(&["connection", "test", "db", "--json"]).json();
    let stages: Vec<_> = shown["stages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|stage| stage["name"].as_str().unwrap())
        .collect();
    assert_eq!(
        (stages, &shown["documents"], &shown["problem"]),
        (vec!["ping", "list-collections", "read"], &json!(3), &Value::Null)
    );
    assert!(shown["version"].as_str().unwrap().contains('.'));
}

#[tokio::test]
async fn a_refused_credential_is_told_from_the_rest() {
    let (plant, cms) = signed_in().await;
    for changes in
        [json!({ "password": "wrong" }), json!({ "username": "reader", "timeout_ms": 2000 })]
    {
        let problem = fails(
            test(&plant, &cms, changes).await,
            "ping",
            "credential_refused",
            &["auth_database"],
        );
        assert!(
            problem.message(Language::Portuguese).starts_with("O MongoDB recusou a credencial")
        );
    }
    for _ in 0..3 {
        for again in
            futures_util::future::join_all((0..4).map(|_| plant.runtime.test_connection("db")))
                .await
        {
            fails(again.unwrap(), "ping", "credential_refused", &[]);
        }
    }
    let anonymous = test(&plant, &json!({ "database": "plant" }), json!({})).await;
    fails(anonymous, "list-collections", "credential_refused", &["requires a user"]);
    fails(
        test(&plant, &cms, json!({ "database": "nothing" })).await,
        "list-collections",
        "database_not_found",
        &[],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn all_who_share_a_pool_are_told_of_its_refused_credential() {
    let (plant, mut cms) = signed_in().await;
    cms["password"] = json!("wrong");
    plant.connect(cms).await.unwrap();
    for _ in 0..3 {
        let examined = (0..8).map(|_| plant.runtime.doctor(Some("app")));
        for findings in futures_util::future::join_all(examined).await {
            expect(&findings.unwrap()[0].problem, "credential_refused", &[]);
        }
    }
}

#[tokio::test]
async fn the_test_collection_is_absent_forbidden_or_empty() {
    let (plant, cms) = signed_in().await;
    let absent = fails(
        test(&plant, &cms, json!({ "test_collection": "Events" })).await,
        "read",
        "collection_not_found",
        &[],
    );
    assert!(absent.message(Language::Portuguese).starts_with("A coleção não existe no database"));
    let reader = json!({
        "database": "plant",
        "username": "reader",
        "auth_database": "plant",
        "password": PASSWORD,
    });
    fails(
        test(&plant, &reader, json!({ "test_collection": "secrets" })).await,
        "read",
        "permission_denied",
        &[],
    );
    assert_eq!(
        test(&plant, &reader, json!({ "test_collection": "empty" })).await.documents,
        Some(0)
    );

    plant.collector(json!({ "collection": "events" })).await;
    assert_eq!(plant.numbers().await, [0, 1, 2]);
    plant.delivery(json!({})).await;
    expect(&plant.try_deliver("{}").await.0.stopped.unwrap(), "permission_denied", &["readWrite"]);
}

#[tokio::test]
async fn the_password_shows_nowhere() {
    let (plant, _) = signed_in().await;
    let file = format!(
        "[connections.db]\nuri = '{}'\ndatabase = 'plant'\nusername = 'cms'\npassword_env = 'SECRET'",
        plant.uri
    );
    plant.eclusa.write("plant.toml", file);
    let mut shown = vec![format!(
        "{:?}",
        Printed::of(plant.eclusa.command(&["apply", "plant.toml"]).env("SECRET", PASSWORD), b"")
    )];
    for command in
        ["connection test db", "connection list --json", "export", "export --json", "status"]
    {
        let printed = Printed::of(
            plant
                .eclusa
                .command(&command.split(' ').collect::<Vec<_>>())
                .env("ECLUSA_LOG", "trace"),
            b"",
        );
        shown.push(printed.ok().to_owned() + &printed.err);
    }
    shown.push(format!(
        "{:?} {:?}",
        plant.runtime,
        eclusa::Configuration::parse(&format!("password = '{PASSWORD}'"))
    ));
    for file in std::fs::read_dir(plant.eclusa.path("data")).unwrap().flatten() {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
        shown.extend(
            std::fs::read(file.path()).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        );
    }
    assert!(shown.iter().all(|text| !text.contains(PASSWORD)));
}

#[tokio::test]
async fn a_stored_password_stays_only_with_its_hosts_and_user() {
    let (plant, cms) = signed_in().await;
    let without = json!({ "database": "plant", "username": "cms" });
    for elsewhere in [
        json!({ "uri": plant.uri.replace("127.0.0.1", "localhost") }),
        json!({ "username": "reader" }),
    ] {
        assert!(test(&plant, &cms, json!({})).await.ok);
        assert!(test(&plant, &without, json!({ "timeout_ms": 9000 })).await.ok);
        fails(
            test(&plant, &without, elsewhere).await,
            "ping",
            "credential_refused",
            &["set-password"],
        );
    }
    plant.connect(without).await.unwrap();
    plant.eclusa.feed(&["connection", "set-password", "db"], format!("{PASSWORD}\r\n")).ok();
    assert!(plant.runtime.test_connection("db").await.unwrap().ok);
}

#[tokio::test]
async fn a_missing_or_wrong_key_destroys_nothing() {
    let (plant, cms) = signed_in().await;
    plant.connect(cms).await.unwrap();
    let key = plant.eclusa.path("data/key");
    let aside = plant.eclusa.path("aside");
    let code_with = |key: &str| {
        let printed = Printed::of(
            plant.eclusa.command(&["connection", "test", "db", "--json"]).env("ECLUSA_KEY", key),
            b"",
        );
        printed.json()["problem"]["code"].clone()
    };
    std::fs::rename(&key, &aside).unwrap();
    assert_eq!(
        [code_with(""), code_with(&"ab".repeat(32)), code_with("short")],
        ["secret_key_missing", "secret_key_wrong", "secret_key_wrong"]
    );
    let another = json!({ "uri": plant.uri, "database": "x", "username": "u", "password": "p" });
    expect(
        &plant
            .runtime
            .edit(eclusa::Item::Connection("other".into()))
            .put(another)
            .await
            .unwrap_err(),
        "secret_key_missing",
        &[],
    );
    assert!(!key.exists());

    assert_eq!(code_with(&std::fs::read_to_string(&aside).unwrap()), Value::Null);
    std::fs::rename(&aside, &key).unwrap();
    assert_eq!(code_with(""), Value::Null);
    // Kubernetes gives these modes to a mounted secret, and to a file in a volume.
    for mode in [0o440, 0o660] {
        std::fs::set_permissions(&key, std::fs::Permissions::from_mode(mode)).unwrap();
        assert_eq!(code_with(""), Value::Null);
    }
    assert_eq!(std::fs::metadata(&key).unwrap().permissions().mode() & 0o777, 0o600);
    std::fs::set_permissions(&key, std::fs::Permissions::from_mode(0o644)).unwrap();
    assert_eq!(code_with(""), "secret_exposed");
}

#[tokio::test]
async fn a_cache_that_its_group_could_write_to_is_emptied_and_made_private() {
    let plant = Plant::new().await;
    let (cache, planted) = (plant.eclusa.path("cache"), plant.eclusa.path("cache/planted"));
    std::fs::create_dir(&cache).unwrap();
    std::fs::write(&planted, "code").unwrap();
    let open = async |mode| {
        std::fs::set_permissions(&cache, std::fs::Permissions::from_mode(mode)).unwrap();
        plant.eclusa.builder().cache(&cache).open().await
    };
    expect(&open(0o777).await.err().unwrap(), "folder_exposed", &[]);
    open(0o2770).await.unwrap();
    assert!(!planted.exists());
    assert_eq!(std::fs::metadata(&cache).unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn tls_takes_a_pasted_bundle_and_explains_each_failure() {
    static SERVER: LazyLock<Server> =
        LazyLock::new(|| Server::start_with_tls(&AUTHORITY, "requireTLS", &[]));
    let plant = Plant::new().await;
    let other = Authority::new("Other CA").pem();
    let base = json!({
        "uri": format!("mongodb://localhost:{}", SERVER.port),
        "database": "local",
        "timeout_ms": 2500,
    });
    let bundle = (other.clone() + &AUTHORITY.pem()).replace('\n', "\r\n    ");
    assert!(test(&plant, &base, json!({ "ca_certificate": bundle })).await.ok);
    assert!(test(&plant, &base, json!({ "tls": true, "verify_certificate": false })).await.ok);

    fails(
        test(&plant, &base, json!({ "ca_certificate": other })).await,
        "ping",
        "certificate_invalid",
        &["ca_certificate"],
    );
    let by_address = json!({ "uri": SERVER.uri(), "ca_certificate": AUTHORITY.pem() });
    fails(test(&plant, &base, by_address).await, "ping", "certificate_invalid", &["another name"]);
    fails(test(&plant, &base, json!({})).await, "ping", "server_unreachable", &["Turn TLS on"]);
    fails(
        test(&plant, &base, json!({ "uri": plant.uri, "tls": true })).await,
        "ping",
        "server_unreachable",
        &["tls = false"],
    );
}

#[tokio::test]
async fn an_emulated_version_is_labelled_and_a_replica_set_is_checked() {
    let server = replica_set().await;
    let plant = Plant::on(server).await;
    let base = json!({
        "uri": format!("mongodb://localhost:{}", server.port),
        "database": "local",
        "timeout_ms": 2500,
    });
    assert!(
        test(&plant, &base, json!({ "service": "cosmos-db", "ca_certificate": AUTHORITY.pem() }))
            .await
            .emulated
    );
    assert!(
        plant
            .eclusa
            .run(&["connection", "test", "db"])
            .ok()
            .contains("emulates the protocol of MongoDB")
    );
    assert!(test(&plant, &base, json!({ "replica_set": "rs0" })).await.ok);
    fails(
        test(&plant, &base, json!({ "replica_set": "rs1" })).await,
        "ping",
        "server_unreachable",
        &["replica_set"],
    );
}

#[tokio::test]
async fn a_closed_port_is_unreachable() {
    let closed =
        json!({ "uri": format!("mongodb://127.0.0.1:{}", free_port()), "timeout_ms": 1000 });
    let problem = fails(
        test(&Plant::new().await, &closed, json!({})).await,
        "ping",
        "server_unreachable",
        &["refused"],
    );
    assert!(
        problem
            .message(Language::Portuguese)
            .starts_with("Nenhum nó respondeu dentro do tempo limite")
    );
}

#[tokio::test]
async fn an_old_server_is_told_both_versions() {
    let plant = Plant::new().await;
    let proxy = Proxy::start();
    proxy.rule(|_, _| Action::Amend(doc! { "maxWireVersion": 8 }));
    fails(
        test(&plant, &json!({ "uri": proxy.uri() }), json!({})).await,
        "ping",
        "server_too_old",
        &["4.2", "4.4", "Upgrade"],
    );
}

#[tokio::test]
async fn a_server_that_hangs_times_out_and_nothing_piles_up() {
    let plant = Plant::new().await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let keys =
        json!({ "uri": format!("mongodb://{}", silent.local_addr().unwrap()), "timeout_ms": 1000 });
    assert!(
        ["timeout", "server_unreachable"]
            .contains(&test(&plant, &keys, json!({})).await.problem.unwrap().code())
    );

    let proxy = Proxy::before(&plant, json!({ "timeout_ms": 1000, "pool_size": 2 })).await;
    proxy.next(&["ping"], usize::MAX, || Action::Delay(std::time::Duration::from_secs(600)));
    for _ in 0..2 {
        for test in
            futures_util::future::join_all((0..20).map(|_| plant.runtime.test_connection("db")))
                .await
        {
            fails(test.unwrap(), "ping", "timeout", &["1000 ms"]);
        }
    }
    // The pool's two, and the driver's monitors.
    assert!(proxy.connections() <= 4, "{}", proxy.connections());
}
