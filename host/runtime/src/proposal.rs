//! Tries a configuration beside the saved one.

use eclusa_checks::trial::{self, Effects, Traffic, Trial};
use eclusa_config::Configuration;
use eclusa_core::Result;
use eclusa_engine::application::Application;
use futures_util::future::join_all;
use jiff::Timestamp;
use serde::Serialize;

use crate::draft::Draft;
use crate::{Applied, ItemChange, Runtime};

/// A configuration that might be saved. See [`Runtime::trying`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Proposal<'a> {
    runtime: &'a Runtime,
    configuration: &'a Configuration,
    traffic: Traffic,
}

/// What a configuration would change, and what its jobs would do differently.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Tried {
    /// The plan, as a dry run gives it.
    pub applied: Applied,
    /// One for each saved application that the configuration names, or whose connection it changes.
    pub trials: Vec<Trial>,
}

impl Runtime {
    /// Prepares to run a configuration beside the saved one, without saving it.
    pub fn trying<'a>(&'a self, configuration: &'a Configuration) -> Proposal<'a> {
        Proposal { runtime: self, configuration, traffic: Traffic::default() }
    }
}

impl Proposal<'_> {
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

    /// Runs the saved and the new revision of each application side by side, on the deliveries'
    /// retained messages and each collector's next page. Nothing is written or saved.
    ///
    /// Fails as [`Runtime::check`] does, or with the problem that keeps a job from being compared.
    pub async fn compare(self) -> Result<Tried> {
        let host = &self.runtime.host;
        let mut draft = Draft::of(self.runtime, self.configuration, true).await?;
        Box::pin(draft.plan()).await?;
        host.invalidate_snapshots();
        let Applied { applications, changes, .. } = &draft.applied;
        let has_new_url = |item: &&ItemChange| {
            item.kind == "webhook"
                && item.keys.iter().any(|key| key == "url" || key == "secret_url")
        };
        let new_urls =
            Vec::from_iter(changes.iter().filter(has_new_url).map(|item| item.name.clone()));
        let effects = Effects { moves: &draft.change.checkpoint_moves, new_urls: &new_urls };
        let mut trials = Vec::new();
        for (name, row) in draft.stored.applications.iter().filter(|(_, row)| row.number > 0) {
            let has_moved = || {
                changes.iter().any(|it| {
                    it.kind == "connection" && row.connections().any(|name| *name == it.name)
                })
            };
            if applications.contains(name) || has_moved() {
                let databases = row.connections().map(|name| draft.database(name));
                let databases = databases.collect::<Result<Vec<_>>>()?;
                let candidate = Application::new(name, row.clone(), &databases)?;
                let trial = trial::of_revision(host, &candidate, effects, self.traffic).await;
                join_all(databases.iter().map(|database| database.close())).await;
                trials.push(trial?);
            }
        }
        Ok(Tried { applied: draft.applied, trials })
    }
}

impl Tried {
    /// The messages that were compared, in all applications.
    pub fn compared(&self) -> u64 {
        self.trials.iter().map(|trial| trial.compared).sum()
    }

    /// How many of them differ.
    pub fn different(&self) -> u64 {
        self.trials.iter().map(|trial| trial.different).sum()
    }
}
