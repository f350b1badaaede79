use std::fs::{self, File};
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use bson::{Bson, Document, doc};
use eclusa_tests::guest;
use futures_util::TryStreamExt;
use serde_json::Value;

use crate::Bench;
use crate::data::{SMALL, Shape};
use crate::measure::{ROUNDS, Times, shell};

const SIMPLE: &str = "`collect`, simple";
const EJSON: &str = "`collect`, ejson";
const EXPORT: &str = "`mongoexport`";
const TREES: &str = "Native loop, `Document` to JSON";
const CEILING: &str = "Raw batches, no conversion";

pub(crate) async fn collect(bench: &Bench, shape: &Shape) -> Result<()> {
    let eclusa = &bench.eclusa;
    let collection = bench.database.collection::<Document>(shape.name);
    shape.seed(bench).await?;
    let job = |format| {
        format!(
            "collectors.{format} = {{ collection = '{}', limit = 10000000, format = '{format}' }}\n",
            shape.name
        )
    };
    bench.configure(eclusa, &(job("simple") + &job("ejson")));

    let mut times = Times::default();
    for _ in 0..ROUNDS {
        times.run(
            EXPORT,
            &mut shell(eclusa, &format!("{} > export", bench.tool("mongoexport", shape.name))),
        )?;
        check(bench, "export", shape.count, None)?;
        // The short ones run more often, for a median as steady as the long one's.
        for _ in 0..3 {
            times.run(SIMPLE, &mut shell(eclusa, "eclusa collect app/simple > simple"))?;
            check(bench, "simple", shape.count, None)?;
            times.run(EJSON, &mut shell(eclusa, "eclusa collect app/ejson > ejson"))?;
            check(bench, "ejson", shape.count, Some(shape))?;
            let ceiling = async {
                let mut batches = collection.find(doc! {}).batch().await?;
                let mut count = 0;
                while let Some(batch) = batches.try_next().await? {
                    count += batch.doc_slices()?.into_iter().count();
                }
                ensure!(count == shape.count);
                Ok(())
            };
            times.time(CEILING, ceiling).await?;
        }
        let trees = async {
            let mut documents = collection.find(doc! {}).await?;
            let mut out = BufWriter::new(File::create(eclusa.path("trees"))?);
            while let Some(document) = documents.try_next().await? {
                serde_json::to_writer(&mut out, &document)?;
                out.write_all(b"\n")?;
            }
            Ok(out.flush()?)
        };
        times.time(TREES, trees).await?;
        check(bench, "trees", shape.count, None)?;
    }
    let goals = [(EXPORT, shape.goal(35.0)), (TREES, shape.goal(3.0)), (CEILING, Some(0.45))];
    for (peer, goal) in goals {
        times.compare(shape.count, SIMPLE, peer, goal);
        times.compare(shape.count, EJSON, peer, goal);
    }
    Ok(())
}

/// Counts a file's lines, compares a hundred with their documents if it is exact, and removes it.
fn check(bench: &Bench, file: &str, count: usize, exact: Option<&Shape>) -> Result<()> {
    let text = fs::read_to_string(bench.eclusa.path(file))?;
    ensure!(text.lines().count() == count, "{file} has the wrong number of lines");
    for (n, line) in text.lines().enumerate().step_by(count.div_ceil(100)) {
        let value: Value = serde_json::from_str(line)?;
        if let Some(shape) = exact {
            ensure!(
                Bson::try_from(value)? == shape.document(n).into(),
                "line {n} of {file} is wrong"
            );
        }
    }
    Ok(fs::remove_file(bench.eclusa.path(file))?)
}

pub(crate) async fn short_runs(bench: &Bench) -> Result<()> {
    const PAGED: &str = "`collect` with a watermark, limit 10,000";
    const ONE: &str = "`collect` of one document";
    let eclusa = &bench.eclusa;
    let mut times = Times::default();
    SMALL.seed(bench).await?;
    let jobs = r#"
        collectors.plain = { collection = 'small', limit = 10000 }
        collectors.paged = {
            collection = 'small',
            limit = 10000,
            filter = '{"at": {"$gt": {"$date": "{{last_run}}"}}}',
        }
        collectors.one = { collection = 'small', limit = 1 }"#;
    bench.configure(eclusa, jobs);
    for _ in 0..25 {
        let export = format!("{} --limit 1", bench.tool("mongoexport", "small"));
        let runs = [
            (PAGED, "eclusa collect app/paged", 10_000),
            ("Without one", "eclusa collect app/plain", 10_000),
            (ONE, "eclusa collect app/one", 1),
            ("`mongoexport --limit 1`", &export, 1),
        ];
        for (name, line, count) in runs {
            times.run(name, &mut shell(eclusa, &format!("{line} > out")))?;
            check(bench, "out", count, None)?;
        }
    }
    times.compare(10_000, PAGED, "Without one", Some(0.8));
    times.compare(1, ONE, "`mongoexport --limit 1`", Some(1.0));
    Ok(())
}

pub(crate) async fn conversion(bench: &Bench) -> Result<()> {
    const NAMES: [[&str; 2]; 2] = [
        ["BSON to JSON in the guest", "JSON to BSON in the guest"],
        ["BSON to JSON, native", "JSON to BSON, native"],
    ];
    let eclusa = &bench.eclusa;
    let mut times = Times::default();
    SMALL.seed(bench).await?;
    eclusa.write("stopwatch.wasm", guest("eclusa-stopwatch"));
    eclusa.run(&["plugin", "add", "stopwatch.wasm"]).ok();
    bench.configure(eclusa, "collectors.watch = { collection = 'small', plugin = 'stopwatch' }");
    let documents: Vec<_> = (0..100_000).map(|n| SMALL.raw(n)).collect();
    for _ in 0..9 {
        let in_guest: [f64; 2] =
            serde_json::from_value(eclusa.run(&["collect", "app/watch"]).json())?;
        let native = eclusa_stopwatch::time_conversions(&documents)?;
        NAMES
            .as_flattened()
            .iter()
            .zip([in_guest, native].as_flattened())
            .for_each(|(name, seconds)| times.add(name, *seconds));
    }
    (0..2).for_each(|way| times.compare(documents.len(), NAMES[0][way], NAMES[1][way], Some(0.7)));
    Ok(())
}
