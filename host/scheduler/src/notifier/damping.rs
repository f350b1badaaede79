//! Decides which changes of health are worth a notification.
//!
//! A job that flaps is damped by holding its recovery back, and never its failure. So the last
//! notification does not say `working` about a job that has been wrong for a while.

use eclusa_store::Notice;
use jiff::{SignedDuration, Timestamp};

use super::Reading;

/// How long a job must be wrong. A failure that the first retries overcome is not reported.
const WRONG_FOR: SignedDuration = SignedDuration::from_secs(5);

/// How long a job must work, by the number of its relapses.
const WORKING_FOR: [SignedDuration; 3] =
    [SignedDuration::from_secs(5), SignedDuration::from_mins(5), SignedDuration::from_hours(1)];

/// A failure this soon after a recovery is a relapse. A job that stays wrong has each of its codes
/// reported at most once in this time.
const MEMORY: SignedDuration = SignedDuration::from_hours(1);

/// Takes a reading into a job's notice. Returns true if the reading must be reported now.
pub(super) fn is_due(notice: &mut Notice, reading: &Reading, now: Timestamp) -> bool {
    // A time in the future shows that the clock was set back.
    let is_recent = |at: &Timestamp| now.duration_since(*at).abs() < MEMORY;
    notice.recent.retain(|_, at| is_recent(at));
    notice.recovered_at = notice.recovered_at.filter(is_recent);
    if notice.reported.is_none() && notice.recovered_at.is_none() {
        notice.relapses = 0;
    }
    let change = notice.change.take();
    let code = match (reading, &notice.reported) {
        (Reading::Working, Some(_)) => None,
        (Reading::Wrong(problem), None) => Some(problem.code()),
        (Reading::Wrong(problem), Some(reported))
            if problem.code() != reported && !notice.recent.contains_key(problem.code()) =>
        {
            Some(problem.code())
        }
        _ => return false,
    };
    let is_wrong = code.is_some();
    let same = change.filter(|(was_wrong, _)| *was_wrong == is_wrong);
    let since = same.map_or(now, |(_, since)| since.min(now));
    let working_for = WORKING_FOR[notice.relapses.min(WORKING_FOR.len() - 1)];
    if now.duration_since(since) < if is_wrong { WRONG_FOR } else { working_for } {
        notice.change = Some((is_wrong, since));
        return false;
    }
    notice.relapses += usize::from(is_wrong && notice.recovered_at.is_some());
    notice.recovered_at = (!is_wrong).then_some(now);
    notice.reported = code.map(Into::into);
    notice.recent.extend(code.map(|code| (code.into(), now)));
    true
}

#[cfg(test)]
mod tests {
    use eclusa_core::problem;
    use proptest::prelude::*;

    use super::*;

    const MINUTE: i64 = 60;
    const HOUR: i64 = 3600;

    /// Reads every 5 seconds through phases of these lengths, and returns what is reported. In a
    /// phase the job works (`+`), is not checked (`?`), is silent (`s`) or is overdue (`o`).
    fn reports(phases: impl IntoIterator<Item = (char, i64)>) -> String {
        let mut notice = Notice::default();
        let mut now = Timestamp::UNIX_EPOCH;
        let mut reported = String::new();
        for (phase, seconds) in phases {
            let reading = match phase {
                '+' => Reading::Working,
                '?' => Reading::NotChecked,
                's' => Reading::Wrong(problem!("job_silent")),
                _ => Reading::Wrong(problem!("job_overdue")),
            };
            for _ in 0..seconds / 5 {
                reported.extend(is_due(&mut notice, &reading, now).then_some(phase));
                now += SignedDuration::from_secs(5);
            }
        }
        reported
    }

    #[test]
    fn a_short_failure_is_not_reported_and_a_pause_is_no_recovery() {
        assert_eq!(reports([('+', 10), ('s', 5), ('+', 10)]), "");
        assert_eq!(reports([('s', 10), ('?', 2 * HOUR), ('s', 10)]), "s");
        assert_eq!(reports([('s', 10), ('?', 10), ('+', 10)]), "s+");
    }

    #[test]
    fn a_job_that_stays_wrong_has_each_cause_reported_once_an_hour_at_most() {
        assert_eq!(reports([('s', 3 * HOUR)]), "s");
        assert_eq!(reports([('s', MINUTE), ('o', MINUTE)].repeat(25)), "so");
        assert_eq!(reports([('o', 10), ('s', 2 * HOUR), ('o', 10)]), "oso");
    }

    #[test]
    fn a_job_that_has_worked_for_an_hour_starts_afresh() {
        let flapping = [('s', MINUTE), ('+', MINUTE)].repeat(10);
        let later = [('+', 2 * HOUR), ('s', 10), ('+', 10)];
        assert_eq!(reports(flapping.into_iter().chain(later)), "s+s+s+");
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(64))]

        #[test]
        fn a_flapping_job_sends_few_and_the_last_is_true(
            lengths in prop::collection::vec((10..50 * MINUTE, 5..50 * MINUTE), 1..40),
        ) {
            let phases = lengths.iter().flat_map(|&(wrong, working)| [('s', wrong), ('+', working)]);
            let flapping = reports(phases.clone().chain([('s', 10)]));
            prop_assert!(flapping.len() <= 7 && flapping.ends_with('s'), "{flapping}");
            let settled = reports(phases.chain([('+', HOUR + 10)]));
            prop_assert!(settled.len() <= 8 && settled.ends_with('+'), "{settled}");
        }
    }
}
