//! One order among a million messages, and what looking for it costs a writer.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use eclusa_tests::Eclusa;
use serde_json::json;

use crate::Bench;
use crate::measure::figure;

const MESSAGES: usize = 1_000_000;
const POSTED_AT_ONCE: usize = 10_000;

pub(crate) fn search(bench: &Bench) -> Result<()> {
    let eclusa = Eclusa::default();
    bench.configure(&eclusa, "deliveries.orders = { collection = 'orders', enabled = false }");
    let service = eclusa.serve(&[]);
    let api = service.client();
    let route = "/v1/applications/app/deliveries/orders/messages";
    let note = "x".repeat(250);
    for first in (0..MESSAGES).step_by(POSTED_AT_ONCE) {
        let line = |n| format!("{{\"order\":\"PO-{n:07}\",\"note\":\"{note}\"}}\n");
        let lines: String = (first..first + POSTED_AT_ONCE).map(line).collect();
        api.header("Content-Type", "application/x-ndjson").send("POST", route, lines).expect(202);
    }
    let (took, slowest) = std::thread::scope(|scope| {
        let searching = scope.spawn(|| {
            let started = Instant::now();
            let found = api.get("/v1/messages/search?text=PO-0000007").expect(200);
            (found["messages"][0]["payload"]["order"] == "PO-0000007").then(|| started.elapsed())
        });
        let mut slowest = Duration::ZERO;
        while !searching.is_finished() {
            let started = Instant::now();
            api.post(route, json!({})).expect(202);
            slowest = slowest.max(started.elapsed());
        }
        (searching.join().ok().flatten(), slowest)
    });
    ensure!(took.is_some(), "the order was not found");
    let seconds = took.unwrap_or_default().as_secs_f64();
    let ms = slowest.as_secs_f64() * 1000.0;
    figure(
        "Finding the oldest of 1,000,000 messages by its text",
        format!("{seconds:.2} s"),
        "2 s",
        seconds < 2.0,
    );
    figure("The slowest post meanwhile", format!("{ms:.0} ms"), "100 ms", ms < 100.0);
    Ok(())
}
