//! The earlier outcomes of a chunk's messages that were sent again.

use std::collections::BTreeSet;
use std::sync::Arc;

use eclusa_core::Result;
use eclusa_core::message::MessageState;
use serde::{Deserialize, Serialize};

use super::{Chunk, Outcome};
use crate::ledger::Ledger;
use crate::records::Tx;

/// An earlier outcome of some messages.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Past {
    /// As in [`Outcome::Written`].
    plugin: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    revision: Option<u64>,
    was_delivered: bool,
    messages: BTreeSet<usize>,
}

/// Which later writes a resent message may overwrite with its older value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Overwrite {
    #[default]
    Nothing,
    /// Later writes that the outbox has no record of.
    Unknown,
    Anything,
}

impl Chunk {
    /// Makes dead, delivered or restored messages pending again, and saves the chunk.
    pub(crate) fn resend(mut self, tx: &Tx, indices: &[usize], overwrite: Overwrite) -> Result<()> {
        for at in indices {
            self.revive(*at);
            self.overwrites.extend((overwrite != Overwrite::Nothing).then_some((*at, overwrite)));
        }
        let mut ledger = Ledger::of(tx, &self.queue)?;
        ledger.resends += 1;
        ledger.save(tx)?;
        self.save(tx)
    }

    /// What a message may overwrite, if it is pending again after a resend. Otherwise `None`.
    pub(crate) fn resent(&self, at: usize) -> Option<Overwrite> {
        let is_resent = *self.outcomes[at] == Outcome::Pending && self.past_of(at).next().is_some();
        is_resent.then(|| self.overwrites.get(&at).copied().unwrap_or_default())
    }

    fn revive(&mut self, at: usize) {
        if *self.outcomes[at] == Outcome::Restored {
            return self.supersede(at, Outcome::Pending);
        }
        // The items that the message wrote before must not count as duplicates of themselves.
        let is_dead = self.outcomes[at].state() == Some(MessageState::Dead);
        let has_inserted = self.outcomes[at].receipt().is_some_and(|receipt| receipt.inserted > 0);
        if let Some(since) = self.attempted_at.filter(|_| is_dead && has_inserted) {
            self.doubts.insert(at, since);
        }
        self.written_at = self.written_at.or(self.attempted_at);
        self.supersede(at, Outcome::Pending);
    }

    /// Replaces a message's outcome, and adds the old outcome to `past`.
    fn supersede(&mut self, at: usize, outcome: Outcome) {
        let former = std::mem::replace(&mut self.outcomes[at], Arc::new(outcome));
        let (plugin, revision) = (former.plugin(), former.revision());
        let was_delivered = former.state() == Some(MessageState::Delivered);
        // Each delivery of a message gets its own entry, so that deliveries can be counted.
        let is_alike = |past: &&mut Past| {
            (past.plugin.as_str(), past.revision, past.was_delivered)
                == (plugin, revision, was_delivered)
                && !(was_delivered && past.messages.contains(&at))
        };
        match self.past.iter_mut().find(is_alike) {
            Some(past) => drop(past.messages.insert(at)),
            None => {
                let plugin = plugin.into();
                self.past.push(Past { plugin, revision, was_delivered, messages: [at].into() })
            }
        }
    }

    pub(crate) fn was_delivered(&self, at: usize) -> bool {
        self.deliveries(at) > 0
    }

    /// How often a message was delivered before it was last sent again.
    pub(crate) fn deliveries(&self, at: usize) -> usize {
        self.past_of(at).filter(|past| past.was_delivered).count()
    }

    /// Each `name@version` that has handled a message, without duplicates.
    pub(crate) fn plugins(&self, at: usize) -> Vec<String> {
        let attempts =
            self.past_of(at).map(|past| past.plugin.as_str()).chain([self.outcomes[at].plugin()]);
        let all = self.collected_by.as_deref().into_iter().chain(attempts.flat_map(versions));
        indexmap::IndexSet::<_>::from_iter(all).into_iter().map(Into::into).collect()
    }

    /// Whether this revision has handled a message, last or before.
    pub(crate) fn was_handled_by(&self, at: usize, revision: u64) -> bool {
        self.revisions(at).any(|handler| handler == revision)
    }

    pub(crate) fn last_revision(&self, at: usize) -> Option<u64> {
        self.revisions(at).max()
    }

    fn revisions(&self, at: usize) -> impl Iterator<Item = u64> {
        self.past_of(at).map(|past| past.revision).chain([self.outcomes[at].revision()]).flatten()
    }

    fn past_of(&self, at: usize) -> impl Iterator<Item = &Past> {
        self.past.iter().filter(move |past| past.messages.contains(&at))
    }
}

/// Each `name@version` in the `plugin` of an outcome.
pub(crate) fn versions(plugin: &str) -> impl Iterator<Item = &str> {
    plugin.split(", ").filter(|version| !version.is_empty())
}
