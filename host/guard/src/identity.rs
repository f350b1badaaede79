//! Whether each result still carries the `_id` of the stored document it came from.
//!
//! The post-collect update uses the `_id`s in the results. A query that could invent an `_id` could
//! mark a document that was never handed over.

use bson::{Bson, Document};

use crate::Violation;
use crate::pipeline::field;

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
    let avoids_id = |keys: &[&str]| !keys.iter().filter_map(|k| field(body, k)).any(names_id);
    match stage {
        "$match" | "$sort" | "$limit" | "$skip" | "$sample" | "$search" | "$vectorSearch" => true,
        "$project" => body.as_document().is_some_and(projects_id),
        "$set" | "$addFields" => !sets_id(body),
        "$setWindowFields" | "$fill" => !field(body, "output").is_some_and(sets_id),
        "$unset" => !names_id(body),
        "$unwind" => !names_id(body) && avoids_id(&["path", "includeArrayIndex"]),
        "$lookup" | "$graphLookup" => avoids_id(&["as"]),
        "$geoNear" => avoids_id(&["distanceField", "includeLocs"]),
        _ => false,
    }
}

fn projects_id(projection: &Document) -> bool {
    projection.iter().all(|(path, value)| {
        let included = matches!(
            value,
            Bson::Boolean(true) | Bson::Int32(1) | Bson::Int64(1) | Bson::Double(1.0)
        );
        !is_within_id(path) || (path == "_id" && included)
    })
}

fn sets_id(fields: &Bson) -> bool {
    let mut fields = fields.as_document().into_iter().flatten();
    fields.any(|(path, _)| is_within_id(path))
}

fn names_id(paths: &Bson) -> bool {
    match paths {
        Bson::String(path) => {
            let path = path.trim_start_matches('$');
            let rooted = ["CURRENT.", "ROOT."].iter().find_map(|r| path.strip_prefix(r));
            is_within_id(rooted.unwrap_or(path))
        }
        Bson::Array(paths) => paths.iter().any(names_id),
        _ => false,
    }
}

fn is_within_id(path: &str) -> bool {
    path.split('.').next() == Some("_id")
}
