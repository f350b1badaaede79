//! Memory and scale. These read `/proc`, so they need Linux.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bson::{DateTime, doc};
use eclusa_tests::{Eclusa, processor_seconds};
use serde_json::json;

use crate::Bench;
use crate::data::{MANY, SMALL};
use crate::measure::{figure, megabytes, quantile, shell};
use crate::service::payload;

pub(crate) async fn large_runs(bench: &Bench) -> Result<()> {
    let mut runs = Vec::new();
    for shape in [SMALL, MANY] {
        shape.seed(bench).await?;
        let jobs = format!(
            "collectors.all = {{ collection = '{}', limit = 10000000 }}\ndeliveries.copy.collection = 'copy'",
            shape.name
        );
        bench.configure(&bench.eclusa, &jobs);
        runs.push([
            watch(&bench.eclusa, "eclusa collect app/all > all")?,
            watch(&bench.eclusa, "eclusa deliver app/copy all > totals")?,
        ]);
        ensure!(bench.count("copy").await? == shape.count as u64);
        bench.clear("copy").await?;
    }
    for (at, name) in ["collect", "deliver"].into_iter().enumerate() {
        let (few_peak, few_time) = runs[0][at];
        let (many_peak, many_time) = runs[1][at];
        let peaks = format!("{few_peak:.0} MB; {many_peak:.0} MB");
        let is_flat = many_peak < 150.0 && many_peak < few_peak * 1.25;
        figure(
            &format!("Peak memory of `{name}`: 300,000 documents; 3,000,000"),
            peaks,
            "the same, under 150 MB",
            is_flat,
        );
        let times =
            format!("{few_time:.2} s; {many_time:.1} s ({:.1} times)", many_time / few_time);
        figure("Its time", times, "about 10 times", many_time < few_time * 12.5);
    }
    std::fs::remove_file(bench.eclusa.path("all"))?;
    bench.clear(MANY.name).await
}

/// A command's peak memory, and its time.
pub(crate) fn watch(eclusa: &Eclusa, line: &str) -> Result<(f64, f64)> {
    let mut process = shell(eclusa, line).spawn()?;
    let started = Instant::now();
    let mut peak = 0.0;
    while let Some(so_far) = megabytes(process.id(), "VmHWM") {
        peak = so_far;
        thread::sleep(Duration::from_millis(5));
    }
    ensure!(process.wait()?.success(), "{line} failed");
    Ok((peak, started.elapsed().as_secs_f64()))
}

pub(crate) fn many_applications(bench: &Bench) {
    let eclusa = Eclusa::default();
    let application = |n| {
        format!(
            "[applications.a{n}]\nconnection = 'db'\nkeep_alive = '30s'\ndeliveries.in.collection = 'idle'\n"
        )
    };
    bench.configure(&eclusa, &(0..500).map(application).collect::<String>());
    let mut serve = eclusa.command(&["serve"]);
    serve.env_remove("ECLUSA_CACHE").env("ECLUSA_LOG", "eclusa_sandbox::plugin=debug");
    let service = eclusa.serve_with(serve);
    let client = service.client();
    let process = service.process.id();
    for n in 0..500 {
        client
            .post(
                &format!("/v1/applications/a{n}/deliveries/in/messages?wait=true"),
                json!({ "n": n }),
            )
            .expect(200);
    }
    let ticks = || 100.0 * processor_seconds(process);
    let before = ticks();
    thread::sleep(Duration::from_secs(30));
    let busy = (ticks() - before) / 30.0;
    let memory = megabytes(process, "VmRSS").unwrap();
    let compiled = eclusa.log().matches("compiling").count();
    let measured = format!("{compiled}; {memory:.0} MB; {busy:.1}%");
    let what = "500 applications with a keep-alive of 30 s: compilations; idle memory; idle share of a core";
    figure(what, measured, "1; 100 MB; 2%", compiled == 1 && memory < 100.0 && busy < 2.0);
}

/// Three minutes of posts, and of a scheduled collector that carries them on to a second delivery.
pub(crate) async fn soak(bench: &Bench) -> Result<()> {
    let eclusa = Eclusa::default();
    let jobs = r#"
        deliveries.in = { collection = 'soak', timestamp_field = 'seen' }
        deliveries.state = { collection = 'soak_state', mode = 'upsert', keys = 'tag' }
        [applications.app.collectors.on]
        collection = 'soak'
        every = '200ms'
        overlap = '2s'
        filter = '{"seen": {"$gt": {"$date": "{{last_run}}"}}}'
        deliver_to = 'state'"#;
    let soak = bench.database.collection::<bson::Document>("soak");
    soak.create_index(mongodb::IndexModel::builder().keys(doc! { "seen": 1, "_id": 1 }).build())
        .await?;
    bench.configure(&eclusa, jobs);
    let service = eclusa.serve(&["--retention-limit", "128MiB"]);
    let batch = (payload() + "\n").repeat(50);
    let started = Instant::now();
    let client = service.client().header("Content-Type", "application/x-ndjson");

    let mut periods = vec![Vec::new(); 6];
    let mut posted = 0;
    while let Some(samples) = periods.get_mut(started.elapsed().as_secs() as usize / 30) {
        client
            .send("POST", "/v1/applications/app/deliveries/in/messages?wait=true", &batch)
            .expect(200);
        samples.push(megabytes(service.process.id(), "VmRSS").context("serve has ended")?);
        posted += 50;
        // A steady 2,500 messages a second, which the upserts can keep up with.
        thread::sleep(
            Duration::from_secs_f64(f64::from(posted) / 2500.0).saturating_sub(started.elapsed()),
        );
    }
    ensure!(
        soak.count_documents(doc! { "seen": { "$lte": DateTime::now() } }).await? == posted as u64
    );
    let [second, last] = [1, 5].map(|at| quantile(periods[at].clone(), 0.5));
    let what = format!(
        "Memory of `serve` over {posted} messages in 3 minutes: the second half minute; the last"
    );
    figure(&what, format!("{second:.0} MB; {last:.0} MB"), "flat", last < second * 1.15);
    Ok(())
}
