//! Checks a value against a compiled schema, and stops at the first violation.

use std::collections::BTreeSet;

use eclusa_sdk::serde_json::{Map, Value};

use crate::number::{self, canonical};
use crate::schema::{Id, Properties, Rule, Schema};
use crate::violation::Violation;

/// The positions of the items or properties of one value that subschemas have looked at.
type Evaluated = Vec<usize>;

type Outcome<'v> = Result<(), Violation<'v>>;

impl Schema {
    pub(crate) fn validate<'v>(&self, value: &'v Value) -> Outcome<'v> {
        self.check(0, value).map(drop)
    }

    fn check<'v>(&self, id: Id, value: &'v Value) -> Result<Evaluated, Violation<'v>> {
        let mut evaluated = Evaluated::new();
        for rule in &self.nodes[id] {
            check_alone(rule, value)?;
            self.check_in_place(rule, value, &mut evaluated)?;
            match value {
                Value::Array(items) => self.check_items(rule, value, items, &mut evaluated)?,
                Value::Object(fields) => self.check_fields(rule, value, fields, &mut evaluated)?,
                _ => {}
            }
        }
        Ok(evaluated)
    }

    /// The rules that apply subschemas to the value itself.
    fn check_in_place<'v>(
        &self,
        rule: &Rule,
        value: &'v Value,
        evaluated: &mut Evaluated,
    ) -> Outcome<'v> {
        let mut apply = |id: &Id| self.check(*id, value).map(|more| evaluated.extend(more));
        let require = |holds, entry| require(holds, || Violation::new(entry, value, ()));
        match rule {
            Rule::AllOf(all) => all.iter().try_for_each(apply),
            Rule::AnyOf(all) => {
                require(all.iter().flat_map(apply).count() > 0, "schema_violated-anyOf")
            }
            Rule::OneOf(all) => {
                require(all.iter().flat_map(apply).count() == 1, "schema_violated-oneOf")
            }
            Rule::Not(id) => require(self.check(*id, value).is_err(), "schema_violated-not"),
            Rule::If { condition, then, otherwise } => {
                if apply(condition).is_ok() { then } else { otherwise }.iter().try_for_each(apply)
            }
            Rule::DependentSchema(name, id) if value.get(name).is_some() => apply(id),
            _ => Ok(()),
        }
    }

    fn check_items<'v>(
        &self,
        rule: &Rule,
        array: &'v Value,
        items: &'v [Value],
        evaluated: &mut Evaluated,
    ) -> Outcome<'v> {
        let check = |id: Id, position: usize| {
            let outcome = self.check(id, &items[position]).map(drop);
            outcome.map_err(|violation| violation.within(&position.to_string()))
        };
        match rule {
            Rule::Items { prefix, rest } => {
                let schemas = prefix.iter().chain(rest.iter().cycle());
                for (position, id) in (0..items.len()).zip(schemas) {
                    check(*id, position)?;
                    evaluated.push(position);
                }
            }
            Rule::Contains { schema, min, max } => {
                let before = evaluated.len();
                evaluated
                    .extend((0..items.len()).filter(|position| check(*schema, *position).is_ok()));
                let count = (evaluated.len() - before) as u64;
                require(count >= *min, || Violation::new("schema_violated-contains", array, *min))?;
                let too_many = || Violation::new("schema_violated-maxContains", array, *max);
                require(max.is_none_or(|max| count <= max), too_many)?;
            }
            Rule::UnevaluatedItems(id) => {
                take_rest(evaluated, items.len()).try_for_each(|position| check(*id, position))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn check_fields<'v>(
        &self,
        rule: &Rule,
        object: &'v Value,
        fields: &'v Map<String, Value>,
        evaluated: &mut Evaluated,
    ) -> Outcome<'v> {
        let check = |id: Id, name: &str, field: &'v Value| {
            self.check(id, field).map(drop).map_err(|violation| violation.within(name))
        };
        // Where no other property is allowed, the fault is in the object, and not in the value.
        let check_other = |id: Id, name: &str, field, entry| match self.nodes[id][..] {
            [Rule::Never] => Err(Violation::new(entry, object, name)),
            _ => check(id, name, field),
        };
        match rule {
            Rule::Properties(Properties { named, patterns, additional }) => {
                for (position, (name, field)) in fields.iter().enumerate() {
                    let matching = patterns.iter().filter(|(regex, _)| regex.is_match(name));
                    let mut schemas =
                        named.get(name).into_iter().chain(matching.map(|(_, id)| id)).peekable();
                    match (schemas.peek(), additional) {
                        (Some(_), _) => schemas.try_for_each(|id| check(*id, name, field))?,
                        (None, Some(id)) => {
                            check_other(*id, name, field, "schema_violated-additionalProperties")?
                        }
                        (None, None) => continue,
                    }
                    evaluated.push(position);
                }
            }
            Rule::PropertyNames(id) => {
                for name in fields.keys().map(String::as_str) {
                    let refusal = || Violation::new("schema_violated-propertyNames", object, name);
                    require(self.check(*id, &name.into()).is_ok(), refusal)?;
                }
            }
            Rule::UnevaluatedProperties(id) => {
                let all = Vec::from_iter(fields);
                for (name, field) in take_rest(evaluated, all.len()).map(|position| all[position]) {
                    check_other(*id, name, field, "schema_violated-unevaluatedProperties")?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// The rules that need no subschema.
fn check_alone<'v>(rule: &Rule, value: &'v Value) -> Outcome<'v> {
    let absent = |names: &[String]| names.iter().find(|name| value.get(name).is_none()).cloned();
    let (entry, expected): (_, Value) = match (rule, value) {
        (Rule::Never, _) => ("schema_violated-false", Value::Null),
        (Rule::Type(names), _) if !names.iter().any(|name| has_type(value, name)) => {
            ("schema_violated-type", names.join(" | ").into())
        }
        (Rule::Enum(all), _) if !all.iter().any(|choice| is_equal(choice, value)) => {
            ("schema_violated-enum", all.clone().into())
        }
        (Rule::Const(only), _) if !is_equal(only, value) => {
            ("schema_violated-const", only.to_string().into())
        }
        (Rule::Range(limit, bound), Value::Number(found))
            if !(limit.allows)(number::compare(found, bound)) =>
        {
            (limit.entry, bound.clone().into())
        }
        (Rule::Length(limit, kind, bound), _)
            if has_type(value, kind) && !(limit.allows)(length(value).cmp(bound)) =>
        {
            (limit.entry, (*bound).into())
        }
        (Rule::MultipleOf(unit), Value::Number(found)) if !number::is_multiple(found, unit) => {
            ("schema_violated-multipleOf", unit.clone().into())
        }
        (Rule::Pattern(regex), Value::String(text)) if !regex.is_match(text) => {
            ("schema_violated-pattern", regex.as_str().into())
        }
        (Rule::Format(format), Value::String(text)) if !(format.allows)(text) => {
            ("schema_violated-format", format.name.into())
        }
        (Rule::UniqueItems, Value::Array(items))
            if BTreeSet::from_iter(items.iter().map(canonical)).len() < items.len() =>
        {
            ("schema_violated-uniqueItems", Value::Null)
        }
        (Rule::Required(names), Value::Object(_)) if let Some(name) = absent(names) => {
            ("schema_violated-required", name.into())
        }
        (Rule::DependentRequired(present, names), Value::Object(fields))
            if fields.contains_key(present)
                && let Some(name) = absent(names) =>
        {
            ("schema_violated-dependentRequired", name.into())
        }
        _ => return Ok(()),
    };
    Err(Violation::new(entry, value, expected))
}

fn require<'v>(holds: bool, violation: impl FnOnce() -> Violation<'v>) -> Outcome<'v> {
    if holds { Ok(()) } else { Err(violation()) }
}

/// The positions below `length` that were not evaluated. From now on, all count as evaluated.
fn take_rest(evaluated: &mut Evaluated, length: usize) -> impl Iterator<Item = usize> + use<> {
    let seen = BTreeSet::from_iter(std::mem::replace(evaluated, (0..length).collect()));
    (0..length).filter(move |position| !seen.contains(position))
}

fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(found) => name == "number" || name == "integer" && number::is_integer(found),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

fn length(value: &Value) -> u64 {
    let length = match value {
        Value::String(text) => text.chars().count(),
        Value::Array(items) => items.len(),
        other => other.as_object().map_or(0, Map::len),
    };
    length as u64
}

fn is_equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => number::compare(left, right).is_eq(),
        (Value::Array(_) | Value::Object(_), _) => canonical(left) == canonical(right),
        _ => left == right,
    }
}
