//! What jobs cost while they find nothing, and what many of them cost. These read `/proc`.

use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bson::{DateTime, doc};
use eclusa_tests::{Eclusa, Service, processor_seconds};

use crate::Bench;
use crate::data::SMALL;
use crate::measure::figure;
use crate::memory::watch;

const WATERMARK: &str = r#"filter = '{"at": {"$gt": {"$date": "{{last_run}}"}}}'"#;

/// The first runs hand over what is stored, and commit.
const SETTLING: Duration = Duration::from_secs(15);

/// A service whose collectors have come to rest.
struct Site {
    service: Service,
    collectors: usize,
    _eclusa: Eclusa,
}

/// What the service has spent in some time.
struct Cost {
    cores: f64,
    gigabytes_a_day: f64,
    runs: f64,
    milliseconds_a_run: f64,
}

impl Site {
    async fn start(bench: &Bench, collectors: usize, keys: &str) -> Result<Self> {
        SMALL.fewer("resting", 100).seed(bench).await?;
        let eclusa = Eclusa::default();
        let job = |n| format!("collectors.c{n} = {{ collection = 'resting', {keys} }}\n");
        bench.configure(&eclusa, &(0..collectors).map(job).collect::<String>());
        let service = eclusa.serve(&[]);
        tokio::time::sleep(SETTLING).await;
        Ok(Self { service, collectors, _eclusa: eclusa })
    }

    async fn cost(&self, seconds: u64) -> Result<Cost> {
        let process = self.service.process.id();
        let spent = || -> Result<_> {
            let counters = std::fs::read_to_string(format!("/proc/{process}/io"))?;
            let written = counters.lines().find_map(|line| line.strip_prefix("write_bytes: "));
            Ok([processor_seconds(process), written.context("no count of bytes")?.parse()?])
        };
        let (runs, before) = (self.sum("eclusa_runs_total"), spent()?);
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        let (after, runs) = (spent()?, self.sum("eclusa_runs_total") - runs);
        let [busy, bytes] = [0, 1].map(|at| after[at] - before[at]);
        Ok(Cost {
            cores: busy / seconds as f64,
            gigabytes_a_day: bytes / 1e9 * 86_400.0 / seconds as f64,
            runs,
            milliseconds_a_run: 1000.0 * busy / runs,
        })
    }

    fn sum(&self, metric: &str) -> f64 {
        let metrics = self.service.client().get("/metrics").expect(200);
        let series =
            metrics.as_str().unwrap_or_default().lines().filter(|line| line.starts_with(metric));
        series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    }

    /// Stores one more document, and waits until each collector has handed it over.
    async fn check(self, bench: &Bench) -> Result<()> {
        let wanted = self.sum("eclusa_backlog_messages") + self.collectors as f64;
        bench.database.collection("resting").insert_one(doc! { "at": DateTime::now() }).await?;
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.sum("eclusa_backlog_messages") != wanted {
            ensure!(Instant::now() < deadline, "not every collector has found the new document");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        bench.clear("resting").await
    }
}

pub(crate) async fn idle_collectors(bench: &Bench) -> Result<()> {
    let site = Site::start(bench, 100, &format!("every = '1s', {WATERMARK}")).await?;
    let Cost { cores, gigabytes_a_day, runs, .. } = site.cost(65).await?;
    ensure!(runs > 6000.0, "only {runs} runs were made");
    let what = "100 idle watermark collectors, each every second";
    figure(
        &format!("{what}: share of a core"),
        format!("{:.1}%", 100.0 * cores),
        "5%",
        cores <= 0.05,
    );
    figure(
        "What they write in a day",
        format!("{gigabytes_a_day:.2} GB"),
        "0.5 GB",
        gigabytes_a_day <= 0.5,
    );
    site.check(bench).await
}

pub(crate) async fn idle_watches() -> Result<()> {
    let bench = Bench::on_replica_set().await;
    let site = Site::start(&bench, 1, "every = '1s', operation = 'watch'").await?;
    let Cost { cores, gigabytes_a_day, .. } = site.cost(125).await?;
    let measured = format!("{:.1}%; {gigabytes_a_day:.2} GB", 100.0 * cores);
    figure(
        "An idle watch: share of a core; what it writes in a day",
        measured,
        "0.5 GB",
        gigabytes_a_day <= 0.5,
    );
    site.check(&bench).await
}

/// Both sites make 100 runs a second. Then the larger is asked for ten times as many.
pub(crate) async fn many_collectors(bench: &Bench) -> Result<()> {
    let mut costs = Vec::new();
    for (count, every) in [(100, 1), (1000, 10)] {
        let site = Site::start(bench, count, &format!("every = '{every}s', {WATERMARK}")).await?;
        tokio::time::sleep(SETTLING).await;
        costs.push(site.cost(30).await?.milliseconds_a_run);
        site.check(bench).await?;
    }
    let measured = format!("{:.2} ms; {:.2} ms", costs[0], costs[1]);
    figure(
        "An idle run among 100 collectors; among 1,000",
        measured,
        "the same",
        costs[1] < 1.25 * costs[0],
    );

    let site = Site::start(bench, 1000, &format!("every = '1s', {WATERMARK}")).await?;
    let seconds = ["/metrics", "/v1/status"].map(|route| {
        let started = Instant::now();
        let answer = site.service.client().get(route).expect(200);
        let seconds = started.elapsed().as_secs_f64();
        assert!(answer.to_string().contains("c999"), "{route} lacks a collector");
        seconds
    });
    let measured = format!("{:.2} s; {:.2} s", seconds[0], seconds[1]);
    let what = "Beside 1,000 that each ask for a run every second: `/metrics`; `/v1/status`";
    figure(what, measured, "1 s", seconds.iter().all(|seconds| *seconds < 1.0));
    site.check(bench).await
}

pub(crate) fn large_file(bench: &Bench) -> Result<()> {
    let mut file =
        format!("[connections.db]\nuri = '{}'\ndatabase = 'bench'\n", bench.server.uri());
    let mut count = 0;
    while file.len() < 15 << 20 {
        writeln!(file, "[applications.a{count}]\nconnection = 'db'")?;
        let tags = Vec::from_iter((0..100).map(|tag| format!("\"Line{count}.Oven.TT{tag:04}\"")))
            .join(", ");
        for job in 0..10 {
            writeln!(file, "[applications.a{count}.collectors.c{job}]\ncollection = 'in{job}'")?;
            writeln!(file, "filter = {{ tag = {{ '$in' = [{tags}] }} }}")?;
        }
        count += 1;
    }
    let eclusa = Eclusa::default();
    eclusa.write("large.toml", file);
    let (peak, seconds) = watch(&eclusa, "eclusa apply large.toml > plan")?;
    ensure!(
        eclusa.line("export --json").json()["applications"]
            .as_object()
            .is_some_and(|all| all.len() == count)
    );
    let what =
        format!("`apply` of a 15 MiB file with {} collectors: peak memory; time", 10 * count);
    figure(&what, format!("{peak:.0} MB; {seconds:.1} s"), "150 MB", peak < 150.0);
    Ok(())
}
