//! What the guard passes runs no JavaScript, writes nothing, and reads only what is granted.
#![no_main]

mod bytes;

use bson::{Bson, Document};
use eclusa_bson::raw;
use eclusa_guard::key;
use eclusa_guard::{Action, Grants, Operation, Query, Statement, Update, Watch};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let bytes = bytes::bson(input);
    let grants = Grants::new(Some(vec!["open".into()]));
    for query in [Query::find, Query::aggregate].iter().flat_map(|own| own("open", &bytes, &grants))
    {
        query.keeps_identity().ok();
        match query.into_operation() {
            Operation::Find { filter, projection, .. } => {
                projection.into_iter().chain([filter]).for_each(|own| expect_inert(&own.into()));
            }
            Operation::Aggregate(stages) => stages.iter().for_each(check_stage),
        }
    }
    if let Ok(watch) = Watch::parse("open", &bytes, &grants) {
        watch.pipeline().iter().for_each(check_stage);
    }
    for action in [Action::Update, Action::Replace, Action::Delete] {
        if let Ok(statement) = Statement::parse_as(action, &bytes) {
            for own in statement.guarded().into_iter().flatten().chain([statement]) {
                own.documents().unwrap();
            }
        }
    }
    Update::parse(&bytes).ok();
    key::decode(&bytes);
    raw::get(&raw::without(&bytes, "a.b"), "a.0.c");
});

fn check_stage(stage: &Document) {
    let stages = |pipeline: &Bson| {
        pipeline.as_array().into_iter().flatten().flat_map(Bson::as_document).for_each(check_stage)
    };
    for (name, body) in stage {
        let field = |name| body.as_document().and_then(|own| own.get(name));
        match name.as_str() {
            "$out" | "$merge" => panic!("{stage} writes"),
            "$facet" => body.as_document().into_iter().flat_map(Document::values).for_each(stages),
            "$lookup" | "$graphLookup" | "$unionWith" => {
                let from = if name == "$unionWith" { "coll" } else { "from" };
                let source = field(from).or(body.as_str().map(|_| body));
                assert!(source.is_none_or(|own| own.as_str() == Some("open")), "{stage}");
                if let Some(pipeline) = field("pipeline") {
                    stages(pipeline);
                }
            }
            _ => expect_inert(body),
        }
    }
}

fn expect_inert(value: &Bson) {
    match value {
        Bson::Array(items) => items.iter().for_each(expect_inert),
        Bson::Document(fields) => {
            for (name, value) in fields.iter().filter(|(name, _)| *name != "$literal") {
                assert!(!["$where", "$function", "$accumulator"].contains(&name.as_str()));
                expect_inert(value);
            }
        }
        _ => {}
    }
}
