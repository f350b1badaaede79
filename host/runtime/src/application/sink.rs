use std::collections::BTreeMap;

use super::{Application, Host, Step, Work};
use crate::config;
use crate::problem::Result;
use crate::sandbox::Trait;
use crate::webhook::Webhook;

/// Where the messages of a queue end.
pub(crate) enum Sink {
    /// The job's collection, with the plugin that says what to write there.
    Collection(Box<Step>),
    Webhook(Box<Webhook>),
}

impl Sink {
    /// Whether its plugin promises this.
    pub(crate) fn has(&self, promise: Trait) -> bool {
        self.step().is_some_and(|step| step.verdict.has(promise))
    }
}

impl Work for Sink {
    async fn prepare(host: &Host, application: &Application, job: &config::Job) -> Result<Self> {
        let Some(webhook) = job.webhook() else {
            return Ok(Self::Collection(Step::prepare(host, application, job).await?.into()));
        };
        let sealed = BTreeMap::clone(&application.secrets);
        let webhook = Webhook::new(job.name.clone(), webhook.clone(), sealed, host.key.clone());
        Ok(Self::Webhook(webhook.into()))
    }

    fn step(&self) -> Option<&Step> {
        if let Self::Collection(step) = self { Some(step) } else { None }
    }

    fn step_mut(&mut self) -> Option<&mut Step> {
        if let Self::Collection(step) = self { Some(step) } else { None }
    }
}
