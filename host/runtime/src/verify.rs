use eclusa_checks::verify::{Observer, Verifier};
use eclusa_core::{JobName, Result, Role};
use eclusa_store::Verification;
use serde_json::{Map, Value};

use crate::Runtime;

/// A comparison of a collector's source with its deliveries, about to start.
#[must_use]
pub struct Verify<'a> {
    runtime: &'a Runtime,
    job: &'a str,
    parameters: Map<String, Value>,
    repair: bool,
    observer: Option<Observer<'a>>,
}

impl Runtime {
    /// Prepares to compare the source of the collector `application/job` with each delivery in its
    /// `deliver_to`. That moves no checkpoint and, unless it repairs, writes to no destination.
    pub fn verify<'a>(&'a self, job: &'a str) -> Verify<'a> {
        Verify { runtime: self, job, parameters: Map::new(), repair: false, observer: None }
    }

    /// The collector's verification that is running on any host, or else its last.
    pub async fn verification(&self, collector: &str) -> Result<Option<Verification>> {
        let name: JobName = collector.parse()?;
        self.host.application(&name.application).await?.job(Role::Collector, &name)?;
        let [running, last] = self.host.store.status.verifications(&name).await?;
        Ok(running.or(last))
    }
}

impl<'a> Verify<'a> {
    /// Gives values to declared parameters.
    pub fn parameters(
        mut self,
        values: impl IntoIterator<Item = (impl Into<String>, impl Into<Value>)>,
    ) -> Self {
        self.parameters.extend(values.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Also sends what is wrong through the outbox, and waits until that is written.
    pub fn repair(self, repair: bool) -> Self {
        Self { repair, ..self }
    }

    /// Is shown what [`run`](Self::run) has found so far, ten times a second.
    pub fn on_progress(self, observer: impl FnMut(&Verification) + Send + 'a) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    /// Runs it to its end. A difference is a result, not an error; a job that cannot be compared
    /// is the problem `verify_unsupported`.
    pub async fn run(self) -> Result<Verification> {
        let verifier = self.prepare().await?;
        let mut report = verifier.run(self.observer).await;
        report.problem.take().map_or(Ok(report), Err)
    }

    /// Leaves it running in the background. [`Runtime::verification`] tells how it goes.
    pub async fn start(self) -> Result<Verification> {
        let verifier = self.prepare().await?;
        let begun = verifier.report();
        tokio::spawn(verifier.run(None));
        Ok(begun)
    }

    fn prepare(&self) -> impl Future<Output = Result<Verifier>> + use<> {
        let host = self.runtime.host.clone();
        let job = self.job.parse();
        let parameters = self.parameters.clone();
        let repair =
            self.repair.then(|| self.runtime.audit_event("verify.repair").within(self.job));
        async move { Verifier::new(host, &job?, &parameters, repair).await }
    }
}
