//! Compares two versions or revisions of a collector on its next page.

use std::borrow::Cow;
use std::sync::Arc;

use eclusa_config::parse_object;
use eclusa_core::extended_json::{show_key, to_bson};
use eclusa_core::message::Lines;
use eclusa_core::{Result, problem};
use eclusa_engine::application::{Host, Job};
use eclusa_engine::collect::{self, RunStart, Shadow};
use eclusa_sandbox::{MockData, Source};
use eclusa_store::{CheckpointId, CheckpointMove};
use serde_json::Value;

use super::{Origin, Output, Pair, Trial};

/// The most messages to compare in one run, and the most sets of parameter values.
const PAGE: usize = 1000;
const MAX_CHECKPOINTS: usize = 5;

/// One call's output: each message, then each document that it set aside, then any failure.
type Page = Vec<Output>;

pub(super) async fn compare(
    host: &Host,
    jobs: &Pair<Arc<Job>>,
    moves: &[CheckpointMove],
    input: Option<&Lines>,
    trial: &mut Trial,
) -> Result<()> {
    let Pair { current, candidate } = jobs;
    let mut ids = host.store.checkpoints.ids(&current.id).await?;
    if ids.is_empty() {
        ids.extend(collect::checkpoint_id(host, current, &Default::default()).await);
    }
    // Both versions must give the same forms, or every message would differ.
    let forms =
        current.nearest_forms(candidate.nearest_forms(collect::forms(host, current).await?));
    let source = input.map(mock).transpose()?;
    for checkpoint_id in ids.iter().take(MAX_CHECKPOINTS) {
        let run_start = RunStart::load(host, checkpoint_id).await?;
        let start = |job: &Arc<Job>, id: &CheckpointId| match &source {
            Some(source) => Ok(Shadow::run_on(job, id, forms, source.clone())),
            None => Shadow::run(job, id, run_start.clone(), forms),
        };
        let mut before = page(start(current, checkpoint_id)?).await?;
        let moved = moves.iter().find(|moved| moved.from == *checkpoint_id);
        let new_id = moved.map_or(checkpoint_id, |moved| &moved.to);
        let mut tried = page(start(candidate, new_id)?).await?;
        // The source may have changed between the two calls, or a message may hold the time. So
        // compare only the messages that the version in use returns again afterwards.
        if before != tried {
            let after = page(start(current, checkpoint_id)?).await?;
            if before != after {
                let steady = before.iter().zip(&after).take_while(|(a, b)| a == b).count();
                before.truncate(steady);
                tried.truncate(steady);
                trial
                    .warnings
                    .push(problem!("trial_partial-unsteady", job = candidate.config.name));
            }
        }
        for at in 0..before.len().max(tried.len()) {
            let [current, candidate] =
                [&before, &tried].map(|page| page.get(at).cloned().unwrap_or_default());
            trial.add(&jobs.candidate.config.name, Origin::Collector, Pair { current, candidate });
        }
    }
    Ok(())
}

/// A source in which every query finds these documents.
fn mock(input: &Lines) -> Result<Source> {
    let documents = input.iter().map(|line| to_bson(parse_object(line)?));
    let others = documents.collect::<Result<Vec<_>>>()?.concat();
    Ok(Source::MockData(Arc::new(MockData { collections: Default::default(), others })))
}

async fn page(mut shadow: Shadow) -> Result<Page> {
    let mut page = Page::new();
    let failure = loop {
        let batch = match shadow.next().await {
            Ok(Some(batch)) => batch,
            Ok(None) => break None,
            Err(failed) if failed.is_guest_fault() => break Some(failed.problem),
            Err(failed) => return Err(failed.problem),
        };
        // A payload that is nested too deeply to parse is compared as text.
        let value = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
        let output = |text: Cow<str>| Output { value: Some(value(&text)), problems: Vec::new() };
        page.extend(batch.payloads.for_consumer(true).shown().take(PAGE - page.len()).map(output));
        if page.len() == PAGE {
            return Ok(page);
        }
    };
    for (key, problem) in shadow.set_aside {
        page.push(Output { value: Some(show_key(&key)), problems: vec![problem] });
    }
    page.extend(failure.map(|problem| Output { value: None, problems: vec![problem] }));
    Ok(page)
}
