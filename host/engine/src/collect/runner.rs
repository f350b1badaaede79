//! Drives a running guest: gives it its checkpoint, and handles its messages and commits.

use std::sync::Arc;

use eclusa_bson::overlaps;
use eclusa_config::Mark;
use eclusa_core::fingerprint::Fingerprint;
use eclusa_core::lineage::Lineage;
use eclusa_core::{Problem, Result, problem};
use eclusa_mongo::ReadSession;
use eclusa_sandbox as sandbox;
use eclusa_sandbox::{CallError, Capability, Checkpoint, Event, Marking, Reader, Source, Sources};
use eclusa_store::{CheckpointId, CheckpointState, Commit, Request, SetAsideRow};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::call::{Batch, Call, Output};
use super::deferral::Deferral;
use super::emitter::Emitter;
use super::marks::{self, Marker};
use super::set_aside::{SetAsides, recollect_note};
use super::shaper::{NO_COLLECTION, Refused, Shaper};
use super::state::KeyedState;
use super::{
    Options, Run, binding, expect_readable, keeps_state, lease_name, mirrors, routes, source,
};
use crate::application::{Host, Job};

pub(super) struct Runner<'a, 'p> {
    pub(super) host: &'a Host,
    pub(super) job: &'a Job,
    pub(super) reading: &'a Arc<ReadSession>,
    pub(super) checkpoint_id: CheckpointId,
    pub(super) options: Options<'p>,
    pub(super) request: Option<Request>,
    pub(super) marker: Marker<'a>,
    pub(super) started_at: Timestamp,
    pub(super) is_one_off: bool,
    pub(super) mirrors: Vec<String>,
    pub(super) stored: CheckpointState,
    pub(super) state: KeyedState,
    pub(super) shaper: Shaper,
    /// What the transformers have refused, until it is set aside.
    pub(super) refused: Vec<Refused>,
    pub(super) source: source::Source,
    pub(super) deferral: Deferral,
    /// What the guest said that its checkpoint follows.
    pub(super) scope: String,
    pub(super) set_aside: SetAsides,
    pub(super) run: Run,
}

impl Runner<'_, '_> {
    pub(super) async fn drive(&mut self, emitter: &mut Emitter<'_, '_>) -> Result<(), CallError> {
        let Self { host, job, .. } = *self;
        if keeps_state(job) {
            self.stored = host.store.checkpoints.get(&self.checkpoint_id).await?;
            if self.options.schedule.is_some() {
                job.unsaved.overlay(&mut self.stored);
            }
        }
        if !self.options.dry_run {
            self.settle_marks().await?;
            self.marker.supersede().await?;
            routes::forward_to(host, job, &emitter.queues, &self.marker.fence).await?;
            emitter.open(keeps_state(job).then(|| lease_name(job, &self.checkpoint_id))).await?;
        }
        let reader = self.reader().await?;
        if job.config.has_transformer() && !self.options.dry_run {
            Box::pin(self.retry_messages(emitter)).await?;
        }
        let parameters = self.checkpoint_id.parameters.clone();
        let start = self.stored.start.clone();
        let (mut run, events) =
            sandbox::Run::new(parameters, start, job.config.routing.post_collect.clone());
        run.is_one_off = self.is_one_off;
        run.mirrors = std::mem::take(&mut self.mirrors);
        run.destination = Box::pin(mirrors::copy_of_database(host, job)).await?;
        run.forms = emitter.forms();
        let mut call = Call::start(&job.step, job.step.caller.clone(), reader, (run, events));
        while let Some(output) = call.next().await? {
            self.marker.fence.check_may_send()?;
            match output {
                Output::Messages(batch) => {
                    let (Batch { payloads, .. }, refused) = self.shaper.shape(job, batch).await?;
                    self.refused.extend(refused);
                    if job.config.host.mark != Mark::Delivered {
                        self.set_aside_refused(None).await?;
                    }
                    if let Some(progress) = &mut self.options.progress {
                        progress(payloads.primary.len() as u64);
                    }
                    emitter.emit(payloads).await?;
                }
                Output::Request(event) => self.handle(event, emitter).await?,
            }
            if emitter.has_enough() {
                return Ok(());
            }
        }
        let ended = call.finish().await;
        ended.map_err(|failed| CallError { problem: self.locate(failed.problem), ..failed })?;
        if !self.options.dry_run {
            self.deferral.end(host, job, &mut self.run).await?;
        }
        Ok(self.reading.stall().map_or(Ok(()), Err)?)
    }

    /// Hands over what the transformers now make of the messages that the operator wants again.
    async fn retry_messages(&mut self, emitter: &mut Emitter<'_, '_>) -> Result<(), CallError> {
        let rows = self.set_aside.recall_messages(self.host, &self.checkpoint_id).await?;
        if rows.is_empty() {
            return Ok(());
        }
        emitter.set_late(true)?;
        for row in &rows {
            let (payloads, refused) = self.shaper.shape_again(self.job, row).await?;
            self.refused.extend(refused);
            emitter.emit(payloads).await?;
        }
        emitter.set_late(false)?;
        let commit = sandbox::Commit { checkpoint: None, state: Default::default(), sources: None };
        Ok(self.commit(commit, emitter).await?)
    }

    /// Sets aside each refused message or, if there is a source for each message, its document.
    async fn set_aside_refused(&mut self, sources: Option<&Sources>) -> Result<()> {
        let mut documents = Vec::new();
        if let Some(sources) = sources.filter(|_| !self.refused.is_empty()) {
            let template = self.marker.template(&self.checkpoint_id, sources).await?;
            documents.extend(marks::keys(sources).map(|key| template.identity(key)));
        }
        for Refused { position, key, note, problem } in std::mem::take(&mut self.refused) {
            let (collection, key, note) = match documents.get(position) {
                Some(key) => (&*self.job.config.collection, key.clone(), recollect_note()),
                None => (NO_COLLECTION, key, note),
            };
            let row = SetAsideRow::new(&self.checkpoint_id, collection, key, note, problem);
            self.set_aside.add(&self.job.config.name, row)?;
        }
        Ok(())
    }

    async fn reader(&mut self) -> Result<Reader> {
        let Self { host, job, .. } = *self;
        let (set_aside, mut excluded) = SetAsides::open(host, job, &self.checkpoint_id).await?;
        self.set_aside = set_aside;
        let sees_updates = job.has_post_collect() || job.step.has(Capability::Events);
        let reply_paths =
            if sees_updates { Box::pin(host.reply_paths(job)).await? } else { Vec::new() };
        let mut marking = None;
        if job.has_post_collect() {
            excluded.extend(self.marker.outstanding().await?);
            excluded.extend(self.deferral.begin(host, job).await?);
            let own = Marking::new(&job.config);
            let mut other_paths = host.marked_paths.of_others(&host.store, job).await?;
            // The mark must not overwrite what a reply has put in one of the mark's own fields.
            let is_apart =
                |path: &&String| own.updated_paths.iter().all(|own| !overlaps(own, path));
            other_paths.extend(reply_paths.iter().filter(is_apart).cloned());
            marking = Some(Marking { excluded, other_paths, ..own }.into());
        }
        let source =
            Source::Database { reading: self.reading.clone(), listens: self.run.is_continuous };
        let queries = self.options.queries.take();
        Ok(Reader { source, queries, grants: job.application.grants(), marking, reply_paths })
    }

    async fn handle(
        &mut self,
        event: Event,
        emitter: &mut Emitter<'_, '_>,
    ) -> Result<(), CallError> {
        match event {
            Event::Checkpoint { scope, reply } => {
                let checkpoint = self.checkpoint(scope).await?;
                let former =
                    if checkpoint.is_some() { &self.stored.lineage } else { &Lineage::default() };
                self.source = source::Source::check(self.job, self.reading, former).await?;
                reply.send(checkpoint).ok();
            }
            Event::Emit(_) | Event::EmitKeyed(..) | Event::EmitTyped(_) | Event::EmitBson(_) => {}
            Event::Late(is_late) => {
                // Check now: a stream would receive the messages before their commit could fail.
                if is_late {
                    self.source.expect_same(self.job, self.reading).await?;
                }
                emitter.set_late(is_late)?;
            }
            Event::Commit { commit, done } => {
                self.expect_declared(&commit).map_err(CallError::refused)?;
                self.commit(commit, emitter).await?;
                done.send(()).ok();
            }
            Event::State { query, reply } => drop(reply.send(self.state.read(query).await?)),
            Event::SourceReplaced { reply } => drop(reply.send(self.source.replaced.clone())),
            Event::SetAsideCount { reply } => {
                let job = &self.checkpoint_id.job;
                reply.send(self.host.store.checkpoints.set_aside(job, 0).await?.0).ok();
            }
            Event::SetAside { key, note, problem } => {
                let collection = &self.job.config.collection;
                let problem = self.locate(problem);
                let row = SetAsideRow::new(&self.checkpoint_id, collection, key, note, problem);
                self.set_aside.add(&self.job.config.name, row)?;
            }
            Event::Recalled { reply } => {
                let (recalled, has_more) =
                    self.set_aside.recall(self.host, self.job, &self.checkpoint_id).await?;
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
        let binding = binding::of(self.job, scope);
        match &self.stored.binding {
            Some(stored) => match binding::expect_same(&self.job.config.name, stored, &binding) {
                Err(mismatch) if self.options.ignores_mismatch => {
                    let job = vec![("job", self.job.config.name.to_string())];
                    self.warn(mismatch.within("checkpoint_mismatch-foreseen", job));
                    return Ok(None);
                }
                outcome => outcome?,
            },
            None if self.options.dry_run => {}
            None => {
                self.stored.binding = Some(binding.clone());
                let checkpoints = &self.host.store.checkpoints;
                checkpoints.set_binding(self.checkpoint_id.clone(), binding).await?;
            }
        }
        expect_readable(self.job, format)?;
        Ok(Some(Checkpoint { format, state }))
    }

    async fn commit(
        &mut self,
        sandbox::Commit { checkpoint, state, sources }: sandbox::Commit,
        emitter: &mut Emitter<'_, '_>,
    ) -> Result<()> {
        // The state advances only after the messages have been flushed to their consumer.
        let pending = emitter.flush().await?;
        let counts = std::mem::take(&mut self.shaper.counts);
        let paired = sources.as_ref().filter(|sources| {
            self.job.step.has(Capability::Paired) && marks::keys(sources).count() == counts.len()
        });
        self.set_aside_refused(paired).await?;
        let counts = paired.map(|_| counts);
        let (set_aside, recollected) = self.set_aside.take();
        if pending.messages > 0 || !set_aside.added.is_empty() {
            self.source.expect_same(self.job, self.reading).await?;
        }
        let newly_set_aside = set_aside.added.len() as u64;
        let moves_state = checkpoint.is_some()
            || sources.is_some()
            || !state.is_empty()
            || !recollected.is_empty()
            || !self.shaper.unsaved.is_empty();
        let has_messages = pending.spool.count > 0 || !pending.entries.is_empty();
        let is_stored =
            !self.options.dry_run && (moves_state || has_messages || !set_aside.is_empty());
        if is_stored {
            if checkpoint.is_none() && self.job.has_post_collect() {
                self.run.taken = Some(digest(sources.as_ref(), &set_aside.added));
            }
            let mut marks = Vec::new();
            let mut waiting = Vec::new();
            if let Some(sources) = &sources {
                let template = self.marker.template(&self.checkpoint_id, sources).await?;
                let added = &set_aside.added;
                if emitter.is_awaited() {
                    let batches = emitter.uncommitted_batches();
                    (marks, waiting) = marks::waiting(&template, sources, added, &batches, counts);
                } else {
                    marks = marks::owed(&template, sources, added);
                }
            }
            let last_event = self.reading.last_event().or(self.source.lineage.last_event);
            let binding = binding::of(self.job, self.scope.clone());
            let counts_on_tick = self.options.schedule.is_some() && !keeps_state(self.job);
            let plugin = &self.job.step.name;
            let mut commit = Commit {
                job: self.job.revision(),
                checkpoint_id: self.checkpoint_id.clone(),
                revision: moves_state.then_some(self.stored.revision),
                checkpoint: checkpoint.map(|Checkpoint { format, state }| (binding, format, state)),
                lineage: Lineage { last_event, ..self.source.lineage.clone() },
                state,
                step_changes: std::mem::take(&mut self.shaper.unsaved),
                recollected,
                author: (plugin.clone(), self.job.pins[plugin].version.clone()),
                marks,
                waiting,
                queues: if has_messages { emitter.queues.clone() } else { Vec::new() },
                quota: self.host.outbox.quota,
                set_aside,
                spool: pending.spool,
                entries: pending.entries,
                request: self.request.clone().map(|request| (request, emitter.first_spans())),
                tick: counts_on_tick
                    .then_some((self.started_at, self.run.count + pending.messages)),
            };
            let is_scheduled = self.options.schedule.is_some();
            if !(is_scheduled && self.job.unsaved.keep(self.job, &self.stored, &mut commit)) {
                let moves_state = commit.revision.is_some();
                self.host.store.checkpoints.commit(commit).await?;
                self.host.metrics.collected_late(&self.job.config.name, pending.late);
                self.stored.revision += i64::from(moves_state);
            }
            self.run.has_moved = true;
        } else {
            self.state.apply_in_memory(state);
        }
        if !self.options.dry_run {
            let held_back = std::mem::take(&mut self.shaper.held_back);
            self.host.metrics.held_back(&self.job.config.name, held_back);
        }
        self.set_aside.committed += newly_set_aside;
        emitter.committed(&mut self.run);
        if let Some(sources) = sources.filter(|_| is_stored) {
            self.settle_marks().await?;
            let warnings = self.marker.warnings(&sources).await?;
            warnings.into_iter().for_each(|warning| self.warn(warning));
        }
        Ok(())
    }

    fn expect_declared(&self, commit: &sandbox::Commit) -> Result<()> {
        let step = &self.job.step;
        let is_stateless = step.has(Capability::Stateless);
        let formats = &step.plugin.manifest.checkpoint_formats;
        match commit.checkpoint.as_ref().map(|checkpoint| checkpoint.format) {
            Some(format) if is_stateless || !formats.contains(&format) => {
                Err(problem!("plugin_denied-checkpoint", format = format))
            }
            _ if is_stateless && !commit.state.is_empty() => Err(problem!("plugin_denied-state")),
            _ => Ok(()),
        }
    }

    async fn settle_marks(&mut self) -> Result<()> {
        let settled = self.marker.settle().await?;
        self.run.warnings.extend(settled.parked);
        self.deferral.edited.extend(settled.edited);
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
    let keys = sources.into_iter().flat_map(|sources| eclusa_guard::split(&sources.keys).flatten());
    let keys = keys.map(|key| Fingerprint::strip(key.as_bytes()));
    let keys = keys.chain(set_aside.iter().map(|row| row.key[..].into()));
    keys.fold(Sha256::new(), Sha256::chain_update).finalize().into()
}
