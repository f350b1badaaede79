use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use eclusa_sdk::serde_json::{Value, json};
use proptest::prelude::*;

use super::*;
use crate::decimal::Decimal;

thread_local! {
    static STATE: RefCell<BTreeMap<Vec<u8>, Vec<u8>>> = RefCell::default();
    static CLOCK: Cell<i64> = Cell::default();
}

/// A host whose state and clock belong to the test's thread.
struct Local;

impl Host for Local {
    fn get(keys: &[Vec<u8>]) -> Vec<Option<Vec<u8>>> {
        STATE.with_borrow(|state| keys.iter().map(|key| state.get(key).cloned()).collect())
    }

    fn entries() -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        STATE.with_borrow(BTreeMap::clone).into_iter()
    }

    fn put(key: &[u8], value: &[u8]) {
        assert!(key.len() <= 256);
        STATE.with_borrow_mut(|state| state.insert(key.into(), value.into()));
    }

    fn clear() {
        STATE.take();
    }

    fn call_time() -> i64 {
        CLOCK.get()
    }
}

fn deadband(settings: &Value) -> Result<Deadband<Local>, Problem> {
    let job = Job::parse(&json!({ "settings": settings }).to_string())?;
    Deadband::new(&job, &mut Verdict::default())
}

/// Makes one call, and says of each payload whether it passed.
fn call(settings: &Value, payloads: &[impl AsRef<str>]) -> Vec<bool> {
    let payloads = Vec::from_iter(payloads.iter().map(AsRef::as_ref));
    let mut step = deadband(settings).unwrap();
    step.prepare(&payloads).unwrap();
    let passes = |payload| {
        let lines = step.transform(payload).unwrap();
        assert!(lines.is_empty() || lines == format!("{payload}\n"));
        !lines.is_empty()
    };
    payloads.into_iter().map(passes).collect()
}

/// The values that pass from an empty state, with one call for each.
fn passing<'a>(by: Value, values: &[&'a str]) -> Vec<&'a str> {
    Local::clear();
    let settings = json!({ "field": "v", "by": by });
    let passes = |value: &&str| call(&settings, &[format!(r#"{{"v": {value}}}"#)])[0];
    values.iter().copied().filter(passes).collect()
}

fn reason(problem: Problem) -> String {
    format!("{} {}", problem.code(), problem.detail("reason").unwrap().as_str().unwrap())
}

#[test]
fn a_slow_drift_shows_and_the_edge_of_the_band_is_exact() {
    assert_eq!(passing(json!(0.5), &["10.1", "10.4", "10.6", "10.61", "10.2"]), ["10.1", "10.61"]);
    assert_eq!(passing(json!("0.3"), &["0.8", "1.1", "5E-1"]), ["0.8"]);
    let long = ["9007199254740992", "9007199254740993", "1e300", "-1e-300"];
    assert_eq!(passing(json!(0.5), &long), long);
}

#[test]
fn a_typed_number_is_a_number_and_another_type_is_a_change() {
    let same = ["7", r#"{"$numberInt":"7"}"#, r#"{"$numberDecimal":"7.10"}"#];
    assert_eq!(passing(json!(1), &same), ["7"]);
    let types = ["7", r#""7""#, r#""7.1""#, "null", r#"{"$numberDouble":"NaN"}"#, "7"];
    assert_eq!(passing(json!(1), &types), types);
}

#[test]
fn with_no_band_any_change_passes_but_another_spelling_does_not() {
    let values = ["1", "1.0", "1.001", r#""on""#, r#""\u006fn""#, "[1, 2]", "[1,2]"];
    assert_eq!(passing(Value::Null, &values), ["1", "1.001", r#""on""#, "[1, 2]"]);
}

#[test]
fn a_table_gives_each_key_its_band_or_the_nearest_default() {
    let by = json!({ "1": { "a.b": 10 }, "2": { "default": 5 }, "default": 1 });
    let settings = json!({ "keys": "line, of.tag", "field": "v", "by": by.to_string() });
    for (line, tag, width) in [(1, "a.b", 10), (1, "c", 1), (2, "c", 5), (3, "a.b", 1)] {
        let reading = |v| json!({ "line": line, "of": { "tag": tag }, "v": v }).to_string();
        assert_eq!(call(&settings, &[0, width, width + 1].map(reading)), [true, false, true]);
    }
}

#[test]
fn an_unchanged_reading_passes_now_and_then() {
    let settings = json!({ "field": "v", "at_least_every": "1m" });
    let at = |millis| {
        CLOCK.set(millis);
        call(&settings, &[r#"{"v":1}"#])[0]
    };
    assert_eq!([0, 59_999, 60_000, 119_999].map(at), [true, false, true, false]);

    let settings = json!({ "field": "v", "at_least_every": "1m", "time_field": "at" });
    let times = [
        json!("2026-03-01T08:00:00Z"),
        json!({ "$date": "2026-03-01T05:00:59-03:00" }),
        json!({ "$date": { "$numberLong": "1772352060000" } }),
        json!(1_772_352_061_000_i64),
        json!("2036-03-01T08:00:00Z"),
        json!("2026-03-01T08:01:02Z"),
    ];
    let readings = times.map(|at| json!({ "v": 1, "at": at }).to_string());
    assert_eq!(call(&settings, &readings), [true, false, true, false, true, true]);
}

#[test]
fn past_the_bound_a_new_key_passes_and_is_not_remembered() {
    for max_keys in [3, 1500] {
        Local::clear();
        let settings = json!({ "keys": "k", "field": "v", "max_keys": max_keys });
        let readings = Vec::from_iter((0..max_keys + 2).map(|k| format!(r#"{{"k":{k},"v":1}}"#)));
        assert!(readings.chunks(400).flat_map(|part| call(&settings, part)).all(|passed| passed));
        let again = call(&settings, &readings);
        assert_eq!(again, [vec![false; max_keys], vec![true; 2]].concat());
    }
}

#[test]
fn the_state_is_json_and_long_keys_stay_apart() {
    let settings = json!({ "keys": "tag", "field": "v" });
    let long = "ç\"".repeat(200);
    let tags = ["A".into(), format!("{long}1"), format!("{long}2"), format!("{long}2")];
    let readings = tags.map(|tag: String| json!({ "tag": tag, "v": 0.05 }).to_string());
    assert_eq!(call(&settings, &readings), [true, true, true, false]);
    assert!(Local::entries().all(|(key, _)| serde_json::from_slice::<String>(&key).is_ok()));
    let entry = br#"{"value":0.05,"field":"v","keys":["tag"]}"#;
    assert_eq!(Local::entries().next(), Some((br#""A""#.into(), entry.into())));
}

#[test]
fn other_keys_or_another_field_start_from_nothing() {
    let reading = [r#"{"a":1,"b":1,"v":1,"w":1}"#];
    for (keys, field) in [("a", "v"), ("b", "v"), ("b", "w"), ("a", "v")] {
        assert_eq!(call(&json!({ "keys": keys, "field": field }), &reading), [true]);
        assert_eq!(call(&json!({ "keys": keys, "field": field, "by": 2 }), &reading), [false]);
    }
}

#[test]
fn a_reading_that_lacks_a_part_is_refused() {
    let settings = json!({ "keys": "k", "field": "v", "at_least_every": "1m", "time_field": "at" });
    let mut step = deadband(&settings).unwrap();
    for (payload, expected) in [
        (r#"{"k":null,"v":1,"at":0}"#, "key_missing deadband"),
        ("7", "key_missing deadband"),
        (r#"{"k":1,"at":0}"#, "payload_invalid deadband_field"),
        (r#"{"k":1,"v":1,"at":"01/03/2026"}"#, "value_invalid deadband_time"),
        (r#"{"k":1,"v":1,"at":1772352000}"#, "value_invalid deadband_time"),
    ] {
        assert_eq!(reason(step.transform(payload).unwrap_err()), expected);
    }
    assert_eq!(Local::entries().count(), 0);
}

#[test]
fn mistaken_settings_are_refused() {
    for (settings, expected) in [
        (json!({}), "deadband_field"),
        (json!({ "field": "v", "by": -1 }), "band"),
        (json!({ "field": "v", "by": "5%" }), "band"),
        (json!({ "field": "v", "keys": "tag", "by": { "Line1": { "Temp": 1 } } }), "band_table"),
        (json!({ "field": "v", "time_field": "at" }), "deadband_time"),
    ] {
        let problem = deadband(&settings).err().unwrap();
        assert_eq!(reason(problem), format!("config_invalid {expected}"));
    }
}

proptest! {
    #![proptest_config(eclusa_testing::seeded(256))]

    #[test]
    fn any_batches_give_what_a_plain_loop_gives(
        batches in prop::collection::vec(prop::collection::vec((0..5, -30..30_i32), 0..9), 0..12),
        by in 0..20,
    ) {
        Local::clear();
        let settings = json!({ "keys": "k", "field": "v", "by": f64::from(by) / 10.0 });
        let mut last = BTreeMap::<i32, i32>::new();
        for batch in batches {
            let reading = |&(k, v): &(i32, i32)| json!({ "k": k, "v": f64::from(v) / 10.0 });
            let payloads = Vec::from_iter(batch.iter().map(|pair| reading(pair).to_string()));
            let expected = batch.into_iter().map(|(key, tenths)| {
                let passes = last.get(&key).is_none_or(|last| (tenths - last).abs() > by);
                last.extend(passes.then_some((key, tenths)));
                passes
            });
            prop_assert_eq!(call(&settings, &payloads), Vec::from_iter(expected));
        }
    }

    #[test]
    fn a_decimal_is_written_as_json_of_the_same_value(
        text in r"-?[0-9]{1,30}(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,2})?",
    ) {
        let number = Decimal::parse(&text).unwrap();
        let written = number.to_string();
        prop_assert_eq!(serde_json::from_str::<f64>(&written).ok(), text.parse().ok());
        prop_assert_eq!(Decimal::parse(&written), Some(number));
    }
}
