//! Removes from a plan what must not be written: values that later messages have overwritten, and
//! dates in the future.

use std::collections::HashMap;

use eclusa_core::message::{Effect, MessageId};
use eclusa_core::{Result, problem};
use eclusa_guard::alteration::Change;
use eclusa_mongo::{Guard, Write};
use eclusa_sandbox::Capability;
use eclusa_store::{Overwrite, Selection};

use super::Context;
use super::plan::Plan;
use super::precedence::review;
use crate::application::{Host, Job};
use crate::decision::{Decision, Decisions, Precedence};
use crate::destination::Sink;

impl Plan {
    /// `ids` are the ids of the plan's messages.
    pub(super) async fn amend(&mut self, context: Context<'_>, ids: &[MessageId]) -> Result<()> {
        let Context { host, job, batch } = context;
        let overwrite = |message: usize| batch.resent.get(&ids[message]).copied();
        let mut decisions = job.decisions.lock().await;
        if batch.resent.is_empty() {
            *decisions = None;
        } else if self.writes.iter().any(|write| !matches!(write, Write::Insert(_))) {
            let decisions = match decisions.take().filter(|known| known.resends == batch.resends) {
                Some(known) => decisions.insert(known),
                None => decisions.insert(Box::pin(Decisions::of(host, job, batch.resends)).await?),
            };
            let mut counts = vec![0; ids.len()];
            self.resolve_without_sending(|write, message| {
                counts[message] += 1;
                if overwrite(message).is_some() && deletes_by_range(write) {
                    return Some(Effect::Skipped);
                }
                let decision = decisions.by_message.get(&ids[message])?.get(counts[message] - 1)?;
                decision.apply(write, overwrite(message)?, job)
            });
        }
        drop(decisions);

        let guard = |write: &Write| match write {
            Write::Keyed(statement) => {
                let guard = Guard::new(statement.newer()?)?;
                Some((guard.path.to_owned(), guard.time()?))
            }
            Write::Insert(_) | Write::Alter(_) => None,
        };
        if self.writes.iter().any(|write| guard(write).is_some()) {
            let max_plausible_date = job.database.max_plausible_date().await?.timestamp_millis();
            self.resolve_without_sending(|write, message| {
                let (name, time) = guard(write).filter(|(_, time)| *time > max_plausible_date)?;
                if job.step.has(Capability::NewestWins)
                    && overwrite(message) != Some(Overwrite::Anything)
                {
                    let time = bson::DateTime::from_millis(time);
                    let value = time.try_to_rfc3339_string().unwrap_or_else(|_| time.to_string());
                    let problem =
                        problem!("newer_field_invalid-future", name = name, value = value);
                    return Some(Effect::Rejected(problem));
                }
                if let Write::Keyed(statement) = write {
                    statement.remove_newer();
                }
                None
            });
        }
        Ok(())
    }
}

/// Sent again, such a write would delete the documents that have come since.
fn deletes_by_range(write: &Write) -> bool {
    matches!(write, Write::Alter(alteration) if !matches!(alteration.change, Change::Define(_)))
}

impl Decisions {
    async fn of(host: &Host, job: &Job<Sink>, resends: u64) -> Result<Self> {
        let mut by_message = HashMap::new();
        review(host, job, Selection::resent(), |message| {
            if message.decisions.iter().any(|decision| *decision != Decision::default()) {
                by_message.insert(message.id, message.decisions);
            }
            true
        })
        .await?;
        Ok(Self { resends, by_message })
    }
}

impl Decision {
    /// Changes the write, or returns its effect if it must not be sent.
    fn apply(&self, write: &mut Write, overwrite: Overwrite, job: &Job<Sink>) -> Option<Effect> {
        let statement = match write {
            Write::Keyed(statement) => statement,
            Write::Alter(_) if self.precedence == Precedence::Superseded => {
                return Some(Effect::Skipped);
            }
            Write::Alter(_) | Write::Insert(_) => return None,
        };
        // This may be an old state, whose unique key another document now holds by right.
        if !matches!(self.precedence, Precedence::Free) {
            statement.remove_displace();
        }
        match (&self.precedence, overwrite) {
            (_, Overwrite::Anything) => return None,
            (Precedence::Superseded, _) => return Some(Effect::Skipped),
            (Precedence::Unknown(_), Overwrite::Unknown) | (Precedence::Free, _) => {}
            (other, _) => {
                let problem = problem!(other.refusal_entry()?, job = job.config.name, count = 1);
                return Some(Effect::Rejected(problem));
            }
        }
        if !self.covered.is_empty() {
            statement.remove_paths(|path| self.covered.iter().any(|covered| covered == path));
        }
        if let Some(value) = &self.ignored_stamp {
            statement.set_exempt_value(value.clone());
        }
        None
    }
}
