//! Whether an old message can be written again without undoing what later ones have written.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use eclusa_guard::shared::raw;
use eclusa_guard::{Action, Statement};

use super::Intent;
use crate::database::{Comparable, Write};

/// Whatever their order, and however often, these leave the same.
const ORDERLESS: [&[u8]; 4] = [b"$addToSet", b"$max", b"$min", b"$setOnInsert"];

/// How an old message stands to the later ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Precedence {
    /// It touches nothing of theirs, or its order does not matter.
    Free,
    /// They have written over all that it would write.
    Superseded,
    /// They have written over a part of it.
    Overtaken,
}

/// What later messages have written.
#[derive(Default)]
pub(super) struct Footprints {
    /// By the hash of each document's key.
    documents: HashMap<u64, Footprint>,
    /// The hashes of a key and of a value of `newer` that it was written with.
    stamps: HashSet<(u64, u64)>,
    /// One of them is rejected by the plugins that are asked, so what it wrote is not known.
    is_partial: bool,
}

#[derive(Default)]
struct Footprint {
    /// The document was replaced or deleted.
    is_whole: bool,
    /// The hashes of the paths that were set or unset, in order.
    paths: Vec<u64>,
    /// One of the writes did not depend on the document's being there.
    is_certain: bool,
    has_order: bool,
    /// One of them has no `newer`.
    has_unguarded: bool,
}

impl Footprints {
    pub(super) fn add(&mut self, intent: &Intent) {
        self.is_partial |= !intent.rejected.is_empty();
        for statement in statements(&intent.writes) {
            let footprint = self.documents.entry(key(&statement)).or_default();
            footprint.is_whole |= statement.action() != Action::Update;
            footprint.is_certain |= statement.upsert() || statement.action() == Action::Delete;
            footprint.has_order |= has_order(&statement);
            footprint.has_unguarded |= statement.newer().is_none();
            for path in paths(&statement, |operator| matches!(operator, b"$set" | b"$unset")) {
                if let Err(at) = footprint.paths.binary_search(&path) {
                    footprint.paths.insert(at, path);
                }
            }
            self.stamps.extend(stamp(&statement));
        }
    }

    /// Whether these could be older than a later write that is not known.
    pub(super) fn may_miss(&self, writes: &[Write]) -> bool {
        self.is_partial && writes.iter().any(is_exposed)
    }

    pub(super) fn precedence(&self, writes: &[Write]) -> Precedence {
        let of = |write| {
            let older = statement(write)?;
            let later = self.documents.get(&key(&older))?;
            // Its guard puts it in its place, unless a later write has the same value or none.
            let is_guarded = stamp(&older)
                .is_some_and(|own| !later.has_unguarded && !self.stamps.contains(&own));
            (!is_guarded).then(|| later.precedence(&older))
        };
        let each = writes.iter().map(|write| of(write).unwrap_or(Precedence::Free));
        each.reduce(|a, b| if a == b { a } else { Precedence::Overtaken })
            .unwrap_or(Precedence::Free)
    }
}

impl Footprint {
    fn precedence(&self, older: &Statement) -> Precedence {
        let is_set = |path| self.paths.binary_search(&path).is_ok();
        let is_covered = self.is_whole
            || older.action() == Action::Update
                && paths(older, |operator| operator != b"$setOnInsert").all(is_set);
        let needs_certainty = older.upsert() || older.action() == Action::Delete;
        if !self.has_order && !has_order(older) {
            Precedence::Free
        } else if is_covered && (self.is_certain || !needs_certainty) {
            Precedence::Superseded
        } else {
            Precedence::Overtaken
        }
    }
}

/// Whether it could put an older state in a document, if it were written late.
pub(super) fn is_exposed(write: &Write) -> bool {
    statement(write).is_some_and(|own| has_order(&own) && own.newer().is_none())
}

/// The hash of the key of each document that these write to, and that another message could.
pub(super) fn keys(writes: &[Write]) -> impl Iterator<Item = u64> {
    statements(writes).map(|own| key(&own))
}

fn statements(writes: &[Write]) -> impl Iterator<Item = Cow<'_, Statement>> {
    writes.iter().filter_map(statement)
}

/// An insert counts as the replacement that a replay makes of it. One with a derived `_id` is no
/// other message's business.
fn statement(write: &Write) -> Option<Cow<'_, Statement>> {
    match write {
        Write::Keyed(statement) => Some(Cow::Borrowed(statement)),
        Write::Insert(insert) if insert.is_derived => None,
        Write::Insert(insert) => insert.as_replacement().map(Cow::Owned),
    }
}

fn stamp(statement: &Statement) -> Option<(u64, u64)> {
    let (_, value) = raw::fields(statement.newer()?.as_bytes()).next()?;
    Some((key(statement), hash(Comparable::from(value))))
}

fn key(statement: &Statement) -> u64 {
    let tests = raw::fields(statement.filter().as_bytes());
    let parts =
        tests.map(|(path, test)| (path, raw::field(test.bytes, "$eq").map(Comparable::from)));
    parts.map(hash).fold(0, u64::wrapping_add)
}

fn has_order(statement: &Statement) -> bool {
    statement.action() != Action::Update
        || raw::fields(statement.body().as_bytes())
            .any(|(operator, _)| !ORDERLESS.contains(&operator))
}

/// The hash of each path under the wanted operators of an update.
fn paths(statement: &Statement, is_wanted: fn(&[u8]) -> bool) -> impl Iterator<Item = u64> {
    let operators = raw::fields(statement.body().as_bytes())
        .filter(move |(operator, _)| statement.action() == Action::Update && is_wanted(operator));
    operators.flat_map(|(_, operands)| raw::fields(operands.bytes)).map(|(path, _)| hash(path))
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

#[cfg(test)]
mod tests {
    use bson::{Document, doc};

    use super::Precedence::{Free, Overtaken, Superseded};
    use super::*;

    fn write(key: impl Into<bson::Bson>, rest: Document) -> Write {
        let action = match rest.keys().next().map(String::as_str) {
            Some("update") => Action::Update,
            Some(_) => Action::Replace,
            None => Action::Delete,
        };
        let mut statement = doc! { "filter": { "k": { "$eq": key.into() } } };
        statement.extend(rest);
        Write::Keyed(Statement::parse_as(action, &statement.to_vec().unwrap()).unwrap())
    }

    #[test]
    fn an_old_write_is_superseded_only_where_later_ones_cover_all_of_it() {
        let upsert = |update: Document| doc! { "update": update, "upsert": true };
        let set = |fields: Document| upsert(doc! { "$set": fields });
        let guarded = |at: i32| doc! { "update": { "$set": { "a": at } }, "newer": { "a": at } };
        let cases = [
            (set(doc! { "a": 1 }), set(doc! { "a": 2, "b": 2 }), Superseded),
            (set(doc! { "a": 1, "b": 1 }), set(doc! { "a": 2 }), Overtaken),
            (set(doc! { "a": 1 }), doc! {}, Superseded),
            (doc! {}, set(doc! { "a": 2 }), Overtaken),
            (set(doc! { "a": 1 }), doc! { "update": { "$set": { "a": 2 } } }, Overtaken),
            (upsert(doc! { "$max": { "a": 1 } }), upsert(doc! { "$max": { "a": 2 } }), Free),
            (
                upsert(doc! { "$max": { "a": 1 } }),
                doc! { "replacement": {}, "upsert": true },
                Superseded,
            ),
            (guarded(3), guarded(2), Free),
            (guarded(2), guarded(2), Superseded),
            (guarded(2), doc! {}, Superseded),
        ];
        for (older, later, expected) in cases {
            let mut footprints = Footprints::default();
            footprints
                .add(&Intent { writes: vec![write(1.0, later.clone())], ..Intent::default() });
            assert_eq!(
                footprints.precedence(&[write(1, older.clone())]),
                expected,
                "{older} {later}"
            );
            assert_eq!(footprints.precedence(&[write(2, older)]), Free);
        }
    }
}
