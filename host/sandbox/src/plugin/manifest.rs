use std::collections::HashMap;

use eclusa_core::{Catalogue, Result, check_name, excerpt, problem};
use semver::Version;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::BuiltIn;

/// The size limit of a manifest, which stays in memory while its plugin is loaded.
const LIMIT: usize = 1 << 20;

#[derive(Debug, Deserialize)]
pub struct Manifest {
    pub name: String,
    pub version: Version,
    #[serde(default)]
    pub schemas: Map<String, Value>,
    #[serde(default)]
    pub checkpoint_formats: Vec<u32>,
    #[serde(default)]
    translations: HashMap<String, String>,
}

impl Manifest {
    pub(super) fn parse(json: &str, digest: &str) -> Result<Self> {
        let invalid = |cause: &dyn ToString| {
            problem!("plugin_invalid-manifest", cause = excerpt(&cause.to_string()))
        };
        if json.len() > LIMIT {
            return Err(invalid(&"it is larger than 1 MiB"));
        }
        let mut manifest: Self = serde_json::from_str(json).map_err(|error| invalid(&error))?;
        check_name(&manifest.name)
            .map_err(|problem| invalid(&problem.message(Default::default())))?;
        if let Some(built_in) = BuiltIn::with_digest(digest) {
            manifest.version = built_in.version();
        }
        Ok(manifest)
    }

    pub(super) fn catalogue(&self) -> Catalogue {
        Catalogue::new(|language| {
            self.translations.get(language.tag()).cloned().unwrap_or_default()
        })
    }
}
