//! Shadow runs: calls to a collector that produce its messages but commit nothing.

use std::sync::Arc;
use std::time::Duration;

use bson::Bson;
use eclusa_core::{Problem, Result, problem};
use eclusa_sandbox::{
    CallError, Caller, Checkpoint, Event, Forms, Marking, Reader, Rereading, Run, Source,
};
use eclusa_store::{CheckpointId, CheckpointState};
use tokio::sync::mpsc::Receiver;

use super::call::{Batch, Call, Output};
use super::shaper::Shaper;
use super::state::KeyedState;
use crate::application::{Host, Job, Step};

/// A rereading takes the whole source in one call, so it is given longer than a run.
const WALL_TIME: Duration = Duration::from_secs(24 * 3600);

pub struct Shadow {
    call: Call,
    /// The job, if its transformers are to be applied.
    shaper: Option<(Arc<Job>, Shaper)>,
    /// The checkpoint and state, as the call last committed them in memory.
    pub run_start: RunStart,
    pub has_more: bool,
    /// The key of each document that gave no message, and why.
    pub set_aside: Vec<(Vec<u8>, Problem)>,
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Default)]
pub struct RunStart {
    pub checkpoint: Option<Checkpoint>,
    pub state: KeyedState,
    /// The start position of a run that has no checkpoint.
    pub start: Option<Bson>,
}

impl RunStart {
    pub async fn load(host: &Host, checkpoint_id: &CheckpointId) -> Result<Self> {
        let stored = host.store.checkpoints.get(checkpoint_id).await?;
        Ok(Self::new(stored, KeyedState::new(&host.store, checkpoint_id)))
    }

    pub(super) fn new(stored: CheckpointState, state: KeyedState) -> Self {
        let checkpoint = stored.checkpoint.map(|(format, state)| Checkpoint { format, state });
        Self { checkpoint, state, start: stored.start }
    }
}

impl Shadow {
    /// Starts a call that gives the messages of an ordinary run.
    pub fn run(
        job: &Arc<Job>,
        checkpoint_id: &CheckpointId,
        run_start: RunStart,
        forms: Forms,
    ) -> Result<Self> {
        if let Some(saved) = &run_start.checkpoint {
            super::expect_readable(job, saved.format)?;
        }
        Ok(Self::call(job, checkpoint_id, run_start, forms, None, None))
    }

    /// Starts a first run that reads from this source, in place of the job's database.
    pub fn run_on(job: &Arc<Job>, id: &CheckpointId, forms: Forms, source: Source) -> Self {
        Self::call(job, id, RunStart::default(), forms, None, Some(source))
    }

    /// Starts a call that reads the documents with these keys, or all documents, again.
    pub fn reread(
        job: &Arc<Job>,
        checkpoint_id: &CheckpointId,
        keys: Option<Vec<Vec<u8>>>,
        time: i64,
        forms: Forms,
    ) -> Self {
        let rereading = Some(Rereading { time, keys });
        Self::call(job, checkpoint_id, RunStart::default(), forms, rereading, None)
    }

    fn call(
        job: &Arc<Job>,
        checkpoint_id: &CheckpointId,
        run_start: RunStart,
        forms: Forms,
        rereading: Option<Rereading>,
        source: Option<Source>,
    ) -> Self {
        let mut caller = Caller::clone(&job.step.caller);
        if rereading.is_some() {
            caller.limits.wall_time = caller.limits.wall_time.max(WALL_TIME);
        }
        let post_collect = job.config.routing.post_collect.clone();
        let database =
            || Source::Database { reading: super::rereading(job).into(), listens: false };
        let reader = Reader {
            source: source.unwrap_or_else(database),
            queries: None,
            grants: job.application.grants(),
            reply_paths: Vec::new(),
            marking: post_collect.is_some().then(|| Marking::new(&job.config).into()),
        };
        let (mut run, events) =
            Run::new(checkpoint_id.parameters.clone(), run_start.start.clone(), post_collect);
        let shaper = Shaper::new(&checkpoint_id.parameters, rereading.as_ref().map(|it| it.time));
        run.rereading = rereading;
        run.is_one_off = true;
        run.forms = job.nearest_forms(forms);
        let shadow = Self::start(&job.step, caller.into(), reader, (run, events), run_start);
        Self { shaper: Some((job.clone(), shaper)), ..shadow }
    }

    /// Calls a step's guest with this reader, which may be a mock.
    pub fn start(
        step: &Step,
        caller: Arc<Caller>,
        reader: Reader,
        run: (Run, Receiver<Event>),
        run_start: RunStart,
    ) -> Self {
        Self {
            call: Call::start(step, caller, reader, run),
            shaper: None,
            run_start,
            has_more: false,
            set_aside: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub async fn next(&mut self) -> Result<Option<Batch>, CallError> {
        while let Some(output) = self.call.next().await? {
            match output {
                Output::Messages(batch) => {
                    let Some((job, shaper)) = &mut self.shaper else { return Ok(Some(batch)) };
                    let (batch, refused) = shaper.shape(job, batch).await?;
                    self.set_aside.extend(refused.into_iter().map(|it| (it.key, it.problem)));
                    return Ok(Some(batch));
                }
                Output::Request(event) => self.handle(event).await?,
            }
        }
        self.call.finish().await.map(|()| None)
    }

    async fn handle(&mut self, event: Event) -> Result<()> {
        let RunStart { checkpoint, state, .. } = &mut self.run_start;
        match event {
            Event::Checkpoint { reply, .. } => drop(reply.send(checkpoint.clone())),
            Event::State { query, reply } => drop(reply.send(state.read(query).await?)),
            Event::SourceReplaced { reply } => drop(reply.send(None)),
            Event::SetAsideCount { reply } => drop(reply.send(0)),
            Event::Late(_)
            | Event::Emit(_)
            | Event::EmitKeyed(..)
            | Event::EmitTyped(_)
            | Event::EmitBson(_) => {}
            Event::Commit { commit, done } => {
                *checkpoint = commit.checkpoint.or(checkpoint.take());
                state.apply_in_memory(commit.state);
                done.send(()).ok();
            }
            Event::SetAside { key, problem, .. } => self.set_aside.push((key, problem)),
            Event::Recalled { reply } => drop(reply.send(Vec::new())),
            Event::Warn(warning) => self.warnings.push(warning),
            Event::More => self.has_more = true,
        }
        Ok(())
    }

    /// Runs until the plugin asks for its checkpoint, and returns the scope that it names.
    pub(super) async fn scope(mut self) -> Option<String> {
        while let Some(output) = self.call.next().await.ok()? {
            match output {
                Output::Request(Event::Checkpoint { scope, .. }) => return Some(scope),
                Output::Request(event) => self.handle(event).await.ok()?,
                Output::Messages(_) => {}
            }
        }
        self.call.finish().await.ok();
        None
    }

    /// As [`next`](Self::next), for a rereading.
    pub async fn next_keyed(&mut self) -> Result<Option<Batch>> {
        match self.next().await? {
            Some(batch) if batch.keys.len() != batch.payloads.primary.len() => {
                Err(problem!("plugin_denied-keys"))
            }
            batch => Ok(batch),
        }
    }
}
