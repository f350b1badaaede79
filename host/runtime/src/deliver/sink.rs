//! The one place where a batch is written, and where a collection and a webhook differ.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Plan;
use crate::application::{Job, Sink};
use crate::database::{Fate, Target};
use crate::message::Effect;
use crate::problem::Problem;
use crate::sandbox::Trait;
use crate::store::Claim;
use crate::webhook::{Dispatched, Round};

/// Batches written at once where their order does not matter.
const STREAMS: usize = 4;

/// Batches that are taken as one where each costs little: where writes are merged, since a key then
/// takes one for them all; where a request holds many, since a claim would outweigh a few; for a
/// mirror, whose first copy is one long backlog; and where the newest wins, so that a repeat is harmless.
const BROAD: usize = 8;

/// However large they are, a webhook gets this many messages together, since it judges a refused one
/// by those after it.
const LOOK_AHEAD: usize = 4;

/// What came of writing a plan.
pub(super) struct Written {
    /// One for each of its provenances; `None` for what is undone or unknown.
    pub(super) effects: Vec<Option<Effect>>,
    /// Whether all that follows such a one must go again, so that it stays the later.
    pub(super) rewinds: bool,
    pub(super) stall: Option<Problem>,
    /// What the destination has asked to be left alone until.
    pub(super) resume_at: Option<Timestamp>,
    /// Whether the first message without a receipt may be what caused the stall.
    pub(super) has_suspect: bool,
    /// Whether such messages may have had an effect all the same, now or earlier.
    pub(super) in_doubt: bool,
}

impl Job<Sink> {
    /// The batches that may be in flight at once.
    pub(super) fn streams(&self) -> usize {
        if self.step.has(Trait::Unordered) { STREAMS } else { 1 }
    }

    /// The batches that are taken as one, if as many wait.
    pub(super) fn breadth(&self) -> usize {
        let has_batches = self.config.webhook().is_some_and(|own| own.batch.is_some());
        let traits = [Trait::Coalesces, Trait::Mirror, Trait::NewestWins];
        let is_broad = traits.into_iter().any(|own| self.step.has(own));
        if has_batches || is_broad { BROAD } else { 1 }
    }

    /// The messages that a claim has at least, if as many wait.
    pub(super) fn least_claim(&self) -> usize {
        match self.step {
            Sink::Collection(_) => 1,
            Sink::Webhook(_) => LOOK_AHEAD,
        }
    }

    /// Whether the time of writing can be part of what is written.
    pub(super) fn writes_time(&self) -> bool {
        matches!(self.step, Sink::Collection(_))
    }

    /// The most messages of a claim to write in one go. A webhook can stop between any two.
    pub(super) fn part(&self) -> usize {
        match self.step {
            Sink::Collection(_) => self.stride.size(),
            Sink::Webhook(_) => usize::MAX,
        }
    }

    /// How long a write of unknown outcome may still land, over a newer one. A request that arrives
    /// late has the id of its repeat, and is dropped by that.
    pub(super) fn latency(&self) -> Duration {
        match self.step {
            Sink::Collection(_) if self.streams() == 1 => self.database.connection.timeout,
            Sink::Collection(_) | Sink::Webhook(_) => Duration::ZERO,
        }
    }

    /// `in_doubt` says that the same plan may have been written before. From `yield_at` on, some of it
    /// may be left undone without a stall.
    pub(super) async fn write(
        &self,
        plan: &Plan,
        batch: &Claim,
        in_doubt: bool,
        yield_at: Option<Instant>,
    ) -> Written {
        let Claim { attempts, follows_success, ref fence, .. } = *batch;
        match &self.step {
            Sink::Collection(_) => {
                let coalesces = self.step.has(Trait::Coalesces);
                let target =
                    Target { coalesces, keeps_order: true, ..Target::new(&self.config.collection) };
                let written = self.database.write(&target, &plan.writes, in_doubt, fence).await;
                let is_unexplained =
                    |stall: &crate::database::Failure| stall.fate == Fate::Unexplained;
                Written {
                    effects: written.effects,
                    rewinds: true,
                    has_suspect: written.stall.as_ref().is_some_and(is_unexplained),
                    stall: written.stall.map(Into::into),
                    resume_at: None,
                    in_doubt: written.in_doubt,
                }
            }
            Sink::Webhook(webhook) => {
                let round = Round { attempts, follows_success, yield_at, fence };
                let Dispatched { effects, stall, resume_at, is_answered, has_suspect } =
                    webhook.send(&plan.posts, round).await;
                let in_doubt = !is_answered && (in_doubt || stall.is_some());
                Written { effects, rewinds: false, stall, resume_at, has_suspect, in_doubt }
            }
        }
    }
}
