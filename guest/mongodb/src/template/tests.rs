use eclusa_sdk::bson::{Bson, bson};
use eclusa_sdk::serde_json::{Map, Value, json};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{Context, Template};

const PIPELINE: &str = r#"[
    {"$match": {"a": "{{x}}", "b": {"$in": ["{{x}}", "L{{x}}"]}, "c": {"$regex": "^{{x}}"}, "$expr": {"$eq": ["$d", "{{x}}"]}}},
    {"$lookup": {"from": "e", "as": "e", "let": {"v": "{{x}}"}, "pipeline": [{"$match": {"f": "{{x}}"}}]}},
    {"$group": {"_id": {"$concat": ["{{x}}", "{{x}}!"]}}}
]"#;

fn resolve(context: Context, text: &str, value: Value) -> Bson {
    let mut template = Template::parse(text).unwrap();
    context.protect(&mut template).unwrap();
    template.resolve(&Map::from_iter([("x".to_owned(), value)])).unwrap()
}

/// Every key and every position, with the scalars left out.
fn shape(value: &Bson) -> Value {
    match value {
        Bson::Document(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), shape(value))).collect()
        }
        Bson::Array(items) => items.iter().map(shape).collect(),
        _ => Value::Null,
    }
}

fn value() -> impl Strategy<Value = Value> {
    let text = || prop_oneof!["(?s).{0,12}", r#"(\$ne|\$\$ROOT|\{\{x\}\}|["\\{}\[\],:.*$]){1,6}"#];
    let leaf = prop_oneof![
        text().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        any::<bool>().prop_map(Value::from)
    ];
    leaf.prop_recursive(2, 8, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..3).prop_map(Value::from_iter)
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_value_changes_the_shape_of_a_query(value in value()) {
        prop_assert_eq!(shape(&resolve(Context::Pipeline, PIPELINE, value)), shape(&resolve(Context::Pipeline, PIPELINE, json!("plain"))));
    }

    #[test]
    fn a_value_is_itself_or_its_json_text(value in value()) {
        let expected = if value.is_array() || value.is_object() { value.to_string().into() } else { value.clone() };
        let found = resolve(Context::Expression, r#""{{x}}""#, value).into_relaxed_extjson();
        prop_assert_eq!(found, json!({ "$literal": expected }));
    }

    #[test]
    fn no_item_of_a_list_is_more_than_a_value(items in prop::collection::vec(value(), 0..4)) {
        let items = Vec::from_iter(items.into_iter().filter(|item| !item.is_null()));
        let alone = |item: &Value| resolve(Context::Filter, r#""{{x}}""#, item.clone());
        let values = Vec::from_iter(items.iter().map(alone));
        let text = r#"{"a": {"$in": "{{x}}"}, "$expr": {"$in": ["$a", "{{x}}"]}}"#;
        let expected = bson!({ "a": { "$in": &values }, "$expr": { "$in": ["$a", { "$literal": &values }] } });
        prop_assert_eq!(resolve(Context::Filter, text, items.into()), expected);
    }

    #[test]
    fn in_a_pattern_no_punctuation_is_left_bare(text in "[ -~]{0,20}") {
        let pattern = resolve(Context::Pattern, r#""{{x}}""#, text.clone().into());
        let mut characters = pattern.as_str().unwrap().chars();
        let mut literal = String::new();
        while let Some(c) = characters.next() {
            prop_assert!(c == '\\' || c.is_ascii_alphanumeric());
            literal.extend(if c == '\\' { characters.next() } else { Some(c) });
        }
        prop_assert_eq!(literal, text);
    }
}
