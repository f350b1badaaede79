//! Loads a plugin's file, through the compile cache, into a guest that is ready to call.

mod built_in;
mod compile;
mod manifest;
mod signature;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

pub use built_in::{BUILD, BUILT_INS, BuiltIn};
pub use compile::{Compiler, compile};
use eclusa_config::Limits;
use eclusa_core::cores::blocking;
use eclusa_core::folder::Folder;
use eclusa_core::{Catalogue, Result, Role, problem};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
#[cfg(feature = "fuzzing")]
pub use signature::fuzz;
pub use signature::{SigningKey, check_signature, parse_public_key, split_signature};
use tokio::sync::{OnceCell, Semaphore};
use wasmtime::component::Component;

pub use self::manifest::Manifest;
use crate::{Caller, Guest, Sandbox, Usage};

pub struct Plugin {
    pub manifest: Manifest,
    pub catalogue: Arc<Catalogue>,
    pub guest: Guest,
    pub imports: Vec<String>,
}

pub struct Plugins {
    sandbox: Sandbox,

    /// Holds native code that runs unchecked, so only its owner may have write access.
    cache: Arc<Folder>,
    compiler: Option<Compiler>,
    /// Allows one compilation at a time, which leaves CPU for the running jobs.
    compiling: Semaphore,
    /// Keyed by digest, so that applications share a loaded plugin.
    loaded: Mutex<HashMap<String, Arc<OnceCell<Arc<Plugin>>>>>,
}

impl Plugins {
    pub fn open(cache: &Path, compiler: Option<Compiler>) -> Result<Self> {
        let cache = Arc::new(Folder::open(cache)?);
        if cache.was_shared {
            cache.remove_all("");
        }
        Ok(Self {
            sandbox: Sandbox::new()?,
            cache,
            compiler,
            compiling: Semaphore::new(1),
            loaded: Mutex::default(),
        })
    }

    /// Loads a plugin. Its file is read only if it has to be compiled.
    pub async fn load(
        &self,
        digest: &str,
        file: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<Arc<Plugin>> {
        let cell = self.loaded.lock().entry(digest.to_owned()).or_default().clone();
        let load = || async { self.link(digest, &self.component(digest, file).await?).await };
        cell.get_or_try_init(load).await.cloned()
    }

    /// Removes a plugin's compiled code. Calls in flight go on.
    pub fn forget(&self, digest: &str) {
        self.loaded.lock().remove(digest);

        self.cache.remove_all(digest);
    }

    async fn link(&self, digest: &str, component: &Component) -> Result<Arc<Plugin>> {
        let guest = self.sandbox.link(component)?;
        let caller = Caller {
            job: String::new(),
            plugin: digest[..12].into(),
            catalogue: Catalogue::new(|_| String::new()).into(),
            limits: Limits::default(),
            cores: eclusa_core::cores::share(),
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

    async fn component(
        &self,
        digest: &str,
        file: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<Component> {
        let engine = self.sandbox.engine().clone();
        let name = format!("{digest}-{:016x}.cwasm", self.sandbox.compatibility());
        let path = self.cache.path.join(&name);
        // SAFETY: only this user can write to the folder, and only this function does. It writes
        // each file atomically and never changes it. Code from another engine is refused.
        if let Ok(component) = unsafe { Component::deserialize_file(&engine, path) } {
            return Ok(component);
        }
        let file = file.await?;
        let _permit = self.compiling.acquire().await;
        tracing::debug!(digest, "compiling a plugin");
        let compiler = self.compiler.as_ref().filter(|_| BuiltIn::with_digest(digest).is_none());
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
pub fn digest(file: &[u8]) -> String {
    hex::encode(Sha256::digest(file))
}
