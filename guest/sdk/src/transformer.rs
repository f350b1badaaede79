use serde_json::Value;

use crate::bindings::eclusa::connector::types;
use crate::{Job, Problem, Verdict, problem};

/// Reshapes a delivery's messages before the delivery sees them.
pub trait Transformer: Sized {
    /// Reads the transformer's settings. This is called when the job is saved, and again for every
    /// batch.
    ///
    /// # Errors
    ///
    /// Return a problem if the settings are invalid. The job is then not saved, or the call fails.
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem>;

    /// Receives the whole batch before any payload is transformed, so that one
    /// [`look_up`](crate::look_up) can fetch the documents for all the payloads.
    ///
    /// # Errors
    ///
    /// Return a problem to fail the call for the whole batch.
    fn prepare(&mut self, _payloads: impl Iterator<Item = Value>) -> Result<(), Problem> {
        Ok(())
    }

    /// The payloads that one message becomes: none, one or many. The same message must always give
    /// the same payloads.
    ///
    /// A [`Value`] holds integers of up to 64 bits exactly.
    ///
    /// # Errors
    ///
    /// Return a problem to fail this message alone.
    fn transform(&mut self, payload: Value) -> Result<Vec<Value>, Problem>;
}

/// The export `validate`.
///
/// # Errors
///
/// The problem from [`Job::parse`] or [`Transformer::new`].
pub fn validate<T: Transformer>(job: &str) -> Result<types::Verdict, types::Problem> {
    Verdict::of(job, T::new)
}

/// The export `transform`.
///
/// # Errors
///
/// The problem from [`Job::parse`], [`Transformer::new`] or [`Transformer::prepare`]. A problem
/// with one message is in that message's own result.
pub fn transform<T: Transformer>(
    job: &str,
    messages: &str,
) -> Result<Vec<Result<String, types::Problem>>, types::Problem> {
    let mut transformer = T::new(&Job::parse(job)?, &mut Verdict::default())?;
    transformer.prepare(crate::json::lines(messages).flat_map(serde_json::from_str))?;
    let outcome = |line| {
        let payload = serde_json::from_str(line).map_err(|error| {
            let (line, column, cause) = (error.line(), error.column(), error.to_string());
            problem!("payload_invalid-syntax", line = line, column = column, cause = cause)
        })?;
        Ok(transformer.transform(payload)?.iter().map(|payload| format!("{payload}\n")).collect())
    };
    Ok(crate::json::lines(messages).map(outcome).collect())
}
