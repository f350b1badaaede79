//! The settings that each message was written with. They show what it wrote after a job changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use eclusa_core::Result;
use serde::{Deserialize, Serialize};

use crate::ledger::Ledger;
use crate::records::{Record, Tx};

/// The text of the settings. It is stored once, under its digest.
#[derive(Serialize, Deserialize)]
struct Text(String);

/// The digests for the messages of one chunk.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct WrittenUnder {
    /// The digest for all messages that are not in `others`. Older formats have none.
    first: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    others: BTreeMap<String, BTreeSet<usize>>,
}

impl Record for Text {
    const KIND: &str = "written-under";
}

impl WrittenUnder {
    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub(crate) fn set(&mut self, at: usize, digest: &str) {
        self.others.retain(|_, messages| !messages.remove(&at) || !messages.is_empty());
        if self.first.get_or_insert_with(|| digest.into()) != digest {
            self.others.entry(digest.into()).or_default().insert(at);
        }
    }

    /// Returns the settings of one message. `known` caches settings by digest.
    pub(crate) fn get(
        &self,
        tx: &Tx,
        at: usize,
        known: &mut BTreeMap<String, Option<Arc<str>>>,
    ) -> Result<Option<Arc<str>>> {
        let other = self.others.iter().find(|(_, messages)| messages.contains(&at));
        let Some(digest) = other.map(|(digest, _)| digest).or(self.first.as_ref()) else {
            return Ok(None);
        };
        if !known.contains_key(digest) {
            known.insert(digest.clone(), tx.get(digest)?.map(|Text(text)| text.into()));
        }
        Ok(known[digest].clone())
    }
}

impl Ledger {
    /// Stores the settings, unless they are the queue's latest. Returns whether the ledger changed.
    pub(crate) fn keep_settings(&mut self, tx: &Tx, digest: &str, text: &str) -> Result<bool> {
        let is_new = self.settings.as_deref() != Some(digest);
        if is_new {
            tx.put(digest, &Text(text.into()))?;
            self.settings = Some(digest.into());
        }
        Ok(is_new)
    }
}
