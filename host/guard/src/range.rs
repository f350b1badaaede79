//! Ranges of `_id`s, in the order of their index.
//!
//! A comparison in a query matches only values of its own type. `$expr` compares across types, but
//! uses no index before MongoDB 5.0. So a range names the types that lie within it.

use bson::{Bson, Document, doc};

/// The types that an `_id` can have, in the server's order. Those of one group compare by value.
const TYPES: [&[&str]; 14] = [
    &["minKey"],
    &["null"],
    &["number"],
    &["string", "symbol"],
    &["object"],
    &["binData"],
    &["objectId"],
    &["bool"],
    &["date"],
    &["timestamp"],
    &["dbPointer"],
    &["javascript"],
    &["javascriptWithScope"],
    &["maxKey"],
];
const NUMBERS: usize = 2;

/// An `_id` at which a range can start or end.
#[derive(Clone, Debug)]
pub struct Bound {
    id: Bson,
    /// The position of its type in [`TYPES`].
    rank: usize,
}

impl Bound {
    /// `None` for a value that a query does not compare as the index does, such as NaN.
    pub fn new(id: Bson) -> Option<Self> {
        let kind = match &id {
            Bson::Double(number) if number.is_nan() => return None,
            Bson::Decimal128(number) if number.to_string().contains("NaN") => return None,
            Bson::Int32(_) | Bson::Int64(_) | Bson::Double(_) | Bson::Decimal128(_) => "number",
            Bson::String(_) | Bson::Symbol(_) => "string",
            Bson::Null => "null",
            Bson::Document(_) => "object",
            Bson::Binary(_) => "binData",
            Bson::ObjectId(_) => "objectId",
            Bson::Boolean(_) => "bool",
            Bson::DateTime(_) => "date",
            Bson::Timestamp(_) => "timestamp",
            _ => return None,
        };
        Some(Self { id, rank: TYPES.iter().position(|group| group.contains(&kind))? })
    }

    pub fn id(&self) -> &Bson {
        &self.id
    }
}

/// Matches the `_id`s after one bound, and up to and including another.
pub fn between(after: Option<&Bound>, last: Option<&Bound>) -> Document {
    match (after, last) {
        (None, None) => return Document::new(),
        (Some(after), Some(last)) if after.rank == last.rank => {
            return doc! { "_id": { "$gt": &after.id, "$lte": &last.id } };
        }
        _ => {}
    }
    let first = after.map_or(0, |after| after.rank + 1);
    let end = last.map_or(TYPES.len(), |last| last.rank);
    let whole_types = TYPES.get(first..end).unwrap_or_default().iter().copied().flatten();
    let mut tests = Vec::from_iter(after.map(|after| doc! { "$gt": &after.id }));
    tests.extend(whole_types.map(|kind| doc! { "$type": *kind }));
    // NaN is the least number in an index, but is less than none in a query.
    tests.extend((end == NUMBERS).then(|| doc! { "$eq": f64::NAN }));
    tests.extend(last.map(|last| doc! { "$lte": &last.id }));
    doc! { "$or": Vec::from_iter(tests.into_iter().map(|test| doc! { "_id": test })) }
}
