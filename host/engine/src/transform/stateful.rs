//! A transformer with a state. It sees each message once, and what it gives is recorded.
//!
//! So its state moves exactly once for each message, however the messages fall into batches, and
//! whatever happens to them further on.

use std::sync::Arc;

use eclusa_core::keyed_state::{Recording, StateChange, StateQuery};
use eclusa_core::message::Lines;
use eclusa_core::{Problem, Result};
use eclusa_sandbox::{CallError, StateReader, Transformed};
use eclusa_store::StateOwner;
use futures_util::FutureExt;
use sha2::{Digest, Sha256};

use super::{Chain, Passing, join};
use crate::application::{MainStep, Step};

impl<S: MainStep> Chain<'_, S> {
    pub(super) async fn run_stateful(
        &self,
        step: &Step,
        name: &str,
        messages: &mut [Passing<'_>],
    ) -> Result<StateChange, CallError> {
        let is_first = |message: &Passing| {
            message.is_new && message.recorded.is_none_or(|all| !all.contains_key(name))
        };
        let payloads =
            messages.iter().filter(|message| is_first(message)).flat_map(Passing::payloads);
        let Transformed { outcomes, change } =
            self.call(step, join(payloads), Some(self.reader(name))).await?;
        let mut first_outcomes = outcomes.into_iter();
        for message in messages {
            let input = digest(message);
            let outcomes = if is_first(message) {
                let outcomes =
                    Vec::from_iter(first_outcomes.by_ref().take(message.payloads().count()));
                let outputs =
                    outcomes.iter().map(|outcome| Some(outcome.as_ref().ok()?.as_str().into()));
                message
                    .recordings
                    .insert(name.into(), Recording { input, outputs: outputs.collect() });
                outcomes
            } else {
                let recording =
                    message.recorded.and_then(|all| all.get(name)).filter(|it| it.input == input);
                self.repeat(step, message, recording).await?
            };
            message.held_back +=
                outcomes.iter().flatten().filter(|lines| lines.is_empty()).count() as u64;
            message.advance(&mut outcomes.into_iter());
        }
        Ok(change)
    }

    /// What the step gave before. A payload that has no such output is given to it with an empty state.
    async fn repeat(
        &self,
        step: &Step,
        message: &Passing<'_>,
        recording: Option<&Recording>,
    ) -> Result<Vec<Result<Lines, Problem>>, CallError> {
        let mut outcomes = Vec::new();
        for (at, payload) in Vec::from_iter(message.payloads()).into_iter().enumerate() {
            match recording.and_then(|it| it.outputs.get(at)?.clone()) {
                Some(text) => outcomes.push(Ok(Lines::new(text))),
                None => {
                    let empty: StateReader =
                        Arc::new(|_| std::future::ready(Ok(Vec::new())).boxed());
                    outcomes.extend(
                        self.call(step, (format!("{payload}\n"), 1), Some(empty)).await?.outcomes,
                    );
                }
            }
        }
        Ok(outcomes)
    }

    fn reader(&self, name: &str) -> StateReader {
        let owner = self.stored_state.map(|parameters| StateOwner {
            queue: self.job.queue(),
            parameters: parameters.into(),
        });
        let unsaved = self.unsaved.0.get(name).cloned().unwrap_or_default();
        let view = Arc::new((self.job.store.clone(), owner, name.to_owned(), unsaved));
        Arc::new(move |query: StateQuery| {
            let view = view.clone();
            let read = async move {
                let (store, owner, name, unsaved) = &*view;
                let stored = |query| async move {
                    let Some(owner) = owner else { return Ok(Vec::new()) };
                    store.checkpoints.step_state(owner, name, query).await
                };
                unsaved.read(query, stored).await
            };
            read.boxed()
        })
    }
}

fn digest(message: &Passing) -> u64 {
    let digest = message
        .payloads()
        .fold(Sha256::new(), |digest, payload| digest.chain_update(payload).chain_update("\n"));
    digest.finalize().first_chunk().copied().map_or(0, u64::from_le_bytes)
}
