//! What a backend offers: transactions on text keys in byte order, with bytes under each.

use std::collections::BTreeMap;
use std::ops::Range;

use eclusa_core::{Fence, Result};

use crate::sqlite::Disk;

/// One transaction.
pub(crate) trait Keyspace {
    /// Those of the keys that exist, in any order.
    fn get(&mut self, keys: &[&str]) -> Result<Vec<Pair>>;

    fn scan(&mut self, keys: &Range<String>, order: Order, most: u32) -> Result<Vec<Pair>>;

    fn write(&mut self, changes: Changes) -> Result<()>;

    /// `None` if it is not this host's to look after.
    fn disk(&self) -> Option<Disk> {
        None
    }
}

pub(crate) type Pair = (String, Vec<u8>);

/// `None` removes.
pub(crate) type Changes = BTreeMap<String, Option<Vec<u8>>>;

#[derive(Clone, Copy)]
pub(crate) enum Order {
    Ascending,
    Descending,
}

pub(crate) enum Access {
    Read,
    /// A read of everything, which may take long.
    Snapshot,
    Write(Durability, Fence),
}

/// What a transaction must survive once it has returned. In a replica set a majority has each.
#[derive(Clone, Copy)]
pub(crate) enum Durability {
    /// It is on the disk. For whatever is promised to somebody, or must be known before a write
    /// to a destination.
    Synced,
    /// It is with the operating system. For what can be done again without harm.
    Buffered,
}

impl Access {
    pub(crate) const DURABLE: Self = Self::Write(Durability::Synced, Fence::NONE);
}

/// Every key that starts with `prefix`.
pub(crate) fn prefixed(prefix: &str) -> Range<String> {
    prefix.to_owned()..format!("{prefix}{}", char::MAX)
}

/// The first key that there can be after this one.
pub(crate) fn after(key: &str) -> String {
    format!("{key}\0")
}
