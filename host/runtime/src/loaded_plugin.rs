//! Inspects, tests and tries a plugin's file without adding it.

use std::fmt;
use std::sync::Arc;

use eclusa_checks::trial::{self, Overrides, Traffic, Trial};
use eclusa_core::Result;
use eclusa_sandbox::plugin::Plugin;
use jiff::Timestamp;
use semver::Version;
use serde_json::{Map, Value};

use crate::plugins::Admitted;
use crate::{Payloads, PluginDetails, PluginSummary, Rehearsal, Rehearsed, Runtime};

/// A plugin that is compiled, and is not in the store. See [`Runtime::load_plugin`].
///
/// Problems and trials give its version with the start of its digest, as in `1.0.0+3fa1c2d4e5f6`.
pub struct LoadedPlugin<'a> {
    runtime: &'a Runtime,
    details: PluginDetails,
    version: Version,
    /// The host finds the plugin by its version for as long as this is held.
    _plugin: Arc<Plugin>,
}

/// What a [`LoadedPlugin`] is tried on.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TrialOptions {
    /// As [`Candidate::last`](crate::Candidate::last).
    pub last: Option<u64>,
    /// As [`Candidate::since`](crate::Candidate::since).
    pub since: Option<Timestamp>,
    /// JSON Lines that take the place of a delivery's retained messages. A collector makes a first
    /// run in which every query finds them.
    pub input: Option<String>,
    /// The file's settings, in place of those that each job has for the version in use.
    pub settings: Option<Map<String, Value>>,
}

impl Runtime {
    /// Checks and compiles a WebAssembly component, and stores nothing. It may have the name and the
    /// version of a plugin that was added.
    ///
    /// Fails as [`add_plugin`](Self::add_plugin) does.
    pub async fn load_plugin(&self, file: Vec<u8>) -> Result<LoadedPlugin<'_>> {
        let Admitted { file, digest, signature } = self.admit(file).await?;
        let (plugin, version) = self.host.plugins.load_unadded(&digest, file).await?;
        let summary = PluginSummary {
            name: plugin.manifest.name.clone(),
            version: plugin.manifest.version.to_string(),
            digest,
            built_in: false,
            signed: signature.is_some(),
            added_at: Timestamp::now(),
            applications: Vec::new(),
        };
        let details = PluginDetails::of(summary, &plugin);
        Ok(LoadedPlugin { runtime: self, details, version, _plugin: plugin })
    }
}

impl LoadedPlugin<'_> {
    /// What it says of itself. No application uses it, and `added_at` is when it was loaded.
    pub fn details(&self) -> &PluginDetails {
        &self.details
    }

    /// As [`Runtime::rehearse`].
    pub async fn rehearse(&self, rehearsal: &Rehearsal) -> Result<Rehearsed> {
        let name = &self.details.summary.name;
        self.runtime.rehearse_version(name, self.version.clone(), rehearsal).await
    }

    /// Runs it beside the version in use, in an `application` or in one `application/job`.
    ///
    /// Fails as [`Candidate::compare`](crate::Candidate::compare) does, or with `payload_invalid` if
    /// the input is not JSON.
    pub async fn compare(&self, target: &str, options: &TrialOptions) -> Result<Trial> {
        let host = &self.runtime.host;
        let (application, job) = match target.split_once('/') {
            Some((application, job)) => (application, Some(job)),
            None => (target, None),
        };
        let limit = host.application(application).await?.config.limits.message;
        let input = options.input.as_deref().map(|text| Payloads::JsonLines(text).split(limit));
        let input = input.transpose()?;
        let overrides =
            Overrides { job, input: input.as_ref(), settings: options.settings.as_ref() };
        let traffic = Traffic { last: options.last, since: options.since };
        let name = &self.details.summary.name;
        Ok(trial::of_version(host, application, name, &self.version, traffic, overrides).await?.0)
    }
}

impl fmt::Debug for LoadedPlugin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadedPlugin").field("details", &self.details).finish_non_exhaustive()
    }
}
