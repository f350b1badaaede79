//! Compares what each job declares that it needs with what its server has. It changes nothing.

mod index;
pub mod suggest;
mod watermark;

use std::sync::Arc;

use eclusa_config as config;
use eclusa_core::server::Feature;
use eclusa_core::{Code, Problem, Result, Role, problem};
use eclusa_engine::application::{Host, Job, MainStep};
use eclusa_engine::collect;
use eclusa_mongo::{Database, Identity, Privileges, RecentQuery};
use eclusa_sandbox::{Capability, Search, Severity};
use jiff::SignedDuration;
use serde::Serialize;
use serde_json::{Value, json};

use crate::verify::constraints;

const TOLERATED_SKEW: SignedDuration = SignedDuration::from_secs(2);

/// Something that keeps a job from working, or from working well.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Finding {
    /// The application's name.
    pub application: String,
    /// `application/job`, unless it concerns the connection.
    pub job: Option<String>,
    /// What is wrong. If a mongosh command fixes it, the command is in `details.command`.
    #[serde(flatten)]
    pub problem: Problem,
}

/// Checks an application's connection and jobs. A check that cannot run is a finding too.
pub async fn examine(host: &Host, name: &str) -> Result<Vec<Finding>> {
    let application = host.application(name).await?;
    let mut problems = Vec::new();
    let finding = |job, problem| Finding { application: name.to_owned(), job, problem };
    let privileges = connection(&application.database, &mut problems).await;
    problems.extend(privileges.as_ref().err().cloned());
    let writes = |job: &config::Job| job.role == Role::Delivery && job.uses_database();
    let is_mirror = application.config.mirror.is_some();
    if application.config.jobs.iter().any(writes) && privileges.is_ok() && !is_mirror {
        problems.extend(application.database.write_risk().await.unwrap_or_else(Some));
    }
    let field = format!("connections.{}", application.config.connection);
    let mut findings: Vec<_> =
        problems.drain(..).map(|problem| finding(None, problem.under(&field))).collect();

    findings.extend(host.store.warning().map(|warning| finding(None, warning.clone())));
    for config in &application.config.jobs {
        let checked = match &privileges {
            _ if !config.uses_database() => probe(host, config, privileges.is_ok()).await,
            _ if is_mirror && writes(config) => check_copy(host, config).await,
            Ok(privileges) => check(host, config, privileges.as_ref()).await,
            Err(_) => continue,
        };
        let problems = match checked {
            Ok(problems) => {
                let located = problems.into_iter().map(|problem| problem.under(&config.field()));
                persistent_warnings(host, config).await.into_iter().chain(located).collect()
            }
            Err(unbound) => vec![unbound],
        };
        let of_job = |problem| finding(Some(config.name.to_string()), problem);
        findings.extend(problems.into_iter().map(of_job));
    }
    Ok(findings)
}

/// The plugin's warnings that stay true until the job is changed.
async fn persistent_warnings(host: &Host, job: &config::Job) -> Vec<Problem> {
    let bound = if job.step().is_some() { host.job(job.role, &job.name).await.ok() } else { None };
    let warnings = bound.iter().flat_map(|job| &job.step.validation.warnings);
    warnings.filter(|warning| Severity::of(warning).is_some()).cloned().collect()
}

async fn connection(
    database: &Arc<Database>,
    problems: &mut Vec<Problem>,
) -> Result<Option<Privileges>> {
    // This call comes first because it opens the connection, which would delay the clock reading.
    let privileges = database.privileges().await?;
    let skew = database.clock_skew().await?;
    if skew.abs() > TOLERATED_SKEW {
        let entry = if skew.is_positive() { "clock_skew-ahead" } else { "clock_skew-behind" };
        problems.push(problem!(entry, seconds = skew.abs().as_secs()));
    }
    Ok(privileges)
}

async fn probe(host: &Host, job: &config::Job, has_server: bool) -> Result<Vec<Problem>> {
    let job = host.sink(&job.name).await?;
    let mut problems = job.step.probe().await;
    if has_server && let Err(failure) = check_lookups(&job, &mut problems).await {
        problems.push(failure);
    }
    Ok(problems)
}

async fn check(
    host: &Host,
    job: &config::Job,
    privileges: Option<&Privileges>,
) -> Result<Vec<Problem>> {
    let job = &*host.job(job.role, &job.name).await?;
    let mut problems =
        privileges.map_or(Vec::new(), |privileges| lacking_privileges(job, privileges));
    let failure = check_collection(job, &mut problems).await.err();
    let is_explained =
        |failure: &Problem| problems.iter().any(|known| known.code() == failure.code());
    let failure = failure.filter(|failure| !is_explained(failure));
    problems.extend(failure);
    problems.extend(check_mirrors(host, job).await);
    Ok(problems)
}

/// The delivery of a database mirror has a connection of its own.
async fn check_copy(host: &Host, job: &config::Job) -> Result<Vec<Problem>> {
    let job = host.job(job.role, &job.name).await?;
    let mut problems = Vec::new();
    match connection(&job.database, &mut problems).await {
        Ok(privileges) => {
            problems.extend(privileges.iter().flat_map(|all| lacking_privileges(&job, all)));
            problems.extend(job.database.write_risk().await.unwrap_or_else(Some));
        }
        Err(failure) => problems.push(failure),
    }
    Ok(problems.into_iter().map(|problem| problem.under("to")).collect())
}

/// A job that cannot be loaded and a server that fails are left to their own checks.
async fn check_mirrors(host: &Host, collector: &Job) -> Vec<Problem> {
    let mut problems = Vec::new();
    for route in &host.routes(&collector.config).await.unwrap_or_default() {
        if let Ok(delivery) = host.sink(route).await {
            let found = constraints::compare(host, collector, &delivery).await;
            let if_denied =
                |why: Problem| Vec::from_iter(why.is(Code::PermissionDenied).then_some(why));
            problems.extend(found.unwrap_or_else(if_denied));
        }
    }
    problems
}

async fn check_collection(job: &Job, problems: &mut Vec<Problem>) -> Result<()> {
    let database = &job.database;
    let collection = &job.config.collection;
    let validation = &job.step.validation;
    let objections = database.server().await?.objections(&validation.needs.features);
    let has_streams = objections.iter().all(|objection| !objection.is(Code::WatchUnsupported));
    problems.extend(objections);
    if job.config.is_of_mirror() {
        return if has_streams { database.try_stream(collection).await } else { Ok(()) };
    }
    let kind = database.kind(collection).await?;
    if kind.is_none() && job.config.role == Role::Collector {
        return Err(database.collection_not_found(collection));
    }
    check_kind(job, kind.as_deref())?;
    for (path, wanted) in &validation.needs.types {
        problems.extend(watermark::check(job, kind.as_deref(), path, wanted).await?);
    }
    if job.config.role == Role::Collector {
        check_reading(job, problems).await?;
    }
    let searches = &validation.needs.indexes;
    problems.extend(index::check(database, collection, kind.as_deref(), searches).await?);
    check_lookups(job, problems).await?;
    if validation.has(Capability::Continuous) && has_streams {
        database.try_stream(collection).await?;
    }
    Ok(())
}

async fn check_lookups(job: &Job<impl MainStep>, problems: &mut Vec<Problem>) -> Result<()> {
    for collection in &job.config.host.lookup {
        let Some(kind) = job.database.kind(collection).await? else {
            problems.push(job.database.collection_not_found(collection));
            continue;
        };
        let keys = job.steps().filter_map(|step| step.validation.needs.lookups.get(collection));
        let searches =
            Vec::from_iter(keys.map(|paths| Search { equal: paths.clone(), ..Search::default() }));
        problems.extend(index::check(&job.database, collection, Some(&kind), &searches).await?);
    }
    Ok(())
}

/// A view is read-only, and a time series accepts only inserts. Neither has a change stream.
fn check_kind(job: &Job, kind: Option<&str>) -> Result<()> {
    let name = &job.config.collection;
    let needs = |action| job.step.validation.needs_action(name, action);
    let changes = job.has_post_collect() || needs("update") || needs("remove");
    match kind {
        Some("view" | "timeseries") if job.step.has(Capability::Continuous) => {
            Err(problem!("watch_unsupported-kind", name = name))
        }
        Some("view") if changes || job.config.role == Role::Delivery => {
            Err(problem!("collection_unfit-view", name = name))
        }
        Some("timeseries") if changes => Err(problem!("collection_unfit-timeseries", name = name)),
        _ => Ok(()),
    }
}

/// Checks that a collector can identify its documents and see the newest ones.
async fn check_reading(job: &Job, problems: &mut Vec<Problem>) -> Result<()> {
    let reading = collect::reading(job);
    let collection = &job.config.collection;
    let needs_key = job.has_post_collect() || job.step.has(Capability::Continuous);
    if needs_key && reading.layout(collection).await?.identity == Identity::UnknownShardKey {
        problems.push(problem!("shard_key_needed-unknown", name = collection));
    }
    let validation = &job.step.validation;
    if validation.needs.features.iter().any(|feature| feature == "post-images")
        && job.database.server().await?.has(Feature::PreImages)
        && job.database.server().await?.has(Feature::ChangeStreams)
        && reading.layout(collection).await?.keeps_images == Some(false)
    {
        let keep =
            json!({ "collMod": collection, "changeStreamPreAndPostImages": { "enabled": true } });
        let command = format!("db.runCommand({keep})");
        problems.push(problem!("post_images_advised", name = collection, command = command));
    }
    let stall = reading.catch_up().await.err().or_else(|| reading.stall());
    if stall.is_none()
        && validation.has(Capability::LooksBack)
        && reading.recent_writes(collection, &RecentQuery::START).await?.token.is_none()
    {
        problems.push(problem!("look_back_limited-source", name = collection));
    }
    problems.extend(stall);
    Ok(())
}

fn lacking_privileges(job: &Job, privileges: &Privileges) -> Vec<Problem> {
    let connection = &job.database.connection;
    let mut needed = job.step.validation.needs.actions.clone();
    for collection in &job.config.host.lookup {
        needed.entry(collection.clone()).or_default().push("find".into());
    }
    let actions = needed.entry(job.config.collection.clone()).or_default();
    actions.extend((job.config.role == Role::Collector).then(|| "find".into()));
    actions.extend(job.config.routing.post_collect.as_ref().map(|_| "update".into()));

    let lacking = |(collection, mut actions): (String, Vec<String>)| {
        actions.retain(|action| !privileges.allow(action, &connection.database, &collection));
        actions.sort();
        actions.dedup();
        let reads = actions.iter().all(|action| {
            matches!(action.as_str(), "find" | "changeStream" | "listCollections" | "listIndexes")
        });
        let role =
            json!({ "role": if reads { "read" } else { "readWrite" }, "db": connection.database });
        let source = json!(connection.auth_database);
        let user = Value::from(connection.username.clone());
        let command = format!("db.getSiblingDB({source}).grantRolesToUser({user}, [{role}])");
        (!actions.is_empty()).then(|| {
            let actions = actions.join(", ");
            let name = if collection.is_empty() { &connection.database } else { &collection };
            problem!("permission_denied-actions", actions = actions, name = name, command = command)
        })
    };
    needed.into_iter().filter_map(lacking).collect()
}
