//! Previews a job with a definition that does not have to be saved.

use std::sync::Arc;

use eclusa_config::{Section, Under};
use eclusa_core::{Code, JobName, Problem, Result};
use eclusa_engine::application::{Job, MainStep, Step};
use eclusa_engine::collect::{self, Consumer, Options};
use eclusa_engine::deliver;
use eclusa_engine::transform::StepOutput;
use eclusa_sandbox::Queries;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::draft::Draft;
use crate::{Payloads, Runtime};

/// What a job would do.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Preview {
    /// A collector's queries with their placeholders filled in, in Extended JSON.
    #[cfg_attr(feature = "utoipa", schema(value_type = Vec<Object>))]
    pub queries: Vec<Value>,
    /// A collector's first ten payloads, or a delivery's writes.
    #[cfg_attr(feature = "utoipa", schema(value_type = Vec<Value>))]
    pub output: Vec<Box<RawValue>>,
    /// A collector's warnings, or what a delivery would reject.
    pub problems: Vec<Problem>,
    /// What each transformer of a delivery or a webhook gave.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepOutput>,
}

impl Runtime {
    /// Reads as the collector `application/job` would with this definition, and changes nothing. If
    /// the checkpoint does not fit the definition, it reads as after a reset, and adds a warning.
    /// In a preview, a plugin may be named as `name@version`.
    ///
    /// Fails as [`check`](Self::check) does if the definition is refused, or with the problem that
    /// stops the read, such as `query_refused` or `collection_not_found`.
    pub async fn preview_collector(
        &self,
        job: &str,
        definition: Value,
        parameters: Map<String, Value>,
    ) -> Result<Preview> {
        let sample = |definition| self.sample(job, definition, &parameters);
        let problem = match sample(definition.clone()).await {
            Err(problem) if problem.field().is_none() => problem,
            outcome => return outcome,
        };
        let key = match problem.kind() {
            Code::CollectionNotFound => Some("collection"),
            Code::QueryRefused => refused_key(&definition, &problem, sample).await,
            _ => None,
        };
        let field = Section::Collectors.field(&job.parse()?);
        Err(match key {
            Some(key) => problem.under(key).under(&field),
            None => problem,
        })
    }

    async fn sample(
        &self,
        job: &str,
        definition: Value,
        parameters: &Map<String, Value>,
    ) -> Result<Preview> {
        let (job, warnings) =
            self.unsaved_job::<Step>(Section::Collectors, job, definition).await?;
        let queries = Queries::default();
        let mut sample = Vec::new();
        let options = Options {
            parameters: parameters.clone(),
            dry_run: true,
            ignores_mismatch: true,
            queries: Some(queries.clone()),
            ..Options::default()
        };
        let run = collect::run_job(&self.host, job, options, Consumer::Sample(&mut sample)).await?;
        Ok(Preview {
            queries: queries.lock().clone(),
            output: sample.into_iter().flat_map(RawValue::from_string).collect(),
            problems: [warnings, run.warnings].concat(),
            steps: Vec::new(),
        })
    }

    /// What the delivery `application/job` would write for one payload with this definition.
    ///
    /// Fails as [`check`](Self::check) does if the definition is refused, with `payload_invalid` or
    /// `limit_exceeded` if the payload is, or with the problem that would stall the delivery.
    pub async fn preview_delivery(
        &self,
        job: &str,
        definition: Value,
        payload: &str,
    ) -> Result<Preview> {
        self.preview_sink(Section::Deliveries, job, definition, payload).await
    }

    /// Returns what the webhook `application/job` would send for one payload with this definition,
    /// each request as `{"post": …}`. It sends nothing.
    ///
    /// Fails as [`preview_delivery`](Self::preview_delivery) does.
    pub async fn preview_webhook(
        &self,
        job: &str,
        definition: Value,
        payload: &str,
    ) -> Result<Preview> {
        self.preview_sink(Section::Webhooks, job, definition, payload).await
    }

    async fn preview_sink(
        &self,
        section: Section,
        job: &str,
        definition: Value,
        payload: &str,
    ) -> Result<Preview> {
        let (job, _) = self.unsaved_job(section, job, definition).await?;
        let lines = Payloads::Json(payload).split(job.application.limits.message);
        let (writes, problems, steps) =
            deliver::preview(&self.host, job, lines.under("payload")?).await?;
        let output = writes.into_iter().flat_map(RawValue::from_string).collect();
        Ok(Preview { queries: Vec::new(), output, problems, steps })
    }

    /// Builds a job from a definition without saving it, and returns the definition's warnings too.
    async fn unsaved_job<S: MainStep>(
        &self,
        section: Section,
        name: &str,
        mut definition: Value,
    ) -> Result<(Arc<Job<S>>, Vec<Problem>)> {
        let name: JobName = name.parse()?;
        let mut draft = Draft::open(self, true).await?;
        for pointer in plugin_pointers(&definition) {
            if let Some(Value::String(label)) = definition.pointer_mut(&pointer)
                && label.contains('@')
            {
                let row = self.find_plugin(label.trim()).await?;
                label.clone_from(&row.name);
                draft.override_pin(&name.application, row.name, row.version);
            }
        }
        draft.put_job(section, &name, Some(definition)).await?;
        let warnings = draft.route().await?.to_vec();
        let row = draft.stored.application(&name.application)?.clone();
        let connections = row.connections().map(|name| draft.stored.connection(name).cloned());
        let connections = connections.collect::<Result<_>>()?;
        let application = self.host.snapshot(&name.application, row, connections)?;
        let job = application.job(section.role(), &name)?;
        Ok((Arc::new(Job::bind(&self.host, &application, job).await?), warnings))
    }
}

/// The JSON pointer of each place where a job's definition may name a plugin.
fn plugin_pointers(definition: &Value) -> Vec<String> {
    let steps = ["/transformer", "/host/transformer"].into_iter().flat_map(|key| {
        let count = definition.pointer(key).and_then(Value::as_array).map_or(0, Vec::len);
        (0..count).map(move |at| format!("{key}/{at}")).chain([key.into()])
    });
    steps.flat_map(|step| [format!("{step}/plugin"), step]).chain(["/plugin".into()]).collect()
}

/// Finds the setting that made the server refuse the query. The server does not name the part at
/// fault, so the query is tried again without each optional part.
async fn refused_key<F: Future<Output = Result<Preview>>>(
    definition: &Value,
    refusal: &Problem,
    sample: impl Fn(Value) -> F,
) -> Option<&'static str> {
    let has = |key: &&str| !definition[key].is_null();
    for key in ["projection", "sort"].into_iter().filter(has) {
        let mut without = definition.clone();
        without[key].take();
        if sample(without).await.err().as_ref() != Some(refusal) {
            return Some(key);
        }
    }
    ["pipeline", "filter"].into_iter().find(has)
}
