//! Bodies, within the memory budget: a request's is read only once there is room for it, and a
//! reply's counts until its client has it.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::response::Response;
use eclusa::{MemoryScope, Reservation, Result};
use eclusa_core::problem;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout, timeout_at};

use crate::request::unreadable;

/// A body this small is no more than its connection holds anyway.
pub(crate) const SMALL: usize = 64 << 10;

/// The most copies of a body at once: as it came, as it is parsed, and as it is stored.
const COPIES: usize = 6;

/// How long a request waits for room.
const PATIENCE: Duration = Duration::from_secs(20);

/// How long a body may take to arrive, and how long it may stand still.
const BODY_TIME: Duration = Duration::from_secs(300);
const STALL: Duration = Duration::from_secs(20);

/// A body that has room, and is yet to be read.
pub(crate) struct Admitted {
    body: Body,
    limit: u64,
    held: Reservation,
}

/// A whole body, with the room for what is made of it.
pub(crate) struct Received {
    pub(crate) bytes: Vec<u8>,
    pub(crate) held: Reservation,
}

impl Admitted {
    /// A body that says it is too large is refused at once.
    pub(crate) async fn new(body: Body, limit: u64) -> Result<Self> {
        let mut admitted = Self { body, limit, held: Reservation::new() };
        admitted.make_room(admitted.declared()).await.map(|()| admitted)
    }

    /// Its length, or 0 if it comes in chunks.
    pub(crate) fn declared(&self) -> u64 {
        self.body.size_hint().lower()
    }

    pub(crate) async fn read(mut self) -> Result<Received> {
        let mut bytes = Vec::with_capacity(self.declared() as usize);
        let deadline = Instant::now() + BODY_TIME;
        while let Some(frame) = timeout_at(deadline.min(Instant::now() + STALL), self.body.frame())
            .await
            .map_err(unreadable)?
        {
            let Ok(data) = frame.map_err(unreadable)?.into_data() else { continue };
            self.make_room((bytes.len() + data.len()) as u64).await?;
            bytes.extend_from_slice(&data);
        }
        Ok(Received { bytes, held: self.held })
    }

    async fn make_room(&mut self, bytes: u64) -> Result<()> {
        if bytes > self.limit {
            return Err(problem!("limit_exceeded-body", bytes = self.limit));
        }
        let needed = (bytes as usize).saturating_sub(SMALL).saturating_mul(COPIES);
        timeout(PATIENCE, self.held.grow_to(needed))
            .await
            .map_err(|_| problem!("host_starved-budget"))
    }
}

pub(crate) async fn read(body: Body, limit: u64) -> Result<Received> {
    Admitted::new(body, limit).await?.read().await
}

/// Has a large reply keep its request's room until the last of it is sent.
pub(crate) async fn counted(response: Response, room: MemoryScope) -> Response {
    struct Counted(Bytes, #[expect(dead_code, reason = "dropping it frees the room")] MemoryScope);

    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    if response.body().size_hint().exact().is_none_or(|bytes| bytes <= SMALL as u64) {
        return response;
    }
    let (head, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    room.cover(bytes.len());
    Response::from_parts(head, Bytes::from_owner(Counted(bytes, room)).into())
}
