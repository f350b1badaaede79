//! The parts of a webhook's definition that may be secret. They are stored and shown as `***`.
//!
//! A name does not show whether a value is secret, so the path, query and headers are all hidden.
//! Their placeholders are not, since they decide what a plugin does.

use serde_json::Value;

use super::Address;
use crate::placeholder;

pub(crate) const HIDDEN: &str = "***";

/// Redacts a webhook's JSON definition in place, for a reader who may not see its secrets.
///
/// The path and the query values of `url`, and each non-empty value in `headers`, become `***`.
/// Only their placeholders stay.
pub fn hide_webhook(definition: &mut Value) {
    if let Some(url) = url_in(definition) {
        definition["url"] = url.hidden().to_string().into();
    }
    let headers = definition.get_mut("headers").and_then(Value::as_object_mut);
    for (_, value) in headers.into_iter().flatten().filter(|(_, value)| *value != "") {
        *value = hide(value.as_str().unwrap_or_default()).into();
    }
}

/// Restores the path of the full URL in a stored definition.
pub fn show_path(definition: &mut Value, whole: &Address) {
    if let Some(url) = url_in(definition) {
        definition["url"] = url.with_path_of(whole).to_string().into();
    }
}

/// `***`, followed by the placeholders of a value. One that has only placeholders hides nothing.
pub fn hide(value: &str) -> String {
    let names = placeholder::names(value);
    let has_text = names.is_empty() || !placeholder::literal(value).is_empty();
    let placeholders = names.iter().map(|name| placeholder::written(name));
    has_text.then(|| HIDDEN.to_owned()).into_iter().chain(placeholders).collect()
}

pub(crate) fn is_hidden(value: &str) -> bool {
    placeholder::literal(value) == HIDDEN
}

fn url_in(definition: &Value) -> Option<Address> {
    definition.get("url")?.as_str()?.parse().ok()
}
