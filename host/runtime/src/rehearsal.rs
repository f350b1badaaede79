//! Runs a plugin in the real sandbox, on given input and with no server.

mod export;

use std::collections::BTreeMap;
use std::sync::Arc;

use eclusa_config::{Application, Job, Section};
use eclusa_core::keyed_state::StateChange;
use eclusa_core::message::{Items, Lines, MessageId};
use eclusa_core::{Result, Role, extended_json, problem};
use eclusa_engine::application::Step;
use eclusa_engine::collect::{RunStart, Shadow};
use eclusa_sandbox::{
    CallError, Capability, Checkpoint, Lookups, Marking, MockData, Queries, Reader, Run, Source,
    StateReader, Transformed, TransformerAccess, Writer,
};
use eclusa_store::Pin;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::export::ExportedCases;
use crate::Runtime;

/// A plugin's role, its settings and its input.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rehearsal {
    /// The role to run.
    pub role: Role,
    /// The job's settings that belong to the plugin.
    #[serde(default)]
    pub settings: Map<String, Value>,
    /// The application's variables.
    #[serde(default)]
    pub variables: Map<String, Value>,
    /// A collector's parameters.
    #[serde(default)]
    pub parameters: Map<String, Value>,
    /// A collector's last checkpoint, as text.
    #[serde(default)]
    pub checkpoint: Option<String>,
    /// Payloads; for a collector, the documents that each of its queries returns, in Extended JSON.
    #[serde(default)]
    pub input: Vec<Value>,
    /// Whether each payload gets a call of its own. Either way a stateful transformer sees them in
    /// order, on one state that starts empty.
    #[serde(skip)]
    pub one_at_a_time: bool,
    /// The documents of other collections, by name, for lookups and for a collector's queries.
    #[serde(default)]
    pub collections: BTreeMap<String, Vec<Value>>,
}

/// What a plugin did in a [`Rehearsal`].
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Rehearsed {
    /// The emitted payloads; for a delivery, its writes, with the time of writing set to 1970.
    pub output: Vec<Value>,
    /// The problem code of each rejected message or item, and of each document set aside.
    pub rejected: Vec<String>,
    /// A collector's queries.
    pub queries: Vec<Value>,
    /// A collector's last checkpoint, as text.
    pub checkpoint: Option<String>,
}

impl Runtime {
    /// Runs the plugin `name@version` on the given input, and changes nothing. Its queries and writes are checked
    /// as usual, but reach no server.
    ///
    /// Fails with `plugin_incompatible` if the plugin lacks the role, or with the plugin's problem
    /// if it refuses the settings or its call fails.
    pub async fn rehearse(&self, plugin: &str, rehearsal: &Rehearsal) -> Result<Rehearsed> {
        let row = self.find_plugin(plugin).await?;
        self.rehearse_version(&row.name, row.version, rehearsal).await
    }

    pub(crate) async fn rehearse_version(
        &self,
        plugin: &str,
        version: Version,
        rehearsal: &Rehearsal,
    ) -> Result<Rehearsed> {
        let mut job = match rehearsal.role {
            Role::Transformer => {
                json!({ "transformer": { "plugin": plugin, "settings": rehearsal.settings } })
            }
            _ => rehearsal.settings.clone().into(),
        };
        job["collection"] = job.get("collection").cloned().unwrap_or("rehearsal".into());
        if !rehearsal.parameters.is_empty() {
            job["parameters"] = rehearsal.parameters.keys().cloned().collect();
        }
        if rehearsal.role != Role::Collector
            && job.get("host").is_none_or(|host| host.is_object() && host.get("lookup").is_none())
        {
            job["host"]["lookup"] = rehearsal.collections.keys().cloned().collect();
        }
        let definition = json!({
            "connection": "none",
            "plugin": plugin,
            "variables": rehearsal.variables,
            Section::of(rehearsal.role).key(): { "case": job },
        });
        let application = Application::read("test", &definition)?;
        let job = &application.jobs[0];
        let pins = BTreeMap::from([(plugin.to_owned(), Pin::new(version))]);
        let step = job.steps().next().ok_or_else(|| problem!("internal", cause = "no plugin"))?;
        let step = Step::bind(&self.host, &application, job, step, &pins).await?;

        let source = rehearsal.source()?;
        if rehearsal.role == Role::Collector {
            return collect(&step, job, rehearsal, source).await;
        }
        let lookups =
            Lookups { source, collections: job.host.lookup.clone(), answers: Default::default() };
        let mut state = StateChange::default();
        let mut all = Rehearsed::default();
        for batch in rehearsal.batches() {
            let seen = match rehearsal.role {
                Role::Delivery => deliver(&step, batch, job.host.allow_delete, &lookups).await?,
                _ => transform(&step, batch, &lookups, &mut state).await?,
            };
            all.output.extend(seen.output);
            all.rejected.extend(seen.rejected);
        }
        Ok(all)
    }
}

impl Rehearsal {
    /// There is one even if the input is empty.
    fn batches(&self) -> Vec<&[Value]> {
        match self.one_at_a_time && !self.input.is_empty() {
            true => self.input.chunks(1).collect(),
            false => vec![&self.input],
        }
    }

    fn source(&self) -> Result<Source> {
        let collection =
            |(name, documents): (&String, &Vec<Value>)| Ok((name.clone(), encode(documents)?));
        Ok(Source::MockData(Arc::new(MockData {
            collections: self.collections.iter().map(collection).collect::<Result<_>>()?,
            others: encode(if self.role == Role::Collector { &self.input } else { &[] })?,
        })))
    }
}

fn encode(documents: &[Value]) -> Result<Vec<u8>> {
    let objects = documents.iter().map(|value| value.as_object().cloned().unwrap_or_default());
    Ok(objects.map(extended_json::to_bson).collect::<Result<Vec<_>>>()?.concat())
}

async fn collect(
    step: &Step,
    job: &Job,
    rehearsal: &Rehearsal,
    source: Source,
) -> Result<Rehearsed> {
    let post_collect = job.routing.post_collect.clone();
    let queries = Queries::default();
    let marking = Marking { collection: job.collection.clone(), ..Marking::default() };
    let reader = Reader {
        source,
        queries: Some(queries.clone()),
        grants: Default::default(),
        reply_paths: Vec::new(),
        marking: post_collect.as_ref().map(|_| marking.into()),
    };
    let format = step.plugin.manifest.checkpoint_formats.iter().copied().max().unwrap_or_default();
    let checkpoint =
        rehearsal.checkpoint.clone().map(|text| Checkpoint { format, state: text.into() });
    let run = Run::new(Value::from(rehearsal.parameters.clone()).to_string(), None, post_collect);
    let start = RunStart { checkpoint, ..RunStart::default() };
    let mut shadow = Shadow::start(step, step.caller.clone(), reader, run, start);

    let mut output = Vec::new();
    while let Some(batch) = shadow.next().await? {
        output.extend(batch.payloads.primary.shown().map(|payload| parse(&payload)));
    }
    let checkpoint = shadow.run_start.checkpoint;
    Ok(Rehearsed {
        output,
        rejected: shadow.set_aside.iter().map(|(_, problem)| problem.code().to_owned()).collect(),
        queries: queries.lock().clone(),
        checkpoint: checkpoint.map(|last| String::from_utf8_lossy(&last.state).into_owned()),
    })
}

async fn deliver(
    step: &Step,
    payloads: &[Value],
    may_delete: bool,
    lookups: &Lookups,
) -> Result<Rehearsed, CallError> {
    let writer = Writer::new(vec![Items::new(MessageId::series(), 0); payloads.len()], may_delete);
    let Step { plugin, caller, description, .. } = step;
    let queued =
        plugin.guest.deliver(caller, description, lines(payloads), 0, writer, lookups).await?;
    let output = queued.writes.iter().map(|write| write.preview()).collect();
    let rejected = queued.rejected.iter().map(|(_, problem)| problem.code().to_owned()).collect();
    Ok(Rehearsed { output, rejected, ..Rehearsed::default() })
}

/// `state` is what the earlier batches have left.
async fn transform(
    step: &Step,
    payloads: &[Value],
    lookups: &Lookups,
    state: &mut StateChange,
) -> Result<Rehearsed, CallError> {
    let (lines, count) = (&lines(payloads), payloads.len());
    let reader = step.has(Capability::Stateful).then(|| reader_of(state.clone()));
    let access = TransformerAccess { lookups: lookups.clone(), now: 0, state: reader };
    let Transformed { outcomes, change } =
        step.plugin.guest.transform(&step.caller, &step.description, lines, count, access).await?;
    state.extend(change);
    let output = outcomes.iter().flatten().flat_map(Lines::iter).map(parse).collect();
    let problems = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    let rejected = problems.map(|problem| problem.code().to_owned()).collect();
    Ok(Rehearsed { output, rejected, ..Rehearsed::default() })
}

fn lines(payloads: &[Value]) -> String {
    payloads.iter().map(|payload| format!("{payload}\n")).collect()
}

fn reader_of(state: StateChange) -> StateReader {
    let state = Arc::new(state);
    Arc::new(move |query| {
        let state = state.clone();
        Box::pin(async move { state.read(query, async |_| Ok(Vec::new())).await })
    })
}

/// A payload that is nested too deeply to parse is returned as text.
fn parse(payload: &str) -> Value {
    serde_json::from_str(payload).unwrap_or_else(|_| payload.into())
}
