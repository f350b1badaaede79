//! The secrets of a webhook: which it needs, what each is bound to, and what makes one valid.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use eclusa_core::{JobId, Problem, Result, problem};
use reqwest::header::HeaderName;
use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};

use super::hidden::is_hidden;
use super::{Webhook, header_value};
use crate::tls;

/// The minimum key length in the Standard Webhooks specification.
const KEY_BYTES: usize = 24;

/// The kinds of secret that are stored, encrypted, for a webhook.
#[derive(Clone, Debug, PartialEq)]
pub enum WebhookSecret {
    Signing,
    /// It signs too, while the receiver changes over to the new secret.
    PreviousSigning,
    ClientKey,
    ClientSecret,
    ProxyPassword,
    /// The full URL. An admin may see the path of a `Url`. Nobody may see that of a `SecretUrl`.
    Url,
    SecretUrl,
    /// The value of an entry in `headers`, or in `secret_headers`.
    Header(HeaderName),
    SecretHeader(HeaderName),
}

impl Webhook {
    /// The secrets that the webhook needs before it can send.
    pub fn secrets(&self) -> impl Iterator<Item = WebhookSecret> {
        use WebhookSecret::*;
        let single = [
            (Signing, self.is_signed),
            (PreviousSigning, self.has_previous_secret),
            (if self.has_secret_url { SecretUrl } else { Url }, self.url.is_hidden()),
            (ClientKey, self.tls.certificate.is_some()),
            (ClientSecret, self.oauth2.is_some()),
            (ProxyPassword, self.proxy.with_user().is_some()),
        ];
        let single =
            single.into_iter().filter_map(|(secret, is_needed)| is_needed.then_some(secret));
        let hidden = self.headers.iter().filter(|(_, value)| is_hidden(value));
        let headers = hidden.map(|(name, _)| Header(name.clone()));
        single.chain(headers).chain(self.secret_headers.iter().cloned().map(SecretHeader))
    }

    /// The name that a secret is stored and encrypted under, so it never goes to another origin.
    pub fn account(&self, job: &JobId, secret: &WebhookSecret) -> String {
        let holder = match (secret, &self.oauth2) {
            (WebhookSecret::ClientKey, _) => self.tls.certificate.clone(),
            (WebhookSecret::ProxyPassword, _) => self.proxy.with_user().map(ToString::to_string),
            (WebhookSecret::ClientSecret, Some(oauth2)) => {
                Some(format!("{} {}", oauth2.token_url, oauth2.client_id))
            }
            _ => None,
        };
        format!("{job} {} {} {}", secret.key(), self.origin(), holder.unwrap_or_default())
    }

    /// Fails if `text` is not valid for this kind of secret. May return a warning.
    pub fn check(&self, secret: &WebhookSecret, text: &SecretString) -> Result<Option<Problem>> {
        match (secret, &self.tls.certificate) {
            (WebhookSecret::Signing, _) => {
                let is_short = signing_key(text)?.len() < KEY_BYTES;
                Ok(is_short.then(|| problem!("webhook_insecure-short", bytes = KEY_BYTES)))
            }
            (WebhookSecret::PreviousSigning, _) => signing_key(text).map(|_| None),
            (WebhookSecret::ClientKey, Some(pem)) => tls::check_key(text, pem).map(|()| None),
            (WebhookSecret::ClientKey, None) => Err(problem!("config_invalid-no_certificate")),
            (WebhookSecret::Header(_) | WebhookSecret::SecretHeader(_), _) => {
                header_value(text.expose_secret()).map(|_| None)
            }
            (WebhookSecret::ProxyPassword, _) if self.proxy.with_user().is_none() => {
                Err(problem!("config_invalid-proxy_user"))
            }
            _ => Ok(None),
        }
    }
}

impl WebhookSecret {
    /// The secret's key in a definition.
    pub fn key(&self) -> String {
        match self {
            Self::Signing => "secret".into(),
            Self::PreviousSigning => "previous_secret".into(),
            Self::ClientKey => "client_key".into(),
            Self::ClientSecret => "oauth2.client_secret".into(),
            Self::ProxyPassword => "proxy_password".into(),
            Self::Url => "url".into(),
            Self::SecretUrl => "secret_url".into(),
            Self::Header(name) => format!("headers.{name}"),
            Self::SecretHeader(name) => format!("secret_headers.{name}"),
        }
    }

    pub fn missing(&self, webhook: &Webhook) -> Problem {
        let entry = match self {
            Self::Signing => "password_missing-signing",
            _ => "password_missing-webhook",
        };
        problem!(entry, name = self.key(), origin = webhook.origin())
    }
}

/// The bytes that a signing secret stands for: base64, with or without `whsec_` before it.
pub fn signing_key(secret: &SecretString) -> Result<Zeroizing<Vec<u8>>> {
    let text = secret.expose_secret().trim();
    let encoded = text.strip_prefix("whsec_").unwrap_or(text).trim_end_matches('=');
    let key = STANDARD_NO_PAD.decode(encoded).ok().filter(|key| !key.is_empty());
    key.map(Zeroizing::new).ok_or_else(|| problem!("config_invalid-secret"))
}
