use std::fmt;

use serde_json::{Value, json};

/// A plugin's name, version, schemas and translations.
#[derive(Clone, Debug)]
pub struct Manifest(Value);

impl Manifest {
    /// A plugin called `name`, at a semantic `version`. It reads checkpoints of format 1.
    pub fn new(name: &str, version: &str) -> Self {
        Self(json!({ "name": name, "version": version, "checkpoint_formats": [1] }))
            .translations("en", include_str!("../locales/en.ftl"))
            .translations("pt-BR", include_str!("../locales/pt-BR.ftl"))
    }

    /// Gives the JSON Schema of a role's settings: `collector`, `delivery` or `transformer`.
    #[must_use]
    pub fn schema(mut self, role: &str, schema: Value) -> Self {
        self.0["schemas"][role] = schema;
        self
    }

    /// Lists the checkpoint formats that the collector can read.
    #[must_use]
    pub fn checkpoint_formats(mut self, formats: &[u32]) -> Self {
        self.0["checkpoint_formats"] = formats.into();
        self
    }

    /// Adds Fluent entries for `en` or `pt-BR`, for use by [`problem!`](crate::problem).
    #[must_use]
    pub fn translations(mut self, language: &str, entries: &str) -> Self {
        let catalogue = &mut self.0["translations"][language];
        *catalogue = format!("{}\n{entries}", catalogue.as_str().unwrap_or_default()).into();
        self
    }
}

/// The manifest as JSON.
impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
