//! What plugins declare about the documents that a job reads or writes. The WIT package describes
//! each part.

use std::collections::BTreeMap;

use bson::Bson;
use eclusa_engine::application::Step;
use serde::Deserialize;

use super::condition::{Answer, Condition};

/// The path of the whole document.
const WHOLE: &str = "";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::draft) struct Reads {
    pub(in crate::draft) conditions: Vec<Condition>,
    pub(in crate::draft) watermark: Vec<String>,
    pub(in crate::draft) events: Option<Vec<String>>,
    pub(super) payload: Vec<Shape>,
    pub(super) mark: Shape,
}

#[derive(Deserialize)]
pub(in crate::draft) struct Writes {
    pub(in crate::draft) kind: WriteKind,
    #[serde(default)]
    pub(super) keys: Vec<String>,
    pub(super) document: Shape,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::draft) enum WriteKind {
    Insert,
    Upsert,
    Update,
    Replace,
    Delete,
}

/// How an output is made from an input.
#[derive(Default, Deserialize)]
pub(super) struct Shape(pub(super) BTreeMap<String, Origin>);

/// Where a value comes from.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Origin {
    Field(String),
    Computed(Vec<String>),
    Value(Bson),
    Absent,
    New,
}

impl Reads {
    pub(in crate::draft) fn of(collector: &Step) -> Option<Self> {
        Self::deserialize(collector.validation.needs.reads.as_ref()?).ok()
    }

    /// Stands for a collector that declares nothing.
    pub(super) fn unknown() -> Self {
        Self { payload: vec![Shape::unknown()], ..Self::default() }
    }

    /// Whether a document may no longer match this collector once `marker` has marked it.
    pub(in crate::draft) fn skips_marks_of(&self, marker: &Self) -> bool {
        self.conditions.iter().any(|condition| {
            let mark = marker.mark.origin(&condition.path);
            marker.mark.0.keys().any(|path| overlap(path, &condition.path))
                && mark.meets(condition) != Answer::Yes
        })
    }

    /// Whether plainly no document that this collector takes has a value at `path` that passes.
    pub(in crate::draft) fn excludes(&self, path: &str, condition: &Condition) -> bool {
        self.conditions.iter().any(|own| own.path == path && own.excludes(condition))
    }
}

impl Writes {
    pub(in crate::draft) fn of(delivery: &Step) -> Option<Self> {
        Self::deserialize(delivery.validation.needs.writes.as_ref()?).ok()
    }

    /// Stands for a delivery that declares nothing.
    pub(super) fn unknown() -> Self {
        Self { kind: WriteKind::Insert, keys: Vec::new(), document: Shape::unknown() }
    }
}

impl Shape {
    pub(super) fn unknown() -> Self {
        Self([(WHOLE.into(), Origin::unknown())].into())
    }

    /// Where the output's value at `path` comes from.
    pub(super) fn origin(&self, path: &str) -> Origin {
        // A longer path sorts after its parents.
        let mut entries = self.0.iter().rev();
        let outer = match entries.find_map(|(at, origin)| Some((origin, below(at, path)?))) {
            None => Origin::Absent,
            Some((origin, WHOLE)) => origin.clone(),
            Some((Origin::Field(input), rest)) if input == WHOLE => Origin::Field(rest.into()),
            Some((Origin::Field(input), rest)) => Origin::Field(format!("{input}.{rest}")),
            Some((Origin::Value(_), _)) => Origin::Computed(Vec::new()),
            Some((origin, _)) => origin.clone(),
        };
        let inner = self.0.iter().filter(|(at, _)| *at != path && below(path, at).is_some());
        let inner = Vec::from_iter(inner.map(|(_, origin)| origin.clone()));
        if inner.is_empty() { outer } else { Origin::computed(inner.into_iter().chain([outer])) }
    }
}

impl Origin {
    fn unknown() -> Self {
        Self::Computed(vec![WHOLE.into()])
    }

    /// A function of these values. A function of a new value may or may not be new itself.
    fn computed(parts: impl Iterator<Item = Self>) -> Self {
        let inputs = parts.flat_map(|part| match part {
            Self::Field(path) => vec![path],
            Self::Computed(paths) => paths,
            Self::Value(_) | Self::Absent => Vec::new(),
            Self::New => vec![WHOLE.into()],
        });
        let mut inputs = Vec::from_iter(inputs);
        inputs.sort_unstable();
        inputs.dedup();
        Self::Computed(inputs)
    }

    /// Traces the value one step further back. `earlier` gives the origin of each of its inputs.
    pub(super) fn through(self, earlier: impl Fn(&str) -> Self) -> Self {
        match self {
            Self::Field(path) => earlier(&path),
            Self::Computed(paths) => Self::computed(paths.iter().map(|path| earlier(path))),
            without_input => without_input,
        }
    }

    pub(super) fn is_field(&self, path: &str) -> bool {
        matches!(self, Self::Field(field) if field == path)
    }

    pub(super) fn meets(&self, condition: &Condition) -> Answer {
        match self {
            Self::Value(value) => condition.accepts(Some(value)),
            Self::Absent => condition.accepts(None),
            Self::Field(_) | Self::Computed(_) | Self::New => Answer::Maybe,
        }
    }
}

/// Whether one path is the other or lies within it.
pub(in crate::draft) fn overlap(a: &str, b: &str) -> bool {
    below(a, b).or(below(b, a)).is_some()
}

/// The rest of `path` after `parent`, if it lies there.
fn below<'p>(parent: &str, path: &'p str) -> Option<&'p str> {
    let rest = path.strip_prefix(parent)?;
    if parent == WHOLE || rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}
