//! A compiled program, and its run on one payload.

use std::cell::Cell;

use eclusa_sdk::json::excerpt;
use eclusa_sdk::{Job, Problem, Verdict, problem};
use jaq_core::data::HasLut;
use jaq_core::load::{Arena, File, Loader};
use jaq_core::{Compiler, Ctx, DataT, Filter, Lut, ValXs, Vars};
use jaq_json::{Error, Val};

use crate::lookups::Lookups;
use crate::source::Source;
use crate::syntax::{self, Term};
use crate::{functions, json, library};

pub(crate) struct Program {
    filter: Filter<Types>,
    variables: Vars<Val>,
    pub(crate) lookups: Lookups,
    /// How many calls of `lookup` the text has.
    lookup_calls: usize,
    /// The last error of one of Eclusa's functions, with the problem that it stands for.
    raised: Cell<Option<(Error, Problem)>>,
}

/// Tells jaq the type of values, and that a function in Rust gets the [`Program`] that calls it.
pub(crate) struct Types;

impl DataT for Types {
    type V<'a> = Val;
    type Data<'a> = &'a Program;
}

impl<'a> HasLut<'a, Types> for &'a Program {
    fn lut(&self) -> &'a Lut<Types> {
        &self.filter.lut
    }
}

impl Program {
    pub(crate) fn compile(
        source: Source,
        term: &Term,
        job: &Job,
        verdict: &mut Verdict,
    ) -> Result<Self, Problem> {
        let natives = library::natives();
        let names = Vec::from_iter(job.variables.keys().map(|name| format!("${name}")));
        let arena = Arena::default();
        let definitions = library::definitions(term, &natives);
        let modules = Loader::new(definitions)
            .load(&arena, File { code: source.0, path: () })
            .expect("the text has been parsed already, and imports nothing");
        let filter = Compiler::default()
            .with_funs(natives)
            .with_global_vars(names.iter().map(String::as_str))
            .compile(modules)
            .map_err(|files| source.undefined(&files[0].1[0]))?;

        let calls = syntax::calls(term);
        for call in &calls {
            if let Err(problem) = functions::check(call, term, verdict) {
                return Err(source.locate(problem, call.name));
            }
        }
        let values = job.variables.values().map(|value| json::read(&value.to_string()));
        Ok(Self {
            filter,
            variables: Vars::new(values.collect::<Result<Vec<_>, _>>()?),
            lookups: Lookups::new(job),
            lookup_calls: calls.iter().filter(|call| call.name == "lookup").count(),
            raised: Cell::default(),
        })
    }

    /// Fetches what the payloads will look up, in few queries. Only a run shows the keys, and a key
    /// can depend on another lookup's answer, so each call in the text may take one more round.
    pub(crate) fn prefetch(&self, payloads: &[&str]) -> Result<(), Problem> {
        for _ in 0..self.lookup_calls {
            let has_fetched = self.lookups.fetch_together(|| {
                let inputs = payloads.iter().copied().flat_map(json::read);
                inputs.flat_map(|input| self.results(input).map_while(Result::ok)).for_each(drop);
            })?;
            if !has_fetched {
                break;
            }
        }
        Ok(())
    }

    /// The results, as JSON Lines.
    pub(crate) fn run(&self, payload: &str) -> Result<String, Problem> {
        let mut lines = String::with_capacity(payload.len() + 1);
        for result in self.results(json::read(payload)?) {
            let value = result.map_err(|exception| {
                self.explain(&exception.get_err().expect("a program has no way to halt"))
            })?;
            json::write(&value, &mut lines)?;
            lines.push('\n');
        }
        Ok(lines)
    }

    /// Turns a function's problem into an error that `try` can catch. If nothing catches it, the
    /// message fails with that problem.
    pub(crate) fn raise(&self, problem: Problem) -> Error {
        let error = Error::str(problem.code());
        self.raised.set(Some((error.clone(), problem)));
        error
    }

    fn results(&self, input: Val) -> ValXs<'_, Val> {
        self.filter.id.run((Ctx::<Types>::new(self, self.variables.clone()), input))
    }

    fn explain(&self, error: &Error) -> Problem {
        match self.raised.take() {
            Some((raised, problem)) if raised == *error => problem,
            _ => problem!("jq_failed", cause = excerpt(&json::text(&error.clone().into_val()))),
        }
    }
}
