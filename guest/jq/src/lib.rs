//! Runs a jq program on each payload, with jaq. Each result of the program is a payload.
//!
//! Invariants: a message that is given again gives the same, so a program cannot read the
//! environment, other inputs or the real clock. A number that is only passed on keeps its digits.
//! A message gives all its results, or a problem and none of them.
//!
//! Each call starts a fresh instance and compiles the program again, so compiling must stay cheap.

mod functions;
mod json;
mod library;
mod lookups;
mod program;
mod projection;
mod source;
mod syntax;
#[cfg(test)]
mod tests;

use eclusa_sdk::{Job, Manifest, Problem, TextTransformer, Verdict, problem, serde_json};

use self::program::Program;
use self::projection::Projection;
use self::source::Source;

struct Jq {
    program: Program,
    projection: Option<Projection>,
}

impl TextTransformer for Jq {
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem> {
        // The text is not trimmed, so that a problem's line and column are those of its author.
        job.settings.text("program")?;
        let text = job.settings.json("program");
        let text = text.ok_or_else(|| problem!("config_invalid-jq_absent").at("program"))?;
        Self::compile(Source(&text), job, verdict).map_err(|problem| problem.at("program"))
    }

    fn prepare(&mut self, payloads: &[&str]) -> Result<(), Problem> {
        self.program.prefetch(payloads)
    }

    fn transform(&mut self, payload: &str) -> Result<String, Problem> {
        match self.projection.as_ref().and_then(|projection| projection.apply(payload)) {
            Some(line) => Ok(line),
            None => self.program.run(payload),
        }
    }
}

impl Jq {
    fn compile(source: Source, job: &Job, verdict: &mut Verdict) -> Result<Self, Problem> {
        let term = source.parse()?;
        let program = Program::compile(source, &term, job, verdict)?;
        Ok(Self { program, projection: Projection::of(&term) })
    }
}

fn manifest() -> Manifest {
    let schema = serde_json::from_str(include_str!("../schemas/transformer.json"));
    Manifest::new("jq", env!("CARGO_PKG_VERSION"))
        .schema("transformer", schema.expect("the schema is JSON"))
        .translations("en", include_str!("../locales/en.ftl"))
        .translations("pt-BR", include_str!("../locales/pt-BR.ftl"))
}

eclusa_sdk::plugin!(manifest(), transformer = Jq);
