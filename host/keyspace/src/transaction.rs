//! What a backend offers: transactions on an ordered map from text keys to bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use eclusa_core::{Fence, Result};

use crate::sqlite::Disk;

/// One transaction.
pub trait Keyspace {
    /// Returns the entries for the keys that exist, in any order.
    fn get(&mut self, keys: &[&str]) -> Result<Vec<Pair>>;

    fn scan(&mut self, keys: &Range<String>, order: Order, most: u32) -> Result<Vec<Pair>>;

    fn write(&mut self, changes: Changes) -> Result<()>;

    /// `None` if the store is not on this host's disk.
    fn disk(&self) -> Option<Disk> {
        None
    }
}

pub type Pair = (String, Vec<u8>);

/// A value of `None` removes the key.
pub type Changes = BTreeMap<String, Option<Vec<u8>>>;

#[derive(Clone, Copy)]
pub enum Order {
    Ascending,
    Descending,
}

pub enum Access {
    Read,
    /// A read of everything, which may take long.
    Snapshot,
    Write(Durability, Fence),
}

/// Which failures a finished transaction survives. A replica set always writes to a majority.
#[derive(Clone, Copy)]
pub enum Durability {
    /// Synced to the disk. Use this for what is promised to a caller, or must be recorded before a
    /// write to a destination.
    Synced,
    /// Handed to the operating system. Use this for work that can be repeated without harm.
    Buffered,
}

impl Access {
    pub const DURABLE: Self = Self::Write(Durability::Synced, Fence::NONE);
}

pub fn prefixed(prefix: &str) -> Range<String> {
    prefix.to_owned()..format!("{prefix}{}", char::MAX)
}

/// The smallest possible key after `key`.
pub fn after(key: &str) -> String {
    format!("{key}\0")
}
