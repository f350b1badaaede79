//! Which documents have a message on its way to a destination.
//!
//! A change is first ahead of the collector's checkpoint, then in the outbox, then written. They are
//! looked at in that order, so one that moves on meanwhile is met in the next place.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use eclusa_core::{Result, problem};
use eclusa_engine::collect::{self, RunStart, Shadow};
use eclusa_engine::deliver;
use eclusa_mongo::SHARD_LAG;
use eclusa_sandbox::Capability;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::Verifier;
use super::destination::Destination;

/// How long it follows a collector that stays behind its source.
const PATIENCE: Duration = Duration::from_secs(600);

/// A plain query says nothing of what has changed, so its next run is awaited if it comes this soon.
const NEXT_RUN: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(200);

/// Where the message for a document is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passage {
    InFlight,
    /// It will not be written until somebody acts, and a repair cannot go past it. This entry says why.
    Blocked(&'static str),
}

impl Verifier {
    /// By the hashes of their targets. It has every change made before this call that is not yet
    /// written, unless nothing will collect it by itself and a repair can write it.
    pub(super) async fn under_way(
        &self,
        destination: &Destination,
    ) -> Result<HashMap<u64, Passage>> {
        let store = &self.host.store;
        let job = &destination.job;
        let is_served = store.leases.is_served().await?;
        if self.repairs && !is_served && job.config.enabled {
            // A failure is recorded as the queue's stall.
            Box::pin(deliver::drain(&self.host, &job.config.name, |_, _| {})).await.ok();
        }
        let is_scheduled = is_served && self.is_scheduled().await?;
        // An insert that a repair made early would be a duplicate when its own message came.
        let could_repeat = self.repairs && job.step.has(Capability::Unordered);
        let mut uncollected = HashSet::new();
        match (self.collector.step.validation.has(Capability::Stateless), is_scheduled) {
            (true, true) => self.await_next_run().await?,
            (false, _) if is_scheduled || could_repeat => {
                self.add_uncollected(destination, &mut uncollected).await?;
            }
            _ => {}
        }
        let queue = job.queue();
        let is_moving = job.config.enabled && !store.outbox.is_stalled(&queue).await?;
        let queued =
            if is_moving { Passage::InFlight } else { Passage::Blocked("verify_unmended-held") };
        let passage =
            if is_scheduled { queued } else { Passage::Blocked("verify_unmended-uncollected") };
        let mut targets = HashMap::from_iter(uncollected.into_iter().map(|hash| (hash, passage)));
        let Some((first, last)) = store.outbox.pending_range(&queue).await? else {
            return Ok(targets);
        };
        let mut next = first;
        while let Some((messages, sequence)) =
            store.outbox.first_pending(&queue, next..=last).await?
        {
            targets.extend(destination.targets(messages).await?.map(|hash| (hash, queued)));
            next = sequence + 1;
        }
        Ok(targets)
    }

    /// Whether a host that serves runs the collector, with these parameters, and it works.
    async fn is_scheduled(&self) -> Result<bool> {
        let job = &self.collector;
        let store = &self.host.store;
        let own = collect::checkpoint_id(&self.host, job, &Default::default()).await;
        Ok(job.config.enabled
            && job.config.routing.schedule.is_some()
            && own.is_ok_and(|own| own.parameters == self.checkpoint_id.parameters)
            && store
                .status
                .last_run(&self.checkpoint_id.job)
                .await?
                .is_none_or(|run| run.problem.is_none()))
    }

    async fn add_uncollected(
        &self,
        destination: &Destination,
        targets: &mut HashSet<u64>,
    ) -> Result<()> {
        let is_stream = self.collector.step.validation.has(Capability::Continuous);
        if is_stream && self.collector.database.server().await?.merges_streams() {
            sleep(SHARD_LAG).await;
        }
        let mut run_start = RunStart::load(&self.host, &self.checkpoint_id).await?;
        let until = Instant::now() + PATIENCE;
        while Instant::now() < until {
            let mut source =
                Shadow::run(&self.collector, &self.checkpoint_id, run_start, self.forms)?;
            while let Some(batch) = source.next().await? {
                targets.extend(destination.targets(destination.messages(&batch).clone()).await?);
            }
            if !source.has_more {
                return Ok(());
            }
            run_start = source.run_start;
        }
        Err(problem!("timeout-verify", job = self.checkpoint_id.job))
    }

    async fn await_next_run(&self) -> Result<()> {
        let since = Timestamp::now();
        let store = &self.host.store;
        let schedule = self.collector.config.routing.schedule.as_ref();
        let is_soon = |due: Timestamp| due < since + NEXT_RUN;
        while is_soon(Timestamp::now())
            && let Some(run) = store.status.last_run(&self.checkpoint_id.job).await?
            && run.started_at < since
            && schedule.and_then(|schedule| schedule.after(run.started_at)).is_some_and(is_soon)
        {
            sleep(POLL).await;
        }
        Ok(())
    }
}
