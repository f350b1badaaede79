//! Overload: memory, files, the pool, the outbox and the disk each stay within their bounds.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use bson::doc;
use eclusa::{Item, MessageState, Payloads};
use eclusa_tests::{Eclusa, Service};
use serde_json::{Value, json};

use crate::dns::in_namespace;
use crate::fixture::{Plant, SINCE, alone, eventually, expect, readings, saw};
use crate::proxy::{Action, Proxy};

const POSTS: &str = "/v1/applications/app/deliveries/d/messages";
const RUNS: &str = "/v1/applications/app/collectors/c/runs";
const MIB: usize = 1 << 20;

/// The budget of these tests, in mebibytes. Eight times as much is asked of it.
const BUDGET: u64 = 128;

fn within_budget(plant: &Plant, arguments: &[&str]) -> Service {
    plant.eclusa.serve(&[&["--memory-limit", &format!("{BUDGET}MiB")], arguments].concat())
}

fn at_once<T: Send>(count: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..count).map(|_| scope.spawn(&work)));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn gauge(service: &Service, name: &str) -> f64 {
    let metrics = service.client().get("/metrics").expect(200);
    let value = |line: &str| line.strip_prefix(name)?.rsplit(' ').next()?.parse().ok();
    metrics.as_str().unwrap().lines().find_map(value).unwrap()
}

#[tokio::test]
async fn large_posts_stay_within_the_budget_and_the_outbox_within_its_limit() {
    let _alone = alone().await;
    let plant = Plant::new().await;
    plant.delivery(json!({ "enabled": false })).await;
    let service = within_budget(&plant, &["--outbox-limit", "40MiB"]);
    let idle = service.memory("VmHWM");
    let body = json!("x".repeat(12 * MIB)).to_string();
    let mut statuses = at_once(20, || service.client().send("POST", POSTS, &body).status);
    statuses.sort();
    assert_eq!(statuses[..4], [202, 202, 202, 429], "{statuses:?}");
    assert!(statuses[4..].iter().all(|status| [429, 503].contains(status)), "{statuses:?}");
    assert!(service.memory("VmHWM") < idle + BUDGET, "{}", service.memory("VmHWM"));

    // No byte of this body is ever sent.
    let mut socket = TcpStream::connect(("127.0.0.1", service.port)).unwrap();
    let token = Eclusa::TOKEN;
    write!(
        socket,
        "POST {POSTS} HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: 9000000\r\n\r\n"
    )
    .unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 429"), "{reply}");
}

#[tokio::test]
async fn a_body_of_countless_messages_is_refused_whole() {
    let plant = Plant::new().await;
    plant.delivery(json!({ "enabled": false })).await;
    let service = within_budget(&plant, &[]);
    let idle = service.memory("VmHWM");
    let client = service.client().header("Content-Type", "application/x-ndjson");
    let refusal = client.send("POST", POSTS, "{}\n".repeat(20 * MIB)).expect(413);
    assert!(refusal["message"].as_str().unwrap().contains("1000000"), "{refusal}");
    assert!(service.memory("VmHWM") < idle + BUDGET, "{}", service.memory("VmHWM"));
    assert_eq!(plant.count_in(MessageState::Pending).await, 0);
}

#[tokio::test]
async fn many_runs_wait_for_room_and_give_it_back() {
    let _alone = alone().await;
    let plant = Plant::new().await;
    plant.insert((0..500).map(|n| doc! { "n": n, "text": "x".repeat(10_000) })).await;
    plant.collector(json!({})).await;
    let service = within_budget(&plant, &[]);
    let run =
        || service.client().post(RUNS, json!({})).expect(200)["messages"].as_array().unwrap().len();
    run();
    let warm = service.memory("VmRSS");
    assert_eq!(at_once(50, run), [500; 50]);
    assert!(service.memory("VmHWM") < warm + BUDGET, "{warm} {}", service.memory("VmHWM"));
    eventually("it was given back", async || saw(service.memory("VmRSS")) < warm + BUDGET / 4)
        .await;
    assert_eq!(gauge(&service, "eclusa_memory_held_bytes"), 0.0);
}

#[tokio::test]
async fn a_message_larger_than_the_budget_is_delivered_and_blames_nobody() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let runtime = plant.eclusa.builder().memory_limit(MIB as u64).open().await.unwrap();
    let payload = json!({ "text": "x".repeat(5 * MIB) }).to_string();
    for _ in 0..6 {
        runtime.send("app/d", Payloads::Json(&payload), None).await.unwrap();
    }
    runtime.flush("app/d").await.unwrap();
    assert_eq!(
        (plant.count("out", doc! {}).await, plant.count_in(MessageState::Dead).await),
        (6, 0)
    );
}

#[tokio::test]
async fn idle_connections_take_neither_the_files_of_jobs_nor_the_place_of_callers() {
    let plant = Plant::new().await;
    plant.insert(readings(0..1)).await;
    plant.collector(json!({ "filter": SINCE })).await;
    let model = plant.eclusa.command(&[]);
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 400; exec $0 serve"]).arg(model.get_program());
    limited.envs(model.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let service = plant.eclusa.serve_with(limited);
    let connect = || TcpStream::connect(("127.0.0.1", service.port)).unwrap();
    let mut crowd = Vec::from_iter((0..500).map(|_| connect()));
    write!(crowd[499], "GET /healthz HT").unwrap();

    service.client().get("/healthz").expect(200);
    assert_eq!(
        service.client().post(RUNS, json!({})).expect(200)["messages"][0]["payload"]["n"],
        0
    );
    // Even the newest are dropped in the end, whether they say nothing or never finish.
    for socket in &mut crowd[498..] {
        assert_eq!(socket.read(&mut [0]).unwrap_or(0), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_callers_of_one_application_leave_another_a_connection() {
    let plant = Plant::new().await;
    plant.insert(readings(0..1)).await;
    let proxy = Proxy::before(&plant, json!({ "pool_size": 8, "timeout_ms": 600_000 })).await;
    plant.collector(json!({})).await;
    let other = json!({ "connection": "db", "deliveries": { "d": { "collection": "out" } } });
    plant.runtime.edit(Item::Application("other".into())).put(other).await.unwrap();
    let (asked, has_asked) = mpsc::channel();
    proxy.rule(move |name, _| match name == "find" && asked.send(()).is_ok() {
        true => Action::Delay(Duration::from_secs(3600)),
        false => Action::Pass,
    });
    let runtime = Arc::new(plant.runtime.clone());
    for runtime in std::iter::repeat_n(runtime, 48) {
        tokio::spawn(async move { runtime.collect("app/c").fetch().await });
    }
    has_asked.iter().nth(6).unwrap();
    let written = plant.runtime.deliver("other/d").read_from(&b"{}"[..]).await.unwrap();
    assert_eq!((written.totals.inserted, has_asked.try_iter().count()), (1, 0));
}

#[tokio::test]
async fn a_collector_that_commits_without_end_pauses_at_the_limit() {
    let plant = Plant::new().await;
    plant.runtime.add_plugin(eclusa_tests::guest("eclusa-rogue")).await.unwrap();
    plant.collector(json!({ "plugin": "rogue", "act": "commits" })).await;
    let runtime = plant.eclusa.builder().outbox_limit(MIB as u64).open().await.unwrap();
    let run = runtime.collect("app/c").fetch().await.unwrap();
    expect(&run.stopped.unwrap(), "outbox_full", &["app/c"]);
    let held = runtime.status("app").await.unwrap().collectors[0].backlog.bytes;
    assert!((1..2).contains(&(held >> 20)), "{held}");
}

#[tokio::test]
async fn callers_checkpoints_count_against_the_limit_and_none_is_dropped() {
    let plant = Plant::new().await;
    plant.insert(readings(0..1)).await;
    plant.collector(json!({ "filter": SINCE, "parameters": "line" })).await;
    let runtime = plant.eclusa.builder().outbox_limit(10 << 10).open().await.unwrap();
    let run = async |line: usize| {
        runtime.collect("app/c").parameters([("line", line)]).write_to(Vec::new()).await
    };
    for line in 0..5 {
        assert_eq!(run(line).await.unwrap().count, 1);
    }
    expect(
        &run(5).await.unwrap_err(),
        "outbox_full",
        &["new parameter values", "checkpoint reset"],
    );
    plant.insert(readings(1..2)).await;
    assert_eq!(run(0).await.unwrap().count, 1);
    let first = json!({ "line": 0 });
    runtime.reset_checkpoint_to("app/c", first.as_object(), None).await.unwrap();
    assert_eq!((run(5).await.unwrap().count, run(1).await.unwrap().count), (2, 1));
}

#[tokio::test]
async fn a_small_disk_takes_posts_without_end_and_recovers_from_a_backlog() {
    let _alone = alone().await;
    if !in_namespace("-m", "true") {
        return;
    }
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let small = Eclusa::default();
    std::fs::create_dir(small.path("data")).unwrap();
    let mount = ["-t", "tmpfs", "-o", "size=24m,mode=700", "none"];
    assert!(Command::new("mount").args(mount).arg(small.path("data")).status().unwrap().success());
    small.apply(&plant.runtime.export().await.unwrap().to_toml());
    let service = small.serve(&[]);
    let client = service.client();
    let large = json!({ "text": "x".repeat(200_000) });
    for n in 0..600 {
        client.post(&format!("{POSTS}?wait=true"), json!({ "n": n })).expect(200);
    }

    small.line("pause app/d").ok();
    let fill = || {
        std::iter::repeat_with(|| client.post(POSTS, large.clone()))
            .position(|reply| reply.status == 503)
    };
    let accepted = fill().unwrap() as u64;
    assert!(accepted > 50, "{accepted}");
    assert_eq!(client.get("/readyz").expect(503)["details"]["reason"], "full");
    small.line("resume app/d").ok();
    eventually("it drained", async || saw(plant.count("out", doc! {}).await) == 600 + accepted)
        .await;
    eventually("it had room", async || {
        saw(client.post(POSTS, Value::from_iter([("a", 1)])).status) == 202
    })
    .await;
    Command::new("umount").arg("--lazy").arg(small.path("data")).status().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_store_is_read_while_a_write_waits() {
    let plant = Plant::new().await;
    plant.delivery(json!({})).await;
    let other = rusqlite::Connection::open(plant.eclusa.path("data/eclusa.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let runtime = plant.runtime.clone();
    let write =
        tokio::spawn(async move { runtime.send("app/d", Payloads::Json("{}"), None).await });
    for _ in 0..100 {
        assert_eq!(plant.count_in(MessageState::Pending).await, 0);
    }
    assert!(!write.is_finished());
    other.execute_batch("COMMIT").unwrap();
    write.await.unwrap().unwrap();
}
