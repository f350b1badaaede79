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

const PLAIN: &str = "Current state: repeated keys, `newer_field`";
const COALESCED: &str = "The same with `coalesce`";
const MERGE: &str = "`mongoimport --mode=merge`";

fn reading(n: usize) -> Document {
    let mut reading = SMALL.document(n);
    reading.remove("_id");
    reading.insert("tag", format!("TT{:04}", n % TAGS));
    reading
}

pub(crate) async fn current_state(bench: &Bench) -> Result<()> {
    let eclusa = &bench.eclusa;
    let state = bench.database.collection::<Document>("state");
    let keys = "collection = 'state', mode = 'upsert', keys = 'tag', newer_field = 'at'";
    let jobs = format!(
        "deliveries.plain = {{ {keys} }}\ndeliveries.merged = {{ {keys}, coalesce = true }}"
    );
    bench.configure(eclusa, &jobs);
    let line = |n| format!("{}\n", Bson::from(reading(n)).into_relaxed_extjson());
    eclusa.write("readings", (0..READINGS).map(line).collect::<String>());
    let import = bench.tool("mongoimport", "state");

    let mut times = Times::default();
    for _ in 0..ROUNDS {
        let runs = [
            (PLAIN, "eclusa deliver app/plain readings > totals".into()),
            (COALESCED, "eclusa deliver app/merged readings > totals".into()),
            (MERGE, format!("{import} --mode merge --upsertFields tag --file readings")),
        ];
        for (name, line) in runs {
            state.create_index(IndexModel::builder().keys(doc! { "tag": 1 }).build()).await?;
            times.run(name, &mut shell(eclusa, &line))?;
            let stored = state.find(doc! {}).projection(doc! { "_id": 0 }).sort(doc! { "tag": 1 });
            let stored: Vec<_> = stored.await?.try_collect().await?;
            let newest = Vec::from_iter((READINGS - TAGS..READINGS).map(reading));
            ensure!(stored == newest, "{name} has left other readings");
            bench.clear("state").await?;
        }
    }
    times.compare(READINGS, PLAIN, MERGE, Some(1.2));
    times.compare(READINGS, COALESCED, MERGE, Some(10.0));
    Ok(())
}
