//! Plugins: from a file, by way of the compile cache, to a guest that is ready to call.

mod compile;
mod folder;
mod manifest;
mod shelf;
mod signature;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

pub use compile::{Compiler, compile};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
pub use signature::SigningKey;
#[cfg(feature = "fuzzing")]
pub use signature::fuzz;
pub(crate) use signature::{check_signature, parse_public_key, split_signature};
use tokio::sync::{OnceCell, Semaphore};
use wasmtime::component::Component;

use self::folder::Folder;
pub(crate) use self::manifest::Manifest;
pub(crate) use self::shelf::Shelf;
use crate::config::{Limits, Role};
use crate::problem::{Catalogue, Result, problem};
use crate::sandbox::{Caller, Guest, Sandbox, Usage};
use crate::store::blocking;

/// A constant would be copied into the binary for each place that uses it.
pub(crate) static BUILT_IN_FILE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mongodb.wasm"));
pub(crate) const BUILT_IN_DIGEST: &str = env!("ECLUSA_BUILT_IN_DIGEST");

pub(crate) struct Plugin {
    pub(crate) manifest: Manifest,
    pub(crate) catalogue: Arc<Catalogue>,
    pub(crate) guest: Guest,
    pub(crate) imports: Vec<String>,
}

pub(crate) struct Plugins {
    sandbox: Sandbox,
    pub(crate) files: Shelf,
    /// Native code, which runs unchecked: only its owner may be able to write here.
    cache: Arc<Folder>,
    compiler: Option<Compiler>,
    /// One compilation at a time leaves room for the traffic.
    compiling: Semaphore,
    /// By digest, so that any number of applications share one.
    loaded: Mutex<HashMap<String, Arc<OnceCell<Arc<Plugin>>>>>,
}

impl Plugins {
    pub(crate) fn open(files: Shelf, cache: &Path, compiler: Option<Compiler>) -> Result<Self> {
        let cache = Folder::open(cache)?.into();
        Ok(Self {
            sandbox: Sandbox::new()?,
            files,
            cache,
            compiler,
            compiling: Semaphore::new(1),
            loaded: Mutex::default(),
        })
    }

    /// Loads a plugin whose file is kept here.
    pub(crate) async fn load(&self, digest: &str) -> Result<Arc<Plugin>> {
        self.load_from(digest, self.file(digest)).await
    }

    /// Loads a plugin. Its file is read only if it has to be compiled.
    pub(crate) async fn load_from(
        &self,
        digest: &str,
        file: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<Arc<Plugin>> {
        let cell = self.loaded.lock().entry(digest.to_owned()).or_default().clone();
        let load = || async { self.link(digest, &self.component(digest, file).await?).await };
        cell.get_or_try_init(load).await.cloned()
    }

    /// Removes a plugin's file and its compiled code. Calls in flight go on.
    pub(crate) async fn forget(&self, digest: &str) {
        self.loaded.lock().remove(digest);
        self.files.remove(digest).await;
        self.cache.remove_all(digest);
    }

    /// Links a component, and asks it what it is.
    async fn link(&self, digest: &str, component: &Component) -> Result<Arc<Plugin>> {
        let guest = self.sandbox.link(component)?;
        let caller = Caller {
            job: String::new(),
            plugin: digest[..12].into(),
            catalogue: Catalogue::new(|_| String::new()).into(),
            limits: Limits::default(),
            cores: crate::cores::share(),
            usage: Usage::default(),
        };
        let manifest = Manifest::parse(&guest.describe(&caller.into()).await?, digest)?;
        if !Role::ALL.into_iter().any(|role| guest.has(role)) {
            return Err(problem!("plugin_invalid-exports", found = "eclusa:connector/plugin"));
        }
        let shape = component.component_type();
        let imports = shape.imports(self.sandbox.engine()).map(|(name, _)| name.into()).collect();
        Ok(Arc::new(Plugin { catalogue: manifest.catalogue().into(), manifest, guest, imports }))
    }

    async fn file(&self, digest: &str) -> Result<Vec<u8>> {
        if digest == BUILT_IN_DIGEST {
            return Ok(BUILT_IN_FILE.into());
        }
        self.files.get(digest).await
    }

    async fn component(
        &self,
        digest: &str,
        file: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<Component> {
        let engine = self.sandbox.engine().clone();
        let name = format!("{digest}-{:016x}.cwasm", self.sandbox.compatibility());
        let path = self.cache.path.join(&name);
        // SAFETY: only this user can write to the folder, and only this function does. It puts
        // each file there whole and never changes it. Another engine's code is refused.
        if let Ok(component) = unsafe { Component::deserialize_file(&engine, path) } {
            return Ok(component);
        }
        let file = file.await?;
        let _turn = self.compiling.acquire().await;
        tracing::debug!(digest, "compiling a plugin");
        let compiler = self.compiler.as_ref().filter(|_| digest != BUILT_IN_DIGEST);
        let code = compile::precompile(&engine, compiler, file).await?;
        let cache = self.cache.clone();
        blocking(move || {
            if let Err(problem) = cache.write(&name, &code) {
                tracing::warn!(%problem, "the compiled plugin could not be cached");
            }
            // SAFETY: this engine's own compiler has just made these bytes.
            unsafe { Component::deserialize(&engine, code) }
                .map_err(|error| problem!("internal", cause = error))
        })
        .await
    }
}

/// SHA-256, in hexadecimal.
pub(crate) fn digest(file: &[u8]) -> String {
    hex::encode(Sha256::digest(file))
}
