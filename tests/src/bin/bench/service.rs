//! `eclusa serve` under HTTP clients.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bson::{Bson, RawDocumentBuf, doc};
use eclusa_tests::{Client, Eclusa, probe};
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::Bench;
use crate::data::SMALL;
use crate::measure::{ROUNDS, Times, figure, quantile};

const CLIENTS: usize = 64;
const EACH: usize = 1000;

/// A small document without its `_id`, so that it can be sent many times.
pub(crate) fn payload() -> String {
    let mut document = SMALL.document(1);
    document.remove("_id");
    Bson::from(document).into_relaxed_extjson().to_string()
}

pub(crate) async fn single_messages(bench: &Bench) -> Result<()> {
    const POSTS: &str = "64 HTTP clients, one message each, until stored";
    const DIRECT: &str = "64 `insert_one` callers";
    let eclusa = Eclusa::default();
    let mut times = Times::default();
    let payload = payload();
    bench.configure(&eclusa, "deliveries.in.collection = 'posted'");
    let service = eclusa.serve(&[]);
    let driver =
        mongodb::Client::with_uri_str(format!("{}/?maxPoolSize={CLIENTS}", bench.server.uri()))
            .await?;
    let posted = driver.database("bench").collection::<RawDocumentBuf>("posted");
    let document = RawDocumentBuf::try_from(&bson::Document::try_from(serde_json::from_str::<
        serde_json::Map<_, _>,
    >(&payload)?)?)?;

    for _ in 0..ROUNDS {
        let posts = async {
            let post = |_| tokio::spawn(post_each(service.port, payload.clone()));
            try_join_all((0..CLIENTS).map(post)).await?.into_iter().collect::<Result<()>>()?;
            while posted.estimated_document_count().await? < (CLIENTS * EACH) as u64 {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            Ok(())
        };
        times.time(POSTS, posts).await?;
        ensure!(bench.count("posted").await? == (CLIENTS * EACH) as u64);
        bench.clear("posted").await?;

        let insert = |_| {
            let posted = posted.clone();
            let document = document.clone();
            tokio::spawn(async move {
                for _ in 0..EACH {
                    posted.insert_one(&document).await.unwrap();
                }
            })
        };
        times
            .time(DIRECT, async { Ok(try_join_all((0..CLIENTS).map(insert)).await.map(drop)?) })
            .await?;
        bench.clear("posted").await?;
    }
    times.compare(CLIENTS * EACH, POSTS, DIRECT, Some(1.0));
    Ok(())
}

/// One client, which waits for each answer before it posts again. Like the driver's callers it is
/// a task and not a thread, since it shares the cores with what it measures.
async fn post_each(port: u16, payload: String) -> Result<()> {
    let request = format!(
        "POST /v1/applications/app/deliveries/in/messages HTTP/1.1\r\nHost: localhost\r\n\
         Authorization: Bearer {}\r\nContent-Length: {}\r\n\r\n{payload}",
        Eclusa::TOKEN,
        payload.len(),
    );
    let mut socket = BufReader::new(TcpStream::connect(("127.0.0.1", port)).await?);
    let mut answer = Vec::new();
    for _ in 0..EACH {
        socket.write_all(request.as_bytes()).await?;
        answer.clear();
        socket.read_until(b'}', &mut answer).await?;
        ensure!(answer.starts_with(b"HTTP/1.1 202"), "a post was refused");
    }
    Ok(())
}

pub(crate) fn swapping(bench: &Bench) {
    let eclusa = Eclusa::default();
    for version in ["1.0.0", "1.1.0"] {
        eclusa.write("probe.wasm", probe(version));
        eclusa.run(&["plugin", "add", "probe.wasm"]).ok();
    }
    bench.configure(&eclusa, "deliveries.quiet = { collection = 'quiet', plugin = 'probe' }");
    let service = eclusa.serve(&[]);
    let mut versions = ["probe@1.0.0", "probe@1.1.0"].into_iter().cycle();
    let client = service.client();
    let [resting, swapping] = take_turns(&client, |is_second| {
        if is_second {
            client
                .put("/v1/applications/app/plugin", json!({ "plugin": versions.next() }))
                .expect(200);
        }
        thread::sleep(Duration::from_millis(50));
    });
    compare("while swapping 20 times a second; at rest", swapping, resting);
}

pub(crate) fn neighbours(bench: &Bench) {
    let [inside, outside] = [Eclusa::default(), Eclusa::default()];
    let jobs = "deliveries.quiet.collection = 'quiet'\n[applications.busy]\nconnection = 'db'\ndeliveries.in.collection = 'busy'";
    [&inside, &outside].into_iter().for_each(|eclusa| bench.configure(eclusa, jobs));
    let services = [outside.serve(&[]), inside.serve(&[])];
    let batch = (payload() + "\n").repeat(2000);
    let busy = services
        .each_ref()
        .map(|service| service.client().header("Content-Type", "application/x-ndjson"));
    let [from_outside, from_inside] = take_turns(&services[1].client(), |is_second| {
        busy[usize::from(is_second)]
            .send("POST", "/v1/applications/busy/deliveries/in/messages?wait=true", &batch)
            .expect(200);
    });
    compare(
        "beside a busy application; with that load from another process",
        from_inside,
        from_outside,
    );
}

/// Both applications share one connection, whose server holds each query for a second.
pub(crate) async fn slow_neighbour(bench: &Bench) {
    const CALLERS: usize = 48;
    let eclusa = Eclusa::default();
    let slow = "[applications.slow]\nconnection = 'db'\ncollectors.c = { collection = 'quiet', limit = 1 }";
    bench.configure(&eclusa, &format!("deliveries.quiet.collection = 'quiet'\n{slow}"));
    let service = eclusa.serve(&[]);
    let block = doc! { "failCommands": ["find"], "blockConnection": true, "blockTimeMS": 1000 };
    bench.server.fail_point("failCommand", "alwaysOn", block).await;
    let run =
        || service.client().post("/v1/applications/slow/collectors/c/runs", json!({})).expect(200);
    let [resting, crowded] = take_turns(&service.client(), |is_second| match is_second {
        true => thread::scope(|scope| (0..CALLERS).for_each(|_| drop(scope.spawn(run)))),
        false => thread::sleep(Duration::from_millis(50)),
    });
    bench.server.fail_point("failCommand", "off", doc! {}).await;
    let [resting, crowded] = [resting, crowded].map(|own| quantile(own, 1.0) * 1000.0);
    figure(
        "The longest from post to receipt, beside 48 slow callers of another application; at rest",
        format!("{crowded:.0} ms; {resting:.0} ms"),
        "100 ms",
        crowded < 100.0,
    );
}

/// The seconds from each post to its receipt, while `disturb` repeats in one way and in another.
fn take_turns(client: &Client, mut disturb: impl FnMut(bool) + Send) -> [Vec<f64>; 2] {
    let mut latencies = [Vec::new(), Vec::new()];
    let payload = payload();
    let post = || {
        let started = Instant::now();
        client
            .send("POST", "/v1/applications/app/deliveries/quiet/messages?wait=true", &payload)
            .expect(200);
        started.elapsed().as_secs_f64()
    };
    post();
    for turn in 0..2 * ROUNDS {
        let is_over = AtomicBool::new(false);
        let started = Instant::now();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    disturb(turn % 2 == 1)
                }
            });
            while started.elapsed() < Duration::from_secs(3) {
                latencies[turn % 2].push(post());
            }
            is_over.store(true, Relaxed);
        });
    }
    latencies
}

fn compare(what: &str, disturbed: Vec<f64>, baseline: Vec<f64>) {
    let [disturbed, baseline] =
        [disturbed, baseline].map(|latencies| quantile(latencies, 0.99) * 1000.0);
    let measured =
        format!("{disturbed:.1} ms; {baseline:.1} ms ({:.2} times)", disturbed / baseline);
    figure(
        &format!("99th percentile from post to receipt, {what}"),
        measured,
        "2 times",
        disturbed <= 2.0 * baseline,
    );
}

/// The requests behind the console's screens, with a million messages stored and one of them dead.
pub(crate) fn full_outbox(bench: &Bench) {
    let eclusa = Eclusa::default();
    bench.configure(&eclusa, "deliveries.in.collection = 'million'");
    let service = eclusa.serve(&[]);
    let client = service.client().header("Content-Type", "application/x-ndjson");
    let batch = "{\"v\": 1}\n".repeat(50);
    let post = |body: &str, query| {
        client.send("POST", &format!("/v1/applications/app/deliveries/in/messages{query}"), body)
    };
    let early = post(&batch, "").expect(202)["ids"][49].take();
    post("5", "?wait=true").expect(422);
    (2..20_000).for_each(|_| drop(post(&batch, "").expect(202)));
    post(&batch, "?wait=true").expect(200);

    let filters = [
        "",
        "job=app/in",
        "state=dead",
        "state=delivered",
        "job=app/in&state=pending",
        &format!("before={}", early.as_str().unwrap()),
    ];
    let routes = filters
        .iter()
        .map(|filter| format!("/v1/messages?{filter}"))
        .chain(["/v1/status".into(), "/metrics".into()]);
    let milliseconds = |route: String| {
        let started = Instant::now();
        client.get(&route).expect(200);
        started.elapsed().as_secs_f64() * 1000.0
    };
    let slowest = routes.map(milliseconds).fold(0.0, f64::max);
    figure(
        "The console's slowest request, with 1,000,000 messages stored",
        format!("{slowest:.1} ms"),
        "100 ms",
        slowest < 100.0,
    );
}
