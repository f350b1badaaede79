//! Collects documents again: those that were set aside and that the operator asks for, and those
//! that were edited before their post-collect update.

use std::collections::{HashMap, HashSet};

use eclusa_bson::raw;
use eclusa_guard::key;
use eclusa_sdk::bson::{Document, RawDocument, RawDocumentBuf};
use eclusa_sdk::{Cursor, Problem, Recalled, problem};

use super::output::{Output, RowAction, RowKind};

/// Whether the host recalled the document by itself, because it was edited before its mark.
fn is_edited(recalled: &Recalled) -> bool {
    raw::field(recalled.note.as_bytes(), "edited").is_some()
}

/// The bytes of a key's `_id`.
fn id_of(key: &[u8]) -> &[u8] {
    raw::field(key, "_id").map_or(&[], |id| id.bytes)
}

/// A filter for the recalled documents. `None` if none of their keys can be used in a query.
pub(super) fn filter(recalled: &[Recalled]) -> Option<Document> {
    any_key(recalled.iter().map(|document| &document.key))
}

/// Matches the documents with any of these keys. `None` if no key can be used in a query.
pub(super) fn any_key<'k>(keys: impl Iterator<Item = &'k RawDocumentBuf>) -> Option<Document> {
    let keys = Vec::from_iter(keys.filter_map(|key| key::decode(key.as_bytes())));
    (!keys.is_empty()).then(|| key::any_of(&keys))
}

/// Calls `choose` with each recalled row of the cursor, and warns if some document was not found.
pub(super) fn emit(
    output: &Output,
    recalled: &[Recalled],
    cursor: Option<Cursor>,
    rows: RowKind,
    mut choose: impl FnMut(&RawDocument) -> Result<RowAction, Problem>,
) -> Result<(), Problem> {
    let mut found = HashSet::new();
    let mut by_id = HashMap::<_, Vec<_>>::new();
    for (index, document) in recalled.iter().enumerate() {
        by_id.entry(id_of(document.key.as_bytes())).or_default().push(index);
    }
    if let Some(cursor) = cursor {
        output.emit(&cursor, rows, |row| {
            let Some(row_key) = rows.key(row.as_bytes()) else { return Ok(RowAction::Skip) };
            // The collection may have been sharded since, so compare only the paths in both keys.
            let has_same_key = |index: &usize| {
                let agrees = |(path, value)| {
                    raw::fields(&row_key).all(|part| part.0 != path || part.1 == value)
                };
                raw::fields(recalled[*index].key.as_bytes()).all(agrees)
            };
            let mut candidates = by_id.get(id_of(&row_key)).into_iter().flatten().copied();
            let Some(index) = candidates.find(has_same_key) else { return Ok(RowAction::Skip) };
            found.insert(index);
            choose(row)
        })?;
    }
    // An edit can make a document stop matching the query, so that needs no warning.
    let is_gone =
        |(index, document): &(usize, &Recalled)| !found.contains(index) && !is_edited(document);
    if let count @ 1.. = recalled.iter().enumerate().filter(is_gone).count() {
        output.run.warn(problem!("document_set_aside-gone", count = count));
    }
    Ok(())
}
