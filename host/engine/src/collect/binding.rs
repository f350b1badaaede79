//! Ties a checkpoint to the data that it was taken from.

use eclusa_config as config;
use eclusa_config::Connection;
use eclusa_core::{JobName, Problem, Result, problem};
use eclusa_sandbox::{Reader, Run, Source};
use eclusa_store::{AuditEvent, CheckpointId, SourceBinding};
use serde_json::json;

use super::{RunStart, Shadow};
use crate::application::{Host, Job, Step};

/// The checkpoints that a change is checked against: those that moved last.
const FORESEEN: usize = 20;

/// What a checkpoint of the job would stand for now, given what its plugin says that it follows.
pub(super) fn of(job: &Job, scope: String) -> SourceBinding {
    SourceBinding { source: source(&job.database.connection, &job.config, &job.step), scope }
}

fn source(connection: &Connection, job: &config::Job, step: &Step) -> String {
    format!("{}/{} ({})", connection.address(), job.collection, step.name)
}

pub(super) fn expect_same(job: &JobName, was: &SourceBinding, is: &SourceBinding) -> Result<()> {
    let parts = [(&was.source, &is.source), (&was.scope, &is.scope)];
    match parts.into_iter().find(|(was, is)| was != is) {
        Some((was, is)) => {
            Err(problem!("checkpoint_mismatch-moved", job = job, was = was, is = is))
        }
        None => Ok(()),
    }
}

/// Has each of the job's checkpoints stand for what the job points at now, and for nothing else.
pub async fn keep(host: &Host, job: &Job, audit_event: AuditEvent) -> Result<()> {
    let mut bindings = Vec::new();
    for checkpoint_id in host.store.checkpoints.ids(&job.config.name).await? {
        let scope = scope(&job.application, &job.config, &job.step, &checkpoint_id).await;
        bindings.push((checkpoint_id, scope.map(|scope| of(job, scope))));
    }
    let show = |own: &SourceBinding| json!({ "source": own.source, "follows": own.scope });
    let stored = host.store.checkpoints.latest(&job.config.name, 1).await?;
    let was = stored.first().and_then(|own| own.binding.as_ref()).map(show);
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
    for stored in host.store.checkpoints.latest(&job.name, FORESEEN).await? {
        let checkpoint_id = CheckpointId { job: job.name.clone(), parameters: stored.parameters };
        if let Some(was) = stored.binding
            && let Some(scope) = scope(application, job, step, &checkpoint_id).await
            && let Err(mismatch) = expect_same(
                &job.name,
                &was,
                &SourceBinding { source: source(connection, job, step), scope },
            )
        {
            return Ok(Some(mismatch));
        }
    }
    Ok(None)
}

/// Runs the plugin, with no server, until it asks for its checkpoint. If it never does, the next
/// run that does settles the meaning.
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
