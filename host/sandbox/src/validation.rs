//! The result of a guest's validation of a job.

use eclusa_core::{Problem, Result, excerpt, problem};
use indexmap::IndexMap;
use serde::Deserialize;

use crate::call::Call;
use crate::run::MAX_WARNINGS;
use crate::wit;

/// The size limit of a job's needs, which stay in memory as long as the job does.
const MAX_NEEDS_BYTES: usize = 64 << 10;

/// The detail that keeps probation from counting a problem against the plugin.
pub(crate) const INTENDED: &str = "intended";

#[derive(Clone, Debug, Default)]
pub struct Validation {
    pub warnings: Vec<Problem>,
    capabilities: Vec<Capability>,
    pub needs: Needs,
}

/// A guarantee that a guest gives about a job. The WIT package describes each one.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Capability {
    Stateless,
    NewestFirst,
    Continuous,
    Copies,
    Rereads,
    Paired,
    LooksBack,
    Zoned,
    Typed,
    Bson,
    Events,
    Partial,
    Uncopied,
    Untyped,
    Unordered,
    NewestWins,
    Coalesces,
    Objects,
    Verbatim,
    Mirror,
    Database,
    Stateful,
}

/// What a job needs of the server. The WIT package describes each part.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Needs {
    pub indexes: Vec<Search>,
    pub types: IndexMap<String, String>,
    pub actions: IndexMap<String, Vec<String>>,
    pub features: Vec<String>,
    /// The key paths of the lookups, by collection.
    pub lookups: IndexMap<String, Vec<String>>,
    /// How to order late messages. Only guests read this value.
    pub order: Option<serde_json::Value>,
    pub parameters: IndexMap<String, ParameterType>,
    /// The name under which a mirror shares its copy.
    pub origin: Option<String>,
    /// A digest of what selects a collector's documents. The host only compares it.
    pub selection: Option<String>,
    /// A digest of a collector's post-collect update.
    pub post_collect: Option<String>,
    /// Which documents a collector takes. Only saving reads it, and ignores a form it does not know.
    pub reads: Option<serde_json::Value>,
    /// As `reads`, for what a delivery writes.
    pub writes: Option<serde_json::Value>,
}

/// The one type that a job reads a parameter as.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ParameterType {
    Integer,
    Double,
    Date,
    Hexadecimal,
    Text,
    #[serde(other)]
    Unknown,
}

/// The extra effect of a warning, besides being shown when the job is saved.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// The doctor shows it.
    Finding,
    /// The doctor shows it, and saving refuses a job that is new or edited.
    Refusal,
}

impl Severity {
    pub fn of(warning: &Problem) -> Option<Self> {
        Self::deserialize(warning.details().get("severity")?).ok()
    }
}

/// Whether a plugin refuses on purpose something that its earlier version accepted.
pub fn is_intended(problem: &Problem) -> bool {
    problem.details().get(INTENDED).is_some_and(|flag| flag == true)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Search {
    pub equal: Vec<String>,
    pub sort: IndexMap<String, i8>,
    pub range: Vec<String>,
    pub whole: bool,
    pub implies: Vec<serde_json::Value>,
}

impl Validation {
    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    /// Whether the guest said that the job needs this privilege action on the collection.
    pub fn needs_action(&self, collection: &str, action: &str) -> bool {
        self.needs.actions.get(collection).is_some_and(|all| all.iter().any(|name| name == action))
    }

    pub(crate) fn lift(call: &Call, validation: wit::types::Verdict) -> Result<Self> {
        let wit::types::Verdict { warnings, traits, needs } = validation;
        let known = traits.into_iter().filter_map(|name| serde_json::from_value(name.into()).ok());
        let mut capabilities: Vec<Capability> = known.collect();
        capabilities.dedup();
        let needs = match needs.len() {
            0 => Ok(Needs::default()),
            1..=MAX_NEEDS_BYTES => {
                serde_json::from_str(&needs).map_err(|error| excerpt(&error.to_string()))
            }
            bytes => Err(format!("{bytes} > {MAX_NEEDS_BYTES} bytes")),
        };
        let mut needs = needs.map_err(|cause| problem!("plugin_denied-needs", cause = cause))?;
        needs.features.extend(
            capabilities.contains(&Capability::Continuous).then(|| "change-streams".into()),
        );
        let warnings = warnings.into_iter().take(MAX_WARNINGS).map(|warning| call.lift(warning));
        Ok(Self { warnings: warnings.collect(), capabilities, needs })
    }
}
