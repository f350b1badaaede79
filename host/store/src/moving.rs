//! Moves a whole store between SQLite and a replica set. The two are never in use at the same time.
//! To finish an interrupted move, run it again.

use std::ops::Range;
use std::sync::Arc;

use eclusa_core::{Result, problem};

use crate::chunk::Chunk;
use crate::header::{Header, State};
use crate::records::{Record, Tx, VALUE_PAGE, Walk, blob};
use crate::{ConnectionRow, Lease, PluginRow, Store, StoreLocation, plugin};
use eclusa_keyspace::{Access, Changes, Order, Pair, after, prefixed};

/// The approximate size of one transaction. Each key counts as [`KEY_COST`] extra bytes.
pub(crate) const BATCH_BYTES: usize = 8 << 20;
pub(crate) const KEY_COST: usize = 2048;

impl Store {
    /// Moves the store at `from` to `to`, and returns the bytes moved. `move_files` moves the files
    /// that are kept outside the records.
    pub async fn transfer(
        [from, to]: [StoreLocation<'_>; 2],
        move_files: impl AsyncFnOnce(&Arc<Self>, &Arc<Self>) -> Result<()>,
    ) -> Result<u64> {
        let open = async |place| {
            let (store, _) = Self::connect(place).await?;
            store.header().await.map(|header| (store, header))
        };
        let source = open(from).await?;
        let target = open(to).await?;
        let moved = Self::transfer_between(&source, &target, move_files).await;
        tokio::join!(source.0.close(), target.0.close());
        moved
    }

    async fn transfer_between(
        (source, leaving): &(Arc<Self>, Header),
        (target, arriving): &(Arc<Self>, Header),
        move_files: impl AsyncFnOnce(&Arc<Self>, &Arc<Self>) -> Result<()>,
    ) -> Result<u64> {
        let header = |state| Header { state, ..*leaving };
        let is_same = leaving.id == arriving.id;
        match (leaving.state, arriving.state) {
            (State::Moved, State::Arriving) if is_same => {
                return target.set_header(header(State::InUse)).await.map(|()| 0);
            }
            (State::Moved | State::Arriving, _) => leaving.state.expect_in_use()?,
            _ if source.is_empty().await? => return Err(problem!("not_found-store")),
            (_, State::Moved | State::Arriving) if is_same => {}
            _ if !target.is_empty().await? => return Err(problem!("in_use-store_target")),
            _ => {}
        }
        let _exclusive = (source.lock_exclusive().await?, target.lock_exclusive().await?);
        target.set_header(header(State::Arriving)).await?;
        source.set_header(header(State::Leaving)).await?;
        let copy = async {
            target.clear().await?;
            let bytes = source.write_each(target, stored).await?;
            move_files(source, target).await.map(|()| bytes)
        };
        let copied = copy.await;
        source.set_header(header(if copied.is_ok() { State::Moved } else { State::InUse })).await?;
        let bytes = copied?;
        target.set_header(header(State::InUse)).await.map(|()| bytes)
    }

    /// Whether the store has no user data.
    pub(crate) async fn is_empty(&self) -> Result<bool> {
        let is_empty = |tx: &Tx| {
            Ok(tx.all::<PluginRow>("")?.iter().all(|plugin| plugin.built_in)
                && tx.under::<ConnectionRow>("").first()?.is_none()
                && tx.under::<Chunk>("").first()?.is_none())
        };
        self.db.read(is_empty).await
    }

    pub(crate) async fn lock_exclusive(&self) -> Result<Lease> {
        self.db.backend.exclusive().await?.ok_or_else(|| problem!("in_use-store"))
    }

    pub(crate) async fn set_header(&self, header: Header) -> Result<()> {
        self.db.transact(Access::DURABLE, move |tx| tx.put("", &header)).await
    }

    /// Removes all [`copied_keys`].
    pub(crate) async fn clear(&self) -> Result<()> {
        self.write_each(self, |(key, _)| (key, None)).await.map(drop)
    }

    /// Makes a change in `target` for each of this store's [`copied_keys`].
    async fn write_each(
        &self,
        target: &Self,
        change: fn(Pair) -> (String, Option<Vec<u8>>),
    ) -> Result<u64> {
        let mut total = 0;
        for mut keys in copied_keys() {
            while let (pairs, bytes @ 1..) = self.next_batch(&mut keys).await? {
                target.apply(pairs.into_iter().map(change).collect()).await?;
                total += bytes as u64;
            }
        }
        Ok(total)
    }

    pub(crate) async fn apply(&self, changes: Changes) -> Result<()> {
        let write = move |tx: &Tx| {
            changes.iter().for_each(|(key, value)| tx.set(key.clone(), value.clone()));
            Ok(())
        };
        self.db.transact(Access::DURABLE, write).await
    }

    /// Reads the first batch in `keys`, with its size, and moves the start of `keys` past it.
    async fn next_batch(&self, keys: &mut Range<String>) -> Result<(Vec<Pair>, usize)> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while bytes + batch.len() * KEY_COST < BATCH_BYTES {
            let rest = keys.clone();
            let page = self.db.read(move |tx| tx.scan(&rest, Order::Ascending, VALUE_PAGE)).await?;
            let Some((last, _)) = page.last() else { break };
            keys.start = after(last);
            bytes += page.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
            batch.extend(page);
        }
        Ok((batch, bytes))
    }
}

/// The change that stores an entry.
pub(crate) fn stored((key, value): Pair) -> (String, Option<Vec<u8>>) {
    (key, Some(value))
}

/// All keys except the header and the plugin files.
pub(crate) fn copied_keys() -> [Range<String>; 3] {
    let files = prefixed(&blob(&plugin::file("")));
    let header = prefixed(Header::KIND);
    [String::new()..files.start, files.end..header.start, header.end..prefixed("").end]
}
