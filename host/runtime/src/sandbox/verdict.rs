//! What a guest says of a job that can run.

use indexmap::IndexMap;
use serde::Deserialize;

use super::call::Call;
use super::run::WARNINGS;
use super::wit;
use crate::problem::{Problem, Result, excerpt, problem};

/// The most bytes in a job's needs, which are held for as long as the job is.
const NEEDS: usize = 64 << 10;

/// The detail that keeps probation from holding a problem against its plugin.
pub(super) const INTENDED: &str = "intended";

#[derive(Clone, Debug, Default)]
pub(crate) struct Verdict {
    pub(crate) warnings: Vec<Problem>,
    traits: Vec<Trait>,
    pub(crate) needs: Needs,
}

/// A guest's promise. The WIT package describes each.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Trait {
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
pub(crate) struct Needs {
    pub(crate) indexes: Vec<Search>,
    pub(crate) types: IndexMap<String, String>,
    pub(crate) actions: IndexMap<String, Vec<String>>,
    pub(crate) features: Vec<String>,
    /// By collection, the paths of its keys.
    pub(crate) lookups: IndexMap<String, Vec<String>>,
    /// What late messages can be compared by. Only the guests read it.
    pub(crate) order: Option<serde_json::Value>,
    pub(crate) parameters: IndexMap<String, ParameterType>,
}

/// The one type that a job reads a parameter as.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ParameterType {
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
pub(crate) enum Severity {
    /// The doctor shows it.
    Finding,
    /// The doctor shows it, and saving refuses a job that is new or edited.
    Refusal,
}

impl Severity {
    pub(crate) fn of(warning: &Problem) -> Option<Self> {
        Self::deserialize(warning.details().get("severity")?).ok()
    }
}

/// Whether a plugin refuses on purpose what its former version let pass.
pub(crate) fn is_intended(problem: &Problem) -> bool {
    problem.details().get(INTENDED).is_some_and(|flag| flag == true)
}

/// A query that wants an index.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Search {
    pub(crate) equal: Vec<String>,
    pub(crate) sort: IndexMap<String, i8>,
    pub(crate) range: Vec<String>,
    pub(crate) whole: bool,
    pub(crate) implies: Vec<serde_json::Value>,
}

impl Verdict {
    pub(crate) fn has(&self, promise: Trait) -> bool {
        self.traits.contains(&promise)
    }

    /// Whether it has said that the job needs this privilege action on the collection.
    pub(crate) fn needs_action(&self, collection: &str, action: &str) -> bool {
        self.needs.actions.get(collection).is_some_and(|all| all.iter().any(|own| own == action))
    }

    pub(super) fn lift(call: &Call, verdict: wit::types::Verdict) -> Result<Self> {
        let wit::types::Verdict { warnings, traits, needs } = verdict;
        let mut traits: Vec<Trait> = traits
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
        needs.features.extend(traits.contains(&Trait::Continuous).then(|| "change-streams".into()));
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
