//! Rotates the key that encrypts the stored secrets.
//!
//! A rotation has two steps, and each is atomic: the key file gains a new key, and one transaction
//! encrypts every secret under it. The file keeps its former keys, so any secret opens at any time.

use eclusa_core::Result;
use eclusa_core::secret::Keys;
use eclusa_store::{Change, Definitions};
use serde::Serialize;
use serde_json::json;

use crate::Runtime;
use crate::draft::{Place, load_keys};

/// What a rotation of the key has done.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct KeyRotation {
    /// The id of the new key. It reveals nothing of the key.
    pub key_id: String,
    /// How many secrets were encrypted under it.
    pub secrets: u64,
    /// False if the key was only added to this host's key file, because the store is a replica set.
    /// Give every other host that file, and rotate again.
    pub finished: bool,
}

impl Runtime {
    /// Encrypts every stored secret again under a new key, while jobs go on running.
    ///
    /// The new key is the first of the key file or of [`Builder::key`](crate::Builder::key), if that
    /// is not yet in use. Otherwise one is made, and written before the others in the key file. The
    /// former keys stay there, for older backups.
    ///
    /// Fails with `secret_key_read_only` if a key must be made and cannot be written, or with
    /// `secret_key_missing` or `secret_key_wrong` if a stored secret does not open.
    pub async fn rotate_key(&self) -> Result<KeyRotation> {
        let host = &self.host;
        let editing = host.lock_config().await?;
        let mut stored = host.store.definitions.load().await?;
        let (in_use, _) = load_keys(&host.key, &stored, &[])?;
        // No key is made unless every secret opens.
        encrypt_again(&mut stored.clone(), &in_use)?;
        let mut keys = host.key.load()?;
        let is_prepared = keys.id() != in_use.id();
        if !is_prepared {
            keys = host.key.add_key()?;
        }
        let key_id = keys.id().to_owned();
        let places = encrypt_again(&mut stored, &keys)?;
        if !is_prepared && host.store.is_shared() && !places.is_empty() {
            return Ok(KeyRotation { key_id, secrets: 0, finished: false });
        }
        let [before, after] = [in_use.id(), &key_id].map(|id| json!({ "key_id": id }));
        let Definitions { mut connections, mut applications } = stored;
        connections.retain(|_, row| row.password.is_some() || row.client_key.is_some());
        applications.retain(|_, row| !row.secrets.is_empty());
        let change = Change {
            who: self.who.to_string(),
            connections: connections.into_iter().map(|(name, row)| (name, Some(row))).collect(),
            applications: applications.into_iter().map(|(name, row)| (name, Some(row))).collect(),
            audit_events: vec![
                self.audit_event("key.rotate").of("key").before(before).after(after),
            ],
            ..Change::default()
        };
        host.store.definitions.save(change, &editing.fence()).await?;
        drop(editing);
        host.invalidate_snapshots();
        host.store.erase_former_secrets().await;
        Ok(KeyRotation { key_id, secrets: places.len() as u64, finished: true })
    }
}

/// Returns the places that have a secret.
fn encrypt_again(stored: &mut Definitions, keys: &Keys) -> Result<Vec<Place>> {
    let mut places = Vec::new();
    for place in Vec::from_iter(Place::all(stored)) {
        let Some((sealed, account)) = place.get(stored).zip(place.account(stored)) else {
            continue;
        };
        let secret =
            keys.open(sealed, &account).map_err(|problem| problem.under(&place.owner()))?;
        place.set(stored, keys.seal(&secret, &account)?);
        places.push(place);
    }
    Ok(places)
}
