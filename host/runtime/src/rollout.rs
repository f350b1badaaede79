//! Tries, swaps or rolls back a plugin's version in every application that uses the plugin.

use std::collections::BTreeMap;
use std::time::Duration;

use eclusa_checks::trial::{Traffic, Trial};
use eclusa_core::{Problem, Result, problem};
use eclusa_store::{Pin, PluginRow, Swap, SwapCause};
use jiff::Timestamp;
use serde::Serialize;

use crate::{Candidate, Runtime};

/// While a process serves, a rollout waits this long after 1, 2, 4, 8… swaps and after the last. So
/// probation meets a bad version while few applications have it.
const OBSERVATION: Duration = Duration::from_secs(2);

/// A version of a plugin for all applications. See [`Runtime::rollout`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Rollout<'a> {
    runtime: &'a Runtime,
    label: &'a str,
    traffic: Traffic,
    if_same: bool,
    probation: bool,
    rewind: bool,
    dry_run: bool,
}

/// What a rollout did or, in a dry run, would do.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RolledOut {
    /// The swap that was made in each application.
    pub swaps: BTreeMap<String, Swap>,
    /// The applications that it has not changed, because it stopped.
    pub left: Vec<String>,
    /// Why it stopped. The swaps before that stand, and the same rollout can be run again.
    pub stopped: Option<Problem>,
}

impl Runtime {
    /// Prepares to try, use or leave the plugin `name@version` in every application that uses it.
    pub fn rollout<'a>(&'a self, label: &'a str) -> Rollout<'a> {
        Rollout {
            runtime: self,
            label,
            traffic: Traffic::default(),
            if_same: false,
            probation: true,
            rewind: false,
            dry_run: false,
        }
    }
}

impl Rollout<'_> {
    /// As [`Candidate::last`].
    pub fn last(mut self, count: impl Into<Option<u64>>) -> Self {
        self.traffic.last = count.into();
        self
    }

    /// As [`Candidate::since`].
    pub fn since(mut self, time: impl Into<Option<Timestamp>>) -> Self {
        self.traffic.since = time.into();
        self
    }

    /// As [`Candidate::if_same`], which must hold in every application.
    pub fn if_same(self, if_same: bool) -> Self {
        Self { if_same, ..self }
    }

    /// As [`Candidate::probation`].
    pub fn probation(self, probation: bool) -> Self {
        Self { probation, ..self }
    }

    /// As in [`Runtime::roll_back`].
    pub fn rewind(self, rewind: bool) -> Self {
        Self { rewind, ..self }
    }

    /// Runs every check, and changes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Runs a trial in each application. Fails as [`Candidate::compare`] does.
    pub async fn compare(self) -> Result<Vec<Trial>> {
        let plugin = self.runtime.find_plugin(self.label).await?;
        let mut trials = Vec::new();
        for application in self.users(&plugin.name).await?.keys() {
            trials.push(Box::pin(self.candidate(application).compare()).await?);
        }
        Ok(trials)
    }

    /// Checks every application, and then swaps one at a time. It stops as soon as probation finds
    /// the version bad in one of them.
    ///
    /// Fails as [`Candidate::swap`] does if any application fails its check. Nothing is changed then.
    pub async fn swap(self) -> Result<RolledOut> {
        let store = &self.runtime.host.store;
        let plugin = self.runtime.find_plugin(self.label).await?;
        let mut users = self.users(&plugin.name).await?;
        users.retain(|_, pin| {
            pin.version != plugin.version || !self.probation && pin.baseline().is_some()
        });
        let mut planned = RolledOut::default();
        for name in users.keys() {
            let check = self.candidate(name).if_same(self.if_same).dry_run(true).swap();
            planned.swaps.extend(Box::pin(check).await?.map(|swap| (name.clone(), swap)));
        }
        if self.dry_run {
            return Ok(planned);
        }
        let is_watched = self.probation && store.leases.is_served().await?;
        let mut done = RolledOut { left: users.into_keys().collect(), ..RolledOut::default() };
        let mut revision = store.definitions.revision().await?;
        while done.stopped.is_none()
            && let Some(name) = done.left.first().cloned()
        {
            let swap = Box::pin(self.candidate(&name).swap()).await;
            if !done.record(name, swap) {
                break;
            }
            if is_watched && (done.swaps.len().is_power_of_two() || done.left.is_empty()) {
                tokio::time::sleep(OBSERVATION).await;
            }
            // A swap is one change to the store. Any further change may be a rollback.
            let expected =
                std::mem::replace(&mut revision, store.definitions.revision().await?) + 1;
            if revision != expected {
                done.stopped = self.first_failure(&plugin, &done.swaps).await?;
            }
        }
        Ok(done)
    }

    /// Checks every application that uses the version, and then rolls back one at a time. A bare
    /// `name` means the version that any application was last swapped to.
    ///
    /// Fails as [`Runtime::roll_back`] does if any application fails its check. Nothing is changed
    /// then.
    pub async fn roll_back(self) -> Result<RolledOut> {
        let plugin = self.runtime.find_plugin(self.label).await?;
        let users = self.users(&plugin.name).await?;
        let version = match self.label.contains('@') {
            true => plugin.version.to_string(),
            false => self.last_swapped_to(&plugin.name, &users).await?,
        };
        let label = format!("{}@{version}", plugin.name);
        let users = users.into_iter().filter(|(_, pin)| pin.version.to_string() == version);
        // An application that has begun with this version has nothing to go back to.
        let (names, first): (Vec<_>, Vec<_>) = users.partition(|(_, pin)| pin.previous.is_some());
        let mut done = RolledOut::default();
        for dry_run in [true, false].into_iter().take(if self.dry_run { 1 } else { 2 }) {
            done = RolledOut {
                left: names.iter().map(|(name, _)| name.clone()).collect(),
                ..RolledOut::default()
            };
            for (name, _) in &names {
                let undo = self.runtime.undo_swap(name, Some(&label), self.rewind, dry_run);
                if !done.record(name.clone(), Box::pin(undo).await.map(Some)) {
                    break;
                }
            }
            if let Some(refusal) = done.stopped.take_if(|_| dry_run) {
                return Err(refusal);
            }
        }
        let unmoved =
            first.first().map(|(name, _)| problem!("not_found-previous", application = name));
        done.stopped = done.stopped.or(unmoved);
        done.left.extend(first.into_iter().map(|(name, _)| name));
        Ok(done)
    }

    fn candidate<'b>(&'b self, application: &'b str) -> Candidate<'b> {
        let candidate = self.runtime.candidate(application, self.label).probation(self.probation);
        candidate.last(self.traffic.last).since(self.traffic.since)
    }

    /// The pin of each application that uses the plugin.
    async fn users(&self, plugin: &str) -> Result<BTreeMap<String, Pin>> {
        let applications =
            self.runtime.host.store.definitions.load().await?.applications.into_iter();
        Ok(applications
            .filter_map(|(name, mut row)| Some((name, row.pins.remove(plugin)?)))
            .collect())
    }

    async fn last_swapped_to(&self, plugin: &str, users: &BTreeMap<String, Pin>) -> Result<String> {
        let mut swaps = Vec::new();
        for name in users.keys() {
            let history = self.runtime.host.store.plugins.swaps(name).await?.into_iter();
            let is_forward =
                |swap: &Swap| matches!(swap.cause, SwapCause::Use | SwapCause::Upgrade);
            swaps.extend(history.filter(is_forward).find(|swap| swap.plugin == plugin));
        }
        let last = swaps.into_iter().max_by_key(|swap| swap.at);
        last.map(|swap| swap.to).ok_or_else(|| problem!("not_found-version", name = plugin))
    }

    /// Why the version is no longer trusted in one of the applications that were swapped to it.
    async fn first_failure(
        &self,
        plugin: &PluginRow,
        swapped: &BTreeMap<String, Swap>,
    ) -> Result<Option<Problem>> {
        let users = self.users(&plugin.name).await?;
        let has_failed = |(name, pin): &(String, Pin)| {
            swapped.contains_key(name) && (pin.version != plugin.version || pin.has_failed)
        };
        let Some((name, _)) = users.into_iter().find(has_failed) else { return Ok(None) };
        let history = self.runtime.host.store.plugins.swaps(&name).await?;
        let cause = history
            .into_iter()
            .find(|swap| swap.plugin == plugin.name)
            .and_then(|swap| swap.problem);
        let label = format!("{}@{}", plugin.name, plugin.version);
        Ok(Some(match cause {
            Some(cause) => cause
                .within("rollout_stopped-failed", vec![("application", name), ("plugin", label)]),
            None => problem!("rollout_stopped-left", application = name, plugin = label),
        }))
    }
}

impl RolledOut {
    /// Records the outcome for the first application that is left. Returns whether to go on.
    fn record(&mut self, name: String, outcome: Result<Option<Swap>>) -> bool {
        match outcome {
            Ok(swap) => {
                self.left.remove(0);
                self.swaps.extend(swap.map(|swap| (name, swap)));
            }
            Err(problem) => self.stopped = Some(problem),
        }
        self.stopped.is_none()
    }
}
