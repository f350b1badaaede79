//! Checks that a collector commits the post-collect update that its job configures.

use bson::{Bson, Document};
use eclusa_core::{Result, excerpt, problem};
use eclusa_guard::Update;
use serde_json::{Map, Value};

/// A guest fills in the placeholders and converts the type wrappers. All else must be as written.
pub(crate) fn check(configured: Option<&str>, update: &[u8]) -> Result<Update> {
    let update = Update::parse(update)?;
    match configured.and_then(|text| serde_json::from_str(text).ok()) {
        Some(operators) if has_fields(&operators, update.as_document()) => Ok(update),
        _ => {
            let found = excerpt(&update.as_document().to_string());
            Err(problem!("plugin_denied-post_collect", found = found))
        }
    }
}

fn has_fields(written: &Map<String, Value>, given: &Document) -> bool {
    let has = |(key, value)| given.get(key).is_some_and(|given| is_rendering(value, given));
    written.len() == given.len() && written.iter().all(has)
}

fn is_rendering(written: &Value, given: &Bson) -> bool {
    match (written, given) {
        (Value::String(text), _) if text.contains("{{") => true,
        (Value::Null, Bson::Null) => true,
        (Value::Bool(flag), Bson::Boolean(given)) => flag == given,
        (Value::String(text), Bson::String(given)) => text == given,
        (Value::Number(_), Bson::Int32(given)) => is_integer(written, (*given).into()),
        (Value::Number(_), Bson::Int64(given)) => is_integer(written, *given),
        (Value::Number(_), Bson::Double(given)) => written == given,
        (Value::Number(_), Bson::Decimal128(given)) => {
            given.to_string().parse().is_ok_and(|given: f64| *written == given)
        }
        (Value::Array(items), Bson::Array(given)) => {
            items.len() == given.len() && items.iter().zip(given).all(|(a, b)| is_rendering(a, b))
        }
        (Value::Object(fields), Bson::Document(given)) => has_fields(fields, given),
        // A type wrapper around a list's placeholder applies to each item.
        (Value::Object(_), Bson::Array(items)) if written.to_string().contains("{{") => {
            items.iter().all(|item| item.as_array().is_none() && is_rendering(written, item))
        }
        (Value::Object(fields), _) => {
            fields.keys().next().is_some_and(|key| is_wrapper(key, given))
        }
        _ => false,
    }
}

/// JavaScript has one type for `1` and `1.0`.
fn is_integer(written: &Value, given: i64) -> bool {
    if written.is_f64() { *written == given as f64 } else { *written == given }
}

/// Whether Extended JSON writes this type of value under `key`.
fn is_wrapper(key: &str, given: &Bson) -> bool {
    let canonical = given.clone().into_canonical_extjson();
    match (key, given) {
        ("$uuid", Bson::Binary(_)) | ("$regex" | "$options", Bson::RegularExpression(_)) => true,
        _ => canonical.get(key).is_some(),
    }
}

#[cfg(test)]
mod tests {
    use bson::{DateTime, Decimal128, Uuid, bson, doc};
    use proptest::prelude::*;

    use super::*;

    fn passes(written: &str, given: Bson) -> bool {
        let configured = format!(r#"{{"$set": {{"a": {written}}}}}"#);
        check(Some(&configured), &doc! { "$set": { "a": given } }.to_vec().unwrap()).is_ok()
    }

    #[test]
    fn each_value_is_taken_as_written_and_in_no_other_way() {
        let date = DateTime::from_millis(0);
        let id = Uuid::new();
        let huge: Decimal128 = "18446744073709551616".parse().unwrap();
        let cases = [
            ("1", bson!(1_i64), bson!(2)),
            ("1.0", bson!(1), bson!(1.5)),
            ("9007199254740993", bson!(9_007_199_254_740_993_i64), bson!(1_i64 << 53)),
            ("18446744073709551616", bson!(huge), bson!(0)),
            ("null", Bson::Null, bson!(false)),
            (r#"[1, "{{x}}"]"#, bson!([1, 7]), bson!([1, 7, 7])),
            (r#"{"by": "{{x}}", "ok": true}"#, bson!({ "ok": true, "by": 1 }), bson!({ "by": 1 })),
            (r#"{"role": "reader"}"#, bson!({ "role": "reader" }), bson!({ "role": "root" })),
            ("{}", bson!({}), bson!(1)),
            (r#"{"$date": "1970-01-01"}"#, bson!(date), bson!("root")),
            (r#"{"$date": "{{x}}"}"#, bson!(date), bson!({ "$date": 1, "b": 1 })),
            (r#"{"$uuid": "{{x}}"}"#, bson!(id), bson!(date)),
        ];
        for (written, right, wrong) in cases {
            assert_eq!(
                [passes(written, right), passes(written, wrong)],
                [true, false],
                "{written}"
            );
        }
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(256))]

        #[test]
        fn a_number_passes_exactly_as_itself(integer: i64, float in -1e300..1e300_f64) {
            prop_assert!(passes(&integer.to_string(), integer.into()));
            prop_assert!(!passes(&integer.to_string(), integer.wrapping_add(1).into()));
            let written = format!("{float:e}");
            prop_assert!(passes(&written, float.into()));
            prop_assert!(!passes(&written, float.next_up().into()));
        }
    }
}
