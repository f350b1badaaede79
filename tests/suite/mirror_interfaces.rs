//! A database mirror as the command, the HTTP API and the metrics show it.

use bson::{Document, doc};
use eclusa_tests::{Printed, Server};
use mongodb::{Collection, Database};
use serde_json::{Value, json};

use crate::fixture::{Plant, eventually, readings, replica_set, saw};

const MIRROR: &str = "/v1/mirrors/site7";

/// Its name is more than one word, as a collection's may be.
const ORDERS: &str = "old orders";

/// The mirror `site7`, from the connection `db` to `office`. The source has three documents in `in`,
/// with an index, and two in [`ORDERS`].
struct Site {
    plant: Plant,
    office: Database,
}

impl Site {
    async fn new() -> Self {
        let plant = Plant::on(replica_set().await).await;
        plant.insert(readings(0..3)).await;
        plant.index(doc! { "at": 1 }).await;
        plant.collection(ORDERS).insert_many(readings(0..2)).await.unwrap();
        let office = plant.database.client().database(&format!("{}_office", plant.database.name()));
        let site = Self { plant, office };
        site.plant.eclusa.apply(&site.file());
        site
    }

    /// With its first copy done.
    async fn following() -> Self {
        let site = Self::new().await;
        site.run_until("it follows", |mirror| mirror["phase"] == "following").await;
        site
    }

    fn file(&self) -> String {
        format!(
            "[connections.office]\nuri = '{}'\ndatabase = '{}'\n\
             [mirrors.site7]\nfrom = 'db'\nto = 'office'\n",
            self.plant.uri,
            self.office.name()
        )
    }

    fn line(&self, arguments: &str) -> Printed {
        self.plant.eclusa.line(arguments)
    }

    fn copy(&self, collection: &str) -> Collection<Document> {
        self.office.collection(collection)
    }

    async fn run_until(&self, what: &str, holds: impl Fn(&Value) -> bool) {
        eventually(what, async || {
            saw(self.line("collect site7/source"));
            holds(saw(&self.line("status site7 --json").json()["mirror"]))
        })
        .await;
    }

    async fn stop_orders(&self) {
        self.plant.collection(ORDERS).drop().await.unwrap();
        self.run_until("it stops", |mirror| mirror["stopped"] != json!([])).await;
    }

    async fn has_orders(&self) -> bool {
        self.office.list_collection_names().await.unwrap().contains(&ORDERS.into())
    }
}

#[tokio::test]
async fn status_has_one_line_with_its_problems_under_it_and_reset_ends_a_stop() {
    let site = Site::new().await;
    let status = || site.line("status site7").ok().to_owned();
    assert!(status().starts_with("site7: mirror from db to office; starting; "), "{}", status());
    site.run_until("it follows", |mirror| mirror["phase"] == "following").await;
    site.line("verify site7").ok();
    let line = status();
    let parts = ["; following 2 collections; lag ", ": 5 checked: 0 missing", "; working\n"];
    assert!(line.lines().count() == 1 && parts.iter().all(|part| line.contains(part)), "{line}");

    let series = doc! { "create": "series", "timeseries": { "timeField": "at" } };
    site.plant.database.run_command(series).await.unwrap();
    site.stop_orders().await;
    site.run_until("it names the time series", |mirror| mirror["uncovered"] != json!([])).await;
    let Printed { code, out, .. } = site.line("status site7 --check");
    assert_eq!(code, Some(1));
    let counts = ["[collection_stopped]", "[mirror_partial]"].map(|code| out.matches(code).count());
    assert_eq!((counts, out.lines().count()), ([1, 1], 5), "{out}");
    assert!(out.contains("eclusa mirror reset site7") && site.has_orders().await, "{out}");

    let reset = site.plant.eclusa.run(&["mirror", "reset", "site7", ORDERS]);
    assert!(reset.ok().contains("removes \"old orders\" from the copy"), "{reset:?}");
    site.run_until("nothing is stopped", |mirror| mirror["stopped"] == json!([])).await;
    assert!(!site.has_orders().await);
    site.line("status site7 --check").ok();
    assert_eq!(site.line("mirror reset app in --json").problems()[0]["code"], "not_found");
}

#[tokio::test]
async fn status_shows_the_progress_of_a_copy() {
    let site = Site::new().await;
    let large = (0..200_000).map(|n| doc! { "_id": n });
    site.plant.collection("large").insert_many(large).await.unwrap();
    // A full outbox ends the run in the middle of the copy.
    site.line("pause site7/copy").ok();
    site.line("collect site7/source --outbox-limit 1MiB");
    site.line("resume site7/copy").ok();
    let status = site.line("status site7");
    let parts = ["; copying 3 collections: ", " of about 200005 documents", " pending; "];
    assert!(parts.iter().all(|part| status.ok().contains(part)), "{status:?}");
}

#[tokio::test]
async fn verify_names_the_collection_of_each_difference() {
    let site = Site::following().await;
    site.copy(ORDERS).delete_one(doc! { "_id": 1 }).await.unwrap();
    site.copy("in").drop_index("at_1").await.unwrap();
    let Printed { code, out, .. } = site.line("verify site7");
    assert_eq!(code, Some(1), "{out}");
    for line in [r#"missing in old orders: {"_id":1}"#, "different in in: indexes.at_1"] {
        assert!(out.lines().any(|own| own == line), "{out}");
    }
    site.line("verify site7 --repair").ok();
    assert_eq!(site.line("verify site7").ok(), "5 checked: 0 missing, 0 different, 0 extra\n");
}

#[tokio::test]
async fn the_commands_for_an_application_take_a_mirror() {
    let site = Site::following().await;
    let says = |arguments: &str, words: &str| {
        let printed = site.line(arguments);
        assert!(printed.ok().contains(words), "{arguments}: {printed:?}");
    };
    says("apply configuration.toml --dry-run", "mirror site7: valid\n");
    site.plant.eclusa.write("edited.toml", site.file() + "exclude = ['old*']");
    says(
        "apply edited.toml",
        "mirror site7: saved as revision 2\n  changed mirror site7: exclude\n",
    );
    says("history site7", "  added mirror site7\n");
    says("rollback site7", "changed mirror site7: exclude");
    says("doctor site7", "nothing to mend");
    says("pause site7", "site7: paused");
    says("status site7", "; paused; ");
    says("resume site7", "site7: resumed");
    says("rename site7 north", "renamed mirror site7 to north");
    says("export", "[mirrors.north]");
    says("plugin list", "north");
    assert_eq!(site.line("delete mirror app --json").problems()[0]["code"], "not_found");
    says("delete mirror north", "removed mirror north");
    assert!(site.has_orders().await);
}

#[tokio::test]
async fn init_writes_a_mirror_that_is_taken_as_it_is_and_prints_no_password() {
    let plant = Plant::on(replica_set().await).await;
    plant.insert(readings(0..3)).await;
    let name = plant.database.name();
    let office = Server::start(&[]);
    let user = doc! { "createUser": "ana", "pwd": "p4ssw0rd", "roles": ["root"] };
    office.administer(user).await.unwrap();
    let from = format!("{}/{name}?directConnection=true", plant.uri);
    let to = office.uri().replace("://", "://ana:p4ssw0rd@");
    let printed = plant.eclusa.run(&["init", "--mirror", &from, &to]);
    assert!(!format!("{printed:?}").contains("p4ssw0rd"));
    assert!(printed.ok().contains(&format!("set-password {name}-copy")), "{printed:?}");
    let translated = plant.eclusa.run(&["init", "--mirror", &from, &to, "--lang", "pt-BR"]);
    assert!(translated.ok().contains("Para conferir a cópia"), "{translated:?}");

    plant.eclusa.apply(printed.ok());
    plant.eclusa.feed(&["connection", "set-password", &format!("{name}-copy")], "p4ssw0rd").ok();
    plant.eclusa.line(&format!("collect {name}-mirror/source")).ok();
    let copy = office.client().await.database(name).collection::<Document>("in");
    assert_eq!(copy.count_documents(doc! {}).await.unwrap(), 3);
}

#[tokio::test]
async fn init_refuses_a_source_without_change_streams_and_a_copy_that_is_the_source() {
    let plant = Plant::on(replica_set().await).await;
    let refusal = |from: &str, to: &str| {
        let printed = plant.eclusa.run(&["init", "--mirror", from, to, "--json"]);
        let problem = printed.problems().remove(0);
        assert_eq!(printed.out, "");
        json!([problem["code"], problem["details"]["reason"], problem["field"]])
    };
    let lone = Plant::new().await;
    for server in [&plant, &lone] {
        server.insert(readings(0..1)).await;
    }
    let source = format!("{}/{}?directConnection=true", plant.uri, plant.database.name());
    let lone = format!("{}/{}", lone.uri, lone.database.name());
    assert_eq!(refusal(&lone, &source), json!(["watch_unsupported", "standalone", "from"]));
    let absent = format!("{}/absent?directConnection=true", plant.uri);
    assert_eq!(refusal(&absent, &source), json!(["database_not_found", null, "from"]));
    let alias = source.replace("127.0.0.1", "localhost");
    assert_ne!(alias, source);
    assert_eq!(refusal(&source, &alias), json!(["usage_invalid", "same_database", "to"]));
    assert_eq!(refusal(&source, "office"), json!(["config_invalid", "uri", "to.uri"]));
}

#[tokio::test]
async fn the_api_edits_a_mirror_as_it_does_an_application() {
    let site = Site::new().await;
    let service = site.plant.eclusa.serve(&[]);
    let api = service.client();
    let keys = json!({ "from": "db", "to": "office" });
    assert_eq!(api.get("/v1/mirrors").expect(200), json!({ "mirrors": { "site7": keys } }));
    assert_eq!(api.get("/v1/applications").expect(200)["applications"].get("site7"), None);
    api.get("/v1/mirrors/app").expect(404);
    api.post("/v1/mirrors/app/verify", json!({})).expect(404);

    let read = api.get(MIRROR);
    let unchanged = api.header("If-Match", read.headers["etag"].to_str().unwrap());
    let edited = json!({ "from": "db", "to": "office", "exclude": ["old*"] });
    let plan = unchanged.put(&format!("{MIRROR}?dry_run=true"), edited.clone()).expect(200);
    assert_eq!(plan["changes"][0]["kind"], "mirror");
    assert_eq!(api.get(MIRROR).expect(200), keys);
    unchanged.put(MIRROR, edited.clone()).expect(200);
    unchanged.put(MIRROR, keys.clone()).expect(412);
    api.header("If-None-Match", "*").put(MIRROR, keys).expect(412);
    let refused = api.put(MIRROR, json!({ "from": "db", "to": "office", "orign": "a" }));
    assert_eq!(refused.expect(422)["field"], "mirrors.site7.orign");

    let status = || api.get("/v1/applications/site7/status").expect(200);
    api.post(&format!("{MIRROR}/pause"), json!({})).expect(200);
    assert_eq!(status()["mirror"]["phase"], "paused");
    api.post(&format!("{MIRROR}/resume"), json!({})).expect(200);
    assert_eq!(status()["enabled"], true);
    api.post(&format!("{MIRROR}/rename"), json!({ "name": "north" })).expect(200);
    assert_eq!(api.get("/v1/export").expect(200)["mirrors"]["north"]["exclude"], edited["exclude"]);
    api.send("DELETE", "/v1/mirrors/north", "").expect(200);
    assert_eq!(api.get("/v1/mirrors").expect(200), json!({ "mirrors": {} }));
}

#[tokio::test]
async fn a_token_sees_of_a_mirror_only_what_its_role_and_scope_reach() {
    let site = Site::following().await;
    site.copy("in").delete_one(doc! { "_id": 1 }).await.unwrap();
    let service = site.plant.eclusa.serve(&[]);
    let client = |name, flags| site.plant.client(&service, name, flags);
    let operator = client("operator", "--role operate --scope site7");
    let verify = format!("{MIRROR}/verify");
    let remedy = &operator.get(&verify).expect(404)["remedies"][0];
    assert_eq!(remedy["text"], format!("POST {verify}"));
    operator.post(&verify, json!({})).expect(202);
    eventually("it ends", async || saw(operator.get(&verify).body)["state"] == "differs").await;
    assert_eq!(operator.get(&verify).body["examples"][0]["collection"], "in");
    let exported = operator.get("/v1/export").expect(200);
    let names = |key: &str| Vec::from_iter(exported[key].as_object().unwrap().keys());
    assert_eq!(
        json!([names("connections"), names("mirrors")]),
        json!([["db", "office"], ["site7"]])
    );

    let viewer = client("viewer", "--role view");
    let in_status = &viewer.get("/v1/applications/site7/status").body["mirror"]["verification"];
    for found in [&viewer.get(&verify).body, in_status] {
        assert_eq!((&found["missing"], &found["examples"]), (&json!(1), &json!([])));
    }

    let outsider = client("outsider", "--role operate --scope app");
    for path in ["/v1/mirrors", "/v1/export", "/v1/status", "/v1/connections", "/metrics"] {
        let said = outsider.get(path).expect(200).to_string();
        assert!(!said.contains("site7") && !said.contains("office"), "{path}: {said}");
    }
    let of_one_job = client("partial", "--role operate --scope site7/copy");
    of_one_job.get(MIRROR).expect(403);
    assert_eq!(of_one_job.get("/v1/mirrors").expect(200), json!({ "mirrors": {} }));
    assert_eq!(of_one_job.get("/v1/applications/site7/status").expect(200).get("mirror"), None);
}

#[tokio::test]
async fn a_stopped_collection_is_in_the_metrics_and_its_remedy_resets_it() {
    let site = Site::following().await;
    site.stop_orders().await;
    let service = site.plant.eclusa.serve(&[]);
    let api = service.client();
    let gauge = |name: &str, labels: &str| {
        let metrics = api.get("/metrics").expect(200);
        let series = format!("eclusa_{name}{{application=\"site7\"{labels}}} ");
        let value = metrics.as_str().unwrap().lines().find_map(|line| line.strip_prefix(&series));
        value.unwrap_or_else(|| panic!("no {series} in {metrics}")).parse::<f64>().unwrap()
    };
    assert_eq!(gauge("mirror_phase", r#",phase="following""#), 1.0);
    assert_eq!(gauge("mirror_phase", r#",phase="copying""#), 0.0);
    assert_eq!(gauge("mirror_copied_documents", ""), gauge("mirror_total_documents", ""));
    assert!(gauge("mirror_lag_seconds", "") < 600.0);
    assert_eq!(gauge("mirror_stopped_collections", ""), 1.0);
    assert_eq!(gauge("application_health", r#",state="wrong""#), 1.0);

    let status = api.get("/v1/applications/site7/status").expect(200);
    let remedies = status["mirror"]["stopped"][0]["remedies"].as_array().unwrap();
    let remedy = remedies.iter().find(|remedy| remedy["action"] == "mirror reset").unwrap();
    let reset = format!("{MIRROR}/reset");
    assert_eq!(remedy["text"], format!(r#"POST {reset} {{"collection":"{ORDERS}"}}"#));
    api.post(&format!("{reset}?dry_run=true"), remedy["options"].clone()).expect(400);
    api.post(&reset, remedy["options"].clone()).expect(204);
    eventually("the copy has dropped it", async || !site.has_orders().await).await;
    eventually("it is not stopped", async || gauge("mirror_stopped_collections", "") == 0.0).await;
    assert_eq!(api.get("/v1/audit?action=mirror.reset").body["entries"][0]["subject"], "site7");
}
