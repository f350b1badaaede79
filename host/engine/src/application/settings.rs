//! The part of a delivery's configuration that decides what a message writes.

use std::sync::Arc;

use eclusa_config as config;
use eclusa_core::{Result, problem};
use serde_json::{Value, json};

use super::{Host, Job};
use crate::destination::Sink;

impl Job<Sink> {
    /// The database and an application with only this job, as JSON. `None` for a webhook.
    pub(crate) fn settings(&self) -> Option<String> {
        let config::Job { name, collection, host, transformer, .. } = &self.config;
        let step = self.config.step()?;
        let mut job = Value::from(step.settings.clone());
        job["plugin"] = json!(step.plugin);
        job["collection"] = json!(collection);
        job["host"] = json!({ "lookup": host.lookup, "allow_delete": host.allow_delete });
        let describe =
            |step: &config::Step| json!({ "plugin": step.plugin, "settings": step.settings });
        job["transformer"] = json!(transformer.as_ref().map(describe));
        let config::Application { connection, variables, .. } = &*self.application;
        let application = json!({ "connection": connection, "variables": variables, "deliveries": { &name.job: job } });
        Some(json!([self.database.connection.database, application]).to_string())
    }

    /// The job with earlier [settings](Self::settings). `None` if they name another collection.
    pub(crate) async fn with_settings(&self, host: &Host, settings: &str) -> Result<Option<Self>> {
        let (database, definition): (String, Value) =
            serde_json::from_str(settings).map_err(|cause| problem!("internal", cause = cause))?;
        let mut application = config::Application::read(&self.application.name, &definition)?;
        application.limits = self.application.limits;
        let is_here = |job: &mut config::Job| {
            job.collection == self.config.collection
                && database == self.database.connection.database
        };
        let Some(job) = application.jobs.pop_if(is_here) else { return Ok(None) };
        self.rebind(host, Arc::new(application), &job, self.pins.clone()).await.map(Some)
    }
}
