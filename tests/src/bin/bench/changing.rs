//! What it takes to change a running site, through the command.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bson::Document;
use eclusa_tests::{Eclusa, Printed, Service, probe};
use serde_json::json;

use crate::Bench;
use crate::data::{SMALL, Shape};
use crate::measure::figure;

const APPLICATIONS: usize = 500;
const REVISIONS: usize = 50;
const POSTED_AT_ONCE: usize = 10_000;

/// So many documents that the work is far from done when it is paused.
const SOURCE: Shape = SMALL.fewer("source", 500_000);

/// A collection that has not grown for this long is no longer written to.
const QUIET: Duration = Duration::from_secs(3);

/// Swaps a plugin in every application and back, while `serve` runs.
pub(crate) fn rollout(bench: &Bench) -> Result<()> {
    let eclusa = Eclusa::default();
    for version in ["1.0.0", "1.1.0"] {
        eclusa.write("probe.wasm", probe(version));
        eclusa.line("plugin add probe.wasm").ok();
    }
    let application = |n| {
        format!(
            "[applications.a{n}]
            connection = 'db'
            versions.probe = '1.0.0'
            deliveries.in = {{ collection = 'idle', plugin = 'probe' }}\n"
        )
    };
    bench.configure(&eclusa, &(0..APPLICATIONS).map(application).collect::<String>());
    let service = eclusa.serve(&[]);
    for (verb, version) in [("use", "1.1.0"), ("rollback", "1.0.0")] {
        let (printed, seconds) = timed(&eclusa, &format!("plugin {verb} --all probe@1.1.0"));
        printed.ok();
        let saved = service.client().get("/v1/export").expect(200);
        let all = saved["applications"].as_object().context("no applications")?;
        let moved = all.values().filter(|keys| keys["versions"]["probe"] == version).count();
        ensure!(moved == APPLICATIONS, "{moved} applications are on {version}");
        let what = format!("`plugin {verb} --all` on {APPLICATIONS} applications");
        figure(&what, format!("{seconds:.1} s"), "Under a minute", seconds < 60.0);
    }
    Ok(())
}

/// The work is done by `serve`, and paused from another process.
pub(crate) async fn pause() -> Result<()> {
    let bench = Bench::on_replica_set().await;
    SOURCE.seed(&bench).await?;
    let jobs =
        "deliveries.copy = { collection = 'copy', mode = 'mirror', host.allow_delete = true }
        deliveries.in = { collection = 'posted', enabled = false }
        [applications.app.collectors.source]
        collection = 'source'
        operation = 'watch'
        copy_existing = true
        every = '1s'
        limit = 1000000
        deliver_to = 'copy'";
    bench.configure(&bench.eclusa, jobs);
    let service = bench.eclusa.serve(&[]);
    pause_work(&bench, "a first copy", "app", "copy").await?;

    bench.eclusa.line("pause app/source").ok();
    bench.eclusa.line("pause app/copy").ok();
    bench.eclusa.line("resume app").ok();
    post(&service, SOURCE.count);
    bench.eclusa.line("resume app/in").ok();
    pause_work(&bench, "a delivery with a backlog", "app/in", "posted").await
}

/// Pauses `item` once `collection` has its first document, and watches the collection grow.
async fn pause_work(bench: &Bench, work: &str, item: &str, collection: &str) -> Result<()> {
    let collection = bench.database.collection::<Document>(collection);
    let count = async || {
        tokio::time::sleep(Duration::from_millis(5)).await;
        collection.estimated_document_count().await
    };
    let started = Instant::now();
    while count().await? == 0 {
        ensure!(started.elapsed() < Duration::from_secs(60), "{work} did not start");
    }
    bench.eclusa.run(&["pause", item]).ok();
    let paused = Instant::now();
    let mut written = collection.estimated_document_count().await?;
    let mut last_write = paused;
    while last_write.elapsed() < QUIET {
        let now_written = count().await?;
        if now_written > written {
            (written, last_write) = (now_written, Instant::now());
        }
    }
    ensure!(written < SOURCE.count as u64, "{work} went on to its end");
    let ms = (last_write - paused).as_millis();
    let what = format!("From the return of `pause` to the last write of {work}");
    figure(&what, format!("{ms} ms"), "Under a second", ms < 1000);
    Ok(())
}

pub(crate) fn rename(bench: &Bench) -> Result<()> {
    let rename = |count: usize| {
        let eclusa = Eclusa::default();
        bench.configure(&eclusa, "deliveries.in = { collection = 'idle', enabled = false }");
        let service = eclusa.serve(&[]);
        post(&service, count);
        let (printed, seconds) = timed(&eclusa, "rename app/in app/renamed");
        printed.ok();
        let status = service.client().get("/v1/applications/app/status").expect(200);
        let job = &status["deliveries"][0];
        ensure!(job["name"] == "renamed" && job["backlog"]["pending"] == count, "{job}");
        Ok(seconds * 1000.0)
    };
    let [few, many] = [rename(1000)?, rename(1_000_000)?];
    let what = "`rename` of a delivery with a backlog: 1,000 messages; 1,000,000";
    figure(what, format!("{few:.0} ms; {many:.0} ms"), "About the same", many < few * 2.0);
    Ok(())
}

/// Tries a template that writes every message differently.
pub(crate) async fn trial(bench: &Bench) -> Result<()> {
    const RETAINED: usize = 100_000;
    let eclusa = Eclusa::default();
    bench.configure(&eclusa, &with_template(0));
    let service = eclusa.serve(&[]);
    post(&service, RETAINED);
    let route = "/v1/applications/app/deliveries/in/messages?wait=true";
    service.client().post(route, json!({ "n": RETAINED })).expect(200);
    let file = format!("[applications.app]\nconnection = 'db'\n{}", with_template(1));
    eclusa.write("new.toml", file);
    let compare = |count: usize| {
        let (printed, seconds) = timed(&eclusa, &format!("apply new.toml --try --last {count}"));
        let trial = &printed.json()["trials"][0];
        let is_right = trial["compared"] == count && trial["different"] == count;
        ensure!(printed.code == Some(1) && is_right, "{printed:?}");
        Ok(seconds)
    };
    let [few, many] = [compare(1000)?, compare(RETAINED)?];
    let what = "`apply --try`: on 1,000 retained messages; on 100,000";
    figure(what, format!("{few:.2} s; {many:.2} s"), "", true);
    bench.clear("tried").await
}

pub(crate) fn revisions(bench: &Bench) -> Result<()> {
    let eclusa = Eclusa::default();
    (1..=REVISIONS).for_each(|edition| bench.configure(&eclusa, &with_template(edition)));
    let (history, listing) = timed(&eclusa, "history app");
    ensure!(history.json().as_array().map(Vec::len) == Some(REVISIONS), "{history:?}");

    let (rolled_back, undoing) = timed(&eclusa, "rollback app --to 1");
    rolled_back.ok();
    let saved = eclusa.line("export --json").json();
    ensure!(
        saved["applications"]["app"]["deliveries"]["in"]["template"]["edition"] == 1,
        "{saved}"
    );
    let what = format!("With {REVISIONS} revisions: `history`; `rollback` to the first");
    figure(&what, format!("{:.0} ms; {:.0} ms", listing * 1000.0, undoing * 1000.0), "", true);
    Ok(())
}

fn with_template(edition: usize) -> String {
    let template = format!("{{ n = '{{{{payload.n}}}}', edition = {edition} }}");
    format!("deliveries.in = {{ collection = 'tried', template = {template} }}")
}

/// Puts this many messages in the outbox, for `app/in`.
fn post(service: &Service, count: usize) {
    let client = service.client().header("Content-Type", "application/x-ndjson");
    for first in (0..count).step_by(POSTED_AT_ONCE) {
        let numbers = first..count.min(first + POSTED_AT_ONCE);
        let lines: String = numbers.map(|n| format!("{{\"n\":{n}}}\n")).collect();
        client.send("POST", "/v1/applications/app/deliveries/in/messages", lines).expect(202);
    }
}

/// What a command prints under `--json`, and its seconds.
fn timed(eclusa: &Eclusa, line: &str) -> (Printed, f64) {
    let started = Instant::now();
    (eclusa.line(&format!("{line} --json")), started.elapsed().as_secs_f64())
}
