//! A webhook, beside a client that only sends.

use anyhow::{Result, ensure};
use axum::Router;
use eclusa::Payloads;
use eclusa_tests::{Eclusa, Receiver};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::Bench;
use crate::measure::{ROUNDS, Times};
use crate::service::payload;

struct Row {
    ours: &'static str,
    peer: &'static str,
    count: usize,
    batch: Option<usize>,
    goal: f64,
}

const ROWS: [Row; 2] = [
    Row {
        ours: "A webhook, one message a request",
        peer: "A bare HTTP client loop",
        count: 50_000,
        batch: None,
        goal: 0.8,
    },
    Row {
        ours: "A webhook, 100 a request",
        peer: "That loop, with ready batches",
        count: 1_000_000,
        batch: Some(100),
        goal: 0.5,
    },
];

/// Both run within this process. Eclusa is timed from a full outbox until its last receipt.
pub(crate) async fn webhook(bench: &Bench) -> Result<()> {
    let (url, received) = receiver().await?;
    for Row { ours, peer, count, batch, goal } in ROWS {
        let mut times = Times::default();
        for _ in 0..ROUNDS {
            let eclusa = Eclusa::default();
            let batch_key = batch.map(|most| format!(", batch = {most}")).unwrap_or_default();
            let keys = format!("url = '{url}', secret = '{}'{batch_key}", Receiver::SECRET);
            bench.configure(&eclusa, &format!("webhooks.out = {{ {keys} }}"));
            let runtime = eclusa.builder().open().await?;
            let lines = (payload() + "\n").repeat(10_000);
            for _ in 0..count / 10_000 {
                runtime.send("app/out", Payloads::JsonLines(&lines), None).await?;
            }

            let before = *received.borrow();
            times.time(ours, async { Ok(runtime.flush("app/out").await?) }).await?;
            ensure!(*received.borrow() == before + count, "the receiver has another number");
            times.time(peer, bare(&url, count, batch)).await?;
            ensure!(*received.borrow() == before + 2 * count);
        }
        times.compare(count, ours, peer, Some(goal));
    }
    Ok(())
}

/// It sends one body again and again, which it neither reads from a disk nor signs.
async fn bare(url: &str, count: usize, batch: Option<usize>) -> Result<()> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let line = format!("{{\"id\":\"{}\",\"payload\":{}}}\n", "0".repeat(36), payload());
    let body = axum::body::Bytes::from(batch.map_or_else(payload, |most| line.repeat(most)));
    let url: reqwest::Url = url.parse()?;
    for _ in 0..count / batch.unwrap_or(1) {
        client.post(url.clone()).body(body.clone()).send().await?.error_for_status()?;
    }
    Ok(())
}

/// It checks that each line is JSON, and counts them.
async fn receiver() -> Result<(String, watch::Receiver<usize>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let (counter, received) = watch::channel(0);
    let receive = async move |body: String| {
        let is_json =
            |line: &&str| serde_json::from_str::<&serde_json::value::RawValue>(line).is_ok();
        counter.send_modify(|count| *count += body.lines().filter(is_json).count());
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(receive)).into_future());
    Ok((url, received))
}
