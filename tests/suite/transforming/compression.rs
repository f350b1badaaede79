//! Request bodies with `Content-Encoding`.

use std::io::Write;

use eclusa::MessageState::Pending;
use eclusa_tests::probe;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use super::{MESSAGES, lines, ramp};
use crate::fixture::Plant;

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn every_kind_of_body_may_be_compressed() {
    let plant = Plant::new().await;
    let service = plant.eclusa.serve(&[]);
    let encoded = |name| service.client().header("Content-Encoding", name);
    let client = encoded("gzip");
    let file = gzip("[applications.app]\nconnection = 'db'\ndeliveries.d.collection = 'other'");
    client.send("POST", "/v1/apply", file).expect(200);
    let keys = gzip(r#"{"collection": "out"}"#);
    client.send("PUT", "/v1/applications/app/deliveries/d", keys).expect(200);
    client.send("POST", "/v1/plugins", gzip(probe("1.0.0"))).expect(201);
    client.send("POST", "/v1/applications/app/resume", "").expect(200);

    // The second member begins within a line.
    let text = lines(ramp(3..5000));
    let (first, second) = text.split_at(100);
    let bodies = [
        ("GZip", gzip(lines(ramp(0..1)))),
        ("identity", lines(ramp(1..2)).into()),
        ("identity, x-gzip", gzip(lines(ramp(2..3)))),
        ("gzip", [gzip(first), gzip(second)].concat()),
    ];
    for (encoding, body) in bodies {
        let client = encoded(encoding).header("Content-Type", "application/x-ndjson");
        client.send("POST", &format!("{MESSAGES}?wait=true"), body).expect(200);
    }
    assert_eq!(plant.numbers_of("out").await, Vec::from_iter(0..5000));

    let once = |client: eclusa_tests::Client, body| {
        client.header("Idempotency-Key", "k").send("POST", MESSAGES, body).expect(202)
    };
    assert_eq!(once(client, gzip("{}")), once(service.client(), "{}".into()));
}

#[tokio::test]
async fn the_limit_applies_to_what_a_body_expands_to() {
    const LIMIT: usize = 1 << 20;
    let plant = Plant::new().await;
    plant.delivery(json!({ "enabled": false })).await;
    let service = plant.eclusa.serve(&["--body-limit", "1MiB"]);
    let client = service.client().header("Content-Encoding", "gzip");
    let padded = |length: usize| gzip(" ".repeat(length - 2) + "{}");
    client.send("POST", MESSAGES, padded(LIMIT)).expect(202);
    client.send("POST", MESSAGES, padded(LIMIT + 1)).expect(413);

    // Its end is broken, so reading all of it would give 400.
    let mut bomb = gzip(vec![b' '; LIMIT]).repeat(150);
    bomb.pop();
    assert!(bomb.len() < LIMIT, "{}", bomb.len());
    assert_eq!(client.send("POST", MESSAGES, bomb).expect(413)["code"], "limit_exceeded");
    assert_eq!(plant.count_in(Pending).await, 1);
}

#[tokio::test]
async fn another_encoding_or_a_broken_body_is_refused_in_both_languages() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "enabled": false })).await;
    let service = plant.eclusa.serve(&[]);
    let whole = gzip(r#"{"n": 1}"#);
    for (encoding, language, words) in
        [("br", "en", "has the encoding"), ("gzip, gzip", "pt-BR", "tem a codificação")]
    {
        let client = service.client().header("Content-Encoding", encoding);
        for route in [MESSAGES, "/v1/apply", "/v1/plugins", "/v1/tokens"] {
            let reply = client.header("Accept-Language", language).send("POST", route, &whole);
            assert_eq!(reply.headers["accept-encoding"], "gzip");
            let message = reply.expect(415)["message"].take();
            assert!(message.as_str().unwrap().contains(&format!("{words} \"{encoding}\"")));
        }
    }

    let client = service.client().header("Content-Encoding", "gzip");
    let mut wrong_sum = whole.clone();
    wrong_sum[whole.len() - 8] ^= 1;
    let trailing = [&whole[..], b"{}"].concat();
    for body in [&whole[..whole.len() - 1], &wrong_sum, &trailing, b"{}"] {
        assert_eq!(client.send("POST", MESSAGES, body).expect(400)["details"]["reason"], "gzip");
    }
    assert_eq!(plant.count_in(Pending).await, 0);
}
