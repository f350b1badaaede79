//! What some writes have done to one document, and what that leaves of an older write.

use std::collections::BTreeSet;

use eclusa_bson::overlaps;
use eclusa_guard::{Action, Statement};

use crate::decision::{Decision, Precedence};

/// Operators that give the same result in any order, however often they are repeated.
const IDEMPOTENT: [&str; 4] = ["$addToSet", "$max", "$min", "$setOnInsert"];

/// Two updates with the same one of these operators give the same result in either order.
const COMMUTATIVE: [&str; 5] = ["$addToSet", "$inc", "$max", "$min", "$mul"];

#[derive(Default)]
pub(super) struct WriteSet {
    /// The document was replaced or deleted.
    is_whole: bool,
    /// One of the writes did not need the document to exist.
    is_certain: bool,
    /// Each path that an update has changed, with the operator.
    changes: BTreeSet<(String, String)>,
}

/// The part of an older write that later writes have not overwritten.
#[derive(Clone)]
pub(super) struct Remainder<'a> {
    pub(super) statement: &'a Statement,
    is_superseded: bool,
    /// The paths that were overwritten, which the write leaves out.
    covered: BTreeSet<&'a str>,
}

impl WriteSet {
    pub(super) fn add(&mut self, statement: &Statement) {
        self.is_whole |= statement.action() != Action::Update;
        self.is_certain |= is_certain(statement);
        self.changes
            .extend(changes(statement).map(|(path, operator)| (path.into(), operator.into())));
    }

    /// Removes the overwritten paths from an older write. False if the rest would undo this set.
    pub(super) fn cover(&self, rest: &mut Remainder) -> bool {
        let older = rest.statement;
        // Without the older write, the later ones may have found no document.
        let may_cover = self.is_certain || !is_certain(older);
        if rest.is_superseded || !self.is_whole && self.changes.is_empty() {
            return true;
        }
        if self.is_whole || older.action() != Action::Update {
            rest.is_superseded = self.is_whole;
            return self.is_whole && may_cover;
        }
        changes(older).all(|(path, operator)| {
            let mut later = self.changes.iter().filter(|(other, _)| overlaps(other, path));
            let sets_it = |(other, by): &(String, String)| {
                other.len() <= path.len() && matches!(by.as_str(), "$set" | "$unset")
            };
            if operator != "$rename" && later.clone().any(sets_it) {
                rest.covered.insert(path);
                return may_cover;
            }
            later.all(|(other, by)| {
                other == path && by == operator && COMMUTATIVE.contains(&operator)
            })
        })
    }
}

impl<'a> Remainder<'a> {
    pub(super) fn of(statement: &'a Statement) -> Self {
        Self { statement, is_superseded: false, covered: BTreeSet::new() }
    }

    pub(super) fn decision(self) -> Decision {
        let is_covered = |(path, _)| self.covered.contains(path);
        if self.is_superseded || !self.covered.is_empty() && changes(self.statement).all(is_covered)
        {
            return Precedence::Superseded.into();
        }
        let covered = self.covered.into_iter().map(Into::into).collect();
        Decision { covered, ..Decision::default() }
    }
}

/// Whether the statement could restore an older state of a document, if it were written late.
pub(super) fn has_order(statement: &Statement) -> bool {
    statement.action() != Action::Update
        || changes(statement).any(|(_, operator)| !IDEMPOTENT.contains(&operator))
}

fn is_certain(statement: &Statement) -> bool {
    statement.upsert() || statement.action() == Action::Delete
}

/// Each path that an update changes, with its operator.
pub(in crate::deliver) fn changes(statement: &Statement) -> impl Iterator<Item = (&str, &str)> {
    let operators = statement.body().iter().flatten();
    let operators = operators.filter(|(operator, _)| {
        statement.action() == Action::Update && operator.as_str() != "$setOnInsert"
    });
    operators.flat_map(|(operator, operands)| {
        let operator = operator.as_str();
        operands.as_document().into_iter().flatten().flatten().flat_map(move |(path, operand)| {
            let new_name = operand.as_str().filter(|_| operator == "$rename");
            [path.as_str()].into_iter().chain(new_name).map(move |path| (path, operator))
        })
    })
}

#[cfg(test)]
mod tests {
    use bson::{Document, doc};

    use super::Precedence::{Conflicting, Free, Superseded};
    use super::*;

    fn statement(rest: Document) -> Statement {
        let action = match rest.keys().next().map(String::as_str) {
            Some("update") => Action::Update,
            Some(_) => Action::Replace,
            None => Action::Delete,
        };
        let mut statement = doc! { "filter": { "k": { "$eq": 1 } } };
        statement.extend(rest);
        Statement::parse_as(action, &statement.to_vec().unwrap()).unwrap()
    }

    #[test]
    fn an_old_write_keeps_only_what_no_later_one_has_written() {
        let upsert = |update: Document| doc! { "update": update, "upsert": true };
        let set = |fields: Document| upsert(doc! { "$set": fields });
        let by = |operator: &str| upsert(doc! { operator: { "a": 1 } });
        let cases = [
            (set(doc! { "a": 1 }), set(doc! { "a": 2, "b": 2 }), Superseded),
            (set(doc! { "a": 1, "b": 1 }), set(doc! { "a": 2 }), Free),
            (set(doc! { "a.b": 1 }), set(doc! { "a": 2 }), Superseded),
            (set(doc! { "a": null }), set(doc! { "a.b": 2 }), Conflicting),
            (set(doc! { "a": 1 }), set(doc! { "ab": 2 }), Free),
            (set(doc! { "a": 1 }), doc! {}, Superseded),
            (doc! {}, set(doc! { "a": 2 }), Conflicting),
            (set(doc! { "a": 1 }), doc! { "update": { "$set": { "a": 2 } } }, Conflicting),
            (by("$inc"), by("$inc"), Free),
            (by("$inc"), by("$set"), Superseded),
            (by("$set"), by("$inc"), Conflicting),
            (by("$push"), by("$push"), Conflicting),
            (upsert(doc! { "$rename": { "b": "a" } }), by("$set"), Conflicting),
            (by("$max"), doc! { "replacement": {}, "upsert": true }, Superseded),
        ];
        for (older, later, expected) in cases {
            let mut write_set = WriteSet::default();
            write_set.add(&statement(later.clone()));
            let parsed = statement(older.clone());
            let mut rest = Remainder::of(&parsed);
            let found =
                if write_set.cover(&mut rest) { rest.decision().precedence } else { Conflicting };
            assert_eq!(found, expected, "{older} {later}");
        }
    }
}
