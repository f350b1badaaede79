//! The keys of a webhook.

mod access;
mod address;
pub mod hidden;
mod secret;

use std::net::IpAddr;
use std::time::Duration;

use eclusa_core::{JobName, Problem, Result, problem};
use indexmap::{IndexMap, IndexSet};
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use reqwest::{Method, Url};
use serde_json::Value;

pub use self::access::{OAuth2, Proxy};
pub use self::address::Address;
pub use self::secret::{WebhookSecret, signing_key};
use crate::table::describe;
use crate::tls::{Tls, TlsKeys};
use crate::{Table, Under, placeholder};

/// The most messages in one request, which is the size of one outbox record.
const LARGEST_BATCH: u64 = 1000;

/// Standard Webhooks advises 15 to 30 seconds.
const DEFAULT_TIMEOUT_MS: u64 = 30_000;

const DEFAULT_BATCH: usize = 100;

const METHODS: [(&str, &Method); 4] = [
    ("post", &Method::POST),
    ("put", &Method::PUT),
    ("patch", &Method::PATCH),
    ("delete", &Method::DELETE),
];

/// The statuses that are about a credential or about the moment, and never about a message.
const NEVER_FINAL: [u16; 7] = [401, 407, 408, 429, 502, 503, 504];

/// The keys that are removed before the definition is read.
const EXTRACTED_KEYS: [&str; 16] = [
    "url_env",
    "url_file",
    "secret",
    "secret_env",
    "secret_file",
    "previous_secret_env",
    "previous_secret_file",
    "secret_headers_env",
    "secret_headers_file",
    "proxy_password",
    "proxy_password_env",
    "proxy_password_file",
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
    /// The URL as it is stored, which may have [hidden] parts.
    pub url: Address,
    has_secret_url: bool,
    pub method: Method,
    pub timeout: Duration,
    /// The most messages in one request. Without it each payload is a request's whole body.
    pub batch: Option<usize>,
    pub batch_format: BatchFormat,
    /// The most requests in flight.
    pub concurrency: usize,
    /// The values as they are stored, which may be hidden.
    pub headers: IndexMap<HeaderName, String>,
    secret_headers: Vec<HeaderName>,
    pub placeholders: Placeholders,
    pub is_signed: bool,
    has_previous_secret: bool,
    pub oauth2: Option<OAuth2>,
    pub proxy: Proxy,
    pub tls: Tls,
    /// A message that is answered with one of these is dead at once.
    pub final_statuses: Vec<u16>,
    /// The deliveries and webhooks that get each answer.
    pub reply_to: Vec<JobName>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BatchFormat {
    Array,
    Lines,
}

/// The names of a webhook's placeholders. A guest gives their values in this order.
#[derive(Clone, Debug)]
pub struct Placeholders {
    pub url: IndexSet<String>,
    pub headers: IndexSet<String>,
}

impl Webhook {
    /// Reads the remaining keys, after the [secrets](crate::take_webhook_secrets) were removed.
    pub(crate) fn read(mut table: Table, application: &str) -> Result<Self> {
        let mut read_url = |key| table.text(key)?.map(str::parse::<Address>).transpose().under(key);
        let (url, secret_url) = (read_url("url")?, read_url("secret_url")?);
        if url.is_some() && secret_url.is_some() {
            return Err(both("secret_url", "url"));
        }
        let method = table.choice("method", &METHODS)?.unwrap_or(&Method::POST).clone();
        let timeout = table.integer("timeout_ms", 1..=600_000)?.unwrap_or(DEFAULT_TIMEOUT_MS);
        let batch = match table.flag("batch") {
            Ok(is_on) => is_on.filter(|is_on| *is_on).map(|_| DEFAULT_BATCH),
            Err(_) => table.integer("batch", 1..=LARGEST_BATCH)?.map(|most| most as usize),
        };
        let formats = [("array", BatchFormat::Array), ("lines", BatchFormat::Lines)];
        let batch_format = table.choice("batch_format", &formats)?.unwrap_or(BatchFormat::Array);
        let concurrency = table.integer("concurrency", 1..=64)?.unwrap_or(1) as usize;
        let headers = table.table("headers")?.into_iter().flatten().map(plain_header);
        let headers: IndexMap<_, _> = headers.collect::<Result<_>>().under("headers")?;
        let secret_headers = table.table("secret_headers")?.into_iter().flatten();
        let secret_headers = secret_headers.map(|(name, _)| header_name(name));
        let secret_headers = secret_headers.collect::<Result<_>>()?;
        let is_signed = table.flag("signed")?.unwrap_or(false);
        let has_previous_secret = table.get("previous_secret").is_some();
        let oauth2 = table.table("oauth2")?.map(Table::new).map(OAuth2::read);
        let oauth2 = oauth2.transpose().under("oauth2")?;
        let proxy = Proxy::read(table.get("proxy")).under("proxy")?;
        let final_statuses = table.get("final_statuses").map_or(Ok(Vec::new()), statuses);
        let final_statuses = final_statuses.under("final_statuses")?;
        let reply_to = table.job_names("reply_to", application)?;
        let tls = table.parse::<TlsKeys>()?.check()?;
        table.add_known(&EXTRACTED_KEYS);
        table.finish()?;

        let has_secret_url = secret_url.is_some();
        let url = table.required("url", url.or(secret_url))?;
        let placeholders = Placeholders {
            url: url.placeholders().into_iter().collect(),
            headers: headers.values().flat_map(|value| placeholder::names(value)).collect(),
        };
        let webhook = Self {
            url,
            has_secret_url,
            method,
            timeout: Duration::from_millis(timeout),
            batch,
            batch_format,
            concurrency,
            headers,
            secret_headers,
            placeholders,
            is_signed,
            has_previous_secret,
            oauth2,
            proxy,
            tls,
            final_statuses,
            reply_to,
        };
        webhook.check_together().map(|()| webhook)
    }

    /// Refuses keys that contradict each other.
    fn check_together(&self) -> Result<()> {
        let has_certificate = self.tls.ca.is_some() || self.tls.certificate.is_some();
        let has_tls_proxy = matches!(&self.proxy, Proxy::Url(url) if url.scheme() == "https");
        if has_certificate
            && !has_tls_proxy
            && self.servers().all(|(url, _)| url.scheme() == "http")
        {
            return Err(problem!("config_invalid-url_plain").under("url"));
        }
        let mut headers = self.headers.keys().chain(&self.secret_headers);
        if self.oauth2.is_some() && headers.any(|name| name == AUTHORIZATION) {
            return Err(both("oauth2", "Authorization"));
        }
        Ok(())
    }

    /// The receiver and any server of tokens, each with its key.
    fn servers(&self) -> impl Iterator<Item = (&Url, &'static str)> {
        let token_url = self.oauth2.as_ref().map(|oauth2| (&oauth2.token_url, "oauth2.token_url"));
        [(&self.url.root, "url")].into_iter().chain(token_url)
    }

    pub fn warnings(&self) -> impl Iterator<Item = Problem> {
        let (plain, secure): (Vec<_>, Vec<_>) =
            self.servers().partition(|(url, _)| url.scheme() == "http");
        let exposed = plain.into_iter().filter(|(url, _)| !is_loopback(url));
        let unverified = (!secure.is_empty() && !self.tls.verify)
            .then(|| problem!("certificate_unverified").under("verify_certificate"));
        exposed.map(|(_, key)| problem!("webhook_insecure-plain").under(key)).chain(unverified)
    }

    /// The scheme, the host and the port. Problems show no other part of the URL.
    pub fn origin(&self) -> String {
        self.url.origin()
    }
}

impl Placeholders {
    pub fn iter(&self) -> impl Iterator<Item = &String> {
        self.url.iter().chain(&self.headers)
    }
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host.trim_end_matches('.').rsplit('.').next() == Some("localhost")
        || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

pub(crate) fn both(key: &str, other: &str) -> Problem {
    problem!("config_invalid-both", name = key, other = other).under(key)
}

/// Reads a list, one status, or text with commas as a form sends it.
fn statuses(value: &Value) -> Result<Vec<u16>> {
    let items = match value {
        Value::Array(items) => items.clone(),
        Value::String(text) => text.split(',').map(Value::from).collect(),
        one => vec![one.clone()],
    };
    let status = |item: &Value| {
        let status = eclusa_lenient::integer(item, 400..=599).ok().map(|status| status as u16);
        let status = status.filter(|status| !NEVER_FINAL.contains(status));
        status.ok_or_else(|| problem!("config_invalid-final_status", found = describe(item)))
    };
    items.iter().map(status).collect()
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

pub fn header_value(text: &str) -> Result<HeaderValue> {
    HeaderValue::from_bytes(text.trim().as_bytes())
        .map_err(|_| problem!("config_invalid-header_value"))
}

pub(crate) fn plain_header((written, value): (&String, &Value)) -> Result<(HeaderName, String)> {
    let name = header_name(written)?;
    let text = match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ => return Err(problem!("config_invalid-text", found = "…").under(written)),
    };
    header_value(&text).and_then(|_| placeholder::check(&text)).under(written)?;
    Ok((name, text))
}
