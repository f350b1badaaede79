//! From a batch of messages to their receipts.

mod amend;
mod batch;
mod canary;
mod convert;
mod direct;
mod drain;
mod intake;
mod key_types;
mod leftovers;
mod outcome;
mod plan;
mod plan_each;
mod precedence;
mod replay;
mod retry;
mod rollback_retry;

use std::sync::Arc;
use std::time::Duration;

pub use direct::{Delivered, Direct, Observer, Report};
pub use drain::{clear_step_state, drain, drain_resent, fail, step};
use eclusa_core::message::Lines;
use eclusa_core::{Fence, Problem, Result};
use eclusa_store::{Claim, StateBasis};
pub use intake::Intake;
pub use plan::{Plan, plan_at};
pub use plan_each::{MessagePlan, plan_each};
pub use replay::{ReplayMode, Replayed, replay};
pub use retry::RetryPreview;

use self::batch::deliver;
use self::outcome::Outcome;
use crate::application::{Host, Job};
use crate::destination::Sink;
use crate::transform::StepOutput;

/// How long one batch may spend on failing calls before the rest of it is left for later.
const ISOLATION_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    DryRun,
    /// Every message gets its receipt, unless the batch stalls.
    Direct,
    Outbox,
}

/// A batch, and the version of its job that handles it.
#[derive(Clone, Copy)]
struct Context<'a> {
    host: &'a Host,
    job: &'a Job<Sink>,
    batch: &'a Claim,
}

/// What some messages would write, what would be rejected, and what each transformer would give.
pub async fn preview(
    host: &Host,
    job: Arc<Job<Sink>>,
    lines: Lines,
) -> Result<(Vec<String>, Vec<Problem>, Vec<StepOutput>)> {
    let batch = Claim {
        state_basis: StateBasis::Stored(Default::default()),
        ..Claim::new(lines, Fence::NONE)
    };
    let preview = deliver(host, job.clone(), &batch, Mode::DryRun);
    let outcome = host.budget.within(&job.application.name, preview).await;
    let receipts = outcome.receipts.into_iter().flatten();
    let rejected = receipts.flat_map(|(receipt, _)| receipt.rejected).map(|item| item.problem);
    outcome.stall.map_or(
        Ok((outcome.previews.concat(), rejected.collect(), StepOutput::join(outcome.traces))),
        Err,
    )
}
