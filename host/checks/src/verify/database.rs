//! Verifies a database mirror, one collection after another: its definition, and its documents.

use std::sync::Arc;
use std::time::Duration;

use bson::doc;
use eclusa_core::message::Encoded;
use eclusa_core::{Code, Problem, Result, problem};
use eclusa_engine::collect::{MirrorProgress, RunStart, Shadow};
use eclusa_engine::deliver;
use eclusa_engine::destination::database::{CopyOf, may_bypass};
use eclusa_guard::alteration::Change;
use eclusa_mongo::{CatalogQuery, Step, Write};

use super::Comparison;
use super::destination::Destination;
use super::expected::{FAKE_NOW, Fault};

/// How long a running mirror is given to follow a change of the definitions.
const DEFINITION_LAG: Duration = Duration::from_secs(3);

impl Comparison {
    pub(super) async fn compare_database(&self) -> Result<()> {
        let application = &self.collector.application;
        let progress = MirrorProgress::load(&self.host, &self.collector.id).await?;
        let is_running = self.host.store.leases.is_served().await? && self.collector.config.enabled;
        if is_running && progress.as_ref().is_none_or(|it| it.copying) {
            return Err(problem!("verify_unsupported-copying", mirror = application.name));
        }
        let is_proven = progress.as_ref().is_some_and(|it| !it.copying);
        let progress =
            if is_proven { self.progress_after_waiting_changes().await? } else { progress };
        let stopped = progress.unwrap_or_default().stopped;
        for one in &stopped {
            let part = self.narrowed(&one.collection).await?;
            part.add_whole_fault(
                Fault::Different(Vec::new()),
                Some(one.problem(&application.name)),
            );
        }

        let query = CatalogQuery { names: None, details: true };
        let mut entries =
            self.collector.database.catalog(application.grants().selection()?, &query).await?;
        entries.retain(|entry| stopped.iter().all(|one| one.collection != entry.name));
        self.report.lock().total =
            Some(entries.iter().flat_map(|it| &it.details).map(|it| it.count).sum());
        let may_bypass = may_bypass(&self.destinations[0].job.database).await?;
        let mut patience = is_running.then_some(DEFINITION_LAG);
        for entry in entries {
            if entry.kind == "timeseries" {
                self.warn(MirrorProgress::uncovered_problem(&entry.name));
                continue;
            }
            let part = Self { is_proven, ..self.narrowed(&entry.name).await? };
            // A repair of documents would create a missing collection without its options.
            let (mut steps, _) = part.drift(may_bypass).await?;
            if !steps.is_empty() {
                tokio::time::sleep(patience.take().unwrap_or_default()).await;
                steps = part.settle_definition(may_bypass).await?;
            }
            if entry.kind == "collection" && !steps.contains(&Step::Conflict("type".into())) {
                part.compare_documents().await?;
            }
        }
        Ok(())
    }

    /// A drop at the source may still wait in the stream. A repair must not take it for many deletes.
    async fn progress_after_waiting_changes(&self) -> Result<Option<MirrorProgress>> {
        let mut run_start = RunStart::load(&self.host, &self.checkpoint_id).await?;
        loop {
            let mut run = Shadow::run(&self.running, &self.checkpoint_id, run_start, self.forms)?;
            while run.next().await?.is_some() {}
            run_start = run.run_start;
            if !run.has_more {
                return Ok(run_start.checkpoint.and_then(|it| MirrorProgress::decode(&it.state)));
            }
        }
    }

    async fn narrowed(&self, collection: &str) -> Result<Self> {
        let host = self.host.clone();
        let collector = Arc::new(self.collector.narrowed(&host, collection).await?);
        let job = self.destinations[0].job.narrowed(&host, collection).await?.into();
        let mut warnings = Vec::new();
        let destinations =
            vec![Destination::new(&host, &collector, job, &mut warnings).await?.into()];
        warnings.into_iter().for_each(|warning| self.warn(warning));
        Ok(Self {
            host,
            collector,
            destinations,
            running: self.running.clone(),
            checkpoint_id: self.checkpoint_id.clone(),
            report: self.report.clone(),
            ..*self
        })
    }

    /// The steps by which the copy differs from the source's definition, and the message for that.
    async fn drift(&self, may_bypass: bool) -> Result<(Vec<Step>, Encoded)> {
        let destination = &self.destinations[0];
        let job = &*destination.job;
        let mut source = self.reread(Some(Vec::new()), FAKE_NOW);
        let batch = source.next_keyed().await?.ok_or_else(|| problem!("plugin_denied-keys"))?;
        let message = destination.messages(&batch).clone();
        let plan = deliver::plan_at(job, message.clone(), FAKE_NOW).await?;
        let steps = match plan.writes.first() {
            Some(Write::Alter(alteration))
                if let Change::Define(definition) = &alteration.change =>
            {
                let copy =
                    CopyOf::load(&self.host, job, &job.config.collection, may_bypass).await?;
                copy.steps_to(definition).await?
            }
            // The host refuses the definition, such as a view that runs JavaScript.
            _ => vec![Step::Conflict("type".into())],
        };
        Ok((steps, message))
    }

    /// Counts a difference that a second look confirms, and repairs it. Returns what still differs.
    async fn settle_definition(&self, may_bypass: bool) -> Result<Vec<Step>> {
        let destination = &self.destinations[0];
        let lease = if self.repairs { Some(self.lock_collector().await?) } else { None };
        let (steps, message) = self.drift(may_bypass).await?;
        match &steps[..] {
            [] => return Ok(steps),
            [Step::Create(_)] => self.add_whole_fault(Fault::Missing, None),
            _ => {
                let mut parts = Vec::from_iter(steps.iter().map(Step::part));
                parts.dedup();
                self.add_whole_fault(Fault::Different(parts), None);
            }
        }
        let is_fixed = |step: &Step| matches!(step, Step::Conflict(_));
        let Some(lease) = lease.filter(|_| !steps.iter().all(is_fixed)) else { return Ok(steps) };
        self.enqueue(destination, message, &lease).await?;
        drop(lease);
        Box::pin(deliver::drain_resent(&self.host, &destination.job.config.name)).await?;
        let (steps, _) = self.drift(may_bypass).await?;
        self.report.lock().repaired += u64::from(steps.is_empty());
        Ok(steps)
    }

    async fn compare_documents(&self) -> Result<()> {
        let destination = &self.destinations[0];
        let suspects = match self.scan().await {
            // The copy and its source share no document. That is reported, and not repaired.
            Err(doubt) if self.repairs && doubt.is(Code::VerifyUnsupported) => {
                self.add_whole_fault(Fault::Different(Vec::new()), Some(doubt));
                return Ok(());
            }
            suspects => suspects?,
        };
        for suspects in suspects {
            self.settle(destination, suspects).await?;
        }
        Ok(())
    }

    fn add_whole_fault(&self, fault: Fault, problem: Option<Problem>) {
        self.add_fault(
            &self.destinations[0],
            &doc! {}.to_vec().unwrap_or_default(),
            fault,
            problem,
        );
    }
}
