//! Tests the two connections of a database mirror.

use eclusa_core::{Result, problem};
use eclusa_mongo::Database;
use serde_json::{Map, Value};

use super::{Suggestion, connect};

/// What a mirror needs of its source, by the names in the WIT package.
const FEATURES: [&str; 3] = ["change-streams", "delete-events", "event-pipelines"];

impl Suggestion {
    /// Tests the source and the copy of a mirror, and writes nothing. Each has keys as for
    /// [`suggest`](super::suggest). If `to` names no database, it gets the name of the source's.
    /// Neither result lists any `collections`, since a mirror takes them all.
    ///
    /// # Errors
    ///
    /// Fails as [`suggest`](super::suggest) does, if the source has no change streams, or if both
    /// are the same database. The problem's field starts with `from` or `to`.
    pub async fn for_mirror(from: Map<String, Value>, to: Map<String, Value>) -> Result<[Self; 2]> {
        let (source, from) = connect(from, None).await.map_err(|problem| problem.under("from"))?;
        let tested = async {
            let collections = check_source(&source).await.map_err(|one| one.under("from"))?;
            let to = test_copy(to, &source, &from.connection["database"], &collections).await;
            to.map_err(|problem| problem.under("to"))
        };
        let to = tested.await;
        source.close().await;
        Ok([from, to?])
    }
}

/// Returns the source's collections, if a mirror can follow it.
async fn check_source(source: &Database) -> Result<Vec<String>> {
    match source.server().await?.objections(&FEATURES.map(String::from)).into_iter().next() {
        Some(problem) => Err(problem),
        None => Ok(source.collections().await?),
    }
}

async fn test_copy(
    keys: Map<String, Value>,
    source: &Database,
    source_name: &Value,
    collections: &[String],
) -> Result<Suggestion> {
    let (copy, suggestion) = connect(keys, Some(source_name)).await?;
    // Two routers are known to lead to one cluster only by a collection's UUID.
    let is_source = source.shares(&copy, collections.first().map_or("", String::as_str)).await;
    copy.close().await;
    if is_source { Err(problem!("usage_invalid-same_database")) } else { Ok(suggestion) }
}
