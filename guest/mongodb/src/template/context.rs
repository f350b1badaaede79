//! How the server reads a string at each position in a query, and so what a
//! placeholder there needs in order to stay a plain value.

use eclusa_sdk::{Problem, problem};

use super::{Escape, Piece, Template};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Context {
    /// A filter. Strings are values, until `$expr` or `$regex`.
    Filter,
    /// An aggregation expression, where `$name` is a field.
    Expression,
    /// The projection of a `find`.
    Projection,
    /// An array of stages, or one of them.
    Pipeline,
    /// Update operators.
    Update,
    /// The name of a collection, a field or an option. Takes no placeholder.
    Name,
    /// Data that the server never interprets.
    Value,
    /// A regular expression.
    Pattern,
    /// A stage's setting that is neither a name nor an expression.
    Constant,
    /// An object of named pipelines.
    Pipelines,
    /// The arguments of the named stage or operator.
    Arguments(&'static str),
}

use Context::*;

/// Stages and operators whose arguments differ from one key to the next.
const MIXED: &[&str] = &[
    "$lookup",
    "$graphLookup",
    "$unionWith",
    "$geoNear",
    "$bucketAuto",
    "$setWindowFields",
    "$fill",
    "$densify",
    "$rankFusion",
    "$scoreFusion",
    "$getField",
    "$setField",
    "$unsetField",
    "$regexMatch",
    "$regexFind",
    "$regexFindAll",
    "$regularExpression",
    "$map",
    "$filter",
];

impl Context {
    /// The context of the value under `key`.
    fn within(self, key: &str) -> Self {
        let mixed = MIXED.iter().find(|name| **name == key).copied().map(Arguments);
        match (self, key) {
            (Name, _) | (_, "$code" | "$symbol") => Name,
            (_, "$regularExpression") => Arguments("$regularExpression"),
            (Value, _) | (Expression | Projection, "$literal") => Value,

            (Filter, "$expr") => Expression,
            (Filter, "$regex") => Pattern,
            (Filter, "$options" | "$jsonSchema") => Name,
            (Filter, _) | (Projection, "$elemMatch") => Filter,

            (Projection, "$slice") => Constant,
            (Projection, _) if !key.starts_with('$') => Projection,
            (Expression | Projection, "$meta" | "sortBy") => Name,
            (Expression | Projection, _) => mixed.unwrap_or(Expression),

            (Update, "$pull") => Filter,
            (Update, "$rename" | "$currentDate") => Name,
            (Update, _) => Value,

            (Pipelines, _) => Pipeline,
            (Pipeline, "$match") => Filter,
            (Pipeline, "$facet") => Pipelines,
            (
                Pipeline,
                "$limit" | "$skip" | "$sample" | "$search" | "$searchMeta" | "$vectorSearch",
            ) => Constant,
            (Pipeline, "$sort" | "$unwind" | "$unset" | "$count") => Name,
            (Pipeline, _) => mixed.unwrap_or(Expression),

            // In Atlas Search these name fields and indexes, or have a syntax of their own.
            (Constant, "path" | "defaultPath" | "index" | "regex" | "wildcard" | "queryString") => {
                Name
            }
            (Constant | Pattern, _) => Constant,

            (Arguments(owner), _) => Self::argument(owner, key),
        }
    }

    fn argument(owner: &'static str, key: &str) -> Self {
        match (owner, key) {
            ("$rankFusion" | "$scoreFusion", "input") => Arguments(owner),
            (_, "pipeline") => Pipeline,
            (_, "pipelines") => Pipelines,
            (_, "query" | "restrictSearchWithMatch") => Filter,
            (_, "regex" | "pattern") => Pattern,
            (
                _,
                "let" | "startWith" | "groupBy" | "partitionBy" | "output" | "input" | "value"
                | "in" | "cond" | "limit",
            ) => Expression,
            (_, "near" | "minDistance" | "maxDistance" | "maxDepth" | "buckets" | "range") => {
                Constant
            }
            _ => Name,
        }
    }

    /// The parts of the operand under `key` that the server takes only as lists.
    fn lists<'t>(self, key: &str, operand: &'t mut Template) -> Vec<&'t mut Template> {
        let is_whole_operand = matches!(
            (self, key),
            (Filter, "$in" | "$nin" | "$all")
                | (Value, "$each")
                | (Expression | Projection, "$size")
                | (Arguments("$filter" | "$map"), "input")
        );
        if is_whole_operand && !matches!(operand, Template::Array(_)) {
            return vec![operand];
        }
        match (self, key, operand) {
            (Expression | Projection, _, Template::Array(operands)) => {
                let (first, count) = match key {
                    "$in" => (1, 1),
                    "$size" | "$arrayElemAt" | "$indexOfArray" => (0, 1),
                    "$concatArrays" | "$setUnion" | "$setIntersection" | "$setDifference" => {
                        (0, usize::MAX)
                    }
                    "$setEquals" | "$setIsSubset" => (0, usize::MAX),
                    _ => (0, 0),
                };
                operands.iter_mut().skip(first).take(count).collect()
            }
            (Update, "$pullAll", Template::Object(fields)) => {
                fields.iter_mut().map(|(_, list)| list).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Makes every placeholder in `template` safe in its context, or refuses it.
    pub(crate) fn protect(self, template: &mut Template) -> Result<(), Problem> {
        let Some(name) = template.names().first().map(|name| name.to_string()) else {
            return Ok(());
        };
        let refused = || Err(problem!("placeholder_not_allowed", name = name.as_str()));
        let is_expression = matches!(self, Expression | Projection);
        if is_expression && template.is_wrapper() {
            Value.protect(template)?;
            quote(template);
            return Ok(());
        }
        match template {
            Template::Literal(_) => {}
            Template::List(_) if is_expression => quote(template),
            Template::List(item) => Value.protect(item)?,
            Template::Array(items) => items.iter_mut().try_for_each(|item| self.protect(item))?,
            Template::Object(fields) => {
                for (key, value) in fields {
                    self.lists(key, value).into_iter().for_each(mark_as_list);
                    self.within(key).protect(value)?;
                }
            }
            Template::Text(pieces, escape) => {
                let is_path = matches!(&pieces[0], Piece::Text(text) if text.starts_with('$'));
                match self {
                    Filter | Value => {}
                    _ if is_path => return refused(),
                    Pattern => *escape = Escape::Pattern,
                    Constant => *escape = Escape::NoPath,
                    Expression | Projection => quote(template),
                    Name | Update | Pipeline | Pipelines | Arguments(_) => return refused(),
                }
            }
        }
        Ok(())
    }
}

fn quote(template: &mut Template) {
    let value = std::mem::replace(template, Template::EMPTY);
    *template = Template::Object(vec![("$literal".into(), value)]);
}

/// Turns a lone placeholder, bare or in a wrapper, into a [`Template::List`].
fn mark_as_list(template: &mut Template) {
    let wrapped = template.sole_field().filter(|_| template.is_wrapper()).map(|(_, inner)| inner);
    if wrapped.unwrap_or(template).sole_name().is_some() {
        *template = Template::List(std::mem::replace(template, Template::EMPTY).into());
    }
}
