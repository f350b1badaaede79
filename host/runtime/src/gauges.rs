//! The applications' status, as gauges for Prometheus.

use eclusa_core::{JobName, Result, Role};
use eclusa_engine::metrics::{Gauges, Labels, of_job};
use eclusa_store::{Backlog, LastRun, Rate, Verification};
use jiff::Timestamp;
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use crate::{ApplicationStatus, CollectorStatus, DeliveryStatus, Health, MirrorStatus, Runtime};

/// The comment on each variant is the gauge's help text, and must fit on one line.
#[derive(Clone, Copy, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum Gauge {
    /// This process's memory budget
    MemoryLimitBytes,
    /// What its work holds of that
    MemoryHeldBytes,
    /// Work that is waiting for more
    MemoryWaits,
    /// The verdict on the store, the key, the service and deleted applications
    HostHealth,
    /// The verdict on an application, 1 for its state
    ApplicationHealth,
    /// The number of the revision that an application has
    ApplicationRevision,
    /// The verdict on a job, 1 for its state
    JobHealth,
    /// Messages handed over or documents written in the last minute, on all hosts
    JobRate,
    /// The time since a job last had a message
    LastMessageAgeSeconds,
    /// Whether the last connection test passed
    KeepAliveUp,
    /// Versions in use that have failed on probation, or that lag
    PluginWarnings,
    /// Time since a collector last had nothing waiting
    LagSeconds,
    /// Documents whose post-collect update waits, is owed or is parked
    UnmarkedDocuments,
    /// Documents that a collector could not hand over
    SetAsideDocuments,
    /// Pending messages
    BacklogMessages,
    /// Dead messages
    DeadMessages,
    /// What pending and dead messages take of the quota
    BacklogBytes,
    /// The age of the oldest pending message
    BacklogAgeSeconds,
    /// What the last verification found, by result
    VerifiedDocuments,
    /// Whether it left the destinations right
    VerificationAgrees,
    /// The time since it began
    VerificationAgeSeconds,
    /// What a database mirror is doing, 1 for its phase
    MirrorPhase,
    /// Documents that its present copy has taken
    MirrorCopiedDocuments,
    /// An estimate of the documents that its present copy will take
    MirrorTotalDocuments,
    /// How far its copy is behind its source
    MirrorLagSeconds,
    /// Collections that it has stopped following
    MirrorStoppedCollections,
}

/// The series of each gauge, in the order of the variants.
#[derive(Default)]
struct Readings([Gauges; Gauge::VARIANTS.len()]);

impl Runtime {
    /// The metrics, in the OpenMetrics text format that Prometheus reads.
    pub async fn metrics(&self) -> Result<String> {
        let readings = Readings::default();
        let context = self.health_context().await?;
        readings.set_health(Gauge::HostHealth, &[], &context.of_host());
        self.statuses_in(&context).await?.iter().for_each(|status| readings.add(status));
        let (used, waiting) = self.host.budget.load();
        readings.set(Gauge::MemoryLimitBytes, &Vec::new(), self.host.budget.limit as f64);
        readings.set(Gauge::MemoryHeldBytes, &Vec::new(), used as f64);
        readings.set(Gauge::MemoryWaits, &Vec::new(), waiting as f64);
        Ok(self.host.metrics.encode(readings.describe()))
    }
}

impl Readings {
    fn add(&self, status: &ApplicationStatus) {
        let labels = vec![("application", status.name.clone())];
        self.set_health(Gauge::ApplicationHealth, &labels, &status.health);
        self.set(Gauge::ApplicationRevision, &labels, status.revision as f64);
        self.set(Gauge::PluginWarnings, &labels, status.warnings.len() as f64);
        if let Some(keep_alive) = &status.keep_alive {
            self.set(Gauge::KeepAliveUp, &labels, f64::from(keep_alive.state == "up"));
        }
        if let Some(mirror) = &status.mirror {
            self.add_mirror(&labels, mirror);
        }
        for collector in &status.collectors {
            let CollectorStatus { name, health, rate, backlog, state, last_run, .. } = collector;
            let job = JobName::new(&status.name, name);
            let labels = of_job(&job, None);
            let unmarked = state.waiting + state.owed + state.parked;
            self.set(Gauge::UnmarkedDocuments, &labels, unmarked as f64);
            self.set(Gauge::SetAsideDocuments, &labels, state.set_aside as f64);
            let caught_up =
                |run: &LastRun| run.caught_up_at.or(run.failing_since).unwrap_or(run.started_at);
            if let Some(at) = last_run.as_ref().map(caught_up).or(health.since) {
                self.set(Gauge::LagSeconds, &labels, seconds_since(at));
            }
            if let Some(last) = &collector.verification {
                self.add_verification(&job, last);
            }
            self.add_job(&job, Role::Collector, health, rate, backlog);
        }
        for delivery in status.deliveries.iter().chain(&status.webhooks) {
            let DeliveryStatus { name, health, rate, backlog, .. } = delivery;
            self.add_job(&JobName::new(&status.name, name), Role::Delivery, health, rate, backlog);
        }
    }

    fn add_mirror(&self, labels: &Labels, mirror: &MirrorStatus) {
        self.set_one_of(Gauge::MirrorPhase, labels, ("phase", mirror.phase), &MirrorStatus::PHASES);
        self.set(Gauge::MirrorCopiedDocuments, labels, mirror.copied as f64);
        self.set(Gauge::MirrorTotalDocuments, labels, mirror.total as f64);
        self.set(Gauge::MirrorStoppedCollections, labels, mirror.stopped.len() as f64);
        if let Some(seconds) = mirror.lag_seconds {
            self.set(Gauge::MirrorLagSeconds, labels, seconds as f64);
        }
    }

    fn add_job(&self, job: &JobName, role: Role, health: &Health, rate: &Rate, backlog: &Backlog) {
        let labels = of_job(job, Some(("role", role.as_str())));
        self.set(Gauge::JobRate, &labels, rate.last_minute as f64);
        if let Some(at) = rate.last_message_at {
            self.set(Gauge::LastMessageAgeSeconds, &labels, seconds_since(at));
        }
        self.set_health(Gauge::JobHealth, &labels, health);
        self.set(Gauge::BacklogMessages, &labels, backlog.pending as f64);
        self.set(Gauge::DeadMessages, &labels, backlog.dead as f64);
        self.set(Gauge::BacklogBytes, &labels, backlog.bytes as f64);
        self.set(Gauge::BacklogAgeSeconds, &labels, backlog.oldest.map_or(0.0, seconds_since));
    }

    fn add_verification(&self, job: &JobName, last: &Verification) {
        let results = [
            ("checked", last.checked),
            ("missing", last.missing),
            ("different", last.different),
            ("extra", last.extra),
            ("waiting", last.waiting),
            ("repaired", last.repaired),
        ];
        for (result, count) in results {
            let labels = of_job(job, Some(("result", result)));
            self.set(Gauge::VerifiedDocuments, &labels, count as f64);
        }
        self.set(Gauge::VerificationAgrees, &of_job(job, None), f64::from(last.agrees()));
        self.set(Gauge::VerificationAgeSeconds, &of_job(job, None), seconds_since(last.started_at));
    }

    fn set_health(&self, gauge: Gauge, labels: &[(&'static str, String)], health: &Health) {
        self.set_one_of(gauge, labels, ("state", health.state), &Health::STATES);
    }

    /// Sets one series for each choice, so that an alert ends on a 0 and not on a missing series.
    fn set_one_of(
        &self,
        gauge: Gauge,
        labels: &[(&'static str, String)],
        (label, chosen): (&'static str, &str),
        choices: &[&str],
    ) {
        for &choice in choices {
            let labels = [labels, &[(label, choice.into())]].concat();
            self.set(gauge, &labels, f64::from(choice == chosen));
        }
    }

    fn set(&self, gauge: Gauge, labels: &Labels, value: f64) {
        self.0[gauge as usize].get_or_create(labels).set(value);
    }

    /// Each gauge's name, help text and series.
    fn describe(&self) -> [(&str, &str, Gauges); Gauge::VARIANTS.len()] {
        std::array::from_fn(|at| {
            let gauge = Gauge::VARIANTS[at];
            (gauge.into(), gauge.get_documentation().unwrap_or_default(), self.0[at].clone())
        })
    }
}

fn seconds_since(then: Timestamp) -> f64 {
    Timestamp::now().duration_since(then).as_secs_f64()
}
