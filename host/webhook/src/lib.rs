//! Sends payloads to a receiver over HTTP, signed as Standard Webhooks describes.
//!
//! A retried payload keeps its id. The fence is checked before each post, no redirect or proxy is
//! used, and secrets are redacted from any reply that is quoted.
//!
//! This crate builds on `core` and `config`. It may not use the store, MongoDB or plugins.

mod answer;
mod dispatch;
mod post;

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub use dispatch::{Dispatched, Round};
use eclusa_config as config;
use eclusa_config::{WebhookSecret, signing_key};
use eclusa_core::secret::{KeySource, Sealed};
use eclusa_core::{JobId, Problem, Result, problem};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
pub use post::Post;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Certificate, ClientBuilder, Identity, Url, redirect};
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;
use tokio::sync::OnceCell;

use self::answer::Answer;
use self::dispatch::Dispatch;

pub struct Webhook {
    job: JobId,
    pub config: config::Webhook,
    sealed: BTreeMap<String, Sealed>,
    key: KeySource,
    /// Built on first use, so that a missing secret stops only the jobs that need it.
    client: OnceCell<Client>,
}

struct Client {
    http: reqwest::Client,
    url: Url,
    headers: HeaderMap,
    signer: Hmac<Sha256>,
    /// The values to redact when a reply is quoted.
    secrets: Vec<SecretString>,
}

impl Webhook {
    pub fn new(
        job: JobId,
        config: config::Webhook,
        sealed: BTreeMap<String, Sealed>,
        key: KeySource,
    ) -> Self {
        Self { job, config, sealed, key, client: OnceCell::new() }
    }

    /// Sends until each post has an effect, the receiver stops taking them, or the round is over.
    pub async fn dispatch(&self, posts: &[Post], round: Round<'_>) -> Dispatched {
        let config = &self.config;
        let request = async |posts: &[Post]| match self.client().await {
            Ok(client) => client.request(config, posts).await,
            Err(problem) => Answer::failed(problem),
        };
        Dispatch::new(posts, config.batch, round).run(config.concurrency, request).await
    }

    /// Fails if a secret is missing or the receiver cannot be reached. The request has no body,
    /// signature or custom header, and any reply counts as success.
    pub async fn examine(&self) -> Result<()> {
        let Client { http, url, .. } = self.client().await?;
        let reply = http.head(url.clone()).send().await;
        reply.map(drop).map_err(|error| answer::unreachable(&self.config, error))
    }

    async fn client(&self) -> Result<&Client> {
        self.client.get_or_try_init(async || self.connect()).await
    }

    fn connect(&self) -> Result<Client> {
        let config = &self.config;
        let mut headers = HeaderMap::new();
        let media_type =
            if config.batch.is_some() { "application/x-ndjson" } else { "application/json" };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        headers.extend(config.headers.clone());

        let signing = self.open(&WebhookSecret::Signing)?;
        let signer = Hmac::new_from_slice(&signing_key(&signing)?).map_err(invalid)?;
        let mut secrets = vec![signing];
        let mut url = config.url.clone();
        for secret in config.secrets() {
            match &secret {
                WebhookSecret::Header(name) | WebhookSecret::SecretHeader(name) => {
                    let text = self.open(&secret)?;
                    let mut value = HeaderValue::from_str(text.expose_secret()).map_err(invalid)?;
                    value.set_sensitive(true);
                    headers.insert(name, value);
                    secrets.push(text);
                }
                WebhookSecret::Url | WebhookSecret::SecretUrl => {
                    url = self.open(&secret)?.expose_secret().parse().map_err(invalid)?;
                }
                WebhookSecret::Signing | WebhookSecret::ClientKey => {}
            }
        }
        let query = url.query().into_iter().flat_map(|query| query.split(['&', '=']));
        let parts = [url.path()].into_iter().chain(url.path().split('/')).chain(query);
        secrets.extend(parts.map(SecretString::from));
        secrets.extend(url.query_pairs().map(|(_, decoded)| decoded.as_ref().into()));
        let builder = ClientBuilder::new()
            .user_agent(concat!("eclusa/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .no_proxy()
            .timeout(config.timeout);
        let http = self.configure_tls(builder)?.build().map_err(invalid)?;
        Ok(Client { http, url, headers, signer, secrets })
    }

    fn configure_tls(&self, mut builder: ClientBuilder) -> Result<ClientBuilder> {
        // Plain HTTP must work on a machine that has no root certificates.
        let Some(tls) = &self.config.tls else { return Ok(builder.tls_certs_only([])) };
        if let Some(ca) = &tls.ca {
            let roots = Certificate::from_pem_bundle(ca.as_bytes()).map_err(invalid)?;
            builder = builder.tls_certs_only(roots);
        }
        if let Some(certificate) = &tls.certificate {
            let key = self.open(&WebhookSecret::ClientKey)?;
            let pem = SecretString::from(format!("{certificate}{}\n", key.expose_secret()));
            let identity = Identity::from_pem(pem.expose_secret().as_bytes()).map_err(invalid)?;
            builder = builder.identity(identity);
        }
        Ok(builder.tls_danger_accept_invalid_certs(!tls.verify))
    }

    fn open(&self, secret: &WebhookSecret) -> Result<SecretString> {
        let account = self.config.account(&self.job, secret);
        let sealed = self.sealed.get(&account).ok_or_else(|| secret.missing(&self.config))?;
        self.key.load()?.open(sealed, &account)
    }
}

impl Client {
    async fn request(&self, config: &config::Webhook, posts: &[Post]) -> Answer {
        let (id, body) = match (config.batch, posts) {
            (None, [post]) => (post.id, post.payload.clone()),
            _ => post::batch(posts),
        };
        let id = id.to_string();
        let timestamp = Timestamp::now().as_second();
        let signed = self.signer.clone().chain_update(format!("{id}.{timestamp}."));
        let signature = STANDARD.encode(signed.chain_update(&body).finalize().into_bytes());
        let request = self
            .http
            .post(self.url.clone())
            .headers(self.headers.clone())
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", format!("v1,{signature}"));
        match request.body(body).send().await {
            Ok(reply) => Answer::read(config, reply, &self.secrets).await,
            Err(error) => Answer::failed(answer::unreachable(config, error)),
        }
    }
}

fn invalid(error: impl std::error::Error) -> Problem {
    problem!("webhook_unreachable-client", cause = answer::root_cause(&error))
}
