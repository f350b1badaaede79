//! Gives the values of the placeholders in a webhook's URL and headers.
//!
//! The settings `url` and `headers` list the placeholders' names. For each payload the result is one
//! array with the text of each, in that order. The rest of a URL or a header may be secret, so only
//! the host sees it. The host checks each value again before it makes the request.

use eclusa_sdk::serde_json::{self, Value};
use eclusa_sdk::{Job, Manifest, Problem, TextTransformer, Verdict, json, problem};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Everything but the unreserved characters of RFC 3986.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Many servers refuse a request whose first line or header passes 8 KiB.
const MAX_VALUE_BYTES: usize = 2 << 10;

struct Request(Vec<Placeholder>);

struct Placeholder {
    name: String,
    is_in_url: bool,
    /// The result, if the name is that of a variable.
    constant: Option<String>,
}

impl TextTransformer for Request {
    fn new(job: &Job, _: &mut Verdict) -> Result<Self, Problem> {
        let mut placeholders = Vec::new();
        for key in ["url", "headers"] {
            let names = job.settings.get(key).and_then(Value::as_array).into_iter().flatten();
            for name in names.filter_map(Value::as_str) {
                let placeholder = Placeholder::new(name, key == "url", job);
                placeholders.push(placeholder.map_err(|problem| problem.at(key))?);
            }
        }
        Ok(Self(placeholders))
    }

    fn transform(&mut self, payload: &str) -> Result<String, Problem> {
        let values = self.0.iter().map(|placeholder| placeholder.value(payload).map(Value::from));
        Ok(format!("{}\n", values.collect::<Result<Value, _>>()?))
    }
}

impl Placeholder {
    fn new(name: &str, is_in_url: bool, job: &Job) -> Result<Self, Problem> {
        let mut placeholder = Self { name: name.into(), is_in_url, constant: None };
        if name.split(['.', '[']).next() != Some("payload") {
            let unknown = || problem!("placeholder_unknown-request", name = name);
            let json = job.variables.get(name).ok_or_else(unknown)?.to_string();
            let text = placeholder.text(&json);
            placeholder.constant =
                Some(text.map_err(|problem| problem.with_code("config_invalid"))?);
        } else if job.settings.flag("batch")? == Some(true) {
            return Err(problem!("placeholder_not_allowed-batch", name = name));
        }
        Ok(placeholder)
    }

    fn value(&self, payload: &str) -> Result<String, Problem> {
        if let Some(constant) = &self.constant {
            return Ok(constant.clone());
        }
        let path = self.name.replace(']', "");
        let json = json::select(payload, path.split(['.', '[']).skip(1))?;
        self.text(json.ok_or_else(|| problem!("placeholder_invalid-missing", name = &*self.name))?)
    }

    /// A number keeps its digits. An ObjectId or a date gives its text, in either format of JSON.
    fn text(&self, json: &str) -> Result<String, Problem> {
        let plain = json::without_wrappers(json);
        let json = plain.as_deref().unwrap_or(json);
        let text = serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
        let is_unfit = json == "null"
            || json.starts_with(['{', '['])
            || text.trim().is_empty()
            || match self.is_in_url {
                true => matches!(&*text, "." | ".."),
                false => text.contains(char::is_control),
            };
        let text =
            if self.is_in_url { utf8_percent_encode(&text, ENCODED).to_string() } else { text };
        if is_unfit || text.len() > MAX_VALUE_BYTES {
            let found = json::excerpt(json);
            return Err(problem!("placeholder_invalid-value", name = &*self.name, found = found));
        }
        Ok(text)
    }
}

fn manifest() -> Manifest {
    Manifest::new("webhook-request", env!("CARGO_PKG_VERSION"))
        .translations("en", include_str!("../locales/en.ftl"))
        .translations("pt-BR", include_str!("../locales/pt-BR.ftl"))
}

eclusa_sdk::plugin!(manifest(), transformer = Request);

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;
    use proptest::prelude::*;

    use super::*;

    fn in_url(json: &str) -> Option<String> {
        let placeholder = Placeholder::new("payload.items[0]", true, &Job::default()).unwrap();
        placeholder.value(&format!(r#"{{"items":[{json}]}}"#)).ok()
    }

    #[test]
    fn a_scalar_gives_its_text_and_nothing_else_gives_any() {
        for (json, expected) in [
            (r#""../A 1""#, "..%2FA%201"),
            (r#""a&b=c#d?%2e""#, "a%26b%3Dc%23d%3F%252e"),
            ("1772366400123456789", "1772366400123456789"),
            ("7.10", "7.10"),
            ("false", "false"),
            (r#"{"$oid":"65f000000000000000000001"}"#, "65f000000000000000000001"),
            (r#"{"$numberLong":"7"}"#, "7"),
        ] {
            assert_eq!(in_url(json).as_deref(), Some(expected));
        }
        for json in [r#""..""#, r#"".""#, r#""""#, r#"" ""#, "null", "[1]", r#"{"a":1}"#, ""] {
            assert_eq!(in_url(json), None, "{json}");
        }
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(1000))]

        #[test]
        fn any_text_arrives_whole_within_one_segment(text in "[./?#%\\\\ ]{0,3}x\\PC{0,9}") {
            let value = in_url(&Value::from(&*text).to_string()).unwrap();
            prop_assert!(!value.contains(['/', '\\', '?', '#', '&', '=', ' ']));
            prop_assert_eq!(percent_decode_str(&value).decode_utf8().unwrap(), text);
        }
    }
}
