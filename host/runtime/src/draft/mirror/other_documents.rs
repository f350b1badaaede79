//! Asks the servers whether a database mirror would write among documents that are not its own.

use std::collections::HashSet;
use std::time::Duration;

use bson::doc;
use eclusa_config::Mirror;
use eclusa_core::{Problem, Result, Role, problem};
use eclusa_guard::range::{Bound, between};
use eclusa_mongo::{CatalogQuery, Database, of_origin};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::draft::Draft;
use crate::draft::edited::EditedJob;

/// How long a save waits for the servers.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The collections that are looked into at once, and the most that a warning names.
const CONCURRENCY: usize = 8;
const MAX_NAMED: usize = 20;

impl Draft<'_> {
    pub(in crate::draft) async fn warn_of_other_documents(&mut self) {
        let mut edited = self.edited_jobs();
        edited.retain(|it| it.queue.role == Role::Delivery && it.after.job.is_of_mirror());
        let warnings =
            join_all(Vec::from_iter(edited.iter().map(|job| self.check_copy(job)))).await;
        for (job, warning) in edited.iter().zip(warnings) {
            warning.into_iter().for_each(|warning| self.warn(&job.after.job, warning));
        }
    }

    async fn check_copy(&self, EditedJob { before, after, .. }: &EditedJob) -> Option<Problem> {
        let mirror = after.application.mirror.as_ref()?;
        let before =
            before.as_ref().filter(|old| old.connection.address() == after.connection.address());
        let former = before.and_then(|old| old.application.mirror.as_ref());
        let former = former.filter(|former| former.origin == mirror.origin);
        if former.is_some_and(|it| {
            (&it.collections, &it.exclude) == (&mirror.collections, &mirror.exclude)
        }) {
            return None;
        }
        let [source, copy] =
            [&after.application.connection, &mirror.to].map(|name| self.database(name).ok());
        let (source, copy) = source.zip(copy)?;
        let found = tokio::time::timeout(TIMEOUT, occupied(&source, &copy, mirror, former)).await;
        tokio::join!(source.close(), copy.close());
        let name = &after.application.name;
        match found.unwrap_or_else(|_| Err(problem!("timeout-operation", ms = TIMEOUT.as_millis())))
        {
            Ok(names) if names.is_empty() => None,
            Ok(mut names) => {
                let count = names.len();
                names.truncate(MAX_NAMED);
                names.extend((count > MAX_NAMED).then(|| "…".into()));
                let entry = if mirror.origin.is_some() {
                    "copy_not_empty-shared"
                } else {
                    "copy_not_empty-own"
                };
                Some(problem!(entry, mirror = name, to = mirror.to, names = names.join(", ")))
            }
            Err(cause) => Some(cause.within("copy_unchecked", vec![("mirror", name.clone())])),
        }
    }
}

/// The collections that the mirror begins to copy, and that hold documents of no other origin.
async fn occupied(
    source: &Database,
    copy: &Database,
    mirror: &Mirror,
    former: Option<&Mirror>,
) -> Result<Vec<String>> {
    let (selection, query) = (mirror.selection(), CatalogQuery::default());
    let (wanted, found) =
        tokio::try_join!(source.catalog(&selection, &query), copy.catalog(&selection, &query))?;
    let wanted = HashSet::<_>::from_iter(wanted.into_iter().map(|entry| entry.name));
    let copied = former.map(Mirror::selection);
    let is_new = |name: &String| {
        wanted.contains(name) && copied.as_ref().is_none_or(|it| !it.contains(name))
    };
    let names =
        found.into_iter().filter(|entry| entry.kind == "collection").map(|entry| entry.name);
    let filter = match mirror.origin.as_deref() {
        // The `_id`s that have an origin lie together in the index, so this reads none of another's.
        Some(origin) => {
            let [first, end] = [doc! { "origin": "" }, doc! { "origin": "\u{ffff}" }]
                .map(|id| Bound::new(id.into()));
            let (below, above) = (between(None, first.as_ref()), between(end.as_ref(), None));
            doc! { "$or": [below, above, of_origin(Some(origin))] }
        }
        None => doc! {},
    };
    let check = async |name: String| {
        Ok::<_, Problem>((!copy.is_empty(&name, filter.clone()).await?).then_some(name))
    };
    let checks = Vec::from_iter(names.filter(is_new).map(check));
    let all: Vec<_> = stream::iter(checks).buffered(CONCURRENCY).try_collect().await?;
    Ok(all.into_iter().flatten().collect())
}
