//! Compares a database with its mirror's copy. It reads both servers, and asks Eclusa nothing.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bson::{Bson, Document, RawDocument, doc, rawdoc};
use futures_util::TryStreamExt;
use mongodb::Database;

/// The options that a copy with several origins does not take from any of them.
const NOT_SHARED: [&str; 6] =
    ["validator", "validationLevel", "validationAction", "capped", "size", "max"];

/// A source, and the copy that a database mirror keeps of it.
pub struct Comparison<'a> {
    /// The source.
    pub source: &'a Database,
    /// The copy.
    pub copy: &'a Database,
    /// The mirror's origin. What other origins have put in the copy is then no difference.
    pub origin: Option<&'a str>,
}

impl Comparison<'_> {
    /// The first difference of each collection or view that has one, by its name. Documents are
    /// compared byte for byte, and those of a capped collection in their natural order.
    pub async fn differences(&self) -> Result<BTreeMap<String, String>> {
        let mut copies = collections(self.copy).await?;
        let mut differences = BTreeMap::new();
        for (name, options) in collections(self.source).await? {
            let difference = match copies.remove(&name) {
                Some(copied) => self.collection(&name, options, copied).await?,
                None => Some("the copy lacks it".into()),
            };
            differences.extend(difference.map(|difference| (name, difference)));
        }
        if self.origin.is_none() {
            differences.extend(copies.into_keys().map(|name| (name, "the source lacks it".into())));
        }
        Ok(differences)
    }

    async fn collection(
        &self,
        name: &str,
        mut options: Document,
        copied: Document,
    ) -> Result<Option<String>> {
        options.remove("expireAfterSeconds");
        if self.origin.is_some() {
            NOT_SHARED.iter().for_each(|option| drop(options.remove(option)));
        }
        let difference = differ("the options", describe(&options), describe(&copied));
        if difference.is_some() || options.contains_key("viewOn") {
            return Ok(difference);
        }
        match self.documents(name, options.contains_key("capped")).await? {
            None => self.indexes(name).await,
            difference => Ok(difference),
        }
    }

    /// The first document that is not the same bytes in the copy of this collection.
    pub async fn documents(&self, name: &str, is_capped: bool) -> Result<Option<String>> {
        let order = if is_capped { "$natural" } else { "_id" };
        let find = async |database: &Database, filter| {
            database.collection::<Document>(name).find(filter).sort(doc! { order: 1 }).await
        };
        let of_origin = self.origin.map(|origin| doc! { "_id.origin": origin });
        let mut originals = find(self.source, doc! {}).await?;
        let mut copies = find(self.copy, of_origin.unwrap_or_default()).await?;
        loop {
            let original = originals.advance().await?.then(|| originals.current());
            let expected = original.map(|original| self.copy_of(original)).transpose()?;
            let found = copies.advance().await?.then(|| copies.current().as_bytes());
            if expected.as_deref() != found {
                return Ok(differ("a document", show(expected.as_deref()), show(found))
                    .or_else(|| Some(format!("other bytes for {}", show(found)))));
            }
            if found.is_none() {
                return Ok(None);
            }
        }
    }

    /// The bytes that the copy must hold for a document, whose first field is always `_id`.
    fn copy_of(&self, document: &RawDocument) -> Result<Vec<u8>> {
        let Some(origin) = self.origin else { return Ok(document.as_bytes().into()) };
        let id = document.get("_id")?.context("a document has no _id")?;
        let end_of_id = rawdoc! { "_id": id }.as_bytes().len() - 1;
        let mut bytes = rawdoc! { "_id": { "origin": origin, "id": id } }.into_bytes();
        bytes.pop();
        bytes.extend(&document.as_bytes()[end_of_id..]);
        let length = bytes.len() as u32;
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        Ok(bytes)
    }

    async fn indexes(&self, collection: &str) -> Result<Option<String>> {
        let mut expected = BTreeMap::new();
        for (mut name, mut index) in indexes(self.source, collection).await? {
            index.remove("expireAfterSeconds");
            if let Some(origin) = self.origin.filter(|_| is_unique(&index)) {
                name = format!("{name}@{origin}");
                let mut key = doc! { "_id.origin": 1 };
                key.extend(index.get_document("key")?.clone());
                index.insert("key", key);
            }
            expected.insert(name, index);
        }
        let mut found = indexes(self.copy, collection).await?;
        if let Some(origin) = self.origin {
            // An index that is not unique is shared, and so stays when one source drops it.
            found.retain(|name, index| match name.rsplit_once('@') {
                Some((_, owner)) => owner == origin,
                None => is_unique(index) || expected.contains_key(name),
            });
            // Such an index can say in several ways which documents it covers.
            for index in expected.values_mut().chain(found.values_mut()) {
                if is_unique(index) {
                    index.remove("partialFilterExpression");
                    index.remove("sparse");
                }
            }
        }
        let described = |indexes: &BTreeMap<_, _>, name| indexes.get(name).map(describe);
        Ok(expected.keys().chain(found.keys()).find_map(|name| {
            let [expected, found] = [&expected, &found].map(|all| described(all, name));
            differ(&format!("the index {name}"), format!("{expected:?}"), format!("{found:?}"))
        }))
    }
}

/// The options of each collection and view, less those that only repeat a default.
async fn collections(database: &Database) -> Result<BTreeMap<String, Document>> {
    let defaults =
        doc! { "validator": {}, "validationLevel": "strict", "validationAction": "error" };
    let mut collections = list(database, doc! { "listCollections": 1 }).await?;
    collections.retain(|name, _| !name.starts_with("system."));
    for entry in collections.values_mut() {
        let options = entry.get_document("options")?.clone().into_iter();
        *entry = options.filter(|(name, value)| defaults.get(name) != Some(value)).collect();
    }
    Ok(collections)
}

async fn indexes(database: &Database, collection: &str) -> Result<BTreeMap<String, Document>> {
    list(database, doc! { "listIndexes": collection }).await
}

/// The entries that a command lists, by their names.
async fn list(database: &Database, command: Document) -> Result<BTreeMap<String, Document>> {
    let entries: Vec<Document> = database.run_cursor_command(command).await?.try_collect().await?;
    let named = entries.into_iter().map(|mut entry| match entry.remove("name") {
        Some(Bson::String(name)) => Ok((name, entry)),
        _ => anyhow::bail!("{entry} has no name"),
    });
    named.collect()
}

/// Whether it keeps something other than `_id` unique.
fn is_unique(index: &Document) -> bool {
    index.contains_key("unique") && !index.contains_key("clustered")
}

/// The order of the options does not count, but that of the fields within each one does.
fn describe(options: &Document) -> String {
    let sorted = BTreeMap::from_iter(options);
    Vec::from_iter(sorted.iter().map(|(name, value)| format!("{name}: {value}"))).join(", ")
}

fn show(bytes: Option<&[u8]>) -> String {
    let Some(bytes) = bytes else { return "none".into() };
    let text = Document::from_reader(bytes)
        .map_or_else(|_| bytes.escape_ascii().to_string(), |document| document.to_string());
    format!("{text:.300}")
}

fn differ(what: &str, expected: String, found: String) -> Option<String> {
    (expected != found).then(|| format!("{what}: expected {expected}, found {found}"))
}
