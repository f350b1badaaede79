//! Eclusa's built-in plugin: queries to messages, and messages to writes.
//!
//! Invariants: a placeholder's value never changes the structure of a query. A checkpoint is
//! committed together with the messages that it covers. Stored checkpoints and keyed state must
//! stay readable by later versions.
//!
//! It is an ordinary guest, with no privilege that a third-party plugin lacks. It may not keep
//! state between calls, or reach MongoDB except through the host.

mod collector;
mod delivery;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod settings;
mod shape;
mod template;

use eclusa_sdk::{Manifest, Problem, Trait, Verdict, serde_json};

fn manifest() -> Manifest {
    let schema = |text| serde_json::from_str(text).expect("the schemas are JSON");
    Manifest::new("mongodb", env!("CARGO_PKG_VERSION"))
        .checkpoint_formats(&[collector::CHECKPOINT_FORMAT])
        .schema("collector", schema(include_str!("../schemas/collector.json")))
        .schema("delivery", schema(include_str!("../schemas/delivery.json")))
        .translations("en", eclusa_guard::CATALOGUE_EN)
        .translations("pt-BR", eclusa_guard::CATALOGUE_PT_BR)
        .translations("en", include_str!("../locales/en.ftl"))
        .translations("pt-BR", include_str!("../locales/pt-BR.ftl"))
}

/// Promises each trait that is paired with true.
fn promise_each(verdict: &mut Verdict, traits: &[(Trait, bool)]) {
    traits.iter().filter(|(_, holds)| *holds).for_each(|(promise, _)| verdict.promise(*promise));
}

/// Changes the code of a `value_invalid` problem to `code`, which says who supplied the value.
fn with_value_error_code(problem: Problem, code: &str) -> Problem {
    if problem.code() == "value_invalid" { problem.with_code(code) } else { problem }
}

eclusa_sdk::plugin!(manifest(), collector = collector::AnyCollector, delivery = delivery::Delivery);
