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

use super::former::PastWrites;
use super::statement;
use super::write_set::{Remainder, WriteSet, has_order};
use crate::decision::{Decision, Doubt, Precedence};
use crate::deliver::MessagePlan;

/// The keys of the selected messages, as `{path: value, …}` with any collection, newest first.
#[derive(Default)]
pub(super) struct SelectedKeys(IndexMap<(Vec<u8>, Option<String>), Option<Stamp>>);

/// The value of `newer` that a message was written with.
#[derive(Clone)]
struct Stamp {
    value: RawBson,
    /// Whether the current plugins give a different value.
    is_wrong: bool,
}

pub(super) struct LaterWrites {
    collation: Collation,
    documents: HashMap<Key, Document>,
    /// Up to two later keys for the group of each selected key. Two are enough: if any later key in
    /// the group differs from a given key, one of these two does.
    groups: HashMap<u64, Vec<Key>>,
    /// One later key for each set of paths.
    samples: HashMap<u64, Key>,
    doubt: Option<Doubt>,
}

#[derive(Default)]
struct Document {
    /// The later writes that are not sent again.
    settled: Writes,
    /// The later writes that are sent again, after the message under review.
    resent: Writes,
    /// The stamp of the last selected message that has one.
    selected_stamp: Option<Stamp>,
    /// The stamp of the last later message that has one.
    later_stamp: Option<RawBson>,
}

#[derive(Default)]
struct Writes {
    plain: WriteSet,
    /// Writes with `newer`. They count only against a write that is no newer than `newest`.
    guarded: WriteSet,
    newest: Option<RawDocumentBuf>,
}

impl SelectedKeys {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Messages must be added newest first.
    pub(super) fn add(&mut self, planned: &MessagePlan, history: &MessageHistory) {
        for (write, item) in planned.writes.iter().zip(&planned.items).rev() {
            let Some(statement) = as_resent(write, history) else { continue };
            let key =
                (raw::document(key::values(&statement)), statement.collection().map(Into::into));
            let stamp = self.0.entry(key).or_default();
            if let (None, Some(value)) = (&stamp, history.stamps.get(item)) {
                let now = statement.newer().and_then(|newer| newer.iter().flatten().next());
                let is_wrong = now.is_some_and(|(_, now)| now != value.as_raw_bson_ref());
                *stamp = Some(Stamp { value: value.clone(), is_wrong });
            }
        }
    }

    pub(super) fn texts(&self) -> IndexSet<&str> {
        self.0.keys().flat_map(|(key, _)| key::texts(Value::document(key))).collect()
    }

    pub(super) fn collections(&self) -> IndexSet<&str> {
        self.0.keys().filter_map(|(_, collection)| collection.as_deref()).collect()
    }
}

impl LaterWrites {
    pub(super) fn new(selected_keys: &SelectedKeys, collation: Collation) -> Self {
        let mut documents = HashMap::<_, Document>::new();
        for ((key, collection), stamp) in &selected_keys.0 {
            let key = Key::new(raw::fields(key), &collation).within(collection.as_deref());
            let document = documents.entry(key).or_default();
            document.selected_stamp = document.selected_stamp.take().or_else(|| stamp.clone());
        }
        let groups = documents.keys().map(|key| (key.group, Vec::new())).collect();
        Self { collation, documents, groups, samples: HashMap::new(), doubt: None }
    }

    /// Sets the collation for the next messages. It must list the selected keys' texts first.
    pub(super) fn collate(&mut self, collation: Collation) {
        match (&self.collation, collation) {
            (Collation::Unknown, _) => {}
            (_, Collation::Unknown) => self.doubt = Some(Doubt::Similar),
            (_, known) => self.collation = known,
        }
    }

    /// Records the writes of a message that is not sent again. Messages are added newest first.
    pub(super) fn add_settled(
        &mut self,
        planned: &MessagePlan,
        former: &PastWrites,
        history: &MessageHistory,
    ) {
        match former {
            PastWrites::Same => self.add(planned, history, false),
            PastWrites::Other(then) => {
                self.add(then, history, false);
                // Its `newer` may have been wrong. The correct value must also block older writes.
                if planned.rejected.is_empty() && !history.stamps.is_empty() {
                    self.add(planned, history, false);
                }
            }
            PastWrites::Elsewhere => {}
            PastWrites::Unknown => self.doubt = Some(Doubt::Unseen),
        }
    }

    /// Records what an already written message will write again.
    pub(super) fn add_resent(&mut self, planned: &MessagePlan, history: &MessageHistory) {
        self.add(planned, history, true);
    }

    fn add(&mut self, planned: &MessagePlan, history: &MessageHistory, is_resent: bool) {
        if planned.rejected.iter().any(|item| !history.rejected.contains(&item.index)) {
            self.doubt = Some(Doubt::Unseen);
        }
        let writes = planned.writes.iter().zip(&planned.items).rev();
        for (write, item) in writes.filter(|(_, item)| !history.rejected.contains(item)) {
            let Some(statement) = statement(write) else { continue };
            let key = Key::of_statement(&statement, &self.collation);
            if let Some(document) = self.documents.get_mut(&key) {
                let writes = if is_resent { &mut document.resent } else { &mut document.settled };
                writes.add(&statement);
                document.later_stamp =
                    document.later_stamp.take().or_else(|| history.stamps.get(item).cloned());
            }
            if !is_resent {
                let group = self.groups.get_mut(&key.group);
                if let Some(group) = group.filter(|keys| keys.len() < 2 && !keys.contains(&key)) {
                    group.push(key.clone());
                }
                self.samples.entry(key.paths).or_insert(key);
            }
        }
    }

    pub(super) fn decisions(
        &self,
        planned: &MessagePlan,
        history: &MessageHistory,
    ) -> Vec<Decision> {
        let decision = |(write, item): (&Write, &u32)| {
            let older = as_resent(write, history)?;
            let key = Key::of_statement(&older, &self.collation);
            let document = self.documents.get(&key);
            let mut decision = document.map(|found| found.decision(&older)).unwrap_or_default();
            if older.newer().is_some() {
                let is_partial = !decision.covered.is_empty() && history.stamps.contains_key(item);
                decision.ignored_stamp = document.and_then(|found| found.ignored_stamp(is_partial));
            }
            // A `newer` guard does not remove a doubt, since it allows a write with an equal value.
            if decision.precedence == Precedence::Free && has_order(&older) {
                let is_similar = document.is_none() || self.has_similar(&key);
                let doubt = (!history.is_traced).then_some(Doubt::Untraced).or(self.doubt);
                let doubt = doubt.or(is_similar.then_some(Doubt::Similar));
                decision.precedence = doubt.map_or(Precedence::Free, Precedence::Unknown);
            }
            Some(decision)
        };
        let writes = planned.writes.iter().zip(&planned.items);
        writes.map(|pair| decision(pair).unwrap_or_default()).collect()
    }

    fn has_similar(&self, key: &Key) -> bool {
        let mut later =
            self.groups.get(&key.group).into_iter().flatten().chain(self.samples.values());
        later.any(|other| other.compare(key) == Equality::Possible)
    }
}

impl Document {
    fn decision(&self, older: &Statement) -> Decision {
        let mut remainder = Remainder::of(older);
        if !self.settled.cover(&mut remainder) {
            return Precedence::Conflicting.into();
        }
        // A conflict with resent writes is harmless: they repair what the older write undoes.
        let mut reduced = remainder.clone();
        if self.resent.cover(&mut reduced) { reduced } else { remainder }.decision()
    }

    /// The stored value of `newer` that must not block a replay: a value that the replay corrects,
    /// or a later message's value if the write keeps only paths that no later message wrote.
    fn ignored_stamp(&self, is_partial: bool) -> Option<RawBson> {
        let wrong = self.selected_stamp.as_ref().filter(|stamp| stamp.is_wrong);
        let later = self.later_stamp.as_ref().filter(|_| is_partial);
        wrong.map(|stamp| &stamp.value).or(later).cloned()
    }
}

impl Writes {
    fn add(&mut self, statement: &Statement) {
        let Some(newer) = statement.newer() else { return self.plain.add(statement) };
        let order = |newest: &RawDocumentBuf| Guard::new(newer)?.compare(Guard::new(newest)?);
        if self.newest.as_ref().is_none_or(|newest| order(newest) == Some(Ordering::Greater)) {
            self.newest = Some(newer.to_owned());
        }
        self.guarded.add(statement);
    }

    fn cover(&self, remainder: &mut Remainder) -> bool {
        let older = remainder.statement;
        let order = self.newest.as_deref().and_then(Guard::new).and_then(|newest| {
            let guard = older.newer().and_then(Guard::new);
            guard.or_else(|| Guard::stored_by(older, newest.path))?.compare(newest)
        });
        // If only the server can compare the two values, leave the comparison to it.
        let is_newer = order.map_or(older.newer().is_some(), Ordering::is_gt);
        self.plain.cover(remainder) && (is_newer || self.guarded.cover(remainder))
    }
}

/// The statement that a resent write becomes. Only a replay turns an insert into a replacement. A
/// retried insert finds its `_id` taken, and overwrites nothing.
fn as_resent<'a>(write: &'a Write, history: &MessageHistory) -> Option<Cow<'a, Statement>> {
    statement(write).filter(|_| history.was_delivered || !matches!(write, Write::Insert(_)))
}
