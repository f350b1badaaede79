//! Answers a running guest: its checkpoint, its messages and its commits.

use std::sync::Arc;

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tokio_util::task::AbortOnDropHandle;

use super::outlet::Outlet;
use super::set_aside::SetAsides;
use super::{Options, Run, expect_readable, keeps_state, lease_name, marks, meaning};
use crate::application::{Host, Job};
use crate::budget;
use crate::database::Reading;
use crate::problem::{Problem, Result, problem};
use crate::sandbox::{self, Checkpoint, Event, Failed, Marking, Reader, Source, Sources, Trait};
use crate::store::{CheckpointState, Commit, Fence, Request, SetAsideRow, Slot};

pub(super) struct Runner<'a, 'p> {
    pub(super) host: &'a Host,
    pub(super) job: &'a Arc<Job>,
    pub(super) reading: Arc<Reading>,
    pub(super) slot: Slot,
    pub(super) options: Options<'p>,
    pub(super) request: Option<Request>,
    pub(super) fence: Fence,
    pub(super) started_at: Timestamp,
    pub(super) stored: CheckpointState,
    /// What the guest said that its checkpoint follows.
    pub(super) scope: String,
    pub(super) set_aside: SetAsides,
    pub(super) run: Run,
}

impl Runner<'_, '_> {
    pub(super) async fn drive(&mut self, outlet: &mut Outlet<'_, '_>) -> Result<(), Failed> {
        let host = self.host;
        let job = self.job.clone();
        if keeps_state(&job) {
            self.stored = host.store.checkpoint(&self.slot).await?;
        }
        if !self.options.dry_run {
            self.settle_marks().await?;
            outlet.open(keeps_state(&job).then(|| lease_name(&job, &self.slot))).await?;
        }
        let reader = self.reader().await?;
        let parameters = self.slot.parameters.clone();
        let start = self.stored.start.clone();
        let (run, mut events) =
            sandbox::Run::new(parameters, start, job.config.routing.post_collect.clone());
        // A task of its own, so that the guest converts while its last piece is written.
        let guest = AbortOnDropHandle::new(tokio::spawn(budget::inherit(async move {
            job.step
                .plugin
                .guest
                .collect(&job.step.caller, &job.step.description, reader, run)
                .await
        })));
        while let Some(event) = events.recv().await {
            self.handle(event, outlet).await?;
            if outlet.has_enough() {
                return Ok(());
            }
        }
        let ended = guest.await.map_err(|panic| problem!("internal", cause = panic))?;
        ended.map_err(|failed| Failed { problem: self.locate(failed.problem), ..failed })?;
        Ok(self.reading.stall().map_or(Ok(()), Err)?)
    }

    async fn reader(&mut self) -> Result<Reader> {
        let host = self.host;
        let job = self.job;
        let (set_aside, mut excluded) = SetAsides::open(host, job, &self.slot).await?;
        self.set_aside = set_aside;
        let mut marking = None;
        if job.config.routing.post_collect.is_some() {
            excluded.extend(marks::outstanding(host, job).await?);
            marking = Some(Marking::new(&job.config, excluded));
        }
        Ok(Reader {
            source: Source::Database {
                reading: self.reading.clone(),
                listens: self.run.is_continuous,
            },
            queries: self.options.queries.take(),
            grants: job.application.grants(),
            marking,
        })
    }

    async fn handle(&mut self, event: Event, outlet: &mut Outlet<'_, '_>) -> Result<(), Failed> {
        match event {
            Event::Checkpoint { scope, reply } => drop(reply.send(self.checkpoint(scope).await?)),
            Event::Emit(emitted) | Event::EmitKeyed(emitted, _) => {
                let lines = emitted.check().map_err(Failed::refused)?;
                if let Some(progress) = &mut self.options.progress {
                    progress(lines.len() as u64);
                }
                outlet.emit(lines).await?;
            }
            Event::Commit { checkpoint, sources, done } => {
                if let Some(checkpoint) = &checkpoint {
                    self.expect_declared(checkpoint.format).map_err(Failed::refused)?;
                }
                self.commit(checkpoint, sources, outlet).await?;
                done.send(()).ok();
            }
            Event::SetAside { key, note, problem } => {
                let collection = &self.job.config.collection;
                let problem = self.locate(problem);
                let row = SetAsideRow::new(&self.slot, collection, key, note, problem);
                self.set_aside.add(&self.slot, row)?;
            }
            Event::Recalled { reply } => {
                let (recalled, has_more) =
                    self.set_aside.recall(self.host, self.job, &self.slot).await?;
                self.run.more |= has_more;
                reply.send(recalled).ok();
            }
            Event::Warn(warning) => self.warn(warning),
            Event::More => self.run.more = true,
        }
        Ok(())
    }

    async fn checkpoint(&mut self, scope: String) -> Result<Option<Checkpoint>> {
        self.scope.clone_from(&scope);
        let Some((format, state)) = self.stored.checkpoint.clone() else { return Ok(None) };
        let meaning = meaning::of(self.job, scope);
        match &self.stored.meaning {
            Some(stored) => match meaning::expect_same(&self.slot.job, stored, &meaning) {
                Err(mismatch) if self.options.ignores_mismatch => {
                    let job = vec![("job", self.slot.job.to_string())];
                    self.warn(mismatch.within("checkpoint_mismatch-foreseen", job));
                    return Ok(None);
                }
                outcome => outcome?,
            },
            None if self.options.dry_run => {}
            None => {
                self.stored.meaning = Some(meaning.clone());
                self.host.store.set_meaning(self.slot.clone(), meaning).await?;
            }
        }
        expect_readable(self.job, format)?;
        Ok(Some(Checkpoint { format, state }))
    }

    async fn commit(
        &mut self,
        checkpoint: Option<Checkpoint>,
        sources: Option<Sources>,
        outlet: &mut Outlet<'_, '_>,
    ) -> Result<()> {
        // State moves only after the messages are safe with whoever takes them.
        let handover = outlet.flush().await?;
        let set_aside = self.set_aside.take();
        let newly_set_aside = set_aside.added.len() as u64;
        let moves_state = checkpoint.is_some() || sources.is_some();
        let has_messages = handover.spool.count > 0 || !handover.entries.is_empty();
        let is_stored =
            !self.options.dry_run && (moves_state || has_messages || !set_aside.is_empty());
        if is_stored {
            if checkpoint.is_none() && self.job.config.routing.post_collect.is_some() {
                self.run.taken = Some(digest(sources.as_ref(), &set_aside.added));
            }
            let (marks, waiting) = match &sources {
                Some(sources) if outlet.is_awaited() => {
                    let batches = outlet.uncommitted_batches();
                    (Vec::new(), marks::waiting(self.job, sources, &set_aside.added, &batches)?)
                }
                Some(sources) => (marks::of(self.job, sources, &set_aside.added)?, Vec::new()),
                None => Default::default(),
            };
            let meaning = meaning::of(self.job, self.scope.clone());
            let counts_on_tick = self.options.timetable.is_some() && !keeps_state(self.job);
            let plugin = &self.job.step.name;
            let commit = Commit {
                slot: self.slot.clone(),
                revision: moves_state.then_some(self.stored.revision),
                checkpoint: checkpoint.map(|Checkpoint { format, state }| (meaning, format, state)),
                author: (plugin.clone(), self.job.pins[plugin].version.clone()),
                marks,
                waiting,
                queues: if has_messages { outlet.queues().to_vec() } else { Vec::new() },
                quota: self.host.outbox.quota,
                set_aside,
                spool: handover.spool,
                entries: handover.entries,
                request: self.request.clone().map(|request| (request, outlet.first_spans())),
                tick: counts_on_tick
                    .then_some((self.started_at, self.run.count + handover.messages)),
            };
            self.host.store.commit(commit).await?;
            self.stored.revision += i64::from(moves_state);
            self.run.has_moved = true;
        }
        self.set_aside.committed += newly_set_aside;
        outlet.committed(&mut self.run);
        if let Some(sources) = sources.filter(|_| is_stored) {
            self.settle_marks().await?;
            let doubts = marks::doubts(self.job, &self.reading, &sources).await?;
            doubts.into_iter().for_each(|doubt| self.warn(doubt));
        }
        Ok(())
    }

    fn expect_declared(&self, format: u32) -> Result<()> {
        let step = &self.job.step;
        if step.verdict.has(Trait::Stateless)
            || !step.plugin.manifest.checkpoint_formats.contains(&format)
        {
            return Err(problem!("plugin_denied-checkpoint", format = format));
        }
        Ok(())
    }

    async fn settle_marks(&mut self) -> Result<()> {
        let parked = marks::settle(self.host, self.job, &self.reading, &self.fence).await?;
        self.run.warnings.extend(parked);
        Ok(())
    }

    fn warn(&mut self, warning: Problem) {
        let warning = self.locate(warning);
        if !self.run.warnings.contains(&warning) {
            self.run.warnings.push(warning);
        }
    }

    /// Gives the full path of the setting that a problem names.
    fn locate(&self, problem: Problem) -> Problem {
        if problem.field().is_some() { problem.under(&self.job.config.field()) } else { problem }
    }
}

fn digest(sources: Option<&Sources>, set_aside: &[SetAsideRow]) -> [u8; 32] {
    let keys = sources
        .map(|sources| &sources.keys)
        .into_iter()
        .chain(set_aside.iter().map(|row| &row.key));
    keys.fold(Sha256::new(), Sha256::chain_update).finalize().into()
}
