//! Report by exception: a reading passes only if it differs enough from the last one that passed.
//!
//! Invariants: the result depends only on the readings, their order and their times, and not on how
//! they fall into calls. A payload that passes is unchanged. Numbers are compared exactly, in
//! decimal. The stored state must stay readable by later versions.

mod band;
mod decimal;
mod host;
mod memory;
mod reading;
mod settings;
#[cfg(test)]
mod tests;

use eclusa_sdk::{Job, Manifest, Problem, TextTransformer, Trait, Verdict, serde_json};

use self::host::{Host, Imports};
use self::memory::{Memory, Passed};
use self::reading::{Datum, Key};
use self::settings::Settings;

struct Deadband<H> {
    settings: Settings,
    memory: Memory<H>,
}

impl<H: Host> TextTransformer for Deadband<H> {
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem> {
        verdict.promise(Trait::Stateful);
        let settings = Settings::read(&job.settings)?;
        Ok(Self { memory: Memory::new(&settings), settings })
    }

    fn prepare(&mut self, payloads: &[&str]) -> Result<(), Problem> {
        let keys = payloads.iter().flat_map(|payload| Key::of(payload, &self.settings.keys));
        self.memory.load(keys.map(|key| key.to_json()));
        Ok(())
    }

    fn transform(&mut self, payload: &str) -> Result<String, Problem> {
        let key = Key::of(payload, &self.settings.keys)?;
        let value = Datum::of(payload, &self.settings.field)?;
        let reading = Passed { value, at: self.time_of(payload)? };
        let name = key.to_json();
        if self.memory.last(&name).is_some_and(|last| self.holds_back(&key, last, &reading)) {
            return Ok(String::new());
        }
        self.memory.remember(name, reading);
        Ok([payload, "\n"].concat())
    }
}

impl<H: Host> Deadband<H> {
    /// `None` if the settings have no use for a time.
    fn time_of(&self, payload: &str) -> Result<Option<i64>, Problem> {
        match &self.settings.time_field {
            Some(path) => reading::time(payload, path).map(Some),
            None => Ok(self.settings.at_least_every.map(|_| H::call_time())),
        }
    }

    fn holds_back(&self, key: &Key, last: &Passed, reading: &Passed) -> bool {
        // Time counts in both directions, so that one reading from a wrong clock silences no key.
        let elapsed = last.at.zip(reading.at).map_or(u64::MAX, |(last, now)| now.abs_diff(last));
        let is_due = self.settings.at_least_every.is_some_and(|interval| elapsed >= interval);
        !is_due && reading.value.is_near(&last.value, self.settings.by.width(&key.names()))
    }
}

fn manifest() -> Manifest {
    let schema = serde_json::from_str(include_str!("../schemas/transformer.json"));
    Manifest::new("deadband", env!("CARGO_PKG_VERSION"))
        .schema("transformer", schema.expect("the schema is JSON"))
        .translations("en", include_str!("../locales/en.ftl"))
        .translations("pt-BR", include_str!("../locales/pt-BR.ftl"))
}

eclusa_sdk::plugin!(manifest(), transformer = Deadband<Imports>);
