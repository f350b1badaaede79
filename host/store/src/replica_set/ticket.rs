//! A lease is a line of tickets, `{_id, line: [{host, number}]}`. The first in line holds it.

use std::sync::Arc;
use std::time::Duration;

use bson::{Bson, Document, doc};
use eclusa_core::backoff::Backoff;
use eclusa_core::{Problem, Result, problem};
use mongodb::options::{ReturnDocument, WriteConcern};
use xxhash_rust::xxh3::xxh3_64;

use super::membership::{Membership, Tenure};
use super::{detach, failed};
use crate::Share;

const FIRST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(200);

/// A turn in a line, until it is dropped.
pub(crate) struct Ticket {
    pub(crate) token: FencingToken,
    membership: Arc<Membership>,
}

/// Names a ticket in each write under its lease. No two are ever alike, so one that has left its
/// line never holds the lease again.
#[derive(Clone, Debug)]
pub(crate) struct FencingToken {
    lease: String,
    tenure: Arc<Tenure>,
    number: i64,
}

/// The tickets in a line and the index of one among them. `None` if that one is not in the line.
type Position = Option<Share>;

impl Ticket {
    /// Joins the end of a line.
    pub(super) async fn take(
        membership: &Arc<Membership>,
        lease: &str,
    ) -> Result<(Self, Position)> {
        let tenure = membership.tenure();
        let number = {
            let mut tickets = tenure.tickets.lock();
            let number = tickets.issued + 1;
            tickets.issued = number;
            tickets.held.insert(number);
            number
        };
        let token = FencingToken { lease: lease.into(), tenure, number };
        let leases = membership.leases.clone();
        let ticket = Self { token: token.clone(), membership: membership.clone() };
        let position = detach(&membership.thread, async move {
            let join = doc! { "$addToSet": { "line": token.entry() } };
            let join = leases.find_one_and_update(token.line(), join).upsert(true);
            Ok(token
                .position_in(join.return_document(ReturnDocument::After).await.map_err(failed)?))
        });
        Ok((ticket, position.await?))
    }

    /// Joins a line, and waits to be first.
    pub(super) async fn wait(membership: &Arc<Membership>, lease: &str) -> Result<Self> {
        let (ticket, mut position) = Self::take(membership, lease).await?;
        let mut backoff = Backoff::new(FIRST_POLL, LONGEST_POLL).gentle();
        while position.ok_or_else(FencingToken::lost)?.index > 0 {
            tokio::time::sleep(backoff.pause()).await;
            position = ticket.position().await?;
        }
        Ok(ticket)
    }

    /// Whether anybody is in a line.
    pub(super) async fn is_any_in(membership: &Membership, lease: &str) -> Result<bool> {
        let leases = membership.leases.clone();
        let line = doc! { "_id": lease, "line.0": { "$exists": true } };
        detach(&membership.thread, async move {
            Ok(leases.find_one(line).await.map_err(failed)?.is_some())
        })
        .await
    }

    pub(super) async fn position(&self) -> Result<Position> {
        let token = self.token.clone();
        let leases = self.membership.leases.clone();
        detach(&self.membership.thread, async move {
            Ok(token.position_in(leases.find_one(token.line()).await.map_err(failed)?))
        })
        .await
    }
}

impl Drop for Ticket {
    /// If this fails or is rolled back, the next heartbeat does it.
    fn drop(&mut self) {
        let token = self.token.clone();
        let leases = self.membership.leases.clone();
        token.tenure.tickets.lock().held.remove(&token.number);
        self.membership.thread.spawn(async move {
            let leave =
                leases.update_one(token.line(), doc! { "$pull": { "line": token.entry() } });
            leave.write_concern(WriteConcern::nodes(1)).await.ok();
        });
    }
}

impl eclusa_core::FencingToken for FencingToken {
    fn check(&self) -> Result<()> {
        if self.tenure.is_trusted() { Ok(()) } else { Err(Self::lost()) }
    }
}

impl FencingToken {
    pub(super) fn lost() -> Problem {
        problem!("job_busy-lease")
    }

    /// Matches the line only while this ticket holds the lease.
    pub(super) fn at_front(&self) -> Document {
        doc! { "_id": &self.lease, "line.0": self.entry() }
    }

    fn line(&self) -> Document {
        doc! { "_id": &self.lease }
    }

    fn entry(&self) -> Bson {
        doc! { "host": &self.tenure.host, "number": self.number }.into()
    }

    fn position_in(&self, lease: Option<Document>) -> Position {
        let own = self.entry();
        let line = lease.as_ref()?.get_array("line").ok()?;
        let index = line.iter().position(|entry| *entry == own)?;
        let hosts = line.iter().map(|entry| xxh3_64(entry.to_string().as_bytes())).collect();
        Some(Share { hosts, index })
    }
}
