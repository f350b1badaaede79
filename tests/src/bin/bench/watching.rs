//! How long a change takes from its insert to its destination.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bson::{Document, doc};
use eclusa_tests::{Eclusa, Server};
use futures_util::TryStreamExt;
use mongodb::Database;

use crate::data::SMALL;
use crate::measure::{ROUNDS, figure, quantile};

const EVENTS: usize = 200;

/// Between events. It is long enough for each to find both contenders at rest.
const PAUSE: Duration = Duration::from_millis(23);

/// A change stream needs a replica set, so this has a server of its own.
pub(crate) async fn latency() -> Result<()> {
    let server = Server::start(&["--replSet", "rs0"]);
    let eclusa = Eclusa::default();
    Server::initiate(&[&server]).await;
    let database = server.client().await.database("bench");
    for name in ["to_eclusa", "from_eclusa", "to_loop", "from_loop"] {
        database.create_collection(name).await?;
    }
    eclusa.apply(&format!(
        "connections.db = {{ uri = '{}/?directConnection=true', database = 'bench' }}
        [applications.app]
        connection = 'db'
        collectors.c = {{ collection = 'to_eclusa', operation = 'watch', every = '1s', deliver_to = 'd' }}
        deliveries.d.collection = 'from_eclusa'",
        server.uri()
    ));
    eclusa.run(&["collect", "app/c"]).ok();
    let _service = eclusa.serve(&[]);

    let own = server.client().await.database("bench");
    let mut changes = own.collection::<Document>("to_loop").watch().await?;
    let bare_loop = tokio::spawn(async move {
        while let Some(change) = changes.try_next().await? {
            let message = doc! { "key": change.document_key, "document": change.full_document };
            own.collection("from_loop").insert_one(message).await?;
        }
        mongodb::error::Result::Ok(())
    });

    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for round in 0..ROUNDS {
        ours.extend(relay(&database, "eclusa", round).await?);
        theirs.extend(relay(&database, "loop", round).await?);
    }
    bare_loop.abort();
    for (what, share, goal) in [("Median", 0.5, "2 times"), ("99th percentile", 0.99, "")] {
        let [ours, theirs] = [&ours, &theirs].map(|times| quantile(times.clone(), share) * 1000.0);
        figure(
            &format!("{what} from insert to destination, by a watch; by a bare driver loop"),
            format!("{ours:.1} ms; {theirs:.1} ms ({:.2} times)", ours / theirs),
            goal,
            goal.is_empty() || ours <= 2.0 * theirs,
        );
    }
    Ok(())
}

/// The seconds from sending each insert until a stream on the destination shows its message.
async fn relay(database: &Database, contender: &str, round: usize) -> Result<Vec<f64>> {
    let [source, destination] =
        ["to", "from"].map(|end| database.collection::<Document>(&format!("{end}_{contender}")));
    let mut arrivals = destination.watch().await?;
    let mut seconds = Vec::new();
    for number in round * EVENTS..(round + 1) * EVENTS {
        tokio::time::sleep(PAUSE).await;
        let mut document = SMALL.document(1);
        let started = Instant::now();
        document.insert("_id", number as i32);
        source.insert_one(document).await?;
        let message = arrivals.try_next().await?.and_then(|arrival| arrival.full_document);
        seconds.push(started.elapsed().as_secs_f64());
        ensure!(message.context("the stream ended")?["key"]["_id"] == (number as i32).into());
    }
    Ok(seconds)
}
