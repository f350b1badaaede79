//! Tokens and proxies.

use std::time::Duration;

use eclusa::{AuditFilter, MessageState};
use eclusa_tests::Printed;

use super::*;
use crate::fixture::{AUTHORITY, expect};

/// Each finding of the doctor, as its code and its key in the webhook.
async fn stages(plant: &Plant) -> Vec<String> {
    let stage =
        |it: &Problem| format!("{} {}", it.code(), it.field().unwrap().rsplit('.').next().unwrap());
    plant.findings().await.iter().map(stage).collect()
}

#[tokio::test]
async fn one_token_serves_many_requests_and_is_renewed_once_after_a_401() {
    for takes_only_form in [false, true] {
        let plant = Plant::new().await;
        let erp = Erp::start();
        erp.grants.lock().unwrap().takes_only_form = takes_only_form;
        plant.try_webhook(erp.keys(json!({ "concurrency": 4 }))).await.unwrap();
        order(&plant, 0..20).await.unwrap();
        assert!(erp.login.arrivals()[0].body.contains("&scope=orders%3Awrite%20orders%3Aread"));

        erp.grants.lock().unwrap().count += 1;
        order(&plant, 0..20).await.unwrap();
        let expected: &[u16] = if takes_only_form { &[401, 200, 200] } else { &[200, 200] };
        assert_eq!((&*statuses(&erp.login), erp.api.taken().len()), (expected, 40));
    }
}

#[tokio::test]
async fn a_token_is_renewed_before_it_ends() {
    let plant = Plant::new().await;
    let erp = Erp::start();
    erp.grants.lock().unwrap().expires_in = Some(2.0);
    plant.try_webhook(erp.keys(json!({}))).await.unwrap();
    order(&plant, [1]).await.unwrap();
    tokio::time::sleep(Duration::from_millis(1100)).await;
    order(&plant, [2]).await.unwrap();
    assert_eq!((statuses(&erp.login), statuses(&erp.api)), (vec![200, 200], vec![201, 201]));
}

#[tokio::test]
async fn a_refused_client_or_token_stalls_the_queue_and_shows_neither() {
    let plant = Plant::new().await;
    let erp = Erp::start();
    let mut keys = erp.keys(json!({}));
    keys["oauth2"]["client_secret"] = "s3cret/that+is wrong".into();
    plant.try_webhook(keys).await.unwrap();
    let refused = order(&plant, [1]).await.unwrap_err();
    expect(&refused, "oauth2_failed", &["401", "invalid_client", "client_secret"]);
    assert_eq!(stages(&plant).await, ["oauth2_failed oauth2"]);

    plant.try_webhook(erp.keys(json!({}))).await.unwrap();
    erp.api.answer(async |it: Arrival| {
        (StatusCode::UNAUTHORIZED, format!("{:?}", it.headers["authorization"]))
    });
    let before = erp.api.arrivals().len();
    let denied = plant.runtime.flush("app/w").await.unwrap_err();
    expect(&denied, "webhook_failed", &["401", "Bearer ***"]);
    assert_eq!(
        (erp.api.arrivals().len() - before, plant.count_in(MessageState::Pending).await),
        (2, 1)
    );

    // The client's secret is for its own server alone.
    let other = Erp::start();
    let mut keys =
        plant.runtime.export().await.unwrap().to_json()["applications"]["app"]["webhooks"]["w"]
            .take();
    keys["oauth2"]["token_url"] = other.token_url().into();
    plant.try_webhook(keys.clone()).await.unwrap();
    expect(
        &plant.runtime.flush("app/w").await.unwrap_err(),
        "password_missing",
        &["oauth2.client_secret"],
    );
    assert!(other.login.arrivals().is_empty());

    let audit = plant.runtime.audit(AuditFilter::default()).await.unwrap();
    let shown = json!([refused, denied, keys, audit]).to_string();
    assert!(!shown.contains("s3cret") && !shown.contains("t0ken"), "{shown}");
}

#[tokio::test]
#[ignore = "needs tinyproxy"]
async fn the_doctor_tests_the_proxy_the_token_and_the_receiver_apart() {
    let plant = Plant::new().await;
    let (erp, proxy) = (Erp::start(), Proxy::start().await);
    let nobody = format!("http://127.0.0.1:{}", free_port());
    let through = |keys| erp.keys(merged(json!({ "proxy": proxy.url("pr0xy-pw") }), keys));
    let oauth2 = json!({ "token_url": nobody, "client_id": "a", "client_secret": "b" });
    for (keys, expected) in [
        (json!({ "proxy": nobody }), &["webhook_unreachable proxy"][..]),
        (json!({ "proxy": format!("127.0.0.1:{}", proxy.port) }), &["proxy_denied proxy"]),
        (json!({ "proxy": proxy.url("wrong") }), &["proxy_denied proxy"]),
        (
            json!({ "oauth2": oauth2, "url": nobody }),
            &["oauth2_failed oauth2", "webhook_unreachable url"],
        ),
        (json!({ "url": nobody.replace("http", "https") }), &["webhook_unreachable url"]),
        (json!({}), &[]),
    ] {
        plant.try_webhook(through(keys.clone())).await.unwrap();
        assert_eq!(stages(&plant).await, expected, "{keys}");
    }
    let exported = plant.eclusa.line("export").ok().to_owned();
    assert!(exported.contains("http://ana@127.0.0.1") && !exported.contains("pr0xy-pw"));
    plant.eclusa.apply(&exported);
    order(&plant, [1]).await.unwrap();
    assert_eq!(proxy.count(&format!("POST {}", erp.api.url)), 1);

    let port = proxy.port.to_string();
    drop(proxy);
    expect(&order(&plant, [2]).await.unwrap_err(), "webhook_unreachable", &["the proxy", &port]);
}

#[tokio::test]
#[ignore = "needs tinyproxy"]
async fn tls_goes_through_a_tunnel() {
    let plant = Plant::new().await;
    let (receiver, proxy) = (Receiver::start_with_tls(&AUTHORITY).unsigned(), Proxy::start().await);
    let keys = json!({ "url": receiver.url, "ca_certificate": AUTHORITY.pem(), "client_certificate": AUTHORITY.issue_to("plant") });
    let without_user = json!({ "proxy": format!("http://127.0.0.1:{}", proxy.port) });
    plant.try_webhook(merged(keys.clone(), without_user)).await.unwrap();
    expect(&order(&plant, [1]).await.unwrap_err(), "proxy_denied", &["proxy_password"]);
    plant.try_webhook(merged(keys, json!({ "proxy": proxy.url("pr0xy-pw") }))).await.unwrap();
    plant.runtime.flush("app/w").await.unwrap();
    assert_eq!((proxy.count("CONNECT localhost"), receiver.taken().len()), (2, 1));
    assert!(!receiver.arrivals()[0].headers.contains_key("proxy-authorization"));
}

#[tokio::test]
async fn the_standard_variables_apply_but_never_to_loopback() {
    let plant = Plant::new().await;
    // A proxy for plain HTTP gets ordinary requests, so a receiver can stand in for one.
    let [proxy, api] = [(); 2].map(|()| Receiver::start().unsigned());
    let deliver = async |url: &str| {
        plant.try_webhook(json!({ "url": url })).await.unwrap();
        let mut command = plant.eclusa.command(&["deliver", "app/w"]);
        Printed::of(command.env("http_proxy", proxy.origin()), b"1").ok();
    };
    deliver("http://erp.invalid/orders").await;
    deliver(&api.url).await;
    let targets = Vec::from_iter(proxy.arrivals().into_iter().map(|arrival| arrival.target));
    assert_eq!((targets, api.arrivals().len()), (vec!["http://erp.invalid/orders".into()], 1));
}
