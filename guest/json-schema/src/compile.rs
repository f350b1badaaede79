//! Checks a schema's document, and turns its keywords into rules.

use std::collections::BTreeMap;

use eclusa_sdk::serde_json::Value;
use eclusa_sdk::{Problem, Verdict, problem};

use crate::format::Format;
use crate::operand::{bound, count, divisor, fields, flag, items, names, regex, text, types};
use crate::reference::Place;
use crate::schema::{Id, Limit, Properties, Rule, Schema};

/// The keywords that give no rule of their own: notes for people, and options of other keywords.
#[rustfmt::skip]
const PASSIVE: [&str; 23] = [
    "$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary",
    "$comment", "title", "description", "default", "examples", "deprecated", "readOnly",
    "writeOnly", "contentEncoding", "contentMediaType", "contentSchema", "then", "else",
    "minContains", "maxContains", "additionalItems",
];

pub(crate) fn compile(document: &Value, verdict: &mut Verdict) -> Result<Schema, Problem> {
    let root = Place::root(document);
    let mut compiler = Compiler { root: &root, ids: BTreeMap::new(), nodes: Vec::new(), verdict };
    compiler.schema(&root)?;
    let Compiler { ids, nodes, .. } = compiler;
    let mut visits = vec![Visit::New; nodes.len()];
    match ids.iter().find(|(_, id)| reaches_cycle(&nodes, **id, &mut visits)) {
        Some((pointer, _)) => {
            Err(problem!("config_invalid-schema_cycle", path = format!("#{pointer}")))
        }
        None => Ok(Schema { nodes }),
    }
}

struct Compiler<'a> {
    root: &'a Place<'a>,
    /// Each subschema that was begun, by its pointer.
    ids: BTreeMap<String, Id>,
    nodes: Vec<Vec<Rule>>,
    verdict: &'a mut Verdict,
}

impl<'a> Compiler<'a> {
    fn schema(&mut self, place: &Place<'a>) -> Result<Id, Problem> {
        if let Some(id) = self.ids.get(&place.pointer) {
            return Ok(*id);
        }
        let id = self.nodes.len();
        self.ids.insert(place.pointer.clone(), id);
        self.nodes.push(Vec::new());
        self.nodes[id] = match place.value {
            Value::Bool(true) => Vec::new(),
            Value::Bool(false) => vec![Rule::Never],
            _ => self.rules(place)?,
        };
        Ok(id)
    }

    fn rules(&mut self, schema: &Place<'a>) -> Result<Vec<Rule>, Problem> {
        let mut rules = Vec::new();
        for (keyword, operand) in fields(schema)? {
            match keyword {
                "$defs" | "definitions" => drop(self.schemas_by_name(&operand)?),
                "dependencies" | "dependentRequired" | "dependentSchemas" => {
                    for (name, needs) in fields(&operand)? {
                        rules.push(self.dependency(name, &needs)?);
                    }
                }
                "properties" | "patternProperties" | "additionalProperties" => {
                    if !rules.iter().any(|rule| matches!(rule, Rule::Properties(_))) {
                        rules.push(Rule::Properties(self.properties(schema)?));
                    }
                }
                "prefixItems" | "items" => {
                    if !rules.iter().any(|rule| matches!(rule, Rule::Items { .. })) {
                        rules.push(self.items(schema)?);
                    }
                }
                _ => rules.extend(self.rule(keyword, &operand, schema)?),
            }
        }
        // A wrong type explains more than the other violations that it causes.
        rules.sort_by_key(|rule| (rule.is_unevaluated(), !matches!(rule, Rule::Type(_))));
        Ok(rules)
    }

    fn rule(
        &mut self,
        keyword: &str,
        operand: &Place<'a>,
        schema: &Place<'a>,
    ) -> Result<Option<Rule>, Problem> {
        Ok(Some(match keyword {
            "type" => Rule::Type(types(operand)?),
            "enum" => Rule::Enum(items(operand)?.iter().map(|item| item.value.clone()).collect()),
            "const" => Rule::Const(operand.value.clone()),
            "multipleOf" => Rule::MultipleOf(divisor(operand)?),
            "pattern" => Rule::Pattern(regex(text(operand)?, operand)?),
            "format" if let Some(format) = Format::named(text(operand)?) => Rule::Format(format),
            "uniqueItems" => return Ok(flag(operand)?.then_some(Rule::UniqueItems)),
            "contains" => Rule::Contains {
                schema: self.schema(operand)?,
                min: schema.get("minContains").as_ref().map_or(Ok(1), count)?,
                max: schema.get("maxContains").as_ref().map(count).transpose()?,
            },
            "required" => Rule::Required(names(operand)?),
            "propertyNames" => Rule::PropertyNames(self.schema(operand)?),
            "$ref" => Rule::AllOf(vec![self.schema(&operand.follow(self.root)?)?]),
            "allOf" => Rule::AllOf(self.schemas(operand)?),
            "anyOf" => Rule::AnyOf(self.schemas(operand)?),
            "oneOf" => Rule::OneOf(self.schemas(operand)?),
            "not" => Rule::Not(self.schema(operand)?),
            "if" => Rule::If {
                condition: self.schema(operand)?,
                then: self.optional(schema, "then")?,
                otherwise: self.optional(schema, "else")?,
            },
            "unevaluatedItems" => Rule::UnevaluatedItems(self.schema(operand)?),
            "unevaluatedProperties" => Rule::UnevaluatedProperties(self.schema(operand)?),
            "$dynamicRef" | "$recursiveRef" => {
                return Err(operand.fault(problem!("config_invalid-schema_dynamic")));
            }
            _ if let Some((limit, kind)) = Limit::of(keyword) => match kind {
                "number" => Rule::Range(limit, bound(operand)?),
                _ => Rule::Length(limit, kind, count(operand)?),
            },
            _ if PASSIVE.contains(&keyword) || keyword.starts_with("x-") => return Ok(None),
            _ => {
                let warning = match keyword {
                    "format" => problem!("setting_ignored-schema_format"),
                    _ => problem!("setting_ignored-schema_keyword", name = keyword),
                };
                self.verdict.warn(operand.fault(warning).at("schema"));
                return Ok(None);
            }
        }))
    }

    fn dependency(&mut self, name: &str, needs: &Place<'a>) -> Result<Rule, Problem> {
        Ok(match needs.value {
            Value::Array(_) => Rule::DependentRequired(name.into(), names(needs)?),
            _ => Rule::DependentSchema(name.into(), self.schema(needs)?),
        })
    }

    fn properties(&mut self, schema: &Place<'a>) -> Result<Properties, Problem> {
        let named = schema.get("properties").map(|all| self.schemas_by_name(&all)).transpose()?;
        let mut patterns = Vec::new();
        if let Some(all) = schema.get("patternProperties") {
            for (pattern, place) in fields(&all)? {
                patterns.push((regex(pattern, &place)?, self.schema(&place)?));
            }
        }
        let additional = self.optional(schema, "additionalProperties")?;
        Ok(Properties { named: named.unwrap_or_default(), patterns, additional })
    }

    fn items(&mut self, schema: &Place<'a>) -> Result<Rule, Problem> {
        // Before draft 2020-12, `items` could be the list that `prefixItems` is now.
        let is_old = schema.value["items"].is_array();
        let [prefix, rest] =
            if is_old { ["items", "additionalItems"] } else { ["prefixItems", "items"] };
        let prefix = schema.get(prefix).map(|all| self.schemas(&all)).transpose()?;
        Ok(Rule::Items { prefix: prefix.unwrap_or_default(), rest: self.optional(schema, rest)? })
    }

    fn optional(&mut self, schema: &Place<'a>, keyword: &str) -> Result<Option<Id>, Problem> {
        schema.get(keyword).map(|operand| self.schema(&operand)).transpose()
    }

    fn schemas(&mut self, list: &Place<'a>) -> Result<Vec<Id>, Problem> {
        let all = list.items().filter(|all| !all.is_empty());
        let all = all.ok_or_else(|| list.fault(problem!("config_invalid-schema_list")))?;
        all.iter().map(|place| self.schema(place)).collect()
    }

    fn schemas_by_name(&mut self, table: &Place<'a>) -> Result<BTreeMap<String, Id>, Problem> {
        let all = fields(table)?.into_iter();
        all.map(|(name, place)| Ok((name.into(), self.schema(&place)?))).collect()
    }
}

#[derive(Clone, Copy)]
enum Visit {
    New,
    Open,
    Done,
}

/// Whether checking a value against this subschema could go on for ever.
fn reaches_cycle(nodes: &[Vec<Rule>], id: Id, visits: &mut [Visit]) -> bool {
    match visits[id] {
        Visit::Done => false,
        Visit::Open => true,
        Visit::New => {
            visits[id] = Visit::Open;
            let mut next = nodes[id].iter().flat_map(Rule::in_place);
            let found = next.any(|next| reaches_cycle(nodes, next, visits));
            visits[id] = Visit::Done;
            found
        }
    }
}
