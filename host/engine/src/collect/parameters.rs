//! Maps a run's parameter values to its checkpoint id.

use std::collections::BTreeMap;

use eclusa_config as config;
use eclusa_config::Application;
use eclusa_core::{JobId, Result, excerpt, problem};
use eclusa_sandbox::ParameterType;
use eclusa_store::CheckpointId;
use serde_json::{Map, Value};

use super::keeps_state;
use super::start::instant;
use crate::application::{Host, Job};

/// The size limit of the values, which are part of a checkpoint's key and of every query.
const MAX_BYTES: usize = 1 << 20;

/// Gives each declared parameter its value: the caller's, or else the variable of that name.
///
/// Spellings that the job reads as one value, such as `7` and `"7"` under `$numberLong`, share a
/// checkpoint. A checkpoint that is stored under a non-canonical spelling keeps that spelling.
pub async fn checkpoint_id(
    host: &Host,
    job: &Job,
    given: &Map<String, Value>,
) -> Result<CheckpointId> {
    let types = &job.step.validation.needs.parameters;
    let values = values(&job.application, &job.config, given)?;
    let respelled = |spell: fn(&Value, ParameterType) -> Option<Value>| {
        let values = values.iter().map(|(&name, &value)| {
            let other = types.get(name).and_then(|kind| spell(value, *kind));
            (name, other.unwrap_or_else(|| value.clone()))
        });
        id_of(&job.id, &BTreeMap::from_iter(values))
    };
    let as_given = id_of(&job.id, &values)?;
    if types.is_empty() || !keeps_state(job) {
        return Ok(as_given);
    }
    let canonical = respelled(canonical)?;
    let spellings = vec![canonical.clone(), as_given, respelled(as_text)?];
    Ok(host.store.checkpoints.first_known(spellings).await?.unwrap_or(canonical))
}

/// As [`checkpoint_id`], for a job whose plugin cannot say how it reads the values.
pub fn checkpoint_id_as_given(
    id: &JobId,
    application: &Application,
    job: &config::Job,
    given: &Map<String, Value>,
) -> Result<CheckpointId> {
    id_of(id, &values(application, job, given)?)
}

fn values<'a>(
    application: &'a Application,
    job: &'a config::Job,
    given: &'a Map<String, Value>,
) -> Result<BTreeMap<&'a String, &'a Value>> {
    let declared = &job.routing.parameters;
    if let Some(name) = given.keys().find(|name| !declared.contains(name)) {
        let name = excerpt(name);
        let declared = declared.join(", ");
        return Err(problem!("parameter_invalid-undeclared", name = name, declared = declared));
    }
    let value = |name: &String| {
        given.get(name).or(application.variables.get(name)).filter(|value| !value.is_null())
    };
    let missing: Vec<_> = declared.iter().filter(|name| value(name).is_none()).cloned().collect();
    if !missing.is_empty() {
        return Err(problem!("parameter_missing", names = missing.join(", ")));
    }
    Ok(declared.iter().filter_map(|name| Some((name, value(name)?))).collect())
}

fn id_of(job: &JobId, values: &impl serde::Serialize) -> Result<CheckpointId> {
    let parameters = serde_json::json!(values).to_string();
    if parameters.len() > MAX_BYTES {
        return Err(problem!("limit_exceeded-parameters", bytes = MAX_BYTES));
    }
    Ok(CheckpointId { job: job.clone(), parameters })
}

/// The canonical spelling of a value, or `None` if the value is not of this type.
pub(super) fn canonical(value: &Value, kind: ParameterType) -> Option<Value> {
    let text = match value {
        Value::Array(_) if kind == ParameterType::Text => return None,
        Value::Array(items) => return items.iter().map(|item| canonical(item, kind)).collect(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    match kind {
        ParameterType::Integer => text.parse::<i64>().ok().map(Into::into),
        ParameterType::Double => serde_json::Number::from_f64(text.parse().ok()?).map(Into::into),
        ParameterType::Date => {
            let time = match value.as_i64() {
                Some(millis) => jiff::Timestamp::from_millisecond(millis).ok()?,
                None => instant(&text).filter(|_| text.get(4..5) == Some("-"))?,
            };
            Some(format!("{time:.3}").into())
        }
        ParameterType::Hexadecimal => value.as_str().map(|text| text.to_lowercase().into()),
        ParameterType::Text => Some(text.into()),
        ParameterType::Unknown => None,
    }
}

/// A number as `--param` gives it.
fn as_text(value: &Value, kind: ParameterType) -> Option<Value> {
    canonical(value, kind).filter(Value::is_number).map(|number| number.to_string().into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_spellings_of_one_value_become_one() {
        let cases = [
            (ParameterType::Integer, json!([7, "7", "+07"])),
            (ParameterType::Integer, json!([[1, 2], ["1", 2]])),
            (ParameterType::Double, json!([7, 7.0, "7.00"])),
            (
                ParameterType::Date,
                json!(["2026-03-01", "2026-02-28T21:00:00-03:00", 1_772_323_200_000_i64]),
            ),
            (ParameterType::Hexadecimal, json!(["0a", "0A"])),
            (ParameterType::Text, json!([7, "7"])),
        ];
        for (kind, spellings) in cases {
            let mut all =
                spellings.as_array().unwrap().iter().map(|value| canonical(value, kind).unwrap());
            let first = all.next().unwrap();
            assert!(all.all(|other| other == first), "{spellings}");
        }
        assert_eq!(canonical(&json!("seven"), ParameterType::Integer), None);
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(256))]

        #[test]
        fn a_number_keeps_every_digit(integer: i64, double in -1e300..1e300_f64) {
            let of_text = |text: String, kind| canonical(&text.into(), kind);
            prop_assert_eq!(of_text(integer.to_string(), ParameterType::Integer), Some(integer.into()));
            prop_assert_eq!(of_text(double.to_string(), ParameterType::Double), Some(double.into()));
        }
    }
}
