//! Builds one statement that has the same result as several in sequence, on any stored document.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use bson::raw::cstr;
use bson::{RawDocumentBuf, rawdoc};
use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_guard::{Action, Statement};

use crate::newer::Guard;

/// Values by path. No path is a parent of another.
type Paths<'a> = BTreeMap<&'a [u8], Value<'a>>;

pub(super) struct Merger<'a> {
    /// Only the first statement can create the document.
    first: &'a Statement,
    last: &'a Statement,
    set: Paths<'a>,
    on_insert: Paths<'a>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Admission {
    Supersedes,
    /// The statement's guard would fail after the earlier statements.
    Stale,
}

impl<'a> Merger<'a> {
    /// `None` for a statement that is not idempotent: a delete, or an update with any operator but
    /// `$set` and `$setOnInsert`.
    pub(super) fn new(statement: &'a Statement) -> Option<Self> {
        let mut merger =
            Self { first: statement, last: statement, set: Paths::new(), on_insert: Paths::new() };
        match statement.action() {
            Action::Delete => return None,
            Action::Replace => {}
            Action::Update => {
                for (operator, operands) in raw::fields(statement.body().as_bytes()) {
                    let paths = match operator {
                        b"$set" => &mut merger.set,
                        b"$setOnInsert" => &mut merger.on_insert,
                        _ => return None,
                    };
                    paths.extend(raw::fields(operands.as_document()?));
                }
            }
        }
        (statement.newer().is_none() || Guard::of(statement).is_some()).then_some(merger)
    }

    /// Adds the next statement for the key. `None` if no single statement could do the same.
    pub(super) fn admit(&mut self, statement: &'a Statement) -> Option<Admission> {
        let first = self.first;
        // The server refuses a replacement whose `_id` is equal but not identical.
        let is_alike = (first.action() == Action::Update || first.filter() == statement.filter())
            && first.action() == statement.action()
            && first.makes_parents() == statement.makes_parents()
            && first.is_exact() == statement.is_exact()
            && first.displaces() == statement.displaces()
            && first.upsert() == statement.upsert();
        let next = Self::new(statement).filter(|_| is_alike)?;
        let order = match (Guard::of(statement), Guard::of(self.last)) {
            (None, None) => Ordering::Equal,
            (Some(new), Some(old)) => new.compare(old)?,
            _ => return None,
        };
        // If the stored stamp lies between the two, only the newer statement is written.
        let may_merge = match order {
            Ordering::Less => return Some(Admission::Stale),
            Ordering::Equal => true,
            Ordering::Greater => self.set.keys().all(|path| next.set.contains_key(path)),
        };
        let overlaps = |path: &&[u8]| crosses(path, &self.set) || crosses(path, &self.on_insert);
        if !may_merge || next.set.keys().filter(|path| !self.set.contains_key(*path)).any(overlaps)
        {
            return None;
        }
        self.on_insert.retain(|path, _| !next.set.contains_key(path));
        self.set.extend(next.set);
        self.last = statement;
        Some(Admission::Supersedes)
    }

    pub(super) fn statement(&self) -> Option<Statement> {
        let document = |bytes| RawDocumentBuf::from_bytes(bytes).ok();
        let last = self.last;
        let mut whole =
            rawdoc! { "filter": self.first.filter().to_owned(), "upsert": last.upsert() };
        if let Some(newer) = last.newer() {
            whole.append(cstr!("newer"), newer);
        }
        if last.action() == Action::Replace {
            // A new document gets the first statement's `_id`, and keeps it.
            let is_id = |(name, _): &(&[u8], Value)| *name == b"_id";
            let id = raw::fields(self.first.body().as_bytes()).filter(is_id);
            let rest = raw::fields(last.body().as_bytes()).filter(|field| !is_id(field));
            whole.append(cstr!("replacement"), document(raw::document(id.chain(rest)))?);
            whole.append(cstr!("exact"), last.is_exact());
            whole.append(cstr!("displace"), last.displaces());
        } else {
            let mut update = RawDocumentBuf::new();
            let operators = [(cstr!("$set"), &self.set), (cstr!("$setOnInsert"), &self.on_insert)];
            for (operator, paths) in operators.into_iter().filter(|(_, paths)| !paths.is_empty()) {
                update.append(operator, document(raw::document(paths.clone()))?);
            }
            whole.append(cstr!("update"), update);
            whole.append(cstr!("make_parents"), last.makes_parents());
        }
        Statement::parse_as(last.action(), whole.as_bytes()).ok()
    }
}

/// Whether `path` is a parent or a child of any of `others`.
fn crosses(path: &[u8], others: &Paths) -> bool {
    let inside = [path, b"."].concat();
    let mut from_inside = others.range::<[u8], _>((Included(&inside[..]), Unbounded));
    from_inside.next().is_some_and(|(other, _)| other.starts_with(&inside))
        || (0..path.len()).any(|at| path[at] == b'.' && others.contains_key(&path[..at]))
}
