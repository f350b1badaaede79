//! Interprets a receiver's reply, or the lack of one.

use std::error::Error;
use std::time::Duration;

use eclusa_config::Webhook;
use eclusa_core::{Problem, excerpt, problem};
use jiff::{SignedDuration, Timestamp};
use reqwest::Response;
use reqwest::header::{LOCATION, RETRY_AFTER};
use secrecy::{ExposeSecret, SecretString};

/// How much of a reply's body is read, and for how long. The status alone decides; the body is read
/// to be quoted, and so that the connection can be used again.
const BODY_BYTES: usize = 64 << 10;
const BODY_TIME: Duration = Duration::from_secs(1);

/// A shorter value is not redacted: it is not a secret, and would match ordinary words.
const SHORTEST_SECRET: usize = 4;

const MAX_RETRY_AFTER: SignedDuration = SignedDuration::from_hours(1);

pub(crate) enum Answer {
    Accepted,
    /// The content may be at fault.
    Refused(Refusal),
    /// The content is not at fault. Nothing may be sent before `resume_at`.
    Failed {
        problem: Problem,
        resume_at: Option<Timestamp>,
    },
}

#[derive(Clone)]
pub(crate) struct Refusal {
    pub(crate) status: u16,
    pub(crate) reply: String,
}

impl Answer {
    pub(crate) fn failed(problem: Problem) -> Self {
        Self::Failed { problem, resume_at: None }
    }

    pub(crate) async fn read(
        config: &Webhook,
        mut reply: Response,
        secrets: &[SecretString],
    ) -> Self {
        let mut body = Vec::new();
        let read = async {
            while body.len() < BODY_BYTES
                && let Ok(Some(piece)) = reply.chunk().await
            {
                body.extend(piece);
            }
        };
        tokio::time::timeout(BODY_TIME, read).await.ok();

        let status = reply.status().as_u16();
        let header = |name| reply.headers().get(name)?.to_str().ok();
        let body = String::from_utf8_lossy(&body);
        let location = header(LOCATION).and_then(|url| url.split(['?', '#']).next());
        let (entry, quoted) = match status {
            200..300 => return Self::Accepted,
            300..400 => ("webhook_failed-redirect", location.unwrap_or_default()),
            401 | 403 => ("webhook_failed-denied", &*body),
            404 => ("webhook_failed-missing", &*body),
            429 => ("webhook_failed-throttled", &*body),
            400..500 if status != 408 => {
                return Self::Refused(Refusal { status, reply: redact(&body, secrets) });
            }
            _ => ("webhook_failed-status", &*body),
        };
        let reply = redact(quoted, secrets);
        let problem = problem!(entry, origin = config.origin(), status = status, reply = reply);
        let resume_at = header(RETRY_AFTER).and_then(|text| resume_at(text, Timestamp::now()));
        Self::Failed { problem: problem.with("status", status), resume_at }
    }
}

impl Refusal {
    /// Whether this HTTP status can only mean that the request's content is at fault.
    pub(crate) fn blames_content(&self) -> bool {
        matches!(self.status, 409 | 413 | 422)
    }

    pub(crate) fn problem(&self, entry: &str) -> Problem {
        problem!(entry, status = self.status, reply = self.reply).with("status", self.status)
    }
}

pub(crate) fn unreachable(config: &Webhook, error: reqwest::Error) -> Problem {
    let origin = config.origin();
    if error.is_timeout() {
        let ms = config.timeout.as_millis();
        return problem!("webhook_unreachable-timeout", origin = origin, ms = ms);
    }
    let cause = root_cause(&error.without_url());
    let is_certificate_error = cause.to_lowercase().contains("certificate");
    let entry = if is_certificate_error {
        "certificate_invalid-webhook"
    } else {
        "webhook_unreachable-connect"
    };
    problem!(entry, origin = origin, cause = cause)
}

pub(crate) fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    excerpt(&error.to_string())
}

/// Redacts secrets. A receiver may echo part of the URL, or a header with or without `Bearer`.
fn redact(text: &str, secrets: &[SecretString]) -> String {
    let mut text = text.trim().to_owned();
    for secret in secrets {
        let secret = secret.expose_secret();
        let credential = secret.split_once(' ').map_or(secret, |(_, credential)| credential);
        let credential = credential.trim_start_matches("whsec_");
        if credential.len() >= SHORTEST_SECRET {
            text =
                text.replace(credential, if credential.starts_with('/') { "/***" } else { "***" });
        }
    }
    excerpt(&text)
}

fn resume_at(text: &str, now: Timestamp) -> Option<Timestamp> {
    let wait = match text.trim().parse::<u64>() {
        Ok(seconds) => SignedDuration::from_secs(seconds.min(i64::MAX as u64) as i64),
        Err(_) => jiff::fmt::rfc2822::parse(text).ok()?.timestamp().duration_since(now),
    };
    now.checked_add(wait.clamp(SignedDuration::ZERO, MAX_RETRY_AFTER)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
        let now: Timestamp = "2026-01-01T00:00:00Z".parse().unwrap();
        let cases = [
            (" 7 ", Some(7)),
            ("18446744073709551615", Some(3600)),
            ("Thu, 01 Jan 2026 00:01:30 GMT", Some(90)),
            ("Wed, 31 Dec 2025 00:00:00 GMT", Some(0)),
            ("-1", None),
            ("soon", None),
        ];
        for (text, seconds) in cases {
            let wait = resume_at(text, now).map(|at| at.duration_since(now).as_secs());
            assert_eq!(wait, seconds, "{text}");
        }
    }
}
