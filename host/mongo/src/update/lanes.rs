//! Which statements may be sent side by side.

use eclusa_core::key::{self, Collation, Key};
use eclusa_guard::Statement;

use crate::write::Open;
use crate::{Database, Index, Target};

impl Database {
    /// How to tell apart the keys of statements that may be taken out of order. `None` if none may,
    /// since one could free a value of another unique index for a later one to take.
    pub(crate) async fn ordering_constraint(
        &self,
        target: &Target<'_>,
        open: &[Open<'_, Statement>],
    ) -> Option<Collation> {
        let [(statement, _), _, ..] = open else { return Some(Collation::Simple) };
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
        let indexes = target.indexes.get_or_init(list).await.as_ref()?;
        let collation =
            if indexes.iter().any(is_plain) { Collation::Simple } else { Collation::Unknown };
        let has_same_paths = |(other, _): &Open<Statement>| {
            let paths = |own| key::values(own).map(|(path, _)| path);
            paths(other).eq(paths(statement))
        };
        (indexes.iter().all(keeps_keys_apart) && open.iter().all(has_same_paths))
            .then_some(collation)
    }
}

/// Shares statements out so that those whose keys may be equal stay in one lane, in order.
pub(super) fn lanes<'a>(
    open: Vec<Open<'a, Statement>>,
    count: usize,
    ordering_constraint: Option<Collation>,
) -> Vec<Vec<Open<'a, Statement>>> {
    let Some(collation) = ordering_constraint else { return vec![open] };
    let mut lanes: Vec<_> = (0..count).map(|_| Vec::new()).collect();
    for entry in open {
        lanes[Key::of_statement(entry.0, &collation).group as usize % count].push(entry);
    }
    lanes
}
