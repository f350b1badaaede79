//! Looks at a database, and suggests a collector for each collection, or a mirror of them all.

mod address;
mod field;
mod mirror;

use std::sync::Arc;
use std::time::Duration;

use eclusa_config::{Connection, Origin, take_secrets};
use eclusa_core::server::Feature;
use eclusa_core::{Problem, Result, problem};
use eclusa_mongo::{ConnectionTest, Database, Secret, Secrets};
use futures_util::{StreamExt, stream};
use serde_json::{Map, Value, json};

use self::address::Address;
pub use self::field::WatermarkField;
use super::index;

const SAMPLE_SIZE: i32 = 200;

/// The most databases that a problem lists.
const MAX_NAMES: usize = 20;

const CONCURRENCY: usize = 8;

/// A tested connection, and how to collect each of its collections.
pub struct Suggestion {
    /// The connection's keys, with no secret.
    pub connection: Map<String, Value>,
    /// The connection test. It has passed, except that the database of a copy may not exist yet.
    pub test: ConnectionTest,
    /// Warnings about the connection's keys.
    pub warnings: Vec<Problem>,
    /// In order of name.
    pub collections: Vec<(String, Result<CollectBy>)>,
}

/// How a collection is best collected.
pub enum CollectBy {
    /// By a watermark.
    Watermark {
        /// The field that the watermark follows.
        field: WatermarkField,
        /// The mongosh commands that create the missing indexes.
        indexes: Vec<String>,
    },
    /// By a change stream, since no field suits a watermark.
    Watch,
    /// By a plain query, since the collection cannot be watched either.
    Plain,
}

/// Suggests a collector for each collection, and writes nothing. `keys` are a connection's, as in a
/// file of the working folder. Its `uri` may also hold the database and a credential.
///
/// # Errors
///
/// Fails if `keys` are invalid, the connection test or a listing fails, or no database is named and
/// the user does not see exactly one. An error in one collection is returned in its entry.
pub async fn suggest(keys: Map<String, Value>) -> Result<Suggestion> {
    let (database, mut suggestion) = connect(keys, None).await?;
    let collections = choose_methods(&database).await;
    database.close().await;
    suggestion.collections = collections?;
    Ok(suggestion)
}

/// Opens and tests a connection, which the caller must close.
///
/// For a mirror's copy, `copy_of` is the source's database. That is then the default name, and the
/// database need not exist yet.
async fn connect(
    mut keys: Map<String, Value>,
    copy_of: Option<&Value>,
) -> Result<(Arc<Database>, Suggestion)> {
    let uri = keys.get("uri").and_then(Value::as_str).unwrap_or_default();
    Address::parse(uri)?.complete(&mut keys);
    if let Some(name) = copy_of {
        keys.entry("database").or_insert(name.clone());
    }
    if !keys.contains_key("database") {
        let database = open(json!({ "database": "admin" }), &keys, &mut Vec::new())?;
        let found = database.databases().await;
        database.close().await;
        keys.insert("database".into(), only_database(found?)?.into());
    }
    let mut warnings = Vec::new();
    let database = open(json!({}), &keys, &mut warnings)?;
    let test = database.test().await;
    let is_new_copy =
        |problem: &Problem| copy_of.is_some() && problem.code() == "database_not_found";
    if let Some(problem) = test.problem.clone().filter(|problem| !is_new_copy(problem)) {
        database.close().await;
        return Err(problem);
    }
    keys.shift_remove("password");
    Ok((database, Suggestion { connection: keys, test, warnings, collections: Vec::new() }))
}

fn open(
    mut definition: Value,
    keys: &Map<String, Value>,
    warnings: &mut Vec<Problem>,
) -> Result<Arc<Database>> {
    for (key, value) in keys {
        definition[key] = value.clone();
    }
    // The password is not in a file, so the warnings for that origin are dropped.
    let given = take_secrets(&mut definition, &Origin::File(".".into()), &mut Vec::new())?;
    let connection = Connection::read(&definition, warnings)?;
    given.check(&connection)?;
    let secrets = Secrets {
        password: given.password.map(Secret::Given),
        client_key: given.client_key.map(Secret::Given),
    };
    Ok(Database::new(connection, secrets, Arc::default()))
}

fn only_database(mut names: Vec<String>) -> Result<String> {
    names.retain(|name| !matches!(name.as_str(), "admin" | "config" | "local"));
    names.truncate(MAX_NAMES);
    match &names[..] {
        [name] => Ok(name.clone()),
        [] => Err(problem!("usage_invalid-no_database")),
        _ => Err(problem!("usage_invalid-databases", names = names.join(", "))),
    }
}

async fn choose_methods(database: &Arc<Database>) -> Result<Vec<(String, Result<CollectBy>)>> {
    let methods = stream::iter(database.collections().await?).map(async |name| {
        let method = choose_method(database, &name).await;
        (name, method)
    });
    Ok(methods.buffered(CONCURRENCY).collect().await)
}

async fn choose_method(database: &Arc<Database>, collection: &str) -> Result<CollectBy> {
    let kind = database.kind(collection).await?;
    // A view or a time series has no index on `_id`, so sorting would scan it.
    let is_stored = kind.as_deref() == Some("collection");
    let sample = database.scalars(collection, is_stored, SAMPLE_SIZE).await?;
    let now = jiff::Timestamp::now() + Duration::from_secs(60);
    let Some(field) = WatermarkField::choose(&sample, is_stored, now.as_millisecond()) else {
        let can_watch = is_stored && database.server().await?.has(Feature::ChangeStreams);
        return Ok(if can_watch { CollectBy::Watch } else { CollectBy::Plain });
    };
    let lacking = index::check(database, collection, kind.as_deref(), &[field.search()]).await?;
    let command = |problem: &Problem| Some(problem.details().get("command")?.as_str()?.to_owned());
    Ok(CollectBy::Watermark { field, indexes: lacking.iter().filter_map(command).collect() })
}
