//! Brings a store to this release: its format, and its applications' built-in plugin.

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
    /// Only if that pulls nothing from under another process.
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
        let own = register(host).await?;
        let is_due = match store.plugins.built_in(BUILT_IN).await? {
            Some(current) => supersedes(&own, &current) && self.is_allowed(store).await?,
            None => true,
        };
        if is_due {
            let _editing = host.editing().await?;
            store.plugins.set_built_in(own).await?;
        }
        Ok(())
    }

    async fn is_allowed(self, store: &Store) -> Result<bool> {
        Ok(self == Self::Now || !store.is_used_by_others().await?)
    }
}

/// The built-in plugin is stored like any other, so it is there to roll back to after an upgrade.
/// Storing it changes no application.
async fn register(host: &Host) -> Result<PluginRow> {
    let version = Manifest::built_in_version();
    if let Some(row) = host.store.plugins.get(BUILT_IN, &version).await? {
        return Ok(row);
    }
    let _editing = host.editing().await?;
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

/// Of two builds of one version, the newer is the one that came to the store later.
fn supersedes(own: &PluginRow, current: &PluginRow) -> bool {
    own.version != current.version
        && own
            .version
            .cmp_precedence(&current.version)
            .then(own.added_at.cmp(&current.added_at))
            .is_gt()
}
