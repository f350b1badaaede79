//! The status of a database mirror, and the operator's choice for one of its collections.

use eclusa_config::{Application, Mirror};
use eclusa_core::{JobName, Problem, Result, Role, not_found, problem};
use eclusa_engine::application::Host;
use eclusa_engine::collect::MirrorProgress;
use eclusa_store::{ApplicationRow, Backlog, Verification};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::json;

use crate::{CollectorStatus, Runtime};

/// The most stopped collections that are listed, and the most that are not covered.
const MAX_LISTED: usize = 100;

/// How long after the end of a copy its last messages may get their time.
const COMMIT_TIME: SignedDuration = SignedDuration::from_millis(250);

/// The status of a database mirror.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct MirrorStatus {
    /// The connection of the source.
    pub from: String,
    /// The connection of the copy.
    pub to: String,
    /// The name under which it shares the copy.
    pub origin: Option<String>,
    /// `starting`, `copying`, `recopying` after a gap in its changes, `following` or `paused`.
    pub phase: &'static str,
    /// The collections and views that it copies or follows.
    pub collections: u64,
    /// The documents that its last copy has written so far.
    pub copied: u64,
    /// About how many documents that copy has in all.
    pub total: u64,
    /// About how long the copy will still take.
    pub seconds_left: Option<u64>,
    /// While it follows or is paused, the age of the oldest change that the copy may lack.
    pub lag_seconds: Option<u64>,
    /// Its last finished verification.
    pub verification: Option<Verification>,
    /// Up to 100 collections that were dropped, renamed or replaced at the source.
    pub stopped: Vec<Problem>,
    /// Up to 100 time series, which it does not copy.
    pub uncovered: Vec<Problem>,
}

impl Runtime {
    /// Makes a database mirror drop one collection in its copy, and copy it again if the source has
    /// it. A mirror with an origin deletes only its own documents. This happens at the next run.
    ///
    /// Fails with `not_found` unless the mirror selects the collection and has copied it.
    pub async fn reset_collection(&self, mirror: &str, collection: &str) -> Result<()> {
        let application = self.host.application(mirror).await?;
        if application.config.mirror.is_none() {
            return Err(problem!("not_found-mirror", name = mirror));
        }
        let job = application.queue(Role::Delivery, &JobName::new(mirror, Mirror::COPY))?.id;
        let checkpoints = &self.host.store.checkpoints;
        let copied = checkpoints.copied_collections(&job).await?.into_iter().map(|it| it.name);
        let grants = application.config.grants();
        let known = Vec::from_iter(copied.filter(|name| grants.allows(name)));
        if !known.iter().any(|name| name == collection) {
            return Err(not_found("collection", collection, known));
        }
        let audit_event = self.audit_event("mirror.reset").within(mirror);
        checkpoints
            .request_reset(&job, collection, audit_event.after(json!({ "collection": collection })))
            .await
    }

    /// `None` for an application that is not a mirror. `backlog` is that of the mirror's delivery.
    pub(crate) async fn mirror_status(
        &self,
        application: &Application,
        row: &ApplicationRow,
        source: &CollectorStatus,
        backlog: &Backlog,
    ) -> Result<Option<MirrorStatus>> {
        let Some(mirror) = &application.mirror else { return Ok(None) };
        let name = &application.name;
        let collector = row.queue(Role::Collector, &JobName::new(name, Mirror::SOURCE)).id;
        let progress = MirrorProgress::load(&self.host, &collector).await?;
        let has_started = progress.is_some();
        let progress = progress.unwrap_or_default();
        let [began, ended] = [progress.began, progress.ended]
            .map(|date| Timestamp::from_millisecond(date?.timestamp_millis()).ok());
        // A copy lasts until its last message is written.
        let is_writing =
            backlog.oldest.zip(ended).is_some_and(|(oldest, ended)| oldest <= ended + COMMIT_TIME);
        let is_copying = progress.copying || is_writing;
        let phase = match is_copying {
            _ if application.jobs.iter().any(|job| !job.enabled) => "paused",
            _ if !has_started => "starting",
            false => "following",
            true if progress.again => "recopying",
            true => "copying",
        };
        let copied = progress.copied.saturating_sub(if is_copying { backlog.pending } else { 0 });
        let total = progress.total.max(progress.copied);
        let age = |time: Timestamp| Timestamp::now().duration_since(time).as_secs_f64().max(0.0);
        let estimate = |began| (age(began) * (total - copied) as f64 / copied as f64).ceil() as u64;
        let caught_up_at = source.last_run.as_ref().and_then(|run| run.caught_up_at).or(began);
        let oldest_lacking = caught_up_at.map(|at| backlog.oldest.unwrap_or(at).min(at));

        let selection = mirror.selection();
        let stopped = progress.stopped.iter().filter(|it| selection.contains(&it.collection));
        let uncovered = progress.uncovered.iter().filter(|name| selection.contains(name));
        Ok(Some(MirrorStatus {
            from: application.connection.clone(),
            to: mirror.to.clone(),
            origin: mirror.origin.clone(),
            phase,
            collections: progress.collections,
            copied,
            total,
            seconds_left: began
                .filter(|_| is_copying && phase != "paused" && copied > 0)
                .map(estimate),
            lag_seconds: oldest_lacking.filter(|_| !is_copying).map(|time| age(time) as u64),
            verification: source.verification.clone(),
            stopped: stopped.take(MAX_LISTED).map(|it| it.problem(name)).collect(),
            uncovered: uncovered
                .take(MAX_LISTED)
                .map(|name| MirrorProgress::uncovered_problem(name))
                .collect(),
        }))
    }
}

impl MirrorStatus {
    #[doc(hidden)]
    pub const PHASES: [&str; 5] = ["starting", "copying", "recopying", "following", "paused"];
}

/// The collector that `name` stands for: itself, or that of the mirror with this name.
pub(crate) async fn collector_name(host: &Host, name: &str) -> Result<JobName> {
    let is_mirror = !name.contains('/')
        && host.application(name).await.is_ok_and(|it| it.config.mirror.is_some());
    if is_mirror { Ok(JobName::new(name, Mirror::SOURCE)) } else { name.parse() }
}
