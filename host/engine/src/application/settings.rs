//! The part of a delivery's configuration that decides what a message writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use eclusa_config as config;
use eclusa_core::{Code, Result, problem};
use eclusa_store::{Handler, Pin, RevisionRow};
use serde_json::{Value, json};

use super::{Host, Job};
use crate::destination::Sink;

impl Job<Sink> {
    /// What the receipts of this job record of it.
    pub(crate) fn handler(&self) -> &Arc<Handler> {
        self.handler.get_or_init(|| Handler::new(self.label(), self.number, self.settings()).into())
    }

    /// The database and an application with only this job, as JSON. `None` for a webhook.
    pub(crate) fn settings(&self) -> Option<String> {
        let config::Job { name, collection, host, schema, transformers, .. } = &self.config;
        let step = self.config.step()?;
        if let Some(config::Mirror { to, origin, collections, exclude, .. }) =
            &self.application.mirror
        {
            let config::Application { connection, plugin, .. } = &*self.application;
            let mirror = json!({
                "from": connection, "to": to, "origin": origin,
                "collections": collections, "exclude": exclude, "plugin": plugin,
            });
            return Some(json!([self.database.connection.database, mirror]).to_string());
        }
        let mut job = Value::from(step.settings.clone());
        job["plugin"] = json!(step.plugin);
        job["collection"] = json!(collection);
        job["host"] = json!({ "lookup": host.lookup, "allow_delete": host.allow_delete });
        if let Some(schema) = schema {
            job["host"]["schema"] = schema.definition();
        }
        job["transformer"] = match &transformers[..] {
            [] => Value::Null,
            [only] => only.definition(),
            all => all.iter().map(config::Step::definition).collect(),
        };
        let config::Application { connection, variables, .. } = &*self.application;
        let application = json!({ "connection": connection, "variables": variables, "deliveries": { &name.job: job } });
        Some(json!([self.database.connection.database, application]).to_string())
    }

    /// The job with earlier [settings](Self::settings). `None` if they name another collection. It
    /// has the versions of the revision that used them, for as long as that revision is kept.
    pub(crate) async fn with_settings(
        &self,
        host: &Host,
        settings: &str,
        revision: Option<u64>,
    ) -> Result<Option<Self>> {
        let (database, definition): (String, Value) =
            serde_json::from_str(settings).map_err(|cause| problem!("internal", cause = cause))?;
        let mut application = config::Application::read(&self.application.name, &definition)?;
        application.limits = self.application.limits;
        let is_here = |job: &mut config::Job| {
            job.collection == self.config.collection
                && database == self.database.connection.database
        };
        let Some(job) = application.jobs.pop_if(is_here) else { return Ok(None) };
        let number = revision.unwrap_or_default();
        let pins = match host.store.definitions.find_revision(&application.name, number).await {
            Ok(revision) => pins_of(revision),
            Err(problem) if problem.is(Code::NotFound) => self.pins.clone(),
            Err(problem) => return Err(problem),
        };
        self.rebind(host, Arc::new(application), &job, pins).await.map(Some)
    }

    /// The job with the settings and versions of an earlier revision. `None` if it had no such job.
    pub(crate) async fn at_revision(&self, host: &Host, number: u64) -> Result<Option<Self>> {
        let name = &self.application.name;
        let revision = host.store.definitions.find_revision(name, number).await?;
        let application = Arc::new(config::Application::read(name, &revision.definition)?);
        let job = revision.ids.name_of(&self.queue());
        let Some(job) = job.and_then(|job| application.job(self.config.role, job)) else {
            return Ok(None);
        };
        self.rebind(host, application.clone(), job, pins_of(revision)).await.map(Some)
    }
}

fn pins_of(revision: RevisionRow) -> BTreeMap<String, Pin> {
    revision.versions.into_iter().map(|(plugin, version)| (plugin, Pin::new(version))).collect()
}
