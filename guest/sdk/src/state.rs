//! A keyed state: bytes under keys, in the order of the keys.
//!
//! A run reads its own changes at once. They become durable with its next
//! [commit](crate::Run::commit), together with its messages. Each set of parameter values has a
//! state of its own. A key has at most 256 bytes and a value at most 4 MiB; past that the host ends
//! the run.
//!
//! A transformer that promises [`Trait::Stateful`](crate::Trait::Stateful) has a state too, which
//! becomes durable when its batch is settled.

use crate::bindings::eclusa::connector::state;

/// The first page of a scan is small, since many scans want only one key.
const FIRST_PAGE: u32 = 2;

/// The value of each key, or `None` where the key is absent.
pub fn get(keys: &[Vec<u8>]) -> Vec<Option<Vec<u8>>> {
    state::get(keys)
}

/// Each key from `first` on, with its value.
pub fn scan(first: &[u8]) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> + use<> {
    let mut first = first.to_vec();
    let mut page_size = FIRST_PAGE;
    let pages = std::iter::from_fn(move || {
        let page = state::scan(&first, page_size);
        first = [&page.last()?.0[..], &[0]].concat();
        page_size = page_size.saturating_mul(2);
        Some(page)
    });
    pages.flatten()
}

/// Sets a key.
pub fn put(key: &[u8], value: &[u8]) {
    state::put(key, Some(value));
}

/// Removes a key, if it is there.
pub fn remove(key: &[u8]) {
    state::put(key, None);
}

/// Removes every key.
pub fn clear() {
    state::clear();
}
