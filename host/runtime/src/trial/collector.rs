//! Both versions of a collector, on its next page.

use std::sync::Arc;

use serde_json::Value;

use super::{Output, Pair, Trial};
use crate::application::{Host, Job};
use crate::collect::{self, Outset, Shadow};
use crate::extended_json::show_key;
use crate::problem::{Result, problem};
use crate::sandbox::Forms;
use crate::store::Slot;

/// The most messages that are compared of one run, and the most sets of parameter values.
const PAGE: usize = 1000;
const SLOTS: usize = 5;

/// What one call gave: each message, then each document that it set aside, then any failure.
type Page = Vec<Output>;

pub(super) async fn compare(host: &Host, jobs: &Pair<Arc<Job>>, trial: &mut Trial) -> Result<()> {
    let Pair { current, candidate } = jobs;
    let mut slots = host.store.slots(&current.config.name).await?;
    if slots.is_empty() {
        slots.extend(collect::slot(host, current, &Default::default()).await);
    }
    let forms = collect::forms(host, current).await?;
    for slot in slots.iter().take(SLOTS) {
        let outset = Outset::load(host, slot).await?;
        let mut before = page(current, slot, &outset, forms).await?;
        let mut tried = page(candidate, slot, &outset, forms).await?;
        // The source may have changed between the two, or a message may hold the time. Only that
        // is compared which the version in use still gives afterwards.
        if before != tried {
            let after = page(current, slot, &outset, forms).await?;
            if before != after {
                let steady = before.iter().zip(&after).take_while(|(a, b)| a == b).count();
                before.truncate(steady);
                tried.truncate(steady);
                trial.warnings.push(problem!("trial_partial-unsteady", job = slot.job));
            }
        }
        for at in 0..before.len().max(tried.len()) {
            let [current, candidate] =
                [&before, &tried].map(|page| page.get(at).cloned().unwrap_or_default());
            trial.add(&slot.job, None, Pair { current, candidate });
        }
    }
    Ok(())
}

async fn page(job: &Arc<Job>, slot: &Slot, outset: &Outset, forms: Forms) -> Result<Page> {
    let mut shadow = Shadow::run(job, slot, outset.clone(), forms)?;
    let mut page = Page::new();
    let failure = loop {
        let batch = match shadow.next().await {
            Ok(Some(batch)) => batch,
            Ok(None) => break None,
            Err(failed) if failed.is_guests() => break Some(failed.problem),
            Err(failed) => return Err(failed.problem),
        };
        // One that is too deep for a tree is compared as text.
        let value = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
        let output = |text| Output { value: Some(value(text)), problems: Vec::new() };
        page.extend(batch.payloads.for_taker(true).iter().take(PAGE - page.len()).map(output));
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
