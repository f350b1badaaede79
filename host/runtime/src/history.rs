//! An application's revisions, and the way back to an earlier one.

use std::collections::BTreeMap;

use eclusa_config::Application;
use eclusa_core::{JobName, Problem, Result, Role, problem};
use eclusa_store::{Queue, RevisionRow};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::draft::Draft;
use crate::outline::Outline;
use crate::{Applied, ItemChange, Runtime};

/// An application's settings and its plugins' versions, as a save or a swap left them.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Revision {
    /// Its number within the application, from 1.
    pub number: u64,
    /// When it was made.
    #[cfg_attr(feature = "utoipa", schema(value_type = String, format = DateTime))]
    pub at: Timestamp,
    /// Who made it, as in the audit log.
    pub who: String,
    /// For a rollback, the revision that it has brought back.
    pub restores: Option<u64>,
    /// The version of each plugin.
    pub plugins: BTreeMap<String, String>,
    /// How it differs from the revision before it. It is empty if that one is no longer kept.
    pub changes: Vec<ItemChange>,
}

/// A builder for going back to an earlier revision. See [`Runtime::rolling_back`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Rollback<'a> {
    runtime: &'a Runtime,
    application: &'a str,
    from: Option<u64>,
    to: Option<u64>,
    rewind: bool,
    dry_run: bool,
}

/// What a rollback saved or, in a dry run, would save.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RolledBack {
    /// The revision that was in use.
    pub from: u64,
    /// The revision that is brought back.
    pub to: u64,
    /// The changes and their consequences.
    #[serde(flatten)]
    pub applied: Applied,
}

impl Runtime {
    /// Returns an application's revisions, newest first. The last 50 are kept.
    pub async fn history(&self, application: &str) -> Result<Vec<Revision>> {
        self.host.application(application).await?;
        let mut history = Vec::new();
        let mut before = (0, Outline::default());
        for row in self.host.store.definitions.revisions(application).await?.into_iter().rev() {
            let mut outline = Outline::default();
            outline.add_application(application, &row.definition, &row.ids);
            outline.set_versions(application, &row.versions);
            let pairs =
                if before.0 + 1 == row.number { before.1.pairs(&outline) } else { Vec::new() };
            let changes = pairs.into_iter().filter_map(|pair| pair.change(&[])).collect();
            let RevisionRow { number, at, who, restores, versions, .. } = row;
            let plugins = versions.into_iter().map(|(name, version)| (name, version.to_string()));
            history.push(Revision {
                number,
                at,
                who,
                restores,
                plugins: plugins.collect(),
                changes,
            });
            before = (number, outline);
        }
        history.reverse();
        Ok(history)
    }

    /// Prepares to take an application back to an earlier revision.
    pub fn rolling_back<'a>(&'a self, application: &'a str) -> Rollback<'a> {
        Rollback { runtime: self, application, from: None, to: None, rewind: false, dry_run: false }
    }

    /// Warns if a delivery wrote in the same way in the revisions next to this one. A replay of one
    /// revision would leave their messages wrong. Fails if there has been no such revision.
    pub(crate) async fn warn_of_alike_revisions(
        &self,
        job: &JobName,
        number: u64,
    ) -> Result<Option<Problem>> {
        let queue = self.host.queue(Role::Delivery, job).await?;
        let application = &job.application;
        let mut all = self.host.store.definitions.revisions(application).await?;
        if !(1..=all.first().map_or(0, |last| last.number)).contains(&number) {
            return Err(problem!("not_found-revision", application = application, number = number));
        }
        all.reverse();
        let all = Vec::from_iter(all.iter().map(|row| (row.number, behaviour(row, &queue))));
        let mut runs = all.chunk_by(|(_, a), (_, b)| a == b);
        let run = runs.find(|run| run.iter().any(|(other, _)| *other == number));
        let others = run.into_iter().flatten().filter(|(other, _)| *other != number);
        let others = Vec::from_iter(others.map(|(other, _)| other.to_string())).join(", ");
        let warning =
            || problem!("replay_partial-alike", job = job, revision = number, others = others);
        Ok((!others.is_empty()).then(warning))
    }
}

/// What decides a delivery's writes in a revision.
fn behaviour(row: &RevisionRow, queue: &Queue) -> Option<String> {
    let application = Application::read(&row.application, &row.definition).ok()?;
    let job = application.job(queue.role, row.ids.name_of(queue)?)?;
    let steps =
        job.steps().map(|step| (&step.plugin, row.versions.get(&step.plugin), &step.settings));
    Some(json!([job.collection, Vec::from_iter(steps), application.variables]).to_string())
}

impl Rollback<'_> {
    /// The revision to go back to. By default it is the one before the present one. After a
    /// rollback it is the one before the restored one, so a second rollback goes further back.
    pub fn to(self, number: impl Into<Option<u64>>) -> Self {
        Self { to: number.into(), ..self }
    }

    /// Fails the rollback with `revision_mismatch` unless the application has this revision.
    pub fn from(self, number: impl Into<Option<u64>>) -> Self {
        Self { from: number.into(), ..self }
    }

    /// Resets a checkpoint that a restored version cannot read to the last one that it can read.
    pub fn rewind(self, rewind: bool) -> Self {
        Self { rewind, ..self }
    }

    /// Runs every check, and saves nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Saves that revision's settings and versions as a new revision. The present secrets stay, and
    /// so does every `enabled`. What was written meanwhile stays too, until it is replayed.
    ///
    /// Fails with `not_found` if there is no such revision, or as [`Runtime::apply`] does.
    pub async fn save(self) -> Result<RolledBack> {
        let Self { runtime, application, rewind, dry_run, .. } = self;
        let definitions = &runtime.host.store.definitions;
        let mut draft = Draft::open(runtime, dry_run).await?;
        let from = draft.stored.application(application)?.number;
        if self.from.is_some_and(|expected| expected != from) {
            return Err(problem!("revision_mismatch"));
        }
        let parent = definitions.find_revision(application, from).await?.parent;
        let to = self
            .to
            .or(parent)
            .ok_or_else(|| problem!("not_found-parent", application = application))?;
        let revision = definitions.find_revision(application, to).await?;
        Box::pin(draft.restore(application, revision, rewind)).await?;
        Ok(RolledBack { from, to, applied: draft.save().await? })
    }
}
