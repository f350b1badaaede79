//! Keeps bodies within the memory budget. A request body is read only after memory is reserved for
//! it. A response body counts against the budget until it has been sent.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::response::Response;
use eclusa::{MemoryScope, Reservation, Result};
use eclusa_core::problem;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout, timeout_at};

use crate::request::malformed;

/// A body up to this size needs no reservation: the connection's buffers are as large.
pub(crate) const SMALL_BODY: usize = 64 << 10;

/// The most copies of a body that exist at once, while it is received, parsed and stored.
const COPIES: usize = 6;

const MEMORY_TIMEOUT: Duration = Duration::from_secs(20);

/// How long a whole body may take to arrive, and the longest pause within it.
const BODY_TIMEOUT: Duration = Duration::from_secs(300);
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// An unread body, with memory reserved for its declared length.
pub(crate) struct Admitted {
    body: Body,
    limit: u64,
    reservation: Reservation,
}

/// A whole body, with a reservation that also covers its parsed and stored copies.
pub(crate) struct Received {
    pub(crate) bytes: Vec<u8>,
    pub(crate) reservation: Reservation,
}

impl Admitted {
    /// Refuses the body at once if its declared length is over `limit`.
    pub(crate) async fn new(body: Body, limit: u64) -> Result<Self> {
        let mut admitted = Self { body, limit, reservation: Reservation::new() };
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
        Ok(Received { bytes, reservation: self.reservation })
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

pub(crate) async fn read(body: Body, limit: u64) -> Result<Received> {
    Admitted::new(body, limit).await?.read().await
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
