//! What the host and the built-in guest share. The suite runs traced queries on a real server.

use bson::{Bson, Document, doc};
use eclusa_bson::{TextDate, Trace, raw};
use eclusa_guard::key;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn document() -> impl Strategy<Value = Document> {
    let leaf = prop_oneof![
        any::<i32>().prop_map(Bson::from),
        any::<i64>().prop_map(|millis| bson::DateTime::from_millis(millis).into()),
        any::<[u8; 12]>().prop_map(|id| bson::oid::ObjectId::from_bytes(id).into()),
        any::<[u8; 16]>().prop_map(|id| bson::Uuid::from_bytes(id).into()),
        ".{0,5}".prop_map(Bson::from),
        "[a-z]{0,3}".prop_map(|text| bson::Regex {
            pattern: text.try_into().unwrap(),
            options: "i".try_into().unwrap(),
        }
        .into()),
        Just(Bson::Null),
    ];
    let fields =
        |value| prop::collection::vec(("[abc]", value), 0..4).prop_map(Document::from_iter);
    let value = leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Bson::from),
            fields(inner).prop_map(Bson::from)
        ]
    });
    fields(value.boxed())
}

fn remove(value: &mut Bson, path: &str) {
    match (value, path.split_once('.')) {
        (Bson::Array(items), _) => items.iter_mut().for_each(|item| remove(item, path)),
        (Bson::Document(fields), None) => drop(fields.remove(path)),
        (Bson::Document(fields), Some((head, tail))) => {
            if let Some(inner) = fields.get_mut(head) {
                remove(inner, tail);
            }
        }
        _ => {}
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_walk_finds_what_a_tree_has(tree in document(), path in "[abc](\\.[abc]){0,2}") {
        let bytes = tree.to_vec().unwrap();
        prop_assert_eq!(&raw::document(raw::fields(&bytes)), &bytes);
        let mut tree = Bson::from(tree);
        let expected = path.split('.').try_fold(&tree, |parent, name| parent.as_document()?.get(name));
        let found = raw::get(&bytes, &path).map(|value| raw::document([(&b"v"[..], value)]));
        prop_assert_eq!(found, expected.map(|value| doc! { "v": value }.to_vec().unwrap()));
        remove(&mut tree, &path);
        prop_assert_eq!(raw::without(&bytes, &path), tree.as_document().unwrap().to_vec().unwrap());
    }

    #[test]
    fn a_walk_over_any_bytes_stays_within_them(tree in document(), at: usize, byte: u8) {
        let mut bytes = tree.to_vec().unwrap();
        let at = at % bytes.len();
        bytes[at] = byte;
        prop_assert!(raw::document(raw::fields(&bytes)).len() <= bytes.len() + 1);
    }

    #[test]
    fn dates_in_one_spelling_sort_as_their_instants(
        sample in "2024(-03-01|0301|/03/01)([T ]08(:?00(:?00([.,][0-9]{1,7})?)?)?( ?(Z|[+-]03(:?30)?))?)?",
        a in 0..4_000_000_000_i64,
        b in 0..4_000_000_000_i64,
    ) {
        let sample = TextDate::parse(&sample).unwrap();
        let [(a, first), (b, second)] = [a, b].map(|seconds| {
            let iso = bson::DateTime::from_millis(seconds * 1000).try_to_rfc3339_string().unwrap();
            (seconds * 1000 / sample.unit(), sample.spell(&iso))
        });
        prop_assert_eq!(first.cmp(&second), a.cmp(&b));
        prop_assert!(TextDate::parse(&first).unwrap().sorts_with(&sample));
    }
}

#[test]
fn only_dates_with_the_year_first_are_dates() {
    for text in ["30/04/2025 23:59:00", "04-30-2025", "2025-13-01", "2025-4-30", "N/A", "", "2025"]
    {
        assert!(TextDate::parse(text).is_none(), "{text}");
    }
    let sorts = |a, b| TextDate::parse(a).unwrap().sorts_with(&TextDate::parse(b).unwrap());
    assert!(sorts("2025-04-30T08:00:00Z", "2025-04-30T08:00:00.5+00:00"));
    assert!(!sorts("2025-04-30T08:00:00Z", "2025-04-30 08:00:00Z"));
    assert!(!sorts("2025-04-30T08:00:00-02:00", "2025-04-30T08:00:00-03:00"));
}

#[test]
fn a_key_lies_past_bytes_that_are_not_text() {
    let mut bytes = doc! { "x": "x", "site": "A", "_id": 7 }.to_vec().unwrap();
    bytes.iter_mut().filter(|byte| **byte == b'x').for_each(|byte| *byte = 0xE3);
    let paths = ["site", "line", "_id"];
    let found = Trace::new("test", paths).key(&bytes, &paths.map(Into::into));
    assert_eq!(key::decode(&found), Some(doc! { "site": "A", "line": null, "_id": 7 }));
    assert_eq!(key::decode(&bytes), None);
    assert_eq!(key::decode(&doc! { "$where": "1" }.to_vec().unwrap()), None);
}
