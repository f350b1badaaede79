//! Checks payloads against a job's `host.schema`. The validator is a transformer that gives no payload.

use eclusa_core::message::Lines;
use eclusa_core::{Problem, Result};
use eclusa_sandbox::CallError;
use serde_json::json;

use super::call_alone;
use crate::application::Step;

/// The most messages of a post that a refusal lists.
const MAX_LISTED: usize = 100;

/// The position and the problem of each payload that breaks the schema.
pub async fn violations(
    schema: &Step,
    payloads: &[&str],
) -> Result<Vec<(usize, Problem)>, CallError> {
    let outcomes = call_alone(schema, payloads).await?.into_iter().enumerate();
    Ok(outcomes.filter_map(|(at, outcome)| Some((at, outcome.err()?))).collect())
}

/// Refuses a whole post if any of its messages breaks the schema.
pub async fn expect_valid(schema: &Step, post: &Lines) -> Result<()> {
    let found = violations(schema, &Vec::from_iter(post.iter())).await?;
    let Some((index, first)) = found.first().cloned() else { return Ok(()) };
    let describe = |(index, problem): &(usize, Problem)| {
        let details = problem.details();
        json!({ "index": index, "path": details.get("path"), "rule": details.get("rule") })
    };
    let messages = Vec::from_iter(found.iter().take(MAX_LISTED).map(describe));
    let facts = [("number", index + 1), ("count", found.len()), ("total", post.len())];
    let mut refusal = match post.len() {
        1 => first.clone(),
        _ => first
            .clone()
            .within("schema_violated-post", facts.map(|(name, n)| (name, n.to_string())).into()),
    };
    for name in ["path", "rule"] {
        refusal = refusal.with(name, first.details().get(name).cloned());
    }
    Err(refusal.with("count", found.len()).with("messages", messages))
}
