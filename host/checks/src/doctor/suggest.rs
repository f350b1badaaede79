//! Looks at a database, and suggests a collector for each collection.

mod address;
mod field;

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

/// The newest documents that are looked at in each collection.
const SAMPLE: i32 = 200;

/// The collections that are looked at together.
const AT_ONCE: usize = 8;

/// What a database offers.
pub struct Suggestion {
    /// The connection's keys, with no secret.
    pub connection: Map<String, Value>,
    /// Its test, which has passed.
    pub test: ConnectionTest,
    /// What is odd about those keys.
    pub warnings: Vec<Problem>,
    /// In order of name.
    pub collections: Vec<(String, Result<CollectBy>)>,
}

/// How a collection is best collected.
pub enum CollectBy {
    /// By a watermark.
    Watermark {
        /// What it follows.
        field: WatermarkField,
        /// The commands of mongosh that make the indexes which it lacks.
        indexes: Vec<String>,
    },
    /// By a change stream, since no field will do.
    Watch,
    /// By a plain query, since it cannot be watched either.
    Plain,
}

/// `keys` are those of a connection, as in a file of the working folder. Its `uri` may also hold the
/// database and a credential. Nothing is saved, and nothing is written.
pub async fn suggest(mut keys: Map<String, Value>) -> Result<Suggestion> {
    let uri = keys.get("uri").and_then(Value::as_str).unwrap_or_default();
    Address::parse(uri)?.complete(&mut keys);
    let is_named = keys.contains_key("database");
    let mut warnings = Vec::new();
    if !is_named {
        let database = open(json!({ "database": "admin" }), &keys, &mut Vec::new())?;
        let found = database.databases().await;
        database.close().await;
        keys.insert("database".into(), only(found?)?.into());
    }
    let database = open(json!({}), &keys, &mut warnings)?;
    let looked = look(&database).await;
    database.close().await;
    keys.shift_remove("password");
    let (test, collections) = looked?;
    Ok(Suggestion { connection: keys, test, warnings, collections })
}

fn open(
    mut definition: Value,
    keys: &Map<String, Value>,
    warnings: &mut Vec<Problem>,
) -> Result<Arc<Database>> {
    for (key, value) in keys {
        definition[key] = value.clone();
    }
    // The password is in no file, whatever that origin would warn of.
    let given = take_secrets(&mut definition, &Origin::File(".".into()), &mut Vec::new())?;
    let connection = Connection::read(&definition, warnings)?;
    given.check(&connection)?;
    let secrets = Secrets {
        password: given.password.map(Secret::Given),
        client_key: given.client_key.map(Secret::Given),
    };
    Ok(Database::new(connection, secrets, Arc::default()))
}

fn only(mut names: Vec<String>) -> Result<String> {
    names.retain(|name| !matches!(name.as_str(), "admin" | "config" | "local"));
    match &names[..] {
        [name] => Ok(name.clone()),
        [] => Err(problem!("usage_invalid-no_database")),
        _ => Err(problem!(
            "usage_invalid-databases",
            names = names[..names.len().min(20)].join(", ")
        )),
    }
}

async fn look(
    database: &Arc<Database>,
) -> Result<(ConnectionTest, Vec<(String, Result<CollectBy>)>)> {
    let mut test = database.test().await;
    if let Some(problem) = test.problem.take() {
        return Err(problem);
    }
    let ways = stream::iter(database.collections().await?).map(async |name| {
        let way = way(database, &name).await;
        (name, way)
    });
    Ok((test, ways.buffered(AT_ONCE).collect().await))
}

async fn way(database: &Arc<Database>, collection: &str) -> Result<CollectBy> {
    let kind = database.kind(collection).await?;
    // A view or a time series has no index on `_id`, so sorting would scan it.
    let is_stored = kind.as_deref() == Some("collection");
    let sample = database.scalars(collection, is_stored, SAMPLE).await?;
    let now = jiff::Timestamp::now() + Duration::from_secs(60);
    let Some(field) = WatermarkField::choose(&sample, is_stored, now.as_millisecond()) else {
        let can_watch = is_stored && database.server().await?.has(Feature::ChangeStreams);
        return Ok(if can_watch { CollectBy::Watch } else { CollectBy::Plain });
    };
    let lacking = index::check(database, collection, kind.as_deref(), &[field.search()]).await?;
    let command = |problem: &Problem| Some(problem.details().get("command")?.as_str()?.to_owned());
    Ok(CollectBy::Watermark { field, indexes: lacking.iter().filter_map(command).collect() })
}
