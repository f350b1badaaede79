//! Finds the `{{placeholders}}` in a webhook's URL and headers. A guest gives their values.

use eclusa_core::{Result, problem};

/// Replaces each placeholder by what `value` gives for its name.
pub fn replace(mut text: &str, mut value: impl FnMut(&str) -> String) -> String {
    let mut replaced = String::new();
    while let Some((before, rest)) = text.split_once("{{")
        && let Some((name, after)) = rest.split_once("}}")
    {
        replaced.extend([before, &value(name.trim())]);
        text = after;
    }
    replaced + text
}

pub(crate) fn names(text: &str) -> Vec<String> {
    let mut names = Vec::new();
    replace(text, |name| {
        names.push(name.to_owned());
        String::new()
    });
    names
}

pub(crate) fn written(name: &str) -> String {
    ["{{", name, "}}"].concat()
}

/// The text without its placeholders.
pub(crate) fn literal(text: &str) -> String {
    replace(text, |_| String::new())
}

/// Refuses a placeholder that lacks a brace, or whose name could be taken for the text around it.
pub(crate) fn check(text: &str) -> Result<()> {
    let is_unfit = |name: &String| name.is_empty() || name.contains(['{', '/', '?', '&', '=']);
    let literal = literal(text);
    if literal.contains("{{") || literal.contains("{payload") || names(text).iter().any(is_unfit) {
        return Err(problem!("config_invalid-request_placeholder"));
    }
    Ok(())
}
