//! Whether each result still carries the `_id` of the stored document it came from.
//!
//! The post-collect update uses the `_id`s in the results. A query that could invent an `_id` could
//! mark a document that was never handed over.

use bson::{Bson, Document, doc};
use eclusa_bson::{Trace, overlaps};

use crate::Violation;

pub(crate) fn of_projection(projection: &Document) -> Result<(), Violation> {
    if projects_id(projection) {
        Ok(())
    } else {
        Err(Violation::new("post_collect_unsafe-identity", "projection"))
    }
}

pub(crate) fn of_pipeline(stages: &[Document]) -> Result<(), Violation> {
    let mut unwound = false;
    for (name, body) in stages.iter().flatten() {
        if !keeps_id(name, body) {
            return Err(Violation::new("post_collect_unsafe-identity", name));
        }
        if unwound && matches!(name.as_str(), "$limit" | "$skip" | "$sample") {
            return Err(Violation::new("post_collect_unsafe-split", name));
        }
        unwound |= name == "$unwind";
    }
    Ok(())
}

fn keeps_id(stage: &str, body: &Bson) -> bool {
    match stage {
        "$match" | "$sort" | "$limit" | "$skip" | "$sample" | "$search" | "$vectorSearch" => true,
        "$project" => body.as_document().is_some_and(projects_id),
        // A trace passes through this stage, but the stage may prune an `_id` that is a document.
        "$redact" => false,
        _ => {
            let trace =
                Trace::new("guard", ["_id"]).through_stages(&mut vec![doc! { stage: body }]);
            trace.is_some_and(|trace| trace.is_in_place("_id"))
        }
    }
}

fn projects_id(projection: &Document) -> bool {
    projection.iter().all(|(path, value)| {
        let included = matches!(
            value,
            Bson::Boolean(true) | Bson::Int32(1) | Bson::Int64(1) | Bson::Double(1.0)
        );
        !overlaps(path, "_id") || (path == "_id" && included)
    })
}
