//! Finds the document that holds the unique key on which a write has collided.
//!
//! A query cannot name that document: it also matches a value inside an array, or two values from
//! different items of one. So the index itself is read, at the key that the server has reported.

use bson::raw::cstr;
use bson::spec::ElementType as Type;
use bson::{Document, RawDocument, RawDocumentBuf, doc, rawdoc};
use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_core::key::{Collation, Key};
use eclusa_core::server::Topology;
use mongodb::error::Error;

use crate::writer::Writer;
use crate::{Failure, Index};

/// A path of an index, and its value.
type Part<'a> = (&'a [u8], Value<'a>);

/// What a duplicate key error says.
#[derive(Clone, Debug)]
pub(crate) struct Collision {
    /// The index's name.
    pub(crate) index: String,
    /// The key as the index stores it. Under a collation, each string is a sort key.
    key: Vec<u8>,
}

impl Collision {
    /// `None` if the reply has no duplicate key error, or the server does not report the key.
    pub(crate) fn in_reply(reply: &RawDocument) -> Option<Box<Self>> {
        let error = items(reply.as_bytes(), "writeErrors").next();
        let error = error.map_or(reply.as_bytes(), |error| error.bytes);
        let reported = raw::field(error, "keyValue")?.as_document()?;
        // The server gives a string that is not UTF-8 in hexadecimal.
        let mut is_hex = items(error, "hexEncoded").map(|flag| flag == Value::TRUE);
        let parts = raw::fields(reported).map(|(path, value)| match is_hex.next() {
            Some(true) => {
                Some((path, value.kind, raw::string(&hex::decode(value.as_str()?).ok()?)))
            }
            _ => Some((path, value.kind, value.bytes.to_vec())),
        });
        let parts: Vec<_> = parts.collect::<Option<_>>()?;
        let parts = parts.iter().map(|(path, kind, bytes)| (*path, Value { kind: *kind, bytes }));
        let key = raw::document(parts);
        // The error of a clustered collection names no index.
        let index = match raw::fields(&key).map(|(path, _)| path).eq([b"_id"]) {
            true => Index::on_id().name,
            false => index_name(&String::from_utf8_lossy(raw::field(error, "errmsg")?.bytes))?,
        };
        Some(Box::new(Self { index, key }))
    }

    pub(crate) fn is_on_id(&self) -> bool {
        self.index == Index::on_id().name
    }

    /// Whether a key of the index has the same first `count` parts as this one.
    fn starts_like(&self, key: &[u8], count: usize) -> bool {
        let start = |key| Key::new(raw::fields(key).take(count), &Collation::Simple);
        start(key) == start(&self.key)
    }
}

/// The search for the holder of one key.
struct Search<'a> {
    writer: &'a Writer<'a>,
    collision: &'a Collision,
    index: &'a Index,
    is_sharded: bool,
}

impl Writer<'_> {
    /// A filter for the one document with which `replacement` has collided. `None` if that document
    /// is gone, cannot be told apart from another, or may hold the key at the source too.
    pub(crate) async fn holder(
        &self,
        collision: &Collision,
        replacement: &RawDocument,
    ) -> Result<Option<Document>, Failure> {
        let is_sharded = self.database.server().await?.topology() == Topology::Sharded;
        self.check_fence()?;
        let indexes = self.database.indexes(self.target.collection).await;
        let mut indexes = indexes.map_err(Failure::blocked)?.into_iter();
        let is_on_id = collision.is_on_id();
        let index = indexes.find(|index| match is_on_id {
            true => index.key == Index::on_id().key,
            false => index.name == collision.index,
        });
        let Some(index) = &index else { return Ok(None) };
        if !is_on_id {
            let Some(source) = self.target.source else { return Ok(None) };
            let original = source.original().await.map_err(Failure::blocked)?;
            if !original.is_some_and(|original| original.has(index)) {
                return Ok(None);
            }
        }
        let search = Search { writer: self, collision, index, is_sharded };
        match search.run(replacement, is_on_id).await {
            Err(failure) if failure.may_blame_content() => Ok(None),
            holder => holder,
        }
    }
}

impl Search<'_> {
    async fn run(
        &self,
        replacement: &RawDocument,
        is_on_id: bool,
    ) -> Result<Option<Document>, Failure> {
        let Some(key) = self.key_in(replacement).await? else { return Ok(None) };
        let holder = match is_on_id {
            true => self.only_match(&key).await?,
            false => match self.first_entry(&key).await {
                // The server does not let a query read a hidden index, or start at `MaxKey`.
                Err(failure) if failure.may_blame_content() => self.only_match(&key).await?,
                entry => entry?,
            },
        };
        Ok(holder.and_then(|holder| {
            // An `_id` may repeat across shards. A unique index there starts with the shard key.
            let id = (&b"_id"[..], raw::field(&holder, "_id")?);
            let others = key.into_iter().filter(|(path, _)| self.is_sharded && *path != b"_id");
            Document::try_from(equal_to(others.chain([id])).ok()?).ok()
        }))
    }

    /// The reported key, with the replacement's own values in the place of any sort keys.
    async fn key_in<'k>(
        &'k self,
        replacement: &'k RawDocument,
    ) -> Result<Option<Vec<Part<'k>>>, Failure> {
        let mut key = Vec::new();
        for (path, reported) in raw::fields(&self.collision.key) {
            let may_hold_text =
                matches!(reported.kind, Type::String | Type::EmbeddedDocument | Type::Array);
            let candidates = if may_hold_text && !self.index.collation.is_empty() {
                values_at(Value::document(replacement.as_bytes()), &String::from_utf8_lossy(path))
            } else {
                vec![reported]
            };
            let Some((last, others)) = candidates.split_last() else { return Ok(None) };
            let mut value = *last;
            for other in others {
                if self.first_entry(&[&key[..], &[(path, *other)]].concat()).await?.is_some() {
                    value = *other;
                    break;
                }
            }
            key.push((path, value));
        }
        Ok(Some(key))
    }

    /// The document of the index's first entry that starts with `prefix`, if the reported key
    /// starts with the same.
    async fn first_entry(&self, prefix: &[Part<'_>]) -> Result<Option<Vec<u8>>, Failure> {
        let rest = self.index.key.iter().skip(prefix.len()).map(|(path, direction)| {
            let is_descending = direction.to_string().starts_with('-');
            let kind = if is_descending { Type::MaxKey } else { Type::MinKey };
            (path.as_bytes(), Value { kind, bytes: &[] })
        });
        let min = raw::document(prefix.iter().copied().chain(rest));
        // Each shard has an index of its own, so a filter must choose the shard.
        let filter = equal_to(prefix.iter().copied().filter(|_| self.is_sharded));
        let options = filter.and_then(|filter| {
            Ok(rawdoc! {
                "filter": filter,
                "hint": self.index.name.as_str(),
                "min": RawDocumentBuf::from_bytes(min)?,
                "projection": { "_id": 1, "key": { "$meta": "indexKey" } },
                "limit": 1,
            })
        });
        Ok(self.find(options).await?.pop().filter(|entry| {
            let key = raw::field(entry, "key");
            key.is_some_and(|key| self.collision.starts_like(key.bytes, prefix.len()))
        }))
    }

    /// The document that a query for the key matches, unless it matches several.
    async fn only_match(&self, key: &[Part<'_>]) -> Result<Option<Vec<u8>>, Failure> {
        let options = equal_to(key.iter().copied()).and_then(|filter| {
            let partial = RawDocumentBuf::try_from(&self.index.partial_filter_expression)?;
            Ok(rawdoc! { "filter": { "$and": [filter, partial] }, "projection": { "_id": 1 }, "limit": 2 })
        });
        let mut found = self.find(options).await?;
        Ok(found.pop().filter(|_| found.is_empty()))
    }

    /// Runs `find` on the primary, under the index's collation.
    async fn find(
        &self,
        options: bson::error::Result<RawDocumentBuf>,
    ) -> Result<Vec<Vec<u8>>, Failure> {
        let Writer { database, target, .. } = self.writer;
        let simple = doc! { "locale": "simple" };
        let collation = Some(&self.index.collation).filter(|collation| !collation.is_empty());
        let command = options.and_then(|options| {
            let mut command = rawdoc! { "find": target.collection, "singleBatch": true };
            command.append(
                cstr!("collation"),
                RawDocumentBuf::try_from(collation.unwrap_or(&simple))?,
            );
            let fields = raw::fields(command.as_bytes()).chain(raw::fields(options.as_bytes()));
            RawDocumentBuf::from_bytes(raw::document(fields))
        });
        let command = command.map_err(|error| database.explain(&Error::from(error)))?;
        self.writer.check_fence()?;
        let reply = database
            .run_read(|database| async move { database.run_raw_command(command).as_raw().await });
        let reply = reply.await?;
        Ok(items(reply.as_bytes(), "cursor.firstBatch").map(|found| found.bytes.to_vec()).collect())
    }
}

/// The name comes before the key, which is user data. It may hold spaces.
fn index_name(message: &str) -> Option<String> {
    let (name, _) = message.split_once(" index: ")?.1.split_once(" dup key: {")?;
    Some(name.split_once(" collation: {").map_or(name, |(name, _)| name).into())
}

/// Every value that an index on `path` may take from `value`, and perhaps a few more.
fn values_at<'a>(value: Value<'a>, path: &str) -> Vec<Value<'a>> {
    let items = raw::fields(value.bytes).map(|(_, item)| item);
    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    let by_name = || raw::field(value.bytes, name).map(|inner| values_at(inner, rest));
    match value.kind {
        Type::Array if path.is_empty() => items.chain([value]).collect(),
        _ if path.is_empty() => vec![value],
        Type::Array => items
            .flat_map(|item| values_at(item, path))
            .chain(by_name().unwrap_or_default())
            .collect(),
        Type::EmbeddedDocument => by_name().unwrap_or_default(),
        _ => Vec::new(),
    }
}

/// A filter for these values. No query may name `undefined`, which is the key of an empty array.
fn equal_to<'a>(key: impl Iterator<Item = Part<'a>>) -> bson::error::Result<RawDocumentBuf> {
    RawDocumentBuf::from_bytes(raw::equal_to(
        key.filter(|(_, value)| value.kind != Type::Undefined),
    ))
}

/// The items of the array at `path`.
fn items<'a>(document: &'a [u8], path: &str) -> impl Iterator<Item = Value<'a>> + use<'a> {
    let array = raw::get(document, path).map_or(&[][..], |array| array.bytes);
    raw::fields(array).map(|(_, item)| item)
}
