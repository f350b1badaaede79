//! Stops a job whose documents still match the query after the post-collect update. The job would
//! emit the same documents for ever, and never reach the others.
//!
//! Such a document matches the query although it holds every value that the update writes. A
//! document that was reset by hand, or edited before its mark, lacks some of those values.

use eclusa_bson::{Trace, overlaps};
use eclusa_guard::{Update, has_effect};
use eclusa_sdk::bson::{Bson, Document};
use eclusa_sdk::{Problem, problem};

use super::post_collect::collect_paths;
use super::query::Query;
use super::watermark::NOW;
use crate::template::Template;

pub(super) struct LoopGuard(Vec<Change>);

struct Change {
    operator: String,
    path: String,
    operand: Bson,
    /// Whether the query filters on the path.
    is_tested: bool,
}

impl LoopGuard {
    /// The guard checks nothing if the update writes inside an array.
    pub(super) fn new(
        template: Option<&Template>,
        update: Option<&Document>,
        query: &Query,
    ) -> Self {
        let update = update.and_then(|update| Update::parse(&update.to_vec().ok()?).ok());
        let stages = Vec::from_iter(query.pipeline());
        let mut tested = Vec::new();
        let selects = |stage: &&Document| query.stages.is_some() || !stage.contains_key("$project");
        stages.iter().filter(selects).for_each(|stage| collect_paths(stage, &mut tested));
        let change = |(operator, path, operand): (&str, &str, &Bson)| {
            let written = template.and_then(|template| template.get(operator)?.get(path));
            // The value differs in each run, so only the presence of the field can be checked.
            let is_time =
                operator == "$set" && written.is_some_and(|value| value.names().contains(&NOW));
            Change {
                operator: if is_time { "$currentDate" } else { operator }.into(),
                path: path.into(),
                operand: operand.clone(),
                is_tested: tested.iter().any(|tested| overlaps(path, tested)),
            }
        };
        let changes = Vec::from_iter(update.iter().flat_map(Update::changes).map(change));
        let is_in_array = |change: &Change| {
            change.path.split('.').any(|name| name.starts_with('$') || name.parse::<u32>().is_ok())
        };
        Self(if changes.iter().any(is_in_array) { Vec::new() } else { changes })
    }

    /// The paths that each row must include for the check.
    pub(super) fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|change| change.path.as_str())
    }

    pub(super) fn check(&self, row: &[u8], trace: &Trace) -> Result<(), Problem> {
        let mut is_looping = false;
        for Change { operator, path, operand, is_tested } in &self.0 {
            let value = trace.get(row, path);
            match has_effect(operator, operand, value) {
                Some(false) => return Ok(()),
                // A repeated update, such as that of a counter, may still make the row stop
                // matching.
                None if *is_tested => return Ok(()),
                _ => is_looping |= *is_tested || value.is_some(),
            }
        }
        let names = || Vec::from_iter(self.paths()).join(", ");
        match is_looping {
            true => Err(problem!("post_collect_endless-matches", name = names())
                .at("post_collect")
                .intended()),
            false => Ok(()),
        }
    }
}
