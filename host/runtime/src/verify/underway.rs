//! Which documents have a message on its way to a destination.
//!
//! A change is first ahead of the collector's checkpoint, then in the outbox, then written. They are
//! looked at in that order, so one that moves on meanwhile is met in the next place.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::Verifier;
use super::destination::Destination;
use crate::collect::{self, Outset, Shadow};
use crate::database::SHARD_LAG;
use crate::deliver;
use crate::problem::{Result, problem};
use crate::sandbox::Trait;

/// How long it follows a collector that stays behind its source.
const PATIENCE: Duration = Duration::from_secs(600);

/// A plain query says nothing of what has changed, so its next run is awaited if it comes this soon.
const NEXT_RUN: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(200);

/// Where the message for a document is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passage {
    OnItsWay,
    /// It will not be written until somebody acts, and a repair cannot go past it. This entry says why.
    Held(&'static str),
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
        let is_served = store.is_served().await?;
        if self.repairs && !is_served && job.config.enabled {
            // A failure is recorded as the queue's stall.
            Box::pin(deliver::drain(&self.host, &job.config.name, |_, _| {})).await.ok();
        }
        let is_scheduled = is_served && self.is_scheduled().await?;
        // An insert that a repair made early would be a duplicate when its own message came.
        let could_repeat = self.repairs && job.step.has(Trait::Unordered);
        let mut uncollected = HashSet::new();
        match (self.collector.step.verdict.has(Trait::Stateless), is_scheduled) {
            (true, true) => self.await_next_run().await?,
            (false, _) if is_scheduled || could_repeat => {
                self.add_uncollected(destination, &mut uncollected).await?;
            }
            _ => {}
        }
        let queue = job.queue();
        let is_moving = job.config.enabled && !store.is_stalled(&queue).await?;
        let queued =
            if is_moving { Passage::OnItsWay } else { Passage::Held("verify_unmended-held") };
        let passage =
            if is_scheduled { queued } else { Passage::Held("verify_unmended-uncollected") };
        let mut targets = HashMap::from_iter(uncollected.into_iter().map(|hash| (hash, passage)));
        let Some((first, last)) = store.pending_range(&queue).await? else { return Ok(targets) };
        let mut next = first;
        while let Some((messages, sequence)) = store.first_pending(&queue, next..=last).await? {
            targets.extend(destination.targets(messages).await?.map(|hash| (hash, queued)));
            next = sequence + 1;
        }
        Ok(targets)
    }

    /// Whether a host that serves runs the collector, with these parameters, and it works.
    async fn is_scheduled(&self) -> Result<bool> {
        let job = &self.collector;
        let store = &self.host.store;
        let own = collect::slot(&self.host, job, &Default::default()).await;
        Ok(job.config.enabled
            && job.config.routing.timetable.is_some()
            && own.is_ok_and(|own| own.parameters == self.slot.parameters)
            && store.last_run(&self.slot.job).await?.is_none_or(|run| run.problem.is_none()))
    }

    async fn add_uncollected(
        &self,
        destination: &Destination,
        targets: &mut HashSet<u64>,
    ) -> Result<()> {
        let is_stream = self.collector.step.verdict.has(Trait::Continuous);
        if is_stream && self.collector.database.server().await?.merges_streams() {
            sleep(SHARD_LAG).await;
        }
        let mut outset = Outset::load(&self.host, &self.slot).await?;
        let until = Instant::now() + PATIENCE;
        while Instant::now() < until {
            let mut source = Shadow::run(&self.collector, &self.slot, outset, self.forms)?;
            while let Some(batch) = source.next().await? {
                targets.extend(destination.targets(destination.messages(&batch).clone()).await?);
            }
            if !source.has_more {
                return Ok(());
            }
            outset = source.outset;
        }
        Err(problem!("timeout-verify", job = self.slot.job))
    }

    async fn await_next_run(&self) -> Result<()> {
        let since = Timestamp::now();
        let store = &self.host.store;
        let timetable = self.collector.config.routing.timetable.as_ref();
        let is_soon = |due: Timestamp| due < since + NEXT_RUN;
        while is_soon(Timestamp::now())
            && let Some(run) = store.last_run(&self.slot.job).await?
            && run.started_at < since
            && timetable.and_then(|timetable| timetable.after(run.started_at)).is_some_and(is_soon)
        {
            sleep(POLL).await;
        }
        Ok(())
    }
}
