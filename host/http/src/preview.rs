//! Previews a job from its definition, which does not have to be saved.

use eclusa::Preview;
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::access::Caller;
use crate::configuration::Keys;
use crate::reply::{ApiResult, Json};
use crate::request::{Job, Object, Path};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CollectorTrial {
    definition: Keys,
    #[schema(value_type = Option<Object>)]
    parameters: Option<Map<String, Value>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct DeliveryTrial {
    definition: Keys,
    /// One message, as JSON text.
    #[serde(default)]
    payload: String,
}

/// The queries and the first messages of a collector with these keys; nothing changes
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/preview",
    params(Job),
    request_body = CollectorTrial,
    responses((status = 200, body = Preview)),
)]
pub(crate) async fn preview_collector(
    caller: Caller,
    job: Path<Job>,
    Object(trial): Object<CollectorTrial>,
) -> ApiResult<Preview> {
    let keys = trial.definition.0.into();
    let parameters = trial.parameters.unwrap_or_default();
    Ok(Json(caller.runtime.preview_collector(&job.name(), keys, parameters).await?))
}

/// What a delivery with these keys would write; nothing changes
#[utoipa::path(
    post, path = "/v1/applications/{application}/deliveries/{job}/preview",
    params(Job),
    request_body = DeliveryTrial,
    responses((status = 200, body = Preview)),
)]
pub(crate) async fn preview_delivery(
    caller: Caller,
    job: Path<Job>,
    Object(trial): Object<DeliveryTrial>,
) -> ApiResult<Preview> {
    let keys = trial.definition.0.into();
    Ok(Json(caller.runtime.preview_delivery(&job.name(), keys, &trial.payload).await?))
}

/// What a webhook with these keys would send; no request is made
#[utoipa::path(
    post, path = "/v1/applications/{application}/webhooks/{job}/preview",
    params(Job),
    request_body = DeliveryTrial,
    responses((status = 200, body = Preview)),
)]
pub(crate) async fn preview_webhook(
    caller: Caller,
    job: Path<Job>,
    Object(trial): Object<DeliveryTrial>,
) -> ApiResult<Preview> {
    let keys = trial.definition.0.into();
    Ok(Json(caller.runtime.preview_webhook(&job.name(), keys, &trial.payload).await?))
}
