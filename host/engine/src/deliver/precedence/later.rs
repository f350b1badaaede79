//! What later messages have written to the documents of the selected ones.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashMap;

use bson::{RawBson, RawDocumentBuf};
use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_core::key::{self, Collation, Equality, Key};
use eclusa_guard::Statement;
use eclusa_mongo::{Guard, Write};
use eclusa_store::MessageHistory;
use indexmap::{IndexMap, IndexSet};

use super::former::Former;
use super::statement;
use super::write_set::{Remainder, WriteSet, has_order};
use crate::deliver::MessagePlan;
use crate::ruling::{Doubt, Precedence, Ruling};

/// The keys of the selected messages, as `{path: value, …}`, from the newest.
#[derive(Default)]
pub(super) struct Wanted(IndexMap<Vec<u8>, Option<Stamp>>);

/// The value of `newer` that a message was written with.
#[derive(Clone)]
struct Stamp {
    value: RawBson,
    /// The present plugins give another.
    is_wrong: bool,
}

pub(super) struct Later {
    collation: Collation,
    documents: HashMap<Key, Document>,
    /// By the group of each of those keys, up to two later keys. If any later key of the group
    /// differs from a given one, one of these does.
    groups: HashMap<u64, Vec<Key>>,
    /// One later key for each set of paths.
    samples: HashMap<u64, Key>,
    doubt: Option<Doubt>,
}

#[derive(Default)]
struct Document {
    /// What stays as it was written.
    settled: Writes,
    /// What is written once more, after the message in question.
    resent: Writes,
    /// That of the last selected message which has one.
    selected_stamp: Option<Stamp>,
    /// That of the last of the later messages which has one.
    later_stamp: Option<RawBson>,
}

#[derive(Default)]
struct Writes {
    plain: WriteSet,
    /// Those with `newer` count only against a write that is no newer than the newest of them.
    guarded: WriteSet,
    newest: Option<RawDocumentBuf>,
}

impl Wanted {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The messages come from the newest.
    pub(super) fn add(&mut self, intent: &MessagePlan, history: &MessageHistory) {
        for (write, item) in intent.writes.iter().zip(&intent.items).rev() {
            let Some(statement) = as_resent(write, history) else { continue };
            let stamp = self.0.entry(raw::document(key::values(&statement))).or_default();
            if let (None, Some(value)) = (&stamp, history.stamps.get(item)) {
                let now = statement.newer().and_then(|newer| newer.iter().flatten().next());
                let is_wrong = now.is_some_and(|(_, now)| now != value.as_raw_bson_ref());
                *stamp = Some(Stamp { value: value.clone(), is_wrong });
            }
        }
    }

    pub(super) fn texts(&self) -> IndexSet<&str> {
        self.0.keys().flat_map(|key| key::texts(Value::document(key))).collect()
    }
}

impl Later {
    pub(super) fn new(wanted: &Wanted, collation: Collation) -> Self {
        let mut documents = HashMap::<_, Document>::new();
        for (key, stamp) in &wanted.0 {
            let document = documents.entry(Key::new(raw::fields(key), &collation)).or_default();
            document.selected_stamp = document.selected_stamp.take().or_else(|| stamp.clone());
        }
        let groups = documents.keys().map(|key| (key.group, Vec::new())).collect();
        Self { collation, documents, groups, samples: HashMap::new(), doubt: None }
    }

    /// Takes the collation for the next messages. The wanted texts must have come first in it.
    pub(super) fn collate(&mut self, collation: Collation) {
        match (&self.collation, collation) {
            (Collation::Unknown, _) => {}
            (_, Collation::Unknown) => self.doubt = Some(Doubt::Similar),
            (_, known) => self.collation = known,
        }
    }

    /// Notes what a message has written, and leaves so. The messages come from the newest.
    pub(super) fn add_settled(
        &mut self,
        intent: &MessagePlan,
        former: &Former,
        history: &MessageHistory,
    ) {
        match former {
            Former::Same => self.add(intent, history, false),
            Former::Other(then) => {
                self.add(then, history, false);
                // Its value of `newer` may have been wrong, and must hold older ones back as if it were right.
                if intent.rejected.is_empty() && !history.stamps.is_empty() {
                    self.add(intent, history, false);
                }
            }
            Former::Elsewhere => {}
            Former::Unknown => self.doubt = Some(Doubt::Unseen),
        }
    }

    /// Notes what a message that has been written will write once more.
    pub(super) fn add_resent(&mut self, intent: &MessagePlan, history: &MessageHistory) {
        self.add(intent, history, true);
    }

    fn add(&mut self, intent: &MessagePlan, history: &MessageHistory, is_resent: bool) {
        if intent.rejected.iter().any(|own| !history.rejected.contains(&own.index)) {
            self.doubt = Some(Doubt::Unseen);
        }
        let writes = intent.writes.iter().zip(&intent.items).rev();
        for (write, item) in writes.filter(|(_, item)| !history.rejected.contains(item)) {
            let Some(statement) = statement(write) else { continue };
            let key = Key::of_statement(&statement, &self.collation);
            if let Some(document) = self.documents.get_mut(&key) {
                if is_resent { &mut document.resent } else { &mut document.settled }
                    .add(&statement);
                document.later_stamp =
                    document.later_stamp.take().or_else(|| history.stamps.get(item).cloned());
            }
            if !is_resent {
                let group = self.groups.get_mut(&key.group);
                if let Some(group) = group.filter(|own| own.len() < 2 && !own.contains(&key)) {
                    group.push(key.clone());
                }
                self.samples.entry(key.paths).or_insert(key);
            }
        }
    }

    /// One for each write of a selected message.
    pub(super) fn rulings(&self, intent: &MessagePlan, history: &MessageHistory) -> Vec<Ruling> {
        let ruling = |(write, item): (&Write, &u32)| {
            let older = as_resent(write, history)?;
            let key = Key::of_statement(&older, &self.collation);
            let document = self.documents.get(&key);
            let mut ruling = document.map(|own| own.ruling(&older)).unwrap_or_default();
            if older.newer().is_some() {
                let has_own_part = !ruling.covered.is_empty() && history.stamps.contains_key(item);
                ruling.own_value = document.and_then(|own| own.own_value(has_own_part));
            }
            // A guard does not lift a doubt, since it lets a write pass an equal value.
            if ruling.precedence == Precedence::Free && has_order(&older) {
                let is_similar = document.is_none() || self.has_similar(&key);
                let doubt = (!history.is_traced).then_some(Doubt::Untraced).or(self.doubt);
                let doubt = doubt.or(is_similar.then_some(Doubt::Similar));
                ruling.precedence = doubt.map_or(Precedence::Free, Precedence::Unknown);
            }
            Some(ruling)
        };
        intent.writes.iter().zip(&intent.items).map(|own| ruling(own).unwrap_or_default()).collect()
    }

    fn has_similar(&self, key: &Key) -> bool {
        let mut later =
            self.groups.get(&key.group).into_iter().flatten().chain(self.samples.values());
        later.any(|other| other.compare(key) == Equality::Possible)
    }
}

impl Document {
    fn ruling(&self, older: &Statement) -> Ruling {
        let mut left = Remainder::of(older);
        if !self.settled.cover(&mut left) {
            return Precedence::Conflicting.into();
        }
        // Where these conflict with it, they mend what it undoes.
        let mut less = left.clone();
        if self.resent.cover(&mut less) { less } else { left }.ruling()
    }

    /// The stored value of `newer` that must not hold a replay back: one that the replay corrects or,
    /// for a write that keeps only what it alone has written before, that of a later message.
    fn own_value(&self, has_own_part: bool) -> Option<RawBson> {
        let wrong = self.selected_stamp.as_ref().filter(|stamp| stamp.is_wrong);
        wrong
            .map(|stamp| &stamp.value)
            .or(self.later_stamp.as_ref().filter(|_| has_own_part))
            .cloned()
    }
}

impl Writes {
    fn add(&mut self, statement: &Statement) {
        let Some(newer) = statement.newer() else { return self.plain.add(statement) };
        let order = |newest: &RawDocumentBuf| Guard::new(newer)?.compare(Guard::new(newest)?);
        if self.newest.as_ref().is_none_or(|own| order(own) == Some(Ordering::Greater)) {
            self.newest = Some(newer.to_owned());
        }
        self.guarded.add(statement);
    }

    /// As [`WriteSet::cover`].
    fn cover(&self, left: &mut Remainder) -> bool {
        let older = left.statement;
        let order = self.newest.as_deref().and_then(Guard::new).and_then(|newest| {
            let own = older.newer().and_then(Guard::new);
            own.or_else(|| Guard::stored_by(older, newest.path))?.compare(newest)
        });
        // Where only the server can compare them, it does.
        let is_newer = order.map_or(older.newer().is_some(), Ordering::is_gt);
        self.plain.cover(left) && (is_newer || self.guarded.cover(left))
    }
}

/// Only a replay makes a replacement of an insert. A retried one finds its `_id` taken, and
/// overwrites nothing.
fn as_resent<'a>(write: &'a Write, history: &MessageHistory) -> Option<Cow<'a, Statement>> {
    statement(write).filter(|_| history.was_delivered || matches!(write, Write::Keyed(_)))
}
