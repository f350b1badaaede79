//! A mirror's first copy, and its catching up after many changes.

use anyhow::{Context, Result, ensure};
use bson::{Document, RawDocumentBuf, doc};
use eclusa_tests::Eclusa;
use futures_util::TryStreamExt;
use mongodb::change_stream::event::ResumeToken;
use mongodb::options::{FullDocumentType, ReplaceOneModel};

use crate::Bench;
use crate::data::{SMALL, Shape};
use crate::measure::{ROUNDS, Times, shell};

const SOURCE: Shape = SMALL.fewer("source", 100_000);

const COPY: &str = "A mirror's first copy";
const DUMP: &str = "`mongodump` piped to `mongorestore`, 4 workers";
const CATCH_UP: &str = "Its catching up on updates";
const LOOP: &str = "A bare driver loop with bulk writes";

const JOBS: &str = "
    deliveries.copy = { collection = 'copy', mode = 'mirror', host.allow_delete = true }
    [applications.app.collectors.source]
    collection = 'source'
    operation = 'watch'
    copy_existing = true
    format = 'ejson'
    limit = 1000000
    deliver_to = 'copy'";

pub(crate) async fn mirror() -> Result<()> {
    let bench = Bench::on_replica_set().await;
    SOURCE.seed(&bench).await?;
    let source = bench.database.collection::<Document>(SOURCE.name);
    let mut times = Times::default();
    for _ in 0..ROUNDS {
        let eclusa = Eclusa::default();
        bench.configure(&eclusa, JOBS);
        let collect = || shell(&eclusa, "eclusa collect app/source > totals 2> warnings");
        times.run(COPY, &mut collect())?;
        check(&bench, "copy").await?;
        bench
            .database
            .run_command(
                doc! { "aggregate": "copy", "pipeline": [{ "$out": "theirs" }], "cursor": {} },
            )
            .await?;

        let start = source.watch().await?.resume_token().context("the stream has no token")?;
        source.update_many(doc! {}, doc! { "$inc": { "value": 1 } }).await?;
        times.run(CATCH_UP, &mut collect())?;
        check(&bench, "copy").await?;
        times.time(LOOP, follow(&bench, start)).await?;
        check(&bench, "theirs").await?;

        bench.clear("copy").await?;
        times.run(DUMP, &mut shell(&eclusa, &bench.dump_and_restore(SOURCE.name)))?;
        check(&bench, "copy").await?;
        bench.clear("copy").await?;
    }
    times.compare(SOURCE.count, COPY, DUMP, Some(1.5));
    times.compare(SOURCE.count, CATCH_UP, LOOP, Some(1.0));
    Ok(())
}

/// It keeps no checkpoint, and no message.
async fn follow(bench: &Bench, start: ResumeToken) -> Result<()> {
    let source = bench.database.collection::<Document>(SOURCE.name);
    let watch = source.watch().resume_after(start).full_document(FullDocumentType::UpdateLookup);
    let mut changes = watch.batch_size(SOURCE.batch() as u32).await?;
    let namespace = bench.database.collection::<Document>("theirs").namespace();
    for _ in 0..SOURCE.count / SOURCE.batch() {
        let mut models = Vec::new();
        while models.len() < SOURCE.batch() {
            let change = changes.try_next().await?.context("the stream ended")?;
            let (key, document) =
                change.document_key.zip(change.full_document).context("no update")?;
            let model = ReplaceOneModel::builder().namespace(namespace.clone()).filter(key);
            models.push(model.replacement(document).upsert(true).build());
        }
        bench.database.client().bulk_write(models).await?;
    }
    Ok(())
}

async fn check(bench: &Bench, copy: &str) -> Result<()> {
    let all = async |name| -> Result<Vec<RawDocumentBuf>> {
        let found = bench.database.collection(name).find(doc! {}).sort(doc! { "_id": 1 }).await?;
        Ok(found.try_collect().await?)
    };
    ensure!(all(copy).await? == all(SOURCE.name).await?, "{copy} differs from its source");
    Ok(())
}
