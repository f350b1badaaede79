//! Loads a plugin's file, through the compile cache, into a guest that is ready to call.

mod built_in;
mod compile;
mod manifest;
mod signature;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};

pub use built_in::{BUILD, BUILT_INS, BuiltIn};
pub use compile::{Compiler, compile};
use eclusa_config::Limits;
use eclusa_core::cores::blocking;
use eclusa_core::folder::Folder;
use eclusa_core::{Catalogue, Result, Role, problem};
use parking_lot::Mutex;
use semver::{BuildMetadata, Version};
use sha2::{Digest, Sha256};
#[cfg(feature = "fuzzing")]
pub use signature::fuzz;
pub use signature::{SigningKey, check_signature, parse_public_key, split_signature};
use tokio::sync::{OnceCell, Semaphore};
use wasmtime::component::Component;

pub use self::manifest::Manifest;
use crate::{Caller, Guest, Sandbox, Usage};

/// The name of the span that lasts while a plugin is compiled, for a front end to show progress.
pub const COMPILING: &str = "compiling";

/// The start of the cache's name for the last file that was compiled without being added.
const UNADDED: &str = "unadded-";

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
    /// The plugins that are not in the store, for as long as somebody holds them.
    unadded: Mutex<Vec<(Version, Weak<Plugin>)>>,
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
            unadded: Mutex::default(),
        })
    }

    /// Loads a plugin. Its file is read only if it has to be compiled.
    pub async fn load(
        &self,
        digest: &str,
        file: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<Arc<Plugin>> {
        let cell = self.loaded.lock().entry(digest.to_owned()).or_default().clone();
        let load = || async { self.link(digest, &self.component(digest, file, true).await?).await };
        cell.get_or_try_init(load).await.cloned()
    }

    /// Loads a plugin that is not in the store. [`find_unadded`](Self::find_unadded) knows it by the
    /// returned version, which has the start of its digest as build metadata.
    pub async fn load_unadded(
        &self,
        digest: &str,
        file: Vec<u8>,
    ) -> Result<(Arc<Plugin>, Version)> {
        let component = self.component(digest, async { Ok(file) }, false).await?;
        let plugin = self.link(digest, &component).await?;
        let build = BuildMetadata::new(&digest[..12]).unwrap_or_default();
        let version = Version { build, ..plugin.manifest.version.clone() };
        let mut unadded = self.unadded.lock();
        unadded.retain(|(_, plugin)| plugin.strong_count() > 0);
        unadded.push((version.clone(), Arc::downgrade(&plugin)));
        Ok((plugin, version))
    }

    pub fn find_unadded(&self, name: &str, version: &Version) -> Option<Arc<Plugin>> {
        let unadded = self.unadded.lock();
        let same = unadded.iter().filter(|(own, _)| own == version);
        same.filter_map(|(_, plugin)| plugin.upgrade()).find(|plugin| plugin.manifest.name == name)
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
        is_added: bool,
    ) -> Result<Component> {
        let engine = self.sandbox.engine().clone();
        let name = format!("{digest}-{:016x}.cwasm", self.sandbox.compatibility());
        let unadded = format!("{UNADDED}{name}");
        let paths = [&name, &unadded].map(|name| self.cache.path.join(name));
        if is_added {
            // A file that was tried before it was added is not compiled twice.
            std::fs::rename(&paths[1], &paths[0]).ok();
        }
        for path in paths {
            // SAFETY: only this user can write to the folder, and only this function does. It writes
            // each file atomically and never changes it. Code from another engine is refused.
            if let Ok(component) = unsafe { Component::deserialize_file(&engine, path) } {
                return Ok(component);
            }
        }
        let file = file.await?;
        let _permit = self.compiling.acquire().await;
        let _span = tracing::warn_span!(COMPILING);
        tracing::debug!(digest, "compiling a plugin");
        let compiler = self.compiler.as_ref().filter(|_| BuiltIn::with_digest(digest).is_none());
        let code = compile::precompile(&engine, compiler, file).await?;
        let cache = self.cache.clone();
        blocking(move || {
            if !is_added {
                cache.remove_all(UNADDED);
            }
            if let Err(problem) = cache.write(if is_added { &name } else { &unadded }, &code) {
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
