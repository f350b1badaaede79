//! A webhook's URL, whose path and query may have placeholders and [hidden](super::hidden) parts.

use std::fmt;
use std::str::FromStr;

use eclusa_core::{Problem, Result, problem};
use reqwest::Url;

use super::hidden::{HIDDEN, hide, is_hidden};
use crate::placeholder;

/// Stands on both sides of a placeholder's number while the URL is parsed, which would encode its braces.
const MARK: &str = "_eclusa_";

/// A path segment that is longer than this, or is not all lowercase letters, may be a secret.
const LONGEST_WORD: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// The scheme, the host and the port, with the path `/`.
    pub root: Url,
    path: String,
    query: Option<String>,
}

/// Parses a URL. No problem quotes the text, because it may hold a credential.
pub(crate) fn http_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| problem!("config_invalid-url"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(problem!("uri_has_credentials-webhook"));
    }
    Ok(url)
}

impl FromStr for Address {
    type Err = Problem;

    /// Drops a fragment, which is never sent.
    fn from_str(text: &str) -> Result<Self> {
        placeholder::check(text)?;
        let names = placeholder::names(text);
        let mut numbers = 0..;
        let mark = |_: &str| format!("{MARK}{}{MARK}", numbers.next().unwrap_or(0));
        let url = http_url(&placeholder::replace(text, mark));
        if let Some((start, _)) = text.split_once("{{") {
            let origins = [url.clone(), http_url(start)].map(|url| url.map(|url| url.origin()));
            match origins {
                [Ok(whole), Ok(start)] if whole == start => {}
                [Err(whole), _] if whole.code() == "uri_has_credentials" => return Err(whole),
                _ => return Err(problem!("placeholder_not_allowed-origin")),
            }
        }
        let restore = |text: &str| {
            names.iter().enumerate().fold(text.to_owned(), |text, (number, name)| {
                text.replace(&format!("{MARK}{number}{MARK}"), &placeholder::written(name))
            })
        };
        let url = url?;
        let root = url.join("/").map_err(|_| problem!("config_invalid-url"))?;
        Ok(Self { root, path: restore(url.path()), query: url.query().map(restore) })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), self.path)?;
        self.query.iter().try_for_each(|query| write!(f, "?{query}"))
    }
}

impl Address {
    /// The scheme, the host and the port. Problems show no other part of a URL.
    pub fn origin(&self) -> String {
        self.root.origin().ascii_serialization()
    }

    pub fn placeholders(&self) -> Vec<String> {
        placeholder::names(&self.to_string())
    }

    /// Whether the path has only short words, versions and placeholders, such as `/api/v2/orders`.
    pub fn has_plain_path(&self) -> bool {
        placeholder::literal(&self.path).split(['/', '-', '_']).all(|word| {
            word.strip_prefix('v').is_some_and(|number| number.parse::<u8>().is_ok())
                || word.len() <= LONGEST_WORD && word.bytes().all(|byte| byte.is_ascii_lowercase())
        })
    }

    /// Hides all but the origin, the names of the query parameters, and the placeholders.
    pub fn hidden(&self) -> Self {
        let path = match placeholder::literal(&self.path).bytes().all(|byte| byte == b'/') {
            true => self.path.clone(),
            false => hidden_path(&self.path),
        };
        Self { root: self.root.clone(), path, query: self.map_query(hide_parameter) }
    }

    /// Hides all but the origin and the placeholders.
    pub fn hidden_whole(&self) -> Self {
        Self { root: self.root.clone(), path: hidden_path(&self.to_string()), query: None }
    }

    pub fn is_hidden(&self) -> bool {
        self.path.split('/').any(|segment| segment == HIDDEN)
            || self.parameters().any(|parameter| is_hidden(split(parameter).1))
    }

    /// Fills the hidden parts from `stored`. A part that `stored` lacks stays hidden.
    pub fn filled_from(&self, stored: &Self) -> Self {
        let mut unused = Vec::from_iter(stored.parameters());
        let query = self.map_query(|given| {
            let at = unused.iter().position(|other| hide_parameter(other) == given);
            at.map_or(given, |at| unused.remove(at)).to_owned()
        });
        let path = if self.path == hidden_path(&stored.path) { &stored.path } else { &self.path };
        Self { root: self.root.clone(), path: path.clone(), query }
    }

    pub(super) fn with_path_of(self, other: &Self) -> Self {
        Self { path: other.path.clone(), ..self }
    }

    /// The path, each of its segments, and each name and value in the query. Any may be a secret.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        let query = self.parameters().flat_map(|parameter| parameter.split('='));
        [&*self.path].into_iter().chain(self.path.split('/')).chain(query)
    }

    fn parameters(&self) -> impl Iterator<Item = &str> {
        self.query.iter().flat_map(|query| query.split('&'))
    }

    fn map_query(&self, change: impl FnMut(&str) -> String) -> Option<String> {
        Some(Vec::from_iter(self.query.as_ref()?.split('&').map(change)).join("&"))
    }
}

fn hidden_path(text: &str) -> String {
    let placeholders = placeholder::names(text).into_iter().map(|name| placeholder::written(&name));
    Vec::from_iter([format!("/{HIDDEN}")].into_iter().chain(placeholders)).join("/")
}

fn hide_parameter(parameter: &str) -> String {
    let (name, value) = split(parameter);
    [name, &hide(value)].concat()
}

/// A parameter's name with its `=`, and its value. A base64 secret, whose `=` is at its end, has no name.
fn split(parameter: &str) -> (&str, &str) {
    parameter.split_at(parameter.trim_end_matches('=').find('=').map_or(0, |at| at + 1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_placeholder_goes_only_in_the_path_or_the_query() {
        let url: Address = "HTTP://erp.example:80/a b/{{ payload.n }}?k={{site}}".parse().unwrap();
        assert_eq!(url.to_string(), "http://erp.example/a%20b/{{payload.n}}?k={{site}}");
        for text in [
            "{{scheme}}://erp.example/",
            "https://{{host}}/",
            "https://{{site}}.erp.example/",
            "https://erp.example{{rest}}",
            "https://erp.example:{{port}}/",
            "https://erp.example:8{{port}}/",
            "https:///{{host}}/",
        ] {
            let problem = text.parse::<Address>().unwrap_err();
            assert_eq!(problem.code(), "placeholder_not_allowed", "{text}");
        }
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(2000))]

        #[test]
        fn a_hidden_url_shows_no_value_and_is_filled_again(
            path in r"(/([A-Z%. ]{1,4}X|X?\{\{p\}\})){0,3}",
            query in prop::collection::vec(r"([a-b]=[A-Z=/]{0,3}X|[A-Z/]{0,3}X|c=X?\{\{q\}\})={0,2}", 0..4),
        ) {
            let query = if query.is_empty() { String::new() } else { format!("?{}", query.join("&")) };
            let whole: Address = format!("https://erp.example{path}{query}").parse().unwrap();
            let hidden: Address = whole.hidden().to_string().parse().unwrap();
            for shown in [&hidden, &whole.hidden_whole()] {
                prop_assert!(!shown.to_string().contains('X'), "{shown}");
                prop_assert_eq!(shown.placeholders(), whole.placeholders());
            }
            prop_assert_eq!(hidden.is_hidden(), hidden != whole);
            prop_assert_eq!(&hidden.hidden(), &hidden);
            prop_assert_eq!(hidden.filled_from(&whole), whole);
        }
    }
}
