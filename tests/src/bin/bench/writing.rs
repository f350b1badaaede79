use anyhow::{Result, ensure};
use bson::{Document, RawDocumentBuf, doc};
use futures_util::{StreamExt, TryStreamExt, stream};
use mongodb::IndexModel;

use crate::Bench;
use crate::data::Shape;
use crate::measure::{ROUNDS, Times, shell};

const INSERT: &str = "`deliver`, insert";
const IMPORT: &str = "`mongoimport`, 4 workers";
const CEILING: &str = "Ready BSON, 4 streams";
const UPSERT: &str = "`deliver`, upsert on an indexed key";
const MERGE: &str = "`mongoimport --mode=merge`";
const ROUTE: &str = "Collector to delivery, through the outbox";
const DUMP: &str = "`mongodump` piped to `mongorestore`, 4 workers";

pub(crate) async fn deliver(bench: &Bench, shape: &Shape) -> Result<()> {
    let eclusa = &bench.eclusa;
    let copy = bench.database.collection::<RawDocumentBuf>("copy");
    shape.seed(bench).await?;
    let jobs = format!(
        "collectors.route = {{ collection = '{}', limit = 10000000, deliver_to = 'insert' }}
         deliveries.insert = {{ collection = 'copy' }}
         deliveries.upsert = {{ collection = 'copy', mode = 'upsert', keys = 'n' }}",
        shape.name,
    );
    bench.configure(eclusa, &jobs);
    // Both sides read the file that mongoexport wrote. Upserts are slow, so they get a third of it.
    let export = bench.tool("mongoexport", shape.name);
    let import = bench.tool("mongoimport", "copy");
    let some = shape.count / 3;
    ensure!(
        shell(eclusa, &format!("{export} > all && head -n {some} all > some")).status()?.success()
    );
    let documents: Vec<_> = (0..shape.count).map(|n| shape.raw(n)).collect();

    let mut times = Times::default();
    for _ in 0..ROUNDS {
        let runs = [
            (INSERT, "eclusa deliver app/insert all > totals".into()),
            (IMPORT, format!("{import} --numInsertionWorkers 4 --file all")),
            (ROUTE, "eclusa collect app/route > totals".into()),
            (DUMP, bench.dump_and_restore(shape.name)),
            (UPSERT, "eclusa deliver app/upsert some > totals".into()),
            (MERGE, format!("{import} --mode merge --upsertFields n --file some")),
        ];
        for (name, line) in runs {
            let is_keyed = [UPSERT, MERGE].contains(&name);
            if is_keyed {
                // Half of the keys are there already.
                copy.insert_many(documents[..some].iter().step_by(2)).await?;
                copy.create_index(IndexModel::builder().keys(doc! { "n": 1 }).build()).await?;
            }
            times.run(name, &mut shell(eclusa, &line))?;
            check(bench, shape, if is_keyed { some } else { shape.count }).await?;
        }
        let inserts = stream::iter(documents.chunks(shape.batch()))
            .map(|batch| copy.insert_many(batch).ordered(false).into_future());
        times
            .time(CEILING, async { Ok(inserts.buffered(4).try_for_each(async |_| Ok(())).await?) })
            .await?;
        check(bench, shape, shape.count).await?;
    }
    times.compare(shape.count, INSERT, IMPORT, shape.goal(4.5));
    times.compare(shape.count, INSERT, CEILING, shape.goal(0.7));
    times.compare(some, UPSERT, MERGE, shape.goal(1.5));
    times.compare(shape.count, ROUTE, DUMP, Some(1.2));
    Ok(())
}

/// Counts the copy, compares some of it with the originals, and drops it.
pub(crate) async fn check(bench: &Bench, shape: &Shape, count: usize) -> Result<()> {
    ensure!(
        bench.count("copy").await? == count as u64,
        "the copy has the wrong number of documents"
    );
    for expected in (0..count).step_by(count.div_ceil(20)).map(|n| shape.document(n)) {
        let found = bench
            .database
            .collection::<Document>("copy")
            .find_one(doc! { "_id": expected.get("_id") })
            .await?;
        ensure!(found == Some(expected), "a document of the copy is wrong");
    }
    bench.clear("copy").await
}
