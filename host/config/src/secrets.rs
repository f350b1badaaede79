//! Extracts the parts of a connection or a webhook that are not stored as written: secrets, and the
//! names of local files and environment variables.

mod webhook;

use eclusa_core::secret::{self, Secret};
use eclusa_core::{Problem, Result, problem};
use serde_json::Value;

pub use self::webhook::take_webhook_secrets;
use crate::webhook::both;
use crate::{Connection, Origin, Table, Under, text, tls};

/// Amazon's bundle for every region is under 200 KiB.
const FILE_LIMIT: u64 = 2 << 20;

pub(crate) const EXTRACTED_KEYS: [&str; 8] = [
    "uri_env",
    "password",
    "password_env",
    "password_file",
    "ca_file",
    "client_certificate_file",
    "client_key",
    "client_key_file",
];

pub struct Given {
    pub password: Option<Secret>,
    /// PEM text.
    pub client_key: Option<Secret>,
}

struct Extractor<'a> {
    definition: &'a mut Value,
    origin: &'a Origin,
    warnings: &'a mut Vec<Problem>,
}

/// Removes the secrets from a definition and inlines its certificate files, so it can be stored.
pub fn take_secrets(
    definition: &mut Value,
    origin: &Origin,
    warnings: &mut Vec<Problem>,
) -> Result<Given> {
    Table::of(definition)?;
    let mut extractor = Extractor { definition, origin, warnings };
    extractor.uri()?;
    let password = extractor.secret("password", "password_in_file")?;
    extractor.ca()?;
    Ok(Given { password, client_key: extractor.client_key()?.map(Into::into) })
}

/// The problem does not quote `name`, because people put the secret itself there by mistake.
fn variable(name: &str) -> Result<String> {
    let value = std::env::var(name.trim()).ok().filter(|value| !value.trim().is_empty());
    value.ok_or_else(|| problem!("config_invalid-secret_environment"))
}

impl Given {
    /// Fails if the client key does not match the connection's certificate.
    pub fn check(&self, connection: &Connection) -> Result<()> {
        let certificate = connection.tls.as_ref().and_then(|tls| tls.certificate.as_deref());
        match (&self.client_key, certificate) {
            (Some(key), Some(certificate)) => {
                tls::check_key(&key.read()?, certificate).under("client_key")
            }
            (Some(_), None) => {
                Err(problem!("config_invalid-no_certificate").under("client_certificate"))
            }
            (None, _) => Ok(()),
        }
    }
}

impl Extractor<'_> {
    fn uri(&mut self) -> Result<()> {
        let Some(name) = self.local("uri_env", "uri")? else { return Ok(()) };
        let uri = variable(&name).map_err(|_| problem!("config_invalid-uri_environment"));
        self.definition["uri"] = uri.under("uri_env")?.into();
        Ok(())
    }

    fn ca(&mut self) -> Result<()> {
        if let Some(pem) = self.file("ca_file", "ca_certificate")? {
            self.definition["ca_certificate"] = pem.into();
        }
        Ok(())
    }

    /// The key may be given separately, or in the same PEM text as its certificate.
    fn client_key(&mut self) -> Result<Option<String>> {
        let from_file = self.file("client_certificate_file", "client_certificate")?;
        let is_inline = from_file.is_none();
        let mut bundled = None;
        if let Some(pasted) = from_file.or(self.take("client_certificate")?) {
            let (certificates, rest) = tls::split_pem(&pasted);
            if certificates.is_empty() {
                return Err(problem!("config_invalid-certificate").under("client_certificate"));
            }
            self.definition["client_certificate"] = certificates.into();
            bundled = Some(rest).filter(|rest| rest.contains("PRIVATE KEY"));
            if bundled.is_some() && is_inline {
                self.warn_of_plain_text("client_certificate", "password_in_file-client_key");
            }
        }
        let separate = match self.file("client_key_file", "client_key")? {
            Some(pem) => Some(pem),
            None => self.inline("client_key", "password_in_file-client_key")?,
        };
        Ok(separate.as_deref().map(tls::normalize_pem).or(bundled))
    }

    /// Removes a secret that is given as `key`, as `key_env` or as `key_file`.
    fn secret(&mut self, key: &str, warning: &str) -> Result<Option<Secret>> {
        match self.named(key, key)? {
            Some(secret) => Ok(Some(secret)),
            None => Ok(self.inline(key, warning)?.map(Into::into)),
        }
    }

    /// Removes `stem_env` or `stem_file`, which stand for the inline key `instead_of`.
    fn named(&mut self, stem: &str, instead_of: &str) -> Result<Option<Secret>> {
        let [env, file] = ["env", "file"].map(|source| format!("{stem}_{source}"));
        match (self.local(&env, instead_of)?, self.local(&file, instead_of)?) {
            (Some(_), Some(_)) => Err(both(&file, &env)),
            (Some(name), None) => Ok(Some(variable(&name).under(&env)?.into())),
            (None, Some(path)) => self.secret_file(&path).map(Some).under(&file),
            (None, None) => Ok(None),
        }
    }

    /// Fails unless the file can be read now. A link is not followed yet, since it may be replaced.
    fn secret_file(&self, path: &str) -> Result<Secret> {
        let Origin::File(folder) = self.origin else {
            return Err(problem!("internal", cause = "a caller has named a file"));
        };
        let path = std::path::absolute(folder.join(path.trim()))
            .map_err(|cause| problem!("config_invalid-secret_file", cause = cause))?;
        secret::read_file(&path).map(|_| Secret::File(path))
    }

    /// Removes an inline secret. `warning` is reported if the secret was written in a file.
    fn inline(&mut self, key: &str, warning: &str) -> Result<Option<String>> {
        Ok(self.take(key)?.inspect(|_| self.warn_of_plain_text(key, warning)))
    }

    fn warn_of_plain_text(&mut self, key: &str, warning: &str) {
        if matches!(self.origin, Origin::File(_)) {
            self.warnings.push(problem!(warning).under(key));
        }
    }

    /// Reads the file that `key` names. `key` is the alternative to the inline key `instead_of`.
    fn file(&mut self, key: &str, instead_of: &str) -> Result<Option<String>> {
        let (Some(path), Origin::File(folder)) = (self.local(key, instead_of)?, self.origin) else {
            return Ok(None);
        };
        // This is PEM text and not a path, so the "unreadable file" problem must not quote it.
        if path.contains("-----BEGIN") {
            return Err(problem!("config_invalid-not_a_path", key = instead_of).under(key));
        }
        text::read(&folder.join(path.trim()), FILE_LIMIT).map(Some).under(key)
    }

    /// Removes a key that names a local file or variable. Only a configuration file may have one.
    fn local(&mut self, key: &str, instead_of: &str) -> Result<Option<String>> {
        let Some(name) = self.take(key)? else { return Ok(None) };
        if !matches!(self.origin, Origin::File(_)) {
            return Err(problem!("config_invalid-local", name = key, key = instead_of).under(key));
        }
        if self.definition.get(instead_of).is_some_and(|value| !eclusa_lenient::is_blank(value)) {
            return Err(both(key, instead_of));
        }
        self.take(instead_of)?;
        Ok(Some(name))
    }

    fn take(&mut self, key: &str) -> Result<Option<String>> {
        match self.definition.as_object_mut().and_then(|fields| fields.shift_remove(key)) {
            Some(Value::String(text)) => Ok((!text.is_empty()).then_some(text)),
            None | Some(Value::Null) => Ok(None),
            Some(_) => Err(problem!("config_invalid-text", found = "…").under(key)),
        }
    }
}
