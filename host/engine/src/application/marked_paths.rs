//! The fields that other collectors' post-collect updates write. Changes to them are not edits.

use std::collections::HashMap;

use eclusa_config::{self as config, Connection};
use eclusa_core::{JobName, Result};
use eclusa_store::Store;

use super::{Job, JobIndex};

/// Maps a database address and a collection to the jobs that mark there, and their paths.
type Index = HashMap<(String, String), Vec<(JobName, Vec<String>)>>;

#[derive(Default)]
pub(crate) struct MarkedPaths(JobIndex<Index>);

impl MarkedPaths {
    /// The paths that other jobs, in any application, mark in this job's collection.
    pub(crate) async fn of_others(&self, store: &Store, job: &Job) -> Result<Vec<String>> {
        let index = self.0.get(store, add).await?;
        let place = (job.database.connection.address(), job.config.collection.clone());
        let others =
            index.get(&place).into_iter().flatten().filter(|(name, _)| *name != job.config.name);
        Ok(others.flat_map(|(_, paths)| paths.clone()).collect())
    }
}

fn add(index: &mut Index, connection: &Connection, job: config::Job) {
    if job.routing.post_collect.is_some() {
        let paths = job.routing.marked_paths();
        index.entry((connection.address(), job.collection)).or_default().push((job.name, paths));
    }
}
