//! A key names one stored document: `{path: value, …}` for the paths of its collection's shard key,
//! and then for `_id`. That is the form of a change event's `documentKey`.

use std::collections::BTreeMap;

use bson::{Bson, Document, RawDocument, doc};

/// Decodes a key. `None` if no query could match it, for example if it has text that is not UTF-8.
pub fn decode(key: &[u8]) -> Option<Document> {
    let key = RawDocument::from_bytes(key).ok().filter(|key| crate::data(key).is_ok())?;
    let key = Document::try_from(key).ok()?;
    let is_path = |name: &String| !name.is_empty() && !name.starts_with('$');
    (!key.is_empty() && key.keys().all(is_path)).then_some(key)
}

/// Matches the document with this key. Null also matches an absent field, as in a shard key.
pub fn equal(key: &Document) -> Document {
    key.iter().map(|(path, value)| (path.clone(), doc! { "$eq": value }.into())).collect()
}

/// Matches the documents with any of these keys. There must be at least one key.
pub fn any_of<'a>(keys: impl IntoIterator<Item = &'a Document>) -> Document {
    // Keys that differ only in `_id` share a branch.
    let mut branches = BTreeMap::<_, (Document, Vec<Bson>)>::new();
    for key in keys {
        let mut rest = key.clone();
        let id = rest.remove("_id");
        let alike = (id.is_some(), rest.to_vec().unwrap_or_default());
        branches.entry(alike).or_insert_with(|| (equal(&rest), Vec::new())).1.extend(id);
    }
    let all_have_ids = branches.keys().all(|(has_id, _)| *has_id);
    let all_ids = Vec::from_iter(branches.values().flat_map(|(_, ids)| ids.iter().cloned()));
    let branch = |(mut filter, ids): (Document, Vec<Bson>)| {
        filter.extend((!ids.is_empty()).then(|| ("_id".into(), doc! { "$in": ids }.into())));
        filter
    };
    let mut branches = Vec::from_iter(branches.into_values().map(branch));
    match branches.len() {
        1 => branches.remove(0),
        // The server then tries the branches only on the few documents that pass the first test.
        _ if all_have_ids => doc! { "_id": { "$in": all_ids }, "$or": branches },
        _ => doc! { "$or": branches },
    }
}
