//! Tokens for the HTTP API, and the audit log.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eclusa_config::Under;
use eclusa_core::access::{Scope, TokenRole};
use eclusa_core::{Result, check_name, problem};
use eclusa_sandbox::plugin::digest;
use eclusa_store::{Audit, AuditEvent, AuditFilter, Token};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use crate::Runtime;

/// How long a token is trusted before the store is asked again whether it was revoked.
const CACHE_TTL: Duration = Duration::from_millis(400);

/// The prefix lets secret scanners recognise a leaked token.
const PREFIX: &str = "eclusa_";

/// A newly created token.
#[derive(Clone, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct NewToken {
    /// Its secret, which is not stored and cannot be shown again.
    pub token: String,
    /// The token's name, role and other details.
    #[serde(flatten)]
    pub details: Token,
}

/// The recently validated tokens by hash, each with the time when the store was asked.
#[derive(Clone, Default)]
pub(crate) struct TokenCache(Arc<Mutex<HashMap<String, (Instant, Token)>>>);

impl TokenCache {
    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}

impl Runtime {
    /// Returns a handle whose changes the audit log attributes to `who`, instead of to `library`.
    pub fn on_behalf_of(&self, who: &str) -> Self {
        Self { who: who.into(), ..self.clone() }
    }

    /// Returns a handle that changes and previews the configuration only as a token with the role
    /// `configure` and this scope may. Any other change to the configuration fails with `forbidden`.
    ///
    /// It can put, delete, pause and preview the jobs of the applications in `scope`. It cannot add a
    /// webhook or change its address, allow deletes, write outside an application's `read`, or deliver
    /// outside `scope`. Its other methods are not limited, such as those for messages and tokens.
    pub fn confined_to(&self, scope: Scope) -> Self {
        Self { tenant: Some(scope.into()), ..self.clone() }
    }

    /// Returns a page of the audit log, newest first.
    pub async fn audit(&self, filter: AuditFilter) -> Result<Audit> {
        self.host.store.audit.page(filter).await
    }

    /// Creates a token for the HTTP API. An admin token cannot have a scope, since it can name any
    /// connection. The scope of the role `configure` has only whole applications.
    ///
    /// Fails with `config_invalid` if the name, the scope or the lifetime is invalid, or with
    /// `in_use` if the name is taken.
    pub async fn create_token(
        &self,
        name: &str,
        role: TokenRole,
        scope: Scope,
        lifetime: Option<Duration>,
    ) -> Result<NewToken> {
        check_name(name).under("name")?;
        if role == TokenRole::Admin && !scope.names().is_empty() {
            return Err(problem!("config_invalid-admin_scope").under("scope"));
        }
        if role == TokenRole::Configure
            && let Some(job) = scope.names().iter().find(|name| name.contains('/'))
        {
            return Err(problem!("config_invalid-configure_scope", name = job).under("scope"));
        }
        let created_at = Timestamp::now();
        let end = |lifetime: Duration| {
            let end = created_at.checked_add(lifetime).ok().filter(|_| !lifetime.is_zero());
            end.ok_or_else(|| problem!("config_invalid-lifetime").under("expires"))
        };
        let expires_at = lifetime.map(end).transpose()?;
        let details = Token::new(name, role, scope, created_at, expires_at);
        let token = format!("{PREFIX}{}", hex::encode(eclusa_core::secret::random::<32>()?));
        let audit_event = self.audit_event("token.create").of(name);
        let editing = self.host.lock_config().await?;
        let hash = digest(token.as_bytes());
        self.host.store.tokens.add(hash, details.clone(), audit_event, &editing.fence()).await?;
        Ok(NewToken { token, details })
    }

    /// Every token, expired or not, in order of name.
    pub async fn tokens(&self) -> Result<Vec<Token>> {
        self.host.store.tokens.all().await
    }

    /// Removes a token. Every host refuses it within a second.
    pub async fn revoke_token(&self, name: &str) -> Result<()> {
        self.host.store.tokens.remove(name, self.audit_event("token.revoke").of(name)).await?;
        self.tokens.clear();
        Ok(())
    }

    /// Activates a token that was restored from a backup.
    pub async fn confirm_token(&self, name: &str) -> Result<Token> {
        self.host.store.tokens.confirm(name, self.audit_event("token.confirm").of(name)).await
    }

    /// Returns the token with this secret, unless it is revoked, expired or not yet confirmed.
    pub async fn authenticate(&self, secret: &str) -> Result<Option<Token>> {
        if !secret.starts_with(PREFIX) {
            return Ok(None);
        }
        let hash = digest(secret.as_bytes());
        let asked_at = Instant::now();
        let cached =
            self.tokens.0.lock().get(&hash).filter(|(at, _)| at.elapsed() < CACHE_TTL).cloned();
        let token = match cached {
            Some((_, token)) => Some(token),
            None => {
                let token =
                    self.host.store.tokens.get(hash.clone()).await?.filter(|token| token.confirmed);
                self.tokens.0.lock().extend(token.clone().map(|token| (hash, (asked_at, token))));
                token
            }
        };
        Ok(token.filter(|token| token.expires_at.is_none_or(|end| Timestamp::now() < end)))
    }

    pub(crate) fn audit_event(&self, action: &str) -> AuditEvent {
        AuditEvent::new(&self.who, action)
    }
}

/// Leaves the secret out.
impl std::fmt::Debug for NewToken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NewToken").field("details", &self.details).finish_non_exhaustive()
    }
}
