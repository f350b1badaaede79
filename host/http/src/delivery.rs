//! Sending messages to a delivery or a webhook.

use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use eclusa::{MessageId, Payloads, Receipt, Reservation, Result};
use eclusa_core::{Code, problem};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::body::{Admitted, SMALL_BODY};
use crate::reply::{ApiError, Json};
use crate::request::{self, Job, Path, Query};
use crate::{Api, ApiState};

/// How long a request with `wait` waits for receipts. After that, the answer is 202.
const RECEIPT_TIMEOUT: Duration = Duration::from_secs(30);

/// Approximate bytes of response for each message, without and with its receipt.
const ID_COST: usize = 64;
const RECEIPT_COST: usize = 384;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Sending {
    /// Answer with the receipt, or with 422 and the problem; but with 202 if there is none within
    /// 30 seconds.
    #[serde(default)]
    wait: bool,
    /// Take each item of a JSON array as a message, and answer as for NDJSON.
    #[serde(default)]
    array: bool,
}

/// One message has `id`, and NDJSON has `ids`.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub(crate) enum Accepted {
    One { id: MessageId },
    Many { ids: Vec<MessageId> },
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub(crate) enum Outcome {
    /// The receipt of one message.
    One {
        id: MessageId,
        #[serde(flatten)]
        receipt: Receipt,
    },
    /// Those of NDJSON, in order.
    Many { ids: Vec<MessageId>, receipts: Vec<Receipt> },
}

/// Send one message, or many as NDJSON
///
/// The answer is 202 once the messages are on the disk. If one breaks the job's schema, it is 422
/// with `schema_violated`, and none is stored.
#[utoipa::path(
    post, path = "/v1/applications/{application}/deliveries/{job}/messages",
    params(Job, Sending, ("Idempotency-Key" = Option<String>, Header)),
    request_body(content(
        (Value = "application/json"),
        (String = "text/plain"),
        (String = "application/x-ndjson"),
    )),
    responses((status = 202, body = Accepted), (status = 200, body = Outcome)),
)]
pub(crate) async fn send(
    State(api): ApiState,
    job: Path<Job>,
    Query(sending): Query<Sending>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    let job = job.name();
    let (ids, is_one) = match store(&api, &job, sending.array, &headers, body).await {
        Err(problem) if problem.is(Code::SchemaViolated) => {
            return Ok(ApiError::unredacted(problem));
        }
        stored => stored?,
    };
    let one = ids.first().copied().filter(|_| is_one);

    let waited = if sending.wait {
        api.stop.run_until_cancelled(api.runtime.receipts(&job, &ids, RECEIPT_TIMEOUT)).await
    } else {
        None
    };
    // The messages are stored, so a failure to read their receipts must not fail the request.
    let settled = waited.and_then(|found| found.ok()?.into_iter().collect::<Option<Vec<_>>>());
    let Some(receipts) = settled else {
        let bytes = reserve(ids.len(), ID_COST).await;
        let accepted = one.map_or(Accepted::Many { ids }, |id| Accepted::One { id });
        return Ok((StatusCode::ACCEPTED, Json(accepted).sized(bytes)).into_response());
    };
    let bytes = reserve(ids.len(), RECEIPT_COST).await;
    let rejection = receipts.iter().find_map(|receipt| receipt.rejected.first());
    match (rejection.map(|rejection| ApiError::rejected(rejection.problem.clone())), one) {
        (Some(error), Some(id)) => Err(error.with("message_id", id).with("receipt", &receipts[0])),
        (Some(error), None) => Err(error.with("ids", ids).with("receipts", receipts)),
        (None, Some(id)) => {
            Ok(Json(Outcome::One { id, receipt: receipts[0].clone() }).into_response())
        }
        (None, None) => Ok(Json(Outcome::Many { ids, receipts }).sized(bytes)),
    }
}

/// Stores the messages. Returns their ids, and whether the body was a single message. The body's
/// memory is freed on return, since the delivery may need it to produce the receipts.
async fn store(
    api: &Api,
    job: &str,
    is_array: bool,
    headers: &HeaderMap,
    body: Body,
) -> Result<(Vec<MessageId>, bool)> {
    let key = request::idempotency_key(headers)?;
    let body = Admitted::new(headers, body, api.body_limit).await?;
    // A repeated request is answered however full the outbox is.
    if key.is_none() && body.declared() > SMALL_BODY as u64 {
        api.runtime.check_capacity(job, body.declared()).await?;
    }
    let body = body.read().await?;
    let payloads = match payloads(headers, &body.bytes)? {
        Payloads::Json(text) | Payloads::JsonLines(text) if is_array => Payloads::Array(text),
        payloads => payloads,
    };
    let ids = api.runtime.send(job, payloads, key).await?;
    Ok((ids, matches!(payloads, Payloads::Json(_) | Payloads::Text(_))))
}

/// Reserves memory for a response about `count` messages, and returns its estimated size.
async fn reserve(count: usize, cost: usize) -> usize {
    let mut reservation = Reservation::new();
    reservation.grow_to((count * cost).saturating_sub(SMALL_BODY)).await;
    reservation.keep();
    count * cost
}

/// Send one message, or many as NDJSON, through a webhook
#[utoipa::path(
    post, path = "/v1/applications/{application}/webhooks/{job}/messages",
    params(Job, Sending, ("Idempotency-Key" = Option<String>, Header)),
    request_body(content(
        (Value = "application/json"),
        (String = "text/plain"),
        (String = "application/x-ndjson"),
    )),
    responses((status = 202, body = Accepted), (status = 200, body = Outcome)),
)]
pub(crate) async fn send_to_webhook(
    api: ApiState,
    job: Path<Job>,
    sending: Query<Sending>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    send(api, job, sending, headers, body).await
}

fn payloads<'a>(headers: &HeaderMap, body: &'a [u8]) -> Result<Payloads<'a>> {
    let declared = headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    let declared = String::from_utf8_lossy(declared.unwrap_or(b"application/json")).to_lowercase();
    let (kind, parameters) = declared.split_once(';').unwrap_or((&declared, ""));
    // ASCII reads the same in the character sets that clients name by default.
    let is_utf8 = !parameters.contains("charset")
        || parameters.contains("utf-8")
        || (body.is_ascii() && !body.contains(&0));
    let payloads = match kind.trim() {
        "application/json" if is_utf8 => Payloads::Json,
        "application/x-ndjson" | "application/ndjson" | "application/jsonl" if is_utf8 => {
            Payloads::JsonLines
        }
        "text/plain" if is_utf8 => Payloads::Text,
        _ => return Err(problem!("request_invalid-media_type", found = declared)),
    };
    request::text(body).map(payloads)
}
