//! A watch's checkpoint.

use eclusa_sdk::bson::{Bson, Document, doc};
use eclusa_sdk::{Checkpoint, Problem};

use crate::collector::position;

#[derive(Clone, PartialEq)]
pub(in crate::collector) struct Progress {
    pub(super) token: Document,
    pub(super) copy: Backfill,
    /// `None` in a checkpoint from a version that did not record it. The job's present request then
    /// counts as met.
    pub(super) request: Option<CopyRequest>,
}

/// What a run's settings ask of the copy.
#[derive(Clone, PartialEq)]
pub(super) struct CopyRequest {
    pub(super) copies: bool,
    pub(super) mirrors: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Backfill {
    /// The copy has reached this `_id`, or has not begun if `None`.
    InProgress(Option<Bson>),
    Done,
}

impl Progress {
    pub(in crate::collector) fn encode(&self) -> Result<Checkpoint, Problem> {
        let mut state = doc! { "token": &self.token };
        if let Backfill::InProgress(after) = &self.copy {
            let copying = after.as_ref().map(|id| doc! { "after": id });
            state.insert("copying", copying.unwrap_or_default());
        }
        if let Some(CopyRequest { copies, mirrors }) = &self.request {
            state.extend(doc! { "copies": copies, "mirrors": mirrors });
        }
        Ok(Checkpoint { format: position::FORMAT, state: state.to_vec()? })
    }

    pub(in crate::collector) fn decode(checkpoint: &Checkpoint) -> Option<Self> {
        let state = Document::from_reader(&checkpoint.state[..]).ok()?;
        let copying = state.get_document("copying");
        let copy = copying
            .map_or(Backfill::Done, |copying| Backfill::InProgress(copying.get("after").cloned()));
        let mirrors = state.get_array("mirrors").into_iter().flatten().filter_map(Bson::as_str);
        let mirrors = mirrors.map(Into::into).collect();
        let request = state.get_bool("copies").ok().map(|copies| CopyRequest { copies, mirrors });
        Some(Self { token: state.get_document("token").ok()?.clone(), copy, request })
    }
}

impl CopyRequest {
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.copies && other.mirrors.iter().all(|mirror| self.mirrors.contains(mirror))
    }
}
