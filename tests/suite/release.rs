//! What each release stored and offered, as its own binary recorded it in `tests/fixtures`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Document, doc};
use eclusa::{Item, MessageFilter, MessageState, Payloads, Runtime};
use eclusa_tests::{Eclusa, Server, release, root};
use mongodb::Database;
use serde_json::{Value, json};

use crate::dns::in_namespace;
use crate::fixture::{at, expect};

#[derive(Clone, Copy)]
pub(crate) struct Release(&'static str);

pub(crate) const RELEASES: [Release; 2] = [Release("0.1.0"), Release("0.2.0")];

impl Release {
    fn path(self, name: &str) -> PathBuf {
        root().join("tests/fixtures").join(self.0).join(name)
    }

    fn json(self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    /// The file of its built-in plugin.
    pub(crate) fn plugin(self) -> Vec<u8> {
        let contents = self.json("contents.json");
        let digest = contents["plugin list"][0]["digest"].as_str().unwrap();
        fs::read(self.path(&format!("plugins/{digest}.wasm"))).unwrap()
    }

    /// A host on a copy of the recorded store, in its data folder or else in this replica set.
    pub(crate) async fn restore(self, store: Option<(&Server, &str)>) -> Eclusa {
        let mut eclusa = Eclusa::default();
        let private =
            |path: PathBuf, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode));
        for folder in ["data", "data/plugins"] {
            fs::create_dir(eclusa.path(folder)).unwrap();
            private(eclusa.path(folder), 0o700).unwrap();
        }
        let copy = |name: &str| {
            let target = eclusa.path("data").join(name);
            fs::copy(self.path(name), &target).and_then(|_| private(target, 0o600)).unwrap();
        };
        copy("key");
        let files = fs::read_dir(self.path("plugins")).unwrap().flatten().map(|file| file.path());
        let Some((server, name)) = store else {
            copy("eclusa.db");
            files
                .for_each(|file| copy(&format!("plugins/{}", file.file_name().unwrap().display())));
            return eclusa;
        };
        let blob = |file: PathBuf| {
            let value = Binary { subtype: BinarySubtype::Generic, bytes: fs::read(&file).unwrap() };
            let key = format!("blob file {}", file.file_stem().unwrap().display());
            doc! { "_id": key, "value": value, "parts": 0 }
        };
        let mut dump = fs::File::open(self.path("records.bson")).unwrap();
        let records = std::iter::from_fn(|| Document::from_reader(&mut dump).ok());
        let collection = server.client().await.database(name).collection("eclusa.records");
        collection.insert_many(Vec::from_iter(records.chain(files.map(blob)))).await.unwrap();
        eclusa.store = Some(format!("{}/{name}?directConnection=true", server.uri()));
        eclusa
    }
}

/// The paths at which `now` lacks or changes something of `then`. A list may grow at either end.
fn losses(then: &Value, now: &Value, path: &str) -> Vec<String> {
    match then {
        Value::Object(fields) => {
            let within = |(key, then)| losses(then, &now[key], &format!("{path}/{key}"));
            fields.iter().flat_map(within).collect()
        }
        Value::Array(items) if now.is_array() => {
            let nearest = |item| {
                let each = now.as_array().unwrap().iter().map(|now| losses(item, now, path));
                each.min_by_key(Vec::len).unwrap_or_else(|| vec![format!("{path}: {item}")])
            };
            items.iter().flat_map(nearest).collect()
        }
        _ if then == now => Vec::new(),
        _ => vec![format!("{path}: {then} became {now}")],
    }
}

#[tokio::test]
async fn a_released_folder_opens_whole_and_its_work_goes_on() {
    if in_namespace("-n", "ip link set lo up") {
        for release in RELEASES {
            let (_server, plant) = release::source().await;
            goes_on(release, release.restore(None).await, plant).await;
        }
    }
}

#[tokio::test]
async fn a_released_replica_set_opens_whole_and_its_work_goes_on() {
    if in_namespace("-n", "ip link set lo up") {
        for release in RELEASES {
            let (server, plant) = release::source().await;
            goes_on(release, release.restore(Some((&server, "store"))).await, plant).await;
        }
    }
}

async fn goes_on(release: Release, eclusa: Eclusa, plant: Database) {
    for (name, documents) in release.json("source.json").as_object().unwrap() {
        let documents = Bson::try_from(documents.clone()).unwrap();
        let documents = documents.as_array().unwrap().iter().flat_map(Bson::as_document);
        plant.collection::<Document>(name).insert_many(documents).await.unwrap();
    }
    // The upgrade swaps the built-in plugin, and changes nothing else.
    let mut then = release.json("contents.json");
    then["status"][0]["plugins"].as_object_mut().unwrap().remove("mongodb");
    then["plugin list"][0]["applications"] = json!([]);
    assert_eq!(losses(&then, &release::contents(&eclusa).into(), ""), [""; 0]);

    let runtime = eclusa.builder().open().await.unwrap();
    assert_eq!(runtime.test_connection("db").await.unwrap().problem, None);
    assert_eq!(runtime.trusted_keys().await.unwrap().len(), 1);
    requests_are_remembered(&release.json("requests.json"), &runtime).await;
    collectors_go_on(&runtime, &plant).await;
    messages_go_on(&runtime, &plant).await;

    let refused = runtime.roll_back("plant", Some("probe"), false).await.unwrap_err();
    expect(&refused, "plugin_incompatible", &["--rewind"]);
    runtime.roll_back("plant", Some("probe"), true).await.unwrap();
    assert_eq!(payloads(&runtime, "counter").await, ["number 6"]);
    // A job has been edited since the upgrade. The former built-in plugin takes that edit only when
    // it is asked to, and then goes on from what this one has written.
    let refused = runtime.roll_back("plant", Some("mongodb"), false).await.unwrap_err();
    expect(&refused, "plugin_incompatible", &["plugin use plant"]);
    let former = refused.details()["plugin"].as_str().unwrap();
    runtime.candidate("plant", former).swap().await.unwrap();
    assert_eq!(payloads(&runtime, "moved").await, [json!(null); 0]);
}

async fn payloads(runtime: &Runtime, job: &str) -> Vec<Value> {
    let run = runtime.collect(&format!("plant/{job}")).fetch().await.unwrap();
    assert_eq!(run.stopped, None);
    run.messages.iter().map(|message| message.payload.get().parse().unwrap()).collect()
}

async fn requests_are_remembered(then: &Value, runtime: &Runtime) {
    let sent = runtime.send("plant/paused", Payloads::Json(r#"{"n":3}"#), Some("once")).await;
    assert_eq!(json!(sent.unwrap()), json!([then["sent"]["id"]]));
    let run = || runtime.collect("plant/dates").parameters([("tag", "TT101")]);
    let repeated = run().idempotency_key("once").fetch().await.unwrap();
    assert_eq!(json!(repeated.messages), then["run"]["messages"]);
    let next = json!(run().fetch().await.unwrap().messages);
    assert_eq!([0, 1, 2].map(|index| &next[index]["payload"]["n"]), [3, 4, 5]);
}

async fn collectors_go_on(runtime: &Runtime, plant: &Database) {
    let insert = async |name, document| plant.collection(name).insert_one(document).await.unwrap();
    let numbers = async |job, pointer| {
        let number = |payload: Value| payload.pointer(pointer).unwrap().as_i64().unwrap();
        Vec::from_iter(payloads(runtime, job).await.into_iter().map(number))
    };
    for job in ["tie", "text", "moved"] {
        assert_eq!([numbers(job, "/n").await, numbers(job, "/n").await].concat(), [3, 4, 5]);
    }
    assert_eq!(numbers("reset", "/n").await, [4, 5]);
    assert_eq!(numbers("copy", "/document/n").await, [3, 4, 5]);
    assert_eq!(numbers("counter", "").await, [0; 0]);
    insert("events", doc! { "n": 9 }).await;
    assert_eq!(numbers("changes", "/document/n").await, [9]);

    // Of the orders, 0 and 2 are marked, 1 is parked, and 3 to 5 are owed.
    assert_eq!(numbers("orders", "/n").await, [6]);
    assert_eq!(runtime.retry_owed("plant/orders").await.unwrap(), 1);
    assert_eq!(numbers("orders", "/n").await, [0; 0]);
    let orders = plant.collection::<Document>("orders");
    assert_eq!(orders.count_documents(doc! { "done": true }).await.unwrap(), 7);

    let readings = plant.collection::<Document>("readings");
    readings.update_one(doc! { "n": 5 }, doc! { "$set": { "at": DateTime::now() } }).await.unwrap();
    assert_eq!(numbers("window", "/n").await, [1]);
    readings.update_one(doc! { "n": 5 }, doc! { "$set": { "at": at(5) } }).await.unwrap();

    // It is older than all that the release handed over.
    insert("readings", doc! { "n": -1, "day": at(-1) }).await;
    assert_eq!([numbers("tie", "/n").await, numbers("tie", "/n").await], [vec![-1], vec![]]);
}

async fn messages_go_on(runtime: &Runtime, plant: &Database) {
    let paused = runtime.edit(Item::Delivery("plant/paused".into()));
    paused.put(json!({ "collection": "paused" })).await.unwrap();
    let state = runtime.edit(Item::Delivery("plant/state".into()));
    state.put(json!({ "collection": "state" })).await.unwrap();
    let mut dead = MessageFilter::default();
    dead.state = Some(MessageState::Dead);
    runtime.retry(runtime.messages(dead).await.unwrap()[0].message.id).await.unwrap();
    for (name, number) in [("paused", 3), ("state", 2)] {
        runtime.flush(&format!("plant/{name}")).await.unwrap();
        let written = plant.collection::<Document>(name).distinct("n", doc! {}).await.unwrap();
        assert_eq!(written, [number.into()]);
    }
}

/// What is gone must be named in the changelog.
#[track_caller]
/// What a release had and this one has not.
fn removals() -> Vec<String> {
    let list = fs::read_to_string(root().join("tests/fixtures/removals.txt")).unwrap();
    list.lines().filter(|line| !line.starts_with('#')).map(Into::into).collect()
}

#[test]
fn the_changelog_names_each_removal() {
    let changelog = fs::read_to_string(root().join("CHANGELOG.md")).unwrap();
    for name in removals() {
        let name = name.split_once("::").map_or(&*name, |(_, item)| item);
        assert!(changelog.contains(&format!("`{name}`")), "{name}");
    }
}

fn has_only_grown(name: &str, now: BTreeSet<String>) {
    let removals = removals();
    let is_lost = |line: &&str| !now.contains(*line) && !removals.iter().any(|name| name == line);
    for release in RELEASES {
        let then = fs::read_to_string(release.path(name)).unwrap();
        assert_eq!(Vec::from_iter(then.lines().filter(is_lost)), [""; 0]);
    }
}

#[test]
fn commands_flags_and_problem_codes_only_grow() {
    has_only_grown("commands.txt", release::commands(&Eclusa::default()));
    has_only_grown("problems.txt", release::problem_codes());
}

/// Takes the prose out, which may change, and lists all that a request must have.
fn contract(api: &mut Value) -> BTreeSet<String> {
    fn drop_prose(value: &mut Value) {
        if let Value::Object(fields) = value {
            fields.retain(|key, text| {
                !(text.is_string() && ["summary", "description"].contains(&&**key))
            });
            fields.values_mut().for_each(drop_prose);
        }
        value.as_array_mut().into_iter().flatten().for_each(drop_prose);
    }
    drop_prose(api);
    api["info"].take();
    let mut demands = BTreeSet::new();
    for operation in api["paths"].as_object().unwrap().values().flat_map(Value::as_object) {
        for operation in operation.values() {
            let id = &operation["operationId"];
            let body = &operation["requestBody"];
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let needed = parameters.filter(|parameter| parameter["required"] == true);
            let schema = body["content"]["application/json"]["schema"]["$ref"].as_str();
            let fields = schema.and_then(|name| api.pointer(&name[1..])?.get("required"));
            let needed = Vec::from_iter(needed.map(|parameter| &parameter["name"]));
            demands.insert(json!([id, needed, body["required"], fields]).to_string());
        }
    }
    demands
}

#[test]
fn routes_only_grow_and_ask_for_no_more() {
    let eclusa = Eclusa::default();
    let mut now = eclusa.serve(&[]).client().get("/openapi.json").expect(200);
    let demands = contract(&mut now);
    for release in RELEASES {
        let mut then = release.json("openapi.json");
        then["paths"].as_object_mut().unwrap().retain(|path, _| !removals().contains(path));
        let demanded = contract(&mut then);
        // A route that took an admin may take any role now.
        let mut lost = losses(&then, &now, "");
        lost.retain(|loss| !loss.contains(r#"/x-role: "admin" became "#));
        assert_eq!(lost, [""; 0]);
        assert_eq!(demanded.difference(&demands).next(), None);
    }
}
