//! Where a delivery's messages are sent. The delivery loop uses only the [`Destination`] trait.
//!
//! To add a destination, implement the trait in a module here, and choose it in [`MainStep::prepare`].

mod collection;
pub mod database;
pub mod mirror;
mod webhook;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use eclusa_config as config;
use eclusa_core::message::{Effect, Lines};
use eclusa_core::{Problem, Result};
use eclusa_sandbox::Capability;
use eclusa_store::Claim;
use eclusa_webhook::Webhook;
use jiff::Timestamp;

use self::collection::Collection;
use self::database::WholeDatabase;
use crate::application::{Application, Host, Job, MainStep, Step};
use crate::deliver::Plan;

pub struct Sink(Box<dyn Destination>);

/// Something that takes a delivery's writes or payloads.
#[async_trait]
pub trait Destination: Send + Sync {
    /// The plugin that turns payloads into writes. A destination without one takes the payloads.
    fn plugin(&self) -> Option<&Step> {
        None
    }

    fn plugin_mut(&mut self) -> Option<&mut Step> {
        None
    }

    fn batching(&self) -> Batching;

    /// Sends a plan. It does not fail: the reply says what was done, and why the rest was not.
    async fn send(&self, plan: &Plan, attempt: Attempt<'_>) -> Reply;

    /// Checks, without writing, that a destination other than the job's database is reachable.
    async fn probe(&self) -> Vec<Problem> {
        Vec::new()
    }
}

/// How a destination wants its messages claimed and sent.
#[derive(Clone, Copy)]
pub struct Batching {
    /// The batches that may be in flight at once. With 1, messages are written in order.
    pub concurrency: usize,
    /// Whether, in order, the next batch may be claimed and planned while one is written. After a crash
    /// both are written again, which only a destination that ends up a copy of its source can take.
    pub(crate) plans_ahead: bool,
    /// The most stored batches that one claim takes.
    pub(crate) batches: usize,
    /// The fewest messages that a claim takes if enough are pending, however large they are.
    pub(crate) min_messages: usize,
    /// Whether [`Destination::send`] stops by itself at [`Attempt::deadline`]. If not, it gets parts
    /// that are small enough to end in time.
    pub(crate) meets_deadline: bool,
    /// Whether the time of writing can be part of what is written.
    pub(crate) writes_time: bool,
    /// How long a write of unknown outcome may still arrive, and overwrite a newer one.
    pub(crate) max_delay: Duration,
}

/// The [`Batching::batches`] of a destination whose cost is mostly per claim.
const LARGE_CLAIM: usize = 8;

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub claim: &'a Claim,
    /// Whether the same plan may have been sent before.
    pub(crate) in_doubt: bool,
    /// From this time on, the rest may be left for the next claim without a stall.
    pub(crate) deadline: Option<Instant>,
    pub(crate) source: &'a mirror::Source<'a>,
}

#[derive(Default)]
pub struct Reply {
    /// One for each write or payload; `None` if it was not done, or its outcome is unknown.
    pub effects: Vec<Option<Effect>>,
    /// Whether everything after a `None` must also be sent again, to keep the order.
    pub(crate) rewinds: bool,
    pub(crate) stall: Option<Problem>,
    /// The time before which the destination wants no further request.
    pub(crate) resume_at: Option<Timestamp>,
    /// Whether the first message without a receipt may have caused the stall.
    pub(crate) has_suspect: bool,
    /// Whether the messages without a receipt may have had an effect, now or earlier.
    pub(crate) in_doubt: bool,
    /// The messages for the jobs in `reply_to`.
    pub(crate) replies: Lines,
}

impl Deref for Sink {
    type Target = dyn Destination;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Sink {
    pub fn has(&self, capability: Capability) -> bool {
        self.plugin().is_some_and(|step| step.has(capability))
    }

    /// The name under which a mirror shares its copy.
    pub fn origin(&self) -> Option<&str> {
        self.plugin()?.validation.needs.origin.as_deref()
    }
}

impl Job<Sink> {
    /// A stateful transformer takes the messages in order, and any transformer may use the time.
    pub fn batching(&self) -> Batching {
        let batching = self.step.batching();
        Batching {
            concurrency: if self.has_stateful_step() { 1 } else { batching.concurrency },
            // A lookup must see the writes before it, and a probation may change the plugin after any batch.
            plans_ahead: batching.plans_ahead
                && !self.config.has_transformer()
                && self.config.host.lookup.is_empty()
                && self.probation.is_none()
                && !self.is_on_probation(),
            writes_time: batching.writes_time || self.config.has_transformer(),
            ..batching
        }
    }
}

impl MainStep for Sink {
    async fn prepare(host: &Host, application: &Application, job: &config::Job) -> Result<Self> {
        Ok(Self(match job.webhook() {
            Some(config) => {
                let secrets = BTreeMap::clone(&application.secrets);
                let id = application.ids.queue(job.role, &job.name).id;
                Box::new(Webhook::new(id, config.clone(), secrets, host.key.clone()))
            }
            None if job.is_of_mirror() => Box::new(WholeDatabase::new(
                Step::prepare(host, application, job).await?,
                &application.destination,
            )),
            None => Box::new(Collection {
                database: application.database.clone(),
                name: job.collection.clone(),
                step: Step::prepare(host, application, job).await?,
            }),
        }))
    }

    fn step(&self) -> Option<&Step> {
        self.plugin()
    }

    fn step_mut(&mut self) -> Option<&mut Step> {
        self.0.plugin_mut()
    }
}
