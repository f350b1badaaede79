//! A compiled schema.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use eclusa_sdk::serde_json::{Number, Value};
use regex_bites::Regex;

use crate::format::Format;

/// A position in [`Schema::nodes`]. References can form cycles, so subschemas do not nest.
pub(crate) type Id = usize;

pub(crate) struct Schema {
    /// The rules of each subschema. The first is the root.
    pub(crate) nodes: Vec<Vec<Rule>>,
}

/// One keyword, or several that only have a meaning together.
pub(crate) enum Rule {
    /// The schema `false`.
    Never,
    Type(Vec<String>),
    Enum(Vec<Value>),
    Const(Value),
    /// A limit on a number.
    Range(&'static Limit, Number),
    /// A limit on the length of a value of the named type.
    Length(&'static Limit, &'static str, u64),
    MultipleOf(Number),
    Pattern(Regex),
    Format(&'static Format),
    UniqueItems,
    Items {
        prefix: Vec<Id>,
        rest: Option<Id>,
    },
    Contains {
        schema: Id,
        min: u64,
        max: Option<u64>,
    },
    Required(Vec<String>),
    /// If the first property is there, the others must be too.
    DependentRequired(String, Vec<String>),
    DependentSchema(String, Id),
    Properties(Properties),
    PropertyNames(Id),
    /// Also a `$ref`.
    AllOf(Vec<Id>),
    AnyOf(Vec<Id>),
    OneOf(Vec<Id>),
    Not(Id),
    If {
        condition: Id,
        then: Option<Id>,
        otherwise: Option<Id>,
    },
    UnevaluatedItems(Id),
    UnevaluatedProperties(Id),
}

pub(crate) struct Properties {
    pub(crate) named: BTreeMap<String, Id>,
    pub(crate) patterns: Vec<(Regex, Id)>,
    pub(crate) additional: Option<Id>,
}

/// A keyword that sets a lower or an upper limit.
pub(crate) struct Limit {
    /// The catalogue's entry for a violation.
    pub(crate) entry: &'static str,
    /// Whether a value may compare with the limit in this way.
    pub(crate) allows: fn(Ordering) -> bool,
}

impl Limit {
    /// The limit that a keyword sets, and the type that it applies to.
    pub(crate) fn of(keyword: &str) -> Option<(&'static Self, &'static str)> {
        let is_named = |limit: &Self| limit.entry.split('-').nth(1) == Some(keyword);
        LIMITS.iter().find(|(limit, _)| is_named(limit)).map(|(limit, kind)| (limit, *kind))
    }
}

static LIMITS: [(Limit, &str); 10] = [
    (Limit { entry: "schema_violated-minimum", allows: Ordering::is_ge }, "number"),
    (Limit { entry: "schema_violated-maximum", allows: Ordering::is_le }, "number"),
    (Limit { entry: "schema_violated-exclusiveMinimum", allows: Ordering::is_gt }, "number"),
    (Limit { entry: "schema_violated-exclusiveMaximum", allows: Ordering::is_lt }, "number"),
    (Limit { entry: "schema_violated-minLength", allows: Ordering::is_ge }, "string"),
    (Limit { entry: "schema_violated-maxLength", allows: Ordering::is_le }, "string"),
    (Limit { entry: "schema_violated-minItems", allows: Ordering::is_ge }, "array"),
    (Limit { entry: "schema_violated-maxItems", allows: Ordering::is_le }, "array"),
    (Limit { entry: "schema_violated-minProperties", allows: Ordering::is_ge }, "object"),
    (Limit { entry: "schema_violated-maxProperties", allows: Ordering::is_le }, "object"),
];

impl Rule {
    /// The subschemas that the rule applies to the same value, and not to a part of it.
    pub(crate) fn in_place(&self) -> Vec<Id> {
        match self {
            Self::AllOf(all) | Self::AnyOf(all) | Self::OneOf(all) => all.clone(),
            Self::Not(one) | Self::DependentSchema(_, one) => vec![*one],
            Self::If { condition, then, otherwise } => {
                [Some(*condition), *then, *otherwise].into_iter().flatten().collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether the rule must know which items or properties the others have looked at.
    pub(crate) fn is_unevaluated(&self) -> bool {
        matches!(self, Self::UnevaluatedItems(_) | Self::UnevaluatedProperties(_))
    }
}
