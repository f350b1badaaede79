//! Compares what a collector's source should have produced with what its destinations hold.
//!
//! One scan passes the source through the same plugins, and notes each document that seems wrong.
//! These suspects are then checked twice more, to rule out messages that are still in flight.

pub(crate) mod constraints;
mod database;
mod destination;
mod expected;
mod in_flight;
mod recheck;
mod repair;
mod scan;
mod suspects;

use std::sync::Arc;
use std::time::Duration;

use eclusa_bson::raw;
use eclusa_core::extended_json::show_key;
use eclusa_core::{JobName, Problem, Result, Role, problem};
use eclusa_engine::application::{Host, Job};
use eclusa_engine::collect::{self, Shadow};
use eclusa_mongo::Identity;
use eclusa_sandbox::{Capability, Forms};
use eclusa_store::{AuditEvent, CheckpointId, Difference, Lease, Verification};
use futures_util::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use self::destination::Destination;
use self::expected::Fault;

const MAX_EXAMPLES: usize = 20;

/// Progress goes to the caller on every tick, and to the store on every tenth.
const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_RECORD: u32 = 10;

pub type Observer<'a> = Box<dyn FnMut(&Verification) + Send + 'a>;

pub struct Verifier {
    comparison: Comparison,
    _lease: Lease,
}

/// A collector's source, and the deliveries that it is compared with.
struct Comparison {
    host: Arc<Host>,
    collector: Arc<Job>,
    /// The collector as it runs. It differs from `collector` in one collection of a database mirror.
    running: Arc<Job>,
    checkpoint_id: CheckpointId,
    forms: Forms,
    destinations: Vec<Arc<Destination>>,
    repairs: bool,
    /// Whether the collector is known to have copied this very source, so that neither is misnamed.
    is_proven: bool,
    report: Arc<Mutex<Verification>>,
}

impl Verifier {
    /// Fails if the job cannot be verified, as far as that is known before anything is read.
    pub async fn new(
        host: Arc<Host>,
        name: &JobName,
        parameters: &Map<String, Value>,
        repair: Option<AuditEvent>,
    ) -> Result<Self> {
        let collector = host.job(Role::Collector, name).await?;
        let config = &collector.config;
        let checkpoint_id = collect::checkpoint_id(&host, &collector, parameters).await?;
        let objections = [
            ("verify_unsupported-no_route", config.routing.deliver_to.is_empty()),
            ("verify_unsupported-post_collect", config.routing.post_collect.is_some()),
            ("verify_unsupported-stateful", collector.has_stateful_step()),
            ("verify_unsupported-collector", !collector.step.has(Capability::Rereads)),
        ];
        if let Some((entry, _)) = objections.into_iter().find(|(_, holds)| *holds) {
            return Err(problem!(entry, job = name));
        }
        let lease =
            host.store.leases.acquire(&format!("verification {}", collector.id), TICK).await?;
        let _lease = lease.ok_or_else(|| problem!("job_busy-verifying", job = name))?;

        let mut destinations = Vec::new();
        let mut report = Verification::begun();
        for route in &host.routes(config).await? {
            let job = host.sink(route).await?;
            if job.step.plugin().is_none() {
                report.warnings.push(problem!("verify_partial-webhook", name = route));
                continue;
            }
            if job.has_stateful_step() {
                return Err(problem!("verify_unsupported-stateful", job = route));
            }
            if !job.config.host.lookup.is_empty() || !config.host.lookup.is_empty() {
                report.warnings.push(problem!("verify_partial-lookups", name = route));
            }
            destinations
                .push(Destination::new(&host, &collector, job, &mut report.warnings).await?.into());
        }
        if destinations.is_empty() {
            return Err(problem!("verify_unsupported-webhooks", job = name));
        }
        let forms = collect::forms(&host, &collector).await?;
        let repairs = repair.is_some();
        if let Some(audit_event) = repair {
            repair::expect_running(&host, &collector, parameters).await?;
            host.store.status.begin_repair(&collector.id, report.clone(), audit_event).await?;
        } else {
            host.store.status.record_verification(&collector.id, report.clone()).await?;
        }
        let (running, report) = (collector.clone(), Mutex::new(report).into());
        let comparison = Comparison {
            host,
            collector,
            running,
            checkpoint_id,
            forms,
            destinations,
            repairs,
            is_proven: false,
            report,
        };
        Ok(Self { comparison, _lease })
    }

    pub fn report(&self) -> Verification {
        let mut report = self.comparison.report.lock().clone();
        report.ms = Timestamp::now().duration_since(report.started_at).as_millis().max(0) as u64;
        report
    }

    /// Runs the verification, and records any outcome as the job's last verification.
    pub async fn run(self, mut observer: Option<Observer<'_>>) -> Verification {
        let comparison = &self.comparison;
        let memory = comparison.host.budget.new_scope(&comparison.collector.application.name);
        let compare = match comparison.collector.config.is_of_mirror() {
            true => comparison.compare_database().boxed(),
            false => comparison.compare().boxed(),
        };
        let report_progress = async {
            for tick in (0..TICKS_PER_RECORD).cycle() {
                tokio::time::sleep(TICK).await;
                if let Some(observer) = &mut observer {
                    observer(&self.report());
                }
                if tick == 0 {
                    comparison.record(self.report()).await;
                }
            }
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = memory.scope(compare) => outcome,
            outcome = report_progress => outcome,
        };
        let report = self.report().ended(outcome.err());
        comparison.record(report.clone()).await;
        report
    }
}

impl Comparison {
    async fn compare(&self) -> Result<()> {
        let documents = self.collector.database.count(&self.collector.config.collection).await?;
        self.report.lock().total = documents.map(|count| count * self.destinations.len() as u64);
        self.compare_constraints().await;
        let suspects = self.scan().await?;
        if self.report.lock().checked == 0 {
            if documents == Some(0) && self.agrees_with_empty_source().await? {
                return Ok(());
            } else if self.repairs {
                return Err(problem!("verify_unsupported-empty"));
            }
        }
        for (destination, suspects) in self.destinations.iter().zip(suspects) {
            self.settle(destination, suspects).await?;
        }
        match &*self.report.lock() {
            Verification { checked: 0, extra: 0, .. } => Err(problem!("verify_unsupported-empty")),
            Verification { checked, waiting, extra: 0, .. } if checked <= waiting => {
                Err(problem!("verify_unsupported-waiting"))
            }
            _ => Ok(()),
        }
    }

    /// A failure is only a warning, since the documents can still be compared.
    async fn compare_constraints(&self) {
        for Destination { job, .. } in self.destinations.iter().map(Arc::as_ref) {
            let found = constraints::compare(&self.host, &self.collector, job).await;
            found
                .unwrap_or_else(|failure| vec![failure])
                .into_iter()
                .for_each(|one| self.warn(one));
        }
    }

    /// Whether each destination is empty too, or is an archive.
    async fn agrees_with_empty_source(&self) -> Result<bool> {
        for destination in &self.destinations {
            let keeps_deleted = destination.is_mirror() && is_archive(&self.collector);
            if !keeps_deleted && !destination.is_empty().await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Reads the source's documents with these keys again, or all of them if `keys` is `None`.
    fn reread(&self, keys: Option<Vec<Vec<u8>>>, time: i64) -> Shadow {
        Shadow::reread(&self.collector, &self.checkpoint_id, keys, time, self.forms)
    }

    async fn record(&self, report: Verification) {
        let job = &self.collector.config.name;
        if let Err(problem) =
            self.host.store.status.record_verification(&self.collector.id, report).await
        {
            tracing::debug!(%job, %problem, "the verification could not be recorded");
        }
    }

    /// Counts a difference. `problem` gives its cause, or why it cannot be repaired.
    fn add_fault(
        &self,
        destination: &Destination,
        key: &[u8],
        fault: Fault,
        problem: Option<Problem>,
    ) {
        let report = &mut *self.report.lock();
        let (kind, count, fields) = match fault {
            Fault::Missing => ("missing", &mut report.missing, Vec::new()),
            Fault::Different(fields) => ("different", &mut report.different, fields),
            Fault::Repeated => ("different", &mut report.different, Vec::new()),
            Fault::Extra => ("extra", &mut report.extra, Vec::new()),
        };
        *count += 1;
        if *count <= MAX_EXAMPLES as u64 {
            let delivery = destination.job.config.name.to_string();
            let kind = kind.to_owned();
            let key =
                if raw::fields(key).next().is_some() { show_key(key) } else { Map::new().into() };
            let mut example = Difference::new((kind, delivery, key, fields, problem));
            let config = &destination.job.config;
            example.collection = config.is_of_mirror().then(|| config.collection.clone());
            report.examples.push(example);
        }
    }

    fn warn(&self, warning: Problem) {
        let warnings = &mut self.report.lock().warnings;
        if warnings.len() < MAX_EXAMPLES && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
}

/// Whether the collector is a watch that leaves deletes out, so that its mirrors keep every document.
fn is_archive(collector: &Job) -> bool {
    let needs = &collector.step.validation.needs;
    // Only a plugin that declares its events can be trusted to declare that it takes deletes.
    needs.reads.as_ref().is_some_and(|reads| reads["events"].is_array())
        && !needs.features.iter().any(|feature| feature == "delete-events")
}

/// The paths that identify a document in the collector's events.
async fn key_paths(collector: &Job) -> Result<Vec<String>> {
    Ok(match collect::reading(collector).layout(&collector.config.collection).await?.identity {
        Identity::Key(paths) => paths,
        Identity::UnknownShardKey | Identity::None => vec!["_id".into()],
    })
}
