//! Ties a checkpoint to the data that it was taken from.

use eclusa_config as config;
use eclusa_config::Connection;
use eclusa_core::{JobName, Problem, Result, problem};
use eclusa_sandbox::{Reader, Run, Source};
use eclusa_store::{AuditEvent, CheckpointId, SourceBinding};
use serde_json::json;

use super::{RunStart, Shadow};
use crate::application::{Host, Job, Step};

/// How many of the most recently updated checkpoints a configuration change is checked against.
const CHECKED_CHECKPOINTS: usize = 20;

/// The job's current source binding. `scope` is what its plugin says the checkpoint follows.
pub(super) fn of(job: &Job, scope: String) -> SourceBinding {
    SourceBinding { source: source(&job.database.connection, &job.config, &job.step), scope }
}

fn source(connection: &Connection, job: &config::Job, step: &Step) -> String {
    format!("{}/{} ({})", connection.address(), job.collection, step.name)
}

pub(super) fn expect_same(job: &JobName, was: &SourceBinding, is: &SourceBinding) -> Result<()> {
    let parts = [(&was.source, &is.source), (&was.scope, &is.scope)];
    let Some((was, is)) = parts.into_iter().find(|(was, is)| was != is) else { return Ok(()) };
    Err(problem!("checkpoint_mismatch-moved", job = job, was = was, is = is))
}

/// Binds the job's checkpoints to its current source, and keeps their positions.
pub async fn keep(host: &Host, job: &Job, audit_event: AuditEvent) -> Result<()> {
    let mut bindings = Vec::new();
    for checkpoint_id in host.store.checkpoints.ids(&job.config.name).await? {
        let scope = scope(&job.application, &job.config, &job.step, &checkpoint_id).await;
        bindings.push((checkpoint_id, scope.map(|scope| of(job, scope))));
    }
    let show =
        |binding: &SourceBinding| json!({ "source": binding.source, "follows": binding.scope });
    let stored = host.store.checkpoints.latest(&job.config.name, 1).await?;
    let was = stored.first().and_then(|checkpoint| checkpoint.binding.as_ref()).map(show);
    let is = bindings.first().and_then(|(_, binding)| binding.as_ref()).map(show);
    host.store.checkpoints.keep(bindings, audit_event.before(was.into()).after(is.into())).await
}

/// The mismatch that the job's next run would stop with, if it were saved like this.
pub async fn predict_mismatch(
    host: &Host,
    connection: &Connection,
    application: &config::Application,
    job: &config::Job,
    step: &Step,
) -> Result<Option<Problem>> {
    for stored in host.store.checkpoints.latest(&job.name, CHECKED_CHECKPOINTS).await? {
        let checkpoint_id = CheckpointId { job: job.name.clone(), parameters: stored.parameters };
        if let Some(was) = stored.binding
            && let Some(scope) = scope(application, job, step, &checkpoint_id).await
            && let source = source(connection, job, step)
            && let Err(mismatch) = expect_same(&job.name, &was, &SourceBinding { source, scope })
        {
            return Ok(Some(mismatch));
        }
    }
    Ok(None)
}

/// Runs the plugin without a server until it asks for its checkpoint, and returns the scope. If the
/// plugin never asks, the next run that does ask sets the source binding.
async fn scope(
    application: &config::Application,
    job: &config::Job,
    step: &Step,
    checkpoint_id: &CheckpointId,
) -> Option<String> {
    let reader = Reader {
        source: Source::MockData(Default::default()),
        queries: None,
        grants: application.grants(),
        marking: None,
    };
    let post_collect = job.routing.post_collect.clone();
    let run = Run::new(checkpoint_id.parameters.clone(), None, post_collect);
    Shadow::start(step, step.caller.clone(), reader, run, RunStart::default()).scope().await
}
