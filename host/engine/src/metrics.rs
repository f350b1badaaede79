//! Prometheus metrics. Counters belong to this process, and gauges come from the store.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicU64;

use eclusa_core::message::{Receipt, Totals};
use eclusa_core::{JobName, Result, problem};
use eclusa_sandbox::Usage;
use futures_util::FutureExt;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

/// Every value is a checked name or a constant, so none needs escaping.
pub type Labels = Vec<(&'static str, String)>;

pub type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

#[derive(Default)]
pub struct Metrics {
    runs: Family<Labels, Counter>,
    collected: Family<Labels, Counter>,
    late: Family<Labels, Counter>,
    receipts: Family<Labels, Counter>,
    documents: Family<Labels, Counter>,
    held_back: Family<Labels, Counter>,
    replayed: Family<Labels, Counter>,
    guest_calls: Family<Labels, Counter>,
    guest_seconds: Family<Labels, Counter<f64>>,
    guest_traps: Family<Labels, Counter>,
    rollbacks: Family<Labels, Counter>,
    notifications: Family<Labels, Counter>,
    panics: Family<Labels, Counter>,
}

impl Metrics {
    pub(crate) fn usage(&self, application: &str, plugin: &str) -> Usage {
        let labels = of_plugin(application, plugin);
        Usage {
            calls: self.guest_calls.get_or_create(&labels).clone(),
            seconds: self.guest_seconds.get_or_create(&labels).clone(),
            traps: self.guest_traps.get_or_create(&labels).clone(),
            memory: Default::default(),
        }
    }

    pub(crate) fn ran(&self, job: &JobName, messages: u64, is_ok: bool) {
        let outcome = ("outcome", if is_ok { "ok" } else { "failed" });
        self.runs.get_or_create(&of_job(job, Some(outcome))).inc();
        self.collected.get_or_create(&of_job(job, None)).inc_by(messages);
    }

    pub(crate) fn collected_late(&self, job: &JobName, messages: u64) {
        self.late.get_or_create(&of_job(job, None)).inc_by(messages);
    }

    pub(crate) fn delivered<'a>(
        &self,
        job: &JobName,
        receipts: impl IntoIterator<Item = &'a Receipt>,
    ) {
        let mut totals = Totals::default();
        receipts.into_iter().for_each(|receipt| totals.add(Some(receipt)));
        let Totals { messages, failed, .. } = totals;
        for (state, count) in [("delivered", messages - failed), ("dead", failed)] {
            self.receipts.get_or_create(&of_job(job, Some(("state", state)))).inc_by(count);
        }
        let effects = [
            ("inserted", totals.inserted),
            ("matched", totals.matched),
            ("modified", totals.modified),
            ("upserted", totals.upserted),
            ("deleted", totals.deleted),
            ("skipped", totals.skipped),
            ("coalesced", totals.coalesced),
            ("sent", totals.sent),
            ("rejected", totals.rejected),
        ];
        for (effect, count) in effects {
            self.documents.get_or_create(&of_job(job, Some(("effect", effect)))).inc_by(count);
        }
        self.held_back(job, totals.held_back);
    }

    /// A job has this series only once a step has held something back.
    pub(crate) fn held_back(&self, job: &JobName, payloads: u64) {
        if payloads > 0 {
            self.held_back.get_or_create(&of_job(job, None)).inc_by(payloads);
        }
    }

    pub(crate) fn replayed(&self, job: &JobName, messages: u64) {
        self.replayed.get_or_create(&of_job(job, None)).inc_by(messages);
    }

    pub(crate) fn rolled_back(&self, application: &str, plugin: &str) {
        self.rollbacks.get_or_create(&of_plugin(application, plugin)).inc();
    }

    pub fn notified(&self, application: &str, state: &str) {
        let labels = vec![("application", application.to_owned()), ("state", state.to_owned())];
        self.notifications.get_or_create(&labels).inc();
    }

    /// Runs a task, and catches and counts a panic in it. A panic poisons no lock and leaves no
    /// transaction half done.
    pub async fn catch_panic<T>(&self, kind: &str, task: impl Future<Output = T>) -> Result<T> {
        AssertUnwindSafe(task).catch_unwind().await.map_err(|_| {
            self.panics.get_or_create(&vec![("task", kind.to_owned())]).inc();
            tracing::error!(task = kind, "a task panicked, and goes on after a pause");
            problem!("internal", cause = format!("the task {kind} panicked"))
        })
    }

    /// In the OpenMetrics text format. Each gauge comes with its name and its help.
    pub fn encode<const N: usize>(&self, gauges: [(&str, &str, Gauges); N]) -> String {
        let mut registry = Registry::with_prefix("eclusa");
        let counters = [
            ("runs", "Collector runs, by outcome", &self.runs),
            ("collected_messages", "Messages that collectors committed", &self.collected),
            ("late_messages", "Committed messages that may be older than earlier ones", &self.late),
            ("receipts", "Messages that deliveries settled, by state", &self.receipts),
            (
                "documents",
                "Documents that deliveries wrote, payloads that webhooks sent, and rejections, by effect",
                &self.documents,
            ),
            ("held_back_payloads", "Payloads that a stateful step held back", &self.held_back),
            ("replayed_messages", "Delivered messages that were sent again", &self.replayed),
            ("guest_calls", "Calls into plugins", &self.guest_calls),
            ("guest_traps", "Calls that trapped, or that the host ended", &self.guest_traps),
            ("task_panics", "Tasks that panicked, and were started again", &self.panics),
            ("notifications", "Notifications that were queued, by state", &self.notifications),
            ("rollbacks", "Automatic rollbacks", &self.rollbacks),
        ];
        for (name, help, family) in counters {
            registry.register(name, help, family.clone());
        }
        let seconds = self.guest_seconds.clone();
        registry.register("guest_seconds", "Time that plugins spent running", seconds);
        for (name, help, family) in gauges {
            registry.register(name, help, family);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .expect("writing to a string cannot fail");
        text
    }
}

/// The labels of a job. Prometheus reserves the label `job`, so the job's name is in `name`.
pub fn of_job(job: &JobName, extra: Option<(&'static str, &str)>) -> Labels {
    let labels =
        [("application", job.application.as_str()), ("name", &job.job)].into_iter().chain(extra);
    labels.map(|(label, value)| (label, value.to_owned())).collect()
}

fn of_plugin(application: &str, plugin: &str) -> Labels {
    vec![("application", application.to_owned()), ("plugin", plugin.to_owned())]
}
