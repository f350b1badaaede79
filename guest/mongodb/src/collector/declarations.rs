//! What a collector declares to the host about its watermark and parameters when the job is saved.

use eclusa_bson::references;
use eclusa_sdk::bson::Document;
use eclusa_sdk::{Order, Problem, Trait, Verdict, problem};

use super::look_back::LookBackLimit;
use super::query::Query;
use super::stamp::Kind;
use super::watermark::{PERIOD, Scan, TimeSource};
use super::{Collector, grouping};
use crate::template::{Escape, Template};

/// The stages whose results are not stored documents.
const COMBINING: [&str; 6] =
    ["$group", "$bucket", "$bucketAuto", "$count", "$facet", "$sortByCount"];

impl Collector {
    /// Refuses a `period` that cannot work, and declares how late rows are found and compared.
    pub(super) fn declare_watermark(
        &self,
        query: &Query,
        is_unknown: &dyn Fn(&str) -> bool,
        verdict: &mut Verdict,
    ) -> Result<(), Problem> {
        let fields = self.time_fields();
        if self.periods.is_some() {
            let has_time_field = matches!(&self.scan, Scan::Windowed(window) if matches!(window.time_source, TimeSource::Field));
            if !has_time_field || self.scan.conditions()[0].kind == Kind::Number {
                return Err(problem!("config_invalid-period_watermark").at("period"));
            }
            if self.post_collect.is_some() {
                return Err(problem!("config_invalid-period_marks").at("period"));
            }
            verdict.promise(Trait::Zoned);
        }
        let sampled = self.with_sample_period(is_unknown);
        let stages = sampled.as_ref().unwrap_or(query).stages.as_deref().unwrap_or_default();
        if let Some(problem) = grouping::check(stages, &fields, self.periods.as_ref()) {
            verdict.refuse_new(problem);
        }
        match (&self.scan, self.look_back) {
            (_, LookBackLimit::Off)
            | (Scan::Plain | Scan::Changes { .. }, LookBackLimit::Default) => {}
            (Scan::Plain | Scan::Changes { .. }, _) => {
                verdict.warn(problem!("setting_ignored-look_back").at("look_back"))
            }
            (Scan::Windowed(window), _) if matches!(window.time_source, TimeSource::Unknown) => {
                verdict.report(problem!("look_back_limited-query").at(self.query.filter_key()));
            }
            _ => verdict.promise(Trait::LooksBack),
        }
        // A result whose key includes its time can never overwrite a newer result.
        if let [field] = fields[..]
            && !grouping::has_time_key(stages, &fields)
        {
            verdict.orders_by(order(query, field));
        }
        Ok(())
    }

    /// Resolves the query with a known value for `{{period}}`, so that its uses can be recognised.
    fn with_sample_period(&self, is_unknown: &dyn Fn(&str) -> bool) -> Option<Query> {
        self.periods.as_ref()?;
        let mut values = self.job.variables.clone();
        values.insert(PERIOD.into(), grouping::SAMPLE_PERIOD.into());
        self.query.without(&|name| name != PERIOD && is_unknown(name)).resolve(&values).ok()
    }

    /// Declares each parameter that is read as the same type in all its uses.
    pub(super) fn declare_parameters(&self, verdict: &mut Verdict) {
        let mut uses = Vec::new();
        let parts = self.query.parts().map(|(_, part)| part).chain(&self.post_collect);
        parts.for_each(|part| add_uses(part, &mut uses));
        for name in &self.job.parameters {
            let mut kinds = uses.iter().filter(|(used, _)| used == name).map(|(_, kind)| *kind);
            if let Some(Some(first)) = kinds.next()
                && kinds.all(|kind| kind == Some(first))
            {
                verdict.reads_parameter(name, first);
            }
        }
    }

    /// The paths of the fields that give a row its time.
    pub(super) fn time_fields(&self) -> Vec<&str> {
        match &self.scan {
            Scan::Windowed(window) if let TimeSource::Expressions(dates) = &window.time_source => {
                dates.iter().flat_map(references).collect()
            }
            scan => scan.conditions().iter().map(|condition| condition.field.as_str()).collect(),
        }
    }
}

/// Finds where a query's results hold the value of the watermark's field.
fn order(query: &Query, field: &str) -> Order {
    let mut order = Order::default();
    order.field = field.into();
    let mut rest = query.clone();
    let stages = query.stages.as_deref().unwrap_or_default();
    let combines = |stage: &Document| COMBINING.iter().any(|name| stage.contains_key(name));
    let group = stages.iter().position(combines);
    if let Some(index) = group {
        match after_group(&stages[index..], field) {
            Some((path, later)) if !later.iter().any(combines) => {
                (order.field, rest.stages) = (path, Some(later.to_vec()));
            }
            _ => return order,
        }
    }
    let trace = rest.trace([order.field.as_str(), "_id"]);
    order.kept = trace.is_in_place(&order.field);
    order.id = group.is_none() && trace.is_in_place("_id");
    order
}

/// Returns the path at which a leading `$group` keeps `field` from one of its rows, and the later
/// stages. A stage that makes the kept row the new root counts as part of the `$group`.
fn after_group<'s>(stages: &'s [Document], field: &str) -> Option<(String, &'s [Document])> {
    let (group, rest) = stages.split_first()?;
    let outputs = group.get_document("$group").ok()?;
    let new_root = rest.first().and_then(|stage| {
        let of_options = || stage.get_document("$replaceRoot").ok()?.get_str("newRoot").ok();
        stage.get_str("$replaceWith").ok().or_else(of_options)?.strip_prefix('$')
    });
    let by = |accumulator| {
        outputs.iter().find_map(|(name, value)| {
            match value.as_document()?.get_str(accumulator).ok()? {
                "$$ROOT" if new_root == Some(name) => Some((field.to_owned(), &rest[1..])),
                "$$ROOT" => Some((format!("{name}.{field}"), rest)),
                path => (path.strip_prefix('$')? == field).then(|| (name.clone(), rest)),
            }
        })
    };
    ["$max", "$last", "$first"].into_iter().find_map(by)
}

/// Adds each placeholder with the type that it is read as, or `None` if its value keeps its own
/// type.
fn add_uses<'t>(template: &'t Template, uses: &mut Vec<(&'t str, Option<&'static str>)>) {
    let wrapped =
        template.sole_field().and_then(|(wrapper, inner)| Some((wrapper, inner.sole_name()?)));
    match (template, wrapped) {
        (_, Some(("$numberInt" | "$numberLong", name))) => uses.push((name, Some("integer"))),
        (_, Some(("$numberDouble", name))) => uses.push((name, Some("double"))),
        (_, Some(("$numberDecimal", name))) => uses.push((name, Some("text"))),
        (_, Some(("$date", name))) => uses.push((name, Some("date"))),
        (_, Some(("$oid" | "$uuid", name))) => uses.push((name, Some("hexadecimal"))),
        (Template::Text(_, escape), _) => {
            let is_text = template.sole_name().is_none() || *escape == Escape::Pattern;
            uses.extend(template.names().into_iter().map(|name| (name, is_text.then_some("text"))));
        }
        _ => template.children().for_each(|child| add_uses(child, uses)),
    }
}
