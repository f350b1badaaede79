//! A collector's messages, from a call that commits nothing.

use std::sync::Arc;
use std::time::Duration;

use bson::Bson;
use tokio::sync::mpsc::Receiver;
use tokio_util::task::AbortOnDropHandle;

use super::forms::Payloads;
use super::state::KeyedState;
use crate::application::{Host, Job, Step};
use crate::budget;
use crate::problem::{Problem, Result, problem};
use crate::sandbox::{
    Caller, Checkpoint, Emitted, Event, Failed, Forms, Marking, Reader, Rereading, Run, Source,
    Trait,
};
use crate::store::{CheckpointState, Slot};

/// A rereading takes the whole source in one call, so it is given longer than a run.
const WALL_TIME: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Shadow {
    events: Receiver<Event>,
    forms: Forms,
    guest: Option<AbortOnDropHandle<Result<(), Failed>>>,
    /// As the call last committed it.
    pub(crate) outset: Outset,
    /// Whether the call left documents waiting.
    pub(crate) has_more: bool,
    /// The key of each document that gave no message, and why.
    pub(crate) set_aside: Vec<(Vec<u8>, Problem)>,
    pub(crate) warnings: Vec<Problem>,
}

pub(crate) struct Batch {
    pub(crate) payloads: Payloads,
    /// In a rereading, that of the document behind each message.
    pub(crate) keys: Vec<Vec<u8>>,
}

/// Where a run begins.
#[derive(Clone, Default)]
pub(crate) struct Outset {
    pub(crate) checkpoint: Option<Checkpoint>,
    pub(crate) state: KeyedState,
    /// For a run without a checkpoint.
    pub(crate) start: Option<Bson>,
}

impl Outset {
    /// Where the next run would begin.
    pub(crate) async fn load(host: &Host, slot: &Slot) -> Result<Self> {
        Ok(Self::new(host.store.checkpoint(slot).await?, KeyedState::new(&host.store, slot)))
    }

    pub(super) fn new(
        CheckpointState { checkpoint, start, .. }: CheckpointState,
        state: KeyedState,
    ) -> Self {
        let checkpoint = checkpoint.map(|(format, state)| Checkpoint { format, state });
        Self { checkpoint, state, start }
    }
}

impl Shadow {
    /// What an ordinary run would hand over.
    pub(crate) fn run(job: &Arc<Job>, slot: &Slot, outset: Outset, forms: Forms) -> Result<Self> {
        outset.checkpoint.iter().try_for_each(|own| super::expect_readable(job, own.format))?;
        Ok(Self::call(job, slot, outset, forms, None))
    }

    /// The documents with these keys, or all, as they are now.
    pub(crate) fn reread(
        job: &Arc<Job>,
        slot: &Slot,
        keys: Option<Vec<Vec<u8>>>,
        time: i64,
        forms: Forms,
    ) -> Self {
        Self::call(job, slot, Outset::default(), forms, Some(Rereading { time, keys }))
    }

    fn call(
        job: &Arc<Job>,
        slot: &Slot,
        outset: Outset,
        forms: Forms,
        rereading: Option<Rereading>,
    ) -> Self {
        let mut caller = Caller::clone(&job.step.caller);
        if rereading.is_some() {
            caller.limits.wall_time = caller.limits.wall_time.max(WALL_TIME);
        }
        let post_collect = job.config.routing.post_collect.clone();
        let reader = Reader {
            source: Source::Database { reading: super::rereading(job).into(), listens: false },
            queries: None,
            grants: job.application.grants(),
            marking: post_collect.is_some().then(|| Marking::new(&job.config).into()),
        };
        let (mut run, events) =
            Run::new(slot.parameters.clone(), outset.start.clone(), post_collect);
        run.rereading = rereading;
        run.is_one_off = true;
        // A version that cannot give another form is not asked to.
        run.forms = if job.step.verdict.has(Trait::Typed) { forms } else { Forms::Plain };
        Self::start(&job.step, caller.into(), reader, (run, events), outset)
    }

    /// Calls a step's guest with this reader, which need have no server behind it.
    pub(crate) fn start(
        step: &Step,
        caller: Arc<Caller>,
        reader: Reader,
        (run, events): (Run, Receiver<Event>),
        outset: Outset,
    ) -> Self {
        let forms = run.forms;
        let plugin = step.plugin.clone();
        let description = step.description.clone();
        let guest = tokio::spawn(budget::inherit(async move {
            plugin.guest.collect(&caller, &description, reader, run).await
        }));
        Self {
            events,
            forms,
            guest: Some(AbortOnDropHandle::new(guest)),
            outset,
            has_more: false,
            set_aside: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Batch>, Failed> {
        let forms = self.forms;
        let mut typed = None;
        let batch = |emitted: Emitted, typed, keys: &[u8]| {
            let keys = eclusa_guard::split(keys).map(|key| Ok(key?.as_bytes().to_vec()));
            let payloads = Payloads::new(emitted.check()?, typed, forms)?;
            Ok(Some(Batch { payloads, keys: keys.collect::<Result<_>>()? }))
        };
        while let Some(event) = self.events.recv().await {
            match event {
                Event::Emit(emitted) => return batch(emitted, typed, &[]).map_err(Failed::refused),
                Event::EmitKeyed(emitted, keys) => {
                    return batch(emitted, typed, &keys).map_err(Failed::refused);
                }
                Event::EmitTyped(emitted) => {
                    typed = Some(emitted.check().map_err(Failed::refused)?)
                }
                Event::Checkpoint { reply, .. } => drop(reply.send(self.outset.checkpoint.clone())),
                Event::State { query, reply } => {
                    drop(reply.send(self.outset.state.read(query).await?))
                }
                Event::SourceReplaced { reply } => drop(reply.send(None)),
                Event::SetAsideCount { reply } => drop(reply.send(0)),
                Event::Late(_) => {}
                Event::Commit { commit, done } => {
                    self.outset.checkpoint = commit.checkpoint.or(self.outset.checkpoint.take());
                    self.outset.state.pretend(commit.state);
                    done.send(()).ok();
                }
                Event::SetAside { key, problem, .. } => self.set_aside.push((key, problem)),
                Event::Recalled { reply } => drop(reply.send(Vec::new())),
                Event::Warn(warning) => self.warnings.push(warning),
                Event::More => self.has_more = true,
            }
        }
        match self.guest.take() {
            Some(guest) => guest.await.map_err(|panic| problem!("internal", cause = panic))?,
            None => Ok(()),
        }
        .map(|()| None)
    }

    /// As [`next`](Self::next), for a rereading.
    pub(crate) async fn next_keyed(&mut self) -> Result<Option<Batch>> {
        match self.next().await? {
            Some(batch) if batch.keys.len() != batch.payloads.lines.len() => {
                Err(problem!("plugin_denied-keys"))
            }
            batch => Ok(batch),
        }
    }
}
