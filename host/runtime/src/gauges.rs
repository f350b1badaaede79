//! The applications' status, as gauges for Prometheus.

use eclusa_core::{JobName, Result, Role};
use eclusa_engine::metrics::{Gauges, Labels, of_job};
use eclusa_store::{Backlog, Rate, Verification};
use jiff::Timestamp;

use crate::{ApplicationStatus, Health, Runtime};

#[derive(Default)]
struct Readings {
    host_health: Gauges,
    application_health: Gauges,
    job_health: Gauges,
    rate: Gauges,
    up: Gauges,
    plugin_warnings: Gauges,
    lag: Gauges,
    unmarked: Gauges,
    set_aside: Gauges,
    pending: Gauges,
    dead: Gauges,
    bytes: Gauges,
    age: Gauges,
    verified: Gauges,
    agrees: Gauges,
    verified_age: Gauges,
}

impl Runtime {
    /// The metrics, in the OpenMetrics text format that Prometheus reads.
    pub async fn metrics(&self) -> Result<String> {
        let readings = Readings::default();
        let context = self.health_context().await?;
        set_health(&readings.host_health, Vec::new(), &context.of_host());
        self.statuses_in(&context).await?.iter().for_each(|status| readings.add(status));
        let Readings {
            host_health,
            application_health,
            job_health,
            rate,
            up,
            plugin_warnings,
            lag,
            unmarked,
            set_aside,
            pending,
            dead,
            bytes,
            age,
            verified,
            agrees,
            verified_age,
        } = readings;
        let (used, waiting) = self.host.budget.load();
        let plain = |value: usize| {
            let gauges = Gauges::default();
            gauges.get_or_create(&Vec::new()).set(value as f64);
            gauges
        };
        Ok(self.host.metrics.encode([
            ("memory_limit_bytes", "This process's memory budget", plain(self.host.budget.limit)),
            ("memory_held_bytes", "What its work holds of that", plain(used)),
            ("memory_waits", "Work that is waiting for more", plain(waiting)),
            ("host_health", "The verdict on the store and on deleted applications", host_health),
            (
                "application_health",
                "The verdict on an application, 1 for its state",
                application_health,
            ),
            ("job_health", "The verdict on a job, 1 for its state", job_health),
            (
                "job_rate",
                "Messages handed over or documents written in the last minute, on all hosts",
                rate,
            ),
            ("keep_alive_up", "Whether the last connection test passed", up),
            (
                "plugin_warnings",
                "Versions in use that have failed on probation, or that lag",
                plugin_warnings,
            ),
            ("lag_seconds", "Time since a collector last had nothing waiting", lag),
            (
                "unmarked_documents",
                "Documents whose post-collect update waits, is owed or is parked",
                unmarked,
            ),
            ("set_aside_documents", "Documents that a collector could not hand over", set_aside),
            ("backlog_messages", "Pending messages", pending),
            ("dead_messages", "Dead messages", dead),
            ("backlog_bytes", "What pending and dead messages take of the quota", bytes),
            ("backlog_age_seconds", "The age of the oldest pending message", age),
            ("verified_documents", "What the last verification found, by result", verified),
            ("verification_agrees", "Whether it left the destinations right", agrees),
            ("verification_age_seconds", "The time since it began", verified_age),
        ]))
    }
}

impl Readings {
    fn add(&self, status: &ApplicationStatus) {
        let labels = vec![("application", status.name.clone())];
        set_health(&self.application_health, labels.clone(), &status.health);
        self.plugin_warnings.get_or_create(&labels).set(status.warnings.len() as f64);
        if let Some(keep_alive) = &status.keep_alive {
            self.up.get_or_create(&labels).set(f64::from(keep_alive.state == "up"));
        }
        for collector in &status.collectors {
            let job = JobName::new(&status.name, &collector.name);
            let labels = of_job(&job, None);
            let state = &collector.state;
            self.unmarked
                .get_or_create(&labels)
                .set((state.waiting + state.owed + state.parked) as f64);
            self.set_aside.get_or_create(&labels).set(state.set_aside as f64);
            if let Some(at) = collector
                .last_run
                .as_ref()
                .map(|run| run.caught_up_at.or(run.failing_since).unwrap_or(run.started_at))
                .or(collector.health.since)
            {
                self.lag.get_or_create(&labels).set(seconds_since(at));
            }
            if let Some(last) = &collector.verification {
                self.add_verification(&job, last);
            }
            self.add_job(&job, Role::Collector, &collector.health, &collector.rate);
            self.add_backlog(&job, Role::Collector, &collector.backlog);
        }
        for delivery in status.deliveries.iter().chain(&status.webhooks) {
            let job = JobName::new(&status.name, &delivery.name);
            self.add_job(&job, Role::Delivery, &delivery.health, &delivery.rate);
            self.add_backlog(&job, Role::Delivery, &delivery.backlog);
        }
    }

    fn add_job(&self, job: &JobName, role: Role, health: &Health, rate: &Rate) {
        let labels = of_job(job, Some(("role", role.as_str())));
        self.rate.get_or_create(&labels).set(rate.last_minute as f64);
        set_health(&self.job_health, labels, health);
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
            self.verified.get_or_create(&of_job(job, Some(("result", result)))).set(count as f64);
        }
        self.agrees.get_or_create(&of_job(job, None)).set(f64::from(last.agrees()));
        self.verified_age.get_or_create(&of_job(job, None)).set(seconds_since(last.started_at));
    }

    fn add_backlog(&self, job: &JobName, role: Role, backlog: &Backlog) {
        let labels = of_job(job, Some(("role", role.as_str())));
        self.pending.get_or_create(&labels).set(backlog.pending as f64);
        self.dead.get_or_create(&labels).set(backlog.dead as f64);
        self.bytes.get_or_create(&labels).set(backlog.bytes as f64);
        self.age.get_or_create(&labels).set(backlog.oldest.map_or(0.0, seconds_since));
    }
}

/// Sets one series for each state, so that an alert ends on a 0 and not on a missing series.
fn set_health(gauges: &Gauges, labels: Labels, health: &Health) {
    for state in Health::STATES {
        let labels = [&labels[..], &[("state", state.into())]].concat();
        gauges.get_or_create(&labels).set(f64::from(health.state == state));
    }
}

fn seconds_since(then: Timestamp) -> f64 {
    Timestamp::now().duration_since(then).as_secs_f64()
}
