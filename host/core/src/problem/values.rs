//! Redacts a problem for a reader who may not see the values of documents and payloads.

use serde_json::Value;

use super::{Catalogue, Code, Language, Problem, Text};

const REDACTED: &str = "…";

/// The details of the host's problems that are, or can quote, a part of a document.
const SENSITIVE_DETAILS: [&str; 3] = ["key", "reply", "value"];

/// Whether the `cause` of this code is about a network, a file or a setting. Any other cause may
/// quote a document, as the server's errors and a plugin's crashes do.
fn has_safe_cause(code: Code) -> bool {
    use Code::*;
    matches!(code, CertificateInvalid | CheckpointMismatch | ConfigInvalid | CredentialRefused)
        || matches!(code, HistoryLost | HostStarved | IoFailed | LimitExceeded | PayloadInvalid)
        || matches!(code, PermissionDenied | RequestInvalid | ServerUnreachable | StoreFailed)
        || matches!(code, Throttled | Timeout | WatchUnsupported | WebhookUnreachable)
}

/// The details of a plugin's problems that are known to hold no value from a document.
const SAFE_DETAILS: [&str; 14] = [
    "bytes", "command", "count", "intended", "job", "keys", "levels", "limit", "mode", "name",
    "plugin", "reason", "remember", "severity",
];

impl Problem {
    /// The redacted problem, or `None` if the problem quotes no value.
    pub(super) fn without_values(&self) -> Option<Self> {
        let code = self.code();
        let details = self.details();
        let mut hidden = details.clone();
        // A text that is the same in all languages comes from a plugin, and may contain anything.
        let is_translated = self.message(Language::English) != self.message(Language::Portuguese);
        if !is_translated || !Catalogue::host().has(&Self::entry(code, details)) {
            hidden.retain(|name, _| SAFE_DETAILS.contains(&name.as_str()));
            if is_translated && hidden.len() == details.len() {
                return None;
            }
            let words = Self::of("forbidden-values", vec![("code", code.to_owned())]);
            let text = |language| words.0.texts[language as usize].clone();
            return Some(Self::from_parts(code.into(), text, self.0.field.clone(), hidden));
        }
        let cause_code = details.get("cause_code").and_then(Value::as_str);
        let is_value = |name: &str| match name {
            "cause" | "root_cause" => !has_safe_cause(Code::parse(cause_code.unwrap_or(code))),
            "found" | "other" => {
                self.is(Code::WatermarkNotDate) && !details.contains_key("wanted")
                    || self.is(Code::PluginDenied)
            }
            "id" => self.is(Code::ShardKeyNeeded),
            _ => !self.is(Code::ConfigInvalid) && SENSITIVE_DETAILS.contains(&name),
        };
        let redacted = cause_code.map_or(REDACTED.into(), |code| format!("{REDACTED} [{code}]"));
        for (name, value) in hidden.iter_mut().filter(|(name, _)| is_value(name)) {
            *value = if name == "cause" { redacted.as_str() } else { REDACTED }.into();
        }
        if hidden == *details {
            return None;
        }
        let mut all = hidden.clone();
        all.insert("advice".into(), REDACTED.into());
        let mut problem = Self::from_catalogue(Catalogue::host(), code, all, &Text::default());
        problem.0.details = hidden;
        problem.0.field = self.0.field.clone();
        Some(problem)
    }
}
