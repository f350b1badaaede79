//! Secrets that files give, and the rotation of the key that encrypts all secrets.

use std::fs;
use std::os::unix::fs::symlink;

use bson::doc;
use eclusa::{AuditFilter, Item, Payloads, Runtime};
use eclusa_tests::{Printed, Receiver, preload};
use serde_json::{Value, json};

use crate::fixture::{Plant, codes, eventually, expect, on_both_stores, saw, standalone, unique};

on_both_stores!(a_kill_at_any_step_of_a_rotation_loses_no_secret);

const NEXT_SECRET: &str = "whsec_dGhlIHNlY3JldCB0aGF0IGNvbWVzIG5leHQgeWVhcg==";

async fn create_user(password: &str) -> String {
    let user = unique("user");
    standalone()
        .administer(doc! { "createUser": &user, "pwd": password, "roles": ["root"] })
        .await
        .unwrap();
    user
}

/// Replaces a file as Kubernetes does: a link comes to lead to a new one.
fn mount(plant: &Plant, name: &str, content: &str) {
    let version = unique("version");
    plant.eclusa.write(&version, content);
    symlink(version, plant.eclusa.path("link")).unwrap();
    fs::rename(plant.eclusa.path("link"), plant.eclusa.path(name)).unwrap();
}

async fn post(runtime: &Runtime) -> eclusa::Result<()> {
    runtime.send("app/w", Payloads::Json("1"), None).await?;
    runtime.flush("app/w").await
}

/// Gives the plant a password, a signing secret, a header and a hidden path.
async fn with_secrets(plant: &Plant) -> Receiver {
    plant.connect(json!({ "username": create_user("pw").await, "password": "pw" })).await.unwrap();
    plant.webhook(json!({ "headers": { "X-Key": "k3y" } })).await
}

/// Uses each of those secrets, in a runtime that has none in memory.
async fn use_secrets(builder: eclusa::Builder) -> eclusa::Result<()> {
    let runtime = builder.open().await?;
    let used = runtime.collections("db").await.and(post(&runtime).await);
    runtime.close().await;
    used
}

fn keys(plant: &Plant) -> Vec<String> {
    fs::read_to_string(plant.eclusa.path("data/key")).unwrap().lines().map(Into::into).collect()
}

#[tokio::test]
async fn a_password_is_read_from_its_file_and_a_new_one_needs_no_restart() {
    let plant = Plant::new().await;
    let user = create_user(" first pw").await;
    mount(&plant, "password", " first pw\n");
    let (uri, database) = (&plant.uri, plant.database.name());
    plant.eclusa.apply(&format!(
        "[connections.db]\nuri = '{uri}'\ndatabase = '{database}'\nusername = '{user}'\npassword_file = 'password'"
    ));
    plant.delivery(json!({})).await;
    let works = async || saw(plant.runtime.collections("db").await).is_ok();
    eventually("the file's password works", works).await;

    // A caller keeps the file by saving the connection as it is shown, and can name none.
    let item = || Item::Connection("db".into());
    let shown = plant.runtime.get(&item()).await.unwrap().value;
    assert_eq!(plant.runtime.edit(item()).put(shown.clone()).await.unwrap().warnings, []);
    let named = plant.connect(json!({ "username": user, "password_file": "/etc/hostname" })).await;
    expect(&named.unwrap_err(), "config_invalid", &["only a configuration file"]);

    // The pool's connections have signed in, so only a new client can fail.
    mount(&plant, "password", "second pw\r\n");
    eventually("the new password is used", async || !works().await).await;
    standalone().administer(doc! { "updateUser": &user, "pwd": "second pw" }).await.unwrap();
    eventually("the new password works", works).await;

    fs::remove_file(plant.eclusa.path("password")).unwrap();
    let tested = plant.eclusa.line("connection test db --json");
    assert!(format!("{}{}", tested.out, tested.err).contains("secret_file_unreadable"));
    plant.deliver("{}").await;
}

#[tokio::test]
async fn each_secret_of_a_webhook_may_be_in_a_file() {
    let plant = Plant::new().await;
    let [receiver, other] = [(); 2].map(|()| Receiver::start());
    mount(&plant, "secret", &format!("{NEXT_SECRET}\n"));
    mount(&plant, "token", "Bearer first\n");
    mount(&plant, "url", &format!("{}/first\n", receiver.url));
    let file = "[applications.app]\nconnection = 'db'\n[applications.app.webhooks.w]\n\
        url_file = '../url'\nsecret_file = '../secret'\nsecret_headers_file.Authorization = '../token'";
    fs::create_dir(plant.eclusa.path("etc")).unwrap();
    plant.eclusa.write("etc/site.toml", file);
    plant.eclusa.write("none.toml", "");
    assert_eq!(plant.eclusa.line("apply etc/site.toml").err, "");
    assert!(!plant.eclusa.line("apply etc/site.toml none.toml").ok().contains("changed"));
    eventually("it is saved", async || {
        plant.runtime.send("app/w", Payloads::Json("1"), None).await.is_ok()
    })
    .await;
    expect(&plant.runtime.flush("app/w").await.unwrap_err(), "message_held", &["bad signature"]);

    mount(&plant, "token", "Bearer second\n");
    mount(&plant, "url", &format!("{}/second\n", receiver.url));
    mount(&plant, "secret", Receiver::SECRET);
    eventually("the new files are used", async || plant.runtime.flush("app/w").await.is_ok()).await;
    let arrival = receiver.arrivals().remove(0);
    assert_eq!(
        (&*arrival.target, &arrival.headers["authorization"]),
        ("/orders/second", &"Bearer second".parse().unwrap())
    );

    // The other secrets belong to the first host.
    mount(&plant, "url", &other.url);
    let is_held =
        async || post(&plant.runtime).await.is_err_and(|it| it.code() == "password_missing");
    eventually("another host is refused", is_held).await;
    assert!(other.arrivals().is_empty());
}

#[tokio::test]
async fn a_file_that_holds_no_secret_is_refused_without_its_name() {
    let plant = Plant::new().await;
    plant.eclusa.write("empty", "\n");
    for (keys, words) in [
        ("password_file = 'hunter2'", "cannot be read"),
        ("password_file = 'empty'", "empty"),
        ("password_file = '.'", "ordinary file"),
        ("password_file = 'empty'\npassword_env = 'HOME'", "cannot both"),
    ] {
        plant.eclusa.write(
            "a.toml",
            format!(
                "[connections.db]\nuri = 'mongodb://db'\ndatabase = 'a'\nusername = 'a'\n{keys}"
            ),
        );
        let Printed { code, err, .. } = plant.eclusa.line("apply a.toml");
        assert!(code == Some(2) && err.contains(words) && !err.contains("hunter2"), "{err}");
    }
}

#[tokio::test]
async fn the_token_and_the_store_of_the_service_may_be_in_files() {
    let eclusa = eclusa_tests::Eclusa::default();
    eclusa.write("token", "a-token-that-a-file-gives\n");
    eclusa.write("store", format!("{}\n", crate::fixture::shared_store().await));
    let mut serve = eclusa.command(&["serve"]);
    serve
        .env_remove("ECLUSA_TOKEN")
        .env("ECLUSA_TOKEN_FILE", "token")
        .env("ECLUSA_STORE_FILE", "store");
    let service = eclusa.serve_with(serve);
    service.client().get("/v1/status").expect(401);
    eclusa_tests::Client::new(service.port)
        .header("authorization", "Bearer a-token-that-a-file-gives")
        .get("/v1/status")
        .expect(200);
    assert!(!eclusa.path("data/eclusa.db").exists());
}

async fn a_kill_at_any_step_of_a_rotation_loses_no_secret(plant: Plant) {
    let _receiver = with_secrets(&plant).await;
    let first = keys(&plant).remove(0);
    // Each run is killed at a later sync than the last, until one has no such sync.
    let mut kills = 0;
    let rotation = loop {
        let mut rotate = plant.eclusa.command(&["key", "rotate", "--json"]);
        let ended = Printed::of(
            rotate.env("LD_PRELOAD", preload()).env("PRELOAD_KILL_AT", kills.to_string()),
            b"",
        );
        use_secrets(plant.eclusa.builder()).await.unwrap();
        match ended.code {
            None => kills += 1,
            Some(_) if ended.json()["finished"] == true => break ended.json(),
            Some(_) => {}
        }
    };
    assert!(kills >= if plant.eclusa.store.is_some() { 2 } else { 4 }, "{kills}");
    assert_eq!(rotation["secrets"], 4);
    use_secrets(plant.eclusa.builder().key(&keys(&plant)[0])).await.unwrap();
    expect(
        &use_secrets(plant.eclusa.builder().key(&first)).await.unwrap_err(),
        "secret_key_wrong",
        &[],
    );
}

#[tokio::test]
async fn a_rotation_stops_no_service_and_an_older_backup_still_opens() {
    let plant = Plant::new().await;
    let receiver = with_secrets(&plant).await;
    plant.eclusa.line("store backup before").ok();
    let revisions = plant.runtime.history("app").await.unwrap().len();
    let service = plant.eclusa.serve(&[]);
    let client = service.client();
    let mut ids = Vec::new();
    for _ in 0..3 {
        client.post("/v1/applications/app/webhooks/w/messages", json!(1));
        ids.push(client.post("/v1/key/rotate", Value::Null).expect(200)["key_id"].take());
    }
    eventually("all are sent", async || saw(receiver.taken().len()) == 3).await;
    assert!(ids[0] != ids[1] && ids[1] != ids[2] && keys(&plant).len() == 4);
    assert_eq!(plant.runtime.history("app").await.unwrap().len(), revisions);
    let audit = json!(plant.runtime.audit(AuditFilter::default()).await.unwrap()).to_string();
    assert!(audit.contains("key.rotate") && keys(&plant).iter().all(|key| !audit.contains(key)));
    assert!(!plant.eclusa.log().contains("secret_key"), "{}", plant.eclusa.log());

    let restored = eclusa_tests::Eclusa::default();
    restored.run(&["store", "restore", plant.eclusa.path("before").to_str().unwrap()]).ok();
    use_secrets(restored.builder().key_file(plant.eclusa.path("data/key"))).await.unwrap();
}

#[tokio::test]
async fn with_several_hosts_a_new_key_is_used_only_after_a_second_run() {
    let plant = Plant::with_store(standalone(), Some(crate::fixture::shared_store().await)).await;
    let receiver = with_secrets(&plant).await;
    let former = keys(&plant).remove(0);
    assert!(plant.eclusa.line("key rotate").ok().contains("copy the key file to every other host"));
    let keys_of_other =
        json!({ "url": receiver.url, "secret": Receiver::SECRET, "headers": { "X-Key": "new" } });
    plant.try_webhook(keys_of_other).await.unwrap();
    use_secrets(plant.eclusa.builder().key(&former)).await.unwrap();
    assert!(plant.eclusa.line("key rotate").ok().contains("encrypted 4 secrets"));
    use_secrets(plant.eclusa.builder().key(&keys(&plant)[0])).await.unwrap();
}

#[tokio::test]
async fn a_key_in_a_variable_is_rotated_to_the_one_before_it() {
    let plant = Plant::new().await;
    let _receiver = with_secrets(&plant).await;
    let (former, new) = (keys(&plant).remove(0), "7".repeat(64));
    let rotate =
        async |key: &str| plant.eclusa.builder().key(key).open().await.unwrap().rotate_key().await;
    let refusals = [rotate(&former).await.unwrap_err(), rotate(&new).await.unwrap_err()];
    assert_eq!(codes(&refusals), ["secret_key_read_only", "secret_key_wrong"]);
    assert!(rotate(&format!("{new},{former}")).await.unwrap().finished);
    use_secrets(plant.eclusa.builder().key(&new)).await.unwrap();
}
