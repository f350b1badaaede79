//! Responses, as JSON in the request's language.

use axum::http::StatusCode;
use axum::http::header::{ACCEPT_ENCODING, CONTENT_LANGUAGE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use eclusa::{Language, Party, Problem};
use eclusa_core::Code;
use serde::Serialize;
use serde_json::{Map, Value, json};

tokio::task_local! {
    pub(crate) static LANGUAGE: Language;
    /// Whether the caller's token has a scope.
    pub(crate) static IS_SCOPED: bool;
    /// Whether the caller's role may read payloads.
    pub(crate) static SEES_VALUES: bool;
}

/// While `work` serialises problems, hints name routes and values are hidden according to the role.
fn for_api<T>(work: impl FnOnce() -> T) -> T {
    let sees_values = SEES_VALUES.try_get().unwrap_or(false);
    eclusa::Audience { describe: crate::remedies::route, sees_values }.apply(work)
}

fn to_json(value: impl Serialize) -> Value {
    for_api(|| json!(LANGUAGE.get().localize(value)))
}

pub(crate) type ApiResult<T> = Result<Json<T>, ApiError>;

pub(crate) struct Json<T>(pub(crate) T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        for_api(|| axum::Json(LANGUAGE.get().localize(self.0)).into_response())
    }
}

impl<T: Serialize> Json<T> {
    /// For a response of about `bytes`. A large one is serialised without blocking other tasks.
    pub(crate) fn sized(self, bytes: usize) -> Response {
        eclusa_core::cores::block_if_large(bytes, || self.into_response())
    }
}

/// A problem, with any details that the API adds to it.
pub(crate) struct ApiError {
    problem: Problem,
    status: StatusCode,
    details: Map<String, Value>,
}

impl From<Problem> for ApiError {
    fn from(mut problem: Problem) -> Self {
        // The original hint would name applications and jobs outside the caller's scope.
        let lists_others = ["known", "near"].iter().any(|key| problem.details().contains_key(*key));
        if problem.is(Code::NotFound) && lists_others && IS_SCOPED.try_get().unwrap_or(false) {
            let name = problem.details().get("name").and_then(Value::as_str).unwrap_or_default();
            problem = eclusa_core::problem!("not_found-in_scope", name = name);
        }
        let error =
            Self { status: status(&problem), details: Map::new(), problem: problem.clone() };
        let others: Vec<_> = problem.all().skip(1).collect();
        if others.is_empty() { error } else { error.with("others", others) }
    }
}

impl ApiError {
    /// Status 422, whatever the problem's code, for a message that was accepted but not written.
    pub(crate) fn rejected(problem: Problem) -> Self {
        Self { status: StatusCode::UNPROCESSABLE_ENTITY, ..problem.into() }
    }

    /// For a problem that quotes no data but that of the caller's own request, which any role may see.
    pub(crate) fn unredacted(problem: Problem) -> Response {
        SEES_VALUES.sync_scope(true, || Self::from(problem).into_response())
    }

    pub(crate) fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.details.insert(name.to_owned(), to_json(value));
        self
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        if self.status.is_server_error() {
            tracing::debug!(problem = self.problem.to_string(), "a request failed");
        }
        let mut body = to_json(&self.problem);
        self.details.into_iter().for_each(|(name, value)| body["details"][name] = value);
        let language = [(CONTENT_LANGUAGE, LANGUAGE.get().tag())];
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::UNSUPPORTED_MEDIA_TYPE if reason(&self.problem) == "encoding" => {
                Some([(ACCEPT_ENCODING, "gzip")])
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some([(RETRY_AFTER, "5")])
            }
            _ => None,
        };
        (self.status, language, advice, axum::Json(body)).into_response()
    }
}

fn reason(problem: &Problem) -> &str {
    problem.details().get("reason").and_then(Value::as_str).unwrap_or_default()
}

fn status(problem: &Problem) -> StatusCode {
    match (problem.kind(), reason(problem), problem.party()) {
        (Code::RequestInvalid, "method", _) => StatusCode::METHOD_NOT_ALLOWED,
        (Code::RequestInvalid, "media_type" | "encoding", _) => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        (Code::LimitExceeded, "body" | "message" | "plugin" | "count", _) => {
            StatusCode::PAYLOAD_TOO_LARGE
        }
        (Code::Unauthorized, ..) => StatusCode::UNAUTHORIZED,
        (Code::Forbidden, ..) => StatusCode::FORBIDDEN,
        (Code::NotFound, ..) => StatusCode::NOT_FOUND,
        (Code::RevisionMismatch, ..) => StatusCode::PRECONDITION_FAILED,
        (Code::OutboxFull | Code::PostCollectWaiting, ..) => StatusCode::TOO_MANY_REQUESTS,
        (Code::Internal, ..) => StatusCode::INTERNAL_SERVER_ERROR,
        (Code::Timeout, ..) => StatusCode::GATEWAY_TIMEOUT,
        (Code::InUse | Code::PluginIncompatible, ..) | (.., Party::State) => StatusCode::CONFLICT,
        (.., Party::Caller) => StatusCode::BAD_REQUEST,
        (.., Party::Server) => StatusCode::BAD_GATEWAY,
        (.., Party::Host) => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    }
}
