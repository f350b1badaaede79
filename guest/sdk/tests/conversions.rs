//! The streaming conversions, against the `bson` crate's.

use eclusa_sdk::bson::spec::BinarySubtype;
use eclusa_sdk::bson::{
    Binary, Bson, DateTime, Decimal128, Document, JavaScriptCodeWithScope, RawDocument,
    RawDocumentBuf, Regex, Timestamp, doc,
};
use eclusa_sdk::date;
use eclusa_sdk::json::{Encoder, Format, Lines, items, select};
use eclusa_sdk::serde_json::{self, Value, json};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn text() -> impl Strategy<Value = String> {
    prop_oneof!["(?s).{0,40}", "[a-z\"\\\\\\x00-\\x1f]{0,70}"]
}

fn decimal() -> impl Strategy<Value = Decimal128> {
    prop_oneof!["-?[0-9]{1,25}(\\.[0-9]{1,9})?", "-?[0-9]{1,34}E[+-][0-9]{1,3}", "NaN|-?Infinity"]
        .prop_map(|text| text.parse().unwrap())
}

fn fields(value: impl Strategy<Value = Bson>) -> impl Strategy<Value = Document> {
    prop::collection::vec(("[^\\x00$]{0,20}", value), 0..6).prop_map(Document::from_iter)
}

fn document() -> impl Strategy<Value = Document> {
    let binary =
        (prop::sample::select(&[0, 2, 4, 5, 0x80][..]), prop::collection::vec(any::<u8>(), 0..20));
    let leaf = prop_oneof![
        text().prop_map(Bson::String),
        any::<i32>().prop_map(Bson::Int32),
        any::<i64>().prop_map(Bson::Int64),
        (any::<f64>() | prop::num::f64::INFINITE).prop_map(Bson::Double),
        any::<bool>().prop_map(Bson::Boolean),
        decimal().prop_map(Bson::Decimal128),
        any::<i64>().prop_map(|millis| DateTime::from_millis(millis).into()),
        any::<[u8; 12]>().prop_map(|bytes| Bson::ObjectId(bytes.into())),
        binary.prop_map(
            |(subtype, bytes)| Binary { subtype: BinarySubtype::from(subtype), bytes }.into()
        ),
        any::<(u32, u32)>().prop_map(|(time, increment)| Timestamp { time, increment }.into()),
        ("[^\\x00]{0,9}", "i?m?s?x?").prop_map(|(pattern, options)| Regex {
            pattern: pattern.try_into().unwrap(),
            options: options.try_into().unwrap()
        }
        .into()),
        text().prop_map(Bson::Symbol),
        text().prop_map(Bson::JavaScriptCode),
        text().prop_map(|code| JavaScriptCodeWithScope { code, scope: doc! { "a": "b" } }.into()),
        prop::sample::select(vec![
            Bson::Null,
            Bson::Undefined,
            Bson::MinKey,
            Bson::MaxKey,
            Bson::Double(f64::NAN)
        ]),
    ];
    fields(leaf.prop_recursive(3, 30, 6, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..12).prop_map(Bson::Array),
            fields(inner).prop_map(Bson::Document)
        ]
    }))
}

fn raw(document: &Document) -> RawDocumentBuf {
    document.try_into().unwrap()
}

fn to_json(document: &RawDocument, format: Format) -> String {
    let mut lines = Lines::new(format);
    lines.document(document, None).unwrap();
    lines.as_str().unwrap().to_owned()
}

fn by_bson_crate(json: &str) -> RawDocumentBuf {
    raw(&serde_json::from_str::<serde_json::Map<_, _>>(json).unwrap().try_into().unwrap())
}

/// The simple form of the everyday types, by way of the `bson` crate; `None` for the rest.
fn simple(value: &Bson) -> Option<Value> {
    Some(match value {
        Bson::Document(fields) => fields
            .iter()
            .map(|(name, value)| Some((name.clone(), simple(value)?)))
            .collect::<Option<_>>()?,
        Bson::Array(items) => items.iter().map(simple).collect::<Option<_>>()?,
        Bson::ObjectId(id) => id.to_hex().into(),
        Bson::Decimal128(number) => number.to_string().into(),
        Bson::Double(number) if number.is_finite() => json!(number),
        Bson::String(_) | Bson::Int32(_) | Bson::Int64(_) | Bson::Boolean(_) | Bson::Null => {
            value.clone().into_relaxed_extjson()
        }
        _ => return None,
    })
}

proptest! {
    #![proptest_config(Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn ejson_round_trips_byte_for_byte(document in document()) {
        let bytes = raw(&document);
        let mut encoder = Encoder::default();
        let json = to_json(&bytes, Format::Extended);
        prop_assert!(!json.contains('\n'));
        prop_assert_eq!(encoder.document(&json).unwrap().as_bytes(), bytes.as_bytes());
        prop_assert_eq!(by_bson_crate(&json), bytes);
    }

    #[test]
    fn the_bson_crates_json_reads_the_same(document in document()) {
        let value = Bson::from(document);
        let mut encoder = Encoder::default();
        for json in [
            value.clone().into_canonical_extjson().to_string(),
            format!("{:#}", value.into_relaxed_extjson()),
        ] {
            prop_assert_eq!(
                encoder.document(&json).unwrap().to_owned(),
                by_bson_crate(&json),
                "{}",
                json,
            );
        }
    }

    #[test]
    fn simple_is_json_with_every_digit(document in document()) {
        let found: Value = serde_json::from_str(&to_json(&raw(&document), Format::Simple)).unwrap();
        prop_assert!(found.as_object().unwrap().keys().eq(document.keys()));
        for (name, expected) in document.iter().filter_map(|(name, value)| Some((
            name,
            simple(value)?,
        ))) {
            prop_assert_eq!(&found[name], &expected);
        }
    }

    #[test]
    fn any_decimal_is_written_as_the_bson_crate_does(
        bytes in any::<[u8; 16]>(),
        small in any::<bool>(),
        places in 0..9_u8,
    ) {
        let mut bytes = bytes;
        if small {
            bytes[8..].copy_from_slice(&[0, 0, 0, 0, 0, 0, 0x40 - 2 * places, 0x30]);
        }
        let number = Decimal128::from_bytes(bytes);
        prop_assert_eq!(
            to_json(&raw(&doc! { "a": number }), Format::Simple),
            json!({ "a": number.to_string() }).to_string(),
        );
    }

    #[test]
    fn dates_round_trip_and_agree_with_the_bson_crate(
        any in any::<i64>(),
        usual in -62_167_219_200_000..253_402_300_800_000_i64,
    ) {
        prop_assert_eq!(date::parse(&date::format(any)), Some(any));
        prop_assert_eq!(
            DateTime::parse_rfc3339_str(date::format(usual)).unwrap().timestamp_millis(),
            usual,
        );
        prop_assert_eq!(
            date::parse(&DateTime::from_millis(usual).try_to_rfc3339_string().unwrap()),
            Some(usual),
        );
    }

    #[test]
    fn parts_are_selected_as_in_a_tree(document in document()) {
        let json = to_json(&raw(&document), Format::Extended);
        for (name, value) in serde_json::from_str::<serde_json::Map<_, _>>(&json).unwrap() {
            let part = select(&json, [name.as_str()]).unwrap().unwrap();
            prop_assert_eq!(
                items(part).unwrap().map(|items| items.len()),
                value.as_array().map(Vec::len),
            );
            prop_assert_eq!(serde_json::from_str::<Value>(part).unwrap(), value);
        }
    }

    #[test]
    fn damaged_input_is_refused_or_gives_valid_output(
        document in document(),
        at in any::<prop::sample::Index>(),
        byte in any::<u8>(),
    ) {
        let mut bytes = raw(&document).into_bytes();
        let mut encoder = Encoder::default();
        let mut json = to_json(&raw(&document), Format::Extended).into_bytes();
        *at.get_mut(&mut bytes) = byte;
        *at.get_mut(&mut json) = byte;
        let json = String::from_utf8_lossy(&json);
        match encoder.document(&json) {
            Ok(converted) => prop_assert!(Document::try_from(converted).is_ok() && serde_json::from_str::<Value>(&json).is_ok()),
            Err(problem) => prop_assert!(problem.code() != "payload_invalid" || serde_json::from_str::<Value>(&json).is_err()),
        }
        let mut lines = Lines::new(Format::Simple);
        if let (Ok(Ok(())), Ok(text)) = (
            RawDocument::from_bytes(&bytes).map(|damaged| lines.push(damaged)),
            lines.as_str(),
        ) {
            prop_assert!(serde_json::from_str::<Value>(text).is_ok(), "{}", text);
        }
    }
}

#[test]
fn an_impossible_date_is_no_date() {
    for text in [
        "2026-02-29",
        "2026-13-01",
        "2026-03-01T24:00",
        "2026-03-01T08",
        "01/03/2026",
        "2026-03-01T08:00+25:00",
        "",
    ] {
        assert_eq!(date::parse(text), None, "{text}");
    }
}
