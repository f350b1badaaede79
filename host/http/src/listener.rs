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

use crate::crowd::{Crowd, Place};

/// How long the wait for a further request's headers may take. It is longer than common clients
/// keep an idle connection, so that they close it first.
const SILENCE: Duration = Duration::from_secs(120);

/// How long a connection may be without its first request, and a client take nothing of a reply.
const STALL: Duration = Duration::from_secs(20);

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
    crowd: Arc<Crowd>,
    stop: CancellationToken,
) -> TaskTracker {
    let connections = TaskTracker::new();
    let router = router.layer(from_fn(announce_closing));
    while let Some((socket, _)) = stop.run_until_cancelled(Listener::accept(&mut listener)).await {
        let Some(place) = stop.run_until_cancelled(crowd.enter()).await.map(Arc::new) else {
            break;
        };
        let tls = tls.clone();
        let router = router.clone();
        let stop = stop.clone();
        socket.set_nodelay(true).ok();
        let mut socket = TimeoutWriter::new(socket);
        socket.set_timeout(Some(STALL));
        let socket = Box::pin(socket);
        let own = place.clone();
        let serve = async move {
            let Some(tls) = tls else { return converse(socket, router, own, stop).await };
            if let Some(Ok(secured)) = stop.run_until_cancelled(tls.accept(socket)).await {
                converse(secured, router, own, stop).await;
            }
        };
        connections.spawn(async move {
            let stays_mute = async {
                tokio::time::sleep(STALL).await;
                if !place.is_unused() {
                    std::future::pending::<()>().await;
                }
            };
            tokio::select! { () = serve => {}, () = stays_mute => {}, () = place.evicted.cancelled() => {} }
        });
    }
    connections.close();
    connections
}

/// A connection cannot be used again after a body that was not read to its end, as that of a
/// refused request is not. A client that was not told would send its next request into it.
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

/// A connection that breaks is its client's to notice.
async fn converse(
    mut socket: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    place: Arc<Place>,
    stop: CancellationToken,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |request| {
        let place = place.clone();
        let answer = router.call(request);
        async move { place.busy(answer).await }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(SILENCE);
    let mut connection = Box::pin(http.serve_connection(TokioIo::new(&mut socket), service));
    match stop.run_until_cancelled(connection.as_mut()).await {
        // To close on a client that is still sending would reset the connection, and take the answer
        // with it.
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
