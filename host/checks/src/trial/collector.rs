//! Compares two versions or revisions of a collector on its next page.

use std::borrow::Cow;
use std::sync::Arc;

use eclusa_core::extended_json::show_key;
use eclusa_core::{Result, problem};
use eclusa_engine::application::{Host, Job};
use eclusa_engine::collect::{self, RunStart, Shadow};
use eclusa_sandbox::Forms;
use eclusa_store::{CheckpointId, CheckpointMove};
use serde_json::Value;

use super::{Output, Pair, Trial};

/// The most messages to compare in one run, and the most sets of parameter values.
const PAGE: usize = 1000;
const MAX_CHECKPOINTS: usize = 5;

/// One call's output: each message, then each document that it set aside, then any failure.
type Page = Vec<Output>;

pub(super) async fn compare(
    host: &Host,
    jobs: &Pair<Arc<Job>>,
    moves: &[CheckpointMove],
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
    for checkpoint_id in ids.iter().take(MAX_CHECKPOINTS) {
        let run_start = RunStart::load(host, checkpoint_id).await?;
        let mut before = page(current, checkpoint_id, &run_start, forms).await?;
        let moved = moves.iter().find(|moved| moved.from == *checkpoint_id);
        let new_id = moved.map_or(checkpoint_id, |moved| &moved.to);
        let mut tried = page(candidate, new_id, &run_start, forms).await?;
        // The source may have changed between the two calls, or a message may hold the time. So
        // compare only the messages that the version in use returns again afterwards.
        if before != tried {
            let after = page(current, checkpoint_id, &run_start, forms).await?;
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
            trial.add(&jobs.candidate.config.name, None, Pair { current, candidate });
        }
    }
    Ok(())
}

async fn page(
    job: &Arc<Job>,
    checkpoint_id: &CheckpointId,
    run_start: &RunStart,
    forms: Forms,
) -> Result<Page> {
    let mut shadow = Shadow::run(job, checkpoint_id, run_start.clone(), forms)?;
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
