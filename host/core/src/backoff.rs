//! Exponential backoff between retries.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
    growth: f64,
}

impl Backoff {
    /// Each pause is twice the last, up to `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { next: first, longest, growth: 2.0 }
    }

    /// Grows by a quarter instead, for a wait whose end should be noticed soon.
    pub const fn slow_growth(self) -> Self {
        Self { growth: 1.25, ..self }
    }

    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = pause.mul_f64(self.growth).min(self.longest);
        pause
    }
}
