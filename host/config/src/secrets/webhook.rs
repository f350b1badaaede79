//! Extracts the secrets of a webhook, and leaves in their place what says that it has them.

use eclusa_core::secret::Secret;
use eclusa_core::{Problem, Result, problem};
use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;
use serde_json::{Map, Value};

use super::{Extractor, variable};
use crate::hidden::{self, HIDDEN};
use crate::webhook::{both, header_name, plain_header};
use crate::{Address, Origin, Proxy, Table, Under, WebhookSecret};

const IN_FILE: &str = "password_in_file-secret";

type Found = (WebhookSecret, Secret);

/// Like [`take_secrets`](crate::take_secrets), for a webhook. Secret headers keep their names, with
/// blank values. The URL and other headers stay, with hidden values. The returned URL may still have
/// hidden parts.
pub fn take_webhook_secrets(
    definition: &mut Value,
    origin: &Origin,
    warnings: &mut Vec<Problem>,
) -> Result<Vec<Found>> {
    Table::of(definition)?;
    let mut extractor = Extractor { definition, origin, warnings };
    let mut given = Vec::from_iter(extractor.signing()?);
    given.extend(extractor.previous_signing()?);
    extractor.ca()?;
    given.extend(extractor.secret_headers()?);
    given.extend(extractor.headers()?);
    given.extend(extractor.url()?);
    given.extend(extractor.client_secret()?);
    given.extend(extractor.proxy_password()?);
    given.extend(extractor.client_key()?.map(|pem| (WebhookSecret::ClientKey, pem.into())));
    for (_, secret) in &mut given {
        if let Secret::Text(text) = secret {
            *text = text.expose_secret().trim().into();
        }
    }
    Ok(given)
}

impl Extractor<'_> {
    fn signing(&mut self) -> Result<Option<Found>> {
        let Some(secret) = self.secret("secret", IN_FILE)? else { return Ok(None) };
        if Table::of(self.definition)?.flag("signed")? == Some(false) {
            return Err(both("secret", "signed = false"));
        }
        self.definition["signed"] = true.into();
        Ok(Some((WebhookSecret::Signing, secret)))
    }

    fn previous_signing(&mut self) -> Result<Option<Found>> {
        const KEY: &str = "previous_secret";

        let is_kept = self.definition[KEY] == HIDDEN;
        let secret = if is_kept { None } else { self.secret(KEY, IN_FILE)? };
        Ok(secret.map(|secret| {
            self.definition[KEY] = HIDDEN.into();
            (WebhookSecret::PreviousSigning, secret)
        }))
    }

    fn client_secret(&mut self) -> Result<Option<Found>> {
        let Some(definition) = self.definition.get_mut("oauth2") else { return Ok(None) };
        let mut warnings = Vec::new();
        let mut inner = Extractor { definition, origin: self.origin, warnings: &mut warnings };
        let secret = inner.secret("client_secret", IN_FILE).under("oauth2")?;
        self.warnings.extend(warnings.into_iter().map(|warning| warning.under("oauth2")));
        Ok(secret.map(|secret| (WebhookSecret::ClientSecret, secret)))
    }

    /// The password may also be in the proxy's URL, as it is in the standard variables.
    fn proxy_password(&mut self) -> Result<Option<Found>> {
        let mut secret = self.secret("proxy_password", IN_FILE)?;
        let proxy = Proxy::read(Table::of(self.definition)?.get("proxy")).under("proxy")?;
        if let Proxy::Url(mut url) = proxy
            && let Some(password) = url.password()
        {
            let password = percent_decode_str(password).decode_utf8_lossy().into_owned();
            if secret.replace(password.into()).is_some() {
                return Err(problem!("config_invalid-proxy_password").under("proxy"));
            }
            self.warn_of_plain_text("proxy", IN_FILE);
            url.set_password(None).ok();
            self.definition["proxy"] = url.as_str().trim_end_matches('/').into();
        }
        Ok(secret.map(|secret| (WebhookSecret::ProxyPassword, secret)))
    }

    fn url(&mut self) -> Result<Option<Found>> {
        let named = self.named("url", "secret_url")?;
        let mut table = Table::of(self.definition)?;
        let (kind, text) = match (&named, table.text("secret_url")?, table.text("url")?) {
            (Some(secret), ..) => (WebhookSecret::SecretUrl, secret.read()?),
            (None, Some(text), _) => (WebhookSecret::SecretUrl, text.into()),
            (None, None, Some(text)) => (WebhookSecret::Url, text.into()),
            (None, None, None) => return Ok(None),
        };
        let key = kind.key();
        let url = text.expose_secret().parse::<Address>().under(&key)?;
        let is_secret = kind == WebhookSecret::SecretUrl;
        let shown = if is_secret { url.hidden_whole() } else { url.hidden() };
        if is_secret && !url.is_hidden() && named.is_none() {
            self.warn_of_plain_text(&key, IN_FILE);
        }
        if shown.is_hidden() || text.expose_secret().contains('#') {
            self.definition[&key] = shown.to_string().into();
        }
        // A secret URL that is sent back in its hidden form means "keep the stored URL".
        let is_new = shown.is_hidden() && !(is_secret && url == shown);
        let file = named.and_then(Secret::into_path).map(Secret::File);
        Ok(is_new.then(|| (kind, file.unwrap_or_else(|| url.to_string().into()))))
    }

    fn headers(&mut self) -> Result<Vec<Found>> {
        let headers = self.definition.get_mut("headers").and_then(Value::as_object_mut);
        let mut given = Vec::new();
        for (written, value) in headers.into_iter().flatten() {
            let (name, text) = plain_header((written, value)).under("headers")?;
            let shown = hidden::hide(&text);
            if !text.is_empty() && hidden::is_hidden(&shown) && !hidden::is_hidden(&text) {
                given.push((WebhookSecret::Header(name), text.into()));
                *value = shown.into();
            }
        }
        Ok(given)
    }

    fn secret_headers(&mut self) -> Result<Vec<Found>> {
        const INLINE: &str = "secret_headers";
        const VARIABLES: &str = "secret_headers_env";
        const FILES: &str = "secret_headers_file";

        let mut given = Vec::new();
        let mut blanks = Map::new();
        for key in [INLINE, VARIABLES, FILES] {
            let headers = match self.definition.get(key) {
                Some(Value::Object(headers)) => headers.clone(),
                None | Some(Value::Null) => continue,
                Some(_) => return Err(problem!("config_invalid-table", found = "…").under(key)),
            };
            if key != INLINE && !matches!(self.origin, Origin::File(_)) {
                return Err(problem!("config_invalid-local", name = key, key = INLINE).under(key));
            }
            for (written, value) in headers {
                let kind = WebhookSecret::SecretHeader(header_name(&written).under(key)?);
                let field = format!("{key}.{written}");
                blanks.insert(written, "".into());
                let secret = match value {
                    Value::String(name) if key == VARIABLES => {
                        variable(&name).under(&field)?.into()
                    }
                    Value::String(path) if key == FILES => self.secret_file(&path).under(&field)?,
                    Value::String(text) if !matches!(text.trim(), "" | HIDDEN) => {
                        self.warn_of_plain_text(&field, IN_FILE);
                        text.into()
                    }
                    Value::String(_) | Value::Null => continue,
                    _ => return Err(problem!("config_invalid-text", found = "…").under(&field)),
                };
                given.retain(|(earlier, _)| *earlier != kind);
                given.push((kind, secret));
            }
        }
        if let Some(keys) = self.definition.as_object_mut() {
            keys.retain(|key, _| ![VARIABLES, FILES].contains(&key.as_str()));
            keys.extend((!blanks.is_empty()).then(|| (INLINE.to_owned(), blanks.into())));
        }
        Ok(given)
    }
}
