//! Running a collector, and taking its messages.

use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use eclusa::{Collect, Message, MessageId, Problem};
use eclusa_core::problem;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use crate::ApiState;
use crate::configuration::Mode;
use crate::reply::{ApiError, ApiResult, Json};
use crate::request::{Job, Object, Path, Query, idempotency_key, parse_span};
use crate::search::MessageCount;

const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RunRequest {
    /// A value for each declared parameter that has no default.
    #[schema(value_type = Option<Object>)]
    parameters: Option<Map<String, Value>>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Run {
    messages: Vec<Message>,
    /// Whether documents were left waiting, so that the next run may start at once.
    more: bool,
    /// How many documents could not be handed over, and were set aside.
    set_aside: u64,
    /// They include any failure that came after these messages were committed.
    warnings: Vec<Problem>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Poll {
    /// The most messages to take, up to 10,000; by default 1,000.
    #[param(minimum = 1)]
    limit: Option<u32>,
    /// How long to wait for the first, in seconds or with a unit, up to 60s; by default 5s.
    #[param(example = "0s")]
    wait: Option<String>,
    /// How long they stay hidden before they come again; by default 30s.
    #[param(example = "30s")]
    visibility: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Taken {
    messages: Vec<Message>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Acknowledgement {
    ids: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Acknowledged {
    /// How many of the messages were still pending.
    acknowledged: u64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct GivingBack {
    ids: Vec<String>,
    /// How long until they come again, such as `5m`; by default at once.
    after: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Refusing {
    ids: Vec<String>,
    /// What is wrong with them. The first 600 characters are kept.
    reason: String,
}

/// Run a collector now
///
/// If the run moved state, its messages stay pending until they are acknowledged or delivered.
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/runs",
    params(Job, Mode, ("Idempotency-Key" = Option<String>, Header)),
    request_body = Option<RunRequest>, responses((status = 200, body = Run)),
)]
pub(crate) async fn run(
    State(api): ApiState,
    job: Path<Job>,
    Query(mode): Query<Mode>,
    headers: HeaderMap,
    Object(request): Object<RunRequest>,
) -> Result<Response, ApiError> {
    let key = idempotency_key(&headers)?.map(str::to_owned);
    // Spawned, so that a client that disconnects does not cancel the run halfway.
    let task = tokio::spawn(eclusa_core::budget::inherit(async move {
        let name = job.name();
        let collect = api.runtime.collect(&name).parameters(request.parameters.unwrap_or_default());
        key.into_iter().fold(collect.dry_run(mode.dry_run), Collect::idempotency_key).fetch().await
    }));
    let eclusa::Run { messages, more, set_aside, mut warnings, stopped, .. } =
        task.await.map_err(|panic| problem!("internal", cause = panic))??;
    warnings.extend(stopped);
    let bytes = size(&messages);
    Ok(Json(Run { messages, more, set_aside, warnings }).sized(bytes))
}

/// Take a collector's pending messages, waiting for the first
///
/// Those that are not acknowledged come again.
#[utoipa::path(
    get, path = "/v1/applications/{application}/collectors/{job}/messages",
    params(Job, Poll),
    responses((status = 200, body = Taken)),
)]
pub(crate) async fn receive(
    State(api): ApiState,
    job: Path<Job>,
    Query(poll): Query<Poll>,
) -> Result<Response, ApiError> {
    let wait = parse_span("wait", poll.wait)?.unwrap_or(Duration::from_secs(5)).min(MAX_WAIT);
    let name = job.name();
    let limit = poll.limit.unwrap_or(1000).min(10_000) as usize;
    let visibility = parse_span("visibility", poll.visibility)?;
    let receiving = api.runtime.receive(&name, limit, wait, visibility);
    let received = api.stop.run_until_cancelled(receiving).await;
    let messages = received.transpose()?.unwrap_or_default();
    let bytes = size(&messages);
    Ok(Json(Taken { messages }).sized(bytes))
}

/// Acknowledge a collector's messages
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/ack",
    params(Job),
    request_body = Acknowledgement,
    responses((status = 200, body = Acknowledged)),
)]
pub(crate) async fn acknowledge(
    State(api): ApiState,
    job: Path<Job>,
    Object(request): Object<Acknowledgement>,
) -> ApiResult<Acknowledged> {
    let ids = parse_ids(&request.ids);
    Ok(Json(Acknowledged { acknowledged: api.runtime.acknowledge(&job.name(), &ids).await? }))
}

/// Give a collector's messages back, for later
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/give-back",
    params(Job),
    request_body = GivingBack,
    responses((status = 200, body = MessageCount)),
)]
pub(crate) async fn give_back(
    State(api): ApiState,
    job: Path<Job>,
    Object(GivingBack { ids, after }): Object<GivingBack>,
) -> ApiResult<MessageCount> {
    let after = parse_span("after", after)?.unwrap_or_default();
    Ok(Json(MessageCount::from(api.runtime.give_back(&job.name(), &parse_ids(&ids), after).await?)))
}

/// Make a collector's messages dead, with a reason
#[utoipa::path(
    post, path = "/v1/applications/{application}/collectors/{job}/refuse",
    params(Job),
    request_body = Refusing,
    responses((status = 200, body = MessageCount)),
)]
pub(crate) async fn refuse(
    State(api): ApiState,
    job: Path<Job>,
    Object(Refusing { ids, reason }): Object<Refusing>,
) -> ApiResult<MessageCount> {
    Ok(Json(MessageCount::from(api.runtime.refuse(&job.name(), &parse_ids(&ids), &reason).await?)))
}

fn size(messages: &[Message]) -> usize {
    messages.iter().map(|message| message.payload.get().len()).sum()
}

/// Skips malformed ids: they match no pending message, so they are not counted.
fn parse_ids(ids: &[String]) -> Vec<MessageId> {
    ids.iter().filter_map(|id| id.parse().ok()).collect()
}
