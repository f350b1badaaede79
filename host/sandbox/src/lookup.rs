//! The interface `lookup`: reads by equality on keys, for deliveries and transformers.

use std::collections::HashMap;

use bson::spec::ElementType as Type;
use bson::{Bson, Document, doc};
use bytesize::ByteSize;
use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_core::key::{Collation, Key, texts};
use eclusa_core::message::LookupCache;
use eclusa_core::{Problem, Result, excerpt, problem};
use eclusa_guard::{Operation, key};
use indexmap::{IndexMap, IndexSet};

use crate::call::Call;
use crate::failure_cause::Interruption;
use crate::{Source, wit};

/// The most keys in a query, and bytes in a key. They keep a query far below the command limit.
const MAX_KEYS: usize = 2000;
const KEY_BYTES: usize = 4 << 10;

/// The host's approximate overhead in bytes for each key.
const KEY_COST: usize = 256;

/// What a call may look up, and what has been found for its batch.
#[derive(Clone)]
pub struct Lookups {
    pub source: Source,
    pub collections: Vec<String>,
    pub answers: LookupCache,
}

impl wit::lookup::Host for Call {
    async fn find(&mut self, collection: String, keys: Vec<u8>) -> wasmtime::Result<Vec<Vec<u8>>> {
        let lookups =
            self.lookups.clone().filter(|lookups| lookups.collections.contains(&collection));
        let lookups =
            lookups.ok_or_else(|| problem!("plugin_denied-lookup", name = excerpt(&collection)))?;
        let mut asked = Vec::new();
        let mut unknown = IndexMap::<_, IndexMap<_, _>>::new();
        for key in eclusa_guard::split(&keys) {
            let key = key.map_err(Problem::from)?.as_bytes();
            self.meter.hold(KEY_COST + key.len()).await?;
            asked.push(key);
            let paths = paths(key)?;
            if lookups.answers.get(&collection, key).is_none() {
                unknown.entry(paths).or_default().extend(searchable(key).map(|tree| (key, tree)));
            }
        }
        for (paths, keys) in unknown {
            for keys in Vec::from_iter(keys).chunks(MAX_KEYS) {
                self.fetch(&lookups, &collection, &paths, keys).await?;
            }
        }
        let mut answers = Vec::new();
        for key in asked {
            let documents = lookups.answers.get(&collection, key).unwrap_or_default();
            self.meter.hold(documents.len()).await?;
            answers.push(documents);
        }
        Ok(answers)
    }
}

impl Call {
    /// Queries these keys, which all have these paths, and caches the result for each key.
    async fn fetch(
        &mut self,
        lookups: &Lookups,
        collection: &str,
        paths: &[&str],
        keys: &[(&[u8], Document)],
    ) -> wasmtime::Result<()> {
        let _waiting = self.meter.waits.begin();
        let filter = match paths {
            [path] => {
                let values = keys.iter().flat_map(|(_, key)| key.values().cloned());
                doc! { *path: { "$in": Vec::from_iter(values) } }
            }
            _ => key::any_of(keys.iter().map(|(_, key)| key)),
        };
        let query = Operation::Find { filter, projection: None, sort: None, limit: None };
        let mut results =
            lookups.source.results(collection, query).await.map_err(Interruption::LookupFailed)?;

        let limit = self.caller.limits.memory;
        let too_large = || problem!("limit_exceeded-lookups", limit = ByteSize(limit as u64));
        let mut found = Vec::new();
        while let documents = results.next().await.map_err(Interruption::LookupFailed)?
            && !documents.is_empty()
        {
            found.extend(documents);
            if found.len() > limit {
                return Err(too_large().into());
            }
        }
        let found = eclusa_guard::split(&found).map(|document| Ok(document?.as_bytes()));
        let found = found.collect::<Result<Vec<_>>>()?;
        let keys = Vec::from_iter(keys.iter().map(|(key, _)| *key));
        let collation = lookups.collation(collection, paths, &keys, &found).await;
        let mut matches =
            Matches::new(paths, &keys, collation.map_err(Interruption::LookupFailed)?);
        for document in found {
            matches.add(document);
            if matches.bytes > limit {
                return Err(too_large().into());
            }
        }
        for (key, documents) in matches.found {
            lookups.answers.note(collection, key, documents);
        }
        self.meter.progress();
        Ok(())
    }
}

impl Lookups {
    /// The collection's collation for the strings in these keys and in the documents found.
    async fn collation(
        &self,
        collection: &str,
        paths: &[&str],
        keys: &[&[u8]],
        found: &[&[u8]],
    ) -> Result<Collation> {
        let Source::Database { reading, .. } = &self.source else { return Ok(Collation::Simple) };
        let mut all = IndexSet::from_iter(keys.iter().flat_map(|key| texts(Value::document(key))));
        if all.is_empty() || found.is_empty() || !reading.database.is_collated(collection).await? {
            return Ok(Collation::Simple);
        }
        for (document, path) in
            found.iter().flat_map(|doc| paths.iter().map(move |path| (doc, path)))
        {
            all.extend(values_at(Value::document(document), path).into_iter().flat_map(texts));
        }
        reading.database.collation_of(collection, &all).await
    }
}

/// Assigns the results of one query to the keys that they match.
struct Matches<'a> {
    paths: &'a [&'a str],
    collation: Collation,
    /// Each key, with its concatenated documents.
    found: Vec<(&'a [u8], Vec<u8>)>,
    /// Indices into `found`, by a key's value at the first path.
    by_first: HashMap<Key, Vec<usize>>,
    bytes: usize,
}

impl<'a> Matches<'a> {
    fn new(paths: &'a [&'a str], keys: &[&'a [u8]], collation: Collation) -> Self {
        let found = Vec::from_iter(keys.iter().map(|key| (*key, Vec::new())));
        let mut by_first = HashMap::<_, Vec<_>>::new();
        for (at, key) in keys.iter().enumerate() {
            if let Some((_, value)) = raw::fields(key).next() {
                by_first.entry(Key::of_value(value, &collation)).or_default().push(at);
            }
        }
        Self { paths, collation, found, by_first, bytes: 0 }
    }

    fn add(&mut self, document: &[u8]) {
        let compared = |value| Key::of_value(value, &self.collation);
        let keys_at = |path| values_at(Value::document(document), path).into_iter().map(compared);
        let values = Vec::from_iter(self.paths.iter().map(|path| Vec::from_iter(keys_at(path))));
        let candidates = values[0].iter().filter_map(|value| self.by_first.get(value));
        let mut candidates = Vec::from_iter(candidates.flatten().copied());
        candidates.sort_unstable();
        candidates.dedup();
        for at in candidates {
            let (key, documents) = &mut self.found[at];
            let mut others = raw::fields(key).zip(&values).skip(1);
            if others
                .all(|((_, value), values)| values.contains(&Key::of_value(value, &self.collation)))
            {
                documents.extend_from_slice(document);
                self.bytes += document.len();
            }
        }
    }
}

/// All the values that MongoDB would compare at `path`, including the items of arrays on the path.
fn values_at<'a>(parent: Value<'a>, path: &str) -> Vec<Value<'a>> {
    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    let named =
        || raw::field(parent.bytes, name).map_or(Vec::new(), |child| values_at(child, rest));
    let items = raw::fields(parent.bytes).map(|(_, item)| item);
    match (parent.kind, name) {
        (Type::Array, "") => items.collect(),
        (_, "") => vec![parent],
        (Type::EmbeddedDocument, _) => named(),
        (Type::Array, _) => {
            let embedded = items.filter(|item| item.kind == Type::EmbeddedDocument);
            embedded.flat_map(|item| values_at(item, path)).chain(named()).collect()
        }
        _ => Vec::new(),
    }
}

/// The paths of a key. The plugin chooses them, so an invalid path is the plugin's fault.
fn paths(key: &[u8]) -> Result<Vec<&str>> {
    let is_path = |path: &&str| path.split('.').count() <= 100 && eclusa_bson::is_path(path);
    let paths = raw::fields(key).map(|(path, _)| str::from_utf8(path).ok().filter(is_path));
    let paths = paths.collect::<Option<Vec<_>>>().filter(|paths| !paths.is_empty());
    paths.ok_or_else(|| problem!("plugin_denied-lookup_key"))
}

/// Decodes a key, whose values usually come from a payload. Returns `None`, so the key matches
/// nothing, if it is too large or MongoDB would not treat a value as a plain literal.
fn searchable(key: &[u8]) -> Option<Document> {
    let is_plain = |value: &Bson| match value {
        Bson::Null | Bson::Undefined | Bson::Array(_) | Bson::RegularExpression(_) => false,
        Bson::Document(fields) => !fields.keys().any(|name| name.starts_with('$')),
        _ => true,
    };
    key::decode(key).filter(|tree| key.len() <= KEY_BYTES && tree.values().all(is_plain))
}

#[cfg(test)]
mod tests {
    use bson::Decimal128;

    use super::*;

    fn is_match(key: Document, document: Document) -> bool {
        let key = key.to_vec().unwrap();
        let paths = paths(&key).unwrap();
        let mut matches = Matches::new(&paths, &[&key], Collation::Simple);
        let document = document.to_vec().unwrap();
        matches.add(&document);
        matches.found[0].1 == document
    }

    #[test]
    fn a_key_gets_the_documents_that_a_query_for_it_would() {
        let decimal: Decimal128 = "5.00".parse().unwrap();
        assert!(is_match(doc! { "n": 5.0 }, doc! { "n": decimal }));
        assert!(is_match(doc! { "n": 5 }, doc! { "n": [5_i64, 5] }));
        assert!(is_match(
            doc! { "a.b": 2, "c": "x" },
            doc! { "a": [{ "b": 1 }, { "b": 2 }], "c": "x" }
        ));
        assert!(is_match(doc! { "a.1": 2 }, doc! { "a": [1, 2] }));
        assert!(!is_match(doc! { "a": 1, "c": "x" }, doc! { "a": 1, "c": "X" }));
        assert!(!is_match(doc! { "a.b": 1 }, doc! { "a": 1 }));
    }

    #[test]
    fn a_value_is_never_an_operator_or_a_pattern() {
        let pattern =
            bson::Regex { pattern: ".".try_into().unwrap(), options: "".try_into().unwrap() };
        for value in [Bson::Null, doc! { "$ne": 1 }.into(), vec![1].into(), pattern.into()] {
            assert_eq!(searchable(&doc! { "a": value }.to_vec().unwrap()), None);
        }
    }
}
