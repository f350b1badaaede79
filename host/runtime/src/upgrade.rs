//! Upgrades a store to this release: its format, and its applications' built-in plugins.

mod application;

use eclusa_config::BUILT_IN;
use eclusa_core::Result;
use eclusa_engine::application::Host;
use eclusa_sandbox::plugin::{BUILT_INS, BuiltIn};
use eclusa_store::{PluginRow, SYSTEM, Store};
use jiff::Timestamp;

/// When a store of an older release is upgraded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Upgrade {
    /// Only if no other process is using the store.
    IfUnused,
    Now,
}

impl Upgrade {
    pub(crate) async fn apply(self, host: &Host) -> Result<()> {
        let store = &host.store;
        if store.has_older_format().await? {
            if !self.is_allowed(store).await? {
                return Ok(());
            }
            let key = application::key(host).await?;
            store.upgrade(move |name, row| application::convert(name, row, key.as_ref())).await?;
        }
        for built_in in &BUILT_INS {
            let current = store.plugins.built_in(built_in.name).await?;
            // A store gets the others when it first needs them.
            if current.is_none() && built_in.name != BUILT_IN {
                continue;
            }
            let this_build = match store.plugins.get(built_in.name, &built_in.version()).await? {
                Some(row) => row,
                None => {
                    let _editing = host.lock_config().await?;
                    register(host, built_in).await?
                }
            };
            let is_due = match current {
                Some(current) => {
                    supersedes(&this_build, &current) && self.is_allowed(store).await?
                }
                None => true,
            };
            if is_due {
                let _editing = host.lock_config().await?;
                store.plugins.set_built_in(this_build).await?;
            }
        }
        Ok(())
    }

    async fn is_allowed(self, store: &Store) -> Result<bool> {
        Ok(self == Self::Now || !store.is_used_by_others().await?)
    }
}

/// Stores a built-in plugin that an application is about to be saved with, unless the store has it.
/// The caller holds the lease on the configuration.
pub(crate) async fn adopt(host: &Host, built_in: &BuiltIn) -> Result<()> {
    let plugins = &host.store.plugins;
    if plugins.get(built_in.name, &built_in.version()).await?.is_none() {
        let row = register(host, built_in).await?;
        if plugins.built_in(built_in.name).await?.is_none() {
            plugins.set_built_in(row).await?;
        }
    }
    Ok(())
}

/// Stores a built-in plugin like any other plugin, so that an application can roll back to it
/// after a later upgrade. Storing it changes no application.
async fn register(host: &Host, built_in: &BuiltIn) -> Result<PluginRow> {
    host.plugin_files.put(built_in.digest, built_in.file.into()).await?;
    let row = PluginRow {
        name: built_in.name.into(),
        version: built_in.version(),
        digest: built_in.digest.into(),
        built_in: true,
        signature: None,
        added_at: Timestamp::now(),
    };
    host.store.plugins.add(row.clone(), SYSTEM).await.map(|()| row)
}

/// Whether `this_build` is newer. Of two builds of one version, the one stored later is newer.
fn supersedes(this_build: &PluginRow, current: &PluginRow) -> bool {
    let order = this_build.version.cmp_precedence(&current.version);
    this_build.version != current.version
        && order.then(this_build.added_at.cmp(&current.added_at)).is_gt()
}
