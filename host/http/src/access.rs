//! Authentication and authorisation.

use std::time::Duration;

use axum::Extension;
use axum::extract::rejection::ExtensionRejection;
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::Method;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use eclusa::{Problem, Result, Runtime, Scope, TokenRole};
use eclusa_core::problem;
use subtle::ConstantTimeEq;

use crate::reply::{ApiError, IS_SCOPED, SEES_VALUES};
use crate::request::malformed;
use crate::{ApiState, body};

/// How often a pending `GET` checks that its token is still valid.
const RECHECK_INTERVAL: Duration = Duration::from_millis(400);

/// The name of the service's own token in the audit log. No other token can have this name.
const SERVICE_TOKEN_NAME: &str = "(service)";

/// Who makes a request. [`authenticate`] puts it in the request, and a handler extracts it.
#[derive(Clone)]
pub(crate) struct Caller {
    /// A runtime that names this caller in the audit log, and holds a tenant to its limits.
    pub(crate) runtime: Runtime,
    pub(crate) name: String,
    pub(crate) role: TokenRole,
    pub(crate) scope: Scope,
}

/// Who may call a route.
#[derive(Clone, Copy)]
pub(crate) struct Rule {
    pub(crate) role: TokenRole,
    /// Whether the handler itself limits its work to the caller's scope.
    is_filtered: bool,
    /// Whether `?dry_run=true` can be trusted to change nothing.
    pub(crate) takes_dry_run: bool,
}

impl Rule {
    /// The scope must cover the job or application in the path, or everything if it names neither.
    pub(crate) fn covering(role: TokenRole) -> Self {
        Self { role, is_filtered: false, takes_dry_run: false }
    }

    /// The scope must include at least part of any application in the path. The handler must show
    /// and change only what is in scope.
    pub(crate) fn filtered(role: TokenRole) -> Self {
        Self { is_filtered: true, ..Self::covering(role) }
    }

    /// The route changes nothing, whatever its method.
    pub(crate) fn read_only(self) -> Self {
        Self { takes_dry_run: true, ..self }
    }
}

impl Caller {
    pub(crate) fn may(&self, role: TokenRole) -> bool {
        self.role.includes(role)
    }

    pub(crate) fn is_scoped(&self) -> bool {
        !self.scope.names().is_empty()
    }

    /// Fails unless the scope covers this application or `application/job`.
    pub(crate) fn check_scope(&self, name: &str) -> Result<()> {
        if self.scope.covers(name) { Ok(()) } else { Err(self.out_of_scope()) }
    }

    pub(crate) fn out_of_scope(&self) -> Problem {
        problem!("forbidden-scope", name = self.name, scope = self.scope.names().join(", "))
    }

    pub(crate) fn lacks(&self, role: TokenRole) -> Problem {
        let (role, needed) = (self.role.as_str(), role.as_str());
        problem!("forbidden-role", name = self.name, role = role, needed = needed)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Caller {
    type Rejection = ExtensionRejection;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Self::Rejection> {
        Ok(Extension::<Self>::from_request_parts(parts, state).await?.0)
    }
}

pub(crate) async fn authenticate(
    State(api): ApiState,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let secret = bearer(&request).ok_or_else(|| problem!("unauthorized"))?;
    let is_service = bool::from(secret.as_bytes().ct_eq(api.token.as_bytes()));
    let token =
        async || api.runtime.authenticate(&secret).await?.ok_or_else(|| problem!("unauthorized"));
    let (name, role, scope) = match is_service {
        true => (SERVICE_TOKEN_NAME.into(), TokenRole::Admin, Scope::default()),
        false => token().await.map(|token| (token.name, token.role, token.scope))?,
    };
    let mut runtime = api.runtime.on_behalf_of(&format!("token:{name}"));
    if role == TokenRole::Configure {
        runtime = runtime.confined_to(scope.clone());
    }
    let caller = Caller { runtime, name, role, scope };
    // A long poll stops when its token is revoked. A change that has begun may finish.
    let is_watched = !is_service && request.method() == Method::GET;
    let revoked = async {
        loop {
            tokio::time::sleep(RECHECK_INTERVAL).await;
            if let Ok(None) = api.runtime.authenticate(&secret).await {
                return problem!("unauthorized");
            }
        }
    };
    let is_scoped = caller.is_scoped();
    let sees_values = caller.may(TokenRole::Collect);
    request.extensions_mut().insert(caller);
    let response = SEES_VALUES.scope(sees_values, next.run(request));
    tokio::select! {
        response = IS_SCOPED.scope(is_scoped, response) => Ok(response),
        problem = revoked, if is_watched => Err(problem.into()),
    }
}

pub(crate) async fn authorize(
    State(rule): State<Rule>,
    caller: Caller,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if !caller.may(rule.role) {
        return Err(caller.lacks(rule.role).into());
    }
    let (mut parts, body) = request.into_parts();
    let path = RawPathParams::from_request_parts(&mut parts, &()).await.map_err(malformed)?;
    let named = |wanted| path.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value);
    let is_in_scope = match (named("application"), named("job")) {
        // With a percent-encoded slash, an application name could pass for `application/job`.
        (Some(application), _) if application.contains('/') => !caller.is_scoped(),
        (Some(application), Some(job)) => caller.scope.covers(&format!("{application}/{job}")),
        (Some(application), None) if rule.is_filtered => caller.scope.touches(application),
        (Some(application), None) => caller.scope.covers(application),
        (None, _) => rule.is_filtered || !caller.is_scoped(),
    };
    if !is_in_scope {
        return Err(caller.out_of_scope().into());
    }
    if parts.method != Method::GET && asks_for_dry_run(parts.uri.query()) && !rule.takes_dry_run {
        return Err(problem!("request_invalid-dry_run").into());
    }
    let memory = caller.runtime.memory_scope(named("application").unwrap_or_default());
    let response = memory.scope(next.run(Request::from_parts(parts, body))).await;
    Ok(body::counted(response, memory).await)
}

fn bearer(request: &Request) -> Option<String> {
    let header = request.headers().get(AUTHORIZATION)?.as_bytes();
    let (scheme, secret) = header.split_at_checked("Bearer ".len())?;
    scheme
        .eq_ignore_ascii_case(b"Bearer ")
        .then(|| String::from_utf8_lossy(secret.trim_ascii()).into())
}

/// Matches any spelling, such as `dryRun` or `dry-run`.
fn asks_for_dry_run(query: Option<&str>) -> bool {
    let mut pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
    pairs.any(|(name, value)| {
        name.to_lowercase().replace(['_', '-'], "") == "dryrun" && value != "false"
    })
}
