//! Compares plugin versions, swaps to a version, and rolls back.

use eclusa_checks::trial::{self, Overrides, Traffic, Trial};
use eclusa_core::{Result, problem};
use eclusa_engine::application::{SwapAction, SwapRequest};
use eclusa_store::Swap;
use jiff::Timestamp;

use crate::Runtime;

/// A version of a plugin that an application might use.
#[derive(Clone, Debug)]
#[must_use]
pub struct Candidate<'a> {
    runtime: &'a Runtime,
    application: &'a str,
    label: &'a str,
    traffic: Traffic,
    if_same: bool,
    probation: bool,
    dry_run: bool,
}

impl Runtime {
    /// Prepares to try the plugin `name@version` in an application, or to swap to it.
    pub fn candidate<'a>(&'a self, application: &'a str, label: &'a str) -> Candidate<'a> {
        Candidate {
            runtime: self,
            application,
            label,
            traffic: Traffic::default(),
            if_same: false,
            probation: true,
            dry_run: false,
        }
    }

    /// Undoes an application's last swap, or its last swap of `plugin`. If `plugin` is given as
    /// `name@version`, that version must be in use. A rollback cannot itself be rolled back. The
    /// plugin's settings from the same save as the swap go back too.
    ///
    /// With `rewind`, a checkpoint that the former version cannot read is reset to the last
    /// checkpoint that it can read.
    ///
    /// Fails with `not_found` if there is no swap to undo, or with `plugin_incompatible` if
    /// `plugin` is not in use, if its settings were changed after the swap, or if the former version
    /// refuses a job or a checkpoint.
    pub async fn roll_back(
        &self,
        application: &str,
        plugin: Option<&str>,
        rewind: bool,
    ) -> Result<Swap> {
        self.undo_swap(application, plugin, rewind, false).await
    }

    /// Runs every check of [`roll_back`](Self::roll_back), and changes nothing.
    ///
    /// Fails if `roll_back` would refuse the rollback.
    pub async fn check_roll_back(
        &self,
        application: &str,
        plugin: Option<&str>,
        rewind: bool,
    ) -> Result<Swap> {
        self.undo_swap(application, plugin, rewind, true).await
    }

    pub(crate) async fn undo_swap(
        &self,
        application: &str,
        plugin: Option<&str>,
        rewind: bool,
        dry_run: bool,
    ) -> Result<Swap> {
        let pins = self.host.application(application).await?.pins.clone();
        let swaps = self.host.store.plugins.swaps(application).await?;
        let last =
            swaps.iter().map(|swap| swap.plugin.as_str()).find(|plugin| pins.contains_key(*plugin));
        let none = || problem!("not_found-previous", application = application);
        let label = plugin.or(last).ok_or_else(none)?;
        let (plugin, from) = match label.split_once('@') {
            Some((plugin, _)) => (plugin, Some(self.find_plugin(label).await?.version)),
            None => (label, None),
        };
        let action = SwapAction::RollBack { rewind };
        let (from, who) = (from.as_ref(), &self.who);
        let request = SwapRequest { application, plugin, from, action, who, dry_run };
        self.host.swap(request).await?.ok_or_else(none)
    }
}

impl Candidate<'_> {
    /// Compares on each delivery's last `count` messages; 1,000 unless [`since`](Self::since) is
    /// set.
    pub fn last(mut self, count: impl Into<Option<u64>>) -> Self {
        self.traffic.last = count.into();
        self
    }

    /// Compares on the messages that each delivery received at this time or later.
    pub fn since(mut self, time: impl Into<Option<Timestamp>>) -> Self {
        self.traffic.since = time.into();
        self
    }

    /// Makes [`swap`](Self::swap) compare the versions first, and swap only if [`Trial::is_same`].
    pub fn if_same(self, if_same: bool) -> Self {
        Self { if_same, ..self }
    }

    /// Whether the version is rolled back automatically if it does worse than the former one within
    /// 24 hours. It is on by default. Turning it off for the version in use ends its probation.
    pub fn probation(self, probation: bool) -> Self {
        Self { probation, ..self }
    }

    /// Makes [`swap`](Self::swap) run every check, and change nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Runs the candidate beside the version in use, on the deliveries' retained messages and each
    /// collector's next page. Nothing is written, and no checkpoint moves.
    ///
    /// Fails with `plugin_incompatible` if the application does not use the plugin or the candidate
    /// refuses a job, or with the problem that keeps a job from being compared.
    pub async fn compare(self) -> Result<Trial> {
        let row = self.runtime.find_plugin(self.label).await?;
        let Self { runtime: Runtime { host, .. }, application, traffic, .. } = self;
        let as_saved = Overrides::default();
        Ok(trial::of_version(host, application, &row.name, &row.version, traffic, as_saved)
            .await?
            .0)
    }

    /// Swaps to the candidate. Running calls finish on the old version. Returns `None` if the
    /// candidate was already in use.
    ///
    /// Fails with `plugin_incompatible` if the application does not use the plugin or the candidate
    /// refuses a job or a checkpoint, or with `plugin_differs` if [`if_same`](Self::if_same) finds
    /// a difference or nothing to compare.
    pub async fn swap(self) -> Result<Option<Swap>> {
        let Self { runtime, application, label, traffic, if_same, probation, dry_run } = self;
        let row = runtime.find_plugin(label).await?;
        let (plugin, version) = (&row.name, row.version);
        let Runtime { host, who, .. } = runtime;
        let mut compared_with = None;
        if if_same {
            let (trial, in_use) = trial::of_version(
                host,
                application,
                plugin,
                &version,
                traffic,
                Overrides::default(),
            )
            .await?;
            if !trial.is_same() && in_use != version {
                let Trial { different, compared, .. } = trial;
                return Err(problem!(
                    if compared == 0 { "plugin_differs-untried" } else { "plugin_differs-found" },
                    application = application,
                    plugin = label,
                    different = different,
                    compared = compared
                ));
            }
            compared_with = Some(in_use);
        }
        let action = SwapAction::Use { version, probation };
        let from = compared_with.as_ref();
        host.swap(SwapRequest { application, plugin, from, action, who, dry_run }).await
    }
}
