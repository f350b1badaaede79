//! Ties a checkpoint to the data that it was taken from.

use std::collections::{BTreeMap, BTreeSet};

use eclusa_config as config;
use eclusa_config::Connection;
use eclusa_core::{JobId, JobName, Problem, Result, problem};
use eclusa_sandbox::{Reader, Run, Source};
use eclusa_store::{AuditEvent, CheckpointId, CheckpointMove, Pin, SourceBinding};
use serde_json::{Map, Value, json};

use super::parameters::canonical;
use super::{RunStart, Shadow, checkpoint_id_as_given};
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
    for checkpoint_id in host.store.checkpoints.ids(&job.id).await? {
        let scope = scope(&job.application, &job.config, &job.step, &checkpoint_id).await;
        bindings.push((checkpoint_id, scope.map(|scope| of(job, scope))));
    }
    let show =
        |binding: &SourceBinding| json!({ "source": binding.source, "follows": binding.scope });
    let stored = host.store.checkpoints.latest(&job.id, 1).await?;
    let was = stored.first().and_then(|checkpoint| checkpoint.binding.as_ref()).map(show);
    let is = bindings.first().and_then(|(_, binding)| binding.as_ref()).map(show);
    host.store.checkpoints.keep(bindings, audit_event.before(was.into()).after(is.into())).await
}

/// A collector as a change would save it.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub id: &'a JobId,
    pub connection: &'a Connection,
    pub application: &'a config::Application,
    pub job: &'a config::Job,
    pub step: &'a Step,
}

impl Reading<'_> {
    async fn binding(self, checkpoint_id: &CheckpointId) -> Option<SourceBinding> {
        let scope = scope(self.application, self.job, self.step, checkpoint_id).await?;
        Some(SourceBinding { source: source(self.connection, self.job, self.step), scope })
    }

    /// Whether the checkpoint is for values of exactly the parameters that the job declares.
    fn can_use(self, parameters: &str) -> bool {
        let declared = BTreeSet::from_iter(&self.job.routing.parameters);
        values(parameters).keys().collect::<BTreeSet<_>>() == declared
    }
}

/// The mismatch that the job's next run would stop with, if it were saved like this.
pub async fn predict_mismatch(host: &Host, reading: Reading<'_>) -> Result<Option<Problem>> {
    for stored in host.store.checkpoints.latest(reading.id, CHECKED_CHECKPOINTS).await? {
        let checkpoint_id = CheckpointId { job: reading.id.clone(), parameters: stored.parameters };
        if reading.can_use(&checkpoint_id.parameters)
            && let Some(was) = stored.binding
            && let Some(is) = reading.binding(&checkpoint_id).await
            && let Err(mismatch) = expect_same(&reading.job.name, &was, &is)
        {
            return Ok(Some(mismatch));
        }
    }
    Ok(None)
}

/// For a collector that declared the `former` parameters: the moves of the checkpoints that it can
/// go on from, and how many others it leaves unused.
///
/// A checkpoint moves if it is still valid under the former declaration, and each parameter that
/// has become a plain variable had that variable's value.
pub async fn checkpoint_moves(
    host: &Host,
    reading: Reading<'_>,
    former: &[String],
    pins: &BTreeMap<String, Pin>,
) -> Result<(Vec<CheckpointMove>, usize)> {
    let Reading { id, application, job, .. } = reading;
    let mut undeclared = job.clone();
    undeclared.routing.parameters = former.to_vec();
    let step = match job.step() {
        Some(step) => Step::bind(host, application, &undeclared, step, pins).await.ok(),
        None => None,
    };
    let was = Reading { job: &undeclared, step: step.as_ref().unwrap_or(reading.step), ..reading };
    let is_default = |name: &String, value: &Value| {
        let kind = was.step.validation.needs.parameters.get(name);
        let spelling = |value: &Value| kind.and_then(|kind| canonical(value, *kind));
        application.variables.get(name).is_some_and(|default| {
            default == value
                || spelling(value).is_some_and(|value| Some(value) == spelling(default))
        })
    };
    let move_of = async |from: CheckpointId| {
        let (kept, dropped): (Map<_, _>, Map<_, _>) = (values(&from.parameters).into_iter())
            .partition(|(name, _)| job.routing.parameters.contains(name));
        dropped.iter().all(|(name, value)| is_default(name, value)).then_some(())?;
        let to = checkpoint_id_as_given(id, application, job, &kept).ok()?;
        let bindings = [was.binding(&from).await?, reading.binding(&to).await?];
        Some(CheckpointMove { from, to, bindings })
    };

    let (mut moves, mut unused) = (Vec::new(), 0);
    let mut stored = host.store.checkpoints.ids(id).await?;
    stored.retain(|from| was.can_use(&from.parameters));
    // The job's first run may commit before this change is saved.
    if stored.is_empty()
        && let Ok(from) = checkpoint_id_as_given(id, application, was.job, &Map::new())
    {
        moves.extend(move_of(from).await);
    }
    for from in stored {
        let binding = host.store.checkpoints.get(&from).await?.binding;
        let is_valid = |moved: &CheckpointMove| binding.is_none_or(|was| was == moved.bindings[0]);
        match move_of(from).await.filter(is_valid) {
            Some(moved) => moves.push(moved),
            None => unused += 1,
        }
    }
    Ok((moves, unused))
}

fn values(parameters: &str) -> Map<String, Value> {
    serde_json::from_str(parameters).unwrap_or_default()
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
        reply_paths: Vec::new(),
        marking: None,
    };
    let post_collect = job.routing.post_collect.clone();
    let run = Run::new(checkpoint_id.parameters.clone(), None, post_collect);
    Shadow::start(step, step.caller.clone(), reader, run, RunStart::default()).scope().await
}
