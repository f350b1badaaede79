//! Connections, and their secrets.

use std::sync::Arc;

use eclusa_config::{Connection, Origin, SignIn, Under, take_secrets};
use eclusa_core::{Problem, Result, check_name, problem, secret};
use eclusa_mongo::{Database, Secret, Secrets};
use eclusa_store::ConnectionRow;
use serde_json::Value;

use super::Draft;
use super::secret::{NewSecret, Place};

impl Draft<'_> {
    pub(super) fn put_connection(
        &mut self,
        name: &str,
        mut definition: Value,
        origin: &Origin,
        warnings: &mut Vec<Problem>,
    ) -> Result<()> {
        check_name(name)?;
        let given = take_secrets(&mut definition, origin, warnings)?;
        let connection = Connection::read(&definition, warnings)?;
        given.check(&connection)?;
        let former = self.before.connections.get(name);
        let (password, client_key) =
            former.map(|row| row.secrets_for(&connection)).unwrap_or_default();
        let revision = former.map_or(0, |row| row.revision);
        let row = ConnectionRow { definition, password, client_key, revision };
        match given.password {
            Some(password) => self.add_password(name, &connection, password)?,
            None if connection.sign_in == SignIn::Password && row.password.is_none() => {
                warnings.push(problem!("password_missing", name = name).under("password"))
            }
            None => {}
        }
        match (given.client_key, connection.key_binding()) {
            (Some(secret), Some(account)) => {
                let place = Place::ClientKey { connection: name.to_owned() };
                self.secrets.push(NewSecret { place, secret, account });
            }
            (None, Some(_)) if row.client_key.is_none() => {
                warnings.push(problem!("password_missing-client_key").under("client_key"))
            }
            _ => {}
        }
        self.stored.connections.insert(name.to_owned(), row);
        Ok(())
    }

    /// A client of its own for a connection as this change would save it.
    pub(crate) fn database(&self, name: &str) -> Result<Arc<Database>> {
        let row = self.stored.connection(name)?;
        let [password, client_key] = Place::of_connection(name).map(|(_, place)| {
            let given = self.secrets.iter().find(|new| new.place == place);
            let stored =
                || Some(Secret::Stored(place.get(&self.stored)?.clone(), self.host.key.clone()));
            given.map(|new| Secret::Given(new.secret.clone())).or_else(stored)
        });
        let connection = Connection::read(&row.definition, &mut Vec::new())?;
        Ok(Database::new(connection, Secrets { password, client_key }, Default::default()))
    }

    pub(crate) fn remove_connection(&mut self, name: &str) -> Result<()> {
        let user = self
            .stored
            .applications
            .iter()
            .find(|(_, row)| row.connections().any(|used| used == name));
        if let Some((user, _)) = user {
            return Err(problem!("in_use-connection", name = name, application = user));
        }
        self.stored.connections.remove(name);
        self.applied.connections.push(name.to_owned());
        Ok(())
    }

    pub(crate) fn set_password(&mut self, name: &str, password: secret::Secret) -> Result<()> {
        let connection =
            Connection::read(&self.stored.connection(name)?.definition, &mut Vec::new())?;
        self.add_password(name, &connection, password).under(&format!("connections.{name}"))?;
        self.applied.connections.push(name.to_owned());
        Ok(())
    }

    fn add_password(
        &mut self,
        name: &str,
        connection: &Connection,
        secret: secret::Secret,
    ) -> Result<()> {
        let account = connection.account().ok_or_else(|| match connection.username {
            Some(_) => problem!("config_invalid-needless_password").under("password"),
            None => problem!("config_invalid-no_username").under("username"),
        })?;
        let place = Place::Password { connection: name.to_owned() };
        self.secrets.push(NewSecret { place, secret, account });
        Ok(())
    }
}
