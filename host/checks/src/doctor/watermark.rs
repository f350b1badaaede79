//! Checks that a watermark's field holds values that the watermark can follow.

use std::collections::BTreeSet;

use eclusa_bson::TextDate;
use eclusa_core::{Problem, Result, excerpt, problem};
use eclusa_engine::application::Job;

/// How many documents are sampled, so that a large collection is not scanned.
const SAMPLE: i32 = 1000;

/// `kind` is the collection's kind. `wanted` is the `$type` alias that `path` must hold.
pub(super) async fn check(
    job: &Job,
    kind: Option<&str>,
    path: &str,
    wanted: &str,
) -> Result<Option<Problem>> {
    // A view or a time series has no index on `_id`, so sorting would scan it.
    let last_first = (kind == Some("collection")).then(|| bson::doc! { "_id": -1 });
    let sample = job.database.sample(&job.config.collection, path, last_first, SAMPLE).await?;
    let total = sample.len();
    let types = sample.iter().map(|(name, _)| name.as_str());
    let present = Vec::from_iter(types.filter(|name| !matches!(*name, "missing" | "null")));
    let wrong = Vec::from_iter(present.iter().copied().filter(|name| !is(name, wanted)));
    if let Some(first) = wrong.first() {
        return Ok(Some(problem!(
            "watermark_not_date-sample",
            name = path,
            wanted = wanted,
            found = Vec::from_iter(BTreeSet::from_iter(wrong.iter().copied())).join(", "),
            kind = if is(first, "number") { "number" } else { first },
            count = wrong.len(),
            total = total
        )));
    }
    if present.is_empty() && total > 0 {
        return Ok(Some(problem!("watermark_not_date-missing", name = path, total = total)));
    }
    Ok(disorder(path, sample.iter().filter_map(|(_, text)| text.as_deref())))
}

fn is(name: &str, wanted: &str) -> bool {
    name == wanted || wanted == "number" && matches!(name, "int" | "long" | "double" | "decimal")
}

fn disorder<'a>(path: &str, texts: impl Iterator<Item = &'a str>) -> Option<Problem> {
    Some(match TextDate::disorder(texts)? {
        (text, None) => problem!("watermark_not_date-text", name = path, found = excerpt(text)),
        (text, Some(other)) => {
            problem!("watermark_not_date-mixed", name = path, found = text, other = other)
        }
    })
}
