//! Sets a path whose stored parent is not a document, which a plain `$set` cannot do.

use std::collections::BTreeSet;

use bson::{Document, doc};
use eclusa_core::message::Effect;
use eclusa_guard::Statement;
use mongodb::Collection;
use mongodb::error::Result;

use super::command::{documents, updated};
use crate::newer::Comparison;

/// Sends an update's `$set` as a pipeline, which first turns each parent into a document.
pub(super) async fn send(
    statement: &Statement,
    comparison: Comparison,
    collection: &Collection<Document>,
) -> Result<Effect> {
    let (mut filter, update) = documents(statement, comparison)?;
    let set = update.get_document("$set")?;
    // A parent sorts before its children.
    let mut parents = BTreeSet::new();
    let mut indexed = Vec::new();
    for path in set.keys() {
        for (parent, rest) in path.match_indices('.').map(|(at, _)| (&path[..at], &path[at + 1..]))
        {
            parents.insert(parent);
            // A pipeline cannot set one item of an array.
            if rest.split('.').next().is_some_and(|name| name.parse::<usize>().is_ok()) {
                indexed.push(doc! { parent: { "$not": { "$type": "array" } } });
            }
        }
    }
    filter.extend((!indexed.is_empty()).then(|| ("$and".into(), indexed.into())));
    let as_document = |parent: &str| {
        let stored = format!("${parent}");
        let is_document = doc! { "$eq": [{ "$type": &stored }, "object"] };
        doc! { "$set": { parent: { "$cond": [is_document, stored, { "$literal": {} }] } } }
    };
    let values = set.iter().map(|(path, value)| (path.clone(), doc! { "$literal": value }.into()));
    let stages = parents.into_iter().map(as_document);
    let stages = Vec::from_iter(stages.chain([doc! { "$set": Document::from_iter(values) }]));
    Ok(updated(&collection.update_one(filter, stages).await?))
}

/// Whether [`send`] does everything that the statement does to a stored document.
pub(super) fn can_send(statement: &Statement) -> bool {
    let mut operators = statement.body().iter().flatten().map(|(name, _)| name.as_str());
    statement.makes_parents() && operators.all(|name| matches!(name, "$set" | "$setOnInsert"))
}
