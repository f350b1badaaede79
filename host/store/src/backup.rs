//! Backup and restore. A backup is a copy of the whole store at one instant, in one file.
//!
//! The file is a SQLite database for either backend. Its one table has every key of the store, the
//! plugin files under the keys that a shared store gives them, and a checksum.

mod archive;

use std::path::Path;
use std::sync::Arc;

use eclusa_core::cores::blocking;
use eclusa_core::message::MessageState;
use eclusa_core::{JobName, Problem, Result, Role, problem};
use serde::Serialize;
use serde_json::json;

use self::archive::Archive;
use crate::chunk::{Chunk, Outcome};
use crate::header::{FORMAT, Header, State};
use crate::ledger::Ledger;
use crate::moving::{copied_keys, stored};
use crate::records::{ANY_RANK, Tx, Walk, blob};
use crate::token::KnownTokens;
use crate::{AuditEvent, PluginRow, Queue, Store, StoreLocation, identity, now, plugin};
use eclusa_keyspace::{Access, Order, prefixed};

/// The problem code of [`restored`].
pub(crate) const IN_DOUBT: &str = "message_in_doubt";

/// The most chunks that one transaction marks as restored.
const CHANGES: usize = 200;

/// What a restore did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Restored {
    /// The size of the records.
    pub bytes: u64,
    /// The messages that were pending in the backup, and now wait for an operator.
    pub in_doubt: u64,
    /// One for each job with messages in doubt, and one if any tokens await confirmation.
    pub warnings: Vec<Problem>,
}

/// Why a restored message is not sent.
pub(crate) fn restored(job: &JobName) -> Problem {
    problem!("message_in_doubt", job = job)
}

impl Store {
    /// Writes a new backup file and returns its size. `file_of` reads a plugin file by its digest.
    pub async fn back_up(
        &self,
        path: &Path,
        file_of: impl AsyncFn(&str) -> Result<Vec<u8>>,
    ) -> Result<u64> {
        if self.is_empty().await? {
            return Err(problem!("not_found-backup"));
        }
        let path = path.to_owned();
        let copy = move |tx: &Tx| {
            let header = Header::load(tx)?;
            header.state.expect_in_use()?;
            let archive = Archive::create(&path, header)?;
            for keys in copied_keys() {
                tx.for_each(keys, |(key, value)| archive.put(&key, &value))?;
            }
            Ok((archive, tx.all::<PluginRow>("")?))
        };
        let (archive, plugins) = self.db.transact(Access::Snapshot, copy).await?;
        for PluginRow { digest, .. } in plugins {
            let file = file_of(&digest).await?;
            archive.put(&blob(&plugin::file(&digest)), &file)?;
        }
        blocking(move || archive.finish()).await
    }

    /// Fills the store from a backup. The store cannot be opened until this ends, and an
    /// interrupted restore can be repeated. `save_plugin` gets each plugin's digest and file.
    pub async fn restore(
        place: StoreLocation<'_>,
        path: &Path,
        replaces: bool,
        save_plugin: impl AsyncFn(&Arc<Self>, &str, Vec<u8>) -> Result<()>,
    ) -> Result<Restored> {
        let path = path.to_owned();
        let (archive, header) = blocking(move || Archive::open(&path)).await?;
        let (store, _opening) = Self::connect(place).await?;
        let restore = async {
            let present = store.header().await?;
            let was_cut_off = present.state == State::Arriving && present.id == header.id;
            if !(replaces || was_cut_off || store.is_empty().await?) {
                return Err(problem!("in_use-restore"));
            }
            let _exclusive = store.lock_exclusive().await?;
            // A damaged or half-restored store has no known tokens.
            let tokens = match present.state {
                State::InUse => store.db.read(KnownTokens::load).await.unwrap_or_default(),
                _ => KnownTokens::default(),
            };
            store.set_header(Header { format: FORMAT, state: State::Arriving, ..header }).await?;
            store.clear().await?;

            let files = blob(&plugin::file(""));
            let mut done = Restored::default();
            for mut keys in copied_keys() {
                while let Some(batch) = archive.next_batch(&mut keys)? {
                    done.bytes += batch.iter().map(|(_, value)| value.len() as u64).sum::<u64>();
                    store.apply(batch.into_iter().map(stored).collect()).await?;
                }
            }
            let mut keys = prefixed(&files);
            while let Some(batch) = archive.next_batch(&mut keys)? {
                for (key, file) in batch {
                    save_plugin(&store, &key[files.len()..], file).await?;
                }
            }
            store.hold_pending(&mut done).await?;
            // The backup may have been taken while a service ran, and none runs on this store yet.
            store.db.transact(Access::DURABLE, |tx| tx.remove::<crate::Heartbeat>("")).await?;
            let unknown = store.db.transact(Access::DURABLE, move |tx| tokens.apply(tx)).await?;
            if !unknown.is_empty() {
                done.warnings.push(problem!("token_unconfirmed", names = unknown.join(", ")));
            }
            // The store keeps the backup's format, so it is upgraded when it is next opened.
            store.set_header(Header { state: State::InUse, ..header }).await.map(|()| done)
        };
        let done = restore.await;
        store.close().await;
        done
    }

    /// Holds back the deliveries' pending messages. Not the collectors': readers expect repeats.
    async fn hold_pending(&self, done: &mut Restored) -> Result<()> {
        let restored_at = now();
        let mut ledgers = self.db.read(Ledger::busy).await?;
        ledgers.retain(|ledger| ledger.queue.role == Role::Delivery && ledger.sums.pending > 0);
        self.db.transact(Access::DURABLE, mark_untraced).await?;
        for Ledger { queue, sums, .. } in ledgers {
            done.in_doubt += sums.pending;
            let owned = queue.clone();
            let name = self.db.read(move |tx| identity::name(tx, &owned)).await?;
            done.warnings.push(restored(&name));
            let mut next = Some(*ANY_RANK.start());
            while let Some(first) = next {
                let queue = queue.clone();
                let hold = move |tx: &Tx| hold(tx, &queue, first, restored_at);
                next = self.db.transact(Access::DURABLE, hold).await?;
            }
        }
        let audit_event = AuditEvent::new(crate::SYSTEM, "store.restore").of("store");
        let audit_event = audit_event.after(json!({ "in_doubt": done.in_doubt }));
        self.db.transact(Access::DURABLE, move |tx| audit_event.record(tx)).await
    }
}

/// Records that any job may have made writes since the backup that the outbox does not show.
fn mark_untraced(tx: &Tx) -> Result<()> {
    tx.under::<Ledger>("").records().try_for_each(|ledger| {
        let mut ledger = ledger?;
        ledger.untraced = ledger.sequence;
        ledger.save(tx)
    })
}

/// Holds back some pending messages from the sequence `first` on. Returns where to continue.
fn hold(tx: &Tx, queue: &Queue, first: i64, restored_at: i64) -> Result<Option<i64>> {
    let restored = Arc::new(Outcome::Restored);
    let mut next = None;
    let pending = Chunk::pending(tx, queue, first..=i64::MAX, Order::Ascending);
    for chunk in pending.records().take(CHANGES) {
        let mut chunk = chunk?;
        for at in chunk.indices(MessageState::Pending) {
            chunk.outcomes[at] = restored.clone();
        }
        // If these messages are sent, a document that is already stored is not a duplicate.
        chunk.in_doubt_since.get_or_insert(restored_at);
        chunk.attempted_at = Some(restored_at);
        chunk.is_unsettled = false;
        next = Some(chunk.sequence + 1);
        chunk.save(tx)?;
    }
    Ok(next)
}
