//! Follows one document around a loop, to decide whether the loop feeds itself.
//!
//! Each value of the document that comes back is traced to its origin in the document that left. A
//! collector is fed if that document matches its query, and is new to it on every lap.

use eclusa_engine::application::Step;
use eclusa_sandbox::Capability;

use super::condition::Answer::{self, Maybe, No, Yes};
use super::condition::Condition;
use super::facts::{Origin, Reads, Shape, WriteKind, Writes, overlap};

/// How many laps a value is traced back, to learn whether it keeps changing.
const MAX_LAPS: usize = 3;

/// What a collector and one of its deliveries make of a document.
pub(super) struct Hop {
    reads: Reads,
    writes: Writes,
    /// Whether both plugins have declared their facts, and no transformer is between them.
    is_known: bool,
    /// Whether the collector takes a new document with a copy of an older watermark value.
    takes_ties: bool,
    /// Whether the delivery is a mirror of the collector's events.
    pub(super) is_mirror: bool,
    /// How many of the two jobs select or reshape documents.
    filters: usize,
}

/// The hops of a loop, from one collector back to the same collector.
struct Lap<'a>(&'a [&'a Hop]);

/// Whether the loop of these hops feeds itself. It does only if each of its collectors is fed.
pub(super) fn feeds(mut hops: Vec<&Hop>) -> Answer {
    // It takes two filters to divide the documents, so that none comes back to its source.
    if are_mirrors(&hops) && hops.iter().map(|hop| hop.filters).sum::<usize>() < 2 {
        return Yes;
    }
    let mut answer = if hops.iter().all(|hop| hop.is_known) { Yes } else { Maybe };
    for _ in 0..hops.len() {
        answer = answer.min(Lap(&hops).feeds());
        hops.rotate_left(1);
    }
    answer
}

fn are_mirrors(hops: &[&Hop]) -> bool {
    hops.iter().all(|hop| hop.is_mirror)
}

impl Hop {
    pub(super) fn new(collector: &Step, delivery: &Step, has_transformer: bool) -> Self {
        let (reads, writes) = (Reads::of(collector), Writes::of(delivery));
        let is_known = reads.is_some() && writes.is_some() && !has_transformer;
        let mut reads = reads.unwrap_or_else(Reads::unknown);
        reads.payload.extend(has_transformer.then(Shape::unknown));
        let reshapes = has_transformer || !delivery.has(Capability::Verbatim);
        Self {
            is_mirror: collector.has(Capability::Events) && delivery.has(Capability::Mirror),
            filters: usize::from(!reads.conditions.is_empty()) + usize::from(reshapes),
            reads,
            writes: writes.unwrap_or_else(Writes::unknown),
            is_known,
            takes_ties: collector.has(Capability::LooksBack) && !collector.has(Capability::Untyped),
        }
    }

    /// False if the collector of `next` plainly does not take what this hop writes.
    pub(super) fn may_reach(&self, next: &Self) -> bool {
        let Reads { conditions, watermark, .. } = &next.reads;
        let is_rejected = |condition: &Condition| match self.stored(&condition.path) {
            Origin::Field(path) => self.reads.excludes(&path, condition),
            origin => origin.meets(condition) == No,
        };
        let is_written = |path: &String| self.written(path) != Origin::Absent || path == "_id";
        self.writes.kind != WriteKind::Delete
            && !conditions.iter().any(is_rejected)
            && (watermark.is_empty() || watermark.iter().any(is_written))
    }

    /// The origin of a value in the document that the delivery builds.
    fn written(&self, path: &str) -> Origin {
        let step_back = |origin: Origin, shape: &Shape| origin.through(|path| shape.origin(path));
        self.reads.payload.iter().rev().fold(self.writes.document.origin(path), step_back)
    }

    /// The origin of a value in the document as it is stored after the write.
    fn stored(&self, path: &str) -> Origin {
        match (self.written(path), self.writes.kind) {
            (Origin::Absent, WriteKind::Insert) if path == "_id" => Origin::New,
            (Origin::Absent, _) if path == "_id" || self.merges() => Origin::Computed(Vec::new()),
            (origin, _) => origin,
        }
    }

    fn merges(&self) -> bool {
        matches!(self.writes.kind, WriteKind::Upsert | WriteKind::Update)
    }

    /// Whether the write keeps the value that the stored document has at `path`.
    fn keeps(&self, path: &str) -> bool {
        self.merges() && self.written(path) == Origin::Absent
    }
}

impl Lap<'_> {
    fn feeds(&self) -> Answer {
        let matches = self.reads().conditions.iter().map(|condition| self.meets(condition)).min();
        matches.unwrap_or(Yes).min(self.comes_as_new().max(self.comes_as_changed()))
    }

    fn reads(&self) -> &Reads {
        &self.0[0].reads
    }

    fn last(&self) -> &Hop {
        self.0[self.0.len() - 1]
    }

    fn meets(&self, condition: &Condition) -> Answer {
        let mut origin = Origin::Field(condition.path.clone());
        for hop in self.0.iter().rev() {
            origin = origin.through(|path| hop.stored(path));
            if matches!(&origin, Origin::Field(path) if hop.reads.excludes(path, condition)) {
                return No;
            }
        }
        // The document that left has met the condition.
        if self.origin(&condition.path).is_field(&condition.path) {
            return Yes;
        }
        origin.meets(condition)
    }

    /// Whether each lap creates a document, and the collector notices it.
    fn comes_as_new(&self) -> Answer {
        let Writes { kind, keys, .. } = &self.last().writes;
        let creates = match kind {
            WriteKind::Insert => self.changes("_id", MAX_LAPS),
            WriteKind::Upsert | WriteKind::Replace => self.any_changes(keys, MAX_LAPS),
            WriteKind::Update | WriteKind::Delete => No,
        };
        let passes = |path: &String| match self.origin(path) {
            Origin::New => Yes,
            origin if origin.is_field(path) && self.0[0].takes_ties => Yes,
            _ => Maybe,
        };
        let passes_watermark = self.reads().watermark.iter().map(passes).min().unwrap_or(Yes);
        creates.min(passes_watermark).min(self.takes_event("insert"))
    }

    /// Whether each lap changes a stored document, and the collector notices it.
    fn comes_as_changed(&self) -> Answer {
        let reads = self.reads();
        let Writes { kind, document, .. } = &self.last().writes;
        let changes = || self.any_changes(document.0.keys(), MAX_LAPS);
        match kind {
            WriteKind::Insert | WriteKind::Delete => No,
            // A document that comes back overwrites the changes that were made since it left.
            _ if are_mirrors(self.0) => Yes,
            _ if reads.skips_marks_of(reads) => {
                Answer::from(reads.mark.0.keys().any(|path| self.may_undo_mark(path))).min(Maybe)
            }
            _ if reads.events.is_none() => self.any_changes(&reads.watermark, MAX_LAPS),
            // Two quick changes of one document can replace each other for ever.
            WriteKind::Replace => self.takes_event("replace").min(changes().max(Maybe)),
            WriteKind::Upsert | WriteKind::Update => self.takes_event("update").min(changes()),
        }
    }

    fn may_undo_mark(&self, path: &str) -> bool {
        // A field that is absent until the mark is not in the payload, so a merge leaves it alone.
        let mut conditions = self.reads().conditions.iter().filter(|one| one.path == path);
        let is_absent =
            self.origin(path).is_field(path) && conditions.all(|one| one.accepts(None) == Yes);
        let last = self.last();
        !(last.keeps(path) || last.merges() && is_absent)
    }

    fn takes_event(&self, kind: &str) -> Answer {
        self.reads().events.as_ref().is_none_or(|all| all.iter().any(|one| one == kind)).into()
    }

    /// Whether the value at `path` differs on every lap.
    fn changes(&self, path: &str, laps: usize) -> Answer {
        match self.origin(path) {
            Origin::New => Yes,
            Origin::Value(_) | Origin::Absent => No,
            origin if origin.is_field(path) => No,
            _ if laps == 0 => Maybe,
            Origin::Field(input) => self.changes(&input, laps - 1),
            Origin::Computed(inputs) if inputs.iter().any(|input| overlap(input, path)) => Maybe,
            Origin::Computed(inputs) => self.any_changes(&inputs, laps - 1).min(Maybe),
        }
    }

    fn any_changes<'p>(&self, paths: impl IntoIterator<Item = &'p String>, laps: usize) -> Answer {
        paths.into_iter().map(|path| self.changes(path, laps)).max().unwrap_or(No)
    }

    /// The origin, in the document that left, of a value in the document that comes back.
    fn origin(&self, path: &str) -> Origin {
        let trace = |path: &str| {
            let step_back = |origin: Origin, hop: &&Hop| origin.through(|path| hop.stored(path));
            self.0.iter().rev().fold(Origin::Field(path.into()), step_back)
        };
        let is_same_document =
            || self.last().writes.keys.iter().all(|key| trace(key).is_field(key));
        if self.last().keeps(path) && is_same_document() {
            return Origin::Field(path.into());
        }
        trace(path)
    }
}
