//! The form in which each consumer gets a run's messages: Extended JSON or plain JSON.

use eclusa_core::message::Lines;
use eclusa_core::{Result, Role, problem};
use eclusa_sandbox::{Capability, Forms};

use crate::application::{Host, Job};
use crate::destination::Sink;

#[derive(Default)]
pub struct Payloads {
    pub lines: Lines,
    /// The same payloads in Extended JSON, if only some consumers want that form.
    pub(super) typed: Option<Lines>,
}

impl Payloads {
    pub(super) fn new(lines: Lines, typed: Option<Lines>, forms: Forms) -> Result<Self> {
        let wanted = (forms == Forms::Both).then_some(lines.len());
        if typed.as_ref().map(Lines::len) != wanted {
            return Err(problem!("plugin_denied-forms"));
        }
        Ok(Self { lines, typed })
    }

    pub fn for_consumer(&self, is_typed: bool) -> &Lines {
        self.typed.as_ref().filter(|_| is_typed).unwrap_or(&self.lines)
    }
}

impl Job<Sink> {
    /// Whether this delivery gets Extended JSON from a collector that can give either form.
    pub fn is_typed(&self) -> bool {
        self.transformer.is_none() && self.step.has(Capability::Typed)
    }
}

/// For each job in the collector's `deliver_to`, whether it gets Extended JSON.
pub(super) async fn typed_routes(host: &Host, collector: &Job) -> Result<Vec<bool>> {
    let mut typed = Vec::new();
    for route in &collector.config.routing.deliver_to {
        let may_be_same = collector.step.has(Capability::Typed) && {
            let application = host.application(&route.application).await?;
            let job = application.job(Role::Delivery, route)?;
            job.uses_database() && job.transformer.is_none()
        };
        typed.push(may_be_same && host.sink(route).await?.is_typed());
    }
    Ok(typed)
}

pub async fn forms(host: &Host, collector: &Job) -> Result<Forms> {
    Ok(wanted_by(&typed_routes(host, collector).await?))
}

/// The forms to produce. `typed` says for each consumer whether it wants Extended JSON.
pub(super) fn wanted_by(typed: &[bool]) -> Forms {
    match (typed.contains(&true), typed.contains(&false)) {
        (false, _) => Forms::Plain,
        (true, false) => Forms::Typed,
        (true, true) => Forms::Both,
    }
}
