//! What the step needs of the host, as a trait, so that its logic can be tested without one.

use eclusa_sdk::{date, state};

pub(crate) trait Host {
    fn get(keys: &[Vec<u8>]) -> Vec<Option<Vec<u8>>>;
    fn entries() -> impl Iterator<Item = (Vec<u8>, Vec<u8>)>;
    fn put(key: &[u8], value: &[u8]);
    fn clear();
    fn call_time() -> i64;
}

pub(crate) struct Imports;

impl Host for Imports {
    fn get(keys: &[Vec<u8>]) -> Vec<Option<Vec<u8>>> {
        state::get(keys)
    }

    fn entries() -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        state::scan(&[])
    }

    fn put(key: &[u8], value: &[u8]) {
        state::put(key, value);
    }

    fn clear() {
        state::clear();
    }

    fn call_time() -> i64 {
        date::call_time()
    }
}
