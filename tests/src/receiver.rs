//! A webhook's receiver on loopback, which checks each request with Standard Webhooks' own library.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::serve::{Listener, ListenerExt};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;
use standardwebhooks::Webhook;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tokio_rustls::server::TlsStream;

use crate::Authority;

/// It runs on a thread of its own until it is dropped. A wrong signature gets 400, and by default
/// any other request gets 204.
pub struct Receiver {
    /// Where to send.
    pub url: String,
    state: Arc<Mutex<State>>,
    _running: oneshot::Sender<()>,
}

/// A request with a good signature, if the receiver wants one.
#[derive(Clone, Debug)]
pub struct Arrival {
    /// Its `webhook-id`.
    pub id: String,
    /// Its method.
    pub method: Method,
    /// Its path and query.
    pub target: String,
    /// All its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: String,
    /// What it was answered, or 0 until then.
    pub status: u16,
}

type Answering = Arc<dyn Fn(Arrival) -> BoxFuture<'static, Response> + Send + Sync>;

#[derive(Default)]
struct State {
    answering: Option<Answering>,
    takes_unsigned: bool,
    arrivals: Vec<Arrival>,
}

impl Receiver {
    /// The one secret that it knows.
    pub const SECRET: &str = "whsec_YSBzZWNyZXQgdGhhdCBvbmx5IHRlc3RzIGtub3c=";

    /// Starts one that speaks plain HTTP.
    pub fn start() -> Self {
        Self::listen(None)
    }

    /// Has it take any request, as an ordinary API would.
    pub fn unsigned(self) -> Self {
        self.state.lock().unwrap().takes_unsigned = true;
        self
    }

    /// Starts one with a certificate for `localhost`, which wants one of the same authority's from
    /// each client.
    pub fn start_with_tls(authority: &Authority) -> Self {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let pem = authority.issue();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.build().unwrap())
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()],
                PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap(),
            );
        Self::listen(Some(Arc::new(config.unwrap()).into()))
    }

    /// Its URL without the path.
    pub fn origin(&self) -> &str {
        self.url.trim_end_matches("/orders")
    }

    /// Has `answer` give each answer from now on.
    pub fn answer<F>(&self, answer: impl Fn(Arrival) -> F + Send + Sync + 'static)
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        let boxed = move |arrival| answer(arrival).map(IntoResponse::into_response).boxed();
        self.state.lock().unwrap().answering = Some(Arc::new(boxed));
    }

    /// Every request with a good signature, in the order that they came.
    pub fn arrivals(&self) -> Vec<Arrival> {
        self.state.lock().unwrap().arrivals.clone()
    }

    /// The id and the payload of each message in those that it has taken.
    pub fn taken(&self) -> Vec<(String, Value)> {
        let arrivals = self.arrivals();
        let taken = arrivals.iter().filter(|arrival| (200..300).contains(&arrival.status));
        taken.flat_map(Arrival::messages).collect()
    }

    fn listen(tls: Option<TlsAcceptor>) -> Self {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        socket.set_nonblocking(true).unwrap();
        let origin = if tls.is_some() { "https://localhost" } else { "http://127.0.0.1" };
        let url = format!("{origin}:{}/orders", socket.local_addr().unwrap().port());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let routes = Router::new()
            .fallback(move |method, uri, headers, body| receive(shared, method, uri, headers, body))
            .layer(DefaultBodyLimit::disable());
        let (_running, dropped) = oneshot::channel();
        let serve = async move {
            let listener = TcpListener::from_std(socket).unwrap();
            let serving = match tls {
                Some(tls) => axum::serve(Secured(listener, tls), routes).into_future().boxed(),
                None => {
                    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
                    axum::serve(listener, routes).into_future().boxed()
                }
            };
            tokio::select! { _ = serving => {}, _ = dropped => {} }
        };
        thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(serve)
        });
        Self { url, state, _running }
    }
}

impl Arrival {
    /// The id and the payload of each message in it.
    pub fn messages(&self) -> Vec<(String, Value)> {
        let parse = |text| serde_json::from_str::<Value>(text).unwrap();
        let items = match self.headers["content-type"].as_bytes() {
            b"application/x-ndjson" => self.body.lines().map(parse).collect(),
            _ if self.body.starts_with(r#"[{"id":""#) => serde_json::from_str(&self.body).unwrap(),
            _ => return vec![(self.id.clone(), parse(&self.body))],
        };
        let message =
            |mut line: Value| (line["id"].as_str().unwrap().into(), line["payload"].take());
        Vec::into_iter(items).map(message).collect()
    }
}

async fn receive(
    state: Arc<Mutex<State>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let verified = Webhook::new(Receiver::SECRET).unwrap().verify(body.as_bytes(), &headers);
    if verified.is_err() && !state.lock().unwrap().takes_unsigned {
        return (StatusCode::BAD_REQUEST, "bad signature").into_response();
    }
    let id = headers.get("webhook-id").map_or("", |id| id.to_str().unwrap()).to_owned();
    let arrival = Arrival { id, method, target: uri.to_string(), headers, body, status: 0 };
    let (at, answer) = {
        let mut state = state.lock().unwrap();
        let answer = state.answering.as_ref().map(|answering| answering(arrival.clone()));
        state.arrivals.push(arrival);
        (state.arrivals.len() - 1, answer)
    };
    let response = match answer {
        Some(answer) => answer.await,
        None => StatusCode::NO_CONTENT.into_response(),
    };
    state.lock().unwrap().arrivals[at].status = response.status().as_u16();
    response
}

struct Secured(TcpListener, TlsAcceptor);

impl Listener for Secured {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (socket, address) = Listener::accept(&mut self.0).await;
            if let Ok(stream) = self.1.accept(socket).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
