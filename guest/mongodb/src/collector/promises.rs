//! What a collector tells the host of its watermark and its parameters, when it is saved.

use eclusa_guard::shared::references;
use eclusa_sdk::{Order, Problem, Trait, Verdict, problem};

use super::look_back::Reach;
use super::query::Query;
use super::stamp::Kind;
use super::watermark::{Dating, PERIOD, Scan};
use super::{Collector, grouping};
use crate::template::{Escape, Template};

impl Collector {
    /// Refuses a `period` that cannot work, and says how late rows are found and compared.
    pub(super) fn declare_watermark(
        &self,
        query: &Query,
        verdict: &mut Verdict,
    ) -> Result<(), Problem> {
        let fields = self.dated_by();
        if self.periods.is_some() {
            let is_dated = matches!(&self.scan, Scan::Windowed(window) if matches!(window.dating, Dating::Field));
            if !is_dated || self.scan.conditions()[0].kind == Kind::Number {
                return Err(problem!("config_invalid-period_watermark").at("period"));
            }
            if self.post_collect.is_some() {
                return Err(problem!("config_invalid-period_marks").at("period"));
            }
            verdict.promise(Trait::Zoned);
        }
        let names_period = self.periods.is_some() && self.query.names().contains(&PERIOD);
        let stages = query.stages.as_deref().filter(|_| !names_period).unwrap_or_default();
        if let Some(problem) = grouping::check(stages, &fields, self.periods.as_ref()) {
            verdict.refuse_new(problem);
        }
        match (&self.scan, self.look_back) {
            (_, Reach::Off) | (Scan::Plain | Scan::Changes { .. }, Reach::Default) => {}
            (Scan::Plain | Scan::Changes { .. }, _) => {
                verdict.warn(problem!("setting_ignored-look_back").at("look_back"))
            }
            (Scan::Windowed(window), _) if matches!(window.dating, Dating::Unknown) => {
                verdict.report(problem!("look_back_limited-query").at(self.query.filter_key()));
            }
            _ => verdict.promise(Trait::LooksBack),
        }
        if let [field] = fields[..]
            && self.query.is_per_document()
        {
            let trace = query.clone().trace([field, "_id"]);
            let mut order = Order::default();
            order.field = field.into();
            order.kept = trace.is_in_place(field);
            order.id = trace.is_in_place("_id");
            verdict.orders_by(order);
        }
        Ok(())
    }

    /// Names each parameter that is read as one type wherever it stands.
    pub(super) fn declare_parameters(&self, verdict: &mut Verdict) {
        let mut uses = Vec::new();
        let parts = self.query.parts().map(|(_, part)| part).chain(&self.post_collect);
        parts.for_each(|part| add_uses(part, &mut uses));
        for name in &self.job.parameters {
            let mut kinds = uses.iter().filter(|(own, _)| own == name).map(|(_, kind)| *kind);
            if let Some(Some(first)) = kinds.next()
                && kinds.all(|kind| kind == Some(first))
            {
                verdict.reads_parameter(name, first);
            }
        }
    }

    /// The paths of the fields that place a row in time.
    fn dated_by(&self) -> Vec<&str> {
        match &self.scan {
            Scan::Windowed(window) if let Dating::Expressions(dates) = &window.dating => {
                dates.iter().flat_map(references).collect()
            }
            scan => scan.conditions().iter().map(|condition| condition.field.as_str()).collect(),
        }
    }
}

/// Each placeholder with the type that it is read as; `None` where a value keeps its own.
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
