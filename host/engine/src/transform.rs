//! Passes messages through a job's transformers, in order. Nothing is stored here.

mod schema;
mod stateful;

use eclusa_core::keyed_state::{Recordings, StepChanges};
use eclusa_core::message::{Lines, LookupCache};
use eclusa_core::{Problem, Result};
use eclusa_sandbox::{
    CallError, Capability, Lookups, Source, StateReader, Transformed, TransformerAccess,
};
use serde::Serialize;
use serde_json::value::RawValue;

pub use self::schema::{expect_valid, violations};
use crate::application::{Job, MainStep, Step};

/// What one transformer gave.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct StepOutput {
    /// The name of its plugin.
    pub plugin: String,
    /// The payloads that it gave.
    #[cfg_attr(feature = "utoipa", schema(value_type = Vec<Value>))]
    pub payloads: Vec<Box<RawValue>>,
}

/// The transformers of one job, for one batch.
pub(crate) struct Chain<'a, S> {
    pub(crate) job: &'a Job<S>,
    pub(crate) answers: &'a LookupCache,
    pub(crate) now: i64,
    /// The parameter values whose stored state the steps begin with. With `None` they begin empty.
    pub(crate) stored_state: Option<&'a str>,
    /// The changes since then that are not yet stored.
    pub(crate) unsaved: &'a StepChanges,
    /// Whether to keep what each step gives.
    pub(crate) traces: bool,
}

/// A message on its way through the steps.
#[derive(Default)]
pub(crate) struct Passing<'a> {
    /// Its payloads so far. One that a step has refused keeps its place, so that the others keep theirs.
    pub(crate) items: Vec<Result<String>>,
    /// Whether it comes for the first time, so that it may move a step's state.
    pub(crate) is_new: bool,
    pub(crate) recorded: Option<&'a Recordings>,
    /// What stateful steps have given for it now, and have not given before.
    pub(crate) recordings: Recordings,
    pub(crate) held_back: u64,
    pub(crate) trace: Vec<StepOutput>,
}

impl<S: MainStep> Chain<'_, S> {
    /// Returns the changes to the steps' states.
    pub(crate) async fn run(&self, messages: &mut [Passing<'_>]) -> Result<StepChanges, CallError> {
        let mut changes = StepChanges::default();
        for (step, config) in self.job.transformers.iter().zip(&self.job.config.transformers) {
            if step.has(Capability::Stateful) {
                changes.0.insert(
                    config.name.clone(),
                    self.run_stateful(step, &config.name, messages).await?,
                );
            } else {
                let payloads = messages.iter().flat_map(Passing::payloads);
                let mut outcomes =
                    self.call(step, join(payloads), None).await?.outcomes.into_iter();
                messages.iter_mut().for_each(|message| message.advance(&mut outcomes));
            }
            for message in messages.iter_mut().filter(|_| self.traces) {
                let payloads = message
                    .payloads()
                    .flat_map(|text| RawValue::from_string(text.into()))
                    .collect();
                message.trace.push(StepOutput { plugin: step.name.clone(), payloads });
            }
        }
        Ok(changes)
    }

    async fn call(
        &self,
        step: &Step,
        (text, count): (String, usize),
        state: Option<StateReader>,
    ) -> Result<Transformed, CallError> {
        let access =
            TransformerAccess { lookups: self.job.lookups(self.answers), now: self.now, state };
        step.plugin.guest.transform(&step.caller, &step.description, &text, count, access).await
    }
}

impl Passing<'_> {
    pub(crate) fn new(payload: &str) -> Self {
        Self { items: vec![Ok(payload.into())], is_new: true, ..Self::default() }
    }

    pub(crate) fn payloads(&self) -> impl Iterator<Item = &str> {
        self.items.iter().flatten().map(String::as_str)
    }

    /// Replaces each payload by the next outcome.
    fn advance(&mut self, outcomes: &mut impl Iterator<Item = Result<Lines, Problem>>) {
        for item in std::mem::take(&mut self.items) {
            match item.and_then(|_| outcomes.next().unwrap_or_else(|| Ok(Lines::default()))) {
                Ok(lines) => self.items.extend(lines.iter().map(|payload| Ok(payload.into()))),
                Err(problem) => self.items.push(Err(problem)),
            }
        }
    }
}

impl StepOutput {
    /// Joins the outputs of several messages, step by step.
    pub(crate) fn join(messages: impl IntoIterator<Item = Vec<Self>>) -> Vec<Self> {
        let mut messages = messages.into_iter().filter(|steps| !steps.is_empty());
        let mut all = messages.next().unwrap_or_default();
        for steps in messages {
            all.iter_mut()
                .zip(steps)
                .for_each(|(joined, step)| joined.payloads.extend(step.payloads));
        }
        all
    }
}

/// What a step gives for each payload, if it has no lookups, no state and no clock.
pub(crate) async fn call_alone(
    step: &Step,
    payloads: &[&str],
) -> Result<Vec<Result<Lines>>, CallError> {
    let mut outcomes = Vec::new();
    let mut rest = payloads;
    while !rest.is_empty() {
        let mut bytes = 0;
        let fits = |(count, payload): &(usize, &&str)| {
            let is_full = Lines::would_fill(1, *count, bytes);
            bytes += payload.len();
            !is_full
        };
        let (text, count) = join(rest.iter().enumerate().take_while(fits).map(|(_, it)| *it));
        let lookups = Lookups {
            source: Source::MockData(Default::default()),
            collections: Vec::new(),
            answers: Default::default(),
        };
        let access = TransformerAccess { lookups, now: 0, state: None };
        let given =
            step.plugin.guest.transform(&step.caller, &step.description, &text, count, access);
        outcomes.extend(given.await?.outcomes);
        rest = &rest[count..];
    }
    Ok(outcomes)
}

/// The payloads as JSON Lines, and their number.
pub(crate) fn join<'p>(payloads: impl Iterator<Item = &'p str>) -> (String, usize) {
    payloads.fold((String::new(), 0), |(text, count), payload| (text + payload + "\n", count + 1))
}
