//! Makes a webhook's requests, with its secrets opened.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use eclusa_config::{self as config, BatchFormat, WebhookSecret, signing_key};
use eclusa_core::message::MessageId;
use eclusa_core::{Problem, Result, problem};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;

use crate::answer::Answer;
use crate::oauth2::Tokens;
use crate::redaction::Redaction;
use crate::target::Target;
use crate::transport::{Transport, invalid};
use crate::{Post, Webhook, post};

pub(crate) struct Client {
    target: Target,
    transport: Transport,
    tokens: Option<Tokens>,
    /// None, one, or two while the secret is rotated.
    signers: Vec<Hmac<Sha256>>,
    redaction: Redaction,
}

impl Client {
    pub(crate) fn new(webhook: &Webhook) -> Result<Self> {
        let config = &webhook.config;
        let mut redaction = Redaction::default();
        let mut signers = Vec::new();
        let signs = |it: &_| matches!(it, WebhookSecret::Signing | WebhookSecret::PreviousSigning);
        for secret in config.secrets().filter(signs) {
            let text = webhook.open(&secret)?;
            signers.push(Hmac::new_from_slice(&signing_key(&text)?).map_err(invalid)?);
            redaction.secrets.push(text);
        }
        let target = Target::new(webhook, &mut redaction)?;
        let transport = Transport::new(webhook, &config.url.root, &mut redaction)?;
        let tokens = config.oauth2.as_ref().map(|it| Tokens::new(webhook, it, &mut redaction));
        Ok(Self { target, transport, tokens: tokens.transpose()?, signers, redaction })
    }

    pub(crate) async fn request(&self, config: &config::Webhook, posts: &[Post]) -> Answer {
        let name = || self.transport.name();
        match self.send_with_token(config, posts).await {
            Ok((reply, None)) => Answer::read(config, reply, name, &self.redaction).await,
            Ok((reply, Some(token))) => {
                let mut redaction = self.redaction.clone();
                redaction.secrets.push(token);
                Answer::read(config, reply, name, &redaction).await
            }
            Err(problem) => Answer::failed(problem),
        }
    }

    /// The receiver gets a `HEAD` with no body, signature, token or custom header. Any answer of its own
    /// is a success.
    pub(crate) async fn examine(&self) -> Vec<Problem> {
        let token_server = self.tokens.iter().map(|tokens| &tokens.transport);
        for transport in [&self.transport].into_iter().chain(token_server) {
            if let Err(problem) = transport.examine_proxy().await {
                return vec![problem.under("proxy")];
            }
        }
        let mut problems = Vec::new();
        if let Some(tokens) = &self.tokens {
            problems.extend(tokens.examine().await.err().map(|problem| problem.under("oauth2")));
        }
        let reply = self.transport.send(self.transport.http.head(self.target.url.clone())).await;
        let failure = match reply.map(|reply| reply.status().as_u16()) {
            Ok(status @ (500 | 502..=504)) if self.transport.is_relayed() => Some(problem!(
                "webhook_unreachable-relayed",
                origin = self.transport.name(),
                status = status
            )),
            reply => reply.err(),
        };
        problems.extend(failure.map(|problem| problem.under("url")));
        problems
    }

    /// A token may be revoked before its end, so a 401 is answered once with a new one.
    async fn send_with_token(
        &self,
        config: &config::Webhook,
        posts: &[Post],
    ) -> Result<(Response, Option<SecretString>)> {
        let Some(tokens) = &self.tokens else {
            return Ok((self.send(config, posts, None).await?, None));
        };
        let mut token = tokens.get(None).await?;
        let mut reply = self.send(config, posts, Some(&token)).await?;
        if reply.status() == StatusCode::UNAUTHORIZED {
            token = tokens.get(Some(&token)).await?;
            reply = self.send(config, posts, Some(&token)).await?;
        }
        Ok((reply, Some(token)))
    }

    async fn send(
        &self,
        config: &config::Webhook,
        posts: &[Post],
        token: Option<&SecretString>,
    ) -> Result<Response> {
        let format = config.batch.map(|_| config.batch_format);
        let (id, body) = post::body(posts, format);
        // A batch has only placeholders of variables, whose values are the same for each post.
        let (url, mut headers) = self.target.fill(&config.placeholders, &posts[0].values)?;
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(match format {
            Some(BatchFormat::Lines) => "application/x-ndjson",
            Some(BatchFormat::Array) | None => "application/json",
        }));
        let timestamp = Timestamp::now().as_second();
        let mut request = (self.transport.http.request(config.method.clone(), url))
            .headers(headers)
            .header("webhook-id", id.to_string())
            .header("webhook-timestamp", timestamp);
        if !self.signers.is_empty() {
            request = request.header("webhook-signature", self.signatures(id, timestamp, &body));
        }
        if let Some(token) = token {
            request = request.bearer_auth(token.expose_secret());
        }
        self.transport.send(request.body(body)).await
    }

    fn signatures(&self, id: MessageId, timestamp: i64, body: &str) -> String {
        let sign = |signer: &Hmac<Sha256>| {
            let signed =
                signer.clone().chain_update(format!("{id}.{timestamp}.")).chain_update(body);
            format!("v1,{}", STANDARD.encode(signed.finalize().into_bytes()))
        };
        Vec::from_iter(self.signers.iter().map(sign)).join(" ")
    }
}
