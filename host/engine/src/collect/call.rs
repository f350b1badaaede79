//! A call to a collector's plugin, as a sequence of messages and requests.

use std::sync::Arc;

use eclusa_core::message::Encoded;
use eclusa_core::{Result, budget, problem};
use eclusa_sandbox::{CallError, Caller, Emitted, Event, Forms, Reader, Run};
use tokio::sync::mpsc::Receiver;
use tokio_util::task::AbortOnDropHandle;

use super::forms::Payloads;
use crate::application::Step;

pub(super) struct Call {
    events: Receiver<Event>,
    forms: Forms,
    /// The next messages with their types, once the plugin has given them.
    typed: Option<Encoded>,
    guest: Option<AbortOnDropHandle<Result<(), CallError>>>,
}

pub(super) enum Output {
    Messages(Batch),
    /// Any event that carries no message.
    Request(Event),
}

pub struct Batch {
    pub payloads: Payloads,
    /// In a rereading, the key of the document behind each message.
    pub keys: Vec<Vec<u8>>,
}

impl Call {
    /// The plugin runs in its own task, so it converts a batch while the previous one is stored.
    pub(super) fn start(
        step: &Step,
        caller: Arc<Caller>,
        reader: Reader,
        (run, events): (Run, Receiver<Event>),
    ) -> Self {
        let forms = run.forms;
        let plugin = step.plugin.clone();
        let description = step.description.clone();
        let guest = tokio::spawn(budget::inherit(async move {
            plugin.guest.collect(&caller, &description, reader, run).await
        }));
        Self { events, forms, typed: None, guest: Some(AbortOnDropHandle::new(guest)) }
    }

    /// `None` after the last output. [`finish`](Self::finish) then gives the plugin's result.
    pub(super) async fn next(&mut self) -> Result<Option<Output>, CallError> {
        while let Some(event) = self.events.recv().await {
            let (emitted, keys) = match event {
                Event::Emit(emitted) => (emitted, Vec::new()),
                Event::EmitKeyed(emitted, keys) => (emitted, keys),
                Event::EmitTyped(emitted) => {
                    self.set_typed(emitted.check().map_err(CallError::refused)?.into())?;
                    continue;
                }
                Event::EmitBson(documents) => {
                    self.set_typed(documents)?;
                    continue;
                }
                request => return Ok(Some(Output::Request(request))),
            };
            let batch = self.batch(emitted, &keys).map_err(CallError::refused)?;
            return Ok(Some(Output::Messages(batch)));
        }
        Ok(None)
    }

    pub(super) async fn finish(&mut self) -> Result<(), CallError> {
        let Some(guest) = self.guest.take() else { return Ok(()) };
        guest.await.map_err(|panic| problem!("internal", cause = panic))?
    }

    /// Fails if the last messages were not emitted, since they would be lost.
    fn set_typed(&mut self, typed: Encoded) -> Result<(), CallError> {
        let unsent = self.typed.replace(typed).filter(|unsent| !unsent.is_empty());
        unsent.map_or(Ok(()), |_| Err(CallError::refused(problem!("plugin_denied-forms"))))
    }

    fn batch(&mut self, emitted: Emitted, keys: &[u8]) -> Result<Batch> {
        let payloads = Payloads::new(emitted.check()?, self.typed.take(), self.forms)?;
        let keys = eclusa_guard::split(keys).map(|key| Ok(key?.as_bytes().to_vec()));
        Ok(Batch { payloads, keys: keys.collect::<Result<_>>()? })
    }
}
