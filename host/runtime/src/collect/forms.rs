//! The form in which each taker gets a run's messages: with their types, or as plain JSON.

use crate::application::{Host, Job, Sink};
use crate::config::Role;
use crate::message::Lines;
use crate::problem::{Result, problem};
use crate::sandbox::{Forms, Trait};

/// Some messages in each form that is wanted.
#[derive(Default)]
pub(crate) struct Payloads {
    pub(crate) lines: Lines,
    /// The same in Extended JSON, if only some takers want that.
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

    pub(crate) fn for_taker(&self, is_typed: bool) -> &Lines {
        self.typed.as_ref().filter(|_| is_typed).unwrap_or(&self.lines)
    }
}

impl Job<Sink> {
    /// Whether it gets Extended JSON from a collector that can give either form.
    pub(crate) fn is_typed(&self) -> bool {
        self.transformer.is_none() && self.step.has(Trait::Typed)
    }
}

/// For each job in the collector's `deliver_to`, whether it gets Extended JSON.
pub(super) async fn typed_routes(host: &Host, collector: &Job) -> Result<Vec<bool>> {
    let mut typed = Vec::new();
    for route in &collector.config.routing.deliver_to {
        let may_be = collector.step.verdict.has(Trait::Typed) && {
            let application = host.application(&route.application).await?;
            let job = application.job(Role::Delivery, route)?;
            job.webhook().is_none() && job.transformer.is_none()
        };
        typed.push(may_be && host.sink(route).await?.is_typed());
    }
    Ok(typed)
}

/// Those that a run on the timetable gives.
pub(crate) async fn forms(host: &Host, collector: &Job) -> Result<Forms> {
    Ok(wanted_by(&typed_routes(host, collector).await?))
}

/// For takers of which these are typed.
pub(super) fn wanted_by(typed: &[bool]) -> Forms {
    match (typed.contains(&true), typed.contains(&false)) {
        (false, _) => Forms::Plain,
        (true, false) => Forms::Typed,
        (true, true) => Forms::Both,
    }
}
