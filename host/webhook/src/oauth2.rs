//! Gets and renews an access token, by the client-credentials grant of RFC 6749.

use std::time::{Duration, Instant};

use eclusa_config::{OAuth2, WebhookSecret};
use eclusa_core::{Problem, Result, problem};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::StatusCode;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::Webhook;
use crate::answer::Body;
use crate::redaction::Redaction;
use crate::transport::Transport;

/// A token is renewed this long before it ends, or at half its life if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

const REPLY_BYTES: usize = 256 << 10;

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) struct Tokens {
    config: OAuth2,
    client_secret: SecretString,
    pub(crate) transport: Transport,
    redaction: Redaction,
    /// Concurrent requests wait here for one renewal.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    /// The way of signing in that last worked.
    sign_in: SignIn,
}

struct Token {
    text: SecretString,
    /// `None` if the server did not say how long the token lasts. It is then used until it is refused.
    renew_at: Option<Instant>,
}

/// The RFC requires servers to take the header, but many take only the form.
#[derive(Clone, Copy, Default)]
enum SignIn {
    #[default]
    Header,
    Form,
}

impl Tokens {
    pub(crate) fn new(
        webhook: &Webhook,
        config: &OAuth2,
        redaction: &mut Redaction,
    ) -> Result<Self> {
        let client_secret = webhook.open(&WebhookSecret::ClientSecret)?;
        redaction
            .secrets
            .extend([client_secret.clone(), encode(client_secret.expose_secret()).into()]);
        Ok(Self {
            transport: Transport::new(webhook, &config.token_url, redaction)?,
            config: config.clone(),
            client_secret,
            redaction: Redaction { secrets: redaction.secrets.clone(), possible: Vec::new() },
            state: Mutex::default(),
        })
    }

    /// A token that is not about to end, and is not the one that was `refused`.
    pub(crate) async fn get(&self, refused: Option<&SecretString>) -> Result<SecretString> {
        let mut state = self.state.lock().await;
        let is_usable = |token: &Token| {
            token.renew_at.is_none_or(|at| Instant::now() < at)
                && refused.is_none_or(|text| text.expose_secret() != token.text.expose_secret())
        };
        let token = match state.token.take().filter(is_usable) {
            Some(token) => token,
            None => self.renew(&mut state.sign_in).await?,
        };
        Ok(state.token.insert(token).text.clone())
    }

    /// Asks for a new token, and does not keep it.
    pub(crate) async fn examine(&self) -> Result<()> {
        self.renew(&mut SignIn::default()).await.map(drop)
    }

    async fn renew(&self, sign_in: &mut SignIn) -> Result<Token> {
        let asked_at = Instant::now();
        let (mut status, mut text) = self.ask(*sign_in).await?;
        if matches!(status.as_u16(), 400 | 401 | 403) {
            let other = if let SignIn::Header = sign_in { SignIn::Form } else { SignIn::Header };
            let second = self.ask(other).await?;
            // A server that took the credential and refused something else has the better explanation.
            if second.0.is_success() || text.contains("invalid_client") {
                (*sign_in, (status, text)) = (other, second);
            }
        }
        if !status.is_success() {
            let (origin, reply) = (self.transport.name(), self.redaction.quote(&text));
            let status = status.as_u16();
            return Err(problem!(
                "oauth2_failed-refused",
                origin = origin,
                status = status,
                reply = reply
            )
            .with("status", status));
        }
        // This reply is not quoted, since it may hold a token under another name.
        Token::parse(&text, asked_at)
            .ok_or_else(|| problem!("oauth2_failed-reply", origin = self.transport.name()))
    }

    async fn ask(&self, sign_in: SignIn) -> Result<(StatusCode, String)> {
        let OAuth2 { token_url, client_id, scope } = &self.config;
        let [id, secret] = [client_id, self.client_secret.expose_secret()].map(encode);
        let mut form = String::from("grant_type=client_credentials");
        form.extend(scope.iter().map(|scope| format!("&scope={}", encode(scope))));
        let mut request = (self.transport.http.post(token_url.clone()))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json");
        match sign_in {
            SignIn::Header => request = request.basic_auth(id, Some(secret)),
            SignIn::Form => form += &format!("&client_id={id}&client_secret={secret}"),
        }
        let no_token = |cause: Problem| cause.within("oauth2_failed-unreachable", Vec::new());
        let mut reply = self.transport.send(request.body(form)).await.map_err(no_token)?;
        Ok((reply.status(), Body::read(&mut reply, REPLY_BYTES, Duration::MAX).await.text))
    }
}

impl Token {
    /// Some servers give `expires_in` as text.
    fn parse(reply: &str, asked_at: Instant) -> Option<Self> {
        let reply: Value = serde_json::from_str(reply).ok()?;
        let is_valid =
            |text: &&str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_graphic());
        let text = reply["access_token"].as_str().filter(is_valid)?.into();
        let seconds = &reply["expires_in"];
        let seconds = seconds.as_f64().or_else(|| seconds.as_str()?.parse().ok());
        let life =
            seconds.filter(|it| *it > 0.0).and_then(|it| Duration::try_from_secs_f64(it).ok());
        let renew_at =
            life.and_then(|life| asked_at.checked_add(life - RENEWAL_MARGIN.min(life / 2)));
        Some(Self { text, renew_at })
    }
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, ENCODED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_before_it_ends() {
        let now = Instant::now();
        let renewed_after = |life: &str| {
            let reply = format!(r#"{{"access_token": "t", "expires_in": {life}}}"#);
            Token::parse(&reply, now).unwrap().renew_at.map(|at| (at - now).as_secs())
        };
        let lives = ["3600", r#""3599""#, "10", "null", "0", "-1", "1e300"];
        assert_eq!(
            lives.map(renewed_after),
            [Some(3540), Some(3539), Some(5), None, None, None, None]
        );
        for reply in ["<html>", "[]", r#"{"access_token": ""}"#, r#"{"access_token": "a\nb"}"#] {
            assert!(Token::parse(reply, now).is_none(), "{reply}");
        }
    }
}
