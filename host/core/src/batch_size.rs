//! An adaptive batch size, which follows how long the server took for the last request.

use std::time::Duration;

use parking_lot::Mutex;

#[derive(Debug)]
pub struct BatchSize {
    state: Mutex<State>,
    max: usize,
    /// How long a request should take.
    target: Duration,
}

#[derive(Debug)]
struct State {
    size: usize,
    /// After a server has throttled a request, the size grows in smaller steps.
    was_throttled: bool,
}

impl BatchSize {
    pub fn new(first: usize, max: usize, target: Duration) -> Self {
        Self { state: Mutex::new(State { size: first, was_throttled: false }), max, target }
    }

    pub fn size(&self) -> usize {
        self.state.lock().size
    }

    /// Records that `count` items took `time`. The size grows in steps, because a fast request says
    /// little about a much larger one.
    pub fn took(&self, count: usize, time: Duration) {
        let mut state = self.state.lock();
        let fitting = (count as f64 * self.target.div_duration_f64(time)) as usize;
        let step = if state.was_throttled { count + count / 4 + 1 } else { count * 4 };
        let size = if time > self.target { fitting } else { state.size.max(fitting.min(step)) };
        state.size = size.clamp(1, self.max);
    }

    /// Shrinks the size to the square root of `count`. The right size is unknown and each attempt
    /// costs a timeout, so the size must become small within two attempts.
    pub fn timed_out(&self, count: usize) {
        let mut state = self.state.lock();
        state.size = count.isqrt().clamp(1, state.size);
    }

    pub fn throttled(&self, count: usize) {
        let mut state = self.state.lock();
        *state = State { size: count.div_ceil(2).clamp(1, state.size), was_throttled: true };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const AIM: Duration = Duration::from_millis(2500);

    proptest! {
        #![proptest_config(eclusa_testing::seeded(256))]

        #[test]
        fn it_settles_where_a_request_takes_the_aim(first in 1..=1000usize, micros in 1..9_000_000u64) {
            let batch_size = BatchSize::new(first, 1000, AIM);
            let each = Duration::from_micros(micros);
            for _ in 0..8 {
                match each * batch_size.size() as u32 {
                    time if time > AIM * 4 => batch_size.timed_out(batch_size.size()),
                    time => batch_size.took(batch_size.size(), time),
                }
            }
            let best = (AIM.div_duration_f64(each) as usize).clamp(1, 1000);
            prop_assert!(batch_size.size().abs_diff(best) <= 1, "{} for {best}", batch_size.size());
        }
    }

    #[test]
    fn a_small_request_that_is_quick_shrinks_nothing() {
        let batch_size = BatchSize::new(1000, 1000, AIM);
        batch_size.took(1, Duration::from_millis(50));
        assert_eq!(batch_size.size(), 1000);
    }
}
