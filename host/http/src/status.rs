//! Connection tests, status, the doctor, metrics and health.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use eclusa::{ApplicationStatus, ConnectionTest, Finding};
use serde::{Deserialize, Serialize};
use serde_json::Map;
use utoipa::{IntoParams, ToSchema};

use crate::access::Caller;
use crate::configuration::{Application, Connection, Keys};
use crate::reply::{ApiError, ApiResult, Json};
use crate::request::{Object, Path, Query};
use crate::{ApiState, redact};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Like {
    /// A saved connection whose password to use, if the hosts and the username are the same.
    like: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Statuses {
    applications: Vec<ApplicationStatus>,
    /// The health of the store, the key, the service and deleted applications. Null for a token with a scope.
    health: Option<eclusa::Health>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Findings {
    findings: Vec<Finding>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Health {
    ok: bool,
}

/// Test a saved connection; a stage that fails is still a 200
#[utoipa::path(
    post, path = "/v1/connections/{connection}/test",
    params(Connection),
    responses((status = 200, body = ConnectionTest)),
)]
pub(crate) async fn test_connection(
    caller: Caller,
    path: Path<Connection>,
) -> ApiResult<ConnectionTest> {
    redact::check_connection(&caller, &path.connection).await?;
    Ok(Json(caller.runtime.test_connection(&path.connection).await?))
}

/// Test a connection without saving it
#[utoipa::path(
    post, path = "/v1/connection-tests",
    params(Like),
    request_body = Keys,
    responses((status = 200, body = ConnectionTest)),
)]
pub(crate) async fn test_definition(
    caller: Caller,
    Query(Like { like }): Query<Like>,
    Object(Keys(keys)): Object<Keys>,
) -> ApiResult<ConnectionTest> {
    Ok(Json(caller.runtime.test_definition(keys.into(), like.as_deref()).await?))
}

/// An application's keep-alive, last runs, checkpoints, backlog and swaps
#[utoipa::path(
    get, path = "/v1/applications/{application}/status",
    params(Application),
    responses((status = 200, body = ApplicationStatus)),
)]
pub(crate) async fn application_status(
    caller: Caller,
    path: Path<Application>,
) -> ApiResult<ApplicationStatus> {
    Ok(Json(redact::status(&caller, caller.runtime.status(&path.application).await?)))
}

/// The status of every application
#[utoipa::path(get, path = "/v1/status", responses((status = 200, body = Statuses)))]
pub(crate) async fn all(caller: Caller) -> ApiResult<Statuses> {
    let all = caller.runtime.statuses().await?.into_iter();
    let seen = all.filter(|status| caller.scope.touches(&status.name));
    let applications = seen.map(|status| redact::status(&caller, status)).collect();
    let health = if caller.is_scoped() { None } else { Some(caller.runtime.health().await?) };
    Ok(Json(Statuses { applications, health }))
}

/// Check an application's jobs against its server; it changes nothing
#[utoipa::path(
    get, path = "/v1/applications/{application}/doctor",
    params(Application),
    responses((status = 200, body = Findings)),
)]
pub(crate) async fn examine(caller: Caller, path: Path<Application>) -> ApiResult<Findings> {
    Ok(findings(&caller, caller.runtime.doctor(Some(&path.application)).await?))
}

/// Check every application's jobs
#[utoipa::path(get, path = "/v1/doctor", responses((status = 200, body = Findings)))]
pub(crate) async fn examine_all(caller: Caller) -> ApiResult<Findings> {
    if !caller.is_scoped() {
        return Ok(findings(&caller, caller.runtime.doctor(None).await?));
    }
    let mut all = Vec::new();
    let saved = caller.runtime.export().await?.to_json();
    let sections = ["applications", "mirrors"].map(|section| saved[section].as_object());
    let names = sections.into_iter().flatten().flat_map(Map::keys);
    for name in Vec::from_iter(names.filter(|name| caller.scope.touches(name))) {
        all.extend(caller.runtime.doctor(Some(name)).await?);
    }
    Ok(findings(&caller, all))
}

fn findings(caller: &Caller, mut findings: Vec<Finding>) -> Json<Findings> {
    findings.retain(|found| caller.scope.covers(found.job.as_ref().unwrap_or(&found.application)));
    Json(Findings { findings })
}

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics",
    responses((status = 200, body = String, content_type = "application/openmetrics-text")),
)]
pub(crate) async fn metrics(caller: Caller) -> Result<impl IntoResponse, ApiError> {
    let kind = [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    Ok((kind, redact::metrics(&caller, caller.runtime.metrics().await?)))
}

/// Whether the process answers
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, body = Health)))]
pub(crate) async fn health() -> Json<Health> {
    Json(Health { ok: true })
}

/// Whether its store answers too and has free space, and its key decrypts the stored secrets
///
/// A database that is down does not count, since messages for it are still taken.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, body = Health)))]
pub(crate) async fn readiness(State(api): ApiState) -> ApiResult<Health> {
    Ok(Json(api.runtime.ready().await.map(|()| Health { ok: true })?))
}
