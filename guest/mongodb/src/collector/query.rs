//! A job's query, first with its placeholders and then with a run's values.
//!
//! Every operation is held as a filter and what follows it. In a pipeline the
//! filter is the leading `$match`, so a watermark treats `find` and `aggregate` alike.

use eclusa_bson::Trace;
use eclusa_guard::Grants;
use eclusa_sdk::bson::{Bson, Document, doc};
use eclusa_sdk::serde_json::{Map, Value};
use eclusa_sdk::{Job, Problem, problem};

use super::settings::{Operation, Settings};
use super::{all_of, violation_problem};
use crate::settings::Json;
use crate::template::{Context, Template};

/// A limit larger than any collection. The host would cut a long query short if it had no limit.
pub(super) const ALL: u64 = 1 << 40;

/// Stages whose output for one document does not depend on the other documents in the page.
const PER_DOCUMENT: &[&str] = &[
    "$addFields",
    "$graphLookup",
    "$lookup",
    "$match",
    "$project",
    "$redact",
    "$replaceRoot",
    "$replaceWith",
    "$set",
    "$sort",
    "$unset",
    "$unwind",
];

pub(super) struct QueryTemplate {
    pub(super) filter: Template,
    projection: Template,
    sort: Template,
    /// The stages after the leading `$match`; `None` for a `find`.
    stages: Option<Vec<Template>>,
}

#[derive(Clone)]
pub(super) struct Query {
    pub(super) filter: Document,
    pub(super) projection: Document,
    pub(super) sort: Document,
    pub(super) stages: Option<Vec<Document>>,
}

impl QueryTemplate {
    pub(super) fn read(settings: &Settings) -> Result<Self, Problem> {
        let read = |key, json: &Option<Json>| match json {
            Some(Json(text)) => Template::parse(text).map_err(|problem| problem.at(key)),
            None => Ok(Template::EMPTY),
        };
        let filter = read("filter", &settings.filter)?;
        let projection = read("projection", &settings.projection)?;
        let sort = read("sort", &settings.sort)?;
        let pipeline = read("pipeline", &settings.pipeline)?;
        let is_set =
            |template: &Template| ![Template::EMPTY, Template::Array(vec![])].contains(template);
        let operation = settings.operation;
        let is_watch = operation == Some(Operation::Watch);

        if operation.map_or(!is_set(&pipeline), |operation| operation == Operation::Find) {
            if is_set(&pipeline) {
                return Err(problem!("config_invalid-find").at("pipeline"));
            }
            return Ok(Self { filter, projection, sort, stages: None });
        }
        let of_find = [("filter", &filter), ("projection", &projection), ("sort", &sort)];
        if let Some((key, _)) = of_find.iter().find(|(_, template)| is_set(template)) {
            let entry = if is_watch { "config_invalid-watch" } else { "config_invalid-aggregate" };
            return Err(problem!(entry, name = *key).at(key));
        }
        let pipeline =
            if is_watch && !is_set(&pipeline) { Template::Array(vec![]) } else { pipeline };
        let Template::Array(mut stages) = pipeline else {
            return Err(problem!("config_invalid-pipeline", name = "pipeline").at("pipeline"));
        };
        let as_filter = |stage: &Template| match stage.sole_field()? {
            ("$match", filter @ Template::Object(_)) => Some(filter.clone()),
            _ => None,
        };
        let mut leading: Vec<_> = stages.iter().map_while(as_filter).collect();
        stages.drain(..leading.len());
        let filter = match leading.len() {
            0 | 1 => leading.pop().unwrap_or(Template::EMPTY),
            _ => Template::Object(vec![("$and".into(), Template::Array(leading))]),
        };
        let (projection, sort) = (Template::EMPTY, Template::EMPTY);
        Ok(Self { filter, projection, sort, stages: Some(stages) })
    }

    /// The name of the setting that holds the filter.
    pub(super) fn filter_key(&self) -> &'static str {
        if self.stages.is_some() { "pipeline" } else { "filter" }
    }

    pub(super) fn protect(&mut self) -> Result<(), Problem> {
        let parts = [
            (self.filter_key(), Context::Filter, &mut self.filter),
            ("projection", Context::Projection, &mut self.projection),
            ("sort", Context::Name, &mut self.sort),
        ];
        let stages =
            self.stages.iter_mut().flatten().map(|stage| ("pipeline", Context::Pipeline, stage));
        for (key, context, template) in parts.into_iter().chain(stages) {
            context.protect(template).map_err(|problem| problem.at(key))?;
        }
        Ok(())
    }

    pub(super) fn stage_names(&self) -> impl Iterator<Item = &str> {
        self.stages.iter().flatten().filter_map(|stage| Some(stage.sole_field()?.0))
    }

    /// Whether a `$match` after the leading filter uses one of these placeholders.
    pub(super) fn later_matches_by(&self, names: &[&str]) -> bool {
        let filters = self.stages.iter().flatten().filter(|stage| stage.has_key(&["$match"]));
        filters.flat_map(Template::names).any(|name| names.contains(&name))
    }

    pub(super) fn is_per_document(&self) -> bool {
        self.stage_names().all(|name| PER_DOCUMENT.contains(&name))
    }

    /// Every part that may hold a placeholder, with the name of its setting.
    pub(super) fn parts(&self) -> impl Iterator<Item = (&'static str, &Template)> {
        let stages = self.stages.iter().flatten().map(|stage| ("pipeline", stage));
        let leading = [(self.filter_key(), &self.filter), ("projection", &self.projection)];
        leading.into_iter().chain(stages)
    }

    pub(super) fn names(&self) -> Vec<&str> {
        self.parts().flat_map(|(_, part)| part.names()).collect()
    }

    /// The placeholders that decide which documents are selected.
    pub(super) fn selecting_names(&self) -> Vec<&str> {
        let selects = |stage: &&Template| {
            !matches!(stage.sole_field(), Some(("$set" | "$addFields" | "$project", _)))
        };
        let stages = self.stages.iter().flatten().filter(selects);
        stages.chain([&self.filter]).flat_map(Template::names).collect()
    }

    pub(super) fn without(&self, unknown: &impl Fn(&str) -> bool) -> Self {
        let blank = |template: &Template| template.without(unknown);
        Self {
            filter: blank(&self.filter),
            projection: blank(&self.projection),
            sort: blank(&self.sort),
            stages: self.stages.as_ref().map(|stages| stages.iter().map(blank).collect()),
        }
    }

    pub(super) fn resolve(&self, values: &Map<String, Value>) -> Result<Query, Problem> {
        self.resolve_with(|template| template.document(values))
    }

    pub(super) fn resolve_with(
        &self,
        document: impl Fn(&Template) -> Result<Document, Problem>,
    ) -> Result<Query, Problem> {
        let resolve = |template: &Template, key| document(template).map_err(|p| p.at(key));
        let stages =
            |stages: &Vec<_>| stages.iter().map(|stage| resolve(stage, "pipeline")).collect();
        Ok(Query {
            filter: resolve(&self.filter, self.filter_key())?,
            projection: resolve(&self.projection, "projection")?,
            sort: resolve(&self.sort, "sort")?,
            stages: self.stages.as_ref().map(stages).transpose()?,
        })
    }
}

impl Query {
    pub(super) fn find(filter: Document, projection: Document, sort: Document) -> Self {
        Self { filter, projection, sort, stages: None }
    }

    /// The same query, on the documents that also match `filter`.
    pub(super) fn narrowed(&self, filter: Document) -> Self {
        Self { filter: all_of([self.filter.clone(), filter]), ..self.clone() }
    }

    /// Rewrites the query so that each result carries these paths of its stored document. A result
    /// that has no single source document, as after `$group`, has only its own fields.
    pub(super) fn trace<'p>(&mut self, paths: impl IntoIterator<Item = &'p str>) -> Trace {
        let trace = Trace::new("guest", paths);
        match &mut self.stages {
            Some(stages) => trace.clone().through_stages(stages).unwrap_or(trace),
            None => trace.through_projection(&mut self.projection),
        }
    }

    pub(super) fn has_stage(&self, name: &str) -> bool {
        self.stages.iter().flatten().any(|stage| stage.contains_key(name))
    }

    /// The body of each stage with this name, after the leading `$match`.
    pub(super) fn stage_bodies(&self, name: &str) -> impl Iterator<Item = &Document> {
        self.stages.iter().flatten().filter_map(move |stage| stage.get_document(name).ok())
    }

    pub(super) fn is_descending(&self) -> bool {
        // A sort before a `$group` orders the group's input, and not the results.
        let mut last_stages =
            self.stages.iter().flatten().rev().take_while(|stage| !stage.contains_key("$group"));
        let last_sort = last_stages.find_map(|stage| stage.get_document("$sort").ok());
        last_sort.unwrap_or(&self.sort).values().any(|direction| number(direction) == Some(-1.0))
    }

    /// Runs now the guard's checks that the host will run on every run.
    pub(super) fn check(&self, job: &Job) -> Result<eclusa_guard::Query, Problem> {
        let grants = Grants::new(job.read.clone());
        let request = self.request(None);
        if self.stages.is_some() {
            let checked =
                eclusa_guard::Query::aggregate(&job.collection, &request.to_vec()?, &grants);
            return checked.map_err(|violation| violation_problem(violation).at("pipeline"));
        }
        let is_direction = |value: &Bson| {
            number(value).is_some_and(|n| n.abs() == 1.0) || value.as_document().is_some()
        };
        if let Some((name, _)) = self.sort.iter().find(|(_, value)| !is_direction(value)) {
            return Err(problem!("config_invalid-direction", name = name.as_str()).at("sort"));
        }
        let find = |request: &Document| {
            eclusa_guard::Query::find(&job.collection, &request.to_vec()?, &grants)
                .map_err(violation_problem)
        };
        for (key, part) in &request {
            find(&doc! { key: part }).map_err(|problem| problem.at(key))?;
        }
        find(&request)
    }

    /// The whole query as stages.
    pub(super) fn pipeline(&self) -> impl Iterator<Item = Document> {
        let leading = self.parts(["$match", "$sort", "$project"]);
        leading.map(|(name, body)| doc! { name: body }).chain(self.stages.iter().flatten().cloned())
    }

    /// The body of the `find` or of the `aggregate`.
    pub(super) fn request(&self, limit: Option<u64>) -> Document {
        let limit = limit.map(|limit| Bson::Int64(limit as i64));
        if self.stages.is_some() {
            let pipeline = self.pipeline().chain(limit.map(|limit| doc! { "$limit": limit }));
            return doc! { "pipeline": pipeline.collect::<Vec<_>>() };
        }
        let find = self.parts(["filter", "sort", "projection"]);
        find.chain(limit.map(|limit| ("limit".into(), limit))).collect()
    }

    /// The filter, the sort and the projection under these names, without the empty ones.
    fn parts(&self, names: [&'static str; 3]) -> impl Iterator<Item = (String, Bson)> {
        let parts = names.into_iter().zip([&self.filter, &self.sort, &self.projection]);
        parts.filter(|(_, part)| !part.is_empty()).map(|(name, part)| (name.into(), part.into()))
    }
}

pub(super) fn flag(value: &Bson) -> Option<bool> {
    value.as_bool().or_else(|| Some(number(value)? != 0.0))
}

pub(super) fn number(value: &Bson) -> Option<f64> {
    match *value {
        Bson::Int32(n) => Some(n.into()),
        Bson::Int64(n) => Some(n as f64),
        Bson::Double(n) => Some(n),
        _ => None,
    }
}
