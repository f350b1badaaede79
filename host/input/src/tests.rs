use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

/// Each message's first line, with its payload or the code of its problem.
fn split(input: impl AsRef<[u8]>, format: Format, limit: usize) -> Vec<(u64, Value)> {
    let mut messages = Vec::new();
    let chunks = input.as_ref().chunks(7);
    let input =
        chunks.fold(Box::new(io::empty()) as Box<dyn Read>, |all, next| Box::new(all.chain(next)));
    for piece in Splitter::new(input, format, limit) {
        let mut payloads = piece.lines.iter().map(|payload| {
            serde_json::from_str(payload).unwrap_or(json!("too deep or large for a tree"))
        });
        messages.extend(piece.entries.iter().map(|(start, fault)| {
            (
                start.line,
                fault
                    .as_ref()
                    .map_or_else(|| payloads.next().unwrap(), |fault| fault.code().into()),
            )
        }));
    }
    messages
}

fn json(input: &str) -> Value {
    json!(split(input, Format::Json, 100))
}

#[test]
fn no_part_of_a_broken_value_passes_for_a_message() {
    let input = "{\n  \"a\": oops,\n  \"b\": [\n    {\"c\": 1}\n  ]\n}\n{\"d\": 2}";
    assert_eq!(json(input), json!([[1, "payload_invalid"], [7, { "d": 2 }]]));
    assert_eq!(
        json("[\n  {\"a\": 1}\n  {\"a\": 2}\n]\n3"),
        json!([[1, "payload_invalid"], [5, 3]])
    );
    assert_eq!(
        json("{\"a\": 1},\n12 34\n{} {}"),
        json!([[1, "payload_invalid"], [2, "payload_invalid"], [3, {}], [3, {}]])
    );
}

#[test]
fn a_message_past_the_limit_fails_alone() {
    let long = json!("x".repeat(200));
    let tall = json!(vec![1; 50]);
    assert_eq!(
        json(&format!("{long}\n1\n{tall:#}\n2")),
        json!([[1, "limit_exceeded"], [2, 1], [3, "limit_exceeded"], [55, 2]])
    );
}

#[test]
fn text_keeps_its_spaces_and_drops_blank_lines() {
    assert_eq!(
        json!(split(" a \"b\"\r\n\r\n{\rc", Format::Text, 100)),
        json!([[1, " a \"b\""], [3, "{"], [4, "c"]])
    );
}

#[test]
fn an_array_that_is_cut_off_gives_its_whole_items_and_one_error() {
    let items = |input| json!(split(input, Format::Items, 100));
    let cut = "[\n{\"a\":1},\n{\"a\":2},\n{\"a\":3}\n";
    assert_eq!(
        items(cut),
        json!([[2, { "a": 1 }], [3, { "a": 2 }], [4, { "a": 3 }], [5, "payload_invalid"]])
    );
    assert_eq!(items("[{},{\"a\":\"x"), json!([[1, {}], [1, "payload_invalid"]]));
    assert_eq!(items("[1,23"), json!([[1, 1], [1, "payload_invalid"]]));
    // If the whole array is one message, none of its items is mistaken for a message.
    assert_eq!(json(cut), json!([[1, "payload_invalid"]]));
}

#[test]
fn a_broken_item_fails_alone() {
    let long = json!({ "a": "x".repeat(200) });
    let input = format!(" [{{\"a\": oops}}, {long}, [],\n{{\"a\": \"cut\n{{}},\n]\n{{\"b\": 1}}");
    let invalid = "payload_invalid";
    let too_long = "limit_exceeded";
    assert_eq!(
        json!(split(input, Format::Items, 100)),
        json!([[1, invalid], [1, too_long], [1, []], [2, invalid], [3, {}], [5, { "b": 1 }]])
    );
}

#[test]
fn a_bracket_or_a_comma_too_few_costs_one_item_and_gives_no_fragment() {
    let items = |input: &str| {
        json!(Vec::from_iter(split(input, Format::Items, 100).into_iter().map(|(_, value)| value)))
    };
    let expected = json!(["payload_invalid", { "z": 1 }]);
    for broken in [
        "{\"a\":1",
        "{\"a\":[1,2}",
        "{\n   \"a\": {\n    \"b\": 1\n   }\n",
        "{\"l\":[\n  {\"c\":1}\n  {\"c\":2}\n ]}",
        "{\"l\":[\n{\"c\":1}\n{\"c\":2}\n]}",
    ] {
        assert_eq!(items(&format!("[\n{broken},\n{{\"z\":1}}\n]")), expected, "{broken}");
    }
    assert_eq!(items("[\n {\"a\":1\n]\n{\"z\":1}"), expected);
    for first in ["{\n\"a\": NaN,", "{\"a\": NaN,"] {
        let flat = format!("{first}\n\"l\": [\n{{\"x\":1}},\n{{\"x\":2}}\n]\n}}\n{{\"z\":1}}");
        assert_eq!(items(&flat), expected);
    }
    assert_eq!(items("{oops}\r{\"z\":1}"), expected);
}

#[test]
fn text_of_another_kind_is_named() {
    let reasons = |input: &str| {
        let pieces = Splitter::new(input.as_bytes(), Format::Items, 1000);
        let reason =
            |(_, fault): (_, Option<Problem>)| fault.map(|fault| fault.details()["reason"].clone());
        json!(pieces.flat_map(|piece| piece.entries).map(reason).collect::<Vec<_>>())
    };
    assert_eq!(
        reasons("{\"_id\": ObjectId(\"ab\")}\n{}\n{\n  at: ISODate('x')\n}"),
        json!(["shell", null, "shell"])
    );
    assert_eq!(
        reasons("[{ _id: ObjectId('ab') }]\n{\"a\": \"Date(\", b}"),
        json!(["shell", "json"])
    );
    assert_eq!(reasons("{\"v\": NaN}\n{\"v\": -Infinity}"), json!(["number", "number"]));
    assert_eq!(reasons("tag;value\n\"a;b\";7,5\n\nc;1"), json!(["table", "table", "table"]));
    assert_eq!(reasons("starting, please wait\n{\"a\": 1, \"b\": 2}"), json!(["json", null]));
}

fn object() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        "[a\"\\\\{}\\[\\],:\né]{0,6}".prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        Just(Value::Null)
    ];
    let fields =
        |value| prop::collection::vec(("[a-c{\"]{1,2}", value), 1..4).prop_map(Value::from_iter);
    fields(
        leaf.prop_recursive(3, 12, 3, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                fields(inner)
            ]
        })
        .boxed(),
    )
}

proptest! {
    #![proptest_config(eclusa_testing::seeded(256))]

    #[test]
    fn any_layout_gives_the_same_values(
        values in prop::collection::vec((object(), any::<bool>()), 0..6),
        end in "\r|\r?\n( *\r?\n)?",
    ) {
        let text = |(value, is_pretty): &(Value, bool)| if *is_pretty { format!("{value:#}") } else { value.to_string() };
        let input = values.iter().map(text).collect::<Vec<_>>().join("\n").replace('\n', &end);
        let found = split(input, Format::Json, 1 << 20).into_iter().map(|(_, value)| value);
        prop_assert!(found.eq(values.into_iter().map(|(value, _)| value)));
    }

    #[test]
    fn an_array_gives_what_its_items_would_as_lines(
        values in prop::collection::vec(object(), 0..6),
        is_pretty: bool,
        cut: prop::sample::Index,
    ) {
        let text = if is_pretty { format!("{:#}", json!(values)) } else { json!(values).to_string() };
        let found = |text: &str| Vec::from_iter(split(text, Format::Items, 1 << 20).into_iter().map(|(_, value)| value));
        prop_assert_eq!(found(&text), &values[..]);
        let mut before_cut = found(&text[..text.floor_char_boundary(1 + cut.index(text.len() - 1))]);
        prop_assert_eq!(before_cut.pop(), Some("payload_invalid".into()));
        prop_assert!(values.starts_with(&before_cut));
    }

    #[test]
    fn a_line_that_is_cut_short_takes_no_other_with_it(values in prop::collection::vec(
        (object(), prop::option::weighted(0.3, any::<prop::sample::Index>())),
        1..8,
    )) {
        let mut input = String::new();
        let mut expected = Vec::new();
        for (line, (value, cut)) in (1..).zip(values) {
            let text = value.to_string();
            let end = cut.map_or(
                text.len(),
                |cut| text.floor_char_boundary(1 + cut.index(text.len() - 1)),
            );
            input.extend([&text[..end], "\n"]);
            expected.push((line, if cut.is_some() { "payload_invalid".into() } else { value }));
        }
        prop_assert_eq!(split(input, Format::Json, 1 << 20), expected);
    }

    #[test]
    fn any_bytes_give_lines_in_order(input in "([{}\\[\\]\",:1\\\\ \r\n\\x00é]){0,60}") {
        for format in [Format::Json, Format::Items] {
            prop_assert!(split(&input, format, 20).is_sorted_by_key(|(line, _)| *line));
        }
    }
}
