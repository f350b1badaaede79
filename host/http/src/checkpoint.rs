//! A collector's state: its checkpoints, the updates that it owes, and what it has set aside.

use eclusa::{Checkpoints, SetAside};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::access::Caller;
use crate::redact;
use crate::reply::{ApiResult, Json};
use crate::request::{Job, Object, Path};

#[derive(Serialize, ToSchema)]
pub(crate) struct SetAsideDocuments {
    documents: Vec<SetAside>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct DocumentCount {
    /// How many documents it concerned.
    count: u64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reset {
    /// A date or an instant; or a number, an ObjectId or `SECONDS:INCREMENT`, for a watermark of that
    /// type. By default the beginning.
    #[schema(value_type = Option<Value>)]
    to: Option<Value>,
    /// Only the checkpoint for these values; by default all.
    #[schema(value_type = Option<Object>)]
    parameters: Option<Map<String, Value>>,
}

/// A collector's checkpoints, its owed and parked updates, and what it has set aside
#[utoipa::path(
    get, path = "/v1/applications/{application}/collectors/{job}/checkpoint",
    params(Job), responses((status = 200, body = Checkpoints)),
)]
pub(crate) async fn show_checkpoint(caller: Caller, job: Path<Job>) -> ApiResult<Checkpoints> {
    state(&caller, &job).await
}

/// Make a collector start again; documents that it has handed over may come again
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/checkpoint/reset",
    params(Job), request_body = Option<Reset>, responses((status = 200, body = Checkpoints)),
)]
pub(crate) async fn reset_checkpoint(
    caller: Caller,
    job: Path<Job>,
    Object(Reset { to, parameters }): Object<Reset>,
) -> ApiResult<Checkpoints> {
    let to = to.map(|to| to.as_str().map_or_else(|| to.to_string(), str::to_owned));
    caller.runtime.reset_checkpoint_to(&job.name(), parameters.as_ref(), to.as_deref()).await?;
    state(&caller, &job).await
}

/// Go on from the same checkpoint after `checkpoint_mismatch` or `source_replaced`, as when the data has only moved
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/checkpoint/keep",
    params(Job), responses((status = 200, body = Checkpoints)),
)]
pub(crate) async fn keep_checkpoint(caller: Caller, job: Path<Job>) -> ApiResult<Checkpoints> {
    caller.runtime.keep_checkpoint(&job.name()).await?;
    state(&caller, &job).await
}

/// Have the next run try again to mark the parked documents
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/checkpoint/retry-owed",
    params(Job), responses((status = 200, body = DocumentCount)),
)]
pub(crate) async fn retry_owed(caller: Caller, job: Path<Job>) -> ApiResult<DocumentCount> {
    Ok(Json(DocumentCount { count: caller.runtime.retry_owed(&job.name()).await? }))
}

/// Give up the owed and the parked post-collect updates; their documents may come again
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/checkpoint/discard-owed",
    params(Job), responses((status = 200, body = DocumentCount)),
)]
pub(crate) async fn discard_owed(caller: Caller, job: Path<Job>) -> ApiResult<DocumentCount> {
    Ok(Json(DocumentCount { count: caller.runtime.discard_owed(&job.name()).await? }))
}

/// Every document that a collector could not hand over, and went on past
#[utoipa::path(
    get, path = "/v1/applications/{application}/collectors/{job}/set-aside",
    params(Job),
    responses((status = 200, body = SetAsideDocuments)),
)]
pub(crate) async fn list_set_aside(caller: Caller, job: Path<Job>) -> ApiResult<SetAsideDocuments> {
    Ok(Json(SetAsideDocuments { documents: caller.runtime.set_aside(&job.name()).await? }))
}

/// Have the next run collect the documents that were set aside
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/set-aside/retry",
    params(Job),
    responses((status = 200, body = DocumentCount)),
)]
pub(crate) async fn retry_set_aside(caller: Caller, job: Path<Job>) -> ApiResult<DocumentCount> {
    Ok(Json(DocumentCount { count: caller.runtime.retry_set_aside(&job.name()).await? }))
}

/// Forget the documents that were set aside
#[utoipa::path(
    delete, path = "/v1/applications/{application}/collectors/{job}/set-aside",
    params(Job),
    responses((status = 200, body = DocumentCount)),
)]
pub(crate) async fn discard_set_aside(caller: Caller, job: Path<Job>) -> ApiResult<DocumentCount> {
    Ok(Json(DocumentCount { count: caller.runtime.discard_set_aside(&job.name()).await? }))
}

async fn state(caller: &Caller, job: &Job) -> ApiResult<Checkpoints> {
    let mut state = caller.runtime.checkpoints(&job.name()).await?;
    redact::checkpoints(caller, &mut state);
    Ok(Json(state))
}
