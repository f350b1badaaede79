//! The stored forms of values that other code owns.
//!
//! A record holds a problem, receipt, queue, marks, secret, swap, check or token only through its
//! form here, so the live type may change and stored data stays readable. A new field or variant
//! must be added to the form by hand: conversions that use `..` or `_` will still compile.
//!
//! Other types are stored by their own serde implementations. These include `Pin`, `Span`, `Tick`,
//! and from core `MessageId`, `JobId`, `Role`, `FieldSet`, `Lineage` and `TokenRole`. For them and for the forms, a
//! new field needs a default, and no field or variant may be renamed.

use eclusa_core::fingerprint::FieldSet;
use eclusa_core::{Language, Text, access, marks, message, secret};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_with::FromInto;

pub(crate) type AsCheck = FromInto<Check>;
pub(crate) type AsMarks = FromInto<Marks>;
pub(crate) type AsProblem = FromInto<Problem>;
pub(crate) type AsQueue = FromInto<Queue>;
pub(crate) type AsSealed = FromInto<Sealed>;
pub(crate) type AsSwap = FromInto<Swap>;

/// The order of a stored problem's texts. A new language goes at the end.
const LANGUAGES: [Language; Language::ALL.len()] = [Language::English, Language::Portuguese];

/// Has a text for each language, since the plugin that wrote it may be gone when it is read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Problem {
    code: String,
    texts: Vec<Wording>,
    field: Option<String>,
    details: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Wording {
    message: String,
    hint: Option<String>,
}

impl From<eclusa_core::Problem> for Problem {
    fn from(problem: eclusa_core::Problem) -> Self {
        let wording = |language| Wording {
            message: problem.message(language).to_owned(),
            hint: problem.hint(language).map(Into::into),
        };
        Self {
            code: problem.code().to_owned(),
            texts: LANGUAGES.map(wording).into(),
            field: problem.field().map(Into::into),
            details: problem.details().clone(),
        }
    }
}

impl From<Problem> for eclusa_core::Problem {
    /// A language that was added after the problem was stored gets the English text.
    fn from(Problem { code, texts, field, details }: Problem) -> Self {
        let text = |language| {
            let found = LANGUAGES.iter().zip(&texts).find(|(stored, _)| **stored == language);
            let wording = found.map(|(_, wording)| wording).or(texts.first());
            let Wording { message, hint } = wording.cloned().unwrap_or_default();
            Text { message, hint }
        };
        Self::from_parts(code, text, field, details)
    }
}

/// `counts` are inserted, matched, modified, upserted, skipped, deleted, sent, coalesced and held back.
/// A new count goes at the end, and is 0 in older receipts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Receipt {
    counts: Vec<u64>,
    rejected: Vec<(u32, Problem)>,
}

/// The position of the one count that is no effect on a destination.
const HELD_BACK: usize = 8;

impl Receipt {
    pub(crate) fn has_failed(&self) -> bool {
        !self.rejected.is_empty()
    }

    pub(crate) fn code(&self) -> Option<&str> {
        self.rejected.first().map(|(_, problem)| problem.code.as_str())
    }

    pub(crate) fn has_effect(&self) -> bool {
        !self.has_failed() || self.counts.iter().take(HELD_BACK).any(|count| *count > 0)
    }
}

impl From<message::Receipt> for Receipt {
    fn from(receipt: message::Receipt) -> Self {
        let message::Receipt { inserted, matched, modified, upserted, skipped, deleted, .. } =
            receipt;
        let message::Receipt { sent, coalesced, held_back, rejected, .. } = receipt;
        let rejection = |message::Rejection { index, problem, .. }| (index, problem.into());
        Self {
            counts: vec![
                inserted, matched, modified, upserted, skipped, deleted, sent, coalesced, held_back,
            ],
            rejected: rejected.into_iter().map(rejection).collect(),
        }
    }
}

impl From<Receipt> for message::Receipt {
    fn from(Receipt { counts, rejected }: Receipt) -> Self {
        let mut receipt = Self::default();
        let Self {
            inserted,
            matched,
            modified,
            upserted,
            skipped,
            deleted,
            sent,
            coalesced,
            held_back,
            ..
        } = &mut receipt;
        let fields =
            [inserted, matched, modified, upserted, skipped, deleted, sent, coalesced, held_back];
        fields.into_iter().zip(counts).for_each(|(field, count)| *field = count);
        for (index, problem) in rejected {
            receipt.credit(index, message::Effect::Rejected(problem.into()));
        }
        receipt
    }
}

#[derive(Serialize, Deserialize)]
pub struct Queue {
    role: Role,
    job: JobId,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    Collector,
    Delivery,
}

/// The parts of an id before and after its slash.
#[derive(Serialize, Deserialize)]
struct JobId {
    application: String,
    job: String,
}

impl From<crate::Queue> for Queue {
    fn from(crate::Queue { role, id }: crate::Queue) -> Self {
        let role = match role {
            eclusa_core::Role::Collector => Role::Collector,
            _ => Role::Delivery,
        };
        let eclusa_core::JobName { application, job } = id.to_string().parse().unwrap_or_default();
        Self { role, job: JobId { application, job } }
    }
}

impl From<Queue> for crate::Queue {
    fn from(Queue { role, job }: Queue) -> Self {
        let role = match role {
            Role::Collector => eclusa_core::Role::Collector,
            Role::Delivery => eclusa_core::Role::Delivery,
        };
        Self { role, id: format!("{}/{}", job.application, job.job).into() }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Marks {
    target: Target,
    #[serde(rename = "changes", with = "hex")]
    update: Vec<u8>,
    /// The keys of format 1, which are bare `_id`s.
    #[serde(default, with = "hex", skip_serializing)]
    ids: Vec<u8>,
    #[serde(default, with = "hex")]
    keys: Vec<u8>,
    #[serde(default)]
    version_field: Option<String>,
    #[serde(default)]
    field_sets: Vec<FieldSet>,
    #[serde(default)]
    parameters: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Target {
    #[serde(rename = "place")]
    address: String,
    collection: String,
    #[serde(default)]
    collection_id: Option<String>,
}

impl From<marks::Marks> for Marks {
    fn from(marks: marks::Marks) -> Self {
        let marks::Marks { address, collection, collection_id, update, keys, .. } = marks;
        let marks::Marks { version_field, field_sets, parameters, .. } = marks;
        let target = Target { address, collection, collection_id };
        Self { target, update, ids: Vec::new(), keys, version_field, field_sets, parameters }
    }
}

impl From<Marks> for marks::Marks {
    fn from(marks: Marks) -> Self {
        let Marks { target, update, ids, keys, version_field, field_sets, parameters } = marks;
        let Target { address, collection, collection_id } = target;
        let keys = [ids, keys].concat();
        Self {
            address,
            collection,
            collection_id,
            update,
            keys,
            version_field,
            field_sets,
            parameters,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Sealed {
    key_id: String,
    #[serde(with = "hex")]
    bytes: Vec<u8>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_file: bool,
}

impl From<secret::Sealed> for Sealed {
    fn from(secret::Sealed { key_id, bytes, is_file }: secret::Sealed) -> Self {
        Self { key_id, bytes, is_file }
    }
}

impl From<Sealed> for secret::Sealed {
    fn from(Sealed { key_id, bytes, is_file }: Sealed) -> Self {
        Self { key_id, bytes, is_file }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Swap {
    at: Timestamp,
    plugin: String,
    from: String,
    to: String,
    #[serde(with = "SwapCause")]
    cause: crate::SwapCause,
    problem: Option<Problem>,
    #[serde(default)]
    warnings: Vec<Problem>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "crate::SwapCause", rename_all = "kebab-case")]
enum SwapCause {
    Use,
    Rollback,
    AutomaticRollback,
    Upgrade,
    RollbackRefused,
}

impl From<crate::Swap> for Swap {
    fn from(crate::Swap { at, plugin, from, to, cause, problem, warnings }: crate::Swap) -> Self {
        let warnings = warnings.into_iter().map(Into::into).collect();
        Self { at, plugin, from, to, cause, problem: problem.map(Into::into), warnings }
    }
}

impl From<Swap> for crate::Swap {
    fn from(Swap { at, plugin, from, to, cause, problem, warnings }: Swap) -> Self {
        let warnings = warnings.into_iter().map(Into::into).collect();
        Self { at, plugin, from, to, cause, problem: problem.map(Into::into), warnings }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Check {
    at: Timestamp,
    ok: bool,
    ms: u64,
    code: Option<String>,
}

impl From<crate::Check> for Check {
    fn from(crate::Check { at, ok, ms, code }: crate::Check) -> Self {
        Self { at, ok, ms, code }
    }
}

impl From<Check> for crate::Check {
    fn from(Check { at, ok, ms, code }: Check) -> Self {
        Self { at, ok, ms, code }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Token {
    name: String,
    role: access::TokenRole,
    scope: Vec<String>,
    created_at: Timestamp,
    expires_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_unconfirmed: bool,
}

impl From<crate::Token> for Token {
    fn from(token: crate::Token) -> Self {
        let crate::Token { name, role, scope, created_at, expires_at, confirmed } = token;
        Self { name, role, scope: scope.0, created_at, expires_at, is_unconfirmed: !confirmed }
    }
}

impl From<Token> for crate::Token {
    fn from(Token { name, role, scope, created_at, expires_at, is_unconfirmed }: Token) -> Self {
        let scope = access::Scope(scope);
        Self { name, role, scope, created_at, expires_at, confirmed: !is_unconfirmed }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_receipt_from_before_a_count_or_a_language_still_opens() {
        let problem = json!({ "code": "c", "texts": [{ "message": "only" }], "details": {} });
        let stored: Receipt =
            from_value(json!({ "counts": [1, 2], "rejected": [[3, problem]] })).unwrap();
        let receipt = message::Receipt::from(stored);
        assert_eq!([receipt.inserted, receipt.matched, receipt.skipped], [1, 2, 0]);
        assert_eq!(receipt.rejected[0].problem.message(Language::Portuguese), "only");
    }
}
