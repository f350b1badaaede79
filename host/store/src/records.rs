//! Typed records on a keyspace, and the lists that find them in other orders.
//!
//! | Key                        | Holds                |
//! |----------------------------|----------------------|
//! | `KIND key`                 | A record, as JSON    |
//! | `KIND.list rank key`       | That record's key    |
//! | `blob name`                | Bytes                |
//! | `state checkpoint key`     | A plugin's own value |

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use eclusa_core::{Result, problem};
pub(crate) use eclusa_keyspace::damaged;
use serde::Serialize;
use serde::de::DeserializeOwned;

use eclusa_keyspace::Disk;
use eclusa_keyspace::{Changes, Keyspace, Order, Pair, after, prefixed};

/// A walk often wants only its first record, so its pages start small and grow.
const FIRST_PAGE: u32 = 2;
const LARGEST_PAGE: u32 = 512;

/// The values of any kind that are read at a time. They are few, since each may have megabytes.
pub(crate) const VALUE_PAGE: u32 = 32;

pub(crate) const ANY_RANK: RangeInclusive<i64> = 0..=i64::MAX;

pub(crate) trait Record: Serialize + DeserializeOwned {
    const KIND: &str;

    /// The lists (secondary indexes) that the record is on, each with the record's rank in it.
    fn lists(&self) -> Vec<(String, i64)> {
        Vec::new()
    }
}

/// A transaction. It buffers its changes until it ends, so that they take one round trip.
pub(crate) struct Tx<'a> {
    keyspace: RefCell<&'a mut dyn Keyspace>,
    changes: RefCell<Changes>,
    /// The list entries of each record that was read or written.
    entries: RefCell<HashMap<String, Vec<String>>>,
}

impl<'a> Tx<'a> {
    pub(crate) fn run<T>(
        keyspace: &'a mut dyn Keyspace,
        work: impl Fn(&Tx) -> Result<T>,
    ) -> Result<T> {
        let (changes, entries) = Default::default();
        let tx = Self { keyspace: keyspace.into(), changes, entries };
        let done = work(&tx)?;
        tx.flush().map(|()| done)
    }

    pub(crate) fn get<R: Record>(&self, key: &str) -> Result<Option<R>> {
        self.load(&[&full::<R>(key)])?.pop().map(|found| Ok(self.decode(found)?.1)).transpose()
    }

    pub(crate) fn get_or_default<R: Record + Default>(&self, key: &str) -> Result<R> {
        self.get(key).map(Option::unwrap_or_default)
    }

    pub(crate) fn put<R: Record>(&self, key: &str, record: &R) -> Result<()> {
        self.load_lists::<R>(key)?;
        self.insert(key, record)
    }

    /// Like [`put`](Self::put), for a key that is known to be new.
    pub(crate) fn insert<R: Record>(&self, key: &str, record: &R) -> Result<()> {
        self.update_lists::<R>(key, entries(key, record));
        self.set(full::<R>(key), Some(serde_json::to_vec(record).map_err(damaged)?));
        Ok(())
    }

    pub(crate) fn remove<R: Record>(&self, key: &str) -> Result<()> {
        self.load_lists::<R>(key)?;
        self.update_lists::<R>(key, Vec::new());
        self.set(full::<R>(key), None);
        Ok(())
    }

    /// Moves a record to another key, if there is one.
    pub(crate) fn rename<R: Record>(&self, from: &str, to: &str) -> Result<()> {
        let Some(record) = self.get::<R>(from)? else { return Ok(()) };
        self.remove::<R>(from)?;
        self.put(to, &record)
    }

    /// Removes the records of a walk, and counts them.
    pub(crate) fn remove_each<R: Record>(&self, records: impl Walk<R>) -> Result<usize> {
        records.map(|found| self.remove::<R>(&found?.0).map(|()| 1)).sum()
    }

    pub(crate) fn remove_under<R: Record>(&self, prefix: &str) -> Result<()> {
        self.remove_each(self.under::<R>(prefix)).map(drop)
    }

    /// Reads all the records [`under`](Self::under) a prefix at once.
    pub(crate) fn all<R: Record>(&self, prefix: &str) -> Result<Vec<R>> {
        self.under(prefix).records().collect()
    }

    /// The records whose keys start with `prefix`, in order and with their keys.
    pub(crate) fn under<R: Record>(&self, prefix: &str) -> impl Walk<R> + use<'_, 'a, R> {
        self.walk(prefixed(prefix), Order::Ascending)
    }

    pub(crate) fn walk<R: Record>(&self, keys: Range<String>, order: Order) -> impl Walk<R> {
        let pages = self.pages(full::<R>(&keys.start)..full::<R>(&keys.end), order);
        flatten(pages).map(|found| self.decode(found?))
    }

    /// The records on a list, by rank and then by key.
    pub(crate) fn list<R: Record>(
        &self,
        list: &str,
        order: Order,
    ) -> impl Walk<R> + use<'_, 'a, R> {
        self.listed(list, ANY_RANK, order)
    }

    /// The part of a [`list`](Self::list) that has these ranks.
    pub(crate) fn listed<R: Record>(
        &self,
        list: &str,
        ranks: RangeInclusive<i64>,
        order: Order,
    ) -> impl Walk<R> + use<'_, 'a, R> {
        let [first, last] = [ranks.start(), ranks.end()].map(|rank| entry::<R>(list, *rank, ""));
        let records = self.pages(first..prefixed(&last).end, order).map(|page| {
            let full_key = |(_, key): Pair| full::<R>(&String::from_utf8_lossy(&key));
            let keys: Vec<_> = page?.into_iter().map(full_key).collect();
            self.load(&keys.iter().map(String::as_str).collect::<Vec<_>>())
        });
        flatten(records).map(|found| self.decode(found?))
    }

    pub(crate) fn blob(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.load(&[&blob(name)])?.pop().map(|(_, bytes)| bytes))
    }

    /// Reads a blob that a record refers to. A missing blob means that the store is damaged.
    pub(crate) fn needed_blob(&self, name: &str) -> Result<Vec<u8>> {
        self.blob(name)?.ok_or_else(|| damaged(format!("{name} is missing")))
    }

    /// Stores a blob, or removes it for `None`.
    pub(crate) fn set_blob(&self, name: &str, bytes: Option<&[u8]>) {
        self.set(blob(name), bytes.map(Into::into));
    }

    pub(crate) fn set(&self, key: String, value: Option<Vec<u8>>) {
        self.changes.borrow_mut().insert(key, value);
    }

    pub(crate) fn disk(&self) -> Option<Disk> {
        self.keyspace.borrow().disk()
    }

    /// Fails unless the disk has space for this many bytes of new messages.
    pub(crate) fn expect_space(&self, bytes: u64) -> Result<()> {
        let fits = self.disk().is_none_or(|disk| disk.takes(bytes));
        if fits { Ok(()) } else { Err(problem!("store_failed-full")) }
    }

    pub(crate) fn scan(&self, keys: &Range<String>, order: Order, most: u32) -> Result<Vec<Pair>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        if self.changes.borrow().range(keys.clone()).next().is_some() {
            self.flush()?;
        }
        self.keyspace.borrow_mut().scan(keys, order, most)
    }

    /// Visits every entry in `keys`, in order. `visit` may change the entry that it is given.
    pub(crate) fn for_each(
        &self,
        mut keys: Range<String>,
        mut visit: impl FnMut(Pair) -> Result<()>,
    ) -> Result<()> {
        while let page = self.scan(&keys, Order::Ascending, VALUE_PAGE)?
            && let Some((last, _)) = page.last()
        {
            keys.start = after(last);
            page.into_iter().try_for_each(&mut visit)?;
        }
        Ok(())
    }

    fn pages(
        &self,
        mut keys: Range<String>,
        order: Order,
    ) -> impl Iterator<Item = Result<Vec<Pair>>> {
        let mut size = Some(FIRST_PAGE);
        std::iter::from_fn(move || {
            let most = size.take()?;
            let page = self.scan(&keys, order, most);
            if let Some((last, _)) = page.as_ref().ok().and_then(|page| page.get(most as usize - 1))
            {
                match order {
                    Order::Ascending => keys.start = after(last),
                    Order::Descending => keys.end.clone_from(last),
                }
                size = Some(LARGEST_PAGE.min(most * 4));
            }
            Some(page)
        })
    }

    /// Returns the entries for the keys that exist, in the order of `keys`.
    pub(crate) fn load(&self, keys: &[&str]) -> Result<Vec<Pair>> {
        let changes = self.changes.borrow();
        let unchanged: Vec<_> =
            keys.iter().copied().filter(|key| !changes.contains_key(*key)).collect();
        let mut stored = HashMap::new();
        if !unchanged.is_empty() {
            stored.extend(self.keyspace.borrow_mut().get(&unchanged)?);
        }
        let pair = |key: &&str| match changes.get(*key) {
            Some(value) => Some((key.to_string(), value.clone()?)),
            None => stored.remove_entry(*key),
        };
        Ok(keys.iter().filter_map(pair).collect())
    }

    fn decode<R: Record>(&self, (full_key, json): Pair) -> Result<(String, R)> {
        let key = full_key[R::KIND.len() + 1..].to_owned();
        let record = serde_json::from_slice(&json).map_err(damaged)?;
        self.entries.borrow_mut().entry(full_key).or_insert_with(|| entries(&key, &record));
        Ok((key, record))
    }

    /// Loads the lists that a stored record is on, unless they are already known.
    fn load_lists<R: Record>(&self, key: &str) -> Result<()> {
        let is_known = self.entries.borrow().contains_key(&full::<R>(key));
        if is_known { Ok(()) } else { self.get::<R>(key).map(drop) }
    }

    fn update_lists<R: Record>(&self, key: &str, new: Vec<String>) {
        let old = self.entries.borrow_mut().insert(full::<R>(key), new.clone()).unwrap_or_default();
        for entry in new.iter().filter(|entry| !old.contains(entry)) {
            self.set(entry.clone(), Some(key.into()));
        }
        for entry in old.into_iter().filter(|entry| !new.contains(entry)) {
            self.set(entry, None);
        }
    }

    fn flush(&self) -> Result<()> {
        let changes = self.changes.take();
        if changes.is_empty() { Ok(()) } else { self.keyspace.borrow_mut().write(changes) }
    }
}

/// Records with their keys, read a page at a time. During a walk, change only the records that it
/// has already returned.
pub(crate) trait Walk<R>: Iterator<Item = Result<(String, R)>> + Sized {
    fn records(self) -> impl Iterator<Item = Result<R>> {
        self.map(|found| found.map(|(_, record)| record))
    }

    fn first(self) -> Result<Option<R>> {
        self.records().next().transpose()
    }
}

impl<R, I: Iterator<Item = Result<(String, R)>>> Walk<R> for I {}

fn flatten(pages: impl Iterator<Item = Result<Vec<Pair>>>) -> impl Iterator<Item = Result<Pair>> {
    pages.flat_map(|page| match page {
        Ok(pairs) => pairs.into_iter().map(Ok).collect(),
        Err(problem) => vec![Err(problem)],
    })
}

fn full<R: Record>(key: &str) -> String {
    format!("{} {key}", R::KIND)
}

fn entry<R: Record>(list: &str, rank: i64, key: &str) -> String {
    format!("{}.{list} {:019} {key}", R::KIND, rank.max(0))
}

fn entries<R: Record>(key: &str, record: &R) -> Vec<String> {
    record.lists().iter().map(|(list, rank)| entry::<R>(list, *rank, key)).collect()
}

pub(crate) fn blob(name: &str) -> String {
    format!("blob {name}")
}
