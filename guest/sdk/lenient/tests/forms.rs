//! Every way to write a value gives the same value, and every other value is refused by its key.

use eclusa_lenient::{self as lenient, Expected, Mistake};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Keys {
    text: Option<String>,
    flag: bool,
    count: u64,
    #[serde(deserialize_with = "digit")]
    digit: u64,
    mode: Option<Mode>,
    names: Vec<String>,
    ratio: f64,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    Insert,
    InsertMany,
}

fn digit<'a, D: Deserializer<'a>>(deserializer: D) -> Result<u64, D::Error> {
    lenient::deserialize_with(deserializer, |value| lenient::integer(value, 1..=9))
}

fn read(table: &Value) -> Result<Keys, Mistake> {
    lenient::deserialize(|key| table.get(key))
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn text_gives_what_the_plain_value_gives(
        space in "[ \t\n]{0,2}",
        flag in "(?i-u)true|false",
        count: u64,
        mode in "(?i-u)insert[-_]many",
        names in prop::collection::vec("[a-z.]{1,4}", 0..4),
    ) {
        let is_on = flag.len() == "true".len();
        let plain = json!({ "text": "a b", "flag": is_on, "count": count, "mode": "insert-many", "names": names });
        let pad = |text: &str| format!("{space}{text}{space}");
        let typed = json!({
            "text": pad("a b"), "flag": pad(&flag), "count": pad(&count.to_string()), "mode": pad(&mode),
            "names": pad(&(names.join(&pad(",")) + ",")),
        });
        let strict = Keys::deserialize(&plain).unwrap();
        prop_assert_eq!(&read(&plain)?, &strict);
        prop_assert_eq!(&read(&typed)?, &strict);
    }

    #[test]
    fn a_blank_is_absent(key in "text|flag|count|digit|mode|names|ratio", blank in prop::option::of("\\s{0,3}")) {
        prop_assert_eq!(read(&json!({ key: blank }))?, Keys::default());
    }

    #[test]
    fn a_number_is_taken_only_within_its_range(number in -3..13_i64, as_text: bool) {
        let written = if as_text { json!(number.to_string()) } else { json!(number) };
        let digit = read(&json!({ "digit": written })).map(|keys| keys.digit as i64);
        let expected = if (1..=9).contains(&number) { Ok(number) } else { Err(Expected::Integer(1, 9)) };
        prop_assert_eq!(digit.map_err(|mistake| mistake.expected), expected);
    }

    #[test]
    fn a_duration_is_the_sum_of_its_parts(
        (weeks, hours, millis) in (0..99_i64, 0..99_i64, 0..99_000_i64),
        hour in "(?i-u) ?(h|hrs?|hours?),? ?",
        point in "[.,]",
    ) {
        let written = format!(" {weeks}w {hours}{hour}{}{point}{:03}s", millis / 1000, millis % 1000);
        prop_assert_eq!(lenient::duration(&json!(written)), Ok((weeks * 168 + hours) * 3_600_000 + millis));
    }
}

#[test]
fn durations_need_a_unit() {
    for (right, millis) in [(json!(0), 0), (json!(" 5 MS "), 5), (json!("1d 2 mins"), 86_520_000)] {
        assert_eq!(lenient::duration(&right), Ok(millis));
    }
    for wrong in [json!("30"), json!("s"), json!("-1s"), json!("1.2.3s"), json!(30)] {
        assert_eq!(lenient::duration(&wrong), Err(Expected::Duration));
    }
}

#[test]
fn a_mistake_has_its_key_its_value_and_what_was_expected() {
    for (key, found, expected) in [
        ("text", json!(1), Expected::Text),
        ("flag", json!("yes"), Expected::Flag),
        ("count", json!(1.5), Expected::Integer(0, u64::MAX)),
        ("mode", json!("merge"), Expected::Choice("insert, insert-many".into())),
        ("names", json!(["a", 1]), Expected::Names),
        ("ratio", json!([]), Expected::Other("invalid type: sequence, expected f64".into())),
    ] {
        let mistake = read(&json!({ "unknown": 1, key: found })).unwrap_err();
        assert_eq!((&*mistake.key, *mistake.found, mistake.expected), (key, found, expected));
    }
}
