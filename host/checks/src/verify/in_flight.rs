//! Finds the documents that have a message in flight to a destination.
//!
//! A change is first ahead of the collector's checkpoint, then in the outbox, then written. These
//! places are checked in that order, so a change that moves on meanwhile is found in the next.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use eclusa_core::{Result, problem};
use eclusa_engine::collect::{self, RunStart, Shadow};
use eclusa_engine::deliver;
use eclusa_mongo::SHARD_LAG;
use eclusa_sandbox::Capability;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::Comparison;
use super::destination::Destination;

const BACKLOG_TIMEOUT: Duration = Duration::from_secs(600);

/// A plain query does not show what has changed, so wait for its next run if that is this soon.
const NEXT_RUN: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    InFlight,
    /// Neither the message nor a repair is written until someone acts. The problem entry says why.
    Blocked(&'static str),
}

impl Comparison {
    /// Every change made before this call and not yet written, by the hash of its target. A change
    /// is left out if no scheduled run will collect it and a repair can write it.
    pub(super) async fn in_flight(
        &self,
        destination: &Destination,
    ) -> Result<HashMap<u64, Progress>> {
        let outbox = &self.host.store.outbox;
        let job = &destination.job;
        let is_served = self.host.store.leases.is_served().await?;
        if self.repairs && !is_served && job.config.enabled {
            // A failure is recorded as the queue's stall.
            Box::pin(deliver::drain(&self.host, &job.config.name, |_, _| {})).await.ok();
        }
        let is_scheduled = is_served && self.is_scheduled().await?;
        // If a repair inserted a document early, the collector's own message would be a duplicate.
        let could_repeat = self.repairs && job.step.has(Capability::Unordered);
        let is_stateless = self.collector.step.has(Capability::Stateless);
        let mut uncollected = HashSet::new();
        if is_stateless && is_scheduled {
            self.await_next_run().await?;
        } else if !is_stateless && (is_scheduled || could_repeat) {
            uncollected = self.uncollected(destination).await?;
        }
        let queue = job.queue();
        let is_moving = job.config.enabled && outbox.backlog(&queue).await?.problem.is_none();
        let queued =
            if is_moving { Progress::InFlight } else { Progress::Blocked("verify_unmended-held") };
        let state =
            if is_scheduled { queued } else { Progress::Blocked("verify_unmended-uncollected") };
        let mut targets = HashMap::from_iter(uncollected.into_iter().map(|hash| (hash, state)));
        let Some((mut next, last)) = outbox.pending_range(&queue).await? else {
            return Ok(targets);
        };
        while let Some((messages, sequence)) = outbox.first_pending(&queue, next..=last).await? {
            targets.extend(destination.targets(messages).await?.map(|hash| (hash, queued)));
            next = sequence + 1;
        }
        Ok(targets)
    }

    /// Whether a serving host runs the collector with these parameters, and its last run worked.
    async fn is_scheduled(&self) -> Result<bool> {
        let job = &self.collector;
        let status = &self.host.store.status;
        let default_id = collect::checkpoint_id(&self.host, job, &Default::default()).await;
        Ok(job.config.enabled
            && job.config.routing.schedule.is_some()
            && default_id.is_ok_and(|id| id.parameters == self.checkpoint_id.parameters)
            && status.last_run(&job.id).await?.is_none_or(|run| run.problem.is_none()))
    }

    async fn uncollected(&self, destination: &Destination) -> Result<HashSet<u64>> {
        let is_stream = self.collector.step.has(Capability::Continuous);
        if is_stream && self.collector.database.server().await?.merges_streams() {
            sleep(SHARD_LAG).await;
        }
        let mut run_start = RunStart::load(&self.host, &self.checkpoint_id).await?;
        let mut targets = HashSet::new();
        let until = Instant::now() + BACKLOG_TIMEOUT;
        while Instant::now() < until {
            let mut source =
                Shadow::run(&self.running, &self.checkpoint_id, run_start, self.forms)?;
            while let Some(batch) = source.next().await? {
                targets.extend(destination.targets(destination.messages(&batch).clone()).await?);
            }
            if !source.has_more {
                return Ok(targets);
            }
            run_start = source.run_start;
        }
        Err(problem!("timeout-verify", job = self.collector.config.name))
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
