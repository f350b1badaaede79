//! The tokens of the HTTP API. Only the hash of a token's secret is stored, as the token's key.

use std::collections::{BTreeMap, BTreeSet};

use eclusa_core::access::{Scope, TokenRole};
use eclusa_core::{Fence, Result, not_found, problem};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::form::Token as TokenRow;
use crate::records::{Record, Tx};
use crate::{AuditEvent, TokenStore};
use eclusa_keyspace::Durability;

/// A token of the HTTP API, without its secret.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Token {
    /// Its name in the audit log.
    pub name: String,
    /// What it may do.
    pub role: TokenRole,
    /// The applications and jobs that it may access; empty for everything.
    pub scope: Scope,
    /// When it was made.
    #[cfg_attr(feature = "utoipa", schema(value_type = String, format = DateTime))]
    pub created_at: Timestamp,
    /// When it stops working, if ever.
    #[cfg_attr(feature = "utoipa", schema(value_type = Option<String>, format = DateTime))]
    pub expires_at: Option<Timestamp>,
    /// False for one that came from a backup and may have been revoked since. It works only once an
    /// admin confirms it.
    pub confirmed: bool,
}

/// Stored under the hash of a revoked token, so that no backup brings the token back.
#[derive(Serialize, Deserialize)]
struct Revoked;

/// What a store knows of tokens, by their hashes.
#[derive(Clone, Default)]
pub(crate) struct KnownTokens {
    valid: BTreeSet<String>,
    revoked: BTreeSet<String>,
}

impl Record for Revoked {
    const KIND: &str = "revoked";
}

impl KnownTokens {
    pub(crate) fn load(tx: &Tx) -> Result<Self> {
        let valid = all(tx)?.into_iter().filter(|(_, token)| token.confirmed).map(|(hash, _)| hash);
        let revoked = tx.under::<Revoked>("").map(|found| Ok(found?.0));
        Ok(Self { valid: valid.collect(), revoked: revoked.collect::<Result<_>>()? })
    }

    /// Applies what is known to a restored backup's tokens. Returns the names of unknown tokens.
    pub(crate) fn apply(&self, tx: &Tx) -> Result<Vec<String>> {
        self.revoked.iter().try_for_each(|hash| tx.put(hash, &Revoked))?;
        let mut unknown = Vec::new();
        for (hash, token) in all(tx)? {
            let confirmed = self.valid.contains(&hash);
            if self.revoked.contains(&hash) {
                tx.remove::<TokenRow>(&hash)?;
            } else {
                unknown.extend((!confirmed).then(|| token.name.clone()));
                tx.put(&hash, &TokenRow::from(Token { confirmed, ..token }))?;
            }
        }
        unknown.sort();
        Ok(unknown)
    }
}

impl Record for TokenRow {
    const KIND: &str = "token";
}

impl TokenStore {
    /// In order of name.
    pub async fn all(&self) -> Result<Vec<Token>> {
        let rows = self.read(|tx| tx.all::<TokenRow>("")).await?;
        let mut tokens = Vec::from_iter(rows.into_iter().map(Token::from));
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tokens)
    }

    pub async fn get(&self, hash: String) -> Result<Option<Token>> {
        Ok(self.fetch::<TokenRow>(hash).await?.map(Into::into))
    }

    /// `fence` must be from the configuration's lease, so that no two tokens get the same name.
    pub async fn add(
        &self,
        hash: String,
        token: Token,
        audit_event: AuditEvent,
        fence: &Fence,
    ) -> Result<()> {
        self.write_audited(audit_event.after(json!(token)), fence, move |tx| {
            if all(tx)?.iter().any(|(_, other)| other.name == token.name) {
                return Err(problem!("in_use-token", name = token.name));
            }
            tx.insert(&hash, &TokenRow::from(token.clone()))
        })
        .await
    }

    pub async fn remove(&self, name: &str, audit_event: AuditEvent) -> Result<()> {
        let name = name.to_owned();
        self.write(Durability::Synced, move |tx| {
            let (hash, token) = named(tx, &name)?;
            audit_event.clone().before(json!(token)).record(tx)?;
            tx.put(&hash, &Revoked)?;
            tx.remove::<TokenRow>(&hash)
        })
        .await
    }

    pub async fn confirm(&self, name: &str, audit_event: AuditEvent) -> Result<Token> {
        let name = name.to_owned();
        self.write_audited(audit_event, &Fence::NONE, move |tx| {
            let (hash, token) = named(tx, &name)?;
            let token = Token { confirmed: true, ..token };
            tx.put(&hash, &TokenRow::from(token.clone())).map(|()| token)
        })
        .await
    }
}

/// Makes the scopes follow an application's rename, or end with its deletion.
pub(crate) fn follow_application(tx: &Tx, from: &str, to: Option<&str>) -> Result<()> {
    let to = to.map_or_else(|| deleted(from), Into::into);
    rewrite_scopes(tx, |entry| {
        let job = entry.strip_prefix(from).filter(|job| job.is_empty() || job.starts_with('/'))?;
        Some(vec![format!("{to}{job}")])
    })
}

/// The same for jobs. `successors` has the present names of the jobs that had each former name.
pub(crate) fn follow_jobs(tx: &Tx, successors: &BTreeMap<String, BTreeSet<String>>) -> Result<()> {
    if successors.is_empty() {
        return Ok(());
    }
    rewrite_scopes(tx, |entry| {
        let names = Vec::from_iter(successors.get(entry)?.iter().cloned());
        Some(if names.is_empty() { vec![deleted(entry)] } else { names })
    })
}

/// An entry that matches nothing. Removing it could leave an empty scope, which covers everything.
fn deleted(name: &str) -> String {
    format!("{name}~deleted")
}

fn rewrite_scopes(tx: &Tx, replace: impl Fn(&str) -> Option<Vec<String>>) -> Result<()> {
    for (hash, token) in all(tx)? {
        let entries = token.scope.names().iter();
        let scope =
            Scope(entries.flat_map(|old| replace(old).unwrap_or(vec![old.clone()])).collect());
        if scope != token.scope {
            tx.put(&hash, &TokenRow::from(Token { scope, ..token }))?;
        }
    }
    Ok(())
}

/// Finds a token by name, and returns it with its hash.
fn named(tx: &Tx, name: &str) -> Result<(String, Token)> {
    let all = all(tx)?;
    let found = all.iter().find(|(_, token)| token.name == name).cloned();
    found.ok_or_else(|| not_found("token", name, all.iter().map(|(_, token)| &token.name)))
}

fn all(tx: &Tx) -> Result<Vec<(String, Token)>> {
    tx.under::<TokenRow>("").map(|found| found.map(|(hash, row)| (hash, row.into()))).collect()
}

impl Token {
    #[doc(hidden)]
    pub fn new(
        name: &str,
        role: TokenRole,
        scope: Scope,
        created_at: Timestamp,
        expires_at: Option<Timestamp>,
    ) -> Self {
        Self { name: name.to_owned(), role, scope, created_at, expires_at, confirmed: true }
    }
}
