//! The parts of a webhook's definition that may be secret. They are stored and shown as `***`.
//!
//! A name does not show whether a value is secret, so the path, query and headers are all hidden.

use reqwest::Url;
use serde_json::Value;

pub(crate) const HIDDEN: &str = "***";
const HIDDEN_PATH: &str = "/***";

/// A path segment that is longer than this, or is not all lowercase letters, may be a secret.
const LONGEST_WORD: usize = 12;

/// Redacts a webhook's JSON definition in place, for a reader who may not see its secrets.
///
/// The path and the query values of `url`, and each non-empty value in `headers`, become `***`.
pub fn hide_webhook(definition: &mut Value) {
    if let Some(url) = url_in(definition) {
        definition["url"] = hide(&url).as_str().into();
    }
    let headers = definition.get_mut("headers").and_then(Value::as_object_mut);
    for (_, value) in headers.into_iter().flatten().filter(|(_, value)| *value != "") {
        *value = HIDDEN.into();
    }
}

/// Restores the path of the full URL in a stored definition.
pub fn show_path(definition: &mut Value, whole: &Url) {
    if let Some(mut url) = url_in(definition) {
        url.set_path(whole.path());
        definition["url"] = url.as_str().into();
    }
}

/// Whether the path has only short words and versions, such as `/api/v2/orders`.
pub fn has_plain_path(url: &Url) -> bool {
    url.path().split(['/', '-', '_']).all(|word| {
        let is_version = word.strip_prefix('v').is_some_and(|number| number.parse::<u8>().is_ok());
        is_version
            || word.len() <= LONGEST_WORD && word.bytes().all(|byte| byte.is_ascii_lowercase())
    })
}

/// Hides all but the origin and the names of the query parameters.
pub(crate) fn hide(url: &Url) -> Url {
    let part = |part: &str| format!("{}{HIDDEN}", name_of(part));
    let query = url.query().map(|query| Vec::from_iter(query.split('&').map(part)).join("&"));
    let mut hidden = url.clone();
    hidden.set_path(if url.path() == "/" { "/" } else { HIDDEN_PATH });
    hidden.set_query(query.as_deref());
    hidden.set_fragment(None);
    hidden
}

/// Hides all but the origin.
pub(crate) fn hide_all(url: &Url) -> Url {
    url.join(HIDDEN_PATH).unwrap_or_else(|_| hide(url))
}

pub fn is_hidden(url: &Url) -> bool {
    url.path().split('/').any(|part| part == HIDDEN)
        || query_parts(url).any(|part| hidden_name(part).is_some())
}

/// Fills the hidden parts of `given` from `stored`. A part that `stored` lacks stays hidden.
pub fn fill(given: &Url, stored: &Url) -> Url {
    let mut unused = Vec::from_iter(query_parts(stored));
    let mut filled = |part: &str| {
        let name = hidden_name(part)?;
        let has_name = |other: &&str| name_of(other) == name;
        unused.iter().position(has_name).map(|at| unused.remove(at))
    };
    let parts = Vec::from_iter(query_parts(given).map(|part| filled(part).unwrap_or(part)));
    let mut url = given.clone();
    url.set_query(given.query().map(|_| parts.join("&")).as_deref());
    if given.path() == HIDDEN_PATH {
        url.set_path(stored.path());
    }
    url
}

fn query_parts(url: &Url) -> impl Iterator<Item = &str> {
    url.query().into_iter().flat_map(|query| query.split('&'))
}

/// The parameter's name with its `=`. Empty if `=` is only at the end, as in a base64 secret.
fn name_of(part: &str) -> &str {
    part.trim_end_matches('=').find('=').map_or("", |at| &part[..=at])
}

/// The name with its `=`, if the value is hidden. A parameter with no name is hidden entirely.
fn hidden_name(part: &str) -> Option<&str> {
    part.strip_suffix(HIDDEN).filter(|name| name.is_empty() || name.ends_with('='))
}

fn url_in(definition: &Value) -> Option<Url> {
    definition.get("url")?.as_str()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(eclusa_testing::seeded(2000))]

        #[test]
        fn a_hidden_url_shows_no_value_and_is_filled_again(
            path in "(/[A-Z%. ]{1,4}X){0,3}",
            query in prop::collection::vec("([a-b]=)?[A-Z=/]{0,3}X={0,2}", 0..4),
        ) {
            let named = Vec::from_iter(query.iter().filter(|part| !part.trim_end_matches('=').contains('=') || part.starts_with(['a', 'b'])).cloned());
            let query = if named.is_empty() { String::new() } else { format!("?{}", named.join("&")) };
            let whole: Url = format!("https://erp.example{path}{query}").parse().unwrap();
            let hidden = hide(&whole);
            prop_assert!(!hidden.as_str().contains('X'), "{hidden}");
            prop_assert_eq!(is_hidden(&hidden), hidden != whole);
            prop_assert_eq!(fill(&hidden, &whole), whole);
        }
    }
}
