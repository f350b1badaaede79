//! What can be said about a query's conditions without a server. Text is compared exactly, and a
//! stored value is not expected to be an array.

use std::cmp::Ordering;

use bson::Bson;
use serde::Deserialize;

/// The least of some answers is their "and", and the greatest is their "or".
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::draft) enum Answer {
    No,
    Maybe,
    Yes,
}

/// A test that the value at a path must pass.
#[derive(Deserialize)]
pub(in crate::draft) struct Condition {
    pub(in crate::draft) path: String,
    /// `None` if the plugin could not give it.
    test: Option<Bson>,
}

impl Condition {
    /// Whether a value passes. `None` is an absent value.
    pub(super) fn accepts(&self, value: Option<&Bson>) -> Answer {
        let answers = self.operators().map(|(name, operand)| passes(value, name, operand));
        answers.min().unwrap_or(Answer::Maybe)
    }

    /// Whether plainly no value passes both tests. The paths are not compared.
    pub(in crate::draft) fn excludes(&self, other: &Self) -> bool {
        let one_way = |a: &Self, b: &Self| {
            let rejects = |value: &Option<&Bson>| b.accepts(*value) == Answer::No;
            a.allowed().is_some_and(|values| values.iter().all(rejects))
                || a.operators().any(|ours| b.operators().any(|theirs| are_apart(ours, theirs)))
        };
        one_way(self, other) || one_way(other, self)
    }

    /// The one text or number that passes, in a spelling that all equal values share.
    pub(in crate::draft) fn sole_value(&self) -> Option<String> {
        match self.allowed()?[..] {
            [Some(Bson::String(text))] => Some(format!("{text:?}")),
            [Some(value)] => Some(number(value)?.to_string()),
            _ => None,
        }
    }

    /// A list that has every value that passes, if the test names them.
    fn allowed(&self) -> Option<Vec<Option<&Bson>>> {
        self.operators().find_map(|operator| {
            let values = match operator {
                ("$exists", Bson::Boolean(false)) => return Some(vec![None]),
                ("$eq", value) => std::slice::from_ref(value),
                ("$in", Bson::Array(values)) => values,
                _ => return None,
            };
            let absent = values.contains(&Bson::Null).then_some(None);
            Some(values.iter().map(Some).chain(absent).collect())
        })
    }

    fn operators(&self) -> impl Iterator<Item = (&str, &Bson)> {
        let operators = self.test.as_ref().and_then(Bson::as_document);
        let operators = operators.filter(|all| all.keys().any(|name| name.starts_with('$')));
        let equality = self.test.iter().filter(move |_| operators.is_none());
        let named = operators.into_iter().flatten().map(|(name, operand)| (name.as_str(), operand));
        named.chain(equality.map(|value| ("$eq", value)))
    }
}

impl Answer {
    fn negated(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Maybe => Self::Maybe,
            Self::Yes => Self::No,
        }
    }
}

impl From<bool> for Answer {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

fn passes(value: Option<&Bson>, operator: &str, operand: &Bson) -> Answer {
    let compares = |holds| compares(value.unwrap_or(&Bson::Null), operand, holds);
    match (operator, operand) {
        ("$eq", _) => compares(Ordering::is_eq),
        ("$gt", _) => compares(Ordering::is_gt),
        ("$gte", _) => compares(Ordering::is_ge),
        ("$lt", _) => compares(Ordering::is_lt),
        ("$lte", _) => compares(Ordering::is_le),
        ("$ne", _) => passes(value, "$eq", operand).negated(),
        ("$nin", _) => passes(value, "$in", operand).negated(),
        ("$in", Bson::Array(all)) => {
            all.iter().map(|one| passes(value, "$eq", one)).max().unwrap_or(Answer::No)
        }
        ("$exists", Bson::Boolean(exists)) => (value.is_some() == *exists).into(),
        _ => Answer::Maybe,
    }
}

/// As in a query, an array passes if one of its items does, and values of two types never pass.
fn compares(value: &Bson, operand: &Bson, holds: fn(Ordering) -> bool) -> Answer {
    let is_scalar = |value| order(value, value).is_some();
    match (value, order(value, operand)) {
        (_, Some(order)) => holds(order).into(),
        (Bson::Array(items), _) if is_scalar(operand) => {
            items.iter().map(|item| compares(item, operand, holds)).max().unwrap_or(Answer::No)
        }
        _ if is_scalar(value) && is_scalar(operand) => Answer::No,
        _ => Answer::Maybe,
    }
}

/// Whether the first test is a lower bound above the second, or they ask for two remainders of one
/// division.
fn are_apart((first, a): (&str, &Bson), (second, b): (&str, &Bson)) -> bool {
    match (first, second, a, b) {
        ("$gte", "$lte", ..) => order(a, b).is_some_and(Ordering::is_gt),
        ("$gt" | "$gte", "$lt" | "$lte", ..) => order(a, b).is_some_and(Ordering::is_ge),
        ("$mod", "$mod", Bson::Array(a), Bson::Array(b)) => {
            let [a, b] = [a, b].map(|operands| Vec::from_iter(operands.iter().map(number)));
            a.first() == b.first() && a != b
        }
        _ => false,
    }
}

/// `None` for values of two types, and for a type that is not compared here.
fn order(a: &Bson, b: &Bson) -> Option<Ordering> {
    match (a, b) {
        (Bson::Null, Bson::Null) => Some(Ordering::Equal),
        (Bson::Boolean(a), Bson::Boolean(b)) => Some(a.cmp(b)),
        (Bson::String(a), Bson::String(b)) => Some(a.cmp(b)),
        (Bson::DateTime(a), Bson::DateTime(b)) => Some(a.cmp(b)),
        (Bson::ObjectId(a), Bson::ObjectId(b)) => Some(a.cmp(b)),
        (Bson::Int64(a), Bson::Int64(b)) => Some(a.cmp(b)),
        _ => number(a)?.partial_cmp(&number(b)?),
    }
}

fn number(value: &Bson) -> Option<f64> {
    match *value {
        Bson::Int32(n) => Some(n.into()),
        Bson::Int64(n) => Some(n as f64),
        Bson::Double(n) => Some(n),
        _ => None,
    }
}
