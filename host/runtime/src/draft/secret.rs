//! Tracks and encrypts the secrets that a change provides.

use eclusa_config::Connection;
use eclusa_core::Result;
use eclusa_core::secret::{KeySource, Keys, Sealed, Secret};
use eclusa_store::Definitions;
use jiff::Timestamp;

use super::Draft;

pub(crate) struct NewSecret {
    pub(super) place: Place,
    pub(super) secret: Secret,
    /// The account that the encrypted secret is bound to.
    pub(super) account: String,
}

/// Where an encrypted secret is stored.
#[derive(Clone, PartialEq)]
pub(crate) enum Place {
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
        let (key, others) = load_keys(&self.host.key, &self.stored, &self.secrets)?;
        self.applied
            .warnings
            .extend(others.iter().find_map(|other| key.expect_key_of(other).err()));
        for new in &self.secrets {
            // An unchanged connection keeps its revision, and so its connection pool.
            if !new.is_in(&self.stored, &key) {
                let former = new.place.set(&mut self.stored, key.seal(&new.secret, &new.account)?);
                if let (Place::Webhook { application, .. }, Some(_)) = (&new.place, former)
                    && let Some(row) = self.stored.applications.get_mut(application)
                {
                    row.secrets_changed_at = Some(Timestamp::now());
                }
            }
        }
        Ok(())
    }
}

/// Returns the keys, and the stored secrets that are not replaced by `new` ones. It creates a key
/// only if no such secret remains. Otherwise it would hide a lost key.
pub(crate) fn load_keys<'a>(
    source: &KeySource,
    all: &'a Definitions,
    new: &[NewSecret],
) -> Result<(Keys, Vec<&'a Sealed>)> {
    let kept = Place::all(all).filter(|place| new.iter().all(|new| new.place != *place));
    let kept = Vec::from_iter(kept.filter_map(|place| place.get(all)));
    let keys = if kept.is_empty() { source.load_or_create() } else { source.load() }?;
    Ok((keys.continuing(Place::all(all).filter_map(|place| place.get(all))), kept))
}

impl NewSecret {
    fn is_in(&self, all: &Definitions, key: &Keys) -> bool {
        let saved = self.place.get(all).and_then(|sealed| key.open(sealed, &self.account).ok());
        saved.is_some_and(|saved| saved == self.secret)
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

    pub(crate) fn all(all: &Definitions) -> impl Iterator<Item = Self> {
        let of_connections = all.connections.keys().flat_map(|name| Self::of_connection(name));
        let of_webhooks = all.applications.iter().flat_map(|(name, row)| {
            let accounts = row.secrets.keys().cloned();
            accounts.map(|account| Self::Webhook { application: name.clone(), account })
        });
        of_connections.map(|(_, place)| place).chain(of_webhooks)
    }

    pub(crate) fn get<'a>(&self, all: &'a Definitions) -> Option<&'a Sealed> {
        match self {
            Self::Password { connection } => all.connections.get(connection)?.password.as_ref(),
            Self::ClientKey { connection } => all.connections.get(connection)?.client_key.as_ref(),
            Self::Webhook { application, account } => {
                all.applications.get(application)?.secrets.get(account)
            }
        }
    }

    /// The account that the stored secret is bound to.
    pub(crate) fn account(&self, all: &Definitions) -> Option<String> {
        let read =
            |name| Connection::read(&all.connections.get(name)?.definition, &mut Vec::new()).ok();
        match self {
            Self::Password { connection } => read(connection)?.account(),
            Self::ClientKey { connection } => read(connection)?.key_binding(),
            Self::Webhook { account, .. } => Some(account.clone()),
        }
    }

    /// The path in a configuration of the connection or the application that has it.
    pub(crate) fn owner(&self) -> String {
        match self {
            Self::Password { connection } | Self::ClientKey { connection } => {
                format!("connections.{connection}")
            }
            Self::Webhook { application, .. } => format!("applications.{application}"),
        }
    }

    /// Returns the secret that it replaces.
    pub(crate) fn set(&self, all: &mut Definitions, sealed: Sealed) -> Option<Sealed> {
        match self {
            Self::Password { connection } => {
                all.connections.get_mut(connection)?.password.replace(sealed)
            }
            Self::ClientKey { connection } => {
                all.connections.get_mut(connection)?.client_key.replace(sealed)
            }
            Self::Webhook { application, account } => {
                all.applications.get_mut(application)?.secrets.insert(account.clone(), sealed)
            }
        }
    }
}
