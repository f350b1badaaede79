//! Warns if a job needs a feature that its connection's service may lack. No server is contacted.

use eclusa_config::{Application, Connection, Job};
use eclusa_core::Result;
use eclusa_core::server::{Server, Service};
use eclusa_engine::application::Step;
use eclusa_store::Definitions;

use super::Draft;

impl Draft<'_> {
    pub(super) fn warn_of_service(&mut self, application: &Application, job: &Job, step: &Step) {
        let Some(service) = service(&self.stored, application.connection_of(job.role)) else {
            return;
        };
        // Assume the service's variant with the fewest features. Each warning names that variant.
        let objections = Server::assumed(service).objections(&step.validation.needs.features);
        self.warn_under(&job.field(), objections);
    }

    /// Gives those warnings for unchanged jobs whose connection moves to another service.
    pub(super) async fn warn_of_changed_services(&mut self) -> Result<()> {
        let has_moved = |connection: &String| {
            service(&self.before, connection) != service(&self.stored, connection)
        };
        let moved = self.stored.applications.iter().filter(|(name, row)| {
            !self.applied.applications.contains(name) && row.connections().any(has_moved)
        });
        for (name, row) in Vec::from_iter(moved.map(|(name, row)| (name.clone(), row.clone()))) {
            let application = Application::read(&name, &row.definition)?;
            for job in &application.jobs {
                // Skip a plugin that cannot be loaded: the job reports that problem itself.
                if let Some(step) = job.step()
                    && let Ok(step) =
                        Step::bind(self.host, &application, job, step, &row.pins).await
                {
                    self.warn_of_service(&application, job, &step);
                }
            }
        }
        Ok(())
    }
}

fn service(all: &Definitions, connection: &str) -> Option<Service> {
    let definition = &all.connections.get(connection)?.definition;
    Some(Connection::read(definition, &mut Vec::new()).ok()?.service)
}
