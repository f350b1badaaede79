//! Checks each payload against a JSON Schema. A valid one gives no payload, and another the problem
//! `schema_violated`.
//!
//! The validator is written here because each post starts a fresh instance. General libraries
//! compile their meta-schemas first, which takes longer than the rest of the post. This one checks
//! a schema as it compiles it. It follows draft 2020-12, and also reads the keywords of drafts 6 to
//! 2019-09. What it cannot enforce, it refuses or warns of.

mod compile;
mod format;
mod number;
mod operand;
mod reference;
mod schema;
#[cfg(test)]
mod tests;
mod validate;
mod violation;

use eclusa_sdk::serde_json::{self, Value};
use eclusa_sdk::{Job, Manifest, Problem, TextTransformer, Verdict, json, problem};

use self::schema::Schema;

impl TextTransformer for Schema {
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem> {
        let read = |verdict| {
            let text = job.settings.json("schema");
            let text = text.ok_or_else(|| problem!("config_invalid-schema_absent"))?;
            let document = serde_json::from_str(&text).map_err(|error| {
                problem!("config_invalid-schema_json", line = error.line(), column = error.column())
            })?;
            compile::compile(&document, verdict)
        };
        read(verdict).map_err(|problem| problem.at("schema"))
    }

    fn transform(&mut self, payload: &str) -> Result<String, Problem> {
        let mut value = json::parse(payload)?;
        simplify(&mut value);
        self.validate(&value)?;
        Ok(String::new())
    }
}

/// Replaces each wrapper of Extended JSON with its value in the simple format.
fn simplify(value: &mut Value) {
    match value {
        Value::Object(fields)
            if fields.len() == 1 && fields.keys().all(|key| json::is_wrapper(key)) =>
        {
            if let Some(Ok(plain)) =
                json::without_wrappers(&value.to_string()).as_deref().map(json::parse)
            {
                *value = plain;
            }
        }
        Value::Object(fields) => fields.values_mut().for_each(simplify),
        Value::Array(items) => items.iter_mut().for_each(simplify),
        _ => {}
    }
}

fn manifest() -> Manifest {
    let schema = serde_json::from_str(include_str!("../schemas/transformer.json"));
    Manifest::new("json-schema", env!("CARGO_PKG_VERSION"))
        .schema("transformer", schema.expect("the schema is JSON"))
        .translations("en", include_str!("../locales/en.ftl"))
        .translations("pt-BR", include_str!("../locales/pt-BR.ftl"))
}

eclusa_sdk::plugin!(manifest(), transformer = Schema);
