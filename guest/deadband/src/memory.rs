//! The last reading that passed for each key, kept in the step's state.
//!
//! Operators read the state, so it is JSON. The key `"TT-101"` holds, for example,
//! `{"value":10.1,"at":"2026-03-01T08:00:00.000Z","field":"v","keys":["tag"]}`. All entries have
//! the same `field` and `keys`: the first call with other settings clears the state.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use eclusa_sdk::serde_json::json;
use eclusa_sdk::{date, json};

use crate::host::Host;
use crate::reading::Datum;
use crate::settings::Settings;

/// The entry that holds the number of keys. Its name is not JSON, so no reading has it as its key.
const COUNT: &[u8] = b"count";

/// Fewer keys than this are quick to count, so their state has no entry for that.
const COUNT_STORED_FROM: usize = 1000;

pub(crate) struct Passed {
    pub(crate) value: Datum,
    /// In milliseconds since 1970.
    pub(crate) at: Option<i64>,
}

pub(crate) struct Memory<H> {
    /// What the state holds for the keys of this call.
    last: BTreeMap<String, Passed>,
    /// How each entry ends under the present settings.
    suffix: String,
    /// The number of keys in the state, once a new key has needed it.
    count: Option<usize>,
    max_keys: usize,
    host: PhantomData<H>,
}

impl<H: Host> Memory<H> {
    pub(crate) fn new(settings: &Settings) -> Self {
        let Settings { field, keys, max_keys, .. } = settings;
        let suffix = format!(r#","field":{},"keys":{}}}"#, json!(field), json!(keys));
        Self { last: BTreeMap::new(), suffix, count: None, max_keys: *max_keys, host: PhantomData }
    }

    /// Reads these keys from the state, all in one request.
    pub(crate) fn load(&mut self, keys: impl Iterator<Item = String>) {
        let sample = H::entries().find(|(key, _)| key != COUNT);
        if sample.is_some_and(|(_, entry)| !entry.ends_with(self.suffix.as_bytes())) {
            H::clear();
        }
        let mut keys = Vec::from_iter(keys.map(String::into_bytes));
        keys.sort_unstable();
        keys.dedup();
        let entries = H::get(&keys);
        let read = |(key, entry): (_, Option<Vec<u8>>)| {
            Some((String::from_utf8(key).ok()?, Passed::parse(str::from_utf8(&entry?).ok()?)?))
        };
        self.last = keys.into_iter().zip(entries).filter_map(read).collect();
    }

    pub(crate) fn last(&self, key: &str) -> Option<&Passed> {
        self.last.get(key)
    }

    /// Does nothing for a new key if the state is full.
    pub(crate) fn remember(&mut self, key: String, passed: Passed) {
        if !self.last.contains_key(&key) && !self.count_new_key() {
            return;
        }
        let at = passed.at.map(|at| format!(r#","at":"{}""#, date::format(at))).unwrap_or_default();
        let entry = format!(r#"{{"value":{}{at}{}"#, passed.value, self.suffix);
        H::put(key.as_bytes(), entry.as_bytes());
        self.last.insert(key, passed);
    }

    /// False if there is no room for one more key.
    fn count_new_key(&mut self) -> bool {
        let count = self.count.get_or_insert_with(|| {
            let stored = H::get(&[COUNT.into()]).pop().flatten();
            let stored = stored.and_then(|digits| str::from_utf8(&digits).ok()?.parse().ok());
            stored.unwrap_or_else(|| H::entries().count())
        });
        if *count >= self.max_keys {
            return false;
        }
        *count += 1;
        if *count >= COUNT_STORED_FROM {
            H::put(COUNT, count.to_string().as_bytes());
        }
        true
    }
}

impl Passed {
    fn parse(entry: &str) -> Option<Self> {
        let at = json::select(entry, ["at"]).ok()?.and_then(|at| date::parse(at.trim_matches('"')));
        Some(Self { value: Datum::of(entry, "value").ok()?, at })
    }
}
