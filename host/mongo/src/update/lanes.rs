//! Decides which statements may be sent in parallel.

use eclusa_core::key::{self, Collation, Key};
use eclusa_guard::Statement;

use crate::Index;
use crate::write::Pending;
use crate::writer::Writer;

impl Writer<'_> {
    /// The collation that separates keys, if statements with different keys may be reordered.
    /// `None` if they may not: one could free a value of another unique index for a later one.
    pub(crate) async fn ordering_constraint(
        &self,
        writes: &[Pending<'_, Statement>],
    ) -> Option<Collation> {
        let [(statement, _), _, ..] = writes else { return Some(Collation::Simple) };
        if self.target.keeps_natural_order {
            return None;
        }
        let keeps_keys_apart = |index: &Index| {
            let mut paths = statement.filter().iter().flatten();
            !index.is_unique() || paths.all(|(path, _)| index.key.contains_key(path.as_str()))
        };
        // The index on `_id` has the collection's collation.
        let is_plain = |index: &Index| index.name == "_id_" && index.collation.is_empty();
        let list = async || match self.database.indexes(self.target.collection).await {
            Ok(indexes) => Some(indexes),
            Err(_) => {
                let is_absent =
                    matches!(self.database.has_collection(self.target.collection).await, Ok(false));
                is_absent.then(|| vec![Index::on_id()])
            }
        };
        let indexes = self.target.indexes.get_or_init(list).await.as_ref()?;
        let collation =
            if indexes.iter().any(is_plain) { Collation::Simple } else { Collation::Unknown };
        let has_same_paths = |(other, _): &Pending<Statement>| {
            let paths = |statement| key::values(statement).map(|(path, _)| path);
            paths(other).eq(paths(statement))
        };
        (indexes.iter().all(keeps_keys_apart) && writes.iter().all(has_same_paths))
            .then_some(collation)
    }
}

/// Splits statements into lanes. Those whose keys may be equal stay in one lane, in order.
pub(super) fn lanes<'a>(
    writes: Vec<Pending<'a, Statement>>,
    count: usize,
    ordering_constraint: Option<Collation>,
) -> Vec<Vec<Pending<'a, Statement>>> {
    let Some(collation) = ordering_constraint else { return vec![writes] };
    let mut lanes: Vec<_> = (0..count).map(|_| Vec::new()).collect();
    for entry in writes {
        lanes[Key::of_statement(entry.0, &collation).group as usize % count].push(entry);
    }
    lanes
}
