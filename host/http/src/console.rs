//! The operators' console: files that are embedded here, and call the API like any client.

use axum::extract::Path;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::response::{IntoResponse, Response};
use eclusa_core::problem;
use include_dir::{Dir, include_dir};

use crate::reply::ApiError;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");

/// Forbids inline code, other origins, framing, and turning text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// The files hold no data, so they need no token.
pub(crate) async fn file(name: Option<Path<String>>) -> Result<Response, ApiError> {
    let name = name.as_ref().map_or("index.html", |name| name.as_str());
    let content = FILES.get_file(name).ok_or_else(|| problem!("not_found-route"))?.contents();
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers =
        [(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY), (REFERRER_POLICY, "no-referrer")];
    Ok((headers, content).into_response())
}
