use std::collections::HashSet;
use std::time::Duration;

use eclusa_config::Mark;
use eclusa_core::message::Totals;
use eclusa_core::{JobName, Problem, Result, Role, problem};
use eclusa_engine::collect::{self, Consumer, Options, Run};
use eclusa_engine::deliver;
use futures_util::FutureExt;
use serde_json::Value;
use tokio::io::AsyncWrite;
use tokio::sync::watch;

use crate::Runtime;

/// A run with this many messages does not keep them waiting until its end.
const LONG_RUN: u64 = 10_000;

/// How often its queues are looked at while they are empty.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// One run of a collector, about to start.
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
    /// Gives values to declared parameters. Each set of values has its own watermark.
    pub fn parameters(
        mut self,
        values: impl IntoIterator<Item = (impl Into<String>, impl Into<Value>)>,
    ) -> Self {
        self.options
            .parameters
            .extend(values.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Gives the messages that a run would, and changes nothing.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.options.dry_run = dry_run;
        self
    }

    /// For 24 hours, a [`fetch`](Self::fetch) with the same key gives the same messages
    /// and moves nothing.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.options.idempotency_key = Some(key.into());
        self
    }

    /// Is told of each further number of messages.
    pub fn on_progress(mut self, progress: impl FnMut(u64) + Send + 'a) -> Self {
        self.options.progress = Some(Box::new(progress));
        self
    }

    /// Runs the collector, and returns its messages.
    ///
    /// If the run moved state, they stay pending in the outbox until they are
    /// [acknowledged](Runtime::acknowledge), or delivered by the job's `deliver_to`.
    pub async fn fetch(self) -> Result<Run> {
        collect::run(&self.runtime.host, &self.job.parse()?, self.options, Consumer::Caller).await
    }

    /// Runs the collector, and writes one payload a line. State moves only once `out` is flushed.
    ///
    /// A job with `deliver_to` writes nothing here. Its messages go through the outbox,
    /// and this waits until they are delivered, or a destination stops taking them.
    pub async fn write_to(mut self, mut out: impl AsyncWrite + Unpin + Send) -> Result<Run> {
        let host = &self.runtime.host;
        let name: JobName = self.job.parse()?;
        let application = host.application(&name.application).await?;
        let job = application.job(Role::Collector, &name)?;
        let routes = if self.options.dry_run { &[] } else { &job.routing.deliver_to[..] };
        let waits = job.host.mark == Mark::Delivered && !routes.is_empty();
        let mut earlier = Run::default();
        let mut failures = Vec::new();
        // What an earlier run left pending goes first, and makes room.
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
        let (run, ()) = tokio::join!(running, self.runtime.keep_up(routes, count));
        let mut run = run?;
        run.delivered = earlier.delivered;
        run.warnings.splice(..0, earlier.warnings);
        failures.extend(run.stopped.take());
        failures.extend(self.runtime.forward(routes, &mut run).await?);
        if waits {
            match collect::mark(host, &name).await {
                Ok(parked) => run.warnings.extend(parked),
                Err(problem) => failures.push(problem),
            }
        }
        run.stopped = Problem::join(failures).err();
        Ok(run)
    }
}

impl Runtime {
    /// Delivers what a long run has committed while that goes on. `count` is of the run's messages,
    /// and closes as the run ends. Whatever stalls here is tried again then, and reported.
    async fn keep_up(&self, routes: &[JobName], mut count: watch::Receiver<u64>) {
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
                tokio::time::timeout(LOOK_AGAIN, ended).await.ok();
            }
        }
    }

    /// Delivers all that waits for `routes` and adds it to the run's totals. Returns why any was
    /// held up.
    async fn forward(&self, routes: &[JobName], run: &mut Run) -> Result<Vec<Problem>> {
        if routes.is_empty() {
            return Ok(Vec::new());
        }
        let mut totals = run.delivered.unwrap_or_default();
        let mut stalls = Vec::new();
        let mut first_dead = None;
        let failed_before = totals.failed;
        let mut count = |totals: &mut Totals, receipt: Option<&eclusa_core::message::Receipt>| {
            totals.add(receipt);
            first_dead =
                first_dead.take().or_else(|| Some(receipt?.rejected.first()?.problem.clone()));
        };
        // Another process may deliver some of the run's messages, so the store counts them.
        let own: HashSet<_> = run.spans.iter().map(|span| span.first).collect();
        for route in routes {
            let drained = deliver::drain(&self.host, route, |id, receipt| {
                if !own.contains(&id.split().0) {
                    count(&mut totals, Some(receipt));
                }
            });
            stalls.extend(
                drained.await.err().map(|stall| {
                    stall.followed_by(problem!("delivery_stopped-pending", job = route))
                }),
            );
        }
        let mut gone = 0;
        for span in &run.spans {
            let receipts = self.host.store.outbox.receipts(*span).await?;
            for receipt in &receipts {
                count(&mut totals, receipt.as_ref());
            }
            // Retention may already have taken the first messages of a long run. They have not failed.
            if let lacking @ 1.. = receipts.iter().filter(|receipt| receipt.is_none()).count() {
                gone += self.host.store.outbox.gone(*span).await?.min(lacking) as u64;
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
