use eclusa_sdk::serde_json::json;
use proptest::prelude::*;

use super::*;

fn compile(schema: &Value, verdict: &mut Verdict) -> Result<Schema, Problem> {
    Schema::new(&Job::parse(&json!({ "settings": { "schema": schema } }).to_string())?, verdict)
}

fn check(schema: &Value, payload: &Value) -> Result<String, Problem> {
    compile(schema, &mut Verdict::default()).unwrap().transform(&payload.to_string())
}

fn details<const N: usize>(problem: &Problem, names: [&str; N]) -> Value {
    names.iter().map(|name| problem.detail(name).cloned().unwrap_or_default()).collect()
}

#[test]
fn each_keyword_passes_one_value_and_refuses_another() {
    // Each case has the rule, a schema, a valid payload, an invalid one, and its path.
    let cases = json!([
        ["type", { "enum": [1], "type": ["integer", "null"] }, 1.0, 1.5, ""],
        ["enum", { "enum": [{ "a": 1, "b": [2] }] }, { "b": [2.0], "a": 1 }, { "a": 1 }, ""],
        ["const", { "const": 0 }, 0.0, false, ""],
        ["minimum", { "minimum": 9_007_199_254_740_993_i64 }, "a", 9_007_199_254_740_992_i64, ""],
        ["maximum", { "maximum": 1.5 }, 1.5, 2, ""],
        ["exclusiveMinimum", { "exclusiveMinimum": 0 }, 1e-300, 0, ""],
        ["exclusiveMaximum", { "exclusiveMaximum": 1 }, 0.9, 1.0, ""],
        ["multipleOf", { "multipleOf": 0.1 }, 0.3, 0.35, ""],
        ["minLength", { "minLength": 2 }, [], "ç", ""],
        ["maxLength", { "maxLength": 1 }, "ç", "ab", ""],
        ["pattern", { "pattern": "^T.-\\d+$" }, "TÇ-1", "TT-", ""],
        ["format", { "format": "date-time" },
            "2026-03-01T08:00:00.5-03:00", "2026-03-01T08:00:00", ""],
        ["format", { "format": "date" }, "2024-02-29", "2026-02-29", ""],
        ["minItems", { "minItems": 1 }, [0], [], ""],
        ["maxItems", { "maxItems": 1 }, "ab", [0, 0], ""],
        ["uniqueItems", { "uniqueItems": true }, [1, "1", true], [[1], [1.0]], ""],
        ["type", { "prefixItems": [{}], "items": { "type": "null" } }, [1, null], [1, 1], "/1"],
        ["false", { "items": [{}], "additionalItems": false }, [1], [1, 1], "/1"],
        ["contains", { "contains": { "const": 1 } }, [0, 1], [0], ""],
        ["maxContains", { "contains": { "const": 1 }, "maxContains": 1 }, [0, 1], [1, 1], ""],
        ["false", { "contains": { "const": 1 }, "unevaluatedItems": false }, [1], [1, 2], "/1"],
        ["required", { "items": { "required": ["v"] } }, [{ "v": null }], [{}], "/0"],
        ["minProperties", { "minProperties": 1 }, { "a": 1 }, {}, ""],
        ["maxProperties", { "maxProperties": 0 }, {}, { "a": 1 }, ""],
        ["const", { "properties": { "a/~": { "const": 1 } } }, {}, { "a/~": 2 }, "/a~1~0"],
        ["additionalProperties",
            { "patternProperties": { "^x": {} }, "additionalProperties": false },
            { "x1": 1 }, { "y": 1 }, ""],
        ["unevaluatedProperties", { "unevaluatedProperties": false,
            "anyOf": [{ "properties": { "a": {} } }, { "properties": { "b": { "const": 1 } } }] },
            { "a": 1, "b": 1 }, { "a": 1, "b": 2 }, ""],
        ["propertyNames", { "propertyNames": { "maxLength": 1 } }, { "a": 1 }, { "ab": 1 }, ""],
        ["dependentRequired", { "dependencies": { "a": ["b"] } }, { "b": 1 }, { "a": 1 }, ""],
        ["false", { "dependentSchemas": { "a": false } }, { "b": 1 }, { "a": 1 }, ""],
        ["maximum", { "allOf": [{ "minimum": 1 }, { "maximum": 2 }] }, 2, 3, ""],
        ["anyOf", { "anyOf": [{ "const": 1 }, { "const": 2 }] }, 2, 3, ""],
        ["oneOf", { "oneOf": [{ "minimum": 1 }, { "minimum": 2 }] }, 1, 2, ""],
        ["not", { "not": { "const": 1 } }, 2, 1, ""],
        ["const", { "if": { "minimum": 0 }, "then": { "const": 1 }, "else": true }, -1, 2, ""],
        ["type", { "type": "array", "items": { "$ref": "#" } }, [[]], [[1]], "/0/0"],
        ["const", { "$ref": "#/$defs/a%20b", "$defs": { "a b": { "const": 1 } } }, 1, 2, ""],
        ["const", { "$id": "urn:a", "$ref": "urn:a#b",
            "$defs": { "c": { "$anchor": "b", "const": 1 } } }, 1, 2, ""],
    ]);
    for case in cases.as_array().unwrap() {
        assert_eq!(check(&case[1], &case[2]), Ok(String::new()), "{case}");
        let problem = check(&case[1], &case[3]).unwrap_err();
        assert_eq!(problem.code(), "schema_violated");
        let found = details(&problem, ["reason", "rule", "path"]);
        assert_eq!(found, json!([case[0], case[0], case[4]]), "{case}");
    }
}

#[test]
fn a_wrapper_is_checked_as_its_simple_value() {
    let schema =
        json!({ "prefixItems": [{ "maximum": 7 }, { "type": "string", "format": "date-time" }] });
    let payload = |v| json!([{ "$numberInt": v }, { "$date": { "$numberLong": "0" } }]);
    assert_eq!(check(&schema, &payload("7")), Ok(String::new()));
    let problem = check(&schema, &payload("8")).unwrap_err();
    assert_eq!(details(&problem, ["place", "expected", "found"]), json!(["payload/0", "7", "8"]));
}

#[test]
fn an_invalid_schema_is_refused_with_its_path() {
    let cases = json!([
        [{ "properties": { "v": { "type": "float" } } }, "schema_type", "#/properties/v/type"],
        [{ "properties": { "v": "number" } }, "schema_operand", "#/properties/v"],
        [{ "required": ["a", 1] }, "schema_operand", "#/required/1"],
        [{ "exclusiveMinimum": true }, "schema_operand", "#/exclusiveMinimum"],
        [{ "$defs": { "a": { "minItems": -1 } } }, "schema_count", "#/$defs/a/minItems"],
        [{ "multipleOf": 0 }, "schema_divisor", "#/multipleOf"],
        [{ "anyOf": [] }, "schema_list", "#/anyOf"],
        [{ "pattern": "(?=a)" }, "schema_pattern", "#/pattern"],
        [{ "items": { "$ref": "https://example.com/a.json" } }, "schema_remote", "#/items/$ref"],
        [{ "$ref": "file:///a.json#/a" }, "schema_remote", "#/$ref"],
        [{ "$ref": "#/$defs/a" }, "schema_reference", "#/$ref"],
        [{ "$dynamicRef": "#a" }, "schema_dynamic", "#/$dynamicRef"],
        [{ "not": { "$ref": "#" } }, "schema_cycle", "#"],
        ["{\"type\": }", "schema_json", null],
        [" ", "schema_absent", null],
    ]);
    for case in cases.as_array().unwrap() {
        let problem = compile(&case[0], &mut Verdict::default()).err().unwrap();
        assert_eq!(details(&problem, ["reason", "path"]), json!([case[1], case[2]]));
    }
}

#[test]
fn what_is_not_checked_gives_a_warning() {
    let mut verdict = Verdict::default();
    let schema = json!({ "title": "A", "x-unit": "bar", "requierd": ["v"], "format": "email" });
    compile(&schema, &mut verdict).unwrap();
    let paths = verdict.warnings().iter().map(|warning| details(warning, ["path"]));
    assert_eq!(Value::from_iter(paths), json!([["#/requierd"], ["#/format"]]));
}

proptest! {
    #![proptest_config(eclusa_testing::seeded(256))]

    #[test]
    fn multiples_are_exact_in_decimal(count in -999..999, unit in 1..20, exponent in -30..30) {
        let number = |digits: i32| json::parse(&format!("{digits}e{exponent}")).unwrap();
        let outcome = check(&json!({ "multipleOf": number(unit) }), &number(count));
        prop_assert_eq!(outcome.is_ok(), count % unit == 0);
    }

    #[test]
    fn the_path_leads_to_the_value(names in prop::collection::vec("[a/~01]{0,3}", 0..6)) {
        let payload = names.iter().fold(json!(7), |inner, name| json!({ name: [null, inner] }));
        let root = json!({ "$ref": "#" });
        let schema = json!({ "maximum": 6, "items": root, "additionalProperties": root });
        let problem = check(&schema, &payload).unwrap_err();
        let path = problem.detail("path").and_then(Value::as_str).unwrap();
        prop_assert_eq!(payload.pointer(path), Some(&json!(7)));
    }
}
