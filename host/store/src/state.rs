//! A collector's keyed state. Each key is one entry of the keyspace, so a commit writes only those
//! that have changed.

use eclusa_core::keyed_state::{Pair, StateChange, StateQuery};
use eclusa_core::{JobName, Result, problem};

use crate::records::{Tx, VALUE_PAGE, damaged};
use crate::{CheckpointId, CheckpointStore};
use eclusa_keyspace::{Order, prefixed};

/// The most bytes of state for one set of parameter values, so that no plugin fills the disk.
const LIMIT: u64 = 2 << 30;

/// The state of one checkpoint.
pub(crate) struct State<'t, 'k> {
    tx: &'t Tx<'k>,
    prefix: String,
}

impl<'t, 'k> State<'t, 'k> {
    /// `checkpoint` is the key of the checkpoint's record.
    pub(crate) fn of(tx: &'t Tx<'k>, checkpoint: &str) -> Self {
        Self { tx, prefix: format!("state {checkpoint} ") }
    }

    /// Applies a change to a state of size `bytes`, and returns the new size.
    pub(crate) fn apply(&self, change: &StateChange, bytes: u64, job: &JobName) -> Result<u64> {
        let before = if change.clears { self.clear().map(|()| 0)? } else { bytes };
        let replaced = self.get(change.writes.keys())?;
        let freed: usize = replaced.iter().map(|(key, value)| key.len() + value.len()).sum();
        let mut added = 0;
        for (key, value) in &change.writes {
            added += value.as_ref().map_or(0, |value| key.len() + value.len());
            self.tx.set(self.full(key), value.clone());
        }
        let after = (before + added as u64).saturating_sub(freed as u64);
        if after > LIMIT {
            let limit = bytesize::ByteSize(LIMIT);
            return Err(problem!("limit_exceeded-state", job = job, limit = limit));
        }
        if after > before {
            self.tx.expect_space(after - before)?;
        }
        Ok(after)
    }

    pub(crate) fn clear(&self) -> Result<()> {
        self.tx.for_each(prefixed(&self.prefix), |(key, _)| {
            self.tx.set(key, None);
            Ok(())
        })
    }

    pub(crate) fn copy_to(&self, other: &Self) -> Result<()> {
        self.tx.for_each(prefixed(&self.prefix), |(key, value)| {
            self.tx.set(other.prefix.clone() + &key[self.prefix.len()..], Some(value));
            Ok(())
        })
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(Pair)) -> Result<()> {
        self.tx.for_each(prefixed(&self.prefix), |entry| {
            self.decode(vec![entry])?.into_iter().for_each(&mut visit);
            Ok(())
        })
    }

    pub(crate) fn read(&self, query: &StateQuery) -> Result<Vec<Pair>> {
        match query {
            StateQuery::Get(keys) => self.get(keys),
            StateQuery::Scan { first, most } => {
                let keys = self.full(first)..prefixed(&self.prefix).end;
                self.decode(self.tx.scan(&keys, Order::Ascending, VALUE_PAGE.min(*most as u32))?)
            }
        }
    }

    fn get<'a>(&self, keys: impl IntoIterator<Item = &'a Vec<u8>>) -> Result<Vec<Pair>> {
        let keys = Vec::from_iter(keys.into_iter().map(|key| self.full(key)));
        self.decode(self.tx.load(&Vec::from_iter(keys.iter().map(String::as_str)))?)
    }

    /// Hexadecimal keeps the order of the bytes.
    fn full(&self, key: &[u8]) -> String {
        self.prefix.clone() + &hex::encode(key)
    }

    fn decode(&self, entries: Vec<(String, Vec<u8>)>) -> Result<Vec<Pair>> {
        let decode_key = |key: String| hex::decode(&key[self.prefix.len()..]).map_err(damaged);
        entries.into_iter().map(|(key, value)| Ok((decode_key(key)?, value))).collect()
    }
}

impl CheckpointStore {
    pub async fn state(&self, id: &CheckpointId, query: StateQuery) -> Result<Vec<Pair>> {
        let checkpoint = id.key();
        self.read(move |tx| State::of(tx, &checkpoint).read(&query)).await
    }
}
