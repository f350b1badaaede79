//! The examples, run as their readers would. Those that fetch another language's tools
//! are ignored unless asked for, as `./x test --all` does.

use std::process::Command;

use bson::doc;
use eclusa_tests::{Eclusa, Printed, profile_folder, root};

use crate::fixture::{Plant, alone, eventually, readings, saw};

/// Runs a script in the plant's working folder, with `eclusa` on the path.
pub(crate) fn shell(plant: &Plant, script: &str) -> String {
    let path = format!("{}:{}", profile_folder().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script])
        .current_dir(plant.eclusa.path(""))
        .env("PATH", path)
        .env_remove("CARGO_TARGET_DIR");
    shell.env("ECLUSA_DATA", plant.eclusa.path("data")).env("ECLUSA_CACHE", eclusa_tests::cache());
    Printed::of(&mut shell, b"").ok().to_owned()
}

#[tokio::test]
#[ignore = "needs Python"]
async fn the_http_client_stores_collects_and_acknowledges() {
    let plant = Plant::new().await;
    let service = plant.eclusa.serve(&[]);
    let client = root().join("examples/client.py");
    let arguments =
        format!("http://127.0.0.1:{} {} {}", service.port, plant.uri, plant.database.name());
    let printed = shell(
        &plant,
        &format!("ECLUSA_TOKEN={} python3 '{}' {arguments}", Eclusa::TOKEN, client.display()),
    );
    assert!(
        printed.contains("'value': 71.5") && printed.contains("'acknowledged': 1"),
        "{printed}"
    );
}

#[tokio::test]
#[ignore = "needs Node.js and npm"]
async fn the_typescript_cms_gets_its_orders_back_and_they_are_marked() {
    let plant = Plant::new().await;
    let service = plant.eclusa.serve(&[]);
    let folder = root().join("examples/cms-typescript");
    let script = format!(
        "cp '{}'/*.* .; npm install --silent; npm run --silent build >&2; \
         ECLUSA_TOKEN={} node build/cms.js http://127.0.0.1:{} {} {}",
        folder.display(),
        Eclusa::TOKEN,
        service.port,
        plant.uri,
        plant.database.name(),
    );
    let received = "received order 1: valve\nreceived order 2: pump\nreceived order 3: gauge\n";
    assert_eq!(shell(&plant, &script), received);
    eventually("they are marked", async || {
        saw(plant.count("orders", doc! { "sent": true }).await) == 3
    })
    .await;
}

#[tokio::test]
async fn the_embedding_cms_exchanges_its_orders() {
    let plant = Plant::new().await;
    let printed = shell(&plant, &format!("cms {} {} data", plant.uri, plant.database.name()));
    assert!(printed.ends_with("collected: {\"order\":3}\n"), "{printed}");
    assert_eq!(plant.count("orders", doc! { "sent": true }).await, 3);
}

#[test]
fn the_demo_brings_only_what_is_new() {
    let printed = Printed::of(&mut Command::new(profile_folder().join("demo")), b"");
    let totals: Vec<_> = printed
        .ok()
        .lines()
        .filter_map(|line| line.split_once(" messages, 0 failed"))
        .map(|(count, _)| count)
        .collect();
    assert_eq!(totals, ["6", "2", "0", "2"]);
}

#[tokio::test]
#[ignore = "needs Python and PyPI"]
async fn schemathesis_finds_no_server_error_and_no_answer_off_its_schema() {
    let _alone = alone().await;
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    // These are the names that the description gives as examples.
    let jobs = "collectors.events.collection = 'in'\ndeliveries.events.collection = 'out'";
    let connection = format!(
        "[connections.plant-db]\nuri = '{}'\ndatabase = '{}'",
        plant.uri,
        plant.database.name()
    );
    plant
        .eclusa
        .apply(&format!("{connection}\n[applications.plant]\nconnection = 'plant-db'\n{jobs}"));
    let service = plant.eclusa.serve(&[]);
    let conforming = ["status_code", "content_type", "response_headers", "response_schema"];
    let checks = conforming.map(|part| format!(",{part}_conformance")).concat();
    let run = format!(
        ".venv/bin/schemathesis run http://127.0.0.1:{}/openapi.json \
         --header 'Authorization: Bearer {}' --checks not_a_server_error{checks} \
         --seed 1 --max-examples 40 --request-timeout 70",
        service.port,
        Eclusa::TOKEN,
    );
    // Removals go last, so that the other routes have something to work on.
    let printed = shell(
        &plant,
        &format!(
            "python3 -m venv .venv; .venv/bin/pip install --quiet 'schemathesis~=4.0'; \
             {run} --exclude-method DELETE; {run} --include-method DELETE"
        ),
    );
    assert_eq!(printed.matches(" generated, ").count(), 2, "{printed}");
}

#[tokio::test]
#[ignore = "needs Python and PyPI"]
async fn the_description_of_the_api_is_valid_openapi() {
    let plant = Plant::new().await;
    let document = plant.eclusa.serve(&[]).client().get("/openapi.json").expect(200);
    std::fs::write(plant.eclusa.path("openapi.json"), document.to_string()).unwrap();
    let script = "python3 -m venv .venv; .venv/bin/pip install --quiet openapi-spec-validator; \
                  .venv/bin/openapi-spec-validator openapi.json";
    assert_eq!(shell(&plant, script), "openapi.json: OK\n");
}

#[tokio::test]
#[ignore = "needs Python, PyPI and buildah"]
async fn each_package_delivers_and_collects_away_from_the_checkout() {
    let _alone = alone().await;
    let plant = Plant::new().await;
    let dist = root().join("dist");
    let dist = dist.display();
    let script =
        format!("'{dist}/make' $(command -v eclusa) out >&2; '{dist}/check' out {}", plant.uri);
    assert_eq!(shell(&plant, &script), "archive: ok\ndebian: ok\nwheel: ok\nimage: ok\n");
}
