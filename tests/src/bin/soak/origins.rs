//! Two database mirrors into the database `merged`, each with its own origin. Their sources have the
//! same collections, `_id`s and unique values.

use std::time::Duration;

use anyhow::Result;
use bson::doc;
use eclusa_tests::{Comparison, Workload};
use fastrand::Rng;
use mongodb::Database;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::flows::TIMEOUT;
use crate::site::Site;

/// Each is also the name of a mirror, of its source's connection, and of that database.
pub(crate) const ORIGINS: [&str; 2] = ["north", "south"];

const MERGED: &str = "merged";

const PACE: Duration = Duration::from_millis(200);

pub(crate) fn configuration(source: &str, destination: &str) -> Value {
    let timeout_ms = TIMEOUT.as_millis();
    let connection = |uri, name| json!({ "uri": uri, "database": name, "timeout_ms": timeout_ms });
    let mut all = json!({ "connections": { MERGED: connection(destination, MERGED) } });
    for origin in ORIGINS {
        all["connections"][origin] = connection(source, origin);
        all["mirrors"][origin] = json!({ "from": origin, "to": MERGED, "origin": origin });
    }
    all
}

/// Changes both sources in turn, until `stop`.
pub(crate) async fn write(
    site: &Site,
    random: &mut Rng,
    stop: CancellationToken,
) -> Result<JoinHandle<()>> {
    let mut workloads = Vec::new();
    for origin in ORIGINS {
        workloads.push(Workload::start(source(site, origin), random.fork()).await?);
    }
    Ok(tokio::spawn(async move {
        while stop.run_until_cancelled(sleep(PACE)).await.is_some() {
            for workload in &mut workloads {
                // The copy is compared with whatever comes of it.
                workload.step().await.ok();
            }
        }
    }))
}

/// How the copy differs from the two sources, and how many documents it has.
pub(crate) async fn compare(site: &Site) -> Result<(Vec<String>, usize)> {
    let copy = &site.destination.client().database(MERGED);
    let mut differences = Vec::new();
    for origin in ORIGINS {
        let comparison = Comparison { source: &source(site, origin), copy, origin: Some(origin) };
        let found = comparison.differences().await?.into_iter();
        differences
            .extend(found.map(|(name, difference)| format!("{origin}.{name} ({difference})")));
    }
    let mut documents = 0;
    for name in copy.list_collection_names().await? {
        let collection = copy.collection::<bson::Document>(&name);
        documents += collection.count_documents(doc! {}).await? as usize;
        let stray =
            collection.find_one(doc! { "_id.origin": { "$nin": ORIGINS.to_vec() } }).await?;
        differences.extend(stray.map(|stray| format!("{name} ({stray} has no origin)")));
    }
    Ok((differences, documents))
}

fn source(site: &Site, origin: &str) -> Database {
    site.source.client().database(origin)
}
