//! The one statement that leaves a document as several would have in turn, whatever it held before.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use bson::raw::cstr;
use bson::{RawDocumentBuf, rawdoc};
use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_guard::{Action, Statement};

use crate::newer::Guard;

/// Values by their paths, none of which leads through another.
type Paths<'a> = BTreeMap<&'a [u8], Value<'a>>;

pub(super) struct Merger<'a> {
    /// It alone can create the document.
    first: &'a Statement,
    last: &'a Statement,
    set: Paths<'a>,
    on_insert: Paths<'a>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Admission {
    Supersedes,
    /// Its guard would have kept it out, after those before it.
    Stale,
}

impl<'a> Merger<'a> {
    /// `None` for a statement whose repeat could do more: a delete, or any operator but `$set` and
    /// `$setOnInsert`.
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

    /// Takes the next statement of its key in, unless no one statement would then do.
    pub(super) fn admit(&mut self, statement: &'a Statement) -> Option<Admission> {
        let first = self.first;
        // The server refuses a replacement whose `_id` is only equal to the stored one.
        let is_alike = (first.action() == Action::Update || first.filter() == statement.filter())
            && first.action() == statement.action()
            && first.makes_parents() == statement.makes_parents()
            && first.upsert() == statement.upsert();
        let next = Self::new(statement).filter(|_| is_alike)?;
        let order = match (Guard::of(statement), Guard::of(self.last)) {
            (None, None) => Ordering::Equal,
            (Some(new), Some(old)) => new.compare(old)?,
            _ => return None,
        };
        // The stored stamp may lie between the two, and then only the newer one is written.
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
            // A new document has the first one's `_id`, and keeps it.
            let is_id = |(name, _): &(&[u8], Value)| *name == b"_id";
            let id = raw::fields(self.first.body().as_bytes()).filter(is_id);
            let rest = raw::fields(last.body().as_bytes()).filter(|field| !is_id(field));
            whole.append(cstr!("replacement"), document(raw::document(id.chain(rest)))?);
        } else {
            let mut update = RawDocumentBuf::new();
            let operators = [(cstr!("$set"), &self.set), (cstr!("$setOnInsert"), &self.on_insert)];
            for (operator, paths) in operators.into_iter().filter(|(_, own)| !own.is_empty()) {
                update.append(operator, document(raw::document(paths.clone()))?);
            }
            whole.append(cstr!("update"), update);
            whole.append(cstr!("make_parents"), last.makes_parents());
        }
        Statement::parse_as(last.action(), whole.as_bytes()).ok()
    }
}

/// Whether a path leads through one of these, or one of these through it.
fn crosses(path: &[u8], others: &Paths) -> bool {
    let inside = [path, b"."].concat();
    let mut from_inside = others.range::<[u8], _>((Included(&inside[..]), Unbounded));
    from_inside.next().is_some_and(|(other, _)| other.starts_with(&inside))
        || (0..path.len()).any(|at| path[at] == b'.' && others.contains_key(&path[..at]))
}
