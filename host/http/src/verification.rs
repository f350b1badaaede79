//! Comparing a collector's source with its deliveries, or a mirror's source with its copy.

use axum::http::StatusCode;
use eclusa::{Item, Verification};
use eclusa_core::problem;
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::access::Caller;
use crate::configuration::Mirror;
use crate::reply::{ApiError, ApiResult, Json};
use crate::request::{Job, Object, Path};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct VerifyRequest {
    /// Also send what is wrong through the outbox.
    #[serde(default)]
    repair: bool,
    /// A value for each declared parameter that has no default.
    #[schema(value_type = Option<Object>)]
    parameters: Option<Map<String, Value>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct MirrorVerifyRequest {
    /// Also repair the documents, indexes and options that are wrong.
    #[serde(default)]
    repair: bool,
}

/// Start comparing a collector's source with its deliveries, in the background
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/verify",
    params(Job),
    request_body = Option<VerifyRequest>, responses((status = 202, body = Verification)),
)]
pub(crate) async fn start_verification(
    caller: Caller,
    job: Path<Job>,
    Object(request): Object<VerifyRequest>,
) -> Result<(StatusCode, Json<Verification>), ApiError> {
    let name = job.name();
    let verify = caller.runtime.verify(&name).parameters(request.parameters.unwrap_or_default());
    Ok((StatusCode::ACCEPTED, Json(verify.repair(request.repair).start().await?)))
}

/// The progress of the verification that is running, or else the result of the last
#[utoipa::path(
    get, path = "/v1/applications/{application}/collectors/{job}/verify",
    params(Job),
    responses((status = 200, body = Verification)),
)]
pub(crate) async fn show_verification(caller: Caller, job: Path<Job>) -> ApiResult<Verification> {
    latest(&caller, &job.name()).await
}

/// Start comparing a mirror's source with its copy, in the background
#[utoipa::path(
    post, path = "/v1/mirrors/{application}/verify",
    params(Mirror),
    request_body = Option<MirrorVerifyRequest>, responses((status = 202, body = Verification)),
)]
pub(crate) async fn start_mirror_verification(
    caller: Caller,
    path: Path<Mirror>,
    Object(MirrorVerifyRequest { repair }): Object<MirrorVerifyRequest>,
) -> Result<(StatusCode, Json<Verification>), ApiError> {
    let verify = caller.runtime.verify(mirror_name(&caller, &path).await?);
    Ok((StatusCode::ACCEPTED, Json(verify.repair(repair).start().await?)))
}

/// The progress of a mirror's verification that is running, or else the result of the last
#[utoipa::path(
    get, path = "/v1/mirrors/{application}/verify",
    params(Mirror),
    responses((status = 200, body = Verification)),
)]
pub(crate) async fn show_mirror_verification(
    caller: Caller,
    path: Path<Mirror>,
) -> ApiResult<Verification> {
    latest(&caller, mirror_name(&caller, &path).await?).await
}

/// Fails unless the path names a mirror, since the runtime would also take a collector's name.
async fn mirror_name<'a>(caller: &Caller, path: &'a Mirror) -> Result<&'a str, ApiError> {
    caller.runtime.get(&Item::Mirror(path.application.clone())).await?;
    Ok(&path.application)
}

async fn latest(caller: &Caller, name: &str) -> ApiResult<Verification> {
    let found = caller.runtime.verification(name).await?;
    let mut found = found.ok_or_else(|| problem!("not_found-verification", job = name))?;
    crate::redact::verification(caller, &mut found);
    Ok(Json(found))
}
