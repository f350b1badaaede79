//! What the unit tests of all crates share.

use proptest::test_runner::{Config, RngSeed};

/// The settings of a property test that tries the same cases in every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
