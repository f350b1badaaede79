//! The parts of a request. Whatever cannot be read is refused in the shape of a problem.

use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use eclusa::{Problem, Result, parse_object};
use eclusa_core::cores::block_if_large;
use eclusa_core::time::duration;
use eclusa_core::{problem, time};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use utoipa::IntoParams;

use crate::body::{self, Received};
use crate::reply::Refusal;

/// The largest body that is neither messages nor a plugin.
pub(crate) const JSON_LIMIT: u64 = 16 << 20;

const KEY_LIMIT: usize = 255;

pub(crate) struct Path<T>(pub(crate) T);

pub(crate) struct Query<T>(pub(crate) T);

/// A JSON object, read as strictly as a configuration file. An empty body is `{}`.
pub(crate) struct Object<T>(pub(crate) T);

/// A job, as its route names it.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct Job {
    #[param(example = "plant")]
    application: String,
    #[param(example = "events")]
    job: String,
}

impl Job {
    pub(crate) fn name(&self) -> String {
        format!("{}/{}", self.application, self.job)
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        Ok(Self(axum::extract::Path::from_request_parts(parts, state).await.map_err(unreadable)?.0))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self(typed(serde_urlencoded::Deserializer::new(pairs))?))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Object<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        let Received { bytes, held } = body::read(request.into_body(), JSON_LIMIT).await?;
        held.keep();
        block_if_large(bytes.len(), || {
            let text = Some(text(&bytes)?).filter(|text| !text.trim().is_empty());
            let object = parse_object(text.unwrap_or("{}"))
                .map_err(|problem| unreadable(problem.message(Default::default())))?;
            Ok(Self(typed(Value::Object(object))?))
        })
    }
}

/// A failure names the field, and what it must be in a caller's words. It does not quote a value of
/// the wrong type, which could be a password.
fn typed<'de, T: Deserialize<'de>>(source: impl Deserializer<'de>) -> Result<T> {
    serde_path_to_error::deserialize(source).map_err(|error| {
        let name = error.path().to_string();
        let cause = error.inner().to_string();
        let expected = cause.rsplit_once(", expected ").filter(|_| cause.starts_with("invalid "));
        let wanted = match expected.map(|(_, expected)| expected) {
            Some("a boolean") => "flag",
            Some("a sequence") => "list",
            Some(own) if own.starts_with("string") => "text",
            Some(own) if own.contains("map") || own.contains("struct") => "object",
            Some(own) if own.ends_with(|c: char| c.is_ascii_digit()) => "number",
            Some(_) => "text",
            None if cause.contains("`true` or `false`") => "flag",
            None if ["digit", "integer", "target type"].iter().any(|own| cause.contains(own)) => {
                "number"
            }
            None if name == "." => return unreadable(cause),
            None => return unreadable(cause).under(&excerpt(&name)),
        };
        problem!("request_invalid-field", name = excerpt(&name), wanted = wanted)
            .under(&excerpt(&name))
    })
}

fn excerpt(text: &str) -> String {
    text.chars().take(300).collect()
}

pub(crate) fn text(body: &[u8]) -> Result<&str> {
    let text = str::from_utf8(body).map_err(|_| problem!("payload_invalid-encoding"))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

pub(crate) fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>> {
    let read = |key| str::from_utf8(key).ok().filter(|key| (1..=KEY_LIMIT).contains(&key.len()));
    let invalid = || unreadable(format!("Idempotency-Key must be text of 1 to {KEY_LIMIT} bytes"));
    headers.get("idempotency-key").map(|key| read(key.as_bytes()).ok_or_else(invalid)).transpose()
}

/// The value of the key `name`, which is a time if it is there.
pub(crate) fn moment(name: &str, text: Option<String>) -> Result<Option<Timestamp>> {
    let parse = |text: String| {
        let parsed = time::moment(&text);
        parsed.map_err(|_| problem!("request_invalid-moment", found = excerpt(&text)).under(name))
    };
    text.map(parse).transpose()
}

/// As [`moment`], for a span of time or a number of seconds.
pub(crate) fn span(name: &str, text: Option<String>) -> Result<Option<Duration>> {
    let parse = |text: String| {
        let parsed = text.parse().map(Duration::from_secs).or_else(|_| duration(&text));
        parsed.map_err(|_| problem!("request_invalid-span", found = excerpt(&text)).under(name))
    };
    text.map(parse).transpose()
}

pub(crate) fn unreadable(cause: impl std::fmt::Display) -> Problem {
    problem!("request_invalid-content", cause = excerpt(&cause.to_string()))
}
