//! Parameters and variables, which stay values wherever they stand.

use bson::{Bson, DateTime, Decimal128, doc};
use serde_json::{Value, json};

use crate::fixture::{Plant, expect, numbers};

/// Documents whose `tag`s are these, numbered from 0.
async fn tagged(tags: &[Bson]) -> Plant {
    let plant = Plant::new().await;
    plant.insert((0..).zip(tags).map(|(n, tag)| doc! { "_id": n, "n": n, "tag": tag })).await;
    plant
}

async fn matching(plant: &Plant, filter: Value, value: Value) -> Vec<i64> {
    plant.collector(json!({ "filter": filter, "parameters": ["x"] })).await;
    numbers(&plant.collect_with(json!({ "x": value })).await)
}

#[tokio::test]
async fn a_value_is_only_ever_itself() {
    let tags = [
        r#"{"$ne":null}"#.into(),
        r#"pipe 2" A"#.into(),
        "{{other}}".into(),
        7.into(),
        "7".into(),
        true.into(),
        "L7-a".into(),
    ];
    let plant = tagged(&tags).await;
    let values = [
        json!({ "$ne": null }),
        json!("pipe 2\" A"),
        json!("{{other}}"),
        json!(7),
        json!("7"),
        json!(true),
    ];
    for (n, value) in (0..).zip(values) {
        assert_eq!(matching(&plant, json!({ "tag": "{{ x }}" }), value).await, [n]);
    }
    assert_eq!(matching(&plant, json!({ "tag": "L{{x}}-a" }), json!(7)).await, [6]);
}

#[tokio::test]
async fn a_dollar_is_no_path_in_an_expression() {
    let plant = tagged(&["a".into(), "$tag".into()]).await;
    assert_eq!(
        matching(&plant, json!({ "$expr": { "$eq": ["$tag", "{{x}}"] } }), json!("$tag")).await,
        [1]
    );
    for mut keys in [
        json!({ "projection": { "_id": 0, "v": "{{x}}" } }),
        json!({ "pipeline": [{ "$replaceWith": { "v": "{{x}}" } }] }),
    ] {
        keys["parameters"] = json!("x");
        keys["limit"] = json!(1);
        plant.collector(keys).await;
        assert_eq!(plant.collect_with(json!({ "x": "$$ROOT" })).await, [json!({ "v": "$$ROOT" })]);
    }
}

#[tokio::test]
async fn a_value_in_a_regular_expression_is_escaped() {
    let plant = tagged(&["abc".into(), ".*c".into()]).await;
    assert_eq!(matching(&plant, json!({ "tag": { "$regex": "^{{x}}" } }), json!(".*")).await, [1]);
}

#[tokio::test]
async fn a_variable_is_a_default_and_null_is_no_value() {
    let plant = tagged(&["a".into(), "b".into()]).await;
    plant.collector(json!({ "filter": { "tag": "{{x}}" }, "parameters": ["x"] })).await;
    for given in [json!({}), json!({ "x": null })] {
        expect(&plant.run(given).await.unwrap_err(), "parameter_missing", &[": x"]);
    }
    expect(
        &plant.run(json!({ "x": 1, "y": 1 })).await.unwrap_err(),
        "parameter_invalid",
        &["\"y\""],
    );
    let scheduled = json!({ "filter": { "tag": "{{x}}" }, "parameters": ["x"], "every": "5s" });
    expect(
        &plant.try_collector(scheduled.clone()).await.unwrap_err(),
        "config_invalid",
        &["\"x\" has no default"],
    );

    plant.application(json!({ "variables": { "x": "b" } })).await.unwrap();
    plant.collector(scheduled).await;
    assert_eq!(
        [plant.numbers().await, numbers(&plant.collect_with(json!({ "x": "a" })).await)],
        [[1], [0]]
    );
}

#[tokio::test]
async fn a_placeholder_cannot_stand_for_a_name() {
    let plant = Plant::new().await;
    let refusal = async |key: &str, value| {
        plant.try_collector(json!({ key: value, "parameters": "x" })).await.unwrap_err()
    };
    expect(&refusal("filter", json!({ "a.{{x}}": 1 })).await, "placeholder_in_field_name", &[]);
    expect(&refusal("filter", json!({ "a": "{{y}}" })).await, "placeholder_unknown", &["\"y\""]);
    expect(
        &refusal("post_collect", json!({ "$rename": { "a": "{{x}}" } })).await,
        "placeholder_not_allowed",
        &[],
    );
    for stage in [
        json!({ "$lookup": { "from": "{{x}}", "as": "a", "pipeline": [] } }),
        json!({ "$lookup": { "from": "b", "as": "{{x}}", "pipeline": [] } }),
        json!({ "$lookup": { "from": "b", "as": "a", "localField": "{{x}}", "foreignField": "k" } }),
        json!({ "$unionWith": { "coll": "{{x}}" } }),
        json!({ "$unwind": "{{x}}" }),
        json!({ "$set": { "a": { "$getField": "{{x}}" } } }),
        json!({ "$set": { "a": "${{x}}" } }),
    ] {
        expect(&refusal("pipeline", json!([stage])).await, "placeholder_not_allowed", &[]);
    }
}

#[tokio::test]
async fn wrappers_give_text_its_type() {
    let date = |text| Bson::from(DateTime::parse_rfc3339_str(text).unwrap());
    let decimal = "7.10".parse::<Decimal128>().unwrap().into();
    let plant = tagged(&[
        date("2026-03-01T00:00:00Z"),
        date("2026-03-01T08:00:00Z"),
        date("2026-03-01T11:00:00Z"),
        decimal,
        9_007_199_254_740_993_i64.into(),
    ])
    .await;
    let cases = [
        ("$date", "2026-03-01"),
        ("$date", "2026-03-01 08:00:00"),
        ("$date", "2026-03-01T08:00:00-0300"),
        ("$numberDecimal", "7.10"),
        ("$numberLong", "9007199254740993"),
    ];
    for (n, (wrapper, text)) in (0..).zip(cases) {
        assert_eq!(
            matching(&plant, json!({ "tag": { wrapper: "{{x}}" } }), json!(text)).await,
            [n]
        );
    }
    for (wrapper, text, form) in [
        ("$date", "01/03/2026", "2026-03-01T08:00:00Z"),
        ("$numberDecimal", "", "7.10"),
        ("$oid", "12", "65e18b"),
    ] {
        plant
            .collector(json!({ "filter": { "tag": { wrapper: "{{x}}" } }, "parameters": "x" }))
            .await;
        expect(
            &plant.run(json!({ "x": text })).await.unwrap_err(),
            "parameter_invalid",
            &[&format!("\"{text}\""), form],
        );
    }
}

#[tokio::test]
async fn shell_syntax_is_refused_with_its_place_and_the_json_form() {
    let plant = Plant::new().await;
    for (filter, place) in [
        ("{\n \"at\": ISODate(\"2026-03-01\")}", "line 2, column"),
        ("{tag: 1}", "line 1, column 2"),
    ] {
        expect(
            &plant.try_collector(json!({ "filter": filter })).await.unwrap_err(),
            "config_invalid",
            &[place, "\"$date\"", "c.filter"],
        );
    }
}

#[tokio::test]
async fn an_array_is_a_list_of_values_where_an_operator_takes_one() {
    let id = bson::oid::ObjectId::new();
    let tags = ["a".into(), "b".into(), 7.into(), id.into(), bson::bson!(["a", "c"]), "$n".into()];
    let plant = tagged(&tags).await;
    let cases = [
        (json!({ "tag": { "$in": "{{x}}" } }), json!(["b", 7]), vec![1, 2]),
        (json!({ "tag": { "$in": "{{x}}" } }), json!([]), vec![]),
        (json!({ "tag": { "$in": "{{x}}" } }), json!([{ "$regex": "." }, { "$ne": 1 }]), vec![]),
        (json!({ "tag": { "$nin": "{{x}}" } }), json!(["a", "b", "$n"]), vec![2, 3]),
        (json!({ "tag": { "$all": "{{x}}" } }), json!(["c", "a"]), vec![4]),
        (json!({ "tag": { "$all": "{{x}}" } }), json!([{ "$elemMatch": { "$ne": 1 } }]), vec![]),
        (json!({ "tag": { "$in": { "$oid": "{{x}}" } } }), json!([id.to_hex()]), vec![3]),
        (json!({ "$expr": { "$in": ["$tag", "{{x}}"] } }), json!(["$tag", "$n"]), vec![5]),
    ];
    for (filter, value, expected) in cases {
        assert_eq!(matching(&plant, filter.clone(), value).await, expected, "{filter}");
    }
    let no_list = plant.run(json!({ "x": "a" })).await.unwrap_err();
    expect(&no_list, "parameter_invalid", &["\"x\"", "--params"]);
}

#[tokio::test]
async fn saving_warns_of_a_query_that_can_never_run() {
    let plant = tagged(&["a".into()]).await;
    plant.application(json!({ "variables": { "one": "a" } })).await.unwrap();
    let cases = [
        (json!({ "filter": { "tag": { "$in": "a" } } }), "$in takes an array"),
        (json!({ "filter": { "tag": { "$in": "{{one}}" } } }), "a list is needed"),
        (json!({ "filter": { "$or": "{{one}}" } }), "$or takes an array"),
        (json!({ "filter": { "n": { "$gtt": 1 } } }), "no operator $gtt"),
        (json!({ "filter": { "_id": { "$lt": { "$oid": "{{now}}" } } } }), "does not fit $oid"),
        (json!({ "projection": { "n": 1, "tag": 0 } }), "includes and excludes"),
    ];
    for (keys, words) in cases {
        let saved = plant.try_collector(keys.clone()).await.unwrap();
        assert_eq!(saved.warnings.len(), 1, "{keys}: {:?}", saved.warnings);
        expect(&saved.warnings[0], "query_cannot_run", &[words]);
        assert!(plant.run(json!({})).await.is_err(), "{keys}");
    }
}
