//! What a database mirror knows of each collection. It is the keyed state, and is read on demand.

use std::collections::{BTreeMap, BTreeSet};

use eclusa_sdk::{Problem, serde_json, state};
use serde::{Deserialize, Serialize};

use crate::collector::position::unreadable;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Tracked {
    pub(super) stage: Stage,
    /// The source's `id` of the collection that was copied.
    pub(super) id: Option<String>,
    pub(super) is_view: bool,
    pub(super) is_capped: bool,
    /// Digests of the options and of the indexes that were last sent.
    pub(super) options: u64,
    pub(super) indexes: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stage {
    /// The next listing begins a copy. No commit has this stage.
    Due(Cleanup),
    Copying {
        /// The last `_id` that was copied, as the document `{_id}`.
        after: Option<Vec<u8>>,
        /// Whether the copy may hold documents that were deleted while nothing followed them.
        prunes: bool,
    },
    Following,
    /// The source's collection is gone, and the copy's stays as it is.
    Stopped(Loss),
    /// The patterns no longer select it.
    Excluded,
    /// A time series, which has no change stream.
    Uncovered,
}

/// How a new copy removes what an earlier one has left.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Cleanup {
    None,
    Prune,
    Drop,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Loss {
    Dropped,
    Renamed(String),
    Replaced,
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: BTreeMap<String, Tracked>,
    /// The names that are known to have no entry.
    absent: BTreeSet<String>,
    is_whole: bool,
    changed: BTreeSet<String>,
    was_cleared: bool,
}

impl Tracked {
    /// Whether its changes go to the copy. A capped collection's wait until it is copied, so that
    /// the copy gets its documents in their order.
    pub(super) fn is_followed(&self) -> bool {
        match self.stage {
            Stage::Following => true,
            Stage::Copying { .. } => !self.is_capped,
            _ => false,
        }
    }

    pub(super) fn is_within_capped(&self) -> bool {
        self.is_capped && matches!(self.stage, Stage::Copying { after: Some(_), .. })
    }
}

impl Ledger {
    pub(super) fn get(&mut self, name: &str) -> Result<Option<&Tracked>, Problem> {
        if !self.is_whole && !self.entries.contains_key(name) && !self.absent.contains(name) {
            match state::get(&[name.into()]).pop().flatten() {
                Some(stored) => drop(self.entries.insert(name.into(), decode(&stored)?)),
                None => drop(self.absent.insert(name.into())),
            }
        }
        Ok(self.entries.get(name))
    }

    pub(super) fn all(&mut self) -> Result<&BTreeMap<String, Tracked>, Problem> {
        if !std::mem::replace(&mut self.is_whole, true) {
            for (name, stored) in state::scan(&[]) {
                let name = String::from_utf8(name).map_err(|_| unreadable())?;
                if !self.changed.contains(&name) {
                    self.entries.insert(name, decode(&stored)?);
                }
            }
        }
        Ok(&self.entries)
    }

    /// `None` forgets the collection. The entry must have been read.
    pub(super) fn set(&mut self, name: &str, tracked: Option<Tracked>) {
        if self.entries.get(name) == tracked.as_ref() {
            return;
        }
        self.changed.insert(name.into());
        match tracked {
            Some(tracked) => drop(self.entries.insert(name.into(), tracked)),
            None => self.absent.extend(self.entries.remove_entry(name).map(|(name, _)| name)),
        }
    }

    pub(super) fn set_stage(&mut self, name: &str, stage: Stage) {
        self.set(name, self.entries.get(name).map(|tracked| Tracked { stage, ..tracked.clone() }));
    }

    pub(super) fn clear(&mut self) {
        state::clear();
        *self = Self { is_whole: true, was_cleared: true, ..Self::default() };
    }

    /// Puts the changes into the keyed state, and returns whether there were any.
    pub(super) fn save(&mut self) -> Result<bool, Problem> {
        let changed = std::mem::take(&mut self.changed);
        for name in &changed {
            match self.entries.get(name).map(serde_json::to_vec) {
                Some(stored) => state::put(name.as_bytes(), &stored.map_err(|_| unreadable())?),
                None => state::remove(name.as_bytes()),
            }
        }
        Ok(std::mem::take(&mut self.was_cleared) || !changed.is_empty())
    }
}

fn decode(stored: &[u8]) -> Result<Tracked, Problem> {
    serde_json::from_slice(stored).map_err(|_| unreadable())
}
