//! What jq, a schema and the deadband cost.

use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};
use bson::{Bson, Document, doc};
use eclusa_tests::Eclusa;
use serde_json::{Value, json};

use crate::Bench;
use crate::data::SMALL;
use crate::measure::{ROUNDS, Times, figure, quantile, shell};
use crate::service::payload;

const PROGRAM: &str = "{_id: ._id, sensor: .tag, reading: .value, time: .at, count: .counters.c0}";

const DRY_RUN: &str = "`deliver --dry-run`, a jq step that picks and renames fields";
const JQ: &str = "`jq -c`";
const INSERT: &str = "`deliver`, the same step and an insert";
const PIPE: &str = "`jq -c` piped to `mongoimport`, 4 workers";

/// What [`PROGRAM`] makes of the document with this number.
fn reshaped(n: usize) -> Document {
    let source = SMALL.document(n);
    doc! {
        "_id": source.get("_id"),
        "sensor": source.get("tag"),
        "reading": source.get("value"),
        "time": source.get("at"),
        "count": source.get_document("counters").ok().and_then(|counters| counters.get("c0")),
    }
}

/// The numbers of the documents that are compared. None has a whole value, since `jq` before
/// version 1.7 makes an integer of `2.0`.
fn samples() -> impl Iterator<Item = usize> {
    let is_whole = |n| SMALL.document(n).get_f64("value").is_ok_and(|value| value.fract() == 0.0);
    (0..SMALL.count).step_by(SMALL.count / 20).filter(move |n| !is_whole(*n))
}

pub(crate) async fn files(bench: &Bench) -> Result<()> {
    let eclusa = &bench.eclusa;
    SMALL.seed(bench).await?;
    let job = format!("collection = 'copy', transformer.jq = '{PROGRAM}'");
    bench.configure(eclusa, &format!("deliveries.shape = {{ {job} }}"));
    let export = format!("{} > all", bench.tool("mongoexport", SMALL.name));
    ensure!(shell(eclusa, &export).status()?.success());
    let jq = format!("jq -c '{PROGRAM}' all");
    let import = format!("{jq} | {} --numInsertionWorkers 4", bench.tool("mongoimport", "copy"));

    let mut times = Times::default();
    for _ in 0..ROUNDS {
        let dry_run = "eclusa deliver app/shape all --dry-run > printed";
        times.run(DRY_RUN, &mut shell(eclusa, dry_run))?;
        check_printed(eclusa, "/insert")?;
        times.run(JQ, &mut shell(eclusa, &format!("{jq} > printed")))?;
        check_printed(eclusa, "")?;
        for (name, line) in [(INSERT, "eclusa deliver app/shape all > totals"), (PIPE, &import)] {
            times.run(name, &mut shell(eclusa, line))?;
            check_stored(bench).await?;
        }
    }
    times.compare(SMALL.count, DRY_RUN, JQ, Some(2.0));
    times.compare(SMALL.count, INSERT, JQ, None);
    times.compare(SMALL.count, INSERT, PIPE, Some(2.0));
    Ok(())
}

/// Each line that is a JSON object has a document at `pointer`.
fn check_printed(eclusa: &Eclusa, pointer: &str) -> Result<()> {
    let text = fs::read_to_string(eclusa.path("printed"))?;
    let lines = Vec::from_iter(text.lines().filter(|line| line.starts_with('{')));
    ensure!(lines.len() == SMALL.count, "the wrong number of documents was printed");
    for n in samples() {
        let found = lines[n].parse::<Value>()?.pointer(pointer).cloned().unwrap_or_default();
        ensure!(Bson::try_from(found)? == reshaped(n).into(), "a printed document is wrong");
    }
    Ok(())
}

async fn check_stored(bench: &Bench) -> Result<()> {
    ensure!(bench.count("copy").await? == SMALL.count as u64, "a document was not stored");
    let copy = bench.database.collection::<Document>("copy");
    for expected in samples().map(reshaped) {
        let found = copy.find_one(doc! { "_id": expected.get("_id") }).await?;
        ensure!(found == Some(expected), "a stored document is wrong");
    }
    bench.clear("copy").await
}

/// The deliveries take turns at each post. Every reading differs, so the deadband saves each.
pub(crate) async fn single_posts(bench: &Bench) -> Result<()> {
    const POSTS: u64 = 2000;
    const SCHEMA: &str = r#"{"type": "object", "required": ["tag", "value"],
        "properties": {"tag": {"type": "string"}, "value": {"type": "number"}}}"#;
    let deadband =
        "{ plugin = 'deadband', settings = { keys = 'tag', field = 'value', by = 0.5 } }";
    let jobs = [
        ("plain", String::new()),
        ("jq", "transformer.jq = '. + {site: 7}'".into()),
        ("schema", format!("host.schema = '''{SCHEMA}'''")),
        ("deadband", format!("transformer = {deadband}")),
    ];
    let table = |(name, keys): &(_, _)| {
        format!("[applications.app.deliveries.{name}]\ncollection = '{name}'\n{keys}\n")
    };
    let eclusa = Eclusa::default();
    bench.configure(&eclusa, &String::from_iter(jobs.iter().map(table)));
    let service = eclusa.serve(&[]);
    let client = service.client();
    let route = |name| format!("/v1/applications/app/deliveries/{name}/messages?wait=true");

    let mut reading: Value = payload().parse()?;
    let mut latencies = jobs.each_ref().map(|_| Vec::new());
    for n in 0..POSTS {
        reading["value"] = n.into();
        let body = reading.to_string();
        for ((name, _), latencies) in jobs.iter().zip(&mut latencies) {
            let started = Instant::now();
            client.send("POST", &route(*name), &body).expect(200);
            latencies.push(started.elapsed().as_secs_f64() * 1000.0);
        }
    }
    client.post(&route("schema"), json!({ "tag": 1 })).expect(422);
    ensure!(client.post(&route("deadband"), reading).expect(200)["held_back"] == 1);
    let shaped = bench.database.collection::<Document>("jq");
    ensure!(
        shaped.count_documents(doc! { "site": 7 }).await? == POSTS,
        "jq did not shape each post"
    );

    let medians = latencies.map(|latencies| quantile(latencies, 0.5));
    for ((name, _), median) in jobs.iter().zip(medians) {
        ensure!(bench.count(name).await? == POSTS, "a post was not stored");
        bench.clear(name).await?;
        let measured = format!("{median:.2} ms ({:+.2} ms)", median - medians[0]);
        figure(&format!("Median from post to receipt: {name}"), measured, "", true);
    }
    Ok(())
}
