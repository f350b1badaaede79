//! What looking back costs the server, the store and the host, beside `look_back = "0s"`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bson::doc;
use eclusa_tests::{Eclusa, Service};
use tokio::time::sleep;

use crate::Bench;
use crate::data::WEEK;
use crate::measure::{ROUNDS, figure, quantile};
use crate::memory::watch;

const OFF: &str = "look_back = '0s'";

/// The new documents of each busy round.
const FRESH: usize = 200_000;

/// How long each idle figure is taken over.
const IDLE: Duration = Duration::from_secs(60);

pub(crate) async fn cost(server: &str, bench: Bench) -> Result<()> {
    let row = |what: &str, measured, goal: &str, is_met| {
        figure(&format!("{server}: {what}"), measured, goal, is_met)
    };
    WEEK.seed(&bench).await?;
    configure(&bench, "");
    let [(peak_without, without), (peak, with)] = both(&bench, WEEK.count)?;
    row("speed of the first run", format!("{:.2}", without / with), "0.8", without / with >= 0.8);
    let peaks = format!("{peak:.0} MB; {peak_without:.0} MB");
    row("its peak memory; the same with none", peaks, "under 150 MB", peak < 150.0);
    let shown = bench.eclusa.line("checkpoint show app/with --json").json();
    let bytes = shown["checkpoints"][0]["keyed_bytes"].as_f64().context("no keyed state")?;
    row("history in the store", format!("{:.0} MB", bytes / 1e6), "", true);

    let mut ratios = Vec::new();
    for first in (WEEK.count..).step_by(FRESH).take(ROUNDS) {
        WEEK.insert(&bench, first..first + FRESH).await?;
        bench.server.administer(doc! { "fsync": 1 }).await?;
        let [(_, without), (_, with)] = both(&bench, FRESH)?;
        ratios.push(without / with);
    }
    let ratio = quantile(ratios, 0.5);
    row("speed of a later run", format!("{ratio:.2}"), "0.8", ratio >= 0.8);

    let ratios = (0..ROUNDS).map(|_| Ok(served(&bench, "")? / served(&bench, OFF)?));
    let ratio = quantile(ratios.collect::<Result<_>>()?, 0.5);
    row("speed under `serve`, in runs of 1,000", format!("{ratio:.2}"), "0.8", ratio >= 0.8);

    let alone = share_of_a_core(&bench).await;
    let (_, written_without, _) = idle(&bench, "without").await?;
    let (share, written, _service) = idle(&bench, "with").await?;
    let share = share - alone;
    row("idle, the server's share of a core", format!("{share:.2}%"), "under 1%", share < 1.0);
    let kilobytes = format!("{:.0} kB; {:.0} kB", written / 1e3, written_without / 1e3);
    row("idle, written to the store in a minute; the same with none", kilobytes, "", true);

    let wait = until_a_late_one_comes(&bench).await?;
    row("until a late document comes", format!("{wait:.1} s"), "30 s", wait <= 30.0);
    Ok(())
}

fn job(name: &str, keys: &str) -> String {
    let filter = r#"{"at": {"$gt": {"$date": "{{last_run}}"}}}"#;
    let collection = WEEK.name;
    format!(
        "[applications.app.collectors.{name}]\ncollection = '{collection}'\nfilter = '{filter}'\n{keys}\n"
    )
}

/// Saves the jobs `with` and `without`. The one that is named gets a timetable.
fn configure(bench: &Bench, timed: &str) {
    let jobs = [("with", ""), ("without", OFF)].map(|(name, own)| {
        let timetable = if name == timed { "every = '1s'\ndeliver_to = 'late'" } else { "" };
        job(name, &format!("limit = 10000000\n{own}\n{timetable}"))
    });
    bench.configure(
        &bench.eclusa,
        &format!("deliveries.late.collection = 'late'\n{}", jobs.concat()),
    );
}

/// The documents that a new job with these keys brings to the outbox in a few seconds.
fn served(bench: &Bench, keys: &str) -> Result<f64> {
    let eclusa = Eclusa::default();
    bench.configure(&eclusa, &job("new", &format!("every = '1s'\n{keys}")));
    let service = eclusa.serve(&[]);
    std::thread::sleep(Duration::from_secs(4));
    ensure!(service.stop().success());
    let status = eclusa.line("status app --json").json();
    status["collectors"][0]["backlog"]["pending"].as_f64().context("no backlog")
}

/// Serves a job that has nothing to collect. Gives the server's share of a core, and the bytes written.
async fn idle(bench: &Bench, name: &str) -> Result<(f64, f64, Service)> {
    configure(bench, name);
    let service = bench.eclusa.serve(&[]);
    let before = written(&service)?;
    let share = share_of_a_core(bench).await;
    Ok((share, written(&service)? - before, service))
}

/// The peak memory and the time of a run that does not look back, and of one that does.
fn both(bench: &Bench, count: usize) -> Result<[(f64, f64); 2]> {
    let run = |job| {
        let measured = watch(&bench.eclusa, &format!("eclusa collect app/{job} > all"))?;
        let lines = BufReader::new(File::open(bench.eclusa.path("all"))?).lines();
        ensure!(lines.count() == count, "{job} has given other documents");
        std::fs::remove_file(bench.eclusa.path("all"))?;
        Ok(measured)
    };
    Ok([run("without")?, run("with")?])
}

/// That of the server, in percent.
async fn share_of_a_core(bench: &Bench) -> f64 {
    let before = bench.server.processor_seconds();
    sleep(IDLE).await;
    100.0 * (bench.server.processor_seconds() - before) / IDLE.as_secs_f64()
}

/// The bytes that a process has sent to the disk.
fn written(service: &Service) -> Result<f64> {
    let figures = std::fs::read_to_string(format!("/proc/{}/io", service.process.id()))?;
    let bytes = figures.lines().find_map(|line| line.strip_prefix("write_bytes: "));
    Ok(bytes.context("no write_bytes")?.parse()?)
}

async fn until_a_late_one_comes(bench: &Bench) -> Result<f64> {
    let mut late = WEEK.document(WEEK.count / 2);
    late.insert("_id", "late");
    bench.database.collection(WEEK.name).insert_one(late).await?;
    let started = Instant::now();
    while bench.count("late").await? == 0 {
        ensure!(started.elapsed() < 10 * IDLE, "the late document has not come");
        sleep(Duration::from_millis(50)).await;
    }
    Ok(started.elapsed().as_secs_f64())
}
