//! Knowing what a change will do, and making one file serve many sites.

use eclusa::{Applied, Item, MessageState};
use eclusa_tests::Printed;
use serde_json::json;

use crate::fixture::{Plant, SINCE, codes, expect, in_use, readings, saw, with_probes};

fn listed(applied: &Applied) -> Vec<String> {
    let line = |own: &eclusa::ItemChange| {
        format!(
            "{} {} {} {:?} {:?}",
            own.change,
            own.kind,
            own.name,
            own.keys,
            codes(&own.consequences)
        )
    };
    applied.changes.iter().map(|own| line(own).replace('"', "")).collect()
}

#[tokio::test]
async fn a_save_and_its_dry_run_list_each_change_with_what_follows_from_it() {
    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    plant.delivery(json!({})).await;
    plant.collector(json!({ "filter": SINCE, "every": "1h" })).await;
    plant.collect().await;
    plant.send([json!(5)]).await;
    plant.post([json!({})]).await;
    assert!(plant.application(json!({})).await.unwrap().changes.is_empty());

    let collectors =
        json!({ "c": { "collection": "other", "filter": SINCE }, "new": { "collection": "in" } });
    let keys = json!({ "connection": "db", "keep_alive": "1m", "collectors": collectors, "deliveries": {} });
    let edit = |dry_run| {
        plant.runtime.edit(Item::Application("app".into())).dry_run(dry_run).put(keys.clone())
    };
    let foreseen = edit(true).await.unwrap();
    let mut saved = edit(false).await.unwrap();
    assert_eq!(json!(std::mem::take(&mut saved.revisions)), json!({ "app": 4 }));
    assert_eq!(json!(foreseen), json!(saved));
    assert_eq!(
        listed(&saved),
        [
            "changed application app [keep_alive] []",
            "changed collector app/c [collection, every] [job_never_runs, checkpoint_mismatch]",
            "added collector app/new [] []",
            "removed delivery app/d [] [messages_stranded]",
        ]
    );
    assert_eq!(codes(&saved.warnings), ["job_removed", "messages_stranded", "checkpoint_mismatch"]);
    expect(
        &saved.warnings[1],
        "messages_stranded",
        &["2 of its", "--state pending", "--state dead"],
    );
    expect(&plant.failure().await, "checkpoint_mismatch", &[]);
}

#[tokio::test]
async fn a_mismatch_is_foreseen_from_a_new_field_or_another_database_and_only_then() {
    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    plant.collector(json!({ "filter": SINCE })).await;
    plant.collect().await;
    assert!(plant.collector(json!({ "filter": SINCE, "limit": 5 })).await.is_empty());
    assert!(plant.connect(json!({ "timeout_ms": 5000 })).await.unwrap().warnings.is_empty());
    let moved = plant.connect(json!({ "database": "elsewhere" })).await.unwrap();
    assert_eq!(
        listed(&moved),
        ["changed connection db [database, timeout_ms] [checkpoint_mismatch]"]
    );
    plant.connect(json!({})).await.unwrap();
    assert_eq!(
        plant.collector(json!({ "filter": SINCE.replace("\"at\"", "\"other\"") })).await,
        ["checkpoint_mismatch"]
    );
}

#[tokio::test]
async fn no_route_changes_anything_in_a_dry_run() {
    let plant = with_probes(&["1.0.0", "1.1.0", "1.2.0"]).await;
    plant.insert(readings(0..1)).await;
    plant.delivery(json!({})).await;
    plant.collector(json!({})).await;
    let id = plant.send([json!("poison"), json!(1)]).await[0].to_string();
    plant.swap("1.1.0").await;
    let service = plant.eclusa.serve(&[]);
    let api = service.client();
    api.post("/v1/tokens", json!({ "name": "kept", "role": "view" })).expect(201);
    let state = || {
        ["export", "audit", "messages", "tokens", "plugins"]
            .map(|own| api.get(&format!("/v1/{own}")).expect(200))
    };
    let before = state();
    let mut honoured = Vec::new();

    let description = api.get("/openapi.json").expect(200);
    for (path, methods) in description["paths"].as_object().unwrap() {
        let job = if path.contains("collectors") { "c" } else { "d" };
        let filled =
            (path.replace("{application}", "app").replace("{job}", job).replace("{id}", &id))
                .replace("{connection}", "db")
                .replace("{plugin}", "probe@1.2.0")
                .replace("{name}", "kept");
        let body = match path.rsplit('/').next().unwrap() {
            "plugin" => json!({ "plugin": "probe@1.2.0" }),
            "discard" => json!({ "job": "app/d" }),
            "tokens" => json!({ "name": "new", "role": "view" }),
            "{job}" => json!({ "collection": "other" }),
            "apply" => json!({ "applications": { "app": { "connection": "db" } } }),
            _ => json!({}),
        };
        for method in methods.as_object().unwrap().keys().filter(|own| *own != "get") {
            let send = |query| {
                api.send(&method.to_uppercase(), &format!("{filled}?{query}"), body.to_string())
            };
            let reply = send("dry_run=true");
            let misspelt = send("dryRun=true");
            honoured.extend((reply.status < 300).then(|| format!("{method} {path}")));
            assert_eq!(state(), before, "{method} {path}: {} {}", reply.body, misspelt.body);
        }
    }
    for route in [
        "put /v1/applications/{application}/plugin",
        "delete /v1/messages/{id}",
        "post /v1/apply",
        "post /v1/applications/{application}/plugin/rollback",
        "post /v1/messages/discard",
    ] {
        assert!(honoured.contains(&route.to_owned()), "{route}");
    }
    assert_eq!(in_use(&plant).await, "1.1.0");
    assert_eq!(plant.collect().await, ["number 0"]);
}

#[tokio::test]
async fn files_are_merged_by_key_and_a_uri_comes_from_the_environment() {
    let plant = Plant::new().await;
    plant.insert(readings(0..3)).await;
    let base = "connections.site = { uri_env = 'SITE_URI', database = 'none' }
        [applications.site]
        connection = 'site'
        variables = { least = 0, most = 9 }
        collectors.c = { collection = 'in', filter = '{\"n\": {\"$gte\": \"{{least}}\", \"$lte\": \"{{most}}\"}}' }";
    plant.eclusa.write("base.toml", base);
    let site = json!({ "connections": { "site": { "database": plant.database.name() } }, "applications": { "site": { "variables": { "least": 2 } } } });
    plant.eclusa.write("site.json", site.to_string());
    let apply = |uri: &str| {
        Printed::of(
            plant.eclusa.command(&["apply", "base.toml", "site.json"]).env("SITE_URI", uri),
            b"",
        )
    };
    assert!(apply("").err.contains("connections.site.uri_env"));
    let refused = apply("mongodb://user:hunter2@host");
    assert!(refused.err.contains("uri_has_credentials") && !refused.err.contains("hunter2"));
    assert!(apply(&plant.uri).ok().contains("added collector site/c"));
    assert_eq!(plant.eclusa.line("collect site/c").ok().lines().count(), 1);

    let service = plant.eclusa.serve(&[]);
    let refused = service.client().send("POST", "/v1/apply", base).expect(422);
    assert_eq!(refused["field"], "connections.site.uri_env");
    let applied = service
        .client()
        .send("POST", "/v1/apply", "applications.site.connection = 'site'")
        .expect(200);
    assert_eq!(applied["warnings"][0]["code"], "job_removed");
}

#[tokio::test]
async fn an_application_that_is_not_enabled_runs_nothing_and_loses_nothing() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    plant.collector(json!({})).await;
    plant.application(json!({ "enabled": false })).await.unwrap();
    plant.post([json!({})]).await;
    expect(&plant.failure().await, "job_disabled", &[]);
    expect(&plant.runtime.flush("app/d").await.unwrap_err(), "job_disabled", &[]);
    assert!(plant.eclusa.line("status --check").ok().contains("app (disabled)"));
    plant.eclusa.line("resume app").ok();
    let _service = plant.eclusa.serve(&[]);
    crate::fixture::eventually("it goes on", async || {
        saw(plant.count_in(MessageState::Delivered).await) == 1
    })
    .await;
    assert_eq!(plant.eclusa.line("pause app/d").ok(), "app/d: paused\n");
    assert_eq!(plant.eclusa.line("pause app/e").code, Some(2));
}

#[tokio::test]
async fn a_request_that_cannot_be_read_names_its_field_and_no_type_of_rust() {
    let plant = Plant::new().await;
    let service = plant.eclusa.serve(&[]);
    let api = service.client();
    let application = |route: &str, body| api.post(&format!("/v1/applications/app/{route}"), body);
    let cases = [
        (application("collectors/c/ack", json!({ "ids": "a" })), "ids", "an array"),
        (application("collectors/c/ack", json!({ "ids": [1] })), "ids[0]", "text"),
        (application("collectors/c/runs", json!({ "parameters": 1 })), "parameters", "an object"),
        (
            application("collectors/c/preview", json!({ "definition": [] })),
            "definition",
            "an object",
        ),
        (application("plugin/rollback", json!({ "rewind": "hunter2" })), "rewind", "true or false"),
        (application("plugin/try", json!({ "plugin": "p", "last": 0 })), "last", "whole number"),
        (api.get("/v1/messages?limit=-1"), "limit", "whole number"),
        (api.get("/v1/messages?state=gone"), "state", "`dead`"),
        (api.get("/v1/audit?since=soon"), "since", "such as"),
        (api.get("/v1/applications/app/collectors/c/messages?wait=x"), "wait", "unit"),
        (api.send("DELETE", "/v1/connections/db?dry_run=yes", ""), "dry_run", "true or false"),
    ];
    for (reply, field, words) in cases {
        let problem = reply.expect(400);
        let text = ["message", "hint"].map(|part| problem[part].as_str().unwrap()).concat();
        assert!(problem["field"] == field && text.contains(words), "{problem}");
        assert!(
            !["u32", "u64", "struct", "sequence", "hunter2"]
                .iter()
                .any(|own| problem.to_string().contains(own)),
            "{problem}"
        );
    }
}
