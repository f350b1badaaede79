//! A database mirror's checkpoint. The host shows its part `progress`, which the WIT package describes.

use std::collections::BTreeMap;

use eclusa_sdk::bson::{DateTime, Document, doc};
use eclusa_sdk::{Checkpoint, Problem};

use super::ledger::{Loss, Stage, Tracked};
use crate::collector::position;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Progress {
    pub(super) token: Document,
    /// The host's `id` of the destination, and the number of its last request that was handled.
    pub(super) destination: String,
    pub(super) request: i64,
    /// The patterns of the last listing, and its time in milliseconds since 1970.
    pub(super) patterns: String,
    pub(super) listed_at: i64,
    /// The documents of the last copy: those that were handed over, and an estimate of all.
    pub(super) copied: i64,
    pub(super) total: i64,
    /// The rest of what the host shows.
    summary: Document,
}

impl Progress {
    pub(super) fn new(token: Document) -> Self {
        Self { token, ..Self::default() }
    }

    pub(super) fn is_copying(&self) -> bool {
        self.summary.get_bool("copying").unwrap_or(false)
    }

    /// Makes the next collection begin a new count.
    pub(super) fn end_copy(&mut self) {
        self.summary.insert("copying", false);
    }

    /// Adds a collection of about this many documents to the copy, or begins a copy with it.
    pub(super) fn expect(&mut self, count: i64) {
        if !self.is_copying() {
            (self.copied, self.total) = (0, 0);
            self.summary.extend(doc! { "copying": true, "again": false, "began": DateTime::now() });
        }
        self.total += count;
    }

    pub(super) fn summarize(&mut self, all: &BTreeMap<String, Tracked>) {
        let mut is_copying = false;
        let (mut collections, mut stopped, mut uncovered) = (0_i64, Vec::new(), Vec::new());
        for (name, Tracked { stage, .. }) in all {
            collections += i64::from(matches!(stage, Stage::Copying { .. } | Stage::Following));
            match stage {
                Stage::Copying { prunes, .. } => {
                    is_copying = true;
                    self.summary.extend(prunes.then(|| ("again".into(), true.into())));
                }
                Stage::Stopped(loss) => stopped.push(match loss {
                    Loss::Dropped => doc! { "collection": name, "reason": "dropped" },
                    Loss::Renamed(to) => doc! { "collection": name, "reason": "renamed", "to": to },
                    Loss::Replaced => doc! { "collection": name, "reason": "replaced" },
                }),
                Stage::Uncovered => uncovered.push(name),
                _ => {}
            }
        }
        if self.is_copying() && !is_copying {
            self.total = self.copied;
            self.summary.insert("ended", DateTime::now());
        }
        self.summary.extend(doc! { "copying": is_copying, "collections": collections, "stopped": stopped, "uncovered": uncovered });
    }

    pub(super) fn encode(&self) -> Result<Checkpoint, Problem> {
        let mut progress = self.summary.clone();
        progress.extend(doc! { "copied": self.copied, "total": self.total });
        let state = doc! {
            "token": &self.token,
            "destination": &self.destination,
            "request": self.request,
            "patterns": &self.patterns,
            "listed_at": DateTime::from_millis(self.listed_at),
            "progress": progress,
        };
        Ok(Checkpoint { format: position::FORMAT, state: state.to_vec()? })
    }

    pub(super) fn decode(checkpoint: &Checkpoint) -> Result<Self, Problem> {
        let read = || {
            let state = Document::from_reader(&checkpoint.state[..]).ok()?;
            let mut summary = state.get_document("progress").ok()?.clone();
            Some(Self {
                token: state.get_document("token").ok()?.clone(),
                destination: state.get_str("destination").ok()?.into(),
                request: state.get_i64("request").ok()?,
                patterns: state.get_str("patterns").ok()?.into(),
                listed_at: state.get_datetime("listed_at").ok()?.timestamp_millis(),
                copied: summary.remove("copied")?.as_i64()?,
                total: summary.remove("total")?.as_i64()?,
                summary,
            })
        };
        read().ok_or_else(position::unreadable)
    }
}
