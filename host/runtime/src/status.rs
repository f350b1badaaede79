use std::collections::BTreeMap;

use eclusa_checks::doctor::{self, Finding};
use eclusa_config::{Application, BUILT_IN};
use eclusa_core::access::Scope;
use eclusa_core::{Code, Problem, Result, problem};
use eclusa_store::{
    ApplicationRow, Backlog, CollectorOverview, KeepAlive, LastRun, Overview, PluginRow, Rate,
    Swap, SwapCause, Verification,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::health::HealthContext;
use crate::{Checkpoints, Health, MirrorStatus, Runtime};

/// Applications are checked concurrently, since a busy store makes each wait, and a server that is down
/// costs a whole timeout.
const CONCURRENCY: usize = 16;

/// The status of an application.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ApplicationStatus {
    /// Its name.
    pub name: String,
    /// Whether its jobs may run.
    pub enabled: bool,
    /// The number of its revision.
    pub revision: u64,
    /// Its overall health.
    pub health: Health,
    /// Its connection's name.
    pub connection: String,
    /// The version in use of each of its plugins.
    pub plugins: BTreeMap<String, String>,
    /// Absent without `keep_alive`, or before the first test.
    pub keep_alive: Option<KeepAlive>,
    /// Set for a database mirror, whose two jobs are listed too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<MirrorStatus>,
    /// Its collectors.
    pub collectors: Vec<CollectorStatus>,
    /// Its deliveries.
    pub deliveries: Vec<DeliveryStatus>,
    /// Its webhooks.
    pub webhooks: Vec<DeliveryStatus>,
    /// The changes of its plugins' versions, newest first.
    pub swaps: Vec<Swap>,
    /// Problems with the plugin versions in use.
    pub warnings: Vec<Problem>,
}

/// The status of a collector.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct CollectorStatus {
    /// Its name within the application.
    pub name: String,
    /// Whether it may run.
    pub enabled: bool,
    /// Its health.
    pub health: Health,
    /// The messages that it has emitted recently.
    pub rate: Rate,
    /// How its last run went.
    pub last_run: Option<LastRun>,
    /// Its checkpoints and unfinished work.
    #[serde(flatten)]
    pub state: Checkpoints,
    /// Its messages that wait for a consumer.
    pub backlog: Backlog,
    /// Its last finished verification.
    pub verification: Option<Verification>,
}

/// The status of a delivery or a webhook.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct DeliveryStatus {
    /// Its name within the application.
    pub name: String,
    /// Whether it may write.
    pub enabled: bool,
    /// Its health.
    pub health: Health,
    /// The documents that it has written recently, or the payloads that it has sent.
    pub rate: Rate,
    /// Its messages that are not yet written.
    pub backlog: Backlog,
}

impl ApplicationStatus {
    /// Removes what is outside `scope`. If only some jobs remain, they alone determine the health.
    #[must_use]
    pub fn within(mut self, scope: &Scope) -> Self {
        if !scope.covers(&self.name) {
            let covers = |job: &String| scope.covers(&format!("{}/{job}", self.name));
            self.collectors.retain(|job| covers(&job.name));
            self.deliveries.retain(|job| covers(&job.name));
            self.webhooks.retain(|job| covers(&job.name));
            self.health = self.health_of_jobs();
            (self.keep_alive, self.mirror, self.swaps, self.warnings) = Default::default();
        }
        self
    }

    fn health_of_jobs(&self) -> Health {
        let sinks = self.deliveries.iter().chain(&self.webhooks).map(|job| &job.health);
        Health::of_all(self.collectors.iter().map(|job| &job.health).chain(sinks))
    }
}

impl Runtime {
    /// Returns the status of one application.
    pub async fn status(&self, application: &str) -> Result<ApplicationStatus> {
        self.host.application(application).await?;
        self.status_of(application, &self.health_context().await?).await
    }

    /// Returns the status of every application, in order of name.
    pub async fn statuses(&self) -> Result<Vec<ApplicationStatus>> {
        self.statuses_in(&self.health_context().await?).await
    }

    pub(crate) async fn statuses_in(&self, cx: &HealthContext) -> Result<Vec<ApplicationStatus>> {
        let statuses = cx.stored.applications.keys().map(|name| self.status_of(name, cx));
        stream::iter(Vec::from_iter(statuses)).buffered(CONCURRENCY).try_collect().await
    }

    /// Checks one application, or all, against its server: indexes, the type of each watermark's
    /// field, privileges and the clock. It changes nothing.
    pub async fn doctor(&self, application: Option<&str>) -> Result<Vec<Finding>> {
        let names: Vec<_> = match application {
            Some(name) => vec![name.to_owned()],
            None => self.host.store.definitions.load().await?.applications.into_keys().collect(),
        };
        let examine = |name: String| async move { doctor::examine(&self.host, &name).await };
        stream::iter(names).map(examine).buffered(CONCURRENCY).try_concat().await
    }

    pub(crate) async fn status_of(
        &self,
        name: &str,
        cx: &HealthContext,
    ) -> Result<ApplicationStatus> {
        let row = cx.stored.application(name)?;
        let store = &self.host.store;
        let application = Application::read(name, &row.definition)?;
        let keep_alive =
            store.status.keep_alive(name).await?.filter(|_| application.keep_alive.is_some());
        let mut collectors = Vec::new();
        let mut deliveries = Vec::new();
        let mut webhooks = Vec::new();
        let queues =
            Vec::from_iter(application.jobs.iter().map(|job| row.queue(job.role, &job.name)));
        let overviews = store.status.overviews(queues.clone(), cx.idle_runs.clone()).await?;
        for ((job, queue), (rate, overview)) in application.jobs.iter().zip(queues).zip(overviews) {
            let name = job.name.job.clone();
            let enabled = job.enabled;
            let health = Health::healthy(false);
            let backlog = cx.backlog(&queue);
            let silence = self.silence(job, &queue, &rate).await?;
            match overview {
                Overview::Collector(overview) => {
                    let CollectorOverview { last_run, progress, verification, unrepaired } =
                        *overview;
                    let state = Checkpoints::of(progress);
                    let mut status = CollectorStatus {
                        name,
                        enabled,
                        health,
                        rate,
                        last_run,
                        state,
                        backlog,
                        verification,
                    };
                    status.health =
                        cx.of_collector(job, &status, unrepaired, silence, keep_alive.as_ref());
                    collectors.push(status);
                }
                Overview::Delivery(mismatch) => {
                    let mut status = DeliveryStatus { name, enabled, health, rate, backlog };
                    status.health =
                        cx.of_delivery(job, &status, mismatch, silence, keep_alive.as_ref());
                    if job.webhook().is_some() { &mut webhooks } else { &mut deliveries }
                        .push(status);
                }
            }
        }
        let versions = row.pins.iter().map(|(name, pin)| (name.clone(), pin.version.to_string()));
        let swaps = store.plugins.swaps(name).await?;
        let mut warnings = probation_failures(name, row, &swaps);
        warnings.extend(self.lag_warning(name, row).await?);
        let mut mirror = None;
        if let ([source], [copy]) = (&mut collectors[..], &deliveries[..]) {
            mirror = self.mirror_status(&application, row, source, &copy.backlog).await?;
            let stopped = mirror.as_ref().and_then(|mirror| mirror.stopped.first());
            // A stop is also the cause of what a verification has found since.
            if let Some(stopped) = stopped.filter(|_| {
                source.health.problem.as_ref().is_none_or(|it| it.is(Code::JobIncomplete))
            }) {
                source.health = Health::wrong(stopped.clone(), None);
            }
        }
        let mut status = ApplicationStatus {
            mirror,
            health: Health::healthy(false),
            enabled: application.enabled,
            revision: row.number,
            keep_alive,
            swaps,
            warnings,
            plugins: versions.collect(),
            name: application.name,
            connection: application.connection,
            collectors,
            deliveries,
            webhooks,
        };
        let jobs = status.health_of_jobs();
        status.health = cx.of_application(name, status.keep_alive.as_ref(), &status.warnings, jobs);
        Ok(status)
    }

    /// Warns if the application is on the built-in plugin of an earlier build.
    async fn lag_warning(
        &self,
        application: &str,
        row: &ApplicationRow,
    ) -> Result<Option<Problem>> {
        let Some(pin) = row.pins.get(BUILT_IN) else { return Ok(None) };
        let plugins = &self.host.store.plugins;
        let newest =
            plugins.built_in(BUILT_IN).await?.filter(|plugin| plugin.version != pin.version);
        let Some(PluginRow { version: newest, added_at, .. }) = newest else { return Ok(None) };
        let is_earlier = |plugin: &PluginRow| plugin.built_in && plugin.added_at <= added_at;
        let plugin = plugins.get(BUILT_IN, &pin.version).await?.filter(is_earlier);
        Ok(plugin.map(|PluginRow { version, .. }| {
            problem!("plugin_lags", application = application, version = version, newest = newest)
        }))
    }
}

/// Returns a warning for each plugin version that failed its probation and is still in use.
fn probation_failures(application: &str, row: &ApplicationRow, history: &[Swap]) -> Vec<Problem> {
    let warning = |plugin: &String| {
        let is_refusal =
            |swap: &&Swap| swap.plugin == *plugin && swap.cause == SwapCause::RollbackRefused;
        let swap = history.iter().find(is_refusal)?;
        let facts = vec![
            ("application", application.to_owned()),
            ("plugin", format!("{plugin}@{}", swap.from)),
            ("former", swap.to.clone()),
        ];
        Some(swap.warnings.first()?.clone().within("probation_failed", facts))
    };
    let failed = row.pins.iter().filter(|(_, pin)| pin.has_failed);
    failed.filter_map(|(plugin, _)| warning(plugin)).collect()
}
