//! Records a release in the folder that it is given, for every later one to be tested against: a
//! store in both backends, the data that it points at, and the release's routes, flags and codes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use bson::{Bson, DateTime, Document, doc};
use eclusa_tests::{Eclusa, Printed, Server, probe, release};
use futures_util::TryStreamExt;
use mongodb::Database;
use serde_json::{Map, Value, json};

const STORE: &str = "mongodb://127.0.0.1:27017/store?directConnection=true";

#[tokio::main]
async fn main() -> Result<()> {
    let folder = PathBuf::from(env::args_os().nth(1).context("usage: snapshot FOLDER")?);
    let (server, plant) = release::source().await;
    let eclusa = Eclusa::default();
    fs::create_dir_all(folder.join("plugins"))?;
    seed(&plant).await?;
    configure(&eclusa);
    let answers = serve(&eclusa).await?;
    collect(&eclusa, &server).await?;

    let write = |name: &str, value: Value| fs::write(folder.join(name), format!("{value:#}\n"));
    write("openapi.json", answers.openapi)?;
    write("requests.json", answers.requests)?;
    write("contents.json", release::contents(&eclusa).into())?;
    write("source.json", dump(&plant).await?.into())?;
    write_lines(&folder.join("commands.txt"), release::commands(&eclusa))?;
    write_lines(&folder.join("problems.txt"), release::problem_codes())?;
    copy_stores(&eclusa, &server, &folder).await
}

struct Answers {
    openapi: Value,
    /// What each request with an idempotency key was told.
    requests: Value,
}

async fn seed(plant: &Database) -> Result<()> {
    let day = DateTime::parse_rfc3339_str("2024-03-01T08:00:00Z")?;
    let reading = |n: i32| {
        let at = day.saturating_add_millis(i64::from(n) * 1000);
        let text = format!("2024-03-01T08:00:0{n}Z");
        doc! { "_id": n, "n": n, "tag": "TT101", "at": at, "day": day, "text": text }
    };
    plant.collection("readings").insert_many((0..6).map(reading)).await?;
    plant.create_collection("events").await?;
    plant
        .create_collection("orders")
        .validator(doc! { "$nor": [{ "n": 1, "done": true }] })
        .await?;
    plant.collection("orders").insert_many((0..7).map(|n| doc! { "_id": n, "n": n })).await?;
    Ok(())
}

fn configure(eclusa: &Eclusa) {
    let key = eclusa.line("plugin keygen author.key").ok().trim().to_owned();
    eclusa.run(&["plugin", "trust", &key]).ok();
    let add = |version| {
        eclusa.write("probe.wasm", probe(version));
        eclusa.line("plugin sign probe.wasm --key author.key").ok();
        eclusa.line("plugin add probe.wasm").ok();
    };
    add("1.0.0");
    eclusa.write("plant.toml", include_str!("plant.toml"));
    let mut apply = eclusa.command(&["apply", "plant.toml"]);
    Printed::of(apply.env("PLANT_PASSWORD", release::PASSWORD), b"").ok();
    add("2.0.0");
}

/// Leaves messages in every state, a tick, a keep-alive and idempotency keys.
async fn serve(eclusa: &Eclusa) -> Result<Answers> {
    let service = eclusa.serve(&[]);
    let client = service.client();
    let plant = "/v1/applications/plant";
    let once = client.header("Idempotency-Key", "once").header("Content-Type", "application/json");
    let json = client.header("Content-Type", "application/json");
    let state = format!("{plant}/deliveries/state/messages?wait=true");
    json.post(&state, json!({ "tag": "TT101", "n": 1 })).expect(200);
    json.post(&state, json!({ "n": 2 })).expect(422);
    let sent = once.post(&format!("{plant}/deliveries/paused/messages"), json!({ "n": 3 }));
    let parameters = json!({ "parameters": { "tag": "TT101" } });
    let run = once.post(&format!("{plant}/collectors/dates/runs"), parameters).expect(200);
    let first = json!({ "ids": [run["messages"][0]["id"]] });
    json.post(&format!("{plant}/collectors/dates/ack"), first).expect(200);
    let openapi = client.get("/openapi.json").expect(200);
    tokio::time::sleep(Duration::from_secs(3)).await;
    ensure!(service.stop().success());
    Ok(Answers { openapi, requests: json!({ "sent": sent.expect(202), "run": run }) })
}

/// Leaves a checkpoint of each kind, a swap, and an update that is parked and one that is owed.
async fn collect(eclusa: &Eclusa, server: &Server) -> Result<()> {
    for job in ["tie", "text", "moved", "window", "changes", "copy", "orders", "counter"] {
        eclusa.line(&format!("collect plant/{job}")).ok();
    }
    eclusa.line("checkpoint keep plant/moved").ok();
    eclusa.line("checkpoint reset plant/reset --to 2024-03-01T08:00:03Z").ok();
    eclusa.line("plugin use plant probe@2.0.0").ok();
    let readings = server.client().await.database("plant").collection("readings");
    readings.insert_one(doc! { "_id": 6, "n": 6 }).await?;
    eclusa.line("collect plant/counter").ok();

    let data = doc! { "failCommands": ["update"], "errorCode": 91, "namespace": "plant.orders" };
    let point = doc! { "configureFailPoint": "failCommand", "mode": { "times": 1 }, "data": data };
    server.administer(point).await?;
    ensure!(eclusa.line("collect plant/orders").err.contains("post_collect_owed"));
    Ok(())
}

async fn dump(plant: &Database) -> Result<Map<String, Value>> {
    let mut collections = Map::new();
    for name in ["readings", "orders"] {
        let stored = documents(plant, name, doc! {}).await?;
        collections.insert(name.into(), Bson::from(stored).into_relaxed_extjson());
    }
    Ok(collections)
}

/// The replica set's records leave the plugins' files out, which are in `plugins` already.
async fn copy_stores(eclusa: &Eclusa, server: &Server, folder: &Path) -> Result<()> {
    ensure!(!eclusa.path("data/eclusa.db-wal").exists(), "the store is still open");
    let plugins = fs::read_dir(eclusa.path("data/plugins"))?.flatten();
    let plugins = plugins.map(|file| Path::new("plugins").join(file.file_name()));
    for name in plugins.chain(["eclusa.db", "key"].map(Into::into)) {
        fs::copy(eclusa.path("data").join(&name), folder.join(name))?;
    }
    eclusa.run(&["store", "move", "--to", "mongodb", "--store", STORE]).ok();
    let store = server.client().await.database("store");
    let no_files = doc! { "_id": { "$not": { "$regex": "^blob file " } } };
    let records = documents(&store, "eclusa.records", no_files).await?;
    let records: Result<Vec<_>, _> = records.iter().map(Document::to_vec).collect();
    Ok(fs::write(folder.join("records.bson"), records?.concat())?)
}

async fn documents(database: &Database, name: &str, filter: Document) -> Result<Vec<Document>> {
    Ok(database.collection(name).find(filter).await?.try_collect().await?)
}

fn write_lines(path: &Path, lines: BTreeSet<String>) -> Result<()> {
    Ok(fs::write(path, String::from_iter(lines.into_iter().map(|line| line + "\n")))?)
}
