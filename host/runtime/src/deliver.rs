//! From a batch of messages to their receipts.

mod amend;
mod convert;
mod direct;
mod drain;
mod evidence;
mod input;
mod intake;
mod key_types;
mod outcome;
mod plan;
mod precedence;
mod replay;
mod retry;
mod second_chance;
mod sink;
mod survey;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use direct::{Delivered, Report};
pub(crate) use direct::{Direct, Observer};
pub(crate) use drain::{drain, fail, step};
#[cfg(feature = "fuzzing")]
pub use input::fuzz;
pub(crate) use input::{Format, parse_all};
pub(crate) use intake::Intake;
pub(crate) use plan::{Plan, plan_at};
pub use replay::Replayed;
pub(crate) use replay::{Extent, replay};
pub(crate) use retry::Forecast;
pub use retry::Retried;
pub(crate) use survey::{Intent, survey};

use self::evidence::{Crash, Refusals};
use self::outcome::Outcome;
use self::plan::plan;
use crate::application::{Conviction, Host, Job, Sink};
use crate::budget::Held;
use crate::message::{Lines, Totals};
use crate::problem::{Problem, Result};
use crate::sandbox::{Ending, Failed};
use crate::store::{Claim, Fence};

/// The copies of a batch that are made outside its guests and its plan: one for the guest, and two in
/// the driver.
const COPIES: usize = 3;

/// How long one batch may spend on calls that fail, before the rest of it is left for later.
const ISOLATION: Duration = Duration::from_secs(60);

/// How long a batch from the outbox is written before its receipts so far are recorded. The rest
/// is claimed again, so that a slow server keeps neither `status` nor a shutdown waiting.
const SETTLE_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    DryRun,
    /// Every message gets its receipt, unless the batch stalls.
    Direct,
    Outbox,
}

/// Delivers a batch in order. When a call to the guest fails it goes on one message at a
/// time, doubling after each success, so that only the messages at fault fail.
async fn deliver(host: &Host, mut job: Arc<Job<Sink>>, batch: &Claim, mode: Mode) -> Outcome {
    let _held = Held::of(COPIES * batch.lines.as_str().len()).await;
    let mut outcome = Outcome::new(batch, mode);
    let mut window = batch.ids.len();
    let mut wasted = Duration::ZERO;
    let settle_at =
        (mode == Mode::Outbox && job.streams() == 1).then(|| Instant::now() + SETTLE_AFTER);
    while outcome.receipts.len() < batch.ids.len() && outcome.goes_on() {
        let first = outcome.receipts.len();
        let started = Instant::now();
        let count = settle_at.map_or(window, |_| window.min(job.part()));
        let mut range = first..batch.ids.len().min(first + count);
        if first > 0 && batch.answers.are_too_large(job.application.limits.memory) {
            // Those of the outbox are needed until what was made of them is settled.
            match mode {
                Mode::Outbox if outcome.in_doubt => {}
                Mode::Outbox => break,
                Mode::Direct | Mode::DryRun => batch.answers.clear(),
            }
        }
        let mut planned = plan(&job, batch, range.clone()).await;
        let mut author = job.clone();
        let is_first_failure = wasted.is_zero() && planned.as_ref().is_err_and(Failed::is_guests);
        // A guest that fails with no message at all is broken, and no message is at fault.
        let is_broken = is_first_failure && plan(&job, batch, first..first).await.is_err();
        if is_broken {
            range = first..first;
        }
        if mode != Mode::DryRun
            && let Some(conviction) =
                judge(host, &job, batch, &range, &planned, wasted.is_zero()).await
        {
            // The dead messages that get a second chance are older, so they go first.
            if conviction.is_news && settle_at.is_some() {
                break;
            }
            if !job.has_failed() || is_broken {
                job = conviction.former;
                continue;
            }
            // The version stays in use, so the former gets only what it does better on.
            planned = plan(&conviction.former, batch, range.clone()).await;
            author = conviction.former;
            if range.len() > 1 && planned.as_ref().map_or(true, |plan| plan.rejected() > 0) {
                window = 1;
                continue;
            }
        }
        match planned {
            Ok(plan) => {
                outcome.write(host, &author, batch, plan, settle_at).await;
                if let Some(settle_at) = settle_at.filter(|_| outcome.stall.is_none()) {
                    job.stride.took(range.len(), started.elapsed());
                    if settle_at < Instant::now() {
                        break;
                    }
                }
                window = window.saturating_mul(2).min(batch.ids.len());
            }
            Err(failed) => {
                wasted += started.elapsed();
                if is_broken || !failed.is_guests() || (wasted > ISOLATION && first > 0) {
                    outcome.stop(failed.problem);
                } else if range.len() == 1 {
                    outcome.fail(&author, failed.problem);
                }
                window = 1;
            }
        }
    }
    if mode != Mode::DryRun {
        let mut totals = Totals::default();
        outcome.receipts.iter().flatten().for_each(|(receipt, _)| totals.add(Some(receipt)));
        host.metrics.delivered(&job.config.name, totals);
    }
    outcome
}

/// Compares a version on probation with the former one, if it has done badly on these messages.
/// Refusals are judged only while the batch `is_intact`, and not again as it is taken apart.
async fn judge(
    host: &Host,
    job: &Job<Sink>,
    batch: &Claim,
    range: &Range<usize>,
    planned: &Result<Plan, Failed>,
    is_intact: bool,
) -> Option<Conviction<Sink>> {
    let suspected = match planned {
        Ok(plan) => plan.rejected(),
        Err(failed) if !failed.is_guests() => return None,
        Err(Failed { ending: Ending::Answered, .. }) if !range.is_empty() => range.len(),
        Err(Failed { problem, .. }) => {
            return host.judge(job, &Crash { batch, range: range.clone(), problem }).await;
        }
    };
    if !is_intact && !job.has_failed() {
        return None;
    }
    host.judge(job, &Refusals::gather(host, job, batch, range.clone(), suspected).await?).await
}

/// What some messages would write, and what would be rejected.
pub(crate) async fn preview(
    host: &Host,
    job: Arc<Job<Sink>>,
    lines: Lines,
) -> Result<(Vec<String>, Vec<Problem>)> {
    let batch = Claim::new(lines, Fence::NONE);
    let preview = deliver(host, job.clone(), &batch, Mode::DryRun);
    let outcome = host.budget.within(&job.application.name, preview).await;
    let rejected = outcome
        .receipts
        .into_iter()
        .flatten()
        .flat_map(|(receipt, _)| receipt.rejected)
        .map(|item| item.problem);
    outcome.stall.map_or(Ok((outcome.previews.concat(), rejected.collect())), Err)
}
