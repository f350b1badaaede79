//! A collector's state: its checkpoints, the updates that it owes, and what it has set aside.

use axum::Extension;
use eclusa::{Checkpoints, SetAside};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::access::{Caller, Calling};
use super::reply::{Answer, Json};
use super::request::{Job, Object, Path};
use super::sift;

#[derive(Serialize, ToSchema)]
pub(super) struct SetAsideDocuments {
    documents: Vec<SetAside>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct DocumentCount {
    /// How many documents it concerned.
    count: u64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reset {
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
pub(super) async fn show_checkpoint(
    Extension(caller): Calling,
    Path(job): Path<Job>,
) -> Answer<Checkpoints> {
    state(&caller, &job).await
}

/// Make a collector start again; documents that it has handed over may come again
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/checkpoint/reset",
    params(Job), request_body = Option<Reset>, responses((status = 200, body = Checkpoints)),
)]
pub(super) async fn reset_checkpoint(
    Extension(caller): Calling,
    Path(job): Path<Job>,
    Object(Reset { to, parameters }): Object<Reset>,
) -> Answer<Checkpoints> {
    let runtime = &caller.runtime;
    let name = job.name();
    let parameters = parameters.as_ref();
    match to {
        Some(Value::String(to)) => runtime.reset_checkpoint_to(&name, parameters, &to).await?,
        Some(to) => runtime.reset_checkpoint_to(&name, parameters, &to.to_string()).await?,
        None => runtime.reset_checkpoint(&name, parameters, None).await?,
    }
    state(&caller, &job).await
}

/// Go on from the same checkpoint after `checkpoint_mismatch` or `source_replaced`, as when the data has only moved
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/checkpoint/keep",
    params(Job), responses((status = 200, body = Checkpoints)),
)]
pub(super) async fn keep_checkpoint(
    Extension(caller): Calling,
    Path(job): Path<Job>,
) -> Answer<Checkpoints> {
    caller.runtime.keep_checkpoint(&job.name()).await?;
    state(&caller, &job).await
}

/// Have the next run try again to mark the parked documents
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/checkpoint/retry-owed",
    params(Job), responses((status = 200, body = DocumentCount)),
)]
pub(super) async fn retry_owed(
    Extension(caller): Calling,
    Path(job): Path<Job>,
) -> Answer<DocumentCount> {
    Ok(Json(DocumentCount { count: caller.runtime.retry_owed(&job.name()).await? }))
}

/// Give up the owed and the parked post-collect updates; their documents may come again
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/checkpoint/discard-owed",
    params(Job), responses((status = 200, body = DocumentCount)),
)]
pub(super) async fn discard_owed(
    Extension(caller): Calling,
    Path(job): Path<Job>,
) -> Answer<DocumentCount> {
    Ok(Json(DocumentCount { count: caller.runtime.discard_owed(&job.name()).await? }))
}

/// Every document that a collector could not hand over, and went on past
#[utoipa::path(
    get, path = "/v1/applications/{application}/collectors/{job}/set-aside",
    params(Job),
    responses((status = 200, body = SetAsideDocuments)),
)]
pub(super) async fn list_set_aside(
    Extension(caller): Calling,
    Path(job): Path<Job>,
) -> Answer<SetAsideDocuments> {
    Ok(Json(SetAsideDocuments { documents: caller.runtime.set_aside(&job.name()).await? }))
}

/// Have the next run collect the documents that were set aside
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/set-aside/retry",
    params(Job),
    responses((status = 200, body = DocumentCount)),
)]
pub(super) async fn retry_set_aside(
    Extension(caller): Calling,
    Path(job): Path<Job>,
) -> Answer<DocumentCount> {
    Ok(Json(DocumentCount { count: caller.runtime.retry_set_aside(&job.name()).await? }))
}

/// Forget the documents that were set aside
#[utoipa::path(
    delete, path = "/v1/applications/{application}/collectors/{job}/set-aside",
    params(Job),
    responses((status = 200, body = DocumentCount)),
)]
pub(super) async fn discard_set_aside(
    Extension(caller): Calling,
    Path(job): Path<Job>,
) -> Answer<DocumentCount> {
    Ok(Json(DocumentCount { count: caller.runtime.discard_set_aside(&job.name()).await? }))
}

async fn state(caller: &Caller, job: &Job) -> Answer<Checkpoints> {
    let mut state = caller.runtime.checkpoints(&job.name()).await?;
    sift::checkpoints(caller, &mut state);
    Ok(Json(state))
}
