//! When the next sweep is due, and how long it may take.
//!
//! A sweep reads the key of every row within `look_back`. The pause after a sweep is a multiple of
//! its duration, so a large collection, a missing index and a slow server all make sweeps rarer.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::collector::stamp::Level;

/// Up to this many rows, one run does the whole sweep. A larger sweep is spread over several runs.
const LARGE: u64 = 2_000_000;

/// The same threshold for a server that charges for each document.
const LARGE_IF_METERED: u64 = 10_000;

/// A sweep within both of these limits is cheap enough to do in every run.
const TRIVIAL_ROWS: u64 = 2000;
const TRIVIAL_MS: u64 = 50;

/// Up to this many rows, a one-off run also does a needed sweep despite a backlog, or a sweep that
/// no write calls for if there is no backlog.
const SMALL: u64 = 50_000;

/// With this pause and the duration of the sweep, a late document is found within 30 seconds.
const TARGET_PAUSE_MS: u64 = 15_000;

/// Pauses, as multiples of the last sweep's duration: the minimum, the usual pause, the pause after
/// a large sweep, and the pause when no write is suspected.
const MIN_PAUSE_FACTOR: u64 = 10;
const USUAL_PAUSE_FACTOR: u64 = 100;
const LARGE_PAUSE_FACTOR: u64 = 200;
const IDLE_PAUSE_FACTOR: u64 = 1000;

/// The longest time that a large sweep may take in one run.
const MAX_PARTIAL_SWEEP: Duration = Duration::from_secs(10);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Pace {
    /// Whether an unreported write may have happened since the last sweep began.
    pub(super) is_owed: bool,
    /// The level at which an unfinished sweep resumes.
    pub(super) next: Option<Level>,
    /// When the sweep last ran, by the server's clock, and for how many milliseconds.
    pub(super) at: i64,
    pub(super) ms: u64,
}

/// What the pace depends on in one run.
pub(super) struct RunConditions {
    pub(super) now: i64,
    pub(super) rows: u64,
    /// Whether the server reports every write.
    pub(super) sees_all_writes: bool,
    pub(super) is_one_off: bool,
    pub(super) has_backlog: bool,
    pub(super) is_metered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sweep {
    /// A sweep of all rows that is so cheap that the checkpoint need not record it.
    Trivial,
    Full,
    /// Resumes the unfinished sweep for about this long.
    Partial(Duration),
}

impl Pace {
    /// `None` if no sweep is due.
    pub(super) fn due(&self, run: &RunConditions) -> Option<Sweep> {
        let is_wanted = self.is_owed || self.next.is_some();
        if !is_wanted && run.sees_all_writes {
            return None;
        }
        let is_large = run.rows > if run.is_metered { LARGE_IF_METERED } else { LARGE };
        if is_wanted && run.rows <= TRIVIAL_ROWS && self.is_quick() && !run.is_metered {
            return Some(Sweep::Trivial);
        }
        let is_due_at_once = match (is_wanted, run.has_backlog) {
            (true, false) => true,
            (false, true) => false,
            _ => run.rows <= SMALL,
        };
        if run.is_one_off && !is_large && is_due_at_once {
            return Some(if is_wanted || !self.is_quick() { Sweep::Full } else { Sweep::Trivial });
        }
        let pause = match (is_wanted, is_large) {
            (false, _) if run.has_backlog => return None,
            (false, _) => TARGET_PAUSE_MS.max(self.ms * IDLE_PAUSE_FACTOR),
            (true, true) => TARGET_PAUSE_MS.max(self.ms * LARGE_PAUSE_FACTOR),
            (true, false) if run.is_metered => TARGET_PAUSE_MS.max(self.ms * MIN_PAUSE_FACTOR),
            (true, false) => {
                TARGET_PAUSE_MS.min(self.ms * USUAL_PAUSE_FACTOR).max(self.ms * MIN_PAUSE_FACTOR)
            }
        };
        // A clock that was set back also ends the pause.
        let elapsed = run.now.abs_diff(self.at);
        let time_slice = MAX_PARTIAL_SWEEP.min(Duration::from_millis(elapsed / LARGE_PAUSE_FACTOR));
        (elapsed >= pause).then_some(if is_large {
            Sweep::Partial(time_slice)
        } else {
            Sweep::Full
        })
    }

    pub(super) fn is_quick(&self) -> bool {
        self.ms <= TRIVIAL_MS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds until a sweep that took this long is due again.
    fn pause(rows: u64, ms: u64, is_owed: bool, is_one_off: bool) -> Option<i64> {
        let pace = Pace { is_owed, ms, ..Pace::default() };
        let run = |now| RunConditions {
            now,
            rows,
            sees_all_writes: false,
            is_one_off,
            has_backlog: false,
            is_metered: false,
        };
        (0..10_000).find(|seconds| pace.due(&run(seconds * 1000)).is_some())
    }

    #[test]
    fn a_sweep_is_prompt_below_millions_of_rows_and_cheap_beyond() {
        assert_eq!(pause(1000, 2, true, false), Some(0));
        assert_eq!(pause(1_000_000, 1200, true, false), Some(15));
        assert_eq!(pause(1_000_000, 1200, true, true), Some(0));
        assert_eq!(pause(5_000_000, 300, true, true), Some(60));
    }

    #[test]
    fn it_backs_off_where_it_is_slow_or_nothing_was_written() {
        assert_eq!(pause(1000, 8000, true, false), Some(80));
        assert_eq!(pause(1_000_000, 1200, false, false), Some(1200));
    }
}
