//! Which version of each plugin an application gets.

use std::collections::{BTreeMap, HashMap};

use eclusa_config::{Application, BUILT_IN, Job};
use eclusa_core::{Code, Party, Problem, Result, Role, Text, problem};
use eclusa_sandbox::plugin::BuiltIn;
use eclusa_store::{JobIds, Pin, SwapCause, was_rolled_back};
use semver::Version;

use super::{Draft, bad_reference, left_out};

impl Draft<'_> {
    /// Chooses each plugin's version. A plugin stays at the version in use, unless its entry in
    /// `versions` is new or changed. So applying the same file again does not undo a swap.
    pub(super) async fn pin(&mut self, application: &Application) -> Result<BTreeMap<String, Pin>> {
        let former = self.before.applications.get(&application.name).map(left_out::put_back);
        let saved = self.before.applications.get(&application.name).map(|row| row.pins.clone());
        let former = former.as_ref();
        let mut pins = BTreeMap::new();
        for plugin in application.plugins() {
            let restored =
                self.restoring.as_ref().and_then(|rollback| rollback.versions.get(plugin)).cloned();
            let asked = restored.as_ref().or(application.versions.get(plugin));
            let was_asked = former
                .and_then(|row| row.definition["versions"][plugin].as_str()?.trim().parse().ok());
            let mut pin = former.and_then(|row| row.pins.get(plugin));
            // The version of a job that was left out may have been removed since.
            if let Some(Pin { version, .. }) = pin
                && saved.as_ref().is_some_and(|pins| !pins.contains_key(plugin))
                && (BuiltIn::named(plugin).is_some()
                    || self.host.store.plugins.get(plugin, version).await?.is_none())
            {
                pin = None;
            }
            let mut pin = match pin {
                Some(pin) => pin.clone(),
                None => Pin::new(match asked {
                    Some(asked) => self.expect_added(plugin, asked).await?,
                    None => {
                        let chosen = self.choose(&application.name, plugin).await;
                        chosen.map_err(|problem| problem.under(&naming_key(application, plugin)))?
                    }
                }),
            };
            match asked.filter(|asked| **asked != pin.version) {
                Some(asked) if restored.is_none() && was_asked.as_ref() == Some(asked) => {
                    let warning = problem!(
                        "setting_ignored-version",
                        plugin = plugin,
                        asked = asked,
                        version = pin.version,
                        application = application.name
                    );
                    let field = format!("applications.{}.versions.{plugin}", application.name);
                    self.applied.warnings.push(warning.under(&field));
                }
                Some(asked) => {
                    let version = self.expect_added(plugin, asked).await?;
                    let loaded = self.host.plugin(plugin, &version).await?;
                    let formats = &loaded.manifest.checkpoint_formats;
                    let cause = self.cause_of_swap(&application.name, plugin, &version).await?;
                    let swap = pin.swap(plugin, version, formats, cause);
                    self.change.swaps.push((application.name.clone(), swap));
                }
                None => {}
            }
            pins.insert(plugin.clone(), pin);
        }
        Ok(pins)
    }

    /// A rollback of the application to a version that was itself rolled back is a new swap to it,
    /// with a probation.
    async fn cause_of_swap(
        &mut self,
        application: &str,
        plugin: &str,
        to: &Version,
    ) -> Result<SwapCause> {
        if self.restoring.is_none() {
            return Ok(SwapCause::Use);
        }
        if !was_rolled_back(&self.host.store.plugins.swaps(application).await?, plugin, to) {
            return Ok(SwapCause::Rollback);
        }
        let label = format!("{plugin}@{to}");
        self.applied.warnings.push(problem!(
            "rollback_at_risk-failed",
            plugin = label,
            application = application
        ));
        Ok(SwapCause::Use)
    }

    /// Refuses a configuration that changes a plugin's settings, and asks for a version of it that
    /// has been rolled back. The version in use would run under settings that were written for that.
    pub(super) async fn check_asked_versions(
        &self,
        application: &Application,
        ids: &JobIds,
        pins: &BTreeMap<String, Pin>,
    ) -> Result<()> {
        let name = &application.name;
        let Some(former) = self.before.applications.get(name).filter(|_| self.is_whole) else {
            return Ok(());
        };
        for (plugin, asked) in &application.versions {
            let version = &pins[plugin].version;
            if asked == version
                || !was_rolled_back(&self.host.store.plugins.swaps(name).await?, plugin, asked)
            {
                continue;
            }
            let settings = |job: &Job| {
                let steps = job.steps().filter(|step| step.plugin == *plugin);
                Vec::from_iter(
                    steps.map(|step| step.settings.clone()).filter(|keys| !keys.is_empty()),
                )
            };
            let saved = Application::read(name, &former.definition)?.jobs;
            let saved = saved.iter().map(|job| (former.queue(job.role, &job.name), settings(job)));
            let saved = HashMap::<_, _>::from_iter(saved);
            let is_edited = |job: &&Job| {
                settings(job)
                    != saved.get(&ids.queue(job.role, &job.name)).cloned().unwrap_or_default()
            };
            if let Some(job) =
                application.jobs.iter().filter(|job| job.uses(plugin)).find(is_edited)
            {
                let problem = problem!(
                    "plugin_incompatible-asked",
                    job = job.name,
                    plugin = plugin,
                    asked = asked,
                    version = version,
                    application = name
                );
                return Err(problem.under(&format!("applications.{name}.versions.{plugin}")));
            }
        }
        Ok(())
    }

    /// Makes the application use this plugin version, in this draft only.
    pub(crate) fn override_pin(&mut self, application: &str, plugin: String, version: Version) {
        if let Some(row) = self.before.applications.get_mut(application) {
            row.pins.insert(plugin, Pin::new(version));
        }
    }

    async fn expect_added(&self, plugin: &str, version: &Version) -> Result<Version> {
        let missing =
            || bad_reference(problem!("not_found-plugin", name = format!("{plugin}@{version}")));
        if BuiltIn::find(plugin, version).is_some() {
            return Ok(version.clone());
        }
        let row = self.host.store.plugins.get(plugin, version).await?;
        row.map(|row| row.version).ok_or_else(|| missing().under("versions"))
    }

    /// Picks this build's built-in version, or else the highest release that was not rolled back.
    async fn choose(&mut self, application: &str, plugin: &str) -> Result<Version> {
        let history = self.host.store.plugins.swaps(application).await?;
        let mut added = self.host.store.plugins.all().await?;
        added.retain(|row| row.name == plugin);
        // A store may have had a plugin of its own by the name of a built-in transformer.
        let is_taken = plugin != BUILT_IN && added.iter().any(|row| !row.built_in);
        let built_in = BuiltIn::named(plugin).filter(|_| !is_taken).map(BuiltIn::version);
        let is_built_in = |version: &Version| Some(version) == built_in.as_ref();
        let added = added.into_iter().filter(|row| !is_taken || !row.built_in);
        let mut versions = Vec::from_iter(added.map(|row| row.version).chain(built_in.clone()));
        let entry = if versions.is_empty() { "not_found-plugin" } else { "not_found-rolled_back" };
        versions.retain(|version| !was_rolled_back(&history, plugin, version));
        let is_release = |version: &Version| version.pre.is_empty() || is_built_in(version);
        if let Some(highest) = versions.iter().max().filter(|_| !versions.iter().any(is_release)) {
            let problem = problem!("not_found-release", name = plugin, version = highest);
            return Err(bad_reference(problem));
        }
        versions.retain(is_release);
        let chosen =
            versions.into_iter().max_by_key(|version| (is_built_in(version), version.clone()));
        let chosen = chosen.ok_or_else(|| bad_reference(problem!(entry, name = plugin)))?;
        if !is_built_in(&chosen) {
            let named = self.applied.plugins.entry(application.to_owned()).or_default();
            named.push(format!("{plugin}@{chosen}"));
        }
        Ok(chosen)
    }
}

/// Has a plugin's refusal of a job name the version, since a save may not say which one it means.
/// The code and the field stay as they are.
pub(super) fn naming_version(
    problem: Problem,
    plugin: &str,
    pins: &BTreeMap<String, Pin>,
) -> Problem {
    let is_refusal = matches!(problem.party(), Party::Configuration | Party::Other)
        && !matches!(
            problem.kind(),
            Code::NotFound | Code::PluginIncompatible | Code::PluginInvalid
        );
    let Some(pin) = pins.get(plugin).filter(|_| is_refusal && BuiltIn::named(plugin).is_none())
    else {
        return problem;
    };
    let label = format!("{plugin}@{}", pin.version);
    let text = |language| {
        let named =
            problem!("config_invalid-refused", plugin = label, cause = problem.message(language));
        let hint = problem.hint(language).or(named.hint(language));
        Text { message: named.message(language).into(), hint: hint.map(Into::into) }
    };
    let field = problem.field().map(Into::into);
    Problem::from_parts(problem.code().into(), text, field, problem.details().clone())
        .with("plugin", label.as_str())
}

/// The key, within its application, that names a plugin.
fn naming_key(application: &Application, plugin: &str) -> String {
    let of_job = |job: &Job| {
        let step = job.steps().find(|step| step.plugin == plugin)?;
        let key = if step.role == Role::Transformer { &step.key } else { "plugin" };
        Some(format!("{}.{}.{key}", job.section().key(), job.name.job))
    };
    let is_default = application.plugin == plugin;
    application.jobs.iter().filter(|_| !is_default).find_map(of_job).unwrap_or("plugin".into())
}
