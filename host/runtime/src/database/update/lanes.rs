//! Which statements may be sent side by side.

use std::hash::{DefaultHasher, Hash, Hasher};

use bson::RawBsonRef;
use eclusa_guard::Statement;
use eclusa_guard::shared::raw;

use crate::database::write::Open;
use crate::database::{Database, Index, Target};

/// How far statements on different keys may be taken out of order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::database) enum Latitude {
    /// Not at all, since one may free a value of another unique index for a later one to take.
    InOrder,
    /// Freely, but the collection's collation may take different texts for one key.
    Collated,
    Free,
}

impl Database {
    pub(in crate::database) async fn latitude(
        &self,
        target: &Target<'_>,
        open: &[Open<'_, Statement>],
    ) -> Latitude {
        let [(statement, _), _, ..] = open else { return Latitude::Free };
        let keeps_keys_apart = |index: &Index| {
            let mut paths = statement.filter().iter().flatten();
            !index.is_unique() || paths.all(|(path, _)| index.key.contains_key(path.as_str()))
        };
        // The index on `_id` has the collection's collation.
        let is_plain = |index: &Index| index.name == "_id_" && index.collation.is_empty();
        let list = async || match self.indexes(target.collection).await {
            Ok(indexes) => Some(indexes),
            Err(_) => {
                let is_absent = matches!(self.has_collection(target.collection).await, Ok(false));
                is_absent.then(|| vec![Index::on_id()])
            }
        };
        match target.indexes.get_or_init(list).await {
            Some(indexes) if !indexes.iter().all(keeps_keys_apart) => Latitude::InOrder,
            Some(indexes) if indexes.iter().any(is_plain) => Latitude::Free,
            Some(_) => Latitude::Collated,
            None => Latitude::InOrder,
        }
    }
}

/// A number for each statement, which two that may name one document share. `None` if that cannot
/// be told, or if none may overtake another.
pub(in crate::database) fn key_hashes(
    open: &[Open<'_, Statement>],
    latitude: Latitude,
) -> Option<Vec<u64>> {
    let paths = |at: usize| raw::fields(open[at].0.filter().as_bytes()).map(|(path, _)| path);
    // Filters on different paths could name one document.
    if latitude == Latitude::InOrder || !(1..open.len()).all(|at| paths(at).eq(paths(0))) {
        return None;
    }
    let hash = |(statement, _): &Open<Statement>| {
        let mut hasher = DefaultHasher::new();
        // An `_id` is unique by itself, whatever else the key has.
        let id = statement.filter().get("_id").ok().flatten();
        hash_key(id.unwrap_or(RawBsonRef::Document(statement.filter())), latitude, &mut hasher)?;
        Some(hasher.finish())
    };
    open.iter().map(hash).collect()
}

/// Shares statements out so that those with equal keys stay in one lane, in order.
pub(super) fn lanes(
    open: Vec<Open<'_, Statement>>,
    count: usize,
    latitude: Latitude,
) -> Vec<Vec<Open<'_, Statement>>> {
    let Some(hashes) = key_hashes(&open, latitude) else { return vec![open] };
    let mut lanes: Vec<_> = (0..count).map(|_| Vec::new()).collect();
    for (entry, hash) in open.into_iter().zip(hashes) {
        lanes[hash as usize % count].push(entry);
    }
    lanes
}

/// Hashes alike all that the server may take for equal, such as 1 and 1.0. `None` for text under a
/// collation, which may ignore its case, accents, punctuation or leading zeros.
fn hash_key(value: RawBsonRef, latitude: Latitude, hasher: &mut DefaultHasher) -> Option<()> {
    let mut number = |number: f64| (number + 0.0).to_bits().hash(hasher);
    match value {
        RawBsonRef::Int32(n) => number(f64::from(n)),
        RawBsonRef::Int64(n) => number(n as f64),
        RawBsonRef::Double(n) => number(n),
        RawBsonRef::Decimal128(n) => number(n.to_string().parse().ok()?),
        RawBsonRef::String(text) | RawBsonRef::Symbol(text) if latitude == Latitude::Free => {
            text.hash(hasher)
        }
        RawBsonRef::String(_) | RawBsonRef::Symbol(_) => return None,
        RawBsonRef::Document(fields) => {
            fields.iter().flatten().try_for_each(|(_, value)| hash_key(value, latitude, hasher))?
        }
        RawBsonRef::Array(items) => {
            items.into_iter().flatten().try_for_each(|value| hash_key(value, latitude, hasher))?
        }
        other => format!("{other:?}").hash(hasher),
    }
    Some(())
}
