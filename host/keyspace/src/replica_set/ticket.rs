//! A lease is a line of tickets, `{_id, line: [{host, number}]}`. The first in line holds it.

use std::sync::Arc;
use std::time::Duration;

use bson::{Bson, Document, doc};
use eclusa_core::backoff::Backoff;
use eclusa_core::{Problem, Result, problem};
use mongodb::options::{ReturnDocument, WriteConcern};
use xxhash_rust::xxh3::xxh3_64;

use super::membership::{Membership, Registration};
use super::{detach, failed};
use crate::Share;

const FIRST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(200);

/// A place in a lease's line, held until it is dropped.
pub(crate) struct Ticket {
    pub(crate) token: FencingToken,
    membership: Arc<Membership>,
}

/// Identifies a ticket in each write under its lease. Tokens are unique, so a ticket that has left
/// its line never holds the lease again.
#[derive(Clone, Debug)]
pub(crate) struct FencingToken {
    lease: String,
    registration: Arc<Registration>,
    number: i64,
}

/// The tickets in a line, and this ticket's index. `None` if this ticket is not in the line.
type Position = Option<Share>;

impl Ticket {
    /// Joins the end of a line.
    pub(super) async fn take(
        membership: &Arc<Membership>,
        lease: &str,
    ) -> Result<(Self, Position)> {
        let registration = membership.registration();
        let number = {
            let mut tickets = registration.tickets.lock();
            let number = tickets.issued + 1;
            tickets.issued = number;
            tickets.held.insert(number);
            number
        };
        let token = FencingToken { lease: lease.into(), registration, number };
        let leases = membership.leases.clone();
        let ticket = Self { token: token.clone(), membership: membership.clone() };
        let position = detach(&membership.thread, async move {
            let join = doc! { "$addToSet": { "line": token.entry() } };
            let join = leases.find_one_and_update(token.line(), join).upsert(true);
            let line = join.return_document(ReturnDocument::After).await.map_err(failed)?;
            Ok(token.position_in(line))
        });
        Ok((ticket, position.await?))
    }

    /// Joins a line, and waits to be first.
    pub(super) async fn wait(membership: &Arc<Membership>, lease: &str) -> Result<Self> {
        let (ticket, mut position) = Self::take(membership, lease).await?;
        let mut backoff = Backoff::new(FIRST_POLL, LONGEST_POLL).slow_growth();
        while position.ok_or_else(FencingToken::lost)?.index > 0 {
            tokio::time::sleep(backoff.pause()).await;
            position = ticket.position().await?;
        }
        Ok(ticket)
    }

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
    /// If the removal fails or is rolled back, the next heartbeat removes the ticket.
    fn drop(&mut self) {
        let token = self.token.clone();
        let leases = self.membership.leases.clone();
        token.registration.tickets.lock().held.remove(&token.number);
        self.membership.thread.spawn(async move {
            let leave =
                leases.update_one(token.line(), doc! { "$pull": { "line": token.entry() } });
            leave.write_concern(WriteConcern::nodes(1)).await.ok();
        });
    }
}

impl eclusa_core::FencingToken for FencingToken {
    fn check(&self) -> Result<()> {
        if self.registration.is_trusted() { Ok(()) } else { Err(Self::lost()) }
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
        doc! { "host": &self.registration.host, "number": self.number }.into()
    }

    fn position_in(&self, lease: Option<Document>) -> Position {
        let this_entry = self.entry();
        let line = lease.as_ref()?.get_array("line").ok()?;
        let index = line.iter().position(|entry| *entry == this_entry)?;
        let hosts = line.iter().map(|entry| xxh3_64(entry.to_string().as_bytes())).collect();
        Some(Share { hosts, index })
    }
}
