//! An index over the jobs of every application, which is built again when the configuration changes.

use std::sync::Arc;

use eclusa_config::{Application, Connection, Job};
use eclusa_core::Result;
use eclusa_store::Store;
use parking_lot::Mutex;

/// The cached index, with the configuration revision that it was built from.
#[derive(Default)]
pub(crate) struct JobIndex<T>(Mutex<Option<(i64, Arc<T>)>>);

impl<T: Default> JobIndex<T> {
    /// If the index is outdated, `add` gets each job for a new one. Applications that cannot be
    /// read are skipped.
    pub(crate) async fn get(
        &self,
        store: &Store,
        add: fn(&mut T, &Connection, Job),
    ) -> Result<Arc<T>> {
        let revision = store.definitions.revision().await?;
        let known = self.0.lock().clone().filter(|(cached, _)| *cached == revision);
        if let Some((_, index)) = known {
            return Ok(index);
        }
        let stored = store.definitions.load().await?;
        let mut index = T::default();
        for (name, row) in &stored.applications {
            let Ok(connection) = stored.connection(&row.connection) else { continue };
            let Ok(connection) = Connection::read(&connection.definition, &mut Vec::new()) else {
                continue;
            };
            let Ok(application) = Application::read(name, &row.definition) else { continue };
            application.jobs.into_iter().for_each(|job| add(&mut index, &connection, job));
        }
        let index = Arc::new(index);
        *self.0.lock() = Some((revision, index.clone()));
        Ok(index)
    }
}
