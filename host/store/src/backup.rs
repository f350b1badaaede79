//! A copy of the whole store at one instant, in one file, and the way back from it.
//!
//! The file is a SQLite database, whichever backend it came from. Its one table has every key of the
//! store, the plugins' files under the keys that a shared store gives them, and a checksum.

mod archive;

use std::path::Path;
use std::sync::Arc;

use eclusa_core::cores::blocking;
use eclusa_core::message::MessageState;
use eclusa_core::{Problem, Result, Role, problem};
use serde::Serialize;
use serde_json::json;

use self::archive::Archive;
use crate::chunk::{Chunk, Outcome};
use crate::header::{FORMAT, Header, State};
use crate::keyspace::{Access, Order, after, prefixed};
use crate::ledger::Ledger;
use crate::moving::{PAGE, copied_keys};
use crate::records::{ANY_RANK, Tx, Walk, blob};
use crate::token::KnownTokens;
use crate::{AuditEvent, Place, PluginRow, Queue, Store, now, plugin};

/// The code of [`restored`].
pub(crate) const IN_DOUBT: &str = "message_in_doubt";

/// The chunks that one transaction holds back.
const CHANGES: usize = 200;

/// What a restore did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Restored {
    /// The size of the records.
    pub bytes: u64,
    /// The messages that were pending in the backup, and now wait for an operator.
    pub in_doubt: u64,
    /// One for each job that has such messages, and one for any tokens that await confirmation.
    pub warnings: Vec<Problem>,
}

/// Why a restored message is not sent.
pub(crate) fn restored(queue: &Queue) -> Problem {
    problem!("message_in_doubt", job = queue.job)
}

impl Store {
    /// Writes a new file, and counts its bytes. `file_of` gives a plugin's file by its digest.
    pub async fn back_up(
        &self,
        path: &Path,
        file_of: impl AsyncFn(&str) -> Result<Vec<u8>>,
    ) -> Result<u64> {
        if self.is_vacant().await? {
            return Err(problem!("not_found-backup"));
        }
        let path = path.to_owned();
        let copy = move |tx: &Tx| {
            let header = Header::load(tx)?;
            header.state.expect_in_use()?;
            let archive = Archive::create(&path, header)?;
            for mut keys in copied_keys() {
                while let page = tx.scan(&keys, Order::Ascending, PAGE)?
                    && let Some((last, _)) = page.last()
                {
                    keys.start = after(last);
                    page.iter().try_for_each(|(key, value)| archive.put(key, value))?;
                }
            }
            Ok((archive, tx.under::<PluginRow>("").records().collect::<Result<Vec<_>>>()?))
        };
        let (archive, plugins) = self.db.transact(Access::Snapshot, copy).await?;
        for PluginRow { digest, .. } in plugins {
            let file = file_of(&digest).await?;
            archive.put(&blob(&plugin::file(&digest)), &file)?;
        }
        blocking(move || archive.finish()).await
    }

    /// Fills the store from a backup. Nothing can open it until that is
    /// done, and one that was cut off can be made again. `shelve` takes each plugin's digest and file.
    pub async fn restore(
        place: Place<'_>,
        path: &Path,
        replaces: bool,
        shelve: impl AsyncFn(&Arc<Self>, &str, Vec<u8>) -> Result<()>,
    ) -> Result<Restored> {
        let path = path.to_owned();
        let (archive, header) = blocking(move || Archive::open(&path)).await?;
        let (store, _opening) = Self::connect(place).await?;
        let restore = async {
            let present = store.header().await?;
            let was_cut_off = present.state == State::Arriving && present.id == header.id;
            if !(replaces || was_cut_off || store.is_vacant().await?) {
                return Err(problem!("in_use-restore"));
            }
            let _alone = store.alone().await?;
            // A store that is damaged, or half restored, knows of no token.
            let tokens = match present.state {
                State::InUse => store.db.read(KnownTokens::load).await.unwrap_or_default(),
                _ => KnownTokens::default(),
            };
            store.set_header(Header { format: FORMAT, state: State::Arriving, ..header }).await?;
            store.clear().await?;

            let files = blob(&plugin::file(""));
            let mut done = Restored::default();
            for mut keys in copied_keys() {
                while let batch = archive.next_batch(&mut keys)?
                    && !batch.is_empty()
                {
                    done.bytes += batch.iter().map(|(_, value)| value.len() as u64).sum::<u64>();
                    store
                        .apply(batch.into_iter().map(|(key, value)| (key, Some(value))).collect())
                        .await?;
                }
            }
            let mut keys = prefixed(&files);
            while let batch = archive.next_batch(&mut keys)?
                && !batch.is_empty()
            {
                for (key, file) in batch {
                    shelve(&store, &key[files.len()..], file).await?;
                }
            }
            store.hold_pending(&mut done).await?;
            let unknown =
                store.db.transact(Access::DURABLE, move |tx: &Tx| tokens.impose(tx)).await?;
            if !unknown.is_empty() {
                done.warnings.push(problem!("token_unconfirmed", names = unknown.join(", ")));
            }
            // It keeps the backup's format, so that it is upgraded when it is next opened.
            store.set_header(Header { state: State::InUse, ..header }).await.map(|()| done)
        };
        let done = restore.await;
        store.close().await;
        done
    }

    /// A reader's messages are left as they are, since it expects some to come again.
    async fn hold_pending(&self, done: &mut Restored) -> Result<()> {
        let restored_at = now();
        let mut ledgers = self.db.read(Ledger::busy).await?;
        ledgers.retain(|ledger| ledger.queue.role == Role::Delivery && ledger.sums.pending > 0);
        self.db.transact(Access::DURABLE, lose_trace).await?;
        for Ledger { queue, sums, .. } in ledgers {
            done.in_doubt += sums.pending;
            done.warnings.push(restored(&queue));
            let mut next = Some(*ANY_RANK.start());
            while let Some(first) = next {
                let queue = queue.clone();
                let hold = move |tx: &Tx| hold(tx, &queue, first, restored_at);
                next = self.db.transact(Access::DURABLE, hold).await?;
            }
        }
        let audit_event = AuditEvent::new(crate::SYSTEM, "store.restore").of("store");
        let audit_event = audit_event.after(json!({ "in_doubt": done.in_doubt }));
        self.db.transact(Access::DURABLE, move |tx: &Tx| audit_event.record(tx)).await
    }
}

/// Notes that any job may have written, since the backup, what its outbox has no trace of.
fn lose_trace(tx: &Tx) -> Result<()> {
    tx.under::<Ledger>("").records().try_for_each(|ledger| {
        let mut ledger = ledger?;
        ledger.untraced = ledger.sequence;
        ledger.save(tx)
    })
}

/// Holds some of a queue's pending messages from the sequence `first` on, and says where to go on.
fn hold(tx: &Tx, queue: &Queue, first: i64, restored_at: i64) -> Result<Option<i64>> {
    let restored = Arc::new(Outcome::Restored);
    let mut next = None;
    for chunk in
        Chunk::pending(tx, queue, first..=i64::MAX, Order::Ascending).records().take(CHANGES)
    {
        let mut chunk = chunk?;
        for at in chunk.indices(MessageState::Pending) {
            chunk.outcomes[at] = restored.clone();
        }
        // If they are sent, a document that is stored already is no duplicate.
        chunk.in_doubt_since.get_or_insert(restored_at);
        chunk.attempted_at = Some(restored_at);
        chunk.is_unsettled = false;
        next = Some(chunk.sequence + 1);
        chunk.save(tx)?;
    }
    Ok(next)
}
