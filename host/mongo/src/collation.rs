//! Asks the server which strings are equal under a collection's collation.

use std::time::Duration;

use bson::{Document, doc};
use eclusa_core::key::Collation;
use eclusa_core::server::Feature;
use eclusa_core::{Code, Result};
use indexmap::IndexSet;
use tokio::time::Instant;

use crate::{Database, Disposition, Failure};

/// How long to cache whether a collection has a collation. The answer changes only when the
/// collection is created again.
const CACHE_TTL: Duration = Duration::from_secs(10);

/// The most strings that one query compares, and their most bytes.
const MAX_TEXTS: usize = 100_000;
const MAX_TEXT_BYTES: usize = 4 << 20;

impl Database {
    /// How the collection compares these strings. The first of equal strings represents them.
    pub async fn collation_of(
        &self,
        collection: &str,
        texts: &IndexSet<&str>,
    ) -> Result<Collation> {
        if texts.len() < 2 || !self.is_collated(collection).await? {
            return Ok(Collation::Simple);
        }
        let bytes: usize = texts.iter().map(|text| text.len()).sum();
        if !self.has(Feature::Collations) || texts.len() > MAX_TEXTS || bytes > MAX_TEXT_BYTES {
            return Ok(Collation::Unknown);
        }
        // `$facet` gives one row even if the collection is empty; `$group` uses its collation.
        let stages = vec![
            doc! { "$match": { "_id": { "$in": [] } } },
            doc! { "$facet": { "none": [{ "$limit": 1 }] } },
            doc! { "$project": { "text": { "$literal": Vec::from_iter(texts.iter().copied()) } } },
            doc! { "$unwind": { "path": "$text", "includeArrayIndex": "at" } },
            doc! { "$group": { "_id": "$text", "all": { "$push": "$at" } } },
            doc! { "$match": { "all.1": { "$exists": true } } },
        ];
        let groups = match self.aggregate(collection, stages).await {
            Err(problem) if problem.is(Code::PermissionDenied) => return Ok(Collation::Unknown),
            groups => groups?,
        };
        let firsts =
            groups.iter().filter_map(|group| group.get_array("all").ok()).flat_map(|all| {
                let positions = all.into_iter().flatten().filter_map(|at| at.as_i64());
                let positions = Vec::from_iter(positions.map(|at| at as usize));
                let first = positions.iter().min().and_then(|at| texts.get_index(*at));
                positions.into_iter().filter_map(move |at| {
                    Some(((*texts.get_index(at)?).to_owned(), (*first?).to_owned()))
                })
            });
        Ok(Collation::Known(firsts.collect()))
    }

    /// Whether the collection may have a collation.
    pub async fn is_collated(&self, collection: &str) -> Result<bool> {
        let known = self.collated.lock().get(collection).copied();
        if let Some((is_collated, _)) = known.filter(|(_, at)| at.elapsed() < CACHE_TTL) {
            return Ok(is_collated);
        }
        let is_collated = if self.has(Feature::Collations) {
            match self.collation(collection).await {
                Err(failure) if failure.problem.is(Code::PermissionDenied) => true,
                Err(Failure { disposition: Disposition::Refused, .. }) => true,
                collation => collation?.is_some(),
            }
        } else {
            // The index on `_id` has the collection's collation.
            let indexes = self.indexes(collection).await.unwrap_or_default();
            indexes.iter().any(|index| index.name == "_id_" && !index.collation.is_empty())
        };
        self.collated.lock().insert(collection.to_owned(), (is_collated, Instant::now()));
        Ok(is_collated)
    }

    /// The collection's default collation, if any. A query plan shows it to every user who may read
    /// the collection, while `listCollections` needs a further privilege.
    pub(crate) async fn collation(&self, collection: &str) -> Result<Option<Document>, Failure> {
        if !self.has(Feature::Collations) {
            return Ok(None);
        }
        let explain = doc! { "explain": { "find": collection }, "verbosity": "queryPlanner" };
        let explained = self.command(explain).await?;
        let plan = explained.get_document("queryPlanner").ok();
        let shards = plan.and_then(|plan| plan.get_document("winningPlan").ok()?.get("shards"));
        let plan = shards.and_then(|shards| shards.as_array()?.first()?.as_document()).or(plan);
        Ok(plan.and_then(|plan| plan.get_document("collation").ok()).cloned())
    }
}
