//! Checks of the `deliver_to` routes, which need the whole configuration.

use std::collections::BTreeSet;

use eclusa_config::{Application, Job, Section};
use eclusa_core::{JobName, Problem, Result, Role, not_found, problem};
use eclusa_engine::application::Step;
use eclusa_sandbox::{Capability, Validation};
use eclusa_store::Definitions;

use super::{Draft, bad_reference, find_job};

impl Draft<'_> {
    /// Fails if a job delivers, copies or replies to a delivery or a webhook that will not exist.
    pub(super) fn check_routes(&self) -> Result<()> {
        let before = deliveries(&self.before);
        let after = deliveries(&self.stored);
        let has_removals = !before.is_subset(&after);
        for (name, row) in &self.stored.applications {
            if !has_removals && !self.applied.applications.contains(name) {
                continue;
            }
            self.check_notify(name, &row.definition, [&before, &after])?;
            for job in Application::read(name, &row.definition)?.jobs {
                let is_of_mirror = |(_, route): &(_, &JobName)| {
                    self.stored
                        .applications
                        .get(&route.application)
                        .is_some_and(|row| row.destination.is_some())
                };
                if !job.is_of_mirror()
                    && let Some((key, route)) = job.referenced().find(is_of_mirror)
                {
                    let problem = problem!("config_invalid-mirror_route", name = route);
                    return Err(problem.under(key).under(&job.field()));
                }
                let missing = job.referenced().find(|(_, route)| !after.contains(route));
                let Some((key, route)) = missing else { continue };
                let problem = match before.contains(route) {
                    true => problem!("in_use-delivery", name = route, job = job.name, key = key),
                    false => bad_reference(not_found("delivery", &route.to_string(), &after)),
                };
                return Err(problem.under(key).under(&job.field()));
            }
        }
        Ok(())
    }

    /// Warns if a collector and its delivery do not match, and this change saves either of them.
    pub(super) async fn warn_of_routes(&mut self) -> Result<()> {
        if self.validations.is_empty() {
            return Ok(());
        }
        let is_saved = |role, name: &JobName| self.validations.contains_key(&(role, name.clone()));
        let mut warnings = Vec::new();
        for (name, row) in &self.stored.applications {
            for job in Application::read(name, &row.definition).iter().flat_map(|app| &app.jobs) {
                for route in &job.routing.deliver_to {
                    if (is_saved(Role::Collector, &job.name) || is_saved(Role::Delivery, route))
                        && let Some(collector) = self.validated(Role::Collector, &job.name).await
                        && let Some(delivery) = self.validated(Role::Delivery, route).await
                    {
                        let entries = mismatches(&collector, &delivery);
                        let problems = entries.map(|entry| problem!(entry, name = route));
                        let late = self.late_warnings(&collector.1, route).await;
                        let problems = problems.chain(late.unwrap_or_default());
                        warnings.extend(problems.map(|problem| at_route(problem, job)));
                    }
                }
            }
        }
        self.applied.warnings.extend(warnings);
        Ok(())
    }

    /// The warnings that a delivery gives only for this collector's late messages. `None` if the
    /// delivery has a transformer, since the content of the messages is then unknown.
    async fn late_warnings(&self, collector: &Validation, name: &JobName) -> Option<Vec<Problem>> {
        let order = collector.needs.order.as_ref()?;
        let (job, step) =
            self.bound(Role::Delivery, name).await.filter(|(job, _)| !job.has_transformer())?;
        let description = step.description_for_late(order);
        let mut warnings =
            step.plugin.guest.validate(&step.caller, job.role, &description).await.ok()?.warnings;
        warnings
            .retain(|new| step.validation.warnings.iter().all(|known| known.code() != new.code()));
        Some(warnings)
    }

    pub(super) async fn bound(&self, role: Role, name: &JobName) -> Option<(Job, Step)> {
        let row = self.stored.applications.get(&name.application)?;
        let application = Application::read(&name.application, &row.definition).ok()?;
        let job = application.job(role, &name.job)?;
        let step = Step::bind(self.host, &application, job, job.step()?, &row.pins).await.ok()?;
        Some((job.clone(), step))
    }

    /// `None` for a webhook, and for a job that its plugin refuses: that job reports its own
    /// problem.
    async fn validated(&self, role: Role, name: &JobName) -> Option<(Job, Validation)> {
        match self.validations.get(&(role, name.clone())) {
            Some(validation) => Some((find_job(&self.stored, role, name)?, validation.clone())),
            None => self.bound(role, name).await.map(|(job, step)| (job, step.validation)),
        }
    }
}

/// The catalogue entry of a warning for each mismatch between a collector and a delivery.
fn mismatches(
    (collector, gives): &(Job, Validation),
    (delivery, takes): &(Job, Validation),
) -> impl Iterator<Item = &'static str> + use<> {
    let is_direct = !delivery.has_transformer() && !collector.has_transformer();
    let is_verbatim = is_direct && takes.has(Capability::Verbatim);
    let inserts = takes.has(Capability::Unordered);
    let mirrors = takes.has(Capability::Mirror);
    let repeats = gives.has(Capability::Stateless)
        && collector.routing.post_collect.is_none()
        && collector.routing.schedule.is_some();
    let is_keyed = !inserts && !mirrors;
    let is_reversed =
        gives.has(Capability::NewestFirst) && (gives.needs.order.is_none() || !is_direct);
    let is_untyped = gives.has(Capability::Untyped)
        || gives.has(Capability::Typed) && !takes.has(Capability::Typed);
    let warnings = [
        ("oldest_wins", is_reversed && !inserts && !takes.has(Capability::NewestWins)),
        ("types_lost", is_untyped && is_verbatim),
        ("inserts_repeat", repeats && inserts),
        ("copy_drifts-events", gives.has(Capability::Events) && is_keyed && is_verbatim),
        ("copy_drifts-no_events", mirrors && is_direct && !gives.has(Capability::Events)),
        ("copy_drifts-partial", mirrors && gives.has(Capability::Partial)),
        ("copy_drifts-uncopied", mirrors && gives.has(Capability::Uncopied)),
    ];
    warnings.into_iter().filter(|(_, applies)| *applies).map(|(entry, _)| entry)
}

pub(super) fn deliveries(all: &Definitions) -> BTreeSet<JobName> {
    let names = all.applications.iter().flat_map(|(application, row)| {
        let jobs = row.jobs(Section::Deliveries).chain(row.jobs(Section::Webhooks));
        jobs.map(|(job, _)| JobName::new(application, job))
    });
    names.collect()
}

fn at_route(problem: Problem, job: &Job) -> Problem {
    problem.under(job.routes_key()).under(&job.field())
}
