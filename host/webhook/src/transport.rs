//! The way to one server: TLS, any proxy, and whose fault it is if no answer comes.

use std::error::Error;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use eclusa_config::{self as config, WebhookSecret, header_value, is_loopback};
use eclusa_core::{Problem, Result, excerpt, problem};
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::percent_decode_str;
use reqwest::header::HeaderValue;
use reqwest::{
    Certificate, ClientBuilder, Identity, RequestBuilder, Response, StatusCode, Url, redirect,
};
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Webhook;
use crate::redaction::{Redaction, credential};

pub(crate) struct Transport {
    pub(crate) http: reqwest::Client,
    server: Url,
    proxy: Option<Proxy>,
    timeout: Duration,
}

struct Proxy {
    /// It has no credential.
    url: Url,
    authorization: Option<HeaderValue>,
}

impl Transport {
    pub(crate) fn new(webhook: &Webhook, server: &Url, redaction: &mut Redaction) -> Result<Self> {
        let config::Webhook { tls, timeout, url: receiver, .. } = &webhook.config;
        let proxy = Proxy::new(webhook, server, redaction)?;
        let mut builder = ClientBuilder::new()
            .user_agent(concat!("eclusa/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .timeout(*timeout)
            .tls_danger_accept_invalid_certs(!tls.verify);
        builder = match &proxy {
            Some(proxy) => builder.proxy(proxy.for_client()?),
            None => builder.no_proxy(),
        };
        let roots = tls.ca.as_ref().map(|ca| Certificate::from_pem_bundle(ca.as_bytes()));
        let is_plain =
            server.scheme() == "http" && proxy.iter().all(|proxy| proxy.url.scheme() == "http");
        builder = match roots.transpose().map_err(invalid)? {
            // Plain HTTP must work on a machine that has no root certificates.
            _ if is_plain => builder.tls_certs_only([]),
            Some(roots) if server.origin() == receiver.root.origin() => {
                builder.tls_certs_only(roots)
            }
            // A receiver with a private CA often takes its tokens from a public service.
            Some(roots) => builder.tls_certs_merge(roots),
            None => builder,
        };
        if let Some(certificate) = &tls.certificate {
            let key = webhook.open(&WebhookSecret::ClientKey)?;
            let pem = SecretString::from(format!("{certificate}{}\n", key.expose_secret()));
            let identity = Identity::from_pem(pem.expose_secret().as_bytes()).map_err(invalid)?;
            builder = builder.identity(identity);
        }
        let http = builder.build().map_err(invalid)?;
        Ok(Self { http, server: server.clone(), proxy, timeout: *timeout })
    }

    /// The server's scheme, host and port, and those of any proxy.
    pub(crate) fn name(&self) -> String {
        match &self.proxy {
            Some(proxy) => format!("{} (via {})", origin(&self.server), origin(&proxy.url)),
            None => origin(&self.server),
        }
    }

    /// Whether a proxy may have answered in the server's place. Through a tunnel it cannot.
    pub(crate) fn is_relayed(&self) -> bool {
        self.proxy.is_some() && self.server.scheme() == "http"
    }

    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let reply = request.send().await.map_err(|error| self.explain(&error.without_url()))?;
        match &self.proxy {
            Some(proxy) if reply.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                Err(proxy.denied())
            }
            _ => Ok(reply),
        }
    }

    /// Fails if the proxy cannot be reached, or refuses the credential. It asks for a tunnel, since
    /// only the proxy itself answers that request.
    pub(crate) async fn examine_proxy(&self) -> Result<()> {
        let Some(proxy) = &self.proxy else { return Ok(()) };
        let ask = async {
            let mut stream = TcpStream::connect(authority(&proxy.url)).await?;
            let mut status_line = [0; "HTTP/1.1 200".len()];
            if proxy.url.scheme() == "http" {
                let credential = proxy.authorization.as_ref().and_then(|value| value.to_str().ok());
                let credential =
                    credential.map(|value| format!("Proxy-Authorization: {value}\r\n"));
                let (to, credential) = (authority(&self.server), credential.unwrap_or_default());
                let request = format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{credential}\r\n");
                stream.write_all(request.as_bytes()).await?;
                stream.read_exact(&mut status_line).await?;
            }
            std::io::Result::Ok(status_line)
        };
        match tokio::time::timeout(self.timeout, ask).await {
            Ok(Err(error)) => Err(proxy.unreachable(&error)),
            Ok(Ok(line)) if line.ends_with(b"401") || line.ends_with(b"407") => Err(proxy.denied()),
            // A proxy that is slow to answer may be waiting for the server, which is tested next.
            Ok(Ok(_)) | Err(_) => Ok(()),
        }
    }

    /// The client's errors have no public type, so their texts tell them apart.
    fn explain(&self, error: &reqwest::Error) -> Problem {
        let says =
            |words| causes(error).any(|cause| cause.to_string().to_lowercase().contains(words));
        match &self.proxy {
            _ if error.is_timeout() => problem!(
                "webhook_unreachable-timeout",
                origin = self.name(),
                ms = self.timeout.as_millis(),
            ),
            _ if says("certificate") => {
                problem!(
                    "certificate_invalid-webhook",
                    origin = self.name(),
                    cause = root_cause(error)
                )
            }
            Some(proxy) if says("proxy authorization required") => proxy.denied(),
            Some(proxy) if says("tunnel error: unsuccessful") => problem!(
                "webhook_unreachable-tunnel",
                proxy = origin(&proxy.url),
                origin = origin(&self.server),
            ),
            Some(proxy) if says("tcp connect error") || says("dns error") => {
                proxy.unreachable(error)
            }
            _ => problem!(
                "webhook_unreachable-connect",
                origin = self.name(),
                cause = root_cause(error)
            ),
        }
    }
}

impl Proxy {
    fn new(webhook: &Webhook, server: &Url, redaction: &mut Redaction) -> Result<Option<Self>> {
        let proxy = match &webhook.config.proxy {
            config::Proxy::None => None,
            config::Proxy::Environment => Self::from_environment(&Matcher::from_env(), server),
            config::Proxy::Url(url) => {
                let mut authorization = None;
                if !url.username().is_empty() {
                    let user = percent_decode_str(url.username()).decode_utf8_lossy();
                    let password = webhook.open(&WebhookSecret::ProxyPassword)?;
                    let credential =
                        STANDARD.encode(format!("{user}:{}", password.expose_secret()));
                    authorization = Some(header_value(&format!("Basic {credential}"))?);
                    redaction.possible.push(password);
                }
                Some(Self { url: origin(url).parse().map_err(invalid)?, authorization })
            }
        };
        let authorization = proxy.as_ref().and_then(|it| it.authorization.as_ref()?.to_str().ok());
        redaction.secrets.extend(authorization.map(credential));
        Ok(proxy)
    }

    fn from_environment(variables: &Matcher, server: &Url) -> Option<Self> {
        let found =
            variables.intercept(&origin(server).parse().ok().filter(|_| !is_loopback(server))?)?;
        let url = found.uri().to_string().parse().ok()?;
        Some(Self { url, authorization: found.basic_auth().cloned() })
    }

    fn for_client(&self) -> Result<reqwest::Proxy> {
        let proxy = reqwest::Proxy::all(self.url.clone()).map_err(invalid)?;
        Ok(self.authorization.iter().cloned().fold(proxy, reqwest::Proxy::custom_http_auth))
    }

    fn denied(&self) -> Problem {
        problem!("proxy_denied", proxy = origin(&self.url))
    }

    fn unreachable(&self, error: &(dyn Error + 'static)) -> Problem {
        problem!("webhook_unreachable-proxy", proxy = origin(&self.url), cause = root_cause(error))
    }
}

fn origin(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}", url.scheme(), url.host_str().unwrap_or_default())
}

fn authority(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0))
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    excerpt(&causes(error).last().unwrap_or(error).to_string())
}

pub(crate) fn invalid(error: impl Error + 'static) -> Problem {
    problem!("webhook_unreachable-client", cause = root_cause(&error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variables_apply_except_to_loopback_and_no_proxy() {
        let variables = Matcher::builder().all("http://ana:pw@proxy.site:3128").no(".lan").build();
        let proxy = |url: &str| Proxy::from_environment(&variables, &url.parse().unwrap());
        let found = proxy("https://erp.example/orders").unwrap();
        assert_eq!(found.url.as_str(), "http://proxy.site:3128/");
        assert_eq!(found.authorization.unwrap(), "Basic YW5hOnB3");
        for url in ["http://erp.lan", "http://localhost:1", "http://127.0.0.2", "http://[::1]"] {
            assert!(proxy(url).is_none(), "{url}");
        }
    }
}
