//! Comparing a collector's source with its deliveries.

use axum::http::StatusCode;
use eclusa::Verification;
use eclusa_core::problem;
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::access::Caller;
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
    let found = caller.runtime.verification(&job.name()).await?;
    let mut found = found.ok_or_else(|| problem!("not_found-verification", job = job.name()))?;
    crate::redact::verification(&caller, &mut found);
    Ok(Json(found))
}
