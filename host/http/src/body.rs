//! Keeps bodies within the memory budget. A request body is read only after memory is reserved for
//! it, and a compressed one is expanded in the same way. A response body counts against the budget
//! until it has been sent.

use std::io::Read;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::header::CONTENT_ENCODING;
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use eclusa::{MemoryScope, Reservation, Result};
use eclusa_core::cores::block_if_large;
use eclusa_core::problem;
use flate2::bufread::MultiGzDecoder;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout, timeout_at};

use crate::request::{excerpt, malformed};

/// A body up to this size needs no reservation: the connection's buffers are as large.
pub(crate) const SMALL_BODY: usize = 64 << 10;

/// The most copies of a body that exist at once, while it is received, parsed and stored.
const COPIES: usize = 6;

/// A compressed body is expanded by this many bytes at a time, with its limit checked in between.
const EXPANSION_STEP: usize = 64 << 10;

const MEMORY_TIMEOUT: Duration = Duration::from_secs(20);

/// How long a whole body may take to arrive, and the longest pause within it.
const BODY_TIMEOUT: Duration = Duration::from_secs(300);
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// An unread body, with memory reserved for its declared length.
pub(crate) struct Admitted {
    body: Body,
    is_compressed: bool,
    limit: u64,
    reservation: Reservation,
}

/// A whole body, with a reservation that also covers its parsed and stored copies.
pub(crate) struct Received {
    pub(crate) bytes: Vec<u8>,
    pub(crate) reservation: Reservation,
}

impl Admitted {
    /// Refuses the body at once if its encoding is unknown, or its declared length is over `limit`.
    pub(crate) async fn new(headers: &HeaderMap, body: Body, limit: u64) -> Result<Self> {
        let is_compressed = is_compressed(headers)?;
        let mut admitted = Self { body, is_compressed, limit, reservation: Reservation::new() };
        admitted.reserve(admitted.declared()).await.map(|()| admitted)
    }

    /// The declared length, or 0 for a chunked body.
    pub(crate) fn declared(&self) -> u64 {
        self.body.size_hint().lower()
    }

    pub(crate) async fn read(mut self) -> Result<Received> {
        let mut bytes = Vec::with_capacity(self.declared() as usize);
        let deadline = Instant::now() + BODY_TIMEOUT;
        while let Some(frame) =
            timeout_at(deadline.min(Instant::now() + IDLE_TIMEOUT), self.body.frame())
                .await
                .map_err(malformed)?
        {
            let Ok(data) = frame.map_err(malformed)?.into_data() else { continue };
            self.reserve((bytes.len() + data.len()) as u64).await?;
            bytes.extend_from_slice(&data);
        }
        if self.is_compressed && !bytes.is_empty() {
            bytes = self.expand(&bytes).await?;
        }
        Ok(Received { bytes, reservation: self.reservation })
    }

    /// Stops as soon as the result is over the limit, however much more there would be.
    async fn expand(&mut self, compressed: &[u8]) -> Result<Vec<u8>> {
        let mut decoder = MultiGzDecoder::new(compressed);
        let mut bytes = Vec::new();
        loop {
            let mut step = decoder.by_ref().take(EXPANSION_STEP as u64);
            let added = block_if_large(compressed.len(), || step.read_to_end(&mut bytes))
                .map_err(|error| problem!("request_invalid-gzip", cause = error))?;
            self.reserve(bytes.len() as u64).await?;
            if added < EXPANSION_STEP {
                return Ok(bytes);
            }
            tokio::task::yield_now().await;
        }
    }

    async fn reserve(&mut self, bytes: u64) -> Result<()> {
        if bytes > self.limit {
            return Err(problem!("limit_exceeded-body", bytes = self.limit));
        }
        let needed = (bytes as usize).saturating_sub(SMALL_BODY).saturating_mul(COPIES);
        timeout(MEMORY_TIMEOUT, self.reservation.grow_to(needed))
            .await
            .map_err(|_| problem!("host_starved-budget"))
    }
}

pub(crate) async fn read(request: Request, limit: u64) -> Result<Received> {
    let (head, body) = request.into_parts();
    Admitted::new(&head.headers, body, limit).await?.read().await
}

/// Whether `Content-Encoding` names gzip. Any other compression is refused.
fn is_compressed(headers: &HeaderMap) -> Result<bool> {
    let values = headers.get_all(CONTENT_ENCODING).iter().map(HeaderValue::as_bytes);
    let declared = String::from_utf8_lossy(&Vec::from_iter(values).join(&b',')).to_lowercase();
    let names = declared.split(',').map(str::trim).filter(|name| !matches!(*name, "" | "identity"));
    match Vec::from_iter(names)[..] {
        [] => Ok(false),
        ["gzip" | "x-gzip"] => Ok(true),
        _ => Err(problem!("request_invalid-encoding", found = excerpt(&declared))),
    }
}

/// Keeps the request's memory scope alive until a large response has been sent in full.
pub(crate) async fn counted(response: Response, memory: MemoryScope) -> Response {
    struct Counted(
        Bytes,
        #[expect(dead_code, reason = "dropping it frees the memory")] MemoryScope,
    );

    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    if response.body().size_hint().exact().is_none_or(|bytes| bytes <= SMALL_BODY as u64) {
        return response;
    }
    let (head, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    memory.count_at_least(bytes.len());
    Response::from_parts(head, Bytes::from_owner(Counted(bytes, memory)).into())
}
