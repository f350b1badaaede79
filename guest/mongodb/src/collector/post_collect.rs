//! The checks on a post-collect update when the job is saved.

use eclusa_bson::overlaps;
use eclusa_guard::Update;
use eclusa_sdk::bson::{Bson, Document};
use eclusa_sdk::{Problem, Verdict, problem};

use super::query::Query;
use super::violation_problem;
use super::watermark::Scan;

/// The host may apply an update twice, and these operators are not idempotent.
const NOT_REPEATABLE: [&str; 5] = ["$inc", "$mul", "$push", "$pop", "$bit"];

/// Refuses an unsafe update and warns of a doubtful one. Returns whether the update can make a
/// document stop matching the query.
pub(super) fn check(
    update: &Document,
    query: &Query,
    scan: &Scan,
    verdict: &mut Verdict,
) -> Result<bool, Problem> {
    let update = Update::parse(&update.to_vec()?).map_err(violation_problem)?;
    let mut tested = Vec::new();
    for filter in query.stage_bodies("$match").chain([&query.filter]) {
        collect_paths(filter, &mut tested);
    }

    let mut drains = false;
    for (operator, path, operand) in update.changes() {
        let renamed_to = operand.as_str().filter(|_| operator == "$rename");
        for path in renamed_to.into_iter().chain([path]) {
            let mut fixed = scan.conditions().iter().map(|condition| condition.field.as_str());
            if overlaps(path, "_id") || fixed.any(|field| overlaps(path, field)) {
                return Err(problem!("post_collect_unsafe-field", name = path));
            }
            let changes_nothing = operator == "$set" && query.filter.get(path) == Some(operand);
            drains |= !changes_nothing && tested.iter().any(|tested| overlaps(path, tested));
        }
    }
    if let Some((operator, ..)) = update.changes().find(|(op, ..)| NOT_REPEATABLE.contains(op)) {
        verdict.warn(problem!("post_collect_not_repeatable", name = operator).at("post_collect"));
    }
    if !drains && matches!(scan, Scan::Plain) {
        verdict.warn(problem!("post_collect_endless").at("post_collect"));
    }
    Ok(drains)
}

/// Every path that a filter names, as a key or, within `$expr`, as `$path`.
pub(super) fn collect_paths<'a>(filter: &'a Document, paths: &mut Vec<&'a str>) {
    fn within<'a>(value: &'a Bson, paths: &mut Vec<&'a str>) {
        match value {
            Bson::Document(inner) => collect_paths(inner, paths),
            Bson::Array(items) => items.iter().for_each(|item| within(item, paths)),
            Bson::String(text) => paths.extend(text.strip_prefix('$')),
            _ => {}
        }
    }
    for (key, value) in filter {
        paths.push(key);
        within(value, paths);
    }
}
