//! Read-only queries about the server's collections and the user's privileges.

use std::collections::BTreeSet;

use bson::spec::ElementType;
use bson::{Bson, Document, RawDocumentBuf, doc};
use eclusa_core::server::Feature;
use eclusa_core::{Code, Result, key, problem};
use futures_util::{StreamExt, TryStreamExt};
use mongodb::options::ReadPreference;
use serde::Deserialize;

use crate::{Database, Failure};

/// How many documents are sampled before the whole collection is searched for a type.
const TYPE_SAMPLE: i32 = 100;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Index {
    pub name: String,
    pub key: Document,
    /// In an older index, `unique` and `sparse` may be numbers.
    unique: Option<Bson>,
    sparse: Option<Bson>,
    pub hidden: bool,
    pub partial_filter_expression: Document,
    pub collation: Document,
    /// Set for a TTL index.
    pub expire_after_seconds: Option<f64>,
}

impl Index {
    pub fn on_id() -> Self {
        Self { name: "_id_".into(), key: doc! { "_id": 1 }, ..Self::default() }
    }

    /// False for the `_id` index, which does not report the option.
    pub fn is_unique(&self) -> bool {
        is_set(self.unique.as_ref())
    }

    pub fn is_sparse(&self) -> bool {
        is_set(self.sparse.as_ref())
    }

    /// Whether both hold the same fields of the same documents.
    pub fn covers_same(&self, other: &Self) -> bool {
        self.key.len() == other.key.len()
            && self.key.keys().all(|path| other.key.contains_key(path))
            && self.is_sparse() == other.is_sparse()
            && key::are_equal(&self.partial_filter_expression, &other.partial_filter_expression)
    }

    /// Whether this index refuses the same documents as a unique one, whatever its name and order.
    pub fn enforces(&self, unique: &Self) -> bool {
        self.is_unique() && self.covers_same(unique) && self.collation == unique.collation
    }
}

fn is_set(option: Option<&Bson>) -> bool {
    option.is_some_and(|value| *value != false.into())
}

#[derive(Deserialize)]
pub struct Privileges(Vec<Privilege>);

#[derive(Deserialize)]
struct Privilege {
    resource: Document,
    actions: Vec<String>,
}

impl Privileges {
    pub fn allow(&self, action: &str, database: &str, collection: &str) -> bool {
        self.0.iter().any(|Privilege { resource, actions }| {
            let covers = |key, name| {
                resource.get_str(key).is_ok_and(|given| given.is_empty() || given == name)
            };
            (resource.contains_key("anyResource")
                || covers("db", database) && covers("collection", collection))
                && actions.iter().any(|given| given == action || given == "anyAction")
        })
    }
}

impl Database {
    /// `None` if no user is signed in, or the server does not report privileges.
    pub async fn privileges(&self) -> Result<Option<Privileges>> {
        if !self.server().await?.has(Feature::Privileges) {
            return Ok(None);
        }
        let status =
            self.admin_command(doc! { "connectionStatus": 1, "showPrivileges": true }).await?;
        let Ok(info) = status.get_document("authInfo") else { return Ok(None) };
        let is_signed_in =
            info.get_array("authenticatedUsers").is_ok_and(|users| !users.is_empty());
        let privileges = info.get("authenticatedUserPrivileges").filter(|_| is_signed_in);
        Ok(privileges.and_then(|all| bson::deserialize_from_bson(all.clone()).ok()))
    }

    /// `collection`, `view` or `timeseries`; `None` if it does not exist.
    pub async fn kind(&self, collection: &str) -> Result<Option<String>> {
        let listed = self.first_listed(doc! { "name": collection }).await?;
        Ok(listed.map(|entry| entry.get_str("type").unwrap_or("collection").to_owned()))
    }

    /// Whether no document matches. A collection that does not exist is empty.
    pub async fn is_empty(&self, collection: &str, filter: Document) -> Result<bool> {
        let first =
            [doc! { "$match": filter }, doc! { "$limit": 1 }, doc! { "$project": { "_id": 1 } }];
        Ok(self.kind(collection).await?.is_none()
            || self.aggregate(collection, first.into()).await?.is_empty())
    }

    pub async fn indexes(&self, collection: &str) -> Result<Vec<Index>> {
        let command = doc! { "listIndexes": collection };
        let listed = self.run_read(|database| async move {
            database.run_cursor_command(command).await?.with_type().try_collect().await
        });
        listed.await.map_err(|failure| match failure.problem.kind() {
            Code::PermissionDenied => problem!("permission_denied-indexes", name = collection),
            _ => failure.problem,
        })
    }

    /// The type at `path`, as `$type` names it, and any text there, in each of the first `sample`
    /// documents in this `order`.
    pub async fn sample(
        &self,
        collection: &str,
        path: &str,
        order: Option<Document>,
        sample: i32,
    ) -> Result<Vec<(String, Option<String>)>> {
        let value = format!("${path}");
        let kind = doc! { "$type": &value };
        let text = doc! { "$cond": [{ "$eq": [&kind, "string"] }, value, null] };
        let sampling = [
            doc! { "$limit": sample },
            doc! { "$project": { "_id": 0, "kind": kind, "text": text } },
        ];
        let sort = order.map(|order| doc! { "$sort": order });
        let rows =
            self.aggregate(collection, Vec::from_iter(sort.into_iter().chain(sampling))).await?;
        let text = |row: &RawDocumentBuf, name| Some(row.get_str(name).ok()?.to_owned());
        Ok(rows.iter().filter_map(|row| Some((text(row, "kind")?, text(row, "text")))).collect())
    }

    /// The name of `kind` and the names of the types stored at `path`, if some documents have a
    /// value there but none has a value that could equal a value of type `kind`.
    pub async fn other_type(
        &self,
        collection: &str,
        path: &str,
        kind: ElementType,
    ) -> Result<Option<(&'static str, String)>> {
        let (type_name, equals): (_, &[_]) = match kind {
            ElementType::Int32
            | ElementType::Int64
            | ElementType::Double
            | ElementType::Decimal128 => ("number", &["int", "long", "double", "decimal"]),
            ElementType::String => ("string", &["string", "symbol"]),
            ElementType::ObjectId => ("objectId", &["objectId"]),
            ElementType::DateTime => ("date", &["date"]),
            ElementType::Binary => ("binData", &["binData"]),
            ElementType::Boolean => ("bool", &["bool"]),
            ElementType::EmbeddedDocument => ("object", &["object"]),
            _ => return Ok(None),
        };
        let sample = self.sample(collection, path, None, TYPE_SAMPLE).await?;
        let found = sample.iter().map(|(kind, _)| kind.as_str());
        let found = BTreeSet::from_iter(found.filter(|kind| !matches!(*kind, "missing" | "null")));
        if found.is_empty() || found.iter().any(|kind| equals.contains(kind)) {
            return Ok(None);
        }
        let any = [
            doc! { "$match": { path: { "$type": type_name } } },
            doc! { "$limit": 1 },
            doc! { "$count": "n" },
        ];
        let has_none = self.aggregate(collection, any.into()).await?.is_empty();
        Ok(has_none.then(|| (type_name, Vec::from_iter(found).join(", "))))
    }

    /// Samples documents, and keeps the top-level fields that could be a date or a sequence. With
    /// `last_first`, the sample has the greatest `_id`s.
    pub async fn scalars(
        &self,
        collection: &str,
        last_first: bool,
        sample: i32,
    ) -> Result<Vec<Document>> {
        let kind = doc! { "$type": "$$this.v" };
        let text = doc! { "$cond": [{ "$eq": [&kind, "string"] }, "$$this.v", ""] };
        let is_scalar = doc! { "$and": [
            { "$in": [&kind, ["date", "objectId", "int", "long", "string"]] },
            { "$lte": [{ "$strLenBytes": text }, 40] },
        ] };
        let fields = doc! { "input": { "$objectToArray": "$$ROOT" }, "cond": is_scalar };
        let sort = last_first.then(|| doc! { "$sort": { "_id": -1 } });
        let sampling = [
            doc! { "$limit": sample },
            doc! { "$project": { "_id": 0, "own": { "$arrayToObject": { "$filter": fields } } } },
        ];
        let rows = self.aggregate(collection, sort.into_iter().chain(sampling).collect()).await?;
        let fields = |row: &RawDocumentBuf| Document::try_from(row.get_document("own").ok()?).ok();
        Ok(rows.iter().filter_map(fields).collect())
    }

    pub async fn databases(&self) -> Result<Vec<String>, Failure> {
        self.run_read(|database| async move { database.client().list_database_names().await }).await
    }

    /// Runs a pipeline that the host wrote, and returns all its results.
    pub(crate) async fn aggregate(
        &self,
        collection: &str,
        stages: Vec<Document>,
    ) -> Result<Vec<RawDocumentBuf>> {
        let timeout = self.connection.timeout.min(self.known().longest_aggregate());
        let rows = self.run_read(|database| {
            let collection = database.collection::<Document>(collection);
            async move {
                let rows =
                    collection.aggregate(stages).selection_criteria(ReadPreference::Primary.into());
                let mut cursor = rows.max_time(timeout).await?;
                let mut rows = Vec::new();
                while cursor.advance().await? {
                    rows.push(cursor.current().to_owned());
                }
                Ok(rows)
            }
        });
        Ok(rows.await?)
    }

    /// The name and type of the first collection that matches and that the user may see.
    pub(crate) async fn first_listed(&self, filter: Document) -> Result<Option<Document>, Failure> {
        Ok(self.listed(filter, 1).await?.pop())
    }

    /// The collections that a job could use, sorted by name.
    pub async fn collections(&self) -> Result<Vec<String>, Failure> {
        let listed = self.listed(doc! {}, usize::MAX).await?;
        let names = listed.iter().filter_map(|entry| entry.get_str("name").ok());
        let is_open = |name: &&str| !name.starts_with("system.") && !name.starts_with("eclusa.");
        let mut names = Vec::from_iter(names.filter(is_open).map(str::to_owned));
        names.sort();
        Ok(names)
    }

    async fn listed(&self, filter: Document, limit: usize) -> Result<Vec<Document>, Failure> {
        let mut command = doc! { "listCollections": 1, "filter": filter, "nameOnly": true };
        if self.has(Feature::Privileges) {
            command.insert("authorizedCollections", true);
        }
        self.run_read(|database| async move {
            database.run_cursor_command(command).await?.take(limit).try_collect().await
        })
        .await
    }
}
