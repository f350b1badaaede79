//! What each message of a batch would write, even if some of them crash a plugin.

use std::ops::Range;
use std::time::{Duration, Instant};

use eclusa_core::isolation::Isolation;
use eclusa_core::keyed_state::StepChanges;
use eclusa_core::message::{Receipt, Rejection};
use eclusa_core::{Problem, Result};
use eclusa_mongo::Write;
use eclusa_store::Claim;
use eclusa_webhook::Post;

use super::ISOLATION_TIMEOUT;
use super::plan::{Plan, Progress, plan_next};
use crate::application::Job;
use crate::destination::Sink;

#[derive(Default)]
pub struct MessagePlan {
    pub writes: Vec<Write>,
    /// For each write, its item index in the receipt.
    pub(crate) items: Vec<u32>,
    pub posts: Vec<Post>,
    pub rejected: Vec<Rejection>,
}

impl MessagePlan {
    fn new(receipt: Receipt) -> Self {
        Self { rejected: receipt.rejected, ..Self::default() }
    }

    pub(crate) fn problem(&self) -> Option<&Problem> {
        self.rejected.first().map(|rejection| &rejection.problem)
    }
}

/// Plans each message in the range. A part that fails is split, until splitting has taken too long.
/// Returns an error only for a failure that is not a plugin's fault.
pub async fn plan_each(
    job: &Job<Sink>,
    batch: &Claim,
    range: Range<usize>,
) -> Result<Vec<MessagePlan>> {
    let mut plans = Vec::new();
    let mut isolation = Isolation::new(range);
    let mut wasted = Duration::ZERO;
    let mut unsaved = StepChanges::default();
    while let Some(part) = isolation.next_part(usize::MAX) {
        if batch.answers.are_too_large(job.application.limits.memory) {
            batch.answers.clear();
        }
        let started = Instant::now();
        let first = plans.len();
        match plan_next(job, batch, part.clone(), Progress { unsaved: &unsaved, traces: false })
            .await
        {
            Ok(Plan { writes, posts, provenances, receipts, steps, .. }) => {
                unsaved.extend(steps.changes);
                plans.extend(receipts.into_iter().map(MessagePlan::new));
                for (write, provenance) in writes.into_iter().zip(&provenances) {
                    plans[first + provenance.message].writes.push(write);
                    plans[first + provenance.message].items.push(provenance.item);
                }
                for (post, provenance) in posts.into_iter().zip(&provenances) {
                    plans[first + provenance.message].posts.push(post);
                }
                isolation.succeeded(part.len());
            }
            Err(failed) if !failed.is_guest_fault() => return Err(failed.problem),
            Err(failed) => {
                let is_final = part.len() == 1 || wasted >= ISOLATION_TIMEOUT;
                let count = if is_final { part.len() } else { 0 };
                let receipts = std::iter::repeat_n(Receipt::failed(failed.problem), count);
                plans.extend(receipts.map(MessagePlan::new));
                isolation.failed(count);
                wasted += started.elapsed();
            }
        }
    }
    Ok(plans)
}
