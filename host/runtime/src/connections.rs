use std::sync::Arc;

use eclusa_config::{Connection, Origin, take_secrets};
use eclusa_core::{Result, not_found, problem};
use eclusa_mongo::{ConnectionTest, Database, Secret, Secrets};
use serde::Serialize;
use serde_json::Value;

use crate::draft::Draft;
use crate::{Applied, Runtime};

/// A connection, as a list shows it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ConnectionSummary {
    /// Its name.
    pub name: String,
    /// `self-hosted`, `atlas`, `cosmos-db` or `documentdb`.
    pub service: &'static str,
    /// The URI as it was saved. It holds no secret.
    pub uri: String,
    /// The one database that its applications use.
    pub database: String,
    /// The user that it signs in as.
    pub username: Option<String>,
    /// Whether a password is stored.
    pub has_password: bool,
    /// Whether the key of a client certificate is stored.
    pub has_client_key: bool,
    /// The applications that use it.
    pub applications: Vec<String>,
}

impl Runtime {
    /// Every connection, in order of name.
    pub async fn connections(&self) -> Result<Vec<ConnectionSummary>> {
        let stored = self.host.store.definitions.load().await?;
        let summaries = stored.connections.into_iter().map(|(name, row)| {
            let Connection { service, database, username, .. } =
                Connection::read(&row.definition, &mut Vec::new())?;
            let users = stored
                .applications
                .iter()
                .filter(|(_, user)| user.connections().any(|used| *used == name));
            Ok(ConnectionSummary {
                applications: users.map(|(name, _)| name.clone()).collect(),
                name,
                service: service.name(),
                uri: row.definition["uri"].as_str().unwrap_or_default().to_owned(),
                database,
                username,
                has_password: row.password.is_some(),
                has_client_key: row.client_key.is_some(),
            })
        });
        summaries.collect()
    }

    /// Stores a connection's password, encrypted.
    ///
    /// Fails with `config_invalid` if the password is empty or the connection does not use one.
    pub async fn set_password(&self, connection: &str, password: &str) -> Result<Applied> {
        if password.is_empty() {
            return Err(problem!("config_invalid-empty_password"));
        }
        let mut draft = Draft::open(self, false).await?;
        draft.set_password(connection, password.to_owned().into())?;
        draft.save().await
    }

    /// Tests a saved connection. A stage that fails is a result, not an error.
    pub async fn test_connection(&self, name: &str) -> Result<ConnectionTest> {
        Ok(self.database(name).await?.test().await)
    }

    /// Lists the collections, views and time series of a saved connection's database that its user
    /// may see, in order of name.
    ///
    /// Fails with the connection's problem, such as `server_unreachable`, if the server cannot be
    /// asked.
    pub async fn collections(&self, connection: &str) -> Result<Vec<String>> {
        Ok(self.database(connection).await?.collections().await?)
    }

    async fn database(&self, name: &str) -> Result<Arc<Database>> {
        let Some(row) = self.host.store.definitions.connection(name).await? else {
            let known = self.host.store.definitions.load().await?.connections;
            return Err(not_found("connection", name, known.keys()));
        };
        self.host.database(name, row)
    }

    /// Tests a connection that is not saved. A missing password or client key is taken from the
    /// saved connection `like`, if the hosts and the username or the certificate are the same.
    ///
    /// Fails with `config_invalid` or `uri_has_credentials` if the definition is refused.
    pub async fn test_definition(
        &self,
        mut definition: Value,
        like: Option<&str>,
    ) -> Result<ConnectionTest> {
        let given = take_secrets(&mut definition, &Origin::Caller, &mut Vec::new())?;
        let connection = Connection::read(&definition, &mut Vec::new())?;
        given.check(&connection)?;
        let saved = self.host.store.definitions.connection(like.unwrap_or_default()).await?;
        let (password, client_key) =
            saved.map(|row| row.secrets_for(&connection)).unwrap_or_default();
        let stored = |sealed| Secret::Stored(sealed, self.host.key.clone());
        let secrets = Secrets {
            password: given.password.map(Secret::Given).or(password.map(stored)),
            client_key: given.client_key.map(Secret::Given).or(client_key.map(stored)),
        };
        let database = Database::new(connection, secrets, Default::default());
        let test = database.test().await;
        database.close().await;
        Ok(test)
    }
}
