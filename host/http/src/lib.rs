//! The HTTP API. A handler only converts and calls the runtime.

#![allow(
    missing_docs,
    reason = "the crate is private to the host, and documents what is not plain"
)]

mod access;
mod audit;
mod body;
mod checkpoint;
mod collection;
mod configuration;
mod console;
mod crowd;
mod delivery;
mod listener;
mod messages;
mod openapi;
mod plugins;
mod preview;
mod remedies;
mod reply;
mod request;
mod routes;
mod search;
mod sift;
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

use self::crowd::Crowd;
use self::reply::{LANGUAGE, Refusal};

/// How long requests in flight get to end after a shutdown.
const GRACE: Duration = Duration::from_secs(20);

pub struct Api {
    /// A handler uses its caller's instead, so that the record of changes names the token.
    pub runtime: Runtime,
    /// The service's own, which is an admin's.
    pub token: String,
    /// For a request that asks for none that is known.
    pub language: Language,
    pub body_limit: u64,
    pub stop: CancellationToken,
}

type Shared = State<Arc<Api>>;

pub async fn serve(api: Api, listener: TcpListener, tls: Option<TlsAcceptor>) {
    let stop = api.stop.clone();
    let crowd = Crowd::within_file_limit();
    let router = router(Arc::new(api), &crowd);
    let connections = listener::accept(listener, tls, router, crowd, stop).await;
    tokio::time::timeout(GRACE, connections.wait()).await.ok();
}

pub fn description() -> serde_json::Value {
    openapi::finish(routes::guarded().merge(routes::open()).into_openapi())
}

fn router(api: Arc<Api>, crowd: &Arc<Crowd>) -> Router {
    let description = Arc::new(description());
    Router::from(routes::guarded())
        .route("/openapi.json", get(async move || Json(&*description).into_response()))
        .fallback(async || Refusal::from(problem!("not_found-route")))
        .method_not_allowed_fallback(async || Refusal::from(problem!("request_invalid-method")))
        .layer(from_fn_with_state(crowd.clone(), crowd::limit_requests))
        .layer(from_fn_with_state(api.clone(), access::authenticate))
        .merge(routes::open())
        .route("/", get(console::file))
        .route("/console/{*file}", get(console::file))
        .layer(from_fn_with_state(api.clone(), localize))
        .with_state(api)
}

async fn localize(State(api): Shared, request: Request, next: Next) -> Response {
    let language = preferred(request.headers()).unwrap_or(api.language);
    let mut response = LANGUAGE.scope(language, next.run(request)).await;
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// The known language with the highest weight; of equals, the first.
fn preferred(headers: &HeaderMap) -> Option<Language> {
    let weighted = headers.get(ACCEPT_LANGUAGE)?.to_str().ok()?.rsplit(',').filter_map(|choice| {
        let (tag, weight) = choice.split_once(';').unwrap_or((choice, "q=1"));
        Some((Language::from_tag(tag)?, weight.trim().strip_prefix("q=")?.parse::<f32>().ok()?))
    });
    weighted
        .filter(|(_, weight)| *weight > 0.0)
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(language, _)| language)
}
