//! Detects syntax from aggregation pipelines or other template languages, which does not work here.

use eclusa_sdk::serde_json::{Map, Value};
use eclusa_sdk::{Problem, date, json, problem};

use crate::template::Template;

/// Names with a leading `$` that documents really have.
const DATA: [&str; 4] = ["$ref", "$id", "$db", "$schema"];

/// The pairs of keys that together form one Extended JSON value.
const PAIRS: [[&str; 2]; 2] = [["$code", "$scope"], ["$binary", "$type"]];

/// Text that suggests a filter, a default, a call or arithmetic. It is rare in a field's name.
const EXPRESSIONS: [&str; 15] = [
    "|",
    "??",
    "()",
    "*",
    ":-",
    "==",
    " + ",
    " / ",
    " ? ",
    " % ",
    " < ",
    " > ",
    " or ",
    " payload.",
    ".toFixed(",
];

/// The first mistake.
pub(super) fn find(template: &Template, variables: &Map<String, Value>) -> Option<Problem> {
    let mut names = template.names().into_iter();
    match names.find(|name| EXPRESSIONS.iter().any(|sign| name.contains(sign))) {
        Some(name) => Some(problem!("config_invalid-expression", name = name, jq = to_jq(name))),
        None => in_keys(template, variables),
    }
}

/// The same expression in jq, if it only has arithmetic and defaults. Otherwise an example.
fn to_jq(expression: &str) -> String {
    let jq = expression.replace("payload.", ".");
    let jq = ["??", "||", ":-", " or "].iter().fold(jq, |jq, default| jq.replace(default, " // "));
    let is_plain = jq.starts_with('.') && !jq.contains(['|', '(', '?', '\'']);
    if is_plain { Vec::from_iter(jq.split_whitespace()).join(" ") } else { ".v // 0".into() }
}

fn in_keys(template: &Template, variables: &Map<String, Value>) -> Option<Problem> {
    if let Some(("$date", operand)) = template.sole_field() {
        if matches!(operand, Template::Object(_)) && !operand.is_wrapper() {
            let lacks_source = || problem!("config_invalid-date_from");
            return in_keys(operand, variables)
                .or_else(|| operand.get("from").is_none().then(lacks_source));
        }
        let mut json = String::new();
        operand.render(variables, &mut json).ok()?;
        return Some(date::check_epoch(&json).err()?.with_code("config_invalid"));
    }
    if let Template::Object(fields) = template {
        let is_pair = |pair: &[&str; 2]| pair.iter().all(|key| template.get(key).is_some());
        if template.is_wrapper() || fields.len() == 2 && PAIRS.iter().any(is_pair) {
            return None;
        }
        let mut keys = fields.iter().map(|(key, _)| key.as_str());
        match keys.find(|key| key.starts_with('$') && !DATA.contains(key)) {
            Some(key) if json::is_wrapper(key) => {
                return Some(problem!("config_invalid-wrapper_keys", name = key));
            }
            Some(key) => return Some(problem!("config_invalid-operator", name = key)),
            None => {}
        }
    }
    template.children().find_map(|child| in_keys(child, variables))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_is_shown_in_jq() {
        assert_eq!(to_jq("payload.v * payload.gain"), ".v * .gain");
        assert_eq!(to_jq(r#"payload.unit ?? "bar""#), r#".unit // "bar""#);
        assert_eq!(to_jq("payload.level | default(1)"), ".v // 0");
    }
}
