//! What a guest says of a job that can run.

use eclusa_core::{Problem, Result, excerpt, problem};
use indexmap::IndexMap;
use serde::Deserialize;

use crate::call::Call;
use crate::run::WARNINGS;
use crate::wit;

/// The most bytes in a job's needs, which are held for as long as the job is.
const NEEDS: usize = 64 << 10;

/// The detail that keeps probation from holding a problem against its plugin.
pub(crate) const INTENDED: &str = "intended";

#[derive(Clone, Debug, Default)]
pub struct Validation {
    pub warnings: Vec<Problem>,
    traits: Vec<Capability>,
    pub needs: Needs,
}

/// A guest's promise. The WIT package describes each.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Capability {
    Stateless,
    NewestFirst,
    Continuous,
    Rereads,
    Paired,
    LooksBack,
    Zoned,
    Typed,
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
}

/// What a job needs of the server. The WIT package describes each part.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Needs {
    pub indexes: Vec<Search>,
    pub types: IndexMap<String, String>,
    pub actions: IndexMap<String, Vec<String>>,
    pub features: Vec<String>,
    /// By collection, the paths of its keys.
    pub lookups: IndexMap<String, Vec<String>>,
    /// What late messages can be compared by. Only the guests read it.
    pub order: Option<serde_json::Value>,
    pub parameters: IndexMap<String, ParameterType>,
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

/// What a warning is beside that.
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

/// Whether a plugin refuses on purpose what its former version let pass.
pub fn is_intended(problem: &Problem) -> bool {
    problem.details().get(INTENDED).is_some_and(|flag| flag == true)
}

/// A query that wants an index.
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
    pub fn has(&self, promise: Capability) -> bool {
        self.traits.contains(&promise)
    }

    /// Whether it has said that the job needs this privilege action on the collection.
    pub fn needs_action(&self, collection: &str, action: &str) -> bool {
        self.needs.actions.get(collection).is_some_and(|all| all.iter().any(|own| own == action))
    }

    pub(crate) fn lift(call: &Call, validation: wit::types::Verdict) -> Result<Self> {
        let wit::types::Verdict { warnings, traits, needs } = validation;
        let mut traits: Vec<Capability> = traits
            .into_iter()
            .filter_map(|name| serde_json::from_value(name.into()).ok())
            .collect();
        traits.dedup();
        let needs = match needs.len() {
            0 => Ok(Needs::default()),
            1..=NEEDS => serde_json::from_str(&needs).map_err(|error| excerpt(&error.to_string())),
            bytes => Err(format!("{bytes} > {NEEDS} bytes")),
        };
        let mut needs = needs.map_err(|cause| problem!("plugin_denied-needs", cause = cause))?;
        needs
            .features
            .extend(traits.contains(&Capability::Continuous).then(|| "change-streams".into()));
        Ok(Self {
            warnings: warnings
                .into_iter()
                .take(WARNINGS)
                .map(|warning| call.lift(warning))
                .collect(),
            traits,
            needs,
        })
    }
}
