//! The checkpoint of a collector at rest, which is kept in memory between its runs.
//!
//! A change stream's token moves on, and a look-back notes its sweeps, even while nothing is found. Such
//! a commit is stored only now and then. Losing it is the same as a crash just before it: the next run
//! reads again a stretch in which there was nothing.

use eclusa_core::lineage::Lineage;
use eclusa_sandbox::Capability;
use eclusa_store::{CheckpointState, Commit};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::MirrorProgress;
use crate::application::Job;

/// How long a stored checkpoint may stay behind. A change stream cannot go on once the oplog has passed
/// its token, while any other job would only have more to read.
const MAX_STREAM_AGE: SignedDuration = SignedDuration::from_mins(2);
const MAX_AGE: SignedDuration = SignedDuration::from_mins(30);

#[derive(Default)]
pub(crate) struct Unsaved(Mutex<State>);

#[derive(Default)]
struct State {
    /// Whether the last scheduled run found nothing, and left nothing waiting.
    is_at_rest: bool,
    /// The revision of the stored checkpoint, and what stands in for it.
    newer: Option<(i64, (u32, Vec<u8>), Lineage)>,
}

impl Unsaved {
    /// Gives a scheduled run the newer checkpoint, unless the stored one has changed since.
    pub(super) fn overlay(&self, stored: &mut CheckpointState) {
        let newer =
            self.0.lock().newer.clone().filter(|(revision, ..)| *revision == stored.revision);
        if let Some((_, checkpoint, lineage)) = newer {
            (stored.checkpoint, stored.lineage) = (Some(checkpoint), lineage);
        }
    }

    /// Keeps a scheduled run's commit instead of the store, if it may. Returns whether it has.
    pub(super) fn keep(&self, job: &Job, stored: &CheckpointState, commit: &mut Commit) -> bool {
        let mut state = self.0.lock();
        let newer = state.newer.take().filter(|(revision, ..)| *revision == stored.revision);
        // Nothing that the plugin commits later may be stored without its earlier checkpoint.
        if let Some((revision, (format, bytes), _)) = newer.filter(|_| commit.checkpoint.is_none())
        {
            commit.checkpoint = stored.binding.clone().map(|binding| (binding, format, bytes));
            commit.revision = Some(revision);
        }
        let max_age = if job.step.has(Capability::Continuous) { MAX_STREAM_AGE } else { MAX_AGE };
        let checkpoints = commit.checkpoint.as_ref().zip(stored.checkpoint.as_ref());
        let kept = checkpoints.filter(|((binding, format, bytes), (former_format, former))| {
            state.is_at_rest
                && commit.has_only_checkpoint()
                && Timestamp::now().duration_since(stored.updated_at).abs() < max_age
                && (Some(binding), format) == (stored.binding.as_ref(), former_format)
                && commit.lineage.is_of_same_data(&stored.lineage)
                // A status reads this part of the stored checkpoint.
                && MirrorProgress::field(bytes) == MirrorProgress::field(former)
        });
        state.newer = kept.map(|((_, format, bytes), _)| {
            (stored.revision, (*format, bytes.clone()), commit.lineage.clone())
        });
        state.is_at_rest = kept.is_some();
        state.is_at_rest
    }

    pub(super) fn set_at_rest(&self, is_at_rest: bool) {
        self.0.lock().is_at_rest = is_at_rest;
    }
}
