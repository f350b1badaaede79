//! Accepts connections, with or without TLS, and bounds how long each may stay silent.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::CONNECTION;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::serve::Listener;
use eclusa::Result;
use eclusa_core::problem;
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::limiter::{Limiter, Permit};

/// How long to wait for the next request's headers. Common clients drop an idle connection sooner,
/// so the client closes first.
const KEEP_ALIVE: Duration = Duration::from_secs(120);

/// How long a client may take to send its first request, or may pause while reading a response.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// How long the rest of a refused body is read and dropped.
const LINGER: Duration = Duration::from_secs(5);

pub fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let load = || -> Result<_, Box<dyn std::error::Error>> {
        let chain = CertificateDer::pem_file_iter(chain)?.collect::<Result<_, _>>()?;
        // A parser's message could quote the key.
        let key = PrivateKeyDer::from_pem_file(key)
            .map_err(|_| format!("{} holds no readable private key", key.display()))?;
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?;
        Ok(Arc::new(config.with_no_client_auth().with_single_cert(chain, key)?).into())
    };
    load().map_err(|error| problem!("usage_invalid-tls", cause = error))
}

/// Accepts until `stop`, and returns the connections that are still open.
pub(crate) async fn accept(
    mut listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    limiter: Arc<Limiter>,
    stop: CancellationToken,
) -> TaskTracker {
    let connections = TaskTracker::new();
    let router = router.layer(from_fn(announce_closing));
    while let Some((socket, _)) = stop.run_until_cancelled(Listener::accept(&mut listener)).await {
        let Some(permit) = stop.run_until_cancelled(limiter.acquire()).await else { break };
        let permit = Arc::new(permit);
        let (tls, router, stop) = (tls.clone(), router.clone(), stop.clone());
        socket.set_nodelay(true).ok();
        let mut socket = TimeoutWriter::new(socket);
        socket.set_timeout(Some(IDLE_TIMEOUT));
        let socket = Box::pin(socket);
        let shared = permit.clone();
        let serve = async move {
            let Some(tls) = tls else { return serve_socket(socket, router, shared, stop).await };
            if let Some(Ok(secured)) = stop.run_until_cancelled(tls.accept(socket)).await {
                serve_socket(secured, router, shared, stop).await;
            }
        };
        connections.spawn(async move {
            let never_used = async {
                tokio::time::sleep(IDLE_TIMEOUT).await;
                if !permit.is_unused() {
                    std::future::pending::<()>().await;
                }
            };
            tokio::select! { () = serve => {}, () = never_used => {}, () = permit.evicted.cancelled() => {} }
        });
    }
    connections.close();
    connections
}

/// Sets `Connection: close` if the request body was not read to its end, as after a refusal. The
/// connection cannot be reused then, and the client must not send another request on it.
async fn announce_closing(request: Request, next: Next) -> Response {
    if request.body().is_end_stream() {
        return next.run(request).await;
    }
    let is_read = Arc::new(AtomicBool::new(false));
    let flag = is_read.clone();
    let at_end = async move {
        flag.store(true, Ordering::Relaxed);
        None
    };
    let mut response = next.run(request.map(|body| Body::new(body.with_trailers(at_end)))).await;
    if !is_read.load(Ordering::Relaxed) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Ignores connection errors, since the client sees them too.
async fn serve_socket(
    mut socket: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    permit: Arc<Permit>,
    stop: CancellationToken,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |request| {
        let permit = permit.clone();
        let answer = router.call(request);
        async move { permit.busy(answer).await }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(KEEP_ALIVE);
    let mut connection = Box::pin(http.serve_connection(TokioIo::new(&mut socket), service));
    match stop.run_until_cancelled(connection.as_mut()).await {
        // Drain the socket. Closing while the client is still sending would reset the connection,
        // and the client would lose the response.
        Some(Ok(())) => {
            drop(connection);
            let mut sink = tokio::io::sink();
            stop.run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut socket, &mut sink)))
                .await;
        }
        Some(Err(_)) => {}
        None => {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }
}
