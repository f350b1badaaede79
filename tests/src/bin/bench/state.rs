//! Current state: many readings of few tags, each of which must not overwrite a newer one.

use anyhow::{Result, ensure};
use bson::{Bson, Document, doc};
use futures_util::TryStreamExt;
use mongodb::IndexModel;

use crate::Bench;
use crate::data::SMALL;
use crate::measure::{ROUNDS, Times, shell};

const READINGS: usize = 30_000;
const TAGS: usize = 200;

const MERGE: &str = "`mongoimport --mode=merge`";

/// The key of a tag's document, and the rows of the delivery without and with `coalesce`.
const KEYS: [(&str, [&str; 2], f64); 2] = [
    ("_id", ["Current state by `_id`, with `newer_field`", "The same with `coalesce`"], 1.2),
    ("tag", ["Current state by an indexed key", "The same with `coalesce`"], 1.5),
];

fn reading(key: &str, n: usize) -> Document {
    let mut reading = SMALL.document(n);
    reading.remove("_id");
    reading.insert(key, format!("TT{:04}", n % TAGS));
    reading
}

pub(crate) async fn current_state(bench: &Bench) -> Result<()> {
    for (key, [plain, coalesced], goal) in KEYS {
        let times = by_key(bench, key, [plain, coalesced]).await?;
        times.compare(READINGS, plain, MERGE, Some(goal));
        times.compare(READINGS, coalesced, MERGE, Some(10.0));
    }
    Ok(())
}

/// The peer has one worker, since with more it could store a tag's readings out of order.
async fn by_key(bench: &Bench, key: &str, [plain, coalesced]: [&'static str; 2]) -> Result<Times> {
    let eclusa = &bench.eclusa;
    let state = bench.database.collection::<Document>("state");
    let keys = format!("collection = 'state', mode = 'upsert', keys = '{key}', newer_field = 'at'");
    let jobs = format!(
        "deliveries.plain = {{ {keys} }}\ndeliveries.merged = {{ {keys}, coalesce = true }}"
    );
    bench.configure(eclusa, &jobs);
    let line = |n| format!("{}\n", Bson::from(reading(key, n)).into_relaxed_extjson());
    eclusa.write("readings", (0..READINGS).map(line).collect::<String>());
    let import = bench.tool("mongoimport", "state");

    let mut times = Times::default();
    for _ in 0..ROUNDS {
        let runs = [
            (plain, "eclusa deliver app/plain readings > totals".into()),
            (coalesced, "eclusa deliver app/merged readings > totals".into()),
            (MERGE, format!("{import} --mode merge --upsertFields {key} --file readings")),
        ];
        for (name, line) in runs {
            state.create_index(IndexModel::builder().keys(doc! { key: 1 }).build()).await?;
            times.run(name, &mut shell(eclusa, &line))?;
            let stored = state
                .find(doc! {})
                .projection(if key == "_id" {
                    doc! {}
                } else {
                    doc! { "_id": 0 }
                })
                .sort(doc! { key: 1 });
            let stored: Vec<_> = stored.await?.try_collect().await?;
            let newest = Vec::from_iter((READINGS - TAGS..READINGS).map(|n| reading(key, n)));
            ensure!(stored == newest, "{name} has left other readings");
            bench.clear("state").await?;
        }
    }
    Ok(times)
}
