//! The stored forms of the values that the rest of the library owns.
//!
//! A record holds such a value only through its form here, so the live type may change and what
//! users have stored stays readable. Each conversion names every field and every case: a new one
//! does not compile until its stored form is decided. A field may be added to a form only with a
//! default, and none may be renamed.

use jiff::Timestamp;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_with::FromInto;

use crate::fingerprint::FieldSet;
use crate::problem::{Language, Text};
use crate::{access, config, message, problem, secret, store};

pub(super) type AsCheck = FromInto<Check>;
pub(super) type AsMarks = FromInto<Marks>;
pub(super) type AsMessageId = FromInto<MessageId>;
pub(super) type AsPin = FromInto<Pin>;
pub(super) type AsProblem = FromInto<Problem>;
pub(super) type AsQueue = FromInto<Queue>;
pub(super) type AsSealed = FromInto<Sealed>;
pub(super) type AsSpan = FromInto<Span>;
pub(super) type AsSwap = FromInto<Swap>;
pub(super) type AsTick = FromInto<Tick>;

/// The order of a stored problem's texts. A new language goes at the end.
const LANGUAGES: [Language; Language::ALL.len()] = [Language::English, Language::Portuguese];

/// It has a text for each language, since the plugin that worded it may be gone when it is read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Problem {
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

impl From<problem::Problem> for Problem {
    fn from(problem: problem::Problem) -> Self {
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

impl From<Problem> for problem::Problem {
    /// A language that came after the problem was stored gets the English text.
    fn from(Problem { code, texts, field, details }: Problem) -> Self {
        let text = |language| {
            let own = LANGUAGES.iter().zip(&texts).find(|(stored, _)| **stored == language);
            let wording = own.map(|(_, wording)| wording).or(texts.first());
            let Wording { message, hint } = wording.cloned().unwrap_or_default();
            Text { message, hint }
        };
        Self::from_parts(code, text, field, details)
    }
}

/// Inserted, matched, modified, upserted, skipped, deleted, sent and coalesced. A new count goes at the end, and
/// is 0 in the receipts that lack it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Receipt {
    counts: Vec<u64>,
    rejected: Vec<(u32, Problem)>,
}

impl Receipt {
    pub(super) fn has_failed(&self) -> bool {
        !self.rejected.is_empty()
    }

    pub(super) fn code(&self) -> Option<&str> {
        self.rejected.first().map(|(_, problem)| problem.code.as_str())
    }

    pub(super) fn has_effect(&self) -> bool {
        !self.has_failed() || self.counts.iter().any(|count| *count > 0)
    }
}

impl From<message::Receipt> for Receipt {
    fn from(receipt: message::Receipt) -> Self {
        let message::Receipt {
            inserted,
            matched,
            modified,
            upserted,
            deleted,
            skipped,
            coalesced,
            sent,
            rejected,
        } = receipt;
        let rejection = |message::Rejection { index, problem }| (index, problem.into());
        Self {
            counts: vec![inserted, matched, modified, upserted, skipped, deleted, sent, coalesced],
            rejected: rejected.into_iter().map(rejection).collect(),
        }
    }
}

impl From<Receipt> for message::Receipt {
    fn from(Receipt { counts, rejected }: Receipt) -> Self {
        let [inserted, matched, modified, upserted, skipped, deleted, sent, coalesced] =
            std::array::from_fn(|index| counts.get(index).copied().unwrap_or(0));
        let rejection =
            |(index, problem): (_, Problem)| message::Rejection { index, problem: problem.into() };
        let rejected = rejected.into_iter().map(rejection).collect();
        Self { inserted, matched, modified, upserted, deleted, skipped, coalesced, sent, rejected }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct MessageId(uuid::Uuid);

impl From<message::MessageId> for MessageId {
    fn from(id: message::MessageId) -> Self {
        Self(id.to_uuid())
    }
}

impl From<MessageId> for message::MessageId {
    fn from(MessageId(id): MessageId) -> Self {
        Self::from_uuid(id)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Span {
    first: MessageId,
    count: usize,
}

impl From<store::Span> for Span {
    fn from(store::Span { first, count }: store::Span) -> Self {
        Self { first: first.into(), count }
    }
}

impl From<Span> for store::Span {
    fn from(Span { first, count }: Span) -> Self {
        Self { first: first.into(), count }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Queue {
    role: Role,
    job: JobName,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    Collector,
    Delivery,
}

#[derive(Serialize, Deserialize)]
struct JobName {
    application: String,
    job: String,
}

impl From<store::Queue> for Queue {
    fn from(
        store::Queue { role, job: config::JobName { application, job } }: store::Queue,
    ) -> Self {
        let role = match role {
            config::Role::Collector => Role::Collector,
            config::Role::Delivery | config::Role::Transformer => Role::Delivery,
        };
        Self { role, job: JobName { application, job } }
    }
}

impl From<Queue> for store::Queue {
    fn from(Queue { role, job: JobName { application, job } }: Queue) -> Self {
        let role = match role {
            Role::Collector => config::Role::Collector,
            Role::Delivery => config::Role::Delivery,
        };
        Self { role, job: config::JobName { application, job } }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Marks {
    target: Target,
    #[serde(with = "hex")]
    changes: Vec<u8>,
    /// The keys of format 1, which are bare `_id`s. This stays empty in newer marks, so that a
    /// process of that format which is still running marks nothing by an `_id` that may repeat.
    #[serde(with = "hex")]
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

impl From<store::Marks> for Marks {
    fn from(marks: store::Marks) -> Self {
        let store::Marks { address, collection, collection_id, update, keys, .. } = marks;
        let store::Marks { version_field, field_sets, parameters, .. } = marks;
        let target = Target { address, collection, collection_id };
        Self {
            target,
            changes: update,
            ids: Vec::new(),
            keys,
            version_field,
            field_sets,
            parameters,
        }
    }
}

impl From<Marks> for store::Marks {
    fn from(marks: Marks) -> Self {
        let Marks { target, changes, ids, keys, version_field, field_sets, parameters } = marks;
        let Target { address, collection, collection_id } = target;
        let keys = [ids, keys].concat();
        Self {
            address,
            collection,
            collection_id,
            update: changes,
            keys,
            version_field,
            field_sets,
            parameters,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Sealed {
    key_id: String,
    #[serde(with = "hex")]
    bytes: Vec<u8>,
}

impl From<secret::Sealed> for Sealed {
    fn from(secret::Sealed { key_id, bytes }: secret::Sealed) -> Self {
        Self { key_id, bytes }
    }
}

impl From<Sealed> for secret::Sealed {
    fn from(Sealed { key_id, bytes }: Sealed) -> Self {
        Self { key_id, bytes }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pin {
    version: Version,
    previous: Option<Version>,
    probation_ends_at: Option<Timestamp>,
    #[serde(default)]
    has_failed: bool,
    #[serde(default)]
    formats: Vec<u32>,
}

impl From<store::Pin> for Pin {
    fn from(
        store::Pin { version, previous, probation_ends_at, has_failed, formats }: store::Pin,
    ) -> Self {
        Self { version, previous, probation_ends_at, has_failed, formats }
    }
}

impl From<Pin> for store::Pin {
    fn from(Pin { version, previous, probation_ends_at, has_failed, formats }: Pin) -> Self {
        Self { version, previous, probation_ends_at, has_failed, formats }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Swap {
    at: Timestamp,
    plugin: String,
    from: String,
    to: String,
    cause: SwapCause,
    problem: Option<Problem>,
    #[serde(default)]
    warnings: Vec<Problem>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum SwapCause {
    Use,
    Rollback,
    AutomaticRollback,
    Upgrade,
    RollbackRefused,
}

impl From<store::Swap> for Swap {
    fn from(store::Swap { at, plugin, from, to, cause, problem, warnings }: store::Swap) -> Self {
        let cause = match cause {
            store::SwapCause::Use => SwapCause::Use,
            store::SwapCause::Rollback => SwapCause::Rollback,
            store::SwapCause::AutomaticRollback => SwapCause::AutomaticRollback,
            store::SwapCause::Upgrade => SwapCause::Upgrade,
            store::SwapCause::RollbackRefused => SwapCause::RollbackRefused,
        };
        let warnings = warnings.into_iter().map(Into::into).collect();
        Self { at, plugin, from, to, cause, problem: problem.map(Into::into), warnings }
    }
}

impl From<Swap> for store::Swap {
    fn from(Swap { at, plugin, from, to, cause, problem, warnings }: Swap) -> Self {
        let cause = match cause {
            SwapCause::Use => store::SwapCause::Use,
            SwapCause::Rollback => store::SwapCause::Rollback,
            SwapCause::AutomaticRollback => store::SwapCause::AutomaticRollback,
            SwapCause::Upgrade => store::SwapCause::Upgrade,
            SwapCause::RollbackRefused => store::SwapCause::RollbackRefused,
        };
        let warnings = warnings.into_iter().map(Into::into).collect();
        Self { at, plugin, from, to, cause, problem: problem.map(Into::into), warnings }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Check {
    at: Timestamp,
    ok: bool,
    ms: u64,
    code: Option<String>,
}

impl From<store::Check> for Check {
    fn from(store::Check { at, ok, ms, code }: store::Check) -> Self {
        Self { at, ok, ms, code }
    }
}

impl From<Check> for store::Check {
    fn from(Check { at, ok, ms, code }: Check) -> Self {
        Self { at, ok, ms, code }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Tick {
    Done(Timestamp),
    Due,
}

impl From<store::Tick> for Tick {
    fn from(tick: store::Tick) -> Self {
        match tick {
            store::Tick::Done(at) => Self::Done(at),
            store::Tick::Due => Self::Due,
        }
    }
}

impl From<Tick> for store::Tick {
    fn from(tick: Tick) -> Self {
        match tick {
            Tick::Done(at) => Self::Done(at),
            Tick::Due => Self::Due,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Token {
    name: String,
    #[serde(with = "TokenRole")]
    role: access::TokenRole,
    scope: Vec<String>,
    created_at: Timestamp,
    expires_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_unconfirmed: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "access::TokenRole", rename_all = "lowercase")]
enum TokenRole {
    Send,
    Collect,
    View,
    Operate,
    Admin,
}

impl From<store::Token> for Token {
    fn from(
        store::Token { name, role, scope, created_at, expires_at, confirmed }: store::Token,
    ) -> Self {
        Self { name, role, scope: scope.0, created_at, expires_at, is_unconfirmed: !confirmed }
    }
}

impl From<Token> for store::Token {
    fn from(Token { name, role, scope, created_at, expires_at, is_unconfirmed }: Token) -> Self {
        Self {
            name,
            role,
            scope: access::Scope(scope),
            created_at,
            expires_at,
            confirmed: !is_unconfirmed,
        }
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
