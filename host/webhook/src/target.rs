//! The URL and the headers of a request, with the values that a guest gave for their placeholders.

use eclusa_config::{Address, Placeholders, WebhookSecret, header_value, hidden, placeholder};
use eclusa_core::{Result, problem};
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName};
use secrecy::{ExposeSecret, SecretString};

use crate::Webhook;
use crate::redaction::{Redaction, credential};

pub(crate) struct Target {
    /// With each placeholder empty.
    pub(crate) url: Url,
    headers: HeaderMap,
    /// The URL and the headers as they are written, if they have placeholders.
    url_template: Option<SecretString>,
    header_templates: Vec<(HeaderName, SecretString)>,
}

impl Target {
    /// Opens the hidden parts, and adds them to `redaction`. A stored value is refused if it does not
    /// fit the definition, as after a rollback, or when its file now names another host.
    pub(crate) fn new(webhook: &Webhook, redaction: &mut Redaction) -> Result<Self> {
        let config = &webhook.config;
        let mut url = config.url.clone();
        let mut templates = config.headers.clone();
        let mut headers = HeaderMap::new();
        for secret in config.secrets() {
            let expect = |fits: bool| fits.then_some(()).ok_or_else(|| secret.missing(config));
            match &secret {
                WebhookSecret::Url | WebhookSecret::SecretUrl => {
                    url = webhook.open(&secret)?.expose_secret().parse::<Address>()?;
                    expect([url.hidden(), url.hidden_whole()].contains(&config.url))?;
                }
                WebhookSecret::Header(name) => {
                    let text = webhook.open(&secret)?;
                    expect(hidden::hide(text.expose_secret()) == hidden::hide(&templates[name]))?;
                    templates[name] = text.expose_secret().to_owned();
                    let literal = placeholder::replace(text.expose_secret(), |_| " ".into());
                    match name == AUTHORIZATION {
                        true => redaction.secrets.push(credential(&literal)),
                        false => redaction.possible.push(credential(&literal)),
                    }
                }
                WebhookSecret::SecretHeader(name) => {
                    let text = webhook.open(&secret)?;
                    templates.shift_remove(name);
                    insert(&mut headers, name, text.expose_secret())?;
                    redaction.secrets.push(credential(text.expose_secret()));
                }
                _ => {}
            }
        }
        for part in url.parts() {
            let decoded = percent_encoding::percent_decode_str(part).decode_utf8_lossy();
            redaction.possible.extend([part, &decoded].map(SecretString::from));
        }
        let mut header_templates = Vec::new();
        for (name, text) in templates {
            match text.contains("{{") {
                true => header_templates.push((name, text.into())),
                false => insert(&mut headers, &name, &text)?,
            }
        }
        let text = url.to_string();
        Ok(Self {
            url: parse(&placeholder::replace(&text, |_| String::new()))?,
            headers,
            url_template: (!config.placeholders.url.is_empty()).then(|| text.into()),
            header_templates,
        })
    }

    /// `values` have passed [`check`].
    pub(crate) fn fill(&self, names: &Placeholders, values: &[String]) -> Result<(Url, HeaderMap)> {
        let value =
            |at: Option<usize>| at.and_then(|at| values.get(at)).cloned().unwrap_or_default();
        let in_url = |name: &str| value(names.url.get_index_of(name));
        let in_header =
            |name: &str| value(names.headers.get_index_of(name).map(|at| names.url.len() + at));
        let url = match &self.url_template {
            Some(template) => parse(&placeholder::replace(template.expose_secret(), in_url))?,
            None => self.url.clone(),
        };
        let mut headers = self.headers.clone();
        for (name, template) in &self.header_templates {
            insert(&mut headers, name, &placeholder::replace(template.expose_secret(), in_header))?;
        }
        Ok((url, headers))
    }
}

/// Reads a guest's result, which is an array with one value for each placeholder.
pub(crate) fn check(names: &Placeholders, result: &str) -> Result<Vec<String>> {
    let are_fit = |values: &Vec<String>| {
        values.len() == names.iter().count()
            && values[..names.url.len()].iter().all(|value| stays_in_segment(value))
            && values[names.url.len()..].iter().all(|value| header_value(value).is_ok())
    };
    serde_json::from_str(result)
        .ok()
        .filter(are_fit)
        .ok_or_else(|| problem!("plugin_denied-request"))
}

/// A parser of URLs takes `%2e` for a dot too.
fn stays_in_segment(value: &str) -> bool {
    let decoded = Vec::from_iter(percent_encoding::percent_decode_str(value));
    value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~%".contains(&byte))
        && !matches!(&decoded[..], b"" | b"." | b"..")
}

fn parse(url: &str) -> Result<Url> {
    url.parse().map_err(|_| problem!("config_invalid-url"))
}

fn insert(headers: &mut HeaderMap, name: &HeaderName, text: &str) -> Result<()> {
    let mut value = header_value(text)?;
    value.set_sensitive(true);
    headers.insert(name, value);
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn names() -> Placeholders {
        Placeholders { url: ["a".into()].into(), headers: ["b".into()].into() }
    }

    #[test]
    fn a_result_of_another_form_is_refused() {
        assert!(check(&names(), r#"["..%2FA%201", "ação"]"#).is_ok());
        for result in [r#"["a"]"#, r#"["a", 1]"#, r#"["a", "b\r\nc: d"]"#, r#"["%2E.", "b"]"#, "{}"]
        {
            assert_eq!(check(&names(), result).unwrap_err().code(), "plugin_denied", "{result}");
        }
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(3000))]

        #[test]
        fn a_value_that_passes_stays_where_its_placeholder_is(value in r"(\.|%2[eEf]|[a/\\?#%@ \t]){0,3}") {
            if let Ok(values) = check(&names(), &serde_json::json!([value, "b"]).to_string()) {
                let text = format!("https://erp.example/orders/{0}/lines?k={0}", values[0]);
                let url = parse(&text).unwrap();
                prop_assert_eq!(url.as_str(), &text);
                prop_assert_eq!((url.path_segments().unwrap().count(), url.query_pairs().count()), (3, 1));
            }
        }
    }
}
