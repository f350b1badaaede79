//! Compares the unique indexes, TTL indexes and validator of a mirror's copy with its source's.

use bson::{Bson, Document, doc};
use eclusa_core::key::are_equal;
use eclusa_core::{Problem, Result, problem};
use eclusa_engine::application::{Host, Job};
use eclusa_engine::destination::Sink;
use eclusa_engine::destination::mirror::{keeps_shape, sole_source};
use eclusa_mongo::{Database, Index};
use eclusa_sandbox::Capability;
use serde_json::json;

use super::is_archive;

/// The options of a collection that say how it is validated.
const VALIDATION: [&str; 3] = ["validator", "validationLevel", "validationAction"];

/// What a collection enforces.
struct Constraints {
    exists: bool,
    indexes: Vec<Index>,
    /// `None` if the server does not report a collection's options to this user.
    validation: Option<Document>,
}

/// A problem's entry, the index that it concerns, and the mongosh command that fixes it.
type Mismatch<'a> = (&'static str, &'a str, String);

/// A problem for each mismatch, with the command that fixes it in the mirror's server. There is none
/// unless the collector is a watch and the delivery is a mirror.
pub(crate) async fn compare(
    host: &Host,
    collector: &Job,
    mirror: &Job<Sink>,
) -> Result<Vec<Problem>> {
    // A database mirror keeps these itself. With an origin, each source has rules of its own.
    let is_managed = mirror.config.is_of_mirror() || mirror.step.origin().is_some();
    if is_managed || !mirror.step.has(Capability::Mirror) || !collector.step.has(Capability::Events)
    {
        return Ok(Vec::new());
    }
    let name = &mirror.config.collection;
    let source = Constraints::of(&collector.database, &collector.config.collection).await?;
    let copy = Constraints::of(&mirror.database, name).await?;
    if !source.exists {
        return Ok(Vec::new());
    }
    let database = format!("db.getSiblingDB({})", json!(mirror.database.connection.database));
    let collection = format!("{database}.getCollection({})", json!(name));
    let drop = |index: &Index| format!("{collection}.dropIndex({})", json!(index.name));

    let mut mismatches = Vec::<Mismatch>::new();
    for index in copy.indexes.iter().filter(|index| expires_sooner(index, &source)) {
        mismatches.push(("constraint_differs-ttl", &index.name, drop(index)));
    }
    if keeps_shape(collector, mirror) {
        for index in copy.unique() {
            if is_archive(collector) {
                mismatches.push(("constraint_differs-archive", &index.name, drop(index)));
            } else if !source.enforces(index) {
                mismatches.push(("constraint_differs-extra_unique", &index.name, drop(index)));
            }
        }
        // Values may repeat in a copy that holds more than its source does.
        let lacking = Vec::from_iter(source.unique().filter(|index| !copy.enforces(index)));
        if !lacking.is_empty()
            && !collector.step.has(Capability::Partial)
            && sole_source(host, mirror).await?.is_some()
        {
            for index in lacking {
                let in_the_way = copy.indexes.iter().filter(|other| {
                    !other.is_unique()
                        && (other.name == index.name || are_equal(&other.key, &index.key))
                });
                let mut steps = Vec::from_iter(in_the_way.map(drop));
                steps.push(format!("{collection}.{}", create(index)));
                mismatches.push(("constraint_differs-unique", &index.name, steps.join("; ")));
            }
        }
        if let Some((entry, command)) = validator_command(name, &source, &copy) {
            mismatches.push((entry, "", format!("{database}.runCommand({})", literal(&command))));
        }
    }
    let job = &mirror.config.name;
    let describe = |(entry, index, command): Mismatch| {
        problem!(entry, job = job, name = name, index = index, command = command)
    };
    Ok(mismatches.into_iter().map(describe).collect())
}

impl Constraints {
    async fn of(database: &Database, collection: &str) -> Result<Self> {
        let Some(listing) = database.listing(collection).await? else {
            return Ok(Self { exists: false, indexes: Vec::new(), validation: Some(doc! {}) });
        };
        let validation = listing.get_document("options").ok().map(|options| {
            let options = options.clone().into_iter();
            options.filter(|(name, _)| VALIDATION.contains(&name.as_str())).collect()
        });
        Ok(Self { exists: true, indexes: database.indexes(collection).await?, validation })
    }

    /// The index on `_id` is left out, since every collection has it.
    fn unique(&self) -> impl Iterator<Item = &Index> {
        self.indexes.iter().filter(|index| index.is_unique() && index.name != Index::on_id().name)
    }

    fn enforces(&self, index: &Index) -> bool {
        self.unique().any(|other| other.enforces(index))
    }

    fn validator(&self) -> Option<Document> {
        Some(self.validation.as_ref()?.get_document("validator").cloned().unwrap_or_default())
    }
}

/// Whether this TTL index can delete a document that the source still holds.
fn expires_sooner(index: &Index, source: &Constraints) -> bool {
    let Some(seconds) = index.expire_after_seconds else { return false };
    !source.indexes.iter().any(|other| {
        other.covers_same(index) && other.expire_after_seconds.is_some_and(|at| at <= seconds)
    })
}

/// The problem's entry and the command, if the copy's validator is not the source's.
fn validator_command(
    name: &str,
    source: &Constraints,
    copy: &Constraints,
) -> Option<(&'static str, Document)> {
    let (wanted, found) = source.validator().zip(copy.validator())?;
    if are_equal(&wanted, &found) {
        return None;
    }
    let verb = if copy.exists { "collMod" } else { "create" };
    let mut command = doc! { verb: name, "validator": {} };
    command.extend(source.validation.clone()?);
    let entry = match found.is_empty() {
        true => "constraint_differs-validator",
        false => "constraint_differs-other_validator",
    };
    Some((entry, command))
}

/// The mongosh call that creates this unique index.
fn create(index: &Index) -> String {
    let mut options = doc! { "name": &index.name, "unique": true };
    options.extend(index.is_sparse().then(|| ("sparse".to_owned(), Bson::from(true))));
    let parts = [
        ("partialFilterExpression", &index.partial_filter_expression),
        ("collation", &index.collation),
    ];
    for (name, part) in parts.into_iter().filter(|(_, part)| !part.is_empty()) {
        options.insert(name, part);
    }
    format!("createIndex({}, {})", literal(&index.key), literal(&options))
}

/// A document as mongosh reads it.
fn literal(document: &Document) -> String {
    fn is_json(value: &Bson) -> bool {
        match value {
            Bson::Document(fields) => fields.values().all(is_json),
            Bson::Array(items) => items.iter().all(is_json),
            value => !value.clone().into_relaxed_extjson().is_object(),
        }
    }
    let value = Bson::from(document);
    match is_json(&value) {
        true => value.into_relaxed_extjson().to_string(),
        false => format!("EJSON.deserialize({})", value.into_relaxed_extjson()),
    }
}
