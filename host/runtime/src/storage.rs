//! What is done with a store as a whole, without opening a runtime on it.

use std::path::Path;

use eclusa_core::{Result, problem};
use eclusa_engine::plugin_files::PluginFiles;
use eclusa_store::{Place, PluginRow, Restored, Store};

use crate::{Builder, StoreKind};

impl Builder {
    /// Writes all that is stored at one instant to a new, owner-only file, and counts its bytes. It is
    /// safe while the store is in use. The key for passwords is not in it.
    pub async fn back_up_store(self, file: impl AsRef<Path>) -> Result<u64> {
        let (store, _) = Store::open(self.place()).await?;
        let shelf = PluginFiles::open(&self.folder, &store)?;
        let done = store.back_up(file.as_ref(), async |digest| shelf.get(digest).await).await;
        store.close().await;
        done
    }

    /// Fills the store from such a file, which either backend may have written. Nothing may be using
    /// the store, and unless it `replaces` what is there, it must be empty.
    ///
    /// The messages that were pending may have been written since. They hold their queues up with
    /// `message_in_doubt`, until they are retried or discarded. A token works only if it did in the
    /// store that is replaced, or once it is [confirmed](crate::Runtime::confirm_token).
    pub async fn restore_store(self, file: impl AsRef<Path>, replaces: bool) -> Result<Restored> {
        Store::restore(self.place(), file.as_ref(), replaces, async |store, digest, plugin| {
            PluginFiles::open(&self.folder, store)?.put(digest, plugin).await
        })
        .await
    }

    /// Moves all that is stored between the data folder and the replica set that
    /// [`store`](Self::store) names, and counts the bytes. Nothing may be using either.
    ///
    /// The store that was left refuses to open from then on. To finish a move that was cut off,
    /// make it again.
    pub async fn move_store(self, to: StoreKind) -> Result<u64> {
        let uri = self.store.as_ref().ok_or_else(|| problem!("config_invalid-no_store"))?;
        let ends = match to {
            StoreKind::Sqlite => [Some(uri), None],
            StoreKind::MongoDb => [None, Some(uri)],
        };
        Store::transfer(ends.map(|uri| Place { uri, ..self.place() }), async |source, target| {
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
