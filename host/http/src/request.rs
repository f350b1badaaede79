//! Request extractors. Each reports invalid input as a problem.

use std::ops::Deref;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use eclusa::{Configuration, Problem, Result, parse_object};
use eclusa_core::cores::block_if_large;
use eclusa_core::{problem, time};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use utoipa::IntoParams;

use crate::body::{self, Received};
use crate::reply::ApiError;

/// The largest body that is neither messages nor a plugin.
pub(crate) const JSON_LIMIT: u64 = 16 << 20;

const KEY_LIMIT: usize = 255;

pub(crate) struct Path<T>(pub(crate) T);

pub(crate) struct Query<T>(pub(crate) T);

/// A JSON object, read as strictly as a configuration file. An empty body is `{}`.
pub(crate) struct Object<T>(pub(crate) T);

/// A whole configuration, in JSON or TOML.
pub(crate) struct ConfigurationFile(pub(crate) Configuration);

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

impl<T> Deref for Path<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        Ok(Self(axum::extract::Path::from_request_parts(parts, state).await.map_err(malformed)?.0))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self(deserialize_fields(serde_urlencoded::Deserializer::new(pairs))?))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Object<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let Received { bytes, reservation } = body::read(request, JSON_LIMIT).await?;
        reservation.keep();
        block_if_large(bytes.len(), || {
            let text = Some(text(&bytes)?).filter(|text| !text.trim().is_empty());
            let object = parse_object(text.unwrap_or("{}"))
                .map_err(|problem| malformed(problem.message(Default::default())))?;
            Ok(Self(deserialize_fields(Value::Object(object))?))
        })
    }
}

impl<S: Send + Sync> FromRequest<S> for ConfigurationFile {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let Received { bytes, reservation } = body::read(request, JSON_LIMIT).await?;
        reservation.keep();
        Ok(Self(block_if_large(bytes.len(), || Configuration::parse(text(&bytes)?))?))
    }
}

/// An error names the field and its expected type in plain words. It never quotes a value of the
/// wrong type, which could be a password.
fn deserialize_fields<'de, T: Deserialize<'de>>(source: impl Deserializer<'de>) -> Result<T> {
    serde_path_to_error::deserialize(source).map_err(|error| {
        let name = excerpt(&error.path().to_string());
        let cause = error.inner().to_string();
        let expected = cause.rsplit_once(", expected ").filter(|_| cause.starts_with("invalid "));
        let wanted = match expected.map(|(_, expected)| expected) {
            Some("a boolean") => "flag",
            Some("a sequence") => "list",
            Some(kind) if kind.starts_with("string") => "text",
            Some(kind) if kind.contains("map") || kind.contains("struct") => "object",
            Some(kind) if kind.ends_with(|c: char| c.is_ascii_digit()) => "number",
            Some(_) => "text",
            None if cause.contains("`true` or `false`") => "flag",
            None if ["digit", "integer", "target type"].iter().any(|word| cause.contains(word)) => {
                "number"
            }
            None if name == "." => return malformed(cause),
            None => return malformed(cause).under(&name),
        };
        problem!("request_invalid-field", name = name, wanted = wanted).under(&name)
    })
}

pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take(300).collect()
}

pub(crate) fn text(body: &[u8]) -> Result<&str> {
    let text = str::from_utf8(body).map_err(|_| problem!("payload_invalid-encoding"))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

pub(crate) fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>> {
    let read = |key| str::from_utf8(key).ok().filter(|key| (1..=KEY_LIMIT).contains(&key.len()));
    let invalid = || malformed(format!("Idempotency-Key must be text of 1 to {KEY_LIMIT} bytes"));
    headers.get("idempotency-key").map(|key| read(key.as_bytes()).ok_or_else(invalid)).transpose()
}

/// Parses the optional field `name` as a time.
pub(crate) fn parse_time(name: &str, text: Option<String>) -> Result<Option<Timestamp>> {
    let parse = |text: String| {
        let parsed = time::moment(&text);
        parsed.map_err(|_| problem!("request_invalid-moment", found = excerpt(&text)).under(name))
    };
    text.map(parse).transpose()
}

/// Parses the optional field `name` as a duration or a number of seconds.
pub(crate) fn parse_span(name: &str, text: Option<String>) -> Result<Option<Duration>> {
    let parse = |text: String| {
        let parsed = text.parse().map(Duration::from_secs).or_else(|_| time::duration(&text));
        parsed.map_err(|_| problem!("request_invalid-span", found = excerpt(&text)).under(name))
    };
    text.map(parse).transpose()
}

pub(crate) fn malformed(cause: impl std::fmt::Display) -> Problem {
    problem!("request_invalid-content", cause = excerpt(&cause.to_string()))
}
