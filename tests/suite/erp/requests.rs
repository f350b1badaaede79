//! The method, the placeholders, the signatures, and what a refusal does.

use std::sync::atomic::{AtomicU32, Ordering};

use eclusa::MessageState::{Dead, Pending};
use eclusa::{AuditFilter, Item};
use eclusa_tests::Printed;

use super::*;
use crate::fixture::{codes, expect, on_both_stores, saw};
use crate::webhooks::taken;

on_both_stores!(a_receiver_that_is_gone_pauses_the_webhook);

const OTHER_SECRET: &str = "whsec_dGhlIHNlY3JldCB0aGF0IGNvbWVzIG5leHQgeWVhcg==";

async fn saved(plant: &Plant) -> Value {
    plant.runtime.get(&Item::Webhook("app/w".into())).await.unwrap().value
}

#[tokio::test]
async fn a_value_stays_in_its_place_or_its_message_dies_unsent() {
    let plant = Plant::new().await;
    plant.application(json!({ "variables": { "site": "São Paulo" } })).await.unwrap();
    let api = Receiver::start().unsigned();
    let url = format!("{}/{{{{ payload.order }}}}?site={{{{site}}}}&key=k3y-of-the-erp", api.url);
    let headers = json!({ "X-Customer": "k3y {{payload.customer.name}}", "X-Site": "{{site}}" });
    let keys = json!({ "url": url, "method": "PUT", "headers": headers });
    assert_eq!(plant.try_webhook(keys.clone()).await.unwrap().warnings, []);

    // An export hides the keys, and still applies.
    let exported = plant.eclusa.line("export").ok().to_owned();
    assert!(
        exported.contains("/orders/{{payload.order}}?site={{site}}&key=***")
            && !exported.contains("k3y")
    );
    plant.eclusa.apply(&exported);
    assert_eq!(plant.runtime.history("app").await.unwrap().len(), 3);

    let order = |order: Value, name: &str| json!({ "order": order, "customer": { "name": name } });
    let unfit = [json!(".."), json!(""), Value::Null, json!({ "a": 1 })].map(|it| order(it, "a"));
    let fit = [order(json!("../A 1"), "Zé"), order(json!(1772366400123456789_i64), "b")];
    let unfit =
        send(&plant, unfit.into_iter().chain([order(json!(1), "a\r\nX: y"), json!({})])).await;
    send(&plant, fit.clone()).await;
    plant.runtime.flush("app/w").await.unwrap();

    let arrivals = api.arrivals();
    let targets = Vec::from_iter(arrivals.iter().map(|it| format!("{} {}", it.method, it.target)));
    let expected = ["..%2FA%201", "1772366400123456789"]
        .map(|order| format!("PUT /orders/{order}?site=S%C3%A3o%20Paulo&key=k3y-of-the-erp"));
    assert_eq!(targets, expected);
    let Arrival { headers, body, .. } = &arrivals[0];
    assert_eq!(headers["x-customer"].as_bytes(), "k3y Zé".as_bytes());
    assert_eq!((body, headers.get("webhook-signature")), (&fit[0].to_string(), None));
    for id in unfit {
        let receipt = plant.runtime.message(id).await.unwrap().receipt.unwrap();
        expect(&receipt.rejected[0].problem, "placeholder_invalid", &["payload."]);
    }
    let preview = plant.runtime.preview_webhook("app/w", keys, &fit[0].to_string()).await.unwrap();
    assert!(
        preview.output[0].get().contains(r#""placeholders":["..%2FA%201","S%C3%A3o%20Paulo","Zé""#)
    );
}

#[tokio::test]
async fn a_placeholder_reads_what_the_transformers_give_also_after_a_rollback() {
    let mut plant = Plant::new().await;
    let api = Receiver::start().unsigned();
    let keys = |name: &str| {
        let url = format!("{}/{{{{payload.{name}}}}}", api.url);
        json!({ "url": url, "method": "delete", "transformer": { "jq": "{a: .n, b: -.n}, {a: 0, b: 0}" } })
    };
    plant.try_webhook(keys("a")).await.unwrap();
    order(&plant, [1]).await.unwrap();
    plant.try_webhook(keys("b")).await.unwrap();
    order(&plant, [2]).await.unwrap();

    // A revision has no path, so the former URL must be given again. The present one is not used.
    assert!(plant.eclusa.line("rollback app").err.contains("password_missing"));
    // A runtime that is open takes up to 200 ms to notice another process's change.
    plant.runtime = plant.eclusa.builder().open().await.unwrap();
    expect(&order(&plant, [3]).await.unwrap_err(), "password_missing", &["url"]);
    plant.try_webhook(keys("a")).await.unwrap();
    plant.runtime.flush("app/w").await.unwrap();
    let targets = Vec::from_iter(api.arrivals().iter().map(|it| it.target.replace("/orders/", "")));
    assert_eq!(targets, ["1", "0", "-2", "0", "3", "0"]);
}

#[tokio::test]
async fn a_mistake_in_a_request_is_refused_on_saving() {
    let plant = Plant::new().await;
    let oauth2 = json!({ "token_url": "https://login.example", "client_id": "a" });
    for (keys, field, words) in [
        (json!({ "method": "GET" }), "method", "patch"),
        (json!({ "url": "https://{{payload.site}}.example/" }), "url", "path and the query"),
        (json!({ "url": "https://erp.example/{{payload.n}" }), "url", "two braces"),
        (json!({ "url": "https://erp.example/{payload.n}" }), "url", "two braces"),
        (json!({ "url": "https://erp.example/{{order}}" }), "url", "payload.order"),
        (json!({ "headers": { "X": "{{payload.n}}" }, "batch": 5 }), "headers", "Remove batch"),
        (json!({ "final_statuses": [400, 429] }), "final_statuses", "429"),
        (json!({ "proxy": "socks5://proxy.site" }), "proxy", "HTTP proxy"),
        (json!({ "proxy_password": "pw" }), "proxy_password", "user"),
        (json!({ "oauth2": { "client_id": "a" } }), "oauth2.token_url", "token_url"),
        (
            json!({ "oauth2": oauth2, "headers": { "authorization": "x" } }),
            "oauth2",
            "Authorization",
        ),
        (json!({ "oauth2": { "client_secret_file": "a" } }), "oauth2.client_secret_file", "only a"),
        (json!({ "signed": false, "secret": Receiver::SECRET }), "secret", "signed"),
        (json!({ "reply_to": "nobody" }), "reply_to", "nobody"),
        (json!({ "reply_to": "w" }), "reply_to", "its own messages"),
    ] {
        let keys = merged(json!({ "url": "https://erp.example/orders" }), keys);
        let problem = plant.try_webhook(keys).await.unwrap_err();
        expect(&problem, problem.code(), &[words]);
        assert_eq!(problem.field(), Some(&*format!("applications.app.webhooks.w.{field}")));
    }
}

#[tokio::test]
async fn signing_goes_on_until_it_is_turned_off() {
    let plant = Plant::new().await;
    let api = Receiver::start().unsigned();
    let rotating = json!({ "secret": OTHER_SECRET, "previous_secret": Receiver::SECRET });
    let mut counts = Vec::new();
    for keys in [json!({}), rotating, Value::Null, json!({}), json!({ "signed": false }), json!({})]
    {
        let keys = if keys.is_null() { saved(&plant).await } else { keys };
        assert_eq!(
            plant.try_webhook(merged(json!({ "url": api.url }), keys)).await.unwrap().warnings,
            []
        );
        order(&plant, [1]).await.unwrap();
        let headers = api.arrivals().pop().unwrap().headers;
        counts.push(
            headers
                .get("webhook-signature")
                .map_or(0, |it| it.to_str().unwrap().split(' ').count()),
        );
    }
    assert_eq!(counts, [0, 2, 2, 1, 0, 0]);
}

#[tokio::test]
#[ignore = "needs Python and PyPI"]
async fn the_library_of_standard_webhooks_takes_a_request_a_batch_and_a_rotation() {
    let plant = Plant::new().await;
    let receiver = plant.webhook(json!({})).await;
    order(&plant, [1]).await.unwrap();
    let keys = json!({ "url": receiver.url, "batch": 10, "secret": OTHER_SECRET, "previous_secret": Receiver::SECRET });
    plant.try_webhook(keys).await.unwrap();
    order(&plant, [2, 3]).await.unwrap();

    let [single, batch] = &receiver.arrivals()[..] else { panic!() };
    let cases = [(single, Receiver::SECRET), (batch, Receiver::SECRET), (batch, OTHER_SECRET)];
    let cases = cases.map(|(Arrival { headers, body, .. }, secret)| {
        let headers = headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
        json!([secret, body, Value::from_iter(headers)])
    });
    let verify = "import json, sys, standardwebhooks as s; \
        print(json.dumps([s.Webhook(key).verify(*request) for key, *request in json.load(sys.stdin)]))";
    let script = format!(
        "python3 -m venv v && v/bin/pip install --quiet standardwebhooks >&2 && v/bin/python -c '{verify}'"
    );
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).current_dir(plant.eclusa.path(""));
    let parsed = Printed::of(&mut shell, json!(cases).to_string().as_bytes()).json();
    assert_eq!((&parsed[0], &parsed[1]), (&json!({ "n": 1 }), &parsed[2]));
    assert_eq!(parsed[1][1], json!({ "id": batch.messages()[1].0, "payload": { "n": 3 } }));
}

#[tokio::test]
async fn a_receiver_that_refuses_its_first_requests_and_recovers_kills_none() {
    for keys in
        [json!({}), json!({ "batch": 2, "batch_format": "lines" }), json!({ "concurrency": 3 })]
    {
        let plant = Plant::new().await;
        let receiver = plant.webhook(keys).await;
        let count = AtomicU32::new(0);
        receiver.answer(move |_| {
            let is_starting = count.fetch_add(1, Ordering::Relaxed) < 3;
            std::future::ready(if is_starting { StatusCode::BAD_REQUEST } else { StatusCode::OK })
        });
        order(&plant, 0..8).await.unwrap();
        let mut numbers = taken(&receiver);
        numbers.sort();
        assert_eq!((numbers, plant.count_in(Dead).await), (Vec::from_iter(0..8), 0));
    }
}

#[tokio::test]
async fn the_last_bad_orders_wait_for_a_good_one_unless_their_status_is_final() {
    let plant = Plant::new().await;
    let erp = Erp::start();
    plant.try_webhook(erp.keys(json!({ "secret": Receiver::SECRET }))).await.unwrap();
    let stall = order(&plant, [1, -1, -2]).await.unwrap_err();
    expect(&stall, "message_held", &["last 2 messages", "no such customer", "message fail"]);
    assert!(!json!(stall).to_string().contains("secret"), "{stall}");
    assert_eq!(plant.count_in(Pending).await, 2);

    let before = erp.api.arrivals().len();
    plant.try_webhook(erp.keys(json!({ "final_statuses": [400] }))).await.unwrap();
    plant.runtime.flush("app/w").await.unwrap();
    assert_eq!((plant.count_in(Dead).await, &statuses(&erp.api)[before..]), (2, &[400, 400][..]));
}

#[tokio::test]
async fn an_order_that_the_api_does_not_have_holds_no_other_up() {
    let plant = Plant::new().await;
    let api = Receiver::start().unsigned();
    api.answer(async |arrival: Arrival| arrival.target[8..].parse::<StatusCode>().unwrap());
    plant
        .try_webhook(json!({ "url": format!("{}/{{{{payload.n}}}}", api.url), "method": "PATCH" }))
        .await
        .unwrap();
    order(&plant, [404, 410, 200]).await.unwrap();
    assert_eq!((taken(&api), plant.count_in(Dead).await), (vec![200], 2));
}

async fn a_receiver_that_is_gone_pauses_the_webhook(plant: Plant) {
    let receiver = plant.webhook(json!({})).await;
    receiver.answer(async |_| (StatusCode::GONE, "moved to the new ERP"));
    let _serving = plant.serve();
    send(&plant, [json!({ "n": 1 }), json!({ "n": 2 })]).await;
    let status = async || plant.runtime.status("app").await.unwrap().webhooks.remove(0);
    eventually("it is wrong", async || saw(status().await.health).is_wrong()).await;
    assert_eq!(saved(&plant).await["enabled"], false);

    // Neither a further attempt nor another change resumes it, or hides the reason.
    expect(&plant.runtime.flush("app/w").await.unwrap_err(), "job_disabled", &["app/w"]);
    plant.delivery(json!({})).await;
    let problem = status().await.health.problem.unwrap();
    expect(&problem, "webhook_gone", &["paused", "410", "the new ERP", "eclusa resume app/w"]);
    assert_eq!((statuses(&receiver), plant.count_in(Pending).await), (vec![410], 2));
    let audit = json!(plant.runtime.audit(AuditFilter::default()).await.unwrap());
    assert!(audit.to_string().contains("webhook_gone"));

    receiver.answer(async |_| ());
    plant.eclusa.line("resume app/w").ok();
    eventually("both are sent", async || saw(taken(&receiver)) == [1, 2]).await;
    eventually("it works", async || !saw(status().await.health).is_wrong()).await;
    assert_eq!(codes(&plant.findings().await), [""; 0]);
}
