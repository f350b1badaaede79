//! The webhook destination.

use std::time::Duration;

use async_trait::async_trait;
use eclusa_core::Problem;
use eclusa_store::Claim;
use eclusa_webhook::{Dispatched, Round, Webhook};

use super::{Attempt, Batching, Destination, LARGE_CLAIM, Reply};
use crate::deliver::Plan;

/// The fewest messages in a claim, since a refused message is judged by the messages after it.
const LOOK_AHEAD: usize = 4;

#[async_trait]
impl Destination for Webhook {
    fn batching(&self) -> Batching {
        Batching {
            concurrency: 1,
            plans_ahead: false,
            batches: if self.config.batch.is_some() { LARGE_CLAIM } else { 1 },
            min_messages: LOOK_AHEAD,
            meets_deadline: true,
            writes_time: false,
            // A late request has the same id as its retry, so the receiver drops it.
            max_delay: Duration::ZERO,
        }
    }

    async fn send(
        &self,
        plan: &Plan,
        Attempt { claim, in_doubt, deadline, .. }: Attempt<'_>,
    ) -> Reply {
        let Claim { attempts, follows_success, ref fence, .. } = *claim;
        let round = Round { attempts, follows_success, yield_at: deadline, fence };
        let Dispatched { effects, stall, resume_at, is_answered, has_suspect, replies } =
            self.dispatch(&plan.posts, round).await;
        let in_doubt = !is_answered && (in_doubt || stall.is_some());
        Reply { effects, rewinds: false, stall, resume_at, has_suspect, in_doubt, replies }
    }

    async fn probe(&self) -> Vec<Problem> {
        self.examine().await
    }
}
