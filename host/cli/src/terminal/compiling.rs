//! Shows a spinner while a plugin is compiled, whichever command has needed the plugin.

use tracing::Subscriber;
use tracing::span::{Attributes, Id};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::Terminal;

pub(super) struct ShowCompiling(pub(super) Terminal);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for ShowCompiling {
    fn on_new_span(&self, _: &Attributes, id: &Id, context: Context<S>) {
        if let Some(span) = context.span(id).filter(|span| span.name() == eclusa::COMPILING) {
            let spinner = self.0.spinner(["compiling a plugin", "compilando um plugin"]);
            // It is cleared when it is dropped, together with the span.
            span.extensions_mut().insert(spinner);
        }
    }
}
