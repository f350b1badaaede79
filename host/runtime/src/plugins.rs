//! Adds, inspects and removes plugins, and manages the trusted signing keys.

use eclusa_core::cores::blocking;
use eclusa_core::{Result, Role, excerpt, problem};
use eclusa_sandbox::plugin::{
    BuiltIn, Plugin, check_signature, digest, parse_public_key, split_signature,
};
use eclusa_store::{Definitions, PluginRow};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::Runtime;

/// One version of a plugin, as a list shows it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PluginSummary {
    /// Its name.
    pub name: String,
    /// Its version. `name@version` always refers to the same digest.
    pub version: String,
    /// The SHA-256 of its file without any signature, in hexadecimal.
    pub digest: String,
    /// Whether it came with this or another build of Eclusa.
    pub built_in: bool,
    /// Whether its file had a signature, by any key.
    pub signed: bool,
    /// When it was added.
    #[cfg_attr(feature = "utoipa", schema(value_type = String, format = DateTime))]
    pub added_at: Timestamp,
    /// The applications that use it.
    pub applications: Vec<String>,
}

/// The details of one version of a plugin.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PluginDetails {
    /// The fields that a list shows too.
    #[serde(flatten)]
    pub summary: PluginSummary,
    /// The roles that it implements.
    pub roles: Vec<Role>,
    /// The interfaces that it imports.
    pub imports: Vec<String>,
    /// A JSON Schema of its settings, by role.
    #[cfg_attr(feature = "utoipa", schema(value_type = Object))]
    pub schemas: Value,
    /// The checkpoint formats that its collector reads.
    pub checkpoint_formats: Vec<u32>,
}

impl PluginDetails {
    pub(crate) fn of(summary: PluginSummary, plugin: &Plugin) -> Self {
        Self {
            summary,
            roles: Role::ALL.into_iter().filter(|role| plugin.guest.has(*role)).collect(),
            imports: plugin.imports.clone(),
            schemas: plugin.manifest.schemas.clone().into(),
            checkpoint_formats: plugin.manifest.checkpoint_formats.clone(),
        }
    }
}

/// A file that is within the size limit, and has any signature that this host requires.
pub(crate) struct Admitted {
    /// Without its signature.
    pub(crate) file: Vec<u8>,
    pub(crate) digest: String,
    pub(crate) signature: Option<String>,
}

impl Runtime {
    /// The maximum file size that [`add_plugin`](Self::add_plugin) accepts, in bytes.
    pub fn plugin_limit(&self) -> u64 {
        self.plugin_limit
    }

    /// Checks, compiles and stores a WebAssembly component. This changes no application.
    ///
    /// Fails with `plugin_invalid` if the file is no valid plugin or its `name@version` is taken,
    /// `plugin_denied` if it lacks a required signature, or `limit_exceeded` if it is too large or
    /// too costly to compile.
    pub async fn add_plugin(&self, file: Vec<u8>) -> Result<PluginDetails> {
        let Admitted { file, digest, signature } = self.admit(file).await?;
        let store = &self.host.store;
        let plugins = &self.host.plugins;
        let add = async {
            let plugin = plugins.load(&digest, async { Ok(file.clone()) }).await?;
            let row = PluginRow {
                name: plugin.manifest.name.clone(),
                version: plugin.manifest.version.clone(),
                digest: digest.clone(),
                built_in: false,
                signature,
                added_at: Timestamp::now(),
            };
            let _editing = self.host.lock_config().await?;
            self.host.plugin_files.put(&digest, file).await?;
            store.plugins.add(row.clone(), &self.who).await.map(|()| row)
        };
        match add.await {
            Ok(row) => self.plugin(&format!("{}@{}", row.name, row.version)).await,
            Err(problem) => self.forget_unless_added(&digest).await.and(Err(problem)),
        }
    }

    /// Every version of every plugin, in order.
    pub async fn plugins(&self) -> Result<Vec<PluginSummary>> {
        let stored = self.host.store.definitions.load().await?;
        let rows = self.host.store.plugins.all().await?;
        Ok(rows.into_iter().map(|row| summary(row, &stored)).collect())
    }

    /// Returns `name@version`. A bare `name` gives this build's version, or else the highest
    /// release, or else the highest pre-release.
    pub async fn plugin(&self, label: &str) -> Result<PluginDetails> {
        let row = self.find_plugin(label).await?;
        let plugin = self.host.load_plugin(&row.digest).await?;
        Ok(PluginDetails::of(summary(row, &self.host.store.definitions.load().await?), &plugin))
    }

    /// Removes the plugin `name@version`.
    ///
    /// Fails with `in_use` if it is this build's built-in plugin, or if an application uses it or
    /// could roll back to it.
    pub async fn remove_plugin(&self, label: &str) -> Result<()> {
        let editing = self.host.lock_config().await?;
        let row = self.find_plugin(label).await?;
        if !label.contains('@') {
            return Err(problem!("not_found-version", name = label));
        }
        if BuiltIn::with_digest(&row.digest).is_some() {
            return Err(problem!("in_use-built_in", name = label));
        }
        for (application, stored) in self.host.store.definitions.load().await?.applications {
            let Some(pin) = stored.pins.get(&row.name) else { continue };
            if pin.version == row.version {
                return Err(problem!("in_use-plugin", name = label, application = application));
            }
            if pin.previous.as_ref() == Some(&row.version) {
                return Err(problem!("in_use-previous", name = label, application = application));
            }
        }
        self.host.store.plugins.remove(&row, &self.who, &editing.fence()).await?;
        self.forget_unless_added(&row.digest).await
    }

    /// Returns the trusted public keys. If there is at least one, a plugin must be signed by a
    /// trusted key to be added or run. The built-in plugin needs no signature.
    pub async fn trusted_keys(&self) -> Result<Vec<String>> {
        self.host.store.plugins.trusted_keys().await
    }

    /// Trusts a public key, or stops trusting it.
    ///
    /// Fails with `config_invalid` if `key` is not a public key in hexadecimal.
    pub async fn set_trust(&self, key: &str, is_trusted: bool) -> Result<()> {
        let key = hex::encode(parse_public_key(key)?);
        let _editing = self.host.lock_config().await?;
        let has_changed = self.host.store.plugins.set_trust(key, is_trusted, &self.who).await?;
        self.host.invalidate_snapshots();
        if has_changed || is_trusted { Ok(()) } else { Err(problem!("not_found-key")) }
    }

    pub(crate) async fn admit(&self, file: Vec<u8>) -> Result<Admitted> {
        if file.len() as u64 > self.plugin_limit {
            return Err(problem!("limit_exceeded-plugin", bytes = self.plugin_limit));
        }
        let admitted = blocking(move || {
            let (unsigned, signature) = split_signature(&file);
            Ok(Admitted { file: unsigned.to_vec(), digest: digest(unsigned), signature })
        })
        .await?;
        let keys = self.host.store.plugins.trusted_keys().await?;
        check_signature(&admitted.digest, admitted.signature.as_deref(), &keys)?;
        Ok(admitted)
    }

    pub(crate) async fn find_plugin(&self, label: &str) -> Result<PluginRow> {
        let (name, version) =
            label.split_once('@').map_or((label, None), |(name, version)| (name, Some(version)));
        // This build's built-in plugin also matches the plain version number of the release.
        let matches = |row: &PluginRow, version: &str| {
            row.version.to_string() == version
                || (BuiltIn::with_digest(&row.digest).is_some()
                    && version == env!("CARGO_PKG_VERSION"))
        };
        let mut rows = self.host.store.plugins.all().await?;
        rows.retain(|row| row.name == name && version.is_none_or(|version| matches(row, version)));
        let best = rows.into_iter().max_by_key(|row| {
            (
                Some(&*row.version.to_string()) == version,
                BuiltIn::with_digest(&row.digest).is_some(),
                row.version.pre.is_empty(),
            )
        });
        best.ok_or_else(|| problem!("not_found-plugin", name = excerpt(label)))
    }

    async fn forget_unless_added(&self, digest: &str) -> Result<()> {
        if self.host.store.plugins.all().await?.iter().all(|row| row.digest != digest) {
            self.host.plugins.forget(digest);
            self.host.plugin_files.remove(digest).await;
        }
        Ok(())
    }
}

fn summary(row: PluginRow, stored: &Definitions) -> PluginSummary {
    let users = stored
        .applications
        .iter()
        .filter(|(_, user)| user.pins.get(&row.name).is_some_and(|pin| pin.version == row.version));
    PluginSummary {
        applications: users.map(|(name, _)| name.clone()).collect(),
        version: row.version.to_string(),
        name: row.name,
        digest: row.digest,
        built_in: row.built_in,
        signed: row.signature.is_some(),
        added_at: row.added_at,
    }
}
