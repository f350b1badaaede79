//! A MongoDB collection, with the plugin that says what to write there.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use eclusa_mongo::{Database, Disposition, Target, Written};
use eclusa_sandbox::Capability;

use super::{Attempt, Batching, Destination, LARGE_CLAIM, Reply};
use crate::application::Step;
use crate::deliver::Plan;

/// The batches that are written at once where their order does not matter.
const UNORDERED_CONCURRENCY: usize = 4;

pub(super) struct Collection {
    pub(super) database: Arc<Database>,
    pub(super) name: String,
    pub(super) step: Step,
}

#[async_trait]
impl Destination for Collection {
    fn plugin(&self) -> Option<&Step> {
        Some(&self.step)
    }

    fn plugin_mut(&mut self) -> Option<&mut Step> {
        Some(&mut self.step)
    }

    fn batching(&self) -> Batching {
        let has = |capability| self.step.has(capability);
        let is_ordered = !has(Capability::Unordered);
        // Large claims help if writes are coalesced by key, or for the backlog of a mirror's first
        // copy. They are safe if the newest wins, since a repeat is harmless.
        let takes_many =
            has(Capability::Coalesces) || has(Capability::Mirror) || has(Capability::NewestWins);
        Batching {
            concurrency: if is_ordered { 1 } else { UNORDERED_CONCURRENCY },
            plans_ahead: is_ordered && has(Capability::Mirror),
            batches: if takes_many { LARGE_CLAIM } else { 1 },
            min_messages: 1,
            meets_deadline: false,
            writes_time: true,
            max_delay: if is_ordered { self.database.connection.timeout } else { Duration::ZERO },
        }
    }

    async fn send(&self, plan: &Plan, attempt: Attempt<'_>) -> Reply {
        let Attempt { claim, in_doubt, source, .. } = attempt;
        let coalesces = self.step.has(Capability::Coalesces);
        let target = Target {
            coalesces,
            keeps_order: true,
            source: Some(source),
            ..Target::new(&self.name)
        };
        self.database.write(&target, &plan.writes, in_doubt, &claim.fence).await.into()
    }
}

impl From<Written> for Reply {
    fn from(Written { effects, stall, in_doubt }: Written) -> Self {
        let has_suspect =
            stall.as_ref().is_some_and(|it| it.disposition == Disposition::Unexplained);
        Self {
            effects,
            rewinds: true,
            has_suspect,
            stall: stall.map(Into::into),
            in_doubt,
            ..Self::default()
        }
    }
}
