//! Database mirrors, and the checks that mirrors of both kinds need.

mod other_documents;
mod shared;

use std::collections::{BTreeSet, HashMap};

use eclusa_config::{Mirror, Origin, Under};
use eclusa_core::{JobName, Result, Role, problem};
use eclusa_store::{Definitions, Queue};
use serde_json::Value;

use super::Draft;
use super::edited::{Placed, placed};

impl Draft<'_> {
    pub(super) async fn put_mirror(&mut self, name: &str, table: &Value) -> Result<()> {
        self.expect_kind(name, table, true)?;
        let definition = Mirror::stored(table.clone()).under(&format!("mirrors.{name}"))?;
        self.put_application(name, definition, &Origin::Caller).await
    }

    /// Mirrors and applications share their names, and neither turns into the other.
    pub(super) fn expect_kind(&self, name: &str, given: &Value, is_mirror: bool) -> Result<()> {
        let field = format!("{}.{name}", if is_mirror { "mirrors" } else { "applications" });
        match self.stored.applications.get(name).map(|row| Mirror::is(&row.definition)) {
            Some(true) if !is_mirror => Err(problem!("in_use-mirror", name = name).under(&field)),
            Some(false) if is_mirror => {
                Err(problem!("in_use-application", name = name).under(&field))
            }
            _ if !is_mirror && Mirror::is(given) => {
                Err(problem!("config_invalid-from", name = name).under("from").under(&field))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn expect_editable(&self, job: &JobName) -> Result<()> {
        match Mirror::is(&self.stored.application(&job.application)?.definition) {
            true => Err(problem!("config_invalid-mirror_jobs")
                .under(&format!("mirrors.{}", job.application))),
            false => Ok(()),
        }
    }
}

/// Every job, with those of a database mirror once for each collection in which it may meet another
/// job. The checks of loops and of shared collections can then treat all jobs alike.
pub(super) fn placed_by_collection(all: &Definitions) -> Vec<(Queue, Placed)> {
    let (of_mirrors, mut jobs): (Vec<_>, Vec<_>) =
        placed(all).into_iter().partition(|(_, it)| it.job.is_of_mirror());
    let mut names = HashMap::<_, BTreeSet<_>>::new();
    for (_, placed) in &jobs {
        names.entry(placed.connection.address()).or_default().insert(placed.job.collection.clone());
    }
    let mirror = |placed: &Placed| placed.application.mirror.clone();
    let mirrors = Vec::from_iter(
        of_mirrors
            .iter()
            .filter(|(queue, _)| queue.role == Role::Collector)
            .filter_map(|(_, it)| mirror(it)),
    );
    // Most mirrors have the same patterns, so each set of them is compared only once.
    let distinct = HashMap::<_, _>::from_iter(
        mirrors.iter().map(|it| ((&it.collections, &it.exclude), it.selection())),
    );
    let pairs = distinct.values().flat_map(|a| distinct.values().map(move |b| a.shared_with(b)));
    let mut candidates = BTreeSet::from_iter(pairs.flatten());
    // A name may pass through several mirrors before it meets a job.
    let addresses = BTreeSet::from_iter(of_mirrors.iter().map(|(_, it)| it.connection.address()));
    candidates.extend(addresses.iter().filter_map(|address| names.remove(address)).flatten());
    for (queue, placed) in of_mirrors {
        let grants = placed.application.grants();
        for name in candidates.iter().filter(|name| grants.allows(name)) {
            let mut narrowed = placed.clone();
            narrowed.job.collection.clone_from(name);
            jobs.push((queue.clone(), narrowed));
        }
    }
    jobs
}
