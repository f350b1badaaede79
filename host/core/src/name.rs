//! Validates names, and suggests corrections for misspelt names.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Problem, Result, excerpt, problem};

/// The candidate that `written` is most likely a misspelling of.
pub fn nearest<'a>(
    written: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let written: String = written.chars().take(100).flat_map(char::to_lowercase).collect();
    let score = |name: &str| strsim::jaro_winkler(&written, &name.to_lowercase());
    let scored = candidates.into_iter().map(|name| (score(name), name));
    let best = scored.filter(|(score, _)| *score > 0.84).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, name)| name)
}

/// The name as one argument of a command that a hint shows.
pub fn shell_word(name: &str) -> String {
    shlex::try_quote(name).unwrap_or(name.into()).into_owned()
}

/// A name must fit in `application/job`, in a route and on a command line.
pub fn check_name(name: &str) -> Result<()> {
    let is_valid = name.starts_with(char::is_alphanumeric)
        && name.chars().count() <= 100
        && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    if is_valid { Ok(()) } else { Err(problem!("config_invalid-name", name = name)) }
}

/// `kind` is `connection`, `application`, `collector` or `delivery`.
pub fn not_found(kind: &str, name: &str, known: impl IntoIterator<Item: ToString>) -> Problem {
    let name = excerpt(name);
    let mut known: Vec<_> = known.into_iter().map(|known| known.to_string()).collect();
    if let Some(near) = nearest(&name, known.iter().map(String::as_str)) {
        return problem!("not_found-near", kind = kind, name = name, near = near);
    }
    if known.is_empty() {
        return problem!("not_found-none", kind = kind, name = name);
    }
    known.truncate(10);
    problem!("not_found-among", kind = kind, name = name, known = known.join(", "))
}

/// What a job, or a plugin, does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// Turns queries into messages.
    Collector,
    /// Turns messages into writes, or sends them to a webhook.
    Delivery,
    /// Reshapes a delivery's messages. A plugin has this role, but no job does.
    Transformer,
}

impl Role {
    #[doc(hidden)]
    pub const ALL: [Self; 3] = [Self::Collector, Self::Delivery, Self::Transformer];

    /// `collector`, `delivery` or `transformer`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Collector => "collector",
            Self::Delivery => "delivery",
            Self::Transformer => "transformer",
        }
    }
}

/// `application/job`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobName {
    pub application: String,
    pub job: String,
}

impl JobName {
    pub fn new(application: &str, job: &str) -> Self {
        Self { application: application.to_owned(), job: job.to_owned() }
    }
}

impl FromStr for JobName {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self> {
        let (application, job) =
            text.split_once('/').ok_or_else(|| problem!("not_found-job_name", name = text))?;
        Ok(Self::new(application, job))
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.application, self.job)
    }
}

/// What a job's state belongs to. It outlives a rename, and is never given to another job.
///
/// It is the job's first name with a random suffix. A job from store format 1 or 2 has no suffix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(String);

impl JobId {
    pub fn new(name: &JobName) -> Self {
        Self(format!("{name}#{:016x}", uuid::Uuid::now_v7().as_u64_pair().1))
    }

    /// The name that the job was made with.
    pub fn first_name(&self) -> JobName {
        self.0.split('#').next().and_then(|name| name.parse().ok()).unwrap_or_default()
    }
}

impl From<String> for JobId {
    fn from(stored: String) -> Self {
        Self(stored)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
