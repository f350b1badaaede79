use eclusa_checks::verify::{Observer, Verifier};
use eclusa_core::{Result, Role};
use eclusa_store::Verification;
use serde_json::{Map, Value};

use crate::Runtime;
use crate::mirror::collector_name;

/// A builder for comparing a collector's source with its deliveries. See [`Runtime::verify`].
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
    /// `deliver_to`, or the whole source of the database mirror with this name with its copy. A
    /// verification moves no checkpoint, and writes to destinations only to repair.
    pub fn verify<'a>(&'a self, job: &'a str) -> Verify<'a> {
        Verify { runtime: self, job, parameters: Map::new(), repair: false, observer: None }
    }

    /// Returns the collector's running verification, on any host, or else its last one.
    pub async fn verification(&self, collector: &str) -> Result<Option<Verification>> {
        let name = collector_name(&self.host, collector).await?;
        let job = self.host.queue(Role::Collector, &name).await?.id;
        let [running, last] = self.host.store.status.verifications(&job).await?;
        Ok(running.or(last))
    }
}

impl<'a> Verify<'a> {
    /// Sets the values of the collector's declared parameters.
    pub fn parameters(
        mut self,
        values: impl IntoIterator<Item = (impl Into<String>, impl Into<Value>)>,
    ) -> Self {
        self.parameters.extend(values.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Also repairs differences through the outbox, and waits until the repairs are written.
    pub fn repair(self, repair: bool) -> Self {
        Self { repair, ..self }
    }

    /// Sets a callback that receives the findings of [`run`](Self::run) so far, ten times a second.
    pub fn on_progress(self, observer: impl FnMut(&Verification) + Send + 'a) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    /// Runs the verification to its end. A difference is a result, not an error.
    ///
    /// Fails as [`start`](Self::start) does, or with the problem that ends the comparison early.
    pub async fn run(self) -> Result<Verification> {
        let verifier = self.prepare().await?;
        let mut report = verifier.run(self.observer).await;
        report.problem.take().map_or(Ok(report), Err)
    }

    /// Starts the verification in the background. [`Runtime::verification`] reports its progress.
    ///
    /// Fails with `verify_unsupported` if the job cannot be compared, `job_busy` if it is already
    /// being verified, or `parameter_invalid` or `parameter_missing` if the parameters do not fit.
    pub async fn start(self) -> Result<Verification> {
        let verifier = self.prepare().await?;
        let begun = verifier.report();
        tokio::spawn(verifier.run(None));
        Ok(begun)
    }

    fn prepare(&self) -> impl Future<Output = Result<Verifier>> + use<> {
        let host = self.runtime.host.clone();
        let job = self.job.to_owned();
        let parameters = self.parameters.clone();
        let repair =
            self.repair.then(|| self.runtime.audit_event("verify.repair").within(self.job));
        async move {
            let name = collector_name(&host, &job).await?;
            Verifier::new(host, &name, &parameters, repair).await
        }
    }
}
