//! Builds the driver's client from a connection's settings.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use eclusa_config::SignIn;
use eclusa_core::secret::{self, KeySource, Sealed};
use eclusa_core::{Result, problem};
use futures_util::future::BoxFuture;
use mongodb::Client;
use mongodb::error::ErrorKind;
use mongodb::options::{AuthMechanism, ClientOptions, Credential, Tls, TlsOptions};
use secrecy::ExposeSecret;
use tokio::time::timeout;

use crate::{Database, Failure};

/// How long closing may wait for the server, which later expires any sessions that are left.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

pub struct Secrets {
    pub password: Option<Secret>,
    pub client_key: Option<Secret>,
}

pub enum Secret {
    Given(secret::Secret),
    /// Decrypted on connecting, so that a missing key stops only the jobs that need it.
    Stored(Sealed, KeySource),
}

/// The driver reads PEM only from a path. This file has no name, so a crash leaves no key on disk.
struct PemFile(File);

impl Database {
    /// The box keeps the futures of the callers within the compiler's limit on nesting.
    pub(crate) fn client(&self) -> BoxFuture<'_, Result<Client, Failure>> {
        Box::pin(
            self.client.get(|| Vec::from_iter(self.password_file()), || Box::pin(self.connect())),
        )
    }

    pub(crate) async fn connect(&self) -> Result<Client, Failure> {
        let connection = &self.connection;
        let credential = self.credential().map_err(Failure::blocked)?;

        // For `mongodb+srv://` this looks the hosts up.
        let options = timeout(connection.timeout, ClientOptions::parse(&connection.uri.text)).await;
        let options = options
            .map_err(|_| Failure::blocked(self.timed_out("server_unreachable-dns_timeout")))?;
        let mut options = options.map_err(|error| self.explain_settings(&error))?;

        // Server selection times out first, because its error gives a cause and ours does not.
        let margin = (connection.timeout / 10).min(Duration::from_millis(250));
        options.server_selection_timeout = Some(connection.timeout - margin);
        options.connect_timeout = Some(connection.timeout);
        options.credential = credential;
        options.max_pool_size = Some(connection.pool_size);
        options.min_pool_size = options.min_pool_size.min(Some(connection.pool_size));
        options.retry_writes = connection.retry_writes.or(options.retry_writes);
        options.repl_set_name = connection.replica_set.clone().or(options.repl_set_name);
        options.app_name.get_or_insert_with(|| "eclusa".into());

        // The driver reads these files once, in `with_options`.
        let (ca, identity) = self.pem_files().map_err(Failure::blocked)?;
        options.tls = Some(connection.tls.as_ref().map_or(Tls::Disabled, |tls| {
            let mut options = TlsOptions::default();
            options.allow_invalid_certificates = Some(!tls.verify);
            options.ca_file_path = ca.as_ref().map(PemFile::path);
            options.cert_key_file_path = identity.as_ref().map(PemFile::path);
            options.into()
        }));
        Client::with_options(options).map_err(|error| self.explain_settings(&error))
    }

    /// Explains an error in the settings. The operation that was about to be sent is not at fault.
    fn explain_settings(&self, error: &mongodb::error::Error) -> Failure {
        Failure::blocked(match &*error.kind {
            ErrorKind::InvalidArgument { message, .. } => {
                problem!("config_invalid-uri_options", cause = message)
            }
            _ => self.explain(error).problem,
        })
    }

    fn credential(&self) -> Result<Option<Credential>> {
        let connection = &self.connection;
        let mut credential = Credential::default();
        credential.source = Some(connection.auth_database.clone());
        match connection.sign_in {
            SignIn::Never => return Ok(None),
            // The server reads the user name from the certificate, and refuses the driver's.
            SignIn::Certificate => credential.mechanism = Some(AuthMechanism::MongoDbX509),
            SignIn::Password => {
                let password = self.secrets.password.as_ref().zip(connection.account());
                let (password, account) =
                    password.ok_or_else(|| problem!("credential_refused-no_password"))?;
                credential.username = connection.username.clone();
                credential.password =
                    Some(password.open(&account)?.read()?.expose_secret().to_owned());
                credential.mechanism = connection.uri.auth_mechanism.clone();
            }
        }
        Ok(Some(credential))
    }

    fn password_file(&self) -> Option<PathBuf> {
        self.secrets.password.as_ref()?.open(&self.connection.account()?).ok()?.into_path()
    }

    fn pem_files(&self) -> Result<(Option<PemFile>, Option<PemFile>)> {
        let Some(tls) = &self.connection.tls else { return Ok((None, None)) };
        let identity = |(certificate, holder): (&str, String)| {
            let key = self.secrets.client_key.as_ref();
            let key = key.ok_or_else(|| problem!("credential_refused-no_client_key"))?;
            PemFile::new(&[certificate, key.open(&holder)?.read()?.expose_secret()])
        };
        let certificate = tls.certificate.as_deref().zip(self.connection.key_binding());
        let ca = tls.ca.as_deref().map(|ca| PemFile::new(&[ca])).transpose()?;
        Ok((ca, certificate.map(identity).transpose()?))
    }
}

impl Secret {
    fn open(&self, account: &str) -> Result<secret::Secret> {
        match self {
            Self::Given(secret) => Ok(secret.clone()),
            Self::Stored(sealed, key) => key.load()?.open(sealed, account),
        }
    }
}

impl PemFile {
    fn new(texts: &[&str]) -> Result<Self> {
        let write = || -> io::Result<_> {
            let mut file = tempfile::tempfile()?;
            texts.iter().try_for_each(|text| file.write_all(text.as_bytes()))?;
            file.rewind().map(|()| Self(file))
        };
        write().map_err(|error| {
            problem!("io_failed-file", path = std::env::temp_dir().display(), cause = error)
        })
    }

    fn path(&self) -> PathBuf {
        format!("/dev/fd/{}", self.0.as_raw_fd()).into()
    }
}
