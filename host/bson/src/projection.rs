//! What a projection does to each path.

use bson::{Bson, Document};

use crate::overlaps;

pub(super) struct Projection(Vec<Rule>);

struct Rule {
    path: String,
    effect: Effect,
    written: Bson,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Include,
    Exclude,
    Compute,
    /// A `find`'s `$slice` or `$meta`, which suits a projection of either mode.
    Adjust,
}

/// Whether a projection both includes and excludes fields, which the server refuses.
pub fn mixes_modes(projection: &Document) -> bool {
    let projection = Projection::of_find(projection);
    projection.has(&[Effect::Exclude]) && projection.has(&[Effect::Include, Effect::Compute])
}

/// The fields of a stored document that a query builds its results from.
#[derive(Debug, Default, PartialEq)]
pub struct Inputs {
    /// Only these paths; `None` for all.
    pub only: Option<Vec<String>>,
    /// None of these paths.
    pub except: Vec<String>,
    /// Whether a result may lack those fields, or hold other values in them.
    pub are_reshaped: bool,
}

impl Inputs {
    /// The inputs of a `find` with this projection.
    pub fn of_find(projection: &Document) -> Self {
        Projection::of_find(projection).inputs()
    }

    /// The inputs of a pipeline. Only a `$project` before any other reshaping stage narrows them.
    pub fn of_pipeline(stages: &[Document]) -> Self {
        let selects =
            |name: &str| matches!(name, "$match" | "$sort" | "$limit" | "$skip" | "$sample");
        let mut changes = stages.iter().flatten().filter(|(name, _)| !selects(name));
        let inputs = match changes.next() {
            None => Self::default(),
            Some((name, Bson::Document(fields))) if name == "$project" => {
                Projection::of_stage(fields).inputs()
            }
            Some(_) => Self { are_reshaped: true, ..Self::default() },
        };
        Self { are_reshaped: inputs.are_reshaped || changes.next().is_some(), ..inputs }
    }
}

/// The path of each field that an expression reads. The empty path is the whole document.
pub fn references(expression: &Bson) -> Vec<&str> {
    match expression {
        Bson::String(text) => {
            let of_root = ["$$ROOT", "$$CURRENT"].iter().find_map(|root| text.strip_prefix(root));
            let of_field = || text.strip_prefix('$').filter(|path| !path.starts_with('$'));
            Vec::from_iter(of_root.map(|rest| rest.trim_start_matches('.')).or_else(of_field))
        }
        Bson::Array(items) => items.iter().flat_map(references).collect(),
        Bson::Document(fields) => {
            let of_field = |(name, value): (&String, _)| match name.as_str() {
                "$literal" => Vec::new(),
                // `$getField` can read any field without a path, so count the whole document.
                "$getField" => vec![""],
                _ => references(value),
            };
            fields.iter().flat_map(of_field).collect()
        }
        _ => Vec::new(),
    }
}

impl Projection {
    fn inputs(&self) -> Inputs {
        if !self.includes() {
            let others = self.0.iter().filter(|rule| rule.effect != Effect::Include);
            let except = others.map(|rule| rule.path.clone()).collect();
            return Inputs { except, ..Inputs::default() };
        }
        let given = || self.0.iter().filter(|rule| rule.effect != Effect::Exclude);
        let named = given().map(|rule| rule.path.trim_end_matches(".$"));
        let paths = Vec::from_iter(named.chain(given().flat_map(|rule| references(&rule.written))));
        let is_reshaped = |rule: &Rule| rule.effect != Effect::Include || rule.path.ends_with(".$");
        Inputs {
            only: (!paths.contains(&"")).then(|| paths.into_iter().map(Into::into).collect()),
            except: Vec::new(),
            are_reshaped: given().any(is_reshaped),
        }
    }

    pub(super) fn of_find(written: &Document) -> Self {
        let mut rules = Vec::new();
        flatten(written, "", &mut rules);
        Self(rules)
    }

    pub(super) fn of_stage(written: &Document) -> Self {
        let mut projection = Self::of_find(written);
        let adjusting = projection.0.iter_mut().filter(|rule| rule.effect == Effect::Adjust);
        adjusting.for_each(|rule| rule.effect = Effect::Compute);
        projection
    }

    /// Whether this is an inclusion projection, which returns only the fields that it names.
    pub(super) fn includes(&self) -> bool {
        let gives = |rule: &Rule| matches!(rule.effect, Effect::Include | Effect::Compute);
        !self.has(&[Effect::Exclude]) && self.0.iter().any(gives)
    }

    /// Whether each result holds `path` as it is stored.
    pub(super) fn keeps(&self, path: &str) -> bool {
        match self.0.iter().find(|rule| overlaps(&rule.path, path)) {
            Some(rule) => rule.effect == Effect::Include && rule.path.len() <= path.len(),
            None => !self.includes() || overlaps(path, "_id") && !self.mentions("_id"),
        }
    }

    pub(super) fn mentions(&self, path: &str) -> bool {
        self.0.iter().any(|rule| overlaps(&rule.path, path))
    }

    pub(super) fn excludes_id(&self) -> bool {
        self.0.iter().any(|rule| rule.path == "_id" && rule.effect == Effect::Exclude)
    }

    /// For an exclusion projection: removes the rules that exclude `path`. Returns the new
    /// projection, and the paths of the removed rules.
    pub(super) fn without_excluding(self, path: &str) -> (Document, Vec<String>) {
        let is_removed = |rule: &Rule| rule.effect == Effect::Exclude && overlaps(&rule.path, path);
        let (removed, others): (Vec<_>, Vec<_>) = self.0.into_iter().partition(is_removed);
        // A lone `_id: 1` would turn the result into an inclusion projection.
        let others = others.into_iter().filter(|rule| rule.effect != Effect::Include);
        let projection = others.map(|rule| (rule.path, rule.written)).collect();
        (projection, removed.into_iter().map(|rule| rule.path).collect())
    }

    /// Ignores `_id`, which may have the opposite mode from the other fields.
    fn has(&self, effects: &[Effect]) -> bool {
        self.0.iter().any(|rule| rule.path != "_id" && effects.contains(&rule.effect))
    }
}

fn flatten(fields: &Document, parent: &str, rules: &mut Vec<Rule>) {
    for (name, written) in fields {
        let path = format!("{parent}{name}");
        let effect = match written {
            Bson::Document(inner) => match inner.iter().next() {
                Some((name, _)) if !name.starts_with('$') => {
                    flatten(inner, &format!("{path}."), rules);
                    continue;
                }
                Some((operator, operand)) if adjusts(operator, operand) => Effect::Adjust,
                _ => Effect::Compute,
            },
            other => match flag(other) {
                Some(true) => Effect::Include,
                Some(false) => Effect::Exclude,
                None => Effect::Compute,
            },
        };
        rules.push(Rule { path, effect, written: written.clone() });
    }
}

/// `$slice` is also an expression operator. In that form its first operand is an array.
fn adjusts(operator: &str, operand: &Bson) -> bool {
    let first = operand.as_array().and_then(|operands| operands.first()).unwrap_or(operand);
    operator == "$meta" || operator == "$slice" && flag(first).is_some()
}

fn flag(value: &Bson) -> Option<bool> {
    match *value {
        Bson::Boolean(flag) => Some(flag),
        Bson::Int32(number) => Some(number != 0),
        Bson::Int64(number) => Some(number != 0),
        Bson::Double(number) => Some(number != 0.0),
        _ => None,
    }
}
