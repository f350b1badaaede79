//! Upgrades a store to this release: its format, and its applications' built-in plugin.

mod application;

use eclusa_config::BUILT_IN;
use eclusa_core::Result;
use eclusa_engine::application::Host;
use eclusa_sandbox::plugin::{BUILT_IN_DIGEST, BUILT_IN_FILE, Manifest};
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
        let this_build = register(host).await?;
        let is_due = match store.plugins.built_in(BUILT_IN).await? {
            Some(current) => supersedes(&this_build, &current) && self.is_allowed(store).await?,
            None => true,
        };
        if is_due {
            let _editing = host.lock_config().await?;
            store.plugins.set_built_in(this_build).await?;
        }
        Ok(())
    }

    async fn is_allowed(self, store: &Store) -> Result<bool> {
        Ok(self == Self::Now || !store.is_used_by_others().await?)
    }
}

/// Stores the built-in plugin like any other plugin, so that an application can roll back to it
/// after a later upgrade. Storing it changes no application.
async fn register(host: &Host) -> Result<PluginRow> {
    let version = Manifest::built_in_version();
    if let Some(row) = host.store.plugins.get(BUILT_IN, &version).await? {
        return Ok(row);
    }
    let _editing = host.lock_config().await?;
    host.plugin_files.put(BUILT_IN_DIGEST, BUILT_IN_FILE.into()).await?;
    let row = PluginRow {
        name: BUILT_IN.into(),
        version,
        digest: BUILT_IN_DIGEST.into(),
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
