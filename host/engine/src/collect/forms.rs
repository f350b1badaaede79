//! The form in which each consumer gets a run's messages: plain JSON, Extended JSON or BSON.

use eclusa_core::message::{Encoded, Encoding, Lines};
use eclusa_core::{JobName, Result, Role, problem};
use eclusa_sandbox::{Capability, Forms};

use crate::application::{Host, Job};
use crate::destination::Sink;

/// What one consumer wants. Where one wants BSON, those that want Extended JSON get BSON too, and
/// the host converts it for them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Plain,
    Typed,
    Bson,
}

#[derive(Default)]
pub struct Payloads {
    pub primary: Encoded,
    /// The same payloads with their types, if only some consumers want plain JSON.
    typed: Option<Encoded>,
}

impl Payloads {
    /// Checks what a plugin gave for one emit against the forms that it was asked for.
    pub(super) fn new(lines: Lines, typed: Option<Encoded>, forms: Forms) -> Result<Self> {
        let given = typed.as_ref().map(|typed| (typed.encoding(), typed.len() == lines.len()));
        match (forms, given) {
            (Forms::Plain | Forms::Typed, None)
            | (Forms::Both, Some((Encoding::Json, true)))
            | (Forms::PlainAndBson, Some((Encoding::Bson, true))) => {
                Ok(Self { primary: lines.into(), typed })
            }
            (Forms::Bson, Some((Encoding::Bson, _))) if lines.is_empty() => {
                Ok(Self { primary: typed.unwrap_or_default(), typed: None })
            }
            _ => Err(problem!("plugin_denied-forms")),
        }
    }

    pub(super) fn plain(lines: Lines) -> Self {
        Self { primary: lines.into(), typed: None }
    }

    pub fn for_consumer(&self, is_typed: bool) -> &Encoded {
        self.typed.as_ref().filter(|_| is_typed).unwrap_or(&self.primary)
    }

    /// Adds one of another batch's payloads, in each of its forms.
    pub(super) fn push(&mut self, from: &Self, at: usize) {
        if self.primary.is_empty() {
            self.primary = Encoded::new(from.primary.encoding());
        }
        self.primary.push(from.primary.get(at));
        if let Some(typed) = &from.typed {
            self.typed.get_or_insert_with(|| Encoded::new(typed.encoding())).push(typed.get(at));
        }
    }
}

impl Job<Sink> {
    /// Whether this delivery gets its messages with their types, from a collector that can choose.
    pub fn is_typed(&self) -> bool {
        !self.config.has_transformer() && self.step.has(Capability::Typed)
    }
}

impl Job {
    /// Whether the collector's messages keep a promise of its plugin. A transformer may break any.
    fn gives(&self, capability: Capability) -> bool {
        self.step.has(capability) && !self.config.has_transformer()
    }

    /// What this version of a collector can give in the place of these forms.
    pub fn nearest_forms(&self, forms: Forms) -> Forms {
        let has = |capability| self.gives(capability);
        match forms {
            Forms::Bson | Forms::PlainAndBson if has(Capability::Bson) => forms,
            _ if !has(Capability::Typed) => Forms::Plain,
            Forms::Bson => Forms::Typed,
            Forms::PlainAndBson => Forms::Both,
            _ => forms,
        }
    }
}

/// The form for each of these jobs that get the collector's messages.
pub(super) async fn of_routes(
    host: &Host,
    collector: &Job,
    routes: &[JobName],
) -> Result<Vec<Form>> {
    let mut forms = Vec::new();
    for route in routes {
        let gives = |capability| collector.gives(capability);
        let may_be_typed = (gives(Capability::Typed) || gives(Capability::Bson)) && {
            let application = host.application(&route.application).await?;
            let job = application.job(Role::Delivery, route)?;
            job.uses_database() && !job.has_transformer()
        };
        let sink = if may_be_typed { Some(host.sink(route).await?) } else { None };
        forms.push(match sink.filter(|sink| sink.is_typed()) {
            Some(sink) if gives(Capability::Bson) && sink.step.has(Capability::Bson) => Form::Bson,
            Some(_) if gives(Capability::Typed) => Form::Typed,
            _ => Form::Plain,
        });
    }
    Ok(forms)
}

pub async fn forms(host: &Host, collector: &Job) -> Result<Forms> {
    Ok(wanted_by(&of_routes(host, collector, &host.routes(&collector.config).await?).await?))
}

/// The forms to produce for these consumers.
pub(super) fn wanted_by(consumers: &[Form]) -> Forms {
    match [Form::Plain, Form::Typed, Form::Bson].map(|form| consumers.contains(&form)) {
        [_, false, false] => Forms::Plain,
        [false, true, false] => Forms::Typed,
        [true, true, false] => Forms::Both,
        [false, _, true] => Forms::Bson,
        [true, _, true] => Forms::PlainAndBson,
    }
}
