//! The operations that a hint recommends, as data.
//!
//! Catalogues, plugins' hints and stored problems all write a remedy as a command line. Only this
//! module parses such a line. Each front end shows the result in its own way.

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Language, Problem};

/// Each action, with the names of its positional arguments. `job` stands for `application/job`, and
/// `item` for either that or an application. The first action that matches is taken.
const ACTIONS: &[(&str, &[&str])] = &[
    ("checkpoint discard-owed", &["job"]),
    ("checkpoint discard-set-aside", &["job"]),
    ("checkpoint keep", &["job"]),
    ("checkpoint reset", &["job"]),
    ("checkpoint retry-owed", &["job"]),
    ("checkpoint retry-set-aside", &["job"]),
    ("checkpoint set-aside", &["job"]),
    ("checkpoint show", &["job"]),
    ("collect", &["job"]),
    ("connection set-password", &["name"]),
    ("delete", &["kind", "job"]),
    ("doctor", &[]),
    ("history", &["application"]),
    ("message causes", &[]),
    ("message discard", &[]),
    ("message fail", &["name"]),
    ("message list", &[]),
    ("message replay", &[]),
    ("message retry", &["name"]),
    ("mirror reset", &["application", "collection"]),
    ("plugin add", &[]),
    ("plugin history", &["application"]),
    ("plugin inspect", &[]),
    ("plugin list", &[]),
    ("plugin rollback --all", &["plugin"]),
    ("plugin rollback", &["application"]),
    ("plugin try", &["application", "plugin"]),
    ("plugin use", &["application", "plugin"]),
    ("rename", &["item", "new_name"]),
    ("resume", &["item"]),
    ("rollback", &["application"]),
    ("status", &[]),
    ("token confirm", &["name"]),
    ("token revoke", &["name"]),
    ("verify", &["item"]),
];

/// The flags that take no value, each with the option and the value that it sets.
const SWITCHES: [(&str, &str, bool); 4] = [
    ("no-probation", "probation", false),
    ("overwrite", "overwrite", true),
    ("repair", "repair", true),
    ("rewind", "rewind", true),
];

/// An operation that a problem's hint recommends.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Remedy {
    /// The words of the `eclusa` command that does it, such as `checkpoint reset`.
    pub action: &'static str,
    /// The part of the hint that names it.
    pub text: String,
    /// What it acts on, as far as the hint says: `application`, `job`, the job's `kind`, or the
    /// `name` of a connection, a token or a message.
    #[cfg_attr(feature = "utoipa", schema(value_type = HashMap<String, String>))]
    pub subject: Map<String, Value>,
    /// Its options, by the names that the HTTP API gives them.
    #[cfg_attr(feature = "utoipa", schema(value_type = HashMap<String, Value>))]
    pub options: Map<String, Value>,
}

impl Problem {
    /// The operations that the hint recommends, in the hint's order.
    pub fn remedies(&self, language: Language) -> Vec<Remedy> {
        let hint = self.hint(language).unwrap_or_default();
        let collection =
            ["collection", "name"].iter().find_map(|key| self.details().get(*key)?.as_str());
        let parse = |(at, _)| Remedy::parse(&hint[at..], collection);
        hint.match_indices("eclusa ").filter_map(parse).collect()
    }
}

impl Remedy {
    /// `collection` is the one that the problem is about. Its name may be more than one word.
    fn parse(text: &str, collection: Option<&str>) -> Option<Self> {
        let (action, arguments, mut rest) = ACTIONS.iter().find_map(|(action, arguments)| {
            let rest = text.strip_prefix("eclusa ")?.strip_prefix(action)?;
            (!rest.starts_with(is_word)).then_some((action, arguments, rest))
        })?;
        let mut remedy = Self { action, ..Self::default() };
        for argument in *arguments {
            let next = match collection.filter(|_| *argument == "collection") {
                Some(name) => after_name(rest, name).map(|after| (name, after)),
                None => word(rest).filter(|(value, _)| !value.starts_with("--")),
            };
            let Some((value, after)) = next else { break };
            if *argument == "job" && !value.contains('/') {
                break;
            }
            remedy.set_argument(argument, value);
            rest = after;
        }
        while let Some((flag, after)) = word(rest)
            && let Some(flag) = flag.strip_prefix("--")
        {
            rest = match SWITCHES.iter().find(|(switch, ..)| *switch == flag) {
                Some(&(_, option, value)) => {
                    remedy.options.insert(option.into(), value.into());
                    after
                }
                None => {
                    let (value, after) = word(after)?;
                    remedy.set_option(flag, value);
                    after
                }
            };
        }
        Some(Self { text: text[..text.len() - rest.len()].into(), ..remedy })
    }

    fn set_argument(&mut self, argument: &str, value: &str) {
        match (argument, value.split_once('/')) {
            ("job" | "item", Some((application, job))) => {
                self.subject.insert("application".into(), application.into());
                self.subject.insert("job".into(), job.into())
            }
            ("job" | "item", None) => self.subject.insert("application".into(), value.into()),
            ("collection" | "plugin", _) => self.options.insert(argument.into(), value.into()),
            ("new_name", _) => self.options.insert("name".into(), value.into()),
            (name, _) => self.subject.insert(name.into(), value.into()),
        };
    }

    fn set_option(&mut self, flag: &str, value: &str) {
        let value = match (self.action, flag) {
            // A replay acts on one job, whereas the other commands only filter by it.
            ("message replay", "job") => return self.set_argument("job", value),
            ("message replay", "revision") | ("rollback", "to") => {
                value.parse::<u64>().map_or_else(|_| value.into(), Value::from)
            }
            _ => value.into(),
        };
        self.options.insert(flag.into(), value);
    }
}

/// The word after a space, without the full stop that may end its sentence.
fn word(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix(' ')?;
    let word = text.split(|c| !is_word(c) && !"./@+~".contains(c)).next()?.trim_end_matches('.');
    (!word.is_empty()).then(|| text.split_at(word.len()))
}

/// The text after a space and `name`, which may stand in quotes.
fn after_name<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let text = text.strip_prefix(' ')?;
    let after = |quote| text.strip_prefix(quote)?.strip_prefix(name)?.strip_prefix(quote);
    ["", "\"", "'"].into_iter().find_map(after)
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || "-_".contains(c)
}
