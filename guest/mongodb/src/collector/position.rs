//! A watermark's checkpoint. It has a floor, below which every row was handed over, and the entries
//! that were handed over above the floor.

use std::collections::HashSet;

use eclusa_bson::raw;
use eclusa_sdk::bson::raw::cstr;
use eclusa_sdk::bson::spec::{BinarySubtype, ElementType};
use eclusa_sdk::bson::{Document, RawArrayBuf, RawBinaryRef, RawDocumentBuf, doc};
use eclusa_sdk::{Checkpoint, Problem, problem};

use super::entry::{Entry, Id, Identity};
use super::horizon::HorizonRules;
use super::look_back::{LookBack, PassedRange};
use super::stamp::{Level, Stamp};

/// A reader of this format ignores the fields that it does not know.
pub(crate) const FORMAT: u32 = 1;

#[derive(Debug, PartialEq)]
pub(super) struct Position {
    pub(super) floor: Stamp,
    edge: Edge,
    pub(super) seen: Vec<Entry>,
    /// The name of the identity under which the tags in `seen` were made.
    tagged_by: String,
}

/// Which of the documents exactly at the floor have been handed over.
#[derive(Debug, PartialEq)]
enum Edge {
    None,
    UpTo(Id),
    All,
}

impl Position {
    pub(super) fn at(floor: Stamp, inclusive: bool) -> Self {
        let edge = if inclusive { Edge::None } else { Edge::All };
        Self { floor, edge, seen: Vec::new(), tagged_by: String::new() }
    }

    /// Drops the tags if the collection has been sharded or resharded since they were made.
    pub(super) fn set_identity(&mut self, identity: &Identity) {
        if std::mem::replace(&mut self.tagged_by, identity.name()) != self.tagged_by {
            self.seen.iter_mut().for_each(|entry| entry.tag = None);
        }
    }

    /// The filters that cover all rows above the floor, in order.
    pub(super) fn ranges(&self, field: &str) -> Result<Vec<Document>, Problem> {
        let after = doc! { field: { "$gt": &self.floor } };
        Ok(match &self.edge {
            Edge::None => vec![doc! { field: { "$gte": &self.floor } }],
            Edge::All => vec![after],
            // A plain `$gt` on `_id` would match only one BSON type. `$expr` compares across types.
            Edge::UpTo(id) => {
                let later_id = doc! { "$gt": ["$_id", { "$literal": id.value()? }] };
                vec![doc! { field: { "$eq": &self.floor }, "$expr": later_id }, after]
            }
        })
    }

    /// The level of the floor, or the lowest level if the floor is text that is not a date.
    pub(super) fn floor_level(&self) -> Level {
        self.floor.level().unwrap_or(Level::MIN)
    }

    /// The levels per millisecond, if the stamps are times.
    pub(super) fn unit(&self, rules: &HorizonRules) -> Option<Level> {
        let levels = Vec::from_iter(self.seen.iter().map(|entry| entry.stamp.level()));
        rules.unit(self.floor.level(), &levels)
    }

    /// The highest level that was handed over, ignoring levels more than `ahead` milliseconds in
    /// the future.
    pub(super) fn newest(&self, rules: &HorizonRules, ahead: i64) -> Level {
        let end = self.unit(rules).map_or(Level::MAX, |unit| Level::from(rules.now + ahead) * unit);
        let seen = self.seen.iter().filter_map(|entry| entry.stamp.level());
        seen.filter(|level| *level <= end).chain(self.floor.level()).max().unwrap_or(Level::MIN)
    }

    /// The rows that [`ranges`](Self::ranges) does not cover.
    pub(super) fn passed_range(
        &self,
        field: &str,
        rules: &HorizonRules,
    ) -> Result<PassedRange, Problem> {
        let filter = match self.edge {
            Edge::None => doc! { field: { "$lt": &self.floor } },
            Edge::All => doc! { field: { "$lte": &self.floor } },
            Edge::UpTo(_) => {
                doc! { field: { "$lte": &self.floor }, "$nor": &self.ranges(field)?[..1] }
            }
        };
        Ok(PassedRange { last: self.floor_level(), filter, newest: self.newest(rules, 0) })
    }

    /// The first level whose rows are all still ahead of the floor.
    pub(super) fn first_level(&self) -> Level {
        let floor = self.floor_level();
        let starts_level = match &self.floor {
            Stamp::ObjectId(_) => self.floor == Stamp::object_id_at(floor as i64),
            Stamp::Timestamp(timestamp) => timestamp.increment == 0,
            _ => true,
        };
        if self.edge == Edge::None && starts_level { floor } else { floor.saturating_add(1) }
    }

    /// Returns a test of whether a scan from this position is certain to treat a row as new.
    pub(super) fn will_scan(&self) -> impl Fn(&Entry) -> bool {
        let seen: HashSet<_> = self.seen.iter().map(Entry::group).collect();
        move |row| row.stamp.level() > self.floor.level() && !seen.contains(&row.group())
    }

    /// Moves the position past a scan. `visited` is every entry from the floor to the end of the
    /// scan, in order and in whole groups of twins. All of those entries have now been handed over.
    ///
    /// Returns a warning if there were more entries to remember than allowed.
    pub(super) fn advance(
        &mut self,
        mut visited: Vec<Entry>,
        exhausted: bool,
        rules: &HorizonRules,
    ) -> Option<Problem> {
        let levels = Vec::from_iter(visited.iter().map(|entry| entry.stamp.level()));
        let horizon = rules.horizon(self.floor.level(), &levels);
        let count_to = |test: &dyn Fn(Level) -> bool| {
            levels.iter().rposition(|level| level.is_some_and(test)).map_or(0, |last| last + 1)
        };
        let settled = count_to(&|level| level < horizon.settled);
        let past = count_to(&|level| level <= horizon.present);
        let excess = visited.len().saturating_sub(rules.remember);
        let mut below_floor = settled.max(excess.min(past));
        // An edge cannot lie between twins.
        while (1..visited.len()).contains(&below_floor)
            && visited[below_floor - 1].group() == visited[below_floor].group()
        {
            below_floor -= 1;
        }

        let mut unvisited = std::mem::take(&mut self.seen);
        if !unvisited.is_empty() {
            let groups: HashSet<_> = visited.iter().map(Entry::group).collect();
            unvisited.retain(|entry| !groups.contains(&entry.group()));
        }
        if visited.len() - below_floor + unvisited.len() > rules.remember {
            // Entries that the scan passed without finding were deleted, or no longer match.
            let last_scanned = levels.last().copied().flatten();
            unvisited.retain(|entry| !exhausted && !is_below(entry, last_scanned));
        }

        self.seen = visited.split_off(below_floor);
        if let Some(Entry { stamp, id, .. }) = visited.pop() {
            let tie_is_over =
                levels.get(below_floor).is_some_and(|next| *next > levels[below_floor - 1]);
            self.edge = if tie_is_over { Edge::All } else { Edge::UpTo(id) };
            self.floor = stamp;
        }
        let floor = self.floor.level();
        unvisited.retain(|entry| !is_below(entry, floor));
        self.seen.append(&mut unvisited);

        if below_floor > settled {
            Some(problem!("watermark_overflow", remember = rules.remember).at("remember"))
        } else if excess > past {
            Some(problem!("watermark_future", remember = rules.remember))
        } else {
            horizon.warning
        }
    }

    /// The checkpoint to commit: this position, and the progress of any look-back.
    pub(super) fn checkpoint(
        &self,
        look_back: Option<&mut LookBack>,
        has_backlog: bool,
    ) -> Result<Checkpoint, Problem> {
        match look_back {
            Some(look_back) => look_back.save(self.encode(), has_backlog),
            None => Ok(self.encode()),
        }
    }

    /// Encodes as BSON: `{newest, floor, edge, seen: [stamp, id, stamp, id, …], tagged_by,
    /// tags}`. `newest` is only for people to read. `tagged_by` and `tags` are present if the entries have tags. `tags`
    /// has eight bytes for each entry, which are zero for an entry without a tag.
    pub(super) fn encode(&self) -> Checkpoint {
        let mut seen = RawArrayBuf::new();
        for Entry { stamp, id, .. } in &self.seen {
            seen.push(stamp.raw());
            seen.push(binary(&id.0));
        }
        let newest = self.seen.iter().map(|entry| &entry.stamp).max_by_key(|stamp| stamp.level());
        let mut state = RawDocumentBuf::new();
        state.append(cstr!("newest"), newest.unwrap_or(&self.floor).raw());
        state.append(cstr!("floor"), self.floor.raw());
        match &self.edge {
            Edge::UpTo(id) => state.append(cstr!("edge"), binary(&id.0)),
            edge => state.append(cstr!("edge"), *edge == Edge::All),
        }
        state.append(cstr!("seen"), seen);
        if !self.tagged_by.is_empty() {
            let tags = self.seen.iter().flat_map(|entry| entry.tag.unwrap_or(0).to_le_bytes());
            state.append(cstr!("tagged_by"), self.tagged_by.as_str());
            state.append(cstr!("tags"), binary(&Vec::from_iter(tags)));
        }
        Checkpoint { format: FORMAT, state: state.into_bytes() }
    }

    pub(super) fn decode(checkpoint: &Checkpoint) -> Result<Self, Problem> {
        let field = |name| raw::field(&checkpoint.state, name);
        let read = || {
            let edge = match field("edge")? {
                raw::Value { kind: ElementType::Boolean, bytes: [0] } => Edge::None,
                raw::Value { kind: ElementType::Boolean, .. } => Edge::All,
                id => Edge::UpTo(Id(content(id)?.into())),
            };
            let tags = field("tags").and_then(content).unwrap_or_default().as_chunks().0;
            let mut tags = tags.iter().map(|tag| u64::from_le_bytes(*tag));
            let mut values = raw::fields(field("seen")?.bytes).map(|(_, value)| value);
            let mut seen = Vec::new();
            while let Some(stamp) = values.next() {
                let stamp = Stamp::read(stamp)?;
                let id = Id(content(values.next()?)?.into());
                seen.push(Entry { stamp, id, tag: tags.next().filter(|tag| *tag != 0) });
            }
            let tagged_by = field("tagged_by").and_then(raw::Value::as_str).unwrap_or_default();
            let floor = Stamp::read(field("floor")?)?;
            Some(Self { floor, edge, seen, tagged_by: tagged_by.into() })
        };
        read().ok_or_else(unreadable)
    }
}

fn is_below(entry: &Entry, level: Option<Level>) -> bool {
    entry.stamp.level().zip(level).is_some_and(|(entry_level, level)| entry_level < level)
}

pub(super) fn binary(bytes: &[u8]) -> RawBinaryRef<'_> {
    RawBinaryRef { subtype: BinarySubtype::Generic, bytes }
}

/// The bytes of a binary value, after its length and subtype.
fn content(value: raw::Value<'_>) -> Option<&[u8]> {
    value.bytes.get(5..).filter(|_| value.kind == ElementType::Binary)
}

pub(super) fn unreadable() -> Problem {
    problem!("checkpoint_mismatch-state")
}

#[cfg(test)]
mod tests;
