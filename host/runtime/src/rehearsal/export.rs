//! Turns messages of the outbox into test cases for a plugin.

use std::collections::{BTreeMap, BTreeSet};

use eclusa_config as config;
use eclusa_core::message::{LookupCache, MessageRecord};
use eclusa_core::{Problem, Result, Role, problem};
use eclusa_engine::application::{Job, Step};
use eclusa_engine::destination::Sink;
use eclusa_sandbox::plugin::BuiltIn;
use eclusa_sandbox::{CallError, FailureCause};
use eclusa_store::MessageFilter;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Rehearsed, deliver, parse, transform};
use crate::Runtime;

/// Test cases that were made of messages. See [`Runtime::export_cases`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ExportedCases {
    /// The name of the plugin that they are for.
    pub plugin: String,
    /// Each case by its name, as `eclusa plugin test` reads them.
    #[cfg_attr(feature = "utoipa", schema(value_type = Object))]
    pub cases: Map<String, Value>,
    /// The messages that were left out, and those on which the plugin crashes.
    pub warnings: Vec<Problem>,
}

impl Runtime {
    /// Makes a case of each message that matches a filter. It has what the plugin gets after the
    /// job's earlier steps, the documents that it looks up, and what the version in use gives with
    /// the present settings. A crash is never expected, so such a case fails until that is fixed.
    ///
    /// `plugin` may be left out unless the messages' jobs have several that are not built in.
    ///
    /// Fails with `usage_invalid` if it is needed, or with `not_found` if no message reaches it.
    pub async fn export_cases(
        &self,
        filter: MessageFilter,
        plugin: Option<&str>,
    ) -> Result<ExportedCases> {
        let records = self.messages(filter).await?;
        let mut jobs = BTreeMap::new();
        for record in records.iter().filter(|record| record.role == Role::Delivery) {
            let name = record.job.parse().ok().filter(|_| !jobs.contains_key(&record.job));
            // A message outlives its job.
            if let Some(name) = name
                && self.host.queue(Role::Delivery, &name).await.is_ok()
            {
                jobs.insert(&record.job, self.host.sink(&name).await?);
            }
        }
        let plugin = match plugin {
            Some(plugin) => plugin.to_owned(),
            None => own_plugin(jobs.values().map(|job| &job.config))?,
        };
        let mut cases = Map::new();
        let mut crashes = 0;
        for record in &records {
            let Some(job) = jobs.get(&record.job).filter(|_| record.role == Role::Delivery) else {
                continue;
            };
            if let Some((case, has_crashed)) = Box::pin(case(job, &plugin, record)).await? {
                cases.insert(format!("{} {}", record.job, record.message.id), case);
                crashes += usize::from(has_crashed);
            }
        }
        if cases.is_empty() {
            return Err(problem!("not_found-cases", plugin = plugin, count = records.len()));
        }
        let counts = [
            ("export_partial-left", records.len() - cases.len()),
            ("export_partial-crash", crashes),
        ];
        let warnings = counts.into_iter().filter(|(_, count)| *count > 0);
        let warnings =
            warnings.map(|(entry, count)| problem!(entry, plugin = plugin, count = count));
        Ok(ExportedCases { warnings: warnings.collect(), plugin, cases })
    }
}

/// The one plugin of these jobs that is not built in, or else the built-in plugin.
fn own_plugin<'a>(jobs: impl Iterator<Item = &'a config::Job>) -> Result<String> {
    let names = jobs.flat_map(config::Job::steps).map(|step| step.plugin.as_str());
    let own = BTreeSet::from_iter(names.filter(|name| BuiltIn::named(name).is_none()));
    match Vec::from_iter(own)[..] {
        [] => Ok(config::BUILT_IN.into()),
        [name] => Ok(name.into()),
        ref several => Err(problem!("usage_invalid-plugins", names = several.join(", "))),
    }
}

/// The case for the plugin's first step in a job, and whether the plugin crashes on it. There is
/// none if the message does not reach such a step.
async fn case(
    job: &Job<Sink>,
    plugin: &str,
    record: &MessageRecord,
) -> Result<Option<(Value, bool)>> {
    if !job.config.uses(plugin) {
        return Ok(None);
    }
    let mut input = vec![parse(record.message.payload.get())];
    for (config, step) in job.config.steps().zip(job.steps()) {
        let answers = LookupCache::default();
        let given = match call(job, config.role, step, &input, &answers).await {
            Err(failed) if !failed.is_guest_fault() => return Err(failed.problem),
            given => given,
        };
        if config.plugin == plugin {
            let mut case =
                json!({ "role": config.role, "settings": settings(&job.config, config) });
            if !job.application.variables.is_empty() {
                case["variables"] = job.application.variables.clone().into();
            }
            if !job.config.host.lookup.is_empty() {
                case["collections"] = json!(collections(&job.config, &answers));
            }
            let has_crashed;
            case["input"] = input.into();
            (case["expect"], has_crashed) = expectation(given);
            return Ok(Some((case, has_crashed)));
        }
        let given = given.ok();
        // A schema gives no payloads. It only lets a message pass.
        match job.config.schema.as_ref().is_some_and(|schema| schema.key == config.key) {
            true if given.as_ref().is_some_and(|given| given.rejected.is_empty()) => {}
            true => break,
            false => input = given.unwrap_or_default().output,
        }
        if input.is_empty() {
            break;
        }
    }
    Ok(None)
}

async fn call(
    job: &Job<Sink>,
    role: Role,
    step: &Step,
    input: &[Value],
    answers: &LookupCache,
) -> Result<Rehearsed, CallError> {
    let lookups = job.lookups(answers);
    match role {
        Role::Delivery => deliver(step, input, job.config.host.allow_delete, &lookups).await,
        _ => transform(step, input, &lookups, &mut Default::default()).await,
    }
}

/// A delivery's case takes the keys of the host among its settings.
fn settings(job: &config::Job, step: &config::Step) -> Value {
    let mut settings = Value::from(step.settings.clone());
    if step.role == Role::Delivery {
        settings["collection"] = job.collection.clone().into();
        if job.host.allow_delete {
            settings["host"] = json!({ "allow_delete": true });
        }
    }
    settings
}

/// The documents that were looked up, in each collection that the job allows.
fn collections(job: &config::Job, answers: &LookupCache) -> BTreeMap<String, Vec<Value>> {
    let mut all =
        BTreeMap::from_iter(job.host.lookup.iter().map(|name| (name.clone(), Vec::new())));
    answers.for_each(|collection, _, mut found| {
        let known: &mut Vec<Value> = all.entry(collection.to_owned()).or_default();
        while let Ok(document) = bson::Document::from_reader(&mut found) {
            let document = bson::Bson::from(document).into_relaxed_extjson();
            if !known.contains(&document) {
                known.push(document);
            }
        }
    });
    all
}

/// Also says whether the plugin has crashed.
fn expectation(given: Result<Rehearsed, CallError>) -> (Value, bool) {
    match given {
        Ok(given) => (json!({ "output": given.output, "rejected": given.rejected }), false),
        Err(CallError { failure_cause: FailureCause::Answered, problem }) => {
            (json!({ "problem": problem.code() }), false)
        }
        Err(_) => (json!({ "rejected": [] }), true),
    }
}
