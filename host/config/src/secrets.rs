//! Extracts the parts of a connection or a webhook that are not stored as written: secrets, and the
//! names of local files and environment variables.

use eclusa_core::{Problem, Result, problem};
use secrecy::SecretString;
use serde_json::{Map, Value};

use crate::hidden::{self, HIDDEN};
use crate::webhook::{self, header_name, plain_header};
use crate::{Connection, Origin, Table, Under, WebhookSecret, text, tls};

/// Amazon's bundle for every region is under 200 KiB.
const FILE_LIMIT: u64 = 2 << 20;

pub(crate) const EXTRACTED_KEYS: [&str; 7] = [
    "uri_env",
    "password",
    "password_env",
    "ca_file",
    "client_certificate_file",
    "client_key",
    "client_key_file",
];

pub struct Given {
    pub password: Option<SecretString>,
    /// PEM text.
    pub client_key: Option<SecretString>,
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
    let password = extractor.password()?.map(Into::into);
    extractor.ca()?;
    Ok(Given { password, client_key: extractor.client_key()?.map(Into::into) })
}

/// Like [`take_secrets`], for a webhook. Secret headers keep their names, with blank values. The
/// URL and other headers stay, with hidden values. The returned URL may still have hidden parts.
pub fn take_webhook_secrets(
    definition: &mut Value,
    origin: &Origin,
    warnings: &mut Vec<Problem>,
) -> Result<Vec<(WebhookSecret, SecretString)>> {
    Table::of(definition)?;
    let mut extractor = Extractor { definition, origin, warnings };
    let signing = match extractor.local("secret_env", "secret")? {
        Some(name) => Some(variable(&name).under("secret_env")?),
        None => extractor.secret("secret", "password_in_file-secret")?,
    };
    extractor.ca()?;
    let mut given = extractor.secret_headers()?;
    given.extend(extractor.headers()?);
    given.extend(extractor.url()?);
    given.extend(signing.map(|text| (WebhookSecret::Signing, text)));
    given.extend(extractor.client_key()?.map(|pem| (WebhookSecret::ClientKey, pem)));
    Ok(given.into_iter().map(|(secret, text)| (secret, text.trim().into())).collect())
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
            (Some(key), Some(certificate)) => tls::check_key(key, certificate).under("client_key"),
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

    fn password(&mut self) -> Result<Option<String>> {
        let Some(name) = self.local("password_env", "password")? else {
            return self.secret("password", "password_in_file");
        };
        // The problem does not quote `name`: people put the password itself there by mistake.
        match std::env::var(name.trim()) {
            Ok(password) if !password.is_empty() => Ok(Some(password)),
            _ => Err(problem!("config_invalid-environment").under("password_env")),
        }
    }

    fn ca(&mut self) -> Result<()> {
        if let Some(pem) = self.file("ca_file", "ca_certificate")? {
            self.definition["ca_certificate"] = pem.into();
        }
        Ok(())
    }

    fn url(&mut self) -> Result<Option<(WebhookSecret, String)>> {
        let (secret, text) = match self.local("url_env", "secret_url")? {
            Some(name) => (WebhookSecret::SecretUrl, variable(&name).under("url_env")?),
            None => {
                let mut table = Table::of(self.definition)?;
                match (table.text("secret_url")?, table.text("url")?) {
                    (Some(text), _) => (WebhookSecret::SecretUrl, text.to_owned()),
                    (None, Some(text)) => (WebhookSecret::Url, text.to_owned()),
                    (None, None) => return Ok(None),
                }
            }
        };
        let key = secret.key();
        let url = webhook::url(&text).under(&key)?;
        let is_secret = secret == WebhookSecret::SecretUrl;
        let shown = if is_secret { hidden::hide_all(&url) } else { hidden::hide(&url) };
        if is_secret && !hidden::is_hidden(&url) && self.definition.get(&key).is_some() {
            self.warn_of_plain_text(&key, "password_in_file-secret");
        }
        if hidden::is_hidden(&shown) || text.contains('#') {
            self.definition[&key] = shown.as_str().into();
        }
        // A secret URL that is sent back in its hidden form means "keep the stored URL".
        let is_new = hidden::is_hidden(&shown) && !(is_secret && url == shown);
        Ok(is_new.then(|| (secret, url.into())))
    }

    fn headers(&mut self) -> Result<Vec<(WebhookSecret, String)>> {
        let headers = self.definition.get_mut("headers").and_then(Value::as_object_mut);
        let mut given = Vec::new();
        for (written, value) in headers.into_iter().flatten() {
            let (name, header) = plain_header((written, value)).under("headers")?;
            if !header.is_empty() && header != HIDDEN {
                let text = String::from_utf8_lossy(header.as_bytes()).into_owned();
                given.push((WebhookSecret::Header(name), text));
                *value = HIDDEN.into();
            }
        }
        Ok(given)
    }

    fn secret_headers(&mut self) -> Result<Vec<(WebhookSecret, String)>> {
        const INLINE: &str = "secret_headers";
        const NAMED: &str = "secret_headers_env";

        let mut given = Vec::new();
        let mut blanks = Map::new();
        for key in [INLINE, NAMED] {
            let headers = match self.definition.get(key) {
                Some(Value::Object(headers)) => headers.clone(),
                None | Some(Value::Null) => continue,
                Some(_) => return Err(problem!("config_invalid-table", found = "…").under(key)),
            };
            if key == NAMED && !matches!(self.origin, Origin::File(_)) {
                return Err(problem!("config_invalid-local", name = key, key = INLINE).under(key));
            }
            for (written, value) in headers {
                let name = header_name(&written).under(key)?;
                let field = format!("{key}.{written}");
                let secret = WebhookSecret::SecretHeader(name);
                blanks.insert(written, "".into());
                let text = match value {
                    Value::String(text) if key == NAMED => variable(&text).under(&field)?,
                    Value::String(text) if !matches!(text.trim(), "" | HIDDEN) => {
                        self.warn_of_plain_text(&field, "password_in_file-secret");
                        text
                    }
                    Value::String(_) | Value::Null => continue,
                    _ => return Err(problem!("config_invalid-text", found = "…").under(&field)),
                };
                given.retain(|(earlier, _)| *earlier != secret);
                given.push((secret, text));
            }
        }
        if let Some(keys) = self.definition.as_object_mut() {
            keys.shift_remove(NAMED);
            keys.extend((!blanks.is_empty()).then(|| (INLINE.to_owned(), blanks.into())));
        }
        Ok(given)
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
            None => self.secret("client_key", "password_in_file-client_key")?,
        };
        Ok(separate.as_deref().map(tls::normalize_pem).or(bundled))
    }

    /// Removes an inline secret. `warning` is reported if the secret was written in a file.
    fn secret(&mut self, key: &str, warning: &str) -> Result<Option<String>> {
        Ok(self.take(key)?.inspect(|_| self.warn_of_plain_text(key, warning)))
    }

    fn warn_of_plain_text(&mut self, key: &str, warning: &str) {
        if matches!(self.origin, Origin::File(_)) {
            self.warnings.push(problem!(warning).under(key));
        }
    }

    /// Reads the file that `key` names. `key` is the alternative to the inline key `instead_of`.
    fn file(&mut self, key: &str, instead_of: &'static str) -> Result<Option<String>> {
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
    fn local(&mut self, key: &str, instead_of: &'static str) -> Result<Option<String>> {
        let Some(name) = self.take(key)? else { return Ok(None) };
        if !matches!(self.origin, Origin::File(_)) {
            return Err(problem!("config_invalid-local", name = key, key = instead_of).under(key));
        }
        if Table::of(self.definition)?.get(instead_of).is_some() {
            return Err(problem!("config_invalid-both", name = key, other = instead_of).under(key));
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
