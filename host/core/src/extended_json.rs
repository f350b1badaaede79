//! The host's own Extended JSON conversions, for keys and settings.

use bson::{Bson, Document};
use serde_json::{Map, Value, json};

use crate::{Problem, Result, excerpt, problem};

pub fn to_bson(object: Map<String, Value>) -> Result<Vec<u8>> {
    let encoded = Document::try_from(object).and_then(|document| document.to_vec());
    encoded.map_err(|error| invalid(&error.to_string()))
}

pub fn invalid(cause: &str) -> Problem {
    problem!("value_invalid-extended_json", cause = excerpt(cause))
}

/// Converts to the relaxed form, where each value has one spelling. `None` if malformed.
pub fn relaxed(value: &Value) -> Option<Value> {
    Bson::try_from(value.clone()).ok().map(Bson::into_relaxed_extjson)
}

/// A document's key or, if JSON cannot hold it, its bytes in hexadecimal.
pub fn show_key(key: &[u8]) -> Value {
    match eclusa_guard::key::decode(key) {
        Some(key) => Bson::from(key).into_relaxed_extjson(),
        None => json!({ "bson": hex::encode(key) }),
    }
}
