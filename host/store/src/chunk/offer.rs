//! How often each message of a collector's chunk was handed out, and until when it is hidden.

use serde::{Deserialize, Serialize};

use super::Chunk;
use crate::setback;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) attempts: u32,
    pub(crate) visible_at: i64,
}

impl Chunk {
    pub(crate) fn offers(&self) -> Vec<Offer> {
        let first = Offer { attempts: self.attempts, visible_at: self.visible_at };
        let rest = Offer { attempts: self.attempts.saturating_sub(1), visible_at: 0 };
        let initial = [(first, self.offered), (rest, self.outcomes.len())];
        let runs = if self.offers.is_empty() { &initial[..] } else { &self.offers };
        let each = runs.iter().flat_map(|(offer, length)| std::iter::repeat_n(*offer, *length));
        each.take(self.outcomes.len()).collect()
    }

    /// If the clock was set back since the last change, moves the times back too, so that no
    /// message stays hidden longer than intended. Returns whether the clock was set back.
    pub(crate) fn adjust_to_clock(&mut self) -> bool {
        let setback = setback(self.changed_at);
        self.changed_at -= setback;
        self.visible_at -= setback;
        self.offers.iter_mut().for_each(|(offer, _)| offer.visible_at -= setback);
        setback > 0
    }

    pub(crate) fn set_offers(&mut self, offers: &[Offer]) {
        self.offers = offers.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect();
    }
}
