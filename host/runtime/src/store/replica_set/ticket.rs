//! A lease is a line of tickets, `{_id, line: [{host, number}]}`. The first in line holds it.

use std::sync::Arc;
use std::time::Duration;

use bson::{Bson, Document, doc};
use mongodb::options::{ReturnDocument, WriteConcern};

use super::membership::{Membership, Tenure};
use super::{detach, failed};
use crate::backoff::Backoff;
use crate::problem::{Problem, Result, problem};

const FIRST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(200);

/// A turn in a line, until it is dropped.
pub(in crate::store) struct Ticket {
    pub(in crate::store) token: FencingToken,
    membership: Arc<Membership>,
}

/// Names a ticket in each write under its lease. No two are ever alike, so one that has left its
/// line never holds the lease again.
#[derive(Clone, Debug)]
pub(in crate::store) struct FencingToken {
    lease: String,
    tenure: Arc<Tenure>,
    number: i64,
}

/// How many are ahead, and how many are in the line; `None` for a ticket that is not in it.
type Standing = Option<(usize, usize)>;

impl Ticket {
    /// Joins the end of a line.
    pub(in crate::store) async fn take(
        membership: &Arc<Membership>,
        lease: &str,
    ) -> Result<(Self, Standing)> {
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
        let standing = detach(&membership.thread, async move {
            let join = doc! { "$addToSet": { "line": token.entry() } };
            let join = leases.find_one_and_update(token.line(), join).upsert(true);
            Ok(token
                .standing_in(join.return_document(ReturnDocument::After).await.map_err(failed)?))
        });
        Ok((ticket, standing.await?))
    }

    /// Joins a line, and waits to be first.
    pub(in crate::store) async fn wait(membership: &Arc<Membership>, lease: &str) -> Result<Self> {
        let (ticket, mut standing) = Self::take(membership, lease).await?;
        let mut backoff = Backoff::new(FIRST_POLL, LONGEST_POLL).gentle();
        while standing.ok_or_else(FencingToken::lost)?.0 > 0 {
            tokio::time::sleep(backoff.pause()).await;
            standing = ticket.standing().await?;
        }
        Ok(ticket)
    }

    /// Whether anybody is in a line.
    pub(in crate::store) async fn is_any_in(membership: &Membership, lease: &str) -> Result<bool> {
        let leases = membership.leases.clone();
        let line = doc! { "_id": lease, "line.0": { "$exists": true } };
        detach(&membership.thread, async move {
            Ok(leases.find_one(line).await.map_err(failed)?.is_some())
        })
        .await
    }

    pub(in crate::store) async fn standing(&self) -> Result<Standing> {
        let token = self.token.clone();
        let leases = self.membership.leases.clone();
        detach(&self.membership.thread, async move {
            Ok(token.standing_in(leases.find_one(token.line()).await.map_err(failed)?))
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

impl FencingToken {
    pub(in crate::store) fn check(&self) -> Result<()> {
        if self.tenure.is_trusted() { Ok(()) } else { Err(Self::lost()) }
    }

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

    fn standing_in(&self, lease: Option<Document>) -> Standing {
        let own = self.entry();
        let line = lease.as_ref()?.get_array("line").ok()?;
        Some((line.iter().position(|entry| *entry == own)?, line.len()))
    }
}
