//! The HTTP API and the web console. A handler only converts a request and calls the runtime.
//!
//! - Each API route is declared once, in `routes.rs`, with the role and scope that it needs.
//! - The runtime checks no role, so this crate authorises each request and redacts its response.
//! - Connections, requests and bodies are all limited.
//!
//! This crate must not use the store, the sandbox or MongoDB except through [`Runtime`].

mod access;
mod audit;
mod body;
mod checkpoint;
mod collection;
mod configuration;
mod console;
mod delivery;
mod key;
mod limiter;
mod listener;
mod messages;
mod mirrors;
mod openapi;
mod plugins;
mod preview;
mod redact;
mod remedies;
mod reply;
mod request;
mod revisions;
mod rollout;
mod routes;
mod search;
mod state;
mod status;
mod tokens;
mod verification;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{ACCEPT_LANGUAGE, CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use eclusa::{Language, Runtime};
use eclusa_core::problem;
pub use listener::acceptor;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::limiter::Limiter;
use self::reply::{ApiError, LANGUAGE};

/// How long requests in flight get to end after a shutdown.
const GRACE: Duration = Duration::from_secs(20);

pub struct Api {
    /// Handlers that are audited use the caller's runtime instead, which names the caller's token.
    pub runtime: Runtime,
    /// The service's own token, which has the admin role.
    pub token: String,
    /// The default, for a request that accepts no supported language.
    pub language: Language,
    pub body_limit: u64,
    pub stop: CancellationToken,
}

type ApiState = State<Arc<Api>>;

pub async fn serve(api: Api, listener: TcpListener, tls: Option<TlsAcceptor>) {
    let stop = api.stop.clone();
    let limiter = Limiter::within_file_limit();
    let router = router(Arc::new(api), &limiter);
    let connections = listener::accept(listener, tls, router, limiter, stop).await;
    tokio::time::timeout(GRACE, connections.wait()).await.ok();
}

pub fn description() -> serde_json::Value {
    openapi::finish(routes::guarded().merge(routes::open()).into_openapi())
}

fn router(api: Arc<Api>, limiter: &Arc<Limiter>) -> Router {
    let description = Arc::new(description());
    Router::from(routes::guarded())
        .route("/openapi.json", get(async move || Json(&*description).into_response()))
        .fallback(async || ApiError::from(problem!("not_found-route")))
        .method_not_allowed_fallback(async || ApiError::from(problem!("request_invalid-method")))
        .layer(from_fn_with_state(limiter.clone(), limiter::limit_requests))
        .layer(from_fn_with_state(api.clone(), access::authenticate))
        .merge(routes::open())
        .route("/", get(console::file))
        .route("/console/{*file}", get(console::file))
        .layer(from_fn_with_state(api.clone(), localize))
        .with_state(api)
}

async fn localize(State(api): ApiState, request: Request, next: Next) -> Response {
    let language = preferred_language(request.headers()).unwrap_or(api.language);
    let mut response = LANGUAGE.scope(language, next.run(request)).await;
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// The supported language with the highest weight in `Accept-Language`. The first wins a tie.
fn preferred_language(headers: &HeaderMap) -> Option<Language> {
    let weighted = headers.get(ACCEPT_LANGUAGE)?.to_str().ok()?.rsplit(',').filter_map(|choice| {
        let (tag, weight) = choice.split_once(';').unwrap_or((choice, "q=1"));
        Some((Language::from_tag(tag)?, weight.trim().strip_prefix("q=")?.parse::<f32>().ok()?))
    });
    weighted
        .filter(|(_, weight)| *weight > 0.0)
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(language, _)| language)
}
