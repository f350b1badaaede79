//! What each message of a batch would write, even if some of them crash a plugin.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::ISOLATION;
use super::plan::{Plan, plan};
use crate::application::{Job, Sink};
use crate::database::Write;
use crate::message::Rejection;
use crate::problem::{Problem, Result};
use crate::store::Claim;
use crate::webhook::Post;

/// What a job makes of one message.
#[derive(Default)]
pub(crate) struct Intent {
    pub(crate) writes: Vec<Write>,
    /// For each of those, the index that its receipt gives.
    pub(crate) items: Vec<u32>,
    pub(crate) posts: Vec<Post>,
    pub(crate) rejected: Vec<Rejection>,
}

impl Intent {
    pub(crate) fn problem(&self) -> Option<&Problem> {
        self.rejected.first().map(|rejection| &rejection.problem)
    }
}

/// One for each message in the range. A part that fails is halved, until that has taken too long.
/// It fails only for a reason that is not the plugins'.
pub(crate) async fn survey(
    job: &Job<Sink>,
    batch: &Claim,
    range: Range<usize>,
) -> Result<Vec<Intent>> {
    let mut intents = Vec::new();
    let mut parts = vec![range];
    let mut wasted = Duration::ZERO;
    while let Some(part) = parts.pop() {
        if batch.answers.are_too_large(job.application.limits.memory) {
            batch.answers.clear();
        }
        let started = Instant::now();
        let first = intents.len();
        match plan(job, batch, part.clone()).await {
            Ok(Plan { writes, posts, provenances, receipts, .. }) => {
                let intent = |receipt: crate::Receipt| Intent {
                    rejected: receipt.rejected,
                    ..Intent::default()
                };
                intents.extend(receipts.into_iter().map(intent));
                for (write, provenance) in writes.into_iter().zip(&provenances) {
                    intents[first + provenance.message].writes.push(write);
                    intents[first + provenance.message].items.push(provenance.item);
                }
                for (post, provenance) in posts.into_iter().zip(&provenances) {
                    intents[first + provenance.message].posts.push(post);
                }
            }
            Err(failed) if !failed.is_guests() => return Err(failed.problem),
            Err(_) if part.len() > 1 && wasted < ISOLATION => {
                let middle = part.start + part.len() / 2;
                parts.extend([middle..part.end, part.start..middle]);
                wasted += started.elapsed();
            }
            Err(failed) => {
                let rejected = vec![Rejection { index: 0, problem: failed.problem }];
                intents.extend(
                    part.map(|_| Intent { rejected: rejected.clone(), ..Intent::default() }),
                );
                wasted += started.elapsed();
            }
        }
    }
    Ok(intents)
}
