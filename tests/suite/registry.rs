//! Plugins in an OCI registry: `docker-registry` on loopback, read back by `skopeo`.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use axum::Router;
use axum::extract::Form;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use eclusa_tests::{Eclusa, Printed, Service, free_port, probe};
use serde_json::{Value, json};

use crate::fixture::{eventually, saw};

/// The user `plant`, with the password `a-test-password`.
const USERS: &str = "plant:$2b$04$hGEvtJmYI0z19HxU46SuwurlSQxv3ZZPoHXKu5Z7DLq03yc9bJRoK";
const LOGIN: &str = "cGxhbnQ6YS10ZXN0LXBhc3N3b3Jk";

async fn registry(eclusa: &Eclusa) -> Service {
    let port = free_port();
    let configuration = json!({
        "version": "0.1",
        "storage": { "filesystem": { "rootdirectory": eclusa.path("registry") } },
        "http": { "addr": format!("127.0.0.1:{port}") },
        "auth": { "htpasswd": { "realm": "test", "path": eclusa.path("users") } },
    });
    eclusa.write("users", USERS);
    eclusa.write("registry.yml", configuration.to_string());
    let mut command = Command::new("docker-registry");
    command
        .arg("serve")
        .arg(eclusa.path("registry.yml"))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let service = Service { process: command.spawn().unwrap(), port };
    eventually("the registry listens", async || {
        saw(TcpStream::connect(("127.0.0.1", port))).is_ok()
    })
    .await;
    service
}

/// Every file of credentials, and every credential helper, is in the command's own folder.
fn run_at_home(eclusa: &Eclusa, line: &str) -> Printed {
    let mut command = eclusa.command(&Vec::from_iter(line.split(' ')));
    let variables = [
        ("HOME", ""),
        ("DOCKER_CONFIG", ""),
        ("PATH", ""),
        ("REGISTRY_AUTH_FILE", "named.json"),
        ("XDG_RUNTIME_DIR", "run"),
        ("XDG_CONFIG_HOME", "settings"),
    ];
    Printed::of(command.envs(variables.map(|(name, path)| (name, eclusa.path(path)))), b"")
}

/// A registry with no repository, which takes only the access token that its token endpoint gives
/// for the refresh token `a&b`. Returns its address.
async fn registry_with_tokens() -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let challenge = format!(r#"Bearer realm="http://{host}/token",service="plant""#);
    let grant = async |Form(form): Form<BTreeMap<String, String>>| {
        let expected = json!({
            "grant_type": "refresh_token",
            "refresh_token": "a&b",
            "service": "plant",
            "client_id": "eclusa",
            "scope": "repository:acme/probe:pull",
        });
        let granted = (json!(form) == expected).then_some(r#"{"access_token": "granted"}"#);
        granted.ok_or(StatusCode::BAD_REQUEST)
    };
    let manifest = async |headers: HeaderMap| match headers.get("authorization") {
        Some(token) if token == "Bearer granted" => {
            (StatusCode::NOT_FOUND, r#"{"errors": [{"code": "MANIFEST_UNKNOWN", "message": ""}]}"#)
        }
        _ => (StatusCode::UNAUTHORIZED, ""),
    };
    let routes = Router::new()
        .route("/v2/", get((StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)])))
        .route("/token", post(grant))
        .fallback(manifest);
    tokio::spawn(axum::serve(listener, routes).into_future());
    host
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refresh_token_is_found_wherever_docker_or_podman_keeps_it_and_is_exchanged() {
    let eclusa = Eclusa::default();
    let host = registry_with_tokens().await;
    let helper = "#!/bin/sh\nread -r _; echo '{\"Username\": \"<token>\", \"Secret\": \"a&b\"}'";
    eclusa.write("docker-credential-plant", helper);
    let executable = fs::Permissions::from_mode(0o700);
    fs::set_permissions(eclusa.path("docker-credential-plant"), executable).unwrap();
    let [good, bad] = ["a&b", "expired"].map(|token| json!({ "identitytoken": token }));
    let by_namespace = json!({ "auths": { &host: bad, format!("{host}/acme"): good } });
    let as_user = json!({ "username": "<token>", "password": "a&b" });
    // The registry says "not found" only to a caller that it has let in.
    let cases = [
        ("config.json", json!({ "auths": { &host: good } }).to_string(), "not_found"),
        ("config.json", json!({ "credsStore": "plant" }).to_string(), "not_found"),
        ("named.json", json!({ "auths": { &host: as_user } }).to_string(), "not_found"),
        ("run/containers/auth.json", by_namespace.to_string(), "not_found"),
        ("settings/containers/auth.json", by_namespace.to_string(), "not_found"),
        (".dockercfg", json!({ &host: good }).to_string(), "not_found"),
        ("config.json", json!({ "auths": { &host: bad } }).to_string(), "docker login"),
        ("config.json", r#"{"auths": "a&b"#.into(), "config.json cannot be read"),
    ];
    for (path, text, words) in cases {
        fs::create_dir_all(eclusa.path(path).parent().unwrap()).unwrap();
        eclusa.write(path, text);
        let said = run_at_home(&eclusa, &format!("plugin add oci://{host}/acme/probe:1")).err;
        assert!(said.contains(words) && !said.contains("a&b"), "{path}: {said}");
        fs::remove_file(eclusa.path(path)).unwrap();
    }
}

#[tokio::test]
#[ignore = "needs docker-registry and skopeo"]
async fn a_plugin_is_pushed_and_pulled_with_its_signature_and_within_the_limit() {
    let eclusa = Eclusa::default();
    let registry = registry(&eclusa).await;
    let host = format!("127.0.0.1:{}", registry.port);
    let run = |line: &str| run_at_home(&eclusa, line);
    let fails = |line: &str, words: &str| {
        let printed = run(line);
        assert!(printed.code != Some(0) && printed.err.contains(words), "{printed:?}");
        assert!(!printed.err.contains("a-test-password") && !printed.err.contains(LOGIN));
    };
    eclusa.write("plain.wasm", probe("1.0.0"));
    eclusa.write("signed.wasm", probe("1.1.0"));
    let key = run("plugin keygen own.key").ok().trim().to_owned();
    run("plugin sign signed.wasm --key own.key").ok();
    fails(&format!("plugin push signed.wasm {host}/acme/probe:1.1.0"), "docker login");
    eclusa.write("config.json", json!({ "auths": { &host: { "auth": LOGIN } } }).to_string());
    let pushed = run(&format!("plugin push signed.wasm {host}/acme/probe:1.1.0 --json")).json();
    run(&format!("plugin push plain.wasm oci://{host}/acme/probe:1.0.0")).ok();

    let mut skopeo = Command::new("skopeo");
    skopeo.args([
        "--insecure-policy",
        "copy",
        "--src-tls-verify=false",
        "--authfile",
        "config.json",
    ]);
    skopeo.args([&format!("docker://{host}/acme/probe:1.1.0"), "dir:copy"]);
    Printed::of(skopeo.current_dir(eclusa.path("")), b"").ok();
    let read = |name: &str| std::fs::read(eclusa.path(name)).unwrap();
    let manifest: Value = serde_json::from_slice(&read("copy/manifest.json")).unwrap();
    let layer = &manifest["layers"][0];
    assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
    assert_eq!(layer["mediaType"], "application/wasm");
    assert!(
        read(&layer["digest"].as_str().unwrap().replace("sha256:", "copy/")) == read("signed.wasm")
    );

    run(&format!("plugin trust {key}")).ok();
    fails(&format!("plugin add oci://{host}/acme/probe:1.0.0"), "not signed");
    fails(
        &format!("plugin add oci://{host}/acme/probe:1.1.0 --plugin-limit 1KiB"),
        "limit_exceeded",
    );
    fails(&format!("plugin add oci://{host}/acme/probe:9.9.9"), "not_found");
    fails(&format!("plugin add oci://plant:a-test-password@{host}/acme/probe"), "usage_invalid");
    fails(&format!("plugin push config.json {host}/acme/probe:2"), "plugin_invalid");
    for reference in [&format!("{host}/acme/probe:1.1.0"), pushed["reference"].as_str().unwrap()] {
        let added = run(&format!("plugin add oci://{reference} --json")).json();
        assert_eq!((&added["version"], &added["signed"]), (&json!("1.1.0"), &json!(true)));
    }
    drop(registry);
    fails(&format!("plugin add oci://{host}/acme/probe:1.1.0"), "registry_failed");
}
