//! Work on a server that is 50 ms away, beside the same work on loopback.

use anyhow::{Result, ensure};
use bson::{Bson, doc};
use eclusa_tests::Eclusa;
use mongodb::IndexModel;

use crate::Bench;
use crate::data::SMALL;
use crate::distance::Distant;
use crate::measure::{ROUNDS, Times, shell};

const COUNT: usize = 100_000;
const UPSERTS: usize = 30_000;

const WATERMARK: [&str; 2] = ["A watermark, from 50 ms away", "That watermark on loopback"];
const WATCH: [&str; 2] = ["A watch's backlog, from 50 ms away", "That watch on loopback"];
const KEYED: [&str; 2] = ["Upserts, from 50 ms away", "Those upserts on loopback"];

pub(crate) async fn server() -> Result<()> {
    let bench = Bench::on_replica_set().await;
    let uris = [
        Distant::start(bench.server.port).await?.uri(),
        format!("{}/?directConnection=true", bench.server.uri()),
    ];
    let source = SMALL.fewer("far", COUNT);
    let line = |n| format!("{}\n", Bson::from(source.document(n)).into_relaxed_extjson());
    let upserts: String = (0..UPSERTS).map(line).collect();
    let mut times = Times::default();
    for _ in 0..ROUNDS {
        bench.clear(source.name).await?;
        bench.database.create_collection(source.name).await?;
        let sites = uris.each_ref().map(|uri| site(uri));
        source.seed(&bench).await?;
        for (at, eclusa) in sites.iter().enumerate() {
            for (names, job) in [(WATERMARK, "watermark"), (WATCH, "watch")] {
                times.run(
                    names[at],
                    &mut shell(eclusa, &format!("eclusa collect app/{job} > all")),
                )?;
                let count = std::fs::read_to_string(eclusa.path("all"))?.lines().count();
                ensure!(count == COUNT, "{} gave {count} messages", names[at]);
            }
            let index = IndexModel::builder().keys(doc! { "n": 1 }).build();
            bench.database.collection::<Bson>("copy").create_index(index).await?;
            source.insert_into(&bench.database.collection("copy"), 0..UPSERTS).await?;
            eclusa.write("upserts", &upserts);
            times
                .run(KEYED[at], &mut shell(eclusa, "eclusa deliver app/keyed upserts > totals"))?;
            let copy = bench.database.collection::<Bson>("copy");
            let updated = copy.count_documents(doc! { "seen": { "$exists": true } }).await?;
            ensure!(updated == UPSERTS as u64, "{} updated {updated} documents", KEYED[at]);
            bench.clear("copy").await?;
        }
    }
    for (count, [far, near]) in [(COUNT, WATERMARK), (COUNT, WATCH), (UPSERTS, KEYED)] {
        times.compare(count, far, near, Some(0.5));
    }
    Ok(())
}

/// Its watch has begun.
fn site(uri: &str) -> Eclusa {
    let eclusa = Eclusa::default();
    eclusa.apply(&format!(
        r#"connections.db = {{ uri = '{uri}', database = 'bench' }}
        [applications.app]
        connection = 'db'
        collectors.watermark = {{ collection = 'far', limit = {COUNT}, filter = '{{"at": {{"$gt": {{"$date": "{{{{last_run}}}}"}}}}}}' }}
        collectors.watch = {{ collection = 'far', limit = {COUNT}, operation = 'watch' }}
        deliveries.keyed = {{ collection = 'copy', mode = 'upsert', keys = 'n', timestamp_field = 'seen' }}"#
    ));
    eclusa.line("collect app/watch").ok();
    eclusa
}
