//! Backs up, restores and moves a whole store, without opening a runtime on it.

use std::path::Path;

use eclusa_core::{Result, problem};
use eclusa_engine::plugin_files::PluginFiles;
use eclusa_store::{PluginRow, Restored, Store, StoreLocation};

use crate::{Builder, StoreKind};

impl Builder {
    /// Writes a snapshot of the store to a new, owner-only file, and returns its size in bytes.
    /// This is safe while the store is in use. The backup does not contain the encryption key.
    ///
    /// Fails with `in_use` if the file exists, `io_failed` if it cannot be created, or `not_found`
    /// if the store is empty.
    pub async fn back_up_store(self, file: impl AsRef<Path>) -> Result<u64> {
        let (store, _) = Store::open(self.place()).await?;
        let files = PluginFiles::open(&self.folder, &store)?;
        let done = store.back_up(file.as_ref(), async |digest| files.get(digest).await).await;
        store.close().await;
        done
    }

    /// Restores the store from a backup of either backend.
    ///
    /// Messages that were pending in the backup may have been written since. They block their
    /// queues with `message_in_doubt`, until they are retried or discarded. A token works only if
    /// it worked in the replaced store, or once it is [confirmed](crate::Runtime::confirm_token).
    ///
    /// Fails with `io_failed` if the file cannot be read, or with `in_use` if the store is in use,
    /// or is not empty while `replaces` is false.
    pub async fn restore_store(self, file: impl AsRef<Path>, replaces: bool) -> Result<Restored> {
        Store::restore(self.place(), file.as_ref(), replaces, async |store, digest, plugin| {
            PluginFiles::open(&self.folder, store)?.put(digest, plugin).await
        })
        .await
    }

    /// Moves the whole store between the data folder and the replica set that
    /// [`store`](Self::store) names. Returns the number of bytes moved.
    ///
    /// The old store can no longer be opened. To finish an interrupted move, call this again.
    ///
    /// Fails with `config_invalid` if no replica set is named, `not_found` if the source is empty,
    /// or `in_use` if either store is in use or the target is not empty.
    pub async fn move_store(self, to: StoreKind) -> Result<u64> {
        let uri = self.store.as_ref().ok_or_else(|| problem!("config_invalid-no_store"))?;
        let ends = match to {
            StoreKind::Sqlite => [Some(uri), None],
            StoreKind::MongoDb => [None, Some(uri)],
        };
        let ends = ends.map(|uri| StoreLocation { uri, ..self.place() });
        Store::transfer(ends, async |source, target| {
            let from = PluginFiles::open(&self.folder, source)?;
            let to = PluginFiles::open(&self.folder, target)?;
            for PluginRow { digest, .. } in source.plugins.all().await? {
                to.put(&digest, from.get(&digest).await?).await?;
            }
            Ok(())
        })
        .await
    }
}
