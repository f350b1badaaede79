//! Answers, as JSON in the request's language.

use axum::http::header::{CONTENT_LANGUAGE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use eclusa::{Language, Problem};
use serde::Serialize;
use serde_json::{Map, Value, json};

tokio::task_local! {
    pub(super) static LANGUAGE: Language;
    /// Whether the caller's token has a scope.
    pub(super) static IS_SCOPED: bool;
    /// Whether its role may read payloads.
    pub(super) static SEES_VALUES: bool;
}

/// Has the problems that `work` serialises name routes, and quote only what the caller may read.
fn for_api<T>(work: impl FnOnce() -> T) -> T {
    let sees_values = SEES_VALUES.try_get().unwrap_or(false);
    eclusa::front_end::Reader { reword: super::hints::for_api, sees_values }.serve(work)
}

fn shape(value: impl Serialize) -> Value {
    for_api(|| json!(LANGUAGE.get().localize(value)))
}

pub(super) type Answer<T> = Result<Json<T>, Refusal>;

pub(super) struct Json<T>(pub(super) T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        for_api(|| axum::Json(LANGUAGE.get().localize(self.0)).into_response())
    }
}

impl<T: Serialize> Json<T> {
    /// For a value that takes about this many bytes, which may be many.
    pub(super) fn sized(self, bytes: usize) -> Response {
        eclusa::front_end::crunch(bytes, || self.into_response())
    }
}

/// A problem, with any details that the API adds to it.
pub(super) struct Refusal {
    problem: Problem,
    status: StatusCode,
    details: Map<String, Value>,
}

impl From<Problem> for Refusal {
    fn from(mut problem: Problem) -> Self {
        // Its hint would name other applications and jobs.
        let lists_others = ["known", "near"].iter().any(|key| problem.details().contains_key(*key));
        if problem.code() == "not_found" && lists_others && IS_SCOPED.try_get().unwrap_or(false) {
            let name = problem.details().get("name").and_then(Value::as_str).unwrap_or_default();
            problem = crate::problem!("not_found-in_scope", name = name);
        }
        let refusal =
            Self { status: status(&problem), details: Map::new(), problem: problem.clone() };
        let others: Vec<_> = problem.all().skip(1).collect();
        if others.is_empty() { refusal } else { refusal.with("others", others) }
    }
}

impl Refusal {
    /// A message that was taken but not written, whatever the code.
    pub(super) fn rejected(problem: Problem) -> Self {
        Self { status: StatusCode::UNPROCESSABLE_ENTITY, ..problem.into() }
    }

    pub(super) fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.details.insert(name.to_owned(), shape(value));
        self
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        if self.status.is_server_error() {
            tracing::debug!(problem = self.problem.to_string(), "a request failed");
        }
        let mut shape = shape(&self.problem);
        self.details.into_iter().for_each(|(name, value)| shape["details"][name] = value);
        let mut response =
            (self.status, [(CONTENT_LANGUAGE, LANGUAGE.get().tag())], axum::Json(shape))
                .into_response();
        response.headers_mut().extend(match self.status {
            StatusCode::UNAUTHORIZED => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((RETRY_AFTER, HeaderValue::from(5)))
            }
            _ => None,
        });
        response
    }
}

fn status(problem: &Problem) -> StatusCode {
    let reason = problem.details().get("reason").and_then(Value::as_str).unwrap_or_default();
    match problem.code() {
        "request_invalid" if reason == "method" => StatusCode::METHOD_NOT_ALLOWED,
        "request_invalid" if reason == "media_type" => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        "request_invalid" | "payload_invalid" => StatusCode::BAD_REQUEST,
        "unauthorized" => StatusCode::UNAUTHORIZED,
        "forbidden" => StatusCode::FORBIDDEN,
        "not_found" => StatusCode::NOT_FOUND,
        "job_busy" | "job_disabled" | "in_use" | "message_not_dead" | "retry_overwrites" => {
            StatusCode::CONFLICT
        }
        "checkpoint_mismatch" | "history_lost" | "source_replaced" | "watch_ended" => {
            StatusCode::CONFLICT
        }
        "plugin_incompatible" | "plugin_differs" | "message_not_pending" => StatusCode::CONFLICT,
        "revision_mismatch" => StatusCode::PRECONDITION_FAILED,
        "limit_exceeded" if matches!(reason, "body" | "message" | "plugin" | "count") => {
            StatusCode::PAYLOAD_TOO_LARGE
        }
        "outbox_full" | "post_collect_waiting" => StatusCode::TOO_MANY_REQUESTS,
        "internal" => StatusCode::INTERNAL_SERVER_ERROR,
        "server_unreachable" | "server_failed" | "server_too_old" => StatusCode::BAD_GATEWAY,
        "credential_refused" | "certificate_invalid" => StatusCode::BAD_GATEWAY,
        "permission_denied" | "throttled" | "post_collect_owed" => StatusCode::BAD_GATEWAY,
        "majority_stalled" => StatusCode::BAD_GATEWAY,
        "store_failed" | "io_failed" | "secret_exposed" => StatusCode::SERVICE_UNAVAILABLE,
        "secret_key_missing" | "secret_key_wrong" | "host_starved" => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        "timeout" => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    }
}
