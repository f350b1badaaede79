//! A problem for a reader who may not see the values of documents and payloads.

use serde_json::{Map, Value};

use super::{Catalogue, Code, Language, Problem, Text};

/// What stands in the place of a value.
const GAP: &str = "…";

/// The facts of the host's entries that are, or can quote, a part of a document.
const VALUES: [&str; 3] = ["key", "reply", "value"];

/// Whether the `cause` of this code is about a network, a file or a setting. Any other may quote a
/// document, as the server's errors and a plugin's crashes do.
fn has_harmless_cause(code: Code) -> bool {
    use Code::*;
    matches!(code, CertificateInvalid | CheckpointMismatch | ConfigInvalid | CredentialRefused)
        || matches!(code, HistoryLost | HostStarved | IoFailed | LimitExceeded | PayloadInvalid)
        || matches!(code, PermissionDenied | RequestInvalid | ServerUnreachable | StoreFailed)
        || matches!(code, Throttled | Timeout | WatchUnsupported | WebhookUnreachable)
}

/// The facts of a plugin's entries that are known to hold no value.
const HARMLESS_FACTS: [&str; 14] = [
    "bytes", "command", "count", "intended", "job", "keys", "levels", "limit", "mode", "name",
    "plugin", "reason", "remember", "severity",
];

impl Problem {
    /// `None` if it quotes no value.
    pub(super) fn without_values(&self) -> Option<Self> {
        let code = self.code();
        let facts = self.details();
        let mut hidden = facts.clone();
        // A text that is the same in all languages is a plugin's own, and may say anything.
        let is_translated = self.message(Language::English) != self.message(Language::Portuguese);
        if !is_translated || !Catalogue::host().has(&Self::entry(code, facts)) {
            hidden.retain(|name, _| HARMLESS_FACTS.contains(&name.as_str()));
            if is_translated && hidden.len() == facts.len() {
                return None;
            }
            let words = Self::of("forbidden-values", vec![("code", code.to_owned())]);
            let text = |language| words.0.texts[language as usize].clone();
            return Some(Self::from_parts(code.into(), text, self.0.field.clone(), hidden));
        }
        let cause_code = facts.get("cause_code").and_then(Value::as_str);
        let is_value = |name: &str| match name {
            "cause" | "root_cause" => !has_harmless_cause(Code::parse(cause_code.unwrap_or(code))),
            "found" | "other" => {
                self.is(Code::WatermarkNotDate) && !facts.contains_key("wanted")
                    || self.is(Code::PluginDenied)
            }
            "id" => self.is(Code::ShardKeyNeeded),
            _ => !self.is(Code::ConfigInvalid) && VALUES.contains(&name),
        };
        let gap = cause_code.map_or(GAP.into(), |code| format!("{GAP} [{code}]"));
        for (name, value) in hidden.iter_mut().filter(|(name, _)| is_value(name)) {
            *value = if name == "cause" { gap.as_str() } else { GAP }.into();
        }
        if hidden == *facts {
            return None;
        }
        let advice = Map::from_iter([("advice".to_owned(), Value::from(GAP))]);
        let all = hidden.clone().into_iter().chain(advice).collect();
        let mut problem = Self::from_catalogue(Catalogue::host(), code, all, &Text::default());
        problem.0.details = hidden;
        problem.0.field = self.0.field.clone();
        Some(problem)
    }
}
