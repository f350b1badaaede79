//! How much to ask of a server at once, learnt from how it took the last request.

use std::time::Duration;

use parking_lot::Mutex;

#[derive(Debug)]
pub struct BatchSize {
    state: Mutex<State>,
    most: usize,
    /// How long a request should take.
    aim: Duration,
}

#[derive(Debug)]
struct State {
    size: usize,
    /// A server that has a budget is approached in small steps.
    was_throttled: bool,
}

impl BatchSize {
    pub fn new(first: usize, most: usize, aim: Duration) -> Self {
        Self { state: Mutex::new(State { size: first, was_throttled: false }), most, aim }
    }

    pub fn size(&self) -> usize {
        self.state.lock().size
    }

    /// Notes that `count` items were done in this time. A quick request says little of a much larger
    /// one, so growth is by steps.
    pub fn took(&self, count: usize, time: Duration) {
        let mut state = self.state.lock();
        let fitting = (count as f64 * self.aim.div_duration_f64(time)) as usize;
        let step = if state.was_throttled { count + count / 4 + 1 } else { count * 4 };
        let size = if time > self.aim { fitting } else { state.size.max(fitting.min(step)) };
        state.size = size.clamp(1, self.most);
    }

    /// Nothing says by how much it was too large, and each try costs a timeout. The root is small
    /// within two.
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
