use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use eclusa_core::{JobId, Problem, Result, problem};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::hidden::{HIDDEN, is_hidden};
use crate::tls::{self, Tls, TlsKeys};
use crate::{Table, Under};

/// The most messages in one request, which is the size of one outbox record.
const LARGEST_BATCH: u64 = 1000;

const DEFAULT_TIMEOUT_MS: u64 = 10_000;

const DEFAULT_BATCH: usize = 100;

/// The minimum key length in the Standard Webhooks specification.
const KEY_BYTES: usize = 24;

/// The keys that are removed before the definition is read.
const EXTRACTED_KEYS: [&str; 8] = [
    "url_env",
    "secret",
    "secret_env",
    "secret_headers_env",
    "ca_file",
    "client_certificate_file",
    "client_key",
    "client_key_file",
];

/// The headers that the signature and HTTP itself depend on.
const RESERVED: [&str; 8] = [
    "webhook-id",
    "webhook-timestamp",
    "webhook-signature",
    "host",
    "connection",
    "content-length",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone, Debug)]
pub struct Webhook {
    /// The URL as it is stored, which may have [hidden](crate::hidden) parts.
    pub url: Url,
    has_secret_url: bool,
    pub timeout: Duration,
    /// The most messages in one request. Without it each payload is a request's whole body.
    pub batch: Option<usize>,
    /// The most requests in flight.
    pub concurrency: usize,
    pub headers: HeaderMap,
    secret_headers: Vec<HeaderName>,
    pub tls: Option<Tls>,
}

/// The kinds of secret that are stored, encrypted, for a webhook.
#[derive(Clone, Debug, PartialEq)]
pub enum WebhookSecret {
    Signing,
    ClientKey,
    /// The full URL. An admin may see the path of a `Url`. Nobody may see that of a `SecretUrl`.
    Url,
    SecretUrl,
    /// The value of an entry in `headers`, or in `secret_headers`.
    Header(HeaderName),
    SecretHeader(HeaderName),
}

impl Webhook {
    /// Reads the remaining keys, after the [secrets](crate::take_webhook_secrets) were removed.
    pub(crate) fn read(mut table: Table) -> Result<Self> {
        let mut read_url = |key| table.text(key)?.map(url).transpose().under(key);
        let (url, secret_url) = (read_url("url")?, read_url("secret_url")?);
        if url.is_some() && secret_url.is_some() {
            return Err(problem!("config_invalid-both", name = "secret_url", other = "url")
                .under("secret_url"));
        }
        let timeout = table.integer("timeout_ms", 1..=600_000)?.unwrap_or(DEFAULT_TIMEOUT_MS);
        let batch = match table.flag("batch") {
            Ok(is_on) => is_on.filter(|is_on| *is_on).map(|_| DEFAULT_BATCH),
            Err(_) => table.integer("batch", 1..=LARGEST_BATCH)?.map(|most| most as usize),
        };
        let concurrency = table.integer("concurrency", 1..=64)?.unwrap_or(1) as usize;
        let headers = table.table("headers")?.into_iter().flatten().map(plain_header);
        let headers = headers.collect::<Result<_>>().under("headers")?;
        let secret_headers = table.table("secret_headers")?.into_iter().flatten();
        let secret_headers = secret_headers.map(|(name, _)| header_name(name));
        let secret_headers = secret_headers.collect::<Result<_>>()?;
        let tls = table.parse::<TlsKeys>()?.check()?;
        table.add_known(&EXTRACTED_KEYS);
        table.finish()?;

        let has_secret_url = secret_url.is_some();
        let url = table.required("url", url.or(secret_url))?;
        let is_secure = url.scheme() == "https";
        if !is_secure && (tls.ca.is_some() || tls.certificate.is_some()) {
            return Err(problem!("config_invalid-url_plain").under("url"));
        }
        Ok(Self {
            url,
            has_secret_url,
            timeout: Duration::from_millis(timeout),
            batch,
            concurrency,
            headers,
            secret_headers,
            tls: is_secure.then_some(tls),
        })
    }

    pub fn warnings(&self) -> Option<Problem> {
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        match &self.tls {
            None if !is_local => Some(problem!("webhook_insecure-plain").under("url")),
            Some(tls) if !tls.verify => {
                Some(problem!("certificate_unverified").under("verify_certificate"))
            }
            _ => None,
        }
    }

    /// The scheme, the host and the port. Problems show no other part of the URL.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub(crate) fn certificate(&self) -> Option<&str> {
        self.tls.as_ref()?.certificate.as_deref()
    }

    /// The secrets that the webhook needs before it can send.
    pub fn secrets(&self) -> impl Iterator<Item = WebhookSecret> {
        let url = if self.has_secret_url { WebhookSecret::SecretUrl } else { WebhookSecret::Url };
        let url = is_hidden(&self.url).then_some(url);
        let hidden = self.headers.iter().filter(|(_, value)| *value == HIDDEN);
        let headers = hidden.map(|(name, _)| WebhookSecret::Header(name.clone()));
        let secret_headers = self.secret_headers.iter().cloned().map(WebhookSecret::SecretHeader);
        let client_key = self.certificate().map(|_| WebhookSecret::ClientKey);
        let single = [Some(WebhookSecret::Signing), url, client_key];
        single.into_iter().flatten().chain(headers).chain(secret_headers)
    }

    /// The name that a secret is stored and encrypted under, so it never goes to another origin.
    pub fn account(&self, job: &JobId, secret: &WebhookSecret) -> String {
        let certificate = self.certificate().filter(|_| *secret == WebhookSecret::ClientKey);
        format!("{job} {} {} {}", secret.key(), self.origin(), certificate.unwrap_or_default())
    }

    /// Fails if `text` is not valid for this kind of secret. May return a warning.
    pub fn check(&self, secret: &WebhookSecret, text: &SecretString) -> Result<Option<Problem>> {
        match (secret, self.certificate()) {
            (WebhookSecret::Signing, _) => {
                let is_short = signing_key(text)?.len() < KEY_BYTES;
                Ok(is_short.then(|| problem!("webhook_insecure-short", bytes = KEY_BYTES)))
            }
            (WebhookSecret::ClientKey, Some(pem)) => tls::check_key(text, pem).map(|()| None),
            (WebhookSecret::ClientKey, None) => Err(problem!("config_invalid-no_certificate")),
            (WebhookSecret::Header(_) | WebhookSecret::SecretHeader(_), _) => {
                header_value(text.expose_secret()).map(|_| None)
            }
            (WebhookSecret::Url | WebhookSecret::SecretUrl, _) => Ok(None),
        }
    }
}

impl WebhookSecret {
    /// The secret's key in a definition.
    pub fn key(&self) -> String {
        match self {
            Self::Signing => "secret".into(),
            Self::ClientKey => "client_key".into(),
            Self::Url => "url".into(),
            Self::SecretUrl => "secret_url".into(),
            Self::Header(name) => format!("headers.{name}"),
            Self::SecretHeader(name) => format!("secret_headers.{name}"),
        }
    }

    pub fn missing(&self, webhook: &Webhook) -> Problem {
        problem!("password_missing-webhook", name = self.key(), origin = webhook.origin())
    }
}

/// The bytes that a signing secret stands for: base64, with or without `whsec_` before it.
pub fn signing_key(secret: &SecretString) -> Result<Zeroizing<Vec<u8>>> {
    let text = secret.expose_secret();
    let encoded = text.strip_prefix("whsec_").unwrap_or(text).trim_end_matches('=');
    let key = STANDARD_NO_PAD.decode(encoded).ok().filter(|key| !key.is_empty());
    key.map(Zeroizing::new).ok_or_else(|| problem!("config_invalid-secret"))
}

/// Parses a URL. No problem quotes the text, because it may hold a credential.
pub(crate) fn url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| problem!("config_invalid-url"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(problem!("uri_has_credentials-webhook"));
    }
    // A fragment is never sent.
    url.set_fragment(None);
    Ok(url)
}

/// A name that is not valid is not quoted: it may be a whole line, with its value.
pub(crate) fn header_name(written: &str) -> Result<HeaderName> {
    let name: HeaderName =
        written.trim().parse().map_err(|_| problem!("config_invalid-header_name"))?;
    if RESERVED.contains(&name.as_str()) {
        return Err(problem!("config_invalid-header_reserved", name = name));
    }
    Ok(name)
}

fn header_value(text: &str) -> Result<HeaderValue> {
    text.trim().parse().map_err(|_| problem!("config_invalid-header_value"))
}

pub(crate) fn plain_header(
    (written, value): (&String, &Value),
) -> Result<(HeaderName, HeaderValue)> {
    let name = header_name(written)?;
    let value = match value {
        Value::String(text) => header_value(text),
        Value::Number(_) | Value::Bool(_) => header_value(&value.to_string()),
        _ => Err(problem!("config_invalid-text", found = "…")),
    };
    Ok((name, value.under(written)?))
}
