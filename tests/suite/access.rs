//! Tokens: what each role reaches, inside and outside its scope.

use std::time::{Duration, Instant};

use eclusa::{Item, Payloads, Scope, TokenRole};
use serde_json::{Value, json};

use crate::fixture::{Plant, SINCE, expect, on_both_stores, readings, shared_store, standalone};

on_both_stores!(a_token_is_stored_hashed_and_ends_when_it_expires_or_is_revoked);

const SECRET: &str = "a payload that only operators read";

/// The least role for each route, apart from the API's own table. `A` is an application's path, `M`
/// a mirror's, `C` a collector's and `D` a delivery's or a webhook's.
const RULES: [(&str, &str); 7] = [
    ("anybody", "GET /healthz, GET /readyz"),
    ("send", "POST D/messages, GET /v1/messages/{id}"),
    ("collect", "POST C/runs, GET C/messages, POST C/ack, POST C/give-back, POST C/refuse"),
    (
        "view",
        "GET A, GET C, GET D, GET A/collectors, GET A/deliveries, GET A/webhooks, \
         GET A/status, GET A/doctor, GET A/history, GET M, GET M/verify, GET /v1/mirrors, \
         GET C/checkpoint, GET C/verify, GET /v1/applications, GET /v1/connections, \
         GET /v1/connections/{connection}, GET /v1/export, GET /v1/status, GET /v1/doctor, \
         GET /metrics, GET /v1/caller, GET /v1/plugins, GET /v1/plugins/{plugin}",
    ),
    (
        "operate",
        "POST A/pause, POST A/resume, POST C/pause, POST C/resume, POST D/pause, POST D/resume, \
         POST M/pause, POST M/resume, POST M/verify, POST M/reset, \
         POST C/checkpoint/reset, POST C/checkpoint/keep, POST C/checkpoint/retry-owed, \
         POST C/checkpoint/discard-owed, GET C/set-aside, POST C/set-aside/retry, \
         GET C/state, DELETE C/state, GET D/state, DELETE D/state, \
         DELETE C/set-aside, POST C/verify, POST D/replay, PUT A/plugin, POST A/plugin/rollback, \
         POST A/plugin/try, GET /v1/messages, GET /v1/messages/search, GET /v1/messages/causes, \
         POST /v1/messages/retry, POST /v1/messages/discard, POST /v1/messages/{id}/retry, \
         POST /v1/messages/{id}/fail, DELETE /v1/messages/{id}, GET /v1/audit, \
         POST /v1/connections/{connection}/test, GET A/plugins/{plugin}/cases, \
         POST /v1/rollout, POST /v1/rollout/try, POST /v1/rollout/rollback",
    ),
    ("configure", "PUT C, DELETE C, PUT D, DELETE D, POST C/preview, POST D/preview"),
    (
        "admin",
        "PUT A, DELETE A, PUT M, DELETE M, POST M/rename, \
         POST A/rename, POST C/rename, POST D/rename, POST A/rollback, POST /v1/apply/try, \
         POST /v1/apply, PUT /v1/connections/{connection}, DELETE /v1/connections/{connection}, \
         PUT /v1/connections/{connection}/password, POST /v1/connection-tests, POST /v1/plugins, \
         GET /v1/connections/{connection}/collections, \
         DELETE /v1/plugins/{plugin}, GET /v1/tokens, POST /v1/tokens, DELETE /v1/tokens/{name}, \
         POST /v1/tokens/{name}/confirm, POST /v1/key/rotate",
    ),
];

fn least_role(method: &str, path: &str) -> &'static str {
    let short =
        (path.replace("/v1/applications/{application}", "A").replace("A/webhooks/{job}", "D"))
            .replace("/v1/mirrors/{application}", "M");
    let route = format!(
        "{method} {}",
        short.replace("A/collectors/{job}", "C").replace("A/deliveries/{job}", "D")
    );
    let rule = RULES.iter().find(|(_, routes)| routes.split(", ").any(|own| own == route));
    rule.unwrap_or_else(|| panic!("{route} has no rule")).0
}

/// Beside `app` it has `hidden`, on a connection of its own. Each has a collector and a delivery
/// that are both called `j`, and `app` the delivery `unseen` too.
async fn with_two_applications() -> Plant {
    let plant = Plant::new().await;
    plant.insert(readings(0..2)).await;
    let connection = json!({ "uri": plant.uri, "database": plant.database.name() });
    plant.runtime.edit(Item::Connection("hidden-db".into())).put(connection).await.unwrap();
    for (name, connection) in [("app", "db"), ("hidden", "hidden-db")] {
        let mut keys = json!({
            "connection": connection,
            "collectors": { "j": { "collection": "in", "filter": SINCE } },
            "deliveries": { "j": { "collection": "out" } },
        });
        keys["deliveries"]["unseen"] =
            json!({ "collection": "out", "mode": "upsert", "keys": "k" });
        plant.runtime.edit(Item::Application(name.into())).put(keys).await.unwrap();
    }
    plant
}

#[tokio::test]
async fn every_route_has_a_rule_and_keeps_it_for_every_role_and_scope() {
    let plant = with_two_applications().await;
    let service = plant.eclusa.serve(&[]);
    let description = service.client().get("/openapi.json").expect(200);
    let mut routes = Vec::new();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let method = method.to_uppercase();
            let role = operation["x-role"].as_str();
            assert_eq!(role.unwrap_or("anybody"), least_role(&method, path), "{method} {path}");
            routes.push((method, path.as_str()));
        }
    }
    let rules = RULES.iter().flat_map(|(_, own)| own.split(", "));
    assert_eq!(routes.len(), rules.map(|own| 1 + own.matches(" D").count()).sum::<usize>());
    // An admin's removals go last, and the widest after the others.
    routes.sort_by_key(|(method, path)| (method == "DELETE", std::cmp::Reverse(path.len())));

    let mut tokens = Vec::new();
    for role in ["send", "collect", "view", "operate"] {
        tokens.extend([(role, "app/j"), (role, "app"), (role, "")]);
    }
    tokens.extend([("configure", "app"), ("configure", ""), ("admin", "")]);
    let saved = plant.runtime.export().await.unwrap();
    for (number, (role, scope)) in tokens.into_iter().enumerate() {
        // The token before this one may have deleted jobs.
        if ["configure", "admin"].contains(&role) {
            plant.runtime.apply(&saved).await.unwrap();
        }
        let flags =
            format!("--role {role}{}{scope}", if scope.is_empty() { "" } else { " --scope " });
        let client = plant.client(&service, &format!("t{number}"), &flags);
        for ((method, path), application) in
            routes.iter().flat_map(|route| [(route, "hidden"), (route, "app")])
        {
            let job = format!("{application}/j");
            let id = match path.contains("{id}") {
                true => plant
                    .runtime
                    .send(&job, Payloads::Text(SECRET), None)
                    .await
                    .map(|ids| ids[0].to_string()),
                false => Ok(String::new()),
            };
            let connection = if application == "app" { "db" } else { "hidden-db" };
            let filled = (path.replace("{application}", application).replace("{job}", "j"))
                .replace("{id}", &id.unwrap_or_default())
                .replace("{connection}", connection)
                .replace("{plugin}", "mongodb")
                .replace("{name}", "none");
            let query =
                if method == "GET" && path.ends_with("{job}/messages") { "?wait=0" } else { "" };
            let reply = client.send(method, &format!("{filled}{query}"), "");

            let least = least_role(method, path);
            let has_role = [least, "admin"].contains(&role)
                || least == "anybody"
                || role == "configure" && least != "admin"
                || role == "operate" && !["configure", "admin"].contains(&least);
            let names_one =
                ["{application}", "{id}", "{connection}"].iter().any(|own| path.contains(own));
            let is_sifted = ["/collectors", "/deliveries", "/webhooks", "/status", "/doctor"]
                .iter()
                .any(|own| path.ends_with(own));
            let needs_whole = !(path.contains("{job}") || path.contains("{id}") || is_sifted);
            let is_in_scope = scope.is_empty()
                || !names_one && !path.starts_with("/v1/rollout")
                || names_one && application == "app" && !(needs_whole && scope == "app/j");
            let about = format!(
                "{role} of {scope:?}: {method} {filled} gave {} {}",
                reply.status, reply.body
            );
            // There is no such webhook, and only an admin may add one.
            let adds_webhook = method == "PUT" && path.ends_with("/webhooks/{job}");
            let has_role = has_role && (role == "admin" || !adds_webhook);
            assert_eq!(reply.status == 403, !(has_role && is_in_scope), "{about}");
            assert!(reply.status != 401 && reply.status != 500, "{about}");

            let said = reply.body.to_string();
            assert!(scope.is_empty() || !said.contains("hidden"), "{about}");
            assert!(scope != "app/j" || !said.contains("unseen"), "{about}");
            assert!(
                ["operate", "configure", "admin"].contains(&role) || !said.contains(SECRET),
                "{about}"
            );
        }
    }
}

#[tokio::test]
async fn a_filter_or_a_name_cannot_reach_past_the_scope() {
    let plant = with_two_applications().await;
    for job in ["app/j", "app/unseen", "hidden/j"] {
        plant.runtime.send(job, Payloads::Text(SECRET), None).await.unwrap();
        plant.runtime.flush(job).await.unwrap();
    }
    let collected = plant.runtime.collect("app/j").fetch().await.unwrap().messages[0].id;
    let service = plant.eclusa.serve(&[]);
    let operator =
        plant.client(&service, "operator", "--role operate --scope app/j --scope app/gone");
    operator.get("/v1/messages/search?job=hidden/j").expect(403);
    operator.post("/v1/messages/discard", json!({ "job": "app/unseen" })).expect(403);
    operator.get("/v1/applications/app%2Fj/collectors").expect(403);
    operator.get("/v1/applications/app%2Fj").expect(403);
    assert!(
        !operator
            .get("/v1/applications/app/deliveries/gone")
            .expect(404)
            .to_string()
            .contains("unseen")
    );
    assert_eq!(
        operator.post("/v1/messages/discard", json!({ "text": "payload" })).expect(200)["count"],
        1
    );
    assert_eq!(plant.count_in(eclusa::MessageState::Dead).await, 2);

    let sender = plant.client(&service, "sender", "--role send --scope app/j");
    let sent =
        sender.post("/v1/applications/app/deliveries/j/messages?wait=true", json!({})).expect(200);
    let record = sender.get(&format!("/v1/messages/{}", sent["id"].as_str().unwrap())).expect(200);
    assert_eq!((&record["receipt"]["inserted"], &record["payload"]), (&json!(1), &Value::Null));
    sender.get(&format!("/v1/messages/{collected}")).expect(403);
}

async fn a_token_is_stored_hashed_and_ends_when_it_expires_or_is_revoked(plant: Plant) {
    let service = plant.eclusa.serve(&[]);
    let asked = json!({ "name": "panel", "role": "view", "scope": ["app"], "expires": "90d" });
    let made = service.client().post("/v1/tokens", asked.clone()).expect(201);
    assert_eq!(service.client().post("/v1/tokens", asked).expect(409)["code"], "in_use");
    let secret = made["token"].as_str().unwrap();
    let seen = [
        plant.eclusa.line("token list").out,
        plant.eclusa.line("audit --json").out,
        plant.eclusa.log(),
    ];
    assert!(
        seen[0].contains("panel")
            && seen[1].contains("token.create")
            && !seen.concat().contains(secret)
    );
    for file in std::fs::read_dir(plant.eclusa.path("data")).unwrap().flatten() {
        let content = std::fs::read(file.path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&content).contains(secret));
    }
    assert_eq!(plant.runtime.authenticate(secret).await.unwrap().unwrap().role, TokenRole::View);
    service.client().send("DELETE", "/v1/tokens/panel", "").expect(204);
    service.client().send("DELETE", "/v1/tokens/panel", "").expect(404);

    let create = |role, scope, lifetime| plant.runtime.create_token("other", role, scope, lifetime);
    let scoped = create(TokenRole::Admin, Scope::new(["app"]).unwrap(), None).await;
    expect(&scoped.unwrap_err(), "config_invalid", &["no scope"]);
    let brief =
        create(TokenRole::Admin, Scope::default(), Some(Duration::from_millis(1))).await.unwrap();
    tokio::time::sleep(Duration::from_millis(5)).await;
    assert!(plant.runtime.authenticate(&brief.token).await.unwrap().is_none());
}

#[tokio::test]
async fn a_second_after_it_is_revoked_no_host_takes_a_token_and_its_long_poll_has_ended() {
    let plant = Plant::with_store(standalone(), Some(shared_store().await)).await;
    plant.collector(json!({})).await;
    let peer = plant.eclusa.peer();
    let service = peer.serve(&[]);
    let client = plant.client(&service, "line", "--role collect");
    let messages = "/v1/applications/app/collectors/c/messages";
    client.get(&format!("{messages}?wait=0")).expect(200);
    let polling = client.header("Accept", "*/*");
    let poll = std::thread::spawn(move || polling.get(&format!("{messages}?wait=60")).status);
    tokio::time::sleep(Duration::from_millis(200)).await;
    plant.runtime.revoke_token("line").await.unwrap();
    tokio::time::sleep_until((Instant::now() + Duration::from_secs(1)).into()).await;
    client.get(&format!("{messages}?wait=0")).expect(401);
    assert_eq!(poll.join().unwrap(), 401);
}

#[tokio::test]
async fn a_reply_says_when_its_connection_cannot_be_used_again() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let service = plant.eclusa.serve(&[]);
    let closes = |path: &str| {
        let reply = service.client().post(path, json!({ "n": 1 }));
        (reply.status < 300, reply.headers.get("connection").is_some_and(|own| own == "close"))
    };
    assert_eq!(closes("/v1/applications/app/deliveries/d/messages"), (true, false));
    assert_eq!(closes("/v1/nowhere"), (false, true));
}
