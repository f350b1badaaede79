use serde_json::Value;

use crate::bindings::eclusa::connector::types;
use crate::{Job, Problem, Verdict, json};

/// Reshapes a job's messages: a collector's before they are stored, and others before they are sent.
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

/// A [`Transformer`] that takes and gives JSON text, so that `7.10` and integers of any length can
/// pass unchanged. Implement one of the two traits: each `Transformer` has this one already.
pub trait TextTransformer: Sized {
    /// As [`Transformer::new`].
    ///
    /// # Errors
    ///
    /// Return a problem if the settings are invalid. The job is then not saved, or the call fails.
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem>;

    /// As [`Transformer::prepare`].
    ///
    /// # Errors
    ///
    /// Return a problem to fail the call for the whole batch.
    fn prepare(&mut self, _payloads: &[&str]) -> Result<(), Problem> {
        Ok(())
    }

    /// The payloads that one message becomes, as JSON Lines: each ends in a line feed, and empty
    /// text is no payload. The same message must always give the same payloads.
    ///
    /// # Errors
    ///
    /// Return a problem to fail this message alone.
    fn transform(&mut self, payload: &str) -> Result<String, Problem>;
}

impl<T: Transformer> TextTransformer for T {
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem> {
        Transformer::new(job, verdict)
    }

    fn prepare(&mut self, payloads: &[&str]) -> Result<(), Problem> {
        Transformer::prepare(self, payloads.iter().copied().flat_map(json::parse))
    }

    fn transform(&mut self, payload: &str) -> Result<String, Problem> {
        let payloads = Transformer::transform(self, json::parse(payload)?)?;
        Ok(payloads.iter().map(|payload| format!("{payload}\n")).collect())
    }
}

/// The export `validate`.
///
/// # Errors
///
/// The problem from [`Job::parse`] or [`TextTransformer::new`].
pub fn validate<T: TextTransformer>(job: &str) -> Result<types::Verdict, types::Problem> {
    Verdict::of(job, T::new)
}

/// The export `transform`.
///
/// # Errors
///
/// The problem from [`Job::parse`], [`TextTransformer::new`] or [`TextTransformer::prepare`]. A
/// problem with one message is in that message's own result.
pub fn transform<T: TextTransformer>(
    job: &str,
    messages: &str,
) -> Result<Vec<Result<String, types::Problem>>, types::Problem> {
    let mut transformer = T::new(&Job::parse(job)?, &mut Verdict::default())?;
    let payloads = Vec::from_iter(json::lines(messages));
    transformer.prepare(&payloads)?;
    Ok(payloads.into_iter().map(|payload| Ok(transformer.transform(payload)?)).collect())
}
