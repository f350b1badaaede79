use axum::http::StatusCode;
use eclusa::{NewToken, Scope, Token, TokenRole};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::Caller;
use crate::reply::{ApiError, ApiResult, Json};
use crate::request::{Object, Path, parse_span};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TokenRequest {
    name: String,
    role: TokenRole,
    /// Each an `application` or an `application/job`; by default everything.
    #[serde(default)]
    scope: Vec<String>,
    /// How long it lasts, such as `90d`; by default for ever.
    expires: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct Name {
    name: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Tokens {
    tokens: Vec<Token>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Bearer {
    name: String,
    role: TokenRole,
    scope: Scope,
}

/// The name, the role and the scope of the token that asks
#[utoipa::path(get, path = "/v1/caller", responses((status = 200, body = Bearer)))]
pub(crate) async fn show_caller(caller: Caller) -> Json<Bearer> {
    Json(Bearer { name: caller.name, role: caller.role, scope: caller.scope })
}

/// List the tokens, without their secrets
#[utoipa::path(get, path = "/v1/tokens", responses((status = 200, body = Tokens)))]
pub(crate) async fn list_tokens(caller: Caller) -> ApiResult<Tokens> {
    Ok(Json(Tokens { tokens: caller.runtime.tokens().await? }))
}

/// Make a token; its secret is in this answer alone
#[utoipa::path(post, path = "/v1/tokens", request_body = TokenRequest, responses((status = 201, body = NewToken)))]
pub(crate) async fn create_token(
    caller: Caller,
    Object(TokenRequest { name, role, scope, expires }): Object<TokenRequest>,
) -> Result<(StatusCode, Json<NewToken>), ApiError> {
    let (scope, expires) = (Scope::new(scope)?, parse_span("expires", expires)?);
    let token = caller.runtime.create_token(&name, role, scope, expires);
    Ok((StatusCode::CREATED, Json(token.await?)))
}

/// Let a token work again that was restored from a backup
#[utoipa::path(post, path = "/v1/tokens/{name}/confirm", params(Name), responses((status = 200, body = Token)))]
pub(crate) async fn confirm_token(caller: Caller, path: Path<Name>) -> ApiResult<Token> {
    Ok(Json(caller.runtime.confirm_token(&path.name).await?))
}

/// Revoke a token; every host refuses it within a second
#[utoipa::path(
    delete, path = "/v1/tokens/{name}", params(Name),
    responses((status = 204, description = "Revoked")),
)]
pub(crate) async fn revoke_token(caller: Caller, path: Path<Name>) -> Result<StatusCode, ApiError> {
    Ok(caller.runtime.revoke_token(&path.name).await.map(|()| StatusCode::NO_CONTENT)?)
}
