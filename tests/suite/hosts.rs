//! Three hosts on one store, in a replica set of three nodes that also has their data.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use bson::doc;
use eclusa_tests::{Eclusa, Receiver, Server, Service, probe};
use jiff::Timestamp;
use serde_json::{Map, json};
use tokio::sync::Barrier;

use crate::durability::{COUNT, check_each_came_once, feed, flows, under_way};
use crate::fixture::{Plant, alone, eventually, readings, saw, shared_store, standalone};
use crate::imitation::ATLAS;
use crate::proxy::{Action, Proxy};
use crate::services::store_on;

/// Six processes share the machine, so only a few of this many shares of the documents flow.
const SHARES: i32 = 25;

struct Host {
    eclusa: Eclusa,
    service: Service,
}

impl Host {
    fn join(plant: &Plant) -> Self {
        let eclusa = plant.eclusa.peer();
        Self { service: eclusa.serve(&[]), eclusa }
    }

    /// How many times it has run the collector.
    fn runs(&self, job: &str) -> u64 {
        self.count(&format!(r#"eclusa_runs_total{{application="app",name="{job}",outcome="ok"}} "#))
    }

    /// How many messages it has delivered for these jobs.
    fn delivered(&self, jobs: &[&str]) -> u64 {
        let series = |job| {
            format!(r#"eclusa_receipts_total{{application="app",name="{job}",state="delivered"}} "#)
        };
        jobs.iter().map(|job| self.count(&series(job))).sum()
    }

    fn count(&self, series: &str) -> u64 {
        let metrics = self.service.client().get("/metrics").expect(200);
        let count = |line: &str| line.strip_prefix(series)?.parse().ok();
        metrics.as_str().unwrap().lines().find_map(count).unwrap_or(0)
    }
}

/// Waits until one host alone runs the collector, and takes that host out of the list.
async fn runner_of(job: &str, hosts: &mut Vec<Host>) -> Host {
    let counts = || hosts.iter().map(|host| host.runs(job)).collect::<Vec<_>>();
    let mut moved = vec![];
    eventually("one host ran it", async || {
        let before = counts();
        tokio::time::sleep(Duration::from_secs(1)).await;
        moved = (0..).zip(counts()).filter(|(at, now)| *now > before[*at]).collect();
        saw(moved.len()) == 1
    })
    .await;
    hosts.remove(moved[0].0)
}

/// Waits until each collector has begun a run that succeeds.
async fn resumption(plant: &Plant) {
    let since = Timestamp::now();
    let mut waiting = vec!["paged", "queue"];
    eventually("the jobs resumed", async || {
        for job in plant.runtime.status("app").await.unwrap().collectors {
            if job.last_run.is_some_and(|run| run.problem.is_none() && run.started_at > since) {
                waiting.retain(|name| *name != job.name);
            }
        }
        waiting.is_empty()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_a_pause_and_an_election_lose_and_repeat_nothing() {
    let _alone = alone().await;
    let members = [(); 3].map(|()| Server::start(&["--replSet", "rs0"]));
    Server::initiate(&members.each_ref()).await;
    let nodes = members.each_ref().map(|member| format!("localhost:{}", member.port)).join(",");
    let uri = format!("mongodb://{nodes}/?replicaSet=rs0&w=majority");
    let mut plant = Plant::with_store(&members[0], Some(uri.clone())).await;
    let client = mongodb::Client::with_uri_str(&uri).await.unwrap();
    plant.database = client.database(plant.database.name());
    plant.connect(json!({ "uri": uri })).await.unwrap();
    flows(&plant).await;
    let mut hosts = Vec::from([(); 3].map(|()| Host::join(&plant)));

    let mut fed = 0;
    let mut feed_more = async || {
        feed(&plant, fed, SHARES).await;
        fed += 1;
    };
    for (signal, job) in [("KILL", "paged"), ("STOP", "queue")] {
        let victim = runner_of(job, &mut hosts).await;
        feed_more().await;
        under_way(&plant).await;
        victim.service.signal(signal);
        resumption(&plant).await;
        hosts.push(if signal == "STOP" {
            feed_more().await;
            victim.service.signal("CONT");
            victim
        } else {
            Host::join(&plant)
        });
    }

    feed_more().await;
    under_way(&plant).await;
    let step_down = doc! { "replSetStepDown": 10, "secondaryCatchUpPeriodSecs": 5 };
    let admin = client.database("admin");
    eventually("it stepped down", async || saw(admin.run_command(step_down.clone()).await).is_ok())
        .await;

    check_each_came_once(&plant, COUNT * fed / SHARES).await;
}

/// A plain query has no checkpoint to find moved, so only its timetable's lease stops it.
#[tokio::test(flavor = "multi_thread")]
async fn a_host_that_wakes_does_not_repeat_the_tick_that_another_made() {
    let plant = Plant::with_store(standalone(), Some(shared_store().await)).await;
    let proxy = Proxy::before(&plant, json!({ "timeout_ms": 600_000 })).await;
    plant.insert(readings(0..3)).await;
    plant.collector(json!({ "every": "1h" })).await;
    let (asked, has_asked) = mpsc::channel();
    let (release, released) = mpsc::channel();
    proxy.rule(move |name, _| {
        if name == "find" && asked.send(()).is_ok() {
            released.recv().ok();
        }
        Action::Pass
    });
    let sleeper = Host::join(&plant);
    has_asked.recv().unwrap();
    sleeper.service.signal("STOP");
    drop(has_asked);
    release.send(()).unwrap();

    let other = Host::join(&plant);
    eventually("the other made the tick", async || saw(other.runs("c")) == 1).await;
    sleeper.service.signal("CONT");
    eventually("it found its lease lost", async || saw(sleeper.eclusa.log()).contains("job_busy"))
        .await;
    assert_eq!(plant.runtime.status("app").await.unwrap().collectors[0].backlog.pending, 3);
}

/// Three hosts, once the collectors `a`, `b` and `c` have been dealt out to them, in that order.
async fn settled_hosts(plant: &Plant) -> [Host; 3] {
    plant.database.create_collection("in").await.unwrap();
    let job = json!({ "collection": "in", "every": "100ms" });
    plant.application(json!({ "collectors": { "a": job, "b": job, "c": job } })).await.unwrap();
    let mut hosts = Vec::from([(); 3].map(|()| Host::join(plant)));
    // Each is found among those that are left, so each host has one.
    [
        runner_of("a", &mut hosts).await,
        runner_of("b", &mut hosts).await,
        runner_of("c", &mut hosts).await,
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn deliveries_spread_though_one_host_takes_every_post() {
    const JOBS: [&str; 6] = ["u", "v", "w", "x", "y", "z"];
    let _alone = alone().await;
    let plant = Plant::with_store(standalone(), Some(shared_store().await)).await;
    // No request is answered until all are under way, so no host can do one after another.
    let receiver = Receiver::start();
    let all = Arc::new(Barrier::new(JOBS.len()));
    receiver.answer(move |_| {
        let all = all.clone();
        async move {
            all.wait().await;
        }
    });
    let webhook = json!({ "url": receiver.url, "secret": Receiver::SECRET, "timeout_ms": 60_000 });
    let webhooks = Map::from_iter(JOBS.map(|job| (job.into(), webhook.clone())));
    plant.application(json!({ "webhooks": webhooks })).await.unwrap();
    let hosts = settled_hosts(&plant).await;
    for host in &hosts {
        std::fs::copy(plant.eclusa.path("data/key"), host.eclusa.path("data/key")).unwrap();
    }

    for job in JOBS {
        let path = format!("/v1/applications/app/webhooks/{job}/messages");
        hosts[0].service.client().post(&path, json!({ "n": 1 })).expect(202);
    }
    let delivered = || hosts.each_ref().map(|host| host.delivered(&JOBS));
    eventually("all were delivered", async || delivered().iter().sum::<u64>() == 6).await;
    // Each has two of its own, and the one that was posted to may have taken one more.
    assert!(matches!(delivered(), [2, 2, 2] | [3, 1, 2] | [3, 2, 1]), "{:?}", delivered());
}

#[tokio::test(flavor = "multi_thread")]
async fn jobs_spread_any_host_takes_requests_and_a_swap_reaches_all() {
    let _alone = alone().await;
    let plant = Plant::with_store(standalone(), Some(shared_store().await)).await;
    let hosts = settled_hosts(&plant).await;

    plant.runtime.add_plugin(probe("1.0.0")).await.unwrap();
    plant.delivery(json!({ "plugin": "probe" })).await;
    hosts[0].service.client().send("POST", "/v1/plugins", probe("1.1.0")).expect(201);
    hosts[1].eclusa.run(&["plugin", "use", "app", "probe@1.1.0"]).ok();
    for host in &hosts {
        eventually("the swap reached it", async || {
            let path = "/v1/applications/app/deliveries/d/messages?wait=true";
            let reply = host.service.client().post(path, json!(1));
            let id = reply.body["id"]
                .as_str()
                .unwrap_or_else(|| panic!("{}: {}", reply.status, reply.body));
            let record = plant.runtime.message(id.parse().unwrap()).await;
            saw(record.unwrap().plugin.as_deref()) == Some("probe@1.1.0")
        })
        .await;
    }

    let [leaver, stayer, other] = hosts;
    let before = stayer.runs("a") + other.runs("a");
    assert!(leaver.service.stop().success());
    eventually("its job moved", async || stayer.runs("a") + saw(other.runs("a")) > before).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_atlas_free_a_dead_host_is_taken_over_without_killing_its_sessions() {
    let _alone = alone().await;
    let (store, imitation) = store_on(&ATLAS).await;
    let plant = Plant::with_store(crate::fixture::replica_set().await, Some(store)).await;
    plant.insert(readings(0..1)).await;
    plant.delivery(json!({})).await;
    // A watch holds its lease without pause.
    plant.collector(json!({ "operation": "watch", "every": "1s", "deliver_to": "d" })).await;
    let mut hosts = Vec::from([(); 2].map(|()| Host::join(&plant)));
    runner_of("c", &mut hosts).await.service.signal("KILL");
    plant.insert(readings(1..2)).await;
    eventually("it came", async || saw(plant.count("out", doc! {}).await) == 1).await;
    assert!(imitation.refused().iter().any(|refusal| refusal.contains("killSessions")));
}
