//! The fields that other collectors' post-collect updates write. A change in those is no edit.

use std::collections::HashMap;
use std::sync::Arc;

use eclusa_config::{Application, Connection};
use eclusa_core::{JobName, Result};
use eclusa_store::{Definitions, Store};
use parking_lot::Mutex;

use super::Job;

/// By a database's address and a collection: each job that marks there, with the paths that it writes.
type Index = HashMap<(String, String), Vec<(JobName, Vec<String>)>>;

/// With the revision of the configuration that it was made from.
#[derive(Default)]
pub(crate) struct MarkedPaths(Mutex<Option<(i64, Arc<Index>)>>);

impl MarkedPaths {
    /// Those that the other jobs on this job's collection write, in any application.
    pub(crate) async fn of_others(&self, store: &Store, job: &Job) -> Result<Vec<String>> {
        let revision = store.definitions.revision().await?;
        let known = self.0.lock().clone().filter(|(own, _)| *own == revision);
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

/// An application that cannot be read marks nothing.
fn index(stored: &Definitions) -> Index {
    let mut index = Index::new();
    for (name, row) in &stored.applications {
        let connection = stored
            .connection(&row.connection)
            .and_then(|own| Connection::read(&own.definition, &mut Vec::new()));
        let (Ok(connection), Ok(application)) =
            (connection, Application::read(name, &row.definition))
        else {
            continue;
        };
        for job in application.jobs.into_iter().filter(|job| job.routing.post_collect.is_some()) {
            let paths = job.routing.marked_paths();
            index
                .entry((connection.address(), job.collection))
                .or_default()
                .push((job.name, paths));
        }
    }
    index
}
