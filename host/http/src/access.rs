//! Who is calling, and whether they may.

use std::time::Duration;

use axum::Extension;
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::Method;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::Response;
use eclusa::{Problem, Result, Runtime, Scope, TokenRole};
use eclusa_core::problem;
use subtle::ConstantTimeEq;

use crate::reply::{IS_SCOPED, Refusal, SEES_VALUES};
use crate::request::unreadable;
use crate::{Shared, body};

/// How often a request that waits looks whether its token still stands.
const RECHECK: Duration = Duration::from_millis(400);

/// What the record of changes calls the service's own token. No other can have this name.
const OWN: &str = "(service)";

/// A handler's way to its caller.
pub(crate) type Calling = Extension<Caller>;

#[derive(Clone)]
pub(crate) struct Caller {
    /// It acts on this caller's behalf.
    pub(crate) runtime: Runtime,
    pub(crate) name: String,
    pub(crate) role: TokenRole,
    pub(crate) scope: Scope,
}

/// Who may call a route.
#[derive(Clone, Copy)]
pub(crate) struct Rule {
    pub(crate) role: TokenRole,
    /// Whether its handler keeps to the caller's scope by itself.
    is_sifted: bool,
    /// Whether `?dry_run=true` can be trusted to change nothing.
    pub(crate) takes_dry_run: bool,
}

impl Rule {
    /// The scope must have the whole of what the path names: a job, an application, or else all.
    pub(crate) fn named(role: TokenRole) -> Self {
        Self { role, is_sifted: false, takes_dry_run: false }
    }

    /// The scope must have a part of any application that the path names. The handler shows and
    /// touches only what is in scope.
    pub(crate) fn sifted(role: TokenRole) -> Self {
        Self { is_sifted: true, ..Self::named(role) }
    }

    /// The route changes nothing, whatever its method.
    pub(crate) fn harmless(self) -> Self {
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

    /// Fails unless the scope has this application or `application/job`.
    pub(crate) fn expect(&self, name: &str) -> Result<()> {
        if self.scope.covers(name) { Ok(()) } else { Err(self.out_of_scope()) }
    }

    pub(crate) fn out_of_scope(&self) -> Problem {
        problem!("forbidden-scope", name = self.name, scope = self.scope.names().join(", "))
    }

    pub(crate) fn lacks(&self, role: TokenRole) -> Problem {
        problem!(
            "forbidden-role",
            name = self.name,
            role = self.role.as_str(),
            needed = role.as_str()
        )
    }
}

pub(crate) async fn authenticate(
    State(api): Shared,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let secret = bearer(&request).ok_or_else(|| problem!("unauthorized"))?;
    let is_own = bool::from(secret.as_bytes().ct_eq(api.token.as_bytes()));
    let token =
        async || api.runtime.authenticate(&secret).await?.ok_or_else(|| problem!("unauthorized"));
    let (name, role, scope) = match is_own {
        true => (OWN.into(), TokenRole::Admin, Scope::default()),
        false => token().await.map(|token| (token.name, token.role, token.scope))?,
    };
    let caller =
        Caller { runtime: api.runtime.on_behalf_of(&format!("token:{name}")), name, role, scope };
    // A long poll must not outlast its token. A change that has begun is left to end.
    let is_watched = !is_own && request.method() == Method::GET;
    let revoked = async {
        loop {
            tokio::time::sleep(RECHECK).await;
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
    Extension(caller): Calling,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if !caller.may(rule.role) {
        return Err(caller.lacks(rule.role).into());
    }
    let (mut parts, body) = request.into_parts();
    let path = RawPathParams::from_request_parts(&mut parts, &()).await.map_err(unreadable)?;
    let named = |wanted| path.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value);
    let is_in_scope = match (named("application"), named("job")) {
        // A slash that was percent-encoded would have one name pass for another.
        (Some(application), _) if application.contains('/') => !caller.is_scoped(),
        (Some(application), Some(job)) => caller.scope.covers(&format!("{application}/{job}")),
        (Some(application), None) if rule.is_sifted => caller.scope.touches(application),
        (Some(application), None) => caller.scope.covers(application),
        (None, _) => rule.is_sifted || !caller.is_scoped(),
    };
    if !is_in_scope {
        return Err(caller.out_of_scope().into());
    }
    if parts.method != Method::GET && asks_for_dry_run(parts.uri.query()) && !rule.takes_dry_run {
        return Err(problem!("request_invalid-dry_run").into());
    }
    let room = caller.runtime.memory_scope(named("application").unwrap_or_default());
    let response = room.scope(next.run(Request::from_parts(parts, body))).await;
    Ok(body::counted(response, room).await)
}

fn bearer(request: &Request) -> Option<String> {
    let header = request.headers().get(AUTHORIZATION)?.as_bytes();
    let (scheme, secret) = header.split_at_checked("Bearer ".len())?;
    scheme
        .eq_ignore_ascii_case(b"Bearer ")
        .then(|| String::from_utf8_lossy(secret.trim_ascii()).into())
}

/// However it is spelt.
fn asks_for_dry_run(query: Option<&str>) -> bool {
    let mut pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
    pairs.any(|(name, value)| {
        name.to_lowercase().replace(['_', '-'], "") == "dryrun" && value != "false"
    })
}
