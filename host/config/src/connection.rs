use std::time::Duration;

use eclusa_core::server::Service;
use eclusa_core::{Problem, Result, problem};
use mongodb::options::AuthMechanism;
use serde_json::Value;

use crate::tls::{Tls, TlsKeys};
use crate::uri::Uri;
use crate::{Table, Under, secrets};

const DEFAULT_TIMEOUT_MS: u64 = 10_000;
const DEFAULT_POOL_SIZE: u32 = 32;

/// The authentication database of users who sign in with a certificate.
const EXTERNAL: &str = "$external";

#[derive(Clone, Debug)]
pub struct Connection {
    pub service: Service,
    pub uri: Uri,
    pub database: String,
    pub test_collection: Option<String>,
    pub sign_in: SignIn,
    pub username: Option<String>,
    pub auth_database: String,
    pub replica_set: Option<String>,
    pub timeout: Duration,
    pub tls: Option<Tls>,
    /// `None` leaves the choice to the URI and the driver.
    pub retry_writes: Option<bool>,
    pub pool_size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SignIn {
    Never,
    /// A client certificate may be sent too, if the server requires one from every client.
    Password,
    Certificate,
}

impl Connection {
    /// Reads a definition that has been through [`take_secrets`](crate::take_secrets).
    pub fn read(definition: &Value, warnings: &mut Vec<Problem>) -> Result<Self> {
        let mut table = Table::of(definition)?;
        let uri =
            table.text("uri")?.map(|uri| Uri::parse(uri, warnings)).transpose().under("uri")?;
        let service = table.choice("service", &Service::ALL)?.unwrap_or(Service::SelfHosted);
        let database = table.text("database")?;
        let test_collection = table.text("test_collection")?;
        let username = table.text("username")?;
        let auth_database = table.text("auth_database")?;
        let mut replica_set = table.text("replica_set")?;
        let timeout = table.integer("timeout_ms", 1..=86_400_000)?.unwrap_or(DEFAULT_TIMEOUT_MS);
        let is_on = table.flag("tls")?;
        let tls = TlsKeys { is_on, ..table.parse()? };
        let mut retry_writes = table.flag("retry_writes")?;
        let pool_size = table.integer("pool_size", 1..=10_000)?.map(|size| size as u32);
        table.add_known(&secrets::EXTRACTED_KEYS);
        table.finish()?;

        let uri = table.required("uri", uri)?;
        let database = table.required("database", database)?;
        if database.len() > 63 || database.contains(['/', '\\', '.', ' ', '"', '$', '\0']) {
            return Err(problem!("config_invalid-database").under("database"));
        }
        if let Some(name) = test_collection.filter(|name| name.contains(['$', '\0'])) {
            return Err(problem!("config_invalid-collection", name = name).under("test_collection"));
        }
        if service.needs_srv() && !uri.is_srv {
            return Err(problem!("config_invalid-atlas_uri").under("uri"));
        }
        if service.is_managed() {
            let ignored = |key: &str| {
                problem!("setting_ignored-service", name = key, service = service.name()).under(key)
            };
            warnings.extend(replica_set.take().map(|_| ignored("replica_set")));
            warnings.extend(retry_writes.map(|_| ignored("retry_writes")));
            retry_writes = service.is_emulated().then_some(false);
        }
        let auth_database = auth_database.or(uri.auth_source.as_deref());
        let sign_in = match (&uri.auth_mechanism, username, tls.certificate) {
            (Some(AuthMechanism::MongoDbX509), _, None) => {
                return Err(problem!("config_invalid-no_certificate").under("client_certificate"));
            }
            (Some(AuthMechanism::MongoDbX509), ..) | (None, None, Some(_)) => SignIn::Certificate,
            (None, _, Some(_)) if auth_database == Some(EXTERNAL) => SignIn::Certificate,
            (_, Some(_), _) => SignIn::Password,
            (_, None, _) => SignIn::Never,
        };
        let auth_database = match sign_in {
            SignIn::Certificate => EXTERNAL,
            SignIn::Password | SignIn::Never => auth_database.unwrap_or("admin"),
        };
        Ok(Self {
            service,
            tls: tls.resolve(service, &uri, warnings)?,
            database: database.to_owned(),
            test_collection: test_collection.map(Into::into),
            sign_in,
            username: username.map(Into::into),
            auth_database: auth_database.to_owned(),
            replica_set: replica_set.map(Into::into),
            timeout: Duration::from_millis(timeout),
            retry_writes,
            pool_size: pool_size.or(uri.pool_size).unwrap_or(DEFAULT_POOL_SIZE),
            uri,
        })
    }

    /// The server and the database: what a checkpoint or an owed update belongs to.
    pub fn address(&self) -> String {
        format!("{}/{}", self.uri.hosts.join(","), self.database)
    }

    /// The user and hosts that a stored password is bound to. It is never sent anywhere else.
    pub fn account(&self) -> Option<String> {
        let username = self.username.as_ref().filter(|_| self.sign_in == SignIn::Password)?;
        Some(format!("{username}@{}", self.uri.hosts.join(",")))
    }

    /// The certificate and hosts that a stored client key is bound to. It is never used for others.
    pub fn key_binding(&self) -> Option<String> {
        let certificate = self.tls.as_ref()?.certificate.as_ref()?;
        Some(format!("{certificate}@{}", self.uri.hosts.join(",")))
    }
}
