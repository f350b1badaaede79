//! One message of the outbox, and replays.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use eclusa::{Discarded, MessageRecord, Replayed, Result, Role, TokenRole};
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use crate::access::Caller;
use crate::configuration::Mode;
use crate::reply::{ApiError, ApiResult, Json};
use crate::request::{Job, Object, Path, Query, parse_time};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct Id {
    id: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Discarding {
    /// Make every check, and change nothing.
    #[serde(default)]
    pub(crate) dry_run: bool,
    /// Mark the documents that wait for the messages. Without this, they are collected again.
    #[serde(default)]
    pub(crate) mark: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Overwriting {
    /// Write it whole, even over what later messages have written. A `newer_field` still holds.
    #[serde(default)]
    overwrite: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Replaying {
    /// Only the messages that this `NAME@VERSION` has touched, or any version of `NAME`.
    plugin: Option<String>,
    /// Only the messages that this revision of the application handled.
    revision: Option<u64>,
    /// Only those since a time, or since a span of time ago, such as `24h`.
    since: Option<String>,
    /// Only those from before a time.
    until: Option<String>,
    /// Only those whose payload holds this text, in the same letter case.
    text: Option<String>,
    /// Only those that this collector made, as `application/job`.
    source: Option<String>,
    /// Also those that may be older than a write that is not known.
    #[serde(default)]
    #[schema(required = false)]
    overwrite: bool,
}

/// A message, and what happened at the destination
///
/// The role `send` gets only messages that were posted, and null for their payload.
#[utoipa::path(
    get, path = "/v1/messages/{id}",
    params(Id),
    responses((status = 200, body = MessageRecord)),
)]
pub(crate) async fn show(caller: Caller, path: Path<Id>) -> ApiResult<MessageRecord> {
    let mut record = in_scope(&caller, &path.id).await?;
    if !caller.may(TokenRole::Operate) {
        if record.role != Role::Delivery || record.source.is_some() {
            return Err(caller.lacks(TokenRole::Operate).into());
        }
        record.message.payload = RawValue::NULL.to_owned();
    }
    Ok(Json(record))
}

/// Make a dead message pending again
#[utoipa::path(
    post, path = "/v1/messages/{id}/retry",
    params(Id, Overwriting),
    responses((status = 200, body = MessageRecord)),
)]
pub(crate) async fn retry(
    caller: Caller,
    path: Path<Id>,
    Query(Overwriting { overwrite }): Query<Overwriting>,
) -> ApiResult<MessageRecord> {
    let id = in_scope(&caller, &path.id).await?.message.id;
    caller.runtime.retrying().overwrite(overwrite).one(id).await?;
    Ok(Json(caller.runtime.message(id).await?))
}

/// Make a delivery's pending message dead, so that those behind it can go on
#[utoipa::path(
    post, path = "/v1/messages/{id}/fail",
    params(Id),
    responses((status = 200, body = MessageRecord)),
)]
pub(crate) async fn fail(caller: Caller, path: Path<Id>) -> ApiResult<MessageRecord> {
    Ok(Json(caller.runtime.fail(in_scope(&caller, &path.id).await?.message.id).await?))
}

/// Remove a message for good
#[utoipa::path(
    delete, path = "/v1/messages/{id}",
    params(Id, Discarding),
    responses(
        (status = 204, description = "Removed"),
        (status = 200, description = "Removed, and documents waited for it", body = Discarded),
    ),
)]
pub(crate) async fn discard(
    caller: Caller,
    path: Path<Id>,
    Query(Discarding { dry_run, mark }): Query<Discarding>,
) -> Result<Response, ApiError> {
    let record = in_scope(&caller, &path.id).await?;
    if !dry_run {
        let done = caller.runtime.discarding().mark(mark).one(record.message.id).await?;
        if done.marked + done.collected_again > 0 {
            return Ok(Json(done).into_response());
        }
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// Make a delivery's delivered messages pending again, for its present revision to write
#[utoipa::path(
    post, path = "/v1/applications/{application}/deliveries/{job}/replay",
    params(Job, Mode),
    request_body = Option<Replaying>,
    responses((status = 200, body = Replayed)),
)]
pub(crate) async fn replay(
    caller: Caller,
    job: Path<Job>,
    Query(Mode { dry_run }): Query<Mode>,
    Object(body): Object<Replaying>,
) -> ApiResult<Replayed> {
    let job = job.name();
    let replay =
        caller.runtime.replay(&job).plugin(body.plugin.as_deref()).overwrite(body.overwrite);
    let replay =
        replay.text(body.text.as_deref()).source(body.source.as_deref()).revision(body.revision);
    let replay =
        replay.since(parse_time("since", body.since)?).until(parse_time("until", body.until)?);
    Ok(Json(if dry_run { replay.dry_run().await } else { replay.enqueue().await }?))
}

/// Make a webhook's delivered messages pending again, to be sent under new ids
#[utoipa::path(
    post, path = "/v1/applications/{application}/webhooks/{job}/replay",
    params(Job, Mode),
    request_body = Option<Replaying>,
    responses((status = 200, body = Replayed)),
)]
pub(crate) async fn replay_webhook(
    caller: Caller,
    job: Path<Job>,
    mode: Query<Mode>,
    body: Object<Replaying>,
) -> ApiResult<Replayed> {
    replay(caller, job, mode, body).await
}

async fn in_scope(caller: &Caller, id: &str) -> Result<MessageRecord> {
    let record = caller.runtime.message(id.parse()?).await?;
    caller.check_scope(&record.job).map(|()| record)
}
