//! Where plugins' files are kept, each under its digest.

use std::path::Path;
use std::sync::Arc;

use eclusa_core::cores::blocking;
use eclusa_core::folder::Folder;
use eclusa_core::{Result, problem};
use eclusa_store::Store;

pub enum PluginFiles {
    Folder(Arc<Folder>),
    /// A shared store holds the files, so that every host can read them.
    Store(Arc<Store>),
}

impl PluginFiles {
    pub fn open(data: &Path, store: &Arc<Store>) -> Result<Self> {
        if store.is_shared() {
            return Ok(Self::Store(store.clone()));
        }
        Ok(Self::Folder(Folder::open(&data.join("plugins"))?.into()))
    }

    /// Fails unless the file still has its digest.
    pub async fn get(&self, digest: &str) -> Result<Vec<u8>> {
        let file = match self {
            Self::Store(store) => store.plugins.file(digest).await?,
            Self::Folder(folder) => {
                let folder = folder.clone();
                let name = name(digest);
                blocking(move || folder.read(&name)).await?
            }
        };
        let (found, file) =
            blocking(move || Ok((eclusa_sandbox::plugin::digest(&file), file))).await?;
        if found == digest {
            Ok(file)
        } else {
            Err(problem!("plugin_invalid-damaged", digest = digest))
        }
    }

    pub async fn put(&self, digest: &str, file: Vec<u8>) -> Result<()> {
        match self {
            Self::Store(store) => store.plugins.set_file(digest, Some(file)).await,
            Self::Folder(folder) => {
                let folder = folder.clone();
                let name = name(digest);
                blocking(move || folder.write(&name, &file)).await
            }
        }
    }

    /// Errors are ignored, since a leftover file only wastes space.
    pub async fn remove(&self, digest: &str) {
        match self {
            Self::Store(store) => drop(store.plugins.set_file(digest, None).await),
            Self::Folder(folder) => folder.remove_all(digest),
        }
    }
}

fn name(digest: &str) -> String {
    format!("{digest}.wasm")
}
