//! What the guard allows and what it refuses, in pairs.

use bson::{Bson, Document, bson, doc};
use eclusa_bson::raw;
use eclusa_guard::{
    Action, Grants, MAX_DEPTH, Query, Statement, Update, Violation, Watch, data, split,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn aggregate(stages: Bson) -> Result<Query, Violation> {
    let grants = Grants::new(Some(vec!["a".into(), "b".into(), "system.js".into()]));
    Query::aggregate("a", &doc! { "pipeline": stages }.to_vec().unwrap(), &grants)
}

fn code<T>(result: Result<T, Violation>) -> &'static str {
    result.err().map_or("allowed", |violation| violation.code())
}

#[test]
fn a_join_needs_a_granted_collection_named_as_a_string() {
    for (source, expected) in [
        (bson!("b"), "allowed"),
        (bson!("c"), "stage_forbidden"),
        (bson!("system.js"), "stage_forbidden"),
        (bson!({ "db": "x", "coll": "b" }), "stage_forbidden"),
    ] {
        for stage in [
            bson!({ "$lookup": { "from": &source } }),
            bson!({ "$graphLookup": { "from": &source } }),
            bson!({ "$unionWith": { "coll": &source } }),
        ] {
            assert_eq!(
                code(aggregate(bson!([{ "$facet": { "inner": [&stage] } }]))),
                expected,
                "{stage}"
            );
        }
    }
}

#[test]
fn identity_survives_only_stages_that_leave_the_id() {
    let kept = [
        bson!({ "$set": { "id": 1 } }),
        bson!({ "$project": { "_id": 1, "a": "$b" } }),
        bson!({ "$unwind": "$a" }),
    ];
    let lost = [
        bson!({ "$set": { "_id.a": 1 } }),
        bson!({ "$project": { "_id": "$b" } }),
        bson!({ "$unwind": "$_id.a" }),
    ];
    for (kept, lost) in kept.into_iter().zip(lost) {
        assert_eq!(code(aggregate(bson!([kept])).unwrap().keeps_identity()), "allowed");
        assert_eq!(code(aggregate(bson!([lost])).unwrap().keeps_identity()), "post_collect_unsafe");
    }
    assert_eq!(
        code(aggregate(bson!([{ "$unwind": "$a" }, { "$limit": 1 }])).unwrap().keeps_identity()),
        "post_collect_unsafe"
    );
}

#[test]
fn a_statement_is_operators_on_equal_keys() {
    let statement = |filter: Document, update: Bson| {
        code(Statement::parse_as(
            eclusa_guard::Action::Update,
            &doc! { "filter": filter, "update": update }.to_vec().unwrap(),
        ))
    };
    let key = doc! { "k": { "$eq": 0 } };
    let set = bson!({ "$set": { "a": 1 } });
    assert_eq!(statement(key.clone(), set.clone()), "allowed");
    for filter in [
        doc! {},
        doc! { "k": 0 },
        doc! { "k": { "$gt": 0 } },
        doc! { "k": { "$eq": null } },
        doc! { "$expr": { "$eq": 1 } },
    ] {
        assert_eq!(statement(filter, set.clone()), "plugin_denied");
    }
    assert_eq!(
        [statement(key.clone(), bson!({ "a": 1 })), statement(key, bson!([set]))],
        ["config_invalid", "plugin_denied"]
    );
}

#[test]
fn a_watch_follows_one_granted_collection_from_one_place() {
    let grants = Grants::new(Some(vec!["a".into()]));
    let now = bson::DateTime::now();
    for (collection, query, expected) in [
        ("a", doc! { "pipeline": [{ "$unset": "b" }], "after": { "_data": "82" } }, "allowed"),
        ("a", doc! { "at": now }, "allowed"),
        ("b", doc! {}, "plugin_denied"),
        ("a", doc! { "at": now, "after": {} }, "plugin_denied"),
        ("a", doc! { "allChangesForCluster": true }, "plugin_denied"),
        ("a", doc! { "pipeline": [{ "$unionWith": "a" }] }, "stage_forbidden"),
        ("a", doc! { "pipeline": [{ "$changeStream": {} }] }, "stage_unknown"),
        ("a", doc! { "pipeline": [{ "$match": { "$where": "1" } }] }, "operator_forbidden"),
    ] {
        assert_eq!(
            code(Watch::parse(collection, &query.to_vec().unwrap(), &grants)),
            expected,
            "{query}"
        );
    }
}

#[test]
fn newer_takes_one_plain_value_and_an_update_that_only_sets() {
    for (newer, operator, expected) in [
        (doc! { "at": 1 }, "$set", "allowed"),
        (doc! { "at": 1 }, "$inc", "plugin_denied"),
        (doc! { "at": 1, "n": 1 }, "$set", "plugin_denied"),
        (doc! { "at": null }, "$set", "plugin_denied"),
        (doc! { "$expr": 1 }, "$set", "plugin_denied"),
        (doc! {}, "$set", "plugin_denied"),
    ] {
        let statement = doc! { "filter": { "k": { "$eq": 1 } }, "update": { operator: { "n": 1 } }, "newer": newer };
        assert_eq!(
            code(Statement::parse_as(eclusa_guard::Action::Update, &statement.to_vec().unwrap())),
            expected,
            "{statement}"
        );
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn javascript_is_found_at_any_depth(path in prop::collection::vec(any::<bool>(), 0..40), key in "\\$(where|function|accumulator|_[a-z]{0,3})") {
        let bury = |leaf| path.iter().fold(
            leaf,
            |inner, in_array| if *in_array { bson!([1, inner]) } else { bson!({ "a": inner }) },
        );
        prop_assert_eq!(
            code(aggregate(bson!([{ "$match": bury(bson!({ &key: 1 })) }]))),
            "operator_forbidden",
        );
        prop_assert_eq!(code(aggregate(bson!([{ "$match": bury(bson!({ "a": &key })) }]))), "allowed");
    }

    #[test]
    fn damaged_bytes_never_panic(changes in prop::collection::vec(any::<(
        prop::sample::Index,
        u8,
    )>(), 1..4)) {
        let mut bytes = doc! {
            "filter": { "a": [1, "two", { "$eq": 3.0 }] },
            "update": { "$set": { "b": true } },
        }.to_vec().unwrap();
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        let is_data = split(&bytes).all(|document| document.and_then(data).is_ok());
        let is_command = Statement::parse_as(eclusa_guard::Action::Update, &bytes).is_ok() || Update::parse(&bytes).is_ok() || Query::find("a", &bytes, &Grants::default()).is_ok();
        prop_assert!(is_data || !is_command);
    }
}

fn replace(replacement: &[u8], options: Document) -> Result<Statement, Violation> {
    let mut rest = doc! { "filter": { "_id": { "$eq": 1 } } };
    rest.extend(options);
    let rest = rest.to_vec().unwrap();
    let replacement = (&b"replacement"[..], raw::Value::document(replacement));
    let statement = raw::document([replacement].into_iter().chain(raw::fields(&rest)));
    Statement::parse_as(Action::Replace, &statement)
}

#[test]
fn only_an_exact_replacement_may_have_any_name_and_any_text() {
    let operator = doc! { "$set": { "a": 1 } }.to_vec().unwrap();
    let mut latin = doc! { "#": ["#"] }.to_vec().unwrap();
    latin.iter_mut().filter(|byte| **byte == b'#').for_each(|byte| *byte = 0xE3);
    assert_eq!(code(replace(&operator, doc! { "exact": false })), "field_name_invalid");
    assert_eq!(code(replace(&latin, doc! {})), "plugin_denied");
    assert_eq!(code(replace(&operator, doc! { "exact": true })), "allowed");
    let (_, shown) = replace(&latin, doc! { "exact": true }).unwrap().documents().unwrap();
    assert_eq!(shown, doc! { "\u{FFFD}": ["\u{FFFD}"] });
}

#[test]
fn only_a_replacement_of_one_step_is_exact_or_displaces() {
    let body = doc! { "at": 1 }.to_vec().unwrap();
    for option in ["exact", "displace"] {
        let statement = replace(&body, doc! { option: true }).unwrap();
        assert_eq!(statement.deletes(), option == "displace");
        let guarded = doc! { option: true, "newer": { "at": 1 } };
        assert_eq!(code(replace(&body, guarded)), "plugin_denied");
        let update =
            doc! { "filter": { "a": { "$eq": 1 } }, "update": { "$set": {} }, option: true };
        let update = Statement::parse_as(Action::Update, &update.to_vec().unwrap());
        assert_eq!(code(update), "plugin_denied");
    }
}

#[test]
fn an_exact_replacement_is_refused_for_any_damage_but_to_its_text() {
    let code_with_scope =
        bson::JavaScriptCodeWithScope { code: "x".into(), scope: doc! { "x": true } };
    let old = bson::Binary { subtype: bson::spec::BinarySubtype::BinaryOld, bytes: vec![1] };
    let sound = doc! { "a": [{ "b": "text" }, false], "c": code_with_scope, "d": old, "e": 1.5 };
    let sound = sound.to_vec().unwrap();
    // Every byte of the sample is ASCII but for the number's, so these changes leave its text valid.
    for (at, byte) in (0..sound.len()).flat_map(|at| (0..128).map(move |byte| (at, byte))) {
        let mut damaged = sound.clone();
        damaged[at] = byte;
        let is_allowed = replace(&damaged, doc! { "exact": true }).is_ok();
        match replace(&damaged, doc! {}) {
            Err(fault) if fault.code() == "field_name_invalid" => assert!(is_allowed),
            plain => assert_eq!(is_allowed, plain.is_ok(), "{byte} at {at}: {plain:?}"),
        }
    }
    let deep = (0..MAX_DEPTH).fold(doc! {}, |inner, _| doc! { "a": inner });
    assert_eq!(code(replace(&deep.to_vec().unwrap(), doc! { "exact": true })), "limit_exceeded");
}
