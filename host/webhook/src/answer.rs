//! Interprets a receiver's reply.

use std::time::Duration;

use eclusa_config::Webhook;
use eclusa_core::{Problem, problem};
use encoding_rs::{Encoding, UTF_8};
use jiff::{SignedDuration, Timestamp};
use mime::Mime;
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, LOCATION, RETRY_AFTER};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::redaction::Redaction;

/// How much of a reply's body is read, and for how long. The status alone decides; the body is read
/// to be quoted, and so that the connection can be used again.
const QUOTED_BODY: (usize, Duration) = (64 << 10, Duration::from_secs(1));

/// The same for a body that becomes a message. The request's own timeout still applies.
const KEPT_BODY: (usize, Duration) = (1 << 20, Duration::MAX);

const MAX_RETRY_AFTER: SignedDuration = SignedDuration::from_hours(1);

pub(crate) enum Answer {
    Accepted(Option<Reply>),
    /// The content may be at fault.
    Refused(Refusal),
    /// The content is not at fault. Nothing may be sent before `resume_at`.
    Failed {
        problem: Problem,
        resume_at: Option<Timestamp>,
    },
}

#[derive(Clone, Default)]
pub(crate) struct Refusal {
    pub(crate) status: u16,
    /// The start of the body.
    pub(crate) quote: String,
    /// Whether the status is one of the webhook's `final_statuses`.
    pub(crate) is_final: bool,
    pub(crate) reply: Option<Reply>,
}

/// An answer for the jobs in `reply_to`: the fields of its message besides the payload, as JSON.
#[derive(Clone)]
pub(crate) struct Reply(String);

pub(crate) struct Body {
    pub(crate) text: String,
    is_whole: bool,
}

impl Answer {
    pub(crate) fn failed(problem: Problem) -> Self {
        Self::Failed { problem, resume_at: None }
    }

    /// `origin` names the receiver in a problem.
    pub(crate) async fn read(
        config: &Webhook,
        mut response: Response,
        origin: impl FnOnce() -> String,
        redaction: &Redaction,
    ) -> Self {
        let is_kept = !config.reply_to.is_empty();
        let (bytes, time) = if is_kept { KEPT_BODY } else { QUOTED_BODY };
        let body = Body::read(&mut response, bytes, time).await;
        let status = response.status().as_u16();
        let reply = || is_kept.then(|| Reply::new(status, &body, redaction));
        let is_final = config.final_statuses.contains(&status);
        // If a message chooses the URL, then it may be that message's resource that does not exist.
        let is_per_message = config.placeholders.url.iter().any(|name| name.starts_with("payload"));
        let header = |name| response.headers().get(name)?.to_str().ok();
        let entry = match status {
            200..300 => return Self::Accepted(reply()),
            _ if is_final => None,
            300..400 => Some("webhook_failed-redirect"),
            401 | 403 | 407 => Some("webhook_failed-denied"),
            404 if !is_per_message => Some("webhook_failed-missing"),
            410 if !is_per_message => Some("webhook_gone-answered"),
            429 => Some("webhook_failed-throttled"),
            400..500 if status != 408 => None,
            _ => Some("webhook_failed-status"),
        };
        let location = header(LOCATION).and_then(|url| url.split(['?', '#']).next());
        let is_redirect = response.status().is_redirection();
        let quote =
            redaction.quote(if is_redirect { location.unwrap_or_default() } else { &body.text });
        let Some(entry) = entry else {
            return Self::Refused(Refusal { status, quote, is_final, reply: reply() });
        };
        let problem = problem!(entry, origin = origin(), status = status, reply = quote);
        let resume_at = header(RETRY_AFTER).and_then(|text| resume_at(text, Timestamp::now()));
        Self::Failed { problem: problem.with("status", status), resume_at }
    }
}

impl Refusal {
    /// Whether this HTTP status can only mean that the request's content is at fault.
    pub(crate) fn blames_content(&self) -> bool {
        matches!(self.status, 409 | 413 | 422)
    }
}

impl Reply {
    /// A body that is JSON stays as it is, with every digit. Any other body becomes a string.
    fn new(status: u16, body: &Body, redaction: &Redaction) -> Self {
        let text = redaction.data(&body.text);
        let body = match text.trim() {
            _ if !body.is_whole => r#"null,"incomplete":true"#.into(),
            "" => "null".into(),
            json if serde_json::from_str::<IgnoredAny>(json).is_ok() => {
                json.replace(['\r', '\n'], " ")
            }
            _ => Value::from(text).to_string(),
        };
        Self(format!(r#""status":{status},"body":{body}"#))
    }

    pub(crate) fn message(&self, payload: &str) -> String {
        format!(r#"{{"payload":{payload},{}}}"#, self.0)
    }
}

impl Body {
    /// Reads up to about `limit` bytes, in the character set that the reply declares.
    pub(crate) async fn read(response: &mut Response, limit: usize, time: Duration) -> Self {
        let mut bytes = Vec::new();
        let read = async {
            while bytes.len() <= limit {
                match response.chunk().await {
                    Ok(Some(piece)) => bytes.extend(piece),
                    end => return end.is_ok(),
                }
            }
            false
        };
        let is_whole = tokio::time::timeout(time, read).await == Ok(true);
        let declared = || {
            let media_type: Mime =
                response.headers().get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
            Encoding::for_label(media_type.get_param(mime::CHARSET)?.as_str().as_bytes())
        };
        Self { text: declared().unwrap_or(UTF_8).decode(&bytes).0.into_owned(), is_whole }
    }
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

    #[test]
    fn a_reply_is_one_line_of_json_whatever_its_body() {
        let redaction =
            Redaction { secrets: vec!["t0ken".into()], possible: vec!["orders".into()] };
        for (text, is_whole, expected) in [
            ("{\r\n\"n\": 9007199254740993.10}\n", true, r#"{  "n": 9007199254740993.10}"#),
            (r#"["/orders", "t0ken"]"#, true, r#"["/orders", "***"]"#),
            ("no\nsuch \"order\"", true, r#""no\nsuch \"order\"""#),
            ("1, \"status\": 2", true, r#""1, \"status\": 2""#),
            (" ", true, "null"),
            ("12", false, r#"null,"incomplete":true"#),
        ] {
            let reply = Reply::new(201, &Body { text: text.into(), is_whole }, &redaction);
            assert_eq!(
                reply.message("7"),
                format!(r#"{{"payload":7,"status":201,"body":{expected}}}"#)
            );
        }
    }
}
