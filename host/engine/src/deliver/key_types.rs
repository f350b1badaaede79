//! Detects keys that can match no document, because the collection stores another type.

use std::time::{Duration, Instant};

use eclusa_core::message::Effect;
use eclusa_core::{Code, Problem, key, problem};
use eclusa_guard::Statement;
use eclusa_mongo::Write;

use crate::application::{Host, Job};
use crate::destination::Sink;

/// How long a check's result is reused, so that a job that often matches nothing stays fast.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Records whether these writes show a key type mismatch, and returns the problem if they do. No
/// failure here stops the delivery.
pub(super) async fn check(
    host: &Host,
    job: &Job<Sink>,
    writes: &[Write],
    effects: &[Option<Effect>],
) -> Option<Problem> {
    // A database mirror copies each key with its type.
    if job.config.is_of_mirror() {
        return None;
    }
    let mut results = writes.iter().zip(effects).filter_map(|pair| match pair {
        (Write::Keyed(statement), Some(effect)) if !statement.upsert() => Some((statement, effect)),
        _ => None,
    });
    let is_miss = |effect: &Effect| {
        effect.is_unmatched()
            || matches!(effect, Effect::Rejected(cause) if cause.is(Code::NoMatch))
    };
    let has_match = results.clone().any(|(_, effect)| !matches!(effect, Effect::Rejected(_)));
    let missed = results.rfind(|(_, effect)| is_miss(effect)).map(|(statement, _)| statement);
    if missed.is_none() && !has_match {
        return None;
    }
    {
        let checked_at = &mut job.keys_checked_at.lock()[usize::from(missed.is_some())];
        if checked_at.is_some_and(|at| at.elapsed() < CHECK_INTERVAL) {
            return None;
        }
        *checked_at = Some(Instant::now());
    }
    let mismatch = match missed {
        Some(statement) => Some(mismatch(job, statement).await?),
        None => None,
    };
    // Reset the other timer, so that the opposite result is detected at once.
    job.keys_checked_at.lock()[usize::from(mismatch.is_none())] = None;
    host.store.status.set_key_mismatch(&job.id, mismatch.clone()).await.ok();
    mismatch
}

async fn mismatch(job: &Job<Sink>, statement: &Statement) -> Option<Problem> {
    let collection = &job.config.collection;
    for (path, value) in key::values(statement) {
        let name = str::from_utf8(path).ok()?;
        let other_type = job.database.other_type(collection, name, value.kind).await.ok()?;
        if let Some((sent, found)) = other_type {
            let problem = problem!(
                "key_type_mismatch",
                name = name,
                sent = sent,
                found = found,
                collection = collection
            );
            return Some(problem.under(&format!("{}.keys", job.config.field())));
        }
    }
    None
}
