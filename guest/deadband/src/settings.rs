//! The step's settings, which `schemas/transformer.json` describes.

use eclusa_sdk::serde_json::{self, Value};
use eclusa_sdk::{Problem, problem};

use crate::band::Band;
use crate::decimal::Decimal;

/// Far more tags than a plant has, and about 10 MB of state.
const DEFAULT_MAX_KEYS: u64 = 100_000;
/// About 100 MB of state.
const HIGHEST_MAX_KEYS: u64 = 1_000_000;

pub(crate) struct Settings {
    pub(crate) keys: Vec<String>,
    pub(crate) field: String,
    pub(crate) by: Band,
    /// In milliseconds.
    pub(crate) at_least_every: Option<u64>,
    pub(crate) time_field: Option<String>,
    pub(crate) max_keys: usize,
}

impl Settings {
    pub(crate) fn read(settings: &eclusa_sdk::Settings) -> Result<Self, Problem> {
        let keys = settings.names("keys")?;
        let field = settings.text("field")?;
        let field = field.ok_or_else(|| problem!("config_invalid-deadband_field").at("field"))?;
        let by = match settings.json("by") {
            Some(text) => {
                let by = serde_json::from_str(&text).unwrap_or(Value::String(text));
                Band::read(&by, keys.len()).map_err(|problem| problem.at("by"))?
            }
            None => Band::Width(Decimal::default()),
        };
        let at_least_every = settings.duration("at_least_every")?.map(i64::unsigned_abs);
        let time_field = settings.text("time_field")?.map(Into::into);
        if time_field.is_some() && at_least_every.is_none() {
            return Err(problem!("config_invalid-deadband_time").at("time_field"));
        }
        let max_keys = settings.integer("max_keys", 1..=HIGHEST_MAX_KEYS)?;
        let max_keys = max_keys.unwrap_or(DEFAULT_MAX_KEYS) as usize;
        Ok(Self { keys, field: field.into(), by, at_least_every, time_field, max_keys })
    }
}
