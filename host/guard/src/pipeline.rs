//! Which aggregation stages may run, and on which collections.

use bson::{Bson, Document};

use crate::{Grants, Violation};

/// Every other stage writes, administers, or reveals more than the data.
const READ_ONLY: &[&str] = &[
    "$addFields",
    "$bucket",
    "$bucketAuto",
    "$count",
    "$densify",
    "$documents",
    "$facet",
    "$fill",
    "$geoNear",
    "$graphLookup",
    "$group",
    "$limit",
    "$lookup",
    "$match",
    "$project",
    "$rankFusion",
    "$redact",
    "$replaceRoot",
    "$replaceWith",
    "$sample",
    "$score",
    "$scoreFusion",
    "$search",
    "$searchMeta",
    "$set",
    "$setWindowFields",
    "$skip",
    "$sort",
    "$sortByCount",
    "$unionWith",
    "$unset",
    "$unwind",
    "$vectorSearch",
];

/// A pipeline that has passed the checks, including its nested pipelines.
pub(crate) struct Checked {
    pub(crate) stages: Vec<Document>,
    /// The other collections that its stages read.
    pub(crate) joined: Vec<String>,
}

struct Walk<'a> {
    grants: &'a Grants,
    joined: Vec<String>,
}

pub(crate) fn check(pipeline: &Bson, grants: &Grants) -> Result<Checked, Violation> {
    let mut walk = Walk { grants, joined: Vec::new() };
    walk.pipeline(pipeline)?;
    let stages = pipeline.as_array().into_iter().flatten().filter_map(Bson::as_document);
    Ok(Checked { stages: stages.cloned().collect(), joined: walk.joined })
}

impl Walk<'_> {
    fn pipeline(&mut self, pipeline: &Bson) -> Result<(), Violation> {
        let malformed = || Violation::new("config_invalid-pipeline", "pipeline");
        for stage in pipeline.as_array().ok_or_else(malformed)? {
            let stage = stage.as_document().filter(|stage| stage.len() == 1);
            for (name, body) in stage.ok_or_else(malformed)? {
                self.stage(name, body)?;
            }
        }
        Ok(())
    }

    fn stage(&mut self, name: &str, body: &Bson) -> Result<(), Violation> {
        if matches!(name, "$out" | "$merge") {
            return Err(Violation::new("stage_forbidden-writes", name));
        }
        if !READ_ONLY.contains(&name) {
            return Err(Violation::new("stage_unknown", name));
        }
        match name {
            "$unionWith" if body.as_document().is_none() => self.source(name, body),
            "$lookup" | "$graphLookup" | "$unionWith" => {
                for (key, value) in body.as_document().into_iter().flatten() {
                    match key.as_str() {
                        "from" | "coll" => self.source(name, value)?,
                        "db" => return Err(Violation::new("stage_forbidden-database", name)),
                        "pipeline" => self.pipeline(value)?,
                        _ => {}
                    }
                }
                Ok(())
            }
            "$facet" => self.each(Some(body)),
            "$rankFusion" | "$scoreFusion" => {
                let input = body.as_document().and_then(|body| body.get_document("input").ok());
                self.each(input.and_then(|input| input.get("pipelines")))
            }
            _ => Ok(()),
        }
    }

    /// The source must be a plain string, because `{db, coll}` would reach other databases.
    fn source(&mut self, stage: &str, source: &Bson) -> Result<(), Violation> {
        let Bson::String(collection) = source else {
            return Err(Violation::new("stage_forbidden-database", stage));
        };
        self.joined.push(collection.clone());
        self.grants.check(collection, "stage_forbidden-collection")
    }

    fn each(&mut self, named: Option<&Bson>) -> Result<(), Violation> {
        let mut pipelines = named.and_then(Bson::as_document).into_iter().flatten();
        pipelines.try_for_each(|(_, pipeline)| self.pipeline(pipeline))
    }
}
