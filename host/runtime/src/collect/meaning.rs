//! Ties a checkpoint to the data that it was taken from.

use serde_json::json;

use crate::application::{Host, Job, Step};
use crate::config::{self, Connection, JobName};
use crate::problem::{Problem, Result, problem};
use crate::sandbox::{Event, Reader, Run, Source};
use crate::store::{Deed, Meaning, Slot};

/// The checkpoints that a change is checked against: those that moved last.
const FORESEEN: usize = 20;

/// What a checkpoint of the job would stand for now, given what its plugin says that it follows.
pub(super) fn of(job: &Job, scope: String) -> Meaning {
    Meaning { source: source(&job.database.connection, &job.config, &job.step), scope }
}

fn source(connection: &Connection, job: &config::Job, step: &Step) -> String {
    format!("{}/{} ({})", connection.address(), job.collection, step.name)
}

pub(super) fn expect_same(job: &JobName, was: &Meaning, is: &Meaning) -> Result<()> {
    let parts = [(&was.source, &is.source), (&was.scope, &is.scope)];
    match parts.into_iter().find(|(was, is)| was != is) {
        Some((was, is)) => {
            Err(problem!("checkpoint_mismatch-moved", job = job, was = was, is = is))
        }
        None => Ok(()),
    }
}

/// Has each of the job's checkpoints stand for what the job points at now, and for nothing else.
pub(crate) async fn keep(host: &Host, job: &Job, deed: Deed) -> Result<()> {
    let mut meanings = Vec::new();
    for slot in host.store.slots(&job.config.name).await? {
        let scope = scope(&job.application, &job.config, &job.step, &slot).await;
        meanings.push((slot, scope.map(|scope| of(job, scope))));
    }
    let show = |own: &Meaning| json!({ "source": own.source, "follows": own.scope });
    let stored = host.store.checkpoints(&job.config.name, 1).await?;
    let was = stored.first().and_then(|own| own.meaning.as_ref()).map(show);
    let is = meanings.first().and_then(|(_, meaning)| meaning.as_ref()).map(show);
    host.store.keep(meanings, deed.before(was.into()).after(is.into())).await
}

/// The mismatch that the job's next run would stop with, if it were saved like this.
pub(crate) async fn foresee(
    host: &Host,
    connection: &Connection,
    application: &config::Application,
    job: &config::Job,
    step: &Step,
) -> Result<Option<Problem>> {
    for stored in host.store.checkpoints(&job.name, FORESEEN).await? {
        let slot = Slot { job: job.name.clone(), parameters: stored.parameters };
        if let Some(was) = stored.meaning
            && let Some(scope) = scope(application, job, step, &slot).await
            && let Err(mismatch) = expect_same(
                &job.name,
                &was,
                &Meaning { source: source(connection, job, step), scope },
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
    slot: &Slot,
) -> Option<String> {
    let reader = Reader {
        source: Source::Canned(Default::default()),
        queries: None,
        grants: application.grants(),
        marking: None,
    };
    let post_collect = job.routing.post_collect.clone();
    let (run, mut events) = Run::new(slot.parameters.clone(), None, post_collect);
    // Dropping the events ends the call.
    let listen = async move {
        loop {
            match events.recv().await? {
                Event::Checkpoint { scope, .. } => return Some(scope),
                Event::Recalled { reply } => drop(reply.send(Vec::new())),
                Event::State { reply, .. } => drop(reply.send(Vec::new())),
                Event::SetAsideCount { reply } => drop(reply.send(0)),
                _ => {}
            }
        }
    };
    tokio::join!(step.plugin.guest.collect(&step.caller, &step.description, reader, run), listen).1
}
