//! The fields that other collectors' post-collect updates write. Changes to them are not edits.

use std::collections::HashMap;
use std::sync::Arc;

use eclusa_config::{Application, Connection};
use eclusa_core::{JobName, Result};
use eclusa_store::{Definitions, Store};
use parking_lot::Mutex;

use super::Job;

/// Maps a database address and a collection to the jobs that mark there, and their paths.
type Index = HashMap<(String, String), Vec<(JobName, Vec<String>)>>;

/// The cached index, with the configuration revision that it was built from.
#[derive(Default)]
pub(crate) struct MarkedPaths(Mutex<Option<(i64, Arc<Index>)>>);

impl MarkedPaths {
    /// The paths that other jobs, in any application, mark in this job's collection.
    pub(crate) async fn of_others(&self, store: &Store, job: &Job) -> Result<Vec<String>> {
        let revision = store.definitions.revision().await?;
        let known = self.0.lock().clone().filter(|(cached, _)| *cached == revision);
        let index = match known {
            Some((_, index)) => index,
            None => Arc::new(index(&store.definitions.load().await?)),
        };
        *self.0.lock() = Some((revision, index.clone()));
        let place = (job.database.connection.address(), job.config.collection.clone());
        let others =
            index.get(&place).into_iter().flatten().filter(|(name, _)| *name != job.config.name);
        Ok(others.flat_map(|(_, paths)| paths.clone()).collect())
    }
}

/// Builds the index. Applications that cannot be read are skipped.
fn index(stored: &Definitions) -> Index {
    let mut index = Index::new();
    for (name, row) in &stored.applications {
        let Ok(connection) = stored.connection(&row.connection) else { continue };
        let Ok(connection) = Connection::read(&connection.definition, &mut Vec::new()) else {
            continue;
        };
        let Ok(application) = Application::read(name, &row.definition) else { continue };
        for job in application.jobs.into_iter().filter(|job| job.routing.post_collect.is_some()) {
            let paths = job.routing.marked_paths();
            let place = (connection.address(), job.collection);
            index.entry(place).or_default().push((job.name, paths));
        }
    }
    index
}
