//! Compares a host's encryption key with the stored secrets.

use std::collections::BTreeMap;

use eclusa_core::secret::{KeySource, Sealed};
use eclusa_core::{Problem, Result};
use eclusa_engine::application::Host;
use eclusa_store::Definitions;
use parking_lot::Mutex;

/// By the id of a key, why the secrets that are stored under it cannot be decrypted.
pub type KeyFaults = BTreeMap<String, Problem>;

/// The ids of the keys that the stored secrets are under, each with one of its secrets.
#[derive(Clone, Default)]
pub struct KeyIds(BTreeMap<String, Sealed>);

/// Reads the configuration again only when it has changed.
#[derive(Default)]
pub struct KeyIdCache(Mutex<Option<(i64, KeyIds)>>);

impl KeyIds {
    pub fn of(stored: &Definitions) -> Self {
        let connections = stored.connections.values();
        let of_connections = connections.flat_map(|row| row.password.iter().chain(&row.client_key));
        let of_webhooks = stored.applications.values().flat_map(|row| row.secrets.values());
        let all = of_connections.chain(of_webhooks);
        Self(all.map(|sealed| (sealed.key_id.clone(), sealed.clone())).collect())
    }

    /// It reads no key if no secret is stored.
    pub fn faults(&self, source: &KeySource) -> KeyFaults {
        let fault = |(id, sealed): (&String, _)| {
            Some((id.clone(), source.load().and_then(|keys| keys.expect_key_of(sealed)).err()?))
        };
        self.0.iter().filter_map(fault).collect()
    }

    /// Fails if secrets are stored and none of them can be decrypted. If only some cannot, the key
    /// is the right one, and those secrets have to be set again.
    pub fn expect_usable(&self, faults: &KeyFaults) -> Result<()> {
        let all = self.0.keys().map(|id| faults.get(id)).collect::<Option<Vec<_>>>();
        all.and_then(|all| all.first().copied().cloned()).map_or(Ok(()), Err)
    }
}

impl KeyIdCache {
    pub async fn load(&self, host: &Host) -> Result<KeyIds> {
        let revision = host.store.definitions.revision().await?;
        let known = self.0.lock().clone();
        if let Some((_, ids)) = known.filter(|(read_at, _)| *read_at == revision) {
            return Ok(ids);
        }
        let ids = KeyIds::of(&host.store.definitions.load().await?);
        *self.0.lock() = Some((revision, ids.clone()));
        Ok(ids)
    }
}
