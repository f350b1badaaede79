//! What a token may do, and to what.

use serde::{Deserialize, Serialize};

use crate::{Result, check_name, excerpt, problem};

/// What a token may do within its [`Scope`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TokenRole {
    /// Post to deliveries, and read those messages' receipts.
    Send,
    /// Run collectors, take their messages and acknowledge them.
    Collect,
    /// Read status, metrics and configuration, but no payload.
    View,
    /// Everything above; also read payloads, and fix whatever needs no change to a job's keys.
    Operate,
    /// Everything.
    Admin,
    /// As `Operate`; also save, preview and delete jobs, within what their applications grant.
    Configure,
}

impl TokenRole {
    /// Whether this role may do everything that `other` may do.
    pub fn includes(self, other: Self) -> bool {
        match self {
            Self::Admin => true,
            Self::Configure => other != Self::Admin,
            Self::Operate => !matches!(other, Self::Admin | Self::Configure),
            Self::Send | Self::Collect | Self::View => self == other,
        }
    }

    /// Its name, in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Collect => "collect",
            Self::View => "view",
            Self::Operate => "operate",
            Self::Configure => "configure",
            Self::Admin => "admin",
        }
    }
}

/// Some applications and jobs, each as `application` or `application/job`. The default, with none,
/// is everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
pub struct Scope(#[doc(hidden)] pub Vec<String>);

impl Scope {
    /// Makes a scope of these applications and jobs, which need not exist yet. Fails with
    /// `config_invalid` if a name is malformed.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let checked = |name: &str| match name.splitn(2, '/').all(|part| check_name(part).is_ok()) {
            true => Ok(name.to_owned()),
            false => Err(problem!("config_invalid-scope", name = excerpt(name)).under("scope")),
        };
        names.into_iter().map(|name| checked(name.as_ref().trim())).collect::<Result<_>>().map(Self)
    }

    /// The applications and jobs in the scope. It is empty if the scope covers everything.
    pub fn names(&self) -> &[String] {
        &self.0
    }

    /// Whether the scope includes this whole application, or this `application/job`.
    pub fn covers(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|entry| entry == name || entry == application(name))
    }

    /// Whether the scope includes this application or any of its jobs.
    pub fn touches(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|entry| application(entry) == name)
    }
}

fn application(name: &str) -> &str {
    name.split_once('/').map_or(name, |(application, _)| application)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_covered_only_whole() {
        let scope = Scope::new(["plant", " lab/scans"]).unwrap();
        assert!(["plant", "plant/any", "lab/scans"].iter().all(|name| scope.covers(name)));
        let others = ["plant2", "plant2/any", "lab", "lab/scans2", "lab/scans/x", "", "/plant"];
        assert!(!others.iter().any(|name| scope.covers(name)));
        assert!(scope.touches("lab") && !scope.touches("lab/scans") && !scope.touches("la"));
        assert!(
            ["", "a/", "/b", "a/b/c", "*", "a,b"].iter().all(|name| Scope::new([name]).is_err())
        );
    }
}
