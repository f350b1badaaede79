//! Plugins in an OCI registry: `docker-registry` on loopback, read back by `skopeo`.

use std::net::TcpStream;
use std::process::{Command, Stdio};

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

#[tokio::test]
#[ignore = "needs docker-registry and skopeo"]
async fn a_plugin_is_pushed_and_pulled_with_its_signature_and_within_the_limit() {
    let eclusa = Eclusa::default();
    let registry = registry(&eclusa).await;
    let host = format!("127.0.0.1:{}", registry.port);
    let run = |line: &str| {
        let mut command = eclusa.command(&Vec::from_iter(line.split(' ')));
        Printed::of(command.env("DOCKER_CONFIG", eclusa.path("")), b"")
    };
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
