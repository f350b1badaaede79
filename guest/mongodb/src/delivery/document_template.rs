//! A delivery's `template`, which builds the document from the payload.

mod mistake;

use eclusa_sdk::serde_json::{Map, Value};
use eclusa_sdk::{Job, Problem, json, problem};

use super::keyed::is_plain_name;
use crate::shape::{Origin, Shape, WHOLE};
use crate::template::{Binding, Bindings, Template};
use crate::with_value_error_code;

pub(super) struct DocumentTemplate {
    template: Template,
    variables: Map<String, Value>,
    rendered: String,
}

impl DocumentTemplate {
    pub(super) fn new(text: &str, job: &Job) -> Result<Self, Problem> {
        // No JSON starts with two braces, so this can only be a placeholder without its quotes.
        let template = match text.trim() {
            bare if bare.starts_with("{{") => Template::parse(&Value::from(bare).to_string())?,
            _ => Template::parse(text)?,
        };
        template.check_dates(&job.variables)?;
        if template.sole_name().and_then(payload_path).is_none() {
            let checked =
                template.without(&|name| payload_path(name).is_some()).document(&job.variables);
            checked.map_err(|problem| with_value_error_code(problem, "config_invalid"))?;
        }
        Ok(Self { template, variables: job.variables.clone(), rendered: String::new() })
    }

    /// Finds a part of the template that would be stored differently from what its author meant.
    pub(super) fn mistake(&self) -> Option<Problem> {
        mistake::find(&self.template, &self.variables)
    }

    /// Maps a path in the payload to the path where the template puts that value, converted or not.
    pub(super) fn destination_of(&self, path: &str) -> Option<String> {
        Some(steps_to(&self.template, &Vec::from_iter(path.split('.')))?.join("."))
    }

    pub(super) fn shape(&self) -> Shape {
        let mut shape = Shape::new();
        self.add_origins(&self.template, WHOLE, &mut shape);
        shape
    }

    fn add_origins(&self, part: &Template, path: &str, shape: &mut Shape) {
        if let Template::Object(fields) = part
            && !fields.is_empty()
            && !part.is_wrapper()
        {
            let prefix = if path == WHOLE { String::new() } else { format!("{path}.") };
            for (name, value) in fields {
                self.add_origins(value, &format!("{prefix}{name}"), shape);
            }
            return;
        }
        let inputs = part.names().into_iter().filter_map(copied_path);
        let mut inputs = Vec::from_iter(inputs.map(|steps| steps.join(".")));
        let origin = match part.resolve(&self.variables) {
            Ok(value) if inputs.is_empty() => Origin::constant(&value),
            _ if inputs.len() == 1 && unwrapped(part).sole_name().is_some() => {
                Origin::Field(inputs.remove(0))
            }
            _ => Origin::Computed(inputs),
        };
        shape.insert(path.into(), origin);
    }

    /// The JSON text of the document for this payload.
    pub(super) fn apply(&mut self, payload: &str) -> Result<&str, Problem> {
        self.rendered.clear();
        self.template.render(&Scope { payload, variables: &self.variables }, &mut self.rendered)?;
        Ok(&self.rendered)
    }
}

fn steps_to<'a>(template: &'a Template, wanted: &[&'a str]) -> Option<Vec<&'a str>> {
    if let Some(name) = unwrapped(template).sole_name() {
        return wanted.strip_prefix(&copied_path(name)?[..]).map(Into::into);
    }
    let Template::Object(fields) = template else { return None };
    let within = |(name, inner): &'a (String, Template)| {
        Some([vec![name.as_str()], steps_to(inner, wanted)?].concat())
    };
    fields.iter().filter(|(name, _)| is_plain_name(name)).find_map(within)
}

/// What a type wrapper converts. Any other template is returned as it is.
fn unwrapped(template: &Template) -> &Template {
    match template.sole_field() {
        Some((_, inner)) if template.is_wrapper() => inner.get("from").unwrap_or(inner),
        _ => template,
    }
}

/// As [`payload_path`], without a step into the value's wrapper, such as `payload.at.$date` has.
fn copied_path(name: &str) -> Option<Vec<&str>> {
    Some(payload_path(name)?.filter(|step| !json::is_wrapper(step)).collect())
}

struct Scope<'a> {
    payload: &'a str,
    variables: &'a Map<String, Value>,
}

impl Bindings for Scope<'_> {
    fn is_payload(&self, name: &str) -> bool {
        payload_path(name).is_some()
    }

    fn get(&self, name: &str) -> Result<Binding<'_>, Problem> {
        if !self.is_payload(name) {
            return Bindings::get(self.variables, name);
        }
        let value = match select(self.payload, name)? {
            Some(found) => Some(found.into()),
            // A part of a typed value, such as a timestamp's `t`, is named as in the simple format.
            None if let Some(plain) = json::without_wrappers(self.payload) => {
                select(&plain, name)?.map(|found| found.to_owned().into())
            }
            None => None,
        };
        let missing = || problem!("template_value_missing", name = name, jq = jq_path(name));
        value.map(Binding::Payload).ok_or_else(|| missing().at("template"))
    }
}

/// A placeholder's path, as jq writes it.
fn jq_path(name: &str) -> String {
    let is_word = |step: &str| {
        step.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && step.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let name = name.replace(']', "");
    let steps = name.split(['.', '[']).skip(1).map(|step| match step.parse::<usize>() {
        Ok(position) => format!("[{position}]"),
        Err(_) if is_word(step) => format!(".{step}"),
        Err(_) => format!(".{}", Value::from(step)),
    });
    format!(".{}", String::from_iter(steps).trim_start_matches('.'))
}

fn select<'a>(payload: &'a str, name: &str) -> Result<Option<&'a str>, Problem> {
    match json::select(payload, name.split('.').skip(1))? {
        // Unless a field has exactly that name, `items[0]` means `items.0`.
        None if name.contains('[') => {
            json::select(payload, name.replace(']', "").split(['.', '[']).skip(1))
        }
        found => Ok(found),
    }
}

/// The steps after `payload`, if the placeholder names a part of it.
fn payload_path(name: &str) -> Option<impl Iterator<Item = &str>> {
    let mut steps = name.split('.');
    (steps.next() == Some("payload")).then_some(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_is_shown_as_a_path_of_jq() {
        assert_eq!(jq_path("payload.limits.high"), ".limits.high");
        assert_eq!(jq_path("payload.items[0].set-point"), r#".items[0]."set-point""#);
        assert_eq!(jq_path("payload.0.v"), ".[0].v");
    }
}
