//! What a tenant may change: the jobs of the applications in its scope, within what an admin has
//! granted those applications.
//!
//! The rules list what is allowed. So a new key of a webhook or of the table `host`, and a new kind
//! of change, are closed to tenants until they are named here.

use eclusa_config::{Application, Job, Section};
use eclusa_core::access::Scope;
use eclusa_core::{JobName, Problem, Result, Role, not_found, problem};
use serde_json::{Map, Value};

use super::{Draft, bad_reference, find_job};
use crate::hide_webhook;

/// The keys of a webhook that say neither where a request goes nor as whom.
const WEBHOOK_KEYS: [&str; 9] = [
    "batch",
    "batch_format",
    "concurrency",
    "enabled",
    "final_statuses",
    "host",
    "reply_to",
    "timeout_ms",
    "transformer",
];

/// `allow_delete` and `copy_to` have rules of their own, and the application's `read` bounds `lookup`.
const HOST_KEYS: [&str; 13] = [
    "allow_delete",
    "copy_to",
    "expect_during",
    "expect_every",
    "lookup",
    "mark",
    "read_concern",
    "schema",
    "shard_key",
    "time_zone",
    "transformer",
    "verify_every",
    "version_field",
];

impl Draft<'_> {
    fn tenant(&self) -> Option<&Scope> {
        self.runtime.tenant.as_deref()
    }

    /// Allows a change within this application, if a tenant's scope has all of it.
    pub(super) fn permit(&mut self, application: &str) -> Result<()> {
        if self.tenant().is_some_and(|scope| !scope.covers(application)) {
            return Err(problem!("forbidden-application", name = application));
        }
        self.is_permitted = true;
        Ok(())
    }

    /// Fails if a tenant makes a kind of change that no rule has allowed.
    pub(super) fn expect_permitted(&self) -> Result<()> {
        let is_refused = self.tenant().is_some() && !self.is_permitted;
        if is_refused { Err(problem!("forbidden-change")) } else { Ok(()) }
    }

    /// Checks a job's keys as they were given, before any secret is taken out of them. Nothing is
    /// compared with a stored secret, so the answer confirms no guess.
    pub(super) fn check_tenant_keys(
        &self,
        section: Section,
        job: &JobName,
        given: &Value,
    ) -> Result<()> {
        if self.tenant().is_none() {
            return Ok(());
        }
        let field = section.field(job);
        let saved = &self.stored.application(&job.application)?.definition[section.key()][&job.job];
        if section == Section::Webhooks {
            if saved.is_null() {
                return Err(problem!("forbidden-webhook", job = job).under("url").under(&field));
            }
            let mut shown = saved.clone();
            hide_webhook(&mut shown);
            expect_same(given, &shown, &WEBHOOK_KEYS).map_err(|problem| problem.under(&field))?;
        }
        expect_same(&given["host"], &saved["host"], &HOST_KEYS)
            .map_err(|problem| problem.under("host").under(&field))
    }

    /// Checks what a job that is now in the draft would write to, and whom it would feed.
    pub(super) fn check_tenant_job(&self, section: Section, name: &JobName) -> Result<()> {
        let Some(scope) = self.tenant() else { return Ok(()) };
        let Some(job) = find_job(&self.stored, section.role(), name) else { return Ok(()) };
        let checked = self.check_tenant_writes(&job).and_then(|()| {
            job.referenced().try_for_each(|(key, route)| {
                self.check_tenant_route(scope, route).map_err(|problem| problem.under(key))
            })
        });
        checked.map_err(|problem| problem.under(&job.field()))
    }

    /// `read` does not bound an admin's deliveries. It must bound a tenant's, since applications can
    /// share a database.
    fn check_tenant_writes(&self, job: &Job) -> Result<()> {
        if job.section() != Section::Deliveries {
            return Ok(());
        }
        let name = &job.name.application;
        let saved = Application::read(name, &self.before.application(name)?.definition)?;
        let writes_there =
            |other: &&Job| other.role == Role::Delivery && other.collection == job.collection;
        let mut writers = saved.jobs.iter().filter(writes_there).peekable();
        if writers.peek().is_none() && !saved.grants().allows(&job.collection) {
            return Err(problem!("forbidden-collection", name = job.collection).under("collection"));
        }
        let is_granted = |other: &Job| other.name == job.name && other.host.allow_delete;
        if job.host.allow_delete && !writers.any(is_granted) {
            let problem = problem!("forbidden-delete", job = job.name, name = job.collection);
            return Err(problem.under("host.allow_delete"));
        }
        Ok(())
    }

    /// A route that an admin has saved is refused too, since the tenant would choose what it carries.
    fn check_tenant_route(&self, scope: &Scope, route: &JobName) -> Result<()> {
        if !scope.covers(&route.application) {
            return Err(problem!("forbidden-route", name = route));
        }
        if self.stored.queue(Role::Delivery, route).is_some() {
            return Ok(());
        }
        let mut known = super::route::deliveries(&self.stored);
        known.retain(|job| scope.covers(&job.application));
        Err(bad_reference(not_found("delivery", &route.to_string(), &known)))
    }

    /// Keeps the names of others' jobs and tokens out of the warnings, and out of a refusal.
    pub(super) fn conceal(&mut self, outcome: Result<()>) -> Result<()> {
        let Some(scope) = self.runtime.tenant.as_deref() else { return outcome };
        let applications = &self.stored.applications;
        let is_foreign = |name: &str| applications.contains_key(name) && !scope.covers(name);
        let names_foreign = |text: &str| {
            let words = text.split(|c: char| !c.is_alphanumeric() && !"._-/".contains(c));
            words.filter_map(|word| word.split_once('/')).any(|(name, _)| is_foreign(name))
        };
        let conceal = |problem: &Problem| {
            // A name may have dots, so each dot in a field may be the one that ends it.
            let path = problem.field().and_then(|field| field.split_once('.'));
            let is_at_foreign = path.is_some_and(|(_, path)| {
                path.match_indices('.').any(|(at, _)| is_foreign(&path[..at])) || is_foreign(path)
            });
            let mut texts = problem.details().values().filter_map(Value::as_str);
            match is_at_foreign || texts.any(names_foreign) {
                true => problem!("forbidden-other_job", code = problem.code()),
                false => problem.clone(),
            }
        };
        let consequences = self.applied.changes.iter_mut().map(|change| &mut change.consequences);
        for problems in consequences.chain([&mut self.applied.warnings]) {
            problems.retain(|problem| problem.code() != "token_scope_ended");
            *problems = problems.iter().map(conceal).collect();
        }
        outcome.map_err(|problem| conceal(&problem))
    }
}

/// Fails on the first key that is not `open` and differs from the saved one.
fn expect_same(given: &Value, saved: &Value, open: &[&str]) -> Result<()> {
    let value = |table: &Value, key: &str| {
        table.get(key).filter(|value| !value.is_null() && *value != "").cloned()
    };
    let mut keys = [given, saved].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    match keys.find(|key| !open.contains(&key.as_str()) && value(given, key) != value(saved, key)) {
        Some(key) => Err(problem!("forbidden-key", name = key, known = open.join(", ")).under(key)),
        None => Ok(()),
    }
}
