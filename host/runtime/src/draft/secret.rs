//! Tracks and encrypts the secrets that a change provides.

use eclusa_core::secret::{Key, KeySource, Sealed};
use eclusa_core::{Result, problem};
use eclusa_store::Definitions;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use super::Draft;

pub(crate) struct NewSecret {
    pub(super) place: Place,
    pub(super) text: SecretString,
    /// The account that the encrypted secret is bound to.
    pub(super) account: String,
}

/// Where an encrypted secret is stored.
#[derive(Clone, PartialEq)]
pub(super) enum Place {
    Password { connection: String },
    ClientKey { connection: String },
    Webhook { application: String, account: String },
}

impl Draft<'_> {
    /// Whether this change sets, replaces or drops the secret in a place.
    pub(super) fn has_changed(&self, place: &Place) -> bool {
        match self.secrets.iter().find(|new| new.place == *place) {
            Some(new) => !self.host.key.load().is_ok_and(|key| new.is_in(&self.stored, &key)),
            None => place.get(&self.before).is_some() && place.get(&self.stored).is_none(),
        }
    }

    pub(super) fn seal_secrets(&mut self) -> Result<()> {
        if self.secrets.is_empty() {
            return Ok(());
        }
        let (key, others) = load_key(&self.host.key, &self.stored, &self.secrets)?;
        if let Some(other) = others.iter().find(|other| other.key_id != key.id) {
            let warning =
                problem!("secret_key_wrong-other", expected = other.key_id, found = key.id);
            self.applied.warnings.push(warning);
        }
        for new in &self.secrets {
            // An unchanged connection keeps its revision, and so its connection pool.
            if !new.is_in(&self.stored, &key) {
                new.place.set(&mut self.stored, key.seal(&new.text, &new.account)?);
            }
        }
        Ok(())
    }
}

/// Returns the key, and the stored secrets that are not replaced by `new` ones. It creates a key
/// only if no such secret remains. Otherwise it would hide a lost key.
pub(crate) fn load_key<'a>(
    source: &KeySource,
    all: &'a Definitions,
    new: &[NewSecret],
) -> Result<(Key, Vec<&'a Sealed>)> {
    let kept = Place::all(all).filter(|place| new.iter().all(|new| new.place != *place));
    let kept = Vec::from_iter(kept.filter_map(|place| place.get(all)));
    Ok((if kept.is_empty() { source.load_or_create() } else { source.load() }?, kept))
}

impl NewSecret {
    fn is_in(&self, all: &Definitions, key: &Key) -> bool {
        let saved = self.place.get(all).and_then(|sealed| key.open(sealed, &self.account).ok());
        saved.is_some_and(|saved| saved.expose_secret() == self.text.expose_secret())
    }
}

impl Place {
    /// The places of a connection's secrets, each with its key in the definition.
    pub(super) fn of_connection(name: &str) -> [(String, Self); 2] {
        [
            ("password".into(), Self::Password { connection: name.into() }),
            ("client_key".into(), Self::ClientKey { connection: name.into() }),
        ]
    }

    fn all(all: &Definitions) -> impl Iterator<Item = Self> {
        let of_connections = all.connections.keys().flat_map(|name| Self::of_connection(name));
        let of_webhooks = all.applications.iter().flat_map(|(name, row)| {
            let accounts = row.secrets.keys().cloned();
            accounts.map(|account| Self::Webhook { application: name.clone(), account })
        });
        of_connections.map(|(_, place)| place).chain(of_webhooks)
    }

    pub(super) fn get<'a>(&self, all: &'a Definitions) -> Option<&'a Sealed> {
        match self {
            Self::Password { connection } => all.connections.get(connection)?.password.as_ref(),
            Self::ClientKey { connection } => all.connections.get(connection)?.client_key.as_ref(),
            Self::Webhook { application, account } => {
                all.applications.get(application)?.secrets.get(account)
            }
        }
    }

    fn set(&self, all: &mut Definitions, sealed: Sealed) -> Option<Sealed> {
        match self {
            Self::Password { connection } => {
                all.connections.get_mut(connection)?.password.replace(sealed)
            }
            Self::ClientKey { connection } => {
                all.connections.get_mut(connection)?.client_key.replace(sealed)
            }
            Self::Webhook { application, account } => {
                let row = all.applications.get_mut(application)?;
                let replaced = row.secrets.insert(account.clone(), sealed)?;
                row.secrets_changed_at = Some(Timestamp::now());
                Some(replaced)
            }
        }
    }
}
