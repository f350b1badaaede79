//! Exchanges a refresh token for an access token, by the OAuth2 flow of the Distribution registry.

use eclusa::{Problem, Result};
use eclusa_core::problem;
use http_auth::ChallengeParser;
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use reqwest::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::redirect::Policy;
use reqwest::{Client, Response};
use serde::Deserialize;

use super::{TIMEOUT, to_problem};

#[derive(Deserialize)]
struct Granted {
    access_token: String,
}

/// A registry that names no token endpoint gets no credential.
pub(super) async fn exchange(
    reference: &Reference,
    is_plain: bool,
    refresh_token: &str,
    actions: &str,
) -> Result<RegistryAuth> {
    let failed = |error: reqwest::Error| to_problem(reference, &error);
    // A redirect could take the refresh token to another host, and plain HTTP would show it.
    let client = Client::builder().timeout(TIMEOUT).redirect(Policy::none()).https_only(!is_plain);
    let client = client.build().map_err(failed)?;
    let scheme = if is_plain { "http" } else { "https" };
    let greeting = client.get(format!("{scheme}://{}/v2/", reference.resolve_registry())).send();
    let greeting = greeting.await.map_err(failed)?;
    let Some(endpoint) = challenge(&greeting, "realm") else {
        return Ok(RegistryAuth::Anonymous);
    };
    let form = form_urlencoded::Serializer::new(String::new())
        .append_pair("grant_type", "refresh_token")
        .append_pair("refresh_token", refresh_token)
        .append_pair("service", &challenge(&greeting, "service").unwrap_or_default())
        .append_pair("client_id", "eclusa")
        .append_pair("scope", &format!("repository:{}:{actions}", reference.repository()))
        .finish();
    let request = client.post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let answer = request.body(form).send().await.map_err(failed)?;
    if matches!(answer.status().as_u16(), 400 | 401 | 403) {
        return Err(problem!("registry_failed-refused", registry = reference.registry()));
    }
    let body = answer.error_for_status().map_err(failed)?.bytes().await.map_err(failed)?;
    // The parser's error could quote a token.
    let granted: Granted = serde_json::from_slice(&body).map_err(|_| no_token(reference))?;
    Ok(RegistryAuth::Bearer(granted.access_token))
}

/// A parameter of the answer's `Bearer` challenge.
fn challenge(answer: &Response, name: &str) -> Option<String> {
    let headers = answer.headers().get_all(WWW_AUTHENTICATE).iter();
    let challenges = headers.flat_map(|header| header.to_str()).flat_map(ChallengeParser::new);
    let bearer = challenges.flatten().find(|own| own.scheme.eq_ignore_ascii_case("bearer"))?;
    let (_, value) = bearer.params.iter().find(|(own, _)| own.eq_ignore_ascii_case(name))?;
    Some(value.to_unescaped())
}

fn no_token(reference: &Reference) -> Problem {
    problem!("registry_failed-token", registry = reference.registry())
}
