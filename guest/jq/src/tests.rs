use eclusa_sdk::serde_json::{Value, json};
use proptest::prelude::*;

use super::*;

fn compile(program: &str) -> Result<Jq, Problem> {
    let variables = json!({ "line": "L1", "limits": { "high": 90 } });
    let job = json!({ "settings": { "program": program }, "variables": variables });
    Jq::new(&Job::parse(&job.to_string())?, &mut Verdict::default())
}

fn run(program: &str, payload: &str) -> Result<String, Problem> {
    compile(program)?.transform(payload).map(|lines| lines.trim_end().replace('\n', " "))
}

fn detail(problem: &Problem, name: &str) -> Value {
    problem.detail(name).cloned().unwrap_or_default()
}

#[test]
fn a_program_splits_filters_and_reshapes() {
    let program = r#".metrics[] | select(.q == "good" and .v != null)
        | {line: $line, tag: .name, v: (.v | decimal_comma), high: $limits.high}"#;
    let envelope = json!({ "metrics": [
        { "name": "a", "q": "good", "v": "1.234,50" },
        { "name": "b", "q": "bad", "v": "?" },
        { "name": "c", "q": "good" },
        { "name": "d", "q": "good", "v": 7 },
    ] });
    let first = r#"{"line":"L1","tag":"a","v":1234.50,"high":90}"#;
    let second = r#"{"line":"L1","tag":"d","v":7,"high":90}"#;
    assert_eq!(run(program, &envelope.to_string()), Ok(format!("{first} {second}")));
    assert_eq!(compile("empty").unwrap().transform("1"), Ok(String::new()));
}

#[test]
fn numbers_keep_their_digits_and_wrappers_their_types() {
    let values = r#"[7.10,-0,1E+400,123456789012345678901234567890,{"$numberLong":"5"}]"#;
    assert_eq!(run("map(.)", values), Ok(values.into()));
    assert_eq!(run(". + 1", "9007199254740992"), Ok("9007199254740993".into()));
    assert_eq!(run("map(tonumber)", r#"["+1.5","007.5","7.10"]"#), Ok("[1.5,7.5,7.10]".into()));
    assert_eq!(run(".v | fromejson + 1", r#"{"v":{"$numberInt":"7"}}"#), Ok("8".into()));
}

#[test]
fn a_result_that_is_not_json_fails_the_message() {
    for (program, reason) in [
        ("1, nan", "result"),
        ("{v: (1 / 0)}", "result"),
        (r#""a" | tobytes"#, "result"),
        (r#""/w==" | @base64d"#, "result"),
        ("{(1): 2}", "name"),
    ] {
        let problem = run(program, "null").unwrap_err();
        assert_eq!((problem.code(), detail(&problem, "reason")), ("jq_failed", reason.into()));
    }
}

#[test]
fn an_error_fails_the_message_unless_it_is_caught() {
    let problem = run(r#"try decimal_comma catch error("bad tag")"#, "null").unwrap_err();
    assert_eq!(problem, problem!("jq_failed", cause = "bad tag"));
    assert_eq!(run("decimal_comma? // 0", r#""12.5""#), Ok("0".into()));
    assert_eq!(run(".", &"[".repeat(10_000)).unwrap_err().code(), "limit_exceeded");
    assert_eq!(run("{a}", r#"{"a":1} x"#).unwrap_err().code(), "payload_invalid");
    let problem = run(r#"lookup(.; {a: 1})"#, r#""other""#).unwrap_err();
    assert_eq!(problem, problem!("jq_failed-collection", name = "other"));
}

#[test]
fn a_mistake_in_the_program_has_its_cause_and_its_place() {
    for (program, reason, line, column) in [
        ("\n.a |\n  selct(.b)", "jq_function", 3, 3),
        (r#""é" + $lien"#, "jq_variable", 1, 7),
        (".a | {b: (.c", "jq_unclosed", 1, 10),
        ("{a: .b; c}", "jq_syntax", 1, 7),
        (".a |\n", "jq_end", 1, 5),
        (".a == “b”", "jq_character", 1, 7),
        (r#".at | date("days")"#, "date_format", 1, 7),
        (". | $ENV.HOME", "jq_withheld", 1, 5),
        (r#"import "a" as $a; $a"#, "jq_withheld", 1, 1),
    ] {
        let problem = compile(program).err().unwrap();
        let found = ["reason", "line", "column"].map(|name| detail(&problem, name));
        assert_eq!(found, [json!(reason), json!(line), json!(column)], "{program}");
    }
    for program in ["env", "input", "inputs", "halt", "halt(1)", "halt_error", "debug", "stderr"] {
        assert_eq!(detail(&compile(program).err().unwrap(), "reason"), "jq_withheld");
    }
    assert_eq!(run(r#"def date(f): f; date("days")"#, "0"), Ok(r#""days""#.into()));
}

#[test]
fn every_function_of_the_library_compiles_alone() {
    let definitions = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    for def in definitions.filter(|def| !library::is_withheld(def.name)) {
        let arguments = vec!["."; def.args.len()].join("; ");
        let call = format!("{}({arguments})", def.name).replace("()", "");
        assert!(compile(&call).is_ok(), "{call}");
    }
    let hidden = r#". as {(["a"] | first): $a} | @base64 "\($a[:[1] | add] | sub("x"; "y"))""#;
    assert_eq!(run(hidden, r#"{"a":"xz"}"#), Ok(r#""eQ==""#.into()));
}

#[test]
fn the_documented_differences_from_the_jq_command_hold() {
    assert_eq!(run("10 / 2", "null"), Ok("5.0".into()));
    assert_eq!(run(".a.b = 1", "{}").unwrap_err().code(), "jq_failed");
    assert_eq!(run(".a += {b: 1}", "{}"), Ok(r#"{"a":{"b":1}}"#.into()));
    assert_eq!(run("del(.a)", r#"{"a":1,"b":2,"c":3}"#), Ok(r#"{"c":3,"b":2}"#.into()));
    assert_eq!(run(r#"test("\\w")"#, r#""ç""#), Ok("false".into()));
    assert!(["@csv", "@tsv", "tostream"].iter().all(|program| compile(program).is_err()));
}

#[test]
fn the_programs_that_hints_show_work() {
    let renaming = r#"with_entries(.key |= gsub("[.$]"; "_"))"#;
    assert_eq!(run(renaming, r#"{"$a.b":1}"#), Ok(r#"{"_a_b":1}"#.into()));
    assert_eq!(run(".v //= 0 | {(.tag): .v}", r#"{"tag":"a"}"#), Ok(r#"{"a":0}"#.into()));
}

#[test]
fn decimal_comma_refuses_what_is_malformed() {
    let read = |text: &str| run("decimal_comma", &json!(text).to_string());
    let valid =
        [("1.234,5", "1234.5"), ("1.234", "1234"), (" +007,10 ", "7.10"), ("-1,5E+03", "-1.5e+03")];
    for (text, number) in valid {
        assert_eq!(read(text), Ok(number.into()));
    }
    for text in ["12.5", "0.125", "1234.567", "1,234.5", "1,2,3", ",5", "5,", "", "-", "1e", "NaN"]
    {
        let value = json!(text).to_string();
        assert_eq!(read(text), Err(problem!("jq_failed-decimal_comma", value = value)));
    }
    for number in ["12.50", r#"{"$numberDecimal":"12.50"}"#] {
        assert_eq!(run("decimal_comma", number), Ok(number.into()));
    }
}

#[test]
fn date_reads_a_count_in_any_form() {
    for count in ["1772352000.5", r#""1772352000.5""#, r#"{"$numberDouble":"1772352000.5"}"#] {
        let date = run(r#"date("seconds")"#, count).unwrap();
        assert_eq!(date, r#"{"$date":"2026-03-01T08:00:00.500Z"}"#);
    }
    assert_eq!(run(r#"date("seconds")"#, "null").unwrap_err().code(), "value_invalid");
}

/// Compact JSON with few names, so that paths often lead somewhere and names are often repeated.
fn payloads() -> impl Strategy<Value = String> {
    let scalar = prop_oneof![
        "null|true|false",
        r"-?(0|[1-9][0-9]{0,25})(\.[0-9]{1,25})?([eE][-+]?[0-9]{1,2})?",
        any::<String>().prop_map(|text| json!(text).to_string()),
    ];
    scalar.prop_recursive(3, 20, 4, |inner| {
        let field = |(name, value)| format!("\"{name}\":{value}");
        let fields = prop::collection::vec(("[abc]", inner.clone()).prop_map(field), 0..5);
        let items = prop::collection::vec(inner, 0..3);
        prop_oneof![
            1 => items.prop_map(|all| format!("[{}]", all.join(","))),
            4 => fields.prop_map(|all| format!("{{{}}}", all.join(","))),
        ]
    })
}

fn projections() -> impl Strategy<Value = String> {
    let field = r#"[abc]|[a-z]: (\.[abc]\??){1,3}|"x\\n": "text"|n: \{a, z: \.\["b"\]\.c\}"#;
    prop::collection::vec(field, 0..4).prop_map(|fields| format!("{{{}}}", fields.join(", ")))
}

#[test]
fn picking_and_renaming_takes_the_fast_path() {
    let projection = compile(r#"{tag: ."a.b", at, v: .r.v, n: {site: "x"}}"#).unwrap().projection;
    let line = projection.unwrap().apply(r#"{"r": {"v": 7.10}, "a.b": "T"}"#).unwrap();
    assert_eq!(line.trim_end(), r#"{"tag":"T","at":null,"v":7.10,"n":{"site":"x"}}"#);
}

proptest! {
    #![proptest_config(eclusa_testing::seeded(256))]

    #[test]
    fn the_fast_path_gives_what_jaq_gives(program in projections(), payload in payloads()) {
        let mut jq = compile(&program).unwrap();
        let values = |lines: String| Vec::from_iter(lines.lines().map(json::read));
        prop_assert_eq!(jq.transform(&payload).map(values), jq.program.run(&payload).map(values));
    }

    #[test]
    fn the_identity_changes_no_value(payload in payloads()) {
        let result = compile(".").unwrap().transform(&payload).unwrap();
        let value = |text| serde_json::from_str::<Value>(text).unwrap();
        prop_assert_eq!(value(&result), value(&payload));
        let is_same_text = result.trim_end() == payload;
        let may_repeat_names = payload.contains('{');
        prop_assert!(is_same_text || may_repeat_names);
    }

    #[test]
    fn any_text_compiles_or_has_a_place(program in r#"[-.a$@|(){}\[\]"\\:;,?1e é\n#]{1,12}"#) {
        if let Err(problem) = compile(&program) {
            prop_assert!(program.trim().is_empty() || problem.detail("column").is_some());
        }
    }

    #[test]
    fn decimal_comma_keeps_every_digit(
        whole in r"-?[1-9][0-9]{0,2}(\.[0-9]{3}){0,8}",
        fraction in "(,[0-9]{1,20})?",
    ) {
        let number = whole.replace('.', "") + &fraction.replace(',', ".");
        prop_assert_eq!(run("decimal_comma", &format!("\"{whole}{fraction}\"")), Ok(number));
    }
}
