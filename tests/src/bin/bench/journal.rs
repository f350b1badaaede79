//! What it costs that a standalone server confirms a write only once its journal has it.

use anyhow::{Result, ensure};
use bson::{RawDocumentBuf, doc};
use mongodb::IndexModel;
use serde_json::json;

use crate::Bench;
use crate::data::SMALL;
use crate::measure::{ROUNDS, Times, shell};
use crate::writing::check;

const KEYED: usize = 30_000;
const POSTS: usize = 1000;

/// Each kind of work by default, and without the journal.
const INSERT: [&str; 2] = ["`deliver`, insert", "Insert with `journal=false`"];
const UPSERT: [&str; 2] = ["`deliver`, upsert on an indexed key", "Upsert with `journal=false`"];
const POST: [&str; 2] =
    ["One post at a time, each until its receipt", "Posts with `journal=false`"];

pub(crate) async fn cost(bench: &Bench) -> Result<()> {
    let eclusa = &bench.eclusa;
    let copy = bench.database.collection::<RawDocumentBuf>("copy");
    SMALL.seed(bench).await?;
    let export = bench.tool("mongoexport", SMALL.name);
    ensure!(
        shell(eclusa, &format!("{export} > all && head -n {KEYED} all > some")).status()?.success()
    );

    let mut times = Times::default();
    for (at, options) in ["", "/?journal=false"].into_iter().enumerate().cycle().take(2 * ROUNDS) {
        let deliveries = json!({
            "insert": { "collection": "copy" },
            "upsert": { "collection": "copy", "mode": "upsert", "keys": "n" },
        });
        let configuration = json!({
            "connections": { "db": { "uri": bench.server.uri() + options, "database": "bench" } },
            "applications": { "app": { "connection": "db", "deliveries": deliveries } },
        });
        eclusa.apply(&configuration.to_string());
        times.run(INSERT[at], &mut shell(eclusa, "eclusa deliver app/insert all > totals"))?;
        check(bench, &SMALL, SMALL.count).await?;

        copy.create_index(IndexModel::builder().keys(doc! { "n": 1 }).build()).await?;
        times.run(UPSERT[at], &mut shell(eclusa, "eclusa deliver app/upsert some > totals"))?;
        check(bench, &SMALL, KEYED).await?;

        let service = eclusa.serve(&[]);
        let client = service.client();
        let route = "/v1/applications/app/deliveries/insert/messages?wait=true";
        let posts = async {
            (0..POSTS).for_each(|n| drop(client.post(route, json!({ "n": n })).expect(200)));
            Ok(())
        };
        times.time(POST[at], posts).await?;
        service.stop();
        ensure!(bench.count("copy").await? == POSTS as u64, "a post is missing");
        bench.clear("copy").await?;
    }
    for (count, [ours, without]) in [(SMALL.count, INSERT), (KEYED, UPSERT), (POSTS, POST)] {
        times.compare(count, ours, without, None);
    }
    Ok(())
}
