use std::collections::HashSet;
use std::time::Duration;

use eclusa_config::Mark;
use eclusa_core::message::{Receipt, Totals};
use eclusa_core::{JobName, Problem, Result, Role, problem};
use eclusa_engine::collect::{self, Consumer, Options, Run};
use eclusa_engine::deliver;
use futures_util::FutureExt;
use serde_json::Value;
use tokio::io::AsyncWrite;
use tokio::sync::watch;

use crate::Runtime;

/// Once a run has this many messages, their delivery starts before the run ends.
const LONG_RUN: u64 = 10_000;

/// How often the delivery queues of such a run are polled while they are empty.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A builder for one run of a collector. See [`Runtime::collect`].
#[must_use]
pub struct Collect<'a> {
    runtime: &'a Runtime,
    job: &'a str,
    options: Options<'a>,
}

impl Runtime {
    /// Prepares one run of the collector `application/job`.
    pub fn collect<'a>(&'a self, job: &'a str) -> Collect<'a> {
        Collect { runtime: self, job, options: Options::default() }
    }
}

impl<'a> Collect<'a> {
    /// Sets the values of declared parameters. Each set of values has its own watermark.
    pub fn parameters(
        mut self,
        values: impl IntoIterator<Item = (impl Into<String>, impl Into<Value>)>,
    ) -> Self {
        let values = values.into_iter().map(|(name, value)| (name.into(), value.into()));
        self.options.parameters.extend(values);
        self
    }

    /// Produces the messages that a run would, and changes nothing.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.options.dry_run = dry_run;
        self
    }

    /// For 24 hours, a [`fetch`](Self::fetch) with the same key returns the same messages and moves
    /// no checkpoint.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.options.idempotency_key = Some(key.into());
        self
    }

    /// Sets a callback that receives the number of messages emitted since its last call.
    pub fn on_progress(mut self, progress: impl FnMut(u64) + Send + 'a) -> Self {
        self.options.progress = Some(Box::new(progress));
        self
    }

    /// Runs the collector, and returns its messages.
    ///
    /// If the run changed the collector's state, the messages stay pending in the outbox until they
    /// are [acknowledged](Runtime::acknowledge), or delivered by the job's `deliver_to`.
    ///
    /// Fails with `job_disabled` if the collector is paused, `job_busy` if it is already running,
    /// `parameter_invalid` or `parameter_missing` if the parameters do not fit,
    /// `idempotency_key_reused` if the key was used with other parameters, or the problem that
    /// stops the run before its first commit (a later one is in [`Run::stopped`]).
    pub async fn fetch(self) -> Result<Run> {
        collect::run(&self.runtime.host, &self.job.parse()?, self.options, Consumer::Caller).await
    }

    /// Runs the collector, and writes one payload per line. It commits only after `out` is flushed.
    ///
    /// A job with `deliver_to` writes nothing to `out`. Its messages go through the outbox, and
    /// this call waits until they are delivered, or a destination stops accepting them.
    ///
    /// Fails as [`fetch`](Self::fetch) does, or with `io_failed` if `out` fails before the first
    /// commit.
    pub async fn write_to(mut self, mut out: impl AsyncWrite + Unpin + Send) -> Result<Run> {
        let host = &self.runtime.host;
        let name: JobName = self.job.parse()?;
        let application = host.application(&name.application).await?;
        let job = application.job(Role::Collector, &name)?;
        let routes = &if self.options.dry_run { Vec::new() } else { host.routes(job).await? };
        let waits = job.host.mark == Mark::Delivered && !routes.is_empty();
        let mut earlier = Run::default();
        // First deliver what an earlier run left pending, which frees space in the outbox.
        self.runtime.forward(routes, &mut earlier).await?;

        let (emitted, count) = watch::channel(0);
        let mut progress = self.options.progress.take();
        self.options.progress = Some(Box::new(move |more| {
            emitted.send_modify(|count| *count += more);
            if let Some(progress) = &mut progress {
                progress(more);
            }
        }));
        let running = collect::run(host, &name, self.options, Consumer::Stream(&mut out));
        let (run, ()) = tokio::join!(running, self.runtime.deliver_early(routes, count));
        let mut run = run?;
        run.delivered = earlier.delivered;
        run.warnings.splice(..0, earlier.warnings);
        let mut failures = Vec::from_iter(run.stopped.take());
        failures.extend(self.runtime.forward(routes, &mut run).await?);
        if waits {
            match collect::mark(host, &name).await {
                Ok(parked) => run.warnings.extend(parked),
                Err(problem) => failures.push(problem),
            }
        }
        run.warnings.extend(Box::pin(self.runtime.deliver_replies(routes)).await?);
        run.stopped = Problem::join(failures).err();
        Ok(run)
    }
}

impl Runtime {
    /// Delivers a long run's committed messages during the run. `count` has the number of messages,
    /// and closes when the run ends. A stalled delivery is then retried and reported by the caller.
    async fn deliver_early(&self, routes: &[JobName], mut count: watch::Receiver<u64>) {
        if routes.is_empty() || count.wait_for(|count| *count >= LONG_RUN).await.is_err() {
            return;
        }
        while count.has_changed().is_ok() {
            let mut had_work = false;
            for route in routes {
                let Ok(had_some) = deliver::step(&self.host, route, |_, _| {}).await else {
                    return;
                };
                had_work |= had_some;
            }
            if !had_work {
                let ended = count.wait_for(|_| false).map(drop);
                tokio::time::timeout(POLL_INTERVAL, ended).await.ok();
            }
        }
    }

    /// Delivers the answers that these jobs' receivers have given. Returns a warning for each job that
    /// has stalled, and one if any message has died.
    pub(crate) async fn deliver_replies(&self, senders: &[JobName]) -> Result<Vec<Problem>> {
        self.deliver_pending(&self.host.reply_routes(senders).await?).await
    }

    /// Returns a warning for each job that has stalled, and one if any message has died.
    pub(crate) async fn deliver_pending(&self, jobs: &[JobName]) -> Result<Vec<Problem>> {
        let mut run = Run::default();
        let stalls = self.forward(jobs, &mut run).await?;
        Ok([stalls, run.warnings].concat())
    }

    /// Delivers the pending messages of `routes`, adds them to the run's totals, and returns
    /// stalls.
    async fn forward(&self, routes: &[JobName], run: &mut Run) -> Result<Vec<Problem>> {
        if routes.is_empty() {
            return Ok(Vec::new());
        }
        let mut totals = run.delivered.unwrap_or_default();
        let mut stalls = Vec::new();
        let mut first_dead = None;
        let failed_before = totals.failed;
        let mut count = |totals: &mut Totals, receipt: Option<&Receipt>| {
            totals.add(receipt);
            first_dead =
                first_dead.take().or_else(|| Some(receipt?.rejected.first()?.problem.clone()));
        };
        // Another process may deliver some of the run's messages, so the store counts them.
        let first_ids: HashSet<_> = run.spans.iter().map(|span| span.first).collect();
        for route in routes {
            let drained = deliver::drain(&self.host, route, |id, receipt| {
                if !first_ids.contains(&id.split().0) {
                    count(&mut totals, Some(receipt));
                }
            });
            if let Err(stall) = drained.await {
                stalls.push(stall.followed_by(problem!("delivery_stopped-pending", job = route)));
            }
        }
        let mut gone = 0;
        for span in &run.spans {
            let receipts = self.host.store.outbox.receipts(*span).await?;
            for receipt in &receipts {
                count(&mut totals, receipt.as_ref());
            }
            // Retention may have removed the first messages of a long run. They did not fail.
            if let missing @ 1.. = receipts.iter().filter(|receipt| receipt.is_none()).count() {
                gone += self.host.store.outbox.gone(*span).await?.min(missing) as u64;
            }
        }
        if gone > 0 {
            totals.failed -= gone;
            run.warnings.push(problem!("receipts_gone", count = gone));
        }
        let facts = vec![("count", (totals.failed - failed_before).to_string())];
        run.warnings.extend(first_dead.map(|problem| problem.within("messages_dead", facts)));
        run.delivered = Some(totals);
        Ok(stalls)
    }
}
